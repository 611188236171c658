"""Extremes, sorting and top-k. Where candidates tie, or nearly do, every order that fits is right."""

from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.bounds.array import RULES, Bounded, Ranks, between, lift
from goldenctl.bounds.steps import truth, without_negative_zero
from goldenctl.bounds.sums import Axes, Reduction
from goldenctl.tensors.dtypes import Array

_INT64 = np.iinfo(np.int64)


def _extreme(function: np.ufunc, x: Bounded, axis: Axes = None, keepdims: bool = False) -> Bounded:
    def of_panel(panel: Bounded) -> Bounded:
        value = without_negative_zero(function.reduce(panel.value, -1))
        if panel.is_exact:
            return Bounded(value, stored=panel.stored)
        low, high = (function.reduce(end, -1) for end in panel.interval())
        return between(value, low, high, panel.spread(panel.unbounded()).any(-1))

    panels = Reduction(x, axis, keepdims)
    return panels.shaped(reduce(function, map(of_panel, panels)))


def _last(x: Bounded, axis: int) -> Bounded:
    axis = range(x.ndim)[axis]
    return x.transpose([*(each for each in range(x.ndim) if each != axis), axis])


def _keys(values: Array, descending: bool, nan_is_largest: bool) -> Array:
    """int64 keys that rise from the best candidate to the worst."""
    if values.dtype.kind == "f":
        bits = (values + 0.0).view(np.int64)
        keys = bits ^ ((bits >> 63) & _INT64.max)
        keys[np.isnan(values)] = _INT64.max if nan_is_largest else _INT64.min
    else:
        keys = values.view(np.int64) ^ _INT64.min if values.dtype == np.uint64 else values.astype(np.int64)
    return ~keys if descending else keys


def _rank(x: Bounded, count: int, descending: bool, nan_is_largest: bool = True) -> tuple[Array, Array, Array]:
    """Along the last axis: the indices of the best `count`, where they are in doubt, and the table of ranks."""
    rows = x.reshape(-1, x.shape[-1])
    keys = best = worst = _keys(rows.value, descending, nan_is_largest)
    if not rows.is_exact:
        ends = [
            _keys(end.astype(float) if rows.is_float else end, descending, nan_is_largest) for end in rows.interval()
        ]
        best, worst = np.minimum(*ends), np.maximum(*ends)
    last_place = worst.min(-1) if count == 1 else np.partition(worst, count - 1)[:, count - 1]
    is_out = best > last_place[:, None]
    candidates = np.argsort(is_out, kind="stable")[:, : (~is_out).sum(-1).max()]
    order = np.take_along_axis(candidates, np.argsort(np.take_along_axis(keys, candidates, -1), kind="stable"), -1)
    best, worst = np.take_along_axis(best, order, -1), np.take_along_axis(worst, order, -1)
    places = np.tile(np.arange(order.shape[1])[:, None], (len(order), 1, 2))
    for row in np.flatnonzero((worst[:, :-1] >= best[:, 1:]).any(-1)):
        places[row, :, 0] = np.sort(worst[row]).searchsorted(best[row], "left")
        places[row, :, 1] = np.sort(best[row]).searchsorted(worst[row], "right") - 1
    table = np.full((*keys.shape, 2), count, np.min_scalar_type(count))
    table[np.arange(len(order))[:, None], order] = np.minimum(places, count)
    in_doubt = places[:, :count, 0] != places[:, :count, 1]
    shape = (*x.shape[:-1], count)
    return order[:, :count].reshape(shape), in_doubt.reshape(shape), table.reshape(*x.shape, 2)


def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """The `k` largest (or smallest) values along an axis, best first, and their indices."""
    if not isinstance(x, Bounded):
        plain_values, plain_indices = top_k(lift(x), k, axis, largest)
        return plain_values.value, plain_indices.value
    axis = range(x.ndim)[axis]
    along = _last(x, axis)
    order, in_doubt, table = _rank(along, k, descending=largest)
    value = np.moveaxis(np.take_along_axis(along.value, order, -1), -1, axis)
    values = Bounded(value, stored=x.stored)
    if not x.is_exact:
        ends = (np.sort(end)[..., :: -1 if largest else 1][..., :k] for end in along.interval())
        low, high = (np.moveaxis(end, -1, axis) for end in ends)
        values = between(value, low, high, x.spread(x.unbounded()).any(axis, keepdims=True))
    doubt = np.moveaxis(np.where(in_doubt, np.inf, 0.0), -1, axis)
    return values, Bounded(np.moveaxis(order, -1, axis), doubt, ranks=Ranks(table, axis))


def _sorted(part: int, x: Bounded, axis: int | None = -1, kind: object = None, stable: object = None) -> Bounded:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    return top_k(x, x.shape[axis], axis, largest=False)[part]


def _arg_extreme(largest: bool, x: Bounded, axis: int | None = None, keepdims: bool = False) -> Bounded:
    shape = Reduction(x, axis, keepdims).shape
    along = x.reshape(-1) if axis is None else _last(x, axis)
    # As in NumPy and PyTorch, NaN wins whichever end is asked for.
    order, in_doubt, table = _rank(along, 1, descending=largest, nan_is_largest=largest)
    ranks = Ranks(table.reshape(*shape, -1, 2), None)
    return Bounded(order.reshape(shape), np.where(in_doubt, np.inf, 0.0).reshape(shape), ranks=ranks)


RULES.update(dict.fromkeys(("max", "amax"), partial(_extreme, np.maximum)))
RULES.update(dict.fromkeys(("min", "amin"), partial(_extreme, np.minimum)))
RULES.update(
    any=lambda x, *args, **kwargs: _extreme(np.maximum, truth(x), *args, **kwargs),
    all=lambda x, *args, **kwargs: _extreme(np.minimum, truth(x), *args, **kwargs),
    sort=partial(_sorted, 0),
    argsort=partial(_sorted, 1),
    argmax=partial(_arg_extreme, True),
    argmin=partial(_arg_extreme, False),
)
