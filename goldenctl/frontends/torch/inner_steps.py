"""Tells the steps inside one PyTorch operator from those that give its results.

PyTorch works in float32 inside an operator on 16-bit tensors, and rounds only what it stores.
"""

from collections.abc import Sequence

from goldenctl.graph.node import Node, ancestors
from goldenctl.model.rules.primitive import carried


def mark_inner_steps(results: Sequence[Node], first: int) -> None:
    """Sets `is_inner` on the operator's steps, which are numbered from `first`, but for those that it stores.

    Which they are is known only once the operator has returned, so this is the one change that a node ever gets.
    """
    made = ancestors(results, lambda node: node.args if node.number > first else ())
    stored = ancestors(results, lambda node: [node.args[place] for place in carried(node) if node.number > first])
    for node in made:
        if node.number > first and node.args and node.dtype.is_float and node.dtype.bits == 16:
            node.params["is_inner"] = True
    for node in stored:  # An earlier operator may have made the same step inside itself.
        node.params.pop("is_inner", None)
