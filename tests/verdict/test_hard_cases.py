"""`auto` on simulated kernels, and on the hard cases that shaped its rules."""

import numpy as np
import pytest

import goldenctl
from benchmarks import verdicts
from benchmarks.accumulators import (
    BF16,
    F16,
    F32,
    RIGHT_MATMULS,
    RIGHT_SUMS,
    blocked,
    flash_attention,
    running_sum,
    sequential,
)
from benchmarks.trials import FAMILIES, KINDS, by_torch, draw
from tests.helpers import passes, verdict

# Zeros would pass for the first. In the others, 16-bit scores destroy parts of the result.
CANNOT_BE_JUDGED = {("swiglu_mlp", "tiny")}
CANNOT_BE_JUDGED |= {(each, "outlier-channel") for each in ("attention", "attention with lengths", "paged_attention")}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_no_false_alarm_and_no_glaring_miss(family):
    trials = list(verdicts.trials(family, seed=100, quick=True))
    assert trials
    with np.errstate(all="ignore"):
        for strict in (False, True):
            results = [each for trial in trials for each in verdicts.results(trial, strict=strict)]
            assert {(each.family, each.kind) for each in results if each.status == "error"} <= CANNOT_BE_JUDGED
            assert [each for each in results if each.is_inexcusable(strict)] == []


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7, 1.01])
@pytest.mark.parametrize("dtype", [F16, F32])
def test_constant_matmul_summed_in_order(value, dtype):
    a, b = np.full((2, 16384), value, dtype), np.full((16384, 2), 0.3, dtype)
    assert passes(sequential(a, b), goldenctl.reference("matmul", a, b, out_dtype=F32))


@pytest.mark.parametrize("count", [30, 1000, 100_000])
def test_rows_whose_rounding_errors_line_up(rng, count):
    constant = np.repeat(rng.uniform(0.01, 3, (12, 1)), count, 1)
    huge_first = np.concatenate([np.full((12, 1), 1e7), constant[:, 1:] / 5], 1)
    alternating = constant * np.resize([1, -0.93], count)
    x = np.concatenate([constant, huge_first, huge_first[:, ::-1], alternating]).astype(F32)
    reference = goldenctl.reference("reduce_sum", x, axis=1)
    assert [name for name, add in RIGHT_SUMS.items() if not passes(add(x), reference)] == []
    assert passes(np.cumsum(x, 1), goldenctl.reference("cumsum", x))


@pytest.mark.parametrize("low", [-1, 0])
def test_a_sum_of_a_million_without_its_last_1024_terms(rng, low):
    x = rng.uniform(low, 1, (2, 1_000_000)).astype(F32)
    reference = goldenctl.reference("reduce_sum", x, axis=1)
    assert passes(running_sum(x), reference)
    assert not passes(running_sum(x[:, :-1024]), reference)


def test_layer_norm_that_divides_by_one_less(rng):
    x, gamma, beta = (rng.uniform(-1, 1, shape).astype(F32) for shape in ((4, 16384), 16384, 16384))
    reference = goldenctl.reference("layer_norm", x, gamma, beta)
    right, wrong = (
        (x - x.mean(1)[:, None]) / np.sqrt(x.var(1, ddof=ddof)[:, None] + F32(1e-5)) * gamma + beta for ddof in (0, 1)
    )
    assert passes(right, reference)
    assert not passes(wrong, reference)


def test_one_pass_variance_fails_far_from_zero(rng):
    x, ones = rng.normal(100, 1, (8, 512)).astype(F32), np.ones(512, F32)
    mean = x.mean(1, keepdims=True)
    one_pass = (x - mean) / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean + F32(1e-5))
    assert not passes(one_pass, goldenctl.reference("layer_norm", x, ones, 0 * ones))


