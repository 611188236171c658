"""A primitive is one rule for its values and errors, and one map from a box of its result to its operands'."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.model.rules.facts import Facts, facts_of
from goldenctl.model.rules.traits import Trait
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.fusing import as_array

Needs = Callable[[Node, Box], Sequence[Box | None]]  # None for an operand that is not needed
Read = Callable[[int, Box], Estimate]  # any part of what is needed of the operand at a place


@dataclass(slots=True)
class Task:
    """The work of evaluating one box of one node, with a way to read its operands."""

    node: Node
    box: Box
    needs: Sequence[Box | None]
    read: Read
    machine: Machine

    @property
    def facts(self) -> Facts:
        return facts_of(self.node)

    def operand(self, place: int = 0) -> Estimate:
        box = self.needs[place]
        assert box is not None
        return self.read(place, box)

    def operands(self) -> Iterator[Estimate]:
        return map(self.operand, range(len(self.needs)))

    def choice(self, count: int) -> int | None:
        """Reports that the step may fall `count` other ways, and gives the one to take.

        0 is the formula's own way. None leaves the step in doubt, so that its variance must cover them all.
        """
        if (decision := self.node.params.get("decision")) is not None:
            self.machine.reports.add_choices(decision, count)
        return self.node.params.get("choice")


@dataclass(frozen=True)
class Primitive:
    """How one kind of step is evaluated.

    kind: a `move` costs next to nothing, a `map` one pass, and a `fold` gathers many elements into each.
    streamed: the operands that the rule reads a panel at a time, which need not fit in memory, with the axes cut.
    widened: the box that must be computed to get a given one, where that is more.
    values: gives the values alone, for a rule that would work out a variance even from exact operands.
    carries: the places of the operands whose own values make up the result, but for their sign and exponent.
    """

    kind: Literal["leaf", "move", "map", "fold"]
    needs: Needs
    evaluate: Callable[[Task], Estimate]
    streamed: Callable[[Node], Mapping[int, Sequence[int]]] | None = None
    widened: Callable[[Node, Box], Box] | None = None
    values: Callable[[Task], Array] | None = None
    carries: tuple[int, ...] | Callable[[Node], tuple[int, ...]] = ()


PRIMITIVES: dict[str, Primitive] = {}
ONE = slice(0, 1)
_MOVING = MOVES | {"retype", "where", "scatter"}


def register(name: str, primitive: Primitive, *traits: Trait) -> None:
    PRIMITIVES[name] = primitive
    for trait in traits:
        trait.add(name)


def elementwise(rule: Callable[[Task], Estimate], carries: tuple[int, ...] = ()) -> Primitive:
    """Makes a primitive whose every element depends on the same element of its operands."""
    return Primitive("map", pointwise, rule, carries=carries)


def along_fibers(rule: Callable[[Task], Estimate], values: Callable[[Task], Array] | None = None) -> Primitive:
    """Makes a primitive that works on whole fibers along the last axis, as a scan or a sort does."""
    return Primitive("fold", lambda node, box: [whole_fibers(node.args[0], box)], rule, None, whole_fibers, values)


def is_elementwise(node: Node) -> bool:
    return PRIMITIVES[node.op].kind == "map"


def is_computed(node: Node) -> bool:
    """Says whether a step gives floats by a rule that adds an error even where its operands have none."""
    return node.dtype.is_float and PRIMITIVES[node.op].values is not None


def carried(node: Node) -> tuple[int, ...]:
    """Gives the places of the operands whose own values make up the node's result."""
    carries = PRIMITIVES[node.op].carries
    return carries(node) if callable(carries) else carries


def moved_operands(node: Node) -> Iterable[Node]:
    """Gives the operands whose elements the node only moves about."""
    return [node.args[place] for place in carried(node)] if node.op in _MOVING else ()


def evaluate(task: Task) -> Estimate:
    """Runs the step's rule, or works out only its values if the node asks for no more."""
    primitive = PRIMITIVES[task.node.op]
    if primitive.values and "values_only" in task.node.params:
        return Estimate(as_array(primitive.values(task)))
    result = primitive.evaluate(task)
    return Estimate(result.value) if "values_only" in task.node.params else result


def aligned(operand: Node, box: Box) -> Box:
    """Gives the box of an operand that broadcasts to `box`."""
    own = box[len(box) - len(operand.shape) :]
    if 1 not in operand.shape:
        return own
    return tuple([ONE if size == 1 else side for side, size in zip(own, operand.shape, strict=True)])


def pointwise(node: Node, box: Box) -> list[Box]:
    return [aligned(arg, box) for arg in node.args]


def with_axis(box: Box, axis: int, side: slice) -> Box:
    sides = list(box)
    sides[axis] = side
    return tuple(sides)


def whole_fibers(node: Node, box: Box) -> Box:
    return with_axis(box, -1, slice(0, node.shape[-1]))


@dataclass(frozen=True)
class Band:
    """For each block of rows, the range of terms outside which a mask has made them all neutral."""

    ROWS: ClassVar[int] = 128
    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @property
    def is_whole(self) -> bool:
        return len({*self.starts}) == len({*self.stops}) == 1 and self.starts[0] == 0

    def terms(self, rows: slice) -> slice:
        blocks = slice(rows.start // self.ROWS, (rows.stop - 1) // self.ROWS + 1)
        return slice(min(self.starts[blocks]), max(self.stops[blocks]))
