"""Judges dumps that are files. A verdict stands only if no file changed while it was read."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from goldenctl.cases.checking.golden_case import BadGoldenError, GoldenCase
from goldenctl.cases.checking.options import Options
from goldenctl.cases.checking.pairing import MissingDumpError
from goldenctl.cases.checking.roles import CONTAINERS, is_named, says_golden
from goldenctl.errors import GoldenctlError, explain
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.tensor_files import TensorFile, is_archive, is_raw
from goldenctl.verdict.judge import Judged, in_rank_order
from goldenctl.verdict.results import OutputResult, Status
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

if TYPE_CHECKING:
    from goldenctl.model.formula import Formula

EXPECTED = (GoldenctlError, OSError, MemoryError)
Finder = Callable[[str], Path]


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


def _tensors_due(name: str, golden: TensorFile, dump: TensorFile, options: Options) -> list[str]:
    """Chooses the outputs in a golden file that holds several tensors. All are, unless an option or a file's name says."""
    names = [each for each in golden.names if not options.is_ignored(each)]
    require(names, f"--ignore leaves no tensor of {golden.path} to compare")
    if chosen := [each for each in names if is_named(each, options.outputs)]:
        return chosen
    if named := _named_by_files(name, golden, dump):
        return [each for each in names if each == named or each in dump.names] or names
    return names


def _named_by_files(name: str, golden: TensorFile, dump: TensorFile) -> str | None:
    """Finds the tensor of a golden that its file is named for, or else the file of a dump that names no tensor."""
    stems = [os.path.basename(name), *([dump.path.stem] if dump.names == [""] else [])]
    return next((stem for stem in reversed(stems) if stem in golden.names), None)


