"""Reading off a kernel's graph where its errors may be correlated in ways that the variance rules do not follow.

The rules take the terms of a sum to err independently, but for a factor that they all share. That fails once terms
share a row's mean, or have each come through one matmul. Along a long path, small misjudgements also multiply.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from goldenctl.evaluation.patterns import MOVES, behind, is_square
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node
from goldenctl.rules import PRIMITIVES
from goldenctl.rules.functions import FUNCTIONS
from goldenctl.rules.smooth import ARITHMETIC
from goldenctl.tensors.rounding import round_to

FOLDS = ("matmul", "sum", "cumsum", "prod", "cumprod", "scatter")
ROUNDINGS = ("may_round", "may_round_exact", "narrow")
SAME_VALUES = ("retype", "overflow", "stage", "unjudged", "doubted")
_SMOOTH = {*ARITHMETIC, *FUNCTIONS, *FOLDS, *ROUNDINGS, *SAME_VALUES, *MOVES, "negative", "absolute", "scale"}
_KINKS = ("maximum", "minimum", "fmax", "fmin", "max", "min", "cummax", "cummin", "where")
_DEEPEST = 3  # sums on one path, as in attention: the scores, their total and the weighted values
_MOST_REJOINS = 8  # on one path, of two operands that have one source. A GELU has five.


class Sharing(IntEnum):
    NONE = 0
    FACTOR = 1  # as a norm's scale, which moves a sum in proportion
    ANY = 2


@dataclass(frozen=True)
class Errors:
    """What the graph shows of the errors in one node."""

    sharing: Sharing = Sharing.NONE
    sources: int = 0  # where errors are shared, how many there are at most; 0 if that is not known
    depth: int = 0
    rejoins: int = 0
    is_simulated: bool = False


def is_continuous(node: Node) -> bool:
    """Whether the step takes slightly other floats to a slightly other result, so that it can simply be run on them."""
    is_settled = node.op == "where" and "decision" in node.params
    is_of_floats = node.dtype.is_float and (node.op == "where" or all(x.dtype.is_float for x in node.args[:1]))
    return is_of_floats and not is_settled and (node.op in _SMOOTH or node.op in _KINKS) and not is_certain(node)


def is_certain(node: Node) -> bool:
    return node.op == "certain" or bool(node.params.get("is_certain"))


def adds_error(node: Node) -> bool:
    if node.op == "scatter":
        return node["combine"] in ("sum", "prod")
    return node.op in (*ARITHMETIC, *FUNCTIONS, *FOLDS, *ROUNDINGS)


def _is_coarse(constant: Node) -> bool:
    """Whether it is a number that loses digits in 16 bits. Its rounding in float32 is lost in that of any sum."""
    value = scalar_of(constant.args[0]) if constant.op == "may_round_exact" and constant["format"].bits == 16 else None
    return bool(value and math.isfinite(value) and round_to(np.array(value), constant["format"]) != value)


def _spread(node: Node, arg: Node, errors: Errors) -> Errors:
    """An operand's errors as the step meets them, which is many times each if it broadcasts."""
    if arg.size == node.size or not (PRIMITIVES[node.op].kind == "map" or node.op == "broadcast"):
        return errors
    if not arg.dtype.is_float or (arg.is_constant and not (node.op in ("add", "subtract") and _is_coarse(arg))):
        return errors
    sharing = Sharing.FACTOR if node.op in ("multiply", "divide") else Sharing.ANY
    return replace(errors, sharing=max(errors.sharing, sharing), sources=0 if errors.sharing else arg.size)


def _has_one_sign(terms: Node) -> bool:
    """The rule for a sum lets such terms err alike."""
    source = behind(terms, (*ROUNDINGS, *SAME_VALUES))
    return source.op in ("exp", "exp2") or is_square(source)


def _of_step(node: Node, operands: list[Errors], has_exact_condition: bool) -> Errors:
    sharing = max(each.sharing for each in operands)
    sources = min((each.sources for each in operands if each.sharing), default=0)
    depth, rejoins = max(each.depth for each in operands), max(each.rejoins for each in operands)
    is_simulated = any(each.is_simulated for each in operands)
    if node.op in FOLDS and adds_error(node):
        is_shared = sharing is Sharing.ANY and not (node.op == "sum" and _has_one_sign(node.args[0]))
        is_simulated |= is_shared or depth >= _DEEPEST
        after = Sharing.NONE if node.op == "sum" and not is_simulated else Sharing.ANY
        return Errors(after, 0, depth + 1, rejoins, is_simulated)
    rejoins += bool(node.params.get("related"))
    if node.op in _KINKS and not has_exact_condition:
        # No run may reach a kink that a kernel does, so its rule takes over until the next sum.
        return Errors(Sharing.ANY if is_simulated else sharing, sources, depth, min(rejoins, _MOST_REJOINS - 1))
    if node.size <= sources:
        sharing, sources = Sharing.NONE, 0
    return Errors(sharing, sources, depth, rejoins, is_simulated or rejoins > _MOST_REJOINS)


def errors_of(nodes: Sequence[Node]) -> dict[Node, Errors]:
    """For each of a kernel's nodes that may err. After a jump, such as a rounding to int8, errors start afresh."""
    found: dict[Node, Errors] = {}
    for node in (node for node in nodes if node.args and not is_certain(node)):
        operands = [_spread(node, arg, found[arg]) for arg in node.args if arg in found]
        if operands and is_continuous(node):
            found[node] = _of_step(node, operands, node.op == "where" and node.args[0] not in found)
        elif operands or (node.dtype.is_float and adds_error(node)):
            found[node] = Errors(depth=int(node.op in FOLDS))
    return found
