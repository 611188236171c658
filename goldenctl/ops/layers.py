"""The layers of transformer models."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.ops.declare import operator
from goldenctl.ops.elementwise import swish
from goldenctl.ops.reductions import along_axis
from goldenctl.ops.signature import Signature, Tensor
from goldenctl.parameters import Size, Sizes, axis_of, require, require_broadcast
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT16, DType


@operator(along_axis, takes="float")
def softmax(x: Any, *, axis: int = -1, out_dtype: DType | None = None) -> Any:
    """exp(x) / sum(exp(x)) along axis."""
    weights = np.exp(x - x.max(axis, keepdims=True))
    # Across rows, kernels such as PyTorch's park the weights in the output until their sum is known.
    parked = (
        goldenctl.may_round(weights, out_dtype)
        if out_dtype and out_dtype.bits == 16 and axis % x.ndim < x.ndim - 1
        else weights
    )
    return parked / weights.sum(axis, keepdims=True)


def _norm_tensors(shape: Shape, *weights: str) -> Signature:
    axis_of(-1, len(shape))
    x = Tensor(shape, source={"uniform": (-0.25, 0.25)})  # small enough for a wrong eps to show
    return Signature({"x": x, **dict.fromkeys(weights, Tensor(shape[-1:]))}, {"y": Tensor(shape)})


def _rms_norm_tensors(shape: Sizes) -> Signature:
    return _norm_tensors(shape, "gamma")


def _layer_norm_tensors(shape: Sizes) -> Signature:
    return _norm_tensors(shape, "gamma", "beta")


@operator(_rms_norm_tensors, takes="float")
def rms_norm(x: Any, gamma: Any, *, eps: float = 1e-6) -> Any:
    """x / sqrt(mean(x * x) + eps) * gamma, over the last axis."""
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma


@operator(_layer_norm_tensors, takes="float")
def layer_norm(x: Any, gamma: Any, beta: Any, *, eps: float = 1e-5) -> Any:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, over the last axis."""
    return rms_norm(x - x.mean(-1, keepdims=True), gamma, eps=eps) + beta


def _rotary_tensors(shapes: Mapping[str, Shape], shape: Sizes) -> Signature:
    require(len(shape) >= 2 and shape[-1] % 2 == 0, "shape must end in [positions, an even width]")
    own = {name: shapes.get(name, shape[-2:]) for name in ("cos", "sin")}
    for name, table in own.items():
        require_broadcast(f"the shape of {name},", table, shape)
    inputs = {name: Tensor(sizes) for name, sizes in {"x": shape, **own}.items()}
    return Signature(inputs, {"y": inputs["x"]})


@operator(_rotary_tensors, name="rotary_embedding rope", takes="float")
def rotary_embedding(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Any:
    """x * cos + rotated(x) * sin, pairing the two halves of the last axis, or neighbours if interleaved."""
    if interleaved:
        rotated = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    else:
        rotated = np.concatenate([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)
    return x * cos + rotated * sin


def _swiglu_tensors(shape: Sizes) -> Signature:
    axis_of(-1, len(shape))
    require(shape[-1] % 2 == 0, "the last axis of shape must be even")
    return Signature({"x": Tensor(shape)}, {"y": Tensor((*shape[:-1], shape[-1] // 2))})


@operator(_swiglu_tensors, takes="float")
def swiglu(x: Any) -> Any:
    """silu(first half of the last axis) * second half."""
    half = x.shape[-1] // 2
    return swish(x[..., :half]) * x[..., half:]


def _attention_tensors(
    batch: Size, heads: Size, q_len: Size, head_dim: Size, kv_heads: Size | None = None, kv_len: Size | None = None
) -> Signature:
    kv_heads, kv_len = kv_heads or heads, kv_len or q_len
    require(heads % kv_heads == 0, f"heads = {heads} is not a multiple of kv_heads = {kv_heads}")
    q, kv = Tensor((batch, heads, q_len, head_dim)), Tensor((batch, kv_heads, kv_len, head_dim))
    return Signature({"q": q, "k": kv, "v": kv}, {"out": q})


def _infer_attention(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    q, k = shapes.get("q", ()), shapes.get("k", ())
    require(len(q) == len(k) == 4, "q, k and v must be [batch, heads, length, head_dim]")
    return {"batch": q[0], "heads": q[1], "q_len": q[2], "head_dim": q[3], "kv_heads": k[1], "kv_len": k[2]}


@operator(_attention_tensors, takes="float", infer=_infer_attention)
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    align: Literal["top_left", "bottom_right"] = "top_left",
    scale: float | None = None,
) -> Any:
    """softmax(q @ k.T * scale) @ v, with grouped heads; scale is 1 / sqrt(head_dim) by default."""
    (batch, kv_heads, kv_len, _), q_len = k.shape, q.shape[2]
    grouped = q.reshape(batch, kv_heads, q.shape[1] // kv_heads, *q.shape[2:])
    scores = (grouped @ k[:, :, None].mT) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    # Kernels differ on whether a masked NaN or infinity spreads, and on rows with no finite score.
    is_spoilt = ~np.isfinite(scores).all(-1, keepdims=True)
    lead = kv_len - q_len if causal and align == "bottom_right" else 0
    if causal:
        scores = np.where(np.arange(kv_len, like=q) <= np.arange(q_len, like=q)[:, None] + lead, scores, -np.inf)
    out = goldenctl.unjudged(goldenctl.may_round(softmax(scores), v.format), is_spoilt) @ v[:, :, None]
    out = goldenctl.unjudged(out, ~np.isfinite(out))
    if lead < 0:  # The first rows have no key.
        out = np.where(np.arange(q_len, like=q)[:, None] + lead >= 0, out, 0)
    return out.reshape(q.shape)


@operator(
    inputs={**dict.fromkeys(("cmp_atten", "sel_atten", "win_atten"), "b s1 n d"), "gating_score": "b s1 n 3"},
    outputs={"attention_out": Tensor("b s1 n d", file="attention_out.bin")},
    takes="float",
)
def gated_attention(cmp_atten: Any, sel_atten: Any, win_atten: Any, gating_score: Any) -> Any:
    """Three attention branches, weighted by the last axis of gating_score and summed."""
    g = gating_score
    return g[..., 0:1] * cmp_atten + g[..., 1:2] * sel_atten + g[..., 2:3] * win_atten


_WEIGHT = Tensor("hidden intermediate", FLOAT16, {"uniform": (-0.1, 0.1)})


@operator(
    inputs={
        "hidden_states": Tensor("tokens hidden", source={"uniform": (0.01, 0.02)}),
        **dict.fromkeys(("ffnWeight1", "ffnWeight2", "ffnWeight3"), _WEIGHT),
    },
    outputs={"final_out": Tensor("tokens hidden", file="final_out.bin")},
    takes="float",
)
def swiglu_mlp(hidden_states: Any, ffnWeight1: Any, ffnWeight2: Any, ffnWeight3: Any) -> Any:
    """(silu(x @ W1) * (x @ W2)) @ W3.T, with x and the product cast to the weights' dtype."""
    operand: DType = ffnWeight1.format
    x = hidden_states.astype(operand)
    gate, up = x @ ffnWeight1, x @ ffnWeight2
    return (gate / (1 + np.exp(-gate)) * up).astype(operand) @ ffnWeight3.T
