"""Element-wise primitives that add no rounding of their own: kinks, jumps, comparisons and choices."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.model.rules.doubts import ANYTHING, UNJUDGED, inherited_doubt, where_in_doubt
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate, estimate, total
from goldenctl.model.rules.primitive import Task, elementwise, register
from goldenctl.model.rules.traits import JUMPS, KINKS, ROUNDED, SMOOTH, Trait
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array, carrier
from goldenctl.tensors.fusing import as_array

Rule = Callable[[np.ufunc, Task], Estimate]
_EVEN_ODDS = 1 / 4  # the variance of a choice between two values that lie 1 apart
_LEAST_ODDS = 1 / DEVIATIONS**2  # so that the other value is still within reach
_WIDEST_MEETING = (2 * DEVIATIONS) ** 2  # Two branches meet if their allowances overlap.


def _crossing_variance(distance: Array, variance: Array) -> Array:
    """Gives the variance, in squared steps, from crossing a tie that is `distance` away. It is 0 out of reach.

    exp(-(t² + t) / 2) / 2 is within a fifth of the normal distribution's tail from t = 0 to 2.
    """
    t = np.abs(distance) / np.sqrt(variance)
    is_near = t <= DEVIATIONS
    if not is_near.any():
        return np.zeros(np.shape(t))
    near = np.fmin(t, DEVIATIONS)
    return np.where(is_near, np.clip(np.exp((near + near * near) / -2) / 2, _LEAST_ODDS, _EVEN_ODDS), 0.0)


def variance_on_grid(x: Estimate, distance: Array, step: Any) -> Array:
    """Gives the variance of `x` once it is rounded to a grid of that step, whose nearest tie is `distance` away."""
    chance = _crossing_variance(distance, x.variances())
    return np.where(chance > 0, x.variances() + chance * np.square(step), 0) + inherited_doubt([x])


def without_negative_zero(values: Array) -> Array:
    """Turns -0 into +0, since it depends on the CPU which of the two a maximum gives."""
    return values + 0.0 if values.dtype.kind == "f" else values


def _without_own_error(variance_of: Callable[..., Any], function: Callable[..., Any], task: Task) -> Estimate:
    """Applies a function that is exact on exact operands. `variance_of` gets the function, its values and operands."""
    operands = list(task.operands())
    value = function(*(x.value for x in operands))
    is_exact = all(x.variance is None for x in operands)
    return estimate(value, None if is_exact else variance_of(function, value, *operands))


def _of_whole(function: np.ufunc, value: Array, x: Estimate) -> Array:
    from_whole = np.abs(x.value - np.rint(x.value))
    return variance_on_grid(x, 0.5 - from_whole if function is np.rint else from_whole, 1.0)


def _of_sign(function: np.ufunc, value: Array, x: Estimate) -> Array:
    jump = 2  # from -1 to 1
    return jump**2 * _crossing_variance(x.value, x.variances()) + inherited_doubt([x])


def _signbit(task: Task) -> Estimate:
    x = task.operand()
    if x.variance is None:
        return estimate(np.signbit(x.value))
    is_nan = np.isnan(x.value)  # The sign of a computed NaN differs between CPUs and between compilers.
    return estimate(
        np.signbit(x.value) & ~is_nan, np.where(is_nan, _EVEN_ODDS, _crossing_variance(x.value, x.variance))
    )


def _extreme(function: np.ufunc, task: Task) -> Estimate:
    """Gives a maximum or a minimum, whose error reaches to what the ends of the operands' intervals give."""
    a, b = task.operands()
    value = without_negative_zero(as_array(function(a.value, b.value)))
    if a.variance is None and b.variance is None:
        return estimate(value)
    low, high = map(function, a.ends(), b.ends())
    return from_interval(value, low, high, inherited_doubt([a, b]))


def from_interval(value: Array, low: Array, high: Array, doubt: Any) -> Estimate:
    """Gives the estimate whose allowance just reaches the further of `low` and `high`."""
    change = np.fmax(np.fmax(np.subtract(high, value, dtype=float), np.subtract(value, low, dtype=float)), 0)
    return estimate(value, np.square(change / DEVIATIONS) + doubt)


def _signed(function: np.ufunc, task: Task) -> Estimate:
    """Gives a negative or an absolute value, which keeps its operand's variance."""
    x, dtype = task.operand(), task.node.dtype
    value = as_array(function(x.value))
    return estimate(encode(value, dtype) if dtype.bits == 4 and not dtype.is_float else value, x.variance)


def _comparable(a: Array, b: Array) -> tuple[Array, Array]:
    """Makes uint64 and int64 compare exactly. Before NumPy 1.25, they meet in float64."""
    return (a.astype(object), b.astype(object)) if {a.dtype.kind, b.dtype.kind} == {"i", "u"} else (a, b)


def _compare(function: np.ufunc, task: Task) -> Estimate:
    """Compares two operands. The result is in doubt where their difference lies within their errors."""
    a, b = task.operands()
    value = as_array(function(*_comparable(a.value, b.value))).astype(bool, copy=False)
    if (a.variance is None and b.variance is None) or task.node.args[0] is task.node.args[1]:
        return estimate(value)
    deviation = np.sqrt(a.variances()) + np.sqrt(b.variances())
    chance = _crossing_variance(np.subtract(a.value, b.value, dtype=float), np.square(deviation))
    if task.facts.is_correlated:  # Equal values from one source are one value, as x and a clamp that leaves it.
        chance = np.where(a.value == b.value, 0.0, chance)
    return estimate(value, np.where(deviation < np.inf, chance, _EVEN_ODDS))


