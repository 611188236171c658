"""Functions that NumPy lacks, in float64."""

import math
from functools import cache

import numpy as np

from goldenctl.tensors.dtypes import Array

_KNOTS_PER_UNIT = 2048
_LAST_KNOT = 6  # From here on, erf rounds to 1.


@cache
def _erf_knots() -> tuple[Array, Array]:
    knots = np.arange(_LAST_KNOT * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    return np.array([*map(math.erf, knots.tolist())]), np.exp(-knots * knots) * (2 / math.sqrt(math.pi))


def erf(x: Array) -> Array:
    """Four terms of the Taylor series about the nearest knot."""
    heights, slopes = _erf_knots()
    magnitude = np.minimum(np.abs(x), _LAST_KNOT)
    nearest = np.rint(np.fmax(magnitude, 0) * _KNOTS_PER_UNIT)
    index, knot = nearest.astype(np.intp), nearest / _KNOTS_PER_UNIT
    step, square = magnitude - knot, knot * knot
    series = 1 - step * (knot - step * ((2 * square - 1) / 3 - step * knot * (square / 3 - 0.5)))
    return np.copysign(heights.take(index) + slopes.take(index) * step * series, x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))
