"""Users' operator files: loading them, noticing their edits, and placing their errors."""

import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from goldenctl.errors import GoldenctlError, explain
from goldenctl.ops.declare import DECLARED, Operator
from goldenctl.origins import is_library


def _placed(error: BaseException) -> GoldenctlError:
    """The error, with the last line of the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return GoldenctlError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return GoldenctlError(place + explain(error))


@contextmanager
def blamed(op: Operator | None) -> Iterator[None]:
    """Runs an operator's code, or a plugin's."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if op and op.family:
            raise
        raise _placed(error) from error


def load_plugin(path: Path) -> list[Operator]:
    """Runs the file afresh. It may import its neighbours, whose edits then count as its own."""
    if not path.is_file():
        raise GoldenctlError(f"plugins: there is no file {path}")
    source = path.read_bytes()
    module = types.ModuleType(f"goldenctl_plugin_{path.stem}")
    module.__file__ = str(path)
    declared, loaded, folder = len(DECLARED), set(sys.modules), str(path.resolve().parent)
    sys.modules[module.__name__] = module
    sys.path.insert(0, folder)
    writes_bytecode, sys.dont_write_bytecode = (sys.dont_write_bytecode, True)  # A cache could hide a quick edit.
    try:
        with blamed(None):
            exec(compile(source, str(path), "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(folder)
        files = {name: getattr(sys.modules[name], "__file__", None) for name in sorted(set(sys.modules) - loaded)}
        helpers = {
            name: Path(file) for name, file in files.items() if file and file != str(path) and not is_library(file)
        }
        for name in helpers:
            del sys.modules[name]  # The next load must see their edits too.
    operators = [op for op in DECLARED[declared:] if not op.family]
    fingerprint = xxhash.xxh3_128_hexdigest(b"\0".join([source, *(file.read_bytes() for file in helpers.values())]))
    for op in operators:
        op.fingerprint = fingerprint
    if not operators:
        raise GoldenctlError(f"plugins: {path} defines no operator; decorate a function with @goldenctl.operator")
    return operators
