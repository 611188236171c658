"""Edits arithmetic: an operand is left out or used twice, or the operator or a constant is another one."""

import math
from collections.abc import Iterator
from functools import partial

from goldenctl.edits import idioms
from goldenctl.edits.edit import TILES, Edit, FittedConstant, Odds, filled, on_operand, with_item, with_number, with_op
from goldenctl.edits.idioms import ARITHMETIC, VARYING, is_elementwise, is_float, is_move, parts_of, varying
from goldenctl.edits.outline import Site, applies_to
from goldenctl.edits.words import number
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, SQUARE, behind, step, through
from goldenctl.model.rules.traits import CONVERSIONS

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
_ROLES = {"multiply": "the scale", "divide": "the divisor", "maximum": "the lower limit", "minimum": "the upper limit"}
_EDITABLE = VARYING | ANY.where(is_float)  # Constant integers are indices, which have their own edits.
_LIMITS = ("maximum", "minimum")
_CLAMP = step(_LIMITS, through(CONVERSIONS, step(_LIMITS, ANY.named("x")).named("inner")))
_PADDING = step("patch").where(lambda node: sum(arg.size for arg in node.args[1:]) < node.size)
_SMALL = 1e-2  # A constant below this that is added is an epsilon.
_LARGE = 1e4  # what kernels often fill a mask with, in place of infinity
_PLAIN_DIGITS = 3
_ROTARY_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6)  # No fit leads from one to another.


def _kept(place: int, node: Node) -> Node:
    """Replaces a step by one of its operands."""
    return moves.broadcast(steps.retyped(node.args[place], node.dtype), node.shape)


def _again(place: int, node: Node) -> Node:
    """Applies one operand of a binary step a second time."""
    return node.rebuilt([node, node.args[1]] if place else [node.args[0], node])


@applies_to(_EDITABLE)
def operands(site: Site, node: Node) -> Iterator[Edit]:
    if node.op == "where":
        words = f"the two choices of {site.say()} are exchanged"
        yield site.edit(words, lambda n: n.rebuilt([n.args[0], n.args[2], n.args[1]]))
    for op in _CONFUSED.get(node.op, ()):
        if node.dtype.is_float or op != "divide":
            odds = Odds.USUAL if op == _CONFUSED[node.op][0] and not SQUARE.match(node) else Odds.UNUSUAL
            yield site.edit(f"it computes {site.say(with_op(op)(node))}, not {site.say()}", with_op(op), odds)
    if node.op in ("subtract", "divide"):
        yield site.edit(f"the operands of {site.say()} are exchanged", lambda n: n.rebuilt(n.args[::-1]))
    if SQUARE.match(node):
        x = site.say(node.args[0])
        yield site.edit(f"{x} is not squared", partial(_kept, 0))
        yield site.edit(f"it takes the magnitude of {x}, not the square", lambda n: n.args[0].then("absolute"))
        yield site.edit(f"{x} is squared twice", lambda n: n.rebuilt([n, n]), Odds.UNUSUAL)
        return
    for place, arg in enumerate(node.args):
        if node.op in _LIMITS:
            yield site.edit(f"{site.say()} is just {site.say(arg)}", partial(_kept, place))
        elif node.op in _NEUTRAL and scalar_of(arg) is None:
            neutral = filled(_NEUTRAL[node.op])
            # Autograd adds up the gradients of a value's uses, and a missing one belongs to the line of that use.
            share = behind(arg, idioms.TRANSPARENT)
            is_share = node.op == "add" and all(x.place and x.place.is_gradient for x in (node, share))
            at = share.place if is_share else site.place
            yield site.edit(f"{site.say(arg)} is left out of {site.say()}", on_operand(place, neutral), place=at)
            yield site.edit(f"{site.say(arg)} is applied twice in {site.say()}", partial(_again, place))


def _exchanged(outer_place: int, inner_place: int, outer: Node) -> Node:
    """Does two steps the other way round. A pass that lacks the inner step, as the first may, stays as it is."""
    inner = behind(outer.args[outer_place], CONVERSIONS)
    if inner.op not in ARITHMETIC:
        return outer
    first = outer.rebuilt(with_item(outer.args, outer_place, inner.args[inner_place]))
    return inner.rebuilt(with_item(inner.args, inner_place, first))


def orders(site: Site) -> Iterator[Edit]:
    """Proposes that two steps are exchanged, as in (x + b) * g for x * g + b, or that a clamp is missing."""
    node = site.nodes[-1]  # The first pass of a loop may start from a constant.
    for place, arg in enumerate(node.args) if varying(ARITHMETIC).match(node) else ():
        inner = behind(arg, CONVERSIONS)
        is_other = inner.op in _NEUTRAL and _NEUTRAL[inner.op] != _NEUTRAL[node.op] and inner.shape == node.shape
        for own, x in enumerate(inner.args) if is_other else ():
            if x.shape == node.shape and not x.is_constant:
                words = f"{site.say(node.args[1 - place])} is applied before {site.say(inner.args[1 - own])}"
                yield site.edit(f"{words}, not after it", partial(_exchanged, place, own), Odds.UNUSUAL)
    if (clamp := _CLAMP.match(node)) and clamp["inner"].op != node.op:
        yield site.edit(f"{site.say(clamp['x'])} is not clamped", lambda n: parts_of(_CLAMP, n)["x"])


