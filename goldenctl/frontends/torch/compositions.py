"""Writes in PyTorch the operators that PyTorch does not decompose, or not into steps that have rules."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from goldenctl.frontends.numpy import unjudged
from goldenctl.frontends.registries import COMPOSITIONS, composition
from goldenctl.frontends.torch.indexing import scatter
from goldenctl.frontends.torch.tensor import RecordedTensor


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1)


def _scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = q @ _repeat_heads(k, q.shape[1]).mT * scale
    if is_causal:
        scores = scores.masked_fill(torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None], -math.inf)
    return scores if mask is None else scores + mask


def _softmax_or_zeros(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Gives the attention weights. A row with no key gets zeros."""
    weights = scores.softmax(-1)
    return weights if mask is None else weights.masked_fill((scores == -math.inf).all(-1, keepdim=True), 0)


@composition("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    scores = _scores(q, k, is_causal, attn_mask, q.shape[-1] ** -0.5 if scale is None else scale)
    out = torch.empty_like(q).copy_(_softmax_or_zeros(scores, attn_mask) @ _repeat_heads(v, q.shape[1]))
    log_sum = scores.logsumexp(-1)
    if attn_mask is None:
        return out, log_sum
    return out, unjudged(log_sum, (scores == -math.inf).all(-1))  # With no key, kernels give 0 or either infinity.


@composition("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, *others: Any, attn_mask: Any = None, scale: Any = None
) -> tuple[Tensor, ...]:
    (_, _, is_causal), heads = others, q.shape[1]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    weights = _softmax_or_zeros(_scores(q, k, is_causal, attn_mask, scale), attn_mask)
    of_scores = weights * (grad @ _repeat_heads(v, heads).mT - (grad * out).sum(-1, keepdim=True)) * scale
    of_k, of_v = (each.unflatten(1, (k.shape[1], -1)).sum(2) for each in (of_scores.mT @ q, weights.mT @ grad))
    return of_scores @ _repeat_heads(k, heads), of_k, of_v


def _written_through(view: Any, x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result = x.clone()
    view(result, *args, **kwargs).copy_(source)
    return result


@composition("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if not include_self:
        is_extreme = reduce in ("amax", "amin")
        x = x.scatter(dim, index, source if is_extreme else int(reduce == "prod"))
    how = "sum" if reduce == "mean" else reduce
    total = RecordedTensor.holding(scatter(None, x.node, dim, index.node, source.node, how)).view(x.shape)
    if reduce != "mean":
        return total
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(source)).clamp_min(1)
    return total.div(counts, rounding_mode=None if x.is_floating_point() else "floor")


@composition("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    chosen = (each.narrow(dim, k - 1, 1) if x.ndim else each for each in x.sort(dim))
    return tuple(each if keepdim else each.squeeze(dim) for each in chosen)


@composition("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Takes the lower middle element. A NaN, which sorts last, wins."""
    if dim is None:
        return median(x.flatten(), 0)[0]
    count = x.shape[dim] if x.ndim else 1
    middle, last = (kthvalue(x, k, dim, keepdim) for k in ((count + 1) // 2, count))
    return tuple(torch.where(last[0].isnan(), *pair) for pair in zip(last, middle, strict=True))


@composition("_scaled_mm")
def scaled_mm(a: Tensor, b: Tensor, of_a: Tensor, of_b: Tensor, *others: Any) -> Any:
    """Multiplies matrices that have a scale for each tensor, or for each row and column."""
    bias, of_result, dtype = (*others, None, None, None)[:3]
    if of_a.numel() not in (1, len(a)) or of_b.numel() not in (1, b.shape[1]) or of_result is not None:
        return NotImplemented
    product = a.float() @ b.float() * of_a.reshape(-1, 1) * of_b.reshape(1, -1)
    return (product if bias is None else product + bias).to(dtype or a.dtype)


@composition("_grouped_mm")
def grouped_mm(a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Tensor | None = None, *_: Any) -> Any:
    """Multiplies groups of rows by their own matrices. Rows past the last group are never written."""
    if ends is None or bias is not None or (a.ndim, b.ndim) != (2, 3):
        return NotImplemented
    stops = ends.tolist()
    products = [a[start:stop] @ matrix for start, stop, matrix in zip([0, *stops], stops, b, strict=False)]
    return torch.cat([*products, a.new_empty(len(a) - stops[-1], b.shape[-1])])


@composition("logsumexp")
def logsumexp(x: Tensor, dims: list[int], keepdim: bool = False) -> Any:
    """Subtracts the maximum in such a way that the graph shows it to cancel."""
    if not (x.numel() and x.is_floating_point()):
        return NotImplemented
    top = x.amax(dims, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    result = (x - top).exp().sum(dims, keepdim=True).log() + top
    return result if keepdim else result.squeeze(dims or list(range(x.ndim)))


@composition("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_put((mask.flatten(),), source.flatten()[: int(mask.sum())]).view(x.shape)


@composition("addbmm")
def addbmm(start: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(start, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@composition("native_dropout")
def dropout(x: Tensor, share: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    """Draws the mask as PyTorch's kernel does, so that a seed gives the same one."""
    if is_training is False or not x.numel():
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - share)
    return x * is_kept * (1 / (1 - share) if share < 1 else 0), is_kept


@composition("normal")
def normal(mean: Any, std: Any = 1, *size: Any, generator: Any = None, **_: Any) -> Any:
    """Scales and shifts a standard draw, which keeps the errors of a computed mean or deviation."""
    if size:
        return NotImplemented
    like = torch.broadcast_tensors(*(each for each in (mean, std) if isinstance(each, Tensor)))[0]
    return torch.empty(like.shape, dtype=like.dtype).normal_(generator=generator) * std + mean


@composition("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


COMPOSITIONS.update(
    slice_scatter=partial(_written_through, torch.ops.aten.slice.Tensor),
    select_scatter=partial(_written_through, torch.select),
    equal=lambda a, b: a.shape == b.shape and bool((a == b).all()),
    allclose=lambda a, b, *args, **kwargs: bool(torch.isclose(a, b, *args, **kwargs).all()),
    _local_scalar_dense=lambda x: x.item(),
    is_same_size=lambda a, b: a.shape == b.shape,
)
