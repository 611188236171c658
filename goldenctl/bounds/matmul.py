"""The matrix product. Its operands are pulled a panel of K at a time, so they need not fit in memory."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from goldenctl.bounds.arithmetic import current, underflow, unit
from goldenctl.bounds.array import Bounded, lift, rule, total
from goldenctl.bounds.exact import Exact, Index, distil, exact_products
from goldenctl.bounds.smooth import as_float
from goldenctl.bounds.sums import addend, guarded, is_narrow, peak_of, random_walk
from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import BLOCK, ceil_div, whole
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.views import View

_CHECKPOINTS = 8  # partial sums are looked at this many times along K
_SHORTEST_SEGMENT = 64
_PANEL = 4 * BLOCK


@rule("matmul")
def matmul(a: Any, b: Any) -> Bounded:
    a, b = lift(a), lift(b)
    if a.ndim == 1:
        return matmul(a[None], b)[(..., 0) if b.ndim == 1 else (..., 0, slice(None))]
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2]:
        raise GoldenctlError(f"shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    if not (a.is_float or b.is_float):
        return _integer_product(a, b)
    return _float_product(a, b)


def _panel_height(a: Bounded, b: Bounded, elements: int = _PANEL) -> int:
    return max(elements * a.shape[-1] // max(a.size, b.size, 1), _SHORTEST_SEGMENT)


def _panels(a: Bounded, b: Bounded, first: int, last: int, height: int) -> Iterator[tuple[Bounded, Bounded]]:
    height = ceil_div(last - first, ceil_div(last - first, height))
    for start in range(first, last, height):
        current().checkpoint()
        part = slice(start, min(start + height, last))
        yield a[..., part], b[..., part, :]


def _narrow(x: Bounded) -> Array:
    return x.source.values() if isinstance(x.source, View) else x.value


def _integer_product(a: Bounded, b: Bounded) -> Bounded:
    result = None
    for left, right in _panels(a, b, 0, a.shape[-1], _panel_height(a, b, 2 * _PANEL)):
        x, y = _narrow(left), _narrow(right)
        largest = left.shape[-1] * math.prod(max(int(each.max()), -int(each.min())) for each in (x, y))
        # BLAS is exact while no partial sum outgrows the mantissa.
        carrier = np.float32 if largest <= 2**24 else np.float64 if largest <= 2**53 else np.int64
        result = total(result, (x.astype(carrier) @ y.astype(carrier)).astype(np.int64))
    assert result is not None
    if a.is_exact and b.is_exact:
        return Bounded(result)
    doubt_a, doubt_b = (x.spread(total(x.bound, 0.0)) for x in (a, b))
    bound = doubt_a @ (b.magnitude + doubt_b) + a.magnitude @ doubt_b
    return Bounded(result, np.nan_to_num(bound, nan=np.inf, posinf=np.inf))


class _Sums:
    """Everything that is summed along K, by name."""

    def __init__(self) -> None:
        self.of: dict[object, Any] = defaultdict(lambda: None)
        self.casts: dict[object, None] = {}

    def add(self, name: object, part: Array) -> None:
        if self.of[name] is None:
            self.of[name] = part
        else:
            self.of[name] += part

    def add_panel(self, a: Bounded, b: Bounded) -> None:
        a_squared, b_squared = a.value * a.value, b.value * b.value
        self.add("value", a.value @ b.value)
        self.add("squares", a_squared @ b_squared)
        if a.bound is not None:
            squared = a.bound * a.bound
            self.add("worst", a.bound @ total(b.magnitude, b.bound))
            self.add("random", squared @ b_squared)
            self.add("a", np.stack([squared.sum(-1, keepdims=True), a_squared.sum(-1, keepdims=True)]))
        if b.bound is not None:
            squared = b.bound * b.bound
            self.add("worst", a.magnitude @ b.bound)
            self.add("random", a_squared @ squared)
            self.add("b", np.stack([squared.sum(-2, keepdims=True), b_squared.sum(-2, keepdims=True)]))
        for cast, shift in a.shifts.items():
            self.add(cast, shift @ total(b.value, b.shifts.get(cast)))
        for cast, shift in b.shifts.items():
            self.add(cast, a.value @ shift)
        self.casts.update(dict.fromkeys([*a.shifts, *b.shifts]))

    def inherited(self) -> Array | None:
        """What the operands' own errors add: as a random walk plus a common factor, or else the worst case."""
        if self.of["worst"] is None:
            return None
        norms = (self.of[side] for side in "ab" if self.of[side] is not None)
        common = total(*(np.sqrt(errors / np.maximum(values, 2.0**-1000)) for errors, values in norms))
        likely = 3 * np.sqrt(self.of["random"]) + np.abs(self.of["value"]) * common
        return np.fmin(likely, self.of["worst"])


