"""Terms that are divided by their own sum, as in a softmax. What their errors have in common cancels."""

from goldenctl.graph.node import Node, substituted
from goldenctl.graph.patterns import ANY, as_transposed, behind, scalar, step, through
from goldenctl.model.rules.facts import Facts, facts_of
from goldenctl.model.rules.traits import CASTS

_SUM = step("sum").named("total").where(lambda node: not facts_of(node).normalises)
_KEPT_FROM_ZERO = step(("add", "maximum"), through(CASTS | {"reshape"}, _SUM), scalar(), commutes=True)
_DIVISOR = through(CASTS | {"reshape", "broadcast", "transpose"}, _SUM | _KEPT_FROM_ZERO).named("divisor")
_RECIPROCAL = step("divide", scalar(1), _DIVISOR)
OVER_A_SUM = step("divide", ANY.named("top"), _DIVISOR.named("bottom"))
TIMES_ITS_RECIPROCAL = step("multiply", ANY.named("top"), _RECIPROCAL.named("bottom"), commutes=True)


def normalised(node: Node, top: Node, bottom: Node, divisor: Node, total: Node) -> Node | None:
    """Marks a division of terms, or of a weighted sum of them, by their own sum. Gives None for another division."""
    terms = behind(total.args[0], CASTS)
    numerator, order = as_transposed(top, CASTS)
    if facts_of(node).is_normalised is not None or len(order) != total.ndim:
        return None
    spread = (1,) * (total.ndim - divisor.ndim) + divisor.shape
    if spread not in (tuple(total.shape[axis] for axis in order), node.shape):
        return None
    marked = substituted(bottom, total, total.rebuilt(total.args, facts=Facts(normalises=True)))
    if numerator is terms:
        return node.rebuilt([top, marked], facts=Facts(is_normalised=True))
    is_weighted = numerator.op == "matmul" and behind(numerator.args[0], CASTS) is terms
    if not (is_weighted and total["axes"] == (terms.ndim - 1,) and list(order) == sorted(order)):
        return None
    is_rounded = behind(top, ("retype", "may_round")) is not numerator
    if is_rounded or terms.shape[:-1] != node.shape[:-1] or spread != total.shape:
        return node.rebuilt([top, marked], facts=Facts(is_normalised=False))
    # Dividing the weights instead gives the same value, and shows what cancels.
    weights = numerator.args[0]
    return substituted(top, weights, weights.then(node.op, marked, facts=Facts(is_normalised=True)))
