"""Records what `.item()` gives. A computed float keeps its node, so that its error is not lost in plain Python."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partialmethod
from typing import Any

from goldenctl.frontends.numpy.session import certain_values, concretize
from goldenctl.graph import composites, moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import FLOAT64

# ATen hands a number on as a plain float, so during a call it is known again by its value.
_PASSED: ContextVar[Sequence["RecordedFloat"]] = ContextVar("computed numbers", default=())
_STEPS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}


class RecordedFloat(float):
    """A Python float that carries the node that computed it."""

    node: Node

    def __new__(cls, value: float, node: Node) -> "RecordedFloat":
        self = super().__new__(cls, value)
        self.node = steps.retyped(node, FLOAT64)
        return self

    def __neg__(self) -> "RecordedFloat":
        return RecordedFloat(-float(self), steps.elementwise("negative", self.node))

    def _with(self, name: str, is_reflected: bool, other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        nodes = [self.node, other.node if isinstance(other, RecordedFloat) else constant(other, FLOAT64)]
        values = [float(self), float(other)]
        if is_reflected:
            nodes, values = nodes[::-1], values[::-1]
        value = getattr(operator, name)(*values)
        node = composites.power(*nodes) if name == "pow" else steps.elementwise(_STEPS[name], *nodes)
        return RecordedFloat(value, node)


for _name in _STEPS:
    setattr(RecordedFloat, f"__{_name}__", partialmethod(RecordedFloat._with, _name, False))
    setattr(RecordedFloat, f"__r{_name}__", partialmethod(RecordedFloat._with, _name, True))


def number_of(node: Node) -> Any:
    if not node.dtype.is_float or node.is_constant:
        return certain_values(node, "item()").item()
    found = concretize(node)
    return found.value.item() if found.variance is None else RecordedFloat(found.value.item(), moves.reshape(node, ()))


@contextmanager
def passing(numbers: Sequence[RecordedFloat]) -> Iterator[None]:
    """Lets `node_of` recognise these numbers during one call."""
    token = _PASSED.set(numbers)
    try:
        yield
    finally:
        _PASSED.reset(token)


def node_of(value: object) -> Node | None:
    if isinstance(value, RecordedFloat):
        return value.node
    return next((each.node for each in _PASSED.get() if each == value), None) if isinstance(value, float) else None
