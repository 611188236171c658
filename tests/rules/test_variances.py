"""Each variance against the table in docs/verdict.md, and against the errors of kernels that really round.

A rule that is looser than the table would pass wrong kernels without failing any other test.
"""

import math

import numpy as np
import pytest

import goldenctl
from benchmarks import models
from benchmarks.accumulators import BF16, F16, F32, F64
from goldenctl.evaluation.kernel import Kernel
from goldenctl.evaluation.walk import Walker
from goldenctl.tensors.boxes import whole
from tests.helpers import passes, verdict

U = {F32: 2.0**-24, F16: 2.0**-11, BF16: 2.0**-8}


def variance(formula, *arrays, **keys):
    """Of the result, before the output's own rounding."""
    reference = goldenctl.reference(formula, *arrays, **keys)
    (target,), recorded = reference.targets.values(), reference.formula
    kernel = Kernel(recorded.arithmetic())
    (node,) = kernel.outputs([recorded.results["out"]], [target.spec.dtype])
    with np.errstate(all="ignore"):
        return Walker(kernel.machine, {}).evaluate([(node, whole(node.shape))])[0].variances()


def close(expected, rel=1e-3):
    return pytest.approx(expected, rel=rel, abs=0)


def rounding(value, dtype):
    return (U[dtype] * value) ** 2 / 3


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_arithmetic_hands_on_each_rounding_times_its_derivative(dtype):
    a, b, c = (np.array([each], dtype) for each in (3, 7, 5))
    assert variance(lambda a, b, c: a * b * c, a, b, c) == close(rounding(21, dtype) * 5**2)
    assert variance(lambda a, b, c: a * b / c, a, b, c) == close(rounding(21, dtype) / 5**2)
    assert variance(lambda a, b, c: a * b + b * c, a, b, c) == close(rounding(21, dtype) + rounding(35, dtype))
    from_divisor = rounding(21, dtype) * (5 / 21) ** 2 / (21 - 6 * rounding(21, dtype) ** 0.5) ** 2
    assert variance(lambda a, b, c: c / (a * b), a, b, c) == close(from_divisor)


def test_errors_from_one_source_add_as_deviations():
    a, b = F16([3]), F16([7])
    assert variance(lambda a, b: a * b + a * b, a, b) == close(4 * rounding(21, F16))
    assert variance(lambda a, b: np.square(a * b), a, b) == close(4 * 21**2 * rounding(21, F16))


def test_compute_sets_the_format_of_steps():
    a, b = F16([3]), F16([7])
    assert variance(lambda a, b: a * b * b, a, b, compute="float32") == close(2 * rounding(147, F32))
    assert variance(lambda a, b: a * b * b, a, b, compute="bfloat16") > rounding(147, BF16)
    assert variance(lambda a, b: a * b * b, F32([3]), F32([7])) == close(2 * rounding(147, F32))


@pytest.mark.parametrize(
    ("function", "plain"), [(np.exp, math.exp), (np.log, math.log), (np.tanh, math.tanh), (goldenctl.erf, math.erf)]
)
def test_a_function_takes_the_further_end_of_its_operand(function, plain):
    reach = 6 * rounding(0.75, BF16) ** 0.5
    spread = max(abs(plain(0.75 + side * reach) - plain(0.75)) for side in (-1, 1))
    found = variance(lambda a, b: function(a * b), np.array([1.5], BF16), np.array([0.5], BF16))
    assert found == close((spread / 6) ** 2)


@pytest.mark.parametrize("low", [-1, 0])
def test_a_product_inherits_variances_and_more_where_terms_share_a_sign(low):
    x, y, w = np.random.default_rng(0).uniform(low, 1, (3, 256)).astype(BF16)
    terms = x.astype(F64) * y.astype(F64) * w.astype(F64)
    lined_up = 1 + max(terms.sum() ** 2 / (terms @ terms) - 4, 0) / 4
    found = variance(lambda x, y, w: models.product((x * y)[None], w[:, None]), x, y, w)
    assert found.item() == close(rounding(terms, BF16).sum() * lined_up)


@pytest.mark.parametrize("k", [40, 1024])
def test_a_products_own_error(k):
    a, b = np.random.default_rng(k).uniform(-1, 1, (2, k)).astype(F32)
    terms = a.astype(F64) * b
    partial = [math.fsum(terms[:stop]) for stop in range(0, k + max(k // 8, 64), max(k // 8, 64))]
    peak, rss = max(max(abs(each), abs(partial[-1] - each)) for each in partial), math.hypot(*terms)
    walk, bias = 4 * k**0.5 * U[F32] * (peak + 2 * rss), k / 8 * U[F32] * (peak + 0.6 * rss)
    assert variance(np.matmul, a[None], b[:, None]).item() == close((walk / 6) ** 2 + (bias / 1.5) ** 2)


def test_only_values_near_a_tie_may_round_either_way():
    x = F32([0.5, 0.6, 0.7])
    reference = goldenctl.reference(lambda x: np.rint(x * F32(5)).astype(np.int8), x)
    outcomes = {(2, 3, 3): True, (3, 3, 4): True, (2, 4, 3): False, (2, 2, 3): False, (1, 3, 3): False}
    assert {dump: passes(np.int8(dump), reference) for dump in outcomes} == outcomes


def test_a_mask_saturates_however_large_it_is():
    x = np.random.default_rng(0).normal(size=(16, 16)).astype(F16)
    for mask in (-np.inf, np.finfo(F32).min, np.finfo(F64).min, -1e9):

        def masked(x, mask=mask):
            return models.softmax(x.astype(F32) * 0.3 + np.where(np.tri(16), 0, mask)).astype(x.dtype)

        reference, right = goldenctl.reference(masked, x), masked(x)
        assert (verdict(right, reference).status, verdict(right, reference).unjudged) == ("pass", 0)
        assert verdict(masked(x, 0), reference).status == "fail"
        assert not passes(np.where(right == 0, F16(1e-4), right), reference)


def test_infinity_from_exact_operands_is_certain():
    reference = goldenctl.reference("rsqrt", F32([0, 4]))
    assert [passes(F32([each, 0.5]), reference) for each in (np.inf, 0, 3e38, np.nan)] == [True, False, False, False]


CHAINS = {
    "swiglu": (models.swiglu, [(64, 512)]),
    "rope": (models.rope, [(64, 128)] * 3),
    "rms_norm": (models.rms_norm, [(256, 64), (64,)]),
    "softmax": (models.softmax, [(256, 64)]),
    "mlp": (models.mlp, [(32, 64), (256, 64), (64, 128)]),
    "attention": (models.attention, [(1, 2, 64, 32)] * 3),
}


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("name", CHAINS)
def test_the_deviation_is_that_of_a_kernel_that_makes_every_rounding(name, dtype):
    formula, shapes = CHAINS[name]
    rng = np.random.default_rng(1)
    arrays = [rng.normal(0, 0.5, shape).astype(dtype) for shape in shapes]
    exact = formula(*(x.astype(F64) for x in arrays))
    deviation = np.sqrt(variance(formula, *arrays) + rounding(exact, dtype))
    errors = (formula(*arrays).astype(F64) - exact) / np.maximum(deviation, 2.0**-24)
    assert 0.3 < np.sqrt(np.mean(errors**2)) < 1
    assert np.abs(errors).max() < 6
