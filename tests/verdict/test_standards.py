import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import goldenctl
from goldenctl.verdict.standards.selection import STANDARDS
from tests.helpers import BF16, passes, verdict, with_standard

F16, F32, E4M3, E5M2 = np.float16, np.float32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def off(golden, count, by):
    actual = golden.copy()
    actual[:count] += golden.dtype.type(by)
    return actual


@pytest.mark.parametrize("standard", STANDARDS)
@pytest.mark.parametrize("dtype", [F16, BF16, F32])
def test_nan_and_infinity_match_only_themselves(standard, dtype):
    golden = np.ones(200_000, dtype)
    golden[-3:] = np.nan, np.inf, np.finfo(F16).max if dtype is F16 else 3.3e38
    chosen, near = with_standard(standard, golden), golden.copy()
    near.view(f"u{near.itemsize}")[0] += standard not in ("exact", "allclose")
    assert passes(near, golden, **chosen)
    for place, value in (
        (5, np.nan),
        (5, np.inf),
        (-3, 1),
        (-3, np.inf),
        (-2, -np.inf),
        (-2, np.nan),
        (-2, 6e4),
        (-1, np.inf),
    ):
        actual = golden.copy()
        actual[place] = value
        result = verdict(actual, golden, explain=False, **chosen, **{"max_bad": 0.5} if standard == "allclose" else {})
        assert (result.status, result.mismatches) == ("fail", 1)


def test_negative_zero():
    result = verdict(F32([-0.0]), F32([0.0]))
    assert (result.status, result.bitwise_match, result.value_match) == ("pass", False, True)
    assert not passes(F32([-0.0]), F32([0.0]), standard="exact")
    assert not passes(np.float64([-0.0]), F32([0.0]), standard="exact")
    assert not passes(np.float64([1 + 2**-40]), F32([1]), standard="exact")


@pytest.mark.parametrize(
    ("actual", "golden", "error"),
    [
        (np.uint8([1]), np.uint8([254]), 253),
        (np.int8([-128]), np.int8([127]), 255),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2**64 - 1),
        (np.int64([2**53 + 1]), np.int64([2**53]), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 2**64),
        (np.int8([-1]), np.uint8([255]), 256),
    ],
)
@pytest.mark.parametrize("standard", ["auto", "exact", "ulp", "allclose", "mixed", "mixed-ttk", "mere"])
def test_integer_errors_are_exact(actual, golden, error, standard):
    result = verdict(actual, golden, standard=standard)
    assert (result.status, result.max_abs_error, result.samples[0].error) == ("fail", error, error)


def test_the_dtype_rule_scales_with_the_golden():
    rng = np.random.default_rng(0)
    tiny = rng.normal(0, 1e-6, 5000).astype(F32)
    assert not passes(tiny * 0, tiny)
    assert not passes(tiny * 2, tiny)
    assert passes(tiny + F32(1e-12), tiny)
    row = np.exp(rng.uniform(-1, 1, 4096))
    assert not passes(np.full(4096, 1 / 4096, F16), (row / row.sum()).astype(F16))
    assert "rule for its dtype" in verdict(tiny, tiny).notes[0]


@pytest.mark.parametrize(("dtype", "relative"), [(F16, 2**-9), (BF16, 2**-6), (F32, 2**-13), (np.float64, 2**-40)])
def test_the_dtype_rule_at_its_threshold(dtype, relative):
    golden = np.ones(9, dtype)
    assert passes(off(golden, 1, 2 * relative), golden)
    assert not passes(off(golden, 1, 2.5 * relative), golden)


@pytest.mark.parametrize("mask", [-65504, -1e4, 6e4])
@pytest.mark.parametrize("share", [0.01, 0.6, 0.97])
def test_masks_excuse_nothing(mask, share):
    rng = np.random.default_rng(0)
    is_masked = rng.random((300, 300)) < share
    golden = np.where(is_masked, mask, rng.normal(0, 1, is_masked.shape)).astype(F16)
    assert not passes(np.where(is_masked, golden, F16(0)), golden)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, np.float64])
