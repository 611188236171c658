"""Simulated hardware: the orders and precisions in which kernels multiply and add. None uses goldenctl."""

import ml_dtypes
import numpy as np

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64


def truncated(values, dtype):
    """Rounded towards zero."""
    nearest = np.asarray(values).astype(dtype)
    bits = nearest.view(f"u{nearest.itemsize}")
    return (bits - (np.abs(nearest.astype(F64)) > np.abs(values)).astype(bits.dtype)).view(dtype)


def tf32(values):
    bits = values.astype(F32).view(np.uint32)
    return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(F32)


def _products(a, b, step):
    """The exact products of each `step` columns of a and rows of b, stacked."""
    a, b = (np.pad(x.astype(F64), [(0, -len(x) % step), (0, 0)]) for x in (a.T, b))
    return a.reshape(-1, step, a.shape[1]).swapaxes(1, 2) @ b.reshape(-1, step, b.shape[1])


def _folded(parts, rounding):
    total = np.zeros(parts.shape[1:])
    for part in parts:
        total = rounding(total + part).astype(F64)
    return total.astype(F32)


def blocked(a, b, step=16, accumulator=F32):
    return _folded(_products(a, b, step), lambda total: total.astype(accumulator))


def sequential(a, b):
    return running_sum(_products(a, b, 1).astype(F32), axis=0)


def split_k(a, b, partials=F32, splits=8):
    pieces = zip(np.array_split(a, splits, 1), np.array_split(b, splits), strict=True)
    return sum(blocked(x, y).astype(partials).astype(F32) for x, y in pieces if x.size)


RIGHT_MATMULS = {
    "sequential": sequential,
    "reversed": lambda a, b: sequential(a[:, ::-1], b[::-1]),
    "blocked": blocked,
    "split-K": split_k,
    "truncating per 8": lambda a, b: _folded(_products(a, b, 8), lambda total: truncated(total, F32)),
    "truncating per 16": lambda a, b: _folded(_products(a, b, 16), lambda total: truncated(total, F32)),
    "BLAS": lambda a, b: a.astype(F32) @ b.astype(F32),
}


def running_sum(x, axis=-1, dtype=F32):
    return np.cumsum(x.astype(dtype), axis, dtype=dtype).take(-1, axis).astype(F32)


def lane_sum(x, lanes=8):
    padded = np.pad(x.astype(F32), [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % lanes)])
    return running_sum(running_sum(padded.reshape(*x.shape[:-1], -1, lanes), -2))


RIGHT_SUMS = {
    "running": running_sum,
    "backward": lambda x: running_sum(x[..., ::-1]),
    "8 lanes": lane_sum,
    "64 lanes": lambda x: lane_sum(x, 64),
    "pairwise": lambda x: x.astype(F32).sum(-1),
}


def exp_through_exp2(x):
    return np.exp2(x * F32(np.log2(np.e)))


def flash_attention(q, k, v, visible, tile=128, rescale=True, score_dtype=F32):
    """Online softmax over tiles of keys, with unnormalised weights rounded to the inputs' dtype."""
    scores = (q.astype(F32) @ k.astype(F32).swapaxes(-1, -2) * F32(q.shape[-1] ** -0.5)).astype(score_dtype)
    scores = np.where(visible, scores.astype(F32), F32(-np.inf))
    top = np.full((*scores.shape[:-1], 1), np.finfo(F32).min, F32)
    total, out = np.zeros_like(top), np.zeros(q.shape, F32)
    for first in range(0, k.shape[-2], tile):
        part = scores[..., first : first + tile]
        new_top = np.maximum(top, part.max(-1, keepdims=True))
        weights, decay = np.exp(part - new_top), np.exp(top - new_top)
        total = total * decay + weights.sum(-1, keepdims=True)
        values = v[..., first : first + tile, :].astype(F32)
        out, top = out * (decay if rescale else 1) + weights.astype(q.dtype).astype(F32) @ values, new_top
    return out / total
