"""The smooth functions, and how far a right kernel's version of each may be off."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl.model import devices
from goldenctl.model.rules import special_functions
from goldenctl.model.rules.estimate import Estimate, of_bias, rounding, total, unit
from goldenctl.tensors.dtypes import FLOAT16, Array, DType

# The worst errors below are of the order that TOSA 1.1 and CUDA's guide allow. Typical errors are well inside
# them, but follow the argument and not chance, so the worst counts as this many deviations.
_WORST_DEVIATIONS = 3

Term = Callable[..., Any]  # from the result's values and the operands'


@dataclass(frozen=True)
class Function:
    """relative, absolute: the worst error in roundoffs of float32, as a share of the result and on its own.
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

    def variance(self, result: Estimate, operands: Sequence[Estimate], base: DType, step: DType | None) -> Array:
        values = (result.value, *(x.value for x in operands))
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
    """Where the sigmoid is subnormal in float16, the exponential inside it may overflow, which gives 0."""
    return of_bias(sigmoid.value * (sigmoid.value < FLOAT16.smallest_normal))


def _growing(result: Array, x: Array) -> Array:
    """exp(x) is often exp2(x * log2(e)), whose argument's rounding grows with x."""
    return 6 + 4 * np.abs(x)


def _through_log(result: Array, *_: Array) -> Array:
    """A power is exp(y * log x), whose argument's error grows with the result's logarithm."""
    return 8 + 6 * np.abs(np.log(np.maximum(np.abs(result), 2.0**-1000)))


def _reduced(result: Array, x: Array) -> Array:
    """The argument's reduction to one period costs an error that grows with it."""
    return 4 * np.minimum(np.abs(x), 1) + 2 * np.abs(x)


def _asin_bias(result: Array, x: Array) -> Array:
    """The series' remainder falls as the 17th power of its argument; the 4th leaves room for other series."""
    smaller_square = np.minimum(x * x, 1 - x * x)
    return devices.ASIN_BIAS * np.square(2 * smaller_square)


def _folded(result: Array, x: Array) -> Array:
    """Beyond the fold the argument is sqrt(1 - x * x), which cancels."""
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
    "power": Function(np.power, _through_log),
    "exp": Function(np.exp, _growing),
    "exp2": Function(np.exp2, _growing),
    "expm1": Function(
        np.expm1,
        lambda v, x: _growing(v, np.maximum(x, 0)),
        lambda v, x: _growing(v, x) * (v + 1),
        inner=lambda v, x: v + 1,
    ),
    "log": Function(np.log, 6, start=0),
    "log2": Function(np.log2, 6, start=0, inner=lambda v, x: v),
    "log10": Function(np.log10, 6, start=0, inner=lambda v, x: v),
    "log1p": Function(np.log1p, 6, start=-1),
    "logaddexp": Function(np.logaddexp, 8, 8),
    "sin": Function(np.sin, 4, _reduced),
    "cos": Function(np.cos, 4, _reduced),
    "tan": Function(np.tan, 8, lambda v, x: _reduced(v, x) * (1 + v * v)),
    "arcsin": Function(np.arcsin, 10, _folded, _asin_bias),
    "arccos": Function(np.arccos, 10, lambda v, x: 4 + _folded(v, x), _asin_bias),
    "arctan": Function(np.arctan, 10, bias=_atan_bias),
    "arctan2": Function(np.arctan2, 12, bias=_atan_bias),
    "sinh": Function(np.sinh, _growing, 8),
    "cosh": Function(np.cosh, _growing),
    "arcsinh": Function(np.arcsinh, 8, 8),
    "arccosh": Function(np.arccosh, 8, 8, start=1),
    "arctanh": Function(np.arctanh, 8, 8),
    "tanh": Function(np.tanh, 6, 8),
    "erf": Function(special_functions.erf, 6, 8),
    "erfc": Function(
        special_functions.erfc, lambda v, x: 16 + 4 * np.clip(x, 0, 10) ** 2, 8
    ),  # exp(-x * x) is a factor
    "sigmoid": Function(special_functions.sigmoid, 12, 4, inner=lambda v, x: v * math.sqrt(2)),  # exp, then 1 + that
}
