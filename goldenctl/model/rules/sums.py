"""Sums along axes."""

import math

import numpy as np

from goldenctl.model.rules import accumulation
from goldenctl.model.rules.accumulation import CHECKPOINTS, is_narrow
from goldenctl.model.rules.estimate import Estimate, Machine, estimate, finite, is_bounded, of_bias, rounding, total
from goldenctl.model.rules.panels import Panels, reduction
from goldenctl.model.rules.primitive import Task, register
from goldenctl.model.rules.traits import ACCUMULATIONS, ROUNDED, SMOOTH, SUMS
from goldenctl.tensors.boxes import ceil_div, extents
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import FLOAT16, Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import high_part, round_to, spacing

_LANES = 8
_BINADES = 4  # A sum that grows evenly makes 15 of 16 additions in its top four binades.
_DRIFTING = 64  # Up to this many terms K, the random walk's 4 √K roundoffs cover a drift of K / 2.
_SHORT = 16  # Up to this many terms, taking each partial sum as √K rss allows about what the random walk would.
_SHORTEST_SEGMENT = 32


def losses_of(terms: Array, step: Array) -> Array:
    """Gives what each term loses, in steps, when it is added to an accumulator whose ulp is `step`.

    The accumulator is a multiple of its ulp, so the loss does not depend on the order of the terms.
    """
    steps = terms / step
    steps -= np.rint(steps)
    return steps.astype(np.float32)


@Fused
def _losses_by_binade(terms: Array, step: Array) -> tuple[Array, ...]:
    """Gives the terms' losses in each of the sum's top binades, whose step halves from one to the next."""
    losses = [losses_of(terms, step)]
    while len(losses) < _BINADES:
        doubled = losses[-1] + losses[-1]
        losses.append(doubled - np.rint(doubled))
    return tuple(losses)


def _segment_sums(terms: Array, length: int) -> list[Array]:
    return [terms[..., first : first + length].sum(axis=-1, dtype=float) for first in range(0, terms.shape[-1], length)]


def _lane_sums(terms: Array) -> Array:
    """Gives what each lane of a vector unit would sum, less a ragged end. It sums many lanes first, for speed."""
    rows = terms.shape[:-1]
    for lanes in (32 * _LANES, _LANES):
        if even := terms.shape[-1] // lanes * lanes:
            folded = np.einsum("...ij->...j", terms[..., :even].reshape(*rows, -1, lanes))
            terms = np.concatenate([folded, terms[..., even:]], -1) if lanes > _LANES else folded
    return terms if terms.shape[-1] == _LANES else np.zeros((*rows, _LANES))


def _drift(panels: Panels, largest: Array, length: int, is_finite: bool, dtype: DType) -> Array:
    """Gives the bias from losses that do not cancel, as for repeated values, or small ones after a huge one.

    The worst of the top binades stands for all.
    """
    step = spacing(np.asarray(largest), dtype)
    drifts = np.zeros((_BINADES, *step.shape))
    for panel in panels:
        terms = np.ascontiguousarray(panel.value if is_finite else finite(panel.value))
        for binade, losses in enumerate(_losses_by_binade(terms, step[..., None])):
            # Losses in different lanes, or early and late in the sum, meet different ulps and do not cancel.
            drift = np.abs(_lane_sums(losses)).sum(axis=-1, dtype=float)
            if not binade:
                by_segment = np.add.reduceat(losses, np.arange(0, losses.shape[-1], length), -1)
                drift = np.maximum(drift, np.abs(by_segment).sum(-1))
            if is_narrow(dtype):  # Take out what chance alone gives, which the random walk has counted.
                drift = np.maximum(drift - math.sqrt(losses.shape[-1]), 0)
            drifts[binade] += drift / 2**binade
    return step * drifts.max(axis=0)


def _summed_variances(x: Estimate, squares: Array, machine: Machine) -> tuple[Array | None, Array | None]:
    """Sums the terms' bounded variances, and their special ones. It splits them only if the sum shows a need."""
    if x.variance is None:
        return None, None
    summed = np.einsum("...k->...", x.variance)
    if is_bounded(summed) and np.sqrt(squares.max()) <= machine.base.max:
        return summed, None
    bounded, unbounded = (None if part is None else part.sum(-1) for part in accumulation.split_variance(x, machine))
    return bounded, unbounded


