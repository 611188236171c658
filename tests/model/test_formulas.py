"""Whole formulas: depth, spelling, tiling, and verdicts that cannot tell."""

import json
import tracemalloc

import numpy as np
import pytest

import goldenctl
from benchmarks import models
from benchmarks.accumulators import BF16, F16, F32, F64
from benchmarks.trials import deep_cases
from tests.helpers import SIZES_OF_TILES, passes, verdict

DEEP = {name: (formula, given) for name, formula, given in deep_cases(np.random.default_rng(5), quick=False)}


def deep(name, dtype):
    formula, given = DEEP[name]
    return formula, [x.astype(dtype) if x.dtype == F64 else x for x in given]


def test_sixteen_dropped_terms_of_7168_fail_through_a_chain_in_bfloat16():
    formula, (x, *weights) = deep("MLA prolog", BF16)
    reference = goldenctl.reference(formula, x, *weights)
    assert passes(formula(x, *weights), reference)
    assert verdict(formula(x * (np.arange(7168) >= 16), *weights), reference).status == "fail"


@pytest.mark.parametrize("name", ["4 decoder layers", "12 steps of an RNN", "delta rule", "10 Sinkhorn rounds"])
def test_a_tenth_of_a_percent_fails_at_any_depth_in_float32(name):
    formula, arrays = deep(name, F32)
    reference, right = goldenctl.reference(formula, *arrays), formula(*arrays)
    assert verdict(right, reference).allowance_width < 1e-3
    assert passes(right, reference)
    assert verdict(right * F32(1.001), reference).findings[0].kind == "scaled"


def test_a_small_error_that_is_everywhere_fails_as_a_whole():
    x = np.random.default_rng(0).uniform(1, 2, (64, 512)).astype(F16)
    reference = goldenctl.reference("swiglu", x)
    result = verdict((reference.golden * F32(1.0019)).astype(F16), reference)
    assert (result.status, result.mismatches, result.findings[0].kind) == ("fail", 0, "scaled")
    assert result.rms_error > result.rms_limit == 2


SPELLINGS = {
    "bias": [
        lambda x, w: x @ w + w[0],
        lambda x, w: (x @ w).reshape(2, -1, 32).reshape(-1, 32) + w[0],
        lambda x, w: np.einsum("ik,kj->ij", x, w) + w[:1],
        lambda x, w: w[0] + (w.T @ x.T).T,
    ],
    "softmax": [
        lambda x, w: np.exp(x @ w) / np.exp(x @ w).sum(-1, keepdims=True),
        lambda x, w: (lambda e: e / e.sum(1)[:, None])(np.exp(np.dot(x, w))),
    ],
    "square": [lambda x, w: (x @ w) ** 2, lambda x, w: np.square(x @ w), lambda x, w: (x @ w) * (x @ w)],
    "relu": [lambda x, w: np.maximum(x @ w, 0), lambda x, w: np.clip(x @ w, 0, None)],
}


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_equal_formulas_get_equal_verdicts(name, dtype):
    rng = np.random.default_rng(2)
    arrays = [rng.uniform(-1, 1, shape).astype(dtype) for shape in ((16, 48), (48, 32))]
    first, *others = (goldenctl.reference(formula, *arrays) for formula in SPELLINGS[name])
    dump = np.nextafter(first.golden, dtype(9))
    for other in others:
        assert other.golden.tobytes() == first.golden.tobytes()
        for figure in ("allowance_width", "rms_error"):
            expected = getattr(verdict(dump, first), figure)
            assert getattr(verdict(dump, other), figure) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("name", ["1 decoder layer", "experts", "10 Sinkhorn rounds"])
