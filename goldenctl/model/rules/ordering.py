"""Extremes and orders. Where candidates tie, or nearly do, every order that fits is right."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model.rules.doubts import inherited_doubt
from goldenctl.model.rules.estimate import Estimate, estimate, total
from goldenctl.model.rules.nonsmooth import from_interval, without_negative_zero
from goldenctl.model.rules.panels import Panels, reduction
from goldenctl.model.rules.primitive import Primitive, Task, along_fibers, register, whole_fibers
from goldenctl.model.rules.topk_ties import OtherOrders, OtherSets
from goldenctl.model.rules.traits import KINKS
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import Array, carrier
from goldenctl.tensors.fusing import Fused

# An index in doubt has its furthest rival this many deviations away, which is the variance of an even choice of two.
INDEX_DEVIATIONS = 2
_MOST_RIVALS = 8  # Each costs a pass. Where an index has more, any element of the fiber may be one.
_INT64 = np.iinfo(np.int64)


def _extreme(function: np.ufunc, task: Task) -> Estimate:
    """Gives a max or a min, whose error reaches to that of the ends of the elements' intervals."""
    found, doubt = None, None
    for panel in Panels(task):
        x = Estimate(panel.value) if task.facts.is_certain else panel
        value = function.reduce(x.value, -1)
        ends = (value, value) if x.variance is None else [function.reduce(end, -1) for end in x.ends()]
        found = [function(*pair) for pair in zip(found, (value, *ends), strict=True)] if found else [value, *ends]
        if x.variance is not None:
            doubt = total(doubt, np.broadcast_to(inherited_doubt([x]), x.value.shape).max(-1))
    assert found
    value = without_negative_zero(np.asarray(found[0]))
    return estimate(value) if doubt is None else from_interval(value, found[1], found[2], doubt)


def _running_extreme(function: np.ufunc, task: Task) -> Estimate:
    x = task.operand()
    value = without_negative_zero(function.accumulate(x.value, -1))
    if x.variance is None:
        return Estimate(value)
    low, high = (function.accumulate(end, -1) for end in x.ends())
    return from_interval(value, low, high, np.broadcast_to(inherited_doubt([x]), value.shape).cumsum(-1))


@Fused
def _sort_keys(values: Array, descending: bool, nan_is_largest: bool) -> Array:
    """Gives int64 keys that rise from the first candidate of a sort to the last."""
    if values.dtype.kind == "f":
        bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)
        keys = bits ^ ((bits >> 63) & _INT64.max)
        keys[np.isnan(values)] = _INT64.max if nan_is_largest else _INT64.min
    else:
        keys = values.view(np.int64) ^ _INT64.min if values.dtype == np.uint64 else values.astype(np.int64)
    return ~keys if descending else keys


def _places_of_true(truths: Array) -> Array:
    """Lists the places of each row's true elements, padded with those of false ones to equal length."""
    rows, places = np.divmod(np.flatnonzero(truths), truths.shape[1])
    counts = np.bincount(rows, minlength=len(truths))
    is_true = np.arange(counts.max()) < counts[:, None]
    found = np.empty(is_true.shape, np.intp)
    found[is_true] = places
    # The first few elements of a row hold as many false ones as it needs.
    found[~is_true] = np.argsort(truths[:, : counts.max()], kind="stable")[~is_true[:, ::-1]]
    return found


class _Order(NamedTuple):
    """For each fiber, the sorted candidates that may come among the wanted ranks or before them."""

    candidates: Array
    first: Array  # the first and the last rank that each may take
    last: Array


