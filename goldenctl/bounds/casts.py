"""Casts in the middle of a formula."""

from typing import Any

import numpy as np

from goldenctl.bounds.arithmetic import underflow
from goldenctl.bounds.array import Bounded, lift, rule, total, widen
from goldenctl.bounds.smooth import as_float
from goldenctl.bounds.steps import by_ends, truth
from goldenctl.tensors.codec import convert
from goldenctl.tensors.dtypes import FLOAT64, Array, DType, as_dtype
from goldenctl.tensors.rounding import spacing


def settled(x: Bounded, dtype: DType) -> Array:
    """Values that round to `dtype` as the exact ones do, where those can be had."""
    return x.exact.settle(x.value, dtype) if x.exact else x.value


@rule("astype")
def astype(x: Bounded, spelling: object) -> Bounded:
    """The value is rounded. A kernel that skips a cast to a float of 16 bits or more is right too."""
    dtype = as_dtype(spelling)
    if dtype.kind == "bool":
        return truth(x)
    if not dtype.is_float:
        return _to_integer(x, dtype)
    if x.is_float and (dtype is FLOAT64 or (x.stored and dtype.holds(x.stored))):
        return x
    if dtype.bits <= 8:
        return _quantized(x, dtype)
    value = widen(convert(settled(x, dtype), dtype))
    before = as_float(x)
    overflowed = np.isfinite(before.value) & ~np.isfinite(value)
    shifts = {**before.shifts, object(): np.nan_to_num(before.value - value, posinf=0, neginf=0)}
    bound = None
    if not x.is_exact:
        reach = before.magnitude + before.folded().bound
        bound = total(before.bound, spacing(np.asarray(reach), dtype) / 2)
        overflowed |= (reach > dtype.max) & np.isfinite(value)
    if overflowed.any():  # Whether the kernel overflows hangs on whether it makes the cast.
        bound = np.where(overflowed, np.inf, total(bound, 0.0))
    return Bounded(value, bound, shifts, stored=dtype, uncast=x.snapshot().snapshot)


def _quantized(x: Bounded, dtype: DType) -> Bounded:
    """Nobody casts to so few bits for convenience, so the cast is part of the result."""
    result = by_ends(lambda values: widen(convert(np.asarray(values), dtype)), x)
    result.stored, result.uncast = dtype, x.snapshot().snapshot
    return result


def _to_integer(x: Bounded, dtype: DType) -> Bounded:
    """As NumPy casts: towards zero, keeping the low bits."""
    result = by_ends(lambda values: widen(convert(np.asarray(values), dtype, "trunc")), x)
    if result.bound is not None:
        low, high = x.interval()
        wraps = ((low <= dtype.min - 1.0) | (high >= dtype.max + 1.0)) & (result.bound > 0)
        result.bound = np.where(wraps, np.inf, result.bound)
    result.stored, result.ranks = dtype, x.ranks
    return result


def may_round(x: Any, dtype: object) -> Any:
    """Declares that a kernel may round `x` to `dtype` here, perhaps after scaling it. The value is kept."""
    if not isinstance(x, Bounded):
        return x
    target, x = as_dtype(dtype), as_float(lift(x))
    magnitude = np.nan_to_num(x.magnitude, posinf=0) if not x.magnitude.max(initial=0) < np.inf else x.magnitude
    # Equal values that sit on a tie all err by the full roundoff, which a random walk's margin would not cover.
    bound, shifts = total(magnitude * (1.5 * target.roundoff), x.bound), x.shifts
    is_subnormal = (magnitude < target.smallest_normal) & (magnitude > 0)
    if is_subnormal.any():
        # Small values that all round to zero err together, so that loss is a shift as well as a bound.
        loss = np.minimum(magnitude, underflow(target) / 2) * is_subnormal
        bound, shifts = bound + loss, {**shifts, object(): np.copysign(loss, -x.value)}
    return Bounded(x.value, bound, shifts)
