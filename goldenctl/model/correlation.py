"""Reading off a kernel's graph where its errors may be correlated in ways that the variance rules do not follow.

The rules take the terms of a sum to err independently, but for a factor that they all share. That fails once terms
share a row's mean, or have each come through one matmul. Along a long path, small misjudgements also multiply.
Neither matters for float32 errors that a rounding to 16 bits drowns.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import SQUARE, step, through
from goldenctl.model.rules.facts import facts_of
from goldenctl.model.rules.function_errors import EXPONENTIALS
from goldenctl.model.rules.primitive import is_elementwise
from goldenctl.model.rules.traits import ACCUMULATIONS, CASTS, KINKS, MARKS, MEASURED, ROUNDED, ROUNDINGS, SMOOTH
from goldenctl.tensors.dtypes import FLOAT32
from goldenctl.tensors.rounding import round_to

_OF_ONE_SIGN = through(CASTS | MARKS, step(EXPONENTIALS) | SQUARE)  # The rule for a sum lets such terms err alike.
_DEEPEST = 3  # sums on one path, as in attention: the scores, their total and the weighted values
_MOST_REJOINS = 8  # on one path, of two operands that have one source. A GELU has five.
_ROOM_WHEN_DROWNED = 2  # times those limits. A rounding to 16 bits is 8,000 times one to float32, or more.


class Sharing(IntEnum):
    """What the errors of a node's elements may have in common."""

    NONE = 0
    FACTOR = 1  # as a norm's scale, which moves a sum in proportion
    ANY = 2


class Errors(NamedTuple):
    """What the graph shows of the errors in one node."""

    sharing: Sharing = Sharing.NONE
    axes: frozenset[int] | None = frozenset()  # along which errors are shared, counted from the end; None if not known
    sources: int = 0  # where errors are shared, how many there are at most; 0 if that is not known
    depth: int = 0
    rejoins: int = 0
    is_narrow: bool = False  # whether a rounding to less than float32 is among them
    is_simulated: bool = False


def is_continuous(node: Node) -> bool:
    """Says whether slightly other floats give a slightly other result, so that a simulation can run the step."""
    is_settled = node.op == "where" and "decision" in node.params
    is_of_floats = node.dtype.is_float and (node.op == "where" or all(x.dtype.is_float for x in node.args[:1]))
    return is_of_floats and not is_settled and (node.op in SMOOTH or node.op in KINKS) and not is_certain(node)


def is_certain(node: Node) -> bool:
    return node.op == "certain" or facts_of(node).is_certain


def adds_error(node: Node) -> bool:
    if node.op == "scatter":
        return node["combine"] in ("sum", "prod")
    return node.op in ROUNDINGS or (node.op in ROUNDED and (node.op in SMOOTH or node.op in MEASURED))


def _is_rounded_constant(constant: Node) -> bool:
    """Says whether a node is a constant number that loses digits when it is rounded to 16 bits."""
    value = scalar_of(constant.args[0]) if constant.op == "may_round_exact" and constant["format"].bits == 16 else None
    return bool(value and math.isfinite(value) and round_to(np.array(value), constant["format"]) != value)


def _is_narrow_rounding(node: Node) -> bool:
    if node.op not in ROUNDINGS or (node.is_constant and not _is_rounded_constant(node)):
        return False
    return node.params.get("format", node.dtype).fraction < FLOAT32.fraction


def _as_broadcast(node: Node, arg: Node, errors: Errors) -> Errors:
    """Gives an operand's errors as the step meets them, which is many times each if it broadcasts."""
    if not is_elementwise(node) and node.op != "broadcast":
        keeps_axes = node.op in ACCUMULATIONS or node.op == "retype" or not errors.sharing
        return errors if keeps_axes else errors._replace(axes=None)
    is_rounded_constant = node.op in ("add", "subtract") and _is_rounded_constant(arg)
    if arg.size == node.size or not arg.dtype.is_float or (arg.is_constant and not is_rounded_constant):
        return errors
    sharing = Sharing.FACTOR if node.op in ("multiply", "divide") else Sharing.ANY
    repeated = {axis for axis in range(-node.ndim, 0) if axis < -arg.ndim or arg.shape[axis] < node.shape[axis]}
    axes = None if errors.axes is None else errors.axes | repeated
    return errors._replace(sharing=max(errors.sharing, sharing), axes=axes, sources=0 if errors.sharing else arg.size)


