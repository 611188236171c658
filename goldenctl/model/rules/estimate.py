"""What every rule takes and gives: exact values, and the variance of a right kernel's error in each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldenctl.tensors.dtypes import FLOAT32, Array, DType
from goldenctl.tensors.fusing import as_array

# An error is within this many deviations. Sums of bounded roundings have tails no heavier than a normal
# distribution's, which leaves very few elements outside.
DEVIATIONS = 6.0
# An error that is the same everywhere does not average out, and the test of the whole tensor allows 2 deviations.
# Such a bias counts as 1.5 of them, which leaves room for the noise beside it.
BIAS_DEVIATIONS = 1.5
# Stands for the reach of an unjudged value, which is finite.
_FAR = 1e300


@dataclass(slots=True)
class Estimate:
    """The exact values of a step, and the variance of a right kernel's error in each."""

    value: Array
    variance: Array | None = None  # of the same shape; None if the value is exact
    _square: Array | None = None

    @property
    def square(self) -> Array:
        if self._square is None:
            self._square = as_array(np.square(self.value, dtype=np.float64))
        return self._square

    def moved(self, move: Callable[[Array], Array]) -> "Estimate":
        return Estimate(as_array(move(self.value)), None if self.variance is None else as_array(move(self.variance)))

    def variances(self) -> Array:
        return np.broadcast_to(0.0, self.value.shape) if self.variance is None else self.variance

    def reach(self, deviations: float = DEVIATIONS) -> Array:
        """Gives the largest error that a right kernel may have in each value."""
        reach = as_array(np.sqrt(self.variances()))
        reach *= deviations
        return reach if is_bounded(reach) else as_array(np.fmin(reach, _FAR))

    def ends(self, deviations: float = DEVIATIONS) -> tuple[Array, Array]:
        """Gives the least and the greatest value that a right kernel may hold."""
        if self.variance is None:
            return self.value, self.value
        reach = self.reach(deviations)
        if self.value.dtype.kind == "f":
            return as_array(self.value - reach), as_array(self.value + reach)
        return _whole_ends(self.value, reach)


def _whole_ends(value: Array, reach: Array) -> tuple[Array, Array]:
    if value.dtype == bool:
        return as_array(value & (reach == 0)), as_array(value | (reach > 0))
    limits = np.iinfo(value.dtype)
    steps = np.minimum(np.rint(reach), limits.max // 2).astype(value.dtype)
    least, most = np.array(limits.min, value.dtype), np.array(limits.max, value.dtype)
    return as_array(np.maximum(value, least + steps) - steps), as_array(np.minimum(value, most - steps) + steps)


def estimate(value: Any, variance: Any = None) -> Estimate:
    """Makes an estimate from NumPy's results, which may be scalars. It broadcasts the variance to the values."""
    value = as_array(value)
    if variance is not None and (not value.shape or np.shape(variance) != value.shape):
        variance = np.broadcast_to(variance, value.shape)
    return Estimate(value, variance)


@dataclass
class Reports:
    """What the rules have found on the way."""

    warnings: set[str] = field(default_factory=set)
    choices: dict[int, int] = field(default_factory=dict)  # by decision: how many other ways it may fall
    has_marks: bool = False  # whether the formula has marked some element as free

    def add_choices(self, decision: int, count: int) -> None:
        self.choices[decision] = max(count, self.choices.get(decision, 0))

    def add(self, other: "Reports") -> None:
        if other is self:
            return
        self.warnings.update(other.warnings)
        if other.has_marks:
            self.has_marks = True
        for decision, count in other.choices.items():
            self.add_choices(decision, count)


@dataclass(frozen=True)
class Machine:
    """The kernel's arithmetic, as far as a single rule needs it. Its 16-bit steps are nodes of the graph."""

    base: DType = FLOAT32  # of the steps that are not narrower
    accumulate: DType = FLOAT32
    is_tree: bool = False  # whether a narrow accumulator adds in a tree, or only holds a few partial sums
    # It is called in long loops, so that they can be interrupted.
    checkpoint: Callable[[], None] = field(default=lambda: None, compare=False)
    reports: Reports = field(default_factory=Reports, compare=False)

    def without_reports(self) -> "Machine":
        return Machine(self.base, self.accumulate, self.is_tree)


def unit(dtype: DType) -> float:
    """Gives the unit roundoff. That of float64 is doubled, since our own evaluation errs as much as the kernel."""
    return dtype.roundoff * (2 if dtype.bits == 64 else 1)


def rounding(dtype: DType) -> float:
    """Gives the relative variance of one rounding, whose error is uniform within the unit roundoff."""
    return unit(dtype) ** 2 / 3


def of_bias(bias: Any) -> Any:
    """Gives the variance that covers a systematic error of this size."""
    return np.square(bias / BIAS_DEVIATIONS)


def is_bounded(variance: Array) -> bool:
    return bool(variance.max(initial=0) < np.inf)


def total(*terms: Any) -> Any:
    """Adds the terms that are not None. Gives None if all are."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)
