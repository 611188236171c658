"""Outputs of indices from an order, which are judged by the places that each candidate may take."""

import math
from collections.abc import Mapping

from goldenctl.graph import moves
from goldenctl.graph.node import Node, ancestors, make
from goldenctl.graph.patterns import behind
from goldenctl.tensors.dtypes import DTYPES


def table_of_ranks(result: Node) -> tuple[Node, int | None] | None:
    """Gives a node for the places that each candidate of a sort may take, and the output's axis of ranks.

    That axis is None where only one rank is asked for. Only steps that keep each fiber together are followed.
    """
    chain = []
    while result.op in ("transpose", "reshape", "slice") or (result.op == "cast" and result.dtype.kind == "int"):
        chain.append(result)
        result = result.args[0]
    if result.op != "rank":
        return None
    count, candidates = result.shape[-1], result.args[0].shape[-1]
    fibers, axis = result.args[0], result.ndim - 1  # `fibers` has the output's other axes, and then the candidates
    for step in reversed(chain):
        if step.op == "cast":
            continue
        if count == 1:  # The output has an element for each fiber.
            fibers = _moved_with_last(moves.reshape(fibers, (*step.args[0].shape, candidates)), step)
            continue
        moved = _new_axis(step, axis)
        if moved is None and step.op == "reshape" and step is next(each for each in chain if each.op != "cast"):
            break  # The dump is read in the shape that it had before.
        if moved is None:
            return None
        spread = _moved_with_axis(moves.moveaxis(fibers, -1, axis), step, axis, moved)
        fibers, axis = moves.moveaxis(spread, moved, -1), moved
    shape = chain[0].shape if chain else result.shape
    fibers = moves.reshape(fibers, (*shape, candidates)) if count == 1 else fibers
    dtype = next(DTYPES[name] for name in ("uint8", "uint16", "uint32", "uint64") if count <= DTYPES[name].max)
    places = make("places", [fibers], (*fibers.shape, 2), dtype, **result.params)
    return places, (None if count == 1 else axis)


def unordered(results: Mapping[str, Node]) -> dict[str, str]:
    """Maps each output of a top-k that may come in any order to the output that has its indices."""
    found: dict[str, str] = {}
    for indices, result in results.items():
        rank = behind(result, ("transpose", "reshape", "cast"))
        if rank.op == "rank" and rank.params.get("is_unordered"):
            alike = (name for name, other in results.items() if other.shape == result.shape)
            found |= {name: indices for name in alike if rank in ancestors([results[name]])}
    return found


def _moved_with_last(fibers: Node, step: Node) -> Node:
    if step.op == "transpose":
        return moves.transpose(fibers, (*step["order"], step.ndim))
    if step.op == "slice":
        return moves.part(fibers, (*step["spans"], range(fibers.shape[-1])))
    return fibers


def _new_axis(step: Node, axis: int) -> int | None:
    """Gives the axis to which a step moves `axis`, or None if it does not keep it whole."""
    before = step.args[0].shape
    if step.op == "transpose":
        return step["order"].index(axis)
    if step.op == "slice":
        return axis if step["spans"][axis] == range(before[axis]) else None
    outer = math.prod(before[:axis])
    as_long = (each for each, size in enumerate(step.shape) if size == before[axis])
    return next((each for each in as_long if math.prod(step.shape[:each]) == outer), None)


def _moved_with_axis(x: Node, step: Node, axis: int, moved: int) -> Node:
    """Applies a step's move to an array that is longer along `axis`."""
    if step.op == "transpose":
        return moves.transpose(x, step["order"])
    if step.op == "slice":
        spans = (range(x.shape[axis]) if each == axis else span for each, span in enumerate(step["spans"]))
        return moves.part(x, tuple(spans))
    return moves.reshape(x, [x.shape[axis] if each == moved else size for each, size in enumerate(step.shape)])
