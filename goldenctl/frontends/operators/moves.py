"""Operators that only move data. Their dumps must equal the golden."""

import math
from typing import Any, Literal

import numpy as np

from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Size, Sizes, axis_of, check_value, require, require_broadcast
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.dtypes import UINT8, DType
from goldenctl.tensors.layouts import NZ_ROWS, default_c0

Integers = tuple[int, ...]


def _unary_tensors(shape: Shape, result: Shape) -> Signature:
    return Signature({"x": Tensor(shape)}, {"y": Tensor(result)})


def _transpose_tensors(shape: Sizes, axes: Integers | None = None) -> Signature:
    rank = len(shape)
    order = list(range(rank))[::-1] if axes is None else [axis_of(axis, rank) for axis in axes]
    require(sorted(order) == list(range(rank)), f"axes must name each of the {rank} axes once")
    return _unary_tensors(shape, tuple(shape[axis] for axis in order))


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
    return _unary_tensors(shape, to)


@operator(_expand_tensors, name="expand broadcast_to")
def expand(x: Any, *, to: Shape) -> Any:
    """x repeated along its axes of size 1, to the shape `to`."""
    return np.broadcast_to(x, to)


def valid_part(shape: Shape, valid_shape: Shape | None) -> Shape:
    valid = valid_shape or shape
    fits = len(valid) == len(shape) and all(inner <= outer for inner, outer in zip(valid, shape, strict=True))
    require(fits, f"valid_shape {list(valid)} does not fit in shape {list(shape)}")
    return valid


def corner(x: Any, shape: Shape | None) -> Any:
    """Gives the leading part of `x` that has this shape, or all of `x` if there is no shape."""
    return x[tuple(map(slice, shape))] if shape else x


def _pad_tensors(
    dtype: DType, shape: Sizes, pads: tuple[Integers, ...], value: int | float = 0, valid_shape: Sizes | None = None
) -> Signature:
    check_value("value", value, dtype)
    is_valid = len(pads) == len(shape) and all(len(pair) == 2 and min(pair) >= 0 for pair in pads)
    require(is_valid, "pads must be one [before, after] per axis, neither negative")
    padded = tuple(size + sum(pair) for size, pair in zip(valid_part(shape, valid_shape), pads, strict=True))
    return _unary_tensors(shape, padded)


@operator(_pad_tensors)
def pad(
    x: Any,
    *,
    pads: Any,
    value: int | float = 0,
    mode: Literal["constant", "edge", "reflect"] = "constant",
    valid_shape: Sizes | None = None,
) -> Any:
    """x with a border of [before, after] elements on each axis."""
    x = corner(x, valid_shape)
    return np.pad(x, pads, constant_values=value) if mode == "constant" else np.pad(x, pads, mode)


def _slices(rank: int, start: Integers, stop: Integers, step: Integers) -> list[slice]:
    require(max(map(len, (start, stop, step))) <= rank, "start, stop or step has more items than shape")
    require(0 not in step, "step cannot be 0")
    return [slice(*(part[axis] if axis < len(part) else None for part in (start, stop, step))) for axis in range(rank)]


def _slice_tensors(shape: Sizes, start: Integers = (), stop: Integers = (), step: Integers = ()) -> Signature:
    spans = [range(size)[part] for size, part in zip(shape, _slices(len(shape), start, stop, step), strict=True)]
    require(all(spans), "the slice is empty")
    return _unary_tensors(shape, tuple(map(len, spans)))


@operator(_slice_tensors, name="slice")
def slice_of(x: Any, *, start: Integers = (), stop: Integers = (), step: Integers = ()) -> Any:
    """x[start:stop:step] on each leading axis, as in Python."""
    return x[tuple(_slices(x.ndim, start, stop, step))]


def _matrix_tensors(shape: Sizes) -> Signature:
    require(len(shape) >= 2, "shape needs at least two axes")
    return _unary_tensors(shape, shape)


@operator(_matrix_tensors)
def tril(x: Any, *, diagonal: int = 0) -> Any:
    """x with zeros above that diagonal of its last two axes."""
    return np.tril(x, diagonal)


@operator(_matrix_tensors)
def triu(x: Any, *, diagonal: int = 0) -> Any:
    """x with zeros below that diagonal of its last two axes."""
    return np.triu(x, diagonal)


def _interleave_tensors(shape: Sizes) -> Signature:
    axis_of(-1, len(shape))
    return Signature(dict.fromkeys(("x1", "x2"), Tensor(shape)), dict.fromkeys(("y1", "y2"), Tensor(shape)))


@operator(_interleave_tensors)
def interleave(x1: Any, x2: Any) -> Any:
    """The elements of x1 and x2 in turn along the last axis, cut into two halves."""
    return np.split(np.stack([x1, x2], -1).reshape(*x1.shape[:-1], 2 * x1.shape[-1]), 2, -1)


