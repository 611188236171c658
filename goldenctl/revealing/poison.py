"""NaN in the elements that a formula never reads, such as the pages past a length, so that a kernel cannot use them."""

import math
from collections.abc import Sequence

import numpy as np

from goldenctl.evaluation.patterns import VIEWS, behind
from goldenctl.evaluation.run import Wanted, run
from goldenctl.graph import moves
from goldenctl.graph.leaves import iota
from goldenctl.graph.node import Node, ancestors, make
from goldenctl.parallel import Crew
from goldenctl.rules.estimate import Estimate, Machine
from goldenctl.tensors.boxes import Box, runs
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import INT64, Array
from goldenctl.tensors.views import View

_MOST_ELEMENTS = 1 << 28  # One byte is held for each.
_SAME_PLACES = ("retype", "narrow", "cast", "may_round")


def _takes_all(gather: Node) -> bool:
    """As the windows of most convolutions do."""
    index, size = behind(gather.args[1], ("index", "reshape")), gather.args[0].shape[gather["axis"]]
    is_for_every_line = gather.args[1].size == gather.shape[gather["axis"]]
    return is_for_every_line and index.op == "constant" and len(np.unique(index["data"].values % size)) == size


def _places_read(results: Sequence[Node], x: Node) -> list[Node] | None:
    """For each part of `x` that a step computes with, its flat places. None if they are surely all of it."""
    nodes = ancestors(results)
    places = {x: moves.reshape(iota(x.size, is_lazy=True), x.shape)}
    ends: dict[Node, None] = {}
    for node in nodes:
        is_moved = bool(node.args) and node.args[0] in places and node.op in (*VIEWS, "gather", *_SAME_PLACES)
        if is_moved and node.op == "gather" and any(each.dtype.is_float for each in ancestors(node.args[1:])):
            return None  # A right kernel may choose otherwise in a near tie.
        if is_moved:
            args = places[node.args[0]], *node.args[1:]
            places[node] = args[0] if node.op in _SAME_PLACES else make(node.op, args, node.shape, INT64, **node.params)
        else:
            ends |= dict.fromkeys(arg for arg in node.args if arg in places)
    ends |= dict.fromkeys(node for node in results if node in places)
    picking = [node for node in places if node.op == "slice" or (node.op == "gather" and not _takes_all(node))]
    is_whole = any(set(picking).isdisjoint(ancestors([end])) for end in ends)
    are_parts = all(node.op == "slice" for node in picking) and len({node.args[0] for node in picking}) == 1
    if is_whole or (are_parts and sum(node.size for node in picking) == x.size):
        return None
    return [places[end] for end in ends]


def _unread(parts: Sequence[Node], size: int, crew: Crew) -> Array:
    is_unread = np.ones(size, bool)

    def mark(_: Box, found: list[Estimate], __: object) -> None:
        is_unread[found[0].value.ravel()] = False

    run([Wanted([part], mark) for part in parts], Machine(), crew)
    return is_unread


def poison(results: Sequence[Node], x: Node, view: View, crew: Crew) -> None:
    if view.dtype.nan is None or not 0 < x.size <= _MOST_ELEMENTS:
        return
    parts = _places_read(results, x)
    if not parts:
        return
    is_unread, code = _unread(parts, x.size, crew).reshape(x.shape), encode(np.array(math.nan), view.dtype)

    def write(box: Box) -> None:
        if is_unread[box].any():
            view.write(box, np.where(is_unread[box], code, view.read(box)))

    crew.map(write, runs(x.shape))
