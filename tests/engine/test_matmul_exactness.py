from fractions import Fraction

import numpy as np
import pytest

import goldenctl
from tests import oracle
from tests.helpers import BF16


def exact(a, b):
    return np.vectorize(Fraction)(a.astype(float)) @ np.vectorize(Fraction)(b.astype(float))


def assert_rounded_once(golden, fractions):
    expected = [oracle.nearest(value, golden.dtype.name) for value in fractions.ravel()]
    assert golden.astype(float).ravel().tolist() == expected


@pytest.mark.parametrize("out", [np.float16, BF16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
def test_golden_is_the_exact_result_rounded_once(dtype, out):
    rng = np.random.default_rng(1)
    a, b = (
        (rng.uniform(-1, 1, shape) * 2.0 ** rng.integers(-12, 3, shape)).astype(dtype) for shape in ((6, 70), (70, 9))
    )
    assert_rounded_once(goldenctl.reference("matmul", a, b, out_dtype=out).golden, exact(a, b))


@pytest.mark.parametrize(("out", "half_ulp"), [(np.float16, 2.0**-11), (BF16, 2.0**-8), (np.float32, 2.0**-24)])
def test_ties_that_float64_cannot_see(out, half_ulp):
    a = np.array([[1, half_ulp, nudge, 2.0**60, -(2.0**60)] for nudge in (2.0**-90, -(2.0**-90), 0)], np.float32)
    b = np.array([[1, -1]] * 5, np.float32)
    golden = goldenctl.reference("matmul", a, b, out_dtype=out).golden
    assert golden[:, 0].tolist() == [1 + 2 * half_ulp, 1, 1]
    assert_rounded_once(golden, exact(a, b))


def test_bias_relu_and_scale_are_inside_the_one_rounding():
    a = np.array([[2.0**-11, 2.0**-80], [2.0**-11, -(2.0**-80)], [-3, 0]], np.float32)
    b, bias = np.ones((2, 1), np.float32), np.ones(1, np.float32)
    golden = goldenctl.reference("matmul", a, b, bias, relu=True, scale=-0.5, out_dtype="float16").golden
    assert golden.ravel().tolist() == [-0.5 - 2.0**-11, -0.5, 0]


def test_batched_and_transposed_ties():
    rng = np.random.default_rng(2)
    a, b = (rng.integers(-30, 30, shape).astype(BF16) for shape in ((2, 3, 9, 4), (1, 5, 9)))
    golden = goldenctl.reference("matmul", a, b, transpose_a=True, transpose_b=True).golden
    assert_rounded_once(golden, exact(a.swapaxes(-1, -2), b.swapaxes(-1, -2)))


@pytest.mark.parametrize(("dtype", "k"), [(np.int8, 3000), (np.int16, 500), (np.int32, 40)])
def test_integer_products_are_exact_at_full_range(dtype, k):
    limits, rng = np.iinfo(dtype), np.random.default_rng(3)
    a, b = (
        rng.integers(limits.max // 9, limits.max // 8 if k < 99 else limits.max, shape).astype(dtype)
        for shape in ((3, k), (k, 4))
    )
    golden = goldenctl.reference("matmul", a, b, out_dtype="int64").golden
    assert golden.tolist() == (a.astype(object) @ b.astype(object)).tolist()


def test_float64_goldens_just_past_a_tie():
    rows = [[1, 2.0**-53 * half, 2.0**-200 * nudge] for half in (1, 3, -0.5, -1.5) for nudge in (1, -1, 0)]
    a, b = np.array(rows), np.ones((3, 1))
    assert_rounded_once(goldenctl.reference("matmul", a, b).golden, exact(a, b))


def test_a_large_scale_magnifies_what_float64_lost():
    a = np.array([[2.0**40, 2.0**-20, -(2.0**40)], [2.0**40, 2.0**-21, -(2.0**40)]], np.float32)
    golden = goldenctl.reference("matmul", a, np.ones((3, 1), np.float32), scale=2.0**20, relu=True).golden
    assert golden.ravel().tolist() == [1, 0.5]
