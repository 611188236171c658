"""The smooth functions, and how far a right kernel's version of each may be off."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl.model import devices
from goldenctl.model.rules import special_functions
from goldenctl.model.rules.estimate import Estimate, of_bias, rounding, total, unit
from goldenctl.model.rules.primitive import Task
from goldenctl.tensors.dtypes import FLOAT16, Array

# The worst errors below are of the order that TOSA 1.1 and CUDA's guide allow. Typical errors are well inside
# them, but follow the argument and not chance, so the worst counts as this many deviations.
_WORST_DEVIATIONS = 3

EXPONENTIALS = ("exp", "exp2")
Term = Callable[..., Any]  # from the result's values and the operands'


@dataclass(frozen=True)
class Function:
    """A smooth function, with the bounds of its error.

    relative, absolute: the worst error in roundoffs of float32, as a share of the result and on its own.
    bias: the error of a short series.
    inner: for a function that a 16-bit kernel builds from several steps, the size of each inner rounding.
    start: where the domain begins.
    """

    exact: Callable[..., Array]
    relative: float | Term
    absolute: float | Term = 0
    bias: Term | None = None
    inner: Term | None = None
    start: float | None = None

    def inside_domain(self, x: Array, *others: Array) -> Array:
        return self.exact(x if self.start is None else np.maximum(x, self.start), *others)

    def own_variance(self, task: Task, result: Estimate, *operands: Estimate) -> Array:
        base, step, values = task.machine.base, task.facts.step, (result.value, *(x.value for x in operands))
        relative, absolute = (each(*values) if callable(each) else each for each in (self.relative, self.absolute))
        share = unit(base) / _WORST_DEVIATIONS
        variance = result.square * np.square(relative * share)
        if self.absolute:
            variance = variance + np.square(absolute * share)
        bias = of_bias(self.bias(*values)) if self.bias and base.bits < 64 else None
        inner = np.square(self.inner(*values)) * rounding(step) if self.inner and step else None
        may_overflow = self.exact is special_functions.sigmoid and step is FLOAT16
        return total(variance, bias, inner, _half_overflow(result) if may_overflow else None)


def _half_overflow(sigmoid: Estimate) -> Array:
    """Gives the variance of a sigmoid that is subnormal in float16, and is 0 if its exponential overflows."""
    return of_bias(sigmoid.value * (sigmoid.value < FLOAT16.smallest_normal))


def _exp_error(result: Array, x: Array) -> Array:
    """Bounds the relative error of exp, which grows with x, since kernels round the argument of exp2(x * log2(e))."""
    return 6 + 4 * np.abs(x)


def _power_error(result: Array, *_: Array) -> Array:
    """Bounds the relative error of a power, which kernels work out as exp(y * log x)."""
    return 8 + 6 * np.abs(np.log(np.maximum(np.abs(result), 2.0**-1000)))


def _reduction_error(result: Array, x: Array) -> Array:
    """Bounds the absolute error from reducing an angle to one period, which grows with the angle."""
    return 4 * np.minimum(np.abs(x), 1) + 2 * np.abs(x)


def _asin_bias(result: Array, x: Array) -> Array:
    """Bounds the remainder of asin's series. It falls as the 17th power, and the 4th leaves room for other series."""
    smaller_square = np.minimum(x * x, 1 - x * x)
    return devices.ASIN_BIAS * np.square(2 * smaller_square)


def _reflection_error(result: Array, x: Array) -> Array:
    """Bounds the absolute error of asin near ±1, where kernels take it of sqrt(1 - x * x), which cancels."""
    return np.where(np.abs(x) < 1, 4 * x * x / np.sqrt(1 - x * x), 0)


def _atan_bias(result: Array, *_: Array) -> Array:
    from_right_angle = np.abs(np.abs(result) - np.pi / 2)
    clipped = np.maximum(1 / devices.ATAN_CLIPPED_AT - from_right_angle, 0)
    return devices.ATAN_BIAS * np.minimum(np.abs(result) / devices.ATAN_EXACT_BELOW, 1) + clipped


# Kernels build those with an absolute error from exp, log or each other, so their error does not shrink near zero.
FUNCTIONS = {
    "sqrt": Function(np.sqrt, 4, start=0),
    "cbrt": Function(np.cbrt, 8),
    "hypot": Function(np.hypot, 8, bias=lambda *_: devices.HYPOT_BIAS),
    "power": Function(np.power, _power_error),
    "exp": Function(np.exp, _exp_error),
    "exp2": Function(np.exp2, _exp_error),
    "expm1": Function(
        np.expm1,
        lambda v, x: _exp_error(v, np.maximum(x, 0)),
        lambda v, x: _exp_error(v, x) * (v + 1),
        inner=lambda v, x: v + 1,
    ),
    "log": Function(np.log, 6, start=0),
    "log2": Function(np.log2, 6, start=0, inner=lambda v, x: v),
    "log10": Function(np.log10, 6, start=0, inner=lambda v, x: v),
    "log1p": Function(np.log1p, 6, start=-1),
    "logaddexp": Function(np.logaddexp, 8, 8),
    "sin": Function(np.sin, 4, _reduction_error),
    "cos": Function(np.cos, 4, _reduction_error),
    "tan": Function(np.tan, 8, lambda v, x: _reduction_error(v, x) * (1 + v * v)),
    "arcsin": Function(np.arcsin, 10, _reflection_error, _asin_bias),
    "arccos": Function(np.arccos, 10, lambda v, x: 4 + _reflection_error(v, x), _asin_bias),
    "arctan": Function(np.arctan, 10, bias=_atan_bias),
    "arctan2": Function(np.arctan2, 12, bias=_atan_bias),
    "sinh": Function(np.sinh, _exp_error, 8),
    "cosh": Function(np.cosh, _exp_error),
    "arcsinh": Function(np.arcsinh, 8, 8),
    "arccosh": Function(np.arccosh, 8, 8, start=1),
    "arctanh": Function(np.arctanh, 8, 8),
    "tanh": Function(np.tanh, 6, 8),
    "erf": Function(special_functions.erf, 6, 8),
    # exp(-x * x) is a factor of erfc.
    "erfc": Function(special_functions.erfc, lambda v, x: 16 + 4 * np.clip(x, 0, 10) ** 2, 8),
    "sigmoid": Function(special_functions.sigmoid, 12, 4, inner=lambda v, x: v * math.sqrt(2)),  # exp, then 1 + that
}
