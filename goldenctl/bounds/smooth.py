"""Element-wise arithmetic and functions: those that round their result.

Each rule gives the bound from u (the unit roundoff), the result and the operands. `apply` adds what all
share: underflow, overflow, non-finite values and the shifts of skipped casts.
"""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.bounds import special
from goldenctl.bounds.arithmetic import current, flushes, underflow, unit
from goldenctl.bounds.array import RULES, Bounded, all_finite, either, lift, total
from goldenctl.bounds.steps import as_number, by_ends, undefined, unless_uncertain
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.rounding import round_to

Function = Callable[..., Array]


def as_float(x: Bounded) -> Bounded:
    return x if x.is_float else Bounded(x.value.astype(np.float64), x.bound, stored=x.stored)


def entering(operand: Any, dtype: DType) -> Bounded:
    """An operand as floats. A constant, or an input that is wider than `dtype`, is rounded on the way in."""
    x = as_float(lift(operand))
    if x.bound is not None or dtype.bits == 64 or (x.stored and dtype.holds(x.stored)):
        return x
    change = np.fmax(np.abs(round_to(x.value, dtype) - x.value), 0)
    return Bounded(x.value, change, x.shifts) if change.any() else x


def as_held(x: Bounded, dtype: DType) -> Array | None:
    """What a kernel may hold instead, where it differs: infinity after overflow, zero for a subnormal."""
    if x.bound is not None:
        limit = dtype.max * (1 - 16 * unit(dtype))
        if x.magnitude.max(initial=0) <= limit:
            return None
        lost, instead = (x.magnitude > limit) & (x.magnitude < np.inf), np.inf
    else:
        may_be_subnormal = flushes(dtype) and x.stored and x.stored.is_float and flushes(x.stored)
        if not may_be_subnormal or x.magnitude.min(initial=1) >= dtype.smallest_normal:
            return None
        lost, instead = (x.magnitude < dtype.smallest_normal) & (x.magnitude > 0), 0.0
    return np.where(lost, np.copysign(instead, x.value), x.value) if lost.any() else None


def _corners(function: Function, operands: list[Bounded]) -> list[Array]:
    ends = [(x.value,) if x.bound is None else (x.value - x.bound, x.value + x.bound) for x in operands]
    return [function(*corner) for corner in itertools.product(*ends)]


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _mended(bound: Array, value: Array, function: Function, operands: list[Bounded]) -> Array:
    """Where a rule met infinity or NaN, the result is either certain or cannot be judged."""
    if all_finite(bound):
        return bound
    is_certain = reduce(np.logical_and, (_same(corner, value) for corner in _corners(function, operands)))
    return np.where(bound < np.inf, bound, np.where(is_certain & ~either(*operands), 0.0, np.inf))


def apply(function: Function, bound_of: Function, *given: Any) -> Bounded:
    compute = current().compute
    operands = [entering(operand, compute) for operand in given]
    values = [x.value for x in operands]
    result = Bounded(function(*values))
    value = result.value
    bound = _mended(bound_of(unit(compute), result, *operands), value, function, operands)
    bound += underflow(compute)
    for place, x in enumerate(operands):
        if (held := as_held(x, compute)) is not None:
            other = function(*values[:place], held, *values[place + 1 :])
            overflows_too = (result.magnitude > compute.max) & (other * value == np.inf)
            distance = np.where(_same(other, value) | overflows_too, 0, np.abs(other - value))
            bound = bound + np.where(np.isnan(distance), np.inf, distance)
    for cast in dict.fromkeys(cast for x in operands for cast in x.shifts):
        shift = function(*(total(x.value, x.shifts.get(cast)) for x in operands)) - value
        if not all_finite(np.abs(shift)):
            bound = np.where(np.isfinite(value) & ~np.isfinite(shift), np.inf, bound)
            shift = np.nan_to_num(shift, posinf=0, neginf=0)
        result.shifts[cast] = np.asarray(shift)
    result.bound = result.spread(bound)
    return result


def _sum_bound(u: float, v: Bounded, a: Bounded, b: Bounded) -> Array:
    # The 2 lets a kernel reorder a short sum. What is added to a matmul may be its accumulator's start.
    own = a.magnitude * (2 * u + b.growth) + b.magnitude * (2 * u + a.growth)
    return total(own, a.bound, b.bound)