def test_attention_with_a_sink_token(rng):
    q, k, v = (rng.uniform(-1, 1, (1, 1, length, 64)).astype(F16) for length in (32, 4096, 4096))
    q[..., 0], k[..., 0, 0], v = 4, 34, np.abs(v)
    reference = goldenctl.reference("attention", q, k, v)
    for tile in (128, 4096):
        assert passes(flash_attention(q, k, v, True, tile).astype(F16), reference)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_sink_tokens_rounding_moves_all_other_weights_together(dtype):
    for rng in map(np.random.default_rng, range(10)):
        q = rng.normal(0, 1, (1, 1, 1, 128))
        k = np.concatenate([q * 0.8, rng.normal(0, 0.3, (1, 1, 2047, 128))], 2)
        q, k, v = (x.astype(dtype) for x in (q, k, rng.normal(1, 1, k.shape)))
        eager = by_torch(lambda q, k, v: (q @ k.mT * 128**-0.5).softmax(-1) @ v, q, k, v)
        assert passes(eager.astype(dtype), goldenctl.reference("attention", q, k, v))


def test_bfloat16_attention_without_one_of_4096_keys(rng):
    q, k, v = (rng.uniform(-1, 1, (1, 1, length, 64)).astype(BF16) for length in (32, 4096, 4096))
    reference = goldenctl.reference("attention", q, k, v)
    assert passes(flash_attention(q, k, v, True).astype(BF16), reference)
    assert not passes(flash_attention(q, k, v, np.arange(4096) != 99).astype(BF16), reference)


def test_attention_scores_in_half_precision_fail_the_strict_verdict(rng):
    q, k, v = (rng.normal(0, 3, (1, 1, 128, 64)).astype(F16) for _ in range(3))
    dump = flash_attention(q, k, v, True, score_dtype=F16).astype(F16)
    assert passes(dump, goldenctl.reference("attention", q, k, v))
    assert not passes(dump, goldenctl.reference("attention", q, k, v, compute="float32"))


@pytest.mark.parametrize("mask", [-np.inf, -65504, np.finfo(F32).min])
def test_softmax_with_wide_logits_and_masks(rng, mask):
    x = np.where(np.tri(200, dtype=bool), rng.normal(0, 30, (200, 200)), mask).astype(F32)
    e = np.exp(x - x.max(1, keepdims=True))
    y, reference = e / e.sum(1, keepdims=True), goldenctl.reference("softmax", x)
    assert (verdict(y, reference).status, verdict(y, reference).unjudged) == ("pass", 0)
    assert passes(np.where(y < 2.0**-126, F32(0), y), reference)
    assert not passes(np.where(y == 0, F32(1e-20), y), reference)


def test_degenerate_inputs_have_bounds():
    zeros = np.zeros((2, 40), F32)
    for reference in (goldenctl.reference("sqrt", zeros), goldenctl.reference("rms_norm", zeros, zeros[0] + 1)):
        assert (verdict(zeros, reference).status, verdict(zeros, reference).unjudged) == ("pass", 0)
        assert not passes(zeros + F32(1e-10), reference)


def test_an_element_whose_terms_cancel_is_judged_by_their_size(rng):
    a, b = rng.uniform(-2, 2, (1, 512)).astype(F32), rng.uniform(-2, 2, (512, 1)).astype(F32)
    a[0, -1], b[-1] = 1, -0.0488 - (a[:, :-1] @ b[:-1]).item()
    reference = goldenctl.reference("matmul", a, b)
    assert reference.golden.item() == pytest.approx(-0.0488, abs=1e-4)
    assert passes(reference.golden + F32(1.3e-5), reference)
    assert not passes(reference.golden + F32(1.3e-2), reference)


