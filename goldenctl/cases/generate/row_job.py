"""The job for one row of a table. A row that goldenctl cannot make falls to PyPTO's script, if there is one."""

from goldenctl.cases.catalog.from_tables import FromRow
from goldenctl.cases.folder.cleaning import erase
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.catalog_job import CatalogJob
from goldenctl.cases.generate.base_job import Job, Made
from goldenctl.errors import GoldenctlError, RefusedError
from goldenctl.support.parallel import Crew
from goldenctl.tensors.spec import TensorSpec


class RowJob:
    def __init__(self, row: FromRow, source: str, script: Job | None) -> None:
        self.name, self.source, self._row, self._script = row.name, source, row, script
        self.case = row.case
        self._own = CatalogJob(row.case, source, is_shipped=False) if row.case else None
        self.error = None if self._own or script else f"{row.place}: {row.reason}"
        first = self._own or script
        self.op = first.op if first else "cannot be made"
        self.inputs: list[TensorSpec] = first.inputs if first else []
        self.outputs: list[TensorSpec] = first.outputs if first else []
        self.nbytes, self.is_quick = (first.nbytes, first.is_quick) if first else (0, True)
        self.runs_only_our_code = script is None

    def sources_in(self, root: Root) -> list[str]:
        return []

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        """What the script has made of a row that seems sound is made again, since its fault may have been mended."""
        first = self._own or self._script
        return first.staleness(root) if first else (self._row.reason, None)

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        reason = self._row.reason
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
            raise GoldenctlError(f"{self._row.place}: {reason}")
        made.warnings.append(f"{self._row.place}: {reason}; the script makes it instead")
        return self._script.build(root, crew, made)
