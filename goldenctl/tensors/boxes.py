"""Rectangular parts of tensors, and grids that cut a tensor into them."""

import math
from collections.abc import Sequence
from functools import lru_cache

Shape = tuple[int, ...]
Box = tuple[slice, ...]  # one slice per axis, each with a start and a stop

# Elements that are worked on at once: few enough to stay in cache, enough to hide Python's overhead.
BLOCK = 1 << 17


@lru_cache(4096)
def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def extents(box: Box) -> Shape:
    return tuple([side.stop - side.start for side in box])


@lru_cache(4096)
def strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flat_start(box: Box, shape: Shape) -> int:
    return sum(side.start * stride for side, stride in zip(box, strides(shape), strict=True))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


class Grid(Sequence[Box]):
    """The tiles of a shape, in row-major order."""

    def __init__(self, shape: Shape, tile: Shape) -> None:
        self.shape, self.tile = shape, tile
        self.counts = tuple(ceil_div(size, step) for size, step in zip(shape, tile, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __getitem__(self, index: int) -> Box:  # type: ignore[override]
        number, sides = range(len(self))[index], []
        for size, step, count in zip(self.shape[::-1], self.tile[::-1], self.counts[::-1], strict=True):
            number, place = divmod(number, count)
            sides.append(slice(place * step, min((place + 1) * step, size)))
        return tuple(reversed(sides))


@lru_cache(1024)
def runs(shape: Shape, most: int = BLOCK) -> Grid:
    """Cuts a shape into tiles of at most `most` elements, each of them consecutive in row-major order."""
    tile = []
    for size in reversed(shape):
        tile.append(max(min(size, most), 1))
        most //= max(size, 1)
    return Grid(shape, tuple(reversed(tile)))


def squares(shape: Shape, most: int = 8 * BLOCK) -> Grid:
    """Cuts a shape into tiles of at most `most` elements that are quick to read in any order of axes."""
    tile = [max(size, 1) for size in shape]
    while math.prod(tile) > most:
        longest = tile.index(max(tile))
        tile[longest] = ceil_div(tile[longest], 2)
    return Grid(shape, tuple(tile))


def box_around(shape: Shape, place: int, most: int, width: int | None = None) -> Box:
    """Gives a box of at most `most` elements around a flat index. It has that width, or is as square as can be."""
    tile = [1] * (len(shape) - 2) + [*squares(shape[-2:], most).tile]
    if width and len(shape) > 1:
        columns = min(shape[-1], width)
        tile[-2:] = min(shape[-2], most // columns), columns
    for axis in reversed(range(len(shape) - 2)):
        tile[axis] = min(shape[axis], max(most // math.prod(tile), 1))
    index = (place // stride % size for stride, size in zip(strides(shape), shape, strict=True))
    starts = [max(min(each - side // 2, size - side), 0) for each, side, size in zip(index, tile, shape, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, tile, strict=True))


def volume(box: Box) -> int:
    count = 1
    for side in box:
        count *= side.stop - side.start
    return count


def contains(outer: Box, inner: Box) -> bool:
    return all(own.start <= side.start and side.stop <= own.stop for own, side in zip(outer, inner, strict=True))


def relative_to(outer: Box, inner: Box) -> Box:
    return tuple(slice(side.start - own.start, side.stop - own.start) for own, side in zip(outer, inner, strict=True))


def placed_in(outer: Box, inner: Box) -> Box:
    """Turns a box that is relative to `outer` into one of the whole tensor."""
    return tuple(slice(own.start + side.start, own.start + side.stop) for own, side in zip(outer, inner, strict=True))


def overlap(one: Box, other: Box) -> Box | None:
    sides = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return sides if all(side.start < side.stop for side in sides) else None


def hull(one: Box, other: Box) -> Box:
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
