"""Tells a slightly wrong formula from 16-bit steps, which may err as much.

The errors of roundings follow no simple law. So if one edit of the formula removes nearly all of a dump's errors,
under the arithmetic as written, then they are not roundings. An edit gives a direction, and any multiple of it counts.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from goldenctl.edits import ROUNDINGS, SLIGHT
from goldenctl.edits.edit import Edit, FittedConstant, FittedRange
from goldenctl.edits.evaluator import Evaluator, OverBudget, unless_unsuited
from goldenctl.edits.formats import BIASES, MODE_WORDS
from goldenctl.edits.least_squares import fit_multiple
from goldenctl.edits.outline import Family, Outline
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.final_rounding import without_final_cast
from goldenctl.model.formula import Formula
from goldenctl.model.rules.estimate import DEVIATIONS, finite
from goldenctl.model.rules.traits import JUMPS
from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import Box, box_around
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.rounding import Mode, spacing
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import View
from goldenctl.verdict.target import Target, values_in

_BUDGET, _BUDGET_PER_ELEMENT = 1 << 26, 16  # passes over one element: a tenth of a second, and about one scan
_BOX, _SPOTS, _SPOT = 1024, 12, 256  # elements that each edit is tried on; and the boxes that confirm it
_LEFT = 0.2  # of the loss. An edit that leaves no more has removed nearly all of the error.
_FEWEST_MISSES = 6  # Among a few hundred edits, one fits fewer elements by chance.
_FEWEST_ERRORS = 48  # Of fewer independent errors, such as those of a few rows' scales, a fit may explain any.
_NUDGE = 1 + 2.0**-4  # of a constant, to find its direction
_REFITS = 3
_MOST_CONSTANTS = 3  # rounded constants that may scale a result: a scale, a count and a change of base
_EQUALLY_GOOD = 0.02  # of the loss that an edit removes. Roundings that leave only this much more explain it too.


@dataclass
class _Sample:
    """The dump on some boxes, with the deviations as written."""

    target: Target
    dump: View
    evaluator: Evaluator
    boxes: Sequence[Box]

    def __post_init__(self) -> None:
        dtype, table = self.target.spec.dtype, self.target.table
        self.actual = values_in(self.dump, self.boxes)
        self.half_step = spacing(self.actual, dtype) / 2
        self.reach = np.zeros(self.actual.shape)
        if table:
            self.reach += allowance.reach_of(np.concatenate([table.read(box).ravel() for box in self.boxes]), dtype)
        self.own = self.evaluator.values(self.evaluator.result, self.boxes).astype(float)
        self.is_used = np.isfinite(self.actual - self.own + self.reach)
        self.deviation = self.reach / (self.target.verdict.deviations or DEVIATIONS) + math.ulp(0)
        self.before = self.loss(self.own)

    def values(self, edit: Edit) -> Array:
        return self.evaluator.values_after(edit, self.boxes).astype(float)

    def loss(self, values: Array) -> float:
        """Counts the elements that these values miss. One that lies within its allowance counts by its square."""
        beyond = np.maximum(np.abs(self.actual - values) - self.half_step, 0)
        return float(np.square(np.fmin(beyond / self.deviation / DEVIATIONS, 1))[self.is_used].sum())

    def best_multiple(self, values: Array) -> float:
        """Gives the multiple of the change to `values` that fits best: by least squares, or by most elements met."""
        is_moved = self.is_used & np.isfinite(values) & (values != self.own)
        change, error = (values - self.own)[is_moved], (self.actual - self.own)[is_moved]
        if not change.size:
            return 1.0
        noise = np.sqrt(np.square(self.half_step) / 3 + np.square(self.deviation))[is_moved]
        centres, widths = error / change, (self.half_step + self.deviation)[is_moved] / np.abs(change)
        starts, stops = np.sort(centres - widths), np.sort(centres + widths)
        ended = stops.searchsorted(starts)
        best = int((np.arange(starts.size) - ended).argmax())
        multiples = (1.0, fit_multiple(error / noise, change / noise)[0], (starts[best] + stops[ended[best]]) / 2)
        return min(multiples, key=lambda multiple: self.loss(self.moved(values, multiple)))

    def moved(self, values: Array, multiple: float) -> Array:
        """Gives the formula's own values plus a multiple of their change to `values`."""
        return self.own + multiple * (values - self.own)

    def biased(self, mode: Mode) -> Array:
        """Gives the values that round to nearest as the formula's own do in another mode."""
        return self.own + BIASES[mode](self.own) * self.half_step

    def is_explained_by(self, values: Array) -> bool:
        return self.before >= _FEWEST_MISSES and self.loss(values) <= _LEFT * self.before


