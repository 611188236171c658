"""Noticing which files and environment variables users' code reads, since its goldens depend on them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from goldenctl.support.origins import is_library

Event = Literal["read", "written", "variable"]
Listener = Callable[[Event, str], None]

# No real variable has "=" in its name.
EVERY_VARIABLE, WORKING_FOLDER = "=environment", "=working folder"
_SET_BY_SHELLS = ("_", "COLUMNS", "LINES", "OLDPWD", "PWD", "PYTEST_CURRENT_TEST", "SHLVL")
# These read variables on behalf of their callers. What other libraries read, such as TMPDIR, is their own affair.
_GO_BETWEENS = ("os", "collections.abc", "collections", "posixpath", "pathlib", "pathlib._local", "string")
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_WRITES = os.O_WRONLY | os.O_CREAT


def _is_library_import(frame: FrameType | None) -> bool:
    while frame and is_library(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _is_asked_by_user(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code.co_filename)


def _source_of(path: str) -> str:
    """Gives the source of a bytecode file, which may be all that an import opens, or else the path itself."""
    with suppress(ValueError):
        return source_from_cache(path)
    return path


def _note_file(listener: Listener, given: object, event: Event) -> None:
    if not isinstance(given, str | bytes | os.PathLike):
        return
    name = _source_of(os.fsdecode(given)) if event == "read" else os.fsdecode(given)
    if not name.endswith(".py") and _is_library_import(sys._getframe(1)):
        return
    path = os.path.realpath(name) if os.pardir in Path(name).parts else os.path.abspath(name)
    is_device = path.startswith(_NOT_FILES) and not path.startswith("/dev/shm/")
    if is_library(path) or is_device or "/__pycache__/" in path:
        return
    listener(event, path)
    if event == "read" and not os.path.isabs(name):
        listener("variable", WORKING_FOLDER)


def watch_files(current: Callable[[], Listener | None]) -> None:
    """Reports from now on which files are used to the listener that `current` gives. Python cannot undo this."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in ("open", "os.rename", "os.link", "os.listdir", "os.scandir") and (listener := current()):
            if event == "open":
                _note_file(listener, args[0], "written" if args[2] & _WRITES else "read")
            elif event in ("os.rename", "os.link"):
                _note_file(listener, args[1], "written")
            else:
                _note_file(listener, args[0] or ".", "read")

    sys.addaudithook(audit)


def install(current: Callable[[], Listener | None]) -> None:
    """Reports from now on which files and environment variables are used, as `watch_files` does."""

    def note_variable(name: str) -> None:
        if (listener := current()) and _is_asked_by_user(sys._getframe(2)):
            listener("variable", name)

    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: Any) -> Any:
            note_variable(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[Any]:
            note_variable(EVERY_VARIABLE)
            return super().__iter__()

    watch_files(current)
    os.environ.__class__ = os.environb.__class__ = Watched


def _value_of(name: str, environment: Mapping[str, str]) -> object:
    if name == EVERY_VARIABLE:
        return sorted(item for item in environment.items() if item[0] not in _SET_BY_SHELLS)
    return environment.get(name)


def digests(names: Iterable[str], environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Gives a digest of each variable, since values may be secret. `folder` holds the code that read them."""
    found = {}
    watched = set(names)
    if EVERY_VARIABLE in watched:
        watched -= set(_SET_BY_SHELLS)
    for name in sorted(watched):
        import hashlib  # Most runs watch no variable.

        value = os.path.relpath(os.getcwd(), folder) if name == WORKING_FOLDER else _value_of(name, environment)
        found[name] = hashlib.sha256(ascii((name, value)).encode()).hexdigest()
    return found


def secret_of(recorded: Iterable[str], environment: Mapping[str, str]) -> str:
    """Joins the values of the recorded variables into one text, which must never be stored."""
    return "".join(ascii(_value_of(name, environment)) for name in sorted(recorded) if name != WORKING_FOLDER)


def first_changed(recorded: Mapping[str, str], environment: Mapping[str, str], folder: Path) -> str | None:
    """Describes the first of the recorded variables that has changed, or gives None."""
    now = digests(recorded, environment, folder)
    name = next((name for name in now if now[name] != recorded[name]), None)
    if not name:
        return None
    return f"the {name[1:]}" if name.startswith("=") else f"the environment variable {name}"
