"""Draws integers that belong together: indices that do not repeat, lists of groups, and lengths."""

import math
from collections.abc import Callable

import numpy as np

from goldenctl.inputs.sources import Source
from goldenctl.inputs.streams import random_bits
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import Array

Integers = Callable[[Array], Array]  # from flat places in the tensor to its values there
_LARGEST_SHUFFLE = 1 << 18  # A wider range is cut into cells, and the cells are shuffled.


def _below(limit: int | Array, key: int, count: int) -> Array:
    return (random_bits(key, 0, count, 8) % np.asarray(limit, np.uint64)).astype(np.int64)


def _shuffled(count: int, key: int) -> Array:
    return np.argsort(random_bits(key, 0, count, 8), kind="stable")


def _in_fibers(flat: Array, shape: Shape, axis: int, size: int, key: int) -> tuple[Array, Array]:
    """Gives each element's place in its fiber, and a number below `size` that its fiber has drawn."""
    inner = math.prod(shape[axis + 1 :])
    place = flat // inner % shape[axis]
    fiber = (flat - place * inner + 1).astype(np.uint64)
    return place, ((fiber * np.uint64(key % 2**64 | 1) >> np.uint64(24)) % np.uint64(size)).astype(np.int64)


def _strided(shape: Shape, key: int, size: int, axis: int) -> Integers:
    """Steps each fiber through the range from its own start. Nothing is held, however long the axis is."""
    step = next(each for each in range(size * 5 // 8 + 1, 2 * size + 2) if math.gcd(each, size) == 1)

    def values(flat: Array) -> Array:
        place, start = _in_fibers(flat, shape, axis, size, key)
        return (start + place * step) % size

    return values


def _distinct(shape: Shape, key: int, low: int, high: int, axis: int | None) -> Integers:
    """Draws distinct values along an axis, by a shuffle, a rotation that each fiber draws, and another shuffle."""
    shape, axis = ((math.prod(shape),), 0) if axis is None else (shape, axis)
    span = high - low + 1
    cells = span if span <= max(2 * shape[axis], _LARGEST_SHUFFLE) else max(shape[axis], _LARGEST_SHUFFLE // 2)
    first, width = _shuffled(cells, key + 2), span // cells
    second = _shuffled(cells, key + 3) * width + _below(width, key + 4, cells) + low

    def values(flat: Array) -> Array:
        place, rotation = _in_fibers(flat, shape, axis, cells, key)
        return second.take(first[place] + rotation, mode="wrap")

    return values


def _points(shape: Shape, key: int, ranges: tuple[tuple[int, int], ...], coordinate: int) -> Integers:
    sizes = [high - low + 1 for low, high in ranges]
    points = _distinct(shape, key, 0, math.prod(sizes) - 1, None)
    return lambda flat: np.unravel_index(points(flat), sizes)[coordinate] + ranges[coordinate][0]


def _cumulative(fibers: int, length: int, key: int, low: int, high: int) -> Array:
    """Draws where each group ends. Of four groups or more, the second is empty."""
    totals = _below(high - low + 1, key + 2, fibers) + low
    ends = np.sort(_below(totals.repeat(length) + 1, key, fibers * length).reshape(fibers, length))
    ends[:, -1] = totals
    if length >= 4:
        ends[:, 1] = ends[:, 0]
    return ends


def _lengths(fibers: int, length: int, key: int, low: int, high: int) -> Array:
    """Draws lengths, of which the first is the longest. Of three or more, the last is the shortest."""
    lengths = _below(high - low + 1, key, fibers * length).reshape(fibers, length) + low
    if length >= 3:
        lengths[:, -1] = low
    if length >= 2:
        lengths[:, 0] = high
    return lengths


def structured(source: Source, shape: Shape, key: int) -> Integers:
    lazy: dict[str, Callable[..., Integers]] = {"strided": _strided, "distinct": _distinct, "points": _points}
    if source.kind in lazy:
        return lazy[source.kind](shape, key, *source.args)
    low, high, axis = source.args
    others = (*shape[:axis], *shape[axis + 1 :])
    fibers = (_lengths if source.kind == "lengths" else _cumulative)(math.prod(others), shape[axis], key, low, high)
    if source.kind == "counts":
        fibers = np.diff(fibers, prepend=0)
    return np.moveaxis(fibers.reshape(*others, -1), -1, axis).ravel().take