def _is_epsilon(node: Node, value: float) -> bool:
    return node.op in ("add", "maximum") and 0 < value < _SMALL


def _role(site: Site, value: float) -> str:
    """Names a constant by the case's parameter that has its value, or else by what it does."""
    named = (name for name, given in site.outline.parameters.items() if type(given) is float and given == value)
    return next(named, "the epsilon" if _is_epsilon(site.node, value) else _ROLES.get(site.node.op, "the constant"))


def _constant_edit(site: Site, place: int, own: float, value: float) -> Edit:
    node, made_at, change = site.node, site.node.args[place].place, on_operand(place, filled(value))
    if not (later := site.nodes[-1]).args[place].is_constant:  # Only the first pass of a loop reads the constant.
        how = "left out of" if value == _NEUTRAL.get(node.op) else f"always {number(value)} in"
        return site.edit(f"{site.say(later.args[place])} is {how} {site.say(later)}", change)
    if own == 0 and node.args[place].size > 1 and node.op in _NEUTRAL and made_at:
        return site.edit(f"these zeros are {number(value)}", change, place=made_at)
    if idioms.MEAN.match(node):
        words = "the sum is not divided by its count" if value == 1 else f"the mean divides by {value:.6g}, not {own:g}"
    elif value == _NEUTRAL.get(node.op):
        words = f"{_role(site, own)}, {number(own)}, is left out of {site.say()}"
    elif node.op in ("where", "patch"):
        how = "masked" if node.op == "where" else "padded"
        words = f"what is {how} is filled with {number(value)}, not {number(own)}"
    else:
        words = f"{_role(site, own)} is {number(value)}, not {number(own)}, in {site.say()}"
    kin = (own * own, -own, own - 1, own + 1, 2 * own, own / 2, *(own + -own % tile for tile in TILES))
    is_plain = value in kin or "/" in number(value) or float(f"{value:.{_PLAIN_DIGITS}g}") == value
    return site.edit(words, change, Odds.USUAL if is_plain else Odds.UNUSUAL)


def _guesses(op: str, own: float) -> list[float]:
    """Gives the usual wrong values of a constant, from which a fit starts."""
    if not own:
        return [1, -1]
    if op == "power":
        return [2 * own, own / 2, -own, *(_ROTARY_BASES if own >= min(_ROTARY_BASES) else ())]
    if op in ("multiply", "divide"):
        return [2 * own, 1, -own, own * own, *([own - 1, own + 1] if own == round(own) > 2 else [])]
    return [2 * own, 0, -own, *([1000 * own, 10 * own, own / 10] if abs(own) < _SMALL else [])]


@applies_to(_EDITABLE.where(lambda node: is_elementwise(node) or _PADDING.match(node)))
def constants(site: Site, node: Node) -> Iterator[Edit | FittedConstant]:
    for place, arg in enumerate(node.args):
        own = scalar_of(arg)
        if own is None or arg.dtype.kind == "bool" or (node.op == "divide" and not place and own == 1):
            continue
        at = partial(_constant_edit, site, place, own)
        if not arg.dtype.is_float:
            yield from (at(value) for value in (own - 1, own + 1) if arg.dtype.min <= value <= arg.dtype.max)
        elif idioms.BUILT_IN_GUARD.match(node):
            continue
        elif node.op in ("where", "patch"):
            yield from (at(value) for value in dict.fromkeys((0, 1, -_LARGE, -math.inf, -own)) if value != own)
        elif math.isfinite(own):
            limits = (0, 1) if _is_epsilon(node, own) else (-math.inf, math.inf)
            is_divisor, is_count = node.op == "divide" and place == 1, bool(idioms.MEAN.match(node))
            yield FittedConstant(at, own, _guesses(node.op, own), is_divisor, limits, is_count)


@applies_to(VARYING.where(is_float))
def guards(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes that the special case, floor or epsilon that keeps some rows from 0 / 0 is missing."""
    if idioms.CHOICE_OF_ROWS.match(node):
        for place in (place for place in (1, 2) if not node.args[place].is_constant):
            words = f"there is no special case for {site.say(node.args[0])}, so that all rows are computed alike"
            yield site.edit(words, partial(_kept, place))
    for place, arg in enumerate(node.args):
        if (value := scalar_of(arg)) is not None and _is_epsilon(node, value):
            yield _constant_edit(site, place, value, 0)


def _factor_edit(site: Site, factor: float) -> Edit:
    how = {-1: "negated", 2: "doubled", 0.5: "halved", 0: "zero"}.get(factor, f"multiplied by {number(factor)}")
    return site.edit(f"{site.say()} is {how}", lambda x: with_number(x, "multiply", factor), Odds.VAGUE)


@applies_to(VARYING.where(is_float))
def factors(site: Site, node: Node) -> Iterator[FittedConstant]:
    is_computed = not is_move(node) or node.op in ("slice", "gather", "patch", "broadcast")
    if is_computed and site.ends_a_call:
        yield FittedConstant(partial(_factor_edit, site), 1, (2, -1))
