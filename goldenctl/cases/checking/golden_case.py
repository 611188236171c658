"""Opens a case's golden folder for checking. Nothing in it is trusted until its checksum has been seen."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from goldenctl.cases.checking.roles import is_named, may_be_tensor, says_golden
from goldenctl.cases.folder.config import Config, read_config
from goldenctl.cases.folder.folder import CaseFolder, Marker, first_change
from goldenctl.cases.folder.root import Root
from goldenctl.errors import GoldenctlError
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.support.file_names import CONFIG, FORMULA, MARKER
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform_allowance import UniformWords
from goldenctl.tensors.views import View
from goldenctl.verdict.standards.derived_facts import Verdict
from goldenctl.verdict.target import Target

if TYPE_CHECKING:
    from goldenctl.model.formula import Formula


_DEEPEST_CASE = 4  # levels below its root at which a journal is looked for


class BadGoldenError(GoldenctlError):
    """Says that a golden is incomplete or altered, so that no dump can be judged by it."""


def _is_ours(path: Path) -> bool:
    """Says whether goldenctl has begun this case. While a script runs, only its journal in the root shows that."""
    real = path.resolve()
    roots = real.parents[:_DEEPEST_CASE]
    journaled = (Root(root).is_being_written(str(real.relative_to(root))) for root in roots)
    return any(journaled) or CaseFolder(path).is_claimed()


@dataclass
class GoldenCase:
    """Reads one case's goldens, allowances and formula, and holds their files to its marker."""

    path: Path
    config: Config | None
    marker: Marker | None
    _summed: set[str] = field(default_factory=set)  # files whose checksums have been compared

    @classmethod
    def open(cls, path: Path) -> "GoldenCase":
        folder = CaseFolder(path)
        marker = folder.marker()
        case = cls(path, None, marker)
        try:
            case.config = read_config(path)
        except GoldenctlError:
            if marker is None and folder.is_claimed():
                raise case.incomplete() from None
            raise
        if marker is None and (_is_ours(path) or (case.config and case.config.is_ours)):
            raise case.incomplete()
        if marker and (CONFIG in marker.files or (case.config and case.config.is_ours)):
            with ExitStack() as stack:
                case.verify(case.open_file(CONFIG, stack), CONFIG)
        return case

    def incomplete(self) -> BadGoldenError:
        return BadGoldenError(f"the golden is incomplete: {self.path} has no {MARKER} of goldenctl's; run gen")

    def altered(self, file: str) -> BadGoldenError:
        path = self.path / file
        what = "was altered" if os.path.lexists(path) else "is missing"
        return BadGoldenError(f"the golden is altered or incomplete: {path} {what} since gen; run gen again")

    def verify(self, buffer: FileBuffer, file: str) -> None:
        if not self.marker or not (file in self.marker.files or (self.config and self.config.is_ours)):
            return
        self._summed.add(file)
        if self.marker.files.get(file, {}).get("xxh3") != buffer.checksum():
            raise self.altered(file)

    def verify_others(self) -> None:
        """Raises an error if an input has changed, since a kernel that read it has neither passed nor failed."""
        if not self.marker and _is_ours(self.path):  # gen began here after we had looked
            raise self.incomplete()
        if self.marker and (changed := first_change(self.path, self.marker.files, self.marker, self._summed)):
            raise self.altered(changed)

    def open_file(self, file: str, stack: ExitStack) -> FileBuffer:
        try:
            buffer = stack.enter_context(FileBuffer(self.path / file, summed=self.marker is not None))
        except (FileNotFoundError, GoldenctlError):
            raise self.altered(file) from None
        if self.marker and self.marker.files.get(file, {}).get("size", buffer.nbytes) != buffer.nbytes:
            raise self.altered(file)
        return buffer

    def view(self, spec: TensorSpec, stack: ExitStack, opened: dict[str, FileBuffer]) -> View:
        buffer = opened[spec.file] = self.open_file(spec.file, stack)
        if buffer.nbytes != spec.nbytes:
            raise BadGoldenError(
                f"{buffer.path} has {buffer.nbytes:,} bytes, but {spec.describe()} has {spec.nbytes:,}"
            )
        return spec.view(buffer)

    def target(
        self, name: str, stack: ExitStack, opened: dict[str, FileBuffer], formula: Callable[[], "Formula | None"]
    ) -> Target:
        """Opens an output's golden and allowance. `opened` collects the files that were read, for `verify`."""
        config = self.config
        assert config
        spec = config.outputs[name]
        golden = self.view(spec, stack, opened)

        def by(verdict: Verdict) -> Target:
            table = self.view(verdict.table, stack, opened) if verdict.table else None
            if verdict.uniform:
                table = UniformWords(verdict.uniform, golden)
            return Target(
                spec,
                golden,
                verdict,
                table,
                config.check,
                config.parameters,
                # The allowances of formats 1 and 2 are those of the other route.
                formula=lambda: (found := formula()) and replace(found, route=verdict.route or OTHER_ROUTE),
                other=lambda _: by(verdict.other) if verdict.other else None,
            )

        return by(config.verdicts[name])

    def formula(self, stack: ExitStack, opened: dict[str, FileBuffer]) -> "Formula | None":
        from goldenctl.graph.serialization import from_json
        from goldenctl.model.formula import Formula  # Only failures and stages pay for loading these.
        from goldenctl.model.rules import PRIMITIVES

        config = self.config
        if not (config and self.marker and FORMULA in self.marker.files):
            return None
        file = opened[FORMULA] = self.open_file(FORMULA, stack)
        text = file.get(0, file.nbytes).tobytes()
        self.verify(file, FORMULA)
        nodes = from_json(text, lambda name: self.view(config.inputs[name], stack, opened), PRIMITIVES)
        if not {*config.outputs, *config.stages} <= set(nodes):
            raise self.altered(FORMULA)
        results = {name: nodes[name] for name in config.outputs}
        stages = {name: nodes[name] for name in config.stages}
        dtypes = {name: spec.dtype for name, spec in config.outputs.items()}
        has_lines = any(node.place for node in results.values())  # A plugin may take a built-in operator's name.
        builtin = "" if has_lines else config.op
        return Formula(results, config.declared, config.ulps, dtypes, stages, builtin=builtin).with_kept(nodes)

    def undescribed(self, found: Sequence[str], outputs: Sequence[str] = ()) -> list[str]:
        """Gives the tensor files that no config.json names, from those that were `found` in the folder.

        Beside a marker or a config.json, a file that neither lists counts only if it says that it is a golden, or
        is among the user's `outputs`.
        """
        written = self.marker.files if self.marker else ()
        claimed = [*filter(says_golden, found), *(file for file in (*found, *written) if is_named(file, outputs))]
        if self.config:
            described = {spec.file for side in (self.config.inputs, self.config.outputs) for spec in side.values()}
            return [file for file in dict.fromkeys(claimed) if file not in described and file in found]
        return list(dict.fromkeys([*filter(may_be_tensor, written), *claimed])) if self.marker else list(found)
