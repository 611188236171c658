"""The two steps of the verdict: the formula as written, and then another route."""

import numpy as np
import pytest
import torch

import goldenctl
from benchmarks import models, near_formulas
from benchmarks.accumulators import BF16, F16, F32, truncated
from benchmarks.verdicts import is_close
from tests.helpers import normal, status, verdict


def rms_norm(x, gain):
    return (x.float() * x.float().square().mean(-1, keepdim=True).rsqrt() * gain.float()).to(x.dtype)


def in_16_bits(x, gain):
    return x * (x * x).mean(-1, keepdim=True).rsqrt() * gain


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_report_says_which_route_passed(dtype):
    inputs = normal(64, 256, dtype=dtype), normal(256, dtype=dtype)
    reference = goldenctl.reference(rms_norm, *inputs)
    results = rms_norm(*inputs), in_16_bits(*inputs), rms_norm(*inputs) * 1.1
    assert [verdict(each, reference).route for each in results] == ["as written", "other", None]
    assert verdict(results[0], reference, standard="ulp").route is None
    assert status(results[1], goldenctl.reference(rms_norm, *inputs, compute="float32")) == "fail"


def test_check_has_both_routes_and_guards_the_second_allowance(project):
    case = project.case('op = "rms_norm", shape = [64, 256], dtype = "bfloat16", regime = "ordinary"')
    x, gamma = case.inputs.values()
    right = models.rms_norm(x.astype(F32), gamma.astype(F32))
    dumps = {"as written": right.astype(BF16), None: truncated(right, BF16), "other": models.rms_norm(x, gamma)}
    for route, dump in dumps.items():
        project.dump("S.c", dump, "y.bin")
        (output,) = project.json("check", "out", "golden", status=int(not route))["cases"][0]["outputs"]
        assert output["route"] == route
    assert "another route" in project.run("check", "out", "golden").stdout
    other = project / "golden/S.c/y_golden.other.allow"
    other.write_bytes(other.read_bytes()[::-1])
    assert "altered" in project.run("check", "out", "golden", status=2).stdout


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", near_formulas.FORMULAS)
def test_a_float32_kernel_of_a_slightly_other_formula_fails(name, dtype):
    trial = near_formulas.trial_of(name, dtype, np.random.default_rng(0))
    assert {status(each, trial.derive()) for each in (trial.right | trial.half).values()} == {"pass"}
    golden = trial.derive().golden
    # In bfloat16 some bugs are smaller than a right kernel's roundings. We must see those that a fixed tolerance sees.
    seen = [
        bug for bug, x in trial.wrong.items() if dtype is torch.float16 or not is_close(x, golden, rtol=1e-2, atol=1e-2)
    ]
    assert {bug: status(trial.wrong[bug], trial.derive()) for bug in seen} == dict.fromkeys(seen, "fail")


@pytest.mark.parametrize("formula", ["matmul", lambda a, b: a.astype(F32) @ b.astype(F32)])
def test_a_truncated_product_fails(formula):
    a, b = np.random.default_rng(0).normal(size=(2, 96, 96)).astype(F16)
    reference, wide = goldenctl.reference(formula, a, b, out_dtype="bfloat16"), a.astype(F32) @ b.astype(F32)
    assert [status(each, reference) for each in (wide.astype(BF16), truncated(wide, BF16))] == ["pass", "fail"]


def test_a_bias_leaves_a_float32_product_in_float32():
    rng = np.random.default_rng(0)
    (a, b), bias = rng.normal(size=(2, 48, 48)).astype(F16), rng.normal(size=48).astype(F32)
    reference, wide = goldenctl.reference("matmul", a, b, bias, out_dtype=F32), a.astype(F32) @ b.astype(F32)
    products = wide, wide.astype(F16), wide * F32(1.0002)
    assert [status(each + bias, reference) for each in products] == ["pass", "fail", "fail"]


def test_a_16_bit_step_that_destroys_the_result_is_no_other_route():
    def gradient(logits, labels):
        logits = logits.detach().requires_grad_()
        torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum").backward()
        return logits.grad

    labels = torch.arange(48) * 7
    is_true = torch.nn.functional.one_hot(labels, 2000)
    logits = (normal(48, 2000) + 14 * is_true).bfloat16()
    reference, shares = goldenctl.reference(gradient, logits, labels), logits.float().softmax(-1)
    results = shares - is_true, shares.bfloat16() - is_true, shares * (1 - is_true)
    assert [status(each.bfloat16(), reference) for each in results] == ["pass", "fail", "fail"]


