"""Records NumPy's reductions, scans, sorts and contractions."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from goldenctl.frontends.numpy import promotion
from goldenctl.frontends.numpy.array import Recorded, as_stored, call, lift, result_of
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.numpy.subscripts import nonzero
from goldenctl.frontends.numpy.ufuncs import product
from goldenctl.frontends.registries import CALLS, implements
from goldenctl.graph import composites, moves, steps
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import BOOL, DType


def axis_in(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"axis {axis} is out of bounds for an array of {rank} axes")
    return operator.index(axis) % rank


def axes_in(axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    given = axis if isinstance(axis, tuple | list | range) else [axis]
    axes = [axis_in(each, rank) for each in given]
    if len(set(axes)) < len(axes):
        raise ValueError("an axis is named twice")
    return axes


def _in_dtype(a: Any, dtype: object, usual: Callable[[DType], DType]) -> Node:
    """Gives a reduction's operand in the dtype that the call asks for, or else in the `usual` one."""
    node = lift(a).node
    if dtype is None:
        return steps.retyped(node, usual(node.dtype))
    wanted = promotion.parse_dtype(dtype)
    if wanted is BOOL or (usual is promotion.for_division and not wanted.is_float):
        raise NoRuleError(f"this reduction in {wanted}")
    return as_stored(node, wanted)


def _reduced(
    op: str, node: Node, a: Any, axis: Any, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Recorded:
    axes = axes_in(axis, node.ndim)
    combine = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}[op]
    if initial is not None:
        initial = lift(initial).astype(node.dtype)
    if where is not True:
        if initial is None and op in ("max", "min"):
            raise ValueError(f"a {op} with where= needs initial=")
        neutral = initial if op in ("max", "min") else lift(op == "prod").astype(node.dtype)
        node = steps.where(lift(where).node, node, neutral.node)
    if initial is not None and not math.prod(node.shape[each] for each in axes):
        op, combine = "sum", np.add
    result = result_of(steps.reduce(op, node, axes, keepdims), a)
    return result if initial is None else combine(result, initial)


def _sum_or_prod(op: str, a: Any, axis: Any = None, dtype: object = None, **options: Any) -> Recorded:
    return _reduced(op, _in_dtype(a, dtype, promotion.for_sums), a, axis, **options)