def _deinterleave_tensors(shape: Sizes, halves: bool = True) -> Signature:
    if halves:
        return _interleave_tensors(shape)
    require(shape and shape[-1] % 2 == 0, "the last axis of shape must be even")
    return Signature({"x1": Tensor(shape)}, dict.fromkeys(("y1", "y2"), Tensor((*shape[:-1], shape[-1] // 2))))


@operator(_deinterleave_tensors, infer=lambda shapes, _: {"shape": shapes.get("x1", ()), "halves": "x2" in shapes})
def deinterleave(x1: Any, x2: Any = None) -> Any:
    """The even and the odd elements along the last axis of x1, or of x1 and x2 joined."""
    joined = x1 if x2 is None else np.concatenate([x1, x2], -1)
    return joined[..., ::2], joined[..., 1::2]


def _bitcast_tensors(dtype: DType, out_dtype: DType | None, shape: Sizes) -> Signature:
    target = out_dtype or UINT8
    are_bytes = min(dtype.bits, target.bits) >= 8 and "bool" not in (dtype.kind, target.kind)
    require(are_bytes, "bitcast takes numbers of 8 bits or more")
    is_whole = shape and shape[-1] * dtype.bits % target.bits == 0
    require(is_whole, f"the last axis does not hold a whole number of {target}")
    return Signature({"x": Tensor(shape)}, {"y": Tensor((*shape[:-1], shape[-1] * dtype.bits // target.bits), target)})


@operator(_bitcast_tensors)
def bitcast(x: Any, *, out_dtype: DType) -> Any:
    """The bytes of x, read as out_dtype. The last axis changes its length to fit."""
    old, new = x.format.bits, out_dtype.bits
    codes, unsigned = x.view(f"uint{old}"), f"uint{new}"
    shifts = np.arange(0, max(old, new), min(old, new), dtype=np.uint8)
    if new < old:
        codes = codes[..., None] >> shifts
    elif new > old:
        groups = codes.reshape(*x.shape[:-1], x.shape[-1] // len(shifts), len(shifts))
        codes = (groups.astype(unsigned) << shifts).sum(-1)
    return codes.astype(unsigned).reshape(*x.shape[:-1], x.shape[-1] * old // new).view(out_dtype)


Packing = Literal["nc1hwc0", "fractal_z", "nchw"]


def _trans_data_tensors(
    dtype: DType, shape: Sizes, to: Packing, groups: Size = Size(1), channels: Size | None = None
) -> Signature:
    """Gives the shapes before and after packing. A depth axis, if there is one, goes before C1."""
    ranks = (5, 6) if to == "nchw" else (4, 5)
    require(len(shape) in ranks, f"shape has too {'few' if len(shape) < 5 else 'many'} axes for {to}")
    if to == "nchw":
        batch, *depth, strips, height, width, c0 = shape
        kept = channels or strips * c0
        require(strips % groups == kept % groups == 0 and kept <= strips * c0, "channels and groups do not fit shape")
        return _unary_tensors(shape, (batch, kept, *depth, height, width))
    batch, count, *depth, height, width = shape
    strip = default_c0(dtype)
    require((count if to == "nc1hwc0" else batch) % groups == 0, f"{groups} groups do not divide shape")
    if to == "nc1hwc0":
        return _unary_tensors(shape, (batch, *depth, groups * ceil_div(count // groups, strip), height, width, strip))
    blocks = groups * ceil_div(count, strip) * math.prod(shape[2:])
    return _unary_tensors(shape, (blocks, ceil_div(batch // groups, NZ_ROWS), NZ_ROWS, strip))


def _in_strips(x: Any, axis: int, width: int) -> Any:
    """Pads an axis with zeros, and splits it into strips of `width` elements."""
    pads = [(0, -size % width if each == axis else 0) for each, size in enumerate(x.shape)]
    return np.pad(x, pads).reshape(*x.shape[:axis], ceil_div(x.shape[axis], width), width, *x.shape[axis + 1 :])


@operator(_trans_data_tensors)
def trans_data(x: Any, *, to: Packing, dtype: DType, groups: Size = Size(1), channels: Size | None = None) -> Any:
    """From NCHW or NCDHW to a layout of the cube unit, with each group padded on its own; or back from NC1HWC0."""
    shape = _trans_data_tensors(dtype, x.shape, to, groups, channels).outputs["y"].shape
    if to == "nchw":
        packed = x.reshape(len(x), -1, groups, x.shape[-4] // groups, x.shape[-3] * x.shape[-2], x.shape[-1])
        by_group = np.einsum("ndgcpi->ngcidp", packed).reshape(len(x), groups, packed.shape[3] * x.shape[-1], -1)
        return by_group[:, :, : shape[1] // groups].reshape(shape)
    c0, planes = default_c0(dtype), x.reshape(*x.shape[:2], -1, x.shape[-2] * x.shape[-1])
    if to == "nc1hwc0":
        grouped = planes.reshape(len(x), groups, -1, *planes.shape[2:])
        return np.einsum("ngcidp->ndgcpi", _in_strips(grouped, 2, c0)).reshape(shape)
    grouped = planes.reshape(groups, -1, *planes.shape[1:])
    return np.einsum("gnjcidp->gdcpnji", _in_strips(_in_strips(grouped, 2, c0), 1, NZ_ROWS)).reshape(shape)
