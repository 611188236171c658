"""Findings that name a step of the formula, or the inputs on which it goes wrong. Kernels here are plain NumPy or PyTorch."""

import inspect
import runpy
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import goldenctl
from benchmarks import lines
from benchmarks.accumulators import BF16, F16, F32
from benchmarks.mutants import KINDS, mutants
from goldenctl.diagnose import explain, location, search
from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph.differentiation import differentiated
from tests import layers
from tests.helpers import verdict


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=F16, top=1: rng.uniform(-top, top, shape).astype(dtype)


def said(actual, expected):
    outputs = goldenctl.judge(actual, expected).cases[0].outputs
    return [f"{each.kind}: {each.message}" for output in outputs for each in output.findings]


def line_of(function, text):
    source, first = inspect.getsourcelines(function)
    return first + next(place for place, line in enumerate(source) if text in line)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def windowed(q, k, v, width=32):
    i, j = np.arange(len(q))[:, None], np.arange(len(k))
    scores = q @ k.T * q.shape[-1] ** -0.5
    scores = np.where((j <= i) & (j > i - width), scores, -np.inf)
    return softmax(scores) @ v


@pytest.mark.parametrize(("width", "words"), [(33, "one too long"), (31, "one too short"), (64, "a window of 64 keys")])
def test_a_wrong_window(draw, width, words):
    inputs = [draw(256, 32) for _ in "qkv"]
    dump = windowed(*(x.astype(F32) for x in inputs), width).astype(F16)
    (finding,) = verdict(dump, goldenctl.reference(windowed, *inputs)).findings
    assert (finding.kind, finding.file, finding.line) == ("step", __file__, line_of(windowed, "np.where"))
    assert words in finding.message
    assert finding.source.startswith("scores = np.where(")


HEADS = np.arange(32)


