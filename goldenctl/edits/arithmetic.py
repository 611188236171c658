"""Wrong arithmetic: an operand that is left out or used twice, another operator, another constant."""

import math
from collections.abc import Iterator
from functools import partial

from goldenctl.edits.edit import Change, Edit, FittedConstant, Odds, filled, on_operand, with_item, with_op
from goldenctl.edits.outline import Site, is_move, is_per_row
from goldenctl.edits.reductions import TILES
from goldenctl.edits.words import is_mean, number
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import SQUARE, behind
from goldenctl.model.rules import PRIMITIVES

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_CONFUSED = {
    "add": ("subtract", "multiply"),
    "subtract": ("add",),
    "multiply": ("divide", "add"),
    "divide": ("multiply",),
    "maximum": ("minimum",),
    "minimum": ("maximum",),
    "less": ("less_equal", "greater"),
    "less_equal": ("less", "greater_equal"),
    "greater": ("greater_equal", "less"),
    "greater_equal": ("greater", "less_equal"),
}
_CASTS = ("retype", "narrow")
_SMALL = 1e-2  # A constant below this that is added is an epsilon.
_LARGE = 1e4  # what kernels often fill a mask with, in place of infinity
_PLAIN_DIGITS = 3
_ROTARY_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6)  # No fit leads from one to another.


def _kept(place: int, node: Node) -> Node:
    return moves.broadcast(steps.retyped(node.args[place], node.dtype), node.shape)


def _reversed(node: Node) -> Node:
    return node.rebuilt(node.args[::-1])


def _again(place: int, node: Node) -> Node:
    return node.rebuilt([node, node.args[1]] if place else [node.args[0], node])


