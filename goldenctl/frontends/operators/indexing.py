"""Operators that read and write through tensors of indices."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.moves import corner
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Length, Size, Sizes, axis_of, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import INT32, DType

Reduce = Literal["add", "multiply"] | None
_COMBINE = {None: "set", "add": "sum", "multiply": "prod"}
_WOULD_RACE = "so the result would depend on the order of writes"


def _infer_indexing(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    return {"shape": shapes.get("x", ()), "index_shape": shapes.get("index", ())}


def _checked_index(index: Any, size: int) -> Any:
    require(index.format.kind == "int", "index must have an integer dtype")
    for end in (int(index.min()), int(index.max())) if index.size else ():
        require(0 <= end < size, f"index holds {end}, outside 0..{size - 1}")
    return index


def _gather_tensors(shape: Sizes, index_shape: Sizes, axis: int = 0) -> Signature:
    axis = axis_of(axis, len(shape))
    index = Tensor(index_shape, INT32, {"integers": (0, shape[axis] - 1)})
    y = Tensor((*shape[:axis], *index_shape, *shape[axis + 1 :]))
    return Signature({"x": Tensor(shape), "index": index}, {"y": y})


@operator(_gather_tensors, name="gather take", infer=_infer_indexing)
def gather(x: Any, index: Any, *, axis: int = 0) -> Any:
    """The slices of x along axis that index names, as numpy.take."""
    return np.take(x, _checked_index(index, x.shape[axis]), axis)


def _indexed_axis(shape: Shape, index_shape: Shape, axis: int) -> int:
    axis = axis_of(axis, len(shape))
    require(len(index_shape) == len(shape), "index_shape must have as many axes as shape")
    fits = all(index_shape[each] <= shape[each] for each in range(len(shape)) if each != axis)
    require(fits, "index_shape exceeds shape off the indexed axis")
    return axis


def _covered(x: Any, index: Any, axis: int) -> Any:
    """Gives the part of `x` that the index covers. Off the indexed axis, that may be only a corner."""
    return x[tuple(slice(None if each == axis % x.ndim else size) for each, size in enumerate(index.shape))]


def _gather_elements_tensors(shape: Sizes, index_shape: Sizes, axis: int = 0) -> Signature:
    index = Tensor(index_shape, INT32, {"integers": (0, shape[_indexed_axis(shape, index_shape, axis)] - 1)})
    return Signature({"x": Tensor(shape), "index": index}, {"y": Tensor(index_shape)})


@operator(_gather_elements_tensors, name="gather_elements take_along_axis", infer=_infer_indexing)
def gather_elements(x: Any, index: Any, *, axis: int = 0) -> Any:
    """One element of x per index, along axis, as torch.gather."""
    return np.take_along_axis(_covered(x, index, axis), _checked_index(index, x.shape[axis]), axis)


def _scattered(x: Any, index: Any, updates: Any, axis: int, reduce: Reduce) -> Any:
    from goldenctl.frontends.numpy.extras import scattered  # Listing the operators does not load the graph.

    axis %= x.ndim
    if reduce is None and updates.ndim and index.size:
        repeats = np.diff(np.sort(index, axis), axis=axis) == 0
        require(not repeats.any(), f"an index repeats, {_WOULD_RACE}")
    return scattered(x, _checked_index(index, x.shape[axis]), updates, axis, _COMBINE[reduce])


def _scatter_tensors(
    shapes: Mapping[str, Shape], shape: Sizes, index_shape: Sizes, axis: int = 0, reduce: Reduce = None
) -> Signature:
    axis, own = _indexed_axis(shape, index_shape, axis), shapes.get("updates", index_shape)
    is_enough = len(own) == len(shape) and all(size >= least for size, least in zip(own, index_shape, strict=True))
    require(is_enough or not own, "updates must be a scalar, or at least as large as index")
    if reduce or not own:
        index = Tensor(index_shape, INT32, {"integers": (0, shape[axis] - 1)})
    else:
        require(index_shape[axis] <= shape[axis], f"index_shape exceeds shape along axis, {_WOULD_RACE}")
        index = Tensor(index_shape, INT32, {"strided": (shape[axis], axis)})
    return Signature({"x": Tensor(shape), "index": index, "updates": Tensor(own)}, {"y": Tensor(shape)})


@operator(_scatter_tensors, name="scatter scatter_elements", infer=_infer_indexing)
def scatter(x: Any, index: Any, updates: Any, *, axis: int = 0, reduce: Reduce = None) -> Any:
    """x with updates written at index along axis, as torch.scatter. Indices may repeat only for a reduce or a scalar."""
    y = x.copy()
    covered = _covered(y, index, axis)
    covered[...] = _scattered(covered, index, corner(updates, index.shape) if updates.ndim else updates, axis, reduce)
    return y


def _index_add_tensors(shape: Sizes, count: Length, axis: int = 0) -> Signature:
    axis = axis_of(axis, len(shape))
    index = Tensor((count,), INT32, {"integers": (0, shape[axis] - 1)})
    updates = Tensor((*shape[:axis], count, *shape[axis + 1 :]))
    return Signature({"x": Tensor(shape), "index": index, "updates": updates}, {"y": Tensor(shape)})


def _infer_count(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    indices = [shape for name, shape in shapes.items() if name.startswith("index")]
    return {"shape": shapes.get("x", ()), "count": math.prod(indices[0]) if indices else 0, "axes": len(indices)}


@operator(_index_add_tensors, infer=_infer_count)
def index_add(x: Any, index: Any, updates: Any, *, axis: int = 0, alpha: int | float = 1) -> Any:
    """x with alpha times each slice of updates added to the slice that index names, as torch.index_add."""
    require(x.format.is_float or alpha % 1 == 0, "alpha must be a whole number for integers")
    terms = updates
    if alpha != 1:
        terms = updates * (alpha if x.format.is_float else np.int64(alpha))
    along_axis = [index.size if each == axis % x.ndim else 1 for each in range(x.ndim)]
    return _scattered(x, index.reshape(along_axis), terms, axis, "add")


def _index_put_tensors(shape: Sizes, count: Length, axes: Size = Size(1), add: bool = False) -> Signature:
    require(axes <= len(shape), f"shape has fewer than {axes} axes")
    ranges = [(0, size - 1) for size in shape[:axes]]
    sources = [{"integers": each} if add else {"points": ranges, "along": axis} for axis, each in enumerate(ranges)]
    indices = {f"index{axis}": Tensor((count,), INT32, source) for axis, source in enumerate(sources)}
    return Signature({"x": Tensor(shape), "updates": Tensor((count, *shape[axes:])), **indices}, {"y": Tensor(shape)})


def _scattered_rows(x: Any, rows: Any, updates: Any, reduce: Reduce) -> Any:
    """Writes updates to rows of `x`, which is taken as rows that each have the size of one update."""
    if not updates.size:
        return x
    width = updates.size // rows.size
    return _scattered(x.reshape(-1, width), rows.reshape(-1, 1), updates.reshape(-1, width), 0, reduce).reshape(x.shape)


@operator(_index_put_tensors, infer=_infer_count)
def index_put(x: Any, updates: Any, *, add: bool = False, **indices: Any) -> Any:
    """x[index0, index1, ...] = updates, with an index for each of the first axes. With add, repeated places add up."""
    rows: Any = 0
    for index, size in zip(indices.values(), x.shape, strict=False):
        rows = rows * size + _checked_index(index, size).astype("int64")
    return _scattered_rows(x, rows, updates, "add" if add else None)


def _scatter_update_tensors(shapes: Mapping[str, Shape], shape: Sizes, index_shape: Sizes) -> Signature:
    require(len(shape) >= 2, "shape must be [slots, width] or [blocks, block_size, ...]")
    count, slot_axes = math.prod(index_shape), min(len(shape) - 1, 2)
    usual = (*index_shape, *shape[slot_axes:])
    own = shapes.get("updates", usual)
    fits = math.prod(own) == math.prod(usual)
    require(fits, f"updates must hold {count} rows of the shape {list(shape[slot_axes:])}")
    index = Tensor(index_shape, INT32, {"distinct": (0, math.prod(shape[:slot_axes]) - 1)})
    return Signature({"x": Tensor(shape), "index": index, "updates": Tensor(own)}, {"y": Tensor(shape)})


@operator(_scatter_update_tensors, infer=_infer_indexing)
def scatter_update(x: Any, index: Any, updates: Any) -> Any:
    """A cache x with updates written to the slots that index names. Slots are counted through all its blocks."""
    return _scattered_rows(x, index, updates, None)


def _one_hot_tensors(dtype: DType, shape: Sizes, classes: Size) -> Signature:
    return Signature({"x": Tensor(shape, dtype, {"integers": (0, classes - 1)})}, {"y": Tensor((*shape, classes))})


@operator(_one_hot_tensors, takes="int", default_dtype="int32")
def one_hot(x: Any, *, classes: int) -> Any:
    """A new last axis, with 1 at the place that x names and 0 elsewhere."""
    return _checked_index(x, classes)[..., None] == np.arange(classes, like=x)