def test_ulp(dtype):
    golden = np.array([1, 0, -2], dtype)
    bits = golden.view(f"u{golden.itemsize}")
    assert passes((bits + 3).view(dtype), golden, ulp=3)
    assert verdict((bits + 4).view(dtype), golden, ulp=3).smallest_passing == {"ulp": 4}
    across_zero = np.array([1], bits.dtype).view(dtype)
    assert [passes(-across_zero, across_zero, ulp=steps) for steps in (0, 1, 2)] == [False, False, True]


@given(st.integers(0, 2**32), st.sampled_from([F16, F32]), st.floats(0, 1e-2), st.floats(0, 1e-2))
def test_allclose_counts_as_numpy_does_in_float64(seed, dtype, rtol, atol):
    rng = np.random.default_rng(seed)
    golden = rng.normal(0, 1, 400).astype(dtype)
    actual = (golden + (atol + rtol * np.abs(golden.astype(float))) * rng.choice([-1, 1, 0.5], 400)).astype(dtype)
    wrong = ~np.isclose(actual.astype(float), golden.astype(float), rtol, atol)
    result = verdict(actual, golden, rtol=rtol, atol=atol, explain=False)
    assert (result.mismatches, result.status == "pass") == (wrong.sum(), not wrong.any())
    assert [sample.index[0] for sample in result.samples] == np.flatnonzero(wrong)[:10].tolist()


@pytest.mark.parametrize("max_bad", [0.003, 3])
def test_max_bad(max_bad):
    golden = np.ones(1000, F32)
    assert [passes(off(golden, count, 1), golden, max_bad=max_bad) for count in (3, 4)] == [True, False]


def result_cmp(actual, golden, eps):
    """PyPTO's verdict, one element at a time."""
    bad = zeros = 0
    for a, g in zip(actual, golden, strict=True):
        bad += abs(g - a) > F32(eps) and (g == 0 or abs((g - a) / g) > F32(eps))
        zeros += abs(a) <= 1e-6 < abs(g)
    return bad <= int(F32(len(golden)) * F32(eps)) and zeros <= 1000


@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1e-2]), st.sampled_from([0.1, 30]))
def test_pypto_gives_pyptos_verdict(seed, eps, size):
    rng = np.random.default_rng(seed)
    golden = (rng.normal(0, size, 1000) * (rng.random(1000) > 0.1)).astype(F32)
    actual = (golden + eps * np.maximum(np.abs(golden), 1) * (rng.random(1000) < 2.5 * eps)).astype(F32)
    assert passes(actual, golden, eps=eps) == result_cmp(actual, golden, eps)


def test_pypto_counts_zeros():
    golden = np.full(300_000, 1e-4, F32)
    assert [passes(off(golden, count, -1e-4), golden, standard="pypto") for count in (1000, 1001)] == [True, False]


@pytest.mark.parametrize(
    ("standard", "dtype", "tolerance", "step", "cap"),
    [
        ("mixed", F32, 2 * 2**-13, 2**-23, 0.01),
        ("mixed", F16, 2 * 2**-10, 2**-10, 0.1),
        ("mixed", BF16, 2 * 2**-7, 2**-7, 0.25),
        ("mixed-ttk", F32, 2**-10 + 2**-16, 2**-23, 0.01),
        ("mixed-ttk", F16, 2 * 2**-9, 2**-10, 0.1),
        ("mixed-ttk", BF16, 2 * 2**-6, 2**-7, 1),
    ],
)
def test_mixed_at_its_thresholds(standard, dtype, tolerance, step, cap):
    golden, cap = np.ones(1000, dtype), cap // step * step
    dumps = [(1000, tolerance), (10, tolerance + step), (11, tolerance + step), (1, cap), (1, cap + 2 * step)]
    outcomes = [passes(off(golden, *dump), golden, standard=standard) for dump in dumps]
    assert outcomes == [True, True, False, True, False]


def test_mixed_cap_follows_the_golden_at_the_worst_element():
    golden = np.full(1000, 1024, F16)
    assert [passes(off(golden, 1, by), golden, standard="mixed") for by in (32, 33)] == [True, False]


