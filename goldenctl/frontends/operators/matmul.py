"""The cube unit: a matrix product, then bias, ReLU and scale, in PyPTO's order."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.quantization import MX_BLOCK, saturated
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Size, Sizes, require, require_broadcast
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.dtypes import E8M0, FLOAT16, FLOAT32, HF32, INT8, INT32, UINT64, DType
from goldenctl.tensors.layouts import Layout

_SIGNED_OUTPUT = 1 << 46  # Without this bit in a per-channel scale, the cube unit writes uint8 (asc-devkit).
_KEPT_OF_SCALE = 0xFFFFE000  # the sign, the exponent and 10 bits of the fraction
_ACCUMULATOR_C0 = (
    16  # The cube unit can split these strips into two of 32 bytes only for float32 (asc-devkit, Fixpipe).
)


def cube_result(shape: Shape, dtype: DType, layout: Layout = "nd") -> Tensor:
    """Describes an output that the cube unit writes. In int32, it keeps the strips of the accumulator."""
    return Tensor(shape, dtype, layout=layout, c0=_ACCUMULATOR_C0 if dtype is INT32 else None)


def _tensors(
    dtype: DType,
    out_dtype: DType | None,
    accumulate: DType,
    shapes: Mapping[str, Shape],
    m: Size,
    k: Size,
    n: Size,
    transpose_a: bool = False,
    transpose_b: bool = False,
    batch: Size | Sizes = (),
    bias: bool = False,
    scale: float | Literal["per_channel"] | None = None,
    hf32: bool = False,
    mx: bool = False,
) -> Signature:
    leading = batch if isinstance(batch, tuple) else (batch,)

    def matrix(name: str, sizes: Shape, transposed: bool, **more: Any) -> Tensor:
        own = shapes.get(name.partition("_")[0], (*leading, 0, 0))[:-2]
        require_broadcast(f"the batch of {name},", own, leading)
        return Tensor((*own, *(sizes[1::-1] if transposed else sizes[:2]), *sizes[2:]), **more)

    require(not hf32 or dtype is FLOAT32, "hf32 needs dtype float32")
    require(not mx or (dtype.is_float and dtype.bits <= 8), "mx needs an fp8 or fp4 dtype")
    inputs = {"a": matrix("a", (m, k), transpose_a), "b": matrix("b", (k, n), transpose_b)}
    if mx:
        pairs, kind = ceil_div(k, 2 * MX_BLOCK), {"dtype": E8M0, "source": {"uniform": (0.25, 4)}}
        inputs["a_scale"] = matrix("a_scale", (m, pairs, 2), transpose_a, **kind)
        inputs["b_scale"] = matrix("b_scale", (pairs, n, 2), transpose_b, **kind)
    if bias:
        inputs["bias"] = Tensor((n,), accumulate if dtype.is_float else INT32)
    if scale == "per_channel":
        flags = _SIGNED_OUTPUT if out_dtype is INT8 else 0
        inputs["scale"] = Tensor((n,), UINT64, {"uniform": (0.25, 2)}, bits_of=FLOAT32, flags=flags)
    if dtype.is_float:
        usual = FLOAT32 if mx else dtype
    else:
        usual = INT32 if scale is None else FLOAT16
    return Signature(inputs, {"c": cube_result((*leading, m, n), out_dtype or usual)})


def _infer(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    a, b = shapes.get("a", ()), shapes.get("b", ())
    require(len(a) >= 2 and len(b) >= 2, "a and b must each have at least two axes")
    m, k = (a[-1], a[-2]) if given.get("transpose_a") else a[-2:]
    n = b[-2] if given.get("transpose_b") else b[-1]
    found = {"m": m, "k": k, "n": n, "batch": np.broadcast_shapes(a[:-2], b[:-2])}
    scale = {"scale": "per_channel"} if "scale" in shapes else {}
    return {**found, **scale, "bias": "bias" in shapes, "mx": "a_scale" in shapes}


def _block_scaled(rows: Any, scales: Any) -> Any:
    """Multiplies rows by their MX scales, given as [..., rows, pairs, 2]. A product with a power of two is exact."""
    factors = np.repeat(scales.reshape(*scales.shape[:-2], -1), MX_BLOCK, -1)
    return rows * factors[..., : rows.shape[-1]]


def _cube_scale(scale: Any) -> Any:
    """Gives the 19 bits that the cube unit keeps of a scale, which comes as floats or as the bits of float32."""
    bits = scale.astype(np.uint32) if scale.dtype.kind in "iu" else scale.astype(np.float32).view(np.uint32)
    return (bits & np.uint32(_KEPT_OF_SCALE)).view(np.float32)


@operator(_tensors, infer=_infer)
def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
    *,
    out_dtype: DType,
    transpose_a: bool = False,
    transpose_b: bool = False,
    relu: bool = False,
    scale: Any = None,
    hf32: bool = False,
) -> Any:
    """a @ b, then bias, ReLU and scale. With batch, HF32 or MX operands if asked."""
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    if a_scale is not None:
        a = _block_scaled(a, a_scale.swapaxes(-3, -2) if transpose_a else a_scale)
        b = _block_scaled(b.mT, b_scale if transpose_b else b_scale.swapaxes(-3, -2)).mT
    if hf32:
        # Devices differ in how many bits they keep, and in how they round.
        a, b = (goldenctl.may_round(x.astype(HF32), HF32) for x in (a, b))
    c = a @ b
    if not c.format.is_float and (out_dtype.bits > 32 or out_dtype.is_float or scale is not None) and a.format.bits > 8:
        c = a.astype("int64") @ b.astype("int64")  # Sums that are not stored in int32 do not wrap in it.
    if bias is not None:
        c = c + bias
    if relu:
        c = np.maximum(c, 0)
    if scale is not None:
        c = c * _cube_scale(np.asarray(scale) if isinstance(scale, float) else scale)
    return saturated(c, out_dtype) if c.format.is_float and not out_dtype.is_float else c


def _chain_tensors(
    dtype: DType,
    out_dtype: DType | None,
    m: Size,
    k: Size,
    n: Size,
    p: Size,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_w: bool = False,
    w_first: bool = False,
    scale: float | Literal["per_channel"] | None = None,
) -> Signature:
    first = _tensors(dtype, None, FLOAT32, {}, m, k, n, transpose_a, transpose_b, scale=scale)
    sizes = (p, m) if w_first else (n, p)
    inner = dtype if dtype.is_float else FLOAT16
    inputs = {**first.inputs, "w": Tensor(sizes[::-1] if transpose_w else sizes, inner)}
    return Signature(inputs, {"c": cube_result((p, n) if w_first else (m, p), out_dtype or inner)})


def _infer_chain(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    require(len(shapes.get("w", ())) == 2, "w must be a matrix")
    rows, columns = shapes["w"][::-1] if given.get("transpose_w") else shapes["w"]
    return {**_infer(shapes, given), "p": rows if given.get("w_first") else columns}


@operator(_chain_tensors, infer=_infer_chain)
def matmul_chain(
    a: Any,
    b: Any,
    w: Any,
    *,
    out_dtype: DType,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_w: bool = False,
    w_first: bool = False,
    relu: bool = False,
    scale: Any = None,
) -> Any:
    """t @ w, or w @ t with w_first. Here t is a @ b after ReLU and scale, in the dtype of w."""
    inner = matmul(a, b, out_dtype=w.format, transpose_a=transpose_a, transpose_b=transpose_b, relu=relu, scale=scale)
    inner, w = inner.astype(w.format), w.T if transpose_w else w
    return matmul(*((w, inner) if w_first else (inner, w)), out_dtype=out_dtype)
