"""Each family of edits explains a planted bug, each pullback is right, and a broken one of either is noticed."""

import numpy as np
import pytest

import goldenctl
from benchmarks.accumulators import BF16, F16, F32
from goldenctl import edits
from goldenctl.diagnose import explain
from goldenctl.edits import evaluator
from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph import differentiation, indexing, moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import ancestors
from goldenctl.tensors.dtypes import FLOAT64
from tests.helpers import verdict

X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 24, 40)).astype(F32)
ORDER = np.random.default_rng(0).permutation(24)
FAMILIES = {f"{each.__module__.rpartition('.')[2]}.{each.__name__}": each for turn in edits.ROUNDS for each in turn}


def same(x):
    return x


def softmax(x, top=np.max):
    weights = np.exp(x - top(x, axis=-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def norm(x, eps=1e-6, is_centred=False):
    terms = x - x.mean(-1, keepdims=True) if is_centred else x
    return x / np.sqrt((terms * terms).mean(-1, keepdims=True) + eps)


def tanh_by_exp(x):
    return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


def scan_in_chunks(x, y, chunk=99):
    states = [x[0]]
    for turn in range(1, len(x)):
        state = states[-1] if turn % chunk else 0 * states[-1]
        states.append(state * y[turn] + x[turn])
    return np.stack(states)


def rotation(x, y, order=1):
    cos, sin = (np.cos(y), np.sin(y))[::order]
    other = np.exp(x)
    return x * cos + other * sin


def rotation_by_lines(x, y, order):
    cos, sin = (np.cos(y), np.sin(y))[::order]
    first = x * cos
    return np.tanh(first) + sin


def residual(x, y, is_late=False):
    hidden = np.tanh(x)
    gated = hidden * y
    return gated + (hidden if is_late else x)


def with_norm(x, y, calls=1):
    hidden = x + y
    for _ in range(calls):
        hidden = bend(hidden)
    return hidden * y


def bend(x):
    return np.sin(x) * np.exp(x)


def as_ints(x):
    return np.rint(x * 100).astype(np.int32)


# By family: a formula, the arguments of its right and its wrong kernel, and the words that must report the bug.
PLANTED = {
    "masks.moved": (lambda x, y, k: np.where(np.tri(24, 40, k, bool), x, 0) @ y.T, 0, 1, "one more column"),
    "masks.joined": (
        lambda x, y, k: np.where(np.tri(24, 40, k, bool) & (y > -0.5), x, 0) @ y.T,
        0,
        1,
        "the mask lets in one more key",
    ),
    "arithmetic.constants": (lambda x, y, c: np.exp(x * c), 0.5, 0.37, "the scale is 0.37, not 0.5"),
    "arithmetic.operands": (lambda x, y, f: f(x, y), np.add, np.subtract, "it computes `x - y`"),
    "arithmetic.orders": (lambda x, y, f: f(x * y), lambda x: x.clip(-0.3, 0.3), same, "is not clamped"),
    "arithmetic.guards": (
        lambda x, y, eps: norm(x * (ORDER[:, None] > 0), eps),
        1e-12,
        0,
        "the epsilon, 1e-12, is left",
    ),
    "arithmetic.factors": (lambda x, y, f: f(np.exp(x)) + y, same, lambda x: x * F32(1.3), "is multiplied by 1.3"),
    "integers.semantics": (lambda x, y, f: f(as_ints(x), 7), np.remainder, np.fmod, "as in C"),
    "integers.off_by_one": (lambda x, y, f: np.exp(x) * f(y), same, lambda y: y + 1, "1 is added to `y`"),
    "activations.functions": (lambda x, y, f: f(x) * y, np.sin, np.cos, "it takes `cos`, not `sin`"),
    "activations.activations": (
        lambda x, y, f: f(x) * y,
        lambda x: x / (1 + np.exp(-x)),
        lambda x: np.maximum(x, 0),
        "the activation is ReLU, not SiLU",
    ),
    "activations.overflows": (lambda x, y, f: f(x * 60), np.tanh, tanh_by_exp, "exp(2u) overflows float32"),
    "pairing.parts": (
        lambda x, y, parts: np.exp(x[:, parts[0]]) * x[:, parts[1]],
        np.s_[:20, 20:],
        np.s_[::2, 1::2],
        "is split into neighbours, not into halves",
    ),
    "pairing.repeats": (
        lambda x, y, f: x * f(y[:, :5]),
        lambda y: np.repeat(y, 8, 1),
        lambda y: np.tile(y, 8),
        "reads block h % 5",
    ),
    "reductions.reductions": (
        lambda x, y, f: x - f(y, 1, keepdims=True),
        np.max,
        np.sum,
        "the sum of `y`, not the max",
    ),
    "reductions.norms": (lambda x, y, how: norm(x, is_centred=how), False, True, "as in a variance"),
    "reductions.scans": (
        lambda x, y, f: f(x.cumsum(1), x),
        lambda sums, x: sums,
        np.subtract,
        "each element's own term",
    ),
    "reductions.orders": (lambda x, y, f: f(x, 1), np.argmax, np.argmin, "it picks the smallest"),
    "reductions.padding": (
        lambda x, y, f: f((x - 1.5).max(1)),
        same,
        lambda x: 0 * np.abs(x),
        "a zero joins the maximum",
    ),
    "reductions.recurrences": (scan_in_chunks, 99, 8, "every 8 passes"),
    "sums.lengths": (lambda x, y, n: softmax(x[:, :n]) @ y.T[:n], 21, 32, "the length is rounded up"),
    "sums.last_terms": (lambda x, y, n: (x * y)[:, :n].max(1), 40, 32, "the range 32..39 of the 40 terms"),
    "sums.ranges": (
        lambda x, y, f: f(x) @ y.T,
        same,
        lambda x: x * (np.arange(40) // 5 != 2),
        "k 10..14 is missing",
    ),
    "softmax.slips": (
        lambda x, y, f: f(x),
        softmax,
        lambda x: softmax(np.pad(x, [(0, 0), (0, 8)]))[:, :40],
        "8 scores of zero join the softmax",
    ),
    "softmax.overflows": (lambda x, y, top: softmax(x * 200, top), np.max, lambda *_, **__: 0, "is not subtracted"),
    "formats.overflows": (
        lambda x, y, f: f(as_ints(x) * as_ints(y) * 9) // 4,
        same,
        lambda x: x.astype(np.int16),
        "is held in int16, where it wraps around",
    ),
    "formats.modes": (lambda x, y, f: f(x * 9) * y, np.rint, np.floor, "is rounded down (floor), not rint"),
    "formats.angles": (
        lambda x, y, f: np.sin(f(x * 900)),
        same,
        lambda x: x.astype(BF16).astype(F32),
        "the angle is rounded to bfloat16",
    ),
    "formats.narrower": (lambda x, y, f: f(np.exp(x)) * y, same, lambda x: x.astype(BF16), "is rounded to bfloat16"),
    "formats.narrower_calls": (
        lambda x, y, f: f(np.stack([np.exp(x), np.sin(y)])),
        same,
        lambda x: x.astype(BF16).astype(F32),
        "is rounded to bfloat16",
    ),
    "sums.single_tiles": (lambda x, y, n: np.exp(x * y)[:, :n].sum(), 40, 16, "the range 16..39 of the 40 terms"),
    "reductions.padded_variances": (
        lambda x, y, pad: x / np.square(np.pad(y, [(0, 0), (0, pad)]) - y.mean(-1, keepdims=True)).sum(-1)[:, None],
        0,
        24,
        "the zeros that pad 40 terms to 64 join the variance",
    ),
    "source_lines.values_made": (rotation_by_lines, 1, -1, "are exchanged where they are made"),
    "reading.transposed": (lambda x, y, f: x.T @ f(y @ x.T), same, np.transpose, "is transposed in"),
    "reading.inputs": (lambda x, y, f: np.exp(x) * f(y), same, np.fliplr, "`y` is read backwards along axis 1"),
    "reading.other_operands": (residual, False, True, "is read in place of `x`"),
    "source_lines.skipped_calls": (with_norm, 1, 2, "this call is made twice"),
    "source_lines.values_read": (rotation, 1, -1, "are exchanged in this line"),
    "source_lines.shared_constants": (lambda x, y, cap: cap * np.tanh(9 * x / cap), 5, 3, "the constant 5 is 3"),
    "arrangement.axes": (
        lambda x, y, f: f(np.exp(x)) * y.T,
        np.transpose,
        lambda x: x.reshape(40, 24),
        "not transposed",
    ),
    "arrangement.pieces": (lambda x, y, mode: np.pad(x * y, 2, mode), "constant", "edge", "repeats the edge"),
    "arrangement.slices": (lambda x, y, at: np.exp(x * y)[:, at : at + 9], 3, 4, "starts one place too late"),
    "arrangement.indices": (lambda x, y, by: (x * y)[(ORDER + by) % 24], 0, 1, "are one too high"),
}


def messages(dump, reference):
    return " | ".join(each.message for each in verdict(dump, reference).findings)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_explains_a_planted_bug(name, monkeypatch):
    function, right, wrong, words = PLANTED[name]
    reference = goldenctl.reference(lambda x, y: function(x, y, right), X, Y)
    with np.errstate(all="ignore"):
        dump = function(X, Y, wrong).astype(reference.golden.dtype)
    assert words in messages(dump, reference)
    monkeypatch.setattr(explain, "ROUNDS", [[FAMILIES[name]]])
    monkeypatch.setattr(explain, "OF_CONSTANT_RESULTS", [FAMILIES[name]])
    assert words in messages(dump, reference)


def test_a_pass_that_lacks_the_inner_step_does_not_spoil_an_exchange():
    def layers(x, y, is_exchanged=False):
        for turn in range(3):
            if turn:
                x = x + y if is_exchanged else x * y
            x = x * y if is_exchanged and turn else x + y
        return x

    assert "is applied before" in messages(layers(X, Y, True), goldenctl.reference(layers, X, Y))


@pytest.mark.parametrize(
    ("broken", "error"),
    [
        (lambda site: [site.edit("", lambda node: node["no such parameter"])], KeyError),
        (lambda site: [site.edit("", lambda: None)], TypeError),
        (lambda site: site.no_such_attribute, AttributeError),
    ],
)
def test_a_broken_edit_raises_in_tests_and_costs_users_nothing(broken, error, monkeypatch):
    reference, dump = goldenctl.reference(lambda x, y: x + y, X, Y), X - Y
    monkeypatch.setattr(explain, "ROUNDS", [[broken, edits.arithmetic.operands]])
    with pytest.raises(error):
        verdict(dump, reference)
    monkeypatch.setattr(evaluator, "RAISES_BUGS", False)
    assert "it computes `x - y`" in messages(dump, reference)


def test_a_broken_edit_raises_in_the_refutation_too(monkeypatch):
    reference = goldenctl.reference(lambda x: norm(x.astype(F32)).astype(F16), X.astype(F16))
    dump = norm(X.astype(F16))
    monkeypatch.setattr("goldenctl.verdict.refutation.SLIGHT", [lambda site: [site.edit("", lambda: None)]])
    with pytest.raises(TypeError):
        verdict(dump, reference)
    monkeypatch.setattr(evaluator, "RAISES_BUGS", False)
    assert verdict(dump, reference).route == "other"


INDEX = np.array([[2, 0], [1, 3], [0, 2]])
# The steps that are not plain functions of one array, each made from two arrays of 3 x 4.
STEPS = {
    **{op: lambda a, b, op=op: a.then(op, b) for op in ("add", "subtract", "multiply", "divide", "logaddexp")},
    **{op: lambda a, b, op=op: a.then(op, b) for op in ("maximum", "minimum")},
    **{op: lambda a, b, op=op: steps.reduce(op, a, [1]) for op in ("sum", "max", "min")},
    **{op: lambda a, b, op=op: a.then(op, mode="rint", saturate=False) for op in ("cast", "narrow")},
    "may_round": lambda a, b: a.then("may_round", format=FLOAT64),
    "unjudged": lambda a, b: a.then("unjudged", constant(False)),
    "where": lambda a, b: steps.where(constant(np.tri(3, 4, dtype=bool)), a, b),
    "matmul": lambda a, b: steps.matmul(a, moves.reshape(b, (4, 3)), FLOAT64),
    "cumsum": lambda a, b: steps.scan("cumsum", a, 1),
    "broadcast": lambda a, b: moves.broadcast(moves.reshape(a, (3, 1, 4)), (2, 3, 5, 4)),
    "reshape": lambda a, b: moves.reshape(a, (2, 6)),
    "transpose": lambda a, b: moves.transpose(moves.reshape(a, (3, 2, 2)), (1, 2, 0)),
    "slice": lambda a, b: moves.part(a, (range(1, 3), range(4)[::-2])),
    "patch": lambda a, b: moves.patched(a, (range(1, 3), range(2)), moves.part(b, (range(2), range(2)))),
    "gather": lambda a, b: indexing.take_along(a, constant(INDEX // 2), 1),
    "scatter": lambda a, b: scattered(scattered(a, b, INDEX, "set"), b, INDEX // 2, "sum"),
}


def scattered(a, b, index, combine):
    return indexing.put_along(a, constant(index), moves.part(b, (range(3), range(2))), 1, combine)


@pytest.mark.parametrize("op", differentiation._PULLBACKS)
def test_each_pullback_agrees_with_finite_differences(op):
    rng, make = np.random.default_rng(0), STEPS.get(op, lambda a, b: a.then(op))
    point = rng.uniform(0.2, 2, (2, 3, 4)) * (1 if op in ("log", "log1p", "sqrt") else rng.choice([-1, 1], (2, 3, 4)))
    operands = [constant(each) for each in point]
    result = make(*operands)
    assert op in [node.op for node in ancestors([result])]
    given, step = rng.normal(size=result.shape), 1e-6 * rng.normal(size=point.shape)
    gradients = [concretize(differentiation.differentiated(x, [result], [constant(given)])).value for x in operands]
    after, before = (concretize(make(*map(constant, each))).value for each in (point + step, point - step))
    assert np.vdot(gradients, step) == pytest.approx(np.vdot(given, after - before) / 2, rel=1e-6)


def test_a_step_with_no_pullback_is_refused_by_name():
    x = constant(np.ones(3))
    with pytest.raises(ValueError, match="`cumprod` has no pullback"):
        differentiation.differentiated(x, [steps.scan("cumprod", x, 0)], [x])
