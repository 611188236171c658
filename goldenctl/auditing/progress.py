"""Shows on standard error how far an audit has come. The number of calls is not known beforehand."""

import shutil
import sys
import time

from goldenctl.auditing.results import Results, Site
from goldenctl.report.text import counted, printable

_ON_A_TERMINAL, _IN_A_LOG = 0.5, 5  # seconds between two lines
_ERASE = "\r\x1b[K"


class ProgressLine:
    """Rewrites one line on a terminal once the work proves long. In a log it writes a line now and then."""

    def __init__(self) -> None:
        self._is_terminal, self._last, self._is_shown = sys.stderr.isatty(), time.monotonic(), False

    def show(self, found: Results, site: Site) -> None:
        if time.monotonic() - self._last < (_ON_A_TERMINAL if self._is_terminal else _IN_A_LOG):
            return
        line = printable(f"audit: {counted(found.judged, 'call')} judged, {found.failed:,} failed, now at {site.layer}")
        text = _ERASE + line[: shutil.get_terminal_size().columns - 1] if self._is_terminal else line + "\n"
        print(text, end="", file=sys.stderr, flush=True)
        self._last, self._is_shown = time.monotonic(), True

    def close(self) -> None:
        if self._is_terminal and self._is_shown:
            print(_ERASE, end="", file=sys.stderr, flush=True)
