"""Dumps on each side of the thresholds that turn a pass into a failure or an error."""

import math
from contextlib import ExitStack

import numpy as np
import pytest
import torch

import goldenctl
from benchmarks.accumulators import BF16, F16, F32
from goldenctl.engine.measurement import Measurement
from goldenctl.graph.leaves import full
from goldenctl.model.rules.estimate import Estimate
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import FLOAT64
from goldenctl.verdict.allowances.outputs import deviations_for
from tests.helpers import normal, status, verdict

SIZE = 4096
VALUES = np.random.default_rng(0).uniform(1, 2, SIZE).astype(BF16)


def blurred(widths, values=VALUES, other_widths=0):
    """A reference whose golden is `values`. Its allowance is about `widths`, and by the other route `other_widths` more."""

    def formula(x, one, large, same, other, other_again):
        x = (x + large) * one - same
        return ((x.astype(F32) + other) * one - other_again).astype(BF16)

    large, other = ((np.broadcast_to(each, values.shape) * 36).astype(BF16) for each in (widths, other_widths))
    return goldenctl.reference(formula, values, np.ones(1, BF16), large, large.copy(), other, other.copy())


def changed(places, by, values=VALUES):
    dump = values.astype(F32)
    dump[places] += by * np.random.default_rng(1).choice([-1, 1], dump[places].shape)
    return dump.astype(BF16)


def only(places, width):
    widths = np.zeros(SIZE)
    widths[places] = width
    return widths


def test_the_worst_element_and_the_whole_tensor():
    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, SIZE)).astype(F16)
    reference = goldenctl.reference(lambda a, b, c: (a * b * c).astype(F32), a, b, c, compute="float16")
    exact, signs = a.astype(float) * b * c, np.resize([1, -1, -1], SIZE)
    deviation, first = exact * 2.0**-11 * (2 / 3) ** 0.5, np.arange(SIZE) == 0
    errors = [4.5 * first, 9 * first, 1.5 * signs, 3 * signs]
    assert [status(F32(exact + each * deviation), reference) for each in errors] == ["pass", "fail"] * 2


def test_no_deviation_counts_as_more_than_half_a_step_for_its_formats_sake():
    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, SIZE)).astype(F16)
    reference = goldenctl.reference(lambda a, b, c: a * b * c * b, a, b, c, compute="float16")
    codes = reference.golden.view(np.int16)
    assert [status((codes + np.int16(each)).view(F16), reference) for each in (0, 2)] == ["pass", "fail"]


@pytest.mark.parametrize("size", [10**8, 10**10])
def test_the_margin_grows_with_the_tensor(size):
    expected = math.erfc(deviations_for(size) / 2**0.5) * size
    assert 0.01 < expected < 0.03


@pytest.mark.parametrize(("rows", "margin"), [(128, 7), (1024, 12.1)])
def test_a_simulated_deviation_has_students_margin(rows, margin):
    x, w = np.random.default_rng(0).normal(size=(rows, 64)).astype(F16), np.ones((64, 64), F16)
    (target,) = goldenctl.reference(lambda x, w: (x - x.mean(1)[:, None]) @ w, x, w).targets.values()
    assert target.verdict.deviations == pytest.approx(margin, abs=0.1)


def test_variances_are_pooled_only_where_rows_and_columns_describe_them():
    def is_pooled(variances):
        node = full(variances.shape, 0, FLOAT64)
        with ExitStack() as stack:
            measurement = Measurement(node, 16, stack)
            measurement.next_batch(node)
            measurement.add(whole(node.shape), Estimate(0 * variances, variances))
            return measurement.pool()

    rng = np.random.default_rng(0)
    of_four_runs, peak = rng.chisquare(4, (256, 256)), np.ones((256, 256))
    peak[0, 0] = 300 / of_four_runs[0, 0]
    assert is_pooled(of_four_runs)
    assert not is_pooled(of_four_runs * peak)
    assert not is_pooled(of_four_runs * rng.choice([0.01, 1], (256, 256)))
    assert not is_pooled(rng.chisquare(10, (256, 256)))
    assert not is_pooled(of_four_runs[:16])


def test_a_few_additions_are_no_identity():
    a, b, c, d = np.random.default_rng(0).uniform(1, 2, (4, SIZE)).astype(F32) * np.where(np.arange(SIZE), 1, F32(1e-3))
    reference, dump = goldenctl.reference(lambda a, b, c, d: a + b + c + d, a, b, c, d), a + b + c + d
    dump[0] += 3e-7
    assert status(dump, reference) == "fail"