class _Refutation:
    """The search for one edit that removes nearly all of a dump's errors."""

    def __init__(self, formula: Formula, target: Target, dump: View, place: int, may_fit: bool, crew: Crew) -> None:
        spec, self._crew = target.spec, crew
        self._budget = _BUDGET + _BUDGET_PER_ELEMENT * spec.size
        self._evaluator = Evaluator(without_final_cast(formula.tensor(spec.name), spec.dtype), self._budget)
        self._sample = partial(_Sample, target, dump, self._evaluator)
        self._near = self._sample([box_around(spec.shape, place, _BOX)])
        places = [place, *np.linspace(0, spec.size - 1, _SPOTS if spec.size > _BOX else 0).astype(int).tolist()]
        self._spread = [box_around(spec.shape, at, _BOX if at == place else _SPOT) for at in dict.fromkeys(places)]
        self._may_fit, self._has_jumps = may_fit, any(node.op in JUMPS for node in self._evaluator.nodes)
        self._outline = Outline(formula, self._evaluator, target.parameters, is_slight=True)

    def _fitted(self, hypothesis: Edit | FittedConstant) -> Iterator[tuple[Edit, float]]:
        """Yields the hypothesis's edits that explain the first box, each with the multiple of it that does."""
        near = self._near
        if isinstance(hypothesis, Edit):
            edit, values = hypothesis, near.values(hypothesis)
            multiple = near.best_multiple(values) if self._may_fit else 1
            if near.is_explained_by(near.moved(values, multiple)):
                yield edit, multiple
            return
        if self._has_jumps or not self._may_fit:  # Through a jump, no direction leads to the right constant.
            yield from (each for guess in hypothesis.guesses for each in self._fitted(hypothesis.at(guess)))
        if not self._may_fit:
            return
        value, least = hypothesis.own * _NUDGE or _NUDGE - 1, near.before
        for _ in range(_REFITS):
            edit = hypothesis.at(value)
            multiple = near.best_multiple(values := near.values(edit))
            if near.is_explained_by(fitted := near.moved(values, multiple)):
                yield edit, multiple
            if not near.loss(fitted) < least * (1 - _LEFT):
                return
            least, value = near.loss(fitted), hypothesis.own + multiple * (value - hypothesis.own)

    def _proposed(self, families: Sequence[Family]) -> Iterator[Edit | FittedConstant]:
        for family in families:
            for site in reversed(self._outline.sites):
                self._crew.checkpoint()
                with unless_unsuited():
                    yield from [each for each in family(site) if not isinstance(each, FittedRange)]

    def _is_also_rounding(self, spread: _Sample, after: float) -> bool:
        """Says whether a rounding explains the errors as well, as that of a constant does a small factor."""
        enough = after + _EQUALLY_GOOD * (spread.before - after)
        for edit in self._proposed(ROUNDINGS):
            with unless_unsuited():
                if not isinstance(edit, Edit) or self._near.loss(self._near.values(edit)) >= self._near.before:
                    continue
                if spread.loss(spread.values(edit)) <= enough:
                    return True
        return False

    def run(self) -> Edit | None:
        near = self._near
        if self._outline.result.dtype.is_float and near.target.spec.dtype.is_float:
            for mode in BIASES:
                if near.is_explained_by(near.biased(mode)):
                    self._evaluator.budget = math.inf
                    spread = self._sample(self._spread)
                    values = spread.biased(mode)
                    if spread.is_explained_by(values) and not self._is_also_rounding(spread, spread.loss(values)):
                        return Edit({}, f"the result is rounded {MODE_WORDS[mode]}", self._outline.result.place)
        for hypothesis in self._proposed(SLIGHT):
            with unless_unsuited():
                for edit, multiple in self._fitted(hypothesis):
                    left, self._evaluator.budget = self._evaluator.budget, math.inf  # A suspect is checked in full.
                    spread = self._sample(self._spread)
                    values = spread.values(edit)
                    values = spread.moved(values, spread.best_multiple(values) if self._may_fit else multiple)
                    if spread.is_explained_by(values):
                        return None if self._is_also_rounding(spread, spread.loss(values)) else edit
                    self._evaluator.budget = left - self._budget / 4
        return None


def wrong_factor(formula: Formula, target: Target, dump: View) -> float | None:
    """Gives the factor that is nearly all of a dump's error, if no rounded constant gives it."""
    spec, boxes = target.spec, sample_of(target.golden)
    golden = values_in(target.golden, boxes)
    noise = target.room(boxes, golden) + spacing(golden, spec.dtype)
    slope, left = fit_multiple(finite((values_in(dump, boxes) - golden) / noise), finite(golden / noise))
    least = _MOST_CONSTANTS * formula.arithmetic(OTHER_ROUTE).steps.roundoff
    # N independent errors point so nearly in one given direction with about these odds.
    by_chance = left ** ((max(target.verdict.independent, 1) - 1) / 2)
    is_no_chance = by_chance <= math.erfc(DEVIATIONS / math.sqrt(2))  # the odds of an element's own false alarm
    return 1 + slope if abs(slope) > least and left <= _LEFT and is_no_chance else None


def wrong_step(formula: Formula, written: Target, other: Target, dump: View, place: int, crew: Crew) -> Edit | None:
    """Finds the edit that the dump's errors follow, if one does. It looks around a flat place that fails as written."""
    may_fit = other.verdict.independent >= _FEWEST_ERRORS
    with suppress(OverBudget), unless_unsuited():
        return _Refutation(formula, written, dump, place, may_fit, crew).run()
    return None
