"""Checking one case: its dumps against its golden folder, or one file against another."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from goldenctl.compare.golden_case import BadGoldenError, GoldenCase
from goldenctl.compare.judge import in_rank_order, judge_output
from goldenctl.compare.options import Options
from goldenctl.compare.pairing import MissingDumpError, Pairing, case_around, listed
from goldenctl.compare.results import CaseResult, OutputResult, Status
from goldenctl.compare.roles import CONTAINERS, Roles, roles_by_name, says_golden, tensor_name
from goldenctl.compare.target import Target
from goldenctl.errors import GoldenctlError, explain
from goldenctl.parallel import Crew
from goldenctl.standards.choice import Choice
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.npy import Contents, is_npy, read_contents
from goldenctl.tensors.spec import TensorSpec

_EXPECTED = (GoldenctlError, OSError, MemoryError)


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


def _judge_files(
    case: GoldenCase, name: str, file: str, dump_of: Callable[[str], Path], options: Options, crew: Crew
) -> OutputResult:
    dump_path = dump_of(name)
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
                if (indices := target.verdict.unordered_by) in case.config.outputs:
                    order = case.target(indices, stack, opened)
                    places = read_contents(
                        stack.enter_context(FileBuffer(dump_of(indices), summed=False)), order.spec.dtype
                    )
                    dump = in_rank_order(dump, target, places, order)
            else:
                if file.lower().endswith(CONTAINERS):
                    raise GoldenctlError(
                        f"{case.path / file} is neither raw data nor .npy; if it is no output, --ignore it"
                    )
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
        if result.bitwise_match and dump_path.name == os.path.basename(file) and says_golden(file):
            result.notes.append("the dump has the golden's name and bytes: make sure that it is no copy")
        result.dump, result.golden = str(dump_path), str(case.path / file)
        return result


def _unjudged(name: str, error: Exception, options: Options) -> OutputResult:
    status: Status = "missing" if isinstance(error, MissingDumpError) else "error"
    return OutputResult(name, status, (options.choice or Choice()).standard, message=explain(error))


def _roles(case: GoldenCase, found: Sequence[str], options: Options) -> Roles:
    files = [file for file in case.undescribed(found, options.outputs) if not options.is_ignored(file)]
    roles = roles_by_name(files, options.outputs, is_one_case=case.marker is not None)
    if case.config:
        named = {name: spec.file for name, spec in case.config.outputs.items()}
        roles.outputs = named | {file if name in named else name: file for name, file in roles.outputs.items()}
    return roles


def _pairing(case: GoldenCase, roles: Roles, found: Sequence[str]) -> Pairing:
    others = {*found, *(case.marker.files if case.marker else os.listdir(case.path))} - set(roles.outputs.values())
    return Pairing(case.path, sorted(others))


def _due(case: GoldenCase, roles: Roles, pairing: Pairing, out: Path, options: Options) -> dict[str, str]:
    """The files to compare, by tensor name: every output, and any other file that has a dump."""
    if not (roles.outputs or roles.unknown):
        raise BadGoldenError(
            f"the golden is incomplete: {case.path} holds no output; if it does, name it with --outputs"
        )
    if out.is_file():
        return roles.outputs | roles.unknown
    dumped = {
        name: file
        for name, file in (roles.unknown | roles.inputs).items()
        if options.dump_for(name, file) or pairing.candidates(out, name, file)
    }
    left = [file for name, file in roles.unknown.items() if name not in dumped]
    if left and not roles.outputs and len(left) == len(roles.unknown):
        copies = ", but for copies" if any((out / file).exists() for file in left) else ""
        raise MissingDumpError(
            f"no dump: nothing in {out} is named like {listed(left)} of {case.path}{copies}; "
            "--outputs says which are outputs, and --ignore which are not"
        )
    return roles.outputs | dumped


def _dump_of(pairing: Pairing, name: str, file: str, out: Path, options: Options) -> Path:
    mapped = options.dump_for(name, file)
    if mapped is None and not out.is_file():
        return pairing.find_dump(out, name, file)
    path = out if mapped is None else out / mapped
    if pairing.is_copy(path, file):
        raise GoldenctlError(f"{path} is the golden itself or a copy of it, not a dump")
    return path


def _one_file(case: GoldenCase, file: str) -> dict[str, str]:
    named = {name: spec.file for name, spec in case.config.outputs.items()} if case.config else {}
    bare = {file if tensor_name(file) in named else tensor_name(file): file}
    return {name: each for name, each in named.items() if each == file} or bare


def _question(case: GoldenCase, files: list[str], options: Options) -> OutputResult:
    message = (
        f"nothing says which files of {case.path} are outputs, and these have no dump: {listed(files)}; "
        "name the outputs with --outputs, or the other files with --ignore"
    )
    return _unjudged("", GoldenctlError(message), options)


def _judge_case(out: Path, golden: Path, found: Sequence[str], options: Options, crew: Crew) -> list[OutputResult]:
    if not golden.exists():
        raise BadGoldenError(f"the golden is incomplete: {golden} is missing; run gen")
    is_file = golden.is_file()
    folder = (case_around(golden) or golden.parent) if is_file else golden
    case = GoldenCase.open(Path(os.path.relpath(folder)) if is_file and not golden.is_absolute() else folder)
    if is_file:
        roles = Roles(_one_file(case, os.path.relpath(golden, folder)))
        pairing = _pairing(case, _roles(case, (), options), ())
    else:
        roles = _roles(case, found, options)
        pairing = _pairing(case, roles, found)
    due = _due(case, roles, pairing, out, options)
    if len(due) > 1 and out.is_file():
        raise GoldenctlError(f"{golden} has {len(due)} outputs, so OUT must be a folder")

    taken: dict[Path, str] = {}

    def dump_of(name: str) -> Path:
        if name not in due:
            raise GoldenctlError(f"this output may come in any order, so it must be checked together with {name}")
        path = _dump_of(pairing, name, due[name], out, options)
        if not options.dump_for(name, due[name]) and taken.setdefault(path, name) != name:
            raise GoldenctlError(f"{path} may be the dump of {taken[path]} or of {name}: say which with --map")
        return path

    results = []
    for name, file in due.items():
        try:
            results.append(_judge_files(case, name, file, dump_of, options, crew))
        except _EXPECTED as error:
            results.append(_unjudged(name, error, options))
    if left := [file for name, file in roles.unknown.items() if name not in due]:
        results.append(_question(case, left, options))
    if strays := _strays(case, found, results):
        results[0].notes.append(f"these files are no part of the case, and were not compared: {listed(strays)}")
    try:
        case.verify_others()
    except BadGoldenError as error:
        return [_unjudged(name, error, options) for name in due]
    return results


def _strays(case: GoldenCase, found: Sequence[str], results: list[OutputResult]) -> list[str]:
    """What somebody has put into a folder whose files are listed."""
    if not (case.config or case.marker):
        return []
    inputs = (spec.file for spec in case.config.inputs.values()) if case.config else ()
    known = {*inputs, *(case.marker.files if case.marker else ()), *case.undescribed(found)}
    compared = {path for result in results for path in (result.dump, result.golden)}
    return [file for file in found if file not in known and str(case.path / file) not in compared]


def check_case(name: str, out: Path, golden: Path, found: Sequence[str], options: Options, crew: Crew) -> CaseResult:
    """`golden` is one file, or a case's folder in which the tensor files were `found`.

    `out` is the folder of its dumps, or one dump.
    """
    started = time.perf_counter()
    try:
        results = _judge_case(out, golden, found, options, crew)
    except _EXPECTED as error:
        results = [_unjudged("", error, options)]
    return CaseResult(name, results, time.perf_counter() - started)
