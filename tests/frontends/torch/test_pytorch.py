"""PyTorch functions, unchanged. PyTorch's own result is the oracle."""

import copy
import itertools
import random
import re
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import REPOSITORY, passes, verdict

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
SPOILT = {torch.float32: 1.001, torch.float16: 1.02, torch.bfloat16: 1.1}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients(forward):
    def run(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = forward(x, w)
        return torch.autograd.grad(y, [x, w], torch.arange(y.numel()).view(y.shape).sin().to(y.dtype))

    return run


def images(x):
    return x.view(2, 4, 16, 8)


def heads(x):
    return x.view(1, 16, 4, 16).transpose(1, 2)


def routed(x, w):
    shares, chosen = (x.float() @ w[:8].T.float()).softmax(-1).topk(2)
    order = chosen.flatten().argsort()
    pieces = x[order // 2].split(chosen.flatten().bincount(minlength=8).tolist())
    y = torch.cat([piece * w[expert] for expert, piece in enumerate(pieces)])
    return (y[order.argsort()].view(len(x), 2, -1) * shares[..., None]).sum(1).to(x.dtype)


def rope(x, w):
    angles = torch.outer(torch.arange(4000, 4016).float(), 1e4 ** -(torch.arange(0, 64, 2) / 64)).repeat(1, 2)
    return x * angles.cos().to(x.dtype) + torch.cat([-x[:, 32:], x[:, :32]], -1) * angles.sin().to(x.dtype)


def through_python(x, w):
    scale = 1 / (x.float().square().mean().item() + 1e-6) ** 0.5
    return (x.float() * scale).to(x.dtype)


def into_out(x, w):
    out = torch.empty(0, dtype=x.dtype)
    torch.mm(x, w.T, out=out)
    return out.unsqueeze_(0).add_(1, alpha=0.5)


def fp8(x, w):
    scale = x.float().abs().amax(-1, keepdim=True) / 448
    return ((x.float() / scale).to(torch.float8_e4m3fn).float() @ w.float().T * scale).to(x.dtype)


FUNCTIONS = {
    "linear": lambda x, w: functional.gelu(functional.linear(x, w, w[:, 0])),
    "norms": lambda x, w: functional.layer_norm(x, (64,), w[0], w[1]) + functional.group_norm(x, 4),
    "double": lambda x, w: (x.double() @ w.double().T).softmax(-1).to(x.dtype),
    "attention": lambda x, w: functional.scaled_dot_product_attention(heads(x), heads(w), heads(x), is_causal=True),
    "masked attention": lambda x, w: functional.scaled_dot_product_attention(x, w, w, x[:, :16] > -1),
    "convolution": lambda x, w: functional.conv2d(images(x), w[:6, :18].reshape(6, 2, 3, 3), w[0, :6], 2, 1, groups=2),
    "pooling": lambda x, w: functional.max_pool2d(images(x), 3, 2, 1) + functional.avg_pool2d(images(w), 3, 2, 1),
    "loss": lambda x, w: functional.cross_entropy(x, w.argmax(-1), reduction="none"),
    "mask": lambda x, w: x[w > 0] * 3,
    "rope": rope,
    "scale": lambda x, w: ((x * w).abs().amax(-1).clamp(min=1e-8) / 127, w.exp()),
    "underflow": lambda x, w: (x.float() - 374).exp().sum(-1, keepdim=True).to(x.dtype) + w,
    "item": through_python,
    "tensor of items": lambda x, w: torch.tensor([[row.sum().item(), (row * row).sum()] for row in x]),
    "split by a tensor": lambda x, w: torch.cat(x.tensor_split((w[0, :2] > 0).cumsum(0) + 3)[::-1]) * 3,
    "out": into_out,
    "fp8": fp8,
    "backward": gradients(lambda x, w: functional.silu(functional.layer_norm(x, (64,)) @ w.T)),
    "attention backward": gradients(lambda x, w: functional.scaled_dot_product_attention(heads(x), heads(w), heads(w))),
    "pooling backward": gradients(
        lambda x, w: functional.max_pool2d(images(x), 2) * functional.avg_pool2d(images(w), 2)
    ),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_its_own_result_passes_and_a_spoilt_one_fails(name, dtype):
    x, w = torch.randn(16, 64).to(dtype), (torch.randn(16, 64) / 4).to(dtype)
    reference, results = goldenctl.reference(FUNCTIONS[name], x, w), FUNCTIONS[name](x, w)
    goldenctl.assert_matches(results, reference)
    results = results if isinstance(results, tuple) else (results,)
    assert goldenctl.judge([each * SPOILT[dtype] for each in results], reference, explain=False).exit_status == 1


def test_tokens_that_are_sorted_by_expert():
    x, w = torch.randn(2, 16, 64)
    reference = goldenctl.reference(routed, x, w)
    assert (verdict(routed(x, w), reference).status, verdict(routed(x, w), reference).unjudged) == ("pass", 0)


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"), [*itertools.product((1, 3), (0, 2), (1, 2), (1, 2))]
)
def test_convolutions_and_their_gradients(stride, padding, dilation, groups):
    x, w = torch.randn(2, 4, 9, 8, dtype=torch.float64), torch.randn(4, 4 // groups, 3, 2, dtype=torch.float64)
    for convolve in (functional.conv2d, functional.conv_transpose2d):
        how = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        function = gradients(lambda x, w, convolve=convolve, how=how: convolve(x, w, **how).square())
        for golden, expected in zip(goldenctl.reference(function, x, w).outputs.values(), function(x, w), strict=True):
            np.testing.assert_allclose(golden, expected, rtol=1e-5, atol=1e-4)


VIEWS = [
    "{a}.T", "{a}.flip(0)", "{a}.reshape(-1).reshape(4, 4)", "{a}.contiguous()", "{a}.clone()", "{a}.detach()", "{a} + {b}",
    "{a}.to(torch.float64)", "{a}.to(torch.int32)", "{a}[[2, 0, 0, 3]]", "{a}[{i}].expand(4, 4)", "{a}.T * 2 % 5",
    "{a}.flatten()[1:8].unfold(0, 4, 1)", "{a}.flatten()[::2].view(2, 4).repeat(2, 1)", "{a}.view(4, 2, 2).mT.reshape(4, 4)",
    "torch.where({a} > 1, {a}, {b})", "torch.zeros(4, 4)", "torch.tensor([[1, 2, 3, 4]] * 4)", "{a}.data",
    "torch.from_numpy({a}.numpy())", "torch.from_numpy({a}.numpy().T)", "torch.as_tensor({a}.numpy() + {b}.numpy()[{i}])",
    "torch.tensor(np.roll({a}.numpy(), {i}, 0))", "torch.from_numpy(np.ones((4, 4), 'f4'))", "{a}.cummin(0).values",
    "{a} if {a}.data_ptr() == {b}.data_ptr() else {b}.clone()", "torch.view_as_real(torch.complex({a}.float(), {b}.float()))[..., 1]",
    "box.held", "({a} > {b}).to(torch.uint8)", "{a}[torch.tensor([-1, 0, -2, 1])]",
]  # fmt: skip
WRITES = [
    "{a}[{i}] = {b}[{j}].clone()", "{a}[:, ::3] = 2", "{a}.diagonal().add_(1)", "{a}.T[1:3, {j}] = 3", "{a}[{b} > 1] = 1",
    "{a}.reshape(-1)[3:9] = 1", "{a}.chunk(2, 1)[1].zero_()", "{a}.copy_({b}.clone())", "{a}.t_()", "{a}[{i}, {j}] += 1",
    "{a}.index_add_(0, torch.tensor([0, 0]), {a}[2:].clone())", "torch.add({a}, 1, out={a})", "{a}.flatten()[5:13].view(2, 4)[:, 1] = 4",
    "{a}.scatter_(1, torch.tensor([[{i}], [{j}]]), 2)", "{a}.masked_fill_({b}.T > 2, 0)",
    "{a}.numpy()[{i}] = 2", "np.asarray({a})[:, {j}] += 1", "box.held = {a}", "box.held[{j}] = 1",
]  # fmt: skip


class Box:
    def __init__(self):
        self.held = torch.eye(4)


def program(seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for step in range(8):
        blanks = {"a": rng.choice(names), "b": rng.choice(names), "i": rng.randrange(4), "j": rng.randrange(4)}
        if rng.random() < 0.5:
            lines.append(rng.choice(WRITES).format(**blanks))
        else:
            names.append(f"v{step}")
            lines.append(f"{names[-1]} = {rng.choice(VIEWS).format(**blanks)}")
    return "def function(x, y, box):\n    " + "\n    ".join([*lines, f"return {', '.join(names)}, box.held"])


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
def test_random_programs_with_views_and_writes():
    agreed = 0
    for seed in range(400):
        exec(compile(source := program(seed), "program.py", "exec"), scope := {"torch": torch, "np": np})
        both = torch.randint(0, 4, (6, 4)).float()
        box, before = Box(), both.clone()
        inputs = both[:4], both[2:].T if seed % 2 else torch.randint(0, 4, (4, 4)), box
        try:
            expected = scope["function"](*copy.deepcopy(inputs))
        except (RuntimeError, ValueError):
            continue
        try:
            goldens = goldenctl.reference(scope["function"], *inputs).outputs
        except GoldenctlError as error:
            assert re.search("share one place in memory|real run part|may share its memory|t_ of this", str(error)), (
                source
            )
            continue
        assert [each.tolist() for each in goldens.values()] == [each.tolist() for each in expected], source
        assert (torch.equal(both, before), torch.equal(box.held, torch.eye(4))) == (True, True)
        agreed += 1
    assert agreed > 340


def test_outputs_are_what_it_returns_and_then_what_it_changed():
    Caches = namedtuple("Caches", "k v")

    def step(x, caches, options, scale=1):
        caches.v[options["slots"]] = x * scale
        return {"twice": x * 2, "nothing": None, "parts": [x[0], x[1].sum()]}

    x, pool, options = torch.randn(2, 8), torch.zeros(2, 5, 8), {"slots": torch.tensor([3, 1]), "name": "text"}
    reference = goldenctl.reference(step, x, Caches(*pool), options, scale=3)
    assert (list(reference.outputs), pool.any()) == (["twice", "parts.0", "parts.1", "caches.1"], False)
    results = step(x, Caches(*pool), options, scale=3)
    assert passes({**results, "caches.1": pool[1]}, reference)
    assert passes((results, pool[1]), reference)
    assert not passes((results, pool[0]), reference)
    with pytest.raises(GoldenctlError, match="give one array for each"):
        goldenctl.judge(results, reference)


def test_a_module_and_its_backward_leave_the_module_as_it_was():
    model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 4))
    x, before = torch.randn(24, 16), copy.deepcopy(model)

    def trained(x, model=model):
        functional.mse_loss(model(x), x[:, :4]).backward()
        return model[0].weight.grad, model[1].running_var

    forward, backward = goldenctl.reference(model, x), goldenctl.reference(trained, x)
    assert [each.grad for each in model.parameters()] == [None] * 6
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values()))
    goldenctl.assert_matches(trained(x, before), backward)
    goldenctl.assert_matches(model(x), forward)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.register_buffer("count", torch.tensor([1]))
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.count += 1
        self.total = self.total + x[: self.count.tolist()[0]].sum(0)
        self.zero_grad()
        return self.linear.double()(x.double() + self.total).float()


