"""The matrix product. Its operands are read a panel of K at a time, so they need not fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.rules import accumulation
from goldenctl.rules.accumulation import CHECKPOINTS, is_narrow
from goldenctl.rules.estimate import ANYTHING, UNJUDGED, Estimate, Machine, finite, of_bias, total, unit
from goldenctl.rules.primitive import ONE, PRIMITIVES, Primitive, Task, with_axis
from goldenctl.rules.spreads import Spread
from goldenctl.tensors.boxes import BLOCK, Box, ceil_div, extents
from goldenctl.tensors.dtypes import Array, carrier

_SHORTEST_SEGMENT = 64
_PANEL = 4 * BLOCK
# Tensor cores truncate their accumulator, at most once per 8 products. Each time loses about one roundoff of the
# partial sum, and as much again in aligning the products. Over all of them that is K/8 roundoffs of the peak where
# the terms share a sign, and 0.6 rss more, which is twice the deviation of a random walk's mean.
_PRODUCTS_PER_TRUNCATION = 8
_MEAN_OF_A_WALK = 0.6
# Equal terms all round the same way, by up to one roundoff of each partial sum: a third of K roundoffs of the
# peak, given where values lie in their binade. A narrow accumulator that has stopped growing keeps at least half.
_LINED_UP_SHARE, _MOST_LOST = 1 / 3, 1 / 2
_LEAST_SPREAD = 2.0**-4  # Terms count as equal when they differ by less than this.
# Or when the sum's step is this many times their spread. For a finer step the loss falls with its square.
_SPREADS_PER_STEP = 3
_ONE_SIGN = 1 / 4  # v² / (K rss²) is 0.56 for products of uniform positive numbers, and about 1/K for mixed signs.


def _needs(node: Node, box: Box) -> list[Box]:
    def own(x: Node, *last: slice) -> Box:
        batch = box[len(box) - x.ndim : -2]
        return (*(ONE if size == 1 else side for side, size in zip(batch, x.shape, strict=False)), *last)

    depth = slice(0, node.args[0].shape[-1])
    return [own(node.args[0], box[-2], depth), own(node.args[1], depth, box[-1])]


def panel_height(boxes: list[Box], depth: int, elements: int = _PANEL) -> int:
    largest = max(math.prod(extents(box)) for box in boxes)
    return min(max(elements * depth // largest, _SHORTEST_SEGMENT), depth)


def _panels(task: Task, first: int, last: int, elements: int = _PANEL) -> Iterator[tuple[Estimate, Estimate]]:
    left, right = boxes = _needs(task.node, task.box)
    height = ceil_div(last - first, ceil_div(last - first, panel_height(boxes, left[-1].stop, elements)))
    for start in range(first, last, height):
        task.machine.checkpoint()
        part = slice(start, min(start + height, last))
        yield task.read(0, with_axis(left, -1, part)), task.read(1, with_axis(right, -2, part))


def _unbounded(x: Estimate, other: Array, is_left: bool, machine: Machine) -> tuple[Array | None, Array | None]:
    """An operand's variance with its unbounded part taken out, and what that part does to the product."""
    if x.variance is None or (variance := accumulation.overflowed(x.value, x.variance, machine.base)) is None:
        return x.variance, None
    is_used, is_unjudged = (other != 0).astype(np.float32), np.isinf(variance).astype(np.float32)
    reached = is_unjudged @ is_used if is_left else is_used @ is_unjudged
    is_open = np.isnan(variance).any(-1 if is_left else -2, keepdims=True)
    return finite(variance), np.where(is_open, ANYTHING, np.where(reached > 0, UNJUDGED, 0.0))


@dataclass
class _Sums:
    """What is summed along K, by name."""

    of: dict[str, Array] = field(default_factory=dict)

    def add(self, name: str, part: Array | None) -> None:
        if part is not None and name in self.of:
            self.of[name] += part
        elif part is not None:
            self.of[name] = part

    def add_inherited(self, a: Estimate, b: Estimate, machine: Machine, with_squares: bool = False) -> None:
        (of_a, doubt_a), (of_b, doubt_b) = _unbounded(a, b.value, True, machine), _unbounded(b, a.value, False, machine)
        if not with_squares and of_a is None and of_b is None:
            return
        left, right = Spread(a.square), Spread(b.square)
        self.add("squares", left @ right if with_squares else None)
        self.add("doubt", total(doubt_a, doubt_b))
        self.add("inherited", None if of_a is None else Spread(of_a) @ right)
        self.add("inherited", None if of_b is None else left @ Spread(of_b))

    def add_shared(self, shares: Estimate, b: Estimate) -> None:
        """Shares add up to 1, so what one gains the others lose. That moves the sum by their mean term."""
        if shares.variance is not None:
            self.add("of shares", finite(shares.variance).sum(-1, keepdims=True))
        self.add("weighted", finite(b.value).sum(-2, keepdims=True))

    def add_lost(self, a: Estimate, b: Estimate, in_float16: tuple[bool, bool]) -> None:
        """The small values of one operand are taken to be spread evenly over the other."""
        if in_float16[0] and (lost := accumulation.lost_in_float16(a.value, -1)) is not None:
            self.add("lost", lost * b.value.mean(-2, keepdims=True))
        if in_float16[1] and (lost := accumulation.lost_in_float16(b.value, -2)) is not None:
            self.add("lost", lost * a.value.mean(-1, keepdims=True))


