"""Audits of a port against its original."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import goldenctl


class Cache:
    def __init__(self):
        self.keys = {}


class Attention(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number, self.scale, self.qk, self.out = number, 0.25, nn.Linear(16, 32), nn.Linear(16, 16)

    def stored(self, k):
        return k

    def forward(self, x, mask, cache):
        q, k = self.qk(x).chunk(2, -1)
        earlier = cache.keys.get(self.number, k[:0])
        cache.keys[self.number], k = torch.cat([earlier, self.stored(k)]), torch.cat([earlier, k])
        return self.out((q @ k.T * self.scale).masked_fill(mask, -torch.inf).softmax(-1) @ k)


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.norm, self.attention, self.act = nn.LayerNorm(16), Attention(number), nn.ReLU()

    def forward(self, x, mask, cache):
        return x + self.act(self.attention(self.norm(x), mask, cache=cache))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.ahead, self.layers = 1, nn.ModuleList(map(Layer, range(2)))

    def forward(self, x, cache):
        past = len(cache.keys.get(0, ()))
        mask = torch.ones(len(x), past + len(x), dtype=torch.bool).triu(past + self.ahead)
        for layer in self.layers:
            x = layer(x, mask, cache)
        return x


def pair(make=Model, dtype=torch.float32):
    torch.manual_seed(0)
    original = make().to(dtype)
    return copy.deepcopy(original), original, torch.randn(8, 16).to(dtype)


def decoded(model, x):
    cache = Cache()
    return [model(x[:6], cache), model(x[6:], cache), *cache.keys.values()]


def blamed(port, original, *inputs):
    with goldenctl.audit(port, against=original) as found:
        for x in inputs:
            port(x, Cache()) if isinstance(port, Model) else port(x)
    assert not found.skipped, found
    return [each.module for each in found.failures]


@pytest.mark.parametrize(
    ("dtype", "mode"), [(torch.float32, torch.inference_mode), (torch.bfloat16, torch.enable_grad)]
)
def test_a_right_port_passes_and_is_undisturbed(dtype, mode):
    port, original, x = pair()
    port, x, weights = port.to(dtype), x.to(dtype), copy.deepcopy(original.state_dict())
    port.layers[0].act.inplace = True
    with mode(), goldenctl.audit(port, against=original) as found:
        actual = decoded(port, x)
    assert (found.passed, found.judged, found.skipped) == (True, 26, []), found
    assert all(map(torch.equal, actual, decoded(port, x)))
    assert all(torch.equal(each, weights[name]) for name, each in original.state_dict().items())


BUGS = {
    "layers.1.attention": lambda module: setattr(module, "scale", 0.5),
    "layers.0.attention": lambda module: setattr(module, "stored", torch.neg),
    "layers.0.norm": lambda module: setattr(module, "eps", 0.1),
    "layers.1.attention.qk": lambda module: module.weight.data[3].zero_(),
    "layers.1.act": lambda module: module.register_forward_hook(lambda _, args, y: F.gelu(args[0])),
    "": lambda module: setattr(module, "ahead", 2),
}


@pytest.mark.parametrize("name", BUGS)
def test_only_the_wrong_module_is_listed(name):
    port, original, x = pair(dtype=torch.bfloat16)
    BUGS[name](port.get_submodule(name))
    assert blamed(port, original, x) == [name]


def test_a_fault_is_found_beside_one_in_a_module_inside(tmp_path):
    port, original, x = pair()
    for name in ("layers.1.attention", "layers.1.attention.qk"):
        BUGS[name](port.get_submodule(name))
    with goldenctl.audit(port, against=original) as found:
        port(x, Cache())
    _, outer = found.failures
    assert (outer.operator, outer.file, outer.line) == (None, __file__, Attention.forward.__code__.co_firstlineno)
    assert "the scale is 0.5, not 0.25" in outer.findings[0].message
    folder = found.save(tmp_path)[1]
    assert goldenctl.check(folder / "out", folder / "golden").exit_status == 1


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16, bias=False)

    def forward(self, x):
        return self.linear(x) * 0.25


def test_a_port_may_share_the_work_out_otherwise():
    port, original, x = pair(Scaled)
    for right in (lambda x: port.linear(x / 4), lambda x: torch.cat([*map(port.linear, x.split(3))]) / 4):
        port.forward = right
        assert blamed(port, original, x) == []
    for wrong in (
        lambda x: port.linear(x / 3),
        lambda x: F.linear(x, port.linear.weight),
        lambda x: port.linear(x.div_(4)),
    ):
        port.forward = wrong
        assert blamed(port, original, x) == [""]


class Sums(nn.Module):
    def forward(self, x, mask=None):
        return (torch.ones(len(x), len(x)) if mask is None else mask) @ x


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.sums = Sums()

    def forward(self, x):
        return self.sums(x, torch.ones(len(x), len(x)).tril()) + 1


def test_a_port_may_need_no_mask_but_must_not_forget_it():
    port, original, x = pair(Causal)
    port.forward = lambda x: port.sums(x) + 1
    assert blamed(port, original, x) == [""]
    for kernel, expected in ((lambda x: x.cumsum(0), []), (lambda x: x.cumsum(1), ["sums"])):
        port.sums.forward = kernel
        with goldenctl.audit(port, against=original) as found:
            port(x)
        assert ([each.module for each in found.failures], found.passed) == (expected, not expected)


def test_a_narrower_port_that_lacks_a_module():
    port, original, x = pair(Scaled)
    weight = port.linear.weight.bfloat16()
    del port.linear
    port.fused = nn.Parameter(weight)
    for scale, expected in ((0.25, []), (0.3, [""])):
        port.forward = lambda x, scale=scale: x @ port.fused.T * scale
        assert blamed(port, original, x.bfloat16()) == expected


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.count, self.step, self.norm = None, 0, 1, nn.BatchNorm1d(16)

    def forward(self, x):
        self.total = self.norm(x) if self.total is None else self.total + self.norm(x)
        result = self.total / (self.count + 1)
        self.count += self.step
        return result


def test_the_state_that_modules_keep():
    port, original, x = pair(Running)
    assert blamed(port, original, x, x + 1, x * 2) == []
    assert original.total is None
    port, original, x = pair(Running)
    port.step, port.norm.momentum = 2, 0.9
    assert blamed(port, original, x) == ["norm", ""]


def test_the_original_follows_the_port_through_training():
    port, original, x = pair(lambda: nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.5), nn.Linear(16, 4)))
    with goldenctl.audit(port, against=original) as found:
        for _ in range(2):
            port(x).square().sum().backward()
            torch.optim.SGD(port.parameters(), lr=0.01).step()
    assert (found.passed, found.judged, found.skipped) == (True, 8, []), found


def test_what_cannot_be_judged_is_listed_and_errors_pass_through():
    port, original, x = pair(Scaled)
    port.linear = nn.Sequential(port.linear)
    with pytest.raises(RuntimeError, match="shapes"), goldenctl.audit(port, against=original) as found:
        port(x)
        port(x.T)
    assert [each.module for each in found.skipped] == ["linear.0"]
    assert all(each._compiled_call_impl is None for each in (*port.modules(), *original.modules()))
    with goldenctl.audit(port, against=original) as found:
        original(x)
    assert not found.passed
    with pytest.raises(goldenctl.GoldenctlError, match="needs the port"), goldenctl.audit(against=original):
        pass


class Sparse(nn.Module):
    def forward(self, x):
        return x.to_sparse()


class Cancelling(nn.Module):
    def forward(self, x):
        return (x + 3000) - 3000


@pytest.mark.parametrize(("last", "dtype"), [(Sparse, torch.float32), (Cancelling, torch.bfloat16)])
def test_an_audit_does_not_pass_while_a_module_cannot_be_judged(last, dtype):
    port, original, x = pair(lambda: nn.Sequential(nn.Linear(16, 4), last()), dtype)
    with goldenctl.audit(port, against=original) as found:
        port(x)
    assert (found.passed, found.failed, found.judged > 0) == (False, 0, True)
    assert str(found).startswith("ERROR")
    with goldenctl.audit(port, against=original, only="Linear") as found:
        port(x)
    assert found.passed, found


def test_a_model_that_is_run_through_its_forward_is_listed():
    port, original, x = pair(lambda: nn.Sequential(nn.Linear(16, 4)))
    with goldenctl.audit(port, against=original) as found:
        port.forward(x)
    assert ["port.forward" in each.reason for each in found.skipped] == [True]


@pytest.mark.parametrize("by_modules", [False, True])
def test_a_transposed_convolution_may_add_up_in_16_bits_on_the_cpu(by_modules):
    port, original, _ = pair(lambda: nn.ConvTranspose2d(16, 3, 3, padding=1), torch.bfloat16)
    x = torch.randn(2, 16, 8, 8).bfloat16()
    with goldenctl.audit(port, against=original if by_modules else None) as found:
        port(x)
    assert found.passed, found


def test_a_class_is_no_pattern():
    with pytest.raises(goldenctl.GoldenctlError, match="must be text"), goldenctl.audit(only=nn.Linear):
        pass