def _of_logic(function: np.ufunc, value: Array, *operands: Estimate) -> Array:
    """Gives the operands' largest variance wherever a truth that is in doubt could change the result."""
    corners = itertools.product(*(x.ends() for x in operands))
    may_differ = reduce(np.logical_or, (function(*corner) != value for corner in corners))
    return may_differ * reduce(np.maximum, (x.variances() for x in operands))


def _where(task: Task) -> Estimate:
    """Picks one of two branches. Where the condition is in doubt, the variance or a choice covers the other."""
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


def _discontinuous(function: Callable[..., Array], task: Task) -> Estimate:
    """Applies a function that is nowhere continuous, such as a bitwise one. An operand in doubt leaves it unjudged."""
    operands, dtype = list(task.operands()), task.node.dtype
    value = as_array(function(*(x.value for x in operands)))
    value = encode(value, dtype) if dtype.kind == "int" else value.astype(carrier(dtype), copy=False)
    doubt = total(*(x.variance for x in operands))
    return estimate(value, None if doubt is None else np.where(doubt > 0, UNJUDGED, doubt))


def _integer_power(x: Array, exponent: Array) -> Array:
    """Raises integers to a power. As in PyTorch, a negative power is 0, but for bases of 1 and -1."""
    is_negative = exponent < 0
    return np.power(x, np.where(is_negative, exponent % 2, exponent)) * (~is_negative | (np.abs(x) == 1))


def _of_class(function: np.ufunc, value: Array, x: Estimate) -> Array:
    """Puts a test for NaN or infinity in doubt only where a kernel's value may be of another class."""
    is_open = np.isnan(x.variances()) | (np.isinf(x.variances()) & ~np.isfinite(x.value))
    return np.where(is_open, _EVEN_ODDS, 0.0)


def _scale(task: Task) -> Estimate:
    """Multiplies by a power of two, which adds no error."""
    x, factor = task.operands()
    scaled = None if x.variance is None else x.variance * factor.square
    return estimate(x.value * factor.value, total(scaled, where_in_doubt(factor.variance)))


def _of_exponent(function: Callable[[Array], Array], value: Array, x: Estimate) -> Array:
    """Puts an exponent in doubt where the ends of the operand's interval lie in other binades."""
    low, high = map(function, x.ends())
    return _EVEN_ODDS * np.square(np.abs(low - value) + np.abs(high - value)) + inherited_doubt([x])


def _modulo(function: np.ufunc, task: Task) -> Estimate:
    """Gives the exact remainder. Its variance covers the third operand, which works it out from the quotient."""
    a, b, usual = task.operands()
    value = function(a.value, b.value)
    variance = usual.variances() + _EVEN_ODDS * np.square(usual.value - value)
    return estimate(value, np.where(variance < np.inf, variance, ANYTHING))


def _whole_quotient(function: np.ufunc, task: Task) -> Estimate:
    """Rounds the third operand, which is a / b, to a whole number. Exact operands that divide evenly leave no doubt."""
    a, b, quotient = task.operands()
    variance = variance_on_grid(quotient, quotient.value - np.rint(quotient.value), 1.0)
    is_small = np.abs(quotient.value) < 2**task.machine.base.fraction
    is_even = is_small & (np.fmod(a.value, b.value) == 0) & (a.variances() + b.variances() == 0)
    # Kernels disagree once the quotient overflows, or the divisor is infinite.
    is_open = ~(np.abs(quotient.value) < task.machine.base.max) | np.isinf(b.value)
    return estimate(function(quotient.value), np.where(is_open, ANYTHING, np.where(is_even, 0.0, variance)))


def _register_ufuncs(rule: Rule, names: Sequence[str], *traits: Trait, carries: tuple[int, ...] = ()) -> None:
    """Registers one rule for several of NumPy's functions. A name may have the prefix `integer_`."""
    for name in names:
        function = getattr(np, name.removeprefix("integer_"))
        register(name, elementwise(partial(rule, function), carries), *traits)


def _power_of_two(exponent: Array) -> Array:
    return np.ldexp(1.0, exponent.clip(-2000, 2000).astype(np.int32))


TO_WHOLE = ("rint", "floor", "ceil", "trunc")
EXTREMES = ("maximum", "minimum", "fmax", "fmin")
CLASSIFICATIONS = ("isnan", "isinf", "isfinite")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_register_ufuncs(partial(_without_own_error, _of_whole), TO_WHOLE, JUMPS)
_register_ufuncs(_extreme, EXTREMES, KINKS, carries=(0, 1))
_register_ufuncs(_compare, COMPARISONS)
_register_ufuncs(_signed, ("negative", "absolute"), SMOOTH, carries=(0,))
_register_ufuncs(partial(_without_own_error, _of_logic), ("logical_and", "logical_or", "logical_xor", "logical_not"))
_register_ufuncs(partial(_without_own_error, _of_class), CLASSIFICATIONS)
_register_ufuncs(
    _discontinuous, ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift", "gcd")
)
_register_ufuncs(_discontinuous, ("integer_floor_divide", "integer_remainder", "integer_fmod"))
_register_ufuncs(_modulo, ("remainder", "fmod"), ROUNDED)
register("integer_power", elementwise(partial(_discontinuous, _integer_power)))
register("power_of_two", elementwise(partial(_discontinuous, _power_of_two)))
register("floor_quotient", elementwise(partial(_whole_quotient, np.floor)))
register("trunc_quotient", elementwise(partial(_whole_quotient, np.trunc)))
register("signbit", elementwise(_signbit))
register("sign", elementwise(partial(_without_own_error, _of_sign, np.sign)), JUMPS)
register("where", elementwise(_where, carries=(1, 2)), KINKS)
register("scale", elementwise(_scale, carries=(0,)), SMOOTH)
register("exponent", elementwise(partial(_without_own_error, _of_exponent, lambda values: np.frexp(values)[1])))
