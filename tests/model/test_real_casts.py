"""A cast that the result depends on takes place, so the golden is PyTorch's answer."""

import numpy as np
import pytest
import torch

import goldenctl
from tests.helpers import normal, status


def two_sum(a, b):
    total = a + b
    of_b = total - a
    return (a - (total - of_b)) + (b - of_b)


RESIDUES = {
    "of a cast": (lambda a, b: a - a.half().float(), "float32"),
    "of an update": (lambda a, b: (lambda new: new - new.bfloat16().float())(a.float() + b.float() / 512), "bfloat16"),
    "of a cast sum": (lambda a, b: (a + b).half().float() - a - b, "float32"),
    "of a sum": (two_sum, "float32"),
    "of a 16-bit sum": (two_sum, "float16"),
}


@pytest.mark.parametrize("name", RESIDUES)
def test_the_residue_of_a_rounding(name):
    formula, dtype = RESIDUES[name]
    inputs = normal(2, 32, 32, dtype=dtype)
    reference, right = goldenctl.reference(formula, *inputs), formula(*inputs)
    assert right.any()
    assert np.allclose(reference.golden, right.numpy(), rtol=0, atol=right.abs().max().item() / 1000)
    assert [status(right * factor, reference) for factor in (1, 0, -1)] == ["pass", "fail", "fail"]


OVERFLOWS = [
    lambda x: (x * 30000).half().isinf(),
    lambda x: ~(x.half() * 30000).isfinite().all(0),
    lambda x: (x * 30000).half().abs() == torch.inf,
    lambda x: (x * 1.5e38).isinf(),
]


@pytest.mark.parametrize("formula", OVERFLOWS, ids=range(len(OVERFLOWS)))
def test_a_test_for_overflow(formula):
    x = normal(24, 40)
    reference, right = goldenctl.reference(formula, x), formula(x)
    assert 0 < right.sum() < right.numel()
    assert np.array_equal(reference.golden, right.numpy())
    assert [status(each, reference) for each in (right, torch.zeros_like(right))] == ["pass", "fail"]


def test_overflows_that_the_formula_replaces():
    def cleaned(x):
        return (x * x).nan_to_num(posinf=-1)

    x = normal(512, dtype="float16") * 200
    reference = goldenctl.reference(cleaned, x)
    assert [status(each, reference) for each in (cleaned(x), (x * x).nan_to_num())] == ["pass", "fail"]
