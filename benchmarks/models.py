"""Pieces of language models in plain NumPy. Each runs as a formula, and as a kernel whose steps are in its inputs' dtype."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import goldenctl


def product(a, b):
    """Summed in float32 or wider, as every device does."""
    wide = np.float64 if a.dtype == np.float64 else np.float32
    return (a.astype(wide) @ b.astype(wide)).astype(a.dtype)


def total(x, axis=-1):
    return x.astype(np.promote_types(x.dtype, np.float32)).sum(axis, keepdims=True).astype(x.dtype)


def number(value, like):
    """ml_dtypes would widen bfloat16 for a Python float."""
    return np.asarray(value).astype(like.dtype) if type(like) is np.ndarray else value


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / total(weights)


def rms_norm(x, gamma):
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return gamma * (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def rope(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin


def swiglu(x):
    gate, up = np.split(x, 2, -1)
    return gate * goldenctl.sigmoid(gate) * up


def running_sum(x):
    return np.cumsum(x.astype(np.promote_types(x.dtype, np.float32)), -1).astype(x.dtype)


def linear_gelu(x, w, bias):
    h = product(x, w.T) + bias
    inner = number((2 / np.pi) ** 0.5, h) * (h + number(0.044715, h) * h * h * h)
    return number(0.5, h) * h * (number(1, h) + np.tanh(inner))


def mlp(x, up, down):
    return product(swiglu(product(x, up.T)), down.T)


def conv(x, w, bias, stride=2, groups=2):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), w.shape[2:], (2, 3))[
        :, :, ::stride, ::stride
    ]
    batch, _, height, width = windows.shape[:4]
    columns = windows.reshape(batch, groups, -1, height * width, w.shape[2] * w.shape[3]).swapaxes(-2, -1)
    y = product(w.reshape(groups, len(w) // groups, -1), columns.reshape(batch, groups, -1, height * width))
    return y.reshape(batch, len(w), height, width) + bias[:, None, None]


def attention(q, k, v):
    """Causal, with grouped heads."""
    k, v = (np.repeat(each, q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = product(q, k.swapaxes(-1, -2)) * number(q.shape[-1] ** -0.5, q)
    return product(softmax(np.where(np.tri(scores.shape[-1], dtype=bool), scores, number(-np.inf, q))), v)


def paged_decode(q, k_pages, v_pages, table, lengths):
    rows = []
    for b in range(len(q)):
        k, v = (pages[table[b]].reshape(-1, q.shape[-1])[: lengths[b]] for pages in (k_pages, v_pages))
        rows.append(product(softmax(product(q[b], k.T) * number(q.shape[-1] ** -0.5, q)), v))
    return np.stack(rows)


def decoder(x, *weights, heads=4):
    for first in range(0, len(weights), 6):
        gamma1, qkv, out, gamma2, up, down = weights[first : first + 6]
        q, k, v = product(rms_norm(x, gamma1), qkv.T).reshape(1, len(x), 3, heads, -1).transpose(2, 0, 3, 1, 4)
        x = x + product(attention(q, k, v).swapaxes(1, 2).reshape(x.shape), out.T)
        x = x + mlp(rms_norm(x, gamma2), up, down)
    return x


def experts(x, router, up, down):
    """Each token goes to its best two experts."""
    shares, chosen = goldenctl.top_k(softmax(product(x, router.T)), 2)
    shares = shares / total(shares)
    y = np.zeros(x.shape, x.dtype)
    for expert in range(len(up)):
        token, place = np.where(chosen == expert)
        np.add.at(y, token, mlp(x[token], up[expert], down[expert]) * shares[token, place, None])
    return y


def quantized(x):
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    scale = np.abs(wide).max(-1, keepdims=True) / 127
    return np.rint(wide / scale), scale


def quantized_projection(x, gamma, w, w_scale):
    codes, scale = quantized(rms_norm(x, gamma))
    return (codes @ w.astype(codes.dtype) * scale * w_scale).astype(x.dtype)


def delta_rule(q, k, v, decay, rate):
    """A recurrence on a state of [heads, key, value]."""
    k = k / np.maximum(np.sqrt(total(k * k)), number(1e-12, k))
    state, rows = np.zeros((*q.shape[1:], v.shape[2]), q.dtype), []
    for t in range(len(q)):
        state = state * goldenctl.sigmoid(decay[t])[:, None, None]
        surprise = (v[t] - total(state * k[t][:, :, None], 1)[:, 0]) * goldenctl.sigmoid(rate[t])[:, None]
        state = state + k[t][:, :, None] * surprise[:, None]
        rows.append(total(state * q[t][:, :, None], 1)[:, 0])
    return np.stack(rows)


def mla_prolog(x, w_down, gamma, w_up, w_scale, w_absorb):
    """As DeepSeek's: down-projection, norm, int8 quantisation, up-projection, and a product for each head."""
    codes, scale = quantized(rms_norm(product(x, w_down), gamma))
    q = (codes @ w_up.astype(codes.dtype) * scale * w_scale).astype(x.dtype)
    return product(q.reshape(len(x), len(w_absorb), -1).swapaxes(0, 1), w_absorb)


def sinkhorn(x, rounds=10):
    p = np.exp(x)
    for _ in range(rounds):
        p = p / total(p, -1)
        p = p / total(p, -2)
    return p


def rnn(x, w, steps=12):
    for _ in range(steps):
        x = np.tanh(product(x, w))
    return x
