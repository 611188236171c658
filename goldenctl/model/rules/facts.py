"""What the rewrites and the kernel's graph have found out about a step, for that step's rule to use."""

from typing import NamedTuple

from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import DType


class Facts(NamedTuple):
    """The facts about one step. A node holds them as its parameter `facts`."""

    step: DType | None = None  # the narrow format in which a kernel may do the step's inner arithmetic
    flushes: DType | None = None  # the format whose subnormal values the step may take for zero
    is_correlated: bool = False  # Its two operands inherit an error from one source.
    repeats_constant: bool = False  # Both operands have the error of one rounded constant, which so adds up.
    has_positive_divisor: bool = False  # No error can take its divisor to zero.
    may_be_whole: bool = False  # Its operands may be small whole numbers, on which arithmetic is exact.
    is_normalised: bool | None = None  # It divides terms by their own sum. None if nobody has looked yet.
    normalises: bool = False  # It is the sum by which those terms are divided.
    has_normalised_rows: bool = False  # It is a matmul whose left operand is such a quotient.
    in_float16: tuple[bool, ...] = (False, False)  # for each operand, whether a kernel has rounded it to float16
    starts: tuple[float, ...] = (0, 0)  # for each addend, its variance per square if it starts a matmul's accumulator
    is_certain: bool = False  # It is a maximum whose error cancels before it reaches a result.
    as_set: bool = False  # It is a top-k whose order reaches no result.
    is_own_rounding: bool = False  # It is a cast to the format that its operand was computed in.
    is_folded: bool = False  # It is the rounding of an operand into which a kernel has folded a scale.
    truncates: bool = False  # It is a rounding that may go towards zero.
    is_optional: bool = False  # It is an overflow that a kernel may or may not have.


NO_FACTS = Facts()


def facts_of(node: Node) -> Facts:
    return node.params.get("facts", NO_FACTS)
