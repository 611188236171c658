"""Reading and writing an array through strides, as slices and transposes wherever those will do."""

import math
from functools import lru_cache
from typing import NamedTuple

from goldenctl.graph import indexing, moves
from goldenctl.graph.leaves import constant, full, iota
from goldenctl.graph.node import Node
from goldenctl.graph.steps import elementwise
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.boxes import strides as strides_of
from goldenctl.tensors.dtypes import INT64


@lru_cache(4096)
def _order_and_moving(shape: Shape, strides: Shape) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    long = [axis for axis, size in enumerate(shape) if size != 1]
    by_stride = iter(sorted(long, key=lambda axis: -strides[axis]))
    order = tuple(next(by_stride) if size != 1 else axis for axis, size in enumerate(shape))
    return order, tuple((shape[axis], strides[axis]) for axis in order if shape[axis] != 1 and strides[axis])


class Layout(NamedTuple):
    """A strided view of a row-major array, counted in elements. No stride is negative."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def row_major(cls, shape: Shape) -> "Layout":
        return cls(shape, strides_of(tuple(max(size, 1) for size in shape)))

    def extent(self) -> int:
        """Gives the size of the smallest array that holds this view."""
        return 0 if 0 in self.shape else self.offset + sum((size - 1) * stride for size, stride in self.moving()) + 1

    def order(self) -> tuple[int, ...]:
        """Lists the axes from the largest stride to the smallest. Those of size 1 stay in their places."""
        return _order_and_moving(self.shape, self.strides)[0]

    def moving(self) -> tuple[tuple[int, int], ...]:
        """Lists the size and stride of each axis that is neither of size 1 nor broadcast, outermost first."""
        return _order_and_moving(self.shape, self.strides)[1]

    def may_overlap(self) -> bool:
        span, count = 0, 1
        for size, stride in reversed(self.moving()):
            if stride <= span:
                return True
            span, count = span + (size - 1) * stride, count * size
        return count < math.prod(self.shape)

    @lru_cache(1024)  # noqa: B019
    def is_dense(self) -> bool:
        """Says whether the view covers an array of its own size exactly, in some order of axes."""
        sizes = tuple(size for size, _ in self.moving())
        has_no_gaps = [stride for _, stride in self.moving()] == list(strides_of(sizes))
        return has_no_gaps and not self.offset and math.prod(sizes) == math.prod(self.shape)


def _spans_in(shape: Shape, layout: Layout) -> moves.Spans | None:
    """Gives the layout as a slice of an array of that shape, or None if it is not one."""
    spans, left = [], list(layout.moving())
    for size, unit in zip(shape, strides_of(shape), strict=True):
        start, count, step = layout.offset // unit % size, 1, 1
        if left and size > 1 and left[0][1] % unit == 0:
            count, stride = left.pop(0)
            step = stride // unit
        if start + (count - 1) * step >= size:
            return None
        spans.append(range(start, start + (count - 1) * step + 1, step))
    return None if left else tuple(spans)


def _as_slice(base: Node, layout: Layout) -> tuple[Node, moves.Spans] | None:
    """Finds a reshape of `base` of which the layout is a slice. Its own shape comes first, to see through writes."""
    if (spans := _spans_in(base.shape, layout)) is not None:
        return base, spans
    sizes, outer = [], base.size
    for _, stride in layout.moving():
        unit = math.gcd(stride, outer)
        sizes.append(outer // unit)
        outer = unit
    shape = (*sizes, outer) if outer > 1 else tuple(sizes)
    spans = _spans_in(shape, layout)
    return None if spans is None else (moves.reshape(base, shape), spans)


def _flat_indices(layout: Layout) -> Node:
    places = constant(layout.offset, INT64)
    for size, stride in layout.moving():
        steps = elementwise("multiply", iota(size), constant(stride, INT64))
        places = elementwise("add", moves.reshape(places, (*places.shape, 1)), steps)
    return places


def read(base: Node, layout: Layout) -> Node:
    if 0 in layout.shape:
        return full(layout.shape, 0, base.dtype)
    found = _as_slice(base, layout)
    elements = moves.part(*found) if found else indexing.take(moves.reshape(base, (-1,)), _flat_indices(layout), 0)
    order = layout.order()
    held = moves.reshape(elements, [layout.shape[axis] if layout.strides[axis] else 1 for axis in order])
    return moves.broadcast(moves.transpose(held, [order.index(axis) for axis in range(len(order))]), layout.shape)


def written(base: Node, layout: Layout, new: Node) -> Node:
    """Gives `base` with `new` written through a layout, whose shape `new` has."""
    if not new.size:
        return base
    if layout.may_overlap():
        raise ValueError("several elements of the tensor that is written share one place in memory")
    new = moves.transpose(new, layout.order())
    if found := _as_slice(base, layout):
        result = moves.patched(*found, moves.reshape(new, list(map(len, found[1]))))
    else:
        places = _flat_indices(layout)
        result = indexing.put_points(moves.reshape(base, (-1,)), [places], [0], moves.reshape(new, places.shape))
    return moves.reshape(result, base.shape)
