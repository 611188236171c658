"""Edits sums so that terms are missing or counted twice, and loops so that they run to another length."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from goldenctl.edits.edit import ELEMENTS, TILES, Change, Edit, FittedRange, Odds, with_number
from goldenctl.edits.idioms import MEAN, SOFTMAX, TRANSPARENT, VARYING, parts_of, varying
from goldenctl.edits.outline import Outline, Site, applies_to
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, new_node
from goldenctl.graph.patterns import Pattern
from goldenctl.tensors.dtypes import BOOL

_LEAST_TILE = 8
_MOST_HALVINGS = 3  # of the largest tile that is shorter than a sum
_WHOLE_TILES = (8, 16, 32, 64)


def _axis(node: Node) -> int:
    """Gives the axis of the first operand along which the terms lie. Of several, it is the longest."""
    if node.op == "matmul":
        return node.args[0].ndim - 1
    if node.op == "rank":
        return node.ndim - 1
    reduction = parts_of(SOFTMAX, node)["total"] if node.op == "divide" else node
    return max(reversed(reduction["axes"]), key=reduction.args[0].shape.__getitem__)


def _count(node: Node) -> int:
    return node.args[0].shape[_axis(node)]


def _marks(node: Node, inside: range) -> Node:
    """Makes the mask that is true for a range of a step's terms."""
    is_inside = np.zeros(_count(node), bool)
    is_inside[inside.start : inside.stop] = True
    return moves.reshape(constant(is_inside, BOOL), (-1, *[1] * (node.args[0].ndim - 1 - _axis(node))))


def _weighted(span_of: Callable[[int], range], weight: float, node: Node) -> Node:
    """Gives a range of a step's terms a weight, or drops them if that is 0. A softmax does so in its sum too."""
    terms = node.args[0]
    if weight:
        terms = terms if terms.dtype.is_float else steps.retyped(terms, node.dtype)
        other = with_number(terms, "multiply", weight)
    else:
        ends = (-math.inf, math.inf) if terms.dtype.is_float else (terms.dtype.min, terms.dtype.max)
        fills = {"max": ends[0], "min": ends[1], "rank": ends[not node.params.get("descending")], "prod": 1}
        other = constant(fills.get(node.op, 0), terms.dtype)
    terms = steps.where(_marks(node, span_of(_count(node))), other, terms)
    if SOFTMAX.match(node):
        return node.rebuilt([terms, steps.reduce("sum", terms, [_axis(node)], keepdims=True)])
    return node.rebuilt([terms, *node.args[1:]])


def _tile_words(span: range, count: int) -> str | None:
    """Names a range of terms as a tile, if a tiling could have cut it out."""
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
        if tile and not (span.start or weight):
            words += ", or the accumulator is overwritten after it"
        if sum(each.node.op == "matmul" for each in site.outline.sites) > 1:
            words += f" (in {site.say()})"
    is_aligned = _tile_words(span, count) or span.stop == count or not span.start
    change = partial(_weighted, lambda _: span, weight)
    return site.edit(words, change, Odds.USUAL if is_aligned else Odds.UNUSUAL, kind="terms")


def _with_terms(*ops: str) -> Pattern:
    """Matches a step of these primitives, or a softmax, that has several terms."""
    return VARYING.where(lambda node: (node.op in ops or SOFTMAX.match(node)) and _count(node) > 1)


def _terms(node: Node) -> Node:
    """Gives the terms of each element of a sum, along a further, last axis."""
    if node.op != "matmul":
        moved = moves.moveaxis(node.args[0], _axis(node), -1)
        others = [axis - (axis > _axis(node)) for axis in node.params.get("axes", ()) if axis != _axis(node)]
        return moves.reshape(steps.reduce("sum", moved, others), (*node.shape, -1)) if node.op == "sum" else moved
    a, b = (steps.retyped(arg, node.dtype) for arg in node.args)
    rows = moves.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    columns = moves.reshape(moves.moveaxis(b, -1, -2), (*b.shape[:-2], 1, b.shape[-1], b.shape[-2]))
    return steps.elementwise("multiply", rows, columns)


@applies_to(_with_terms("matmul", "sum"))
def ranges(site: Site, node: Node) -> Iterator[FittedRange]:
    if len(set(map(_count, site.nodes))) == 1:
        yield FittedRange(partial(_range_edit, site), node, _terms(node))