class OpenDumps:
    """Judges some dumps of one case, and keeps them open until all of them are explained.

    `dump_of` finds the file of an output's dump by the output's name, and `baseline_of` that of its baseline.
    """

    def __init__(
        self, case: GoldenCase, dump_of: Finder, options: Options, crew: Crew, baseline_of: Finder | None = None
    ) -> None:
        self._case, self._dump_of, self._options, self._crew = case, dump_of, options, crew
        self._baseline_of = baseline_of
        self._stack = ExitStack()
        self._files: dict[Path, TensorFile] = {}
        self._goldens: dict[str, TensorFile] = {}
        self._dumps: dict[str, TensorFile] = {}  # by the name of the result, as are the baselines
        self._baselines: dict[str, TensorFile] = {}

    def _open(self, path: Path) -> TensorFile:
        if not path.is_file():
            raise MissingDumpError(f"no dump: {path} " + ("is not a file" if path.exists() else "does not exist"))
        if path not in self._files:
            self._files[path] = TensorFile.open(path, self._stack)
        return self._files[path]

    def _is_described(self, name: str) -> bool:
        return self._case.config is not None and name in self._case.config.outputs

    def _described(self, name: str, file_of: Finder, target: Target, opened: dict[str, FileBuffer]) -> Contents:
        """Reads the dump or the baseline of an output that config.json describes."""
        dump = self._open(file_of(name)).read(name, target.spec.dtype)
        if (
            self._case.config
            and self._case.config.op == "script"
            and dump.shape != target.spec.shape
            and not dump.fortran
        ):
            dump = replace(dump, shape=None)  # A script's raw file has no shape, whatever its array had.
        if self._is_described(indices := target.verdict.unordered_by):
            order = self._case.target(indices, self._stack, opened, lambda: None)
            return in_rank_order(dump, target, self._open(file_of(indices)).read(indices, order.spec.dtype), order)
        return dump

    def _bare_golden(self, file: str) -> TensorFile:
        path = self._case.path / file
        if file.lower().endswith(CONTAINERS) and not is_archive(path):
            raise GoldenctlError(f"{path} is in no format that goldenctl reads; if it is no output, --ignore it")
        if file not in self._goldens:
            self._goldens[file] = TensorFile(self._case.open_file(file, self._stack), self._stack)
        return self._goldens[file]

    def _member(self, name: str, tensor: str, file: TensorFile, golden: TensorFile, dtype: DType | None) -> Contents:
        """Reads the dump or the baseline of a bare golden. If that is one of several, it must go by the same name."""
        if len(golden.names) == 1:
            return file.read(golden.names[0] if golden.names[0] in file.names else os.path.basename(name), dtype)
        is_only_one = file.names == [""] and _tensors_due(name, golden, file, self._options) == [tensor]
        if tensor not in file.names and not is_only_one:
            raise MissingDumpError(
                f"no dump: {golden.path} holds {golden.listing}, and {file.path} has no tensor named {tensor}; "
                "--outputs says which are outputs, and --ignore which are not"
            )
        return file.read(tensor, dtype)

    def _bare(self, name: str, tensor: str, golden_file: str, opened: dict[str, FileBuffer]) -> tuple[Contents, Target]:
        file, golden = self._dumps[tensor], self._bare_golden(golden_file)
        opened[golden_file] = golden.buffer
        dtype = self._options.dtype_for(golden_file, file.path.name)
        if dtype is None and is_raw(golden.path) and not is_raw(file.path):
            dump = self._member(name, tensor, file, golden, None)
            expected = golden.read(tensor, dump.dtype)
        else:
            expected = golden.read(tensor, dtype)
            dump = self._member(name, tensor, file, golden, dtype or expected.dtype)
        return dump, bare_target(tensor, expected, dump, self._options.shape)

    def _baseline(self, name: str, tensor: str, read: Callable[[Finder], Contents]) -> Contents:
        assert self._baseline_of
        try:
            file = self._baselines[tensor] = self._open(self._baseline_of(name))
            require(not file.path.samefile(self._dumps[tensor].path), f"{file.path} is the dump itself")
            return read(self._baseline_of)
        except GoldenctlError as error:  # Even a missing one is no fault of the kernel's.
            raise GoldenctlError(f"the baseline cannot be used: {error}") from error

    def _verify(self, opened: Mapping[str, FileBuffer]) -> None:
        self._crew.map(lambda each: self._case.verify(opened[each], each), list(opened))

    def _tensors(self, name: str, golden_file: str) -> list[str]:
        """Names the results for one golden file. There is one, unless the file holds several tensors."""
        if self._is_described(name) or not is_archive(Path(golden_file)):
            return [name]
        dump, golden = self._open(self._dump_of(name)), self._bare_golden(golden_file)
        return _tensors_due(name, golden, dump, self._options) if len(golden.names) > 1 else [name]

    def _output(self, name: str, tensor: str, golden_file: str) -> Judged:
        case, options = self._case, self._options
        file = self._dumps[tensor] = self._open(self._dump_of(name))
        opened: dict[str, FileBuffer] = {}

        def read_like_dump(file_of: Finder) -> Contents:
            if not target.is_bare:
                return self._described(name, file_of, target, opened)
            return self._member(name, tensor, self._open(file_of(name)), self._bare_golden(golden_file), dump.dtype)

        try:
            if self._is_described(name):
                target = case.target(name, self._stack, opened, lambda: self._formula)
                dump = read_like_dump(self._dump_of)
            else:
                dump, target = self._bare(name, tensor, golden_file, opened)
            baseline = partial(self._baseline, name, tensor, read_like_dump) if self._baseline_of else None
            judged = judge_output(dump, target, options.choice, self._crew, self._stack, options.figures, baseline)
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
            file = self._dumps[name] = self._open(path)
            dtype = self._options.dtypes.get(name) or stages.raw_dtype(formula, name, file.buffer.nbytes)
            dumps[name] = file.read(name, dtype)
        judged = stages.with_stages(formula, dumps, outputs, self._options.choice, self._crew, self._stack)
        for name, result in ((each.result.name, each.result) for each in judged if each.result.is_stage):
            dtype = dumps[name].dtype
            if result.status == "fail" and dtype is not formula.stages[name].dtype and is_raw(paths[name]):
                result.notes.append(f"it was read as {dtype}, because of its size; --dtype {name}=DTYPE says otherwise")
        return judged

    def _settled(self, result: OutputResult) -> OutputResult:
        if not (file := self._dumps.get(result.name)):
            return result
        baseline = self._baselines.get(result.name)
        if changed := next((each for each in (file, baseline) if each and each.buffer.has_changed()), None):
            message = f"{changed.path} changed while it was read: it is still being written"
            result = OutputResult(result.name, "fail", message=message, golden=result.golden)
        result.dump, result.baseline = str(file.path), str(baseline.path) if baseline else ""
        return result

    def judge(self, outputs: Mapping[str, str], stages: Mapping[str, Path]) -> list[OutputResult]:
        """Judges and explains the dumps. `outputs` has the golden's file for each name, and `stages` the dump."""
        results: list[OutputResult] = []
        judged: list[Judged] = []

        @contextmanager
        def reporting_errors(name: str) -> Iterator[None]:
            try:
                yield
            except EXPECTED as error:
                results.append(unjudged(name, error, self._options))

        with self._stack:
            for name, file in outputs.items():
                with reporting_errors(name):
                    for tensor in self._tensors(name, file):
                        with reporting_errors(tensor):
                            judged.append(self._output(name, tensor, file))
                            results.append(judged[-1].result)
            judged = self._stages(stages, judged) if stages else judged
            if self._options.explains and any(each.result.status == "fail" for each in judged):
                self._explain(judged)
            return [self._settled(each) for each in [each.result for each in judged if each.result.is_stage] + results]

    def _explain(self, judged: list[Judged]) -> None:
        from goldenctl.diagnose.case_findings import explain_case  # Passing runs do not load the diagnosis.

        try:
            explain_case(judged, None if judged[0].target.is_bare else self._formula, self._crew)
        except GoldenctlError:
            if not any(file.buffer.has_changed() for file in self._dumps.values()):
                raise