def _order(x: Estimate, node: Node) -> _Order:
    """Sorts each fiber as far as it is wanted, and finds the ranks that overlapping allowances leave open."""
    rows = x.moved(lambda array: array.reshape(-1, array.shape[-1]))
    count = max(node["ranks"][0], node["ranks"][-1]) + 1
    how = node["descending"], node["nan_is_largest"]
    keys = best = worst = _sort_keys(rows.value, *how)
    if rows.variance is not None:
        ends = [_sort_keys(end, *how) for end in rows.ends()]
        best, worst = np.minimum(*ends), np.maximum(*ends)
        if (may_be_anything := np.isnan(rows.variance)).any():  # even a value that is infinite here
            best[may_be_anything], worst[may_be_anything] = _INT64.min, _INT64.max
    last_place = worst.min(-1) if count == 1 else np.partition(worst, count - 1)[:, count - 1]
    near = _places_of_true(best <= last_place[:, None])
    candidates = np.take_along_axis(near, np.argsort(np.take_along_axis(keys, near, -1), kind="stable"), -1)
    best, worst = np.take_along_axis(best, candidates, -1), np.take_along_axis(worst, candidates, -1)
    first, last = np.tile(np.arange(candidates.shape[1]), (2, len(candidates), 1))
    is_open = (worst[:, :-1] >= best[:, 1:]).any(-1)
    if node["stable"] or (node.op == "rank" and node.params.get("is_undone")):  # It settles the ties of exact values.
        is_open &= (best < worst).any(-1)
    for row in np.flatnonzero(is_open):
        first[row] = np.sort(worst[row]).searchsorted(best[row], "left")
        last[row] = np.sort(best[row]).searchsorted(worst[row], "right") - 1
    return _Order(candidates, first, last)


def _rank(task: Task) -> Estimate:
    """Gives the indices at the wanted ranks. Where a tie leaves one open, its variance reaches its furthest rival."""
    x, ranks = task.operand(), np.array(task.node["ranks"])
    order, shape = _order(x, task.node), (*x.value.shape[:-1], len(ranks))
    chosen, first, last = order.candidates[:, ranks], order.first[:, ranks], order.last[:, ranks]
    is_open = first != last
    if task.facts.as_set:
        is_open = (first < ranks.min()) | (last > ranks.max())
    if not is_open.any():
        return Estimate(chosen.reshape(shape))
    if "choice" in task.node.params:
        is_set = task.facts.as_set and task.node["ranks"] == range(len(ranks))
        values = np.take_along_axis(x.value.reshape(len(chosen), -1), order.candidates, -1)
        ties = OtherSets(order.last, values, len(ranks)) if is_set else OtherOrders(order.first, order.last, ranks)
        if (choice := task.choice(ties.count)) is not None:
            chosen = np.take_along_axis(order.candidates, ties.places(choice), -1) if choice else chosen
            return Estimate(chosen.reshape(shape))
    distance = np.zeros(chosen.shape)
    for rival in range(min(int((last - first).max()) + 1, _MOST_RIVALS)):
        others = np.take_along_axis(order.candidates, np.minimum(first + rival, last), -1)
        np.maximum(distance, np.abs(others - chosen), out=distance)
    distance[last - first >= _MOST_RIVALS] = x.value.shape[-1]
    return Estimate(chosen.reshape(shape), np.square(is_open * distance / INDEX_DEVIATIONS).reshape(shape))


def _places_needs(node: Node, box: Box) -> list[Box]:
    return [whole_fibers(node.args[0], box[:-1])]


def _whole_table(node: Node, box: Box) -> Box:
    return (*box[:-2], slice(0, node.shape[-2]), slice(0, 2))


def _places(task: Task) -> Estimate:
    """Gives the first and the last place in the result that each candidate may take, or one past the end if none."""
    x, ranks = task.operand(), task.node["ranks"]
    order, count = _order(x, task.node), len(ranks)
    ends = [(end - ranks.start) * ranks.step for end in (order.first, order.last)[:: ranks.step]]
    is_out = (ends[1] < 0) | (ends[0] >= count)
    table = np.full((len(order.candidates), x.value.shape[-1], 2), count, carrier(task.node.dtype))
    places = np.stack([np.where(is_out, count, end.clip(0, count)) for end in ends], -1)
    table[np.arange(len(table))[:, None], order.candidates] = places
    return Estimate(table.reshape(*x.value.shape, 2))


for _name, _function in (("max", np.maximum), ("min", np.minimum)):
    register(_name, replace(reduction(partial(_extreme, _function)), carries=(0,)), KINKS)
    register(f"cum{_name}", replace(along_fibers(partial(_running_extreme, _function)), carries=(0,)), KINKS)
register("rank", along_fibers(_rank))
register("places", Primitive("fold", _places_needs, _places, widened=_whole_table))
