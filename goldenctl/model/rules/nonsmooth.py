"""Element-wise primitives that add no rounding of their own: kinks, jumps, comparisons and choices."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.model.rules.estimate import ANYTHING, DEVIATIONS, UNJUDGED, Estimate, estimate, inherited_doubt, total
from goldenctl.model.rules.primitive import Task, elementwise, register
from goldenctl.model.rules.traits import JUMPS, KINKS, ROUNDED, SMOOTH, Trait
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array, carrier
from goldenctl.tensors.fusing import as_array

_EVEN_ODDS = 1 / 4  # the variance of a choice between two values that lie 1 apart
_LEAST_ODDS = 1 / DEVIATIONS**2  # so that the other value is still within reach
_WIDEST_MEETING = (2 * DEVIATIONS) ** 2  # Two branches meet if their allowances overlap.


def odds(distance: Array, variance: Array) -> Array:
    """The variance of landing one step beyond a tie that lies `distance` away. It is 0 if the tie is out of reach.

    exp(-(t² + t) / 2) / 2 is within a fifth of the normal distribution's tail from t = 0 to 2.
    """
    t = np.abs(distance) / np.sqrt(variance)
    is_near = t <= DEVIATIONS
    if not is_near.any():
        return np.zeros(np.shape(t))
    near = np.fmin(t, DEVIATIONS)
    return np.where(is_near, np.clip(np.exp((near + near * near) / -2) / 2, _LEAST_ODDS, _EVEN_ODDS), 0.0)


def stepped(x: Estimate, value: Array, distance: Array, step: Any) -> Estimate:
    """The result of rounding `x` to a grid of that step, where the nearest tie is `distance` away."""
    if x.variance is None:
        return estimate(value)
    chance = odds(distance, x.variance)
    return estimate(value, np.where(chance > 0, x.variance + chance * np.square(step), 0) + inherited_doubt([x]))


def without_negative_zero(values: Array) -> Array:
    """Which of -0 and +0 is the larger depends on the CPU's instructions."""
    return values + 0.0 if values.dtype.kind == "f" else values


def _to_whole(function: np.ufunc, task: Task) -> Estimate:
    x = task.operand()
    value = function(x.value)
    if x.variance is None:
        return estimate(value)
    from_whole = np.abs(x.value - np.rint(x.value))
    return stepped(x, value, 0.5 - from_whole if function is np.rint else from_whole, 1.0)


def _sign(task: Task) -> Estimate:
    x = task.operand()
    if x.variance is None:
        return estimate(np.sign(x.value))
    jump = 2  # from -1 to 1
    return estimate(np.sign(x.value), jump**2 * odds(x.value, x.variance) + inherited_doubt([x]))


def _signbit(task: Task) -> Estimate:
    x = task.operand()
    if x.variance is None:
        return estimate(np.signbit(x.value))
    is_nan = np.isnan(x.value)  # The sign of a computed NaN differs between CPUs and between compilers.
    return estimate(np.signbit(x.value) & ~is_nan, np.where(is_nan, _EVEN_ODDS, odds(x.value, x.variance)))


def _kink(function: np.ufunc, task: Task) -> Estimate:
    """maximum and minimum: whatever the ends of the operands' intervals give."""
    a, b = task.operands()
    value = without_negative_zero(as_array(function(a.value, b.value)))
    if a.variance is None and b.variance is None:
        return estimate(value)
    low, high = map(function, a.ends(), b.ends())
    return by_ends(value, low, high, inherited_doubt([a, b]))


def by_ends(value: Array, low: Array, high: Array, doubt: Any) -> Estimate:
    change = np.fmax(np.fmax(np.subtract(high, value, dtype=float), np.subtract(value, low, dtype=float)), 0)
    return estimate(value, np.square(change / DEVIATIONS) + doubt)


def _signed(function: np.ufunc, task: Task) -> Estimate:
    """negative and absolute keep their operand's variance."""
    x, dtype = task.operand(), task.node.dtype
    value = as_array(function(x.value))
    return estimate(encode(value, dtype) if dtype.bits == 4 and not dtype.is_float else value, x.variance)


