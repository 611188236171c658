"""Nodes with no operands."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl.graph.node import Node, make
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import INT64, Array, DType, as_dtype, carrier
from goldenctl.tensors.views import View


@dataclass(frozen=True, eq=False)
class Data:
    """A constant's elements. Scalars of equal bits are equal, so that they share a node."""

    values: Array
    doubts: Array | None = None  # for indices that were read off a mask which rounding leaves in doubt

    def _key(self) -> object:
        return id(self) if self.values.ndim or self.doubts is not None else self.values.tobytes()

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key() == other._key()


def of_input(name: str, view: View) -> Node:
    return make("input", (), view.shape, view.dtype, name=name, view=view)


def constant(values: Any, dtype: DType | None = None, doubts: Array | None = None) -> Node:
    """Makes a node from a copy of the values. Floats are not rounded to `dtype`, since 0.1 means a tenth."""
    dtype = dtype or as_dtype(np.asarray(values).dtype)
    held = np.array(values, carrier(dtype))
    return make("constant", (), held.shape, dtype, data=Data(held, doubts))


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    scalar = constant(value, dtype)
    return make("broadcast", [scalar], shape, dtype) if shape else scalar


def unwritten(shape: Shape, dtype: DType) -> Node:
    """Makes zeros that stand for any values."""
    scalar = constant(0, dtype).then("unjudged", constant(True))
    return make("broadcast", [scalar], shape, dtype) if shape else scalar


def iota(size: int, is_lazy: bool = False) -> Node:
    """Makes the integers from 0 to size - 1. What is made from a lazy iota is never held whole as a table."""
    return make("iota", (), (size,), INT64, is_lazy=is_lazy)


def scalar_of(node: Node) -> Any:
    """Gives the value of a constant scalar, however it is broadcast, or None for any other node."""
    while node.op in ("broadcast", "reshape", "retype"):
        node = node.args[0]
    return node["data"].values.item() if node.op == "constant" and node.size == 1 else None
