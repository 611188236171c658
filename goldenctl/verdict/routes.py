"""The verdict on one dump. A derived verdict has two steps: the formula as written, and then another route."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK
from goldenctl.tensors.npy import Contents
from goldenctl.verdict.judge import Judged, arrange, judge_against, subject_of
from goldenctl.verdict.standards.published import USUAL_LEVEL
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

_GLANCE = 4096  # elements


def _fails_at_a_glance(dump: Contents, target: Target, choice: Choice) -> bool:
    """Says whether the first elements of a large dump fail. That saves a scan if the other route passes it."""
    if target.spec.size <= BLOCK or not target.verdict.other or not (actual := arrange(dump, target)):
        return False
    criterion = choice.criterion(subject_of(dump, target))
    mismatches, _ = target.against(target.without_ignored(actual)).glance(criterion, _GLANCE)
    return mismatches > max(criterion.forgiven, _GLANCE // 256)


def _by_routes(dump: Contents, target: Target, choice: Choice, crew: Crew, stack: ExitStack) -> Judged:
    if choice.standard != "auto" or target.verdict.route is None:
        return judge_against(dump, target, choice, crew)
    written = None if _fails_at_a_glance(dump, target, choice) else judge_against(dump, target, choice, crew)
    if written and (written.result.status != "fail" or written.actual is None):
        return written
    from goldenctl.verdict.second_chance import SecondChance  # A dump that passes as written loads none of this.

    return SecondChance(dump, target, choice, crew, stack, written).judge()


def judge_output(
    dump: Contents,
    target: Target,
    choice: Choice | None,
    crew: Crew,
    stack: ExitStack,
    figures: bool = False,
    baseline: Callable[[], Contents] | None = None,
) -> Judged:
    """Judges a dump by the chosen standard, or else by its case's. What is derived on the way lives as long as `stack`.

    `figures` asks for the figures of acceptance under any standard. `baseline` reads the one for a cross-check.
    """
    choice = choice.over(target.check) if choice else target.check or Choice()
    with np.errstate(all="ignore"):
        judged = _by_routes(dump, target, choice, crew, stack)
        is_wanted = figures or judged.criterion.judges_figures or choice.standard == "mere"
        # Indices that ties leave open have no one value to be measured against.
        if not (is_wanted and judged.tally) or judged.subject.basis == "ranks":
            return judged
        from goldenctl.verdict.acceptance import Acceptance  # The default check loads none of this.

        by_auto = partial(_by_routes, dump, target, Choice().over(target.check), crew, stack)
        acceptance = Acceptance(judged, by_auto, crew)
        if judged.criterion.standard == "cross-check":
            return acceptance.by_cross_check(baseline, choice.settings.get("level", USUAL_LEVEL))
        if judged.criterion.standard == "cosine":
            return acceptance.by_cosine()
        return acceptance.beside_mere() if judged.criterion.standard == "mere" else acceptance.with_figures()
