"""Running sums."""

import numpy as np

from goldenctl.model.rules import accumulation
from goldenctl.model.rules.estimate import Estimate, Machine, finite, of_bias, total
from goldenctl.model.rules.primitive import Task, along_fibers, register
from goldenctl.model.rules.sums import losses_of
from goldenctl.model.rules.traits import ACCUMULATIONS, ROUNDED, SMOOTH, SUMS
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import FLOAT32, Array
from goldenctl.tensors.fusing import Fused, FusedScans
from goldenctl.tensors.rounding import spacing


def _summed(terms: Array) -> Array:
    return np.add.accumulate(terms, axis=-1)


def _largest(values: Array) -> Array:
    return np.maximum.accumulate(np.fmax(np.abs(values), 0.0), axis=-1)


@FusedScans
def _running(terms: Array, machine: Machine) -> tuple[Array, Array, Array, Array | None]:
    """Gives up to each term the sum, the sum of squares, the peak, and how far the accumulator has drifted."""
    running, drift = _summed(terms), None
    if machine.accumulate is FLOAT32:
        drift = _largest(_summed(terms.astype(np.float32)) - running)
    elif not machine.is_tree:
        step = spacing(running, machine.accumulate)
        drift = _largest(_summed(losses_of(terms, step) * step))
    return running, _summed(terms * terms), _largest(running), drift


@Fused
def _variance(
    value: Array,
    running: Array,
    count: Array,
    squares: Array,
    peak: Array,
    drift: Array | None,
    inherited: Array | None,
    doubt: Array | None,
    machine: Machine,
) -> Array:
    """Gives the variance of each running sum. `running` is `value` without the terms that are not finite."""
    rss = np.sqrt(squares)
    variance = total(
        accumulation.random_walk(peak, rss, count, machine),
        accumulation.underflows(rss, count, machine.accumulate),
        None if drift is None else of_bias(drift),
        None if inherited is None else inherited * accumulation.correlation_factor(running, squares),
    )
    reach = np.minimum(peak + 2 * rss, np.sqrt(count * squares))
    return accumulation.with_special_values(value, variance, doubt, reach, machine.base)


def _cumsum(task: Task) -> Estimate:
    x, machine = task.operand(), task.machine
    if not task.node.dtype.is_float:
        variance = None if x.variance is None else _summed(x.variance)
        return Estimate(encode(x.value.cumsum(-1), task.node.dtype), variance)
    running, squares, peak, drift = _running(x.value, machine)
    value, count = running, np.arange(1.0, running.shape[-1] + 1)
    if not np.isfinite(value[..., -1]).all():
        running, squares, peak, drift = _running(finite(x.value), machine)
    inherited, doubt = (None if part is None else _summed(part) for part in accumulation.split_variance(x, machine))
    return Estimate(value, _variance(value, running, count, squares, peak, drift, inherited, doubt, machine))


_CUMSUM = along_fibers(_cumsum, values=lambda task: task.operand().value.cumsum(-1, float))
register("cumsum", _CUMSUM, ACCUMULATIONS, ROUNDED, SMOOTH, SUMS)
