"""Sums, running sums and products along axes."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from goldenctl.bounds.arithmetic import current, underflow, unit
from goldenctl.bounds.array import Bounded, NoRuleError, all_finite, between, lift, rule, total
from goldenctl.bounds.smooth import as_held, entering
from goldenctl.bounds.steps import own_ends
from goldenctl.tensors.boxes import BLOCK, Shape, ceil_div, runs
from goldenctl.tensors.dtypes import FLOAT32, Array, DType
from goldenctl.tensors.rounding import spacing

Axes = int | tuple[int, ...] | None
_CHECKPOINTS = 8  # partial sums are looked at this many times along a sum
_LANES = 8
_BINADES = 4
_DRIFTING = 64  # up to this many terms, a random walk's margin covers errors that line up
_SHORT = 16  # up to this many terms, the worst case is as tight as the statistical rule


class Reduction:
    """An array seen as [kept axes..., terms], and handed out a panel of terms at a time."""

    def __init__(self, x: Bounded, axis: Axes, keepdims: bool) -> None:
        given = range(x.ndim) if axis is None else np.atleast_1d(axis)
        axes = sorted(range(x.ndim)[each] for each in given)
        kept = [each for each in range(x.ndim) if each not in axes]
        self._x = x.transpose(kept + axes) if x.ndim else x
        self._kept: Shape = self._x.shape[: len(kept)]
        self.count = math.prod(self._x.shape[len(kept) :])
        self.shape = tuple(1 if each in axes else size for each, size in enumerate(x.shape)) if keepdims else self._kept
        length = ceil_div(2 * BLOCK, max(math.prod(self._kept), 1) * 64) * 64  # so that lanes carry on across panels
        self._panels = runs(self._x.shape[len(kept) :], length)
        self._last: tuple[object, Bounded] | None = None

    def __iter__(self) -> Iterator[Bounded]:
        for box in self._panels:
            current().checkpoint()
            if not self._last or self._last[0] != box:
                self._last = box, self._x[(..., *box)].reshape(*self._kept, -1)
            yield self._last[1]

    def shaped(self, result: Bounded) -> Bounded:
        return result.reshape(self.shape)


def addend(x: Bounded, dtype: DType) -> Bounded:
    """An operand of an accumulation. One that may have overflowed already spoils the whole sum."""
    x = entering(x, min(dtype, current().compute, key=lambda each: each.fraction))
    if x.bound is None or (held := as_held(x, current().compute)) is None:
        return x
    return Bounded(x.value, np.where(np.isfinite(held) == np.isfinite(x.value), x.bound, np.inf), x.shifts)


def guarded(value: Array, bound: Array, inherited: Array | None, reach: Array, dtype: DType) -> Array:
    """The bound of an accumulation whose finite partial sums may grow to `reach`.

    If they can overflow, the order of the terms decides the result. Otherwise infinity and NaN are certain.
    """
    bound = total(bound, inherited)
    if all_finite(bound) and np.max(reach, initial=0) <= dtype.max:
        return bound
    is_unbounded = (reach > dtype.max) | (False if inherited is None else inherited == np.inf)
    return np.where(
        is_unbounded, np.inf, np.where(np.isfinite(value), np.nan_to_num(bound, nan=np.inf, posinf=np.inf), 0)
    )


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _losses(terms: Array, step: Array) -> Array:
    """What each term loses when it is added to an accumulator whose ulp is `step`, in steps.

    The accumulator is a multiple of its ulp, so the loss does not depend on the order of the terms.
    """
    steps = terms / step
    steps -= np.rint(steps)
    return steps.astype(np.float32)


def _drift(panels: Reduction, largest: Array, length: int, is_finite: bool) -> Array:
    """How far losses can add up when they line up, as they do for repeated values, or small ones after a huge
    one. A partial sum spends nearly all its time in its top few binades, so the worst of those stands for all."""
    step = spacing(np.asarray(largest), current().accumulate)
    drifts = np.zeros((_BINADES, *step.shape))
    for panel in panels:
        losses = _losses(panel.value if is_finite else _finite(panel.value), step[..., None])
        for binade in range(_BINADES):
            if binade:
                losses += losses
                losses -= np.rint(losses)
            # Losses in different lanes, or early and late in the sum, meet different ulps and do not cancel.
            drift = np.abs(_lane_sums(losses)).sum(axis=-1, dtype=float)
            if not binade:
                drift = np.maximum(drift, total(*map(np.abs, _segment_sums(losses, length))))
            drifts[binade] += drift / 2**binade
    return 1.125 * step * drifts.max(axis=0)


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


@rule("sum")
def add_up(x: Bounded, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Bounded:
    panels = Reduction(x, axis, keepdims)
    if not x.is_float:
        parts = (_integer_sums(lambda terms: terms.sum(axis=-1), panel) for panel in panels)
        return panels.shaped(reduce(operator.add, parts))
    accumulate, count = current().accumulate, panels.count
    length = max(ceil_div(count, _CHECKPOINTS), 32)
    value = squares = lanes = inherited = None
    running = low = high = np.zeros(())
    shifts: dict[object, Array] = {}
    for given in panels:
        panel = addend(given, accumulate)
        terms = panel.value
        sums = _segment_sums(terms, length)
        value = total(value, *sums)
        if not np.isfinite(value).all():
            terms = _finite(terms)
            sums = _segment_sums(terms, length)
        for part in sums:
            running = running + part
            low, high = np.minimum(low, running), np.maximum(high, running)
        squares = total(squares, np.einsum("...k,...k->...", terms, terms))
        lanes = total(lanes, _lane_sums(terms)) if count > _SHORT else None
        inherited = total(inherited, None if panel.bound is None else panel.bound.sum(axis=-1))
        shifts.update({cast: total(shifts.get(cast), shift.sum(axis=-1)) for cast, shift in panel.shifts.items()})
    assert value is not None and squares is not None
    rss, peak = np.sqrt(squares), peak_of(running, low, high)
    if lanes is None:
        own = unit(accumulate) * (count - 1) * math.sqrt(count) * rss
    else:
        peak = np.maximum(peak, np.abs(lanes).sum(axis=-1) / 2)
        own = random_walk(peak, rss, count, accumulate)
        if count > _DRIFTING or is_narrow(accumulate):
            own = own + _drift(panels, peak + rss, length, bool(np.isfinite(value).all()))
    own = own + underflow(accumulate) * count
    bound = guarded(value, own, inherited, np.minimum(peak + 2 * rss, math.sqrt(count) * rss), accumulate)
    current().warn_if_weak(bound, rss, count)
    return panels.shaped(Bounded(value, bound, shifts))


def _integer_sums(add: Callable[[Array], Array], x: Bounded) -> Bounded:
    if x.is_exact:
        return Bounded(add(x.value))
    low, high = map(add, own_ends(x))
    return between(add(x.value), low, high, add(x.spread(x.unbounded())) > 0)


def _integer_product(x: Bounded) -> Bounded:
    doubt = None if x.bound is None else np.where(x.bound.any(axis=-1), np.inf, 0.0)
    return Bounded(x.value.prod(axis=-1), doubt)


def peak_of(final: Any, low: Any, high: Any) -> Array:
    """The largest partial sum from either end, given the least and greatest of those from the start."""
    return np.maximum(np.maximum(high, -low), np.maximum(final - low, high - final))


def is_narrow(dtype: DType) -> bool:
    return dtype.fraction < 23


def random_walk(peak: Array, rss: Array, count: Any, dtype: DType) -> Array:
    """The error of `count` additions whose roundings are independent."""
    if is_narrow(dtype):  # The wide margin of float32's rule would allow more than the sum itself.
        return (peak + rss) * (2 * unit(dtype) * np.sqrt(count))
    return (peak + 2 * rss) * (4 * unit(dtype) * np.sqrt(count))


@rule("cumsum")
def cumsum(x: Bounded, axis: int | None = None, dtype: object = None) -> Bounded:
    if axis is None:
        x, axis = x.reshape(-1), 0
    if not x.is_float:
        return _integer_sums(lambda terms: terms.cumsum(axis), x)
    accumulate = current().accumulate
    x = addend(x.swapaxes(axis, -1), accumulate).folded()
    value = x.value.cumsum(-1)
    terms, running = (x.value, value) if np.isfinite(value).all() else (_finite(x.value), _finite(x.value).cumsum(-1))
    count = np.arange(1.0, x.shape[-1] + 1)
    rss, peak = np.sqrt((terms * terms).cumsum(-1)), np.maximum.accumulate(np.abs(running), -1)
    if accumulate is FLOAT32:
        errors = terms.cumsum(-1, np.float32) - running
    else:
        step = spacing(running, accumulate)
        errors = (_losses(terms, step) * step).cumsum(-1)
    drift = np.fmax.accumulate(np.abs(errors), -1)
    own = random_walk(peak, rss, count, accumulate) + 2 * drift + underflow(accumulate) * count
    inherited = None if x.bound is None else x.bound.cumsum(-1)
    reach = np.minimum(peak + 2 * rss, np.sqrt(count) * rss)
    return Bounded(value, guarded(value, own, inherited, reach, accumulate)).swapaxes(axis, -1)


@rule("prod")
def prod(x: Bounded, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Bounded:
    panels = Reduction(x, axis, keepdims)
    if not x.is_float:
        return panels.shaped(reduce(operator.mul, map(_integer_product, panels)))
    accumulate = current().accumulate
    value = widest = np.ones(())
    running = low = high = np.zeros(())
    for given in panels:
        panel = addend(given, accumulate).folded()
        value = value * panel.value.prod(axis=-1)
        widest = widest * total(panel.magnitude, panel.bound).prod(axis=-1)
        powers = _finite(np.log2(panel.magnitude)).cumsum(-1) + np.asarray(running)[..., None]
        running, low, high = (powers[..., -1], np.minimum(low, powers.min(-1)), np.maximum(high, powers.max(-1)))
    magnitude = np.abs(value)
    bound = widest - magnitude + widest * math.expm1(panels.count * unit(accumulate)) + underflow(accumulate)
    # A partial product, from either end, that leaves the normal range spoils a result that lies within it.
    top, bottom = math.log2(accumulate.max), accumulate.emin
    overflows, underflows = np.maximum(high, running - low) > top, np.minimum(low, running - high) < bottom
    is_spoilt = overflows & (underflows | (magnitude <= accumulate.max)) | underflows & (running >= bottom) & (
        value != 0
    )
    bound = np.where(is_spoilt & ~np.isnan(value), np.inf, np.where(np.isfinite(value), bound, 0))
    return panels.shaped(Bounded(value, bound))


@rule("mean")
def mean(x: Bounded, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Bounded:
    summed = add_up(x, axis, keepdims=keepdims)
    return summed / (x.size // summed.size)


@rule("var")
def var(x: Bounded, axis: Axes = None, dtype: object = None, ddof: int = 0, keepdims: bool = False) -> Bounded:
    centred = x - mean(x, axis, keepdims=True)
    summed = add_up(centred * centred, axis, keepdims=keepdims)
    return summed / (x.size // summed.size - ddof)


@rule("std")
def std(x: Bounded, *args: Any, **kwargs: Any) -> Bounded:
    return lift(np.sqrt(var(x, *args, **kwargs)))


@rule("norm")
def euclidean_norm(x: Bounded, ord: object = None, axis: Axes = None, keepdims: bool = False) -> Bounded:
    if ord is not None and not (ord == 2 and (isinstance(axis, int) or x.ndim == 1)):
        raise NoRuleError(f"norm with ord={ord!r}")
    return lift(np.sqrt(add_up(x * x, axis, keepdims=keepdims)))
