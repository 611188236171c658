"""Number formats and rounding in exact arithmetic, one scalar at a time. Nothing here comes from goldenctl."""

import bisect
import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

# Fraction bits and the smallest normal exponent.
BINARY = {"float16": (10, -14), "bfloat16": (7, -126), "float32": (23, -126), "float64": (52, -1022)}


def nearest(value, name):
    """A Fraction rounded to an IEEE format, ties to even."""
    fraction, emin = BINARY[name]
    if value == 0:
        return 0.0
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, emin) - fraction)
    return float(round(value / step) * step)


def _hifloat8():
    """Built from values to codes, the reverse of how goldenctl reads the format."""
    values = {0: 0.0, **{m: 2.0 ** (m - 23) for m in range(1, 8)}}
    for exponent in range(-15, 16):
        width = abs(exponent).bit_length()
        prefix = ("0001", "001", "01", "10", "11")[width]
        field = (str(int(exponent < 0)) + f"{abs(exponent):b}"[1:]) if width else ""
        bits = 7 - len(prefix) - width
        for mantissa in range(2**bits):
            values[int(f"{prefix}{field}{mantissa:0{bits}b}", 2)] = 2.0**exponent * (1 + mantissa / 2**bits)
    values[0x6F] = math.inf
    return [*(values[code] for code in range(128)), math.nan, *(-values[code] for code in range(1, 128))]


@cache
def values_by_code(name):
    if name == "hifloat8":
        return np.array(_hifloat8())
    if name == "float4_e1m2fn":  # as pto-isa lists it
        magnitudes = np.array([0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75])
        return np.concatenate([magnitudes, -magnitudes])
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = np.arange(16 if name.startswith("float4") else 256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return codes.view(dtype).astype(np.float64)


@cache
def ladder(name):
    """The finite values from zero up, each with its code."""
    values = values_by_code(name)
    return sorted(
        (value, code)
        for code, value in enumerate(values.tolist())
        if 0 <= value < math.inf and math.copysign(1, value) > 0
    )


def rounded(value, name, mode):
    """A value within the format's range, rounded by looking at its two neighbours."""
    rungs = ladder(name)
    place = bisect.bisect_right(rungs, (abs(value), math.inf)) - 1
    inner, code = rungs[place]
    if inner == abs(value):
        return value
    outer = rungs[place + 1][0]
    past_middle = 2 * Fraction(abs(value)) - Fraction(inner) - Fraction(outer)
    goes_out = {
        "rint": past_middle > 0 or (past_middle == 0 and code % 2 == 1),
        "round": past_middle >= 0,
        "floor": value < 0,
        "ceil": value > 0,
        "trunc": False,
        "odd": code % 2 == 0,
    }[mode]
    return math.copysign(outer if goes_out else inner, value)