@pytest.mark.parametrize("way", ["itself", "an argument", "a closure"])
def test_a_module_that_changes_itself(way):
    model, x = Stateful(), torch.randn(6, 8)
    gradient = model.linear.weight.grad = torch.ones(8, 8)
    calls = {"itself": (model, x), "an argument": (lambda m, x: m(x), model, x), "a closure": (lambda x: model(x), x)}
    reference = goldenctl.reference(*calls[way])
    assert (model.count.item(), model.total.any(), model.linear.weight.dtype) == (1, False, torch.float32)
    assert model.linear.weight.grad is gradient
    goldenctl.assert_matches(model(x), reference)


@pytest.mark.parametrize(
    "make", [lambda: nn.LSTM(16, 8), lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)]
)
def test_layers_that_have_a_fused_path(make):
    model, x = make().eval(), torch.randn(3, 5, 16)
    with torch.no_grad():
        goldenctl.assert_matches(model(x), goldenctl.reference(model, x))


def test_arguments_keep_their_gradients_and_their_places():
    @dataclass
    class Cache:
        k: torch.Tensor

    def step(p, cache, state):
        p.sin().sum().backward()
        cache.k[0] = p.detach()
        state["h"] = state["h"] + 1
        return p.grad

    p, cache, state = torch.randn(8, requires_grad=True), Cache(torch.zeros(2, 8)), {"h": torch.ones(3)}
    p.grad = torch.ones(8)
    reference = goldenctl.reference(step, p, cache, state)
    assert list(reference.outputs) == ["out", "cache.k", "state.h"]
    goldenctl.assert_matches((step(p, cache, state), cache.k, state["h"]), reference)


