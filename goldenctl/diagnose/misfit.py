"""Measures how well an edited formula fits the dump, on a sample of its elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, ulp
from goldenctl.edits.edit import Edit
from goldenctl.edits.evaluator import Evaluator, unless_unsuited
from goldenctl.model.rules.estimate import DEVIATIONS, finite
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.codec import convert
from goldenctl.tensors.dtypes import Array

_UNMATCHED = 1e3  # deviations, for NaN or infinity on one side only
_HALF_A_UNIT = 0.5  # An integer that is off by one is wrong, if by little.
_GROSS = 2 * DEVIATIONS
_FEWEST_WRONG, _NEARLY_ALL = 3, 0.9
_SLIGHT = 0.2  # of a typical value
# An edit explains wrong elements if it leaves this share of their errors; and small errors everywhere, this share of the loss.
_LEFT_OF_WRONG, _LEFT_OF_ALL = 1 / 3, 0.6


def _losses(residuals: Array) -> Array:
    """Gives each residual's loss in nats, under Cauchy's distribution, so that no single element outweighs the rest."""
    return np.log1p(np.square(residuals)) / 2


@dataclass(frozen=True)
class Misfit:
    """How far an edit's values are from the dump."""

    loss: float
    gain: float  # over the formula as it is, without the elements that fitted numbers could account for
    left: float  # the errors that remain, as a share of those that an explanation may leave
    is_partial: bool  # whether it takes the right elements to follow the formula as it is


@dataclass
class Sampled:
    """The dump on some boxes, with each element's deviation."""

    failure: Mismatches
    evaluator: Evaluator
    boxes: Sequence[Box]

    def __post_init__(self) -> None:
        dtype = self.failure.subject.dtype
        self.actual, golden, room = self.failure.on_boxes(self.boxes)
        step = finite(ulp(self.actual, dtype))
        self.deviation = np.fmin(room, np.inf) / DEVIATIONS + (step if dtype.is_float else _HALF_A_UNIT) / 2
        self.is_wrong = (self.residuals(golden) != 0) & ~(np.abs(self.actual - golden) <= room)
        self.own = self._stored(self.evaluator.values(self.evaluator.result, self.boxes))
        self.before = np.abs(self.residuals(self.own))
        with_own = np.abs(self.own - golden) <= room + ulp(golden, dtype) + step
        self.is_faithful = bool(np.mean(with_own | ~np.isfinite(golden)) > _NEARLY_ALL)  # A custom gradient may differ.

    def _stored(self, values: Array) -> Array:
        """Converts values to the output's dtype. Wide floats keep their digits, so that a small change shows."""
        dtype = self.failure.subject.dtype
        if dtype.is_float and dtype.bits > 8:
            return np.where(np.abs(values) > (dtype.max + dtype.beyond) / 2, values * np.inf, values)
        return np.asarray(convert(values, dtype), float)

    def values(self, edit: Edit) -> Array | None:
        """Gives the edited formula's values, or None if the edit does not suit the formula."""
        self.failure.crew.checkpoint()
        with unless_unsuited():
            return self._stored(self.evaluator.values_after(edit, self.boxes))
        return None

    def residuals(self, values: Array) -> Array:
        """Gives the dump's distance from some values, in deviations."""
        residuals = (self.actual - values) / self.deviation
        if np.isfinite(residuals).all():
            return residuals.clip(-1e100, 1e100)
        is_same = (self.actual == values) | (np.isnan(self.actual) & np.isnan(values))
        is_open = (self.deviation == np.inf) & np.isfinite(self.actual)
        return np.where(np.isfinite(residuals), residuals, _UNMATCHED * ~(is_same | is_open)).clip(-1e100, 1e100)

    @cached_property
    def may_be_partial(self) -> bool:
        """Says whether the errors are gross and lie in one region, as with a bug in one tile."""
        wrong = self.before[self.is_wrong]
        return bool(self.failure.region and wrong.size >= _FEWEST_WRONG and np.median(wrong) > _GROSS)

    @cached_property
    def is_slight(self) -> bool:
        """Says whether the errors are small enough for lost precision to be their cause."""
        return bool(np.median(np.abs(finite(self.actual - self.own))) <= _SLIGHT * np.median(np.abs(finite(self.own))))

    @cached_property
    def weights(self) -> Array:
        """Gives the weights for least squares. Where a bug may be partial, only the wrong elements are fitted."""
        is_used = np.isfinite(self.actual - self.own) & (self.is_wrong | (not self.may_be_partial))
        least = np.median(self.deviation[is_used]) / 4 if is_used.any() else 0
        return is_used / np.maximum(self.deviation, least)

    def weighted(self, differences: Array) -> Array:
        return finite(differences * self.weights)

    def misfit(self, values: Array, fitted: int = 0, is_partial: bool = False) -> Misfit:
        """Scores an edit's values. `fitted` counts the numbers in it that were read off the dump."""
        after = np.abs(self.residuals(values))
        after = np.where(np.isfinite(values) | (after == 0), after, _UNMATCHED + self.before)
        after = np.where(self.is_wrong, after, self.before) if is_partial else after
        losses = _losses(after)
        gains = _losses(self.before) - losses
        gain = gains.sum() - np.sort(gains)[gains.size - min(2 * fitted, gains.size) :].sum() if fitted else gains.sum()
        left = float(losses.sum() / (_losses(self.before).sum() or math.nan)) / _LEFT_OF_ALL
        if self.is_wrong.sum() >= _FEWEST_WRONG or (self.is_wrong.any() and self.before.max() > _GROSS):
            of_wrong = float(np.median(after[self.is_wrong] / self.before[self.is_wrong].clip(1))) / _LEFT_OF_WRONG
            left = min(left, of_wrong)
        return Misfit(float(losses.sum()), float(gain), left, is_partial)