def _max_or_min(
    op: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Recorded:
    return _reduced(op, lift(a).node, a, axis, keepdims, initial, where)


def _any_or_all(op: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Recorded:
    initial = None if lift(a).size else op == "min"
    return _reduced(op, steps.truth(lift(a).node), a, axis, keepdims, initial)


@implements("mean")
def mean(a: Any, axis: Any = None, dtype: object = None, *, keepdims: bool = False) -> Recorded:
    node = _in_dtype(a, dtype, promotion.for_division)
    return result_of(composites.mean(node, axes_in(axis, node.ndim), keepdims), a)


@implements("var")
def var(
    a: Any, axis: Any = None, dtype: object = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0
) -> Recorded:
    node = _in_dtype(a, dtype, promotion.for_division)
    return result_of(composites.variance(node, axes_in(axis, node.ndim), ddof + correction, keepdims), a)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Recorded:
    node = _in_dtype(x, None, promotion.for_division)
    axes = axes_in(axis, node.ndim)
    has_rule = ord not in ("fro", "nuc") if len(axes) == 1 else ord in (None, "fro")
    if not has_rule:
        raise NoRuleError(f"norm with ord={ord!r} over {len(axes)} axes")
    return result_of(composites.norm(node, 2 if ord in (None, "fro") else ord, axes, keepdims), x)


def fibers(node: Node, axis: Any) -> tuple[Node, int]:
    """Gives the array and the axis that a scan or a sort runs along. Without an axis, the array is one fiber."""
    if axis is None or not node.shape:
        return moves.reshape(node, (node.size,)), 0
    return node, axis_in(axis, node.ndim)


def _scan(op: str, a: Any, axis: Any = None, dtype: object = None) -> Recorded:
    node = _in_dtype(a, dtype, promotion.for_sums if op in ("cumsum", "cumprod") else lambda same: same)
    return result_of(steps.scan(op, *fibers(node, axis)), a)


def _sorted(part: int, a: Any, axis: Any = -1, kind: str | None = None, *, stable: bool | None = None) -> Recorded:
    node, axis = fibers(lift(a).node, axis)
    is_stable = bool(stable) or kind in ("stable", "mergesort")
    return result_of(composites.top(node, axis, node.shape[axis], False, is_stable)[part], a)


def _arg_extreme(largest: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Recorded:
    shape, axes = lift(a).shape, axes_in(axis, lift(a).ndim)
    found = composites.arg_extreme(*fibers(lift(a).node, axis), largest)
    kept = [1 if each in axes else size for each, size in enumerate(shape) if keepdims or each not in axes]
    return Recorded(moves.reshape(found, kept), is_scalar=True)


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1) -> Recorded:
    x: Any = lift(a)
    before = (slice(None),) * axis_in(axis, x.ndim)
    difference = np.not_equal if x.format is BOOL else np.subtract
    for _ in range(n):
        x = difference(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x


def _contracted(operands: list[Any], labels: list[list[Hashable]], wanted: list[Hashable]) -> Recorded:
    def contract(nodes: list[Node], dtype: DType) -> Node:
        return composites.einsum(list(zip(nodes, labels, strict=True)), wanted, dtype)

    return Recorded(product(contract, *operands), is_ordered=False, is_scalar=True)


@implements("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Recorded:
    a, b = lift(a), lift(b)
    sides = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    left: list[Hashable] = [*range(a.ndim)]
    right: list[Hashable] = [*range(a.ndim, a.ndim + b.ndim)]
    for of_a, of_b in zip(axes_in(sides[0], a.ndim), axes_in(sides[1], b.ndim), strict=True):
        if a.shape[of_a] != b.shape[of_b]:
            raise ValueError(f"shapes {a.shape} and {b.shape} do not agree on the axes to sum")
        right[of_b] = left[of_a]
    return _contracted([a, b], [left, right], [label for label in left + right if (left + right).count(label) == 1])


@implements("dot")
def dot(a: Any, b: Any) -> Recorded:
    a, b = lift(a), lift(b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements("einsum")
def einsum(subscripts: Any, *operands: Any, dtype: object = None, optimize: object = False) -> Recorded:
    if not isinstance(subscripts, str):
        raise NoRuleError("einsum with lists of axes")
    operands = operands if dtype is None else tuple(lift(each).astype(dtype, copy=False) for each in operands)
    sides, arrow, result = subscripts.replace(" ", "").partition("->")

    def labels_of(text: str, rank: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        spread = rank - len(before) - len(after)
        if spread < 0 or (spread and not dots):
            raise ValueError(f"the subscripts {text!r} do not fit an array of {rank} axes")
        return [*before, *range(-spread, 0), *after]

    labels = [labels_of(text, lift(x).ndim) for text, x in zip(sides.split(","), operands, strict=True)]
    counts = Counter(label for each in labels for label in each)
    if not arrow:
        unrepeated = (label for label, count in counts.items() if isinstance(label, str) and count == 1)
        result = "..." + "".join(sorted(unrepeated))
    wanted = labels_of(result, len(result.replace("...", "")) + sum(isinstance(label, int) for label in counts))
    found = _contracted(list(operands), labels, wanted)
    is_view = len(operands) == 1 and set(wanted) == set(counts) and wanted
    if not is_view:
        return found
    x = lift(operands[0])
    return Recorded(as_stored(found.node, x.format), is_ordered=False, twin=x)


CALLS.update(
    {name: partial(_sum_or_prod, name) for name in ("sum", "prod")},
    **{name: partial(_max_or_min, name.removeprefix("a")) for name in ("max", "amax", "min", "amin")},
    **{name: partial(_scan, name) for name in ("cumsum", "cumprod", "cummax", "cummin")},
    any=partial(_any_or_all, "max"),
    all=partial(_any_or_all, "min"),
    std=lambda *args, **kwargs: np.sqrt(call("var", *args, **kwargs)),
    ptp=lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims),
    count_nonzero=lambda a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims),
    nansum=lambda a, *args, **kwargs: np.where(np.isnan(a), np.zeros_like(a), a).sum(*args, **kwargs),
    trace=lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2).sum(-1),
    sort=partial(_sorted, 0),
    argsort=partial(_sorted, 1),
    argmax=partial(_arg_extreme, True),
    argmin=partial(_arg_extreme, False),
    nonzero=lambda a: tuple(map(Recorded, nonzero(steps.truth(lift(a).node)))),
    flatnonzero=lambda a: a.ravel().nonzero()[0],
    argwhere=lambda a: np.stack(a.nonzero(), -1),
    outer=lambda a, b: lift(a).reshape(-1, 1) * lift(b).reshape(1, -1),
    inner=lambda a, b: tensordot(a, b, (-1, -1)) if lift(a).ndim and lift(b).ndim else lift(a) * lift(b),
    vdot=lambda a, b: lift(a).ravel() @ lift(b).ravel(),
)
