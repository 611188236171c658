"""Finds the elements of a result that its formula has marked as ignored."""

from functools import reduce

from goldenctl.graph import moves, steps
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.tags import moved_tags
from goldenctl.model.rules import PRIMITIVES
from goldenctl.tensors.dtypes import BOOL


def _mask_of(node: Node, masks: dict[Node, Node]) -> Node | None:
    """Gives the ignored elements of a step. A mark follows moves and element-wise steps, but not a sum."""
    if moved := moved_tags(node, masks, BOOL):
        return moved
    if PRIMITIVES[node.op].kind == "fold":
        return None
    marks = [masks[arg] for arg in node.args if arg in masks]
    if node.params.get("is_ignored"):
        marks.append(node.args[1])
    return moves.broadcast(reduce(lambda a, b: steps.elementwise("logical_or", a, b), marks), node.shape)


def ignored_in(result: Node) -> Node | None:
    """Gives a node of truths for the elements of a result that are ignored, or None if none is."""
    masks: dict[Node, Node] = {}
    for node in ancestors([result]):
        is_reached = node.params.get("is_ignored") or (masks and not masks.keys().isdisjoint(node.args))
        if is_reached and (mask := _mask_of(node, masks)):
            masks[node] = mask
    return masks.get(result)
