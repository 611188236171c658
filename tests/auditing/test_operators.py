"""Audits of operators. Faults are planted below the audit, where a device's kernel would have them."""

import copy
import gc
import threading
import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import goldenctl
from goldenctl.auditing import formulas, progress
from goldenctl.frontends.torch.eager import DispatchMode

aten = torch.ops.aten
LIBRARY = torch.library.Library("audited", "DEF")
LIBRARY.define("scaled(Tensor x, float factor) -> Tensor")
LIBRARY.define("unknown(Tensor x) -> Tensor")
LIBRARY.define("store(Tensor(a!) cache, Tensor x, int row) -> ()")
LIBRARY.impl("scaled", lambda x, factor: x * abs(factor), "CPU")
LIBRARY.impl("unknown", lambda x: x + 1, "CPU")
LIBRARY.impl("store", lambda cache, x, row: cache.__setitem__(min(row, 2), x), "CPU")
LIBRARY.define("misspelt(Tensor x) -> Tensor")
LIBRARY.impl("misspelt", lambda x: x + 1, "CPU")
goldenctl.formula_for("audited.misspelt")(lambda x: x.plus(1))
goldenctl.formula_for("audited.scaled")(lambda x, factor: x * factor)
goldenctl.formula_for("audited.store")(lambda cache, x, row: cache.__setitem__(row, x))


class Faulty(DispatchMode):
    """Spoils the calls of one operator that have these numbers."""

    def __init__(self, operator, turns=(0,), spoil=lambda result, *_: result.mul_(1.05)):
        super().__init__()
        self.operator, self.turns, self.spoil, self.count = operator, turns, spoil, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is self.operator:
            if self.count in self.turns:
                self.spoil(result, *args)
            self.count += 1
        return result


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.drop = nn.BatchNorm1d(16), nn.Linear(16, 16), nn.Dropout(0.25)

    def forward(self, x):
        return x + self.drop(F.silu(self.up(self.norm(x))))


SILU_LINE = Block.forward.__code__.co_firstlineno + 1


def blocks(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block()).to(dtype), torch.randn(12, 16).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_training_step_passes_and_is_undisturbed(dtype):
    def step(model):
        torch.manual_seed(1)
        model(x).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1, foreach=True).step()
        return [*model.state_dict().values(), *(each.grad for each in model.parameters()), torch.get_rng_state()]

    model, x = blocks(dtype)
    expected = step(copy.deepcopy(model))
    with goldenctl.audit() as found:
        actual = step(model)
    assert found.passed, found
    assert all(map(torch.equal, actual, expected))
    assert [(each.module, each.operator) for each in found.skipped] == [
        (f"{n}.drop", "aten.bernoulli_") for n in (0, 1)
    ]
    assert {"aten.native_batch_norm_backward", "aten._foreach_add_"} <= {each.operator for each in found.tallies}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_wrong_call_is_named(mode):
    model, x = blocks()
    with mode(), Faulty(aten.silu, [1]), goldenctl.audit() as found:
        model.eval()(x)
    (failure,) = found.failures
    assert (failure.module, failure.operator, failure.file, failure.line) == ("1", "aten.silu", __file__, SILU_LINE)
    assert "1.05" in failure.findings[0].message
    assert (found.passed, found.skipped) == (False, [])
    assert "The first wrong call is aten.silu in 1 (Block)" in str(found)


def test_a_backward_step_has_its_forward_site_in_any_thread():
    model, x = blocks()
    with Faulty(aten.silu_backward) as faulty, goldenctl.audit() as found:
        loss = model(x).sum()
        audit_mode = torch.utils._python_dispatch._get_current_dispatch_mode()

        def as_a_device_does():
            with faulty, audit_mode:
                loss.backward()

        thread = threading.Thread(target=as_a_device_does)
        thread.start()
        thread.join()
    assert [(each.module, each.line, each.is_backward) for each in found.failures] == [("1", SILU_LINE, True)]


def test_a_formula_that_raises_does_not_pass():
    with goldenctl.audit() as found:
        torch.ops.audited.misspelt(torch.ones(8) * 2)
    assert (found.passed, found.judged > 0) == (False, True)
    assert "plus" in found.skipped[0].reason


def test_custom_operators_need_a_formula():
    x, cache = torch.randn(8), torch.zeros(4, 8)
    with goldenctl.audit() as found:
        torch.ops.audited.unknown(x)
    assert not found.passed
    assert "formula_for" in found.skipped[0].reason
    with goldenctl.audit() as found:
        for factor, row in ((2.0, 1), (-2.0, 3)):
            torch.ops.audited.store(cache, torch.ops.audited.scaled(x, factor), row)
    assert [(each.operator, each.number) for each in found.failures] == [("audited.scaled", 3), ("audited.store", 4)]


