"""Which elements of a result its formula has marked as nobody's concern."""

from functools import reduce

from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import full
from goldenctl.graph.node import Node, ancestors, make
from goldenctl.model.patterns import VIEWS
from goldenctl.model.rules import PRIMITIVES
from goldenctl.tensors.dtypes import BOOL


def _mask_of(node: Node, masks: dict[Node, Node]) -> Node | None:
    """A mark follows its element through moves and element-wise steps. What a sum makes of it is merely unjudged."""
    operands = [masks.get(arg) or full(arg.shape, False, BOOL) for arg in node.args]
    if node.op in (*VIEWS, "patch"):
        return make(node.op, operands, node.shape, BOOL, **node.params)
    if node.op == "gather":
        return make(node.op, [operands[0], node.args[1]], node.shape, BOOL, **node.params)
    if node.op == "scatter" and node["combine"] == "set":
        return make(node.op, [operands[0], node.args[1], operands[2]], node.shape, BOOL, **node.params)
    if node.op == "where":
        return moves.broadcast(steps.where(node.args[0], *operands[1:]), node.shape)
    if PRIMITIVES[node.op].kind == "fold":
        return None
    marks = [masks[arg] for arg in node.args if arg in masks]
    if node.params.get("is_ignored"):
        marks.append(node.args[1])
    return moves.broadcast(reduce(lambda a, b: steps.elementwise("logical_or", a, b), marks), node.shape)


def ignored_in(result: Node) -> Node | None:
    masks: dict[Node, Node] = {}
    for node in ancestors([result]):
        is_reached = node.params.get("is_ignored") or (masks and not masks.keys().isdisjoint(node.args))
        if is_reached and (mask := _mask_of(node, masks)):
            masks[node] = mask
    return masks.get(result)
