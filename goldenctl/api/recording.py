"""Running a plain script in place of `python`, so that its goldens get derived verdicts."""

import builtins
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from goldenctl.cases.recorded.writing import RecordedGolden, write_recordings
from goldenctl.frontends.scripts.instrumentation import instrumented
from goldenctl.frontends.scripts.running import flush_open_files, recording_script
from goldenctl.graph.node import current_place
from goldenctl.support.parameters import require

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _print_as_python_would(error: BaseException) -> None:
    """Prints a script's traceback, without the frames of the hooks."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    print("".join(report.format()), end="", file=sys.stderr)


def _show_warnings_at_the_scripts_lines() -> None:
    """Makes NumPy's warnings name the script, once for each line, and not the hook that ran the operation."""
    show, shown = warnings.showwarning, set()

    def relocated(message: Any, category: type[Warning], file: str, line: int, *others: Any) -> None:
        if file.startswith(_PACKAGE) and (place := current_place()):
            file, line = place.spot.listing.file, place.spot.line
            if (str(message), file, line) in shown:
                return
            shown.add((str(message), file, line))
        show(message, category, file, line, *others)

    warnings.showwarning = relocated  # type: ignore[assignment]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a script import the modules beside it, even those named like ours. Afterwards we get ours again."""
    names = {path.stem for path in folder.glob("*.py")} - sys.stdlib_module_names - {"__main__"}
    ours, path = {name: sys.modules.pop(name) for name in names & set(sys.modules)}, sys.path[:]
    sys.path[0] = str(folder)
    try:
        yield
    finally:
        sys.modules.update(ours)
        sys.path[:] = [*path, *sys.path]


def _run_as_main(script: Path, arguments: Sequence[str]) -> int:
    """Runs a script as `python` would, and gives its exit status."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=os.path.abspath(script), __builtins__=builtins, __cached__=None)
    sys.argv = [str(script), *arguments]
    _show_warnings_at_the_scripts_lines()
    try:
        exec(instrumented(script.read_bytes(), os.path.abspath(script)), vars(main))
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        _print_as_python_would(error)
        return 1
    return 0


def record_script(script: Path, arguments: Sequence[str], jobs: int | None) -> tuple[int, list[RecordedGolden]]:
    """Makes this process the script's. Gives its exit status, and its goldens unless it has failed."""
    require(script.is_file(), f"the script {script} " + ("is not a file" if script.exists() else "does not exist"))
    with recording_script() as recording, _importing_from(script.resolve().parent):
        status = _run_as_main(script, arguments)
    flush_open_files()
    return status, [] if status else write_recordings(recording, jobs)
