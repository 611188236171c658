"""Edits steps so that they are done in a narrower format, or rounded in another mode."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from goldenctl.edits.edit import Change, Edit, Odds, cast_to, on_operand, with_op, with_params
from goldenctl.edits.idioms import VARYING, is_float, is_move, varying
from goldenctl.edits.outline import Site, applies_to, line_of
from goldenctl.graph import steps
from goldenctl.graph.leaves import full, scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import ANY, step
from goldenctl.model.rules.nonsmooth import TO_WHOLE
from goldenctl.tensors.dtypes import BFLOAT16, DTYPES, FLOAT16, HF32, INT64, Array, DType
from goldenctl.tensors.rounding import Mode, round_to

MODE_WORDS: dict[Mode, str] = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "down",
    "ceil": "up",
    "trunc": "towards zero",
    "odd": "to odd",
}
# The direction in which each of these modes moves a value, compared with rounding it to nearest.
BIASES: dict[Mode, Callable[[Array], Array]] = {
    "trunc": lambda values: -np.sign(values),
    "floor": lambda values: -np.ones_like(values),
    "ceil": np.ones_like,
}


def _rounded(dtype: DType, x: Node, mode: Mode = "rint", saturate: bool = False) -> Node:
    return steps.retyped(cast_to(dtype, x, mode, saturate), x.dtype)


def _held_in(dtype: DType, x: Node, mode: Mode = "rint", saturate: bool = False) -> Node:
    """Rounds values to a format, unless they are constants."""
    return x if x.is_constant else _rounded(dtype, x, mode, saturate)


def _is_computed(node: Node) -> bool:
    return not (is_move(node) or node.is_constant or node.op in ("unjudged", "may_round", "where", "stage"))


@applies_to(ANY.where(lambda node: _is_computed(node) and node.dtype.kind != "bool"))
def overflows(site: Site, node: Node) -> Iterator[Edit]:
    largest, of_operands = (max(map(site.outline.largest, nodes)) for nodes in (site.nodes[:8], node.args))
    narrow = [FLOAT16] if node.dtype.is_float else [DTYPES[name] for name in ("int8", "int16", "int32")]
    for dtype in (dtype for dtype in narrow if largest > dtype.max):
        overflows = "overflows" if dtype.is_float else "wraps around"
        is_foreign = dtype.is_float and all(each.dtype.bits >= 32 for each in site.outline.nodes if each.op == "input")
        odds = Odds.VAGUE if is_foreign else Odds(of_operands > dtype.max)
        for saturate, what in ((False, overflows), (True, "saturates")):
            words = f"{site.say()} is held in {dtype}, where it {what}"
            yield site.edit(words, partial(_held_in, dtype, saturate=saturate), odds)


def _with_rounded_operands(dtype: DType, mode: Mode, node: Node) -> Node:
    return node.rebuilt(_held_in(dtype, arg, mode) if arg.dtype.is_float else arg for arg in node.args)


def _throughout(dtype: DType, node: Node) -> Node:
    """Rounds both the operands and the result of a step."""
    return _held_in(dtype, _with_rounded_operands(dtype, "rint", node))


def _scopes(site: Site) -> list[Sequence[Node]]:
    """Gives the site's steps, and then all float steps of their primitive, which only the first site to ask gets."""
    every = [node for node in site.outline.nodes if node.op == site.node.op and node.dtype.is_float]
    is_wider = len(every) > len(site.nodes) and site.outline.is_first("every", site.node.op)
    return [site.nodes, every] if is_wider else [site.nodes]


