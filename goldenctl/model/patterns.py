"""Looking through the steps that only move or carry values, to what lies behind them."""

from collections.abc import Iterable

from goldenctl.graph.node import Node, rewritten
from goldenctl.model.rules.nonsmooth import KINKS
from goldenctl.tensors.dtypes import DType

VIEWS = ("broadcast", "reshape", "transpose", "slice")
MOVES = (*VIEWS, "patch", "gather")
# For steps whose result is made of their operands' own values, but for sign and exponent: those operands' places.
_CARRIED = {
    **dict.fromkeys((*VIEWS, "gather", "negative", "absolute"), (0,)),
    **dict.fromkeys(("max", "min", "cummax", "cummin", "scale", "unjudged", "doubted", "certain"), (0,)),
    **dict.fromkeys(KINKS, (0, 1)),
    "where": (1, 2),
}


def carried(node: Node) -> tuple[int, ...]:
    if node.op == "patch":
        return tuple(range(len(node.args)))
    if node.op == "scatter":
        return () if node["combine"] in ("sum", "prod") else (0, 2)
    if node.op == "retype":
        return (0,) if node.args[0].dtype.is_float and node.dtype.holds(node.args[0].dtype) else ()
    return _CARRIED.get(node.op, ())


def moved_operands(node: Node) -> Iterable[Node]:
    """Those whose elements the node only moves about."""
    return [node.args[place] for place in carried(node)] if node.op in (*MOVES, "retype", "where", "scatter") else ()


def is_square(node: Node) -> bool:
    return node.op == "multiply" and node.args[0] is node.args[1]


def behind(node: Node, ops: tuple[str, ...]) -> Node:
    while node.op in ops:
        node = node.args[0]
    return node


def without_final_cast(result: Node, dtype: DType) -> Node:
    """A last cast to the output's own dtype is the output's rounding, and no further one."""

    def is_final(node: Node) -> bool:
        is_plain = node.op == "narrow" or (node.op == "cast" and node["mode"] == "rint" and not node["saturate"])
        return is_plain and node.dtype is dtype and dtype.is_float and node.args[0].dtype.is_float

    def change(node: Node) -> Node:
        return node.args[0] if is_final(node) else node

    return rewritten(result, change, lambda node: node.args if is_final(node) else moved_operands(node))


def substituted(root: Node, old: Node, new: Node) -> Node:
    return rewritten(
        root,
        lambda node: new if node is old else node,
        lambda node: [arg for arg in node.args if arg.number >= old.number and node is not old],
    )


def as_transposed(node: Node, skipped: tuple[str, ...]) -> tuple[Node, tuple[int, ...]]:
    """The array that a node is made of, but for some steps, and the order in which it has that array's axes."""
    order = tuple(range(node.ndim))
    while node.op in ("transpose", *skipped) and (node.op != "cast" or node.args[0].dtype.kind == "int"):
        order = tuple(node["order"][axis] for axis in order) if node.op == "transpose" else order
        node = node.args[0]
    return node, order
