"""A block of a dump beside the same block of its golden."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldenctl.tensors.codec import bit_patterns, decode
from goldenctl.tensors.dtypes import Array, DType

_FEW = 8  # Picking out more than one element in this many costs more than judging all.
_OVERHEAD = 1 << 14  # of picking, in elements


def distance(a: Array, b: Array) -> Array:
    """Gives |a - b|, which is exact for any two integer types."""
    if b.dtype.kind == "f":
        difference = a - b
        return np.abs(difference, out=difference)
    common = np.result_type(a, b)
    if common.kind == "f":  # int64 against uint64
        return np.abs(a.astype(object) - b.astype(object))
    return (np.maximum(a, b) - np.minimum(a, b)).view(f"u{common.itemsize}")


@dataclass
class Pair:
    """Flat arrays of a dump's and a golden's codes. They decode to float32 if that holds them, unless `in_float64`."""

    actual_codes: Array
    actual_dtype: DType
    golden_codes: Array
    golden_dtype: DType
    stored: Callable[[], Array]  # what gen stored for these elements; read only if a criterion asks
    in_float64: bool = False
    # Before Python 3.12, a cached_property would make all threads take turns.
    _actual: Array | None = None
    _golden: Array | None = None
    _error: Array | None = None

    def _decoded(self, codes: Array, dtype: DType) -> Array:
        values = decode(codes, dtype)
        return values.astype(np.float64) if self.in_float64 and self.golden_dtype.is_float else values

    @property
    def actual(self) -> Array:
        if self._actual is None:
            self._actual = self._decoded(self.actual_codes, self.actual_dtype)
        return self._actual

    @property
    def golden(self) -> Array:
        if self._golden is None:
            self._golden = self._decoded(self.golden_codes, self.golden_dtype)
        return self._golden

    @property
    def error(self) -> Array:
        if self._error is None:
            self._error = distance(self.actual, self.golden)
        return self._error

    @error.setter
    def error(self, known: Array) -> None:
        self._error = known

    @property
    def same_format(self) -> bool:
        return self.actual_dtype.tag == self.golden_dtype.tag

    def same_bits(self) -> Array:
        return bit_patterns(self.actual_codes) == bit_patterns(self.golden_codes)

    def few_differing(self) -> Array | None:
        """Gives the places where the bits differ, or None if those are many."""
        if not self.same_format:
            return None
        differs = bit_patterns(self.actual_codes) != bit_patterns(self.golden_codes)
        count = np.count_nonzero(differs)
        return np.flatnonzero(differs) if count * _FEW <= differs.size - _OVERHEAD or not count else None

    def float_error(self) -> Array:
        return self.error if self.golden_dtype.is_float else self.error.astype(np.float64)

    def float_golden(self) -> Array:
        return self.golden if self.golden_dtype.is_float else self.golden.astype(np.float64)

    def magnitude(self) -> Array:
        return np.abs(self.float_golden())

    def at(self, index: Array, in_float64: bool = True) -> "Pair":
        """Picks some of the elements."""
        actual, golden = self.actual_codes[index], self.golden_codes[index]
        return Pair(actual, self.actual_dtype, golden, self.golden_dtype, lambda: self.stored()[index], in_float64)


OfPair = Callable[[Pair], Array]
