"""Searches for one edit of the formula that gives the dump.

Each edit is first tried on one small box of wrong elements, with values alone. The few that fit are ranked on a wider
sample. The best is stated only if the dump then passes the verdict that is derived for the edited formula.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from goldenctl.diagnose import fitting
from goldenctl.diagnose.evidence import Mismatches
from goldenctl.diagnose.misfit import Misfit, Sampled
from goldenctl.diagnose.operator_parameters import other_settings
from goldenctl.diagnose.rederived import follows_edit
from goldenctl.edits.edit import Edit, FittedConstant, FittedRange, Hypothesis, Odds
from goldenctl.edits.evaluator import Evaluator, OverBudget, TooLarge, unless_unsuited, work_for
from goldenctl.edits.outline import Family, Outline, Site
from goldenctl.graph.node import Node
from goldenctl.model.formula import Formula

BUDGET = 5 << 30  # passes over one element, for the first output of a case that is searched
_FOR_BOTH_PASSES = 0.7  # of the budget
_KEPT_FOR_RANKING = 0.1  # of the budget
_FOR_SETTINGS = 0.2  # as much again as this share of the budget
_LARGEST_SHARE = 1 / 8  # of the budget. A formula that takes more for one box is not searched.
_COSTLY = 1 << 24  # A box that costs less is not worth choosing with care.
_BOXES = ((2048, None), (1024, 256), (512, 512), (32, None))  # elements, and the least length of a row
_SHORTLIST, _MOST_DERIVED = 12, 3
_NATS_PER_ODDS = 6.0
_TIED = 0.03, 4.0  # Two losses are alike within this share and these nats.
_DECISIVE = 0.1  # An edit that leaves this little of what it may leave ends the search.
_LEFT_BY_A_FACTOR = 0.5  # A free factor takes something off most errors, so it must leave less.
_SURE = 3.0  # nats beyond what so many tries could gain by chance


@dataclass(frozen=True)
class Candidate:
    """An edit that fits a sample of the dump."""

    edit: Edit
    misfit: Misfit

    @property
    def score(self) -> float:
        return self.misfit.loss + _NATS_PER_ODDS * (self.edit.odds + self.misfit.is_partial) + self.edit.fitted

    @property
    def tie(self) -> float:
        """Gives the largest loss that counts as equal to this one's."""
        return self.misfit.loss * (1 + _TIED[0]) + _TIED[1]


@dataclass(frozen=True)
class Cause:
    """An edit that a derived verdict has confirmed."""

    edit: Edit
    is_partial: bool  # whether only the wrong elements follow it
    rivals: list[Edit]  # others that give the same dump


