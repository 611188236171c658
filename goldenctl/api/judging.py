"""Judges arrays in memory, with no files at all."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from goldenctl.api.arrays import Reference
from goldenctl.cases.checking.dump_files import bare_target
from goldenctl.errors import GoldenctlError
from goldenctl.report import terminal
from goldenctl.report.text import Screen
from goldenctl.support.parallel import crew_of
from goldenctl.support.parameters import require
from goldenctl.tensors import trees
from goldenctl.tensors.codec import encode
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.views import InMemory
from goldenctl.verdict.judge import in_rank_order
from goldenctl.verdict.lost_parts import typical_size_of
from goldenctl.verdict.results import CaseResult, OutputResult, Report
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.stages import with_stages
from goldenctl.verdict.standards.published import NEEDS_BASELINE
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

_SKIPPED = "the kernel does not make it"


def _by_name(arrays: Any, names: Collection[str] = ()) -> Mapping[str, Any]:
    """Names one array, or tuples, lists and dicts of them. An output that is left out gets None."""
    if not (trees.has_keys(arrays) or _holds_arrays(arrays)):
        return {next(iter(names), "actual"): arrays}
    with_none = trees.named_results(arrays, keeps_none=True)
    found = {name: each for name, each in with_none.items() if each is not None}
    gaps = [name for name in with_none if name not in found]
    left_out = {name: None for name in names for gap in gaps if name == gap or name.startswith(f"{gap}.")}
    if isinstance(arrays, trees.Ordered):
        others = iter([name for name in names if name not in found and name not in left_out])
        return {name if name in names else next(others, name): each for name, each in found.items()} | left_out
    if trees.has_keys(arrays) or {*found, *left_out} == set(names):
        return found | left_out
    values = [*(with_none if len(with_none) == len(names) else found).values()]
    unfilled = {name.partition(".")[0] for name in [*names][len(values) :]}
    if gaps and gaps == [*with_none][-1:] and len(unfilled) == 1:
        values += [None] * (len(names) - len(values))  # A last None stands for a whole object.
    return dict(zip([*names, *map(str, range(len(names), len(values)))], values, strict=False))


def _holds_arrays(given: Any) -> bool:
    """Says whether a value is a tuple or list of several results. A list of plain numbers is one array."""
    values = (each for _, each in trees.leaves(given, keeps_none=True))
    return isinstance(given, tuple | list) and any(each is None or trees.is_array(each) for each in values)


def _for_function(dumps: dict[str, Contents], expected: Reference) -> dict[str, str]:
    """Rounds dumps that are wider than the function's results, and refuses too narrow ones. Gives notes by output."""
    notes = {}
    for name, dump in dumps.items():
        own = expected.targets[name].spec.dtype
        if dump.dtype in expected.dtypes[name]:
            narrower = dump.dtype
            require(own is not expected.out_dtype, f"{name} is {narrower}, which is narrower than out_dtype, {own}")
            underflows = 0 < typical_size_of(expected.targets[name].golden) < narrower.smallest
            require(not underflows, f"{name} is {narrower}, which cannot hold its values")
            notes[name] = f"the result is {narrower}, narrower than the function's {own}, so it is judged in {narrower}"
        elif dump.dtype.is_float and own.is_float and dump.dtype.fraction > own.fraction:
            dumps[name] = Contents.of(InMemory(np.asarray(encode(dump.view().values(), own)), own))
            notes[name] = f"the result is {dump.dtype}, wider than the function's {own}, so it is rounded to {own}"
    return notes


def _dumps(
    actual: Any, name: str, outputs: Collection[str], stages: Collection[str]
) -> tuple[dict[str, Contents], dict[str, Contents]]:
    """Splits a kernel's results into the dumps of its outputs and those of the stages that it gave."""
    arrays = dict(_by_name(actual, outputs))
    of_stages = {stage: Contents.of(from_result(arrays.pop(stage))) for stage in stages if stage in arrays}
    require(outputs, "there is nothing to compare")
    listed = ", ".join(map(str, outputs))
    optional = f", and for any of the stages {', '.join(stages)}" if stages else ""
    complaint = f"{name} has the outputs {listed}: give one array for each{optional}. None leaves one out"
    require(set(arrays) == set(outputs), complaint)
    made = {each: Contents.of(from_result(arrays[each])) for each in outputs if arrays[each] is not None}
    require(made, "every result is None, so there is nothing to compare")
    return made, of_stages


