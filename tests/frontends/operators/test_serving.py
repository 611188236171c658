"""The operators of model serving against PyTorch, with right kernels and with wrong ones."""

import inspect

import ml_dtypes
import numpy as np
import pytest
import tomlkit
import torch

import goldenctl
from benchmarks import serving
from benchmarks.trials import as_torch
from goldenctl import GoldenctlError
from tests.helpers import passes

ATTENTION = {"batch": 3, "heads": 4, "kv_heads": 2, "q_len": 7, "kv_len": 12, "head_dim": 8}
PAGED = {"batch": 3, "heads": 4, "kv_heads": 2, "head_dim": 8, "kv_len": 27, "block_size": 4}
CONV = {"shape": [2, 6, 9, 8], "out_channels": 4, "kernel": [3, 2]}
GROUPED = {"m": 40, "k": 24, "n": 9, "groups": 5}
GATING = {"tokens": 40, "experts": 32, "k": 4}
SIZES = {*ATTENTION, *PAGED, *CONV, "m", "n", "tokens", "experts", "v_dim"}  # which `reference` reads off the arrays
LENGTHS = {"q_lengths": True, "kv_lengths": True}
# fmt: off
CASES = [
    ("attention", {**ATTENTION, "causal": True, "window": [2], "v_dim": 5}, ["window one short"]),
    ("attention", {**ATTENTION, "window": [1, 2], "align": "bottom_right", "lse": True}, ["window one short", "lse in base 2"]),
    ("attention", {**ATTENTION, "mask": True}, ["mask inverted"]),
    ("attention", {**ATTENTION, "mask": True, "inputs": {"mask": {"shape": [3, 4, 1, 12], "dtype": "float32"}}}, []),
    ("attention", {**ATTENTION, **LENGTHS, "lse": True}, ["one key past the length"]),
    ("attention", {**ATTENTION, "kv_lengths": True, "causal": True, "align": "bottom_right", "lse": True},
     ["aligned to the padding", "rows with no key give the mean"]),
    ("paged_attention", PAGED, ["the first row's pages", "pages in rising order", "all of the last page"]),
    ("paged_attention", {**PAGED, "q_len": 3, "causal": True, "window": [5], "cache_layout": "bnnbsd", "lse": True}, ["window one short"]),
    ("conv2d", {**CONV, "stride": [2, 1], "padding": [1, 0, 2, 1], "bias": True}, ["border repeated", "kernel flipped", "last channel dropped"]),
    ("conv2d", {**CONV, "groups": 2, "dilation": [1, 3]}, ["kernel flipped"]),
    ("conv2d", {**CONV, "data_format": "nhwc", "bias": True}, ["kernel flipped"]),
    ("conv2d", {**CONV, "data_format": "nc1hwc0"}, ["last channel dropped"]),
    ("grouped_matmul", GROUPED, ["empty groups are skipped", "a group takes one row too many"]),
    ("grouped_matmul", {**GROUPED, "group_list_type": "counts", "transpose_weight": True, "bias": True}, ["the first group's bias"]),
    ("moe_gating", GATING, ["renormalised or not"]),
    ("moe_gating", {**GATING, "norm": "sigmoid", "bias": True, "groups": 8, "k_groups": 3, "group_score": "top2", "scale": 2.5},
     ["bias in the weights", "groups ignored", "renormalised or not"]),
    ("moe_gating", {**GATING, "groups": 4, "k_groups": 2, "renormalize": True}, ["groups ignored"]),
    ("add_rms_norm", {"shape": [9, 70]}, ["norm of x1", "x1 as the residual"]),
]
# fmt: on


def case_of(project, op, keys):
    table = tomlkit.inline_table()
    table.update({"op": op, **keys})
    return project.case(table.as_string()[1:-1])


def run_kernel(op, case, keys, widen=lambda x: x, bug=""):
    kernel = getattr(serving, op)
    known = {*inspect.signature(kernel).parameters, *(("causal", "window") if op == "paged_attention" else ())}
    options = {key: value for key, value in keys.items() if key in known and key not in case.inputs}
    tensors = {
        name: torch.from_numpy(x) if x.dtype.kind in "iub" else widen(as_torch(x)) for name, x in case.inputs.items()
    }
    found = kernel(**tensors, **options, bug=bug)
    return [each.double().numpy() for each in (found if isinstance(found, tuple | list) else [found])][
        : len(case.outputs)
    ]


