"""Edits a softmax as kernels get it wrong: in tiles, on padded rows, or without its maximum."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from goldenctl.edits.edit import TILES, Change, Edit, FittedConstant, Odds, cast_to, filled, with_number
from goldenctl.edits.idioms import SOFTMAX, TRANSPARENT, parts_of, seen_through
from goldenctl.edits.masks import causal
from goldenctl.edits.outline import Outline, Site, applies_to
from goldenctl.edits.reductions import from_tiles, in_tiles
from goldenctl.graph import steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, behind, step
from goldenctl.tensors.dtypes import FLOAT16, FLOAT32, DType

_LOWEST = -1e30  # the running maximum before any key has been let in
_LESS_ITS_MAXIMUM = step("subtract", ANY.named("scores"), seen_through(step("max").named("top")))


def _scores(softmax: Node) -> Node:
    return parts_of(SOFTMAX, softmax)["scores"]


def _axes(softmax: Node) -> Sequence[int]:
    return parts_of(SOFTMAX, softmax)["total"]["axes"]


def _summed(weights: Node, axes: Sequence[int]) -> Node:
    return steps.reduce("sum", weights, axes, keepdims=True)


def _shifted_exp(scores: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """Gives exp(scores - maximum), and that maximum."""
    top = steps.reduce("max", scores, axes, keepdims=True)
    return scores.then("subtract", top).then("exp"), top


def softmax_of(scores: Node, axes: Sequence[int]) -> Node:
    weights, _ = _shifted_exp(scores, axes)
    return weights.then("divide", _summed(weights, axes))


def _unshifted(dtype: DType, softmax: Node) -> Node:
    held = cast_to(dtype, _scores(softmax).then("exp"))
    return held.then("divide", _summed(held, _axes(softmax)))


def _with_zeros(count: float, softmax: Node) -> Node:
    weights, top = _shifted_exp(_scores(softmax), _axes(softmax))
    padding = with_number(top.then("negative").then("exp"), "multiply", count)
    return weights.then("divide", _summed(weights, _axes(softmax)).then("add", padding))


def _causal(softmax: Node) -> Node:
    scores = _scores(softmax)
    return softmax_of(steps.where(causal(scores.shape, 0), scores, constant(-math.inf, scores.dtype)), _axes(softmax))


def _not_rescaled(tile: int, of_output: bool, of_sum: bool, softmax: Node) -> Node:
    """Leaves each tile's weights relative to the maximum so far, in the output, in the sum or in both."""
    scores = _scores(softmax)
    tiles = in_tiles(tile, scores, -math.inf)
    tops = with_number(steps.reduce("max", tiles, [tiles.ndim - 1], keepdims=True), "maximum", _LOWEST)
    stale = from_tiles(tiles.then("subtract", steps.scan("cummax", tops, -2)).then("exp"), scores.shape)
    right, _ = _shifted_exp(scores, _axes(softmax))
    return (stale if of_output else right).then("divide", _summed(stale if of_sum else right, _axes(softmax)))


def _padded(site: Site, count: float) -> Edit:
    words = f"{count:.4g} scores of zero join the softmax, as padding that is not masked would"
    return site.edit(words, partial(_with_zeros, count), Odds.USUAL if count == round(count) > 0 else Odds.VAGUE)


def _without_maximum(outline: Outline, shifted: Node, dtype: DType) -> dict[Node, Change]:
    """Edits exp(x - max(x)) in any formula. The maximum becomes zero for all its readers, such as a log-sum-exp."""
    top = parts_of(_LESS_ITS_MAXIMUM, shifted)["top"]
    reached = outline.descendants([shifted], lambda node: node.op in TRANSPARENT or node.op == "exp")
    changes: dict[Node, Change] = {node: partial(cast_to, dtype) for node in reached if node.op == "exp"}
    return changes and changes | {top: filled(0)}


@applies_to(SOFTMAX | _LESS_ITS_MAXIMUM)
def overflows(site: Site, node: Node, scores: Node, **_: Node) -> Iterator[Edit]:
    outline = site.outline
    for dtype in (dtype for dtype in (FLOAT32, FLOAT16) if outline.largest(scores) > math.log(dtype.max) / 2):
        words = f"the maximum is not subtracted, so that the exponential leaves the range of {dtype}"
        is_unlikely = dtype is FLOAT16 and outline.arithmetic.step_of(node) is not FLOAT16
        if node.op == "divide":
            yield site.edit(words, partial(_unshifted, dtype), Odds(is_unlikely))
        elif changes := {k: v for each in site.nodes for k, v in _without_maximum(outline, each, dtype).items()}:
            yield site.edit(words, changes, Odds.UNUSUAL)


@applies_to(SOFTMAX.where(lambda node: _scores(node).shape == node.shape))
def slips(site: Site, node: Node, scores: Node, total: Node, **_: Node) -> Iterator[Edit | FittedConstant]:
    yield site.edit("the softmax is skipped", _scores)
    yield site.edit("it takes the logarithm of the softmax", lambda n: n.then("log"), Odds.UNUSUAL)
    yield site.edit("it takes the sigmoid, not the softmax", lambda n: _scores(n).then("sigmoid"), Odds.UNUSUAL)
    yield FittedConstant(partial(_padded, site), 0, (1, 16))
    if total["axes"] != (node.ndim - 1,):
        return
    is_masked = behind(scores, TRANSPARENT).op == "where" or (site.outline.sample(scores) == -math.inf).any()
    if node.ndim > 1 and not is_masked:
        yield site.edit("a causal mask is applied", _causal, Odds.UNUSUAL)
    for tile in (tile for tile in TILES[1:6] if tile < node.shape[-1]):
        when = f"when the running maximum grows, in tiles of {tile} keys"
        yield site.edit(f"the output is not rescaled {when}", partial(_not_rescaled, tile, True, False))
        yield site.edit(f"the sum is not rescaled {when}", partial(_not_rescaled, tile, False, True))
        yield site.edit(f"neither output nor sum is rescaled {when}", partial(_not_rescaled, tile, True, True))