class Search:
    """One search, over the edits of the graph of `root`."""

    def __init__(self, failure: Mismatches, formula: Formula, root: Node, budget: float) -> None:
        self._failure, self._formula = failure, formula
        self.evaluator = Evaluator(root, budget)
        self.tried, self.is_cut_short = 0, False
        self._candidates: list[Candidate] = []
        self._refuted: set[Edit] = set()

    def _work(self, size: tuple[int, int | None]) -> float:
        return work_for(self.evaluator.result, self._failure.box_around(self._failure.middle_example, *size))

    @cached_property
    def _size(self) -> tuple[int, int | None]:
        """Chooses the largest kind of box that costs little more than the smallest does."""
        costs = [self._work(size) for size in _BOXES]
        if costs[-1] > BUDGET * _LARGEST_SHARE:
            raise OverBudget
        return next(size for size, cost in zip(_BOXES, costs, strict=True) if cost <= max(1.1 * costs[-1], _COSTLY))

    def _sampled(self, places: Iterable[int]) -> Sampled:
        boxes = [self._failure.box_around(int(place), *self._size) for place in places]
        distinct = [box for turn, box in enumerate(boxes) if box not in boxes[:turn]]
        return Sampled(self._failure, self.evaluator, distinct)

    @cached_property
    def _glance(self) -> Sampled:
        """Samples one box. If that is costly it has the first wrong rows, which a causal mask makes cheap."""
        is_costly = self._work(self._size) > _COSTLY
        return self._sampled([self._failure.clues[0] if is_costly else self._failure.middle_example])

    @cached_property
    def _wide(self) -> Sampled:
        """Samples wrong elements from both ends, and places that may well be right."""
        failure = self._failure
        return self._sampled([failure.middle_example, *failure.clues[[0, -1]], 0, failure.survey.size - 1])

    def _edits(self, hypothesis: Hypothesis, outline: Outline) -> Iterable[Edit]:
        if isinstance(hypothesis, FittedConstant):
            return fitting.fit_constant(hypothesis, self._glance)
        if isinstance(hypothesis, FittedRange):
            return fitting.fit_range(hypothesis, self._glance, outline)
        return [hypothesis]

    def _fits(self, edit: Edit, sampled: Sampled) -> Iterator[Candidate]:
        if (values := sampled.values(edit)) is None:
            return
        found = Candidate(edit, sampled.misfit(values, edit.fitted))
        if sampled.may_be_partial:
            partial = Candidate(edit, sampled.misfit(values, edit.fitted, is_partial=True))
            found = found if found.misfit.loss <= partial.tie + _NATS_PER_ODDS else partial
        if found.misfit.left <= (_LEFT_BY_A_FACTOR if edit.odds is Odds.VAGUE else 1) and found.misfit.gain > 0:
            yield found

    def _try(self, families: Sequence[Family], sites: Sequence[Site]) -> None:
        for family in families:
            for site in sites:
                with unless_unsuited():
                    for edit in (edit for each in family(site) for edit in self._edits(each, site.outline)):
                        self.tried += 1
                        self._candidates += self._fits(edit, self._glance)

    def _ranked(self) -> list[Candidate]:
        near = sorted(self._candidates, key=lambda each: each.score)
        shortlist = list(dict.fromkeys(each.edit for each in near if each.edit not in self._refuted))[:_SHORTLIST]
        # Among many tries, one fits a few elements by chance. That it leaves the others alone counts for it.
        by_chance = math.log(max(self.tried, 1)) + _SURE - math.log(self._glance.actual.size)
        found = (each for edit in shortlist for each in self._fits(edit, self._wide) if each.misfit.gain > by_chance)
        return sorted(found, key=lambda each: each.score)

    def _confirmed(self, must_be_decisive: bool, must_be_usual: bool) -> Cause | None:
        """Gives the best candidate whose derived verdict the dump passes."""
        ranked = self._ranked()
        for best in ranked:
            is_usual = best.edit.odds is Odds.USUAL and not best.misfit.is_partial
            is_decisive = is_usual and best.misfit.left <= _DECISIVE
            if (must_be_usual and not is_usual) or (must_be_decisive and not is_decisive):
                return None
            if len(self._refuted) >= _MOST_DERIVED or best.misfit.loss > ranked[0].tie + 3 * _NATS_PER_ODDS:
                return None
            if follows_edit(self._failure, self._formula, best.edit, best.misfit.is_partial):
                others = (each for each in ranked if each.edit is not best.edit and each.edit not in self._refuted)
                rivals = dict.fromkeys(each.edit for each in others if each.misfit.loss <= best.tie)
                return Cause(best.edit, best.misfit.is_partial, list(rivals))
            self._refuted.add(best.edit)
        return None

    def run(self, rounds: Sequence[Sequence[Family]], must_be_usual: bool = False) -> Cause | None:
        with unless_unsuited():  # An edit that suits a small box may still have no verdict.
            try:
                return self._in_rounds(rounds, must_be_usual)
            except (OverBudget, TooLarge):
                self.is_cut_short = True
        return None

    def _in_rounds(self, rounds: Sequence[Sequence[Family]], must_be_usual: bool) -> Cause | None:
        """Tries each round on whole sites, and then on their parts."""
        if not self._glance.is_faithful:
            return None
        outline = Outline(self._formula, self.evaluator, self._failure.target.parameters, self._glance.is_slight)
        sites = outline.sites[::-1]  # Edits of late steps are the cheapest to try.
        parts = [part for site in sites for part in site.parts()]
        for some, families in itertools.product(filter(None, (sites, parts)), rounds):
            self._within_budget(families, some)
            is_last = self.is_cut_short or families is rounds[-1]
            if (cause := self._confirmed(not is_last, must_be_usual)) or self.is_cut_short:
                return cause
        return None

    def _within_budget(self, families: Sequence[Family], sites: Sequence[Site]) -> None:
        kept = BUDGET * _KEPT_FOR_RANKING
        self.evaluator.budget -= kept
        try:
            self._try(families, sites)
        except OverBudget:
            self.is_cut_short = True
        self.evaluator.budget = max(self.evaluator.budget, 0) + kept


def search(
    failure: Mismatches, formula: Formula, rounds: Sequence[Sequence[Family]], must_be_usual: bool
) -> tuple[Cause | None, bool]:
    """Gives the cause, and whether the budget ran out. For a gradient, a bug that both passes share is sought first."""
    name, budget, is_cut_short = failure.target.spec.name, BUDGET * failure.share_of_budget, False
    if name in formula.forward:
        with unless_unsuited():  # A step may have no pullback.
            shared = Search(failure, formula, formula.forward[name], budget * _FOR_BOTH_PASSES)
            if cause := shared.run(rounds, must_be_usual):
                return cause, False
            budget, is_cut_short = budget * (1 - _FOR_BOTH_PASSES) + shared.evaluator.budget, shared.is_cut_short
    own = Search(failure, formula, formula.tensor(name), budget)
    return own.run(rounds, must_be_usual), is_cut_short or own.is_cut_short


def search_settings(failure: Mismatches, formula: Formula) -> Cause | None:
    """Seeks another value of one parameter of a built-in operator that gives the whole dump."""
    name = failure.target.spec.name
    if not formula.builtin or name not in formula.results:
        return None

    def family(site: Site) -> Iterable[Edit]:
        return other_settings(formula, failure.target.parameters) if site.outline.is_first("settings") else ()

    budget = BUDGET * (_KEPT_FOR_RANKING + _FOR_SETTINGS * failure.share_of_budget)
    cause = Search(failure, formula, formula.results[name], budget).run([[family]])
    return None if cause is None or cause.is_partial else cause