def _products(site: Site) -> Iterator[Edit]:
    outline = site.outline
    for nodes in _scopes(site):
        subject, place = (site.say(), site.node.place) if nodes is site.nodes else ("every matrix product", None)
        for dtype, name in ((HF32, "HF32 (TF32) or float16"), (BFLOAT16, "bfloat16")):
            ways: tuple[Mode, ...] = ("rint", "round", "trunc") if dtype is HF32 else ("rint", "trunc")
            for mode in ways if dtype.fraction < outline.arithmetic.step_of(site.node).fraction else ():
                changes: dict[Node, Change] = dict.fromkeys(nodes, partial(_with_rounded_operands, dtype, mode))
                words = f"{subject} is made of operands that are {'cut' if mode == 'trunc' else 'rounded'} to {name}"
                advice = "hf32 = true" if dtype is HF32 and outline.parameters.get("hf32") is False else ""
                yield site.edit(words, changes, kind="precision", place=place, advice=advice, held_in=dtype)


@applies_to(step(("sin", "cos"), ANY.named("angle")))
def angles(site: Site, node: Node, angle: Node) -> Iterator[Edit]:
    """Proposes that an angle is rounded to 16 bits. The verdict does not allow that, and its error is not slight."""
    every = [each.args[0] for each in site.nodes]
    for dtype in (FLOAT16, BFLOAT16) if site.outline.is_first("angles", *every) else ():
        changes, place = dict.fromkeys(every, partial(_rounded, dtype)), angle.place or node.place
        yield site.edit(f"the angle is rounded to {dtype}", changes, kind="precision", place=place, held_in=dtype)


@applies_to(ANY.where(_is_computed).where(is_float))
def narrower(site: Site, node: Node) -> Iterator[Edit]:
    outline, line = site.outline, line_of(node.place)
    if not outline.are_errors_slight:
        return
    if node.op == "matmul":
        yield from _products(site)
    of_line = [each for each in outline.nodes if line_of(each.place) == line and _is_computed(each) and is_float(each)]
    for dtype in (FLOAT16, BFLOAT16):
        if dtype.fraction >= outline.arithmetic.step_of(node).fraction:
            continue
        edit = partial(site.edit, kind="precision", held_in=dtype)
        if site.ends_a_call:
            yield edit(f"{site.say()} is rounded to {dtype}", partial(_held_in, dtype))
            yield edit(f"{site.say()} is worked out in {dtype}", partial(_throughout, dtype))
        for place, arg in enumerate(node.args):
            if arg.dtype.is_float and not arg.is_constant and arg not in node.args[:place]:
                changes = on_operand(place, partial(_held_in, dtype))
                is_square = node.args.count(arg) > 1
                words = f"{site.say(arg)} is rounded to {dtype} on its way into {site.say()}"
                yield edit(
                    words, partial(_with_rounded_operands, dtype, "rint") if is_square else changes, Odds.UNUSUAL
                )
        if len(of_line) > len(site.nodes) and outline.is_first("line", line, dtype):
            words = f"every step {'of this line ' if node.place else ''}is done in {dtype}"
            yield edit(words, dict.fromkeys(of_line, partial(_throughout, dtype)))


