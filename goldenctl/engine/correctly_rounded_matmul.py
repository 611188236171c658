"""A lone matmul, with its bias, ReLU and scale, is the exact result rounded once, whatever BLAS is at hand.

float64 leaves a few elements too near a rounding boundary, and those are summed again exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldenctl.engine.exact_sums import collapse, distil, exact_products
from goldenctl.engine.walk import Walker
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Estimate
from goldenctl.model.rules.matmul import float64_error, panel_height
from goldenctl.model.rules.primitive import aligned, with_axis
from goldenctl.model.rules.traits import CASTS
from goldenctl.tensors.boxes import BLOCK, Box, ceil_div, extents, runs
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import FLOAT64, Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import to_odd

Index = tuple[Array, ...]
_ELEMENTS_AT_ONCE = 4096
_KEEPING_VALUES = CASTS - {"narrow"}
_EXACT = ("input", "constant", "iota", "index", "narrow", "cast", "scale", "reinterpret", "bitwise_and")
_REPRODUCIBLE = (*MOVES, *_KEEPING_VALUES, *_EXACT)


def _is_reproducible(node: Node) -> bool:
    """Says whether a node's values are the same on every machine."""
    reached = ancestors([node], lambda each: each.args if each.op in _REPRODUCIBLE else ())
    return all(each.op in _REPRODUCIBLE for each in reached)


def _is_short(operand: Node) -> bool:
    """Says whether an operand's values have so few bits that a product of two is exact in float64."""
    leaves = (each.dtype for each in ancestors([operand]) if each.op in ("input", "constant"))
    return not operand.is_constant and all(dtype.bits <= (32 if dtype.is_float else 16) for dtype in leaves)


@Fused
def _is_in_doubt(values: Array, slack: Array, dtype: DType) -> Array:
    return (encode(values - slack, dtype) != encode(values + slack, dtype)) & np.isfinite(values) & (slack > 0)


@dataclass(frozen=True)
class LoneMatmul:
    """A matmul of reproducible operands, and the few element-wise steps between it and an output."""

    product: Node
    tail: list[tuple[str, Node]]  # add, multiply or maximum, and the other operand

    @classmethod
    def of(cls, result: Node) -> "LoneMatmul | None":
        tail: list[tuple[str, Node]] = []
        node = behind(result, _KEEPING_VALUES)
        while node.op in ("add", "multiply", "maximum"):
            main, other = node.args if _is_reproducible(node.args[1]) else node.args[::-1]
            is_relu = scalar_of(behind(other, _KEEPING_VALUES)) == 0
            if main.shape != node.shape or not _is_reproducible(other) or (node.op == "maximum" and not is_relu):
                return None
            tail.insert(0, (node.op, other))
            node = behind(main, _KEEPING_VALUES)
        is_lone = node.op == "matmul" and node.dtype.is_float and all(map(_is_reproducible, node.args))
        return cls(node, tail) if is_lone else None

    def corrected(self, box: Box, values: Array, product: Estimate, dtype: DType, walker: Walker) -> Array:
        """Corrects the values near a rounding boundary, so that all round to `dtype` as the exact ones do."""
        others = walker.evaluate([(other, aligned(other, box)) for _, other in self.tail])
        tail = [(op, np.broadcast_to(x.value, values.shape)) for (op, _), x in zip(self.tail, others, strict=True)]
        running, slack = product.value, float64_error(self.product, box, product, walker.machine)
        for op, other in tail:
            if op == "maximum":
                slack = np.where(running < -slack, 0, slack)
            elif op == "multiply":
                slack = slack * np.abs(other)
            running = getattr(np, op)(running, other)
            slack = slack + np.abs(running) * 2.0**-52
        doubtful = np.flatnonzero(_is_in_doubt(values, slack, dtype))
        values = values.copy() if doubtful.size else values
        for first in range(0, doubtful.size, _ELEMENTS_AT_ONCE):
            index = np.unravel_index(doubtful[first : first + _ELEMENTS_AT_ONCE], values.shape)
            terms = self._terms(box, index, walker)
            for op, other in tail:
                terms = _applied_exactly(terms, op, other[index][:, None])
            nearest, rest = collapse(terms)
            exact = nearest if dtype is FLOAT64 else to_odd(nearest, rest)
            values[index] = np.where(np.isfinite(nearest), exact + 0.0, values[index])
        return values

    def _terms(self, box: Box, index: Index, walker: Walker) -> Array:
        """Gives for each chosen element of the product a row of numbers that add up to it exactly."""
        (a, b), (*batch, rows, columns) = self.product.args, index
        left, right = (each or () for each in PRIMITIVES["matmul"].needs(self.product, box))
        depth = a.shape[-1]
        height = panel_height([left, right], depth, 16 * BLOCK)
        are_short = _is_short(a) and _is_short(b)
        parts = []
        for start in range(0, depth, height):
            walker.machine.checkpoint()
            part = slice(start, min(start + height, depth))
            of_a = _fiber_picker(a, with_axis(left, -1, part), are_columns=False, walker=walker)
            of_b = _fiber_picker(b, with_axis(right, -2, part), are_columns=True, walker=walker)
            for (some,) in runs(rows.shape, max(BLOCK // 4 // height, 1)):
                within = [each[some] for each in batch]
                x, y = of_a(within, rows[some]), of_b(within, columns[some])
                parts.append((some, distil(x * y if are_short else exact_products(x, y))))
        terms = np.zeros((len(rows), ceil_div(depth, height), max(part.shape[1] for _, part in parts)))
        for turn, (some, distilled) in enumerate(parts):
            terms[some, turn * terms.shape[1] // len(parts), : distilled.shape[1]] = distilled
        return distil(terms.reshape(len(rows), -1))


def _fiber_picker(node: Node, box: Box, are_columns: bool, walker: Walker) -> Callable[[list[Array], Array], Array]:
    """Makes a function that picks rows or columns of a stack of matrices. Of an input, it decodes only those."""
    source = behind(node, _KEEPING_VALUES)
    view = source["view"] if source.op == "input" else None
    if source.op == "transpose" and source.args[0].op == "input":
        view = source.args[0]["view"].transposed(source["order"])
    held = view.read(box) if view else walker.evaluate([(node, box)])[0].value

    def pick(batch: list[Array], fibers: Array) -> Array:
        own_batch = batch[len(batch) - (node.ndim - 2) :]
        index = (*(place % size for place, size in zip(own_batch, extents(box), strict=False)), fibers)
        picked = (held.swapaxes(-1, -2) if are_columns else held)[index]
        return decode(picked, view.dtype).astype(np.float64) if view else picked

    return pick


def _applied_exactly(terms: Array, op: str, other: Array) -> Array:
    if op == "add":
        return np.column_stack([terms, other])
    if op == "multiply":
        return exact_products(terms, other)
    return terms * (collapse(terms)[0] > 0)[:, None]
