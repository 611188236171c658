"""Functions that NumPy lacks, in float64."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.fusing import looked_up

_KNOTS_PER_UNIT = 2048
_LAST_KNOT: dict[object, int] = {math.erf: 6, math.erfc: 28}  # From there on, they round to 1 and to 0.


@cache
def _knots(function: Callable[[float], float]) -> tuple[Array, Array]:
    """Tabulates the function, and the slope of erf, at evenly spaced knots."""
    knots = np.arange(_LAST_KNOT[function] * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    return np.array([*map(function, knots.tolist())]), np.exp(-knots * knots) * (2 / math.sqrt(math.pi))


def _near_knot(function: Callable[[float], float], x: Array) -> tuple[Array, Array]:
    """Gives the function at the knot nearest to |x|, and the rise of erf from there by four Taylor terms."""
    heights, slopes = _knots(function)
    magnitude = np.minimum(np.abs(x), _LAST_KNOT[function])
    nearest = np.rint(np.fmax(magnitude, 0) * _KNOTS_PER_UNIT)
    index, knot = nearest.astype(np.intp), nearest / _KNOTS_PER_UNIT
    step, square = magnitude - knot, knot * knot
    series = 1 - step * (knot - step * ((2 * square - 1) / 3 - step * knot * (square / 3 - 0.5)))
    return looked_up(heights, index), looked_up(slopes, index) * step * series


def erf(x: Array) -> Array:
    height, rise = _near_knot(math.erf, x)
    return np.copysign(height + rise, x)


def erfc(x: Array) -> Array:
    height, rise = _near_knot(math.erfc, x)
    return np.where(x < 0, 2 - (height - rise), height - rise)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))
