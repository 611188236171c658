"""Between values and the codes that files hold.

Nothing here uses ml_dtypes: some of its versions round twice, and others are slow to import.
Callers silence NumPy's floating-point warnings, since overflow and NaN are ordinary values here.
"""

from functools import cache

import numpy as np

from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from goldenctl.tensors.fusing import as_array, looked_up
from goldenctl.tensors.rounding import Mode, integers_as_floats, ladder, round_to


@cache
def _value_table(dtype: DType) -> Array:
    if dtype.table:
        return np.array(dtype.table, np.float32)
    exponent, mantissa = np.divmod(np.arange(2 ** (dtype.bits - 1)), 2**dtype.fraction)
    significand = mantissa + (exponent > 0) * 2**dtype.fraction
    values = significand * dtype.smallest * 2.0 ** np.maximum(exponent - 1, 0)
    values[values > dtype.max] = np.nan
    if dtype.inf is not None:
        values[dtype.inf] = np.inf
    return np.concatenate([values, -values]).astype(np.float32)


def decode(codes: Array, dtype: DType) -> Array:
    """Gives the exact values of `codes`: float32 for the narrow floats, and otherwise the codes themselves."""
    if dtype.is_native:
        return codes
    if dtype is BFLOAT16:
        wide = codes.astype(np.uint32)
        wide <<= np.uint32(16)
        return wide.view(np.float32)
    if dtype is FLOAT16:
        # Six times faster than NumPy's cast, but it reads infinity and NaN as large numbers.
        wide = codes.view(np.int16).astype(np.int32)
        wide <<= np.int32(13)
        wide &= np.int32(~0x70000000)
        values = wide.view(np.float32)
        values *= np.float32(2.0**112)
        if values.max(initial=0) <= dtype.max and values.min(initial=0) >= dtype.min:
            return values
        return codes.view(np.float16).astype(np.float32)
    return as_array(looked_up(_value_table(dtype), codes))


def encode(values: Array, dtype: DType) -> Array:
    """Rounds values once to nearest, and gives their codes.

    Floats overflow to infinity, to NaN where the format has none, and to its largest value where it has
    neither. Integers wrap.
    """
    if dtype.kind == "bool":
        return as_array(values != 0).astype(dtype.storage)
    if not dtype.is_float:
        return _wrap(values, dtype)
    if values.dtype.kind != "f" and dtype is not FLOAT64:
        values = integers_as_floats(values)
    if not values.ndim:
        return encode(values.reshape(1), dtype).reshape(())
    values = values.astype(np.float64, copy=False)
    if dtype in (FLOAT32, FLOAT64):
        codes = values.astype(dtype.storage)
    elif dtype.is_native:
        codes = round_to(values, dtype).astype(dtype.storage)
    else:
        codes = _encode_tabled(values, dtype) if dtype.table else _encode_binary(values, dtype)
    if not values.max(initial=0) <= np.inf:  # The sign and payload of a NaN depend on the CPU.
        bit_patterns(codes)[np.isnan(values)] = dtype.nan or 0
    return codes


def _encode_binary(values: Array, dtype: DType) -> Array:
    """Encodes floats by adding a number with the format's ulp. The FPU rounds, and the low bits are the code."""
    overflows = dtype.nan is not None
    magnitude = np.abs(values)
    magnitude.clip(0, dtype.beyond if overflows else dtype.max, out=magnitude)
    lowest = dtype.emin + 1023
    adder = magnitude.clip(dtype.smallest_normal, np.inf).view(np.int64)
    adder >>= 52
    adder *= (1 << 52) + (1 << dtype.fraction)
    adder += ((52 - dtype.fraction) << 52) - (lowest << dtype.fraction)
    magnitude += adder.view(np.float64)
    codes = magnitude.view(np.int64).astype(dtype.storage)
    signs = np.signbit(values).astype(dtype.storage)
    signs *= signs.dtype.type(1 << (dtype.bits - 1))
    codes |= signs
    return codes


