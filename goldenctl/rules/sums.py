"""Sums and products along axes, and their running forms."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from goldenctl.fusing import Fused
from goldenctl.graph.node import Node
from goldenctl.rules import accumulation
from goldenctl.rules.accumulation import CHECKPOINTS, is_narrow
from goldenctl.rules.estimate import (
    ANYTHING,
    LARGEST_VARIANCE,
    UNJUDGED,
    Estimate,
    Machine,
    estimate,
    finite,
    is_bounded,
    of_bias,
    rounding,
    total,
)
from goldenctl.rules.primitive import PRIMITIVES, Primitive, Task, lines_of_operand, whole_lines
from goldenctl.tensors.boxes import BLOCK, Box, ceil_div, extents, runs
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import FLOAT32, Array, DType
from goldenctl.tensors.rounding import spacing

_LANES = 8
_BINADES = 4  # A partial sum spends nearly all its time in its top few binades.
_DRIFTING = 64  # Up to this many terms, a random walk's margin covers errors that line up.
_SHORT = 16  # Up to this many terms, partial sums are simply taken to be as large as they can be.
_SHORTEST_SEGMENT = 32


def _reduction_needs(node: Node, box: Box) -> list[Box]:
    sizes = node.args[0].shape
    return [tuple(slice(0, sizes[axis]) if axis in node["axes"] else side for axis, side in enumerate(box))]


def reduction(rule: Callable[[Task], Estimate], values: Callable[[Task], Array] | None = None) -> Primitive:
    return Primitive("fold", _reduction_needs, rule, lambda node: {0: node["axes"]}, values=values)


class Panels:
    """A reduction's operand as [kept axes..., terms], handed out a panel of terms at a time."""

    def __init__(self, task: Task) -> None:
        self._task, self._axes, self.shape = task, task.node["axes"], extents(task.box)
        sizes = tuple(task.node.args[0].shape[axis] for axis in self._axes)
        self.count = math.prod(sizes)
        self._parts = runs(sizes, ceil_div(2 * BLOCK, math.prod(self.shape) * 64) * 64)  # so that lanes carry on
        self._only: Estimate | None = None

    def __iter__(self) -> Iterator[Estimate]:
        for part in self._parts:
            self._task.machine.checkpoint()
            panel = self._only or self._read(part)
            self._only = panel if len(self._parts) == 1 else None
            yield panel

    def _read(self, part: Box) -> Estimate:
        sides = dict(zip(self._axes, part, strict=True))
        x = self._task.read(0, tuple(sides.get(axis, side) for axis, side in enumerate(self._task.box)))
        order = [*(axis for axis in range(len(self.shape)) if axis not in sides), *sides]
        return x.moved(lambda array: array.transpose(order).reshape(*self.shape, -1))


def _losses(terms: Array, step: Array) -> Array:
    """What each term loses when it is added to an accumulator whose ulp is `step`, in steps.

    The accumulator is a multiple of its ulp, so the loss does not depend on the order of the terms.
    """
    steps = terms / step
    steps -= np.rint(steps)
    return steps.astype(np.float32)


@Fused
def _losses_by_binade(terms: Array, step: Array) -> tuple[Array, ...]:
    """Each is for a step half as large as the one before."""
    losses = [_losses(terms, step)]
    while len(losses) < _BINADES:
        doubled = losses[-1] + losses[-1]
        losses.append(doubled - np.rint(doubled))
    return tuple(losses)


def _segment_sums(terms: Array, length: int) -> list[Array]:
    return [terms[..., first : first + length].sum(axis=-1, dtype=float) for first in range(0, terms.shape[-1], length)]


def _lane_sums(terms: Array) -> Array:
    """What each lane of a vector unit would hold, less a ragged end. Wide folds first, since they are quicker."""
    rows = terms.shape[:-1]
    for lanes in (32 * _LANES, _LANES):
        if even := terms.shape[-1] // lanes * lanes:
            folded = np.einsum("...ij->...j", terms[..., :even].reshape(*rows, -1, lanes))
            terms = np.concatenate([folded, terms[..., even:]], -1) if lanes > _LANES else folded
    return terms if terms.shape[-1] == _LANES else np.zeros((*rows, _LANES))


