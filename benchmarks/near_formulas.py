"""Wrong kernels that work in float32 and compute a slightly other formula than the 16-bit golden asks for."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.accumulators import BF16, F16
from benchmarks.trials import Trial, deriver

# Each formula takes tensors of one dtype, and the name of a bug.


def capped_attention(q, k, v, bug=""):
    scores = q @ k.mT / {"scale of 1 / √(d - 1)": 63**0.5}.get(bug, 8)
    if bug != "no softcap":
        cap = 50 if bug == "another cap" else 20
        scores = cap * torch.tanh(scores / cap)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / (weights.sum(-1, keepdim=True) + (bug == "one more in the total")) @ v


def rms_norm(x, gain, bug=""):
    squares = x.square().sum(-1, keepdim=True) / (x.shape[-1] - (bug == "count less one"))
    if bug == "epsilon outside the root":
        return x / (squares.sqrt() + 1e-2) * gain
    return x * (squares + (1e-6 if bug == "another epsilon" else 1e-2)).rsqrt() * gain


def layer_norm(x, gain, bug=""):
    centred = x - x.mean(-1, keepdim=True)
    squares = (x if bug == "squares not centred" else centred).square().sum(-1, keepdim=True)
    return centred * (squares / (x.shape[-1] - (bug == "unbiased variance")) + 1e-5).rsqrt() * gain


def gated_gelu(gate, up, bug=""):
    if bug == "sigmoid form":
        return gate * torch.sigmoid(1.702 * gate) * up
    return functional.gelu(gate, approximate="tanh" if bug == "tanh form" else "none") * up


def int8_projection(x, codes, bug=""):
    scale = x.abs().amax(-1, keepdim=True).float() / (128 if bug == "scale of 128" else 127)
    steps = {"floor for round": torch.floor, "trunc for round": torch.trunc}.get(bug, torch.round)(x / scale)
    return steps.clamp(-127, 127) @ (codes * 32).round().float() * scale


def residual_mlp(x, up, down, bug=""):
    hidden = x @ up / 8
    hidden = functional.leaky_relu(hidden, 0.02 if bug == "another slope" else 0.01)
    return x * (1 + 2**-6 * (bug == "residual too large")) + hidden @ down / 16


def smoothed_log_softmax(x, bug=""):
    logs = (x / (0.71 if bug == "another temperature" else 0.7)).log_softmax(-1)
    return 0.9 * logs + 0.1 * (logs if bug == "no smoothing" else logs.mean(-1, keepdim=True))


# By name: the formula, its inputs' shapes, and its bugs.
FORMULAS = {
    formula.__name__: (formula, shapes, bugs)
    for formula, shapes, bugs in (
        (capped_attention, [(2, 128, 64)] * 3, ["no softcap", "another cap", "scale of 1 / √(d - 1)", "one more in the total"]),
        (rms_norm, [(64, 256), (256,)], ["count less one", "epsilon outside the root", "another epsilon"]),
        (layer_norm, [(64, 256), (256,)], ["squares not centred", "unbiased variance"]),
        (gated_gelu, [(64, 256)] * 2, ["sigmoid form", "tanh form"]),
        (int8_projection, [(64, 256), (256, 64)], ["floor for round", "trunc for round", "scale of 128"]),
        (residual_mlp, [(64, 64), (64, 256), (256, 64)], ["another slope", "residual too large"]),
        (smoothed_log_softmax, [(64, 256)], ["another temperature", "no smoothing"]),
    )
}  # fmt: skip


def in_float32(formula, *inputs, bug=""):
    return formula(*(x.float() for x in inputs), bug).to(inputs[0].dtype)


def trial_of(name, dtype, rng):
    formula, shapes, bugs = FORMULAS[name]
    inputs = [torch.from_numpy(rng.normal(size=shape)).to(dtype) for shape in shapes]

    def stored(result):
        return result.float().numpy().astype(F16 if dtype is torch.float16 else BF16)

    right, half = {"float32": stored(in_float32(formula, *inputs))}, {"16-bit steps": stored(formula(*inputs))}
    wrong = {bug: stored(in_float32(formula, *inputs, bug=bug)) for bug in bugs}
    return Trial(name, str(dtype), "default", deriver(partial(in_float32, formula), *inputs), right, wrong, half)


def near_formulas(rng, kind, quick):
    for name in FORMULAS if kind == "default" else ():
        yield from (trial_of(name, dtype, rng) for dtype in (torch.float16, torch.bfloat16))
