"""The arithmetic of real devices: what passes by default, and what needs a declaration."""

import math

import ml_dtypes
import numpy as np
import pytest

import goldenctl
from benchmarks.accumulators import BF16, F16, F32, F64, blocked, split_k
from tests.helpers import passes, verdict

E4M3 = ml_dtypes.float8_e4m3fn


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def short_asin(x):
    """Eight terms of the series, folded at the root of a half."""
    is_folded = np.abs(x) > F32(0.5**0.5)
    t = np.where(is_folded, np.sqrt(1 - x * x), np.abs(x))
    series = sum(F32(math.comb(2 * n, n) / 4**n / (2 * n + 1)) * t ** (2 * n + 1) for n in range(8))
    return np.copysign(np.where(is_folded, F32(np.pi / 2) - series, series), x)


def test_short_series_pass_and_shorter_ones_fail():
    x = np.linspace(-1, 1, 20001, dtype=F32)
    assert np.abs(short_asin(x) - np.arcsin(x)).max() > 5e-5
    assert passes(short_asin(x), goldenctl.reference("asin", x))
    assert passes(F32(np.pi / 2) - short_asin(x), goldenctl.reference("acos", x))
    assert not passes(np.arcsin(x) + 6 * (short_asin(x) - np.arcsin(x)), goldenctl.reference("asin", x))
    x = x * 20
    wobble = np.sin(9 * x) * np.minimum(np.abs(x), 1)
    assert passes(np.arctan(x) + F32(5e-6) * wobble, goldenctl.reference("atan", x))
    assert not passes(np.arctan(x) + F32(2e-5) * wobble, goldenctl.reference("atan", x))


def test_atan_may_clip_its_argument_and_is_accurate_near_zero():
    large, small = np.geomspace(1e4, 1e6, 500, dtype=F32), np.linspace(0.02, 0.03, 500, dtype=F32)
    reference = goldenctl.reference("atan", large)
    assert [passes(np.arctan(np.minimum(large, limit)), reference) for limit in (1e4, 3e3)] == [True, False]
    assert not passes(np.arctan(small) + F32(4e-6), goldenctl.reference("atan", small))


def test_a_measured_function_may_be_a_few_steps_off():
    x = np.linspace(0.1, 0.4, 2000, dtype=F32)
    reference, exact = goldenctl.reference(np.i0, x), np.i0(x.astype(F64))
    first = np.arange(2000) == 0
    errors = [2, 12, 60 * first]
    assert [passes((exact * (1 + each * 2.0**-24)).astype(F32), reference) for each in errors] == [True, False, False]


def test_hypot_may_keep_its_divisor_from_zero():
    x = np.geomspace(1e-8, 1e-6, 500, dtype=F32)
    reference = goldenctl.reference(np.hypot, x, x)
    assert [passes(np.hypot(x, x) + F32(each), reference) for each in (1e-9, 4e-9)] == [True, False]


@pytest.mark.parametrize(("function", "roundoffs"), [(np.log, 8), (np.exp, 14), (np.cbrt, 10)])
def test_a_float32_function_may_be_two_steps_off_and_little_more(function, roundoffs):
    x = np.linspace(0.1, 0.4, 2000, dtype=F32)
    reference, exact = goldenctl.reference(function, x), function(x.astype(F64))
    results = [(exact * (1 + each * 2.0**-24)).astype(F32) for each in (2, roundoffs)]
    assert [passes(each, reference) for each in results] == [True, False]


@pytest.mark.parametrize("dtype", [F32, F16])
def test_expm1_may_be_exp_less_one(dtype):
    x = np.concatenate([np.linspace(-5, 5, 4001), np.geomspace(1e-7, 0.1, 999)]).astype(dtype)
    assert passes(np.exp(x) - 1, goldenctl.reference("expm1", x))
    assert not passes(np.exp(x) - dtype(0.99), goldenctl.reference("expm1", x))


def test_half_activations_may_do_every_step_in_half():
    x = np.arange(1 << 16, dtype=np.uint16).view(F16)
    x = x[np.abs(x) < 30]
    with np.errstate(over="ignore"):
        inner = (x * x * x * F16(0.044715) + x) * F16(-1.5957691)
        kernels = [
            ("sigmoid", {}, 1 / (1 + np.exp(-x))),
            ("silu", {}, x / (1 + np.exp(-x))),
            ("gelu", {"approximate": "tanh"}, x / (1 + np.exp(inner))),
        ]
    for op, keys, dump in kernels:
        reference = goldenctl.reference(op, x, **keys)
        assert verdict(dump, reference).message == ""
        assert not passes(dump * F16(1.01), reference)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_subnormals_may_be_zero_or_kept(dtype):
    tiny = np.finfo(dtype).tiny
    x = np.array([tiny / 4, tiny / 2, 1, 2, 3], dtype)

    def flushed(values):
        return np.where(np.abs(values) < tiny, dtype(0), values)

    cases = {
        "exp": (np.exp, [np.log(x)]),
        "sqrt": (np.sqrt, [x]),
        "log": (np.log, [x]),
        "div": (np.divide, [x, x[::-1] + 1]),
    }
    for op, (kernel, inputs) in cases.items():
        reference = goldenctl.reference(op, *inputs)
        with np.errstate(divide="ignore"):
            assert passes(kernel(*inputs), reference), op
            assert passes(flushed(kernel(*map(flushed, inputs))), reference), op
        assert not passes(kernel(*inputs) * dtype(1.01), reference), op


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
def test_a_lone_function_may_be_one_step_off_in_every_element(rng, dtype):
    reference = goldenctl.reference("exp", rng.uniform(-1, 1, 300_000).astype(dtype))
    codes = reference.golden.view(f"u{reference.golden.itemsize}")
    assert all(passes(each.view(dtype), reference) for each in (codes ^ 1, codes + 1, codes - 1))
    assert not passes((codes + 30).view(dtype), reference)


