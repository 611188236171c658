"""How well an edited formula fits the dump, on a sample of its elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, ulp
from goldenctl.edits.edit import UNSUITED, Edit
from goldenctl.edits.sampled_values import STEP, SampledValues
from goldenctl.graph.node import Node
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
    """In nats, under Cauchy's distribution, so that no single element outweighs the rest."""
    return np.log1p(np.square(residuals)) / 2


@dataclass(frozen=True)
class Misfit:
    loss: float
    gain: float  # over the formula as it is, without the elements that fitted numbers could account for
    left: float  # the errors that remain, as a share of those that an explanation may leave
    is_partial: bool  # whether it takes the right elements to follow the formula as it is


@dataclass
class Sampled:
    """The dump on some boxes, with each element's deviation."""

    failure: Mismatches
    probe: SampledValues
    nodes: Sequence[Node]  # the formula, ending in the failed output
    result: Node  # that output, with any gradient spelt out
    boxes: Sequence[Box]

    def __post_init__(self) -> None:
        failure, dtype = self.failure, self.failure.subject.dtype
        parts = [(failure.read(failure.actual, box), *failure.expected(failure.reference, box)) for box in self.boxes]
        self.actual, golden, room = (
            np.concatenate([x.ravel() for x in each], dtype=float) for each in zip(*parts, strict=True)
        )
        step = np.nan_to_num(ulp(self.actual, dtype), posinf=0) if dtype.is_float else 0
        self.deviation = (
            np.nan_to_num(room, nan=np.inf, posinf=np.inf) / DEVIATIONS + (step if dtype.is_float else _HALF_A_UNIT) / 2
        )
        self.is_wrong = (self.residuals(golden) != 0) & ~(np.abs(self.actual - golden) <= room)
        self.own = self._stored(self.probe.values(self.result, self.boxes))
        self.before = np.abs(self.residuals(self.own))
        with_own = np.abs(self.own - golden) <= room + ulp(golden, dtype) + step
        self.is_faithful = bool(np.mean(with_own | ~np.isfinite(golden)) > _NEARLY_ALL)  # A custom gradient may differ.

    def _stored(self, values: Array) -> Array:
        """Wide floats keep their digits, so that a small change shows."""
        dtype = self.failure.subject.dtype
        if dtype.is_float and dtype.bits > 8:
            return np.where(np.abs(values) > (dtype.max + dtype.beyond) / 2, values * np.inf, values)
        return np.asarray(convert(values, dtype), float)

    def values(self, edit: Edit) -> Array | None:
        """None if the edit does not suit the formula."""
        self.failure.crew.checkpoint()
        self.probe.spend(STEP * (4 + len(self.nodes) / (20 if self.result is self.nodes[-1] else 0.5)))
        result = self.nodes[-1]
        try:
            edited = edit.applied(self.nodes).get(result, result)
            return self._stored(self.probe.values(edited, self.boxes)) if edited.shape == result.shape else None
        except UNSUITED:
            return None

    def residuals(self, values: Array) -> Array:
        residuals = (self.actual - values) / self.deviation
        if np.isfinite(residuals).all():
            return residuals.clip(-1e100, 1e100)
        is_same = (self.actual == values) | (np.isnan(self.actual) & np.isnan(values))
        is_open = (self.deviation == np.inf) & np.isfinite(self.actual)
        return np.where(np.isfinite(residuals), residuals, _UNMATCHED * ~(is_same | is_open)).clip(-1e100, 1e100)

    @cached_property
    def may_be_partial(self) -> bool:
        """A bug of one tile leaves the others right. Gross errors in one region are the sign of that."""
        wrong = self.before[self.is_wrong]
        return bool(self.failure.region and wrong.size >= _FEWEST_WRONG and np.median(wrong) > _GROSS)

    @cached_property
    def is_slight(self) -> bool:
        """Whether lost precision could be the cause."""
        return bool(np.median(np.abs(finite(self.actual - self.own))) <= _SLIGHT * np.median(np.abs(finite(self.own))))

    @cached_property
    def weights(self) -> Array:
        """For least squares. Where a bug may be partial, only the wrong elements are fitted."""
        is_used = np.isfinite(self.actual - self.own) & (self.is_wrong | (not self.may_be_partial))
        least = np.median(self.deviation[is_used]) / 4 if is_used.any() else 0
        return is_used / np.maximum(self.deviation, least)

    def weighted(self, differences: Array) -> Array:
        return np.nan_to_num(differences * self.weights, posinf=0, neginf=0)

    def misfit(self, values: Array, fitted: int = 0, is_partial: bool = False) -> Misfit:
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
