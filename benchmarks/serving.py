"""The operators of model serving, written in PyTorch. With `bug`, each makes one mistake that kernels make.

They work in the dtype of their arguments, so in float64 they are the tests' oracles.
"""

import itertools

import torch
from torch.nn import functional


def attention(
    q, k, v, mask=None, q_lengths=None, kv_lengths=None, *, causal=False, align="top_left", window=None, bug=""
):
    """Gives the result and the log-sum-exp, a query at a time."""
    out, lse = q.new_zeros(*q.shape[:-1], v.shape[-1]), q.new_zeros(*q.shape[:-1], 1).double()
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    before, after = [*(window or []), None, None][:2]
    for b, i in itertools.product(range(len(q)), range(q.shape[2])):
        queries = q.shape[2] if q_lengths is None else int(q_lengths[b])
        keys = k.shape[2] if kv_lengths is None else int(kv_lengths[b])
        if i >= queries:
            continue
        place = i + (align == "bottom_right") * ((k.shape[2] if bug == "aligned to the padding" else keys) - queries)
        distance = torch.arange(k.shape[2]) - place
        hidden = torch.arange(k.shape[2]) >= keys + (bug == "one key past the length")
        if causal or after is not None:
            hidden |= distance > (0 if causal else after)
        if before is not None:
            hidden |= distance < -before + (bug == "window one short")
        scores = (k[b] @ q[b, :, i, :, None])[..., 0] * q.shape[-1] ** -0.5
        if mask is not None:
            own = mask.broadcast_to(*q.shape[:-1], k.shape[2])[b, :, i]
            scores = (
                scores + own
                if own.is_floating_point()
                else scores.masked_fill(own != (bug == "mask inverted"), -torch.inf)
            )
        scores = scores.masked_fill(hidden, -torch.inf)
        weights = scores.softmax(-1).nan_to_num(1 / k.shape[2] if bug == "rows with no key give the mean" else 0)
        out[b, :, i] = (weights[:, None].to(v.dtype) @ v[b])[:, 0]
        lse[b, :, i, 0] = scores.logsumexp(-1) / (0.6931 if bug == "lse in base 2" else 1)
    return out, lse


def paged_attention(q, k_cache, v_cache, block_table, kv_lengths, *, cache_layout="bnbsh", bug="", **keys):
    results = []
    for b, length in enumerate(kv_lengths.tolist()):
        pages = block_table[0 if bug == "the first row's pages" else b].long()
        pages = pages.sort().values if bug == "pages in rising order" else pages
        k, v = (
            cache[pages] if cache_layout == "bnbsh" else cache[pages].transpose(1, 2) for cache in (k_cache, v_cache)
        )
        length += -length % k.shape[1] if bug == "all of the last page" else 0
        k, v = (each.flatten(0, 1)[:length].transpose(0, 1)[None] for each in (k, v))
        results.append(attention(q[b : b + 1], k, v, align="bottom_right", bug=bug, **keys))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def conv2d(x, weight, bias=None, *, stride=1, padding=(0, 0, 0, 0), dilation=1, groups=1, data_format="nchw", bug=""):
    if data_format == "nhwc":
        x, weight = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    top, bottom, left, right = padding
    x = functional.pad(x, (left, right, top, bottom), "replicate" if bug == "border repeated" else "constant")
    weight = weight.flip(-1) if bug == "kernel flipped" else weight
    if bug == "last channel dropped":
        weight = torch.cat([weight[:, :-1], weight[:, -1:] * 0], 1)
    y = functional.conv2d(x, weight, bias, stride, 0, dilation, groups)
    return y.permute(0, 2, 3, 1) if data_format == "nhwc" else y


def grouped_matmul(
    x,
    weight,
    group_list,
    bias=None,
    scale=None,
    per_token_scale=None,
    *,
    group_list_type="cumulative",
    transpose_weight=False,
    bug="",
):
    ends = group_list.cumsum(0) if group_list_type == "counts" else group_list
    ends = ends.unique() if bug == "empty groups are skipped" else ends
    rows = torch.arange(int(ends[-1]))
    group = torch.searchsorted(ends, rows, right=bug != "a group takes one row too many")
    x, weight = (each if each.is_floating_point() else each.double() for each in (x, weight))
    y = (x[rows, None] @ (weight.mT if transpose_weight else weight)[group])[:, 0]
    if bias is not None:
        y = y + bias[group * (bug != "the first group's bias")]
    if scale is not None:
        y = y * scale[group]
    if per_token_scale is not None:
        y = y * per_token_scale[rows, None]
    return functional.pad(y, (0, 0, 0, len(x) - len(y)))


def moe_gating(
    x, bias=None, *, k, norm="softmax", groups=1, k_groups=None, group_score="max", renormalize=None, scale=1.0, bug=""
):
    x = x if x.dtype == torch.float64 else x.float()
    scores = x.softmax(-1) if norm == "softmax" else x.sigmoid()
    ranked = scores if bias is None else scores + bias
    biased = ranked
    if k_groups and bug != "groups ignored":
        grouped = ranked.unflatten(-1, (groups, -1))
        best = grouped.topk(2 if group_score == "top2" else 1).values.sum(-1)
        worst = best.argsort(dim=-1, descending=True, stable=True)[:, k_groups:]
        ranked = grouped.scatter(1, worst[..., None].expand(-1, -1, grouped.shape[-1]), -torch.inf).flatten(1)
    indices = ranked.argsort(dim=-1, descending=True, stable=True)[:, :k]
    weights = (biased if bug == "bias in the weights" else scores).gather(-1, indices)
    if (norm == "sigmoid" if renormalize is None else renormalize) != (bug == "renormalised or not"):
        weights = weights / weights.sum(-1, keepdim=True)
    return weights * scale, indices.int()


def add_rms_norm(x1, x2, gamma, *, eps=1e-6, bug=""):
    x = x1 + x2
    wide = x if x.dtype == torch.float64 else x.float()
    squares = (x1.to(wide.dtype) if bug == "norm of x1" else wide).square().mean(-1, keepdim=True)
    rstd = 1 / (squares.sqrt() + eps * 100) if bug == "eps outside the root" else (squares + eps).rsqrt()
    return (wide * rstd).to(x.dtype) * gamma, rstd, x1 if bug == "x1 as the residual" else x
