"""The second step of a derived verdict, for a dump that fails the formula as written.

A right kernel may do steps in 16 bits, fold a scale into an operand, use an identity, or take the other side of a
near tie. The chance is refused where its allowance would say too little, or the errors are not roundings.
"""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import BLOCK, box_around
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import Recoded
from goldenctl.verdict.judge import Judged, judge_against
from goldenctl.verdict.lost_parts import typical_size_of
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target, codes_in, values_in

_MOST_BLIND = 0.5  # Beyond this share of the squares that need the other route, it says nothing of most of them.
_NEARLY_ALL = 0.9  # A kernel with 16-bit steps would need the other route in well-conditioned elements too.
_INTACT = 1 / 16  # of its size. A result that errs less has not been destroyed, however wide its allowance is.
# An error that is typically this many allowances stays within one with odds of a fifth, so hardly ever in seven of eight.
_FAR_BEYOND, _RARE = 4, 1 / 8
_FEW_STEPS = 2  # A coarse format's own steps are no blindness.
_DESTROYED = "it errs only where a 16-bit step would destroy the result, and must not use one there"
_TOO_WIDE = "A kernel with 16-bit steps may err this much here, but so may one that writes zeros"


def with_floor(target: Target) -> Target:
    """Raises a target's allowances to their median, if a kernel may reach the output through an identity."""
    if not (target.verdict.has_floor and target.table):
        return target
    words = codes_in(target.table, sample_of(target.golden))
    judged = np.sort(words[~allowance.is_unjudged(words, target.spec.dtype)] & ~allowance.FURTHER_STEPS)
    floor = int(judged[judged.size // 2]) if judged.size else 0
    least = np.uint16(floor) | allowance.FURTHER_STEPS
    table = Recoded(target.table, allowance.WORD, lambda words: np.where(words < floor, least, words))
    return replace(target, table=table, verdict=replace(target.verdict, route=OTHER_ROUTE))


@dataclass(frozen=True)
class _Errors:
    """Some elements of a dump that is within the other route's allowance."""

    errors: Array
    sizes: Array  # of their goldens, but no less than the typical size
    steps: Array  # of the output's format, at those sizes
    written: Array  # the allowance as written
    other: Array

    def _are_large(self, chosen: Array) -> bool:
        least = np.maximum(_INTACT * self.sizes, _FEW_STEPS * self.steps)
        return bool(np.linalg.norm(self.errors[chosen]) > np.linalg.norm(least[chosen]))

    def blind_shares(self) -> tuple[float, float]:
        """Gives the share of the elements that need the other route where it would pass zeros: by count, and by square."""
        needs_it = self.errors > self.written
        is_counted = needs_it | ~needs_it.any()
        is_blind = is_counted & (self.other > np.maximum(self.sizes, _FEW_STEPS * self.steps))
        if not (self._are_large(is_blind) and self.sizes.any()):
            return 0, 0
        squares = np.square(self.sizes)
        return float(is_blind.sum() / is_counted.sum()), float(squares[is_blind].sum() / squares[is_counted].sum())

    def are_isolated(self) -> bool:
        """Says whether a few elements have large errors, while nearly all that 16-bit steps would move as far have none."""
        needs_it = self.errors > self.written
        if not self._are_large(needs_it):
            return False
        error = np.median(self.errors[needs_it])
        is_as_sensitive = (self.other >= error) & (self.written <= error / _FAR_BEYOND)
        return bool((needs_it & is_as_sensitive).any() and needs_it[is_as_sensitive].mean() < _RARE)


@dataclass
class SecondChance:
    """Judges one dump that fails as written, by the other route and by other choices."""

    dump: Contents
    target: Target  # as written
    choice: Choice
    crew: Crew
    stack: ExitStack
    _written: Judged | None  # None while only a glance has shown that the dump fails

    def _against(self, target: Target) -> Judged:
        verdict = replace(target.verdict, residue=self.target.verdict.residue)
        target = replace(target, verdict=verdict, parameters=self.target.parameters)
        return judge_against(self.dump, target, self.choice, self.crew)

    def _failure(self, note: str = "") -> Judged:
        """Gives the dump's failure as written, perhaps with a note on why the other route was refused."""
        self._written = self._written or self._against(self.target)
        if note:
            self._written.result.notes.append(note)
        return self._written

    def judge(self) -> Judged:
        narrow = self.target.other(self.crew)
        other = with_floor(narrow or self.target)
        second = None if other is self.target else self._against(other)
        is_refused = False
        if second and second.result.status != "fail":
            second = self._unless_refused(second, has_roundings=narrow is not None)
            is_refused = second.result.status == "fail"
            if second.result.status == "pass":
                return second
        # What the other route has refused is not offered again with other choices.
        routes = [self.target, other] if second and not is_refused else [self.target]
        if chosen := self._by_other_choices(routes, last=other):
            return chosen
        if second and (narrow or second.result.status == "error"):
            return second
        # An edit that explains the failure may bring in steps that a kernel does in 16 bits.
        own = self.target.formula
        lenient = replace(self.target, formula=lambda: (formula := own()) and replace(formula, route=OTHER_ROUTE))
        return replace(self._failure(), target=lenient)

    def _by_other_choices(self, routes: list[Target], last: Target) -> Judged | None:
        """Gives the first pass with other sides of near ties, or else what the last route makes of them."""
        for route in (each for each in routes if each.verdict.has_choices):
            from goldenctl.verdict.other_choices import by_other_choices  # Few formulas have any.

            chosen = by_other_choices(route, route is last, self._against, self.crew, self.stack)
            if chosen and (chosen.result.status == "pass" or route is last):
                return chosen
        return None

    def _unless_refused(self, second: Judged, has_roundings: bool) -> Judged:
        """Keeps a pass by the other route, unless its allowance says too little or the errors are no roundings."""
        assert second.actual
        if self.target.verdict.basis == "ranks":
            from goldenctl.verdict.other_choices import unless_mostly_other

            return unless_mostly_other(second, self.target, lambda: False)
        errors = self._errors(second)
        blind_count, blind_squares = errors.blind_shares()
        is_blind = second.result.status == "error" or blind_squares > _MOST_BLIND
        if is_blind and blind_count > _NEARLY_ALL:
            return self._failure(_DESTROYED)
        if errors.are_isolated():
            return self._failure("16-bit steps could err this much, but would do so in many more elements")
        if has_roundings and (formula := self.target.formula()):
            from goldenctl.verdict.refutation import wrong_factor, wrong_step  # A floor needs no formula.

            if factor := wrong_factor(formula, second.target, second.actual):
                return self._failure(f"16-bit steps could err this much, but not by one factor of {factor:.4g}")
            if edit := wrong_step(formula, self.target, second.target, second.actual, self._worst(), self.crew):
                where = f" at {os.path.basename(str(edit.place.spot))}" if edit.place else ""
                return self._failure(f"16-bit steps could err this much, but these errors follow one change{where}")
        if is_blind:
            cause = f"it fails the formula as written. {_TOO_WIDE}"
            return second.as_error(cause, "If the kernel has such steps, use milder inputs")
        return second

    def _worst(self) -> int:
        """Gives the flat index of the element that fails most as written, or 0 if that is not known."""
        return max(self._written.tally.worst, 0) if self._written and self._written.tally else 0

    def _errors(self, second: Judged) -> _Errors:
        """Samples the dump around its worst element, and in its middle."""
        golden, actual = self.target.golden, second.actual
        assert actual
        boxes = [box_around(golden.shape, place, BLOCK // 4) for place in (self._worst(), golden.size // 2)]
        boxes = boxes[:1] if boxes[0] == boxes[1] else boxes
        values = values_in(golden, boxes)
        sizes = np.maximum(np.abs(values), typical_size_of(golden))
        written, other = (each.room(boxes, values) for each in (self.target, second.target))
        errors, steps = np.abs(values_in(actual, boxes) - values), spacing(sizes, golden.dtype)
        return _Errors(*(each[np.isfinite(values)] for each in (errors, sizes, steps, written, other)))
