"""Steps that are done in a narrower format, or rounded in another way."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from goldenctl.edits.edit import Change, Edit, Odds, on_operand, with_op, with_params
from goldenctl.edits.outline import Site, is_move, line_of
from goldenctl.graph import steps
from goldenctl.graph.leaves import full, scalar_of
from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import finite
from goldenctl.model.rules.nonsmooth import TO_WHOLE
from goldenctl.tensors.dtypes import BFLOAT16, DTYPES, FLOAT16, HF32, INT64, DType
from goldenctl.tensors.rounding import Mode, round_to

MODE_WORDS: dict[Mode, str] = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "down",
    "ceil": "up",
    "trunc": "towards zero",
    "odd": "to odd",
}


def _rounded(dtype: DType, x: Node, mode: Mode = "rint", saturate: bool = False) -> Node:
    return steps.retyped(steps.elementwise("cast", x, dtype=dtype, mode=mode, saturate=saturate), x.dtype)


def _held_in(dtype: DType, x: Node, mode: Mode = "rint", saturate: bool = False) -> Node:
    return x if x.is_constant else _rounded(dtype, x, mode, saturate)


def _is_computed(node: Node) -> bool:
    return not (is_move(node) or node.is_constant or node.op in ("unjudged", "may_round", "where", "stage"))


def _largest(site: Site, nodes: Sequence[Node]) -> float:
    return max(float(np.abs(finite(site.outline.sample(node))).max(initial=0)) for node in nodes)


def overflows(site: Site) -> Iterator[Edit]:
    node = site.node
    if not _is_computed(node) or node.dtype.kind == "bool":
        return
    largest, of_operands = (_largest(site, nodes) for nodes in (site.nodes[:8], node.args))
    narrow = [FLOAT16] if node.dtype.is_float else [DTYPES[name] for name in ("int8", "int16", "int32")]
    for dtype in (dtype for dtype in narrow if largest > dtype.max):
        overflows = "overflows" if dtype.is_float else "wraps around"
        is_foreign = dtype.is_float and all(each.dtype.bits >= 32 for each in site.outline.nodes if each.op == "input")
        odds = Odds.VAGUE if is_foreign else Odds(of_operands > dtype.max)
        for saturate, what in ((False, overflows), (True, "saturates")):
            words = f"{site.say()} is held in {dtype}, where it {what}"
            yield site.edit(words, partial(_held_in, dtype, saturate=saturate), odds)


def _of_operands(dtype: DType, mode: Mode, node: Node) -> Node:
    return node.rebuilt(_held_in(dtype, arg, mode) if arg.dtype.is_float else arg for arg in node.args)


def _throughout(dtype: DType, node: Node) -> Node:
    return _held_in(dtype, _of_operands(dtype, "rint", node))


def _products(site: Site) -> Iterator[Edit]:
    outline = site.outline
    every = [node for node in outline.nodes if node.op == "matmul" and node.dtype.is_float]
    scopes = [(site.nodes, f"{site.say()} is", site.node.place)]
    if len(every) > len(site.nodes) and outline.is_first("products"):
        scopes.append((every, "every matrix product is", None))
    for nodes, subject, place in scopes:
        for dtype, name in ((HF32, "HF32 (TF32) or float16"), (BFLOAT16, "bfloat16")):
            ways: tuple[Mode, ...] = ("rint", "round", "trunc") if dtype is HF32 else ("rint", "trunc")
            for mode in ways if dtype.fraction < outline.arithmetic.step_of(site.node).fraction else ():
                changes: dict[Node, Change] = dict.fromkeys(nodes, partial(_of_operands, dtype, mode))
                words = f"{subject} made of operands that are {'cut' if mode == 'trunc' else 'rounded'} to {name}"
                advice = "hf32 = true" if dtype is HF32 and outline.parameters.get("hf32") is False else ""
                yield site.edit(words, changes, kind="precision", place=place, advice=advice, held_in=dtype)


def angles(site: Site) -> Iterator[Edit]:
    """The verdict grants an angle no 16-bit rounding, and its error is not slight."""
    node, outline = site.node, site.outline
    if node.op not in ("sin", "cos") or not outline.is_first("angles", *(each.args[0] for each in site.nodes)):
        return
    for dtype in (FLOAT16, BFLOAT16):
        changes = {each.args[0]: partial(_rounded, dtype) for each in site.nodes}
        place = node.args[0].place or node.place
        yield site.edit(f"the angle is rounded to {dtype}", changes, kind="precision", place=place, held_in=dtype)


def narrower(site: Site) -> Iterator[Edit]:
    node, outline = site.node, site.outline
    if not (_is_computed(node) and node.dtype.is_float and outline.are_errors_slight):
        return
    if node.op == "matmul":
        yield from _products(site)
    steps_of_line = [
        each for each in outline.nodes if line_of(each.place) == line_of(node.place) and _is_computed(each)
    ]
    steps_of_line = [each for each in steps_of_line if each.dtype.is_float]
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
                yield edit(words, partial(_of_operands, dtype, "rint") if is_square else changes, Odds.UNUSUAL)
        if len(steps_of_line) > len(site.nodes) and outline.is_first("line", line_of(node.place), dtype):
            words = f"every step {'of this line ' if node.place else ''}is done in {dtype}"
            yield edit(words, dict.fromkeys(steps_of_line, partial(_throughout, dtype)))


def _with_rounded_constants(dtype: DType, factor: float, power: int, node: Node) -> Node:
    """The step, with each scalar c changed as by rounding factor * c ** power."""

    def rounded(arg: Node) -> Node:
        if not (arg.dtype.is_float and (own := scalar_of(arg)) and math.isfinite(own)):
            return arg
        return full(arg.shape, (float(round_to(np.array(factor * own**power), dtype)) / factor) ** power, arg.dtype)

    return node.rebuilt(map(rounded, node.args))


def rounded_constants(site: Site) -> Iterator[Edit]:
    """A kernel may hold a constant in 16 bits: itself, its reciprocal, or its product with log2(e) for exp2."""
    outline = site.outline
    if not any(arg.dtype.is_float and scalar_of(arg) for arg in site.node.args):
        return
    factors = (1, math.log2(math.e)) if any(node.op in ("exp", "sigmoid") for node in outline.nodes) else (1,)
    scopes = [site.nodes, outline.nodes] if outline.is_first("constants") else [site.nodes]
    for nodes, dtype, factor, power in itertools.product(scopes, (FLOAT16, BFLOAT16), factors, (1, -1)):
        changes = dict.fromkeys(nodes, partial(_with_rounded_constants, dtype, factor, power))
        yield site.edit(f"a constant is rounded to {dtype}", changes, kind="precision")


def running_sums(site: Site) -> Iterator[Edit]:
    """Only values can be worked out for these edits. The declaration `accumulate` gives their verdict."""
    if site.node.op != "sum" or not site.node.dtype.is_float or site.node.is_constant:
        return
    every = [node for node in site.outline.nodes if node.op == "sum" and node.dtype.is_float]
    scopes = [site.nodes, every] if len(every) > len(site.nodes) and site.outline.is_first("sums") else [site.nodes]
    for nodes, dtype in itertools.product(scopes, (FLOAT16, BFLOAT16)):
        if dtype.fraction < site.outline.arithmetic.accumulate.fraction:
            changes = dict.fromkeys(nodes, with_params(accumulator=dtype))
            yield site.edit(f"{site.say()} is summed term by term in {dtype}", changes, kind="precision")


def _half_away(node: Node) -> Node:
    return steps.retyped(steps.cast(node.args[0], INT64, "round"), node.dtype)


def _recast(mode: Mode, saturate: bool, node: Node) -> Node:
    return steps.elementwise("cast", node.args[0], dtype=node.dtype, mode=mode, saturate=saturate)


def modes(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.is_constant or node.op not in (*TO_WHOLE, "cast", "narrow"):
        return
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
