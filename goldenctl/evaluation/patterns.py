"""What a step's error owes to its neighbours, read off the graph."""

from collections.abc import Iterable

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors, rewritten
from goldenctl.rules.steps import KINKS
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
_SAME_VALUES = ("retype", "narrow", "may_round")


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


def with_patches_joined(roots: list[Node]) -> list[Node]:
    """A chain of writes to one array becomes one step, so that the array is not copied for each."""
    nodes = ancestors(roots)
    if not any(node.op == "patch" and node.args[0].op == "patch" for node in nodes):
        return roots
    readers: dict[Node, list[Node | None]] = {root: [None] for root in roots}
    for node in nodes:
        for arg in node.args:
            readers.setdefault(arg, []).append(node)

    def is_link(node: Node) -> bool:
        reader = readers[node][0]
        return (
            node.op == "patch"
            and len(readers[node]) == 1
            and bool(reader and reader.op == "patch" and reader.args[0] is node)
        )

    new: dict[Node, Node] = {}
    for node in (node for node in nodes if not is_link(node)):
        chain = [node]
        while node.op == "patch" and is_link(chain[-1].args[0]):
            chain.append(chain[-1].args[0])
        if len(chain) == 1:
            new[node] = node.rebuilt(new[arg] for arg in node.args)
            continue
        args = [chain[-1].args[0], *(piece for link in reversed(chain) for piece in link.args[1:])]
        places = tuple(spans for link in reversed(chain) for spans in link["places"])
        new[node] = node.rebuilt((new[arg] for arg in args), places=places)
    return [new[root] for root in roots]


def _sum_in(divisor: Node) -> Node | None:
    """The sum that a divisor is, but for a small constant that keeps it from zero."""
    total = behind(divisor, ("reshape", "broadcast", "transpose", *_SAME_VALUES))
    if total.op in ("add", "maximum"):
        others = [arg for arg in total.args if scalar_of(arg) is None]
        total = behind(others[0], ("reshape", *_SAME_VALUES)) if len(others) == 1 else total
    return total if total.op == "sum" and not total.params.get("normalises") else None


def substituted(root: Node, old: Node, new: Node) -> Node:
    return rewritten(
        root,
        lambda node: new if node is old else node,
        lambda node: [arg for arg in node.args if arg.number >= old.number and node is not old],
    )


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
    terms, (numerator, order) = behind(total.args[0], _SAME_VALUES), as_transposed(top, _SAME_VALUES)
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


def as_transposed(node: Node, skipped: tuple[str, ...]) -> tuple[Node, tuple[int, ...]]:
    """The array that a node is made of, but for some steps, and the order in which it has that array's axes."""
    order = tuple(range(node.ndim))
    while node.op in ("transpose", *skipped) and (node.op != "cast" or node.args[0].dtype.kind == "int"):
        order = tuple(node["order"][axis] for axis in order) if node.op == "transpose" else order
        node = node.args[0]
    return node, order
