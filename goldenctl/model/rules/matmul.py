"""The matrix product. Its operands are read a panel of K at a time, so they need not fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model import devices
from goldenctl.model.rules import accumulation
from goldenctl.model.rules.accumulation import CHECKPOINTS, is_narrow
from goldenctl.model.rules.doubts import ANYTHING, UNJUDGED
from goldenctl.model.rules.estimate import Estimate, Machine, finite, of_bias, total, unit
from goldenctl.model.rules.primitive import Primitive, Task, aligned, register, with_axis
from goldenctl.model.rules.traits import ACCUMULATIONS, ROUNDED, SMOOTH, SUMS
from goldenctl.model.rules.variance_matmul import LARGE, rough_product, squares_and_variances
from goldenctl.tensors.boxes import BLOCK, Box, ceil_div, extents, volume
from goldenctl.tensors.dtypes import FLOAT64, Array, carrier
from goldenctl.tensors.fusing import Fused

_SHORTEST_SEGMENT = 64
_PANEL = 4 * BLOCK
_ALL, _SAMPLED_FIBERS = slice(None), 8
_FEWEST_FIBERS = 48  # Of fewer, a sample would be too large a part.
# A random walk strays x times its rss beyond its ends with odds of exp(-2x²). Its mean excess is below a half.
_FURTHEST_BY_CHANCE, _USUAL_EXCESS = 3.5, 0.5
# Each truncation of the accumulator loses about one roundoff of the partial sum, and as much again in aligning the
# products. That is one roundoff of the peak where the terms share a sign, and this much of rss more, which is twice
# the deviation of a random walk's mean.
_MEAN_OF_A_WALK = 0.6
# Equal terms all round the same way, by up to one roundoff of each partial sum: a third of K roundoffs of the
# peak, given where values lie in their binade. A narrow accumulator that has stopped growing keeps at least half.
_LOSS_OF_EQUAL_TERMS, _MOST_LOST = 1 / 3, 1 / 2
_LEAST_SPREAD = 2.0**-4  # Terms count as equal if they differ by less than this share. It is chosen, not derived.
# Or when the sum's step is this many times their spread. For a finer step the loss falls with its square.
_SPREADS_PER_STEP = 3
_ONE_SIGN = 1 / 4  # v² / (K rss²) is 0.56 for products of uniform positive numbers, and about 1/K for mixed signs.


def _terms(node: Node, box: Box) -> slice:
    band = node.params.get("band")
    return band.terms(box[-2]) if band else slice(0, node.args[0].shape[-1])


def _depth(task: Task) -> int:
    terms = _terms(task.node, task.box)
    return terms.stop - terms.start


def _needs(node: Node, box: Box) -> list[Box]:
    (a, b), terms = node.args, _terms(node, box)
    return [(*aligned(a, box)[:-2], box[-2], terms), (*aligned(b, box)[:-2], terms, box[-1])]


def panel_height(boxes: list[Box], depth: int, elements: int = _PANEL) -> int:
    largest = max(volume(box) for box in boxes)
    return min(max(elements * depth // largest, _SHORTEST_SEGMENT), depth)


def _panels(task: Task, elements: int = _PANEL) -> Iterator[tuple[Estimate, Estimate]]:
    left, right = boxes = _needs(task.node, task.box)
    terms, depth = left[-1], _depth(task)
    height = ceil_div(depth, ceil_div(depth, panel_height(boxes, depth, elements)))
    for start in range(terms.start, terms.stop, height):
        task.machine.checkpoint()
        part = slice(start, min(start + height, terms.stop))
        yield task.read(0, with_axis(left, -1, part)), task.read(1, with_axis(right, -2, part))


def _split_variance(x: Estimate, other: Array, is_left: bool, machine: Machine) -> tuple[Array | None, Array | None]:
    """Gives the bounded part of an operand's variance, and the elements of the product that the rest spoils."""
    bounded, doubt = accumulation.split_variance(x, machine)
    if doubt is None:
        return bounded, None
    is_used, is_unjudged = (other != 0).astype(np.float32), np.isinf(doubt).astype(np.float32)
    reached = is_unjudged @ is_used if is_left else is_used @ is_unjudged
    is_open = np.isnan(doubt).any(-1 if is_left else -2, keepdims=True)
    return bounded, np.where(is_open, ANYTHING, np.where(reached > 0, UNJUDGED, 0.0))


def _finite_sum(terms: Array, axis: int) -> Array:
    summed = terms.sum(axis, keepdims=True)
    return summed if np.isfinite(summed).all() else finite(terms).sum(axis, keepdims=True)


