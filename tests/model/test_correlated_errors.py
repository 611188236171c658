"""Formulas whose errors do not add as independent ones. Each needs one special rule, or the simulation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import goldenctl
from benchmarks.accumulators import BF16, F16, F32, RIGHT_MATMULS
from benchmarks.deviations import LEAST_RATIO, MOST_RATIO, derived_deviations, ratio, statuses
from benchmarks.random_formulas import STEPS, RandomFormula
from tests.helpers import status, verdict


@dataclass(frozen=True)
class Given(RandomFormula):
    body: Callable

    def function(self, x, w, g, rounded=lambda value: value):
        return self.body(rounded, x, w, g)


def given(body, x, dtype=F16):
    rng = np.random.default_rng(1)
    w, g = rng.normal(size=(x.shape[-1],) * 2) / x.shape[-1] ** 0.5, rng.uniform(0.9, 1.1, x.shape[-1])
    return Given((), "", tuple(each.astype(dtype) for each in (x, w, g)), body)


def doubled_three_times(r, x, w, g):
    y = r(x * g)
    for _ in range(3):
        y = r(y * r(y * g))
    return y


def newtons_reciprocal(r, x, w, g):
    y = r(x * g)
    for _ in range(10):
        y = r(y * r(2 - r(x * y)))
    return y


def many_norms(r, x, w, g):
    for _ in range(6):
        x = STEPS["rms_norm"](r, x, w, g)
    return x


def peaked_softmax(r, x, w, g):
    return STEPS["softmax"](r, r(x * g), w, g)


def log_mean_exp(r, x, w, g):
    scores = r(r(x * g) - r(x[::-1] * g))
    top = scores.max(1, keepdims=True)
    return r(top + r(np.log(r(r(np.exp(r(scores - top))).mean(1, keepdims=True)))))


def sum_of_a_scaled_row(r, x, w, g):
    return r(r(x * r(x[:, :1] * g[0])) @ abs(w))


def normal_values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


def uniform_values(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


NEAR_ONE = uniform_values(0.9, 1.1, 48, 64)
FORMULAS = {
    "one error that is used many times": given(doubled_three_times, NEAR_ONE),
    "an iteration that damps its errors": given(newtons_reciprocal, NEAR_ONE),
    "many norms in a row": given(many_norms, NEAR_ONE),
    "a softmax with one large term": given(peaked_softmax, normal_values(48, 64) + 20 + 9 * np.eye(48, 64)),
    "a maximum that is taken off and put back": given(log_mean_exp, normal_values(256, 6) / 4 + 20),
    "a factor that all terms share": given(sum_of_a_scaled_row, NEAR_ONE),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_derived_deviation_is_near_the_simulated_one(name):
    assert LEAST_RATIO <= ratio(FORMULAS[name]) <= MOST_RATIO
    assert statuses(FORMULAS[name]) == ["pass"] * 4


def test_a_maximum_cancels_through_a_constant_of_seven_digits():
    def shares(x, g, log2_e):
        scores = x * g
        top = scores.max(1, keepdims=True)
        return np.exp2((scores - top) * log2_e) / np.exp(scores - top).sum(1, keepdims=True)

    x, g = (normal_values(8, 64) + 40).astype(F16), NEAR_ONE[0].astype(F16)
    exact, short, other = (
        derived_deviations(lambda x, g, each=each: shares(x, g, each), x, g).mean()
        for each in (np.log2(np.e), 1.442696, 1.4427)
    )
    assert short == pytest.approx(exact, rel=0.02)
    assert other > 1.1 * exact


def test_three_terms_may_be_added_in_another_order():
    a = uniform_values(100, 200, 4096).astype(BF16)
    c = uniform_values(1, 2, 4096).astype(BF16)
    reference = goldenctl.reference(lambda a, b, c: (a + b) + 4 * c, a, -a, c)
    assert status(a + (-a + c * BF16(4)), reference) == "pass"


def test_the_errors_of_a_few_rows_may_all_be_large():
    """A row's scale has one error, which here is as large as its roundings can make it."""
    x = normal_values(1, 4096).astype(F16)
    reference = goldenctl.reference(lambda x: x * np.exp(x[:, :1] * x[:, 1:2] + 8), x, compute="float16")
    ((_, target),) = reference.targets.items()
    assert target.verdict.independent == 8
    assert target.verdict.rms_limit == pytest.approx((1 + 2 * (14 / 8) ** 0.5 + 2 * 14 / 8) ** 0.5, abs=0.01)


