"""Products of squares and variances. They need few digits, so large ones are made in float32, and two as one."""

import math

import numpy as np

from goldenctl.model.rules.estimate import Estimate, total
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.fusing import Fused

LARGE = 128  # rows and columns of a product
_WORTH_NARROWING = 48
# Scaled into this range, two operands' products are normal float32 numbers, and their sums cannot overflow.
_TOP_EXPONENT, _LEAST = 48, 2.0**-63
_HEADROOM = 16  # powers of two, for the rows that a guess has not seen
Factor = Array | Estimate  # An estimate stands for the squares of its values.
_ROUGH_RANGE = 2.0**-64, 2.0**120


@Fused
def _scaled(values: Array, is_squared: bool, scale: Array) -> Array | None:
    """Gives the values or their squares, scaled, in float32. Gives None if one is outside the safe range."""
    values = np.square(values, dtype=np.float64) if is_squared else values
    narrow = (values * scale).astype(np.float32)
    return narrow if (((narrow >= _LEAST) & (narrow <= 2.0**_TOP_EXPONENT)) | (values == 0)).all() else None


def _narrowed(values: Array, is_squared: bool) -> tuple[Array, float] | None:
    """Scales a factor into float32, and gives the number that undoes the scale. Gives None if its range is too wide."""
    if values.strides[-1] > values.strides[-2] > 0:
        found = _narrowed(values.swapaxes(-1, -2), is_squared)
        return found and (found[0].swapaxes(-1, -2), found[1])
    # A scale that is guessed from one row mostly fits, and then saves a pass.
    for part, headroom in ((values[..., -1, :], _HEADROOM), (values, 0)):
        top = float(np.square(max(part.max(), -part.min()), dtype=np.float64) if is_squared else part.max())
        if 1e-100 < top < 1e100:
            scale = 2.0 ** (_TOP_EXPONENT - headroom - math.frexp(top)[1])
            if (narrow := _scaled(values, is_squared, np.array([scale]))) is not None:
                return narrow, 1 / scale
    return None


def _product(*factors: Factor) -> Array:
    """Multiplies two matrices of numbers that are not negative, in float32 where that pays."""
    left, right = ((x.value, True) if isinstance(x, Estimate) else (x, False) for x in factors)
    is_worth_it = min(left[0].shape[-2], right[0].shape[-1]) >= _WORTH_NARROWING
    of_left = _narrowed(*left) if is_worth_it else None
    of_right = _narrowed(*right) if of_left else None
    if not (of_left and of_right):
        return np.matmul(*(x.square if isinstance(x, Estimate) else x for x in factors))
    (a, factor_a), (b, factor_b) = of_left, of_right
    return np.multiply(a @ b, factor_a * factor_b, dtype=np.float64)


def rough_product(left: Array, right: Array) -> Array:
    """Multiplies matrices with float32's precision. It uses float64 near the ends of float32's range."""
    if min(left.shape[-1], right.shape[-1]) < _WORTH_NARROWING:
        return left @ right
    a, b = left.astype(np.float32), right.astype(np.float32, copy=False)
    # The rows of all runs make one tall matrix, for which BLAS packs the other operand only once.
    product = (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], -1) if b.ndim == 2 else a @ b
    return product.astype(np.float64) if _ROUGH_RANGE[0] < product.max() < _ROUGH_RANGE[1] else left @ right


@Fused
def _with_own(squares: Array, variances: Array, own: Array) -> Array:
    return squares * own + variances


def _as_one(a: Array, of_a: Array, b: Array, own: float) -> tuple[Array, Array]:
    """Gets the sums of squares and of variances from one matmul, by splitting it in the proportion of the whole row.

    Their total is unchanged. Their proportion only decides how much is added for correlated errors.
    """
    weights = b.sum(-1, keepdims=True)
    of_squares, inherited = a @ weights, of_a @ weights
    share = np.nan_to_num(of_squares / (inherited + own * of_squares), nan=1 / own)
    both = _product(_with_own(a, of_a, np.array([own])), b)
    squares = both * share
    return squares, np.multiply(both, np.maximum(1 - own * share, 0), out=both)


def squares_and_variances(
    a: Estimate, of_a: Array | None, b: Estimate, of_b: Array | None, own: float
) -> tuple[Array | None, Array | None]:
    """Gives the sums of the terms' squares, if `own`, and of their variances, from two operands and their variances."""
    from_b = None if of_b is None else _product(a, of_b)
    if own and of_a is not None and min(a.value.shape[-2], b.value.shape[-1]) >= LARGE:
        squares, from_a = _as_one(a.square, of_a, b.square, own)
        return squares, total(from_a, from_b)
    inherited = total(None if of_a is None else _product(of_a, b), from_b)
    return _product(a, b) if own else None, inherited