def test_a_computed_number_does_not_widen_an_equal_literal():
    def function(h, z):
        assert (h / h).mean().item() == 1
        return z * 1.0

    h, z = torch.rand(2, 64) + 1
    assert not passes(z * 1.00005, goldenctl.reference(function, h.half(), z))


def test_work_in_another_thread_is_refused():
    with ThreadPoolExecutor() as pool, pytest.raises(GoldenctlError, match="another thread"):
        goldenctl.reference(lambda x: pool.submit(x.exp).result(), torch.ones(3))


def test_a_narrower_result_is_judged_in_its_own_dtype():
    def golden(x):
        return functional.silu(x.float()) * x.float()

    x = torch.randn(64, 64).bfloat16()
    reference, result = goldenctl.reference(golden, x), functional.silu(x) * x
    assert (verdict(result, reference).status, verdict(result, reference).dtype) == ("pass", "bfloat16")
    assert "judged in bfloat16" in verdict(result, reference).notes[0]
    assert not passes(result.float(), reference)
    assert not passes(result * 1.05, reference)
    assert not passes(result, goldenctl.reference(golden, x, compute="float32"))


def test_inputs_that_change_afterwards_do_not_change_the_verdict():
    for size in (8, 1024):
        x = torch.ones(size, 1024)
        reference = goldenctl.reference(torch.exp, x)
        right = x.exp_()
        assert passes(right, reference)
        if size == 8:
            assert passes(right.half(), reference)
        else:
            with pytest.raises(GoldenctlError, match="inputs have changed"):
                goldenctl.judge(right.half(), reference)


