"""The PyTorch formulas that findings are developed on. benchmarks/lines.py has their inputs, and plants bugs."""

import torch
import torch.nn.functional as F


def rms_norm(x, gain):
    wide = x.float()
    inverse = torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)
    return (wide * inverse * gain).to(x.dtype)


def group_norm(x, gain, bias):
    groups = x.float().unflatten(-1, (4, -1))
    centred = groups - groups.mean(-1, keepdim=True)
    deviation = (centred.square().mean(-1, keepdim=True) + 1e-3).sqrt()
    return (centred / deviation).flatten(-2).to(x.dtype) * gain + bias


def gated_mlp(x, up, down):
    gate, linear = F.linear(x, up).chunk(2, -1)
    hidden = F.silu(gate) * linear
    mixed = hidden @ down
    return x + mixed * 0.25


def grouped_attention(q, k, v):
    keys = k.repeat_interleave(2, 0)
    values = v.repeat_interleave(2, 0)
    scores = q @ keys.mT * 0.25
    is_later = torch.ones(scores.shape[1:], dtype=torch.bool).triu(1)
    weights = scores.masked_fill(is_later, -torch.inf).softmax(-1)
    return weights @ values


def rotary(x, angles):
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    low = first * cos - second * sin
    high = second * cos + first * sin
    return torch.cat([low, high], -1)


def capped_log_softmax(x, head):
    logits = F.linear(x, head).float()
    capped = 3.0 * torch.tanh(logits / 3.0)
    shifted = capped - capped.amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def quantize(x, smoothing):
    smooth = x.float() * smoothing
    scale = smooth.abs().amax(-1, keepdim=True) / 127.0
    codes = (smooth / scale).round().clamp(-128, 127)
    return codes * scale


def decayed_sum(x, gate):
    decay = (F.logsigmoid(gate.float()) * 0.0625).cumsum(-1)
    total = (x * (-decay).exp()).cumsum(-1)
    return (total * decay.exp()).to(x.dtype)


def recurrence(x, gate):
    state, states = torch.zeros_like(x[0]), []
    for row, kept in zip(x, gate.sigmoid(), strict=True):
        state = state * kept + row
        states.append(state)
    return torch.stack(states)


def squeeze_and_excite(x, kernels, bias, mix):
    features = F.conv2d(x, kernels, bias, padding=1).relu()
    pooled = features.flatten(-2).mean(-1)
    gates = (pooled @ mix).sigmoid()
    return features * gates[..., None, None]


def route(x, router, table):
    shares = F.linear(x.float(), router.float()).softmax(-1)
    best, experts = shares.topk(2)
    weights = best / best.sum(-1, keepdim=True)
    return (table[experts] * weights[..., None]).sum(1).to(x.dtype)


def adam(parameter, gradient, first, second):
    mean = 0.9 * first + 0.1 * gradient
    variance = 0.99 * second.abs() + 0.01 * gradient.square()
    update = mean / (variance.sqrt() + 1e-3)
    return parameter - 0.5 * update