@pytest.mark.parametrize(
    ("kernel", "causal", "words"),
    [
        ({"heads": HEADS // 8}, False, "head h reads head h ÷ 8 of `k` and `v`, not head h ÷ 4"),
        ({"heads": HEADS % 8}, False, "head h reads head h % 8"),
        ({"scale": 1 / 32}, False, "the scale is 1/32, not 1/sqrt(32)"),
        ({"scale": 0.137}, False, "the scale is 0.137"),
        ({"kept": np.tri(16, 48, 1, bool)}, True, "the mask lets in one more key"),
        ({"kept": np.tri(16, 48, 32, bool)}, True, "the mask is causal from the bottom right"),
        ({}, True, "the mask is not applied"),
        ({"kept": np.arange(48) < 32}, False, "the range 32..47 of the 48 terms of `softmax(...)` is missing"),
    ],
)
def test_a_built_in_operator_is_spoken_of_in_its_own_terms(draw, kernel, causal, words):
    q, k, v = draw(1, 32, 16, 32), draw(1, 8, 48, 32), draw(1, 8, 48, 32)
    heads = kernel.get("heads", HEADS // 4)
    scores = q.astype(F32) @ k.astype(F32)[:, heads].swapaxes(-1, -2) * kernel.get("scale", 32**-0.5)
    dump = softmax(np.where(kernel.get("kept", True), scores, -np.inf)) @ v[:, heads]
    finding = verdict(dump.astype(F16), goldenctl.reference("attention", q, k, v, causal=causal)).findings[0]
    assert words in finding.message
    assert (finding.file, finding.line) == (None, None)


def test_flash_attention_that_does_not_rescale(draw):
    q, k, v = (draw(1, 1, 128, 16, dtype=F32, top=2) for _ in "qkv")
    scores, top, total, out = (q @ k.swapaxes(-1, -2) / 4)[0, 0], np.full((128, 1), -np.inf), 0, 0
    for first in range(0, 128, 32):
        new = np.maximum(top, scores[:, first : first + 32].max(-1, keepdims=True))
        weights = np.exp(scores[:, first : first + 32] - new)
        total = total * np.exp(top - new) + weights.sum(-1, keepdims=True)
        top, out = new, out + weights @ v[0, 0, first : first + 32]
    (message,) = said((out / total).astype(F32)[None, None], goldenctl.reference("attention", q, k, v))
    assert "the output is not rescaled when the running maximum grows, in tiles of 32 keys" in message


def test_pairing(draw):
    x, cos, sin = draw(2, 16, 64), draw(16, 64), draw(16, 64)
    wide = x.astype(F32)
    halves = wide * cos + np.concatenate([-wide[..., 32:], wide[..., :32]], -1) * sin
    neighbours = wide * cos + np.stack([-wide[..., 1::2], wide[..., ::2]], -1).reshape(x.shape) * sin
    assert (
        "of halves, not of neighbours"
        in said(halves.astype(F16), goldenctl.reference("rope", x, cos, sin, interleaved=True))[0]
    )
    assert "of neighbours, not of halves" in said(neighbours.astype(F16), goldenctl.reference("rope", x, cos, sin))[0]
    assert "`cos` and `sin` are exchanged" in said(halves.astype(F16), goldenctl.reference("rope", x, sin, cos))[0]


def test_slips_in_reading_an_input():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 8, (32, 128)), rng.integers(-8, 8, (128, 48))
    reference = goldenctl.reference("matmul", a.astype(ml_dtypes.int4), b.astype(ml_dtypes.int4))

    def swapped(x):
        return x.reshape(-1, 2)[:, ::-1].reshape(x.shape)

    dumps = {
        "nibbles of each byte of `a`": swapped(a) @ b,
        "nibbles of each byte of `b`": a @ swapped(b),
        "swapped, in every input": swapped(a) @ swapped(b),
        "`b` is read as uint4": a @ (b % 16),
        "`a` is read as NZ": a.reshape(2, 32, 64).swapaxes(0, 1).reshape(32, 128) @ b,
        "`b` is read as if it were stored transposed": a @ b.reshape(48, 128).T,
    }
    for words, dump in dumps.items():
        assert words in said(dump.astype(np.int32), reference)[0]


def test_a_scale_from_the_wrong_block(draw):
    def dequantized(x, codes, scales, shift=0):
        return x @ (codes.astype(x.dtype) * np.repeat(np.roll(scales, shift, 0), 32, 0))

    x, codes, scales = draw(8, 128, dtype=F32), draw(128, 24, dtype=np.int8, top=8), draw(4, 24, dtype=F32)
    (message,) = said(dequantized(x, codes, scales, -1), goldenctl.reference(dequantized, x, codes, scales))
    assert "reads block h ÷ 32 + 1 of `scales`" in message


def test_overflows_name_the_step_and_the_values(draw):
    x = draw(32, 256, top=14)
    wide = x.astype(F32)
    with np.errstate(all="ignore"):
        t = np.exp(2 * 0.7978845608 * (wide + 0.044715 * wide**3))
        step, values, _ = said(
            (wide / 2 * (1 + (t - 1) / (t + 1))).astype(F16), goldenctl.reference("gelu", x, approximate="tanh")
        )
        assert "exp(2u) overflows float32" in step
        assert values.startswith("range: the elements are wrong only where `x` is above 10.")
        x, gamma = draw(32, 512), draw(512)
        x[5, 77] = 300
        dump = x / np.sqrt((x * x).astype(F32).mean(-1, keepdims=True) + 1e-6) * gamma
    step, values = said(dump.astype(F16), goldenctl.reference("rms_norm", x, gamma))
    assert "`x * x` is held in float16, where it overflows" in step
    assert values.endswith("holds a value above 256")


def test_a_row_of_zeros_and_a_row_of_negatives(draw):
    x = draw(32, 35, dtype=F32)
    x[3], x[7] = -np.abs(x[3]), 0
    step, values = said(np.maximum(x.max(1), 0)[:7], goldenctl.reference("reduce_max", x[:7], axis=1))
    assert "a zero joins the maximum" in step
    assert values.endswith("is all negative")

    def scaled(x):
        return x / np.maximum(np.abs(x).max(-1, keepdims=True), 1e-12)

    dump = scaled(x)
    dump[7] = draw(35)
    assert said(dump, goldenctl.reference(scaled, x))[0].endswith("is all zeros")
    dump = scaled(x)
    dump[9] = draw(35)
    assert said(dump, goldenctl.reference(scaled, x)) == [
        "region: the errors are only in row 9 (35 of the 35 elements there)"
    ]


def test_a_constant_that_the_kernel_computed_is_not_called_unwritten(draw):
    (message,) = said(np.zeros(32, F16), goldenctl.reference("reduce_max", -np.abs(draw(32, 35)) - 1, axis=1))
    assert "a zero joins the maximum" in message
    a, b = np.abs(draw(32, 64, dtype=np.int8, top=9)), np.abs(draw(64, 48, dtype=np.int8, top=9))
    (message,) = said(
        np.full((32, 48), 127, np.int8), goldenctl.reference("matmul", a, b, scale=0.01, out_dtype="int8")
    )
    assert message.startswith("saturated: ")


@pytest.mark.parametrize(("rows", "is_tail"), [(np.s_[1:], False), (np.s_[35:], False), (np.s_[32:], True)])
def test_only_a_last_partial_tile_is_a_tail(draw, rows, is_tail):
    golden = draw(37, 300)
    dump = golden.copy()
    dump[rows] = draw(*dump[rows].shape)
    assert ("tail" in " ".join(said(dump, golden))) == is_tail


def test_a_range_is_found_behind_later_steps(draw):
    def block(x, w1, w2, kept=1):
        hidden = np.tanh((x * kept) @ w1)
        return softmax(hidden @ w2)

    x, w1, w2 = draw(32, 512, dtype=F32), draw(512, 64, dtype=F32, top=0.1), draw(64, 48, dtype=F32)
    for first, stop, weight, how in ((448, 512, 0, "missing"), (200, 237, 0, "missing"), (64, 96, 2, "counted twice")):
        kept = np.ones(512, F32)
        kept[first:stop] = weight
        finding = verdict(block(x, w1, w2, kept), goldenctl.reference(block, x, w1, w2)).findings[0]
        assert (finding.kind, finding.line) == ("terms", line_of(block, "tanh"))
        assert finding.message.startswith(f"k {first}..{stop - 1} is {how}")


def test_a_factor_that_several_lines_could_give_has_no_line(draw):
    def chain(x, w1, w2):
        hidden = x @ w1
        return hidden @ w2

    inputs = [draw(24, 24, dtype=F32) for _ in range(3)]
    (finding,) = verdict(chain(*inputs) * F32(0.998), goldenctl.reference(chain, *inputs)).findings
    assert (finding.kind, finding.line) == ("scaled", None)
    assert finding.message.count("test_causes.py:") == 2


def test_a_scan_in_16_bits_gets_a_key_only_if_the_verdict_can_then_tell(draw):
    x = draw(4, 1000, dtype=F16)
    (message,) = said(np.cumsum(x, -1), goldenctl.reference("cumsum", x))
    key = message.partition('set accumulate = "')[2].rstrip('"')
    assert goldenctl.judge(np.cumsum(x, -1), goldenctl.reference("cumsum", x, accumulate=key))
    (message,) = said(np.cumsum(x.astype(BF16), -1), goldenctl.reference("cumsum", x.astype(BF16)))
    assert "sums that are kept in bfloat16" in message
    assert "set " not in message


def test_indices(draw):
    x = draw(8, 100, dtype=F32)
    order = np.argsort(-x)[:, :4].astype(np.int32)
    values, reference = np.take_along_axis(x, order, -1), goldenctl.reference("topk", x, k=4)
    assert said((values, order[:, [0, 1, 2, 2]]), reference)[0].startswith("indices: 8 indices are repeated")
    order[2, 3] = 127
    assert said((values, order), reference) == ["indices: 1 index lies outside 0..99, such as 127"]


def test_a_bug_in_one_call_of_a_function():
    x, *weights = layers.inputs(torch.float32)
    calls = iter((1e-6, 1e-2))
    dump = layers.layer(x, *weights, norm=lambda x, gain: layers.rms_norm(x, gain, next(calls)))
    finding = verdict(dump, goldenctl.reference(layers.layer, x, *weights)).findings[0]
    assert finding.line == line_of(layers.rms_norm, "rsqrt")
    assert "is 0.01, not 1e-06" in finding.message
    assert finding.message.endswith(f"only in the call from line {line_of(layers.layer, 'gain2)')}")


def gradients(function):
    def run(x, *others):
        leaves = [x.detach().requires_grad_(), others[0].detach().requires_grad_()]
        function(*leaves, *others[1:]).square().sum().backward()
        return [each.grad for each in leaves]

    return run


@pytest.mark.parametrize(("dtype", "wrap"), [(torch.float32, None), (torch.bfloat16, None), (torch.float32, gradients)])
def test_bugs_that_are_planted_in_the_source_get_their_line(dtype, wrap):
    wrap = wrap or (lambda function: lambda *inputs: [function(*inputs)])
    inputs, function = layers.inputs(dtype), wrap(layers.layer)
    right, reference = function(*inputs), goldenctl.reference(function, *inputs)
    planted = list(mutants(Path(layers.__file__).read_text(), lines.lines_run(function, inputs, layers.__file__)))
    planted = [each for each in planted if each.kind not in ("step negated", "narrower format")]
    planted = [planted[place] for place in np.random.default_rng(0).permutation(len(planted))]
    outcomes = Counter()
    for mutant, results in lines.failing(lambda names: wrap(names["layer"])(*inputs), planted, right, reference):
        outcomes[lines.outcome(lines.first_finding(goldenctl.judge(results, reference)), mutant.line)] += 1
        if outcomes.total() == 6:
            break
    assert outcomes["right"] >= 5, outcomes
    for results in list(lines.noisy(right, reference, torch.Generator().manual_seed(0)))[2:3]:
        assert lines.outcome(lines.first_finding(goldenctl.judge(results, reference)), None) == "none"


def test_every_kind_of_mutant_gets_its_line():
    (case,) = (each for each in lines.CASES if each.name == "gated_mlp")
    outcomes = [(kind, found) for kind, found, _, _ in lines.trials(case, "float32", most=2, seed=0)]
    assert {kind for kind, found in outcomes if found in ("right", "twin")} == set(KINDS)
    assert ("noise", "wrong") not in outcomes


def test_our_gradient_is_autograds():
    def everything(x, w, index):
        y = torch.nn.functional.gelu(x @ w).cumsum(-1)[:, index].tanh() / (x.abs().amax(-1, keepdim=True) + 1).sqrt()
        return torch.cat([y.sin(), -y[:, ::2].exp()], -1).clamp_min(-0.9).log_softmax(-1)

    def backward(x, w, index, given):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(everything(x, w, index), x, given)[0]

    generator = torch.Generator().manual_seed(0)
    x, w, given = (torch.randn(shape, generator=generator).double() for shape in ((5, 7), (7, 6), (5, 6)))
    inputs = x, w, torch.tensor([5, 0, 0, 3]), given
    wanted, result, gradient = goldenctl.reference(backward, *inputs).formula.forward["out"].args
    np.testing.assert_allclose(
        concretize(differentiated(wanted, [result], [gradient])).value, backward(*inputs), atol=1e-12
    )


def test_the_search_keeps_to_its_budget(monkeypatch):
    inputs = layers.inputs(torch.float32)
    dump = layers.layer(*inputs, norm=lambda x, gain: layers.rms_norm(x, gain.flip(0)))
    monkeypatch.setattr(search, "BUDGET", 1 << 25)
    monkeypatch.setattr(location, "BUDGET", 1 << 20)
    result = verdict(dump, goldenctl.reference(layers.layer, *inputs))
    assert (result.status, result.findings, result.notes) == ("fail", [], [explain.CUT_SHORT_NOTE])


def test_the_slips_of_integer_code():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-99, 99, (8, 64), np.int32), rng.integers(1, 9, (8, 64), np.int32)
    assert "as in C" in said(np.trunc(a / b).astype(np.int32), goldenctl.reference("floor_divide", a, b))[0]
    assert "as in C" in said(np.fmod(a, b), goldenctl.reference("remainder", a, b))[0]
    logical = (a.view(np.uint32) >> b.view(np.uint32)).view(np.int32)
    assert "as unsigned" in said(logical, goldenctl.reference("right_shift", a, b))[0]


def test_slips_of_a_norm(draw):
    x, gamma, beta = draw(16, 200, dtype=F32) + F32(0.5), draw(200, dtype=F32), draw(200, dtype=F32)
    centred = x - x.mean(-1, keepdims=True)

    def normed(x, count=200):
        return x / np.sqrt(np.square(x[:, :count]).mean(-1, keepdims=True) + F32(1e-5))

    dumps = {
        "1 is added to `gamma`": normed(centred) * (1 + gamma) + beta,
        "`beta` is applied before `gamma`": (normed(centred) + beta) * gamma,
        "and from the count of the mean": normed(centred, 192) * gamma + beta,
    }
    for words, dump in dumps.items():
        assert words in said(dump, goldenctl.reference("layer_norm", x, gamma, beta))[0]


MODEL = """
import numpy as np

def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

def rotated(x):
    return np.concatenate([-x[..., 8:], x[..., :8]], -1)

def model(x, w, cos, sin):
    h = norm(x)
    k = h @ w
    k = k * cos + rotated(k) * sin
    scores = h @ k.swapaxes(-1, -2)
    scores = 5 * np.tanh(scores / 5)
    weights = np.exp(scores / 4)
    mixed = (weights / weights.sum(-1, keepdims=True)) @ x
    state, rows = np.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        state = state * cos[t] + mixed[:, t]
        rows.append(state)
    return np.stack(rows, 1)
"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("k * cos + rotated(k) * sin", "k", "this line is skipped"),
        ("k * cos + rotated(k) * sin", "k * sin + rotated(k) * cos", "are exchanged"),
        ("cos + rotated(k) * sin", "np.roll(cos, 1, 0) + rotated(k) * np.roll(sin, 1, 0)", "one place too early"),
        ("5 * np.tanh(scores / 5)", "3 * np.tanh(scores / 3)", "the constant 5 is 3"),
        ("weights.sum(-1,", "weights.sum(-2,", "along axis 1"),
        ("h @ w", "x @ w", "`x` is read in place of"),
        ("(x * x).mean(-1,", "x.var(-1,", "the mean is subtracted"),
        ("state * cos[t]", "state * cos[t] * (t % 8 > 0)", "every 8 passes"),
        ("state * cos[t] + mixed[:, t]", "(state + mixed[:, t]) * cos[t]", "is applied before"),
    ],
)
def test_slips_of_a_whole_line(project, draw, old, new, words):
    inputs = draw(3, 20, 16, dtype=F32), draw(16, 16, dtype=F32), *draw(2, 20, 16, dtype=F32)
    right = runpy.run_path(str(project.write("right.py", MODEL)))["model"]
    wrong = runpy.run_path(str(project.write("wrong.py", MODEL.replace(old, new))))["model"]
    finding = verdict(wrong(*inputs), goldenctl.reference(right, *inputs)).findings[0]
    assert words in finding.message
    assert old in finding.source


def test_nan_alone_confirms_no_unrelated_edit(draw):
    def log_softmax(x, w):
        z = x @ w
        z = z - z.max(-1, keepdims=True)
        return z - np.log(np.exp(z).sum(-1, keepdims=True))

    x, w = draw(16, 64, dtype=F32), draw(64, 24, dtype=F32)
    x[3] *= 300
    with np.errstate(all="ignore"):
        dump = x @ w - np.log(np.exp(x @ w).sum(-1, keepdims=True))
    assert "the maximum is not subtracted" in said(dump, goldenctl.reference(log_softmax, x, w))[0]


def test_a_few_finite_elements_among_nan_still_name_the_step(draw):
    def causal(q, k, v, normalise=softmax):
        is_seen = np.tri(len(q), dtype=bool)
        return normalise(np.where(is_seen, q @ k.T, -np.inf)) @ v

    inputs = [draw(96, 32) for _ in "qkv"]
    with np.errstate(invalid="ignore"):
        dump = causal(*(x.astype(F32) for x in inputs), normalise=lambda x: x).astype(F16)
    assert np.isfinite(dump).sum() == 32
    assert "is skipped" in said(dump, goldenctl.reference(causal, *inputs))[0]


def test_two_inputs_that_are_exchanged_are_named(draw):
    def decode(q, keys, values, pages):
        k, v = keys[pages], values[pages]
        return softmax(q @ k.T) @ v

    q, keys, values, pages = draw(8, 32), draw(60, 32), draw(60, 32), np.arange(0, 60, 2)
    dump = decode(*(x.astype(F32) for x in (q, values, keys)), pages).astype(F16)
    (finding,) = verdict(dump, goldenctl.reference(decode, q, keys, values, pages)).findings
    assert "`keys` and `values` are exchanged" in finding.message
    assert finding.line == line_of(decode, "keys[pages]")


def test_an_exclusive_scan_that_is_made_by_subtraction(draw):
    x = draw(4, 1000)
    dump = x.cumsum(-1, dtype=F32).astype(F16) - x
    assert "own term" in said(dump, goldenctl.reference("cumsum", x))[0]


def test_an_edit_that_spoils_an_index_is_passed_over(project):
    project.write("sampling.py", TOP_P)
    project.write("cases.toml", 'plugins = ["sampling.py"]\n[suite.S.cases]\nc = { op = "top_p", n = 16, c = 256 }')
    project.gen()
    x = torch.tensor(goldenctl.load(project / "golden/S.c").inputs["x"])
    project.dump("S.c", runpy.run_path(project / "sampling.py")["top_p"](x, p=0.85).numpy(), "y.bin")
    assert project.check().cases[0].status == "fail"


TOP_P = """
import torch
from goldenctl import operator

@operator(inputs={"x": "n c"}, outputs={"y": "n c"}, torch=True)
def top_p(x, *, p=0.9):
    values, places = x.sort(dim=-1, descending=True)
    shares = values.softmax(-1)
    return torch.empty_like(x).scatter(-1, places, values.masked_fill(shares.cumsum(-1) - shares > p, -torch.inf))
"""
