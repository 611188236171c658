"""Operators that only move data. Their dumps must equal the golden."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from goldenctl.ops.declare import operator
from goldenctl.ops.signature import Signature, Tensor
from goldenctl.parameters import Sizes, axis_of, check_value, require, require_broadcast
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import INT32, DType

Integers = tuple[int, ...]


def _changing(shape: Shape, result: Shape) -> Signature:
    return Signature({"x": Tensor(shape)}, {"y": Tensor(result)})


def _transpose_tensors(shape: Sizes, axes: Integers | None = None) -> Signature:
    rank = len(shape)
    order = list(range(rank))[::-1] if axes is None else [axis_of(axis, rank) for axis in axes]
    require(sorted(order) == list(range(rank)), f"axes must name each of the {rank} axes once")
    return _changing(shape, tuple(shape[axis] for axis in order))


@operator(_transpose_tensors, name="transpose permute")
def transpose(x: Any, *, axes: Integers | None = None) -> Any:
    """x with its axes in the order given; reversed by default."""
    return np.transpose(x, axes)


def _concat_tensors(input_shapes: tuple[Sizes, ...], axis: int = 0) -> Signature:
    require(input_shapes, "input_shapes is empty")
    axis = axis_of(axis, len(input_shapes[0]))
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in input_shapes}
    require(len(others) == 1, f"input_shapes must differ only along axis {axis}")
    _, before, after = others.pop()
    inputs = {f"x{number}": Tensor(shape) for number, shape in enumerate(input_shapes, 1)}
    return Signature(inputs, {"y": Tensor((*before, sum(shape[axis] for shape in input_shapes), *after))})


@operator(_concat_tensors, name="concat concatenate cat", infer=lambda shapes, _: {"input_shapes": [*shapes.values()]})
def concat(*, axis: int = 0, **inputs: Any) -> Any:
    """x1, x2, ... joined along axis."""
    return np.concatenate(list(inputs.values()), axis)


def _expand_tensors(shape: Sizes, to: Sizes) -> Signature:
    require_broadcast("shape", shape, to)
    return _changing(shape, to)


@operator(_expand_tensors, name="expand broadcast_to")
def expand(x: Any, *, to: Shape) -> Any:
    """x repeated along its axes of size 1, to the shape `to`."""
    return np.broadcast_to(x, to)


def _pad_tensors(dtype: DType, shape: Sizes, pads: tuple[Integers, ...], value: int | float = 0) -> Signature:
    check_value("value", value, dtype)
    is_valid = len(pads) == len(shape) and all(len(pair) == 2 and min(pair) >= 0 for pair in pads)
    require(is_valid, "pads must be one [before, after] per axis, neither negative")
    padded = tuple(size + sum(pair) for size, pair in zip(shape, pads, strict=True))
    return _changing(shape, padded)


@operator(_pad_tensors)
def pad(x: Any, *, pads: Any, value: int | float = 0, mode: Literal["constant", "edge", "reflect"] = "constant") -> Any:
    """x with a border of [before, after] elements on each axis."""
    return np.pad(x, pads, constant_values=value) if mode == "constant" else np.pad(x, pads, mode)


def _slices(rank: int, start: Integers, stop: Integers, step: Integers) -> list[slice]:
    require(max(map(len, (start, stop, step))) <= rank, "start, stop or step has more items than shape")
    require(0 not in step, "step cannot be 0")
    return [slice(*(part[axis] if axis < len(part) else None for part in (start, stop, step))) for axis in range(rank)]


def _slice_tensors(shape: Sizes, start: Integers = (), stop: Integers = (), step: Integers = ()) -> Signature:
    spans = [range(size)[part] for size, part in zip(shape, _slices(len(shape), start, stop, step), strict=True)]
    require(all(spans), "the slice is empty")
    return _changing(shape, tuple(map(len, spans)))


@operator(_slice_tensors, name="slice")
def slice_of(x: Any, *, start: Integers = (), stop: Integers = (), step: Integers = ()) -> Any:
    """x[start:stop:step] on each leading axis, as in Python."""
    return x[tuple(_slices(x.ndim, start, stop, step))]


def _infer_indexing(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    return {"shape": shapes.get("x", ()), "index_shape": shapes.get("index", ())}


def _in_range(index: Any, size: int) -> Any:
    require(index.format.kind == "int", "index must have an integer dtype")
    for end in (int(index.min()), int(index.max())) if index.size else ():
        require(0 <= end < size, f"index holds {end}, outside 0..{size - 1}")
    return index


def _gather_tensors(shape: Sizes, index_shape: Sizes, axis: int = 0) -> Signature:
    axis = axis_of(axis, len(shape))
    index = Tensor(index_shape, INT32, {"integers": (0, shape[axis] - 1)})
    return Signature(
        {"x": Tensor(shape), "index": index}, {"y": Tensor((*shape[:axis], *index_shape, *shape[axis + 1 :]))}
    )


@operator(_gather_tensors, name="gather take", infer=_infer_indexing)
def gather(x: Any, index: Any, *, axis: int = 0) -> Any:
    """The slices of x along axis that index names, as numpy.take."""
    return np.take(x, _in_range(index, x.shape[axis]), axis)


def _indexed_axis(shape: Shape, index_shape: Shape, axis: int) -> int:
    axis = axis_of(axis, len(shape))
    require(len(index_shape) == len(shape), "index_shape must have as many axes as shape")
    fits = all(index_shape[each] <= shape[each] for each in range(len(shape)) if each != axis)
    require(fits, "index_shape exceeds shape off the indexed axis")
    return axis


def _covered(x: Any, index: Any, axis: int) -> Any:
    """Off the indexed axis, the index may cover only a corner of x."""
    return x[tuple(slice(None if each == axis % x.ndim else size) for each, size in enumerate(index.shape))]


def _gather_elements_tensors(shape: Sizes, index_shape: Sizes, axis: int = 0) -> Signature:
    index = Tensor(index_shape, INT32, {"integers": (0, shape[_indexed_axis(shape, index_shape, axis)] - 1)})
    return Signature({"x": Tensor(shape), "index": index}, {"y": Tensor(index_shape)})


@operator(_gather_elements_tensors, name="gather_elements take_along_axis", infer=_infer_indexing)
def gather_elements(x: Any, index: Any, *, axis: int = 0) -> Any:
    """One element of x per index, along axis, as torch.gather."""
    return np.take_along_axis(_covered(x, index, axis), _in_range(index, x.shape[axis]), axis)


def _scatter_tensors(shape: Sizes, index_shape: Sizes, axis: int = 0) -> Signature:
    axis = _indexed_axis(shape, index_shape, axis)
    require(index_shape[axis] <= shape[axis], "index_shape exceeds shape along axis, so indices would repeat")
    index = Tensor(index_shape, INT32, {"distinct": (shape[axis], axis)})
    return Signature({"x": Tensor(shape), "index": index, "updates": Tensor(index_shape)}, {"y": Tensor(shape)})


@operator(_scatter_tensors, name="scatter scatter_elements", infer=_infer_indexing)
def scatter(x: Any, index: Any, updates: Any, *, axis: int = 0) -> Any:
    """x with updates written at index along axis, as torch.scatter. Indices may not repeat."""
    repeats = np.diff(np.sort(index, axis), axis=axis) == 0
    require(not repeats.any(), "index repeats along axis, so the result would depend on the order of writes")
    y = x.copy()
    np.put_along_axis(_covered(y, index, axis), _in_range(index, x.shape[axis]), updates, axis)
    return y
