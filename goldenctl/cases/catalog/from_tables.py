"""The rows of PyPTO's tables, as cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.tables.files import Entry, TableFile
from goldenctl.cases.tables.translating import case_keys, check_tensors, output_keys
from goldenctl.errors import GoldenctlError, MistakesError, explain
from goldenctl.frontends.operators import builtin_operators
from goldenctl.inputs.sources import ORDINARY
from goldenctl.support.parameters import Table


@dataclass(frozen=True)
class FromRow:
    """Either a case, or the reason why there is none. `place` names the file and the row."""

    name: str
    place: str
    case: Case | None = None
    reason: str = ""


def _reason(error: Exception) -> str:
    if isinstance(error, MistakesError):
        return "; ".join(error.messages)
    if isinstance(error, GoldenctlError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it has no {error.args[0]}"
    return f"its columns do not have the form that the operation needs ({explain(error)})"


def _case(name: str, table: TableFile, entry: Entry, seed: int, defaults: Table) -> Case:
    row = entry.read()
    keys = {"regime": ORDINARY, **defaults, **case_keys(table.operation, row)}
    op = builtin_operators()[keys["op"]]
    case = resolve(name, keys, lambda _: op, table.path.parent, seed, partial(output_keys, row, op))
    check_tensors(row, keys, case.inputs, case.outputs)
    return case


def cases_in(table: TableFile, seed: int, defaults: Table) -> Iterator[FromRow]:
    for entry in table.entries():
        name, place = f"{table.test}/{entry.index}", f"{table.path}, {entry.place}"
        try:
            yield FromRow(name, place, _case(name, table, entry, seed, defaults))
        except (GoldenctlError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            yield FromRow(name, place, reason=_reason(error))
