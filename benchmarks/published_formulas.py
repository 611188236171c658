"""The formulas whose figures `make lines` publishes. No finding was developed on them, and none should be."""

import torch
import torch.nn.functional as F


def lstm_cell(x, hidden, cell, weights):
    gates = torch.cat([x, hidden], -1) @ weights
    write, forget, candidate, show = gates.chunk(4, -1)
    kept = (forget + 1.0).sigmoid() * cell
    memory = kept + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * memory.tanh()


def batch_norm_relu(x, gain, bias):
    wide = x.float()
    mean = wide.mean(0)
    variance = (wide - mean).square().mean(0)
    normed = (wide - mean) * torch.rsqrt(variance + 1e-3)
    return (normed * gain + bias).relu().to(x.dtype)


def cosine_scores(queries, items):
    lengths = queries.float().square().sum(-1, keepdim=True).sqrt()
    others = items.float().square().sum(-1).sqrt()
    products = queries.float() @ items.float().mT
    return products / (lengths * others + 1e-2) * 5.0


def alibi_attention(q, k, v, slopes):
    places = torch.arange(q.shape[1])
    distance = (places[:, None] - places).abs()
    scores = q @ k.mT / 4.0
    biased = scores - slopes.abs() * distance
    return biased.softmax(-1) @ v


def focal_loss(logits, targets):
    chance = logits.float().sigmoid()
    wanted = targets.float().sigmoid()
    entropy = F.softplus(logits.float()) - wanted * logits
    missed = chance + wanted - 2.0 * chance * wanted
    return (0.25 * missed.square() * entropy).sum(-1)


def lora_linear(x, weights, down, up, bias):
    base = F.linear(x, weights, bias)
    narrow = x @ down
    update = narrow @ up * 2.0
    return F.gelu(base + update)


def merge_attention(first, second, first_sum, second_sum):
    top = torch.maximum(first_sum, second_sum).float()
    one = (first_sum - top).exp()
    two = (second_sum - top).exp()
    mixed = first * one + second * two
    return (mixed / (one + two)).to(first.dtype)


def lamb(parameter, gradient, moment):
    blended = 0.8 * moment.float() + 0.2 * gradient
    step = blended + 0.1 * parameter
    size = parameter.float().square().sum(-1, keepdim=True).sqrt()
    trust = size / step.square().sum(-1, keepdim=True).sqrt()
    return (parameter - 0.3 * trust * step).to(parameter.dtype)


def linear_attention(q, k, v):
    queries = F.elu(q.float()) + 1.0
    keys = F.elu(k.float()) + 1.0
    state = keys.mT @ v.float()
    total = (queries * keys.sum(-2, keepdim=True)).sum(-1, keepdim=True)
    return (queries @ state / total).to(q.dtype)


def modulated_norm(x, condition, weights):
    shift, scale = (F.silu(condition) @ weights).chunk(2, -1)
    normed = F.layer_norm(x, x.shape[-1:])
    modulated = normed * (1.0 + scale) + shift
    return x + modulated.tanh()


def response_norm(x, gain, bias):
    energy = x.float().square().sum(1, keepdim=True).sqrt()
    share = energy / (energy.mean(-1, keepdim=True) + 1e-2)
    return (gain * (x * share) + bias + x).to(x.dtype)


def gated_convolution(x, kernels, gate):
    padded = F.pad(x, (3, 0))
    mixed = F.conv1d(padded, kernels, groups=x.shape[1])
    running = mixed.float().cumsum(-1) * 0.5
    return (F.silu(running) * gate).to(x.dtype)