def test_tiles_change_neither_golden_nor_allowance(name, monkeypatch):
    formula, arrays = deep(name, F16)
    whole = goldenctl.reference(formula, *arrays)
    for size in SIZES_OF_TILES:
        monkeypatch.setattr(f"goldenctl.{size}", 512)
    tiled = goldenctl.reference(formula, *arrays)
    assert tiled.golden.tobytes() == whole.golden.tobytes()
    widths = [verdict(whole.golden, each).allowance_width for each in (whole, tiled)]
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_a_row_of_a_large_input_takes_little_memory():
    x = np.ones((4096, 4096), F32)
    row = goldenctl.operator(inputs={"x": "m n"}, outputs={"y": "n"})(lambda x: x[3] * 2)
    tracemalloc.start()
    golden = goldenctl.reference(row, x).golden
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (set(golden), peak < 4e6) == ({2}, True)


def scores(dtype):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 1, (64, 64)).astype(dtype), rng.normal(0, 0.125, (64, 32)).astype(dtype)]


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_threshold_taken_from_the_values_themselves(dtype):
    def best(x, w, count=4):
        s = models.product(x, w)
        return np.where(s >= np.sort(s)[:, -count, None], s, 0 * s)

    reference = goldenctl.reference(best, *scores(dtype))
    assert passes(best(*scores(dtype)), reference)
    assert not passes(best(*scores(dtype), 3), reference)


def test_indices_stay_candidates_when_they_are_flattened_or_sorted():
    def chosen(x, w):
        return goldenctl.top_k(goldenctl.sigmoid(models.product(x, w)), 8)[1]

    for last in (np.ravel, np.sort):
        reference = goldenctl.reference(lambda x, w, last=last: last(chosen(x, w)), *scores(BF16))
        assert passes(last(chosen(*scores(BF16))), reference)
    reference = goldenctl.reference(lambda x, w: chosen(x, w).ravel(), *scores(BF16))
    wrong = [np.where(np.arange(512) == place, -7, reference.golden) for place in range(0, 512, 7)]
    assert {verdict(dump, reference).status for dump in wrong} == {"fail"}


def test_angles_from_a_float32_input_are_not_taken_for_16_bits():
    def turned(x, positions, frequencies):
        angles = positions[:, None].astype(F32) * frequencies
        return models.rope(x, np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype))

    x, positions, frequencies = scores(BF16)[0], np.arange(8000, 8064), (1e4 ** -np.linspace(0, 1, 64)).astype(F32)
    reference = goldenctl.reference(turned, x, positions, frequencies)
    assert passes(turned(x, positions, frequencies), reference)
    assert not passes(turned(x, positions + 1, frequencies), reference)


def test_attention_in_tiles_with_a_running_maximum():
    def online(q, k, v):
        top, total, out = np.full((len(q), 1), -np.inf, q.dtype), 0, 0
        for first in range(0, len(k), 32):
            s = models.product(q, k[first : first + 32].T) / 8
            new_top = np.maximum(top, s.max(-1, keepdims=True))
            weights, decay, top = np.exp(s - new_top), np.exp(top - new_top), new_top
            total, out = (
                total * decay + models.total(weights),
                out * decay + models.product(weights, v[first : first + 32]),
            )
        return out / total

    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 1.5, (length, 64)).astype(F16) for length in (32, 1024, 1024)]
    reference = goldenctl.reference(online, *arrays)
    assert passes(online(*arrays), reference)
    assert not passes(online(*arrays) * F16(1.03), reference)


MASKS = [
    lambda keep: (1 - keep) * np.finfo(F32).min,
    lambda keep: (1 - (keep > 0).astype(F32)) * -1e9,
    lambda keep: (1 - np.tril(np.ones(keep.shape, F32))) * -1e9,
    lambda keep: np.where(np.ones(64).cumsum()[:, None] >= np.arange(1, 65), F32(0), F32(-np.inf)),
]


@pytest.mark.parametrize("mask", MASKS, ids=range(len(MASKS)))
@pytest.mark.parametrize("dtype", [F32, F16])
def test_arithmetic_on_masks_is_exact(mask, dtype):
    def masked(x, keep):
        return models.softmax(x + mask(keep.astype(F32))).astype(x.dtype)

    arrays = [scores(dtype)[0], np.tri(64, dtype=dtype)]
    reference, right = goldenctl.reference(masked, *arrays), masked(*arrays)
    assert (verdict(right, reference).status, verdict(right, reference).unjudged) == ("pass", 0)
    assert not passes(right * dtype(1.01), reference)


