"""The steps at which right kernels may part: a near tie in an order, a branch in doubt, and repeated writes.

No one allowance covers two far results and nothing between them. So the golden and its allowance are those of the
formula's own choice. A dump that differs is tried against the others, which are derived in the same way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from goldenctl.graph.leaves import constant
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors, new_node, remade
from goldenctl.graph.patterns import behind
from goldenctl.model.rules.primitive import is_computed
from goldenctl.model.rules.traits import SUMS
from goldenctl.tensors.dtypes import BOOL

Choices = Mapping[int, int] | None  # by decision, the way that it falls; None leaves them all in doubt


def _is_sum(node: Node) -> bool:
    return node.op in SUMS or (node.op == "scatter" and node["combine"] == "sum")


def _condition_of(node: Node) -> Node | None:
    """Gives the truths by which a step picks one of two numbers, or None for another step."""
    is_number = node.op == "retype" and node.args[0].dtype is BOOL
    return behind(node.args[0], MOVES) if is_number or (node.op == "where" and node.dtype is not BOOL) else None


def _branches(nodes: Sequence[Node]) -> dict[Node, Node]:
    """Finds the steps that branch on a computed float, with their conditions. Those under a sum are mere noise."""
    if not any(map(_condition_of, nodes)):
        return {}
    inexact = set[Node]()
    for node in nodes:
        if not node.is_constant and (is_computed(node) or not inexact.isdisjoint(node.args)):
            inexact.add(node)
    summed = set(ancestors(filter(_is_sum, nodes)))
    conditions = ((node, _condition_of(node)) for node in nodes if node not in summed)
    return {node: condition for node, condition in conditions if condition and condition in inexact}


def _has_free_order(node: Node) -> bool:
    return node.op == "rank" or (node.op == "scatter" and bool(node.params.get("is_unordered")))


def _has_doubts(node: Node) -> bool:
    return node.op == "doubted" or (node.op == "constant" and node["data"].doubts is not None)


def has_decisions(nodes: Sequence[Node]) -> bool:
    return any(_has_free_order(node) or _has_doubts(node) for node in nodes) or bool(_branches(nodes))


def with_choices(results: Sequence[Node], choices: Choices, has_alternatives: bool) -> list[Node]:
    """Gives the results with each decision told which way to fall. A decision is known by the number of a node.

    What steered the recording is settled only if the formula was also recorded for its alternatives.
    """
    nodes = ancestors(results)
    decisions = _branches(nodes) | {node: node for node in nodes if _has_free_order(node)}
    dropped = set(filter(_has_doubts, nodes)) if has_alternatives and choices is not None else set()

    def remake(node: Node, args: list[Node]) -> Node:
        if node in dropped:
            return args[0] if args else node.rebuilt((), data=replace(node["data"], doubts=None))
        number = decisions[node].number
        how = {"decision": number, "choice": None if choices is None else choices.get(number, 0)}
        if node.op == "retype":
            numbers = (constant(1, node.dtype), constant(0, node.dtype))
            return new_node("where", (args[0], *numbers), node.shape, node.dtype, how, node.place)
        return node.rebuilt(args, **how)

    return remade(results, remake, only={*decisions, *dropped})
