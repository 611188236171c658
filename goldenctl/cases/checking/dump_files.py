"""Judges dumps that are files. A verdict stands only if no file changed while it was read."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from goldenctl.cases.checking.golden_case import BadGoldenError, GoldenCase
from goldenctl.cases.checking.options import Options
from goldenctl.cases.checking.pairing import MissingDumpError
from goldenctl.cases.checking.roles import CONTAINERS, says_golden
from goldenctl.errors import GoldenctlError, explain
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.npy import Contents, is_npy, read_contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.verdict.judge import Judged, in_rank_order
from goldenctl.verdict.results import OutputResult, Status
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

if TYPE_CHECKING:
    from goldenctl.model.formula import Formula

EXPECTED = (GoldenctlError, OSError, MemoryError)


def bare_target(name: str, golden: Contents, dump: Contents, shape: Shape | None) -> Target:
    """Makes the target of a golden that no config.json describes. A flat one takes the given shape, or the dump's."""
    if not golden.is_whole:
        raise BadGoldenError(f"the golden's {golden.nbytes:,} bytes are not a whole {golden.dtype} tensor")
    view, is_flat = golden.view(), len(golden.shape or ()) <= 1
    if shape is not None and shape != view.shape:
        fits = is_flat and TensorSpec(name, shape, golden.dtype).nbytes == golden.nbytes
        require(fits, f"the shape {format_shape(shape)} is not the golden's, which is {format_shape(view.shape)}")
        view = golden.flat().reshaped(shape)
    elif golden.shape is None and dump.shape and TensorSpec(name, dump.shape, golden.dtype).nbytes == golden.nbytes:
        view = golden.flat().reshaped(dump.shape)
    return Target(TensorSpec(name, view.shape, golden.dtype), view, is_bare=True)


def unjudged(name: str, error: Exception, options: Options) -> OutputResult:
    status: Status = "missing" if isinstance(error, MissingDumpError) else "error"
    return OutputResult(name, status, (options.choice or Choice()).standard, message=explain(error))


