"""The verdict on one dump: dtype and shape first, and then values."""

import math
from dataclasses import dataclass, replace

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK, format_shape, runs, whole
from goldenctl.tensors.layouts import NZ_ROWS
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.lost_parts import lost_part
from goldenctl.verdict.results import OutputResult
from goldenctl.verdict.scan import Comparison, Tally, scan
from goldenctl.verdict.standards.criterion import Criterion, Subject
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target
from goldenctl.verdict.unordered import in_golden_order
from goldenctl.verdict.vacuous import allowance_width, cannot_be_judged, why_unjudgeable, zeros_would_pass

_WIDE = 0.5  # of the output's size. It only adds a note.
WIDE_NOTE = "the allowance is over half of the output"
_WIDE_ADVICE = '; if the kernel works in float32, set compute = "float32"'
DTYPE_RULE_NOTE = "no formula stands behind this golden, so it is judged by a rule for its dtype"


def arrange(dump: Contents, target: Target) -> View | None:
    """Gives the dump in the golden's shape, or None if its size or shape is wrong."""
    spec = target.spec
    if not dump.is_whole:
        return None
    shapes = [spec.shape] if spec.padded_shape is None else [spec.shape, spec.padded_shape]
    for shape in shapes:
        stored = spec.stored_shape(shape)
        fractal = (*stored[:-2], stored[-2] // NZ_ROWS, NZ_ROWS, stored[-1]) if spec.c0 else None
        is_flat = len(dump.shape or ()) <= 1 or (dump.shape in (stored, fractal) and not dump.fortran)
        if dump.shape == shape:
            view = dump.view()
        elif is_flat and dump.nbytes == dump.dtype.nbytes(math.prod(stored)):
            view = spec.arrange(dump.flat(), shape)
        else:
            continue
        if len(shape) != len(spec.shape):  # a scalar in a padded buffer
            return dump.flat().reshaped(())
        return view.window(whole(spec.shape))
    return None


def subject_of(dump: Contents, target: Target) -> Subject:
    golden = target.golden.dtype
    if dump.dtype.is_float != golden.is_float:
        cause = "floats and integers are not compared"
        raise GoldenctlError(f"the dump is {dump.dtype} but the golden is {golden}: {cause}")
    # A bare golden may be a wide reference for a narrow result.
    is_narrower = target.is_bare and golden.is_float and dump.dtype.fraction < golden.fraction
    dtype = dump.dtype if is_narrower else golden
    return Subject(target.golden, dtype, target.verdict, target.parameters.get("hf32") is True)


def wrong_size(dump: Contents, target: Target, noun: str = "dump") -> str:
    spec = target.spec
    if dump.is_whole and len(dump.shape or ()) > 1:
        return f"shapes differ: the {noun} is {format_shape(dump.shape or ())}, the golden {format_shape(spec.shape)}"
    needed = dump.dtype.nbytes(spec.stored_size(spec.shape))
    wanted = replace(spec, dtype=dump.dtype).describe()
    return f"wrong size: the {noun} has {dump.nbytes:,} bytes, and {wanted} has {needed:,}"


def _record(result: OutputResult, tally: Tally, criterion: Criterion, target: Target) -> None:
    result.mismatches, result.bitwise_match = tally.mismatches, tally.is_identical
    result.value_match = not tally.is_identical and tally.max_error == 0 and not result.unjudged
    result.max_abs_error, result.mean_abs_error = tally.max_error, tally.total_error / result.elements
    result.allowance_used = tally.usage if criterion.knobs else None
    if criterion.standard == "auto":
        result.allowance_width = allowance_width(target)
    if criterion.rms and target.verdict.estimated:
        result.rms_error, result.rms_limit = criterion.rms(tally.totals(result.elements)), target.verdict.rms_limit
        result.allowance_used = max(tally.usage, result.rms_error / result.rms_limit)


def in_rank_order(dump: Contents, target: Target, indices: Contents, of_indices: Target) -> Contents:
    """Sorts a dump that may come in any order as its golden is sorted. One of the wrong size is left as it is."""
    actual, places, axis = arrange(dump, target), arrange(indices, of_indices), of_indices.verdict.rank_axis
    if not (actual and places and of_indices.table) or axis is None or places.dtype.is_float:
        return dump
    ordered = InMemory(np.empty(actual.shape, actual.dtype.storage), actual.dtype)
    candidates, others = of_indices.table.shape[-2], (*actual.shape[:axis], 1, *actual.shape[axis + 1 :])
    for box in runs(others, max(BLOCK // candidates, 1)):
        fibers = (*box[:axis], slice(0, actual.shape[axis]), *box[axis + 1 :])
        values, chosen, own = (np.moveaxis(x.read(fibers), axis, -1) for x in (actual, places, of_indices.golden))
        ordered.write(fibers, np.moveaxis(in_golden_order(values, chosen, own, candidates), -1, axis))
    return Contents.of(ordered)


@dataclass(frozen=True)
class Judged:
    """A result, with what it takes to explain it."""

    result: OutputResult
    dump: Contents
    target: Target
    subject: Subject
    criterion: Criterion
    actual: View | None  # None for a dump of the wrong size
    tally: Tally | None

    def as_error(self, cause: str, advice: str) -> "Judged":
        """Changes the result to an error, for a dump that cannot be judged."""
        self.result.status, self.result.route = "error", None
        self.result.message = f"cannot be judged: {cause}. {advice}"
        return self


def judge_against(dump: Contents, target: Target, choice: Choice, crew: Crew) -> Judged:
    """Judges a dump against one allowance."""
    if not target.spec.size and target.is_bare:
        raise GoldenctlError("the golden has no elements, so there is nothing to compare")
    if 0 < target.spec.size == target.verdict.ignored:
        raise GoldenctlError("the formula marks every element as ignored, so there is nothing to compare")
    subject = subject_of(dump, target)
    criterion = choice.criterion(subject)
    result = _before_values(dump, target.spec, choice.standard, criterion)
    if criterion.standard == "auto":
        result.unjudged = target.verdict.unjudged
        if subject.basis == "dtype" and criterion.knobs:
            result.notes.append(DTYPE_RULE_NOTE)
    actual, tally = arrange(dump, target), None
    if actual is None:
        result.message = wrong_size(dump, target)
    elif target.spec.size:
        actual = target.without_ignored(actual)
        tally = _judge_values(result, target.against(actual), target, criterion, crew)
    if not result.message:
        result.status = "pass"
        result.route = target.verdict.route if choice.standard == "auto" else None
    return Judged(result, dump, target, subject, criterion, actual, tally)


def _before_values(dump: Contents, spec: TensorSpec, standard: str, criterion: Criterion) -> OutputResult:
    """Starts an output's result, which is a failure until the values are shown to pass."""
    result = OutputResult(spec.name, "fail", standard, criterion.description, shape=spec.shape, elements=spec.size)
    result.dtype, result.dump_dtype = spec.dtype.name, dump.dtype.name
    if dump.dtype.tag != spec.dtype.tag:
        result.notes.append(f"the dump is {dump.dtype} and the golden {spec.dtype}: their values are compared")
    return result


def _judge_values(
    result: OutputResult, comparison: Comparison, target: Target, criterion: Criterion, crew: Crew
) -> Tally:
    """Scans the values, and fills in the result. It is left without a message only if they pass."""
    tally = scan(comparison, criterion, crew)
    _record(result, tally, criterion, target)
    result.message = tally.objection(criterion, result.elements) or ""
    if result.unjudged:
        result.notes.append(f"{result.unjudged:,} elements are unjudged: no allowance can be derived for them")
    if target.verdict.ignored:
        result.notes.append(f"{target.verdict.ignored:,} elements are ignored, since the formula marks them so")
    if result.standard == "auto" and not result.message:
        cause = why_unjudgeable(target, criterion) or lost_part(target, comparison.actual, tally, criterion, crew)
        if cause:
            result.status, result.message = "error", cannot_be_judged(cause, target.verdict)
            return tally
        if tally.mismatches:
            result.notes.append(f"{tally.mismatches:,} elements are beyond their allowance, and max_bad forgives them")
    if not criterion.judges_figures:
        _note_looseness(result, comparison, target, criterion)
    result.samples = [comparison.sample(place, criterion) for place in tally.first]
    result.worst = comparison.sample(tally.worst, criterion) if tally.mismatches else None
    return tally


def _note_looseness(result: OutputResult, comparison: Comparison, target: Target, criterion: Criterion) -> None:
    dtype = target.spec.dtype
    is_wide = (result.allowance_width or 0) > _WIDE and dtype.is_float and dtype.bits > 8
    if is_wide and not result.message:
        result.notes.append(WIDE_NOTE + (_WIDE_ADVICE if target.verdict.has_narrow_steps else ""))
    # Under `auto`, a dump with errors has been through `why_unjudgeable`, and so has a target that is judgeable.
    is_tested = target.is_judgeable and not (
        criterion.atol or criterion.forgiven or result.unjudged or comparison.has_ranks
    )
    is_strict = result.standard == "auto" and (result.max_abs_error or is_tested)
    if not is_strict and zeros_would_pass(comparison, criterion):
        result.notes.append(f"an all-zero dump would pass too: {result.standard} is too loose for this golden")
