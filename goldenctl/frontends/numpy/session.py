"""Holds one run of a formula: the graph that it builds, and the values that it asks for on the way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from goldenctl.engine.concretize import Concretizer
from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Graph, Node, ancestors, open_graph
from goldenctl.graph.source_locations import Locator
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.model.rules.estimate import Estimate
from goldenctl.model.rules.facts import Facts
from goldenctl.support.parallel import Crew
from goldenctl.tensors.dtypes import FLOAT32, Array

_CONCRETIZER: ContextVar[Concretizer | None] = ContextVar("concretizer", default=None)
_ADVICE = (
    "write the formula with functions that have one, or declare an "
    "operator with derived=False to have it judged by the dtype rule"
)


class NoRuleError(GoldenctlError):
    """The formula uses something whose error cannot be derived."""

    def __init__(self, what: str, advice: str = _ADVICE) -> None:
        super().__init__(f"{what} has no error rule; {advice}")


@contextmanager
def recording(arithmetic: Arithmetic, crew: Crew, has_lines: bool = True, choice: int = 0) -> Iterator[Graph]:
    """Opens the graph of one run. `arithmetic` decides which of the values that the formula asks for are in doubt.

    With a `choice`, each near tie falls that other way, and the formula takes the course that follows.
    """
    token = _CONCRETIZER.set(Concretizer(arithmetic, crew, has_lines))
    try:
        with Graph(Locator(sys._getframe(2)) if has_lines else None, choice=choice).opened() as graph:
            if choice:
                graph.decide = partial(_chosen_indices, graph)
            yield graph
    finally:
        _CONCRETIZER.reset(token)


def _chosen_indices(graph: Graph, rank: Node) -> Node:
    """Gives the indices that a top-k picks under the graph's choice among near ties."""
    if not (rank.args[0].dtype.is_float and 0 < rank.shape[-1] < rank.args[0].shape[-1]):
        return rank
    own, other = (
        concretize(rank.rebuilt(rank.args, facts=Facts(as_set=True), choice=each)).value for each in (0, graph.choice)
    )
    graph.has_met_ties |= bool((own != other).any())
    return constant(other, rank.dtype)


def is_recording() -> bool:
    return _CONCRETIZER.get() is not None


def concretize(node: Node) -> Estimate:
    """Evaluates a node while its formula is still being recorded."""
    if not node.is_constant and (graph := open_graph()):
        graph.asked.add(node)
    concretizer = _CONCRETIZER.get() or Concretizer(Arithmetic(FLOAT32, FLOAT32, FLOAT32), Crew())
    return concretizer(node)


def has_doubts(node: Node) -> bool:
    """Says whether it is a constant with elements that a right kernel may have otherwise."""
    return node.op == "constant" and node["data"].doubts is not None


def certain_values(node: Node, use: str) -> Array:
    """Gives values on which every right kernel agrees, but for its choice among near ties. Constants count as such."""
    found = concretize(node)
    if found.variance is None or not found.variance.any() or (node.dtype.is_float and node.is_constant):
        return found.value
    if node.dtype.is_float:
        raise NoRuleError(f"{use} of computed floats")
    graph = open_graph()
    if not (graph and any(each.op == "rank" or has_doubts(each) for each in ancestors([node]))):
        raise GoldenctlError(
            f"{use} of a value that rounding leaves in doubt cannot be followed; choose with `where` instead"
        )
    graph.has_met_ties |= not graph.choice  # The formula is then recorded again for the other choices.
    return found.value
