"""Element-wise functions that add no rounding error: steps, kinks, comparisons and integer arithmetic.

On an uncertain operand their result is whatever the ends of its interval give.
"""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.bounds.array import RULES, Bounded, NoRuleError, between, either, lift, on_values, rule, total
from goldenctl.tensors.dtypes import Array


def by_ends(function: Callable[..., Array], *given: Any) -> Bounded:
    """For a function that is monotone in each operand."""
    operands = [lift(operand) for operand in given]
    value = on_values(function, *(operand.value for operand in operands))
    if all(operand.is_exact for operand in operands):
        return Bounded(value)
    choices = [(operand.value,) if operand.is_exact else own_ends(operand) for operand in operands]
    results = [value, *(on_values(function, *corner) for corner in itertools.product(*choices))]
    return between(value, reduce(np.fmin, results), reduce(np.fmax, results), either(*operands))


def own_ends(x: Bounded) -> tuple[Array, Array]:
    low, high = x.interval()
    if low.dtype == x.value.dtype:
        return low, high
    # An uncertain index: its interval came out as floats, perhaps infinite ones.
    known = np.where(x.unbounded(), 0, total(x.bound, 0)).astype(x.value.dtype)
    return (x.value & ~known, x.value | known) if known.dtype == bool else (x.value - known, x.value + known)


def unless_uncertain(function: Callable[..., Array], *given: Any) -> Bounded:
    """For a function that jumps about: nothing can be said where an operand is in doubt."""
    operands = [lift(operand).folded() for operand in given]
    value = on_values(function, *(operand.value for operand in operands))
    doubt = total(*(operand.bound for operand in operands))
    return Bounded(value, None if doubt is None else np.where(doubt > 0, np.inf, 0.0))


def undefined(x: Bounded, where: Array) -> Bounded:
    """`x`, left unjudged at places where right kernels disagree."""
    if not where.any():
        return x
    return Bounded(x.value, np.where(where, np.inf, total(x.bound, 0.0)), x.shifts)


def without_negative_zero(values: Array) -> Array:
    """Which of -0 and +0 is the larger depends on the CPU's instructions."""
    return values + 0.0 if values.dtype.kind == "f" else values


def _extreme(function: np.ufunc, a: Any, b: Any) -> Bounded:
    a, b = lift(a), lift(b)
    result = by_ends(lambda x, y: without_negative_zero(function(x, y)), a, b)
    for x, other in ((a, b), (b, a)):
        if function is np.maximum and x.exact and other.is_exact and other.ndim == 0 and other.value == 0:
            result.exact = x.exact.rectified(x.value)
    return result


@rule("negative")
def negative(x: Bounded) -> Bounded:
    x = as_number(x)
    ends = x.ends and (-x.ends[1], -x.ends[0])
    return Bounded(-x.value, x.bound, {cast: -shift for cast, shift in x.shifts.items()}, ends=ends)


@rule("absolute", "fabs")
def absolute(x: Bounded) -> Bounded:
    return Bounded(x.magnitude) if x.is_exact else by_ends(np.maximum, x, negative(x))


@rule("clip")
def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Bounded:
    for function, limit in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        x = x if limit is None else _extreme(function, x, limit)
    return lift(x)


@rule("round", "around", "round_")
def round_half_even(x: Bounded, decimals: int = 0) -> Bounded:
    if decimals:
        raise NoRuleError("round with decimals")
    return _whole(np.rint, x)


def _whole(function: np.ufunc, x: Bounded) -> Bounded:
    return by_ends(function, x) if x.is_float else x


@rule("equal")
def equal(a: Any, b: Any) -> Bounded:
    return by_ends(np.logical_and, by_ends(np.less_equal, a, b), by_ends(np.greater_equal, a, b))


@rule("not_equal")
def not_equal(a: Any, b: Any) -> Bounded:
    return by_ends(np.logical_not, equal(a, b))


def truth(x: Any) -> Bounded:
    x = lift(x)
    return x if x.value.dtype == bool else not_equal(x, 0)


def _logical(function: np.ufunc, *operands: Any) -> Bounded:
    return by_ends(function, *map(truth, operands))


def _bitwise(function: np.ufunc, *given: Any) -> Bounded:
    operands = [lift(operand) for operand in given]
    on_truths = all(operand.value.dtype == bool for operand in operands)
    return (by_ends if on_truths else unless_uncertain)(function, *operands)


@rule("invert")
def invert(x: Bounded) -> Bounded:
    """Integers are held in 64 bits, of which an unsigned one has fewer to flip."""
    is_unsigned = x.stored and x.stored.kind == "int" and x.stored.min == 0
    return _bitwise(np.bitwise_xor, x, x.dtype.max) if is_unsigned else _bitwise(np.invert, x)


def as_number(x: Any) -> Bounded:
    """For the few functions that NumPy refuses on truth values."""
    x = lift(x)
    return by_ends(lambda truths: truths.astype(np.int64), x) if x.value.dtype == bool else x


def _classify(function: np.ufunc, x: Bounded) -> Bounded:
    return Bounded(function(x.value), None if x.bound is None else np.where(x.unbounded(), np.inf, 0.0))


RULES.update(positive=lift, sign=lambda x: by_ends(np.sign, as_number(x)))
for _rule, _functions in (
    (by_ends, (np.less, np.less_equal, np.greater, np.greater_equal)),
    (_whole, (np.floor, np.ceil, np.trunc, np.rint)),
    (_extreme, (np.maximum, np.minimum, np.fmax, np.fmin)),
    (_logical, (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)),
    (_bitwise, (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift)),
    (_classify, (np.isnan, np.isinf, np.isfinite)),
):
    RULES.update({function.__name__: partial(_rule, function) for function in _functions})
