"""Explains the dumps of one case together. The first wrong one gets findings, and those that follow from it do not."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from goldenctl.diagnose.causes import finding_at
from goldenctl.diagnose.explain import explain, surveyed
from goldenctl.diagnose.rederived import edited, is_affordable, passes
from goldenctl.edits.edit import Edit
from goldenctl.errors import GoldenctlError
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.verdict.derived_targets import rederived
from goldenctl.verdict.judge import Judged
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.stages import SAME_VALUES, as_dumped


def _core(formula: Formula, judged: Judged) -> Node:
    """Gives the step that computes a tensor, which later steps may read in another shape or format."""
    node = behind(formula.tensor(judged.result.name), SAME_VALUES)
    varying = [arg for arg in node.args[1:] if not arg.is_constant] if node.op == "where" else []
    return behind(varying[0], SAME_VALUES) if len(varying) == 1 and varying[0].size == node.size else node


def _from_dumps(formula: Formula, judged: Judged, wrong: Sequence[Judged]) -> tuple[Formula, list[Judged]]:
    """Gives the formula as it goes on from the wrong dumps that this tensor is made of, and those dumps."""
    own = _core(formula, judged)
    reached = set(ancestors([own])) - {own}
    cores = {core: each for each in wrong if each.actual and (core := _core(formula, each)) in reached and core.args}
    changes = {core: partial(as_dumped, each) for core, each in cores.items()}
    return edited(formula, Edit(changes)), list(cores.values())


class _Chain:
    """Explains a case's wrong tensors in the order in which the formula makes them."""

    def __init__(self, formula: Formula, right: Sequence[Judged], crew: Crew) -> None:
        self._formula, self._crew = formula, crew
        self._right = [(each.actual, each.target.spec) for each in right if each.actual]
        self._wrong: list[Judged] = []
        self._causes: dict[str, Edit] = {}

    @property
    def _share(self) -> float:
        """Gives this tensor's share of the budget. All later tensors together get as much as the first."""
        return 2.0 ** (1 - len(self._wrong))

    def _sharing_a_cause(self, judged: Judged, formula: Formula) -> str | None:
        """Gives the name of an earlier tensor whose edit explains this one too."""
        name = judged.result.name
        for other, edit in self._causes.items():
            changed = edited(formula, edit)
            if judged.actual and changed.tensor(name) is not formula.tensor(name):
                with rederived(changed, judged.target.spec, self._crew) as target:
                    if passes(judged.actual, target, self._crew):
                        return other
        return None

    def _explain_from_dumps(self, judged: Judged, onward: Formula, sources: list[Judged]) -> None:
        result, origin = judged.result, sources[0].result.follows or sources[0].result.name
        with ExitStack() as stack:
            try:
                target = stack.enter_context(rederived(onward, judged.target.spec, self._crew))
            except GoldenctlError:  # The formula cannot go on from such a dump, as from an index that is out of range.
                result.follows = origin
                return
            target = replace(target, parameters=judged.target.parameters)
            again = judge_output(judged.dump, target, None, self._crew, stack)
            if again.result.status != "fail":
                result.follows = origin
                return
            explain(again, again.target.formula(), self._crew, share=self._share)
        result.findings = again.result.findings
        names = " and ".join(each.result.name for each in sources)
        result.notes.append(f"it has a fault of its own: it is wrong even for the dumped values of {names}")

    def add(self, judged: Judged) -> None:
        result, formula = judged.result, judged.target.formula() or self._formula
        earlier = self._wrong if judged.actual and is_affordable(formula, result.name) else []
        self._wrong = [*self._wrong, judged]
        result.follows = self._sharing_a_cause(judged, formula) if earlier else None
        onward, sources = _from_dumps(formula, judged, earlier)
        if result.follows or sources:
            surveyed(judged, self._crew)
            if not result.follows:
                self._explain_from_dumps(judged, onward, sources)
        elif cause := explain(judged, formula, self._crew, self._right, self._share):
            self._causes[result.name] = cause


def _note_stages(formula: Formula, first: Judged, right: Sequence[Judged]) -> None:
    """Tells the first wrong tensor which stages before it are right."""
    name = first.result.name
    reached = set(ancestors([formula.tensor(name)]))
    stages = [each for each in right if each.result.name in formula.stages]
    before = [each.result.name for each in stages if _core(formula, each) in reached]
    are_right = f"{', '.join(before)} before it {'is' if len(before) == 1 else 'are'} right" if before else ""
    if name in formula.stages:
        message = f"{name} is the first stage that is wrong" + (f"; {are_right}" if before else "")
        first.result.findings.insert(0, finding_at(formula.stages[name].place, "stage", message))
    elif before:
        first.result.notes.append(f"the stage{'s' * (len(before) > 1)} {are_right}, so the fault is in a later step")


def explain_case(outputs: Sequence[Judged], formula: Formula | None, crew: Crew) -> None:
    """Adds findings, the error map and the smallest passing tolerance to each result that failed."""
    failed = [each for each in outputs if each.result.status == "fail"]
    with np.errstate(all="ignore"):
        if formula is None:
            for each in failed:
                explain(each, None, crew)
            return
        right = [each for each in outputs if each.result.status == "pass"]
        for group in (failed, right):
            group.sort(key=lambda each: _core(formula, each).number)
        chain = _Chain(formula, right, crew)
        for each in failed:
            chain.add(each)
        _note_stages(formula, failed[0], right)
