"""Right kernels that share errors, fold a scale or use an identity. Each passes, and a spoilt copy of it fails."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from tests.helpers import normal, status, verdict


def passes_until_spoilt(result, reference, factor):
    return [status(each, reference) for each in (result, result * factor)] == ["pass", "fail"]


def low_rank_layers(x, weights):
    for query, key, value, up, down in weights:
        normed = functional.layer_norm(x, x.shape[-1:])
        x = x + functional.scaled_dot_product_attention(*((normed @ w)[None] for w in (query, key, value)))[0]
        x = x + functional.gelu(functional.layer_norm(x, x.shape[-1:]) @ up) @ down
    return x


@pytest.mark.parametrize(
    ("dtype", "depth", "factor"), [("bfloat16", 2, 1.25), ("float16", 4, 1.05), ("float32", 12, 1.01)]
)
def test_layers_with_weights_of_low_rank(dtype, depth, factor):
    weights = normal(depth, 5, 96, 4) @ normal(depth, 5, 4, 96, seed=1) / 20
    inputs = normal(32, 96, dtype=dtype), weights.to(getattr(torch, dtype))
    assert passes_until_spoilt(low_rank_layers(*inputs), goldenctl.reference(low_rank_layers, *inputs), factor)


@pytest.mark.parametrize("then", [torch.matmul, lambda x, w: x.cumsum(1)])
def test_terms_that_share_a_rows_mean(then):
    def formula(x, w):
        return then(x - x.mean(1, keepdim=True), w)

    inputs = normal(2, 768, 768, dtype="float16").abs()
    assert passes_until_spoilt(formula(*inputs), goldenctl.reference(formula, *inputs), 1.2)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_backward_pass_that_reads_its_stored_output(dtype, seed):
    def weights(q, k):
        return torch.where(torch.ones(60, 60, dtype=torch.bool).tril(), q.float() @ k.float().mT, -torch.inf).softmax(
            -1
        )

    def gradient(q, k, v, upstream):
        q = q.detach().requires_grad_()
        (weights(q, k) @ v.float()).to(q.dtype).backward(upstream)
        return q.grad

    q, k, v, upstream = inputs = normal(4, 2, 60, 64, dtype=dtype, seed=seed)
    stored = (weights(q, k).to(q.dtype).float() @ v.float()).to(q.dtype)
    row_terms = (stored.float() * upstream.float()).sum(-1, keepdim=True)
    of_scores = weights(q, k) * (upstream.float() @ v.float().mT - row_terms)
    result = (of_scores.to(q.dtype).float() @ k.float()).to(q.dtype)
    assert passes_until_spoilt(result, goldenctl.reference(gradient, *inputs), 1.1)


def test_a_gates_gradient_as_a_reversed_running_sum():
    def gradients(q, k, v, gates, upstream):
        leaves = [each.detach().requires_grad_() for each in (q, k, gates)]
        state, loss = torch.zeros(8, 8), 0
        for q_row, k_row, gate, v_row, weights in zip(*leaves, v, upstream, strict=True):
            state = gate.exp() * state + torch.outer(k_row, v_row)
            loss = loss + q_row @ state @ weights
        return torch.autograd.grad(loss, leaves)

    q, k, v, upstream = normal(4, 20, 8)
    inputs = q, k, v, -normal(20, seed=1).abs(), upstream
    of_q, of_k, of_gates = gradients(*inputs)
    by_identity = (q * of_q - k * of_k).sum(1).flip(0).cumsum(0).flip(0)
    assert (of_gates[0] == 0, by_identity[0] == 0) == (True, False)
    assert passes_until_spoilt(by_identity, goldenctl.reference(lambda *x: gradients(*x)[2], *inputs), 1.001)


def test_a_batch_norm_that_is_folded_into_the_weights():
    def block(x, weight, mean, variance):
        return functional.batch_norm(functional.conv2d(x, weight), mean, variance)

    x, weight = functional.interpolate(normal(1, 3, 3, 3), 40, mode="bilinear").half(), normal(12, 3, 5, 5)
    weight, mean, variance = (
        each.half() for each in (weight - weight.mean((2, 3), True), normal(12), normal(12).exp())
    )
    scale = (variance.float() + 1e-5).rsqrt()
    result = functional.conv2d(x.float(), (weight * scale[:, None, None, None]).half().float(), -mean * scale).half()
    reference = goldenctl.reference(block, x, weight, mean, variance)
    assert passes_until_spoilt(result, reference, 1.02)


def test_subnormal_products_of_three():
    a, b, c = np.random.default_rng(1).uniform(-0.06, 0.06, (3, 1 << 16)).astype(np.float16)
    assert passes_until_spoilt(a * b * c, goldenctl.reference(lambda a, b, c: a * b * c, a, b, c), 1.02)


def test_an_exact_zero_has_no_error():
    def scale(x):
        return (x.float() * 3).half().float().abs().amax(1).clamp(min=1e-10)

    x = torch.zeros(8, 32).half()
    assert passes_until_spoilt(scale(x), goldenctl.reference(scale, x), 1.01)


def test_operands_that_are_cut_to_tf32_get_the_key_that_passes_them():
    a, b = normal(2, 48, 48)
    result = torch.matmul(*((x.view(torch.int32) >> 13 << 13).view(torch.float32) for x in (a, b)))
    advice = " ".join(each.message for each in verdict(result, goldenctl.reference(torch.matmul, a, b)).findings)
    assert 'compute = "hf32"' in advice or 'compute = "tf32"' in advice
    assert "bfloat16" not in advice
    assert passes_until_spoilt(result, goldenctl.reference(torch.matmul, a, b, compute="tf32"), 1.01)


@pytest.mark.parametrize(("dtype", "compute"), [("float32", None), ("float16", "float32")])
def test_advice_names_no_key_that_is_in_force(dtype, compute):
    x = normal(64, dtype=dtype)
    reference = goldenctl.reference(lambda x: ((x.float() + 1e9) * 1.5 - 1.5e9).to(x.dtype), x, compute=compute)
    assert "cannot be judged" in reference.warnings[0]
    assert "compute" not in reference.warnings[0]
