"""The verdict on one dump. A derived verdict has two steps: the formula as written, and then another route."""

from contextlib import ExitStack

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK
from goldenctl.tensors.npy import Contents
from goldenctl.verdict.judge import Judged, arrange, judge_against, subject_of
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

_GLANCE = 4096  # elements


def _fails_at_a_glance(dump: Contents, target: Target, choice: Choice) -> bool:
    """Says whether the first elements of a large dump fail. That saves a scan if the other route passes it."""
    if target.spec.size <= BLOCK or not target.verdict.other or not (actual := arrange(dump, target)):
        return False
    criterion = choice.criterion(subject_of(dump, target))
    glance = target.against(target.without_ignored(actual)).glance(criterion, _GLANCE)
    return glance.mismatches > max(criterion.forgiven, _GLANCE // 256)


def judge_output(dump: Contents, target: Target, choice: Choice | None, crew: Crew, stack: ExitStack) -> Judged:
    """Judges a dump by the chosen standard, or else by its case's. What is derived on the way lives as long as `stack`."""
    choice = choice.over(target.check) if choice else target.check or Choice()
    with np.errstate(all="ignore"):
        if choice.standard != "auto" or target.verdict.route is None:
            return judge_against(dump, target, choice, crew)
        written = None if _fails_at_a_glance(dump, target, choice) else judge_against(dump, target, choice, crew)
        if written and (written.result.status != "fail" or written.actual is None):
            return written
        from goldenctl.verdict.second_chance import SecondChance  # A dump that passes as written loads none of this.

        return SecondChance(dump, target, choice, crew, stack, written).judge()