def _shorter_mean(site: Site, span: range) -> Iterator[Edit]:
    """Proposes that a mean which loses some terms also divides by fewer."""
    outline, count = site.outline, _count(site.node)
    later = outline.descendants(site.nodes, lambda node: node.op in TRANSPARENT or MEAN.match(node))
    if site.node.op == "sum" and any(map(MEAN.match, later)):
        edit = _range_edit(site, span, 0)

        def scaled_up(node: Node) -> Node:
            return with_number(edit.changes[site.node](node), "multiply", count / (count - len(span)))

        yield site.edit(f"{edit.words}, and from the count of the mean", scaled_up, kind="terms")


@applies_to(_with_terms("matmul", "sum", "max", "min", "prod", "rank"))
def last_terms(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes the usual missing ranges. They need no fit, so they show in a few rows, or in sums of many lengths."""
    counts = sorted(set(map(_count, site.nodes)))
    spans: dict[str, Callable[[int], range]] = {
        "the last term is": partial(_last, 1),
        "the first term is": lambda _: range(1),
    }
    for tile in TILES:
        spans[f"the last partial tile of {tile} terms is"] = partial(_remainder, tile)
    for tile in _WHOLE_TILES:
        spans[f"the last {tile} terms are"] = partial(_last, tile)
    seen = set()
    for words, span_of in spans.items():
        found = tuple(map(span_of, counts))
        leaves_nothing = any(len(span) >= count for span, count in zip(found, counts, strict=True))
        if found in seen or not any(found) or leaves_nothing:
            continue
        seen.add(found)
        if len(counts) == 1:
            yield _range_edit(site, found[0], 0)
            yield from _shorter_mean(site, found[0])
        else:
            text = f"{words} missing from {site.say()} in {ELEMENTS}"
            yield site.edit(text, partial(_weighted, span_of, 0), Odds.UNUSUAL, kind="terms")


@applies_to(_with_terms("matmul", "sum"))
def single_tiles(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes that a sum keeps just its first or its last tile. That needs no fit, so it shows even in one element."""
    count = _count(node)
    largest = 1 << (count - 1).bit_length() - 1
    for tile in (largest >> halvings for halvings in range(_MOST_HALVINGS + 1)):
        if tile >= _LEAST_TILE and all(_count(each) == count for each in site.nodes):
            yield _range_edit(site, range(tile, count), 0)
            yield _range_edit(site, range((count - 1) // tile * tile), 0)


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
    """Gives the one axis of which a slice keeps just the start, if there is one."""
    cut = [axis for axis, size in enumerate(node.args[0].shape) if node["spans"][axis] != range(size)]
    return cut[0] if len(cut) == 1 and node["spans"][cut[0]] == range(node.shape[cut[0]]) else None


def _with_lengths(outline: Outline, cuts: dict[Node, int], length_of: Callable[[int], int]) -> dict[Node, Change]:
    """Gives the changes that make slices another length. Every later step that has an axis of that length follows."""
    changes: dict[Node, Change] = {}
    for node, axis in cuts.items():
        old = node.shape[axis]
        new = min(max(length_of(old), 1), node.args[0].shape[axis])
        following = outline.descendants([node], lambda each: old in each.shape)  # noqa: B023
        if outline.result in following:
            return {}
        changes |= dict.fromkeys(following, partial(_resized, old, new)) if new != old else {}
    return changes


@applies_to(varying("slice"))
def lengths(site: Site, node: Node) -> Iterator[Edit]:
    outline = site.outline
    # Keys and values are cut to one length, perhaps by two slices.
    sizes = {each.shape[axis] for each in site.nodes if (axis := _cut_axis(each)) is not None} - {1}
    slices = ((each, _cut_axis(each)) for each in outline.nodes if each.op == "slice" and sizes)
    cuts = {each: axis for each, axis in slices if axis is not None and each.shape[axis] in sizes}
    if not cuts or not outline.is_first("lengths", *cuts):
        return
    choices: dict[str, Callable[[int], int]] = {
        "is one too long": lambda length: length + 1,
        "is one too short": lambda length: length - 1,
        "is ignored": lambda _: 2**62,
    }
    for tile in TILES[1:6]:
        choices[f"is rounded up to a multiple of {tile}"] = lambda n, tile=tile: n + -n % tile  # type: ignore[misc]
        choices[f"is rounded down to a multiple of {tile}"] = lambda n, tile=tile: n - n % tile  # type: ignore[misc]
    for words, length_of in choices.items():
        if changes := _with_lengths(outline, cuts, length_of):
            yield site.edit(f"the length {words}", changes)
