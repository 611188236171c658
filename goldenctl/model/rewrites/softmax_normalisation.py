"""Terms that are divided by their own sum, as in a softmax. What their errors have in common cancels."""

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node
from goldenctl.model.patterns import as_transposed, behind, substituted

_SAME_VALUES = ("retype", "narrow", "may_round")


def _sum_in(divisor: Node) -> Node | None:
    """The sum that a divisor is, but for a small constant that keeps it from zero."""
    total = behind(divisor, ("reshape", "broadcast", "transpose", *_SAME_VALUES))
    if total.op in ("add", "maximum"):
        others = [arg for arg in total.args if scalar_of(arg) is None]
        total = behind(others[0], ("reshape", *_SAME_VALUES)) if len(others) == 1 else total
    return total if total.op == "sum" and not total.params.get("normalises") else None


def normalised(node: Node) -> Node:
    """Marks a division of terms, or of a weighted sum of them, by their own sum. Other nodes are given back."""
    top, bottom = node.args
    if node.op == "multiply":
        top, bottom = (bottom, top) if top.op == "divide" else (top, bottom)
        divisor = bottom.args[1] if bottom.op == "divide" and scalar_of(bottom.args[0]) == 1 else None
    else:
        divisor = bottom
    if divisor is None or (total := _sum_in(divisor)) is None:
        return node
    terms = behind(total.args[0], _SAME_VALUES)
    numerator, order = as_transposed(top, _SAME_VALUES)
    if len(order) != total.ndim:
        return node
    spread = (1,) * (total.ndim - divisor.ndim) + divisor.shape
    if spread not in (tuple(total.shape[axis] for axis in order), node.shape):
        return node
    marked = substituted(bottom, total, total.rebuilt(total.args, normalises=True))
    if numerator is terms:
        return node.rebuilt([top, marked], is_share=True)
    is_weighted = numerator.op == "matmul" and behind(numerator.args[0], _SAME_VALUES) is terms
    if not (is_weighted and total["axes"] == (terms.ndim - 1,) and list(order) == sorted(order)):
        return node
    is_rounded = behind(top, ("retype", "may_round")) is not numerator
    if is_rounded or terms.shape[:-1] != node.shape[:-1] or spread != total.shape:
        return node.rebuilt([top, marked], is_share=False)
    # Dividing the weights instead gives the same value, and shows what cancels.
    weights = numerator.args[0]
    return substituted(top, weights, weights.then(node.op, marked, is_share=True))