def _integer_product(task: Task) -> Estimate:
    sums = _Sums()
    for a, b in _panels(task, 0, task.node.args[0].shape[-1], 2 * _PANEL):
        largest = a.value.shape[-1] * math.prod(max(int(x.value.max()), -int(x.value.min())) for x in (a, b))
        # BLAS is exact while no partial sum outgrows the mantissa.
        exact = np.float32 if largest <= 2**24 else np.float64 if largest <= 2**53 else np.int64
        sums.add("value", (a.value.astype(exact) @ b.value.astype(exact)).astype(np.int64))
        sums.add_inherited(a, b, task.machine)
    value = sums.of["value"].astype(carrier(task.node.dtype))
    return Estimate(value, total(sums.of.get("inherited"), sums.of.get("doubt")))


def _accumulate(task: Task, finite_only: bool = False) -> tuple[_Sums, Array]:
    """The sums along K, and the peak."""
    depth, sums = task.node.args[0].shape[-1], _Sums()
    segment = max(ceil_div(depth, CHECKPOINTS), _SHORTEST_SEGMENT)
    low = high = np.zeros(())
    for first in range(0, depth, segment):
        for pair in _panels(task, first, min(first + segment, depth)):
            a, b = (Estimate(finite(x.value), x.variance) for x in pair) if finite_only else pair
            sums.add("value", a.value @ b.value)
            sums.add_inherited(a, b, task.machine, with_squares=True)
            if task.node.params.get("of_shares"):
                sums.add_shared(a, b)
            sums.add_lost(a, b, task.node.params.get("in_float16", (False, False)))
        low, high = np.minimum(low, sums.of["value"]), np.maximum(high, sums.of["value"])
    return sums, accumulation.peak_of(sums.of["value"], low, high)


def truncation(peak: Array | float, rss: Array | float, depth: int, machine: Machine) -> Array | float:
    """The bias of an accumulator that truncates. A narrow one's roundings hide it."""
    if is_narrow(machine.accumulate):
        return 0.0
    return (peak + _MEAN_OF_A_WALK * rss) * (unit(machine.accumulate) * depth / _PRODUCTS_PER_TRUNCATION)


def _equal_terms(value: Array, peak: Array, squares: Array, depth: int, machine: Machine) -> Array | float:
    """The bias where terms differ by less than the step of their sum, so that their roundings line up."""
    evenness = value * value / (squares * depth)
    if machine.is_tree or not (evenness > _ONE_SIGN).any():
        return 0.0
    roundoffs = unit(machine.accumulate) * depth
    spread = np.sqrt(np.maximum(1 / evenness - 1, 0))  # of the terms, as a share of their mean
    of_equal_terms = np.clip(2 - spread / _LEAST_SPREAD, 0, 1)
    share = np.maximum(of_equal_terms, np.fmin(np.square(2 * roundoffs / (_SPREADS_PER_STEP * spread)), 1))
    return np.where(evenness > _ONE_SIGN, share, 0) * peak * min(roundoffs * _LINED_UP_SHARE, _MOST_LOST)


def _float_product(task: Task) -> Estimate:
    depth, machine = task.node.args[0].shape[-1], task.machine
    sums, peak = _accumulate(task)
    value = sums.of["value"] + 0.0
    if not np.isfinite(value).all():
        sums, peak = _accumulate(task, finite_only=True)
    squares = sums.of["squares"]
    rss = np.sqrt(squares)
    bias = truncation(peak, rss, depth, machine) + _equal_terms(value, peak, squares, depth, machine)
    variance = accumulation.random_walk(peak, rss, depth, machine) + of_bias(bias)
    variance += accumulation.underflows(rss, depth, machine.accumulate)
    accumulation.warn_if_weak(variance, rss, depth, machine)
    if "inherited" in sums.of:
        variance += sums.of["inherited"] * accumulation.lined_up(value, squares)
    if "of shares" in sums.of:
        variance += sums.of["of shares"] * np.square(sums.of["weighted"] / depth)
    if "lost" in sums.of:
        variance += of_bias(sums.of["lost"])
    return Estimate(value, accumulation.guarded(value, variance, sums.of.get("doubt"), peak + 2 * rss, machine.base))


def float64_error(node: Node, box: Box, result: Estimate, machine: Machine) -> Array:
    """The most that our own values can be off by. rss is at most what gives the result's whole variance."""
    depth = node.args[0].shape[-1]
    height = min(panel_height(_needs(node, box), depth), max(ceil_div(depth, CHECKPOINTS), _SHORTEST_SEGMENT))
    roundings = height + depth // height + 2 * CHECKPOINTS
    per_square = accumulation.random_walk(0.0, 1.0, depth, machine) + of_bias(truncation(0.0, 1.0, depth, machine))
    # No partial sum is larger than √K rss.
    return np.sqrt(result.variances() * (depth / per_square)) * (roundings * 2.0**-53)


PRIMITIVES["matmul"] = Primitive(
    "fold",
    _needs,
    lambda task: (_float_product if task.node.dtype.is_float else _integer_product)(task),
    streamed=lambda _: {0: [-1], 1: [-2]},
)