def _product_bound(u: float, v: Bounded, a: Bounded, b: Bounded) -> Array:
    from_a = None if a.bound is None else a.bound * total(b.magnitude, b.bound)
    return total(u * v.magnitude, from_a, None if b.bound is None else b.bound * a.magnitude)


def _quotient_bound(u: float, v: Bounded, a: Bounded, b: Bounded) -> Array:
    own = 5 * u * v.magnitude  # covers a reciprocal and then a multiplication
    if b.bound is None:
        return own if a.bound is None else own + a.bound / b.magnitude
    return own + total(v.magnitude * b.bound, a.bound) / np.maximum(b.magnitude - b.bound, 0)


def _exp_bound(u: float, v: Bounded, x: Bounded) -> Array:
    reach = total(u * 6 + u * 4 * x.magnitude, x.bound)  # covers exp2(x * log2(e))
    if reach.max(initial=0) < 2**-10:
        return v.value * reach * (1 + 2**-10)
    return np.where(reach < 2**-10, v.value * reach * (1 + 2**-10), np.exp(x.value + reach) - v.value)


def _wave_bound(u: float, v: Bounded, x: Bounded) -> Array:
    """The argument's reduction costs an error that grows with it."""
    own = u * (4 * v.magnitude + 4 * np.minimum(x.magnitude, 1) + 2 * x.magnitude)
    return np.where(x.unbounded(), np.inf, np.minimum(total(own, x.bound), 2))


def _tan_bound(u: float, v: Bounded, x: Bounded) -> Array:
    reach = total(u * (4 * np.minimum(x.magnitude, 1) + 2 * x.magnitude), x.bound)
    from_pole = np.maximum(1 - 2 * reach * (1 + v.magnitude), 0)
    return 8 * u * v.magnitude + reach * (1 + v.value * v.value) / from_pole


def _between_ends(function: Function, ulps: Any, absolute: float, u: float, v: Bounded, *xs: Bounded) -> Array:
    own = v.magnitude * (u * (ulps(v, *xs) if callable(ulps) else ulps))
    if absolute:
        own += u * absolute
    if all(x.bound is None for x in xs):
        return own
    # fmax: an end outside the function's domain says nothing.
    return own + reduce(np.fmax, (np.abs(end - v.value) for end in _corners(function, list(xs))))


def _monotone(function: Function, ulps: Any, absolute: float = 0, start: float | None = None) -> Callable[..., Bounded]:
    """The rule of a function that is monotone near its operands and errs by u * (ulps * |v| + absolute).

    `ulps` may be a function of the result and the operands. `start` is where the domain begins.
    """
    on_ends = function if start is None else lambda x: function(np.maximum(x, start))
    return partial(apply, function, partial(_between_ends, on_ends, ulps, absolute))


def _growing(v: Bounded, x: Bounded) -> Array:
    return 8 + 4 * x.magnitude


def _through_log(v: Bounded, *_: Bounded) -> Array:
    """A power is exp(y * log x), whose argument's error grows with the result's logarithm."""
    return 8 + 6 * np.abs(np.log(np.maximum(v.magnitude, 2.0**-1000)))


def _are_integers(*operands: Any) -> bool:
    return not any(lift(operand).is_float for operand in operands)


def _arithmetic(function: np.ufunc, bound_of: Function, a: Any, b: Any) -> Bounded:
    a, b = lift(a), lift(b)
    if _are_integers(a, b):
        return by_ends(function, *(map(as_number, (a, b)) if function is np.subtract else (a, b)))
    result = apply(function, bound_of, a, b)
    for x, other in ((a, b), (b, a)):
        if x.exact and other.is_exact and x.shape == result.shape and function is not np.subtract:
            extend = x.exact.plus if function is np.add else x.exact.times
            result.exact = extend(result.spread(as_float(other).value), result.value)
    return result


def _integer_power(x: Array, exponent: Array) -> Array:
    """As in PyTorch, a negative power is 0, but for bases of 1 and -1."""
    is_negative = exponent < 0
    return np.power(x, np.where(is_negative, exponent % 2, exponent)) * (~is_negative | (np.abs(x) == 1))