def test_random_numbers_are_exact_inputs():
    def noisy(x):
        return functional.dropout(x, 0.3) + torch.randn_like(x) * torch.empty(8).uniform_()

    x = torch.randn(8, 8)
    torch.manual_seed(1)
    reference = goldenctl.reference(noisy, x)
    assert passes(noisy(x), reference)
    assert not passes(noisy(x), reference)


def test_what_is_never_written_may_hold_anything():
    def partly(x):
        out = torch.empty_like(x)
        out[:3] = x[:3] * 2
        return out

    x = torch.randn(4, 8)
    result = verdict(torch.cat([x[:3] * 2, x[3:] * torch.nan]), goldenctl.reference(partly, x))
    assert (result.status, result.unjudged) == ("pass", 8)


def test_integers_and_bytes_are_exact():
    def unpacked(packed, w):
        scale = packed[:, 16:].view(torch.float32)
        nibbles = torch.stack([packed[:, :16] << 4 >> 4, packed[:, :16] >> 4], -1).flatten(1)
        pooled = functional.avg_pool2d(w.long()[None], 2)
        return nibbles.int() @ w.int(), scale, packed * packed, pooled, torch.full_like(w, -2.7)

    packed = torch.cat([torch.randint(-128, 128, (4, 16), dtype=torch.int8), torch.rand(4, 1).view(torch.int8)], 1)
    w = torch.randint(-128, 128, (32, 8), dtype=torch.int8)
    assert goldenctl.judge(unpacked(packed, w), goldenctl.reference(unpacked, packed, w)).cases[0].bitwise_match


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_a_cast_to_8_bits_overflows_as_pytorchs_does(dtype):
    x = torch.tensor([1, 460, 470, -1e4, 6e4, 1e6, torch.inf, torch.nan])
    goldenctl.assert_matches(x.to(dtype), goldenctl.reference(lambda x: x.to(dtype), x))


