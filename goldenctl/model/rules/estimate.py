"""What every rule takes and gives: exact values, and the variance of a right kernel's error in each.

Two variances are special. Infinity means that only this is known: a kernel's value is finite if ours is.
NaN means that right kernels may hold anything at all, as after an overflow that depends on their order of work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldenctl.graph.node import Node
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
LARGEST_VARIANCE = 1e300  # A huge value, such as a mask of -1e308, is still known though its square overflows.
UNJUDGED, ANYTHING = np.inf, np.nan


@dataclass(slots=True)
class Estimate:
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
        reach = as_array(np.sqrt(self.variances()))
        reach *= deviations
        return reach if is_bounded(reach) else as_array(np.fmin(reach, _FAR))

    def ends(self, deviations: float = DEVIATIONS) -> tuple[Array, Array]:
        """The least and the greatest value that a right kernel may hold."""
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
    """From NumPy's results, which may be scalars, and a variance that may need broadcasting."""
    value = as_array(value)
    if variance is not None and (not value.shape or np.shape(variance) != value.shape):
        variance = np.broadcast_to(variance, value.shape)
    return Estimate(value, variance)


@dataclass(frozen=True)
class Machine:
    """The kernel's arithmetic, as far as a single rule needs it. Its 16-bit steps are nodes of the graph."""

    base: DType = FLOAT32  # of the steps that are not narrower
    accumulate: DType = FLOAT32
    is_tree: bool = False  # whether a narrow accumulator adds in a tree, or only holds a few partial sums
    # It is called in long loops, so that they can be interrupted.
    checkpoint: Callable[[], None] = field(default=lambda: None, compare=False)
    # The rules report here: warnings; by decision, how many other ways it may fall; and the marks that were set.
    warnings: set[str] = field(default_factory=set, compare=False)
    choices: dict[int, int] = field(default_factory=dict, compare=False)
    marks: set[Node] = field(default_factory=set, compare=False)


def unit(dtype: DType) -> float:
    """The unit roundoff. In float64 our own evaluation errs as much as the kernel does."""
    return dtype.roundoff * (2 if dtype.bits == 64 else 1)


def rounding(dtype: DType) -> float:
    """The variance of one rounding, as a share of the value's square: it is uniform within the roundoff."""
    return unit(dtype) ** 2 / 3


def of_bias(bias: Any) -> Any:
    return np.square(bias / BIAS_DEVIATIONS)


def is_bounded(variance: Array) -> bool:
    return bool(variance.max(initial=0) < np.inf)


def total(*terms: Any) -> Any:
    """The sum of the terms that are not None; None if none is."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def inherited_doubt(operands: Sequence[Estimate]) -> Any:
    """ANYTHING or UNJUDGED where some operand is, and 0 elsewhere."""
    unbounded = (x.variance for x in operands if x.variance is not None and not is_bounded(x.variance))
    return total(0.0, *(np.where(each < np.inf, 0.0, each) for each in unbounded))


def finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)
