"""The last steps of an output, which decide how it is best judged."""

from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, rewritten
from goldenctl.graph.patterns import behind
from goldenctl.model.devices import FLUSHING
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.primitive import carried, moved_operands
from goldenctl.model.rules.traits import CONVERSIONS, JUMPS
from goldenctl.tensors.dtypes import DType


def _monotone_operands(node: Node) -> list[Node]:
    if node.op in (*JUMPS, "retype") or (node.op == "add" and not node.dtype.is_float):
        return list(node.args)
    return [] if node.op in ("absolute", "scale", "certain") else [node.args[place] for place in carried(node)]


def ends_after_jumps(result: Node, deviations: float) -> tuple[Node, Node, Node] | None:
    """Where an output ends in a rounding: nodes for its value, its least and its greatest. A variance would allow more.

    The first keeps of its variance only what has no bound.
    """
    tail = ancestors([result], _monotone_operands)
    if not any(node.op in JUMPS and _may_err(node) for node in tail):
        return None
    forms: dict[Node, tuple[Node, Node, Node]] = {}
    for node in tail:
        if followed := _monotone_operands(node):
            centre, low, high = (
                node.rebuilt(forms[arg][side] if arg in followed else arg for arg in node.args) for side in range(3)
            )
        else:
            centre = node.then("unbounded")
            low, high = (node.then("end", side=side, deviations=deviations) for side in (0, 1))
        forms[node] = (centre, high, low) if node.op == "negative" else (centre, low, high)
    return forms[result]


def _may_err(node: Node) -> bool:
    return behind(node.args[0], VIEWS | {"retype"}).op != "input"


def lone_function(result: Node) -> str | None:
    """The name of the function, if the output is just one, of inputs and constants. It may then run natively."""
    node = behind(result, VIEWS | CONVERSIONS | {"stage"})
    is_lone = all(behind(arg, VIEWS | {"retype"}).op in ("input", "constant") for arg in node.args)
    return node.op if is_lone and node.op in (*FUNCTIONS, *FLUSHING) else None


def without_final_cast(result: Node, dtype: DType) -> Node:
    """A last cast to the output's own dtype is the output's rounding, and no further one."""

    def is_final(node: Node) -> bool:
        is_plain = node.op == "narrow" or (node.op == "cast" and node["mode"] == "rint" and not node["saturate"])
        return is_plain and node.dtype is dtype and dtype.is_float and node.args[0].dtype.is_float

    def change(node: Node) -> Node:
        return node.args[0] if is_final(node) else node

    return rewritten(result, change, lambda node: node.args if is_final(node) else moved_operands(node))
