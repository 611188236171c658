"""The slips of a softmax that is worked out in tiles, on padded rows, or without its maximum."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from goldenctl.edits.edit import Change, Edit, FittedConstant, Odds, filled
from goldenctl.edits.masks import causal
from goldenctl.edits.outline import Outline, Site
from goldenctl.edits.reductions import TILES, from_tiles, in_tiles
from goldenctl.edits.words import UNSPOKEN, is_softmax
from goldenctl.graph import steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.model.rules.estimate import finite
from goldenctl.tensors.dtypes import FLOAT16, FLOAT32, DType

_LOWEST = -1e30  # the running maximum before any key has been let in


def _scores(softmax: Node) -> Node:
    shifted = behind(behind(softmax.args[0], UNSPOKEN).args[0], UNSPOKEN)
    return shifted.args[0] if shifted.op == "subtract" else shifted


def _total(softmax: Node) -> Node:
    return behind(softmax.args[1], UNSPOKEN)


def _summed(weights: Node, softmax: Node) -> Node:
    return steps.reduce("sum", weights, _total(softmax)["axes"], keepdims=True)


def _shifted_exp(scores: Node, softmax: Node) -> tuple[Node, Node]:
    top = steps.reduce("max", scores, _total(softmax)["axes"], keepdims=True)
    return scores.then("subtract", top).then("exp"), top


def _unshifted(dtype: DType, softmax: Node) -> Node:
    held = _held_in(dtype, _scores(softmax).then("exp"))
    return held.then("divide", _summed(held, softmax))


def _with_zeros(count: float, softmax: Node) -> Node:
    weights, top = _shifted_exp(_scores(softmax), softmax)
    padding = top.then("negative").then("exp").then("multiply", constant(count, top.dtype))
    return weights.then("divide", _summed(weights, softmax).then("add", padding))


def _causal(softmax: Node) -> Node:
    scores = _scores(softmax)
    weights, _ = _shifted_exp(steps.where(causal(scores.shape, 0), scores, constant(-math.inf, scores.dtype)), softmax)
    return weights.then("divide", _summed(weights, softmax))


def _not_rescaled(tile: int, of_output: bool, of_sum: bool, softmax: Node) -> Node:
    """Each tile's weights stay relative to the maximum so far."""
    scores = _scores(softmax)
    tiles = in_tiles(tile, scores, -math.inf)
    tops = steps.reduce("max", tiles, [tiles.ndim - 1], keepdims=True).then("maximum", constant(_LOWEST, tiles.dtype))
    stale = from_tiles(tiles.then("subtract", steps.scan("cummax", tops, -2)).then("exp"), scores.shape)
    right, _ = _shifted_exp(scores, softmax)
    return (stale if of_output else right).then("divide", _summed(stale if of_sum else right, softmax))


def _padded(site: Site, count: float) -> Edit:
    words = f"{count:.4g} scores of zero join the softmax, as padding that is not masked would"
    return site.edit(words, partial(_with_zeros, count), Odds.USUAL if count == round(count) > 0 else Odds.VAGUE)


def _is_masked(outline: Outline, scores: Node) -> bool:
    return behind(scores, UNSPOKEN).op == "where" or bool((outline.sample(scores) == -math.inf).any())


def _held_in(dtype: DType, node: Node) -> Node:
    return steps.elementwise("cast", node, dtype=dtype, mode="rint", saturate=False)


def _without_maximum(outline: Outline, shifted: Node, dtype: DType) -> dict[Node, Change]:
    """For exp(x - max(x)) in any formula. The maximum is zero for all its readers, such as a log-sum-exp."""
    top = behind(shifted.args[1], UNSPOKEN)
    reached = outline.descendants([shifted], lambda node: node.op in UNSPOKEN or node.op == "exp")
    changes: dict[Node, Change] = {node: partial(_held_in, dtype) for node in reached if node.op == "exp"}
    return changes and changes | {top: filled(0)}


def overflows(site: Site) -> Iterator[Edit]:
    node, outline = site.node, site.outline
    is_shift = node.op == "subtract" and behind(node.args[1], UNSPOKEN).op == "max"
    if not (is_shift or is_softmax(node)):
        return
    largest = np.abs(finite(outline.sample(node.args[0] if is_shift else _scores(node)))).max(initial=0)
    for dtype in (dtype for dtype in (FLOAT32, FLOAT16) if largest > math.log(dtype.max) / 2):
        words = f"the maximum is not subtracted, so that the exponential leaves the range of {dtype}"
        is_unlikely = dtype is FLOAT16 and outline.arithmetic.step_of(node) is not FLOAT16
        if not is_shift:
            yield site.edit(words, partial(_unshifted, dtype), Odds(is_unlikely))
        elif changes := {k: v for each in site.nodes for k, v in _without_maximum(outline, each, dtype).items()}:
            yield site.edit(words, changes, Odds.UNUSUAL)


def slips(site: Site) -> Iterator[Edit | FittedConstant]:
    node = site.node
    if not is_softmax(node) or _scores(node).shape != node.shape:
        return
    scores = _scores(node)
    yield site.edit("the softmax is skipped", _scores)
    yield site.edit("it takes the logarithm of the softmax", lambda n: n.then("log"), Odds.UNUSUAL)
    yield site.edit("it takes the sigmoid, not the softmax", lambda n: _scores(n).then("sigmoid"), Odds.UNUSUAL)
    yield FittedConstant(partial(_padded, site), 0, (1, 16))
    if _total(node)["axes"] != (node.ndim - 1,):
        return
    if node.ndim > 1 and not _is_masked(site.outline, scores):
        yield site.edit("a causal mask is applied", _causal, Odds.UNUSUAL)
    for tile in (tile for tile in TILES[1:6] if tile < node.shape[-1]):
        when = f"when the running maximum grows, in tiles of {tile} keys"
        yield site.edit(f"the output is not rescaled {when}", partial(_not_rescaled, tile, True, False))
        yield site.edit(f"the sum is not rescaled {when}", partial(_not_rescaled, tile, False, True))
        yield site.edit(f"neither output nor sum is rescaled {when}", partial(_not_rescaled, tile, True, True))
