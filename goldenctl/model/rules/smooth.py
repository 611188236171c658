"""Arithmetic and functions: the element-wise primitives that round their result."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model import devices
from goldenctl.model.rules.estimate import (
    ANYTHING,
    DEVIATIONS,
    UNJUDGED,
    Estimate,
    estimate,
    inherited_doubt,
    is_bounded,
    of_bias,
    rounding,
    total,
    unit,
)
from goldenctl.model.rules.facts import facts_of
from goldenctl.model.rules.function_errors import FUNCTIONS, Function
from goldenctl.model.rules.primitive import Primitive, Task, pointwise, register
from goldenctl.model.rules.traits import ROUNDED, SMOOTH
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, Array, DType
from goldenctl.tensors.fusing import as_array

# From a node, its result and its operands: the variance that the operands hand on.
Carry = Callable[..., Array | None]
_TINIEST = 1e-300  # The square of a very small float64 underflows, and its variance must not.
_SURELY_UNDERFLOWS = -1e150  # exp of less is 0, even where the variance of so large a number has overflowed
_OVERFLOW_MARGIN = 16  # roundoffs of bfloat16 below the largest value, from which on a kernel may have overflowed
_REST_OF_EXPM1 = math.e - 65 / 24  # in place of 1/120, which makes five terms of the series exact at 1
_LARGEST_WHOLE = 256  # bfloat16 holds every whole number up to this


def _joined(node: Node, one: Array | None, other: Array | None) -> Array | None:
    """Errors from one source may line up, so their deviations add. Otherwise their variances do."""
    if one is None or other is None or not facts_of(node).is_correlated:
        return total(one, other)
    return 4 * one if node.args[0] is node.args[1] else np.square(np.sqrt(one) + np.sqrt(other))


def _scaled(variance: Array | None, factor: Callable[[], Array]) -> Array | None:
    return None if variance is None else variance * factor()


def _carry_sum(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    return _joined(node, a.variance, b.variance)


def _carry_product(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    from_a = _scaled(a.variance, lambda: total(b.square, b.variance))
    from_b = from_a if node.args[0] is node.args[1] else _scaled(b.variance, lambda: a.square)
    return _share(result, from_a, from_b) if facts_of(node).is_share else _joined(node, from_a, from_b)


def _share(result: Estimate, from_term: Array | None, from_sum: Array | None) -> Array | None:
    """A term over its own sum: the term's error is in both, and cancels in proportion to its share."""
    if from_term is None or from_sum is None:
        return total(from_term, from_sum)
    # Where one term is all of the sum, the two parts cancel but for float64's noise.
    return np.abs(from_term * (1 - 2 * result.value) + from_sum)


