"""The primitives of a simulation: one draws a step's errors in every run, and one measures their spread."""

import math
import threading
from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldenctl.graph.node import Node
from goldenctl.model.rules.doubts import UNJUDGED
from goldenctl.model.rules.estimate import Estimate, estimate, finite, of_bias
from goldenctl.model.rules.primitive import Primitive, Task, register
from goldenctl.tensors.boxes import Box, Shape, extents, strides
from goldenctl.tensors.dtypes import FLOAT64, Array
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import high_part, round_to

_TABLE_BITS, _STRETCH = 16, 4096  # A row takes each stretch of its draws from a random place in one table.
# The deviation of a rounding over a whole binade, in roundoffs of the value: the mean of 1 / 3x² for a log-uniform x.
_MEAN_ROUNDING = math.sqrt(1 / (8 * math.log(2)))
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's


def _hashed(keys: Array) -> Array:
    for factor in _ODD:
        keys = keys * factor
        keys ^= keys >> np.uint64(31)
    return keys


@cache
def _stretches() -> Array:
    """Gives every stretch of a table of uniform draws, whose mean is 0 and whose variance is 1."""
    draws = (_hashed(np.arange(1 << _TABLE_BITS, dtype=np.uint64)) >> np.uint64(40)).astype(float)
    table = ((draws - draws.mean()) / draws.std()).astype(np.float32)
    return sliding_window_view(np.concatenate([table, table[:_STRETCH]]), _STRETCH)


@lru_cache(64)
def _row_starts(shape: Shape, *rows: range) -> Array:
    """Gives the flat index of the first element of some rows."""
    starts = np.zeros((), np.uint64)
    for side, stride in zip(rows, strides(shape), strict=False):
        starts = np.add.outer(starts, np.arange(side.start * stride, side.stop * stride, stride, dtype=np.uint64))
    return starts


def _draws(node: Node, box: Box) -> Array:
    """Gives one draw for each element. It depends on the element's index alone, and not on tiles or threads."""
    shape, (*rows, columns) = (*node.shape, 1)[: max(node.ndim, 2)], (*box, slice(0, 1))[: max(node.ndim, 2)]
    firsts = _row_starts(shape, *(range(side.start, side.stop) for side in rows)) + np.uint64(node["seed"] << 40)
    parts = []
    for start in range(columns.start // _STRETCH * _STRETCH, columns.stop, _STRETCH):
        places = _hashed(firsts + np.uint64(start)) >> np.uint64(64 - _TABLE_BITS)
        parts.append(_stretches()[places, max(columns.start - start, 0) : min(columns.stop - start, _STRETCH)])
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, -1)).reshape(extents(box))


def draws_by_value(values: Array, run: int) -> Array:
    """Draws once for each magnitude, so that equal values stay equal and a symmetric matrix stays symmetric."""
    keys = np.abs(values, dtype=np.float64).reshape(-1).view(np.uint64) + _hashed(np.array([run + 1], np.uint64))
    draws = (_hashed(keys) / 2.0**64 - 0.5) * math.sqrt(12)
    return np.where(values < 0, -1, 1) * draws.reshape(values.shape)


def _restarted(values: Array, exact: Array) -> Array:
    """Puts a run back on the exact value where it has left a function's domain, or that value is not finite."""
    return values if np.isfinite(values).all() else np.where(np.isfinite(values + exact), values, exact)


@Fused
def _with_errors(before: Array, exact: Array, deviation: Array, draws: Array, is_change: bool) -> Array:
    return _restarted((exact + before if is_change else before) + deviation * draws, exact)


@Fused
def _with_roundings(before: Array, exact: Array, deviation: Array, factors: Array, u: float, is_change: bool) -> Array:
    """Adds the errors of really rounding each value times its run's factor, at roundoff u. Equal values err alike."""
    values = exact + before if is_change else before
    scaled = (values + deviation) * factors
    errors = high_part(scaled, u) - scaled
    draws = errors / (np.abs(scaled) * (u * _MEAN_ROUNDING) + FLOAT64.smallest_normal)
    return _restarted(values + deviation * draws, exact)


def _factors(task: Task) -> Array:
    """Gives each run a factor between 1 and 2, which moves its values to another grid. The first run has 0."""
    runs = np.arange(task.box[0].start, task.box[0].stop, dtype=np.uint64)
    shares = _hashed(runs + np.uint64(task.node["seed"] << 8)) / 2.0**64
    return np.where(runs, np.exp2(shares), 0).reshape(-1, *[1] * (task.node.ndim - 1))