@pytest.mark.parametrize(
    ("dtype", "threshold", "step"), [(F32, 2**-13, 2**-23), (F16, 2**-10, 2**-10), (BF16, 2**-7, 2**-7)]
)
def test_mere_at_its_thresholds(dtype, threshold, step):
    golden = np.ones(1000, dtype)
    dumps = [(499, 2 * threshold), (501, 2 * threshold), (1, 10 * threshold - step), (1, 10 * threshold + step)]
    assert [passes(off(golden, *dump), golden, standard="mere") for dump in dumps] == [True, False, True, False]


def at_one(dtype, standard, count, by):
    """Whether a dump of 1,000 passes where `count` elements differ by `by`. The side that cannot hold that is 1."""
    if dtype == "hf32":
        expected = goldenctl.reference("matmul", np.ones((1000, 1), F32), np.ones((1, 1), F32), hf32=True)
        return passes(off(np.ones((1000, 1), F32), count, by), expected, standard=standard)
    return passes(np.ones(1000, dtype), off(np.ones(1000, F32), count, by), standard=standard)


# The rest of the published table: mixed's t and floor, mixed-ttk's rtol, atol and cap, and mere's T.
@pytest.mark.parametrize(
    ("dtype", "t", "floor", "rtol", "atol", "cap", "threshold"),
    [
        ("hf32", 2**-10, 0.1, 2**-9, 2**-10, 0.1, 2**-11),
        (E4M3, 2**-3, 1, 2**-2, 2**-4, 4, 2**-3),
        (E5M2, 2**-2, 1, 2**-1, 2**-3, 8, 2**-2),
    ],
)
def test_hf32_and_fp8_at_their_thresholds(dtype, t, floor, rtol, atol, cap, threshold):
    def limit(relative, absolute):
        """The largest `by` that is within absolute + relative * |golden|."""
        return (absolute + relative) / (1 if dtype == "hf32" else 1 - relative)

    edges = [("mixed", 1000, limit(t, t)), ("mixed-ttk", 1000, limit(rtol, atol)), ("mixed-ttk", 1, cap)]
    edges += [("mere", 1000, limit(threshold, 0))] + [("mixed", 1, floor)] * (dtype == "hf32")
    for standard, count, by in edges:
        assert [at_one(dtype, standard, count, by * share) for share in (0.99, 1.01)] == [True, False]
    if dtype != "hf32":  # Only near a golden of zero are 32 ulp less than the floor.
        dumps = (off(np.zeros(1000, dtype), 1, by) for by in (floor, floor * 1.25))
        assert [passes(dump, np.zeros(1000, dtype), standard="mixed") for dump in dumps] == [True, False]


@pytest.mark.parametrize("standard", ["mixed", "mixed-ttk", "mere"])
def test_a_dtype_that_a_table_lacks_is_refused(standard):
    with pytest.raises(goldenctl.GoldenctlError, match="no numbers for float64"):
        passes(np.ones(3), np.ones(3), standard=standard)


@pytest.mark.parametrize("standard", STANDARDS)
@pytest.mark.parametrize("dtypes", [(F16, BF16, F32, E4M3, E5M2), (np.int8, np.int64, np.uint64)])
def test_any_bits_get_a_verdict_and_a_copy_passes(standard, dtypes):
    rng = np.random.default_rng(0)
    for dump_type, golden_type in itertools.product(dtypes, repeat=2):
        dump, golden = (np.frombuffer(rng.bytes(40 * np.dtype(t).itemsize), t) for t in (dump_type, golden_type))
        for each in (golden, np.zeros_like(golden)):
            chosen = with_standard(standard, each)
            assert verdict(each.copy(), each, **chosen).bitwise_match
            assert passes(each.copy(), each, **chosen)
            assert verdict(dump, each, **chosen).status == "fail"


@pytest.mark.parametrize("settings", [{"rtol": 1e-4}, {"atol": 1e-4, "max_bad": 0.01}, {"eps": 1e-4}])
def test_the_smallest_tolerance_passes_and_is_nearly_least(settings):
    rng = np.random.default_rng(0)
    golden = rng.normal(0, 3, 5000).astype(F32)
    actual = golden + rng.normal(0, 0.01, 5000).astype(F32)
    smallest = verdict(actual, golden, **settings).smallest_passing
    assert smallest
    for name, value in smallest.items():
        assert passes(actual, golden, **{**settings, name: value})
        assert not passes(actual, golden, **{**settings, name: value * 0.97})


