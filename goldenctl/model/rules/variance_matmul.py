"""Products of squares and variances. They need few digits, so large ones are made in float32, and two as one."""

import math

import numpy as np

from goldenctl.model.rules.estimate import total
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.fusing import Fused

LARGE = 128  # rows and columns of a product
_WORTH_NARROWING = 48
# Scaled into this range, two operands' products are normal float32 numbers, and their sums cannot overflow.
_TOP_EXPONENT, _LEAST = 48, 2.0**-63
_ROUGH_RANGE = 2.0**-64, 2.0**120


@Fused
def _scaled(values: Array, scale: Array) -> Array | None:
    narrow = (values * scale).astype(np.float32)
    return None if ((narrow < _LEAST) & (values != 0)).any() else narrow


def _narrowed(values: Array) -> tuple[Array, float] | None:
    """Scales values into float32, and gives the factor that undoes the scale. Gives None if their range is too wide."""
    if values.strides[-1] > values.strides[-2] > 0:
        found = _narrowed(values.swapaxes(-1, -2))
        return found and (found[0].swapaxes(-1, -2), found[1])
    top = float(values.max())
    if not 1e-100 < top < 1e100:
        return None
    scale = 2.0 ** (_TOP_EXPONENT - math.frexp(top)[1])
    narrow = _scaled(values, np.array([scale]))
    return None if narrow is None else (narrow, 1 / scale)


def _product(left: Array, right: Array) -> Array:
    """Multiplies matrices of numbers that are not negative, in float32 where that pays."""
    is_worth_it = min(left.shape[-2], right.shape[-1]) >= _WORTH_NARROWING
    of_left = _narrowed(left) if is_worth_it else None
    of_right = _narrowed(right) if of_left else None
    if not (of_left and of_right):
        return left @ right
    (a, factor_a), (b, factor_b) = of_left, of_right
    return np.multiply(a @ b, factor_a * factor_b, dtype=np.float64)


def rough_product(left: Array, right: Array) -> Array:
    """Multiplies matrices with float32's precision. It uses float64 near the ends of float32's range."""
    if min(left.shape[-1], right.shape[-1]) < _WORTH_NARROWING:
        return left @ right
    a, b = left.astype(np.float32), right.astype(np.float32)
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
    a: Array, of_a: Array | None, b: Array, of_b: Array | None, own: float
) -> tuple[Array | None, Array | None]:
    """Gives the sums of the terms' squares, if `own`, and of their variances, from those of two operands."""
    from_b = None if of_b is None else _product(a, of_b)
    if own and of_a is not None and min(a.shape[-2], b.shape[-1]) >= LARGE:
        squares, from_a = _as_one(a, of_a, b, own)
        return squares, total(from_a, from_b)
    inherited = total(None if of_a is None else _product(of_a, b), from_b)
    return _product(a, b) if own else None, inherited
