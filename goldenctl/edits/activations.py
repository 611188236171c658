"""Functions of one value: skipped, applied twice, mistaken for another, or on the wrong side of a sum."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from goldenctl.edits.edit import Change, Edit, Odds, on_operand, with_item, with_op
from goldenctl.edits.outline import Site
from goldenctl.engine.walk import Walker
from goldenctl.graph import moves
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node, rewritten, substituted
from goldenctl.graph.patterns import behind
from goldenctl.graph.steps import elementwise, reduce, where
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.nonsmooth import TO_WHOLE
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, Array, DType

_CONFUSED = (
    ("exp", "exp2", "expm1"),
    ("log", "log2", "log10", "log1p"),
    ("sin", "cos", "tan"),
    ("sinh", "cosh", "tanh"),
    ("arcsin", "arccos", "arctan"),
    ("tanh", "erf"),
)
_UNARY = {*FUNCTIONS, *TO_WHOLE, "absolute", "negative", "sign"}
_BENDING = ("tanh", "erf", "sigmoid", "exp", "maximum", "where")
_LONGEST_CURVE = 16  # steps
_POINTS = np.linspace(-4, 4, 33)
_SAME_CURVE = 0.03  # The formula's own casts may round it this much.


def _with(op: str, x: Node, value: float) -> Node:
    return x.then(op, constant(value, x.dtype))


def _gated(x: Node, centred: Node) -> Node:
    return _with("multiply", x, 0.5).then("multiply", _with("add", centred, 1))


def _gelu_tanh(x: Node) -> Node:
    cube = x.then("multiply", x).then("multiply", x)
    inner = _with("multiply", x.then("add", _with("multiply", cube, 0.044715)), math.sqrt(2 / math.pi))
    return _gated(x, inner.then("tanh"))


ACTIVATIONS: dict[str, Change] = {
    "ReLU": lambda x: _with("maximum", x, 0),
    "leaky ReLU": lambda x: x.then("maximum", _with("multiply", x, 0.01)),
    "GELU with erf": lambda x: _gated(x, _with("multiply", x, math.sqrt(0.5)).then("erf")),
    "GELU with tanh": _gelu_tanh,
    "GELU as x * sigmoid(1.702 x)": lambda x: x.then("multiply", _with("multiply", x, 1.702).then("sigmoid")),
    "SiLU": lambda x: x.then("multiply", x.then("sigmoid")),
    "sigmoid": lambda x: x.then("sigmoid"),
    "tanh": lambda x: x.then("tanh"),
    "softplus": lambda x: _with("logaddexp", x, 0),
}


def _at_points(curve: Callable[[Node], Node]) -> Array:
    result = curve(constant(_POINTS, FLOAT64))
    return Walker(Machine(), {}).evaluate([(result, whole(result.shape))])[0].value


@cache
def _tables() -> dict[str, Array]:
    return {name: _at_points(curve) for name, curve in ACTIVATIONS.items()}


def _arguments(result: Node) -> Iterator[Node]:
    """The nodes of which `result` is an element-wise function, with nothing but constants beside; nearest first."""
    pending, is_bent = {result}, False
    for _ in range(_LONGEST_CURVE):
        node = max(pending, key=lambda each: each.number)
        if node.shape != result.shape or not (PRIMITIVES[node.op].kind == "map" or node.op == "retype"):
            return
        pending = (pending - {node}) | {arg for arg in node.args if scalar_of(arg) is None}
        is_bent |= node.op in _BENDING
        if not pending:
            return
        if len(pending) == 1 and is_bent:
            yield next(iter(pending))


def _spelt_out(result: Node, x: Node, points: Node) -> Node:
    def change(node: Node) -> Node:
        if node is x or (value := scalar_of(node)) is not None:
            return points if node is x else constant(value, node.dtype)
        return elementwise(node.op, *node.args, dtype=node.dtype, **node.params)

    return rewritten(result, change, lambda node: () if node is x or scalar_of(node) is not None else node.args)


def _recognised(result: Node) -> tuple[str, int] | None:
    """The activation that ends here, however it is spelt, and the place of its argument among `_arguments`."""
    for depth, x in enumerate(_arguments(result)):
        values = _at_points(partial(_spelt_out, result, x))
        distance, name = min((float(np.abs(values - table).max()), name) for name, table in _tables().items())
        if distance < _SAME_CURVE:
            return name, depth
    return None


def _beyond(x: Node, result: Node, place: int) -> Node:
    """f(a + b) becomes f(a) + b."""
    step = behind(x, ("retype", "narrow"))
    inner = substituted(result, x, moves.broadcast(step.args[place], x.shape))
    return step.rebuilt(with_item(step.args, place, inner))


def _within(argument_of: Change, place: int, step: Node) -> Node:
    """f(a) + b becomes f(a + b)."""
    result = behind(step.args[place], ("retype", "narrow"))
    x = argument_of(result)
    return substituted(result, x, step.rebuilt(with_item(step.args, place, x)))


def _slips(site: Site, name: str, argument_of: Change) -> Iterator[Edit]:
    """Those that any function of one value may have."""
    x = argument_of(site.node)
    yield site.edit(f"{name} is skipped on {site.say(x)}", argument_of)
    yield site.edit(f"{name} is applied twice to {site.say(x)}", lambda n: substituted(n, argument_of(n), n))
    before = behind(x, ("retype", "narrow"))
    for place in (0, 1) if before.op in ("add", "subtract", "multiply", "divide") else ():
        if before.args[place].shape == x.shape and not before.args[place].is_constant:
            words = f"{site.say(before.args[1 - place])} is applied after {name}, not before it"
            yield site.edit(words, lambda n, place=place: _beyond(argument_of(n), n, place), Odds.UNUSUAL)  # type: ignore[misc]
    changes: dict[Node, Change] = {}
    for node in site.nodes:
        casts = site.outline.descendants([node], lambda each: each.op in ("retype", "narrow"))
        for step in (reader for cast in casts for reader in site.outline.readers[cast]):
            if (
                step.op in ("add", "subtract", "multiply")
                and step.shape == node.shape
                and step.args[0] is not step.args[1]
            ):
                changes[step] = partial(_within, argument_of, int(step.args[1] in casts))
    if changes:
        after = next(iter(changes))
        yield site.edit(f"{name} is applied to all of {site.say(after)}", changes, Odds.UNUSUAL, place=after.place)


def _overflowing_tanh(dtype: DType, node: Node) -> Node:
    is_beyond = elementwise("greater", node.args[0], constant(math.log(dtype.max) / 2, node.dtype), dtype=BOOL)
    return where(is_beyond, constant(math.nan, node.dtype), node)


def functions(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.op not in _UNARY or len(node.args) != 1 or node.is_constant:
        return
    if node.op == "negative":
        yield site.edit(f"{site.say(node.args[0])} is not negated", lambda n: n.args[0])
        return
    name = f"`{node.op}`"
    yield from _slips(site, name, lambda n: n.args[0])
    words = f"the argument of {site.say()} is negated"
    yield site.edit(words, on_operand(0, lambda x: x.then("negative")), Odds.VAGUE)
    for op in dict.fromkeys(op for family in _CONFUSED if node.op in family for op in family if op != node.op):
        yield site.edit(f"it takes `{op}`, not {name}, of {site.say(node.args[0])}", with_op(op))


def overflows(site: Site) -> Iterator[Edit]:
    # Where both fit, float32 is named, since what overflows it overflows float16 too.
    for dtype in (FLOAT32, FLOAT16) if site.node.op == "tanh" else ():
        words = f"tanh(u) is made as (t - 1) / (t + 1), where t = exp(2u) overflows {dtype}"
        yield site.edit(words, partial(_overflowing_tanh, dtype))


def _softmax(x: Node) -> Node:
    weights = x.then("subtract", reduce("max", x, [x.ndim - 1], keepdims=True)).then("exp")
    return weights.then("divide", reduce("sum", weights, [x.ndim - 1], keepdims=True))


def activations(site: Site) -> Iterator[Edit]:
    node = site.node
    is_end = node.dtype.is_float and node.op not in ("retype", "narrow", "unjudged") and not node.is_constant
    if not (is_end and (found := _recognised(node))):
        return
    own, depth = found

    def argument_of(result: Node) -> Node:
        return list(_arguments(result))[depth]

    if own == "sigmoid" and node.ndim:
        yield site.edit("it takes the softmax, not the sigmoid", lambda n: _softmax(argument_of(n)), Odds.UNUSUAL)
    if node.op not in _UNARY:
        yield from _slips(site, own, argument_of)
    for name, curve in ACTIVATIONS.items():
        if name != own:
            yield site.edit(f"the activation is {name}, not {own}", lambda n, curve=curve: curve(argument_of(n)))  # type: ignore[misc]
