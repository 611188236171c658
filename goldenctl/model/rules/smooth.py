"""Arithmetic and functions: the element-wise primitives that round their result."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model import devices
from goldenctl.model.rules.doubts import ANYTHING, UNJUDGED, inherited_doubt
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate, estimate, is_bounded, of_bias, rounding, total, unit
from goldenctl.model.rules.facts import facts_of
from goldenctl.model.rules.function_errors import FUNCTIONS, Function
from goldenctl.model.rules.primitive import Primitive, Task, pointwise, register
from goldenctl.model.rules.traits import ROUNDED, SMOOTH
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, Array, DType
from goldenctl.tensors.fusing import as_array

# From a node, its result and its operands: the variance that the operands hand on.
Propagate = Callable[..., Array | None]
_TINIEST = 1e-300  # The square of a very small float64 underflows, and its variance must not.
_SURELY_UNDERFLOWS = -1e150  # exp of less is 0, even where the variance of so large a number has overflowed
_OVERFLOW_MARGIN = 16  # roundoffs of bfloat16 below the largest value, from which on a kernel may have overflowed
_REST_OF_EXPM1 = math.e - 65 / 24  # in place of 1/120, which makes five terms of the series exact at 1
_LARGEST_WHOLE = 256  # bfloat16 holds every whole number up to this


def _joined(node: Node, one: Array | None, other: Array | None) -> Array | None:
    """Combines what two operands hand on. Correlated errors add their deviations, and others their variances."""
    facts = facts_of(node)
    if one is None or other is None or not (facts.is_correlated or facts.repeats_constant):
        return total(one, other)
    return 4 * one if node.args[0] is node.args[1] else np.square(np.sqrt(one) + np.sqrt(other))


def _through_sum(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    return _joined(node, a.variance, b.variance)


def _through_product(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    from_a = None if a.variance is None else a.variance * total(b.square, b.variance)
    if node.args[0] is node.args[1]:
        from_b = from_a
    else:
        from_b = None if b.variance is None else b.variance * a.square
    return _of_normalised(result, from_a, from_b) if facts_of(node).is_normalised else _joined(node, from_a, from_b)


def _of_normalised(result: Estimate, from_term: Array | None, from_sum: Array | None) -> Array | None:
    """Gives the variance of a term over its own sum. The term's error is in both, and so partly cancels."""
    if from_term is None or from_sum is None:
        return total(from_term, from_sum)
    # Where one term is all of the sum, the two parts cancel but for float64's noise.
    return np.abs(from_term * (1 - 2 * result.value) + from_sum)


def _through_quotient(node: Node, result: Estimate, a: Estimate, b: Estimate) -> Array | None:
    from_a = None if a.variance is None else a.variance * (1 / b.square)
    if b.variance is None:
        return from_a
    # Near a pole the far end of the divisor counts. A sum of exponentials errs by a factor, and reaches no pole.
    nearest = b.square if facts_of(node).has_positive_divisor else np.square(np.maximum(np.abs(b.value) - b.reach(), 0))
    from_b = result.square * (b.variance / nearest)
    return _of_normalised(result, from_a, from_b) if facts_of(node).is_normalised else _joined(node, from_a, from_b)


def _through_exp(node: Node, result: Estimate, x: Estimate) -> Array:
    """Propagates through exp, by its rise up to the far end of the operand's interval."""
    reach = x.reach()
    if reach.max() < 1:
        rise = reach * (1 + reach * (1 / 2 + reach * (1 / 6 + reach * (1 / 24 + reach * _REST_OF_EXPM1))))
        return result.square * np.square(rise * (1 / DEVIATIONS))
    rise = np.exp(x.value + reach) * -np.expm1(-reach)
    return np.where(x.value < _SURELY_UNDERFLOWS, 0.0, np.square(rise / DEVIATIONS))


def _through_wave(node: Node, result: Estimate, x: Estimate) -> Array:
    """Propagates through sin or cos, whose slope is at most 1 and whose values lie within 2 of each other."""
    return np.minimum(x.variances(), of_bias(2.0))


def _through_tan(node: Node, result: Estimate, x: Estimate) -> Array:
    from_pole = np.maximum(1 - x.reach() * (1 + np.abs(result.value)), 0)
    return x.variances() * np.square((1 + result.square) / from_pole)


def _corners(function: Callable[..., Array], operands: Sequence[Estimate]) -> list[Array]:
    choices = [(x.value,) if x.variance is None else x.ends() for x in operands]
    return [function(*corner) for corner in itertools.product(*choices)]


def _through_monotone(function: Function, node: Node, result: Estimate, *operands: Estimate) -> Array:
    """Propagates through a locally monotone function, by its values at the ends of the operands' intervals."""
    change = reduce(np.fmax, (np.abs(end - result.value) for end in _corners(function.inside_domain, operands)))
    return np.square(change / DEVIATIONS)


def _equal_or_both_nan(one: Array, other: Array) -> Array:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _where_not_finite(
    variance: Array, value: Array, function: Callable[..., Array], operands: Sequence[Estimate]
) -> Array:
    """Replaces a variance that came out infinite or NaN: by 0 if the ends of the operands agree, or else by a mark."""
    is_certain = reduce(np.logical_and, (_equal_or_both_nan(corner, value) for corner in _corners(function, operands)))
    doubt = inherited_doubt(operands)
    is_certain &= (doubt == 0) | np.isfinite(value)
    known = np.where(variance < np.inf, variance, np.where(is_certain, 0.0, UNJUDGED))
    return np.where(np.isnan(doubt), ANYTHING, known)


