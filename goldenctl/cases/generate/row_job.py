"""Turns one row of PyPTO's tables into a case, and makes it."""

from functools import partial

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.folder.cleaning import erase
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.base_job import Job, Made
from goldenctl.cases.generate.catalog_job import CatalogJob
from goldenctl.cases.tables.files import Entry, TableFile
from goldenctl.cases.tables.translating import case_keys, check_tensors, output_keys
from goldenctl.errors import GoldenctlError, MistakesError, RefusedError, explain
from goldenctl.frontends.operators import builtin_operators
from goldenctl.inputs.sources import ORDINARY
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import Table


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


class RowJob(Job):
    """Makes the case of one row. A row that goldenctl cannot make falls to PyPTO's script, if there is one."""

    def __init__(
        self, name: str, table: TableFile, entry: Entry, seed: int, defaults: Table, script: Job | None
    ) -> None:
        self.name, self.source, self._script = name, str(table.path), script
        self._place, self._reason = f"{table.path}, {entry.place}", ""
        try:
            self.case = _case(name, table, entry, seed, defaults)
        except (GoldenctlError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            self._reason = _reason(error)
        self._own = CatalogJob(self.case, self.source, is_shipped=False) if self.case else None
        self.runs_only_our_code = script is None
        if first := self._own or script:
            self.op, self.nbytes, self.is_quick = first.op, first.nbytes, first.is_quick
        else:
            self.op, self.error, self.is_quick = "cannot be made", f"{self._place}: {self._reason}", True

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        """Asks goldenctl's own job first, so that a row which fell to the script is tried again: it may be mended."""
        first = self._own or self._script
        return first.staleness(root) if first else (self._reason, None)

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        reason = self._reason
        if self._own:
            try:
                return self._own.build(root, crew, made)
            except RefusedError:
                raise
            except GoldenctlError as error:
                reason = str(error)
        if self._script is None:
            if not root.obstacle(self.name):  # What an earlier form of the row left must not pass for its golden.
                made.warnings += erase(root, self.name)
            raise GoldenctlError(f"{self._place}: {reason}")
        made.warnings.append(f"{self._place}: {reason}; the script makes it instead")
        return self._script.build(root, crew, made)
