"""Following elements through the steps that only move them, by doing the same moves on an array of tags."""

from collections.abc import Mapping

from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import full
from goldenctl.graph.node import Node, make
from goldenctl.tensors.dtypes import DType


def moved_tags(node: Node, tags: Mapping[Node, Node | None], dtype: DType, untagged: object = 0) -> Node | None:
    """Gives the tag of each element of `node`, from those of its operands. None if the step does more than move.

    An operand that has no tags counts as all `untagged`. Indices and conditions are used as they are.
    """
    if node.op in moves.VIEWS or node.op == "patch":
        steering = None
    elif node.op == "gather" or (node.op == "scatter" and node["combine"] == "set"):
        steering = 1
    elif node.op == "where":
        steering = 0
    else:
        return None
    operands = [
        arg if place == steering else tags.get(arg) or full(arg.shape, untagged, dtype)
        for place, arg in enumerate(node.args)
    ]
    if node.op == "where":
        return moves.broadcast(steps.where(*operands), node.shape)
    return make(node.op, operands, node.shape, dtype, **node.params)