def judged(op, case, keys, arrays):
    dumps = {
        name: array.astype(golden.dtype) for (name, golden), array in zip(case.outputs.items(), arrays, strict=True)
    }
    settings = {key: value for key, value in keys.items() if key not in (*case.inputs, "inputs", *SIZES)}
    return goldenctl.judge(dumps, goldenctl.reference(op, **case.inputs, **settings))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("op", "keys", "bugs"), CASES, ids=[f"{op}-{place}" for place, (op, _, _) in enumerate(CASES)])
def test_against_pytorch(project, op, keys, bugs, dtype):
    case = case_of(project, op, {"dtype": dtype, **keys})
    for golden, expected in zip(case.outputs.values(), run_kernel(op, case, keys, torch.Tensor.double), strict=True):
        assert golden.shape == expected.shape
        half_ulp = float(ml_dtypes.finfo(dtype).eps) * 0.5001
        has_key = np.isfinite(expected)
        np.testing.assert_allclose(golden.astype(float)[has_key], expected[has_key], rtol=half_ulp, atol=3e-8)
    for widen in (torch.Tensor.float, lambda x: x):
        report = judged(op, case, keys, run_kernel(op, case, keys, widen))
        assert report.passed, report
    for bug in bugs:
        report = judged(op, case, keys, run_kernel(op, case, keys, torch.Tensor.float, bug))
        assert "fail" in [output.status for output in report.cases[0].outputs], bug


def test_a_quantized_grouped_matmul(project):
    keys = {**GROUPED, "dtype": "int8", "out_dtype": "bfloat16", "bias": True, "scale": True, "per_token_scale": True}
    case = case_of(project, "grouped_matmul", keys)
    (expected,) = run_kernel("grouped_matmul", case, keys, torch.Tensor.double)
    np.testing.assert_allclose(case.outputs["y"].astype(float), expected, rtol=2.0**-8)


def test_an_integer_convolution_is_exact(project):
    case = case_of(project, "conv2d", {**CONV, "dtype": "int8", "bias": True})
    expected = torch.nn.functional.conv2d(*(torch.from_numpy(x).double() for x in case.inputs.values()))
    assert case.outputs["y"].dtype == np.int32
    assert case.outputs["y"].tolist() == expected.tolist()


def test_the_files_of_a_convolution_in_nc1hwc0(project):
    keys = {"shape": [2, 20, 4, 3], "out_channels": 18, "kernel": [2, 3], "data_format": "nc1hwc0", "dtype": "float16"}
    case = case_of(project, "conv2d", keys)
    x, weight = (np.fromfile(project / "golden/S.c" / f"{name}.bin", np.float16) for name in ("x", "weight"))
    padded = np.pad(case.inputs["x"], [(0, 0), (0, 12), (0, 0), (0, 0)])
    np.testing.assert_array_equal(x, padded.reshape(2, 2, 16, 4, 3).transpose(0, 1, 3, 4, 2).ravel())
    padded = np.pad(case.inputs["weight"], [(0, 14), (0, 12), (0, 0), (0, 0)])
    np.testing.assert_array_equal(weight, padded.reshape(32, 2, 16, 2, 3).transpose(1, 3, 4, 0, 2).ravel())
    y = np.pad(case.outputs["y"], [(0, 0), (0, 14), (0, 0), (0, 0)], constant_values=np.nan)
    project.dump("S.c", y.reshape(2, 2, 16, 3, 1).transpose(0, 1, 3, 4, 2), "y.bin")
    assert project.check().passed


@pytest.mark.parametrize("standard", ["auto", "pypto", "mixed", "exact"])
@pytest.mark.parametrize("covered", [3, 35])
def test_rows_past_the_last_group_are_nobodys_concern(project, standard, covered):
    case = case_of(project, "grouped_matmul", {**GROUPED, "inputs": {"group_list": {"cumulative": covered}}})
    assert np.isnan(case.inputs["x"][covered:]).all()
    y = case.outputs["y"].copy()
    y[covered:] = np.nan
    project.dump("S.c", y, "y.bin")
    (output,) = project.check(standard=standard).cases[0].outputs
    assert (output.status, output.unjudged, output.max_abs_error) == ("pass", 0, 0)
    y[covered - 1] += 1
    project.dump("S.c", y, "y.bin")
    assert project.check(standard=standard).cases[0].outputs[0].mismatches == 9


