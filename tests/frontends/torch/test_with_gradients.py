"""`with_gradients`, on goldens and on kernels."""

import pytest
import torch
from torch import nn

import goldenctl
from tests.helpers import normal, status


def golden(x, gain, scale=2):
    hidden = torch.sigmoid(x * scale)
    return hidden * gain


class Kernel(torch.autograd.Function):
    is_buggy = False

    @staticmethod
    def forward(context, x, gain):
        hidden = torch.sigmoid(x * 2)
        context.save_for_backward(hidden, gain)
        return hidden * gain

    @staticmethod
    def backward(context, upstream):
        hidden, gain = context.saved_tensors
        return upstream * gain * hidden * (1 - hidden) * (1 if Kernel.is_buggy else 2), (upstream * hidden).sum(0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_custom_backward_is_judged(dtype, monkeypatch):
    x, gain = normal(16, 32, dtype=dtype).requires_grad_(), normal(32, dtype=dtype).requires_grad_()
    reference, kernel = (
        goldenctl.reference(goldenctl.with_gradients(golden), x, gain),
        goldenctl.with_gradients(Kernel.apply),
    )
    assert (list(reference.outputs), reference.name) == (["out", "x.grad", "gain.grad"], "golden")
    goldenctl.assert_matches(kernel(x, gain), reference)
    monkeypatch.setattr(Kernel, "is_buggy", True)
    assert [each.status for each in goldenctl.judge(kernel(x, gain), reference).cases[0].outputs] == [
        "pass",
        "fail",
        "pass",
    ]
    assert (x.grad, gain.grad) == (None, None)


def test_upstream_gradients_are_the_same_in_every_dtype():
    found = [
        goldenctl.with_gradients(torch.clone)(torch.zeros(64, dtype=dtype, requires_grad=True))
        for dtype in (torch.float64, torch.float16, torch.bfloat16)
    ]
    upstream = [list(each.values())[1].tolist() for each in found]
    assert upstream[0] == upstream[1] == upstream[2]
    assert len(set(upstream[0])) > 32


def test_a_modules_parameters_and_nested_arguments():
    model, x = nn.Sequential(nn.Linear(8, 4), nn.Tanh()), normal(6, 8)
    model[0].bias.requires_grad_(False)
    with torch.no_grad():
        reference = goldenctl.reference(goldenctl.with_gradients(model), x)
    assert (list(reference.outputs), model[0].weight.grad) == (["out", "0.weight.grad"], None)
    assert status(goldenctl.with_gradients(model)(x), reference) == "pass"
    nested = goldenctl.with_gradients(lambda pair: pair["a"] * 3)({"a": x.requires_grad_(), "b": x.clone()})
    assert (list(nested), nested["pair.b.grad"].any()) == (["out", "pair.a.grad", "pair.b.grad"], False)


def test_a_finding_has_the_users_line_and_names():
    def buggy(x, gain):
        return torch.tanh(x * 2) * gain

    x, gain = normal(16, 32).requires_grad_(), normal(32).requires_grad_()
    reference = goldenctl.reference(goldenctl.with_gradients(golden), x, gain)
    report = goldenctl.judge(goldenctl.with_gradients(buggy)(x, gain), reference)
    finding = report.cases[0].outputs[0].findings[0]
    assert (finding.file, finding.line) == (__file__, golden.__code__.co_firstlineno + 1)


def test_it_needs_something_to_differentiate():
    with pytest.raises(goldenctl.GoldenctlError, match="requires a gradient"):
        goldenctl.with_gradients(golden)(normal(4), normal(4))
