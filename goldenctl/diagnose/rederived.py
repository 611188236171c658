"""Tests hypotheses by deriving the verdict again: for an edited formula, or under another declaration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree
from goldenctl.edits.edit import Edit
from goldenctl.edits.idioms import VARYING, varying
from goldenctl.edits.outline import grouped
from goldenctl.engine.plan import passes_to_make
from goldenctl.graph import moves
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import ANY, scalar, step, through
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.model.rules.traits import ACCUMULATIONS, CONVERSIONS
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
APPROXIMATIONS = 1e-4, 4e-3  # the range of the relative errors of Ascend's Rsqrt and Reciprocal
# Right kernels stay below this root mean square. A dump that only just passes an edited formula has another cause.
_AS_A_RIGHT_KERNEL = 1.2
_RSQRT = step("divide", ANY, through(MOVES | CONVERSIONS, varying("sqrt")))
# A kernel takes a reciprocal where the formula does, and for a divisor that several elements share.
_QUOTIENT = step("divide", ANY, VARYING)
_RECIPROCAL = step("divide", scalar(1), VARYING) | _QUOTIENT.where(lambda node: node.args[1].size < node.size)


def is_affordable(formula: Formula, name: str) -> bool:
    return passes_to_make(formula.tensor(name)) <= _MOST_PASSES


def passes(actual: View, target: Target, crew: Crew, most_rms: float = np.inf) -> bool:
    """Says whether a dump passes `auto`, with a root mean square of at most `most_rms`."""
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
    """Yields the whole output or, where that takes too long, a tile at each end and one of wrong elements."""
    name, spec = failure.target.spec.name, failure.target.spec
    if is_affordable(formula, name) or failure.subject.basis == "ranks":
        yield failure, formula
        return
    most = max(int(spec.size * _MOST_PASSES / passes_to_make(formula.tensor(name)) / 8), 1024)
    for place in (failure.middle_example, 0, spec.size - 1):
        box = failure.box_around(place, min(most, 8 * BLOCK))
        part = moves.part(formula.tensor(name), tuple(range(side.start, side.stop) for side in box))
        reference, of_part = failure.reference.window(box), replace(spec, shape=extents(box))
        target = replace(failure.target, spec=of_part, golden=reference.golden, table=reference.table)
        smaller = replace(formula, results={name: part}, dtypes={name: spec.dtype}, stages={})
        yield replace(failure, target=target, actual=failure.actual.window(box)), smaller


def _follows_either(failure: Mismatches, other: Target) -> bool:
    """Says whether each element of the dump agrees with its own golden or with that of `other`."""
    seen = replace(failure, target=other, subject=replace(failure.subject, golden=other.golden, verdict=other.verdict))
    for box in runs(failure.actual.shape):
        actual = failure.read(failure.actual, box)
        if not np.logical_or(*(agree(actual, *each.expected(each.reference, box)) for each in (failure, seen))).all():
            return False
    return True


def follows_edit(failure: Mismatches, formula: Formula, edit: Edit, is_partial: bool) -> bool:
    """Says whether the dump passes the edited formula's verdict, and the case's right dumps still do."""
    changed, crew = edited(formula, edit), failure.crew
    for part, smaller in _windows(failure, changed):
        with rederived(smaller, part.target.spec, crew) as target:
            if 2 * (target.verdict.unjudged - failure.survey.count) > target.spec.size:
                return False
            fits = (
                _follows_either(part, target) if is_partial else passes(part.actual, target, crew, _AS_A_RIGHT_KERNEL)
            )
            if not fits:
                return False
    for actual, spec in () if is_partial else failure.right_ones:
        if changed.tensor(spec.name) is not formula.tensor(spec.name) and is_affordable(changed, spec.name):
            with rederived(replace(changed, route=OTHER_ROUTE, choices=None), spec, crew) as target:
                if not passes(actual, target, crew):
                    return False
    return True


def _affordable_formula(failure: Mismatches) -> Formula | None:
    formula = failure.formula if failure.subject.basis == "variance" else None
    return formula if formula and is_affordable(formula, failure.target.spec.name) else None


def _passes_and_tells(failure: Mismatches, formula: Formula, widest: float = _WIDEST) -> bool:
    """Says whether the dump passes a formula's verdict, and that verdict is still tight enough to mean something."""
    with rederived(formula, failure.target.spec, failure.crew) as target:
        is_telling = not why_unjudgeable(target) and (allowance_width(target) or 0) <= widest
        return is_telling and passes(failure.actual, target, failure.crew)


def _looser(formula: Formula, name: str, narrow: DType, keys: Sequence[str]) -> Iterator[Formula]:
    """Yields the formula under each declaration that allows a narrow format, tightest first."""
    declared, arithmetic = formula.declared, formula.arithmetic()
    if "compute" in keys and narrow.fraction <= arithmetic.steps.fraction:
        yield replace(formula, declared=replace(declared, compute=narrow))
    has_sums = any(node.op in ACCUMULATIONS and node.dtype.is_float for node in ancestors([formula.tensor(name)]))
    if "accumulate" in keys and has_sums and narrow.fraction <= arithmetic.accumulate.fraction:
        for is_tree in (True, False):
            yield replace(formula, declared=replace(declared, accumulate=narrow, is_tree=is_tree))


def declaration(failure: Mismatches, narrow: DType = FLOAT16, keys: Sequence[str] = ("accumulate",)) -> str | None:
    """Gives the key under which the dump passes, as a case spells it."""
    if not (formula := _affordable_formula(failure)):
        return None
    before = formula.declared.as_keys()
    for looser in _looser(formula, failure.target.spec.name, narrow, keys):
        changed = [f'{key} = "{value}"' for key, value in looser.declared.as_keys().items() if before.get(key) != value]
        if changed and _passes_and_tells(failure, looser):
            return changed[0]
    return None


def if_meant(key: str | None) -> str:
    """Gives the clause that advises a key, or nothing if there is no key."""
    return f"; if that is meant, set {key}" if key else ""


def fits_narrow_sums(failure: Mismatches, narrow: DType) -> bool:
    """Says whether the dump passes with sums in a narrow format, even if that allows too much to recommend."""
    formula = _affordable_formula(failure)
    loosest = formula and list(_looser(formula, failure.target.spec.name, narrow, ["accumulate"]))[-1:]
    return any(_passes_and_tells(failure, each, widest=np.inf) for each in loosest or ())


def _with_coarse_divisor(node: Node) -> Node:
    return node.rebuilt([node.args[0], node.args[1].then("may_round", format=BFLOAT16)])


def approximate_instruction(failure: Mismatches) -> tuple[str, bool] | None:
    """Gives the instruction whose error explains the dump, and whether several elements share each of its results.

    Rsqrt and Reciprocal err by up to about 3e-3, which one rounding to bfloat16 covers.
    """
    if not (formula := _affordable_formula(failure)):
        return None
    divisions = [node for node in failure.nodes if (_RSQRT | _RECIPROCAL).match(node)]
    for nodes in grouped(divisions, lambda node: bool(_RSQRT.match(node))):
        if _passes_and_tells(failure, edited(formula, Edit(dict.fromkeys(nodes, _with_coarse_divisor)))):
            is_shared = any(node.args[1].size < node.size for node in divisions)
            return "Rsqrt" if _RSQRT.match(nodes[0]) else "Reciprocal", is_shared
    return None