def test_a_pytorch_function_may_ignore_elements():
    def padded(x, length):
        return goldenctl.ignored(x.exp(), torch.arange(len(x)) >= length).flip(0).half()

    x = torch.linspace(0, 1, 20)
    reference, result = goldenctl.reference(padded, x, torch.tensor(4)), padded(x, 4)
    result[:16] = torch.nan
    assert passes(result, reference)
    result[16] = 5
    assert not passes(result, reference)


def test_a_sum_of_ignored_elements_cannot_be_judged():
    x = np.ones((3, 4), np.float32)
    reference = goldenctl.reference(lambda x: goldenctl.ignored(x, np.arange(4) > 1).sum(-1), x)
    assert goldenctl.judge(x.sum(-1), reference).cases[0].outputs[0].status == "error"


def test_pages_past_a_length_hold_poison(project):
    case = case_of(project, "paged_attention", PAGED)
    table, lengths = case.inputs["block_table"], case.inputs["kv_lengths"]
    is_used = np.zeros((22, 4), bool)
    for pages, length in zip(table, lengths, strict=True):
        for key in range(length):
            is_used[pages[key // 4], key % 4] = True
    assert len(set(table.ravel())) == table.size
    is_nan = np.isnan(case.inputs["v_cache"])
    assert is_nan[~is_used].all()
    assert not is_nan[is_used].any()


def test_a_sequence_may_be_empty():
    q, cache = np.ones((2, 1, 1, 4), np.float32), np.full((3, 2, 1, 4), 5, np.float32)
    found = goldenctl.reference("paged_attention", q, cache, cache, np.int32([[-1], [2]]), np.int64([0, 1]))
    assert found.golden.ravel().tolist() == [0] * 4 + [5] * 4


@pytest.mark.parametrize(
    ("op", "keys", "words"),
    [
        ("grouped_matmul", {**GROUPED, "inputs": {"group_list": {"values": [9, 3, 9, 9, 9]}}}, "group_list_type"),
        ("grouped_matmul", {**GROUPED, "inputs": {"group_list": {"cumulative": 41}}}, "covers 41 rows"),
        ("paged_attention", {**PAGED, "inputs": {"kv_lengths": {"fill": 29}}}, "holds 29"),
        ("paged_attention", {**PAGED, "inputs": {"block_table": {"fill": 22}}}, "holds 22"),
        ("attention", {**ATTENTION, "window": [1, -2]}, "window"),
        ("conv2d", {**CONV, "kernel": 10}, "larger than"),
        ("moe_gating", {**GATING, "groups": 16, "k_groups": 1}, "more than the 2 experts"),
    ],
)
def test_mistakes_are_named(project, op, keys, words):
    with pytest.raises(GoldenctlError, match=words):
        case_of(project, op, keys)


def test_either_of_two_tied_groups_may_be_chosen():
    x = np.float32([[3, 0, 3, 1, -1, -2]] * 2 + [[3, 0, 2, 1, -1, -2]] * 6)
    reference = goldenctl.reference("moe_gating", x, k=2, groups=3, k_groups=1)
    weights, indices = (each.copy() for each in reference.outputs.values())
    indices[:2] = [[0, 1], [2, 3]]
    assert goldenctl.judge((weights, indices), reference)
    indices[2] = [2, 3]
    assert not passes((weights, indices), reference)


@pytest.mark.parametrize("gap", [120, 500, 740])
def test_scores_that_underflow_float32_tie(gap):
    x = np.float32([[0, 0, 8000, 8000 - gap]])
    assert goldenctl.judge((np.float32([[1, 0]]), np.int32([[2, 0]])), goldenctl.reference("moe_gating", x, k=2))


def test_a_window_may_have_no_limit_on_one_side():
    q, k, v = np.random.default_rng(0).uniform(-1, 1, (3, 1, 1, 16, 8)).astype(np.float32)
    huge, wide = (goldenctl.reference("attention", q, k, v, window=(4, later)) for later in (2**63 - 1, 16))
    np.testing.assert_array_equal(huge.golden, wide.golden)
    with pytest.raises(goldenctl.GoldenctlError, match="no limit"):
        goldenctl.reference("attention", q, k, v, window=(4, -1))


@pytest.mark.parametrize("standard", ["pypto", "mixed", "mere"])
def test_ignored_rows_add_nothing_to_what_a_standard_forgives(standard):
    x, weight = np.ones((4096, 8), np.float32), np.ones((1, 8, 4), np.float32)
    reference = goldenctl.reference("grouped_matmul", x, weight, np.array([2]))
    assert goldenctl.judge(reference.golden, reference, standard=standard)
    assert not passes(reference.golden + np.float32(0.009), reference, standard=standard)
