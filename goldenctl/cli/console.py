"""Writes results to stdout, and progress, warnings and errors to stderr."""

import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from goldenctl.errors import GoldenctlError, explain
from goldenctl.report.text import Screen
from goldenctl.support.parallel import Progress

_PATIENCE = 0.5  # seconds before work counts as long
_LOG_EVERY = 5


def screen_of(stream: TextIO) -> Screen:
    is_terminal = stream.isatty()
    has_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Screen(max(min(shutil.get_terminal_size().columns, 200), 40), has_colour, is_terminal)


def write(lines: str | Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    try:
        stream.write((lines if isinstance(lines, str) else "\n".join(lines)) + "\n")
        stream.flush()
    except BrokenPipeError:  # The reader has seen enough. The exit status still tells the result.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(text: str, label: str = "") -> None:
    screen = screen_of(sys.stderr)
    prefix = screen.paint(f"{label}: ", "bold", "red" if label == "error" else "yellow") if label else ""
    write(prefix + screen.paint(text), sys.stderr)


def complain(error: Exception) -> None:
    is_expected = isinstance(error, GoldenctlError | OSError | MemoryError)
    tell(explain(error) + ("" if is_expected else " (a bug in goldenctl; --debug shows where)"), "error")


def _draw(label: str, progress: Progress, finished: threading.Event) -> None:
    def share() -> float:
        return min(progress.done / max(progress.total, 1), 1)

    if not sys.stderr.isatty():
        while not finished.wait(_LOG_EVERY):
            tell(f"{label}: {share():.0%}")
    elif not finished.wait(_PATIENCE):
        from rich.console import Console
        from rich.progress import Progress as Bar

        with Bar(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=1)
            while not finished.is_set():
                bar.update(task, completed=share(), refresh=True)
                finished.wait(0.1)


@contextmanager
def progress_bar(label: str, quiet: bool = False) -> Iterator[Progress]:
    """Shows a bar on a terminal once the work proves long. In a log it writes a line now and then."""
    progress, finished = Progress(), threading.Event()
    if quiet:
        yield progress
        return
    watcher = threading.Thread(target=_draw, args=(label, progress, finished), daemon=True)
    watcher.start()
    try:
        yield progress
    finally:
        finished.set()
        watcher.join()
