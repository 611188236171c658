"""The table of rewrites. Each keeps a formula's values, and shows the rules what its errors have in common."""

from collections.abc import Callable, Sequence

from goldenctl.graph.node import Node
from goldenctl.graph.patterns import Pattern, step
from goldenctl.model.rewrites import max_subtraction, orders, softmax_normalisation
from goldenctl.model.rules.nonsmooth import COMPARISONS

# A row's function takes the nodes that its pattern names. It gives None if it leaves the step alone after all.
STEP_REWRITES: list[tuple[Pattern, Callable[..., Node | None]]] = [
    (softmax_normalisation.OVER_A_SUM, softmax_normalisation.normalised),
    (softmax_normalisation.TIMES_ITS_RECIPROCAL, softmax_normalisation.normalised),
    (step(COMPARISONS), orders.against_own_statistic),
    (step("gather").where(orders.reads_own_order), orders.sorted_values),
]
# These must follow a step all the way to the results, so they take the whole graph.
GRAPH_REWRITES: list[Callable[[Sequence[Node]], list[Node]]] = [
    max_subtraction.with_certain_maxima,
    orders.with_chosen_sets,
]


def rewritten_step(node: Node) -> Node | None:
    """Applies the first row that fits a node, or gives None if none does."""
    for pattern, rewrite in STEP_REWRITES:
        if (found := pattern.match(node)) and (result := rewrite(**found)):
            return result
    return None
