"""Defines an edit of a graph, the two hypotheses that become edits once they are fitted, and the common changes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from goldenctl.edits.idioms import is_elementwise
from goldenctl.graph import moves, steps
from goldenctl.graph.differentiation import differentiated
from goldenctl.graph.leaves import constant, full
from goldenctl.graph.node import Node, ancestors, new_node
from goldenctl.graph.source_locations import Place
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.rounding import Mode

Change = Callable[[Node], Node]  # It gets a step whose operands are already edited.
ELEMENTS = "<elements>"  # In words that are a whole sentence, this stands for the elements that the edit explains.
TILES = (8, 16, 32, 64, 128, 256, 512, 1024)  # the sizes in which kernels usually cut an axis


class Odds(IntEnum):
    """How likely a bug is. Of several edits that give the same dump, the more usual one is named."""

    USUAL = 0
    UNUSUAL = 1
    VAGUE = 2  # It could stand at many steps, as a factor can.


def _is_consistent(old: Node, new: Node, operands: Sequence[Node]) -> bool:
    """Says whether a step suits operands whose shape an edit has changed. It must be made anew, or keep its shape."""
    reshaped = [now.shape for was, now in zip(old.args, operands, strict=True) if now.shape != was.shape]
    if not reshaped or new.op != old.op or new.shape != old.shape:
        return True
    if new.op == "matmul":
        return steps.matmul(new.args[0], new.args[1], new.dtype).shape == new.shape
    if "axes" in new.params:
        return steps.reduce(new.op, new.args[0], new["axes"], keepdims=True).shape == new.shape
    return (is_elementwise(new) or new.op == "broadcast") and np.broadcast_shapes(new.shape, *reshaped) == new.shape


@dataclass(frozen=True, eq=False)
class Edit:
    """One bug: the steps that it changes, and the words that report it."""

    changes: Mapping[Node, Change]
    words: str = ""  # the rest of "the dump is right if"
    place: Place | None = None
    odds: Odds = Odds.USUAL
    kind: str = "step"
    # By step: one of its operands, and the other node of the formula that it reads in its place.
    rewired: Mapping[Node, tuple[Node, Node]] = field(default_factory=dict)
    fitted: int = 0  # how many numbers in it were read off the dump
    advice: str = ""  # a parameter of the case that makes this very edit
    held_in: DType | None = None  # for a loss of precision, the format
    is_of_forward_pass: bool = False  # whether it is for the formula's `forward` results

    def applied(self, nodes: Sequence[Node]) -> dict[Node, Node]:
        """Gives the new version of each node that the edit changes. `nodes` is a whole graph, operands first."""
        new: dict[Node, Node] = {}
        for node in nodes:
            args = node.args
            if node.op == "gradient":
                x, *others = (new.get(arg, arg) for arg in args)
                is_read = args[0] in ancestors(others[::2])  # An edit of how it is read lies between the two.
                new[node] = differentiated(args[0] if is_read else x, others[::2], others[1::2])
                continue
            if node in self.rewired:
                old, other = self.rewired[node]
                args = tuple(other if arg is old else arg for arg in args)
            elif node not in self.changes and not any(arg in new for arg in args):
                continue
            rebuilt = node.rebuilt(new.get(arg, arg) for arg in args)
            new[node] = self.changes[node](rebuilt) if node in self.changes else rebuilt
            if not _is_consistent(node, new[node], rebuilt.args):
                raise ValueError("this edit gives a step an operand of a shape that it cannot take")
        return new


@dataclass(frozen=True)
class FittedConstant:
    """A hypothesis with an edit for each value of one number. `own` is the value that changes nothing."""

    at: Callable[[float], Edit]
    own: float
    guesses: Sequence[float]
    is_divisor: bool = False  # The result is then more nearly linear in its reciprocal.
    limits: tuple[float, float] = (-math.inf, math.inf)  # of the values that anyone would write
    is_count: bool = False  # Nobody writes one that is not whole.


@dataclass(frozen=True)
class FittedRange:
    """A hypothesis with an edit for each range of a sum's terms, and each weight that they may have in place of 1."""

    at: Callable[[range, float], Edit]
    total: Node
    terms: Node  # with the axes of `total`, and a last one along the sum


Hypothesis = Edit | FittedConstant | FittedRange


def with_item(args: tuple[Node, ...], place: int, new: Node) -> tuple[Node, ...]:
    return (*args[:place], new, *args[place + 1 :])


def on_operand(place: int, change: Change) -> Change:
    """Gives the change of a step that applies `change` to one of its operands."""
    return lambda node: node.rebuilt(with_item(node.args, place, change(node.args[place])))


def with_number(x: Node, op: str, value: float) -> Node:
    """Applies a binary primitive to `x` and a scalar."""
    return x.then(op, constant(value, x.dtype))


def flipped(x: Node, axes: Sequence[int]) -> Node:
    return moves.part(x, tuple(range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)))


def first_along(axis: int, x: Node) -> Node:
    return moves.broadcast(moves.part(x, moves.along(x.shape, axis, range(1))), x.shape)


def regrouped(first: int, second: int, inner: int, x: Node) -> Node:
    """Reads each run of [first, second, inner] elements as [second, first, inner]."""
    return moves.reshape(moves.moveaxis(moves.reshape(x, (-1, first, second, inner)), 1, 2), x.shape)


def cast_to(dtype: DType, x: Node, mode: Mode = "rint", saturate: bool = False) -> Node:
    """Makes a cast that no simplification removes."""
    return steps.elementwise("cast", x, dtype=dtype, mode=mode, saturate=saturate)


def filled(value: float) -> Change:
    return lambda x: full(x.shape, value, x.dtype)


def replaced_by(node: Node) -> Change:
    return lambda _: node


def with_op(op: str) -> Change:
    return lambda node: new_node(op, node.args, node.shape, node.dtype, node.params, node.place)


def with_params(**params: object) -> Change:
    return lambda node: node.rebuilt(node.args, **params)
