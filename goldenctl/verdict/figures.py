"""The figures of an acceptance report, which are MERE, MARE, RMSE and the cosine. They are summed a block at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.allowance import IGNORED
from goldenctl.tensors.boxes import BLOCK, Box, squares
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.views import View
from goldenctl.verdict.results import Against
from goldenctl.verdict.standards.published import MERE_GUARD, rounds_to
from goldenctl.verdict.target import Target

Result = TypeVar("Result")


def _direction(values: Array) -> tuple[float, Array]:
    """Gives a vector's length and its direction. It is scaled first, so that no square overflows or vanishes."""
    largest = float(np.abs(values).max(initial=0))
    if not 0 < largest < math.inf:
        return largest, np.zeros(values.shape)
    scaled = values / largest
    length = math.sqrt(np.dot(scaled, scaled))
    scaled /= length
    return largest * length, scaled


@dataclass(frozen=True)
class Figures:
    """The errors of some elements, in a form that adds up."""

    count: int = 0
    relative_sum: float = 0
    mare: float = 0
    error_norm: float = 0
    own_norm: float = 0
    exact_norm: float = 0
    alignment: float = 0  # the cosine, where neither norm is zero

    @classmethod
    def of_finite(cls, values: Array, exact: Array) -> "Figures":
        error = np.abs(values - exact)
        relative = error / (np.abs(exact) + MERE_GUARD)
        (own_norm, own), (exact_norm, wanted) = _direction(values), _direction(exact)
        total, largest = float(relative.sum()), float(relative.max(initial=0))
        return cls(values.size, total, largest, _direction(error)[0], own_norm, exact_norm, float(np.dot(own, wanted)))

    @classmethod
    def of(cls, values: Array, exact: Array, dtype: DType) -> "Figures":
        """Leaves out NaN and infinities that are right in `dtype`. One that is wrong is an infinite error."""
        is_finite = np.isfinite(values) & np.isfinite(exact)
        if is_finite.all():
            return cls.of_finite(values, exact)
        if rounds_to(exact[~is_finite], values[~is_finite], dtype).all():
            return cls.of_finite(values[is_finite], exact[is_finite])
        return cls(values.size, math.inf, math.inf, math.inf, math.nan, math.nan, math.nan)

    @classmethod
    def joined(cls, parts: Sequence["Figures"]) -> "Figures":
        own, exact = math.hypot(*(x.own_norm for x in parts)), math.hypot(*(x.exact_norm for x in parts))
        aligned = (x for x in parts if x.alignment)
        return cls(
            sum(x.count for x in parts),
            sum(x.relative_sum for x in parts),
            max((x.mare for x in parts), default=0.0),
            math.hypot(*(x.error_norm for x in parts)),
            own,
            exact,
            sum(x.alignment * (x.own_norm / own) * (x.exact_norm / exact) for x in aligned),
        )

    @property
    def mere(self) -> float:
        return self.relative_sum / max(self.count, 1)

    @property
    def rmse(self) -> float:
        return self.error_norm / math.sqrt(max(self.count, 1))

    @property
    def cosine(self) -> float:
        """Gives the cosine. As in ops-test-kit, it is 1 for two tensors of zeros, and 0 if only one is all zeros."""
        return 1.0 if self.own_norm == self.exact_norm == 0 else float(np.clip(self.alignment, -1, 1))


def each_block(
    target: Target, dumps: Sequence[View], work: Callable[..., Result], crew: Crew
) -> tuple[list[Result], Against]:
    """Calls `work` with each block of the exact value and of the dumps, as flat float64 without the ignored elements.

    The golden stands in for the exact value where there is no formula. The results come in a fixed order.
    """
    found: dict[tuple[int, ...], Result] = {}

    def take(box: Box, exact: Array) -> None:
        arrays = [exact.ravel(), *(dump.values(box).ravel() for dump in dumps)]
        if target.table and target.verdict.ignored:
            is_kept = target.table.read(box).ravel() != IGNORED
            arrays = [each[is_kept] for each in arrays]
        for start in range(0, arrays[0].size, BLOCK):
            with np.errstate(all="ignore"):
                result = work(*(each[start : start + BLOCK].astype(np.float64, copy=False) for each in arrays))
            found[(*(side.start for side in box), start)] = result

    golden = target.golden
    if formula := target.formula() if golden.dtype.is_float else None:
        from goldenctl.verdict.exact_values import each_exact_tile  # A bare golden needs no graph.

        each_exact_tile(formula, target.spec, take, crew)
    else:
        crew.map(lambda box: take(box, golden.values(box)), squares(golden.shape, 2 * BLOCK))
    return [found[place] for place in sorted(found)], "exact" if formula else "golden"