WIDENED = [
    lambda h, k: (h * k).astype(F32),
    lambda h, k: (h * k).astype(BF16),
    lambda h, k: np.concatenate([np.exp(h), k.astype(F32)]),
]


@pytest.mark.parametrize("formula", WIDENED, ids=range(len(WIDENED)))
def test_a_16_bit_step_stays_one_in_another_output(formula):
    arrays = np.random.default_rng(0).normal(size=(2, 4096)).astype(F16)
    assert passes(formula(*arrays), goldenctl.reference(formula, *arrays))


CANCELLING = """
    from goldenctl import operator

    @operator(inputs={"x": "n"}, outputs={"y": "n"})
    def cancelling(x):
        large = x + 1e9
        return large - 1e9
"""


def test_an_output_that_zeros_would_pass_is_an_error_that_names_the_step(project):
    project.write("ops.py", CANCELLING)
    project.write(
        "cases.toml", 'plugins = ["ops.py"]\nsuite.S.cases.c = { op = "cancelling", n = 64, dtype = "float32" }'
    )
    assert "cannot be judged" in project.run("gen").stderr
    y = project.tensors("S.c")["y"]
    for dump, status in ((y, 2), (0 * y, 2), (y + F32(1e6), 1), (y * np.nan, 1)):
        project.dump("S.c", dump, "y.bin")
        (output,) = project.json("check", "out", "golden", status=status)["cases"][0]["outputs"]
        assert ("ops.py:7" in output["message"]) == (status == 2)
    project.dump("S.c", y, "y.bin")
    assert project.check(standard="exact").passed


def test_an_unjudged_element_must_still_be_finite():
    reference = goldenctl.reference(lambda x: 1 / (x * 0.1 - 0.1 + 1e-12), F32([1, 2, 3]))
    assert [passes(F32([each, 10, 5]), reference) for each in (123, np.nan, np.inf)] == [True, False, False]


def test_empty_tensors(project):
    project.write(
        "cases.toml",
        'suite.S.cases.c = { op = "reduce_sum", shape = [3, 0], axis = 1, dtype = "float32" }\n'
        'suite.S.cases.none = { op = "add", shape = [0, 4], dtype = "float32" }',
    )
    project.gen()
    project.dump("S.c", np.zeros(3, F32), "y.bin")
    project.dump("S.none", np.zeros(0, F32), "y.bin")
    assert project.check().passed
    project.dump("S.none", np.zeros(1, F32), "y.bin")
    assert project.check().count("fail") == 1


def test_a_top_k_that_may_come_in_any_order():
    x = np.random.default_rng(0).normal(size=(6, 40)).astype(F32)
    indices = np.sort(np.argsort(-x)[:, :5]).astype(np.int32)
    values = np.take_along_axis(x, indices, 1)
    unordered = goldenctl.reference("topk", x, k=5, sorted=False)
    assert passes((values, indices), unordered)
    assert not passes((values, indices), goldenctl.reference("topk", x, k=5))
    assert not passes((values[:, ::-1], indices), unordered)
    assert not passes((values[:, [0, 0, 2, 3, 4]], indices[:, [0, 0, 2, 3, 4]]), unordered)


def test_check_reads_the_formula_as_data(project):
    project.case('op = "reduce_sum", shape = [64, 512], axis = 1, dtype = "float16"')
    assert "sum" in [step[0] for step in json.loads((project / "golden/S.c/formula.json").read_text())["steps"]]
    x = project.tensors("S.c")["x"]
    project.dump("S.c", np.cumsum(x, 1)[:, -1], "y.bin")
    assert 'set accumulate = "float16"' in project.check().cases[0].outputs[0].findings[0].message
    project.write("golden/S.c/formula.json", "{}")
    assert "altered" in project.run("check", "out", "golden", status=2).stdout
