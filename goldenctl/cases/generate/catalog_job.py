"""Writes one catalog case to its folder."""

import os
from dataclasses import replace
from functools import cached_property

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.folder.cleaning import erase, owned_files
from goldenctl.cases.folder.config import config_text
from goldenctl.cases.folder.folder import Marker, Origin, part_of
from goldenctl.cases.folder.reads import changed_read, sealed, stamp_reads
from goldenctl.cases.folder.root import Root
from goldenctl.cases.folder.writing import CaseWriter
from goldenctl.cases.generate.base_job import Job, Made
from goldenctl.errors import RefusedError
from goldenctl.support.file_names import CONFIG, FORMULA, MARKER, RECORD
from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import BLOCK


class CatalogJob(Job):
    """Makes a case that a catalog defines."""

    case: Case

    def __init__(self, case: Case, source: str, is_shipped: bool) -> None:
        self.case, self.name, self.op, self.source = case, case.name, case.op.name, source
        is_exact = case.op.mostly_moves or case.op.name == "cast" or not case.op.derived
        words = 0 if is_exact else sum(spec.size for spec in case.outputs.values() if spec.dtype.is_float)
        self.nbytes = case.nbytes + allowance.WORD.nbytes(words)
        self.is_quick = self.nbytes < 4 * BLOCK
        self.runs_only_our_code = case.op.dependencies is None
        self._origin: Origin = "shipped" if is_shipped else "catalog"
        # Known once it is built.
        self.has_probes, self.unjudgeable = False, list[str]()

    @cached_property
    def key(self) -> str:
        return self.case.key()

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        reason, marker = root.folder(self.name).staleness(self.key)
        dependencies = self.case.op.dependencies
        if marker and dependencies and not reason:
            secret = dependencies.secret(marker.variables, os.environ)
            reason = changed_read(dependencies.plugin.parent, marker, os.environ, secret)
        return reason, marker

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        folder, origin, files = root.folder(self.name), self._origin, self.case.files
        before = {} if root.obstacle(self.name) else folder.record()
        if origin == "shipped" and before.get("origin", origin) != origin:
            if before.get("key") != self.key:
                raise RefusedError(
                    "another catalog or a script made this case; name that catalog with -f, or clean the case"
                )
            origin = "catalog"
        marker = Marker(self.key, {}, origin, sources=self.sources_in(root))
        self._refuse_own_sources(root, marker.sources)
        made.warnings += root.make_folder(self.name)
        made.warnings += erase(root, self.name)
        made.warnings += root.make_room(self.name, [*files, *map(part_of, files), MARKER, RECORD])
        with CaseWriter(folder, origin, self.key, files) as writer:
            self._write(writer, crew, made)
        marker.files = writer.stamps
        if dependencies := self.case.op.dependencies:
            reads = stamp_reads(dependencies.plugin.parent, dependencies.files(), dependencies.started_ns)
            marker.sources += root.digests_of(dependencies.files())
            marker.variables = dependencies.variables()
            marker.reads = sealed(reads, dependencies.secret(marker.variables))
        folder.publish(marker)
        made.nbytes = marker.nbytes

    def _refuse_own_sources(self, root: Root, sources: list[str]) -> None:
        for source in sources:
            file = source.removeprefix(f"{self.name}/")
            if file != source and file in (*self.case.files, *owned_files(root, self.name)):
                raise RefusedError(
                    f"it reads {root.path / source}, which it would also write: keep that file elsewhere"
                )

    def _write(self, writer: CaseWriter, crew: Crew, made: Made) -> None:
        from goldenctl.cases.generate.case_tensors import make  # Only a gen with work to do loads all this.
        from goldenctl.graph.serialization import to_json

        def commit_inputs() -> None:
            if not self.is_quick:  # A file that gets its name in the marker's clock tick is read again by every run.
                writer.commit()

        case = self.case
        drawn, result = make(case, writer.create_tensor, crew, commit_inputs, writer.discard)
        self.has_probes, self.unjudgeable = drawn.has_probes, result.unjudgeable
        made.warnings += result.warnings
        formula, verdicts = result.formula, {}
        for name, target in result.targets.items():
            other = target.other(crew)  # It is stored, so that check need derive nothing.
            verdicts[name] = replace(target.verdict, other=other.verdict if other else None)
        writer.write_text(CONFIG, config_text(case, verdicts, list(formula.stages) if formula else []))
        is_needed = any(each.has_choices or (each.other and each.other.has_choices) for each in verdicts.values())
        if formula and (text := to_json(formula.nodes_by_name(), is_needed)):
            writer.write_text(FORMULA, text)
        writer.commit(is_last=True)