def _drift(panels: Panels, largest: Array, length: int, is_finite: bool, dtype: DType) -> Array:
    """How far losses add up when they line up, as they do for repeated values, or small ones after a huge one.

    The worst of the top binades stands for all.
    """
    step = spacing(np.asarray(largest), dtype)
    drifts = np.zeros((_BINADES, *step.shape))
    for panel in panels:
        terms = panel.value if is_finite else finite(panel.value)
        for binade, losses in enumerate(_losses_by_binade(terms, step[..., None])):
            # Losses in different lanes, or early and late in the sum, meet different ulps and do not cancel.
            drift = np.abs(_lane_sums(losses)).sum(axis=-1, dtype=float)
            if not binade:
                drift = np.maximum(
                    drift, np.abs(np.add.reduceat(losses, np.arange(0, losses.shape[-1], length), -1)).sum(-1)
                )
            if is_narrow(dtype):  # Take out what chance alone gives, which the random walk has counted.
                drift = np.maximum(drift - math.sqrt(losses.shape[-1]), 0)
            drifts[binade] += drift / 2**binade
    return step * drifts.max(axis=0)


def _split_doubt(x: Estimate, machine: Machine) -> tuple[Array | None, Array | None]:
    """The terms' bounded variances, and their UNJUDGED and ANYTHING."""
    if x.variance is None or (variance := accumulation.overflowed(x.value, x.variance, machine.base)) is None:
        return x.variance, None
    return finite(variance), np.where(variance < np.inf, 0.0, variance)


def _summed_variances(x: Estimate, squares: Array, machine: Machine) -> tuple[Array | None, Array | None]:
    """As `_split_doubt`. The sums nearly always show that there is nothing to split."""
    if x.variance is None:
        return None, None
    summed = np.einsum("...k->...", x.variance)
    if is_bounded(summed) and np.sqrt(squares.max()) <= machine.base.max:
        return summed, None
    bounded, unbounded = (None if part is None else part.sum(-1) for part in _split_doubt(x, machine))
    return bounded, unbounded


def _integer_sum(task: Task, panels: Panels) -> Estimate:
    parts = [
        x.moved(lambda array: array.sum(-1, dtype=None if array.dtype.itemsize == 8 else np.int64)) for x in panels
    ]
    return estimate(
        encode(np.asarray(total(*(x.value for x in parts))), task.node.dtype), total(*(x.variance for x in parts))
    )


def _sum(task: Task) -> Estimate:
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
        lost = total(lost, accumulation.lost_in_float16(terms, -1) if task.node.params.get("in_float16") else None)
    assert value is not None and squares is not None
    rss, peak = np.sqrt(squares), accumulation.peak_of(running, low, high)
    if lanes is None:
        variance = squares * ((count - 1) * count * rounding(machine.accumulate))
    else:
        peak = np.maximum(peak, np.abs(lanes).sum(axis=-1) / 2)
        variance = accumulation.random_walk(peak, rss, count, machine)
        if (count > _DRIFTING or is_narrow(machine.accumulate)) and not machine.is_tree:
            variance = variance + of_bias(
                _drift(panels, peak + rss, length, np.isfinite(value).all(), machine.accumulate)
            )
    variance = variance + accumulation.underflows(rss, count, machine.accumulate)
    accumulation.warn_if_weak(accumulation.hides_a_term(variance, rss, count), machine)
    if inherited is not None:  # In a sum that normalises its own terms, whatever they have in common cancels.
        variance = variance + inherited * (
            1 if task.node.params.get("normalises") else accumulation.lined_up(value, squares)
        )
    variance = total(variance, None if lost is None else of_bias(lost[..., 0]))
    reach = np.minimum(peak + 2 * rss, math.sqrt(count) * rss)
    return estimate(value, accumulation.guarded(value, np.asarray(variance), doubt, reach, machine.base))


def _running_maximum(magnitudes: Array) -> Array:
    """Their bits have their order, and integers are quicker to compare."""
    return np.maximum.accumulate(magnitudes.view(np.int64), -1).view(np.float64)


@Fused
def _distance(a: Array, b: Array) -> Array:
    return np.fmax(np.abs(a - b), 0.0)


@Fused
def _of_running_sums(
    value: Array,
    running: Array,
    count: Array,
    squares: Array,
    peak: Array,
    drift: Array | None,
    inherited: Array | None,
    doubt: Array | None,
    machine: Machine,
) -> Array:
    """`running` is `value` without the terms that are not finite."""
    rss = np.sqrt(squares)
    variance = total(
        accumulation.random_walk(peak, rss, count, machine),
        accumulation.underflows(rss, count, machine.accumulate),
        None if drift is None else of_bias(drift),
        None if inherited is None else inherited * accumulation.lined_up(running, squares),
    )
    reach = np.minimum(peak + 2 * rss, np.sqrt(count * squares))
    return accumulation.guarded(value, variance, doubt, reach, machine.base)


