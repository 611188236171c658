"""Steps that compute: element-wise functions, casts, contractions, reductions, scans and orders."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from goldenctl.graph.leaves import constant, full
from goldenctl.graph.moves import moveaxis, reshape
from goldenctl.graph.node import Node, make, open_graph
from goldenctl.tensors.dtypes import BOOL, INT64, DType
from goldenctl.tensors.rounding import Mode, cast_mode, nearest_mode

_broadcast_shapes = lru_cache(1024)(np.broadcast_shapes)


def elementwise(op: str, *args: Node, dtype: DType | None = None, **params: Any) -> Node:
    """Makes an element-wise step on operands that broadcast. Its dtype is the first one's, unless given."""
    shapes = {arg.shape for arg in args} - {()}
    shape = _broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    return make(op, args, shape, dtype or args[0].dtype, **params)


def retyped(x: Node, dtype: DType) -> Node:
    """Gives the same values under another dtype. If that is a narrower float, a kernel may round them."""
    if x.dtype is dtype:
        return x
    if not dtype.is_float:
        return cast(x, dtype)
    if x.op == "constant" and dtype.holds(x.dtype) and x["data"].doubts is None:
        return constant(x["data"].values, dtype)
    return elementwise("retype", x, dtype=dtype)


def truth(x: Node) -> Node:
    return x if x.dtype is BOOL else elementwise("not_equal", x, constant(0, x.dtype), dtype=BOOL)


def cast(x: Node, dtype: DType, mode: Mode | None = None, saturate: bool = False, skippable: bool = False) -> Node:
    """Rounds values to another dtype. A kernel may leave out a `skippable` cast, and be right too."""
    if dtype is BOOL:
        return truth(x)
    mode = mode or cast_mode(x.dtype, dtype)
    is_plain = mode == nearest_mode(dtype) and not saturate
    if dtype.is_float and is_plain and (dtype.bits == 64 or (dtype.holds(x.dtype) and dtype is not x.dtype)):
        return retyped(x, dtype)
    if x.dtype is dtype and (x.op == "input" or not dtype.is_float) and not saturate:
        return x
    is_skippable = skippable and is_plain and dtype.is_float and dtype.bits >= 16
    return elementwise("narrow" if is_skippable else "cast", x, dtype=dtype, mode=mode, saturate=saturate)


def where(condition: Node, chosen: Node, other: Node) -> Node:
    return elementwise("where", truth(condition), chosen, other, dtype=chosen.dtype)


def matmul(a: Node, b: Node, dtype: DType) -> Node:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    left = reshape(a, (1, a.size)) if a.ndim == 1 else a
    right = reshape(b, (b.size, 1)) if b.ndim == 1 else b
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if not a.shape[-1]:
        return full(shape, 0, dtype)
    return reshape(make("matmul", [left, right], (*batch, left.shape[-2], right.shape[-1]), dtype), shape)


def reduce(op: str, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    """Reduces some axes. `op` is sum, prod, max or min."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    shape = kept if keepdims else tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count and op in ("max", "min"):
        raise ValueError(f"the {op} of no elements is not defined")
    if not count:
        return full(shape, op == "prod", x.dtype)
    return reshape(x if count == 1 else make(op, [x], kept, x.dtype, axes=tuple(sorted(axes))), shape)


def scan(op: str, x: Node, axis: int) -> Node:
    """Accumulates along an axis. `op` is cumsum, cumprod, cummax or cummin."""
    fibers = moveaxis(x, axis, -1)
    return moveaxis(make(op, [fibers], fibers.shape, x.dtype), -1, axis)


def rank(
    x: Node, axis: int, count: int, descending: bool, stable: bool = False, nan_is_largest: bool = True, **marks: bool
) -> Node:
    """Gives the indices of the first `count` elements of a sort. Unless it is stable, ties may come in any order.

    is_undone: ties may come in any order, but only an output of the indices themselves would show it.
    is_unordered: the chosen ones may come in any order.
    """
    fibers = moveaxis(x, axis, -1)
    if not 0 <= count <= fibers.shape[-1]:
        raise ValueError(f"an axis of {fibers.shape[-1]} elements has no first {count}")
    how = {"descending": descending, "stable": stable, "nan_is_largest": nan_is_largest, **marks}
    indices = make("rank", [fibers], (*fibers.shape[:-1], count), INT64, ranks=range(count), **how)
    return moveaxis(graph.decide(indices) if (graph := open_graph()) else indices, -1, axis)
