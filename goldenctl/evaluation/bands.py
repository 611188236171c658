"""Skipping the keys that a mask hides from a whole block of queries, as the kernels of attention do.

Weights that are surely zero under a mask meet values in a matmul. That product is cut into blocks of rows, and each
block takes only the range of keys that some row of it sees, all the way back through the softmax to the scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goldenctl.evaluation.patterns import behind
from goldenctl.evaluation.run import Wanted, run
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node, ancestors, new_node, remade
from goldenctl.parallel import Crew
from goldenctl.rules import PRIMITIVES
from goldenctl.rules.estimate import Machine
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.dtypes import BOOL

FEWEST_ROWS = 512
_ROWS = 256  # of a block: enough for a matmul to run at full speed
_WORTH_CUTTING = 0.8  # of the weights may be left
_SAME_VALUES = ("may_round", "may_round_exact", "retype", "narrow", "unjudged", "certain", "stage")
_NEUTRAL = {"max": -math.inf, "sum": 0, "min": True}


@dataclass(frozen=True)
class _Hidden:
    """An array holds `fill` wherever the `where` step `mask` has put its own constant."""

    mask: Node
    fill: float


def _constant(node: Node) -> float | None:
    return scalar_of(behind(node, ("may_round_exact", "broadcast")))


def _keeps_matrices(node: Node) -> bool:
    return node.op in ("reshape", "broadcast") and node.shape[-2:] == node.args[0].shape[-2:] and node.ndim > 1


def _is_per_row(node: Node) -> bool:
    return node.shape[-1:] in ((), (1,))


def _hidden_in(node: Node, known: dict[Node, _Hidden]) -> _Hidden | None:
    first = known.get(node.args[0]) if node.args else None
    if node.op == "where":
        condition, *branches = node.args
        inner = next(filter(None, map(known.get, branches)), None)
        if inner and all(known.get(each) == inner or _constant(each) == inner.fill for each in branches):
            return inner
        is_certain = all(each.is_constant or not each.dtype.is_float for each in ancestors([condition]))
        is_mask = is_certain and condition.ndim > 1 and condition.shape[-2:] == node.shape[-2:]
        return _Hidden(node, -math.inf) if is_mask and [*map(_constant, branches)].count(-math.inf) == 1 else None
    if first is None or node.op in _SAME_VALUES or _keeps_matrices(node):
        return first
    if first.fill == -math.inf and node.op in ("exp", "exp2"):
        return _Hidden(first.mask, 0)
    if first.fill == -math.inf and node.op == "equal" and _constant(node.args[1]) == -math.inf:
        return _Hidden(first.mask, True)
    if node.op in ("multiply", "divide") and _is_per_row(node.args[1]):
        return first if first.fill == 0 or (_constant(node.args[1]) or 0) > 0 else None
    return first if first.fill == -math.inf and node.op == "subtract" and _is_per_row(node.args[1]) else None


def _of_block(node: Node, args: tuple[Node, ...], shape: Shape) -> Node:
    """The mark keeps the planner from storing every block's product, as it would one small product."""
    return new_node(node.op, args, shape, node.dtype, node.params | {"is_block": True}, node.place)


class _Cutter:
    """`inside` are the steps that are cut with the weights. Of what they read, a block takes a slice."""

    def __init__(self, weights: Node, hidden: dict[Node, _Hidden]) -> None:
        self._weights, self._hidden = weights, hidden
        self.inside = [node for node in ancestors([weights], self._followed) if self._is_cut(node)]

    def _is_cut(self, node: Node) -> bool:
        rows, keys = self._weights.shape[-2:]
        if node.shape[-2:] not in ((rows, keys), (rows, 1)):
            return False
        if node.op in _NEUTRAL:
            is_neutral = self._hidden.get(node.args[0]) == _Hidden(self._hidden[self._weights].mask, _NEUTRAL[node.op])
            return is_neutral and node["axes"] == (node.ndim - 1,)
        return PRIMITIVES[node.op].kind == "map" or node.op in ("retype", "matmul") or _keeps_matrices(node)

    def _followed(self, node: Node) -> Sequence[Node]:
        return node.args if self._is_cut(node) and node.op != "matmul" else ()

    def block(self, new: dict[Node, Node], rows: range, keys: range) -> Node:
        """`new` has the present form of each step."""
        cut: dict[Node, Node] = {}

        def part(node: Node, *wanted: range | None) -> Node:
            spans = list(moves.everything(node.shape))
            for axis, span in zip(range(-1, -node.ndim - 1, -1), wanted[::-1], strict=False):
                spans[axis] = spans[axis] if span is None or node.shape[axis] == 1 else span
            return moves.part(new[node], tuple(spans))

        for node in self.inside:
            if node.op == "matmul":
                args = part(node.args[0], rows, None), part(node.args[1], None, keys)
            else:
                args = tuple(cut.get(arg) or part(arg, rows, keys) for arg in node.args)  # type: ignore[assignment]
            shape = (*node.shape[:-2], len(rows), 1 if node.shape[-1] == 1 else len(keys))
            cut[node] = _of_block(node, args, shape)
        return cut[self._weights]


