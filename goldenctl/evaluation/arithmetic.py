"""The arithmetic that a right kernel may use: what a case declares, and the defaults for the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from goldenctl.graph.node import Node
from goldenctl.standards.declared import Declared
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, DType


@dataclass(frozen=True)
class Arithmetic:
    steps: DType  # of element-wise steps
    base: DType  # float32, or float64 for a formula that is float64 throughout
    accumulate: DType
    is_tree: bool = False
    is_default: bool = True  # whether `compute` was left out
    follows_dtypes: bool = True  # whether a step may be as narrow as the formula's own dtype for it

    def step_of(self, node: Node) -> DType:
        return coarsest([self.steps, node.dtype]) if self.follows_dtypes and node.dtype.bits >= 16 else self.steps


def coarsest(dtypes: Iterable[DType]) -> DType:
    return min(dtypes, key=lambda dtype: dtype.fraction)


def halves(dtypes: Iterable[DType]) -> list[DType]:
    return [dtype for dtype in dtypes if dtype.is_float and dtype.bits == 16]


def arithmetic_for(
    declared: Declared, nodes: Sequence[Node], results: Sequence[Node], outputs: Sequence[DType]
) -> Arithmetic:
    """`nodes` is the whole graph, and `outputs` has the dtype that each result is stored in."""
    inputs = [node.dtype for node in nodes if node.op == "input"]
    wide_outputs = [dtype for dtype in outputs if dtype.is_float and dtype.bits > 8]
    computed = (node.dtype for node in nodes if node.dtype.is_float and node.args and not node.is_constant)
    is_double = FLOAT64 in inputs and all(dtype is FLOAT64 for dtype in (*wide_outputs, *computed))
    usual = FLOAT64 if is_double else FLOAT32
    steps = declared.compute or coarsest([usual, *halves(wide_outputs or inputs)])
    # A formula that returns 16 bits for a wider output was written for any dtype, and says nothing of precision.
    is_widened = any(
        result.dtype.is_float and result.dtype.bits < dtype.bits
        for result, dtype in zip(results, outputs, strict=False)
        if dtype.is_float
    )
    is_default = declared.compute is None
    base = FLOAT64 if steps is FLOAT64 else FLOAT32
    accumulate, follows_dtypes = declared.accumulate or usual, is_default and not is_widened
    return Arithmetic(steps, base, accumulate, declared.is_tree, is_default, follows_dtypes)