class _Sums(dict[str, Array]):
    """The arrays that are summed over the panels of K, by name."""

    def add(self, name: str, part: Array | None) -> None:
        if part is not None:
            self[name] = np.add(self[name], part, out=self[name]) if name in self else part

    def add_inherited(self, a: Estimate, b: Estimate, machine: Machine, own: float = 0) -> None:
        """Sums the variance that the terms inherit. It sums their squares too, if given the `own` variance of each."""
        of_a, doubt_a = _split_variance(a, b.value, is_left=True, machine=machine)
        of_b, doubt_b = _split_variance(b, a.value, is_left=False, machine=machine)
        self.add("doubt", total(doubt_a, doubt_b))
        if own or of_a is not None or of_b is not None:
            squares, inherited = squares_and_variances(a, of_a, b, of_b, own)
            self.add("squares", squares)
            self.add("inherited", inherited)

    def add_shared(self, shares: Estimate, b: Estimate) -> None:
        """Sums what is needed for weights that add up to 1. What one gains the others lose, times the mean of `b`."""
        if shares.variance is not None:
            self.add("of shares", _finite_sum(shares.variance, -1))
        self.add("weighted", _finite_sum(b.value, -2))

    def add_lost(self, a: Estimate, b: Estimate, in_float16: tuple[bool, ...]) -> None:
        """Sums the bias from values that float16 rounds to zero, each times the mean of the other operand."""
        if in_float16[0] and (lost := accumulation.lost_in_float16(a.value, -1)) is not None:
            self.add("lost", lost * b.value.mean(-2, keepdims=True))
        if in_float16[1] and (lost := accumulation.lost_in_float16(b.value, -2)) is not None:
            self.add("lost", lost * a.value.mean(-1, keepdims=True))


def _exact_type(largest: int) -> type[np.number[Any]]:
    """Gives the fastest type that is exact for integers up to `largest`. BLAS has only floats."""
    if largest <= 2**24:
        return np.float32
    return np.float64 if largest <= 2**53 else np.int64


def _integer_product(task: Task) -> Estimate:
    sums = _Sums()
    for a, b in _panels(task, 2 * _PANEL):
        largest = a.value.shape[-1] * math.prod(max(int(x.value.max()), -int(x.value.min())) for x in (a, b))
        exact = _exact_type(largest)
        sums.add("value", (a.value.astype(exact) @ b.value.astype(exact)).astype(np.int64))
        sums.add_inherited(a, b, task.machine)
    value = sums["value"].astype(carrier(task.node.dtype))
    return Estimate(value, total(sums.get("inherited"), sums.get("doubt")))


class _PartialSums:
    """The partial sums of some rows and columns of a product."""

    def __init__(self, depth: int, rows: slice = _ALL, columns: slice = _ALL) -> None:
        self._segment = max(ceil_div(depth, CHECKPOINTS), _SHORTEST_SEGMENT)
        self.place = (..., rows, columns)
        self.value = self._low = self._high = np.zeros(())

    def add(self, a: Array, b: Array) -> None:
        _, rows, columns = self.place
        a = a[..., rows, :]
        if columns.step:
            b = np.ascontiguousarray(b[..., columns])
        for first in range(0, a.shape[-1], self._segment):
            part = a[..., first : first + self._segment] @ b[..., first : first + self._segment, :]
            self.value = np.add(part, self.value, out=part)
            self._low, self._high = np.minimum(self._low, part), np.maximum(self._high, part)

    def peak(self) -> Array:
        return accumulation.peak_of(self.value, self._low, self._high)


def _accumulate(task: Task, walks: list[_PartialSums], finite_only: bool = False) -> _Sums:
    """Makes one pass along K, and feeds each panel to the `walks`. A lone walk covers the whole product."""
    depth, sums = _depth(task), _Sums()
    for pair in _panels(task):
        a, b = (Estimate(finite(x.value), x.variance) for x in pair) if finite_only else pair
        for walk in walks:
            walk.add(a.value, b.value)
        sums.add("value", a.value @ b.value if len(walks) > 1 else None)
        sums.add_inherited(a, b, task.machine, own_variance(0.0, 1.0, depth, task.machine))
        if task.facts.has_normalised_rows:
            sums.add_shared(a, b)
        sums.add_lost(a, b, task.facts.in_float16)
    sums.setdefault("value", walks[0].value)
    return sums


