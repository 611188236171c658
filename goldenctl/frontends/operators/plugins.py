"""Loads users' operator files, and tells the line of each error in them."""

import os
import traceback
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.operators.declare import DECLARED, Operator
from goldenctl.frontends.operators.dependencies import Dependencies
from goldenctl.support.origins import is_library
from goldenctl.support.parameters import require


def _with_line(error: BaseException) -> GoldenctlError:
    """Gives the error with the last line of the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return GoldenctlError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return GoldenctlError(place + explain(error))


@contextmanager
def as_users_code(dependencies: Dependencies | None = None) -> Iterator[None]:
    """Runs a user's code, so that its errors name their line, and `dependencies` notes what it reads."""
    try:
        with dependencies.watched() if dependencies else nullcontext():
            yield
    except (Exception, SystemExit) as error:
        raise _with_line(error) from error


def as_operators_code(op: Operator) -> AbstractContextManager[None]:
    """Runs an operator's code. If it is a user's, its errors name their line, and what it reads is noted."""
    return nullcontext() if op.family else as_users_code(op.dependencies)


def load_plugin(path: Path) -> list[Operator]:
    """Runs the file afresh, and gives the operators that it declares. It may import its neighbours."""
    from goldenctl.frontends.operators.importing import Modules  # Most catalogs have no plugin.

    require(path.is_file(), f"plugins: there is no file {path}")
    module = types.ModuleType(f"goldenctl_plugin_{path.stem}")
    module.__file__ = str(path)
    declared, dependencies = len(DECLARED), Dependencies(path)
    modules = Modules(path.resolve().parent, lambda file: dependencies.note("read", os.path.abspath(file)))
    with as_users_code(dependencies):
        modules.execute(module)
    dependencies.end_import()
    operators = [op for op in DECLARED[declared:] if not op.family]
    for op in operators:
        op.dependencies = dependencies
    require(operators, f"plugins: {path} defines no operator; decorate a function with @goldenctl.operator")
    return operators