def _cumsum(task: Task) -> Estimate:
    x, machine = task.operand(), task.machine
    if not task.node.dtype.is_float:
        return Estimate(
            encode(x.value.cumsum(-1), task.node.dtype), None if x.variance is None else x.variance.cumsum(-1)
        )
    value = x.value.cumsum(-1)
    terms, running = (x.value, value) if np.isfinite(value).all() else (finite(x.value), finite(x.value).cumsum(-1))
    count, squares = np.arange(1.0, terms.shape[-1] + 1), (terms * terms).cumsum(-1)
    peak, drift = _running_maximum(np.abs(running)), None
    if machine.accumulate is FLOAT32:
        drift = _running_maximum(_distance(terms.astype(np.float32).cumsum(-1), running))
    elif not machine.is_tree:
        step = spacing(running, machine.accumulate)
        drift = _running_maximum(np.abs((_losses(terms, step) * step).cumsum(-1)))
    inherited, doubt = (None if part is None else part.cumsum(-1) for part in _split_doubt(x, machine))
    return Estimate(value, _of_running_sums(value, running, count, squares, peak, drift, inherited, doubt, machine))


class _Product:
    """A running product, fed a panel of factors at a time."""

    def __init__(self, machine: Machine) -> None:
        self._dtype, self._count = machine.accumulate, 0
        self._value = np.ones(1)
        self._power = self._low = self._high = self._doubt = np.zeros(1)

    def extend(self, x: Estimate) -> Estimate:
        """The product up to each factor."""
        self._value = value = self._value[..., -1:] * x.value.cumprod(-1)
        count = self._count + np.arange(1, x.value.shape[-1] + 1)
        self._count = int(count[-1])
        # Equal factors round the same way each time, so the roundings of a long product may line up.
        variance = np.minimum(value * value * (count * (1 + count / 4) * rounding(self._dtype)), LARGEST_VARIANCE)
        if x.variance is not None:
            relative = np.where(x.variance == 0, 0, np.sqrt(x.variance / x.square))
            self._doubt = self._doubt[..., -1:] + relative.cumsum(-1)
            variance += np.where(self._doubt < np.inf, np.square(value * self._doubt), self._doubt)
        self._power = power = self._power[..., -1:] + finite(np.log2(np.abs(x.value))).cumsum(-1)
        self._low = low = np.minimum(self._low[..., -1:], np.minimum.accumulate(power, -1))
        self._high = high = np.maximum(self._high[..., -1:], np.maximum.accumulate(power, -1))
        # A partial product, from either end, that leaves the normal range spoils a result that lies within it.
        top, bottom = math.log2(self._dtype.max), self._dtype.emin
        overflows, underflows = np.maximum(high, power - low) > top, np.minimum(low, power - high) < bottom
        is_spoilt = overflows & (underflows | (np.abs(value) <= self._dtype.max))
        is_spoilt |= underflows & (power >= bottom) & (value != 0)
        variance += accumulation.underflows(np.abs(value), 1, self._dtype)
        return Estimate(
            value, np.where(is_spoilt & ~np.isnan(value), ANYTHING, np.where(np.isfinite(value), variance, 0))
        )


def _prod(task: Task) -> Estimate:
    panels = Panels(task)
    if task.node.dtype.is_float:
        product = _Product(task.machine)
        for panel in panels:
            result = product.extend(panel)
        return result.moved(lambda array: array[..., -1])
    value, doubt = np.ones((), np.int64), None
    for x in panels:
        value = value * x.value.astype(np.int64).prod(-1)
        doubt = total(doubt, None if x.variance is None else np.where(x.variance.any(-1), UNJUDGED, 0.0))
    return estimate(encode(np.asarray(value), task.node.dtype), doubt)


def _cumprod(task: Task) -> Estimate:
    x = task.operand()
    if task.node.dtype.is_float:
        return _Product(task.machine).extend(x)
    doubt = None if x.variance is None else np.where(x.variance.cumsum(-1) != 0, UNJUDGED, 0.0)
    return Estimate(encode(x.value.cumprod(-1), task.node.dtype), doubt)


PRIMITIVES.update(
    sum=reduction(_sum, lambda task: total(*(x.value.sum(-1, dtype=float) for x in Panels(task)))),
    prod=reduction(_prod),
    cumsum=Primitive(
        "fold",
        lines_of_operand,
        _cumsum,
        widened=whole_lines,
        values=lambda task: task.operand().value.cumsum(-1, float),
    ),
    cumprod=Primitive("fold", lines_of_operand, _cumprod, widened=whole_lines),
)
