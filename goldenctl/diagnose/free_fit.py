"""Fits a free change to a sample of the dump, by the method of Gauss and Newton."""

import math
from dataclasses import dataclass

import numpy as np

from goldenctl.diagnose.free_changes import FreeChange
from goldenctl.diagnose.misfit import Sampled
from goldenctl.model.rules.estimate import finite
from goldenctl.tensors.dtypes import Array

_NUDGE = 1e-4  # of a number, to find its direction
_MOST_ITERATIONS = 8
_STEPS = (1, 0.5, 0.2, 0.05)  # shares of a full step, of which the first that helps is taken
_IN_RANGE = 0.5  # The linearised map must reach this share of the errors' squares, or the fit is given up.
_PROGRESS = 0.9  # So is it when an iteration leaves more than this share.
_MOST_LEFT = 0.02  # of the errors' squares
_NOISE, _UNFOLLOWED = 1.0, 1e-3  # in squared deviations, and as a share of the errors' squares
_SURE = 30.0  # nats by which a fit must be better than chance


@dataclass(frozen=True)
class Fit:
    """The mean squares of the errors before and after a free change, in deviations."""

    before: float
    after: float

    @property
    def left(self) -> float:
        return self.after / self.before

    @property
    def is_close(self) -> bool:
        """Says whether it leaves only noise, and what a spline cannot follow."""
        return self.after < _NOISE + _UNFOLLOWED * self.before


def fitted(change: FreeChange, sampled: Sampled, independent: float = math.inf) -> Fit | None:
    """Gives the fit of a change, if it explains the errors far beyond chance.

    `independent` is how many values the change acts through, if that may be fewer than the wrong elements.
    """
    evaluator = sampled.evaluator
    result = change.applied(evaluator.nodes)
    is_used = np.isfinite(sampled.actual + sampled.own + sampled.deviation)
    independent = min(independent, int((sampled.is_wrong & is_used).sum()))
    if not independent:
        return None
    weights = 1 / np.maximum(sampled.deviation[is_used], np.median(sampled.deviation[is_used & sampled.is_wrong]))

    def errors_at(numbers: Array) -> Array:
        sampled.failure.crew.checkpoint()
        change.numbers = numbers
        return np.asarray((sampled.actual - evaluator.values(result, sampled.boxes))[is_used] * weights)

    change.prepare(lambda: evaluator.values(result, sampled.boxes))
    numbers = change.numbers
    if not 0 < 2 * numbers.size <= independent:
        return None
    errors = errors_at(numbers)
    before = after = float(errors @ errors)
    for _ in range(_MOST_ITERATIONS):
        slopes = finite(np.array([errors - errors_at(numbers + each) for each in _NUDGE * np.eye(numbers.size)]).T)
        step = np.linalg.lstsq(slopes, errors, rcond=1e-8)[0]
        if np.square(errors - slopes @ step).sum() > _IN_RANGE * after:
            break
        last = after
        for trial in (numbers + share * _NUDGE * step for share in _STEPS):
            if (left := errors_at(trial)) @ left < after:
                numbers, errors, after = trial, left, float(left @ left)
                break
        if after > _PROGRESS * last:
            break
    if not after < _MOST_LEFT * before:
        return None
    # Random errors lie so nearly within a given subspace with about these odds.
    against_chance = (independent - numbers.size) / 2 * math.log(before / max(after, _UNFOLLOWED * before))
    return Fit(before / errors.size, after / errors.size) if against_chance > _SURE else None
