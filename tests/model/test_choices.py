"""Where a formula leaves a kernel a choice, each choice passes and nothing else does."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from tests.helpers import normal, status


def mix(x, router, gains, chosen=None):
    shares = (x.float() @ router.float()).softmax(-1)
    chosen = shares.topk(2).indices if chosen is None else chosen
    return ((shares.gather(1, chosen)[..., None] * gains.float()[chosen]).sum(1) * x).to(x.dtype)


def mix_in_a_loop(x, router, gains):
    shares, chosen = (x.float() @ router.float()).softmax(-1).topk(2)
    total = torch.zeros(x.shape)
    for expert, gain in enumerate(gains):
        tokens, places = torch.where(chosen == expert)
        total.index_add_(0, tokens, shares[tokens, places, None] * gain.float() * x[tokens])
    return total.to(x.dtype)


@pytest.mark.parametrize("formula", [mix, mix_in_a_loop])
def test_a_token_in_a_near_tie_takes_either_expert_and_no_other(formula):
    x, gains = normal(24, 32, dtype="bfloat16"), normal(6, 32, dtype="bfloat16", seed=1)
    x[5, :6] = torch.tensor([3, 2, 0, 2, -1, -2])
    router = torch.eye(32, 6).bfloat16()
    reference, chosen = goldenctl.reference(formula, x, router, gains), x[:, :6].float().topk(2).indices
    found = []
    for expert in range(1, 6):
        chosen[5, 1] = expert
        found.append(status(mix(x, router, gains, chosen), reference))
    assert found == ["pass", "fail", "pass", "fail", "fail"]
    sides = [
        mix(x, router, gains, chosen.index_put((torch.tensor(5), torch.tensor(1)), torch.tensor(each)))
        for each in (1, 3)
    ]
    assert status((sides[0] + sides[1]) / 2, reference) == "fail"
    for garbage in (0, 1e30):
        assert status(mix(x, router, gains).index_fill(0, torch.tensor(5), garbage), reference) == "fail"


def test_a_branch_in_doubt_allows_its_two_results():
    x = np.float32([0.1, 0.05, 0.2])
    reference = goldenctl.reference(lambda x: np.where(x * np.float32(10) >= 1, x + 5, x - 5), x)
    dumps = {5.1: "pass", -4.9: "pass", 0.1: "fail", 5.0: "fail", 9: "fail"}
    assert {each: status(np.float32([each, -4.95, 5.2]), reference) for each in dumps} == dumps
    assert status(np.float32([5.1, 5.05, 5.2]), reference) == "fail"


def test_a_quantile_midway_between_two_elements():
    x = normal(32, 11)
    reference, right = goldenctl.reference(lambda x: x.quantile(0.35, 1), x), x.quantile(0.35, 1)
    assert [status(right * factor, reference) for factor in (1, 1.001)] == ["pass", "fail"]


def test_tied_indices_may_be_used_in_either_order():
    def spread(scores, values):
        return torch.zeros_like(scores).scatter(1, scores.topk(2).indices, values)

    scores, values = torch.tensor([[4.0, 1, 4, 0]] * 2 + [[4, 1, 3, 0]] * 4), torch.tensor([[7.0, 9]] * 6)
    reference, others = goldenctl.reference(spread, scores, values), [(9.0, 0, 7, 0), *[(7, 0, 9, 0)] * 4]
    rows = {(7, 0, 9, 0): "pass", (9, 0, 7, 0): "pass", (7, 9, 0, 0): "fail", (8, 0, 8, 0): "fail"}
    assert {row: status(torch.tensor([row, *others]), reference) for row in rows} == rows


def test_pytorchs_own_gradient_of_a_top_k_with_many_ties():
    def gradient(scores, upstream):
        scores = scores.detach().requires_grad_()
        scores.topk(3).values.backward(upstream)
        return scores.grad

    inputs = normal(600, 48, dtype="bfloat16"), normal(600, 3, dtype="bfloat16")
    assert status(gradient(*inputs), goldenctl.reference(gradient, *inputs)) == "pass"


def test_any_of_repeated_writes_may_win():
    x, index, rows = normal(5, 8), torch.tensor([2, 0, 2, 2]), normal(4, 8, seed=1)
    reference = goldenctl.reference(lambda x, index, rows: x.index_copy(0, index, rows), x, index, rows)
    results = [torch.stack([rows[1], x[1], winner, x[3], x[4]]) for winner in (*rows, x[2], rows[2:].mean(0))]
    assert [status(each, reference) for each in results] == ["pass", "fail", "pass", "pass", "fail", "fail"]


def test_a_kernel_may_skip_padding_under_an_infinite_weight():
    def convolved(x, weight):
        return functional.conv1d(x, weight, padding=1)

    x, weight = torch.ones(1, 1, 6), torch.tensor([[[torch.inf, 1, 2]]])
    reference = goldenctl.reference(convolved, x, weight)
    results = (
        torch.tensor([[[first, *[rest] * 5]]]) for first, rest in itertools.product((3, torch.nan), (torch.inf, 0.0))
    )
    assert [status(each, reference) for each in results] == ["pass", "fail", "pass", "fail"]


def test_the_log_sum_exp_of_a_row_with_no_key():
    def attention(q, k, v, mask):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)

    inputs = *normal(3, 1, 1, 6, 8), torch.zeros(6, 6).index_fill(0, torch.tensor(0), -torch.inf)
    reference, (out, lse) = goldenctl.reference(attention, *inputs), attention(*inputs)
    for row, value, expected in ((0, 0, "pass"), (0, -torch.inf, "pass"), (1, 0, "fail")):
        assert status((out, lse.index_fill(2, torch.tensor(row), value)), reference) == expected


def test_indices_from_16_bit_scores_pass_unless_most_are_other_ones():
    def best(x, w, skipped=0):
        return (x.float() @ w.float() + 600).topk(4 + skipped).indices[:, skipped:]

    x, w = normal(64, 128, dtype="bfloat16"), normal(128, 32, dtype="bfloat16", seed=1)
    reference = goldenctl.reference(lambda x, w: (x.float() @ w.float()).topk(4).indices, x, w)
    assert status((x @ w).topk(4).indices, reference) == "pass"
    assert status(best(x, w / 16, 1), goldenctl.reference(best, x, w / 16)) == "error"


def test_16_bit_steps_do_not_excuse_a_wrong_choice_in_every_row():
    def nearest(x, codes, place=0):
        distances = x.float().square().sum(1, True) - 2 * x.float() @ codes.float().T + codes.float().square().sum(1)
        return codes[distances.argsort(1)[:, place] if place else distances.argmin(1)]

    x, codes = normal(32, 256, dtype="bfloat16"), normal(24, 256, dtype="bfloat16", seed=1) / 16
    reference = goldenctl.reference(nearest, x, codes)
    assert [status(nearest(x, codes, place), reference) for place in (0, 1)] == ["pass", "error"]


def test_true_ties_may_fall_otherwise_in_every_row():
    scores, rows = torch.zeros(32, 3).bfloat16(), normal(3, 16, dtype="bfloat16")
    reference = goldenctl.reference(lambda scores, rows: rows[scores.argmax(1)], scores, rows)
    assert status(rows[[2] * 32], reference) == "pass"


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_value_and_its_own_clamp_are_no_near_tie(dtype):
    def gradient(logs, gains):
        logs = logs.detach().requires_grad_()
        torch.minimum(logs.exp() * gains, logs.exp().clamp(0.8, 1.2) * gains).sum().backward()
        return logs.grad

    inputs = normal(32, 64, dtype=dtype) / 4, normal(32, 1, dtype=dtype)
    reference, right = goldenctl.reference(gradient, *inputs), gradient(*inputs)
    assert status(right, reference) == "pass"
    assert status(right.index_fill(0, torch.tensor(3), 0), reference) == "fail"


def test_an_unsorted_top_k_of_scores_with_near_ties():
    def route(x, w):
        return (x.float() @ w).sigmoid().topk(4, sorted=False)

    inputs = normal(256, 64, dtype="bfloat16"), normal(64, 16, seed=1) / 8
    reference, (values, indices) = goldenctl.reference(route, *inputs), route(*inputs)
    assert status((values.flip(1), indices.flip(1)), reference) == "pass"
    assert status((values.flip(1), indices), reference) == "fail"