def _near_overflow(base: DType) -> float:
    return base.max * (1 - _OVERFLOW_MARGIN * unit(BFLOAT16))


def _held_instead(x: Estimate, base: DType, flushed: DType | None) -> Array | None:
    """Gives an operand as a kernel may hold it, if that differs: infinite after overflow, or zero if subnormal."""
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
    """Gives the variance that covers an operand which a kernel has overflowed or flushed, or None."""
    base, found = task.machine.base, None
    for place, x in enumerate(operands):
        arg = task.node.args[place]
        flushed = task.facts.flushes or (base if arg.dtype.emin <= base.emin else None)
        if (held := _held_instead(x, base, None if arg.is_constant else flushed)) is not None:
            other = function(*(held if each == place else operand.value for each, operand in enumerate(operands)))
            overflows_too = (np.abs(result.value) > _near_overflow(base)) & (other * result.value == np.inf)
            change = np.where(_equal_or_both_nan(other, result.value) | overflows_too, 0, other - result.value)
            found = total(found, np.where(np.isfinite(change), of_bias(change), ANYTHING))
    return found


def underflow(result: Estimate, dtype: DType, flushes: bool = False) -> Array | None:
    """Gives the variance from underflow. float16 rounds subnormals unless it `flushes`; wider formats may flush."""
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
    """Gives an addition's own variance, which scales with its terms, since a kernel may reorder or fuse it.

    What is added to a matmul may be where its accumulator starts: `starts` has the variance per square for that.
    """
    own = rounding(task.facts.step or task.machine.base)
    for_a, for_b = task.facts.starts
    return a.square * (2 * own + for_a) + b.square * (2 * own + for_b)


def _own_product(task: Task, result: Estimate, *operands: Estimate) -> Array:
    roundings = devices.ROUNDINGS_OF_A_DIVISION if task.node.op == "divide" else 1
    return result.square * (roundings * rounding(task.machine.base))


def _are_small_and_whole(operands: list[Estimate], result: Estimate) -> bool:
    """Says whether all values are whole numbers that every format holds, so that the step makes no error."""
    if any(x.variance is not None for x in operands):
        return False
    values = sorted((x.value for x in (*operands, result)), key=lambda each: each.ndim)  # A constant often settles it.
    return all((each == np.rint(each.clip(-_LARGEST_WHOLE, _LARGEST_WHOLE))).all() for each in values)


def _evaluate(function: Callable[..., Array], propagate: Propagate, own: Callable[..., Array], task: Task) -> Estimate:
    """Gives a step's values. Their variance is what the operands hand on, the step's own error, and underflow."""
    node, operands = task.node, list(task.operands())
    is_float = node.dtype.is_float
    result = estimate(function(*(x.value for x in operands)) if is_float else _on_integers(function, task, operands))
    if is_float and task.facts.may_be_whole and _are_small_and_whole(operands, result):
        return result
    inexact = [x.variance for x in operands if x.variance is not None]
    inherited = propagate(node, result, *operands) if inexact else None
    if not is_float and inherited is not None:
        inherited = np.nan_to_num(inherited, nan=UNJUDGED, posinf=UNJUDGED)
    if not is_float or node.params.get("is_exact"):
        return estimate(result.value, inherited)
    variance = total(own(task, result, *operands), inherited, underflow(result, task.machine.base))
    is_known = is_bounded(variance)
    if not is_known:  # Most infinities are a mask's, and exact.
        is_open = reduce(np.logical_or, (each != 0 for each in inexact), variance < np.inf)
        variance = np.where(is_open, variance, 0.0)
        is_known = is_bounded(variance)
    if not (is_known and all(map(is_bounded, inexact))):
        variance = _where_not_finite(variance, result.value, function, operands)
    result.variance = as_array(total(variance, _from_lost_operands(task, function, result, operands)))
    return result


def _on_integers(function: Callable[..., Array], task: Task, operands: list[Estimate]) -> Array:
    node = task.node
    value = as_array(function(*(x.value if node.dtype.bits == 64 else x.value.astype(np.int64) for x in operands)))
    if node.dtype.bits < 64:
        if node.place and (value.min() < node.dtype.min or value.max() > node.dtype.max):
            task.machine.reports.warnings.add(
                f"{node.place.spot}: {node.dtype} overflows in {node.op}, and wraps as in NumPy"
            )
        value = encode(value, node.dtype)
    return value


def _register(name: str, function: Callable[..., Array], propagate: Propagate, own: Callable[..., Array]) -> None:
    def values(task: Task) -> Array:
        return function(*(x.value for x in task.operands()))

    rule = partial(_evaluate, function, propagate, own)
    register(name, Primitive("map", pointwise, rule, values=values), ROUNDED, SMOOTH)


_PROPAGATIONS = {"exp": _through_exp, "sin": _through_wave, "cos": _through_wave, "tan": _through_tan}
ARITHMETIC = ("add", "subtract", "multiply", "divide")

_register("add", np.add, _through_sum, _own_sum)
_register("subtract", np.subtract, _through_sum, _own_sum)
_register("multiply", np.multiply, _through_product, _own_product)
_register("divide", np.divide, _through_quotient, _own_product)
for _name, _function in FUNCTIONS.items():
    _propagate = _PROPAGATIONS.get(_name, partial(_through_monotone, _function))
    _register(_name, _function.exact, _propagate, _function.own_variance)
