"""Reductions, running sums, sorting and top-k."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.moves import corner, valid_part
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Size, Sizes, axis_of, require
from goldenctl.tensors.dtypes import INT32, DType

Axes = int | tuple[int, ...] | None
SourceFor = Callable[[DType, int], dict[str, Any] | None]


def _reducing(source_for: SourceFor, index: bool) -> Callable[..., Signature]:
    def tensors(
        dtype: DType,
        out_dtype: DType | None,
        shape: Sizes,
        axis: Axes = None,
        keepdims: bool = False,
        valid_shape: Sizes | None = None,
    ) -> Signature:
        valid, rank = valid_part(shape, valid_shape), len(shape)
        axes = list(range(rank)) if axis is None else [axis_of(each, rank) for each in np.ravel(axis).tolist()]
        require(len(set(axes)) == len(axes), "axis names an axis twice")
        require(not index or not isinstance(axis, tuple), "axis must be one axis, or left out for all")
        require(not (index and out_dtype and out_dtype.kind != "int"), "out_dtype must be an integer type")
        kept = [each for each in range(rank) if keepdims or each not in axes]
        x = Tensor(shape, source=source_for(dtype, math.prod(valid[each] for each in axes)))
        y = Tensor(tuple(1 if each in axes else valid[each] for each in kept), out_dtype or (INT32 if index else None))
        return Signature({"x": x}, {"y": y})

    return tensors


def _near_one(dtype: DType, count: int) -> dict[str, Any]:
    """Gives a source of factors whose product neither vanishes nor overflows."""
    if not dtype.is_float:
        return {"signed": (1, 2 if count < dtype.bits - 1 else 1)}
    spread = min(0.5, 2 / math.sqrt(max(count, 1)), 1 if count < 1000 else 0.01)
    return {"signed": (1 - spread, 1 + spread)} if spread > dtype.roundoff * 8 else {"signed": (1, 1)}


def _extreme_stands_out(dtype: DType, count: int) -> dict[str, Any] | None:
    """Gives a source in which a row's extreme is rare. Otherwise a kernel that reads half of the row would pass."""
    if dtype.is_float:
        return {"normal": (0, 1)} if dtype.min < 0 else None
    top = min(dtype.max, 30_000)
    if dtype.bits <= 4 or top <= 1:
        return None
    # A normal source reaches 4.2 deviations, so these stay just inside the range.
    return {"normal": (0, top / 4.3) if dtype.min < 0 else (top / 2, top / 8.6)}


def _reduction(
    names: str, function: Callable[..., Any], summary: str, source_for: SourceFor = lambda *_: None, **how: Any
) -> None:
    index = function in (np.argmax, np.argmin)

    def formula(x: Any, *, axis: Axes = None, keepdims: bool = False, valid_shape: Sizes | None = None) -> Any:
        return function(corner(x, valid_shape), axis=axis, keepdims=keepdims)

    operator(_reducing(source_for, index), name=names, summary=summary, **how)(formula)


_reduction("reduce_sum sum", np.sum, "The sum over axis; over every axis by default")
_reduction("reduce_prod prod", np.prod, "The product over axis", _near_one)
_reduction("reduce_mean mean", np.mean, "The mean over axis", takes="float")
_reduction("reduce_max amax", np.max, "The largest value over axis", _extreme_stands_out)
_reduction("reduce_min amin", np.min, "The smallest value over axis", _extreme_stands_out)
_reduction("argmax reduce_argmax", np.argmax, "The index of a largest value", _extreme_stands_out)
_reduction("argmin reduce_argmin", np.argmin, "The index of a smallest value", _extreme_stands_out)


@operator(_reducing(lambda *_: None, index=False), name="reduce_var var", takes="float")
def reduce_var(
    x: Any, *, axis: Axes = None, keepdims: bool = False, valid_shape: Sizes | None = None, correction: float = 1.0
) -> Any:
    """The sum of squared distances from the mean over axis, divided by their count less correction."""
    return np.var(corner(x, valid_shape), axis, ddof=correction, keepdims=keepdims)


def along_axis(shape: Sizes, axis: int = -1) -> Signature:
    axis_of(axis, len(shape))
    return Signature({"x": Tensor(shape)}, {"y": Tensor(shape)})


@operator(along_axis, name="cumsum reduce_cumsum")
def cumsum(x: Any, *, axis: int = -1) -> Any:
    """The running sum along axis."""
    return np.cumsum(x, axis)


def _cumprod_tensors(dtype: DType, shape: Sizes, axis: int = -1) -> Signature:
    x = Tensor(shape, source=_near_one(dtype, shape[axis_of(axis, len(shape))]))
    return Signature({"x": x}, {"y": Tensor(shape)})


@operator(_cumprod_tensors)
def cumprod(x: Any, *, axis: int = -1) -> Any:
    """The running product along axis."""
    return np.cumprod(x, axis)


def _top_tensors(dtype: DType, shape: Sizes, k: Size, axis: int = -1) -> Signature:
    axis = axis_of(axis, len(shape))
    require(k <= shape[axis], f"k = {k} is more than the axis's {shape[axis]} elements")
    best = (*shape[:axis], k, *shape[axis + 1 :])
    x = Tensor(shape, source=_extreme_stands_out(dtype, shape[axis]))
    return Signature({"x": x}, {"values": Tensor(best), "indices": Tensor(best, INT32)})


def _sort_tensors(dtype: DType, shape: Sizes, axis: int = -1) -> Signature:
    return _top_tensors(dtype, shape, Size(shape[axis_of(axis, len(shape))]), axis)


@operator(_top_tensors, name="topk top_k")
def topk(x: Any, *, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The k largest (or smallest) values along axis, best first, and their indices."""
    return goldenctl.top_k(x, k, axis, largest, sorted)


@operator(_sort_tensors)
def sort(x: Any, *, axis: int = -1, descending: bool = False) -> Any:
    """The values in order along axis, and their indices."""
    return goldenctl.top_k(x, x.shape[axis], axis, descending)


def _argsort_tensors(dtype: DType, out_dtype: DType | None, shape: Sizes, axis: int = -1) -> Signature:
    require(not out_dtype or out_dtype.kind == "int", "out_dtype must be an integer type")
    return Signature(_sort_tensors(dtype, shape, axis).inputs, {"y": Tensor(shape, out_dtype or INT32)})


@operator(_argsort_tensors)
def argsort(x: Any, *, axis: int = -1, descending: bool = False) -> Any:
    """The indices that put x in order along axis."""
    return sort(x, axis=axis, descending=descending)[1]