def test_a_cast_keeps_its_own_rule_for_overflow():
    x = F32([1e5, 1])
    assert not passes(F16([65504, 1]), goldenctl.reference("cast", x, out_dtype=F16))
    assert not passes(F16([np.inf, 1]), goldenctl.reference("cast", x, out_dtype=F16, saturate=True))


def tree(x):
    while x.shape[-1] > 1:
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]


@pytest.mark.parametrize("low", [-1, 0])
def test_a_half_tree_fails_and_is_told_the_declaration_that_passes(rng, low):
    x = rng.uniform(low, 1, (256, 4096)).astype(F16)
    result = verdict(tree(x), goldenctl.reference("reduce_sum", x, axis=-1))
    assert result.status == "fail"
    assert result.findings[0].message.endswith('set accumulate = "float16 tree"')
    declared = goldenctl.reference("reduce_sum", x, axis=-1, accumulate="float16 tree")
    assert passes(tree(x), declared)
    assert not passes(tree(x * (np.arange(4096) >= 64)), declared)


def fp8_tensor_core(a, b):
    """Hopper keeps 13 fraction bits of its accumulator, and kernels move it to float32 every 128 terms."""

    def kept(total):
        step = 2.0 ** (np.frexp(total)[1] - 14)
        return np.trunc(total / step) * step

    result = 0
    for first in range(0, len(b), 128):
        total = 0
        for k in range(first, first + 128, 32):
            total = kept(total + a[:, k : k + 32].astype(F64) @ b[k : k + 32].astype(F64))
        result = result + total
    return result.astype(F32)


@pytest.mark.parametrize("low", [-1, 0])
@pytest.mark.parametrize(
    ("dtype", "kernel", "declaration"),
    [
        (F16, lambda a, b: split_k(a, b, F16), "float16 tree"),
        (BF16, lambda a, b: split_k(a, b, BF16), "bfloat16 tree"),
        (E4M3, fp8_tensor_core, "float16 tree"),
    ],
)
def test_narrow_sums_have_a_declaration_that_still_catches_a_dropped_tile(rng, dtype, kernel, declaration, low):
    a, b = (rng.uniform(low, 1, shape).astype(dtype) for shape in ((32, 2048), (2048, 32)))
    declared = goldenctl.reference("matmul", a, b, out_dtype=F32, accumulate=declaration)
    assert not passes(kernel(a, b), goldenctl.reference("matmul", a, b, out_dtype=F32))
    assert passes(kernel(a, b), declared)
    a[:, -64:] = 0
    assert not passes(kernel(a, b), declared)


def test_no_declaration_is_offered_that_would_pass_anything(rng):
    a, b = (rng.uniform(-1, 1, shape).astype(BF16) for shape in ((16, 16384), (16384, 16)))
    result = verdict(blocked(a, b, 1, BF16), goldenctl.reference("matmul", a, b, out_dtype=F32))
    assert result.status == "fail"
    assert [each for each in result.findings if "set " in each.message] == []


def from_a_table(values):
    """Good to about 3e-3."""
    fraction, exponent = np.frexp(values.astype(F64))
    return np.ldexp(np.rint(fraction * 300) / 300, exponent)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_the_approximate_instructions_fail_and_are_named(rng, dtype):
    x, gamma = rng.uniform(0.1, 9, (64, 128)).astype(dtype), rng.uniform(0.5, 2, 128).astype(dtype)
    x *= rng.uniform(0.2, 2, (64, 1)).astype(dtype)
    wide = x.astype(F64)
    norm = wide * from_a_table(((wide * wide).mean(-1, keepdims=True) + 1e-6) ** -0.5) * gamma
    kernels = [
        ("Rsqrt", from_a_table(wide**-0.5), goldenctl.reference("rsqrt", x)),
        ("Rsqrt", wide**-0.5 * 1.003, goldenctl.reference("rsqrt", x)),
        ("Reciprocal", from_a_table(1 / wide), goldenctl.reference("reciprocal", x)),
        ("Rsqrt", norm, goldenctl.reference("rms_norm", x, gamma, compute="float32")),
    ]
    for instruction, dump, reference in kernels:
        result = verdict(dump.astype(dtype), reference)
        assert result.status == "fail"
        assert f"the {instruction} instruction" in result.findings[0].message
