"""Checking one case: its dumps against its golden folder, or one file against another."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from goldenctl.compare.golden_case import BadGoldenError, GoldenCase
from goldenctl.compare.judge import judge_output
from goldenctl.compare.pairing import (
    MissingDumpError,
    candidates,
    case_around,
    find_dump,
    is_golden_itself,
    tensor_name,
)
from goldenctl.compare.results import CaseResult, OutputResult, Status
from goldenctl.compare.target import Target
from goldenctl.errors import GoldenctlError, explain
from goldenctl.parallel import Crew
from goldenctl.standards.choice import Choice
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.npy import Contents, is_npy, read_contents
from goldenctl.tensors.spec import TensorSpec

_EXPECTED = (GoldenctlError, OSError, MemoryError)


@dataclass(frozen=True)
class Options:
    choice: Choice | None = None
    dumps: Mapping[str, Path] = field(default_factory=dict)  # --map
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # by file or tensor name; "" is for all
    shape: Shape | None = None
    used: set[str] = field(default_factory=set)  # the names in `dumps` that some case had

    def dtype_for(self, *names: str) -> DType | None:
        forms = [form for name in names for form in (name, os.path.splitext(name)[0], tensor_name(name))]
        return next((self.dtypes[form] for form in (*forms, "") if form in self.dtypes), None)


def bare_target(name: str, golden: Contents, dump: Contents, shape: Shape | None) -> Target:
    """A golden that no config.json describes. A flat one takes the shape that is given, or the dump's."""
    if not golden.is_whole:
        raise BadGoldenError(f"the golden's {golden.nbytes:,} bytes are not a whole {golden.dtype} tensor")
    view, is_flat = golden.view(), len(golden.shape or ()) <= 1
    if shape is not None and shape != view.shape:
        if not is_flat or TensorSpec(name, shape, golden.dtype).nbytes != golden.nbytes:
            raise GoldenctlError(
                f"the shape {format_shape(shape)} is not the golden's, which is {format_shape(view.shape)}"
            )
        view = golden.flat().reshaped(shape)
    elif golden.shape is None and dump.shape and TensorSpec(name, dump.shape, golden.dtype).nbytes == golden.nbytes:
        view = golden.flat().reshaped(dump.shape)
    return Target(TensorSpec(name, view.shape, golden.dtype), view, is_bare=True)


def _judge_files(case: GoldenCase, name: str, file: str, dump_path: Path, options: Options, crew: Crew) -> OutputResult:
    with ExitStack() as stack:
        if not dump_path.is_file():
            raise MissingDumpError(
                f"no dump: {dump_path} " + ("is not a file" if dump_path.exists() else "does not exist")
            )
        dump_file = stack.enter_context(FileBuffer(dump_path, summed=False))
        opened: dict[str, FileBuffer] = {}
        try:
            if case.config and name in case.config.outputs:
                target = case.target(name, stack, opened)
                dump = read_contents(dump_file, target.spec.dtype)
            else:
                opened[file] = case.open_file(file, stack)
                dtype = options.dtype_for(file, dump_path.name)
                if dtype is None and is_npy(dump_path) and not is_npy(opened[file].path):
                    dtype = read_contents(dump_file, None).dtype
                golden = read_contents(opened[file], dtype)
                dump = read_contents(dump_file, dtype or golden.dtype)
                target = bare_target(name, golden, dump, options.shape)
            result = judge_output(dump, target, options.choice, crew)
            if result.bitwise_match:  # This verdict does not rest on the allowance, which can wait with the inputs.
                opened = {file: opened[file]}
        except GoldenctlError:
            if not dump_file.has_changed():
                raise
            result = OutputResult(name)
        finally:
            crew.map(lambda each: case.verify_open(opened[each], each), list(opened))
        if dump_file.has_changed():
            result = OutputResult(
                name, "fail", message=f"{dump_path} changed while it was read: it is still being written"
            )
        result.dump, result.golden = str(dump_path), str(case.path / file)
        return result