class OpenDumps:
    """Judges some dumps of one case, and keeps them open until all of them are explained."""

    def __init__(self, case: GoldenCase, dump_of: Callable[[str], Path], options: Options, crew: Crew) -> None:
        self._case, self._dump_of, self._options, self._crew = case, dump_of, options, crew
        self._stack = ExitStack()
        self._dumps: dict[str, FileBuffer] = {}

    def _open(self, name: str, path: Path) -> FileBuffer:
        if not path.is_file():
            raise MissingDumpError(f"no dump: {path} " + ("is not a file" if path.exists() else "does not exist"))
        self._dumps[name] = self._stack.enter_context(FileBuffer(path, summed=False))
        return self._dumps[name]

    def _described(self, name: str, file: FileBuffer, opened: dict[str, FileBuffer]) -> tuple[Contents, Target]:
        target = self._case.target(name, self._stack, opened, lambda: self._formula)
        dump = read_contents(file, target.spec.dtype)
        if self._case.config and (indices := target.verdict.unordered_by) in self._case.config.outputs:
            order = self._case.target(indices, self._stack, opened, lambda: None)
            places = self._stack.enter_context(FileBuffer(self._dump_of(indices), summed=False))
            dump = in_rank_order(dump, target, read_contents(places, order.spec.dtype), order)
        return dump, target

    def _bare(
        self, name: str, golden_file: str, file: FileBuffer, opened: dict[str, FileBuffer]
    ) -> tuple[Contents, Target]:
        if golden_file.lower().endswith(CONTAINERS):
            path = self._case.path / golden_file
            raise GoldenctlError(f"{path} is neither raw data nor .npy; if it is no output, --ignore it")
        buffer = opened[golden_file] = self._case.open_file(golden_file, self._stack)
        dtype = self._options.dtype_for(golden_file, file.path.name)
        if dtype is None and is_npy(file.path) and not is_npy(buffer.path):
            dtype = read_contents(file, None).dtype
        golden = read_contents(buffer, dtype)
        dump = read_contents(file, dtype or golden.dtype)
        return dump, bare_target(name, golden, dump, self._options.shape)

    def _verify(self, opened: Mapping[str, FileBuffer]) -> None:
        self._crew.map(lambda each: self._case.verify(opened[each], each), list(opened))

    def _output(self, name: str, golden_file: str) -> Judged:
        case, file = self._case, self._open(name, self._dump_of(name))
        opened: dict[str, FileBuffer] = {}
        try:
            if case.config and name in case.config.outputs:
                dump, target = self._described(name, file, opened)
            else:
                dump, target = self._bare(name, golden_file, file, opened)
            judged = judge_output(dump, target, self._options.choice, self._crew, self._stack)
            if judged.result.bitwise_match:
                # This verdict does not rest on the allowance, which can wait with the inputs.
                opened = {golden_file: opened[golden_file]}
        finally:
            self._verify(opened)
        if judged.result.bitwise_match and file.path.name == os.path.basename(golden_file) and says_golden(golden_file):
            judged.result.notes.append("the dump has the golden's name and bytes: make sure that it is no copy")
        judged.result.golden = str(case.path / golden_file)
        return judged

    @cached_property
    def _formula(self) -> "Formula | None":
        opened: dict[str, FileBuffer] = {}
        formula = self._case.formula(self._stack, opened)
        self._verify(opened)
        return formula

    def _stages(self, paths: Mapping[str, Path], outputs: list[Judged]) -> list[Judged]:
        from goldenctl.verdict import stages  # Most runs have none, and need not load the graph.

        if not (formula := self._formula):
            raise GoldenctlError("stages cannot be judged here, since the formula has too many constants to be kept")
        dumps = {}
        for name, path in paths.items():
            file = self._open(name, path)
            dumps[name] = read_contents(
                file, self._options.dtypes.get(name) or stages.raw_dtype(formula, name, file.nbytes)
            )
        judged = stages.with_stages(formula, dumps, outputs, self._options.choice, self._crew, self._stack)
        for name, result in ((each.result.name, each.result) for each in judged if each.result.is_stage):
            dtype = dumps[name].dtype
            if result.status == "fail" and dtype is not formula.stages[name].dtype and not is_npy(paths[name]):
                result.notes.append(f"it was read as {dtype}, because of its size; --dtype {name}=DTYPE says otherwise")
        return judged

    def _settled(self, result: OutputResult) -> OutputResult:
        if not (file := self._dumps.get(result.name)):
            return result
        if file.has_changed():
            message = f"{file.path} changed while it was read: it is still being written"
            result = OutputResult(result.name, "fail", message=message, golden=result.golden)
        result.dump = str(file.path)
        return result

    def judge(self, outputs: Mapping[str, str], stages: Mapping[str, Path]) -> list[OutputResult]:
        """Judges and explains the dumps. `outputs` has the golden's file for each name, and `stages` the dump."""
        results, judged = [], []
        with self._stack:
            for name, file in outputs.items():
                try:
                    judged.append(self._output(name, file))
                    results.append(judged[-1].result)
                except EXPECTED as error:
                    results.append(unjudged(name, error, self._options))
            judged = self._stages(stages, judged) if stages else judged
            if self._options.explains and any(each.result.status == "fail" for each in judged):
                self._explain(judged)
            return [self._settled(each) for each in [each.result for each in judged if each.result.is_stage] + results]

    def _explain(self, judged: list[Judged]) -> None:
        from goldenctl.diagnose.case_findings import explain_case  # Passing runs do not load the diagnosis.

        try:
            explain_case(judged, None if judged[0].target.is_bare else self._formula, self._crew)
        except GoldenctlError:
            if not any(file.has_changed() for file in self._dumps.values()):
                raise