@applies_to(VARYING.where(is_float).where(lambda node: node.place and node.op != "input"))
def narrower_calls(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes that a move's result is stored in 16 bits, or that a line is done in them as far as a reduction."""
    outline = site.outline
    if not (outline.are_errors_slight and site.ends_a_call):
        return

    def operands(each: Node) -> list[Node]:
        return [arg for arg in each.args if line_of(arg.place) == line_of(node.place) and arg.op != "input"]

    inside = [each for each in ancestors(site.nodes, operands) if is_float(each) and not each.is_constant]
    for dtype in (each for each in (FLOAT16, BFLOAT16) if each.fraction < outline.arithmetic.step_of(node).fraction):
        edit = partial(site.edit, kind="precision", held_in=dtype)
        if node.op in ("patch", "retype", "gather"):
            yield edit(f"{site.say()} is rounded to {dtype}", partial(_held_in, dtype))
        if any(each.op in ("sum", "matmul") for each in inside):
            # Within one call, a library works in float32.
            calls = {each.place for each in inside}
            ends = {x for x in inside if x in site.nodes or any(y.place is not x.place for y in outline.readers[x])}
            changes = {x: partial(_in_call, dtype, x in ends, [y not in inside for y in x.args]) for x in inside}
            if len(calls) > 1:
                yield edit(f"every step of {site.say()} is done in {dtype}", changes)


def _in_call(dtype: DType, is_end: bool, are_entering: Sequence[bool], node: Node) -> Node:
    """Rounds the operands that enter a piece of source, and the step's result if it ends a call."""
    pairs = zip(node.args, are_entering, strict=True)
    node = node.rebuilt(_held_in(dtype, arg) if is_entering and is_float(arg) else arg for arg, is_entering in pairs)
    return _held_in(dtype, node) if is_end else node


def _with_rounded_constants(dtype: DType, factor: float, power: int, node: Node) -> Node:
    """Changes each scalar operand c of a step as rounding factor * c ** power would."""

    def rounded(arg: Node) -> Node:
        if not (arg.dtype.is_float and (own := scalar_of(arg)) and math.isfinite(own)):
            return arg
        held = float(round_to(np.array(factor * own**power), dtype))
        if not held and power < 0:
            raise ValueError(f"the reciprocal of {own} vanishes in {dtype}")
        return full(arg.shape, (held / factor) ** power, arg.dtype)

    return node.rebuilt(map(rounded, node.args))


def rounded_constants(site: Site) -> Iterator[Edit]:
    """Proposes that a constant is held in 16 bits: itself, its reciprocal, or its product with log2(e) for exp2."""
    outline = site.outline
    if not any(arg.dtype.is_float and scalar_of(arg) for arg in site.node.args):
        return
    factors = (1, math.log2(math.e)) if any(node.op in ("exp", "sigmoid") for node in outline.nodes) else (1,)
    scopes = [site.nodes, outline.nodes] if outline.is_first("constants") else [site.nodes]
    for nodes, dtype, factor, power in itertools.product(scopes, (FLOAT16, BFLOAT16), factors, (1, -1)):
        changes = dict.fromkeys(nodes, partial(_with_rounded_constants, dtype, factor, power))
        yield site.edit(f"a constant is rounded to {dtype}", changes, kind="precision")


@applies_to(varying("sum").where(is_float))
def running_sums(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes a 16-bit accumulator. These edits have only values, and the key `accumulate` gives their verdict."""
    for nodes, dtype in itertools.product(_scopes(site), (FLOAT16, BFLOAT16)):
        if dtype.fraction < site.outline.arithmetic.accumulate.fraction:
            changes = dict.fromkeys(nodes, with_params(accumulator=dtype))
            yield site.edit(f"{site.say()} is summed term by term in {dtype}", changes, kind="precision")


def _half_away(node: Node) -> Node:
    return steps.retyped(steps.cast(node.args[0], INT64, "round"), node.dtype)


def _recast(mode: Mode, saturate: bool, node: Node) -> Node:
    return cast_to(node.dtype, node.args[0], mode, saturate)


@applies_to(varying((*TO_WHOLE, "cast", "narrow")))
def modes(site: Site, node: Node) -> Iterator[Edit]:
    own, x = node.params.get("mode", node.op), site.say(node.args[0])
    edit = partial(site.edit, kind="rounding")
    others = {mode: f"{x} is rounded {words} ({mode}), not {own}" for mode, words in MODE_WORDS.items() if mode != own}
    if node.op in TO_WHOLE:
        yield from (edit(others[mode], with_op(mode)) for mode in others if mode in TO_WHOLE)
        yield edit(others["round"], _half_away)
        return
    saturates = node["saturate"]
    otherwise = "not saturated" if saturates else "saturated"
    yield edit(f"{x} is {otherwise}", partial(_recast, own, not saturates))
    for mode, words in others.items():
        yield edit(words, partial(_recast, mode, saturates))
        yield edit(f"{words}, and {otherwise}", partial(_recast, mode, not saturates), Odds.UNUSUAL)