def _comparable(a: Array, b: Array) -> tuple[Array, Array]:
    """Before NumPy 1.25, uint64 and int64 meet in float64."""
    return (a.astype(object), b.astype(object)) if {a.dtype.kind, b.dtype.kind} == {"i", "u"} else (a, b)


def _compare(function: np.ufunc, task: Task) -> Estimate:
    a, b = task.operands()
    value = as_array(function(*_comparable(a.value, b.value))).astype(bool, copy=False)
    if (a.variance is None and b.variance is None) or task.node.args[0] is task.node.args[1]:
        return estimate(value)
    deviation = np.sqrt(a.variances()) + np.sqrt(b.variances())
    chance = odds(np.subtract(a.value, b.value, dtype=float), np.square(deviation))
    if task.facts.is_correlated:  # Equal values from one source are one value, as x and a clamp that leaves it.
        chance = np.where(a.value == b.value, 0.0, chance)
    return estimate(value, np.where(deviation < np.inf, chance, _EVEN_ODDS))


def _logical(function: np.ufunc, task: Task) -> Estimate:
    operands = list(task.operands())
    value = function(*(x.value for x in operands))
    if all(x.variance is None for x in operands):
        return estimate(value)
    corners = itertools.product(*(x.ends() for x in operands))
    may_differ = reduce(np.logical_or, (function(*corner) != value for corner in corners))
    return estimate(value, may_differ * reduce(np.maximum, (x.variances() for x in operands)))


def _where(task: Task) -> Estimate:
    condition, a, b = task.operands()
    value = np.where(condition.value, a.value, b.value)
    is_exact = a.variance is None and b.variance is None
    variance = None if is_exact else np.where(condition.value, a.variances(), b.variances())
    if condition.variance is None or not condition.variance.any():
        return estimate(value, variance)
    gap = np.where(a.value == b.value, 0, np.subtract(a.value, b.value, dtype=float))
    larger = np.maximum(a.variances(), b.variances())
    either = larger + np.where(np.isfinite(gap), condition.variance * gap * gap, ANYTHING)
    own, is_in_doubt = total(variance, 0.0), condition.variance != 0
    # Where the branches meet, as in a ReLU, the gap between them is part of the noise.
    is_jump = is_in_doubt & ~(gap * gap <= _WIDEST_MEETING * larger) & (larger < np.inf)
    choice = task.choice(1) if is_jump.any() else None
    if choice is None:
        return estimate(value, np.where(is_in_doubt, either, own))
    if choice:
        is_first = condition.value != is_jump
        value, own = np.where(is_first, a.value, b.value), np.where(is_first, a.variances(), b.variances())
    return estimate(value, np.where(is_in_doubt & ~is_jump, either, own))


def _jumping(function: Callable[..., Array], task: Task) -> Estimate:
    """For a function that jumps about, nothing can be said where an operand is in doubt."""
    operands, dtype = list(task.operands()), task.node.dtype
    value = as_array(function(*(x.value for x in operands)))
    value = encode(value, dtype) if dtype.kind == "int" else value.astype(carrier(dtype), copy=False)
    doubt = total(*(x.variance for x in operands))
    return estimate(value, None if doubt is None else np.where(doubt > 0, UNJUDGED, doubt))


def _integer_power(x: Array, exponent: Array) -> Array:
    """As in PyTorch, a negative power is 0, but for bases of 1 and -1."""
    is_negative = exponent < 0
    return np.power(x, np.where(is_negative, exponent % 2, exponent)) * (~is_negative | (np.abs(x) == 1))


def _classify(function: np.ufunc, task: Task) -> Estimate:
    x = task.operand()
    if x.variance is None:
        return estimate(function(x.value))
    value = function(x.value)
    is_open = np.isnan(x.variance) | (np.isinf(x.variance) & ~np.isfinite(x.value))
    return estimate(value, np.where(is_open, _EVEN_ODDS, 0.0))


