"""The layers of transformer models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.elementwise import swish
from goldenctl.frontends.operators.reductions import along_axis
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Sizes, axis_of, require, require_broadcast
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT16, FLOAT32, DType


@operator(along_axis, takes="float")
def softmax(x: Any, *, axis: int = -1, out_dtype: DType | None = None) -> Any:
    """exp(x) / sum(exp(x)) along axis."""
    weights = np.exp(x - x.max(axis, keepdims=True))
    # Across rows, kernels such as PyTorch's park the weights in the output until their sum is known.
    may_park = out_dtype is not None and out_dtype.bits == 16 and axis % x.ndim < x.ndim - 1
    parked = goldenctl.may_round(weights, out_dtype) if may_park else weights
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


def _add_rms_norm_tensors(shape: Sizes) -> Signature:
    x, gamma = _norm_tensors(shape, "gamma").inputs.values()
    outputs = {"y": Tensor(shape), "rstd": Tensor((*shape[:-1], 1), FLOAT32), "x": Tensor(shape)}
    return Signature({"x1": x, "x2": x, "gamma": gamma}, outputs)


@operator(_add_rms_norm_tensors, takes="float")
def add_rms_norm(x1: Any, x2: Any, gamma: Any, *, eps: float = 1e-6) -> Any:
    """x = x1 + x2, rstd = 1 / sqrt(mean(x * x) + eps) over the last axis, and y = x * rstd * gamma."""
    x = x1 + x2
    rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return x * rstd * gamma, in_float32(rstd), x


def in_float32(statistic: Any) -> Any:
    return statistic if statistic.format.bits >= 32 else statistic.astype(FLOAT32)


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