def test_a_run_of_lost_elements():
    reference = blurred(only(slice(64), 8))
    dumps = [changed(slice(8), 0.4), changed(slice(0, 8, 2), 1.6), changed(slice(5), 1.6)]
    assert [status(each, reference) for each in dumps] == ["pass", "pass", "error"]


def test_a_lost_row_of_three():
    values = VALUES[:3000].reshape(-1, 3)
    reference = blurred(only(slice(3), 8)[:3000].reshape(-1, 3), values)
    assert [status(changed(np.s_[0, :count], 1.6, values), reference) for count in (2, 3)] == ["pass", "error"]


def test_scattered_lost_elements():
    reference = blurred(only(slice(0, None, 4), 8))
    assert [status(changed(slice(0, None, step), 1.6), reference) for step in (32, 8)] == ["pass", "error"]


@pytest.mark.parametrize("last", [1, 2e6])
def test_small_elements_are_lost_only_to_errors_of_the_typical_size(last):
    values = VALUES.copy()
    values[:64], values[-1] = 0.01, last
    reference = blurred(only(slice(64), 8), values)
    assert [status(changed(slice(8), each, values), reference) for each in (0.1, 0.4)] == ["pass", "error"]


def test_an_output_that_is_mostly_unjudged():
    references = [
        goldenctl.reference(lambda x, count=count: goldenctl.unjudged(x * 2, np.arange(SIZE) < count), VALUES)
        for count in (SIZE // 3, 2 * SIZE // 3)
    ]
    assert [status(VALUES * BF16(2), each) for each in references] == ["pass", "error"]


def test_the_other_route_where_it_says_nothing():
    blind = blurred(0, other_widths=only(slice(64), 8))
    assert [status(changed(slice(64), each), blind) for each in (0.05, 0.2)] == ["pass", "fail"]
    widths = only(slice(64), 8) + only(slice(64, 200), 0.7)
    partly = blurred(0, other_widths=widths)
    assert [status(changed(slice(count), 0.2), partly) for count in (200, 90)] == ["pass", "error"]


def test_the_steps_of_a_coarse_format_are_not_a_destroyed_result():
    def formula(x, large, same):
        return ((x.float() + large) * 1.5 - same).to(torch.float8_e5m2)

    x, large = normal(SIZE, dtype="bfloat16").abs() / 16 + 0.7, torch.full((SIZE,), 256).bfloat16()
    large[64:] = 0
    reference, codes = goldenctl.reference(formula, x, large, large * 1.5), formula(x, large, large * 1.5)
    dumps = [codes.view(torch.uint8).clone() for _ in range(2)]
    dumps[0][:64:2] += 1
    dumps[1][:64:2] += 4
    assert [status(each.view(codes.dtype), reference) == "pass" for each in dumps] == [True, False]


def test_large_errors_in_few_of_the_sensitive_elements():
    reference = blurred(0.003, other_widths=0.7)
    assert [status(changed(slice(0, None, step), 0.2), reference) for step in (4, 16)] == ["pass", "fail"]


@pytest.mark.parametrize(("rows", "factor", "expected"), [(64, 1.008, "pass"), (64, 1.02, "fail"), (1, 1.02, "pass")])
def test_one_factor_on_the_whole_result(rows, factor, expected):
    def formula(x, scale):
        return (x.float() * (scale.float() * 3).exp()).to(x.dtype)

    inputs = normal(rows, 64, dtype="bfloat16"), normal(rows, 1, dtype="bfloat16").abs() / 8 + 2
    wide = inputs[0].float() * (inputs[1].float() * 3).exp() * factor
    result = verdict(wide.bfloat16(), goldenctl.reference(formula, *inputs))
    assert ("by one factor" in "".join(result.notes)) == (expected == "fail")


@pytest.mark.parametrize(
    ("size", "error", "expected"), [(1e-13, 2e-6, "pass"), (1e-13, 1e-5, "fail"), (2e-12, 2e-6, "fail")]
)
def test_a_gradient_that_has_vanished_beside_another(size, error, expected):
    def gradients(a, b):
        a, b = (each.detach().requires_grad_() for each in (a, b))
        return torch.autograd.grad((a + size * b).sum(), (a, b))

    inputs = normal(2, 64)
    of_a, of_b = gradients(*inputs)
    assert status((of_a, of_b + error), goldenctl.reference(gradients, *inputs)) == expected


@pytest.mark.parametrize(("rows", "expected"), [(8, "pass"), (32, "error")])
@pytest.mark.parametrize("returns_indices", [False, True])
def test_other_choices_in_much_of_an_output(returns_indices, rows, expected):
    def chosen(x, table):
        best = (x.float() * 0.3 + 100).argmax(1)
        return best if returns_indices else table[best]

    x, table = torch.tensor([[1, 0.9]] * rows).bfloat16(), torch.tensor([[1.0, 1], [1, 0]]).bfloat16()
    reference = goldenctl.reference(chosen, x, table)
    others = [(torch.arange(rows) < count).long() for count in (rows // 4, rows * 3 // 4)]
    assert [status(each if returns_indices else table[each], reference) for each in others] == ["pass", expected]


def test_many_rivals_for_one_place():
    def total(scores, table):
        return table[(scores * 0.3).topk(3).indices].sum(0)

    scores, table = torch.tensor([1.0] * 6 + [0] * 4), normal(10, 16)
    assert status(table[3:6].sum(0), goldenctl.reference(total, scores, table)) == "pass"
    assert status(table[[1, 2, 5]].sum(0), goldenctl.reference(total, scores, table)) == "pass"


def test_many_rivals_for_a_choice_that_steers_python():
    def row(scores, table):
        return table[int((scores * 0.3).argmax())] * 2

    scores, table = torch.tensor([1.0] * 5 + [0] * 4), normal(9, 16)
    reference = goldenctl.reference(row, scores, table)
    assert [status(table[each] * 2, reference) for each in range(5)] == ["pass"] * 5


def test_branches_that_lie_apart_allow_nothing_between_them():
    def branch(x, y):
        return np.where(x * F32(0.3) > F32(0.3), y * y * y, y * y * y * F32(1 + 9e-7))

    x, y = np.ones(1, F32), F32([1.01])
    reference, cube = goldenctl.reference(branch, x, y), y.astype(float) ** 3
    assert [status(F32(cube * (1 + each)), reference) for each in (0, 9e-7, 4.5e-7)] == ["pass", "pass", "fail"]


@pytest.mark.parametrize(("large", "count"), [(-2000, 1), (600, 1000), (1e6, 12)])
def test_what_the_dtype_rule_leaves_out_of_the_typical_size(large, count):
    golden = np.full(SIZE, large, F32)
    golden[:count] = 10 if large < 0 else 1
    dump = golden.copy()
    dump[0] += 0.02
    assert status(dump, golden) == "fail"


def cancelling_sum(constant, noisy=0, size=100):
    """Judges a float32 kernel of 0.3 x + 8 y, whose terms nearly cancel, with another constant and noise in some elements."""
    x, rest, _ = normal(3, size, dtype="bfloat16").float()
    x = (1 + x.abs() / 8).bfloat16()
    y = (rest / 256 - x * 0.3 / 8).bfloat16()
    reference = goldenctl.reference(lambda x, y: (x.float() * 0.3 + y.float() * 8).to(x.dtype), x, y)
    return status((x.float() * constant + y.float() * 8 + (torch.arange(size) < noisy) * 3e-4).bfloat16(), reference)


def test_an_edit_beside_some_noise():
    assert [cancelling_sum(0.299, noisy) for noisy in (10, 40)] == ["fail", "pass"]


def test_a_constant_that_is_not_quite_the_rounded_one():
    assert [cancelling_sum(each) for each in (float(BF16(0.3)), 0.300786)] == ["pass", "fail"]


def test_an_edit_that_shows_in_few_elements():
    def formula(x, y, rounding=torch.round):
        return (rounding(x.float() * 3) + y.float() * 3 - y.float() * 2.9).to(x.dtype)

    x, y = torch.ones(64).bfloat16(), (normal(64).abs() + 100).bfloat16()
    x[:12] = 1.25
    assert status(formula(x, y, torch.floor), goldenctl.reference(formula, x, y)) == "fail"


def test_a_16_bit_recording_that_is_a_few_allowances_off():
    def formula(x):
        return x * 3 * (1 if type(x) is torch.Tensor else 1.03)

    with pytest.raises(goldenctl.GoldenctlError, match="real run part"):
        goldenctl.reference(formula, normal(64, dtype="bfloat16"))
