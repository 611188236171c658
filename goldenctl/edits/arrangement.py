"""Edits transposes, reshapes, joins, slices and indices, so that they move elements to the wrong places."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from goldenctl.edits.edit import Change, Edit, Odds, on_operand, regrouped, with_number, with_params
from goldenctl.edits.idioms import varying
from goldenctl.edits.outline import Site, applies_to
from goldenctl.graph import indexing, moves
from goldenctl.graph.leaves import constant, iota
from goldenctl.graph.node import Node
from goldenctl.model.rules.data_movement import axis_groups
from goldenctl.tensors.dtypes import INT64

_MOST_AXES = 4
_PADDINGS = {"edge": "repeats the edge", "reflect": "mirrors the array", "wrap": "wraps around"}


def _in_order(order: list[int], node: Node) -> Node:
    return moves.reshape(moves.transpose(node.args[0], order), node.shape)


def _other_orders(node: Node) -> Iterator[list[int]]:
    """Yields the other orders of a transpose's long axes, or none if it moves only axes of size 1."""
    own = list(node["order"])
    places = [place for place, size in enumerate(node.shape) if size > 1]
    long = [own[place] for place in places]
    for axes in itertools.permutations(long) if long != sorted(long) and len(long) <= _MOST_AXES else ():
        if list(axes) != long:
            moved = dict(zip(places, axes, strict=True))
            yield [moved.get(place, axis) for place, axis in enumerate(own)]


def _neighbouring(shape: tuple[int, ...], group: slice) -> Iterator[tuple[int, int, int]]:
    """Yields the sizes of two long axes that follow each other in a group, and the count of elements after them."""
    long = [axis for axis in range(len(shape))[group] if shape[axis] > 1]
    for first, second in itertools.pairwise(long):
        yield shape[first], shape[second], math.prod(shape[second + 1 :])


def _the_other_way(first: int, second: int) -> str:
    if first == second:
        return f"with its two axes of {first} exchanged"
    return f"as {second} x {first}, not as {first} x {second}"


@applies_to(varying(("transpose", "reshape")))
def axes(site: Site, node: Node) -> Iterator[Edit]:
    old = node.args[0].shape
    if node.op == "transpose":
        for order in _other_orders(node):
            long = [axis for axis in order if old[axis] > 1]
            sizes = " x ".join(str(old[axis]) for axis in long)
            how = "reshaped, and not transposed" if long == sorted(long) else f"transposed another way, to {sizes}"
            yield site.edit(f"{site.say()} is {how}", partial(_in_order, order), Odds(long != sorted(long)))
        return
    for was, now in axis_groups(old, node.shape):
        for first, second, inner in _neighbouring(node.shape, now):
            words = f"{site.say()} is split {_the_other_way(first, second)}"
            yield site.edit(words, partial(regrouped, second, first, inner), Odds.UNUSUAL)
        for first, second, inner in _neighbouring(old, was):
            words = f"{site.say()} is joined {_the_other_way(first, second)}"
            yield site.edit(words, partial(regrouped, first, second, inner), Odds.UNUSUAL)


def _in_reverse(join: Node) -> Node:
    return join.rebuilt([join.args[0], *join.args[:0:-1]])


def _padded_by(mode: Any, node: Node) -> Node:
    (spans,), x = node["places"], node.args[1]
    for axis, span in enumerate(spans):
        if len(span) < node.shape[axis]:
            places = np.pad(np.arange(len(span)), (span.start, node.shape[axis] - span.stop), mode)
            x = indexing.take(x, constant(places, INT64), axis)
    return x


def _at_end(is_last: bool, node: Node) -> Node:
    sizes = zip(node.shape, node.args[1].shape, strict=True)
    spans = tuple(range(size)[-own:] if is_last else range(own) for size, own in sizes)
    return moves.patched(node.args[0], spans, node.args[1])


def _moved_by(shift: int, node: Node) -> Node:
    """Moves the data within its padding, along each axis that has the room."""
    (spans,) = node["places"]
    moved = (range(span.start + shift, span.stop + shift, span.step) for span in spans)
    pairs = zip(moved, spans, node.shape, strict=True)
    fitting = tuple(new if new.start >= 0 and new[-1] < size else old for new, old, size in pairs)
    return moves.patched(node.args[0], fitting, node.args[1])


@applies_to(varying("patch"))
def pieces(site: Site, node: Node) -> Iterator[Edit]:
    if len(node.args) == 3 and node.args[1].shape == node.args[2].shape:
        yield site.edit(f"the two pieces of {site.say()} are joined in the other order", _in_reverse)
    elif len(node.args) > 3 and len({arg.shape for arg in node.args[1:]}) == 1:
        yield site.edit("the pieces are joined from the last to the first", _in_reverse)
    elif len(node.args) == 2 and node.args[0].is_constant:
        for mode, words in _PADDINGS.items():
            yield site.edit(f"the padding {words}", partial(_padded_by, mode))
        for is_last, side in ((False, "after"), (True, "before")):
            yield site.edit(f"all the padding comes {side} the data", partial(_at_end, is_last))
        for shift, more in ((1, "more"), (-1, "less")):
            yield site.edit(f"there is one place {more} of padding before the data", partial(_moved_by, shift))


def _from_the_start(axis: int, node: Node) -> Node:
    spans = list(node["spans"])
    spans[axis] = range(0, len(spans[axis]) * abs(spans[axis].step), abs(spans[axis].step))
    return node.rebuilt(node.args, spans=tuple(spans))


@applies_to(varying("slice"))
def slices(site: Site, node: Node) -> Iterator[Edit]:
    for axis in (axis for axis, size in enumerate(node.args[0].shape) if size != node.shape[axis]):
        for by, words in ((-1, "one place too late"), (1, "one place too early")):
            change = on_operand(0, partial(moves.rolled, shift=by, axis=axis))
            yield site.edit(f"the slice of {site.say()} starts {words}", change)
        if any(each["spans"][axis].start for each in site.nodes):
            words = f"{site.say(node.args[0])} is always read from index 0 along axis {axis}"
            yield site.edit(words, partial(_from_the_start, axis))


def _moved_index(by: int, index: Node) -> Node:
    return with_number(with_number(index, "add", by), "integer_remainder", index["size"])


def _counting(axis: int, index: Node) -> Node:
    """Replaces indices by 0, 1, 2 and so on along an axis."""
    places = moves.reshape(iota(index.shape[axis]), [-1 if each == axis else 1 for each in range(index.ndim)])
    return index.rebuilt([moves.broadcast(places, index.shape)])


@applies_to(varying(("gather", "scatter")))
def indices(site: Site, node: Node) -> Iterator[Edit]:
    changes: dict[str, Change] = {
        "one too high": partial(_moved_index, 1),
        "one too low": partial(_moved_index, -1),
        "ignored, so that the items are taken in order": partial(_counting, node["axis"]),
    }
    for words, change in changes.items():
        yield site.edit(f"the indices into {site.say(node.args[0])} are {words}", on_operand(1, change))
    if node.op == "scatter" and node["combine"] in ("set", "sum"):
        is_sum = node["combine"] == "sum"
        words = "each update replaces what is there" if is_sum else "each update is added to what is there"
        yield site.edit(words, with_params(combine="set" if is_sum else "sum"))
