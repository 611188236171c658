"""Puts NaN in the elements that a formula never reads, such as pages past a length, so that no kernel can use them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from goldenctl.engine.execute import Wanted, run
from goldenctl.graph import moves
from goldenctl.graph.indexing import fixed_places, take
from goldenctl.graph.leaves import constant, iota
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.graph.tags import moved_tags
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.model.rules.traits import CASTS
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box, runs
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import INT64, Array
from goldenctl.tensors.views import View

_MOST_ELEMENTS = 1 << 28  # One byte is held for each.
_SAME_PLACES = CASTS | {"cast"}
_ORDERS = ("less", "less_equal", "greater", "greater_equal")


def _takes_all(gather: Node) -> bool:
    """Says whether a gather reads every element of its operand, as the windows of most convolutions do."""
    places, size = fixed_places(gather), gather.args[0].shape[gather["axis"]]
    return places is not None and len(np.unique(places % size)) == size


def _is_past_a_length(node: Node, places: Mapping[Node, Node]) -> bool:
    """Says whether a `where` drops elements by integer inputs. A kernel may apply any other mask by arithmetic."""
    if node.op != "where" or sum(arg in places for arg in node.args[1:]) != 1:
        return False
    inputs = [each for each in ancestors(node.args[:1]) if each.op == "input"]
    is_compared = behind(node.args[0], (*VIEWS, "logical_not", "invert")).op in _ORDERS
    return is_compared and bool(inputs) and all(each.dtype.kind == "int" for each in inputs)


def _places_read(results: Sequence[Node], x: Node) -> list[Node] | None:
    """Gives the flat places of each part of `x` that a step computes with, or None if they are surely all of it.

    An element that does not come from `x` has the place `x.size`.
    """
    nodes = ancestors(results)
    places = {x: moves.reshape(iota(x.size, is_lazy=True), x.shape)}
    ends: dict[Node, None] = {}
    for node in nodes:
        is_moved = bool(node.args) and node.args[0] in places and node.op in (*VIEWS, "gather", *_SAME_PLACES)
        if is_moved and node.op == "gather" and any(each.dtype.is_float for each in ancestors(node.args[1:])):
            return None  # A right kernel may choose otherwise in a near tie.
        if is_moved or _is_past_a_length(node, places):
            places[node] = moved_tags(node, places, INT64, x.size) or places[node.args[0]]
        else:
            ends |= dict.fromkeys(arg for arg in node.args if arg in places)
    ends |= dict.fromkeys(node for node in results if node in places)
    picking = [
        node for node in places if node.op in ("slice", "where") or (node.op == "gather" and not _takes_all(node))
    ]
    is_whole = any(set(picking).isdisjoint(ancestors([end])) for end in ends)
    are_parts = all(node.op == "slice" for node in picking) and len({node.args[0] for node in picking}) == 1
    if is_whole or (are_parts and sum(node.size for node in picking) == x.size):
        return None
    return [_as_a_set(places[end]) for end in ends]


def _as_a_set(places: Node) -> Node:
    """Gives the same places with fewer repeats, in any order. The windows of a convolution repeat each many times."""
    places = behind(places, ("broadcast", "reshape", "transpose"))
    if places.op != "gather" or (picked := fixed_places(places)) is None:
        return places
    return take(places.args[0], constant(np.unique(picked), INT64), places["axis"])


def _unread(parts: Sequence[Node], size: int, crew: Crew) -> Array:
    is_unread = np.ones(size + 1, bool)

    def mark(_: Box, places: Estimate) -> None:
        is_unread[places.value.ravel()] = False

    run([Wanted.one(part, mark) for part in parts], Machine(), crew)
    return is_unread[:size]


def poison(results: Sequence[Node], x: Node, view: View, crew: Crew) -> None:
    if view.dtype.nan is None or not 0 < x.size <= _MOST_ELEMENTS:
        return
    if not (parts := _places_read(results, x)):
        return
    is_unread, code = _unread(parts, x.size, crew).reshape(x.shape), encode(np.array(math.nan), view.dtype)

    def write(box: Box) -> None:
        if is_unread[box].any():
            view.write(box, np.where(is_unread[box], code, view.read(box)))

    crew.map(write, runs(x.shape))
