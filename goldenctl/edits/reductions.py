"""Reductions, scans and orders: of another kind, along another axis, or with padding among their terms."""

import itertools
from collections.abc import Iterator
from functools import partial

from goldenctl.edits.edit import Change, Edit, Odds, filled, on_operand, with_op, with_params
from goldenctl.edits.outline import Outline, Site, spot_of
from goldenctl.edits.words import UNSPOKEN, is_mean, is_softmax
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, ancestors, substituted
from goldenctl.graph.patterns import SQUARE, behind
from goldenctl.model.rules import PRIMITIVES

_CONFUSED = {"sum": ("max",), "max": ("min", "sum"), "min": ("max",), "prod": ("sum",)}
_NAMES = {"sum": "sum", "max": "maximum", "min": "minimum", "prod": "product"}
TILES = (8, 16, 32, 64, 128, 256, 512, 1024)


def _averaged(total: Node) -> Node:
    return total.then("divide", constant(total.args[0].size // total.size, total.dtype))


def _over(axes: tuple[int, ...], node: Node) -> Node:
    return steps.reduce(node.op, node.args[0], axes, keepdims=True)


def _in_its_place(axes: tuple[int, ...], node: Node) -> Node:
    return moves.reshape(_over(axes, node), node.shape)


def _refitted(was_mean: bool, count: int, node: Node) -> Node:
    """A step between a reduction and the place where it is spread out again, on operands of another shape."""
    if node.op in ("reshape", "broadcast"):
        return node.args[0]
    args = [node.args[0], constant(count, node.dtype)] if was_mean else node.args
    return steps.elementwise(node.op, *args, dtype=node.dtype, **node.params)


def _along(outline: Outline, folds: list[Node], axes: tuple[int, ...]) -> dict[Node, Change]:
    changes: dict[Node, Change] = {}
    for fold in folds:

        def is_small(node: Node, fold: Node = fold) -> bool:
            return node.size == fold.size and (PRIMITIVES[node.op].kind == "map" or node.op in ("reshape", "retype"))

        other = _over(axes, fold)
        chain = outline.descendants([fold], is_small)
        count = fold.args[0].size // other.size
        changes |= {node: partial(_refitted, is_mean(node), count) for node in chain[1:]}
        changes[fold] = partial(_over, axes)
    return changes


def _other_axes(site: Site) -> Iterator[Edit]:
    """The maximum and the sum of one softmax go along the same axis, so they change together."""
    node, outline = site.node, site.outline
    shape, own = node.args[0].shape, node["axes"]
    alike = [
        each for each in outline.nodes if each.op in _NAMES and each["axes"] == own and spot_of(each) == spot_of(node)
    ]
    groups = [list(site.nodes), [each for each in alike if node.place or each.args[0].shape == shape]]
    long = tuple(axis for axis, size in enumerate(shape) if size > 1)
    choices = {(axis,): f"along axis {axis}" for axis in long} | {long: "over the whole tensor"}
    for folds in groups:
        for axes, words in choices.items() if outline.is_first("axes", *folds) else ():
            is_of_softmax = any(is_softmax(reader) for fold in folds for reader in outline.readers[fold])
            text = f"the {'softmax' if is_of_softmax and len(folds) > 1 else _NAMES[node.op]} is taken {words}"
            if axes != own:
                yield site.edit(text, _along(outline, folds, axes))
            if axes != own and _over(axes, node).size == node.size:
                yield site.edit(text, dict.fromkeys(folds, partial(_in_its_place, axes)))


def reductions(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.op not in _NAMES or node.is_constant:
        return
    name, terms = _NAMES[node.op], site.say(node.args[0])
    for op in _CONFUSED[node.op]:
        yield site.edit(f"it takes the {_NAMES[op]} of {terms}, not the {name}", with_op(op))
    if node.dtype.is_float and node.op != "prod":
        yield site.edit(f"it takes the mean of {terms}, not the {name}", lambda n: _averaged(with_op("sum")(n)))
    skipped = _along(site.outline, list(site.nodes), ())
    yield site.edit(f"the {name} of {terms} is skipped", skipped, Odds.UNUSUAL)
    yield from _other_axes(site)


def _l1_norm(root: Node) -> Node:
    total = behind(root.args[0], UNSPOKEN)
    magnitudes = behind(total.args[0], UNSPOKEN).args[0].then("absolute")
    return substituted(root.args[0], total, total.rebuilt([magnitudes]))


def _centred(total: Node) -> Node:
    """The sum of the squares of x, once x has lost its mean."""
    square = behind(total.args[0], UNSPOKEN)
    x = square.args[0]
    centred = x.then("subtract", _averaged(steps.reduce("sum", x, total["axes"], keepdims=True)))
    return total.rebuilt([square.rebuilt([centred, centred])])


def _uncentred(total: Node) -> Node:
    square = behind(total.args[0], UNSPOKEN)
    x = behind(square.args[0], UNSPOKEN).args[0]
    return total.rebuilt([square.rebuilt([x, x])])


def _sums_centred_squares(total: Node) -> bool:
    centred = behind(behind(total.args[0], UNSPOKEN).args[0], UNSPOKEN)
    return centred.op == "subtract" and centred.args[0].size > centred.args[1].size


def _sums_squares(node: Node) -> bool:
    return node.op == "sum" and bool(SQUARE.match(behind(node.args[0], UNSPOKEN)))


def norms(site: Site) -> Iterator[Edit]:
    node, outline = site.node, site.outline
    if node.op == "sqrt" and _sums_squares(behind(node.args[0], UNSPOKEN)):
        yield site.edit("the norm is the sum of magnitudes, not the root of the sum of squares", _l1_norm)
    if _sums_squares(node) and _sums_centred_squares(node):
        yield site.edit("the squares are summed before the mean is subtracted", _uncentred, Odds.UNUSUAL)
    elif _sums_squares(node):
        yield site.edit(
            "the mean is subtracted before the squares are summed, as in a variance", _centred, Odds.UNUSUAL
        )
    means = outline.descendants([node], lambda each: each.op in UNSPOKEN or is_mean(each)) if node.op == "sum" else []
    if any(reader.op == "subtract" for each in means[1:] for reader in outline.readers[each]):
        yield site.edit(f"the mean of {site.say(node.args[0])} is not subtracted", filled(0))


def padding(site: Site) -> Iterator[Edit]:
    if site.node.op in ("max", "min") and not site.node.is_constant:
        name = _NAMES[site.node.op]
        words = f"a zero joins the {name}, from padding or as its first value"
        yield site.edit(words, lambda n: n.then(name, constant(0, n.dtype)))


def _flipped(x: Node) -> Node:
    return moves.part(x, moves.along(x.shape, x.ndim - 1, range(x.shape[-1])[::-1]))


def _exclusive(node: Node) -> Node:
    start = constant(node.op == "cumprod", node.dtype)
    widths = [(0, 0)] * (node.ndim - 1) + [(1, 0)]
    return moves.part(moves.padded(node, widths, start), moves.everything(node.shape))


def in_tiles(tile: int, x: Node, fill: float = 0) -> Node:
    """The last axis as [tiles, tile], padded at its end."""
    widths = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % tile)]
    return moves.reshape(moves.padded(x, widths, constant(fill, x.dtype)), (*x.shape[:-1], -1, tile))


def from_tiles(tiles: Node, shape: tuple[int, ...]) -> Node:
    return moves.part(moves.reshape(tiles, (*shape[:-1], -1)), moves.everything(shape))


def _restarting(tile: int, node: Node) -> Node:
    return from_tiles(steps.scan(node.op, in_tiles(tile, node.args[0]), -1), node.shape)


def scans(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.op not in ("cumsum", "cumprod", "cummax", "cummin") or node.is_constant:
        return
    yield site.edit("the scan is skipped", lambda n: n.args[0])
    yield site.edit("the scan is done twice", lambda n: n.rebuilt([n]))
    exclusive = "the scan leaves out each element's own term"
    yield site.edit(exclusive, _exclusive)
    if node.op == "cumsum":  # The same values, with the rounding of the inclusive sums in them.
        yield site.edit(exclusive, lambda n: n.then("subtract", n.args[0]))
    yield site.edit("the scan runs from the end", lambda n: _flipped(n.rebuilt([_flipped(n.args[0])])))
    for op in ("cumsum", "cumprod", "cummax"):
        if op != node.op:
            yield site.edit(f"the scan is `{op}`, not `{node.op}`", with_op(op), Odds.UNUSUAL)
    for axis in range(node.ndim - 1):
        yield site.edit("the scan runs along another axis", lambda n, axis=axis: steps.scan(n.op, n.args[0], axis))  # type: ignore[misc]
    for tile in (tile for tile in TILES if tile < node.shape[-1]):
        yield site.edit(f"the scan starts afresh every {tile} elements: the carry is lost", partial(_restarting, tile))


def recurrences(site: Site) -> Iterator[Edit]:
    """A loop that is worked out in chunks may start each from a state of zeros."""
    nodes = site.nodes
    if len(nodes) <= TILES[0] or PRIMITIVES[site.node.op].kind != "map":
        return
    for place, state in enumerate(nodes[2].args):
        if nodes[1] not in ancestors([state], lambda node: node.args if node.number > nodes[1].number else ()):
            continue
        for tile, first in itertools.product((4, *TILES), (0, 1)):  # The first pass may have a site of its own.
            if starts := nodes[tile - first :: tile]:
                words = f"{site.say(state)} starts from zero again every {tile} passes: the state is not carried on"
                yield site.edit(words, dict.fromkeys(starts, on_operand(place, filled(0))))


def orders(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.op != "rank":
        return
    ranks, first = node["ranks"], "smallest" if node["descending"] else "largest"
    yield site.edit(f"it picks the {first} values", with_params(descending=not node["descending"]))
    if len(ranks) > 1:
        yield site.edit("the chosen ones come in reverse order", with_params(ranks=ranks[::-1]))
    if ranks.stop < node.args[0].shape[-1] and ranks.step == 1:
        yield site.edit("the best one is passed over", with_params(ranks=range(ranks.start + 1, ranks.stop + 1)))