def _carry_quotient(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    from_a = _scaled(a.variance, lambda: 1 / b.square)
    if b.variance is None:
        return from_a
    # Near a pole the far end of the divisor counts. A sum of exponentials errs by a factor, and reaches no pole.
    nearest = b.square if facts_of(node).has_positive_divisor else np.square(np.maximum(np.abs(b.value) - b.reach(), 0))
    from_b = result.square * (b.variance / nearest)
    return _share(result, from_a, from_b) if facts_of(node).is_share else _joined(node, from_a, from_b)


def _carry_exp(node: Node, result: Estimate, x: Estimate) -> Array | None:
    if x.variance is None:
        return None
    reach = x.reach()
    if reach.max() < 1:
        rise = reach * (1 + reach * (1 / 2 + reach * (1 / 6 + reach * (1 / 24 + reach * _REST_OF_EXPM1))))
        return result.square * np.square(rise * (1 / DEVIATIONS))
    rise = np.exp(x.value + reach) * -np.expm1(-reach)
    return np.where(x.value < _SURELY_UNDERFLOWS, 0.0, np.square(rise / DEVIATIONS))


def _carry_wave(node: Node, result: Estimate, x: Estimate) -> Array | None:
    """The slope is at most 1, and the values lie within 2 of each other."""
    return None if x.variance is None else np.minimum(x.variance, of_bias(2.0))


def _carry_tan(node: Node, result: Estimate, x: Estimate) -> Array | None:
    if x.variance is None:
        return None
    from_pole = np.maximum(1 - x.reach() * (1 + np.abs(result.value)), 0)
    return x.variance * np.square((1 + result.square) / from_pole)


def _corners(function: Callable[..., Array], operands: Sequence[Estimate]) -> list[Array]:
    choices = [(x.value,) if x.variance is None else x.ends() for x in operands]
    return [function(*corner) for corner in itertools.product(*choices)]


def _carry_by_ends(function: Function, node: Node, result: Estimate, *operands: Estimate) -> Array | None:
    """For a function that is monotone near its operands. An end outside its domain says nothing."""
    if all(x.variance is None for x in operands):
        return None
    change = reduce(np.fmax, (np.abs(end - result.value) for end in _corners(function.inside_domain, operands)))
    return np.square(change / DEVIATIONS)


def _same(one: Array, other: Array) -> Array:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def mended(variance: Array, value: Array, function: Callable[..., Array], operands: Sequence[Estimate]) -> Array:
    """Where a rule met infinity or NaN, the result is either certain or cannot be judged."""
    is_certain = reduce(np.logical_and, (_same(corner, value) for corner in _corners(function, operands)))
    doubt = inherited_doubt(operands)
    is_certain &= (doubt == 0) | np.isfinite(value)
    known = np.where(variance < np.inf, variance, np.where(is_certain, 0.0, UNJUDGED))
    return np.where(np.isnan(doubt), ANYTHING, known)


def _near_overflow(base: DType) -> float:
    return base.max * (1 - _OVERFLOW_MARGIN * unit(BFLOAT16))


def _held_instead(x: Estimate, base: DType, flushed: DType | None) -> Array | None:
    """What a kernel may hold for an operand, where that differs: infinity after overflow, zero for a subnormal."""
    if x.variance is not None:
        if base.bits == 64 or x.square.max() <= _near_overflow(base) ** 2:
            return None
        if ((np.abs(x.value) <= _near_overflow(base)) | np.isinf(x.value)).all():
            return None
        is_known = np.isfinite(x.value) & (x.variance < np.inf)
        is_lost, instead = is_known & (np.abs(x.value) + x.reach() > base.max), np.inf
    elif flushed is None or x.square.min() > flushed.smallest_normal**2:
        return None
    else:
        is_lost, instead = (np.abs(x.value) < flushed.smallest_normal) & (x.value != 0), 0.0
    return np.where(is_lost, np.copysign(instead, x.value), x.value) if is_lost.any() else None


def _from_lost_operands(task: Task, function: Callable[..., Array], result: Estimate, operands: list[Estimate]) -> Any:
    base, found = task.machine.base, None
    for place, x in enumerate(operands):
        arg = task.node.args[place]
        flushed = task.facts.flushes or (base if arg.dtype.emin <= base.emin else None)
        if (held := _held_instead(x, base, None if arg.is_constant else flushed)) is not None:
            other = function(*(held if each == place else operand.value for each, operand in enumerate(operands)))
            overflows_too = (np.abs(result.value) > _near_overflow(base)) & (other * result.value == np.inf)
            change = np.where(_same(other, result.value) | overflows_too, 0, other - result.value)
            found = total(found, np.where(np.isfinite(change), of_bias(change), ANYTHING))
    return found


def underflow(result: Estimate, dtype: DType, flushes: bool = False) -> Array | None:
    """float16 rounds its subnormal values to a fixed step, but for some instructions. Wider ones may flush theirs."""
    if result.square.min() > dtype.smallest_normal**2:
        return None
    if dtype is FLOAT16 and flushes:
        return np.where(result.square < dtype.smallest_normal**2, result.square * of_bias(1.0), 0)
    if dtype is FLOAT16:
        return np.minimum(result.square, (dtype.smallest / 2) ** 2) / 3
    if dtype.bits == 64:
        return (result.value != 0) * _TINIEST
    return np.minimum(result.square, dtype.smallest_normal**2) * of_bias(1.0) + (result.value != 0) * _TINIEST


def _own_sum(task: Task, result: Estimate, a: Estimate, b: Estimate) -> Array:
    """A short sum may be added in another order, or fused with a product, so it errs as its terms do.

    What is added to a matmul may be where its accumulator starts: `starts` has the variance per square for that.
    """
    own = rounding(task.facts.step or task.machine.base)
    for_a, for_b = task.facts.starts
    return a.square * (2 * own + for_a) + b.square * (2 * own + for_b)


def _own_product(task: Task, result: Estimate, *operands: Estimate) -> Array:
    return result.square * rounding(task.machine.base)


def _own_quotient(task: Task, result: Estimate, *operands: Estimate) -> Array:
    return result.square * (devices.ROUNDINGS_OF_A_DIVISION * rounding(task.machine.base))


def _own_of(function: Function, task: Task, result: Estimate, *operands: Estimate) -> Array:
    return function.variance(result, operands, task.machine.base, task.facts.step)


def _are_small_and_whole(operands: list[Estimate], result: Estimate) -> bool:
    """Every format holds such numbers, so arithmetic on them, as on a mask, makes no error."""
    if any(x.variance is not None for x in operands):
        return False
    values = sorted((x.value for x in (*operands, result)), key=lambda each: each.ndim)  # A constant often settles it.
    return all((each == np.rint(each.clip(-_LARGEST_WHOLE, _LARGEST_WHOLE))).all() for each in values)


def _evaluate(function: Callable[..., Array], carry: Carry, own: Callable[..., Array], task: Task) -> Estimate:
    operands = list(task.operands())
    if not task.node.dtype.is_float:
        return _on_integers(function, carry, task, operands)
    result = estimate(function(*(x.value for x in operands)))
    if task.facts.may_be_whole and _are_small_and_whole(operands, result):
        return result
    if task.node.params.get("is_exact"):
        return estimate(result.value, carry(task.node, result, *operands))
    added = own(task, result, *operands)
    variance = total(added, carry(task.node, result, *operands), underflow(result, task.machine.base))
    is_known = is_bounded(variance)
    if not is_known:  # Most infinities are a mask's, and exact.
        in_doubt = (x.variance != 0 for x in operands if x.variance is not None)
        is_open = reduce(np.logical_or, in_doubt, variance < np.inf)
        variance = np.where(is_open, variance, 0.0)
        is_known = is_bounded(variance)
    if not (is_known and all(x.variance is None or is_bounded(x.variance) for x in operands)):
        variance = mended(variance, result.value, function, operands)
    result.variance = as_array(total(variance, _from_lost_operands(task, function, result, operands)))
    return result


def _on_integers(function: Callable[..., Array], carry: Carry, task: Task, operands: list[Estimate]) -> Estimate:
    node = task.node
    value = as_array(function(*(x.value if node.dtype.bits == 64 else x.value.astype(np.int64) for x in operands)))
    if node.dtype.bits < 64:
        if node.place and (value.min() < node.dtype.min or value.max() > node.dtype.max):
            task.machine.warnings.add(f"{node.place.spot}: {node.dtype} overflows in {node.op}, and wraps as in NumPy")
        value = encode(value, node.dtype)
    variance = carry(node, Estimate(value), *operands)
    return estimate(value, None if variance is None else np.nan_to_num(variance, nan=UNJUDGED, posinf=UNJUDGED))


def _register(name: str, function: Callable[..., Array], carry: Carry, own: Callable[..., Array]) -> None:
    def values(task: Task) -> Array:
        return function(*(x.value for x in task.operands()))

    register(
        name, Primitive("map", pointwise, partial(_evaluate, function, carry, own), values=values), ROUNDED, SMOOTH
    )


_CARRIES = {"exp": _carry_exp, "sin": _carry_wave, "cos": _carry_wave, "tan": _carry_tan}
ARITHMETIC = ("add", "subtract", "multiply", "divide")

_register("add", np.add, _carry_sum, _own_sum)
_register("subtract", np.subtract, _carry_sum, _own_sum)
_register("multiply", np.multiply, _carry_product, _own_product)
_register("divide", np.divide, _carry_quotient, _own_quotient)
for _name, _function in FUNCTIONS.items():
    _carry = _CARRIES.get(_name, partial(_carry_by_ends, _function))
    _register(_name, _function.exact, _carry, partial(_own_of, _function))
