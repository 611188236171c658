"""No row, column, head or tile whose values are not small can be zeroed, doubled or filled with garbage and pass."""

import itertools

import numpy as np
import pytest
import torch

import goldenctl
from benchmarks.random_formulas import ROWS, WIDTH, random_formula
from tests.helpers import normal, status

SHAPE = (4, ROWS // 4, 2, WIDTH // 2)
SPOILERS = {
    "zeroed": lambda part, _: 0 * part,
    "doubled": lambda part, _: 2 * part,
    "garbage": lambda part, rng: rng.normal(0, 8 * np.abs(part).max(), part.shape),
}


def parts(rng):
    """A line along each long axis, a slab across each axis, and a tile."""
    point = [int(rng.integers(size)) for size in SHAPE]
    for axis in range(4):
        yield tuple(point[each] if each == axis else slice(None) for each in range(4))
    for axis in (1, 3):
        yield tuple(slice(None) if each == axis else point[each] for each in range(4))
    yield point[0], slice(4, 12), point[2], slice(8, 16)


@pytest.mark.parametrize("seed", range(48))
def test_random_formulas_in_any_order_of_axes(seed):
    rng = np.random.default_rng(seed)
    formula, order = random_formula(seed, scale=(1, 8, 32)[seed % 3]), tuple(map(int, rng.permutation(4)))
    dtype, right = formula.inputs[0].dtype, formula.exact().reshape(SHAPE)

    def permuted(*inputs):
        return formula.function(*inputs).reshape(SHAPE).transpose(order).astype(dtype)

    reference, passed, tried = goldenctl.reference(permuted, *formula.inputs), [], 0
    for part, (name, spoil) in itertools.product(parts(rng), SPOILERS.items()):
        if np.median(np.abs(right[part])) >= np.abs(right).mean() / 4:
            dump, tried = right.copy(), tried + 1
            dump[part] = spoil(right[part], rng)
            with np.errstate(over="ignore"):
                passed += [(part, name)] * (status(dump.transpose(order).astype(dtype), reference) == "pass")
    assert not passed, f"{formula}: of {tried}"


def test_heads_with_a_steep_bias():
    def attention(q, k, v, slopes):
        bias = slopes[:, None, None] * torch.arange(len(k))
        weights = (q.float().transpose(0, 1) @ k.float().permute(1, 2, 0) / 4 + bias).softmax(-1)
        return (weights @ v.float().transpose(0, 1)).transpose(0, 1).to(q.dtype)

    inputs = normal(8, 6, 16, dtype="bfloat16"), *normal(2, 900, 6, 16, dtype="bfloat16"), 0.5 ** torch.arange(6)
    reference, right = goldenctl.reference(attention, *inputs), attention(*inputs)
    assert status(right, reference) == "pass"
    for head, value in itertools.product(range(6), (0, 3)):
        assert status(right.index_fill(1, torch.tensor(head), value), reference) == "fail"


def test_the_end_of_a_long_decay():
    def decayed(rates, x):
        total = (-rates.float().exp()).cumsum(0)
        return ((total[:, None] - total).clamp(max=0).exp().tril() @ x.float()).to(x.dtype)

    inputs = normal(96, dtype="bfloat16"), normal(96, 32, dtype="bfloat16")
    reference, dump = goldenctl.reference(decayed, *inputs), decayed(*inputs)
    assert status(dump, reference) == "pass"
    dump[-4:] = 0
    assert status(dump, reference) == "fail"
