"""Casts and quantization."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Sizes, axis_of, require, require_broadcast
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.dtypes import E1M2, E2M1, E4M3, E5M2, E8M0, FLOAT32, INT8, INT32, DType
from goldenctl.tensors.rounding import Mode

MX_BLOCK = 32
_ANY_USUAL_SCALE = 6.0  # six deviations, of which a scale of 1 uses one


def saturated(x: Any, dtype: DType) -> Any:
    return np.clip(x if dtype.is_float else np.rint(x), np.float64(dtype.min), np.float64(dtype.max))


def _cast_tensors(
    dtype: DType, out_dtype: DType | None, shape: Sizes, mode: Mode | None = None, saturate: bool = False
) -> Signature:
    """Gives a cast's tensors, with default inputs that exercise its rounding, its ties and its saturation."""
    target = out_dtype or dtype
    source: dict[str, Any] | None = None
    if target.kind == "bool":
        source = {"integers": (0, 1)}
    elif saturate and target.max < dtype.max:
        source = {"uniform": (target.min - target.max / 4, target.max * 1.25)}
    elif not target.is_float or not dtype.is_float or target.bits == 4:
        top = 100 if dtype.is_float else 30_000  # Large integers are the ones that need rounding.
        source = {"uniform": (max(-top, target.min), min(top, target.max))}
    elif target.min > 0:
        source = {"uniform": (0.125, 4)}
    has_ties = mode in ("rint", "round") and dtype.is_float and target.kind != "bool" and not target.holds(dtype)
    x = Tensor(shape, source=source, ties_of=target if has_ties else None)
    return Signature({"x": x}, {"y": Tensor(shape)})


def _quantized_dtype(out_dtype: DType | None) -> DType:
    require((out_dtype or INT8).bits <= 32, "out_dtype must have 32 bits or fewer")
    return out_dtype or INT8


@operator(_cast_tensors)
def cast(x: Any, *, out_dtype: DType, mode: Mode | None = None, saturate: bool = False) -> Any:
    """x in out_dtype. With no mode, floats are truncated to integers, and all else is rounded to nearest."""
    return goldenctl.cast(x, out_dtype, mode, saturate)


def _affine_inputs(
    shapes: Mapping[str, Shape], shape: Shape, axis: int | None, zero_point: bool, scales: tuple[float, float]
) -> dict[str, Tensor]:
    """Gives the inputs x, scale and zero_point. With no axis, a scale may have any shape that broadcasts."""
    own: dict[str, Shape] = {}
    for name in ("scale", "zero_point"):
        own[name] = shapes.get(name, own.get("scale", ())) if axis is None else (shape[axis_of(axis, len(shape))],)
        require_broadcast(f"the shape of {name},", own[name] if axis is None else (), shape)
    offset = {"zero_point": Tensor(own["zero_point"], INT32)} if zero_point else {}
    return {"x": Tensor(shape), "scale": Tensor(own["scale"], FLOAT32, {"uniform": scales}), **offset}


def _quantize_tensors(
    out_dtype: DType | None,
    shapes: Mapping[str, Shape],
    shape: Sizes,
    axis: int | None = None,
    zero_point: bool = False,
    multiply: bool = False,
) -> Signature:
    target = _quantized_dtype(out_dtype)
    steps = min(target.max, 1024)  # Some default inputs then saturate.
    usual = steps if multiply else 1 / steps
    inputs = _affine_inputs(shapes, shape, axis, zero_point, (usual * 0.75, usual * 1.25))
    return Signature(inputs, {"y": Tensor(shape, dtype=target)})


def _dequantize_tensors(
    out_dtype: DType | None,
    shapes: Mapping[str, Shape],
    shape: Sizes,
    axis: int | None = None,
    zero_point: bool = False,
) -> Signature:
    inputs = _affine_inputs(shapes, shape, axis, zero_point, (0.01, 0.1))
    return Signature(inputs, {"y": Tensor(shape, dtype=out_dtype or FLOAT32)})


