"""Rounding values, once, onto the grid of a format."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np

from goldenctl.tensors.dtypes import FLOAT64, HIFLOAT8, Array, DType
from goldenctl.tensors.fusing import as_array

Mode = Literal["rint", "round", "floor", "ceil", "trunc", "odd"]


def _ties_away(x: Array) -> Array:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x).astype(x.dtype)


def _to_odd(x: Array) -> Array:
    return np.where(x == np.trunc(x), x, 2 * np.floor(x / 2) + 1)


# Each rounds floats to whole numbers.
MODES: dict[Mode, Callable[[Array], Array]] = {
    "rint": np.rint,
    "round": _ties_away,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "odd": _to_odd,
}


def nearest_mode(dtype: DType) -> Mode:
    return "round" if dtype is HIFLOAT8 else "rint"


def cast_mode(source: DType, target: DType) -> Mode:
    """Gives the mode of a cast that names none. PyPTO, NumPy, PyTorch and C all truncate a float to an integer."""
    return "trunc" if source.is_float and target.kind == "int" else nearest_mode(target)


@cache
def ladder(dtype: DType) -> tuple[Array, Array]:
    """Gives a tabled format's finite magnitudes in rising order, and their codes."""
    values = np.array(dtype.table)
    codes = np.flatnonzero(np.isfinite(values) & (values >= 0))
    codes = codes[np.argsort(values[codes])]
    return values[codes], codes.astype(dtype.storage)


def spacing(x: Array, dtype: DType) -> Array:
    """Gives one ulp of `dtype` at each of `x`. Beyond the format's range it stays that of the top binade."""
    if not dtype.is_float:
        return np.ones(np.shape(x))
    if dtype.table:
        rungs = ladder(dtype)[0]
        gaps = np.diff(rungs, append=dtype.beyond)
        return gaps[np.maximum(np.searchsorted(rungs, np.abs(x), side="right") - 1, 0)]
    x = as_array(x)
    if dtype.bits == 64 or x.dtype != np.float32:
        x = x.astype(np.float64, copy=False)
    exponent = x.view(f"i{x.itemsize}") & (0x7F800000 if x.itemsize == 4 else 0x7FF << 52)
    binade = as_array(exponent).view(x.dtype)
    binade.clip(x.dtype.type(dtype.smallest_normal), x.dtype.type(_top_binade(dtype)), out=binade)
    binade *= x.dtype.type(2.0**-dtype.fraction)
    return binade


@cache
def _top_binade(dtype: DType) -> float:
    return 2.0 ** (int(np.frexp(dtype.max)[1]) - 1)


def round_to(x: Array, dtype: DType, mode: Mode | None = None) -> Array:
    """Rounds floats to the precision of `dtype`, to nearest by default. Overflow is left to the caller."""
    whole = MODES[mode or nearest_mode(dtype)]
    if not dtype.is_float:
        return whole(x)
    step = spacing(x, dtype)
    steps = whole(x / step)
    steps *= step
    return steps


def high_part(x: Array, roundoff: float) -> Array:
    """Rounds float64 values to the precision that has this unit roundoff, by Veltkamp's splitting."""
    scaled = x * (roundoff / FLOAT64.roundoff + 1)
    return scaled - (scaled - x)


def to_odd(nearest: Array, remainder: Array) -> Array:
    """Rounds `nearest + remainder`, a number between two float64 values, to the odd one of the two.

    Rounding that to any narrower format is the same as rounding once.
    """
    is_even = (nearest.view(np.int64) & 1) == 0
    return np.where(is_even & (remainder != 0), np.nextafter(nearest, np.copysign(np.inf, remainder)), nearest)


def integers_as_floats(x: Array) -> Array:
    """Converts integers to float64 values that round to every narrower format as the integers do."""
    if x.itemsize < 8:
        return x.astype(np.float64)
    low = x & x.dtype.type(0xFFFFFFFF)
    upper, lower = (x - low).astype(np.float64), low.astype(np.float64)
    nearest = as_array(upper + lower)
    return to_odd(nearest, lower - (nearest - upper))
