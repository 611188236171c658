"""The last steps of an output, which decide how it is best judged."""

import math
from collections.abc import Mapping

from goldenctl.evaluation.kernel import FLUSHING
from goldenctl.evaluation.patterns import MOVES, VIEWS, behind, carried
from goldenctl.graph import moves
from goldenctl.graph.node import Node, ancestors, make
from goldenctl.rules import PRIMITIVES
from goldenctl.rules.functions import FUNCTIONS
from goldenctl.rules.steps import ROUNDINGS
from goldenctl.tensors.dtypes import DTYPES

_JUMPS = (*ROUNDINGS, "sign", "cast")


def _monotone_operands(node: Node) -> list[Node]:
    if node.op in (*_JUMPS, "retype") or (node.op == "add" and not node.dtype.is_float):
        return list(node.args)
    return [] if node.op in ("absolute", "scale", "certain") else [node.args[place] for place in carried(node)]


def ends_after_jumps(result: Node, deviations: float) -> tuple[Node, Node, Node] | None:
    """Where an output ends in a rounding: nodes for its value, its least and its greatest. A variance would allow more.

    The first keeps of its variance only what has no bound.
    """
    tail = ancestors([result], _monotone_operands)
    if not any(node.op in _JUMPS and _may_err(node) for node in tail):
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
    return behind(node.args[0], (*VIEWS, "retype")).op != "input"


def lone_function(result: Node) -> str | None:
    """The name of the function, if the output is just one, of inputs and constants. It may then run natively."""
    node = behind(result, (*VIEWS, "retype", "narrow", "stage"))
    is_lone = all(behind(arg, (*VIEWS, "retype")).op in ("input", "constant") for arg in node.args)
    return node.op if is_lone and node.op in (*FUNCTIONS, *FLUSHING) else None


def table_of_ranks(result: Node) -> tuple[Node, int | None] | None:
    """For an output of indices from an order: each candidate's places, and the output's axis of ranks.

    That axis is None where only one rank is asked for. Only steps that keep each line together are followed.
    """
    chain = []
    while result.op in ("transpose", "reshape", "slice") or (result.op == "cast" and result.dtype.kind == "int"):
        chain.append(result)
        result = result.args[0]
    if result.op != "rank":
        return None
    count, candidates = result.shape[-1], result.args[0].shape[-1]
    lines, axis = result.args[0], result.ndim - 1  # `lines` has the output's other axes, and then the candidates
    for step in reversed(chain):
        if step.op == "cast":
            continue
        if count == 1:  # The output has an element for each line.
            lines = _moved_with_last(moves.reshape(lines, (*step.args[0].shape, candidates)), step)
            continue
        moved = _new_axis(step, axis)
        if moved is None and step.op == "reshape" and step is next(each for each in chain if each.op != "cast"):
            break  # The dump is read in the shape that it had before.
        if moved is None:
            return None
        spread = _moved_with_axis(moves.moveaxis(lines, -1, axis), step, axis, moved)
        lines, axis = moves.moveaxis(spread, moved, -1), moved
    shape = chain[0].shape if chain else result.shape
    lines = moves.reshape(lines, (*shape, candidates)) if count == 1 else lines
    dtype = next(DTYPES[name] for name in ("uint8", "uint16", "uint32", "uint64") if count <= DTYPES[name].max)
    return make("places", [lines], (*lines.shape, 2), dtype, **result.params), None if count == 1 else axis


def unordered(results: Mapping[str, Node]) -> dict[str, str]:
    """For each output of a top-k that may come in any order, the output that has its indices."""
    found: dict[str, str] = {}
    for indices, result in results.items():
        rank = behind(result, ("transpose", "reshape", "cast"))
        if rank.op == "rank" and rank.params.get("is_unordered"):
            alike = (name for name, other in results.items() if other.shape == result.shape)
            found |= {name: indices for name in alike if rank in ancestors([results[name]])}
    return found


def _moved_with_last(lines: Node, step: Node) -> Node:
    if step.op == "transpose":
        return moves.transpose(lines, (*step["order"], step.ndim))
    if step.op == "slice":
        return moves.part(lines, (*step["spans"], range(lines.shape[-1])))
    return lines


def _new_axis(step: Node, axis: int) -> int | None:
    """Where a step puts an axis, if it keeps it whole."""
    before = step.args[0].shape
    if step.op == "transpose":
        return step["order"].index(axis)
    if step.op == "slice":
        return axis if step["spans"][axis] == range(before[axis]) else None
    fitting = (
        each
        for each, size in enumerate(step.shape)
        if size == before[axis] and math.prod(step.shape[:each]) == math.prod(before[:axis])
    )
    return next(fitting, None)


def _moved_with_axis(x: Node, step: Node, axis: int, moved: int) -> Node:
    """The step, done to an array that is longer along `axis`."""
    if step.op == "transpose":
        return moves.transpose(x, step["order"])
    if step.op == "slice":
        return moves.part(
            x, tuple(range(x.shape[axis]) if each == axis else span for each, span in enumerate(step["spans"]))
        )
    return moves.reshape(x, [x.shape[axis] if each == moved else size for each, size in enumerate(step.shape)])


def fewest_shared(result: Node) -> int | None:
    """The size of the smallest computed array that is spread over a larger one, such as a norm's scales."""
    nodes = ancestors([result])
    spread = (
        arg
        for node in nodes
        if PRIMITIVES[node.op].kind == "map" or node.op == "broadcast"
        for arg in node.args
        if arg.size < node.size
    )
    return min(
        (arg.size for arg in spread if not arg.is_constant and behind(arg, (*MOVES, "retype")).op != "input"),
        default=None,
    )
