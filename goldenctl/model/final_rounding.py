"""The last steps of an output, which decide how it is best judged."""

from collections.abc import Iterable

from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, rewritten
from goldenctl.graph.patterns import behind, step, through
from goldenctl.model.devices import FLUSHING
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.primitive import carried, moved_operands
from goldenctl.model.rules.traits import CONVERSIONS, JUMPS
from goldenctl.tensors.dtypes import DType

_INPUT = through(VIEWS | {"retype"}, step("input"))
_INPUT_OR_CONSTANT = through(VIEWS | {"retype"}, step(("input", "constant")))


def _monotone_operands(node: Node) -> list[Node]:
    if node.op in (*JUMPS, "retype") or (node.op == "add" and not node.dtype.is_float):
        return list(node.args)
    return [] if node.op in ("absolute", "scale", "certain") else [node.args[place] for place in carried(node)]


def ends_after_jumps(result: Node, deviations: float) -> tuple[Node, Node, Node] | None:
    """Gives nodes for the value, the least and the greatest of an output that ends in a rounding to a grid.

    A variance would allow more than these ends do, so the first node keeps only its special variances.
    """
    tail = ancestors([result], _monotone_operands)
    if not any(node.op in JUMPS and not _INPUT.match(node.args[0]) for node in tail):
        return None
    forms: dict[Node, tuple[Node, Node, Node]] = {}
    for node in tail:
        if followed := _monotone_operands(node):
            sides = ([forms[arg][side] if arg in followed else arg for arg in node.args] for side in range(3))
            centre, low, high = map(node.rebuilt, sides)
        else:
            centre = node.then("unbounded")
            low, high = (node.then("end", side=side, deviations=deviations) for side in (0, 1))
        forms[node] = (centre, high, low) if node.op == "negative" else (centre, low, high)
    return forms[result]


def lone_function(result: Node) -> str | None:
    """Gives the function's name if the output is one function of inputs and constants, which may run natively."""
    node = behind(result, VIEWS | CONVERSIONS | {"stage"})
    is_lone = all(map(_INPUT_OR_CONSTANT.match, node.args))
    return node.op if is_lone and node.op in (*FUNCTIONS, *FLUSHING) else None


def without_final_cast(result: Node, dtype: DType) -> Node:
    """Removes a last cast to the output's own dtype, which is the output's rounding and no further one."""

    def is_final(node: Node) -> bool:
        is_plain = node.op == "narrow" or (node.op == "cast" and node["mode"] == "rint" and not node["saturate"])
        return is_plain and node.dtype is dtype and dtype.is_float and node.args[0].dtype.is_float

    def follow(node: Node) -> Iterable[Node]:
        return node.args if is_final(node) else moved_operands(node)

    return rewritten(result, lambda node: node.args[0] if is_final(node) else node, follow)