@pytest.mark.parametrize("low", [-1, 0])
@pytest.mark.parametrize("k", [35, 512, 4096])
def test_a_narrow_accumulator_passes_only_when_declared(rng, k, low):
    a, b = rng.uniform(low, 1, (32, k)).astype(F16), rng.uniform(low, 1, (k, 32)).astype(F16)
    declared = goldenctl.reference("matmul", a, b, accumulate="float16")
    for step in (1, 16):
        assert passes(blocked(a, b, step, F16).astype(F16), declared)
    assert not passes(blocked(a, b, 1, F16).astype(F16), goldenctl.reference("matmul", a, b))
    assert not passes(np.zeros((32, 32), F16), declared)
    assert passes(
        running_sum(a, dtype=F16).astype(F16), goldenctl.reference("reduce_sum", a, axis=1, accumulate="fp16")
    )


def test_steps_may_be_as_narrow_as_the_output(rng):
    x = rng.uniform(-4, 4, (8, 512)).astype(F16)
    y = x[:, :256] / (1 + np.exp(-x[:, :256])) * x[:, 256:]
    assert passes(y, goldenctl.reference("swiglu", x))
    assert not passes(y, goldenctl.reference("swiglu", x, compute="float32"))
    assert not passes(y.astype(F32), goldenctl.reference("swiglu", x, out_dtype=F32))
    assert passes(y.astype(F32), goldenctl.reference("swiglu", x, out_dtype=F32, compute="float16"))


@pytest.mark.parametrize("kind", KINDS)
def test_large_products_whose_partial_sums_are_only_sampled(rng, kind):
    a, b, c = (
        draw(rng, shape, kind, F32, axis=axis) for shape, axis in (((160, 512), 1), ((512, 192), 0), ((192, 128), 0))
    )
    if kind == "cancelling":  # in one row only, and through large partial sums
        a[:], b[:256] = rng.uniform(-1, 1, a.shape), np.abs(b[:256])
        a[77], b[256:] = np.repeat([1, -1], 256), b[:256]
    lone, chain = goldenctl.reference("matmul", a, b), goldenctl.reference(lambda a, b, c: a @ b @ c, a, b, c)
    for name in ("blocked", "truncating per 8"):
        kernel = RIGHT_MATMULS[name]
        assert passes(kernel(a, b), lone)
        assert passes(kernel(kernel(a, b), c), chain)
    assert not passes(a[:, :-16] @ b[:-16], lone)
    assert not passes(a @ b @ c * F32(1.001), chain)


def test_a_bias_may_start_the_accumulator(rng):
    a, b = rng.uniform(-1, 1, (8, 512)).astype(F16), rng.uniform(-1, 1, (512, 8)).astype(F16)
    bias = rng.uniform(5000, 9000, 8).astype(F32)
    started = sequential(np.hstack([np.ones((8, 1)), a]), np.vstack([bias, b]))
    assert passes(started, goldenctl.reference("matmul", a, b, bias, out_dtype=F32))


def test_only_an_interval_that_reaches_overflow_takes_infinity():
    a = F16([[65504, 16], [65504, 8], [60000, 60000]])
    reference = goldenctl.reference("matmul", a, np.ones((2, 1), F16))
    outcomes = {
        (np.inf, 65504, np.inf): True,
        (65504, 65504, np.inf): True,
        (np.inf, np.inf, np.inf): False,
        (np.inf, 65504, 65504): True,  # The cube unit saturates.
        (np.inf, 65504, 65472): False,
        (-np.inf, 65504, np.inf): False,
        (np.nan, 65504, np.inf): False,
        (65472, 65504, np.inf): False,
    }
    assert {dump: passes(F16(dump)[:, None], reference) for dump in outcomes} == outcomes


def test_weak_cases_get_a_warning(project):
    project.write(
        "cases.toml",
        """
        [suite.S]
        op = "matmul"
        m = 4
        n = 4
        k = 60000
        cases.weak = { inputs.a.uniform = [0, 1], inputs.b.uniform = [0, 1] }
        cases.sound = { k = 7168 }
        """,
    )
    (warning,) = [line for line in project.run("gen").stderr.splitlines() if "warning" in line]
    assert "S.weak" in warning
    assert "dropped term" in warning
