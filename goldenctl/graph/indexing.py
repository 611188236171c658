"""Reading and writing through arrays of indices."""

import math
from collections.abc import Sequence

import numpy as np

from goldenctl.graph.leaves import constant, full, iota, scalar_of
from goldenctl.graph.moves import broadcast, moveaxis, reshape, transpose
from goldenctl.graph.node import Node, make
from goldenctl.graph.patterns import behind
from goldenctl.graph.steps import elementwise
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import INT64, Array


def _checked(index: Node, size: int) -> Node:
    """Makes negative indices count from the start. One that is out of range is an error when it is evaluated."""
    if index.dtype.kind != "int":
        raise IndexError(f"indices must be integers, not {index.dtype}")
    if index.op == "index" and index["size"] == size:
        return index
    return elementwise("index", index, dtype=INT64, size=size)


def _shape_along(x: Node, index: Node, axis: int, length: int) -> Shape:
    if x.ndim != index.ndim:
        raise ValueError(f"the indices have {index.ndim} axes, and the array {x.ndim}")
    others = np.broadcast_shapes(*((*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, index)))
    return (*others[:axis], length, *others[axis + 1 :])


def take_along(x: Node, index: Node, axis: int) -> Node:
    """Gathers along one axis, as `take_along_axis` does. Along the other axes, `x` and `index` broadcast."""
    shape = _shape_along(x, index, axis, index.shape[axis])
    if 0 in shape:
        return full(shape, 0, x.dtype)
    return make("gather", [x, _checked(index, x.shape[axis])], shape, x.dtype, axis=axis)


def fixed_places(gather: Node) -> Array | None:
    """Gives the indices of a gather, if they are constants and the same in every fiber."""
    index, axis = behind(gather.args[1], ("index", "reshape")), gather["axis"]
    return index["data"].values.ravel() if index.op == "constant" and index.size == gather.args[1].shape[axis] else None


def put_along(x: Node, index: Node, new: Node, axis: int, combine: str = "set") -> Node:
    """Scatters along one axis. `combine` is sum, prod, max, min, set (the last write wins) or any (any one may)."""
    new = broadcast(new, _shape_along(x, index, axis, index.shape[axis]))
    if not new.size:
        return x
    if any(size > x.shape[each] for each, size in enumerate(new.shape) if each != axis):
        raise ValueError(f"indices of shape {index.shape} write to the lines of {x.shape} more than once")
    how = {"combine": "set", "is_unordered": scalar_of(new) is None} if combine == "any" else {"combine": combine}
    return make("scatter", [x, _checked(index, x.shape[axis]), new], x.shape, x.dtype, axis=axis, **how)


def _on_axis(index: Node, axis: int, rank: int) -> Node:
    return reshape(index, [index.size if each == axis else 1 for each in range(rank)])


def take(x: Node, index: Node, axis: int) -> Node:
    taken = take_along(x, _on_axis(index, axis, x.ndim), axis)
    return reshape(taken, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def _joined(x: Node, indices: Sequence[Node], axes: Sequence[int]) -> tuple[Node, Node, list[int]]:
    """Flattens the indexed axes into a first axis. Gives that array, one flat index, and the order of its axes."""
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    moved = transpose(x, order)
    flat = _checked(indices[0], x.shape[axes[0]])
    for index, axis in zip(indices[1:], axes[1:], strict=True):
        rows = elementwise("multiply", flat, constant(x.shape[axis], INT64))
        flat = elementwise("add", rows, _checked(index, x.shape[axis]))
    return reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])), flat, order


def take_points(x: Node, indices: Sequence[Node], axes: Sequence[int]) -> Node:
    """Gathers with one index array for each of `axes`. Their broadcast shape comes first in the result."""
    joined, flat, _ = _joined(x, indices, axes)
    return take(joined, flat, 0)


def put_points(x: Node, indices: Sequence[Node], axes: Sequence[int], new: Node, combine: str = "set") -> Node:
    """Scatters `new` to the elements that `take_points` would read."""
    joined, flat, order = _joined(x, indices, axes)
    rows = reshape(broadcast(new, (*flat.shape, *joined.shape[1:])), (flat.size, *joined.shape[1:]))
    written = put_along(joined, _on_axis(flat, 0, joined.ndim), rows, 0, combine)
    return transpose(reshape(written, [x.shape[axis] for axis in order]), np.argsort(order).tolist())


def windows(x: Node, axis: int, width: int, stride: int = 1, dilation: int = 1) -> Node:
    """Gives sliding windows: `axis` counts the windows, and a new last axis runs through each."""
    count = (x.shape[axis] - dilation * (width - 1) - 1) // stride + 1
    if count < 1:
        raise ValueError(f"a window of {width} does not fit in an axis of {x.shape[axis]}")
    places = np.arange(count)[:, None] * stride + np.arange(width) * dilation
    return moveaxis(take(x, constant(places, INT64), axis), axis + 1, -1)


def diagonal(x: Node, offset: int, first: int, second: int) -> Node:
    """Gives a diagonal of two axes, as the last axis of the result."""
    starts = max(-offset, 0), max(offset, 0)
    count = max(min(x.shape[first] - starts[0], x.shape[second] - starts[1]), 0)
    indices = [elementwise("add", iota(count), constant(start, INT64)) for start in starts]
    return moveaxis(take_points(x, indices, (first, second)), 0, -1)
