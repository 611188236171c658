"""The cube unit: a matrix product, then bias, ReLU and scale, in PyPTO's order."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from goldenctl.bounds import Bounded, may_round
from goldenctl.ops.declare import operator
from goldenctl.ops.quantization import MX_BLOCK, saturated
from goldenctl.ops.signature import Signature, Tensor, labels
from goldenctl.parameters import Size, Sizes, require, require_broadcast
from goldenctl.tensors.boxes import BLOCK, Shape, ceil_div, runs
from goldenctl.tensors.dtypes import E8M0, FLOAT16, FLOAT32, HF32, INT8, INT32, UINT64, Array, DType

_TILE_AREA = 2 * BLOCK
_SIGNED_OUTPUT = 1 << 46  # Without this bit in a per-channel scale, the cube unit writes uint8 (asc-devkit).


def _tile(batch: Shape, m: int, k: int, n: int, holds_operands: bool) -> dict[str, int]:
    longest = max(8 * BLOCK // k, 32) if holds_operands else 4096
    rows = min(m, longest, max(512, _TILE_AREA // n))
    columns = min(n, longest, _TILE_AREA // rows)
    matrices = runs(batch, max(_TILE_AREA // max(m * k, k * n, m * n), 1)).tile
    return {**dict(zip(map(str, labels(len(batch))), matrices, strict=True)), "m": rows, "n": columns}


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

    def matrix(name: str, sizes: Shape, axes: tuple[str | None, ...], transposed: bool, **more: Any) -> Tensor:
        order = (1, 0, 2) if transposed else (0, 1, 2)
        own = shapes.get(name.partition("_")[0], (*leading, 0, 0))[:-2]
        require_broadcast(f"the batch of {name},", own, leading)
        shape = (*own, *(sizes[axis] for axis in order[: len(sizes)]))
        return Tensor(shape, axes=(*labels(len(own)), *(axes[axis] for axis in order[: len(sizes)])), **more)

    require(not hf32 or dtype is FLOAT32, "hf32 needs dtype float32")
    require(not mx or (dtype.is_float and dtype.bits <= 8), "mx needs an fp8 or fp4 dtype")
    inputs = {"a": matrix("a", (m, k), ("m", None), transpose_a), "b": matrix("b", (k, n), (None, "n"), transpose_b)}
    if mx:
        pairs, kind = ceil_div(k, 2 * MX_BLOCK), {"dtype": E8M0, "source": {"uniform": (0.25, 4)}}
        inputs["a_scale"] = matrix("a_scale", (m, pairs, 2), ("m", None, None), transpose_a, **kind)
        inputs["b_scale"] = matrix("b_scale", (pairs, n, 2), (None, "n", None), transpose_b, **kind)
    if bias:
        inputs["bias"] = Tensor((n,), accumulate if dtype.is_float else INT32, axes=("n",))
    if scale == "per_channel":
        flags = _SIGNED_OUTPUT if out_dtype is INT8 else 0
        inputs["scale"] = Tensor((n,), UINT64, {"uniform": (0.25, 2)}, axes=("n",), bits_of=FLOAT32, flags=flags)
    usual = FLOAT32 if mx else dtype if dtype.is_float else INT32 if scale is None else FLOAT16
    c = Tensor((*leading, m, n), out_dtype or usual, axes=(*labels(len(leading)), "m", "n"))
    return Signature(inputs, {"c": c}, _tile(leading, m, k, n, hf32 or mx))


def _infer(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    a, b = shapes.get("a", ()), shapes.get("b", ())
    require(len(a) >= 2 and len(b) >= 2, "a and b must each have at least two axes")
    m, k = a[:-3:-1] if given.get("transpose_a") else a[-2:]
    n = b[-2] if given.get("transpose_b") else b[-1]
    found = {"m": m, "k": k, "n": n, "batch": np.broadcast_shapes(a[:-2], b[:-2])}
    scale = {"scale": "per_channel"} if "scale" in shapes else {}
    return {**found, **scale, "bias": "bias" in shapes, "mx": "a_scale" in shapes}


def _block_scaled(rows: Any, scales: Any) -> Bounded:
    """Rows times their MX scales, given as [..., rows, pairs, 2]. Powers of two lose nothing."""
    factors = np.repeat(scales.value.reshape(*scales.shape[:-2], -1), MX_BLOCK, -1)
    return Bounded(rows.value * factors[..., : rows.shape[-1]], stored=FLOAT32)


def cube_scale(scale: Array) -> Array:
    """The 19 bits that the cube unit keeps of a scale, given as floats or as the bits of float32."""
    bits = scale.astype(np.float32).view(np.uint32) if scale.dtype.kind == "f" else scale.astype(np.uint32)
    return (bits & np.uint32(0xFFFFE000)).view(np.float32).astype(np.float64)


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
        a, b = (may_round(x.astype(HF32), HF32) for x in (a, b))
        a.stored = b.stored = HF32
    c = a @ b
    if bias is not None:
        c = c + bias
    if relu:
        c = np.maximum(c, 0)
    if scale is not None:
        c = c * cube_scale(scale.value if isinstance(scale, Bounded) else np.asarray(scale))
    return saturated(c, out_dtype) if c.is_float and not out_dtype.is_float else c