def test_truncating_accumulators_in_a_chain_of_products():
    x, w = uniform_values(0, 1, 32, 512).astype(F32), uniform_values(0, 1 / 256, 512, 512).astype(F32)

    def chain(x, w, product=np.matmul):
        for _ in range(10):
            x = product(x, w)
        return x

    assert status(chain(x, w, RIGHT_MATMULS["truncating per 8"]), goldenctl.reference(chain, x, w)) == "pass"


def test_a_deep_float32_formula_with_a_16_bit_result():
    """The weights enlarge an error once, and the rules would have them do so in every layer."""

    def layers(x, w):
        for _ in range(20):
            x = x @ w
        return x.astype(F16)

    x, (left, right) = normal_values(32, 64), np.linalg.qr(normal_values(64, 2))[0].T
    inputs = x, np.eye(64, dtype=F32) + 16 * np.outer(left, right)
    reference, result = goldenctl.reference(layers, *inputs), layers(*inputs)
    assert [status(each, reference) for each in (result, result * F16(1.01))] == ["pass", "fail"]


def test_casts_that_a_kernel_may_skip():
    def formula(x, w):
        return ((x @ w).astype(F16).astype(x.dtype) @ w) @ w

    x, w = normal_values(48, 64), normal_values(64, 64) / 8
    reference, skipped = goldenctl.reference(formula, x, w), x @ w @ w @ w
    assert [status(each, reference) for each in (formula(x, w), skipped)] == ["pass", "pass"]
    of_the_cast = np.abs(skipped - reference.golden).mean() / np.abs(skipped).mean()
    assert verdict(skipped, reference).allowance_width < 12 * of_the_cast


def test_a_cast_may_flip_near_a_tie():
    """The two roundings cancel in the sum, so a run that skips the cast shows no change."""

    def formula(x, ones):
        return np.tanh((x * ones[0, 0]).astype(F16).astype(F32) @ ones @ ones / 8)

    x, ones = np.tile(F32([1 + 2**-11 + 2**-23, 1 + 3 * 2**-11 - 2**-23]), (16, 1)), np.ones((2, 2), F32)
    flipped = x.copy()
    flipped[0, 0] -= 2**-23
    assert status(formula(flipped, ones), goldenctl.reference(formula, x, ones)) == "pass"


def test_weights_that_float16_rounds_to_zero_all_err_one_way():
    scores, v = uniform_values(-18, -17.5, 32, 16384).astype(F16), uniform_values(64, 128, 16384, 32).astype(F16)
    scores[:, 0], v[0] = 0, 1
    reference = goldenctl.reference(lambda scores, v: np.exp(scores) @ v, scores, v)
    assert status((np.exp(scores).astype(F32) @ v.astype(F32)).astype(F16), reference) == "pass"


def test_an_interpolation_may_weight_both_ends():
    a, b = uniform_values(1, 2, 2, 4096).astype(F16)
    w = uniform_values(0, 0.1, 4096).astype(F16)
    assert status(a * (1 - w) + b * w, goldenctl.reference(lambda a, b, w: a + (b - a) * w, a, b, w)) == "pass"


def moving_average(x, decay):
    state, states = torch.zeros_like(x[0]), []
    for row in x:
        state = state * decay + row
        states.append(state)
    return torch.stack(states)


@pytest.mark.parametrize("decay", [0.999, 0.9985])
def test_a_rounded_constant_errs_alike_in_every_step_of_a_loop(decay):
    x = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    reference = goldenctl.reference(moving_average, x, decay)
    assert goldenctl.judge(moving_average(x, decay), reference).passed
    assert not goldenctl.judge(moving_average(x, decay - 5e-7), reference, explain=False).passed