def test_a_gates_gradient_is_held_to_a_few_percent():
    def gradient(q, k, v, gate, upstream):
        gate = gate.detach().requires_grad_()
        decay = gate.float().cumsum(0)
        scores = q.float() @ k.float().T / 8 + (decay[:, None] - decay)
        weights = torch.where(torch.ones(192, 192, dtype=torch.bool).tril(), scores, -torch.inf).softmax(-1)
        return torch.autograd.grad(weights @ v.float(), gate, upstream.float())[0]

    q, k, v, upstream = normal(4, 192, 64, dtype="float16")
    inputs = q, k, v, -normal(192, dtype="float16").abs() / 16, upstream
    reference = goldenctl.reference(gradient, *inputs)
    assert [status(gradient(*inputs) * factor, reference) for factor in (1, 1.05)] == ["pass", "fail"]


def test_a_result_may_not_be_narrower_than_out_dtype():
    a, b = normal(2, 32, 32)
    assert status((a @ b).bfloat16(), goldenctl.reference(torch.matmul, a, b)) == "pass"
    with pytest.raises(goldenctl.GoldenctlError, match="narrower than out_dtype"):
        status((a @ b).bfloat16(), goldenctl.reference(torch.matmul, a, b, out_dtype="float32"))


def test_a_result_may_not_be_so_narrow_that_it_is_all_zeros():
    x = normal(2, 8192) / 4
    with pytest.raises(goldenctl.GoldenctlError, match="cannot hold its values"):
        status(x.softmax(-1).to(torch.float8_e4m3fn), goldenctl.reference(lambda x: x.softmax(-1), x))


def test_an_output_with_nothing_to_compare_is_an_error(project):
    project.case(
        'op = "grouped_matmul", m = 4, k = 8, n = 8, groups = 2, dtype = "fp32", inputs.group_list.values = [0, 0]'
    )
    project.dump("S.c", np.zeros(32, F32), "y.bin")
    assert "nothing to compare" in project.run("check", "out", "golden", status=2).stdout


def test_a_few_elements_may_be_forgiven_on_top_of_the_derived_verdict():
    a, b = normal(2, 32, 32, dtype="float16")
    a[0] = 0
    reference, right = goldenctl.reference(torch.matmul, a, b), a @ b
    right[0, :2] = 1e-5
    forgiving = [{}, {"max_bad": 1}, {"atol": 5e-6}, {"max_bad": 2}, {"max_bad": 0.01}, {"atol": 2e-5}]
    assert [status(right, reference, standard="auto", **each) for each in forgiving] == ["fail"] * 3 + ["pass"] * 3
    assert status(right * 1.002, reference, standard="auto", atol=2e-5, max_bad=2) == "fail"
    assert "Forgive less" in verdict(0 * right, reference, standard="auto", atol=100).message
    assert verdict(right, reference, atol=2e-5).standard == "allclose"


def test_one_ill_conditioned_row_does_not_fail_a_kernel_with_16_bit_steps():
    def formula(x, w):
        return (torch.nn.functional.layer_norm(x.float(), (64,)) @ w.float()).to(x.dtype)

    x, w = normal(16, 64, dtype="bfloat16") / 2, normal(64, 32, dtype="bfloat16", seed=1)
    x[3] += 8
    assert status(in_16_bits(x - x.mean(1, True), 1) @ w, goldenctl.reference(formula, x, w)) == "pass"


def test_an_empty_result_may_be_narrower():
    x = torch.zeros(0, 4)
    assert status(x.bfloat16(), goldenctl.reference(lambda x: x * 2, x)) == "pass"


def test_a_wrong_factor_is_seen_between_rows_of_padding():
    def scaled(x, is_kept):
        return (x.float().softmax(-1) * is_kept[:, None]).to(x.dtype)

    inputs = 3 * normal(32, 512, dtype="bfloat16"), (torch.arange(32) + 1) % 8 > 2
    reference = goldenctl.reference(scaled, *inputs)
    assert [status(scaled(*inputs) * factor, reference) for factor in (1, 0.975)] == ["pass", "fail"]


def test_a_few_large_errors_are_no_16_bit_steps_if_the_rest_has_none():
    def centred(x):
        return (x.float() - x.float().mean(1, True) * 0.999).to(x.dtype)

    x = normal(32, 64, dtype="bfloat16") + 40
    reference, dump = goldenctl.reference(centred, x), centred(x)
    dump[3, 5] += 0.25
    assert "many more elements" in verdict(dump, reference).notes[0]


def test_the_coordinates_of_a_resize_are_not_taken_for_16_bits():
    def resized(x):
        return torch.nn.functional.interpolate(x, 700, mode="linear")

    x = normal(1, 8, 900, dtype="float16")
    reference, dump = goldenctl.reference(resized, x), resized(x)
    assert status(dump, reference) == "pass"
    dump[0, 3, 650] += 0.02
    assert status(dump, reference) == "fail"