@pytest.mark.parametrize(
    ("operator", "call", "spoil"),
    [
        (aten.add_, lambda x: x[:, ::2].add_(1), lambda result, *_: result[0].zero_()),
        (aten.mul, lambda x: x * x, lambda result, *_: result[0, 0].mul_(1 + 1e-5)),
        (aten.mul, lambda x: x * 2, lambda _, x, __: x[0].zero_()),
        (aten.nonzero, torch.nonzero, lambda result, *_: result.resize_(0, 2)),
        (aten.exp, lambda x: torch.exp(x, out=torch.empty(0)), lambda result, *_: result[0].zero_()),
        (aten._foreach_mul_, lambda x: torch._foreach_mul_([x[0], x[1]], 3), lambda _, xs, __: xs[1].neg_()),
        (aten.native_batch_norm, lambda x: nn.BatchNorm1d(6)(x), lambda _, *args: args[4].mul_(1.01)),
        (aten.native_dropout, lambda x: torch.native_dropout(x, 0.5, True), lambda result, *_: result[0].mul_(0.5)),
    ],
)
def test_whatever_a_call_writes_is_judged(operator, call, spoil):
    for turns in ([], [0]):
        x = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
        with Faulty(operator, turns, spoil), goldenctl.audit() as found:
            call(x)
        assert [each.operator for each in found.failures] == [str(operator)] * len(turns), found
        assert found.judged
        assert not found.skipped


def test_only_pytorchs_known_16_bit_sums_pass():
    def summed_in_16_bits(result, a, b):
        result.copy_(sum(column[:, None] * row for column, row in zip(a.T, b, strict=True)))

    x, weight = torch.randn(2, 64, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
    bias = torch.zeros(32, dtype=torch.bfloat16, requires_grad=True)
    with Faulty(aten.mm, spoil=summed_in_16_bits), goldenctl.audit() as found:
        F.layer_norm(x, (32,), weight[0], bias).backward(weight)
        x @ weight.T
    assert [each.operator for each in found.failures] == ["aten.mm"]
    assert not found.skipped


def test_a_devices_attention_has_pytorchs_formula():
    q, k, v, grad = torch.randn(4, 1, 2, 5, 8, generator=torch.Generator().manual_seed(0)).double().unbind()
    out = F.scaled_dot_product_attention(*(each.requires_grad_() for each in (q, k, v)), is_causal=True, scale=0.3)
    named = {"query": q, "key": k, "value": v, "is_causal": True, "scale": 0.3, "out": out, "grad_out": grad}
    torch.testing.assert_close(formulas.run(aten._scaled_dot_product_flash_attention.default, named), (out,))
    gradients = formulas.run(aten._scaled_dot_product_cudnn_attention_backward.default, named)
    torch.testing.assert_close(gradients, torch.autograd.grad(out, (q, k, v), grad))


def test_patterns():
    def audited(**options):
        with torch.no_grad(), Faulty(aten.addmm, [0, 1], rounded), goldenctl.audit(**options) as found:
            model.eval()(x)
        return found

    def rounded(result, bias, a, b):
        result.copy_(bias + (a.half().float() @ b.half().float()))

    model, x = blocks()
    assert [each.module for each in audited().failures] == ["0.up", "1.up"]
    assert [each.module for each in audited(compute={"0": "float16"}).failures] == ["1.up"]
    assert audited(exclude="Linear").passed
    found = audited(only="addmm", exclude=["1.*", "typo"])
    assert (found.judged, found.notes) == (1, ["the pattern 'typo' matched no call"])
    assert "left out" in found.skipped[0].reason
    with pytest.raises(goldenctl.GoldenctlError, match="compute"):
        audited(compute={"*": "int8"})


def test_the_page_and_the_saved_call(tmp_path):
    model, x = nn.ModuleDict({"<b>": nn.Linear(16, 8)}), torch.randn(4, 32)[:, ::2]
    with Faulty(aten.addmm), goldenctl.audit(model) as found:
        y = model["<b>"](x)
    found.html(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text()
    assert "<td>&lt;b&gt;</td><td>1</td><td>1</td>" in page
    (folder,), (second,) = found.save(tmp_path), found.save(tmp_path)
    assert folder != second
    call = torch.load(folder / "call.pt")
    assert call["arguments"]["mat1"].stride() == x.stride()
    assert torch.equal(call["results"]["out"], y)
    report = goldenctl.check(folder / "out", folder / "golden")
    assert report.exit_status == 1
    assert "1.05" in report.cases[0].outputs[0].findings[0].message
    model["<b>"](x).detach().numpy().tofile(folder / "out/call/out.bin")
    assert goldenctl.check(folder / "out", folder / "golden").passed


def test_memory_does_not_grow_and_progress_is_shown(monkeypatch, capsys):
    def held_after(calls):
        for _ in range(calls):
            (x * x).sum()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    x = torch.randn(64, 64, requires_grad=True)
    with goldenctl.audit() as found:
        held_after(3)
        tracemalloc.start()
        first, second = held_after(2), held_after(12)
        tracemalloc.stop()
        monkeypatch.setattr(progress, "_IN_A_LOG", 0)
        x.neg()
    assert second - first < 2 * x.nbytes
    assert found.judged == 35
    assert "35 calls judged" in capsys.readouterr().err
