"""Products of squares and variances. They need few digits, so large ones are made in float32, at twice the speed."""

import math
from functools import cached_property

import numpy as np

from goldenctl.tensors.dtypes import Array

_WORTH_NARROWING = 192  # rows and columns of a product
# Scaled into this range, two operands' products are normal float32 numbers, and their sums cannot overflow.
_TOP_EXPONENT, _LEAST = 48, 2.0**-63


class Spread:
    """An array of numbers that are not negative."""

    def __init__(self, values: Array) -> None:
        self._values = values

    @cached_property
    def _narrowed(self) -> tuple[Array, float] | None:
        """With the factor that undoes its scale; None if its range is too wide."""
        top = float(self._values.max())
        if not 1e-100 < top < 1e100:
            return None
        scale = 2.0 ** (_TOP_EXPONENT - math.frexp(top)[1])
        narrow = np.multiply(self._values, scale, out=np.empty_like(self._values, np.float32), casting="same_kind")
        is_lost = narrow.min() < _LEAST and self._values[narrow < _LEAST].any()
        return None if is_lost else (narrow, 1 / scale)

    def __matmul__(self, other: "Spread") -> Array:
        is_large = min(self._values.shape[-2], other._values.shape[-1]) >= _WORTH_NARROWING
        if is_large and (a := self._narrowed) and (b := other._narrowed):
            return np.multiply(a[0] @ b[0], a[1] * b[1], dtype=np.float64)
        return self._values @ other._values