def _adds_shared_errors(fold: Node, errors: Errors) -> bool:
    if errors.sharing is not Sharing.ANY or fold.op != "sum":
        return errors.sharing is Sharing.ANY
    summed = {axis - fold.args[0].ndim for axis in fold["axes"]}
    return (errors.axes is None or not summed.isdisjoint(errors.axes)) and not _OF_ONE_SIGN.match(fold.args[0])


@lru_cache(1024)
def _joined(*operands: Errors) -> Errors:
    """Gives the errors of all operands together. Beside narrow errors, those of float32 do not count."""
    is_narrow = any(each.is_narrow for each in operands)
    counted = [each for each in operands if each.is_narrow == is_narrow]
    axes = [each.axes for each in counted if each.axes is not None]
    return Errors(
        sharing=max(each.sharing for each in counted),
        axes=frozenset[int]().union(*axes) if len(axes) == len(counted) else None,
        sources=min((each.sources for each in counted if each.sharing), default=0),
        depth=max(each.depth for each in counted),
        rejoins=max(each.rejoins for each in counted),
        is_narrow=is_narrow,
        is_simulated=any(each.is_simulated for each in operands),
    )


def _after_fold(fold: Node, errors: Errors, is_drowned: bool) -> Errors:
    if is_drowned:
        is_simulated = errors.is_simulated or errors.depth >= _DEEPEST * _ROOM_WHEN_DROWNED
    else:
        is_simulated = errors.is_simulated or errors.depth >= _DEEPEST or _adds_shared_errors(fold, errors)
    is_independent = fold.op == "sum" and not is_simulated
    sharing, axes = (Sharing.NONE, frozenset[int]()) if is_independent else (Sharing.ANY, None)
    return errors._replace(sharing=sharing, axes=axes, sources=0, depth=errors.depth + 1, is_simulated=is_simulated)


def _after_step(node: Node, errors: Errors, is_drowned: bool, has_exact_condition: bool) -> Errors:
    """Describes the errors after a continuous step, and decides whether they must be simulated."""
    if node.op in ACCUMULATIONS and adds_error(node):
        return _after_fold(node, errors, is_drowned)
    if _is_narrow_rounding(node) and not errors.is_narrow:
        return Errors(is_narrow=True, is_simulated=errors.is_simulated)
    rejoins = errors.rejoins + facts_of(node).is_correlated
    if node.op in KINKS and not has_exact_condition:
        # No run may reach a kink that a kernel does, so its rule takes over until the next sum.
        errors = errors._replace(sharing=Sharing.ANY, axes=None) if errors.is_simulated else errors
        return errors._replace(rejoins=min(rejoins, _MOST_REJOINS - 1), is_simulated=False)
    if node.size <= errors.sources:
        errors = errors._replace(sharing=Sharing.NONE, axes=frozenset(), sources=0)
    most_rejoins = _MOST_REJOINS * (_ROOM_WHEN_DROWNED if is_drowned else 1)
    return errors._replace(rejoins=rejoins, is_simulated=errors.is_simulated or rejoins > most_rejoins)


def errors_of(nodes: Sequence[Node], unrounded: Iterable[Node]) -> dict[Node, Errors]:
    """Describes the errors of each of a kernel's nodes that may err. After a jump, such as to int8, they start afresh.

    `unrounded` has the results whose float32 errors are not drowned when they are stored.
    """
    exposed = set(ancestors(unrounded, lambda node: () if _is_narrow_rounding(node) else node.args))
    found: dict[Node, Errors] = {}
    # The rounding of a folded scale is left to its matmul's rule, so that a plain attention needs no runs.
    for node in (node for node in nodes if node.args and not is_certain(node) and not facts_of(node).is_folded):
        operands = [_as_broadcast(node, arg, found[arg]) for arg in node.args if arg in found]
        if operands and is_continuous(node):
            errors, has_exact_condition = _joined(*operands), node.op == "where" and node.args[0] not in found
            found[node] = _after_step(node, errors, not (errors.is_narrow or node in exposed), has_exact_condition)
        elif operands or (node.dtype.is_float and adds_error(node)):
            is_narrow = _is_narrow_rounding(node) or any(each.is_narrow for each in operands)
            found[node] = Errors(depth=int(node.op in ACCUMULATIONS), is_narrow=is_narrow)
    return found
