"""Recognises the groups of steps that several edits look for, such as a mean or a softmax, however they are spelt."""

from collections.abc import Container

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, Found, Pattern, behind, step, through
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.traits import CASTS, MARKS

TRANSPARENT = VIEWS | CASTS | MARKS | {"index"}  # These hand their values on, so patterns and messages look past them.
ARITHMETIC = ("add", "subtract", "multiply", "divide")


def is_move(node: Node) -> bool:
    return PRIMITIVES[node.op].kind in ("move", "leaf")


def is_elementwise(node: Node) -> bool:
    return PRIMITIVES[node.op].kind == "map"


def is_float(node: Node) -> bool:
    return node.dtype.is_float


def term_count(reduction: Node) -> int:
    return reduction.args[0].size // reduction.size


def seen_through(inner: Pattern) -> Pattern:
    """Matches `inner` behind any views, casts and marks."""
    return through(TRANSPARENT, inner)


def varying(ops: str | Container[str], *operands: Pattern) -> Pattern:
    """Matches a step that depends on an input."""
    return step(ops, *operands).where(lambda node: not node.is_constant)


def parts_of(pattern: Pattern, node: Node) -> Found:
    """Gives the named nodes of a step that is being edited. If one pass of a loop differs, the edit does not suit."""
    if not (found := pattern.match(node)):
        raise ValueError(f"{node} lacks the steps that this edit changes")
    return found


VARYING = ANY.where(lambda node: not node.is_constant)
MEAN = step("divide", seen_through(step("sum", ANY.named("terms")))).where(
    lambda node: scalar_of(node.args[1]) == term_count(behind(node.args[0], TRANSPARENT))
)
_WEIGHTS = step("exp", seen_through(step("subtract", ANY.named("scores")) | ANY.named("scores"))).named("weights")
_TOTAL = step("sum", seen_through(ANY.named("weights"))).named("total")
SOFTMAX = step("divide", seen_through(_WEIGHTS), seen_through(_TOTAL))
CHOICE_OF_ROWS = step("where", ANY.where(lambda condition: condition.shape[-1:] == (1,)))
# This is a special case within a built-in operator, and no mask that its user knows of.
BUILT_IN_GUARD = CHOICE_OF_ROWS.where(lambda node: node.place is None)
