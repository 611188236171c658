"""The error of a long sum, which matmul, sum and cumsum share.

`peak` is the largest partial sum from either end, and `rss` the root of the sum of the terms' squares.
"""

from typing import Any

import numpy as np

from goldenctl.model.rules.doubts import ANYTHING, UNJUDGED
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate, Machine, finite, is_bounded, rounding, total, unit
from goldenctl.tensors.dtypes import FLOAT16, FLOAT32, Array, DType
from goldenctl.tensors.fusing import Fused

CHECKPOINTS = 8  # looks at the partial sum. Between two it strays by rss / √8, so 2 rss are nearly 6 deviations.
WEAK = "a typical term of its sums is smaller than the allowance, so a dropped term could pass"
# In any order of work, partial sums stay within peak + 2 rss, and K roundings of them walk within 4 √K roundoffs.
_WALK = 4
_FEWEST_LEVELS = 8  # A tree's declaration also covers as many partial sums as a tree of this depth rounds.
# Mixed signs give a sum of up to 2 rss by chance. What lies beyond shows that the terms share a sign.
_CHANCE_SQUARE = 4
_NO_SQUARE = 1e-300  # The squares of very small terms underflow before their sum's does.
# Where terms share a sign, this much of each one's deviation is taken to be common to all. It is chosen, not derived.
COMMON_SHARE = 0.5
_LEAST_SQUARABLE = 1e-150  # The square of float64's own least step would be zero.
_DEVIATIONS_TO_SHOW = 2  # The test of the whole tensor allows this many.


def is_narrow(dtype: DType) -> bool:
    return dtype.fraction < FLOAT32.fraction


@Fused
def peak_of(final: Any, low: Any, high: Any) -> Array:
    """Gives the largest partial sum from either end, given the total and the extremes of those from the start."""
    return np.maximum(np.maximum(high, -low), np.maximum(final - low, high - final))


def random_walk(peak: Any, rss: Any, count: Any, machine: Machine) -> Any:
    """Gives the variance of a sum's `count` roundings, if they are independent."""
    dtype = machine.accumulate
    if not is_narrow(dtype):
        return np.square((peak + 2 * rss) * (_WALK / DEVIATIONS * unit(dtype))) * count
    # float32's wide margin would allow more than the sum itself, so these are the roundings as they are.
    # The squares of the partial sums average half the peak's, and a quarter of rss² between checkpoints.
    # In a tree, those of each level add up to rss², and to the peak's square near the root.
    levels = np.maximum(np.log2(count), _FEWEST_LEVELS)
    if machine.is_tree:
        squares = levels * (rss * rss + peak * peak / 2)
    else:
        squares = count * (peak * peak / 2 + rss * rss / 4) + rss * rss
    return squares * rounding(dtype)


def underflows(rss: Array, count: Any, dtype: DType) -> Array:
    """Gives a sum's variance from underflow. Each term may lose what is below the least step, or all that it has."""
    least = dtype.smallest / 2 if dtype is FLOAT16 else max(dtype.smallest_normal, _LEAST_SQUARABLE)
    return np.minimum(rss * rss, least * least * count) * (1 if dtype is FLOAT16 else count)


def correlation_factor(value: Array, squares: Array) -> Array:
    """Gives the factor on the terms' summed variance, since terms of one sign may have correlated errors."""
    return 1 + COMMON_SHARE**2 * np.fmax(value * value / (squares + _NO_SQUARE) - _CHANCE_SQUARE, 0)


@Fused
def _lost_terms(terms: Array) -> Array | None:
    is_lost = np.abs(terms) < FLOAT16.smallest
    return np.where(is_lost, terms, 0.0) if (is_lost & (terms != 0)).any() else None


def lost_in_float16(terms: Array, axis: int) -> Array | None:
    """Sums the terms that float16 rounds to zero, whose loss is a bias. Gives None if there are none."""
    lost = _lost_terms(terms)
    return None if lost is None else lost.sum(axis, keepdims=True)


def with_special_values(value: Array, variance: Array, doubt: Array | None, reach: Array, dtype: DType) -> Array:
    """Corrects a sum's variance for overflow, infinity and NaN, and adds the terms' unbounded `doubt`.

    If partial sums can `reach` overflow, the order of work decides the result. Otherwise infinity and NaN are certain.
    """
    if doubt is None and is_bounded(variance) and np.max(reach, initial=0) <= dtype.max:
        return variance
    known = np.where(np.isfinite(value), np.nan_to_num(variance, nan=UNJUDGED, posinf=UNJUDGED), 0)
    return np.where(reach > dtype.max, ANYTHING, total(known, doubt))


@Fused
def _with_overflows(values: Array, variance: Array, base: DType) -> Array | None:
    """Gives the variance, with ANYTHING where a term may have overflowed. Gives None if all of that is bounded."""
    if values.max() > base.max or values.min() < -base.max:
        return np.where((np.abs(values) > base.max) & np.isfinite(values), ANYTHING, variance)
    return None if is_bounded(variance) else variance


def split_variance(terms: Estimate, machine: Machine) -> tuple[Array | None, Array | None]:
    """Splits the terms' variance into its bounded part, and the part that is UNJUDGED or ANYTHING."""
    if terms.variance is None or (variance := _with_overflows(terms.value, terms.variance, machine.base)) is None:
        return terms.variance, None
    return finite(variance), np.where(variance < np.inf, 0.0, variance)


def hides_a_term(own: Array, rss: Array, count: int) -> Array:
    """Says where the sum's own error would hide one missing term of typical size."""
    return (own * (_DEVIATIONS_TO_SHOW**2 * count) > rss * rss) & (rss > 0)


def warn_if_weak(is_hidden: Array, machine: Machine) -> None:
    if 2 * np.count_nonzero(is_hidden) > np.size(is_hidden):
        machine.reports.warnings.add(WEAK)
