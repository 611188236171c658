"""Differentiates a graph in reverse mode. An edit of a forward pass changes its backward pass, which is made anew here.

A `gradient` node stands for a gradient. Its operands are what it is taken for, and then each result with its gradient.
"""

import math
from collections.abc import Callable, Sequence

from goldenctl.graph import indexing, moves, steps
from goldenctl.graph.leaves import constant, full
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.steps import elementwise
from goldenctl.tensors.dtypes import BOOL

# From a step, an operand's place and the step's gradient: that operand's share of the gradient.
Pullback = Callable[[Node, int, Node], Node | None]


def _number(value: float, like: Node) -> Node:
    return constant(value, like.dtype)


def _times(a: Node, b: Node) -> Node:
    return elementwise("multiply", a, b)


def _one_minus(x: Node) -> Node:
    return elementwise("subtract", _number(1, x), x)


def _where_equal(x: Node, result: Node, gradient: Node) -> Node:
    return steps.where(elementwise("equal", x, result, dtype=BOOL), gradient, _number(0, gradient))


def _reversed(x: Node) -> Node:
    return moves.part(x, moves.along(x.shape, x.ndim - 1, range(x.shape[-1])[::-1]))


# The derivative of each function of one value, from its argument and its result.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "exp": lambda x, y: y,
    "exp2": lambda x, y: _times(y, _number(math.log(2), y)),
    "expm1": lambda x, y: x.then("exp"),
    "log": lambda x, y: elementwise("divide", _number(1, x), x),
    "log1p": lambda x, y: elementwise("divide", _number(1, x), x.then("add", _number(1, x))),
    "sqrt": lambda x, y: elementwise("divide", _number(0.5, y), y),
    "sin": lambda x, y: x.then("cos"),
    "cos": lambda x, y: x.then("sin").then("negative"),
    "tanh": lambda x, y: _one_minus(_times(y, y)),
    "sigmoid": lambda x, y: _times(y, _one_minus(y)),
    "erf": lambda x, y: _times(_times(x, x).then("negative").then("exp"), _number(2 / math.sqrt(math.pi), y)),
    "erfc": lambda x, y: _SLOPES["erf"](x, y).then("negative"),
    "absolute": lambda x, y: x.then("sign"),
}


def _of_quotient(node: Node, place: int, gradient: Node) -> Node:
    share = elementwise("divide", gradient, node.args[1])
    return _times(share, node).then("negative") if place else share


def _of_choice(node: Node, place: int, gradient: Node) -> Node:
    zero = _number(0, gradient)
    chosen, other = (gradient, zero) if place == 1 else (zero, gradient)
    return steps.where(node.args[0], chosen, other)


def _of_product(node: Node, place: int, gradient: Node) -> Node:
    other = moves.moveaxis(node.args[1 - place], -1, -2)
    left, right = (other, gradient) if place else (gradient, other)
    return steps.matmul(left, right, gradient.dtype)


def _of_patch(node: Node, place: int, gradient: Node) -> Node:
    if place:
        return moves.part(gradient, node["places"][place - 1])
    for spans in node["places"]:
        gradient = moves.patched(gradient, spans, _number(0, gradient))
    return gradient


def _of_gather(node: Node, place: int, gradient: Node) -> Node:
    axis, size = node["axis"], node.args[0].shape[node["axis"]]
    zeros = full((*node.shape[:axis], size, *node.shape[axis + 1 :]), 0, gradient.dtype)
    return indexing.put_along(zeros, node.args[1], gradient, axis, "sum")


def _of_scatter(node: Node, place: int, gradient: Node) -> Node:
    if place:
        return indexing.take_along(gradient, node.args[1], node["axis"])
    is_kept = node["combine"] == "sum"
    return gradient if is_kept else indexing.put_along(gradient, node.args[1], _number(0, gradient), node["axis"])


_PULLBACKS: dict[str, Pullback] = {
    **dict.fromkeys(("add", "broadcast", "retype", "narrow", "cast"), lambda n, _, g: g),
    **dict.fromkeys(("may_round", "unjudged", "stage"), lambda n, _, g: g),
    **dict.fromkeys(("rint", "floor", "ceil", "trunc", "sign"), lambda *_: None),
    **dict.fromkeys(("max", "min", "maximum", "minimum"), lambda n, place, g: _where_equal(n.args[place], n, g)),
    **dict.fromkeys(_SLOPES, lambda n, _, g: _times(g, _SLOPES[n.op](n.args[0], n))),
    "negative": lambda n, _, g: g.then("negative"),
    "subtract": lambda n, place, g: g.then("negative") if place else g,
    "multiply": lambda n, place, g: _times(g, n.args[1 - place]),
    "divide": _of_quotient,
    "logaddexp": lambda n, place, g: _times(g, elementwise("subtract", n.args[place], n).then("exp")),
    "where": _of_choice,
    "matmul": _of_product,
    "sum": lambda n, _, g: moves.broadcast(g, n.args[0].shape),
    "cumsum": lambda n, _, g: _reversed(steps.scan("cumsum", _reversed(g), -1)),
    "reshape": lambda n, _, g: moves.reshape(g, n.args[0].shape),
    "transpose": lambda n, _, g: moves.transpose(g, [n["order"].index(axis) for axis in range(n.ndim)]),
    "slice": lambda n, _, g: moves.patched(full(n.args[0].shape, 0, g.dtype), n["spans"], g),
    "patch": _of_patch,
    "gather": _of_gather,
    "scatter": _of_scatter,
}


def _summed_to(x: Node, gradient: Node) -> Node:
    """Sums a gradient over the axes along which its operand was broadcast."""
    padded = (1,) * (gradient.ndim - x.ndim) + x.shape
    axes = [axis for axis, size in enumerate(gradient.shape) if padded[axis] == 1 < size]
    return steps.retyped(moves.reshape(steps.reduce("sum", gradient, axes, keepdims=True), x.shape), x.dtype)


def differentiated(x: Node, results: Sequence[Node], given: Sequence[Node]) -> Node:
    """Gives the gradient of `x`, from those `given` for the results. A step with no pullback raises ValueError."""
    dependent = {x}
    nodes = ancestors(results)
    for node in nodes:
        if node.dtype.is_float and not dependent.isdisjoint(node.args):
            dependent.add(node)
    gradients = dict(zip(results, given, strict=True))
    for node in (node for node in reversed(nodes) if node in gradients and node is not x):
        for place, arg in enumerate(node.args):
            if arg in dependent and node.op not in _PULLBACKS:
                raise ValueError(f"`{node.op}` has no pullback")
            if arg in dependent and (share := _PULLBACKS[node.op](node, place, gradients[node])):
                share = _summed_to(arg, share)
                gradients[arg] = gradients[arg].then("add", share) if arg in gradients else share
    return gradients.get(x) or full(x.shape, 0, x.dtype)