def _unjudged(name: str, error: Exception, options: Options) -> OutputResult:
    status: Status = "missing" if isinstance(error, MissingDumpError) else "error"
    return OutputResult(name, status, (options.choice or Choice()).standard, message=explain(error))


def _says_golden(file: str) -> bool:
    return "golden" in Path(file).name.lower()


def _outputs(case: GoldenCase, out: Path, options: Options) -> dict[str, str]:
    """Golden files by tensor name. Without a config.json, they are those that say so or that have a dump."""
    if case.config:
        return {name: spec.file for name, spec in case.config.outputs.items()}
    files = case.data_files()
    if not files:
        raise BadGoldenError(f"the golden is incomplete: {case.path} holds no .bin or .npy file")
    declared = [file for file in files if _says_golden(file)]
    names = Counter(map(tensor_name, declared))
    found = {tensor_name(file) if names[tensor_name(file)] == 1 else file: file for file in declared}
    for file in files:
        name = tensor_name(file)
        is_dumped = name in options.dumps or out.is_file() or candidates(out, name, case.path / file, file)
        if file not in declared and name not in names and is_dumped and not (declared and out.is_file()):
            found[name if name not in found else file] = file
    if not found:
        held = ", ".join(files[:8])
        raise MissingDumpError(f"no dump: nothing in {out} is named like a file of {case.path}, which holds {held}")
    return found


def _dump_of(case: GoldenCase, name: str, file: str, out: Path, options: Options) -> Path:
    mapped = next((key for key in (name, file) if key in options.dumps), None)
    if mapped is None and not out.is_file():
        return find_dump(out, name, case.path / file, file)
    path = out if mapped is None else out / options.dumps[mapped]
    if is_golden_itself(path, case.path / file):
        raise GoldenctlError(f"{path} is the golden itself or a copy of it, not a dump")
    return path


def _one_file(case: GoldenCase, file: str) -> dict[str, str]:
    named = {name: spec.file for name, spec in case.config.outputs.items()} if case.config else {}
    bare = {file if tensor_name(file) in named else tensor_name(file): file}
    return {name: each for name, each in named.items() if each == file} or bare


def _judge_case(out: Path, golden: Path, options: Options, crew: Crew) -> list[OutputResult]:
    is_file = golden.is_file()
    folder = (case_around(golden) or golden.parent) if is_file else golden
    case = GoldenCase.open(Path(os.path.relpath(folder)) if is_file and not golden.is_absolute() else folder)
    outputs = _one_file(case, os.path.relpath(golden, folder)) if is_file else _outputs(case, out, options)
    if not outputs or (len(outputs) > 1 and out.is_file()):
        raise GoldenctlError(f"{golden} has {len(outputs)} outputs" + ", so OUT must be a folder" * bool(outputs))
    options.used.update(outputs, outputs.values())
    results = []
    for name, file in outputs.items():
        try:
            results.append(_judge_files(case, name, file, _dump_of(case, name, file, out, options), options, crew))
        except _EXPECTED as error:
            results.append(_unjudged(name, error, options))
    skipped = [] if is_file or case.config else sorted(set(case.data_files()) - set(outputs.values()))
    if skipped and not any(map(_says_golden, outputs.values())):
        results[0].notes.append(
            f"nothing says which files are outputs, and these had no dump: {', '.join(skipped[:8])}"
        )
    try:
        case.verify_others()
    except BadGoldenError as error:
        return [_unjudged(name, error, options) for name in outputs]
    return results


def check_case(name: str, out: Path, golden: Path, options: Options, crew: Crew) -> CaseResult:
    """`golden` is a case's folder or one file. `out` is the folder of its dumps or one dump."""
    started = time.perf_counter()
    try:
        results = _judge_case(out, golden, options, crew)
    except _EXPECTED as error:
        results = [_unjudged("", error, options)]
    return CaseResult(name, results, time.perf_counter() - started)