def test_a_standard_that_zeros_would_pass_is_called_out():
    golden = np.full(100, 1e-5, F32)
    assert "all-zero dump would pass" in " ".join(verdict(golden, golden, atol=1e-3).notes)
    assert verdict(golden, golden, atol=1e-6).notes == []


@pytest.mark.parametrize(
    "settings", [{"standard": "allclos"}, {"rtol": -1}, {"atol": np.nan}, {"ulp": 1, "eps": 1}, {"tol": 1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(goldenctl.GoldenctlError):
        goldenctl.judge(F32([1]), F32([1]), **settings)


def test_values_beyond_the_standards_own_precision_do_not_pass():
    assert not passes(F32([1e9, 5]), F16([65504, 5]), ulp=1)
    assert not passes(F16([65504, 5]), F32([1e9, 5]), ulp=1)
    assert not passes(np.array([1e100]), np.array([1e200]), standard="pypto")


def test_a_narrow_dump_of_a_wide_golden_may_be_subnormal():
    golden = np.exp(np.random.default_rng(0).uniform(-20, -8, 999)).astype(F32)
    assert passes(golden.astype(F16), golden)


def test_exact_tells_nans_apart_within_a_format():
    quiet, other = np.uint32([0x7FC00000, 0x7FC00001]).view(F32)[:, None]
    assert not passes(other, quiet, standard="exact")
    assert passes(np.float64([np.nan, 1]), F32([np.nan, 1]), standard="exact")


def test_ulp_counts_steps_and_allows_one_by_default():
    below_one = [F16([1 - steps * 2**-11]) for steps in (1, 2)]  # Steps are half as long below a power of two.
    for golden in (F16([1]), F32([1.0001])):
        assert [passes(dump, golden, standard="ulp") for dump in below_one] == [True, False]
    assert [passes(F16([65504]), F32([golden]), standard="ulp") for golden in (65510, 65536)] == [True, False]


def test_the_dtype_rule_for_fp8_and_for_a_golden_of_zeros():
    assert [passes(np.ones(3, E4M3), F32([1, 1, x])) for x in (1.16, 1.17)] == [True, False]
    assert [passes(F16([steps * 2**-24]), F16([0])) for steps in (1, 2)] == [True, False]
    assert not passes(F32([1e-45]), F32([0]))


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_the_dtype_rule_takes_the_median_of_the_whole_golden(size):
    golden = np.linspace(3, 1, size, dtype=F32)
    golden[:3] = 0, np.inf, 1e-9
    assert [passes(off(golden, 1, by * 2**-13), golden) for by in (1.9, 2.1)] == [True, False]


def test_limits_that_are_met_exactly():
    ones = np.ones(1000, F32)
    assert not passes(off(ones, 1000, 1e-3), ones, eps=1e-3 - 1e-7)
    tiny = np.full(2000, 2e-6, F32)
    assert not passes(tiny / 2, tiny, standard="pypto")  # 1e-6 counts as zero.
    large = np.full(1000, 2.0**40, F32)  # where 1e-7 is lost
    assert not passes(large * F32(1 + 2**-13), large, standard="mere")
    assert not passes(off(large, 1, 2.0**40 * 10 * 2**-13), large, standard="mere")
    assert [passes(off(ones * 0, 1, by * 2**-13), ones * 0, standard="mere") for by in (9e-7, 11e-7)] == [True, False]
    # In float32 this error would round down onto its limit.
    assert not passes(ones * F32(2**-13), ones * F32(-1e-12), standard="mixed")


def test_repeated_indices_fail_along_any_axis():
    reference = goldenctl.reference("topk", np.ones((2, 4, 3), F32), k=3, axis=1)
    values, indices = reference.outputs.values()
    assert passes((values, indices[:, ::-1] + 1), reference)
    indices[1, 2, 0] = indices[1, 0, 0]
    wrong = goldenctl.judge((values, indices), reference).cases[0].outputs[1]
    assert [sample.index for sample in wrong.samples] == [(1, 2, 0)]
