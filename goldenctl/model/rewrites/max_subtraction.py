"""The maximum that is subtracted before an exponential only keeps it in range. Where it cancels, so does its error.

Each node gets its response to an error d in each maximum: it moves by a multiple of d, or by a factor of exp(that).
A maximum cancels if no response to it reaches a result, or a step that does not keep this form.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.model.rules.facts import Facts
from goldenctl.model.rules.function_errors import EXPONENTIALS
from goldenctl.model.rules.nonsmooth import CLASSIFICATIONS, COMPARISONS
from goldenctl.model.rules.traits import CASTS

_BASES = {"exp": 1.0, "exp2": math.log(2), "log": 1.0, "log2": math.log(2)}
_CANCELLED = 1e-6  # A smaller multiple is what the rounding of a constant, such as log2(e), leaves of none.
_KEEPING = VIEWS | CASTS | {"unjudged"}


@dataclass(frozen=True)
class _Response:
    is_factor: bool = False
    multiples: dict[Node, float] = field(default_factory=dict)  # by maximum

    def times(self, factor: float, is_factor: bool | None = None) -> "_Response":
        multiples = {maximum: multiple * factor for maximum, multiple in self.multiples.items()}
        return _Response(self.is_factor if is_factor is None else is_factor, multiples)

    def plus(self, other: "_Response", sign: int = 1) -> "_Response":
        own, others = self.multiples, other.multiples
        sums = {maximum: own.get(maximum, 0) + sign * others.get(maximum, 0) for maximum in own | others}
        is_factor = self.is_factor if self.multiples else other.is_factor
        return _Response(is_factor, {maximum: each for maximum, each in sums.items() if abs(each) > _CANCELLED})


def _response_of_binary(node: Node, a: _Response, b: _Response) -> _Response | None:
    are_factors = {each.is_factor for each in (a, b) if each.multiples}
    sign = -1 if node.op in ("subtract", "divide") else 1
    left, right = map(scalar_of, node.args)
    if node.op in ("multiply", "divide", "matmul") and are_factors == {True}:
        return a.plus(b, sign)
    if node.op in ("multiply", "divide") and are_factors == {False}:
        if right:
            return a.times(right**sign)
        return b.times(left) if left and sign > 0 else None
    if node.op in ("add", "subtract") and are_factors == {False}:
        return a.plus(b, sign)
    if node.op in ("add", "subtract") and are_factors == {True}:
        if not a.plus(b, -1).multiples or _is_zero(node.args[1]):
            return a
        return b if _is_zero(node.args[0]) else None
    return None


def _is_zero(term: Node) -> bool:
    """Says whether a term is zeros, perhaps rescaled, as at the start of a running sum."""
    return any(scalar_of(each) == 0 for each in (term, *(term.args if term.op == "multiply" else ())))


def _response(node: Node, operands: list[_Response]) -> _Response | None:
    """Gives a step's response from those of its operands, or None if it is neither an offset nor a factor."""
    x = operands[0]
    if node.op in _KEEPING or (node.op == "sum" and x.is_factor):
        return x
    if node.op == "negative":
        return x if x.is_factor else x.times(-1)
    if node.op in EXPONENTIALS and not x.is_factor:
        return x.times(_BASES[node.op], is_factor=True)
    if node.op in ("log", "log2") and x.is_factor:
        return x.times(1 / _BASES[node.op], is_factor=False)
    if node.op == "where" and not x.multiples:  # A mask puts a constant in some places.
        varying = [each for arg, each in zip(node.args[1:], operands[1:], strict=True) if not arg.is_constant]
        return varying[0] if len(varying) == 1 else None
    return _response_of_binary(node, *operands) if len(operands) == 2 else None


def _ignores_errors(node: Node) -> bool:
    """Says whether a small error in the operand makes no difference, as in a test for infinity."""
    is_limit = any(abs(scalar_of(arg) or 0) == math.inf for arg in node.args)
    return node.op in CLASSIFICATIONS or (node.op in COMPARISONS and is_limit)


def _cancelling(nodes: list[Node], results: Sequence[Node]) -> set[Node]:
    """Finds the maxima whose error reaches no result."""
    responses: dict[Node, _Response] = {}
    maxima: dict[Node, set[Node]] = {}  # with the earlier ones that each is the maximum of
    leaked, none = set[Node](), _Response()
    for node in nodes:
        operands = [responses.get(arg, none) for arg in node.args]
        reaching = set[Node]().union(*(each.multiples for each in operands))
        is_running = node.op == "maximum" and reaching and not any(each.is_factor for each in operands)
        if node.op == "max" or is_running:
            maxima[node], responses[node] = reaching, _Response(False, {node: 1.0})
            if not is_running:
                leaked |= reaching
        elif reaching and (found := _response(node, operands)):
            responses[node] = found
        elif not _ignores_errors(node):
            leaked |= reaching
    leaked.update(*(responses.get(result, none).multiples for result in results))
    for maximum in reversed(maxima):
        if maximum in leaked:
            leaked |= maxima[maximum]
    return maxima.keys() - leaked


def with_certain_maxima(results: Sequence[Node]) -> list[Node]:
    """Marks as free of error each maximum whose error cancels before it reaches a result."""
    nodes = ancestors(results)
    maxima = _cancelling(nodes, results) if any(node.op in EXPONENTIALS for node in nodes) else set()

    def remake(node: Node, args: list[Node]) -> Node:
        if node.op == "max":
            return node.rebuilt(args, facts=Facts(is_certain=True))  # Its variance then need not be worked out at all.
        return node.rebuilt(args).then("certain")

    return remade(results, remake, only=maxima)
