"""The forms that a node takes in a kernel's graph, and what the graph shows of its values and errors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, SQUARE, behind, step, through
from goldenctl.model.arithmetic import coarsest
from goldenctl.model.rules.primitive import is_elementwise
from goldenctl.model.rules.traits import CONVERSIONS, ROUNDED
from goldenctl.tensors.dtypes import DType

_KEEPING_SIGN = VIEWS | CONVERSIONS | {"add", "multiply", "divide", "sum", "maximum", "sqrt"}
_POSITIVE_CONSTANT = ANY.where(lambda node: (scalar_of(node) or 0) > 0)
_MEAN_SQUARE = through(CONVERSIONS | {"divide", "reshape"}, step("sum", through(CONVERSIONS, SQUARE)))
_POSITIVE = step(("exp", "exp2", "sigmoid", "cosh")) | step("add", _MEAN_SQUARE, _POSITIVE_CONSTANT, commutes=True)
# N equal errors are √N times what independent ones would be. Up to here, the steps' own roundings leave room for that.
_FEW_USES = 16


@dataclass(slots=True)
class Forms:
    """A node of the formula, as the kernel has it."""

    stored: Node  # as an output, whose rounding is the output's own
    read: Node  # as a later step reads it
    held: DType | None = None  # a format that holds the kernel's values of `read`
    half: DType | None = None  # the coarsest 16-bit format among the inputs that reach it
    has_data: bool = False  # whether an input of floats reaches it
    sources: int = 0  # a bit for each error that reaches it through element-wise steps alone
    constants: int = 0  # a bit for each rounded constant of a loop that reaches it
    is_positive: bool = False  # whether no error can take it to zero, as for a sum of exponentials

    def inherit(self, node: Node, operands: list["Forms"], unused_bits: Iterator[int]) -> None:
        """Works out the last five fields from those of the step's operands."""
        sources = 0
        for x in operands:
            self.half = coarsest([self.half, x.half]) if self.half and x.half else self.half or x.half
            self.has_data |= x.has_data
            self.constants |= x.constants
            sources |= x.sources
        if sources and (is_elementwise(node) or node.op in ("reshape", "broadcast", "retype")):
            self.sources = sources
        elif sources or (node.dtype.is_float and node.op in (*ROUNDED, "narrow", "may_round")):
            self.sources = 1 << next(unused_bits)
        signs = (x.is_positive or _POSITIVE_CONSTANT.match(arg) for x, arg in zip(operands, node.args, strict=True))
        self.is_positive = bool(_POSITIVE.match(node)) or (node.op in _KEEPING_SIGN and all(signs))


def are_correlated(operands: list[Forms]) -> bool:
    return len(operands) == 2 and bool(operands[0].sources & operands[1].sources)


def bits_of_repeated_constants(readers: Counter[Node]) -> dict[Node, int]:
    """Gives a bit to each constant number that many steps read. `readers` counts the readers of every node."""
    uses = Counter[Node]()
    for node, count in readers.items():
        if node.is_constant and (source := behind(node, VIEWS | {"retype"})).op == "constant" and source.size == 1:
            uses[source] += count
    return {node: 1 << bit for bit, node in enumerate(node for node in uses if uses[node] > _FEW_USES)}


def repeats_constant(operands: list[Forms]) -> bool:
    """Says whether one operand is a rounded constant that the other has met already, as a recurrence's decay is."""
    if len(operands) != 2 or not operands[0].constants & operands[1].constants:
        return False
    return not all(x.has_data for x in operands)


def may_be_whole(node: Node, operands: list[Forms]) -> bool:
    """Says whether a step may be exact arithmetic on small whole numbers, as `1 - mask` is."""
    if node.op not in ("add", "subtract", "multiply"):
        return False
    return any(scalar_of(arg) is not None for arg in node.args) or not any(x.has_data for x in operands)
