"""Hunts with a golden and examples."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from goldenctl.hunting.example_values import resized_integers

QUICK = {"megabytes": 0}


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def fails_again(result, kernel, golden):
    assert not result.passed
    assert result.code in result
    with pytest.raises(AssertionError), np.errstate(all="ignore"):
        exec(result.code, {"kernel": kernel, "golden": golden})
    exec(result.code, {"kernel": golden, "golden": golden})


def rms_norm(x, gain, eps=1e-6):
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps) * gain).to(x.dtype)


def test_a_bug_of_values_and_its_reproduction():
    def kernel(a, b, eps):
        assert (a.dtype, b.dtype, eps) == (torch.float16, torch.float16, 1e-5)
        return (a.float() * torch.rsqrt(a.square().float().mean(-1, keepdim=True) + eps) * b).half()

    x, gain = randn(8, 64, dtype=torch.float16), torch.ones(64).half()
    result = goldenctl.hunt(kernel, rms_norm, x, gain, eps=1e-5)
    fails_again(result, kernel, rms_norm)
    assert result.trials > 1
    assert torch.equal(x, randn(8, 64, dtype=torch.float16))


def test_gradients():
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return functional.silu(x)

        @staticmethod
        def backward(context, upstream):
            (x,) = context.saved_tensors
            return upstream * (1 + (1 + x) * torch.exp(-x)) / (1 + torch.exp(-x)) ** 2

    golden, x = goldenctl.with_gradients(lambda x: functional.silu(x)), randn(4, 32).requires_grad_()
    kernel = goldenctl.with_gradients(lambda x: Silu.apply(x))
    assert "x.grad" in goldenctl.hunt(kernel, golden, x).message
    assert goldenctl.hunt(golden, golden, x, trials=20)
    assert x.grad is None


def test_sizes_that_belong_together_change_together():
    seen = set()

    def golden(x, w, bias):
        gate, up = np.split(x @ w, 2, -1)
        return gate * up + bias

    def kernel(x, w, bias):
        seen.add((*x.shape, *w.shape, *bias.shape))
        return golden(x, w, bias)

    rng = np.random.default_rng(0)
    examples = [rng.normal(size=shape).astype(np.float32) for shape in ((8, 8), (8, 24), (12,))]
    assert goldenctl.hunt(kernel, golden, *examples, shapes=True, views=False, trials=40, **QUICK)
    assert all(k == rows and columns == 2 * width for _, k, rows, columns, width in seen)
    assert all(len(set(sizes)) > 2 for sizes in zip(*seen, strict=True))
    assert any(m != k for m, k, *_ in seen)


def test_an_integer_follows_its_size_and_a_tail_is_found():
    def golden(x, shape):
        return functional.layer_norm(x, shape)

    def kernel(x, shape):
        assert shape == x.shape[-1:]
        centred = x - x[:, : max(shape[0] // 16 * 16, 16)].mean(-1, keepdim=True)
        return centred * torch.rsqrt(x.var(-1, False, keepdim=True) + 1e-5)

    result = goldenctl.hunt(kernel, golden, randn(4, 32), (32,), shapes=True, **QUICK)
    assert result.changes == {"x.shape": [1, 17]}
    fails_again(result, kernel, golden)


def test_indices_and_lengths_keep_their_meaning():
    def golden(table, ids, lengths):
        return np.stack([table[row[:length]].sum(0) for row, length in zip(ids, lengths, strict=True)])

    def kernel(table, ids, lengths):
        assert 0 <= ids.min() <= ids.max() < len(table)
        assert 1 <= lengths.min() <= lengths.max() <= ids.shape[1]
        return golden(table, ids, lengths)

    rng = np.random.default_rng(0)
    examples = rng.normal(size=(20, 8)).astype(np.float32), rng.integers(0, 20, (3, 12)), np.array([12, 5, 7])
    assert goldenctl.hunt(kernel, golden, *examples, shapes=True, trials=55, **QUICK)


@pytest.mark.parametrize("seed", range(20))
def test_resized_integers_keep_their_structure(seed):
    rng = np.random.default_rng(seed)
    count, total = int(rng.integers(2, 9)), int(rng.integers(9, 200))
    ends = resized_integers(np.array([0, 10, 25, 64]), (count,), [(64, total)], None, rng)
    assert (len(ends), ends[0], ends[-1], np.diff(ends).min() > 0) == (count, 0, total, True)
    assert resized_integers(np.array([30, 4, 30]), (count,), [(64, total)], None, rng).sum() == total
    slots = resized_integers(np.array([9, 3, 60, 7]), (count,), [(64, total)], 64, rng)
    assert len(set(slots) & set(range(total))) == count


def test_a_table_keeps_the_structure_that_a_kernel_counts_on():
    angles = np.arange(8)[:, None] * 0.5 ** np.arange(8)
    cos = np.cos(np.concatenate([angles, angles], 1)).astype(np.float32)
    x = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
    assert goldenctl.hunt(lambda x, cos: x * np.tile(cos[:, :8], 2), lambda x, cos: x * cos, x, cos)


@pytest.mark.parametrize(
    ("golden", "kernel", "regime"),
    [
        (lambda x: x.max(-1), lambda x: np.fmax.reduce(x, -1), "nans"),
        (lambda x: x * 2, lambda x: np.where(np.isinf(x), 0, x * 2), "infinities"),
        (lambda x: np.signbit(x), lambda x: x < 0, "signed_zeros"),
        (lambda x: x > 0, lambda x: x >= np.finfo(x.dtype).tiny, "subnormals"),
    ],
)
def test_special_values(golden, kernel, regime):
    x = randn(12, 16).numpy()
    result = goldenctl.hunt(kernel, golden, x)
    assert result.regime == regime
    fails_again(result, kernel, golden)
    assert goldenctl.hunt(golden, golden, x)


def test_integers_that_round_twice():
    def kernel(x):
        return x.astype(np.float32).astype(ml_dtypes.bfloat16)

    result = goldenctl.hunt(kernel, "cast", dtype="int32", out_dtype="bf16", shape=[8, 16])
    assert result.regime == "integer_ties"


def test_the_large_size_keeps_to_its_limit():
    sizes = []

    def kernel(x):
        sizes.append(x.nbytes)
        return np.where(np.arange(len(x))[:, None] < 65536, -x, x)

    result = goldenctl.hunt(kernel, lambda x: -x, randn(4, 8).numpy(), shapes=True, megabytes=5)
    assert 65536 < result.changes["x.shape"][0] < 80000
    assert 2.3e6 < max(sizes) <= 2.5e6


def test_mistakes_of_the_caller():
    x = randn(4, 8).numpy()
    for arguments, keys, words in [
        ((), {}, "at least one must be a tensor"),
        ((x,), {"may_alias": "x"}, "no output argument"),
        ((x,), {"placement": {"x": "bent"}}, "choose from pitched"),
        ((x, x), {}, "positional argument"),
    ]:
        with pytest.raises(goldenctl.GoldenctlError, match=words):
            goldenctl.hunt(abs, lambda x: -x, *arguments, **keys)