def _encode_tabled(values: Array, dtype: DType) -> Array:
    rungs, codes = ladder(dtype)
    magnitude = round_to(np.abs(values), dtype)
    found = codes[np.minimum(np.searchsorted(rungs, magnitude), len(rungs) - 1)]
    found[magnitude > dtype.max] = dtype.inf or dtype.nan
    if dtype.min > 0:
        found[values <= 0] = dtype.nan
    else:
        found[(values < 0) & (magnitude > 0)] |= 0x80
    return found


def _wrap(values: Array, dtype: DType) -> Array:
    """Converts to an integer type by keeping the low bits. Infinities clamp, and NaN becomes 0."""
    if values.dtype.kind == "f":
        whole = np.rint(values.astype(np.float64, copy=False))
        if not (whole.max(initial=0) < 2.0**63 and whole.min(initial=0) > -(2.0**63)):
            low = np.fmod(np.nan_to_num(whole, posinf=0, neginf=0), 2.0**64)
            signed = low - 2.0**64 * (low >= 2.0**63) + 2.0**64 * (low < -(2.0**63))
            return _clamp(_wrap(signed.astype(np.int64), dtype), whole == -np.inf, whole == np.inf, dtype)
        values = whole.astype(np.int64)
    codes = as_array(values).astype(dtype.storage)
    if dtype.bits == 4:
        codes <<= codes.dtype.type(4)
        codes >>= codes.dtype.type(4)
    return codes


def _clamp(codes: Array, too_low: Array, too_high: Array, dtype: DType) -> Array:
    codes[too_low] = dtype.min
    codes[too_high] = dtype.max
    return codes


def convert(values: Array, dtype: DType, mode: Mode | None = None, saturate: bool = False) -> Array:
    """Gives the values after a cast to `dtype`."""
    return decode(cast_codes(values, dtype, mode, saturate), dtype)


def cast_codes(values: Array, dtype: DType, mode: Mode | None = None, saturate: bool = False) -> Array:
    """Encodes values in any rounding mode. Saturating clamps overflow, and turns NaN into 0."""
    if dtype.kind == "bool" or not (mode or saturate):
        return encode(values, dtype)
    is_float = values.dtype.kind == "f"
    if not dtype.is_float:
        whole = as_array(round_to(values, dtype, mode)) if is_float else values
        codes = encode(whole, dtype)
        if not saturate:
            return codes
        if is_float:
            return _clamp(codes, whole < float(dtype.min), whole >= float(dtype.max + 1), dtype)
        limits = np.iinfo(whole.dtype if whole.dtype.kind != "b" else np.uint8)
        low, high = (whole.dtype.type(end) for end in (max(dtype.min, limits.min), min(dtype.max, limits.max)))
        return _clamp(codes, whole < low, whole > high, dtype)
    if dtype is FLOAT64:
        rounded = exact = values.astype(np.float64)
    else:
        exact = values.astype(np.float64, copy=False) if is_float else integers_as_floats(values)
        rounded = round_to(exact, dtype, mode)
    if saturate:
        rounded = np.nan_to_num(rounded).clip(dtype.min, dtype.max)
    elif mode in ("floor", "ceil", "trunc", "odd"):  # As in IEEE 754, rounding inwards cannot overflow.
        low = -np.inf if mode == "floor" else dtype.min
        high = np.inf if mode == "ceil" else dtype.max
        rounded = np.where(np.isfinite(exact), np.clip(rounded, low, high), exact)
    return encode(as_array(rounded), dtype)


def bit_patterns(codes: Array) -> Array:
    return codes.view(f"u{codes.itemsize}")


def ordinals(codes: Array, dtype: DType) -> Array:
    """Numbers each float by its place among its format's values, from zero, so that neighbours differ by 1."""
    if dtype.table:
        values = decode(codes, dtype)
        return np.searchsorted(ladder(dtype)[0], np.abs(values)) * np.where(values < 0, -1, 1)
    bits = bit_patterns(codes)
    sign = bits.dtype.type(1 << (dtype.bits - 1))
    place = (bits & ~sign).astype(np.int64)
    if dtype.bits == 32:
        place >>= FLOAT32.fraction - dtype.fraction
    return np.where(bits >= sign, -place, place)
