"""A standard, made concrete for one tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.views import View
from goldenctl.verdict.standards.derived_facts import Basis, Verdict
from goldenctl.verdict.standards.pair import Pair

_MARGIN = 2.0**-10  # Ratios this near 1 are worked out again in float64.
_LARGEST_USAGE = 1e30  # of finite values. It fits float32, where infinity stands for a mismatch.


@dataclass(frozen=True)
class Subject:
    """The golden that a criterion is for. `dtype` is the precision to judge at."""

    golden: View
    dtype: DType
    verdict: Verdict
    hf32: bool = False

    @property
    def basis(self) -> Basis:
        return self.verdict.basis

    @property
    def size(self) -> int:
        """Counts the elements that are not ignored. Those always match, and must not add to what is forgiven."""
        return self.golden.size - self.verdict.ignored

    def count_of(self, max_bad: float) -> int:
        """Gives the number of elements that a count, or a share below 1, stands for."""
        # A share that stands for a whole count must not lose an element to the rounding of the product.
        return int(max_bad) if max_bad >= 1 else math.floor(max_bad * self.size * (1 + 2.0**-50))


@dataclass(frozen=True)
class Totals:
    """What a criterion needs to know of the tensor as a whole."""

    size: int
    max_error: float
    golden_at_max_error: float
    counted: float


@dataclass(frozen=True)
class Knob:
    """A tolerance that a user can turn, and the value of it that each element needs."""

    name: str
    need: Callable[[Pair], Array]
    forgiven: Callable[[Array], Any] = lambda _: 0  # bad elements that pass, at each value of the knob
    floor: Callable[[Totals], float] = lambda _: 0.0  # the least that the whole tensor needs
    is_whole: bool = False


@dataclass(frozen=True)
class Criterion:
    """The tests that each element, and the tensor as a whole, must pass."""

    standard: str
    description: str
    allowed: Callable[[Pair], Any]
    measure: Callable[[Pair], Array] | None = None  # the share of its room that each element uses
    forgiven: int = 0
    atol: float = 0  # the error that a user forgives on top of `auto`
    counts: Callable[[Pair, Array], float] | None = None  # from the usage too; summed over the tensor, for `objection`
    objection: Callable[[Totals], str | None] = lambda _: None  # a failure of the tensor as a whole
    rms: Callable[[Totals], float] | None = None  # of the errors, in deviations
    knobs: list[Knob] = field(default_factory=list)
    # For elements that are not both finite and not the same: which pass all the same.
    excuses: Callable[[Pair], Array] | None = None
    is_bitwise: bool = False
    reads_table: bool = False  # whether `usage` asks for what is stored beside the golden
    judges_figures: bool = False  # whether a dump that passes these tests must still be judged by its figures
    is_published: bool = False  # Its thresholds are someone else's, so they must hold to the last bit.

    def with_factor_knob(self, name: str = "times the allowance", **how: Any) -> "Criterion":
        """Adds the knob that multiplies every element's allowance by one factor."""
        return replace(self, knobs=[Knob(name, self.usage, **how)])

    def usage(self, pair: Pair) -> Array:
        """Gives the share of its allowance that each element uses. It fails above 1, and 0 / 0 gives NaN."""
        if self.measure:
            return self.measure(pair)
        return pair.float_error() / self.allowed(pair)

    def judge(self, pair: Pair, usage: Array) -> tuple[Array, float, int]:
        """Corrects the usage of NaN and infinity. Gives it, its largest value, and the count of such mismatches.

        Such a mismatch has infinite usage. Where two such values match, `pair.error` is set to 0.
        """
        fatal = 0
        if pair.golden_dtype.is_float and not pair.error.max() < np.inf:
            index = np.flatnonzero(~(pair.error < np.inf))
            few = pair.at(index)
            is_finite = np.isfinite(few.actual) & np.isfinite(few.golden)  # only their difference overflowed
            matches = (few.actual == few.golden) | (np.isnan(few.actual) & np.isnan(few.golden))
            if self.excuses:
                matches |= self.excuses(few) & ~is_finite
            if not self.is_bitwise:
                usage[index] = np.where(is_finite, np.minimum(self.usage(few), _LARGEST_USAGE), 0)
            usage[index[~is_finite & ~matches]] = np.inf
            pair.error[index[matches]] = 0
            fatal = int(np.count_nonzero(~is_finite & ~matches))
        most = float(np.fmax.reduce(usage, initial=0))
        if self.is_published and most > 1 - _MARGIN and usage.dtype != np.float64:
            index = np.flatnonzero(np.abs(usage - 1) < _MARGIN)
            usage[index] = np.where(self.usage(pair.at(index)) > 1, 1 + _MARGIN, 1)
            most = float(np.fmax.reduce(usage, initial=0))
        return usage, most, fatal
