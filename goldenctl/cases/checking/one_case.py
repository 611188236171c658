"""Checks one case: its dumps against its golden folder, or one file against another."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from goldenctl.cases.checking.dump_files import EXPECTED, OpenDumps, unjudged
from goldenctl.cases.checking.golden_case import BadGoldenError, GoldenCase
from goldenctl.cases.checking.guards import broken_guards
from goldenctl.cases.checking.options import Options
from goldenctl.cases.checking.pairing import MissingDumpError, Pairing, abridged, case_around, dump_names
from goldenctl.cases.checking.recorded_golden import RecordedCase
from goldenctl.cases.checking.roles import (
    Roles,
    is_golden_name,
    is_named,
    roles_by_name,
    says_golden,
    says_output,
    tensor_name,
)
from goldenctl.errors import GoldenctlError
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.tensor_files import names_in
from goldenctl.verdict.results import CaseResult, OutputResult


def _roles(case: GoldenCase, found: Sequence[str], recorded: Mapping[str, RecordedCase], options: Options) -> Roles:
    undescribed = dict.fromkeys([*case.undescribed(found, options.outputs), *(recorded if not case.config else ())])
    files = [file for file in undescribed if not options.is_ignored(file)]
    # The script's goldens that could not be recorded are due too.
    written = {name for each in recorded.values() for name in each.provenance.written_beside}
    goldens = {*recorded, *(file for file in files if os.path.basename(file) in written and is_golden_name(file))}
    roles = roles_by_name(files, options.outputs, case.marker is not None, goldens)
    for name, file in list(roles.outputs.items()):
        if file in recorded and recorded[file].provenance.is_intermediate and not is_named(file, options.outputs):
            roles.inputs[name] = roles.outputs.pop(name)  # It is compared only if it has a dump.
    if case.config:
        named = {name: spec.file for name, spec in case.config.outputs.items()}
        roles.outputs = named | {file if name in named else name: file for name, file in roles.outputs.items()}
    return roles


def _due(case: GoldenCase, roles: Roles, pairing: Pairing, out: Path, options: Options) -> dict[str, str]:
    """Gives the files to compare, by tensor name: every output, and any other file that has a dump."""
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
            f"no dump: nothing in {out} is named like {abridged(left)} of {case.path}{copies}; "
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


def _stage_dumps(case: GoldenCase, pairing: Pairing, out: Path, options: Options) -> dict[str, Path]:
    names = case.config.stages if case.config and out.is_dir() else ()
    dumped = (name for name in names if name in options.dumps or pairing.candidates(out, name, f"{name}.bin"))
    return {name: _dump_of(pairing, name, f"{name}.bin", out, options) for name in dumped}


def _one_file(case: GoldenCase, file: str) -> dict[str, str]:
    """Gives a single golden file under its tensor's name, or under its own if another output has that name."""
    named = {name: spec.file for name, spec in case.config.outputs.items()} if case.config else {}
    if described := {name: each for name, each in named.items() if each == file}:
        return described
    return {file if tensor_name(file) in named else tensor_name(file): file}


def _open_case(
    out: Path, golden: Path, found: Sequence[str], options: Options
) -> tuple[GoldenCase, Roles, Pairing, dict[str, RecordedCase]]:
    """Opens a case. Also gives the recordings of a script's goldens, by file."""
    if not golden.exists():
        raise BadGoldenError(f"the golden is incomplete: {golden} is missing; run gen")
    is_file = golden.is_file()
    folder = (case_around(golden) or golden.parent) if is_file else golden
    case = GoldenCase.open(Path(os.path.relpath(folder)) if is_file and not golden.is_absolute() else folder)
    if not case.marker and not all(os.path.lexists(folder / file) for file in found):  # clean has been here since
        raise case.incomplete()
    files = [os.path.relpath(golden, folder)] if is_file else found
    recorded = {file: each for file in files if (each := RecordedCase.open(case.path / file))}
    has_goldens = bool(recorded) or any(map(says_golden, found))
    is_beside = has_goldens and out.is_dir() and out.samefile(folder)
    dumps = [file for file in found if is_beside and says_output(file) and file not in recorded]
    roles = _roles(case, [file for file in found if file not in dumps], recorded, options)
    witnesses = {*found, *(case.marker.files if case.marker else os.listdir(case.path))} - set(roles.outputs.values())
    if is_file:
        roles = Roles(_one_file(case, files[0]))
    scripts_own = [path for each in recorded.values() for path in each.scripts_own()]
    dumps = [file for file in dumps if case.path / file not in scripts_own]
    if is_beside:  # A baseline may have the very bytes of a dump, and is no copy for that.
        witnesses -= {*dumps, *(each for name, file in roles.outputs.items() for each in dump_names(name, file))}
    lone_dump = dumps[0] if len(dumps) == len(roles.outputs) == 1 else ""
    return case, roles, Pairing(case.path, sorted(witnesses), scripts_own, lone_dump), recorded


