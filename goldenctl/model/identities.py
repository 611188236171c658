"""Where a right kernel may rearrange a formula, and so make errors that the formula's own steps would not."""

from collections.abc import Iterable, Sequence

from goldenctl.graph.moves import MOVES, VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.model.rules.traits import CASTS, MEASURED, SUMS

_CASTS_AND_STAGES = CASTS | {"stage"}
_FEWEST_ADDITIONS = 8  # More than an element-wise formula has: these are the passes of a recurrence.


def _full_operands(node: Node) -> list[Node]:
    return [arg for arg in node.args if arg.size == node.size]


def _operand_a_scale_can_move_to(node: Node) -> Iterable[Node]:
    """Gives the operand one step back if this step is a view, a cast or the addition of a bias, and else none."""
    if node.op in (*VIEWS, *_CASTS_AND_STAGES):
        return node.args[:1]
    return _full_operands(node) if node.op in ("add", "subtract") and len(_full_operands(node)) == 1 else ()


def scaled_products(results: Sequence[Node]) -> set[Node]:
    """Finds the matmuls whose result is scaled. A kernel may scale an operand instead, and round that."""
    scales = (node for node in ancestors(results) if node.op in ("multiply", "divide") and node.dtype.is_float)
    scaled = [full[0] for node in scales if len(full := _full_operands(node)) == 1]
    return {node for node in ancestors(scaled, _operand_a_scale_can_move_to) if node.op == "matmul"}


def _factors_and_terms(node: Node) -> Iterable[Node]:
    if node.op in ("add", "subtract", "multiply", "negative"):
        return _full_operands(node)
    if node.op == "patch":
        return node.args
    return node.args[:1] if node.op in (*VIEWS, *_CASTS_AND_STAGES, "divide") else ()


def is_sum_of_computed_terms(result: Node) -> bool:
    """Says whether a kernel may reach the result by an identity, whose terms cancel where the formula's are small."""
    reached = [node for node in ancestors([result], _factors_and_terms) if node.dtype.is_float]
    if sum(node.op in ("add", "subtract") for node in reached) >= _FEWEST_ADDITIONS:
        return True
    if any(node.op in MEASURED for node in reached):  # A kernel may use any other algorithm.
        return True
    sums = (node for node in reached if node.op in SUMS)
    terms = (behind(arg, (*MOVES, *_CASTS_AND_STAGES)) for node in sums for arg in node.args)
    return any(term.op != "input" and not term.is_constant for term in terms)
