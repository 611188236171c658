"""Mixtures of experts, with the conventions of CANN's MoeGatingTopK and GroupedMatmul."""

import itertools
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.layers import softmax
from goldenctl.frontends.operators.matmul import cube_result
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Length, Size, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, DType

GroupList = Literal["cumulative", "counts"]
GroupScore = Literal["max", "top2"]
_SCALES = {"uniform": (0.01, 0.1)}


def _gating_tensors(
    tokens: Length,
    experts: Size,
    k: Size,
    bias: bool = False,
    groups: Size = Size(1),
    k_groups: Size | None = None,
    group_score: GroupScore = "max",
) -> Signature:
    require(experts % groups == 0, f"groups = {groups} does not divide experts = {experts}")
    require((k_groups or groups) <= groups, f"k_groups = {k_groups} is more than groups = {groups}")
    offered = (k_groups or groups) * experts // groups
    require(k <= offered, f"k = {k} is more than the {offered} experts in the chosen groups")
    require(group_score == "max" or experts >= 2 * groups, 'group_score = "top2" needs two experts in each group')
    inputs = {"x": Tensor((tokens, experts), source={"normal": (0, 1)})}
    if bias:
        inputs["bias"] = Tensor((experts,), source={"uniform": (-0.125, 0.125)})
    return Signature(inputs, {"weights": Tensor((tokens, k)), "indices": Tensor((tokens, k), INT32)})


def _infer_gating(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    require(len(shapes.get("x", ())) == 2, "x must be [tokens, experts]")
    return {"tokens": shapes["x"][0], "experts": shapes["x"][1], "bias": "bias" in shapes}


def _in_best_groups(scores: Any, groups: int, k_groups: int, group_score: GroupScore) -> Any:
    grouped = scores.reshape(len(scores), groups, scores.shape[1] // groups)
    of_groups = grouped.max(-1) if group_score == "max" else goldenctl.top_k(grouped, 2)[0].sum(-1)
    chosen = goldenctl.top_k(of_groups, k_groups)[1]
    is_chosen = (chosen[..., None] == np.arange(groups)).any(1)
    return np.where(is_chosen[..., None], grouped, -np.inf).reshape(scores.shape)


# Routers work in float32. In 16 bits, most tokens would have a near tie.
@operator(_gating_tensors, name="moe_gating moe_gating_top_k", takes="float", compute="float32", infer=_infer_gating)
def moe_gating(
    x: Any,
    bias: Any = None,
    *,
    k: int,
    norm: Literal["softmax", "sigmoid"] = "softmax",
    groups: int = 1,
    k_groups: Size | None = None,
    group_score: GroupScore = "max",
    renormalize: bool | None = None,
    scale: float = 1.0,
    eps: float = 1e-20,
    sorted: bool = True,
) -> Any:
    """The k best experts for each token and their weights. The bias takes part only in the choice."""
    scores = softmax(x) if norm == "softmax" else goldenctl.sigmoid(x)
    ranked = scores if bias is None else scores + bias
    if k_groups and k_groups < groups:
        ranked = _in_best_groups(ranked, groups, k_groups, group_score)
    weights, indices = goldenctl.top_k(ranked, k, sorted=sorted)
    if bias is not None:
        weights = np.take_along_axis(scores, indices, -1)
    if renormalize or (renormalize is None and norm == "sigmoid"):
        weights = weights / (weights.sum(-1, keepdims=True) + eps)
    return weights if scale == 1 else weights * scale, indices


def _grouped_tensors(
    dtype: DType,
    out_dtype: DType | None,
    m: Length,
    k: Size,
    n: Size,
    groups: Size,
    group_list_type: GroupList = "cumulative",
    transpose_weight: bool = False,
    bias: bool = False,
    scale: bool = False,
    per_token_scale: bool = False,
) -> Signature:
    inputs = {
        "x": Tensor((m, k)),
        "weight": Tensor((groups, n, k) if transpose_weight else (groups, k, n)),
        "group_list": Tensor((groups,), INT64, {group_list_type: m - m // 8}),
    }
    if bias:
        of_floats = FLOAT16 if dtype is FLOAT16 else FLOAT32
        inputs["bias"] = Tensor((groups, n), of_floats if dtype.is_float else INT32)
    if scale:
        inputs["scale"] = Tensor((groups, n), BFLOAT16 if out_dtype is BFLOAT16 else FLOAT32, _SCALES)
    if per_token_scale:
        inputs["per_token_scale"] = Tensor((m,), FLOAT32, _SCALES)
    is_scaled = scale or per_token_scale
    require(not (is_scaled and out_dtype and not out_dtype.is_float), "out_dtype must be a float if there is a scale")
    if dtype.is_float:
        usual = dtype if dtype.bits > 8 else FLOAT16
    else:
        usual = FLOAT16 if is_scaled else INT32
    return Signature(inputs, {"y": cube_result((m, n), out_dtype or usual)})


def _infer_grouped(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    x, weight = shapes.get("x", ()), shapes.get("weight", ())
    require(len(x) == 2 and len(weight) == 3, "x must be [m, k], and weight [groups, k, n]")
    sizes = {"m": x[0], "k": x[1], "groups": weight[0], "n": weight[1 if given.get("transpose_weight") else 2]}
    return {**sizes, **{name: name in shapes for name in ("bias", "scale", "per_token_scale")}}


def _group_ends(group_list: Any, kind: GroupList, rows: int) -> list[int]:
    require(group_list.format.kind == "int", "group_list must have an integer dtype")
    ends = group_list.tolist() if kind == "cumulative" else list(itertools.accumulate(group_list.tolist()))
    is_rising = all(start <= end for start, end in itertools.pairwise([0, *ends]))
    doubt = f"is group_list_type = {kind!r} right?"
    require(is_rising, f"group_list gives a group fewer than 0 rows; {doubt}")
    require(ends[-1] <= rows, f"group_list covers {ends[-1]} rows, and x has {rows}; {doubt}")
    return ends


@operator(_grouped_tensors, infer=_infer_grouped)
def grouped_matmul(
    x: Any,
    weight: Any,
    group_list: Any,
    bias: Any = None,
    scale: Any = None,
    per_token_scale: Any = None,
    *,
    group_list_type: GroupList = "cumulative",
    transpose_weight: bool = False,
) -> Any:
    """Each group of rows of x times its own weight, with bias and scales. Rows past the last group are ignored."""
    # The cube unit cannot add a float bias to integer sums, so CANN adds it after the scales.
    is_bias_last = bias is not None and bias.format.is_float and not x.format.is_float
    ends, pieces = _group_ends(group_list, group_list_type, len(x)), []
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        y = x[start:end] @ (weight[group].T if transpose_weight else weight[group])
        if bias is not None and not is_bias_last:
            y = y + bias[group]
        if scale is not None:
            y = y * scale[group]
        if per_token_scale is not None:
            y = y * per_token_scale[start:end, None]
        if is_bias_last:
            y = y + bias[group]
        pieces.append(y)
    if ends[-1] < len(x):
        pieces.append(goldenctl.ignored(np.zeros_like(y, shape=(len(x) - ends[-1], y.shape[1])), True))
    return np.concatenate(pieces)