def _judge_recorded(
    name: str,
    recorded: RecordedCase,
    dump_of: Callable[[str], Path],
    baseline_of: Callable[[str], Path] | None,
    options: Options,
    crew: Crew,
) -> OutputResult:
    """Judges the dump of a script's golden by its hidden case."""
    assert recorded.case.config
    ((own_name, spec),) = recorded.case.config.outputs.items()
    try:
        recorded.verify()
        of_baseline = baseline_of and (lambda _: baseline_of(name))
        dumps = OpenDumps(recorded.case, lambda _: dump_of(name), options, crew, of_baseline)
        (result,) = dumps.judge({own_name: spec.file}, {})
        recorded.case.verify_others()
    except EXPECTED as error:
        return unjudged(name, error, options)
    result.name, result.golden = name, str(recorded.path)
    if reason := recorded.provenance.no_formula:
        result.notes.append(f"its formula could not be recorded, at {reason}")
    return result


def _judge_case(out: Path, golden: Path, found: Sequence[str], options: Options, crew: Crew) -> list[OutputResult]:
    case, roles, pairing, recorded = _open_case(out, golden, found, options)
    due = _due(case, roles, pairing, out, options)
    for each, what in ((out, "OUT"), (options.baseline, "the baseline")):
        is_one_tensor = len(due) > 1 and each and each.is_file() and not names_in(each)
        require(not is_one_tensor, f"{golden} has {len(due)} outputs, so {what} must be a folder, or hold them by name")

    taken: dict[Path, str] = {}

    def dump_of(name: str, out: Path = out) -> Path:
        require(name in due, f"this output may come in any order, so it must be checked together with {name}")
        path = _dump_of(pairing, name, due[name], out, options)
        if path != out and not options.dump_for(name, due[name]) and taken.setdefault(path, name) != name:
            raise GoldenctlError(f"{path} may be the dump of {taken[path]} or of {name}: say which with --map")
        return path

    baseline_of = partial(dump_of, out=options.baseline) if options.baseline else None
    recorded = {file: each for file, each in recorded.items() if each.describes(options.dtype_for(file))}
    outputs = case.config.outputs if case.config else ()
    described = {name: file for name, file in due.items() if name in outputs and file not in recorded}
    results = []
    if described:  # The outputs of one formula explain each other.
        stages = {} if golden.is_file() else _stage_dumps(case, pairing, out, options)
        results += OpenDumps(case, dump_of, options, crew, baseline_of).judge(described, stages)
    for name, file in due.items():
        if file in recorded:
            results.append(_judge_recorded(name, recorded[file], dump_of, baseline_of, options, crew))
        elif name not in described:  # Other files may be many, and are opened one at a time.
            results += OpenDumps(case, dump_of, options, crew, baseline_of).judge({name: file}, {})
    if left := [file for name, file in roles.unknown.items() if name not in due]:
        question = f"nothing says which files of {case.path} are outputs, and these have no dump: {abridged(left)}"
        advice = "name the outputs with --outputs, or the other files with --ignore"
        results.append(unjudged("", GoldenctlError(f"{question}; {advice}"), options))
    if strays := _strays(case, found, results):
        results[0].notes.append(f"these files are no part of the case, and were not compared: {abridged(strays)}")
    try:
        case.verify_others()
    except BadGoldenError as error:
        return [unjudged(name, error, options) for name in due]
    return results


def _strays(case: GoldenCase, found: Sequence[str], results: list[OutputResult]) -> list[str]:
    """Finds the files that somebody has added to a folder whose own files are listed."""
    if not (case.config or case.marker):
        return []
    inputs = (spec.file for spec in case.config.inputs.values()) if case.config else ()
    known = {*inputs, *(case.marker.files if case.marker else ()), *case.undescribed(found)}
    compared = {path for result in results for path in (result.dump, result.golden)}
    return [file for file in found if file not in known and str(case.path / file) not in compared]


def check_case(name: str, out: Path, golden: Path, found: Sequence[str], options: Options, crew: Crew) -> CaseResult:
    """Judges `out`, a folder of dumps or one dump, by `golden`, one file or a folder with the `found` files."""
    started = time.perf_counter()
    try:
        results = _judge_case(out, golden, found, options, crew)
    except EXPECTED as error:
        results = [unjudged("", error, options)]
    return CaseResult(name, results + broken_guards(out), time.perf_counter() - started)
