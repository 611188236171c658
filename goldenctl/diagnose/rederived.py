"""Hypotheses that are tested by deriving the verdict again: for an edited formula, or under another declaration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree
from goldenctl.edits.edit import Edit
from goldenctl.engine.plan import passes_to_make
from goldenctl.graph import moves
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK, extents, runs
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, DType
from goldenctl.tensors.views import View
from goldenctl.verdict.derived_targets import rederived
from goldenctl.verdict.scan import scan
from goldenctl.verdict.standards.auto import auto
from goldenctl.verdict.standards.criterion import Subject
from goldenctl.verdict.target import Target
from goldenctl.verdict.vacuous import allowance_width, why_unjudgeable

_MOST_PASSES = 1 << 29  # over one element, for each hypothesis: a few seconds
_WIDEST = 0.25  # of the output's size. A verdict that allows more would pass most bugs too.
_SUMS = ("matmul", "sum", "cumsum", "prod", "cumprod", "scatter")
# Right kernels stay below this root mean square. A dump that only just passes an edited formula has another cause.
_AS_A_RIGHT_KERNEL = 1.2


def is_affordable(formula: Formula, name: str) -> bool:
    return passes_to_make(formula.tensor(name)) <= _MOST_PASSES


def passes(actual: View, target: Target, crew: Crew, most_rms: float = np.inf) -> bool:
    criterion = auto(Subject(target.golden, target.spec.dtype, target.verdict))
    tally, size = scan(target.against(actual), criterion, crew), target.spec.size
    is_typical = not criterion.rms or criterion.rms(tally.totals(size)) <= most_rms * target.verdict.rms_limit / 2
    return is_typical and not tally.objection(criterion, size)


def edited(formula: Formula, edit: Edit) -> Formula:
    if edit.is_of_forward_pass:
        formula = replace(formula, results={**formula.results, **formula.forward})
    new = edit.applied(ancestors([*formula.results.values(), *formula.stages.values()]))
    results, stages = ({name: new.get(x, x) for name, x in each.items()} for each in (formula.results, formula.stages))
    return replace(formula, results=results, stages=stages)


def _windows(failure: Mismatches, formula: Formula) -> Iterator[tuple[Mismatches, Formula]]:
    """The whole output; or where that takes too long, a tile at each end and one of wrong elements."""
    name, spec = failure.target.spec.name, failure.target.spec
    if is_affordable(formula, name) or failure.subject.basis == "ranks":
        yield failure, formula
        return
    most = max(int(spec.size * _MOST_PASSES / passes_to_make(formula.tensor(name)) / 8), 1024)
    for place in (failure.middle_example, 0, spec.size - 1):
        box = failure.box_around(place, min(most, 8 * BLOCK))
        part = moves.part(formula.tensor(name), tuple(range(side.start, side.stop) for side in box))
        reference = failure.reference.window(box)
        target = replace(
            failure.target, spec=replace(spec, shape=extents(box)), golden=reference.golden, table=reference.table
        )
        smaller = replace(formula, results={name: part}, dtypes={name: spec.dtype}, stages={})
        yield replace(failure, target=target, actual=failure.actual.window(box)), smaller


def _follows_either(failure: Mismatches, other: Target) -> bool:
    seen = replace(failure, target=other, subject=replace(failure.subject, golden=other.golden, verdict=other.verdict))
    for box in runs(failure.actual.shape):
        actual = failure.read(failure.actual, box)
        if not np.logical_or(*(agree(actual, *each.expected(each.reference, box)) for each in (failure, seen))).all():
            return False
    return True


def follows_edit(failure: Mismatches, formula: Formula, edit: Edit, is_partial: bool) -> bool:
    """Whether the dump passes the edited formula's verdict, and the case's right dumps still do."""
    changed, crew = edited(formula, edit), failure.crew
    for part, smaller in _windows(failure, changed):
        with rederived(smaller, part.target.spec, crew) as target:
            if 2 * (target.verdict.unjudged - failure.survey.count) > target.spec.size:
                return False
            if not (
                _follows_either(part, target) if is_partial else passes(part.actual, target, crew, _AS_A_RIGHT_KERNEL)
            ):
                return False
    for actual, spec in () if is_partial else failure.right_ones:
        if changed.tensor(spec.name) is not formula.tensor(spec.name) and is_affordable(changed, spec.name):
            with rederived(replace(changed, route=OTHER_ROUTE, choices=None), spec, crew) as target:
                if not passes(actual, target, crew):
                    return False
    return True


def _formula(failure: Mismatches) -> Formula | None:
    formula = failure.formula if failure.subject.basis == "variance" else None
    return formula if formula and is_affordable(formula, failure.target.spec.name) else None


def _passes_and_tells(failure: Mismatches, formula: Formula, widest: float = _WIDEST) -> bool:
    with rederived(formula, failure.target.spec, failure.crew) as target:
        is_telling = not why_unjudgeable(target) and (allowance_width(target) or 0) <= widest
        return is_telling and passes(failure.actual, target, failure.crew)


def _looser(formula: Formula, name: str, narrow: DType, keys: Sequence[str]) -> Iterator[Formula]:
    """Tightest first."""
    declared, arithmetic = formula.declared, formula.arithmetic()
    if "compute" in keys and narrow.fraction <= arithmetic.steps.fraction:
        yield replace(formula, declared=replace(declared, compute=narrow))
    has_sums = any(node.op in _SUMS and node.dtype.is_float for node in ancestors([formula.tensor(name)]))
    if "accumulate" in keys and has_sums and narrow.fraction <= arithmetic.accumulate.fraction:
        for is_tree in (True, False):
            yield replace(formula, declared=replace(declared, accumulate=narrow, is_tree=is_tree))


def declaration(failure: Mismatches, narrow: DType = FLOAT16, keys: Sequence[str] = ("accumulate",)) -> str | None:
    """The key under which the dump passes, as a case spells it."""
    if not (formula := _formula(failure)):
        return None
    before = formula.declared.as_keys()
    for looser in _looser(formula, failure.target.spec.name, narrow, keys):
        changed = [f'{key} = "{value}"' for key, value in looser.declared.as_keys().items() if before.get(key) != value]
        if changed and _passes_and_tells(failure, looser):
            return changed[0]
    return None


def fits_narrow_sums(failure: Mismatches, narrow: DType) -> bool:
    """Even if the allowance is then too wide to recommend."""
    formula = _formula(failure)
    loosest = formula and list(_looser(formula, failure.target.spec.name, narrow, ["accumulate"]))[-1:]
    return any(_passes_and_tells(failure, each, widest=np.inf) for each in loosest or ())


def _instruction_for(node: Node) -> str | None:
    """The approximate instruction that a kernel may have used for a step."""
    if node.op != "divide" or node.args[1].is_constant:
        return None
    top, bottom = node.args
    if behind(bottom, (*MOVES, "retype", "narrow")).op == "sqrt":
        return "Rsqrt"
    return "Reciprocal" if scalar_of(behind(top, ("retype",))) == 1 or bottom.size < node.size else None


def approximate_instruction(failure: Mismatches) -> tuple[str, bool] | None:
    """The instruction whose error explains the dump, and whether several elements share each of its results.

    Rsqrt and Reciprocal err by up to about 3e-3, which one rounding to bfloat16 covers.
    """
    if not (formula := _formula(failure)):
        return None
    name = failure.target.spec.name
    steps = [node for node in ancestors([formula.tensor(name)]) if _instruction_for(node)]
    for instruction in dict.fromkeys(filter(None, map(_instruction_for, steps))):

        def coarsened(node: Node, instruction: str = instruction) -> Node:
            if _instruction_for(node) != instruction:
                return node
            return node.rebuilt([node.args[0], node.args[1].then("may_round", format=BFLOAT16)])

        if _passes_and_tells(failure, edited(formula, Edit("", dict.fromkeys(steps, coarsened), None))):
            return instruction, any(node.args[1].size < node.size for node in steps)
    return None
