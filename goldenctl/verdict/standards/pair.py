"""A block of a dump beside the same block of its golden."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldenctl.tensors.codec import bit_patterns, decode
from goldenctl.tensors.dtypes import Array, DType


def integer_distance(a: Array, b: Array) -> Array:
    """Gives |a - b| exactly, for any two integer types."""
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

    def decode(self) -> "Pair":
        self.actual = decode(self.actual_codes, self.actual_dtype)
        self.golden = decode(self.golden_codes, self.golden_dtype)
        if self.golden_dtype.is_float:
            if self.in_float64:
                self.actual, self.golden = self.actual.astype(np.float64), self.golden.astype(np.float64)
            self.error = self.actual - self.golden
            np.abs(self.error, out=self.error)
        else:
            self.error = integer_distance(self.actual, self.golden)
        return self

    @property
    def same_format(self) -> bool:
        return self.actual_dtype.tag == self.golden_dtype.tag

    def same_bits(self) -> Array:
        return bit_patterns(self.actual_codes) == bit_patterns(self.golden_codes)

    def is_identical(self) -> bool:
        if not self.same_format or self.actual_codes[:16].tobytes() != self.golden_codes[:16].tobytes():
            return False
        return bool(self.same_bits().all())

    def float_error(self) -> Array:
        return self.error if self.golden_dtype.is_float else self.error.astype(np.float64)

    def float_golden(self) -> Array:
        return self.golden if self.golden_dtype.is_float else self.golden.astype(np.float64)

    def magnitude(self) -> Array:
        return np.abs(self.float_golden())

    def at(self, index: Array) -> "Pair":
        """Picks some of the elements, and decodes them to float64."""
        actual, golden = self.actual_codes[index], self.golden_codes[index]
        return Pair(actual, self.actual_dtype, golden, self.golden_dtype, lambda: self.stored()[index], True).decode()