def _in_rank_order(dumps: Mapping[str, Contents], targets: Mapping[str, Target]) -> dict[str, Contents]:
    ordered = dict(dumps)
    for name, target in targets.items():
        if name in dumps and (indices := target.verdict.unordered_by):
            require(indices in dumps, f"{name} may come in any order, so it cannot be judged without {indices}")
            ordered[name] = in_rank_order(dumps[name], target, dumps[indices], targets[indices])
    return ordered


def judge(
    actual: Any,
    expected: Any,
    *,
    explain: bool = True,
    jobs: int | None = None,
    standard: str | None = None,
    baseline: Any = None,
    figures: bool = False,
    **settings: float | str,
) -> Report:
    """Judges an array, or a tuple or dict of them, against a `Reference` or as many plain arrays.

    `explain=False` leaves out the findings, for loops that want only the verdict. `baseline` has a third party's
    results for a cross-check, in the form of `actual`. `figures` asks for MERE, MARE, RMSE and the cosine.
    """
    choice = Choice.with_baseline({"standard": standard, **settings}, baseline is not None)
    is_derived = isinstance(expected, Reference)
    name, goldens = (expected.name, expected.targets) if is_derived else ("array", _by_name(expected))
    marked = expected.formula.stages if is_derived and expected.formula else {}
    dumps, stages = _dumps(actual, name, goldens, marked)
    with np.errstate(all="ignore"):
        notes = _for_function(dumps, expected) if is_derived and expected.is_of_function else {}
    if is_derived:
        targets = expected.targets_for(dumps)
    else:
        plain = {each: Contents.of(from_result(goldens[each])) for each in dumps}
        targets = {each: bare_target(str(each), plain[each], dumps[each], None) for each in dumps}
    dumps = _in_rank_order(dumps, targets)
    theirs = {} if baseline is None else _in_rank_order(_dumps(baseline, name, goldens, marked)[0], targets)

    def baseline_of(output: str) -> Contents:
        require(output in theirs, NEEDS_BASELINE if baseline is None else f"the baseline has no result for {output}")
        return theirs[output]

    with crew_of(jobs) as crew, ExitStack() as stack:
        outputs = [
            judge_output(dumps[each], targets[each], choice, crew, stack, figures, partial(baseline_of, each))
            for each in dumps
        ]
        is_explained = explain and any(each.result.status == "fail" for each in outputs)
        formula = next(iter(targets.values())).formula() if stages or is_explained else None
        require(formula or not stages, "the reference's inputs have changed since, so its stages cannot be judged")
        if formula and stages:
            outputs = with_stages(formula, stages, outputs, choice, crew, stack)
        if explain and any(each.result.status == "fail" for each in outputs):
            from goldenctl.diagnose.case_findings import explain_case  # Passing runs do not load the diagnosis.

            explain_case(outputs, formula, crew)
    results = [each.result for each in outputs]
    for result in results:
        if result.name in notes:
            result.notes.append(notes[result.name])
    results += [OutputResult(each, "skipped", message=_SKIPPED) for each in goldens if each not in dumps]
    return Report([CaseResult(name, results)])


class CannotJudgeError(GoldenctlError, AssertionError):
    """Says that the verdict cannot tell right from wrong here, so that nothing passes."""


def assert_matches(actual: Any, expected: Any, *, standard: str | None = None, **settings: Any) -> None:
    """Judges as `judge` does, and on a failure raises AssertionError with the findings of `goldenctl check`."""
    __tracebackhide__ = True  # pytest then points at the caller.
    report = judge(actual, expected, standard=standard, **settings)
    if not report.passed:
        error = CannotJudgeError if report.exit_status == 2 else AssertionError
        raise error(terminal.render(report, Screen(width=100)))
