"""Finding the roundings that a formula's result depends on, and making them real.

Elsewhere a cast or a 16-bit step is only a rounding that a kernel may make, and the golden keeps the exact value.
That would give the residue of a rounding as zero, and would hide an overflow from the formula's own test for one.
"""

import math
from collections import Counter
from collections.abc import Sequence

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors, new_node, remade
from goldenctl.model.rules.nonsmooth import CLASSIFICATIONS, COMPARISONS
from goldenctl.model.rules.primitive import is_computed
from goldenctl.model.rules.traits import CONVERSIONS
from goldenctl.tensors.dtypes import FLOAT16

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "stage": (1,), **dict.fromkeys(CONVERSIONS, (1,))}
_LONGEST_RESIDUE = 16  # steps. Knuth's TwoSum, the longest in use, has six and their casts.


def _cancelling_steps(residue: Node) -> list[Node]:
    """Lists the steps of a sum that is zero but for their roundings, as `x - x.half()` is. Another sum has none."""
    terms, steps = Counter({residue: 1}), list[Node]()
    while terms:
        last = max(terms, key=lambda node: node.number)
        if last.op not in _SIGNS or not last.args[0].dtype.is_float or len(steps) == _LONGEST_RESIDUE:
            return []
        steps.append(last)
        times = terms.pop(last)
        for arg, sign in zip(last.args, _SIGNS[last.op], strict=True):
            terms[arg] += times * sign
            if not terms[arg]:
                del terms[arg]
    return steps if len(steps) > 1 else []


def _is_narrowing(node: Node) -> bool:
    return node.op in CONVERSIONS and not node.dtype.holds(node.args[0].dtype)


def _really_rounded(node: Node) -> Node:
    if node.op in ("add", "subtract") and node.dtype.bits < 64:
        operand = node.rebuilt(node.args, is_exact=True)
    elif _is_narrowing(node):
        (operand,) = node.args
    else:
        return node
    return new_node("cast", (operand,), node.shape, node.dtype, {"mode": "rint", "saturate": False}, node.place)


def tests_for_overflow(node: Node) -> bool:
    if node.op in COMPARISONS:
        return any(scalar_of(arg) == math.inf for arg in node.args)
    return node.op in CLASSIFICATIONS


def _may_overflow(node: Node) -> bool:
    if not node.dtype.is_float or node.is_constant or node.params.get("is_inner") or node.dtype.bits not in (16, 32):
        return False
    return _is_narrowing(node) or (node.op not in CONVERSIONS and is_computed(node))


def _overflowing_steps(nodes: Sequence[Node]) -> set[Node]:
    """Finds the steps whose overflow a test would see: any in float16, and the last one in a wider range."""
    tested = [arg for node in nodes if tests_for_overflow(node) for arg in node.args]
    last = ancestors(tested, lambda node: () if _may_overflow(node) else node.args)
    in_float16 = (node for node in ancestors(tested) if node.dtype is FLOAT16)
    return set(filter(_may_overflow, (*last, *in_float16)))


def with_real_casts(roots: Sequence[Node]) -> list[Node]:
    """Gives the same formula, in which each rounding and overflow that a result depends on takes place."""
    nodes = ancestors(roots)
    sums = (node for node in nodes if node.op in ("add", "subtract") and not node.is_constant)
    rounded = {step for node in sums for step in _cancelling_steps(node)}
    overflowing = _overflowing_steps(nodes)

    def remake(node: Node, args: list[Node]) -> Node:
        return _really_rounded(node.rebuilt(args)) if node in rounded else node.rebuilt(args, overflows=True)

    return remade(roots, remake, only=rounded | overflowing)


def with_overflows(roots: Sequence[Node]) -> list[Node]:
    """Gives the same formula, in which a step that is beyond the range of its dtype may give anything."""
    floats = (node for node in ancestors(roots) if node.dtype.is_float and node.dtype.bits in (16, 32))
    steps = {node for node in floats if node.op in CONVERSIONS or is_computed(node)}
    return remade(roots, lambda node, args: node.rebuilt(args, may_overflow=True), only=steps)