def _summed(task: Task, finite_only: bool = False) -> tuple[_Sums, Array | None]:
    """Gives the sums along K and the peak, which is None if a sample shows only a random walk's usual peak.

    The sample of a large product has some elements of every row and of every column.
    """
    depth, (rows, columns) = _depth(task), extents(task.box)[-2:]
    if min(rows, columns) >= _FEWEST_FIBERS and rows * columns >= LARGE**2 and depth > _SHORTEST_SEGMENT:
        some_rows, some_columns = (slice(None, None, size // _SAMPLED_FIBERS) for size in (rows, columns))
        walks = [_PartialSums(depth, rows=some_rows), _PartialSums(depth, columns=some_columns)]
        sums = _accumulate(task, walks, finite_only)
        beyond = [(walk.peak() - np.abs(walk.value), sums["squares"][walk.place]) for walk in walks]
        if all((excess * excess <= _FURTHEST_BY_CHANCE**2 * squares).all() for excess, squares in beyond):
            return sums, None
    walk = _PartialSums(depth)
    return _accumulate(task, [walk], finite_only), walk.peak()


def _truncation_bias(peak: Array | float, rss: Array | float, depth: int, machine: Machine) -> Array | float:
    """Gives the bias of an accumulator that truncates. A narrow one's roundings hide it."""
    if is_narrow(machine.accumulate):
        return 0.0
    return (peak + _MEAN_OF_A_WALK * rss) * (unit(machine.accumulate) * depth / devices.PRODUCTS_PER_TRUNCATION)


def _equal_terms_bias(value: Array, peak: Array, squares: Array, depth: int, machine: Machine) -> Array | None:
    """Gives the bias of a sum of nearly equal terms, whose roundings all go the same way."""
    evenness = value * value / (squares * depth)
    if machine.is_tree or not (evenness > _ONE_SIGN).any():
        return None
    roundoffs = unit(machine.accumulate) * depth
    spread = np.sqrt(np.maximum(1 / evenness - 1, 0))  # of the terms, as a share of their mean
    of_equal_terms = np.clip(2 - spread / _LEAST_SPREAD, 0, 1)
    share = np.maximum(of_equal_terms, np.fmin(np.square(2 * roundoffs / (_SPREADS_PER_STEP * spread)), 1))
    return np.where(evenness > _ONE_SIGN, share, 0) * peak * min(roundoffs * _LOSS_OF_EQUAL_TERMS, _MOST_LOST)


def own_variance(peak: Any, rss: Any, depth: int, machine: Machine, other_bias: Any = None) -> Any:
    """Gives the variance that a matmul's accumulator adds, by its roundings and its biases."""
    bias = total(_truncation_bias(peak, rss, depth, machine), other_bias)
    return accumulation.random_walk(peak, rss, depth, machine) + of_bias(bias)


@Fused
def _variance(
    value: Array,
    squares: Array,
    peak: Array | None,
    inherited: Array | None,
    bias: Array | None,
    doubt: Array | None,
    depth: int,
    machine: Machine,
) -> tuple[Array, Array]:
    """Gives a product's whole variance, and where a dropped term could pass. `bias` is a further variance."""
    rss = np.sqrt(squares)
    if peak is None:
        peak = np.abs(value) + _USUAL_EXCESS * rss
    own = own_variance(peak, rss, depth, machine, _equal_terms_bias(value, peak, squares, depth, machine))
    own += accumulation.underflows(rss, depth, machine.accumulate)
    inherited = None if inherited is None else inherited * accumulation.correlation_factor(value, squares)
    variance = accumulation.with_special_values(value, total(own, inherited, bias), doubt, peak + 2 * rss, machine.base)
    return variance, accumulation.hides_a_term(own, rss, depth)


def _matmul(task: Task) -> Estimate:
    """Gives a product. Its variance is the accumulator's roundings and biases, and what the operands hand on."""
    if not task.node.dtype.is_float:
        return _integer_product(task)
    depth, (sums, peak) = _depth(task), _summed(task)
    value = np.add(sums["value"], 0.0, out=sums["value"])
    if not np.isfinite(value).all():
        if task.node.params.get("band") and np.isinf(value).any():  # A hidden term may turn it into NaN.
            return _matmul(replace(task, node=task.node.rebuilt(task.node.args, band=None)))
        sums, peak = _summed(task, finite_only=True)
    of_shares = sums["of shares"] * np.square(sums["weighted"] / depth) if "of shares" in sums else None
    bias = total(of_shares, of_bias(sums["lost"]) if "lost" in sums else None)
    inherited, doubt = sums.get("inherited"), sums.get("doubt")
    variance, is_hidden = _variance(value, sums["squares"], peak, inherited, bias, doubt, depth, task.machine)
    accumulation.warn_if_weak(is_hidden, task.machine)
    return Estimate(value, variance)


def _values(task: Task) -> Array:
    """Gives only the values. Operands in float32 are multiplied in it, since widening them would cost more."""
    summed: Any = None
    for a, b in _panels(task, 16 * _PANEL):
        if task.node.params.get("is_rough"):
            part = rough_product(a.value, b.value)
        else:
            held = min(a.value.dtype, b.value.dtype, key=lambda dtype: dtype.itemsize)
            part = a.value.astype(held, copy=False) @ b.value.astype(held, copy=False)
        summed = total(summed, part.astype(np.float64, copy=False))
    return summed


def float64_error(node: Node, box: Box, result: Estimate, machine: Machine) -> Array:
    """Bounds the error of our own float64 values. It bounds rss by taking all the variance to be the accumulator's."""
    depth = node.args[0].shape[-1]
    height = panel_height(_needs(node, box), depth)
    roundings = height + ceil_div(depth, height) + 2 * CHECKPOINTS
    per_square = own_variance(0.0, 1.0, depth, machine)
    # No partial sum is larger than √K rss.
    return np.sqrt(result.variances() * (depth / per_square)) * (roundings * FLOAT64.roundoff)


_MATMUL = Primitive("fold", _needs, _matmul, streamed=lambda _: {0: [-1], 1: [-2]}, values=_values)
register("matmul", _MATMUL, ACCUMULATIONS, ROUNDED, SMOOTH, SUMS)
