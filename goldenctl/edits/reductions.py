"""Edits reductions, scans and orders: they are of another kind, run along another axis, or take in padding."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from goldenctl.edits import idioms
from goldenctl.edits.edit import (
    TILES,
    Change,
    Edit,
    Odds,
    filled,
    flipped,
    on_operand,
    with_number,
    with_op,
    with_params,
)
from goldenctl.edits.idioms import TRANSPARENT, is_elementwise, parts_of, seen_through, term_count, varying
from goldenctl.edits.outline import Outline, Site, applies_to, spot_of
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, ancestors, substituted
from goldenctl.graph.patterns import ANY, behind, step

_CONFUSED = {"sum": ("max",), "max": ("min", "sum"), "min": ("max",), "prod": ("sum",)}
_NAMES = {"sum": "sum", "max": "maximum", "min": "minimum", "prod": "product"}
_SUM_OF_SQUARES = step("sum", seen_through(step("multiply", ANY.named("x"), ANY.named("x")).named("square")))
_NORM = step("sqrt", seen_through(_SUM_OF_SQUARES.named("total")))
_CENTRED = seen_through(step("subtract", ANY.named("x")).where(lambda node: node.args[0].size > node.args[1].size))


def _averaged(total: Node) -> Node:
    return with_number(total, "divide", term_count(total))


def _over(axes: tuple[int, ...], node: Node, keeps_shape: bool = False) -> Node:
    """Takes a reduction along other axes."""
    other = steps.reduce(node.op, node.args[0], axes, keepdims=True)
    return moves.reshape(other, node.shape) if keeps_shape else other


def _rebuilt_for_new_axes(was_mean: bool, count: int, node: Node) -> Node:
    """Rebuilds a step that follows a reduction whose axes have changed. A mean divides by the new count."""
    if node.op in ("reshape", "broadcast"):
        return node.args[0]
    args = [node.args[0], constant(count, node.dtype)] if was_mean else node.args
    return steps.elementwise(node.op, *args, dtype=node.dtype, **node.params)


def _along(outline: Outline, nodes: Sequence[Node], axes: tuple[int, ...]) -> dict[Node, Change]:
    """Gives the changes that make reductions run along other axes, and the steps after them follow."""
    changes: dict[Node, Change] = {}
    for reduction in nodes:

        def is_small(node: Node, size: int = reduction.size) -> bool:
            return node.size == size and (is_elementwise(node) or node.op in ("reshape", "retype"))

        later = outline.descendants([reduction], is_small)[1:]
        count = math.prod(reduction.args[0].shape[axis] for axis in axes)
        changes |= {node: partial(_rebuilt_for_new_axes, bool(idioms.MEAN.match(node)), count) for node in later}
        changes[reduction] = partial(_over, axes)
    return changes


def _other_axes(site: Site) -> Iterator[Edit]:
    """Proposes other axes. The maximum and the sum of one softmax share theirs, so they also change together."""
    node, outline = site.node, site.outline
    shape, own = node.args[0].shape, node["axes"]
    alike = [each for each in outline.nodes if each.op in _NAMES and spot_of(each) == spot_of(node)]
    alike = [each for each in alike if each["axes"] == own and (node.place or each.args[0].shape == shape)]
    long = tuple(axis for axis, size in enumerate(shape) if size > 1)
    choices = {(axis,): f"along axis {axis}" for axis in long} | {long: "over the whole tensor"}
    choices.pop(own, None)
    for group in (site.nodes, alike):
        readers = (reader for each in group for reader in outline.readers[each])
        is_of_softmax = len(group) > 1 and any(map(idioms.SOFTMAX.match, readers))
        for axes, words in choices.items() if outline.is_first("axes", *group) else ():
            text = f"the {'softmax' if is_of_softmax else _NAMES[node.op]} is taken {words}"
            yield site.edit(text, _along(outline, group, axes))
            if _over(axes, node).size == node.size:
                yield site.edit(text, dict.fromkeys(group, partial(_over, axes, keeps_shape=True)))


@applies_to(varying(_NAMES))
def reductions(site: Site, node: Node) -> Iterator[Edit]:
    name, terms = _NAMES[node.op], site.say(node.args[0])
    for op in _CONFUSED[node.op]:
        yield site.edit(f"it takes the {_NAMES[op]} of {terms}, not the {name}", with_op(op))
    if node.dtype.is_float and node.op != "prod":
        yield site.edit(f"it takes the mean of {terms}, not the {name}", lambda n: _averaged(with_op("sum")(n)))
    yield site.edit(f"the {name} of {terms} is skipped", _along(site.outline, site.nodes, ()), Odds.UNUSUAL)
    yield from _other_axes(site)


def _l1_norm(root: Node) -> Node:
    norm = parts_of(_NORM, root)
    return substituted(root.args[0], norm["total"], norm["total"].rebuilt([norm["x"].then("absolute")]))


def _squaring(change: Change, total: Node) -> Node:
    """Makes a sum of the squares of x into one of the squares of `change(x)`."""
    found = parts_of(_SUM_OF_SQUARES, total)
    x = change(found["x"])
    return total.rebuilt([found["square"].rebuilt([x, x])])


def _centred(axes: Sequence[int], x: Node) -> Node:
    return x.then("subtract", _averaged(steps.reduce("sum", x, axes, keepdims=True)))


@applies_to(_NORM | step("sum"))
def norms(site: Site, node: Node, **_: Node) -> Iterator[Edit]:
    if node.op == "sqrt":
        yield site.edit("the norm is the sum of magnitudes, not the root of the sum of squares", _l1_norm)
        return
    squares = _SUM_OF_SQUARES.match(node)
    if squares and _CENTRED.match(squares["x"]):
        change = partial(_squaring, lambda x: parts_of(_CENTRED, x)["x"])
        yield site.edit("the squares are summed before the mean is subtracted", change, Odds.UNUSUAL)
    elif squares:
        words = "the mean is subtracted before the squares are summed, as in a variance"
        yield site.edit(words, lambda n: _squaring(partial(_centred, n["axes"]), n), Odds.UNUSUAL)
    means = site.outline.descendants([node], lambda each: each.op in TRANSPARENT or idioms.MEAN.match(each))
    if any(reader.op == "subtract" for each in means[1:] for reader in site.outline.readers[each]):
        yield site.edit(f"the mean of {site.say(node.args[0])} is not subtracted", filled(0))


@applies_to(varying(("max", "min")))
def padding(site: Site, node: Node) -> Iterator[Edit]:
    name = _NAMES[node.op]
    yield site.edit(f"a zero joins the {name}, from padding or as its first value", lambda n: with_number(n, name, 0))


def _with_padded_squares(count: int, total: Node) -> Node:
    """Adds to a sum of centred squares those of `count` zeros."""
    centred = behind(parts_of(_SUM_OF_SQUARES, total)["x"], TRANSPARENT)
    mean = moves.reshape(steps.retyped(behind(centred.args[1], ("broadcast",)), total.dtype), total.shape)
    return total.then("add", with_number(mean.then("multiply", mean), "multiply", count))


@applies_to(_SUM_OF_SQUARES)
def padded_variances(site: Site, node: Node, x: Node, **_: Node) -> Iterator[Edit]:
    """Proposes that the zeros which fill a tile are centred too, and so are no longer zeros."""
    count = term_count(node)
    widths = {count + -count % tile for tile in (*TILES, 1 << (count - 1).bit_length())} - {count}
    for width in sorted(widths) if _CENTRED.match(x) else ():
        words = f"the zeros that pad {count} terms to {width} join the variance, once the mean is subtracted from them"
        yield site.edit(words, partial(_with_padded_squares, width - count))


def _from_the_end(node: Node) -> Node:
    last = [node.ndim - 1]
    return flipped(node.rebuilt([flipped(node.args[0], last)]), last)


def _scanning(axis: int, node: Node) -> Node:
    return steps.scan(node.op, node.args[0], axis)


def _exclusive(node: Node) -> Node:
    start = constant(node.op == "cumprod", node.dtype)
    widths = [(0, 0)] * (node.ndim - 1) + [(1, 0)]
    return moves.part(moves.padded(node, widths, start), moves.everything(node.shape))


def in_tiles(tile: int, x: Node, fill: float = 0) -> Node:
    """Reshapes the last axis to [tiles, tile], with padding at its end."""
    widths = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % tile)]
    return moves.reshape(moves.padded(x, widths, constant(fill, x.dtype)), (*x.shape[:-1], -1, tile))


def from_tiles(tiles: Node, shape: tuple[int, ...]) -> Node:
    return moves.part(moves.reshape(tiles, (*shape[:-1], -1)), moves.everything(shape))


def _restarting(tile: int, node: Node) -> Node:
    return from_tiles(steps.scan(node.op, in_tiles(tile, node.args[0]), -1), node.shape)


@applies_to(varying(("cumsum", "cumprod", "cummax", "cummin")))
def scans(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes the bugs of a scan: skipped, doubled, exclusive, reversed, of another kind or axis, or a lost carry."""
    yield site.edit("the scan is skipped", lambda n: n.args[0])
    yield site.edit("the scan is done twice", lambda n: n.rebuilt([n]))
    exclusive = "the scan leaves out each element's own term"
    yield site.edit(exclusive, _exclusive)
    if node.op == "cumsum":  # The same values, with the rounding of the inclusive sums in them.
        yield site.edit(exclusive, lambda n: n.then("subtract", n.args[0]))
    yield site.edit("the scan runs from the end", _from_the_end)
    for op in ("cumsum", "cumprod", "cummax"):
        if op != node.op:
            yield site.edit(f"the scan is `{op}`, not `{node.op}`", with_op(op), Odds.UNUSUAL)
    for axis in range(node.ndim - 1):
        yield site.edit("the scan runs along another axis", partial(_scanning, axis))
    for tile in (tile for tile in TILES if tile < node.shape[-1]):
        yield site.edit(f"the scan starts afresh every {tile} elements: the carry is lost", partial(_restarting, tile))


