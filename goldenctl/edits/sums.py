"""Terms that are missing from a sum or counted twice, and loops that run to another length."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from goldenctl.edits.edit import ELEMENTS, Change, Edit, FittedRange, Odds
from goldenctl.edits.outline import Outline, Site
from goldenctl.edits.reductions import TILES
from goldenctl.edits.words import UNSPOKEN, is_mean, is_softmax
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, new_node
from goldenctl.graph.patterns import behind
from goldenctl.tensors.dtypes import BOOL

_LEAST_TILE = 8
_WHOLE_TILES = (8, 16, 32, 64)


def _axis(node: Node) -> int:
    """Of the first operand, along which its terms lie. Of several, the longest counts."""
    if node.op == "matmul":
        return node.args[0].ndim - 1
    if node.op == "rank":
        return node.ndim - 1
    fold = behind(node.args[1], UNSPOKEN) if is_softmax(node) else node
    return max(reversed(fold["axes"]), key=fold.args[0].shape.__getitem__)


def _count(node: Node) -> int:
    return node.args[0].shape[_axis(node)]


def _marks(node: Node, inside: range) -> Node:
    is_inside = np.zeros(_count(node), bool)
    is_inside[inside.start : inside.stop] = True
    return moves.reshape(constant(is_inside, BOOL), (-1, *[1] * (node.args[0].ndim - 1 - _axis(node))))


def _weighted(span_of: Callable[[int], range], weight: float, node: Node) -> Node:
    """A softmax loses its terms from its sum too."""
    terms = node.args[0]
    if weight:
        wide = steps.retyped(terms, node.dtype) if not terms.dtype.is_float else terms
        other, terms = wide.then("multiply", constant(weight, wide.dtype)), wide
    else:
        ends = (-math.inf, math.inf) if terms.dtype.is_float else (terms.dtype.min, terms.dtype.max)
        fills = {"max": ends[0], "min": ends[1], "rank": ends[not node.params.get("descending")], "prod": 1}
        other = constant(fills.get(node.op, 0), terms.dtype)
    terms = steps.where(_marks(node, span_of(_count(node))), other, terms)
    if is_softmax(node):
        return node.rebuilt([terms, steps.reduce("sum", terms, [_axis(node)], keepdims=True)])
    return node.rebuilt([terms, *node.args[1:]])


def _tile_words(span: range, count: int) -> str | None:
    """Only a range that a tiling could have cut out is called a tile."""
    size = max(1 << (len(span) - 1).bit_length(), _LEAST_TILE)
    is_last = span.stop == count
    if span.start % _LEAST_TILE and not (is_last and len(span) == size):
        return None
    if is_last:
        return "the last K tile" if len(span) <= span.start else None
    return None if len(span) % _LEAST_TILE else "that K tile" if span.start else "the first K tile"


def _range_edit(site: Site, span: range, weight: float) -> Edit:
    node, count = site.node, _count(site.node)
    places = str(span.start) + (f"..{span.stop - 1}" if len(span) > 1 else "")
    how = "is counted twice in" if weight > 1 else "is missing from"
    if node.op != "matmul":
        words = f"the range {places} of the {count} terms of {site.say()} {how} {ELEMENTS}"
    else:
        words = f"k {places} {how} {ELEMENTS}"
        if tile := _tile_words(span, count):
            words += f": {tile} is {'accumulated twice' if weight > 1 else 'not accumulated'}"
        if not (span.start or weight):
            words += ", or the accumulator is overwritten after it" if tile else ""
        if _is_one_of_several(site):
            words += f" (in {site.say()})"
    is_aligned = _tile_words(span, count) or span.stop == count or not span.start
    change = partial(_weighted, lambda _: span, weight)
    return site.edit(words, change, Odds.USUAL if is_aligned else Odds.UNUSUAL, kind="terms")


def _is_one_of_several(site: Site) -> bool:
    return sum(each.node.op == "matmul" for each in site.outline.sites) > 1


def _has_terms(node: Node, *ops: str) -> bool:
    return (node.op in ops or is_softmax(node)) and not node.is_constant and _count(node) > 1


def _terms(node: Node) -> Node:
    if node.op != "matmul":
        moved = moves.moveaxis(node.args[0], _axis(node), -1)
        others = [axis - (axis > _axis(node)) for axis in node.params.get("axes", ()) if axis != _axis(node)]
        return moves.reshape(steps.reduce("sum", moved, others), (*node.shape, -1)) if node.op == "sum" else moved
    a, b = (steps.retyped(arg, node.dtype) for arg in node.args)
    rows = moves.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    columns = moves.reshape(moves.moveaxis(b, -1, -2), (*b.shape[:-2], 1, b.shape[-1], b.shape[-2]))
    return steps.elementwise("multiply", rows, columns)


def ranges(site: Site) -> Iterator[FittedRange]:
    if _has_terms(site.node, "matmul", "sum") and len(set(map(_count, site.nodes))) == 1:
        yield FittedRange(partial(_range_edit, site), site.node, _terms(site.node))


def _shorter_mean(site: Site, span: range) -> Iterator[Edit]:
    """The count follows the loop."""
    outline, count = site.outline, _count(site.node)
    later = outline.descendants(site.nodes, lambda node: node.op in UNSPOKEN or is_mean(node))
    if site.node.op == "sum" and any(map(is_mean, later)):
        edit = _range_edit(site, span, 0)

        def scaled_up(node: Node) -> Node:
            return edit.changes[site.node](node).then("multiply", constant(count / (count - len(span)), node.dtype))

        yield site.edit(f"{edit.words}, and from the count of the mean", scaled_up, kind="terms")


def last_terms(site: Site) -> Iterator[Edit]:
    """The usual ranges need no fitting, so they are found even in a few rows, or in sums of many lengths."""
    if not _has_terms(site.node, "matmul", "sum", "max", "min", "prod", "rank"):
        return
    counts = sorted(set(map(_count, site.nodes)))
    spans: dict[str, Callable[[int], range]] = {
        "the last term is": lambda count: range(count - 1, count),
        "the first term is": lambda _: range(1),
    }
    for tile in TILES:
        spans[f"the last partial tile of {tile} terms is"] = partial(_remainder, tile)
    for tile in _WHOLE_TILES:
        spans[f"the last {tile} terms are"] = partial(_last, tile)
    seen = set()
    for words, span_of in spans.items():
        found = tuple(map(span_of, counts))
        if (
            found in seen
            or not any(found)
            or any(len(span) >= count for span, count in zip(found, counts, strict=True))
        ):
            continue
        seen.add(found)
        if len(counts) == 1:
            yield _range_edit(site, found[0], 0)
            yield from _shorter_mean(site, found[0])
        else:
            yield site.edit(
                f"{words} missing from {site.say()} in {ELEMENTS}",
                partial(_weighted, span_of, 0),
                Odds.UNUSUAL,
                kind="terms",
            )


def _remainder(tile: int, count: int) -> range:
    return range(count - count % tile, count)


def _last(tile: int, count: int) -> range:
    return range(count - tile, count)


def _resized(old: int, new: int, node: Node) -> Node:
    shape = tuple(new if size == old else size for size in node.shape)
    params = dict(node.params)
    if node.op == "slice":
        params["spans"] = tuple(range(new) if span == range(old) else span for span in node["spans"])
    return new_node(node.op, node.args, shape, node.dtype, params, node.place)


def _cut_axis(node: Node) -> int | None:
    """The one axis of which a slice keeps just the start."""
    cut = [axis for axis, size in enumerate(node.args[0].shape) if node["spans"][axis] != range(size)]
    return cut[0] if len(cut) == 1 and node["spans"][cut[0]] == range(node.shape[cut[0]]) else None


def _with_lengths(outline: Outline, cuts: dict[Node, int], length_of: Callable[[int], int]) -> dict[Node, Change]:
    """Every later step that has an axis of a slice's length follows it."""
    changes: dict[Node, Change] = {}
    for node, axis in cuts.items():
        old = node.shape[axis]
        new = min(max(length_of(old), 1), node.args[0].shape[axis])
        following = outline.descendants([node], lambda each: old in each.shape)  # noqa: B023
        if outline.result in following:
            return {}
        changes |= dict.fromkeys(following, partial(_resized, old, new)) if new != old else {}
    return changes


def lengths(site: Site) -> Iterator[Edit]:
    if site.node.op != "slice" or site.node.is_constant:
        return
    outline = site.outline
    # Keys and values are cut to one length, perhaps by two slices.
    sizes = {node.shape[axis] for node in site.nodes if (axis := _cut_axis(node)) is not None} - {1}
    slices = ((node, _cut_axis(node)) for node in outline.nodes if node.op == "slice" and sizes)
    cuts = {node: axis for node, axis in slices if axis is not None and node.shape[axis] in sizes}
    if not cuts or not outline.is_first("lengths", *cuts):
        return
    choices: dict[str, Callable[[int], int]] = {
        "is one too long": lambda length: length + 1,
        "is one too short": lambda length: length - 1,
        "is ignored": lambda _: 2**62,
    }
    for tile in TILES[1:6]:
        choices[f"is rounded up to a multiple of {tile}"] = lambda length, tile=tile: length + -length % tile  # type: ignore[misc]
        choices[f"is rounded down to a multiple of {tile}"] = lambda length, tile=tile: length - length % tile  # type: ignore[misc]
    for words, length_of in choices.items():
        if changes := _with_lengths(outline, cuts, length_of):
            yield site.edit(f"the length {words}", changes)