def _accumulate(a: Bounded, b: Bounded, finite_only: bool = False) -> tuple[_Sums, Array]:
    """The sums along K, and the largest partial sum seen."""
    depth, sums = a.shape[-1], _Sums()
    segment = max(ceil_div(depth, _CHECKPOINTS), _SHORTEST_SEGMENT)
    low = high = np.float64(0)
    for first in range(0, depth, segment):
        for pair in _panels(a, b, first, min(first + segment, depth), _panel_height(a, b)):
            left, right = (addend(x, current().compute) for x in pair)
            if finite_only:
                left, right = (Bounded(np.nan_to_num(x.value, posinf=0, neginf=0)) for x in (left, right))
            sums.add_panel(left, right)
        low, high = np.minimum(low, sums.of["value"]), np.maximum(high, sums.of["value"])
    return sums, peak_of(sums.of["value"], low, high)


def _own_error(value: Array, peak: Array, squares: Array, rss: Array, depth: int, dtype: DType) -> Array:
    bound = random_walk(peak, rss, depth, dtype)
    evenness = value * value / (squares * depth)  # 1 where all terms are equal, so that their errors line up
    lined_up = np.where(evenness > 0.9, evenness, 0) ** 64 if (evenness > 0.9).any() else 0
    if is_narrow(dtype):  # Terms of one sign also drown once the sum's ulp has grown to their size.
        drowned = np.fmin(evenness * 2, 1) * min(depth * unit(dtype), 1) / 2
        bound += peak * np.minimum(depth * unit(dtype) * (lined_up + drowned) / 2, 1)
    else:  # K/8 covers an accumulator that truncates once per 8 or more products.
        bound += (peak + 2 * rss) * (unit(dtype) * depth / 8 * (1 + 1.5 * lined_up))
    bound += underflow(dtype) * depth
    return bound


def _float_product(a: Bounded, b: Bounded) -> Bounded:
    depth, accumulate = a.shape[-1], current().accumulate
    sums, peak = _accumulate(a, b)
    value, squares = sums.of["value"] + 0.0, sums.of["squares"]
    if not np.isfinite(value).all():
        finite, peak = _accumulate(a, b, finite_only=True)
        squares = finite.of["squares"]
    rss = np.sqrt(squares)
    own = _own_error(value, peak, squares, rss, depth, accumulate)
    bound = guarded(value, own, sums.inherited(), peak + 2 * rss, accumulate)
    current().warn_if_weak(bound, rss, depth)
    shifts = {cast: np.nan_to_num(sums.of[cast], posinf=0, neginf=0) for cast in sums.casts}
    growth = float(random_walk(np.ones(()), np.zeros(()), depth, accumulate)) + (
        0 if is_narrow(accumulate) else unit(accumulate) * depth / 4
    )
    result = Bounded(value, bound, shifts, growth=growth)
    if a.stored and b.stored:
        # Each element passed through at most this many float64 roundings, of sums no larger than √K·rss.
        height = min(_panel_height(a, b), depth)
        roundings = height + depth // height + 2 * _CHECKPOINTS
        result.exact = Exact(
            partial(_exact_terms, a.snapshot(), b.snapshot()), rss * (roundings * math.sqrt(depth) * 2.0**-53)
        )
    return result


def _rows(x: Bounded, batch: Index, row: Array) -> Array:
    """Chosen rows of a stack of matrices that may be broadcast. Only those are decoded."""
    own_batch = batch[len(batch) - (x.ndim - 2) :]
    index = (*(place % size for place, size in zip(own_batch, x.shape, strict=False)), row)
    if isinstance(x.source, View):
        return decode(x.source.read(whole(x.shape))[index], x.source.dtype).astype(np.float64)
    return as_float(x).value[index]


def _exact_terms(a: Bounded, b: Bounded, index: Index) -> Array:
    *batch, rows, columns = index
    are_short = all(x.stored and x.stored.bits <= (32 if x.is_float else 16) for x in (a, b))
    height = min(_panel_height(a, b, 4 * _PANEL), max(BLOCK // len(rows), _SHORTEST_SEGMENT))
    parts = []
    for left, right in _panels(a, b, 0, a.shape[-1], height):
        x, y = _rows(left, tuple(batch), rows), _rows(right.mT, tuple(batch), columns)
        parts.append(distil(x * y if are_short else exact_products(x, y)))
    return distil(np.concatenate(parts, axis=1))
