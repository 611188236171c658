"""The arithmetic that a right kernel may use: what a case declares, and the defaults for the rest.

There are two. As written, each step is in the dtype that the formula gives it, and at least in float32 inside one
operator. By another route, any step may be in the 16-bit format of the outputs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from goldenctl.graph.node import Node
from goldenctl.model.declared import OTHER_ROUTE, Declared, Route
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, DType


@dataclass(frozen=True)
class Arithmetic:
    """The formats in which a right kernel may do its steps and its sums, by one route."""

    steps: DType  # of element-wise steps
    base: DType  # float32, or float64 for a formula that is float64 throughout
    accumulate: DType
    is_tree: bool = False
    is_default: bool = True  # whether `compute` was left out
    follows_dtypes: bool = True  # whether a step may be as narrow as the formula's own dtype for it
    route: Route = OTHER_ROUTE

    def is_narrow(self, dtype: DType) -> bool:
        return dtype.fraction < self.base.fraction

    def step_of(self, node: Node) -> DType:
        """Gives the narrowest format that a kernel may do this step in."""
        is_inner = self.route != OTHER_ROUTE and node.params.get("is_inner")
        if is_inner or not self.follows_dtypes or not node.dtype.is_float or node.dtype.bits < 16:
            return self.steps
        return coarsest([self.steps, node.dtype])


def coarsest(dtypes: Iterable[DType]) -> DType:
    return min(dtypes, key=lambda dtype: dtype.fraction)


def half_floats(dtypes: Iterable[DType]) -> list[DType]:
    return [dtype for dtype in dtypes if dtype.is_float and dtype.bits == 16]


def arithmetic_for(
    declared: Declared,
    nodes: Sequence[Node],
    results: Sequence[Node],
    outputs: Sequence[DType],
    route: Route = OTHER_ROUTE,
    is_builtin: bool = False,
) -> Arithmetic:
    """Fills in the defaults for the graph `nodes`. `outputs` has the dtype that each result is stored in."""
    inputs = [node.dtype for node in nodes if node.op == "input"]
    wide_outputs = [dtype for dtype in outputs if dtype.is_float and dtype.bits > 8]
    computed = (node.dtype for node in nodes if node.dtype.is_float and node.args and not node.is_constant)
    is_double = FLOAT64 in inputs and all(dtype is FLOAT64 for dtype in (*wide_outputs, *computed))
    usual = FLOAT64 if is_double else FLOAT32
    narrow = half_floats(wide_outputs or inputs) if route == OTHER_ROUTE else []
    steps = declared.compute or coarsest([usual, *narrow])
    # A formula that returns 16 bits for a wider output was written for any dtype, and says nothing of precision.
    pairs = zip((result.dtype for result in results), outputs, strict=False)
    is_widened = any(own.is_float and stored.is_float and own.bits < stored.bits for own, stored in pairs)
    is_default = declared.compute is None
    # So was a built-in operator, which is also one operator however many steps it has.
    follows_dtypes = is_default and not is_widened and (not is_builtin or bool(narrow))
    base = FLOAT64 if steps is FLOAT64 else FLOAT32
    return Arithmetic(steps, base, declared.accumulate or usual, declared.is_tree, is_default, follows_dtypes, route)
