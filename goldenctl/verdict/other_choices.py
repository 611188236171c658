"""Judging a dump against the other ways in which a formula's near ties and branches in doubt may fall."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.engine.storage import scratch
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.declared import AS_WRITTEN, OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.model.rules.estimate import DEVIATIONS, finite
from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import Box, extents, runs
from goldenctl.tensors.dtypes import FLOAT32, Array
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import derive
from goldenctl.verdict.allowances.rms_limit import RMS_LIMIT
from goldenctl.verdict.derived_targets import Targets, in_scratch, rederived
from goldenctl.verdict.judge import Judged
from goldenctl.verdict.second_chance import with_floor
from goldenctl.verdict.target import Target, values_in
from goldenctl.verdict.vacuous import is_mostly_unjudged

_MOST_CHOICES = 32  # Each takes as long to derive as the golden did.
# Near ties are the exception. If other choices make up more of an output, noise decides it, and so could a bug.
_MOST_OTHER = 0.25  # of the sum of squares
_MOST_OTHER_INDICES = 0.5  # One exchange in an order moves two indices.
_FEWEST_DECISIONS = 16  # Among fewer, that many may fall otherwise by chance.


def _other_formulas(formula: Formula, counts: Mapping[int, int], is_last_route: bool) -> Iterator[Formula]:
    """Gives the formula under other choices, the likeliest first: all decisions together, and then some of them.

    The alternatives were recorded for the ties of the last route.
    """
    for results in formula.alternatives if is_last_route else ():
        yield replace(formula, results=results, alternatives=(), stages={})
    for choice in range(1, min(max(counts.values(), default=0), _MOST_CHOICES) + 1):
        open_ones = [decision for decision, count in counts.items() if count >= choice]
        for size in (len(open_ones), *range(1, len(open_ones) if choice == 1 else min(len(open_ones), 2))):
            for some in itertools.combinations(open_ones, size):
                yield replace(formula, choices=dict.fromkeys(some, choice))


class _Nearest:
    """Holds for each element the golden and the allowance of the choice that lies nearest to the dump."""

    def __init__(self, own: Target, actual: View, stack: ExitStack) -> None:
        self._actual, shape = actual, own.spec.shape
        golden, self._table = scratch(shape, own.spec.dtype, stack), scratch(shape, allowance.WORD, stack)
        deviations, rms_limit = own.verdict.deviations or DEVIATIONS, own.verdict.rms_limit or RMS_LIMIT
        verdict = replace(own.verdict, basis="variance", uniform=None, deviations=deviations, rms_limit=rms_limit)
        self.target = replace(own, golden=golden, table=self._table, verdict=verdict)
        for box in runs(shape):
            golden.write(box, own.golden.read(box))
            self._table.write(box, _words(own, box))

    def _distance(self, target: Target, box: Box) -> Array:
        """Gives the distance from the dump to the golden, as a share of the allowance."""
        golden, actual = values_in(target.golden, [box]), values_in(self._actual, [box])
        is_same, room = (golden == actual) | (np.isnan(golden) & np.isnan(actual)), target.room([box], golden)
        distance = np.where(room < np.inf, np.abs(actual - golden) / room, 1)
        return np.where(is_same, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf)).reshape(extents(box))

    def add(self, other: Target) -> None:
        golden = self.target.golden
        for box in runs(golden.shape):
            is_nearer = self._distance(other, box) < self._distance(self.target, box)
            golden.write(box, np.where(is_nearer, other.golden.read(box), golden.read(box)))
            self._table.write(box, np.where(is_nearer, _words(other, box), self._table.read(box)))


def _words(target: Target, box: Box) -> Array:
    return target.table.read(box) if target.table else np.zeros(extents(box), np.uint16)


def _decisions_in(result: Node) -> int:
    """Counts the fibers of the largest order that a result depends on, or the elements of the largest branch."""
    nodes = ancestors([result])
    orders = [node.size // max(node.shape[-1], 1) for node in nodes if node.op == "rank"]
    return max(orders or [node.size for node in nodes if node.op == "where"], default=0)


def _is_mostly_other(actual: View, own: Target) -> bool:
    golden, other, whole = own.golden, 0.0, 0.0
    for box in runs(golden.shape):
        values, dumped = finite(values_in(golden, [box])), finite(values_in(actual, [box]))
        if golden.dtype.is_float:
            other, whole = other + np.square(dumped - values).sum(), whole + np.square(values).sum()
        else:
            other, whole = other + np.count_nonzero(dumped != values), whole + values.size
    return bool(other > whole * (_MOST_OTHER if golden.dtype.is_float else _MOST_OTHER_INDICES))


def unless_mostly_other(passed: Judged, own: Target, has_true_ties: Callable[[], bool]) -> Judged:
    """Makes a pass an error if most of the dump takes other choices, which only 16-bit steps leave open."""
    formula = own.formula()
    decisions = _decisions_in(formula.tensor(own.spec.name)) if formula else own.golden.size
    assert passed.actual
    if decisions >= _FEWEST_DECISIONS and _is_mostly_other(passed.actual, own) and not has_true_ties():
        cause = "much of the dump takes other choices than the golden, as both 16-bit steps and a wrong choice can do"
        return passed.as_error(cause, "Use inputs with fewer near ties")
    return passed


def by_other_choices(
    target: Target, is_last_route: bool, judge: Callable[[Target], Judged], crew: Crew, stack: ExitStack
) -> Judged | None:
    """Gives the verdict when each element may follow any choice. None if the formula is not at hand."""

    def passes_in_float32() -> bool:
        formula = target.formula()
        assert formula
        strict = replace(formula, declared=replace(formula.declared, compute=FLOAT32), route=AS_WRITTEN)
        with rederived(strict, target.spec, crew) as derived:
            judged = _by_nearest_choices(derived, is_last_route, judge, crew, stack)
        return judged is not None and judged.result.status == "pass"

    judged = _by_nearest_choices(target, is_last_route, judge, crew, stack)
    if judged and judged.result.status == "pass":
        return unless_mostly_other(judged, target, passes_in_float32)
    return judged


def _by_nearest_choices(
    target: Target, is_last_route: bool, judge: Callable[[Target], Judged], crew: Crew, stack: ExitStack
) -> Judged | None:
    """Judges a dump against ever more choices, until each element fits one or they are used up."""
    formula, spec = target.formula(), target.spec
    if formula is None or spec.name not in (*formula.results, *formula.stages):
        return None

    def as_route(each: Target) -> Target:
        return with_floor(each) if target.verdict.route == OTHER_ROUTE else each

    in_doubt = replace(formula, choices=None)
    found, machine = derive(in_doubt, {spec.name: spec}, in_scratch(stack), crew)
    widest = judge(as_route(Targets(in_doubt, found, in_scratch(stack)).by_name()[spec.name]))
    # A tie that has steered Python, as through `int(index)`, leaves no doubt in the graph.
    is_wrong_elsewhere = widest.result.status == "fail"
    if widest.actual is None or (is_wrong_elsewhere and not formula.alternatives):
        return widest
    choices = _other_formulas(formula, machine.reports.choices, is_last_route)
    others = [*itertools.islice((x for x in choices if spec.name in {*x.results, *x.stages}), _MOST_CHOICES)]
    nearest, judged = _Nearest(target, widest.actual, stack), None
    for other in others:
        with rederived(other, spec, crew) as derived:
            nearest.add(as_route(derived))
        judged = judge(nearest.target)
        if judged.result.status != "fail":
            judged.result.bitwise_match = judged.result.value_match = False
            judged.result.notes.append("some elements take another side of a near tie than the golden does")
            return judged
    if is_wrong_elsewhere:
        return widest
    judged = judged or judge(nearest.target)
    is_one_decision = len(machine.reports.choices) <= 1 and len(others) < _MOST_CHOICES
    if not is_one_decision or formula.forward or is_mostly_unjudged(widest.target):
        cause = "near ties allow more results than can be listed, and the dump is none of the likeliest"
        return judged.as_error(cause, "Use inputs with fewer ties")
    return judged