def _infer_affine(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    per_channel = {"axis": -1} if len(shapes.get("scale", ())) == 1 and shapes["scale"] != (1,) else {}
    return {"shape": shapes.get("x", ()), "zero_point": "zero_point" in shapes, **per_channel}


def _along_axis(channels: Any, x: Any, axis: int | None) -> Any:
    return channels if axis is None else channels.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@operator(_quantize_tensors, takes="float", infer=_infer_affine)
def quantize(
    x: Any, scale: Any, zero_point: Any = None, *, out_dtype: DType, axis: int | None = None, multiply: bool = False
) -> Any:
    """round(x / scale) + zero_point, saturated; per tensor, or per channel along axis."""
    steps = x * _along_axis(scale, x, axis) if multiply else x / _along_axis(scale, x, axis)
    return saturated(steps if zero_point is None else steps + _along_axis(zero_point, x, axis), out_dtype)


@operator(_dequantize_tensors, default_dtype="int8", infer=_infer_affine)
def dequantize(x: Any, scale: Any, zero_point: Any = None, *, axis: int | None = None) -> Any:
    """(x - zero_point) * scale; per tensor, or per channel along axis."""
    return (x if zero_point is None else x - _along_axis(zero_point, x, axis)) * _along_axis(scale, x, axis)


def _dynamic_tensors(out_dtype: DType | None, shape: Sizes) -> Signature:
    axis_of(-1, len(shape))
    scale = Tensor(shape[:-1], FLOAT32)
    return Signature({"x": Tensor(shape)}, {"y": Tensor(shape, dtype=_quantized_dtype(out_dtype)), "scale": scale})


@operator(_dynamic_tensors, name="dynamic_quantize dynamic_quant", takes="float")
def dynamic_quantize(x: Any, *, out_dtype: DType) -> Any:
    """Each row divided by scale = its largest magnitude / out_dtype's largest value."""
    from goldenctl.frontends.numpy.extras import anywhere_up_to  # Listing the operators does not load the graph.

    largest = np.abs(x).max(-1, keepdims=True)
    scale = largest / np.float32(out_dtype.max)
    # Any scale turns zeros back into zeros. Kernels put a floor under it, or make it 1.
    stored = np.where(largest == 0, anywhere_up_to(_ANY_USUAL_SCALE, FLOAT32), scale)
    return saturated(np.where(largest == 0, 0.0, x / scale), out_dtype), stored[..., 0]


def _mx_tensors(out_dtype: DType | None, shape: Sizes, axis: int = -1) -> Signature:
    axis, target = axis_of(axis, len(shape)), out_dtype or E4M3
    require(target in (E4M3, E5M2, E2M1, E1M2), "out_dtype must be one of the floats e4m3, e5m2, e2m1 and e1m2")
    pairs = (*shape[:axis], ceil_div(shape[axis], 2 * MX_BLOCK), *shape[axis + 1 :], 2)
    scale = Tensor(pairs, E8M0)
    return Signature({"x": Tensor(shape)}, {"y": Tensor(shape, dtype=target), "scale": scale})


def _shared_exponents(largest: Any, out_dtype: DType, scale_mode: Literal["floor", "ceil"]) -> Any:
    (fraction, exponent), (top_fraction, top_exponent) = np.frexp(largest), math.frexp(out_dtype.max)
    exponent = exponent - top_exponent
    if scale_mode == "ceil":
        exponent = exponent + (fraction > top_fraction)
    # An infinity counts as the first power of two beyond float32.
    of_infinity = -E8M0.emin if scale_mode == "ceil" else math.frexp(FLOAT32.beyond)[1] - top_exponent
    exponent = np.where(largest == np.inf, of_infinity, exponent)
    return np.where(largest > 0, exponent, E8M0.emin).clip(E8M0.emin, -E8M0.emin)


@operator(_mx_tensors, name="mx_quantize dynamic_mx_quant", takes="float")
def mx_quantize(
    x: Any,
    *,
    out_dtype: DType,
    axis: int = -1,
    mode: Mode = "rint",
    scale_mode: Literal["floor", "ceil"] = "floor",
    saturate: bool = False,
) -> Any:
    """Blocks of 32 along axis, each divided by a shared power of two."""
    rows, axis = np.moveaxis(x, axis, -1).astype("float64"), axis % x.ndim
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -rows.shape[-1] % (2 * MX_BLOCK))]
    blocks = np.pad(rows, padding).reshape(*rows.shape[:-1], -1, MX_BLOCK)
    largest = np.abs(blocks).max(-1)
    exponent = _shared_exponents(largest, out_dtype, scale_mode)
    is_lost = np.isnan(largest) if saturate else ~np.isfinite(largest)
    scale = np.where(is_lost, np.nan, np.ldexp(1.0, exponent))
    elements = goldenctl.cast(np.ldexp(blocks, -exponent[..., None]), out_dtype, mode, saturate=True)
    lost = 0.0
    if saturate:
        lost = out_dtype.max if out_dtype.nan is None else np.nan
    elements = np.where(is_lost[..., None], lost, elements).reshape(*rows.shape[:-1], -1)
    y = np.moveaxis(elements[..., : rows.shape[-1]], -1, axis)
    return y, np.moveaxis(scale.reshape(*rows.shape[:-1], -1, 2), -2, axis)
