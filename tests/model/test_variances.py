"""Each variance against the rules in docs/design.md, and against the errors of kernels that really round.

A rule that is looser than the table would pass wrong kernels without failing any other test.
"""

import math

import numpy as np
import pytest

import goldenctl
from benchmarks import models
from benchmarks.accumulators import BF16, F16, F32, F64
from goldenctl.engine.walk import Walker
from goldenctl.model.kernel import Kernel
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
    correlation_factor = 1 + max(terms.sum() ** 2 / (terms @ terms) - 4, 0) / 4
    found = variance(lambda x, y, w: models.product((x * y)[None], w[:, None]), x, y, w)
    assert found.item() == close(rounding(terms, BF16).sum() * correlation_factor)


@pytest.mark.parametrize("k", [40, 1024])
def test_a_products_own_error(k):
    a, b = np.random.default_rng(k).uniform(-1, 1, (2, k)).astype(F32)
    terms = a.astype(F64) * b
    peak, rss = partial_sums(terms, max(k // 8, 64))
    walk, bias = 4 * k**0.5 * U[F32] * (peak + 2 * rss), k / 8 * U[F32] * (peak + 0.6 * rss)
    assert variance(np.matmul, a[None], b[:, None]).item() == close((walk / 6) ** 2 + (bias / 1.5) ** 2)


def partial_sums(terms, segment):
    partial = [math.fsum(terms[:stop]) for stop in range(0, len(terms) + segment, segment)]
    return max(max(abs(each), abs(partial[-1] - each)) for each in partial), math.hypot(*terms)


def test_a_large_product_takes_the_usual_peak():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 128, 128)).astype(F32).astype(F64)
    rss = np.sqrt(a**2 @ b**2)
    peak = np.abs(a @ b) + rss / 2
    walk, bias = 4 * 128**0.5 * U[F32] * (peak + 2 * rss), 16 * U[F32] * (peak + 0.6 * rss)
    assert variance(np.matmul, a.astype(F32), b.astype(F32)) == close((walk / 6) ** 2 + (bias / 1.5) ** 2)


def test_a_large_product_follows_partial_sums_that_stray():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 128, 128)).astype(F32)
    a[0], b[:, 0] = 1, np.repeat([1, -1], 64)
    walk, bias = 4 * 128**0.5 * U[F32] * (64 + 2 * 128**0.5), 16 * U[F32] * (64 + 0.6 * 128**0.5)
    assert variance(np.matmul, a, b)[0, 0] == close((walk / 6) ** 2 + (bias / 1.5) ** 2)


def test_losses_that_cancel_only_in_the_top_binade():
    terms = (1 + 2.0**-11 * np.random.default_rng(0).choice([0.3, -0.2], 4090, p=[0.4, 0.6])).astype(F32)
    assert passes(np.cumsum(terms)[-1], goldenctl.reference(np.sum, terms))


def test_equal_terms_drift():
    """Each term lies 0.45 steps off the grid of the sum's second binade, and loses that much each time."""
    terms = np.full(250, 1 + 58 * 2.0**-23 / 2, F32)
    walk = (4 * 250**0.5 * U[F32] * (250 + 2 * 250**0.5) / 6) ** 2
    lost = abs(np.cumsum(terms)[-1] - terms.sum(dtype=F64))
    assert variance(np.sum, terms).item() > walk + (lost / 1.5) ** 2


@pytest.mark.parametrize(
    ("count", "mean", "spread", "dtype", "lost"),
    [
        (1024, 1, 0, F16, 1 / 6),
        (8192, 1, 0, F16, 1 / 2),
        (128, 1, 0.2, F16, (2 / 16 / 0.6) ** 2 / 48),
        (1024, 1, 2.5, BF16, 0),
    ],
)
def test_terms_that_are_nearly_equal_lose_a_share_of_their_sum(count, mean, spread, dtype, lost):
    terms = (mean + spread * np.resize([1.0, -1.0], count)).astype(F32)
    peak, rss = partial_sums(terms.astype(F64), max(count // 8, 64))
    walk = (count * (peak**2 / 2 + rss**2 / 4) + rss**2) * U[dtype] ** 2 / 3
    found = variance(np.matmul, terms[None], np.ones((count, 1), F32), accumulate=np.dtype(dtype).name)
    assert found.item() == close(walk + (lost * peak / 1.5) ** 2)


def test_a_sums_own_error():
    terms = np.random.default_rng(5).uniform(0, 1, 40).astype(F32)
    peak, rss = partial_sums(terms.astype(F64), 32)
    assert variance(np.sum, terms).item() == close((4 * 40**0.5 * U[F32] * (peak + 2 * rss) / 6) ** 2)
    in_a_tree = 8 * (rss**2 + peak**2 / 2) * U[F16] ** 2 / 3
    assert variance(np.sum, terms, accumulate="float16 tree").item() == close(in_a_tree)


def test_a_division_may_be_a_reciprocal_and_a_product():
    assert variance(np.divide, F32([3]), F32([7])) == close(5 * rounding(3 / 7, F32))


def test_operands_that_are_cut_to_tf32_err_twice_as_much_as_rounded_ones():
    a, b = F32([[3]]), F32([[7]])
    assert variance(np.matmul, a, b, compute="tf32").item() == close(2 * 4 * rounding(21, F16))


def test_arithmetic_is_exact_on_the_whole_numbers_that_every_format_holds():
    assert [variance(lambda x: (x + 1) * 1.5, np.array([each], BF16)).item() > 1e-6 for each in (200, 300)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("deviations", "odds"), [(0.01, 1 / 4), (5, 1 / 36)])
def test_a_rounding_near_a_tie(deviations, odds):
    inherited = variance(lambda x, y: (x + y) - y * 1.0, F32([1000.5]), F32([2**17]))
    x = F32([1000.5 + deviations * inherited.item() ** 0.5])
    assert variance(lambda x, y: np.rint((x + y) - y * 1.0), x, F32([2**17])) == close(inherited + odds)


def test_an_index_in_doubt_reaches_its_furthest_rival():
    x = F32([0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0])
    assert variance(lambda x: np.argmax(x * 0.3), x).item() == close((4 / 2) ** 2)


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