def _scale(task: Task) -> Estimate:
    """A product with a power of two, which is exact."""
    x, factor = task.operands()
    doubt = None if factor.variance is None else np.where(factor.variance != 0, UNJUDGED, 0.0)
    return estimate(x.value * factor.value, total(None if x.variance is None else x.variance * factor.square, doubt))


def _exponent(task: Task) -> Estimate:
    """As frexp gives it. It is certain while both ends of the interval have the same."""
    x = task.operand()
    value = np.frexp(x.value)[1]
    if x.variance is None:
        return estimate(value)
    low, high = (np.frexp(end)[1] for end in x.ends())
    return estimate(value, _EVEN_ODDS * np.square(np.abs(low - value) + np.abs(high - value)) + inherited_doubt([x]))


def _modulo(function: np.ufunc, task: Task) -> Estimate:
    """The value is exact, but a kernel may work it out from the quotient, as the third operand does."""
    a, b, usual = task.operands()
    value = function(a.value, b.value)
    variance = usual.variances() + _EVEN_ODDS * np.square(usual.value - value)
    return estimate(value, np.where(variance < np.inf, variance, ANYTHING))


def _whole_quotient(function: np.ufunc, task: Task) -> Estimate:
    """The third operand is a / b. Exact operands that divide evenly leave no doubt."""
    a, b, quotient = task.operands()
    result = stepped(quotient, function(quotient.value), quotient.value - np.rint(quotient.value), 1.0)
    is_small = np.abs(quotient.value) < 2**task.machine.base.fraction
    is_even = is_small & (np.fmod(a.value, b.value) == 0) & (a.variances() + b.variances() == 0)
    # Kernels disagree once the quotient overflows, or the divisor is infinite.
    is_open = ~(np.abs(quotient.value) < task.machine.base.max) | np.isinf(b.value)
    return estimate(result.value, np.where(is_open, ANYTHING, np.where(is_even, 0.0, result.variances())))


def _register_ufuncs(
    rule: Callable[..., Estimate], names: Sequence[str], *traits: Trait, carries: tuple[int, ...] = ()
) -> None:
    """Registers one rule for several of NumPy's functions. A name may have the prefix `integer_`."""
    for name in names:
        function = getattr(np, name.removeprefix("integer_"))
        register(name, elementwise(partial(rule, function), carries), *traits)


def _power_of_two(exponent: Array) -> Array:
    return np.ldexp(1.0, exponent.clip(-2000, 2000).astype(np.int32))


TO_WHOLE = ("rint", "floor", "ceil", "trunc")
EXTREMES = ("maximum", "minimum", "fmax", "fmin")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_register_ufuncs(_to_whole, TO_WHOLE, JUMPS)
_register_ufuncs(_kink, EXTREMES, KINKS, carries=(0, 1))
_register_ufuncs(_compare, COMPARISONS)
_register_ufuncs(_signed, ("negative", "absolute"), SMOOTH, carries=(0,))
_register_ufuncs(_logical, ("logical_and", "logical_or", "logical_xor", "logical_not"))
_register_ufuncs(_classify, ("isnan", "isinf", "isfinite"))
_register_ufuncs(_jumping, ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift", "gcd"))
_register_ufuncs(_jumping, ("integer_floor_divide", "integer_remainder", "integer_fmod"))
_register_ufuncs(_modulo, ("remainder", "fmod"), ROUNDED)
register("integer_power", elementwise(partial(_jumping, _integer_power)))
register("power_of_two", elementwise(partial(_jumping, _power_of_two)))
register("floor_quotient", elementwise(partial(_whole_quotient, np.floor)))
register("trunc_quotient", elementwise(partial(_whole_quotient, np.trunc)))
register("signbit", elementwise(_signbit))
register("sign", elementwise(_sign), JUMPS)
register("where", elementwise(_where, carries=(1, 2)), KINKS)
register("scale", elementwise(_scale, carries=(0,)), SMOOTH)
register("exponent", elementwise(_exponent))
