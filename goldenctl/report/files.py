"""Writes report files. An earlier report never outlives a run, and a file that is no report is never overwritten."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from goldenctl.errors import GoldenctlError
from goldenctl.support.file_names import DATA_SUFFIXES, numbered
from goldenctl.verdict.results import Report

STDOUT = Path("-")
VIEWS = {"--json-file": "as_json", "--junit": "junit", "--html": "html", "--csv": "as_csv"}
_START = re.compile(
    rb'"format":\s*1,\s*"passed":|<testsuites name="goldenctl"|: goldenctl check</title>'
    rb"|^\xef\xbb\xbfcase,output,status,standard,dtype,shape,mere,"
)
_UNFINISHED = "goldenctl check did not finish; see its standard error"


def render(view: str, report: Report) -> str:
    return import_module(f"goldenctl.report.{view}").render(report)


def _is_stream(path: Path) -> bool:
    """Says whether a path is a stream such as /dev/stdout, even where the shell has sent that to a file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return True
    return path == STDOUT or (path.exists() and not path.is_file())


def _is_report(path: Path) -> bool:
    if _is_stream(path) or not path.exists():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return bool(_START.search(start))


def _write(view: str, report: Report, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a" if _is_stream(path) else "w", encoding="utf-8") as file:
        file.write(render(view, report) + "\n")


def void_earlier(files: Iterable[tuple[str, Path]]) -> None:
    """Replaces earlier reports by one of an unfinished run, so that they cannot stand for this run, however it ends."""
    for view, path in files:
        with suppress(OSError):  # Saving the new report will meet the same error, and tell it.
            if _is_report(path):
                try:
                    _write(view, Report([], error=_UNFINISHED), path)
                except OSError:
                    path.unlink()


def make_way(files: Mapping[str, Path], checked: Iterable[Path]) -> list[str]:
    """Moves aside other files at the reports' paths, and returns a line on each. It refuses any that are `checked`."""
    kept = [path.resolve() for path in files.values() if path != Path(os.devnull)]
    if len(set(kept)) < len(kept):
        raise GoldenctlError("two reports would go to the same place")
    others = [path for path in files.values() if not _is_stream(path) and not _is_report(path)]
    places = [path.resolve() for path in checked]
    for path in others:
        is_read = path.exists() and path.stat().st_size and any(map(path.resolve().is_relative_to, places))
        if is_read or path.suffix.lower() in DATA_SUFFIXES or path.resolve() in places:
            raise GoldenctlError(f"a report would overwrite {path}, which may be a dump or a golden")
    return [move_beside(path) for path in others if path.exists() and path.stat().st_size]


def move_beside(path: Path) -> str:
    target = next(each for each in numbered(path.with_name(f"{path.name}.moved-aside")) if not os.path.lexists(each))
    path.rename(target)
    return f"moved {path}, which goldenctl would have overwritten, to {target}"


def save(report: Report, files: Mapping[str, Path]) -> None:
    """Writes the reports. If one cannot be written, the run has failed, and the others must not say that it passed."""
    on_disk = [(view, path) for view, path in files.items() if path != STDOUT]
    try:
        for view, path in on_disk:
            _write(view, report, path)
    except BaseException:
        void_earlier(on_disk)
        raise
