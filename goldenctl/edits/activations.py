"""Edits functions of one value: they are skipped, applied twice, mistaken for others, or on the wrong side of a sum."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from goldenctl.edits.edit import Change, Edit, Odds, on_operand, with_item, with_number, with_op
from goldenctl.edits.idioms import ARITHMETIC, VARYING, is_elementwise, varying
from goldenctl.edits.outline import Site, applies_to
from goldenctl.edits.softmax import softmax_of
from goldenctl.engine.walk import Walker
from goldenctl.graph import moves
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node, rewritten, substituted
from goldenctl.graph.patterns import behind, step
from goldenctl.graph.steps import elementwise, where
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.nonsmooth import TO_WHOLE
from goldenctl.model.rules.traits import CONVERSIONS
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
_OF_TWO_VALUES = step(("add", "subtract", "multiply")).where(lambda node: node.args[0] is not node.args[1])
_LONGEST_CURVE = 16  # steps
_POINTS = np.linspace(-4, 4, 33)
_SAME_CURVE = 0.03  # The formula's own casts may round it this much.


def _gated(x: Node, centred: Node) -> Node:
    """Gives x / 2 * (centred + 1), the form of both GELUs."""
    return with_number(x, "multiply", 0.5).then("multiply", with_number(centred, "add", 1))


def _gelu_tanh(x: Node) -> Node:
    cube = x.then("multiply", x).then("multiply", x)
    inner = with_number(x.then("add", with_number(cube, "multiply", 0.044715)), "multiply", math.sqrt(2 / math.pi))
    return _gated(x, inner.then("tanh"))


ACTIVATIONS: dict[str, Change] = {
    "ReLU": lambda x: with_number(x, "maximum", 0),
    "leaky ReLU": lambda x: x.then("maximum", with_number(x, "multiply", 0.01)),
    "GELU with erf": lambda x: _gated(x, with_number(x, "multiply", math.sqrt(0.5)).then("erf")),
    "GELU with tanh": _gelu_tanh,
    "GELU as x * sigmoid(1.702 x)": lambda x: x.then("multiply", with_number(x, "multiply", 1.702).then("sigmoid")),
    "SiLU": lambda x: x.then("multiply", x.then("sigmoid")),
    "sigmoid": lambda x: x.then("sigmoid"),
    "tanh": lambda x: x.then("tanh"),
    "softplus": lambda x: with_number(x, "logaddexp", 0),
}


def _at_points(curve: Callable[[Node], Node]) -> Array:
    result = curve(constant(_POINTS, FLOAT64))
    return Walker(Machine(), {}).evaluate([(result, whole(result.shape))])[0].value


@cache
def _tables() -> dict[str, Array]:
    return {name: _at_points(curve) for name, curve in ACTIVATIONS.items()}


def _arguments(result: Node) -> Iterator[Node]:
    """Yields each node of which `result` is an element-wise function, with only constants beside it, nearest first."""
    pending, is_bent = {result}, False
    for _ in range(_LONGEST_CURVE):
        node = max(pending, key=lambda each: each.number)
        if node.shape != result.shape or not (is_elementwise(node) or node.op == "retype"):
            return
        pending = (pending - {node}) | {arg for arg in node.args if scalar_of(arg) is None}
        is_bent |= node.op in _BENDING
        if not pending:
            return
        if len(pending) == 1 and is_bent:
            yield next(iter(pending))


def _spelt_out(result: Node, x: Node, points: Node) -> Node:
    """Gives the function from `x` to `result`, applied to `points`."""

    def change(node: Node) -> Node:
        if node is x or (value := scalar_of(node)) is not None:
            return points if node is x else constant(value, node.dtype)
        return elementwise(node.op, *node.args, dtype=node.dtype, **node.params)

    return rewritten(result, change, lambda node: () if node is x or scalar_of(node) is not None else node.args)


def _recognised(result: Node) -> tuple[str, int] | None:
    """Gives the activation that ends at a node, however it is spelt, and the place of its argument in `_arguments`."""
    for depth, x in enumerate(_arguments(result)):
        values = _at_points(partial(_spelt_out, result, x))
        distance, name = min((float(np.abs(values - table).max()), name) for name, table in _tables().items())
        if distance < _SAME_CURVE:
            return name, depth
    return None


def _beyond(argument_of: Change, place: int, result: Node) -> Node:
    """Turns f(a + b) into f(a) + b."""
    x = argument_of(result)
    before = behind(x, CONVERSIONS)
    inner = substituted(result, x, moves.broadcast(before.args[place], x.shape))
    return before.rebuilt(with_item(before.args, place, inner))


def _within(argument_of: Change, place: int, after: Node) -> Node:
    """Turns f(a) + b into f(a + b)."""
    result = behind(after.args[place], CONVERSIONS)
    x = argument_of(result)
    return substituted(result, x, after.rebuilt(with_item(after.args, place, x)))


def _slips(site: Site, name: str, argument_of: Change) -> Iterator[Edit]:
    """Proposes the bugs that any function of one value may have."""
    x, outline = argument_of(site.node), site.outline
    yield site.edit(f"{name} is skipped on {site.say(x)}", argument_of)
    yield site.edit(f"{name} is applied twice to {site.say(x)}", lambda n: substituted(n, argument_of(n), n))
    before = behind(x, CONVERSIONS)
    for place, arg in enumerate(before.args) if before.op in ARITHMETIC else ():
        if arg.shape == x.shape and not arg.is_constant:
            words = f"{site.say(before.args[1 - place])} is applied after {name}, not before it"
            yield site.edit(words, partial(_beyond, argument_of, place), Odds.UNUSUAL)
    changes: dict[Node, Change] = {}
    for node in site.nodes:
        casts = outline.descendants([node], lambda each: each.op in CONVERSIONS)
        for after in (reader for cast in casts for reader in outline.readers[cast]):
            if _OF_TWO_VALUES.match(after) and after.shape == node.shape:
                changes[after] = partial(_within, argument_of, int(after.args[1] in casts))
    if changes:
        after = next(iter(changes))
        yield site.edit(f"{name} is applied to all of {site.say(after)}", changes, Odds.UNUSUAL, place=after.place)


def _overflowing_tanh(dtype: DType, node: Node) -> Node:
    is_beyond = elementwise("greater", node.args[0], constant(math.log(dtype.max) / 2, node.dtype), dtype=BOOL)
    return where(is_beyond, constant(math.nan, node.dtype), node)


@applies_to(varying(_UNARY).where(lambda node: len(node.args) == 1))
def functions(site: Site, node: Node) -> Iterator[Edit]:
    if node.op == "negative":
        yield site.edit(f"{site.say(node.args[0])} is not negated", lambda n: n.args[0])
        return
    name = f"`{node.op}`"
    yield from _slips(site, name, lambda n: n.args[0])
    yield site.edit(f"the argument of {site.say()} is negated", on_operand(0, lambda x: x.then("negative")), Odds.VAGUE)
    for op in dict.fromkeys(op for family in _CONFUSED if node.op in family for op in family if op != node.op):
        yield site.edit(f"it takes `{op}`, not {name}, of {site.say(node.args[0])}", with_op(op))


@applies_to(step("tanh"))
def overflows(site: Site, node: Node) -> Iterator[Edit]:
    # Where both fit, float32 is named, since what overflows it overflows float16 too.
    for dtype in (FLOAT32, FLOAT16):
        words = f"tanh(u) is made as (t - 1) / (t + 1), where t = exp(2u) overflows {dtype}"
        yield site.edit(words, partial(_overflowing_tanh, dtype))


@applies_to(VARYING.where(lambda node: node.dtype.is_float and node.op not in (*CONVERSIONS, "unjudged")))
def activations(site: Site, node: Node) -> Iterator[Edit]:
    if not (found := _recognised(node)):
        return
    own, depth = found

    def argument_of(result: Node) -> Node:
        return list(_arguments(result))[depth]

    def instead(curve: Change) -> Change:
        return lambda result: curve(argument_of(result))

    if own == "sigmoid" and node.ndim:
        softmax = instead(lambda x: softmax_of(x, [x.ndim - 1]))
        yield site.edit("it takes the softmax, not the sigmoid", softmax, Odds.UNUSUAL)
    if node.op not in _UNARY:
        yield from _slips(site, own, argument_of)
    for name, curve in ACTIVATIONS.items():
        if name != own:
            yield site.edit(f"the activation is {name}, not {own}", instead(curve))