def _whole_quotient(whole: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
    """a / b rounded to a whole number. It is in doubt near one, unless exact operands divide evenly."""
    quotient = (a / b).folded()
    if a.is_exact and b.is_exact:
        is_even = (np.fmod(a.value, b.value) == 0) & (quotient.magnitude < 1 / unit(current().compute))
        quotient = Bounded(quotient.value, np.where(is_even, 0, total(quotient.bound)))
    # Kernels disagree once the quotient overflows, or an operand is infinite.
    return undefined(by_ends(whole, quotient), ~(quotient.magnitude < current().compute.max) | np.isinf(b.value))


def _floor_divide(a: Any, b: Any) -> Bounded:
    if _are_integers(a, b):
        return unless_uncertain(np.floor_divide, a, b)
    return _whole_quotient(np.floor, lift(a), lift(b))


def _remainder(function: np.ufunc, whole: np.ufunc, a: Any, b: Any) -> Bounded:
    """The golden is exact, but a kernel may work it out as a - whole(a / b) * b."""
    a, b = lift(a), lift(b)
    if _are_integers(a, b):
        return unless_uncertain(function, a, b)
    value, usual = function(a.value, b.value), (a - _whole_quotient(whole, a, b) * b).folded()
    return Bounded(value, np.nan_to_num(total(usual.bound, np.abs(usual.value - value)), nan=np.inf, posinf=np.inf))


def _copysign(x: Any, signs: Any) -> Bounded:
    signs = lift(signs)
    is_negative = np.signbit(signs.value) if signs.is_exact else signs < 0
    return RULES["where"](is_negative, -abs(lift(x)), abs(lift(x)))


def _power(x: Any, exponent: Any) -> Bounded:
    x, exponent = lift(x), lift(exponent)
    if _are_integers(x, exponent):
        return unless_uncertain(_integer_power, as_number(x), as_number(exponent))
    if exponent.is_exact and exponent.size == 1 and exponent.ndim <= x.ndim and exponent.value in (2, 3):
        return x * x if exponent.value == 2 else x * x * x
    return _monotone(np.power, _through_log)(x, exponent)


def erf(x: Any) -> Any:
    """The error function, for use in formulas."""
    return RULES["erf"](x) if isinstance(x, Bounded) else special.erf(x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), allowing for kernels that build it from tanh."""
    return RULES["expit"](x) if isinstance(x, Bounded) else special.sigmoid(x)


RULES.update(
    add=partial(_arithmetic, np.add, _sum_bound),
    subtract=partial(_arithmetic, np.subtract, _sum_bound),
    multiply=partial(_arithmetic, np.multiply, _product_bound),
    divide=partial(apply, np.divide, _quotient_bound),
    reciprocal=partial(apply, np.divide, _quotient_bound, 1.0),
    square=lambda x: x * x,
    power=_power,
    floor_divide=_floor_divide,
    remainder=partial(_remainder, np.remainder, np.floor),
    fmod=partial(_remainder, np.fmod, np.trunc),
    copysign=_copysign,
    sqrt=_monotone(np.sqrt, 4, start=0),
    cbrt=_monotone(np.cbrt, 8),
    hypot=_monotone(np.hypot, 8),
    exp=partial(apply, np.exp, _exp_bound),
    exp2=_monotone(np.exp2, _growing),
    expm1=_monotone(np.expm1, _growing),
    log=_monotone(np.log, 6, start=0),
    log2=_monotone(np.log2, 6, start=0),
    log10=_monotone(np.log10, 6, start=0),
    log1p=_monotone(np.log1p, 6, start=-1),
    logaddexp=_monotone(np.logaddexp, 8, absolute=8),
    sin=partial(apply, np.sin, _wave_bound),
    cos=partial(apply, np.cos, _wave_bound),
    tan=partial(apply, np.tan, _tan_bound),
    arcsin=_monotone(np.arcsin, 10),
    arccos=_monotone(np.arccos, 10, absolute=2),
    arctan=_monotone(np.arctan, 10),
    arctan2=_monotone(np.arctan2, 12),
    # Kernels build these from exp, log or each other, so their error does not shrink near zero.
    sinh=_monotone(np.sinh, _growing, absolute=8),
    cosh=_monotone(np.cosh, _growing),
    arcsinh=_monotone(np.arcsinh, 8, absolute=8),
    arccosh=_monotone(np.arccosh, 8, absolute=8),
    arctanh=_monotone(np.arctanh, 8, absolute=8),
    tanh=_monotone(np.tanh, 6, absolute=8),
    erf=_monotone(special.erf, 6, absolute=8),
    expit=_monotone(special.sigmoid, 12, absolute=4),
)
