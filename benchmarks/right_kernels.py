"""The right kernels of trials.py as functions of their inputs, and users' formulas that are their own kernels."""

import itertools
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import goldenctl
from benchmarks import models
from benchmarks.accumulators import F32, RIGHT_MATMULS, RIGHT_SUMS, exp_through_exp2, flash_attention
from benchmarks.trials import FLOATS, FUNCTIONS, by_torch

ROWS = {"shape": [32, 200]}


def _norm(add, eps, x, gamma, beta=None):
    x, count = x.astype(F32), F32(x.shape[-1])
    centred = x if beta is None else x - (add(x) / count)[:, None]
    y = centred * (1 / np.sqrt(add(centred * centred) / count + F32(eps)))[:, None] * gamma.astype(F32)
    return y if beta is None else y + beta.astype(F32)


def _softmax(add, exp, x):
    weights = exp(x.astype(F32) - x.astype(F32).max(-1, keepdims=True))
    return weights / add(weights)[:, None]


def _attention(causal, tile, q, k, v):
    visible = np.tri(q.shape[2], k.shape[2], 0 if causal else k.shape[2], bool)
    if tile:
        return flash_attention(q, k, v, visible, tile)
    scaled = models.product(q, k.swapaxes(-1, -2)) * q.dtype.type(q.shape[-1] ** -0.5)
    return models.product(models.softmax(np.where(visible, scaled, q.dtype.type(-np.inf))), v)


def _built_in():
    """(operator, keys, label, a kernel that takes the inputs in order)"""
    for name, kernel in RIGHT_MATMULS.items():
        yield "matmul", {"m": 16, "k": 200, "n": 24}, name, kernel
    for name, add in RIGHT_SUMS.items():
        yield "reduce_sum", {**ROWS, "axis": -1}, name, add
        yield "softmax", ROWS, name, partial(_softmax, add, exp_through_exp2 if "lanes" in name else np.exp)
        yield "rms_norm", ROWS, name, partial(_norm, add, 1e-6)
        yield "layer_norm", ROWS, name, partial(_norm, add, 1e-5)
    yield "reduce_mean", {**ROWS, "axis": -1}, "PyTorch", partial(by_torch, torch.mean, dim=-1)
    yield "reduce_prod", {"shape": [32, 8], "axis": -1}, "running", lambda x: x.astype(F32).cumprod(-1)[:, -1]
    yield "cumsum", ROWS, "running", lambda x: x.astype(F32).cumsum(-1)
    yield "softmax", ROWS, "PyTorch", partial(by_torch, torch.softmax, dim=-1)
    yield "softmax", ROWS, "16-bit steps", models.softmax
    yield "rms_norm", ROWS, "16-bit steps", models.rms_norm
    yield "layer_norm", ROWS, "PyTorch", partial(by_torch, lambda x, *w: functional.layer_norm(x, x.shape[-1:], *w))
    for causal in (False, True):
        keys = {"batch": 1, "heads": 2, "q_len": 40, "head_dim": 32, "causal": causal}
        for label, tile in (("flash", 16), ("16-bit steps", 0)):
            yield "attention", keys, label, partial(_attention, causal, tile)
        yield "attention", keys, "PyTorch", partial(by_torch, functional.scaled_dot_product_attention, is_causal=causal)
    for op, (_, kernel, others) in FUNCTIONS.items():
        yield op, ROWS, "PyTorch", partial(by_torch, kernel)
        for name, other in others.items():
            yield op, ROWS, name, lambda x, other=other: other(x.astype(F32))
    for op in ("add", "sub", "mul"):
        yield op, ROWS, "PyTorch", partial(by_torch, getattr(torch, op))
    yield "swiglu", ROWS, "16-bit steps", models.swiglu
    yield "rope", ROWS, "16-bit steps", models.rope
    yield (
        "gated_attention",
        {"b": 2, "s1": 1, "n": 8, "d": 64},
        "16-bit steps",
        lambda *x: sum(x[3][..., i : i + 1] * x[i] for i in (2, 0, 1)),
    )


def _torch_rms_norm(x, gamma):
    return gamma * (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _torch_mlp(x, up, down):
    gate, linear = (x @ up).chunk(2, -1)
    return (functional.silu(gate) * linear) @ down


def _torch_naive_norm(x):
    return x / (x * x).sum(-1, keepdim=True).sqrt()


def _torch_tokens(x, w):
    q, k, v = (_torch_rms_norm(x, 1) @ w).chunk(3, -1)
    return x + (q @ k.T / 8).softmax(-1) @ v


def _users_formulas():
    """As written, in their own dtypes, these are right kernels by definition."""
    small = partial(goldenctl.Tensor, source={"normal": (0, 0.125)})
    shapes = {
        _torch_rms_norm: {"x": "rows 64", "gamma": "64"},
        _torch_mlp: {"x": "rows 64", "up": small("64 192"), "down": small("96 64")},
        _torch_naive_norm: {"x": "rows 64"},
        _torch_tokens: {"x": "rows 64", "w": small("64 192")},
    }
    for formula, inputs in shapes.items():
        op = goldenctl.operator(inputs=inputs, outputs={"y": "rows 64"}, torch=True)(formula)
        yield op, {"rows": 40}, "eager", partial(by_torch, formula)


def right_kernels():
    """(name, kernel, operator, keys)"""
    for (op, keys, label, function), dtype in itertools.product([*_built_in(), *_users_formulas()], FLOATS):

        def kernel(function=function, dtype=dtype, **inputs):
            return np.asarray(function(*inputs.values())).astype(dtype)

        yield f"{getattr(op, 'name', op)}, {label}, {np.dtype(dtype)}", kernel, op, {**keys, "dtype": dtype}