def recurrences(site: Site) -> Iterator[Edit]:
    """Proposes that a loop which runs in chunks starts each from a state of zeros."""
    nodes = site.nodes
    if len(nodes) <= TILES[0] or not is_elementwise(site.node):
        return
    for place, state in enumerate(nodes[2].args):
        if nodes[1] not in ancestors([state], lambda node: node.args if node.number > nodes[1].number else ()):
            continue
        for tile, first in itertools.product((4, *TILES), (0, 1)):  # The first pass may have a site of its own.
            if starts := nodes[tile - first :: tile]:
                words = f"{site.say(state)} starts from zero again every {tile} passes: the state is not carried on"
                yield site.edit(words, dict.fromkeys(starts, on_operand(place, filled(0))))


@applies_to(step("rank"))
def orders(site: Site, node: Node) -> Iterator[Edit]:
    ranks, first = node["ranks"], "smallest" if node["descending"] else "largest"
    yield site.edit(f"it picks the {first} values", with_params(descending=not node["descending"]))
    if len(ranks) > 1:
        yield site.edit("the chosen ones come in reverse order", with_params(ranks=ranks[::-1]))
    if ranks.stop < node.args[0].shape[-1] and ranks.step == 1:
        yield site.edit("the best one is passed over", with_params(ranks=range(ranks.start + 1, ranks.stop + 1)))