def _integer_sum(task: Task, panels: Panels) -> Estimate:
    def summed(array: Array) -> Array:
        return array.sum(-1, dtype=None if array.dtype.itemsize == 8 else np.int64)

    parts = [x.moved(summed) for x in panels]
    value = np.asarray(total(*(x.value for x in parts)))
    return estimate(encode(value, task.node.dtype), total(*(x.variance for x in parts)))


def _sum(task: Task) -> Estimate:
    """Gives a sum. Its variance is a random walk of roundings, drift, underflow, and what the terms hand on."""
    panels, machine = Panels(task), task.machine
    if not task.node.dtype.is_float:
        return _integer_sum(task, panels)
    count = panels.count
    length = max(ceil_div(count, CHECKPOINTS), _SHORTEST_SEGMENT)
    value = squares = lanes = inherited = doubt = lost = None
    running = low = high = np.zeros(())
    for panel in panels:
        terms = panel.value
        sums = _segment_sums(terms, length)
        value = total(value, *sums)
        if not np.isfinite(value).all():
            terms = finite(terms)
            sums = _segment_sums(terms, length)
        for part in sums:
            running = running + part
            low, high = np.minimum(low, running), np.maximum(high, running)
        squares = total(squares, np.einsum("...k,...k->...", terms, terms))
        lanes = total(lanes, _lane_sums(terms)) if count > _SHORT else None
        bounded, unbounded = _summed_variances(panel, squares, machine)
        inherited, doubt = total(inherited, bounded), total(doubt, unbounded)
        lost = total(lost, accumulation.lost_in_float16(terms, -1) if task.facts.in_float16[0] else None)
    assert value is not None and squares is not None
    rss, peak = np.sqrt(squares), accumulation.peak_of(running, low, high)
    if lanes is None:
        variance = squares * ((count - 1) * count * rounding(machine.accumulate))
    else:
        peak = np.maximum(peak, np.abs(lanes).sum(axis=-1) / 2)
        variance = accumulation.random_walk(peak, rss, count, machine)
        if (count > _DRIFTING or is_narrow(machine.accumulate)) and not machine.is_tree:
            drift = _drift(panels, peak + rss, length, np.isfinite(value).all(), machine.accumulate)
            variance = variance + of_bias(drift)
    variance = variance + accumulation.underflows(rss, count, machine.accumulate)
    accumulation.warn_if_weak(accumulation.hides_a_term(variance, rss, count), machine)
    if inherited is not None:  # In a sum that normalises its own terms, whatever they have in common cancels.
        factor = 1 if task.facts.normalises else accumulation.correlation_factor(value, squares)
        variance = variance + inherited * factor
    variance = total(variance, None if lost is None else of_bias(lost[..., 0]))
    reach = np.minimum(peak + 2 * rss, math.sqrt(count) * rss)
    return estimate(value, accumulation.with_special_values(value, np.asarray(variance), doubt, reach, machine.base))


def _values(task: Task) -> Array:
    """Gives only the values. With an `accumulator`, which only an edit sets, it adds one by one in that format."""
    if not (accumulator := task.node.params.get("accumulator")):
        return total(*(x.value.sum(-1, dtype=float) for x in Panels(task)))
    running = np.zeros(extents(task.box))
    for x in Panels(task):
        running = _running_sum(running, x.value, accumulator)
    return running


def _running_sum(running: Array, terms: Array, dtype: DType) -> Array:
    if dtype is FLOAT16:
        return np.concatenate([running[..., None], terms], -1).astype(np.float16).cumsum(-1)[..., -1].astype(float)
    # NumPy has no bfloat16, and importing one takes longer than most checks.
    for term in np.moveaxis(round_to(terms, dtype), -1, 0):
        running = high_part(running + term, dtype.roundoff)
    return running


register("sum", reduction(_sum, _values), ACCUMULATIONS, ROUNDED, SMOOTH, SUMS)
