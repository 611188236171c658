"""Attention, with the conventions of CANN's FusedInferAttentionScore."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.layers import in_float32
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Size, require, require_broadcast
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.dtypes import BOOL, FLOAT32, INT32, INT64

Window = tuple[int, ...] | None
CacheLayout = Literal["bnbsh", "bnnbsd"]
_NO_LIMIT = 1 << 40  # wider than any window, and safe to add to a place


@dataclass(frozen=True)
class _Band:
    """The keys that a query sees, from `before` its own place to `after` it. None sets no limit."""

    before: int | None
    after: int | None

    @classmethod
    def of(cls, causal: bool, window: Window) -> "_Band":
        is_valid = window is None or len(window) == 1 or (len(window) == 2 and sum(window) >= 0)
        require(is_valid, "window must be a number of earlier keys, or [earlier, later] with a sum of 0 or more")
        require(
            -1 not in (window or ()),
            "window: -1 means no limit in some libraries and an offset in others; for no limit, write a large number",
        )
        before, after = (*(min(each, _NO_LIMIT) for each in window or ()), None, None)[:2]
        return cls(before, min(after or 0, 0) if causal else after)

    def conditions(self, keys: Any, places: Any) -> list[Any]:
        early = [] if self.before is None else [keys >= places - self.before]
        return early + ([] if self.after is None else [keys <= places + self.after])


def _may_not_be_finite(q: Any, k: Any) -> Any:
    """Marks the rows whose scores may not be finite. Kernels differ on these, even if the score is masked."""
    largest_keys = np.abs(k).max(-2, keepdims=True).astype("float64")
    largest_score = (np.abs(q).astype("float64") * largest_keys).sum(-1, keepdims=True)
    return ~(largest_score < max(FLOAT32.max, q.format.max))


def _attend(
    q: Any, k: Any, v: Any, scale: float | None, visible: Any = None, bias: Any = None, has_key: Any = None
) -> tuple[Any, Any]:
    """Gives the result and the log-sum-exp. Masks broadcast to [batch, kv_heads, heads in a group, q_len, kv_len]."""
    grouped = q.reshape(len(q), k.shape[1], q.shape[1] // k.shape[1], *q.shape[2:])
    scores = (grouped @ k[:, :, None].mT) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    is_spoilt = _may_not_be_finite(grouped, k[:, :, None])
    if bias is not None:
        scores = scores + bias
    if visible is not None:
        scores = np.where(visible, scores, -np.inf)
    largest = scores.max(-1, keepdims=True)
    weights = np.exp(scores - largest)
    total = weights.sum(-1, keepdims=True)
    out = goldenctl.unjudged(goldenctl.may_round(weights / total, v.format), is_spoilt) @ v[:, :, None]
    out = goldenctl.unjudged(out, ~np.isfinite(out))
    lse = goldenctl.unjudged(in_float32(largest) + np.log(in_float32(total)), is_spoilt)
    if has_key is not None:  # For such a row CANN gives an lse of infinity, and others give minus infinity.
        out, lse = np.where(has_key, out, 0), goldenctl.ignored(np.where(has_key, lse, np.inf), ~has_key)
    return out.reshape(*q.shape[:-1], v.shape[-1]), lse.reshape(*q.shape[:-1], 1)


def _outputs(q: Shape, v_dim: int, lse: bool) -> dict[str, Tensor]:
    return {"out": Tensor((*q[:-1], v_dim)), **({"lse": Tensor((*q[:-1], 1), FLOAT32)} if lse else {})}


def _kv_heads(heads: int, kv_heads: int | None) -> int:
    require(heads % (kv_heads or heads) == 0, f"heads = {heads} is not a multiple of kv_heads = {kv_heads}")
    return kv_heads or heads


def _attention_tensors(
    shapes: Mapping[str, Shape],
    batch: Size,
    heads: Size,
    q_len: Size,
    head_dim: Size,
    kv_heads: Size | None = None,
    kv_len: Size | None = None,
    v_dim: Size | None = None,
    causal: bool = False,
    window: Window = None,
    mask: bool = False,
    q_lengths: bool = False,
    kv_lengths: bool = False,
    lse: bool = False,
) -> Signature:
    _Band.of(causal, window)
    kv_len, v_dim = kv_len or q_len, v_dim or head_dim
    q, keys = (batch, heads, q_len, head_dim), (batch, _kv_heads(heads, kv_heads), kv_len)
    inputs = {"q": Tensor(q), "k": Tensor((*keys, head_dim)), "v": Tensor((*keys, v_dim))}
    if mask:
        inputs["mask"] = Tensor(shapes.get("mask", (q_len, kv_len)), BOOL)
        require_broadcast("the shape of mask,", inputs["mask"].shape, (batch, heads, q_len, kv_len))
    if q_lengths:
        inputs["q_lengths"] = Tensor((batch,), INT64, {"lengths": (1, q_len)})
    if kv_lengths:
        inputs["kv_lengths"] = Tensor((batch,), INT64, {"lengths": (1, kv_len)})
    return Signature(inputs, _outputs(q, v_dim, lse))


def _infer_attention(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    q, k, v = (shapes.get(name, ()) for name in "qkv")
    require(len(q) == len(k) == len(v) == 4, "q, k and v must be [batch, heads, length, head_dim]")
    sizes = {"batch": q[0], "heads": q[1], "q_len": q[2], "head_dim": q[3], "kv_heads": k[1], "kv_len": k[2]}
    return {**sizes, "v_dim": v[3], **{name: name in shapes for name in ("mask", "q_lengths", "kv_lengths")}}


def _checked_lengths(name: str, lengths: Any, most: int) -> list[int]:
    require(lengths.format.kind == "int", f"{name} must have an integer dtype")
    for length in (values := lengths.tolist()):
        require(0 <= length <= most, f"{name} holds {length}, outside 0..{most}")
    return values


def _lengths_per_batch(name: str, lengths: Any, most: int) -> Any:
    if lengths is None:
        return most
    _checked_lengths(name, lengths, most)
    return lengths.astype("int64").reshape(-1, 1, 1, 1, 1)


def _by_group(mask: Any, kv_heads: int) -> Any:
    batch, heads, *matrix = (1,) * (4 - mask.ndim) + mask.shape
    return mask.reshape(batch, *((kv_heads, heads // kv_heads) if heads > 1 else (1, 1)), *matrix)


@operator(_attention_tensors, takes="float", infer=_infer_attention)
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    q_lengths: Any = None,
    kv_lengths: Any = None,
    *,
    causal: bool = False,
    align: Literal["top_left", "bottom_right"] = "top_left",
    window: Window = None,
    scale: float | None = None,
    lse: bool = False,
) -> Any:
    """softmax(q @ k.T * scale) @ v, with grouped heads; scale is 1 / sqrt(head_dim) by default."""
    queries, keys = np.arange(q.shape[2], like=q)[:, None], np.arange(k.shape[2], like=q)
    q_ends, kv_ends = (
        _lengths_per_batch("q_lengths", q_lengths, len(queries)),
        _lengths_per_batch("kv_lengths", kv_lengths, len(keys)),
    )
    band, bias = _Band.of(causal, window), None
    conditions = band.conditions(keys, queries + (kv_ends - q_ends if align == "bottom_right" else 0))
    if kv_lengths is not None:
        conditions.append(keys < kv_ends)
    if mask is not None and mask.format.is_float:
        bias = _by_group(mask, k.shape[1])
        conditions.append(bias != -np.inf)
    elif mask is not None:
        conditions.append(_by_group(mask, k.shape[1]) == 0)
    visible = reduce(np.logical_and, conditions) if conditions else None
    is_plain = mask is None and q_lengths is None and kv_lengths is None and window is None
    all_have_keys = is_plain and (align == "top_left" or len(queries) <= len(keys))
    has_key = None if visible is None or all_have_keys else visible.any(-1, keepdims=True)
    results = _attend(q, k, v, scale, visible, bias, has_key)
    if q_lengths is not None:
        is_padding = queries >= q_ends[:, 0]
        out, log_sum = (goldenctl.ignored(np.where(is_padding, 0, each), is_padding) for each in results)
        results = out, log_sum
    return results if lse else results[0]


def _paged_tensors(
    batch: Size,
    heads: Size,
    head_dim: Size,
    kv_len: Size,
    block_size: Size = Size(128),
    q_len: Size = Size(1),
    kv_heads: Size | None = None,
    v_dim: Size | None = None,
    blocks: Size | None = None,
    cache_layout: CacheLayout = "bnbsh",
    window: Window = None,
    lse: bool = False,
) -> Signature:
    _Band.of(False, window)
    q, width = (batch, heads, q_len, head_dim), ceil_div(kv_len, block_size)
    count, page = blocks or batch * width + 1, (block_size, _kv_heads(heads, kv_heads))
    pages = (count, *(page if cache_layout == "bnbsh" else page[::-1]))
    source = {"distinct" if count >= batch * width else "integers": (0, count - 1)}
    inputs = {
        "q": Tensor(q),
        "k_cache": Tensor((*pages, head_dim)),
        "v_cache": Tensor((*pages, v_dim or head_dim)),
        "block_table": Tensor((batch, width), INT32, source),
        "kv_lengths": Tensor((batch,), INT64, {"lengths": (min(q_len, kv_len), kv_len)}),
    }
    return Signature(inputs, _outputs(q, v_dim or head_dim, lse))


def _infer_paged(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    q, k, v, table = (shapes.get(name, ()) for name in ("q", "k_cache", "v_cache", "block_table"))
    require(len(q) == len(k) == len(v) == 4 and len(table) == 2, "q and the caches need four axes, and block_table two")
    block_size, kv_heads = k[1:3] if str(given.get("cache_layout", "bnbsh")).lower() == "bnbsh" else k[2:0:-1]
    sizes = {"batch": q[0], "heads": q[1], "q_len": q[2], "head_dim": q[3], "v_dim": v[3], "blocks": k[0]}
    return {**sizes, "block_size": block_size, "kv_heads": kv_heads, "kv_len": table[1] * block_size}


def _in_sequence(cache: Any, pages: Any) -> Any:
    """Joins pages of a cache, from [blocks, kv_heads, block_size, width] to [1, kv_heads, keys, width]."""
    return cache[pages].swapaxes(0, 1).reshape(1, cache.shape[1], -1, cache.shape[-1])


@operator(_paged_tensors, takes="float", infer=_infer_paged)
def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    block_table: Any,
    kv_lengths: Any,
    *,
    cache_layout: CacheLayout = "bnbsh",
    causal: bool = False,
    window: Window = None,
    scale: float | None = None,
    lse: bool = False,
) -> Any:
    """Attention over the first kv_lengths keys of the pages that block_table lists. The queries are the last tokens."""
    caches = [cache.swapaxes(1, 2) if cache_layout == "bnbsh" else cache for cache in (k_cache, v_cache)]
    block_size, q_len, results = caches[0].shape[2], q.shape[2], []
    for row, length in enumerate(_checked_lengths("kv_lengths", kv_lengths, block_table.shape[1] * block_size)):
        pages = block_table[row, : ceil_div(length, block_size)]
        for page in pages.tolist():
            require(0 <= page < len(k_cache), f"block_table holds {page}, outside 0..{len(k_cache) - 1}")
        if length:
            k, v = (_in_sequence(cache, pages) for cache in caches)
        else:
            k, v = (np.zeros_like(cache[:1]) for cache in caches)
        # What lies past the length is not used, even where it is NaN.
        keys, places = np.arange(k.shape[2], like=q), np.arange(q_len, like=q)[:, None] + (length - q_len)
        k, v = (np.where(keys[:, None] < kv_lengths[row], each, 0) for each in (k, v))
        visible = reduce(np.logical_and, [keys < length, *_Band.of(causal, window).conditions(keys, places)])
        results.append(_attend(q[row : row + 1], k, v, scale, visible, has_key=visible.any(-1, keepdims=True)))
    out, log_sum = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return (out, log_sum) if lse else out
