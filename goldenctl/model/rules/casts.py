"""Casts that a formula makes, and roundings that a kernel may make."""

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model.rules.doubts import ANYTHING, LARGEST_VARIANCE, UNJUDGED, where_in_doubt
from goldenctl.model.rules.estimate import Estimate, estimate, finite, is_bounded, of_bias, rounding, total
from goldenctl.model.rules.nonsmooth import variance_on_grid
from goldenctl.model.rules.primitive import Primitive, Task, elementwise, pointwise, register
from goldenctl.model.rules.smooth import underflow
from goldenctl.model.rules.traits import CASTS, CONVERSIONS, JUMPS, MARKS, ROUNDINGS, SMOOTH
from goldenctl.tensors.codec import convert, decode, encode
from goldenctl.tensors.dtypes import Array, DType, carrier
from goldenctl.tensors.fusing import as_array
from goldenctl.tensors.rounding import round_to, spacing

_OF_TRUNCATION = 4  # It errs by up to twice as much as a rounding to nearest.


def _retype(task: Task) -> Estimate:
    x = task.operand()
    return x if x.value.dtype.kind == "f" else Estimate(x.value.astype(np.float64), x.variance)


def _may_round(task: Task) -> Estimate:
    """Keeps the value, and adds the variance of rounding it. That grants the format's precision, but not its range."""
    x, dtype = task.operand(), task.node["format"]
    added = x.square * (rounding(dtype) * (_OF_TRUNCATION if task.facts.truncates else 1))
    if not is_bounded(added):
        added = np.where(np.isfinite(x.value), np.minimum(added, LARGEST_VARIANCE), 0.0)
    lost = underflow(x, dtype, task.facts.flushes is not None)
    variance = total(added, x.variance, lost if lost is None or is_bounded(lost) else finite(lost))
    return Estimate(x.value, as_array(variance), x.square)


def _may_round_exact(task: Task) -> Estimate:
    """Keeps the value. Where that is exact, its rounding error is known, and is added as a bias."""
    x, dtype = task.operand(), task.node["format"]
    if x.variance is not None and x.variance.all():
        return _may_round(task)
    change = np.where(np.abs(x.value) <= dtype.max, round_to(x.value, dtype) - x.value, 0.0)
    if x.variance is not None and x.variance.any():
        return estimate(x.value, np.where(x.variance == 0, of_bias(change), _may_round(task).variances()))
    return estimate(x.value, of_bias(change)) if change.any() else x


def _converted(task: Task, values: Array) -> Array:
    node = task.node
    return as_array(convert(values, node.dtype, node["mode"], node["saturate"])).astype(carrier(node.dtype), copy=False)


def _narrow(task: Task) -> Estimate:
    """Casts to a float of 16 bits or more. A kernel may skip the cast, so what it changes counts as an error."""
    x, dtype = task.operand(), task.node.dtype
    result = Estimate(_converted(task, x.value))
    variance = np.square(finite(x.value - result.value))
    if x.variance is not None:
        # A kernel rounds in its own way if its error is of the size of a step, or if its steps are in this format.
        own = finite(x.square) * rounding(dtype)
        if task.facts.is_own_rounding:
            variance = x.variance + np.maximum(variance, own)
        else:
            variance = x.variance + (variance + np.minimum(x.variance, own))
    reach = np.abs(x.value) + x.reach()
    if not reach.max() <= dtype.max:  # Whether the kernel overflows hangs on whether it makes the cast.
        is_near = (reach > dtype.max) & np.isfinite(x.value) & (x.variances() < np.inf)
        is_made = task.node.params.get("overflows", False) & (np.abs(x.value) - x.reach() >= _overflow_from(dtype))
        variance = np.where(is_near & ~is_made, ANYTHING, variance)
    return estimate(result.value, variance)


def _overflow_from(dtype: DType) -> float:
    """Gives the least magnitude that rounds to infinity."""
    return (dtype.max + dtype.beyond) / 2


def _overflow(task: Task) -> Estimate:
    """Makes infinite each value beyond the range of its dtype. If the overflow is optional, it may be anything."""
    x, limit = task.operand(), _overflow_from(task.node.dtype)
    excess = np.abs(x.value) - limit
    if task.facts.is_optional:
        return estimate(x.value, np.where((excess + x.reach() >= 0) & np.isfinite(x.value), ANYTHING, x.variances()))
    value = np.where(excess >= 0, np.copysign(np.inf, x.value), x.value)
    if x.variance is None:
        return estimate(value)
    is_near = ~(np.abs(excess) > x.reach()) & np.isfinite(x.value)
    is_certain = (excess >= 0) & (x.variance < np.inf)
    return estimate(value, np.where(is_near, ANYTHING, np.where(is_certain, 0.0, x.variance)))


def _cast(task: Task) -> Estimate:
    """Makes a cast that no kernel may skip: to an integer, to 8 bits or fewer, or in a stated mode."""
    x, dtype = task.operand(), task.node.dtype
    value = _converted(task, x.value)
    if x.variance is None:
        return Estimate(value)
    variance = x.variance
    if x.value.dtype.kind == "f":
        step = spacing(x.value, dtype)
        from_grid = np.abs(x.value - round_to(x.value, dtype))
        is_nearest = task.node["mode"] in ("rint", "round")
        variance = variance_on_grid(x, step / 2 - from_grid if is_nearest else from_grid, step)
    if task.node["saturate"]:
        return estimate(value, variance)
    # Outside the range an integer wraps, and a float is infinite or NaN, so any doubt there is large.
    is_outside = ~np.isfinite(value) if dtype.is_float else (x.value <= dtype.min - 1.0) | (x.value >= dtype.max + 1.0)
    return estimate(value, np.where(is_outside & (variance > 0), UNJUDGED, variance))


def _reinterpret(task: Task) -> Estimate:
    """Reads the same bits as another dtype of the same width."""
    x, source, target = task.operand(), task.node.args[0].dtype, task.node.dtype
    codes = as_array(encode(x.value, source)).view(target.storage)
    return estimate(decode(codes, target).astype(carrier(target)), where_in_doubt(x.variance, ANYTHING))


def _is_widening(node: Node) -> bool:
    source = node.args[0].dtype
    return source.is_float and node.dtype.holds(source)


_RETYPE = Primitive("move", pointwise, _retype, carries=lambda node: (0,) if _is_widening(node) else ())
_NARROW = Primitive("map", pointwise, _narrow, values=lambda task: _converted(task, task.operand().value))
register("retype", _RETYPE, CASTS, CONVERSIONS, SMOOTH)
register("narrow", _NARROW, CASTS, CONVERSIONS, ROUNDINGS, SMOOTH)
register("may_round", elementwise(_may_round), CASTS, ROUNDINGS, SMOOTH)
register("may_round_exact", elementwise(_may_round_exact), CASTS, ROUNDINGS, SMOOTH)
register("overflow", elementwise(_overflow), MARKS, SMOOTH)
register("cast", elementwise(_cast), JUMPS)
register("reinterpret", elementwise(_reinterpret))
