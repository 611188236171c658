"""An edit of a graph, and the two kinds of hypothesis that become one once they are fitted to a dump."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.graph.differentiation import differentiated
from goldenctl.graph.leaves import full
from goldenctl.graph.node import Node, ancestors, new_node
from goldenctl.graph.source_locations import Place
from goldenctl.model.rules import PRIMITIVES
from goldenctl.tensors.dtypes import DType

Change = Callable[[Node], Node]  # It gets a step whose operands are already edited.
ELEMENTS = "<elements>"  # In words that are a whole sentence, this stands for the elements that the edit explains.
# An edit is made without checks of its own, so one that does not suit a graph shows as any of these.
UNSUITED = (ValueError, LookupError, TypeError, ArithmeticError, GoldenctlError)


class Odds(IntEnum):
    """Of several edits that give the same dump, the more usual one is named."""

    USUAL = 0
    UNUSUAL = 1
    VAGUE = 2  # It could stand at many steps, as a factor can.


def _is_consistent(old: Node, rebuilt: Node, new: Node) -> bool:
    """An edit may change a step's shape. A reader must then be made anew, or broadcast its operands."""
    pairs = zip(old.args, rebuilt.args, strict=True)
    reshaped = [now for was, now in pairs if now.shape != was.shape]
    if not reshaped or new.op != old.op or new.shape != old.shape:
        return True
    broadcasts = PRIMITIVES[new.op].kind == "map" or new.op == "broadcast"
    return broadcasts and np.broadcast_shapes(new.shape, *(arg.shape for arg in reshaped)) == new.shape


@dataclass(frozen=True, eq=False)
class Edit:
    words: str  # the rest of "the dump is right if"
    changes: Mapping[Node, Change]
    place: Place | None
    odds: Odds = Odds.USUAL
    kind: str = "step"
    # By step: one of its operands, and the other node of the formula that it reads in its place.
    rewired: Mapping[Node, tuple[Node, Node]] = field(default_factory=dict)
    fitted: int = 0  # how many numbers in it were read off the dump
    advice: str = ""  # a parameter of the case that makes this very edit
    held_in: DType | None = None  # for a loss of precision, the format
    is_of_forward_pass: bool = False  # whether it is for the formula's `forward` results

    def applied(self, nodes: Sequence[Node]) -> dict[Node, Node]:
        """`nodes` is a whole graph, operands first. Gives the new version of each node that differs."""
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
            if not _is_consistent(node, rebuilt, new[node]):
                raise ValueError("this edit gives a step an operand of a shape that it cannot take")
        return new


@dataclass(frozen=True)
class FittedConstant:
    """An edit for each value of one number. `own` is the value that changes nothing."""

    at: Callable[[float], Edit]
    own: float
    guesses: Sequence[float]
    is_divisor: bool = False  # The result then follows its reciprocal more nearly in a line.
    limits: tuple[float, float] = (-math.inf, math.inf)  # of the values that anyone would write


@dataclass(frozen=True)
class FittedRange:
    """An edit for each range of a sum's terms, and each weight that those terms may have in place of 1."""

    at: Callable[[range, float], Edit]
    total: Node
    terms: Node  # with the axes of `total`, and a last one along the sum


NO_EDIT = Edit("", {}, None)
Hypothesis = Edit | FittedConstant | FittedRange


def with_item(args: tuple[Node, ...], place: int, new: Node) -> tuple[Node, ...]:
    return (*args[:place], new, *args[place + 1 :])


def on_operand(place: int, change: Change) -> Change:
    return lambda node: node.rebuilt(with_item(node.args, place, change(node.args[place])))


def filled(value: float) -> Change:
    return lambda x: full(x.shape, value, x.dtype)


def replaced_by(node: Node) -> Change:
    return lambda _: node


def with_op(op: str) -> Change:
    return lambda node: new_node(op, node.args, node.shape, node.dtype, node.params, node.place)


def with_params(**params: object) -> Change:
    return lambda node: node.rebuilt(node.args, **params)
