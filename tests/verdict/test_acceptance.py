"""MERE, MARE, RMSE and the cosine, and the standards that rest on them. The oracle is plain NumPy in float64."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import BF16, SIZES_OF_TILES, passes, status, verdict

F16, F32 = np.float16, np.float32
SMALL = {F16: (2**-11, 2**-16), BF16: (2**-8, 2**-16), F32: (2**-14, 2**-30)}
LIMITS = {"L0": (2, 10, 2), "L1": (1.5, 5, 1.5), "L2": (1.2, 2, 1.2)}  # of MERE, MARE and RMSE


def oracle(actual, exact):
    actual, exact = np.ravel(actual).astype(float), np.ravel(exact).astype(float)
    relative = np.abs(actual - exact) / (np.abs(exact) + 1e-7)
    cosine = actual @ exact / (np.linalg.norm(actual) * np.linalg.norm(exact))
    return relative.mean(), relative.max(), np.sqrt(np.mean((actual - exact) ** 2)), cosine


def figures(output):
    return output.mere, output.mare, output.rmse, output.cosine


def noisy(exact, size, seed, dtype=F32):
    return (exact * (1 + size * np.random.default_rng(seed).uniform(-1, 1, exact.shape))).astype(dtype)


@pytest.fixture
def exact():
    return np.random.default_rng(0).normal(size=(40, 100))


def test_figures_are_measured_only_if_they_are_needed(exact):
    dump = exact.astype(F16)
    assert figures(verdict(dump, exact)) == figures(verdict(dump, exact, standard="mixed")) == (None,) * 4
    for settings in ({"figures": True}, {"standard": "mere"}, {"standard": "cosine"}, {"baseline": dump}):
        output = verdict(dump, exact, **settings)
        assert figures(output) == pytest.approx(oracle(dump, exact), rel=1e-12)
        assert output.measured_against == "golden"


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def rounded_at_the_end(a, b):
    return (np.tanh(a.astype(F32)) * b.astype(F32)).astype(F16)


@pytest.mark.parametrize("tile", [None, 256])
@pytest.mark.parametrize(
    ("op", "count", "formula"),
    [("matmul", 2, np.matmul), ("softmax", 1, softmax), (rounded_at_the_end, 2, lambda a, b: np.tanh(a) * b)],
)
def test_a_formula_is_measured_against_its_unrounded_value(op, count, formula, tile, monkeypatch):
    for name in SIZES_OF_TILES if tile else ():
        monkeypatch.setattr(f"goldenctl.{name}", tile)
    inputs = np.random.default_rng(1).normal(size=(count, 48, 48)).astype(F16)
    reference = goldenctl.reference(op, *inputs)
    output = verdict(reference.golden, reference, figures=True)
    assert (output.bitwise_match, output.measured_against) == (True, "exact")
    assert figures(output) == pytest.approx(oracle(reference.golden, formula(*inputs.astype(float))), rel=1e-9)
    assert output.mere > 1e-4


def test_mere_says_when_only_the_rounded_golden_passes_it():
    for size, count in ((1.0, 0), (3e-4, 1)):  # The second product is subnormal, so its rounding is coarse.
        reference = goldenctl.reference("mul", F16([size]), F16([size]))
        output = verdict(reference.golden, reference, standard="mere")
        assert (output.status, sum("above the limit" in note for note in output.notes)) == ("pass", count)


def test_ignored_elements_are_left_out(exact):
    def first_half(x):
        return goldenctl.ignored(x * 3, np.arange(100) >= 50)

    x = exact.astype(F16)
    dump = x * F16(3)
    dump[:, 50:] = np.nan
    output = verdict(dump, goldenctl.reference(first_half, x), standard="cosine")
    assert output.status == "pass"
    assert figures(output) == pytest.approx(oracle(dump[:, :50], x[:, :50].astype(float) * 3))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_many_blocks_of_any_size_in_bounded_memory(scale):
    golden = np.random.default_rng(2).normal(size=1 << 22) * np.linspace(0.1, 3, 1 << 22)
    dump = noisy(golden, 0.1, 3, float)
    *_, rmse, cosine = oracle(dump, golden)
    dump, golden = dump * scale, golden * scale
    tracemalloc.start()
    output = verdict(dump, golden, standard="cosine", jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (output.rmse / scale, output.cosine) == pytest.approx((rmse, cosine), rel=1e-9)
    assert peak < golden.nbytes / 2


def test_right_nans_are_left_out_and_wrong_ones_spoil_the_figures():
    golden = np.float64([1, 2, np.nan, -np.inf, 1e6])
    dump = F16([1, 2.002, np.nan, -np.inf, np.inf])
    output = verdict(dump, golden, standard="cosine")
    assert output.status == "pass"
    assert figures(output) == pytest.approx(oracle(dump[:2], golden[:2]))
    dump[0] = np.nan
    output = verdict(dump, golden, standard="cosine")
    assert (output.status, *figures(output)[:3]) == ("fail", math.inf, math.inf, math.inf)
    assert math.isnan(output.cosine)


def test_the_cosines_limit():
    for cosine, is_right in ((0.9901, True), (0.9899, False), (-1, False)):
        assert passes(F32([cosine, math.sqrt(1 - cosine**2)]), F32([1, 0]), standard="cosine") == is_right
    assert verdict(F32([0, 0]), F32([0, 0]), standard="cosine").cosine == 1
    assert not passes(F32([0, 0]), F32([0, 1e-30]), standard="cosine")
    assert not passes(F32([0, 1e-30]), F32([0, 0]), standard="cosine")
    assert not passes(np.int32([1000, 1001]), np.int32([1000, 1000]), standard="cosine")


@pytest.mark.parametrize("dtype", SMALL)
def test_the_cross_check_follows_its_definition(dtype):
    (small, small_error), seen = SMALL[dtype], set()
    for seed in range(30):
        rng = np.random.default_rng(seed)
        exact = rng.normal(size=500) * rng.choice([small, 1, 100], 500)
        size, level = small * rng.choice([0.5, 8]), f"L{seed % 3}"
        baseline, dump = noisy(exact, size, 100 + seed, dtype), noisy(exact, size * rng.uniform(0.5, 3), 200, dtype)
        is_large = np.abs(exact) >= small
        own, theirs = (oracle(each[is_large], exact[is_large])[:3] for each in (dump, baseline))
        counts = [np.sum(np.abs(each.astype(float) - exact)[~is_large] > small_error) for each in (dump, baseline)]
        ratios = [*np.divide(own, np.maximum(theirs, small)), counts[0] / max(counts[1], 1)]
        output = verdict(dump, exact, baseline=baseline, level=level, explain=False)
        found = output.cross_check
        assert [x.ratio for x in (found.mere, found.mare, found.rmse, found.small_errors)] == pytest.approx(ratios)
        assert output.status == ("pass" if np.all(np.less_equal(ratios, (*LIMITS[level], 2))) else "fail")
        seen.add(output.status)
    assert seen == {"pass", "fail"}


@pytest.mark.parametrize("level", LIMITS)
def test_one_element_can_fail_each_level(level):
    exact = np.linspace(1, 2, 5000)
    baseline, limit = exact * 1.001, LIMITS[level][1]
    for times, is_right in ((0.99, True), (1.01, False)):
        dump = baseline.copy()
        dump[7] = exact[7] * (1 + 0.001 * limit * times)
        assert passes(F32(dump), exact, baseline=F32(baseline), level=level) == is_right


def spoiled(right):
    rng, size = np.random.default_rng(5), right.size
    outlier, row, some_nan = right.copy(), right.copy(), right.copy()
    outlier.flat[3], row[2], some_nan.flat[::2] = 6e4, 0, np.nan
    garbage = np.frombuffer(rng.bytes(right.nbytes), right.dtype).reshape(right.shape)
    shuffled = rng.permutation(right.reshape(size)).reshape(right.shape)
    return [*(np.full_like(right, x) for x in (0, np.nan, np.inf)), garbage, shuffled, -right, outlier, row, some_nan]


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [(F16, 1, 0), (BF16, 1e-3, 0), (F32, 1e-12, 0), (F32, 0.02, 1), (F32, 1e3, 0)]
)
def test_no_baseline_excuses_a_ruined_dump(exact, dtype, scale, offset):
    exact = exact[:8] * scale + offset
    right = exact.astype(dtype)
    assert passes(right, exact, baseline=right)
    for baseline in (right, *spoiled(right)):
        for dump in spoiled(right):
            assert status(dump, exact, baseline=baseline, level="L0") != "pass"


def test_a_ruined_baseline_is_an_error_and_a_flawed_one_excuses_nothing(exact):
    right = exact.astype(F16)
    output = verdict(right, exact, baseline=np.zeros_like(right))
    assert (output.status, "the baseline is itself far off" in output.message) == ("error", True)
    for flaw in (np.nan, 6e4):
        flawed = right.copy()
        flawed[0, 0] = flaw
        assert passes(right, exact, baseline=flawed)
        assert status(noisy(exact, 0.05, 1, F16), exact, baseline=flawed) != "pass"


def test_a_failure_has_findings_and_names_the_level_that_passes(exact):
    x = exact.astype(F16)
    reference = goldenctl.reference("softmax", x)
    dump = reference.golden.copy()
    dump[30:] = 0
    for settings in ({"standard": "cosine"}, {"baseline": reference.golden}):
        assert verdict(dump, reference, **settings).findings[0].kind == "unwritten"
    output = verdict(F32(exact * 1.0017), exact, baseline=F32(exact * 1.001))
    assert "mere 1.7 > 1.5" in output.message
    assert output.message.endswith("it would pass L0")


def test_baselines_of_other_dtypes(exact):
    exact = exact * 100
    assert passes(exact.astype(F16), exact, baseline=exact, level="l2")
    for baseline in (exact.astype(ml_dtypes.float8_e5m2), exact.astype(np.int32)):
        with pytest.raises(GoldenctlError, match="coarser than float16"):
            verdict(exact.astype(F16), exact, baseline=baseline)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"standard": "cross-check"}, "needs a third party"),
        ({"level": "L2"}, "needs a third party"),
        ({"level": "L3", "baseline": F32([1])}, "one of L0, L1, L2"),
        ({"standard": "mere", "baseline": F32([1])}, "not for mere"),
        ({"baseline": F32([1, 1])}, "the baseline has 8 bytes"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(GoldenctlError, match=message):
        verdict(F32([1]), F32([1]), **settings)
