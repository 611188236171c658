"""Products along axes, and their running form."""

import math

import numpy as np

from goldenctl.model.rules import accumulation
from goldenctl.model.rules.doubts import ANYTHING, LARGEST_VARIANCE, UNJUDGED
from goldenctl.model.rules.estimate import Estimate, Machine, estimate, finite, rounding, total
from goldenctl.model.rules.panels import Panels, reduction
from goldenctl.model.rules.primitive import Task, along_fibers, register
from goldenctl.model.rules.traits import ACCUMULATIONS, ROUNDED, SMOOTH
from goldenctl.tensors.codec import encode


class _Product:
    """A running product, fed a panel of factors at a time."""

    def __init__(self, machine: Machine) -> None:
        self._dtype, self._count = machine.accumulate, 0
        self._value = np.ones(1)
        self._power = self._low = self._high = self._doubt = np.zeros(1)

    def extend(self, x: Estimate) -> Estimate:
        """Gives the product up to each factor, with its variance from roundings, inherited errors and range."""
        self._value = value = self._value[..., -1:] * x.value.cumprod(-1)
        count = self._count + np.arange(1, x.value.shape[-1] + 1)
        self._count = int(count[-1])
        # Equal factors round the same way each time, so the roundings of a long product may be correlated.
        variance = np.minimum(value * value * (count * (1 + count / 4) * rounding(self._dtype)), LARGEST_VARIANCE)
        if x.variance is not None:
            relative = np.where(x.variance == 0, 0, np.sqrt(x.variance / x.square))
            self._doubt = self._doubt[..., -1:] + relative.cumsum(-1)
            variance += np.where(self._doubt < np.inf, np.square(value * self._doubt), self._doubt)
        self._power = power = self._power[..., -1:] + finite(np.log2(np.abs(x.value))).cumsum(-1)
        self._low = low = np.minimum(self._low[..., -1:], np.minimum.accumulate(power, -1))
        self._high = high = np.maximum(self._high[..., -1:], np.maximum.accumulate(power, -1))
        # A partial product, from either end, that leaves the normal range spoils a result that lies within it.
        top, bottom = math.log2(self._dtype.max), self._dtype.emin
        overflows, underflows = np.maximum(high, power - low) > top, np.minimum(low, power - high) < bottom
        is_spoilt = overflows & (underflows | (np.abs(value) <= self._dtype.max))
        is_spoilt |= underflows & (power >= bottom) & (value != 0)
        variance += accumulation.underflows(np.abs(value), 1, self._dtype)
        variance = np.where(np.isfinite(value), variance, 0)
        return Estimate(value, np.where(is_spoilt & ~np.isnan(value), ANYTHING, variance))


def _prod(task: Task) -> Estimate:
    panels = Panels(task)
    if task.node.dtype.is_float:
        product = _Product(task.machine)
        for panel in panels:
            result = product.extend(panel)
        return result.moved(lambda array: array[..., -1])
    value, doubt = np.ones((), np.int64), None
    for x in panels:
        value = value * x.value.astype(np.int64).prod(-1)
        doubt = total(doubt, None if x.variance is None else np.where(x.variance.any(-1), UNJUDGED, 0.0))
    return estimate(encode(np.asarray(value), task.node.dtype), doubt)


def _cumprod(task: Task) -> Estimate:
    x = task.operand()
    if task.node.dtype.is_float:
        return _Product(task.machine).extend(x)
    doubt = None if x.variance is None else np.where(x.variance.cumsum(-1) != 0, UNJUDGED, 0.0)
    return Estimate(encode(x.value.cumprod(-1), task.node.dtype), doubt)


register("prod", reduction(_prod), ACCUMULATIONS, ROUNDED, SMOOTH)
register("cumprod", along_fibers(_cumprod), ACCUMULATIONS, ROUNDED, SMOOTH)