def test_an_operator_that_the_cpu_lacks_names_itself_and_can_be_given_a_formula():
    @torch.library.custom_op("vendor::scaled_exp", mutates_args=(), device_types="cuda")
    def scaled_exp(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
        return x.exp() * factor

    def golden(x):
        return scaled_exp(x, 2.0) + 1

    x, line = torch.randn(64), golden.__code__.co_firstlineno + 1
    with pytest.raises(
        GoldenctlError, match=rf"test_pytorch.py:{line}: vendor.scaled_exp does not run on the CPU.*formula_for"
    ):
        goldenctl.reference(golden, x)
    goldenctl.formula_for(torch.ops.vendor.scaled_exp)(lambda x, factor: x.exp() * factor)
    assert passes(x.exp() * 2 + 1, goldenctl.reference(golden, x))


def test_a_plugin_may_be_written_in_pytorch(project):
    project.write(
        "ops.py",
        """
        import torch
        from goldenctl import operator

        @operator(inputs={"x": "m k", "w": "n k"}, outputs={"y": "m n"}, torch=True)
        def noisy(x, w, *, gain=2.0, dtype):
            return torch.nn.functional.linear(x, w) * gain + torch.rand(len(w), dtype=dtype)
        """,
    )
    project.write(
        "cases.toml",
        'regime = "ordinary"\nplugins = ["ops.py"]\nsuite.S.cases.c = { op = "noisy", m = 8, k = 64, n = 4, dtype = "fp16" }',
    )
    project.run("gen")
    project.run("gen", "-o", "again")
    tensors = project.tensors("S.c")
    assert tensors["y"].tobytes() == project.tensors("S.c", "again")["y"].tobytes()
    noise = tensors["y"] - 2 * tensors["x"].astype(float) @ tensors["w"].T.astype(float)
    assert np.ptp(noise, 0).max() < 0.02 < noise.max() < 1
    project.dump("S.c", tensors["y"] * np.float16(1.02), "y.bin")
    assert "scaled" in project.run("check", "out", "golden", status=1).stdout


def test_a_numpy_function_goes_through_the_same_door_without_pytorch():
    code = """if True:
        import sys, numpy as np, goldenctl
        def step(x, state):
            state["h"] += np.tanh(x)
            return x * 2
        x, state = np.ones(4, "f4"), {"h": np.zeros(4, "f4")}
        reference = goldenctl.reference(step, x, state)
        goldenctl.assert_matches((step(x, state), state["h"]), reference)
        print(list(reference.outputs), "torch" in sys.modules)
    """
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "['out', 'state.h'] False\n"
    )


def test_the_worked_example():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/test_attention.py"]
    assert "6 passed" in subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False).stdout
