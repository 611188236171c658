"""Derived deviations against kernels that really round, on random formulas and awkward inputs."""

import numpy as np
import pytest

import goldenctl
from benchmarks.accumulators import BF16, F16, F32
from benchmarks.deviations import LEAST_RATIO, MOST_RATIO, derived_deviations, ratio, statuses
from benchmarks.random_formulas import INPUTS, random_formula
from tests.helpers import status


@pytest.mark.parametrize("seed", range(60))
def test_the_derived_deviation_is_near_the_simulated_one(seed):
    assert LEAST_RATIO <= ratio(random_formula(seed)) <= MOST_RATIO


@pytest.mark.parametrize("seed", range(0, 120, 2))
def test_float16_kernels_that_round_every_step_pass(seed):
    assert statuses(random_formula(seed)) == ["pass"] * 4


@pytest.mark.parametrize("seed", range(20))
def test_float32_kernels_pass_and_a_tenth_of_a_percent_does_not(seed):
    formula = random_formula(seed)
    inputs = [x.astype(F32) for x in formula.inputs]
    reference, right = goldenctl.reference(formula.function, *inputs), formula.function(*inputs)
    assert [status(right * F32(factor), reference) for factor in (1, 1.001)] == ["pass", "fail"]


def centred(x):
    return x - x.mean(-1, keepdims=True)


def shares(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


SPELLINGS = {
    "centred product": [
        lambda x, w: centred(x) @ w,
        lambda x, w: (w.T @ (x.T - x.T.sum(0) / 64)).T,
        lambda x, w: np.einsum("ik,kj->ij", x + -x.mean(1)[:, None], w),
    ],
    "weighted by shares": [
        lambda x, w: shares(x) @ w,
        lambda x, w: (w.T @ shares(x).T).T,
        lambda x, w: (lambda e: e * (1 / e.sum(1))[:, None])(np.exp(x - x.max(1)[:, None])) @ w,
    ],
    "norm of a product": [
        lambda x, w: (lambda y: y / np.sqrt((y * y).mean(-1, keepdims=True)))(x @ w),
        lambda x, w: (lambda y: y * np.square(y).mean(1)[:, None] ** -0.5)(x @ w),
        lambda x, w: (lambda y: (y / np.sqrt((y**2).sum(0) / 64)).T)(w.T @ x.T),
    ],
    "running sum": [
        lambda x, w: centred(x).cumsum(-1),
        lambda x, w: centred(x) @ np.tri(64, dtype=x.dtype).T,
        lambda x, w: centred(x).T.cumsum(0).T,
    ],
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_get_nearly_the_same_deviations(name, kind):
    rng = np.random.default_rng(3)
    x, w = (INPUTS[kind](rng, (64, 64)).astype(F16) for _ in range(2))
    means = [derived_deviations(each, x, w / 64).mean() for each in SPELLINGS[name]]
    assert max(means) <= 1.5 * min(means)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_many_rows_that_each_have_one_error(dtype):
    """Rows and columns must not be pooled here, since a row's columns are one sample."""
    rng = np.random.default_rng(4)
    x, w = rng.normal(1, 1, (8192, 64)).astype(dtype), rng.uniform(0.9, 1, (64, 64)).astype(dtype)
    mean = (x.astype(F32).sum(-1, keepdims=True).astype(dtype) / 64).astype(dtype)
    exact = centred(x.astype(float)) @ w.astype(float)
    errors = (x - mean).astype(float) @ w.astype(float) - exact
    assert np.abs(errors / derived_deviations(lambda x, w: centred(x) @ w, x, w)).max() < 6
