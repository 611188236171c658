"""Reading an array's bytes as elements of another dtype."""

import numpy as np

from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, make
from goldenctl.tensors.dtypes import DTYPES, INT64, DType


def _reinterpreted(x: Node, dtype: DType) -> Node:
    """Reads the same bits as another dtype. Bits that were only moved come back as the values that they were."""
    moved, source = [], x
    while source.op in moves.VIEWS:
        moved.append(source)
        source = source.args[0]
    if source.op != "reinterpret":
        return steps.elementwise("reinterpret", x, dtype=dtype)
    result = source.args[0] if source.args[0].dtype is dtype else _reinterpreted(source.args[0], dtype)
    for move in reversed(moved):
        result = make(move.op, [result], move.shape, dtype, **move.params)
    return result


def with_bits_as(x: Node, dtype: DType) -> Node:
    """Gives the same bytes as elements of another dtype. If their widths differ, the result is flat."""
    if x.dtype is dtype:
        return x
    if x.dtype.bits == dtype.bits:
        return _reinterpreted(x, dtype)
    narrow, wide = sorted((x.dtype.bits, dtype.bits))
    codes = steps.cast(with_bits_as(x, DTYPES[f"uint{x.dtype.bits}"]), INT64)
    shifts = constant(np.arange(0, wide, narrow))
    if x.dtype.bits == wide:
        parts = steps.elementwise("right_shift", moves.reshape(codes, (-1, 1)), shifts)
    else:
        shifted = steps.elementwise("left_shift", moves.reshape(codes, (-1, shifts.size)), shifts)
        parts = steps.reduce("sum", shifted, [1])
    return with_bits_as(steps.cast(moves.reshape(parts, (-1,)), DTYPES[f"uint{dtype.bits}"]), dtype)