def _blocks(mask: Node, crew: Crew) -> list[tuple[range, range]]:
    """Each block of rows, with the keys that it sees."""
    condition, hidden_if_true = mask.args[0], _constant(mask.args[1]) == -math.inf
    visible = condition.then("logical_not") if hidden_if_true else condition
    count, keys = visible.shape[-2:]
    height = count
    while height > _ROWS:  # Tiles are found by halving too, so each lies in one block.
        height = ceil_div(height, 2)
    blocks = [range(start, min(start + height, count)) for start in range(0, count, height)]
    parts = (moves.part(visible, moves.along(visible.shape, visible.ndim - 2, rows)) for rows in blocks)
    seen = moves.stack([steps.reduce("max", part, range(visible.ndim - 1)) for part in parts], 0)
    is_seen = np.empty(seen.shape, bool)
    run([Wanted([seen], lambda box, found, _: is_seen.__setitem__(box, found[0].value))], Machine(), crew)
    ends = zip(is_seen.argmax(1).tolist(), (keys - is_seen[:, ::-1].argmax(1)).tolist(), strict=True)
    # At least two keys, so that no axis of them is taken for one that broadcasts.
    return [
        (rows, range(min(first, keys - 2), max(last, min(first + 2, keys))))
        for rows, (first, last) in zip(blocks, ends, strict=True)
    ]


def _in_blocks(product: Node, cutter: _Cutter, blocks: list[tuple[range, range]], new: dict[Node, Node]) -> Node:
    values, pieces = new[product.args[1]], []
    for rows, keys in blocks:
        args = cutter.block(new, rows, keys), moves.part(values, moves.along(values.shape, values.ndim - 2, keys))
        shape = (*product.shape[:-2], len(rows), product.shape[-1])
        pieces.append(_of_block(product, args, shape))
    result = moves.concatenate(pieces, product.ndim - 2)
    # A weight of zero still makes NaN of a value that is not finite.
    largest = steps.reduce("max", values.then("absolute"), [values.ndim - 2], keepdims=True)
    is_finite = (steps.elementwise("isfinite", each, dtype=BOOL) for each in (largest, result))
    is_kept = steps.elementwise("greater_equal", *is_finite, dtype=BOOL)
    return steps.where(is_kept, result, constant(math.nan, product.dtype))


def without_hidden_keys(roots: list[Node], crew: Crew) -> list[Node]:
    nodes = ancestors(roots)
    products = [node for node in nodes if node.op == "matmul" and min(node.args[0].shape[-2:]) >= FEWEST_ROWS]
    if not products or not any(node.op == "where" for node in nodes):
        return roots
    hidden: dict[Node, _Hidden] = {}
    for node in nodes:
        if found := _hidden_in(node, hidden):
            hidden[node] = found
    plans = {}
    for product in (node for node in products if node.args[0] in hidden and hidden[node.args[0]].fill == 0):
        weights = product.args[0]
        cutter = _Cutter(weights, hidden)
        # If something else reads the whole matrix, as a backward pass does, cutting it would only add work.
        large = {node for node in cutter.inside if node.shape[-1] > 1 and not node.is_constant and node.dtype.is_float}
        others = set(nodes) - {*cutter.inside, product}
        if large.isdisjoint([*roots, *(arg for node in others for arg in node.args)]):
            blocks = _blocks(hidden[weights].mask, crew)
            if sum(len(rows) * len(keys) for rows, keys in blocks) <= _WORTH_CUTTING * math.prod(weights.shape[-2:]):
                plans[product] = cutter, blocks
    new: dict[Node, Node] = {}

    def remake(node: Node, args: list[Node]) -> Node:
        new[node] = _in_blocks(node, *plans[node], new) if node in plans else node.rebuilt(args)
        return new[node]

    return remade(roots, remake) if plans else roots