def _signs(task: Task) -> Array:
    """Gives each run 1 or -1 for the whole step. Each pair of runs has both, and the first run has 0."""
    runs = np.arange(task.box[0].start, task.box[0].stop, dtype=np.uint64)
    of_pairs = _hashed((runs + np.uint64(1)) // np.uint64(2) + np.uint64(task.node["seed"] << 8)) >> np.uint64(63)
    return np.where(runs, ((of_pairs + runs) % np.uint64(2)).astype(np.float32) * 2 - 1, np.float32(0))


def _skipped(task: Task) -> Estimate:
    """Gives the runs after a cast that a kernel may skip. Half skip it, and the others err as much the other way."""
    before, after, uncast, cast = (x.value for x in task.operands())
    signs = _signs(task).reshape(-1, *[1] * after.ndim)
    return Estimate(np.where((signs > 0) & np.isfinite(after), uncast, cast + signs * finite(before - after)))


def _run(task: Task) -> Estimate:
    """Adds a step's own error to every run. The first operand has its variance, and the second the runs without it.

    Only a `share` of it may be wanted. The share `common` of each deviation is a bias, with one sign in the whole step.
    """
    node, own = task.node, task.operand()
    before = task.operand(1).value if node.args[1:] else own.value
    is_change = bool(node.args[1:]) and node.params.get("is_change", False)
    variance, has_first, dtype = own.variances(), task.box[0].start == 0, node.params.get("format")
    deviation = np.sqrt(variance if variance.max() < np.inf else np.where(variance < np.inf, variance, 0))
    if dtype:
        values = _with_roundings(before, own.value, deviation, _factors(task), dtype.roundoff, is_change)
        if has_first:
            rounded = round_to(values[:1], dtype, node["mode"])
            values[:1] = np.where(np.isfinite(rounded), rounded, values[:1])
        return Estimate(values)
    draws = _draws(node, task.box)
    if "share" in node.params:
        draws *= node["share"]
    if common := node.params.get("common"):
        bias = np.multiply.outer(_signs(task), common * np.sign(own.value, dtype=np.float32))
        draws = draws * math.sqrt(1 - common**2) + bias
    if has_first:
        draws[0] = 0
    return Estimate(_with_errors(before, own.value, deviation, draws, is_change))


class RunCorrelation:
    """The correlation between the runs' errors over a whole tensor, which shows how many errors are independent."""

    def __init__(self) -> None:
        self._products, self._lock = np.zeros((1, 1)), threading.Lock()

    def add(self, errors: Array) -> None:
        """Takes in some errors, which have a row for each run and are in deviations."""
        products = errors @ errors.T
        with self._lock:
            self._products = self._products + products

    def squared_correlation(self) -> float:
        """Gives the mean squared correlation of all pairs of runs, which is 1 / N for N independent errors."""
        own, between = self._products.diagonal(), self._products[np.triu_indices(len(self._products), 1)]
        return float(np.square(between / own.mean()).mean()) if own.any() else 0.0


def _measured(task: Task) -> Estimate:
    """Gives the first operand's values, with the variance that the runs in the second show about them."""
    exact, runs = task.operands()
    errors = runs.value - exact.value
    if not np.isfinite(exact.value).all():
        errors = np.where(np.isfinite(exact.value), errors, 0)
    drawn = np.einsum("r...,r...->...", errors[1:], errors[1:]) / (len(errors) - 1)
    if correlation := task.node.params.get("correlation"):
        weights = np.where((drawn > 0) & (drawn < np.inf), 1 / np.sqrt(drawn), 0)
        correlation.add(np.nan_to_num(errors[1:] * weights, copy=False).reshape(len(errors) - 1, -1))
    # Values on a grid may all round one way, which only the run that really rounds can show.
    variance = np.maximum(drawn, of_bias(errors[0]))
    return estimate(exact.value, np.where(variance < np.inf, variance, UNJUDGED) + exact.variances())


register("run", Primitive("fold", lambda node, box: [box[1:], box][: len(node.args)], _run))
register("skipped", Primitive("fold", lambda _, box: [box[1:], box[1:], box, box], _skipped))
register("measured", Primitive("fold", lambda node, box: [box, (slice(0, node.args[1].shape[0]), *box)], _measured))