def operands(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.is_constant and not node.dtype.is_float:
        return
    if node.op == "where":
        yield site.edit(
            f"the two choices of {site.say()} are exchanged", lambda n: n.rebuilt([n.args[0], *n.args[:0:-1]])
        )
    for op in _CONFUSED.get(node.op, ()):
        if node.dtype.is_float or op != "divide":
            odds = Odds.USUAL if op == _CONFUSED[node.op][0] else Odds.UNUSUAL
            yield site.edit(f"it computes {site.say(with_op(op)(node))}, not {site.say()}", with_op(op), odds)
    if node.op in ("subtract", "divide"):
        yield site.edit(f"the operands of {site.say()} are exchanged", _reversed)
    if SQUARE.match(node):
        yield site.edit(f"{site.say(node.args[0])} is not squared", partial(_kept, 0))
        yield site.edit(f"it takes the magnitude of {site.say(node.args[0])}, not the square", _magnitude)
        yield site.edit(f"{site.say(node.args[0])} is squared twice", lambda n: n.rebuilt([n, n]), Odds.UNUSUAL)
    elif node.op in ("maximum", "minimum"):
        for place in (0, 1):
            yield site.edit(f"{site.say()} is just {site.say(node.args[place])}", partial(_kept, place))
    elif node.op in _NEUTRAL:
        yield from _left_out_or_twice(site)


def _magnitude(square: Node) -> Node:
    return square.args[0].then("absolute")


def _left_out_or_twice(site: Site) -> Iterator[Edit]:
    node = site.node
    for place, arg in enumerate(node.args):
        if scalar_of(arg) is None:
            neutral = filled(_NEUTRAL[node.op])
            yield site.edit(f"{site.say(arg)} is left out of {site.say()}", on_operand(place, neutral))
            yield site.edit(f"{site.say(arg)} is applied twice in {site.say()}", partial(_again, place))


def _exchanged(outer_place: int, inner_place: int, outer: Node) -> Node:
    inner = behind(outer.args[outer_place], _CASTS)
    first = outer.rebuilt(with_item(outer.args, outer_place, inner.args[inner_place]))
    return inner.rebuilt(with_item(inner.args, inner_place, first))


def _without_limits(node: Node) -> Node:
    return behind(node.args[0], _CASTS).args[0]


def orders(site: Site) -> Iterator[Edit]:
    """Two steps that are done the other way round, as in (x + b) * g for x * g + b; or the two of a clamp, not at all."""
    node = site.nodes[-1]  # The first pass of a loop may start from a constant.
    for place, arg in enumerate(node.args) if node.op in _NEUTRAL and not node.is_constant else ():
        inner = behind(arg, _CASTS)
        is_other = inner.op in _NEUTRAL and _NEUTRAL[inner.op] != _NEUTRAL[node.op] and inner.shape == node.shape
        for own, x in enumerate(inner.args) if is_other else ():
            if x.shape == node.shape and not x.is_constant:
                words = (
                    f"{site.say(node.args[1 - place])} is applied before {site.say(inner.args[1 - own])}, not after it"
                )
                yield site.edit(words, partial(_exchanged, place, own), Odds.UNUSUAL)
    if node.args and {node.op, behind(node.args[0], _CASTS).op} == {"maximum", "minimum"}:
        yield site.edit(f"{site.say(_without_limits(node))} is not clamped", _without_limits)


def _is_epsilon(node: Node, value: float) -> bool:
    return node.op in ("add", "maximum") and 0 < value < _SMALL


def _role(site: Site, value: float) -> str:
    """What the case calls a constant, or else what it does."""
    named = (name for name, given in site.outline.parameters.items() if type(given) is float and given == value)
    usual = {
        "multiply": "the scale",
        "divide": "the divisor",
        "maximum": "the lower limit",
        "minimum": "the upper limit",
    }
    return next(named, "the epsilon" if _is_epsilon(site.node, value) else usual.get(site.node.op, "the constant"))


def _constant_edit(site: Site, place: int, own: float, value: float) -> Edit:
    node, made_at = site.node, site.node.args[place].place
    if own == 0 and node.args[place].size > 1 and node.op in _NEUTRAL and made_at:
        return site.edit(f"these zeros are {number(value)}", on_operand(place, filled(value)), place=made_at)
    if is_mean(node):
        words = "the sum is not divided by its count" if value == 1 else f"the mean divides by {value:.6g}, not {own:g}"
    elif value == _NEUTRAL.get(node.op):
        words = f"{_role(site, own)}, {number(own)}, is left out of {site.say()}"
    elif node.op in ("where", "patch"):
        words = (
            f"what is {'masked' if node.op == 'where' else 'padded'} is filled with {number(value)}, not {number(own)}"
        )
    else:
        words = f"{_role(site, own)} is {number(value)}, not {number(own)}, in {site.say()}"
    kin = (own * own, -own, own - 1, own + 1, 2 * own, own / 2, *(own + -own % tile for tile in TILES))
    is_plain = value in kin or "/" in number(value) or float(f"{value:.{_PLAIN_DIGITS}g}") == value
    changes = on_operand(place, filled(value))
    return site.edit(words, changes, Odds.USUAL if is_plain else Odds.UNUSUAL)


def _guesses(op: str, own: float) -> list[float]:
    if not own:
        return [1, -1]
    if op == "power":
        return [2 * own, own / 2, -own, *(_ROTARY_BASES if own >= min(_ROTARY_BASES) else ())]
    if op in ("multiply", "divide"):
        return [2 * own, 1, -own, own * own, *([own - 1, own + 1] if own == round(own) > 2 else [])]
    return [2 * own, 0, -own, *([1000 * own, 10 * own, own / 10] if abs(own) < _SMALL else [])]


def constants(site: Site) -> Iterator[Edit | FittedConstant]:
    node = site.node
    is_padding = node.op == "patch" and sum(arg.size for arg in node.args[1:]) < node.size
    if (node.is_constant and not node.dtype.is_float) or not (PRIMITIVES[node.op].kind == "map" or is_padding):
        return
    for place, arg in enumerate(node.args):
        own = scalar_of(arg)
        if own is None or arg.dtype.kind == "bool" or (node.op == "divide" and not place and own == 1):
            continue
        at = partial(_constant_edit, site, place, own)
        if not arg.dtype.is_float:
            yield from (at(value) for value in (own - 1, own + 1) if arg.dtype.min <= value <= arg.dtype.max)
        elif node.op == "where" and is_per_row(node.args[0]) and node.place is None:
            continue  # This is a built-in operator's special case, and no mask that its user knows of.
        elif node.op in ("where", "patch"):
            yield from (at(value) for value in dict.fromkeys((0, 1, -_LARGE, -math.inf, -own)) if value != own)
        elif math.isfinite(own):
            limits = (0, 1) if _is_epsilon(node, own) else (-math.inf, math.inf)
            yield FittedConstant(at, own, _guesses(node.op, own), node.op == "divide" and place == 1, limits)


def guards(site: Site) -> Iterator[Edit]:
    """A special case, a floor or an epsilon keeps some rows from 0 / 0. A kernel may lack it."""
    node = site.node
    if node.is_constant or not node.dtype.is_float:
        return
    if node.op == "where" and is_per_row(node.args[0]):
        for place in (place for place in (1, 2) if not node.args[place].is_constant):
            words = f"there is no special case for {site.say(node.args[0])}, so that all rows are computed alike"
            yield site.edit(words, partial(_kept, place))
    for place, arg in enumerate(node.args):
        if (value := scalar_of(arg)) is not None and _is_epsilon(node, value):
            yield _constant_edit(site, place, value, 0)


def scaled(factor: float) -> Change:
    return lambda x: x.then("multiply", constant(factor, x.dtype))


def _factor_edit(site: Site, factor: float) -> Edit:
    how = {-1: "negated", 2: "doubled", 0.5: "halved", 0: "zero"}.get(factor, f"multiplied by {number(factor)}")
    return site.edit(f"{site.say()} is {how}", scaled(factor), Odds.VAGUE)


def factors(site: Site) -> Iterator[FittedConstant]:
    node = site.node
    is_computed = not is_move(node) or node.op in ("slice", "gather", "patch", "broadcast")
    if node.dtype.is_float and is_computed and not node.is_constant and site.ends_a_call:
        yield FittedConstant(partial(_factor_edit, site), 1, (2, -1))
