"""A small transformer layer in PyTorch, for planting bugs in."""

import torch
import torch.nn.functional as F


def rms_norm(x, gain, eps=1e-6):
    wide = x.float()
    inverse = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (wide * inverse).to(x.dtype) * gain


def layer(x, gain1, qkv, gain2, up, down, norm=rms_norm):
    q, k, v = F.linear(norm(x, gain1), qkv).chunk(3, -1)
    scores = q @ k.T * 0.125
    scores = scores.masked_fill(torch.ones(len(x), len(x), dtype=torch.bool).triu(1), -1e4)
    x = x + scores.softmax(-1) @ v
    gate, linear = F.linear(norm(x, gain2), up).chunk(2, -1)
    hidden = F.silu(gate) * linear
    return x + F.linear(hidden, down)


def inputs(dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = (20, 64), (64,), (192, 64), (64,), (192, 64), (64, 96)
    x, gain1, qkv, gain2, up, down = (torch.randn(shape, generator=generator) for shape in shapes)
    return [each.to(dtype) for each in (x, 1 + gain1 / 5, qkv / 8, 1 + gain2 / 5, up / 8, down / 10)]
