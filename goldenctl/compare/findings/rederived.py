"""Hypotheses that are tested by deriving the verdict again: under another declaration, or with one step coarser."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from goldenctl.compare.emptiness import allowance_width, why_unjudgeable
from goldenctl.compare.findings.evidence import Mismatches
from goldenctl.compare.scan import scan
from goldenctl.compare.target import Target
from goldenctl.evaluation.derive import Formula, derive
from goldenctl.evaluation.patterns import MOVES, behind
from goldenctl.evaluation.plan import passes_to_make
from goldenctl.evaluation.storage import scratch
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors, rewritten
from goldenctl.standards.auto import auto
from goldenctl.standards.rule import Subject
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, DType

_MOST_PASSES = 1 << 29  # over one element, for each hypothesis: a few seconds
_WIDEST = 0.25  # of the output's size. A verdict that allows more would pass most bugs too.
_SUMS = ("matmul", "sum", "cumsum", "prod", "cumprod", "scatter")


def _formula(failure: Mismatches) -> Formula | None:
    target = failure.target
    formula = target.formula() if target.formula and failure.subject.basis == "variance" else None
    is_affordable = formula and passes_to_make(formula.results[target.spec.name]) <= _MOST_PASSES
    return formula if is_affordable else None


def _passes(failure: Mismatches, formula: Formula) -> bool:
    """Whether the dump passes that formula's verdict, and the verdict can still tell."""
    spec, crew = failure.target.spec, failure.crew
    with ExitStack() as stack:
        outputs, _ = derive(formula, {spec.name: spec}, lambda each: scratch(each.shape, each.dtype, stack), crew)
        found = outputs[spec.name]
        target = Target(spec, found.golden, found.verdict, found.table)
        rule = auto(Subject(found.golden, spec.dtype, found.verdict))
        if scan(target.against(failure.actual), rule, crew).objection(rule, spec.size):
            return False
        return not why_unjudgeable(target, rule) and (allowance_width(target) or 0) <= _WIDEST


def _looser(formula: Formula, name: str, narrow: DType, is_of_sums: bool) -> Iterator[Formula]:
    """Tightest first."""
    declared, arithmetic = formula.declared, formula.arithmetic()
    if not is_of_sums and narrow.fraction < arithmetic.steps.fraction:
        yield replace(formula, declared=replace(declared, compute=narrow))
    has_sums = any(node.op in _SUMS and node.dtype.is_float for node in ancestors([formula.results[name]]))
    if has_sums and narrow.fraction <= arithmetic.accumulate.fraction:
        for is_tree in (True, False):
            yield replace(formula, declared=replace(declared, accumulate=narrow, is_tree=is_tree))


def declaration(failure: Mismatches, narrow: DType = FLOAT16, is_of_sums: bool = True) -> str | None:
    """The key under which the dump passes, as a case spells it."""
    if not (formula := _formula(failure)):
        return None
    before = formula.declared.as_keys()
    for looser in _looser(formula, failure.target.spec.name, narrow, is_of_sums):
        changed = [f'{key} = "{value}"' for key, value in looser.declared.as_keys().items() if before.get(key) != value]
        if changed and _passes(failure, looser):
            return changed[0]
    return None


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
    steps = [node for node in ancestors([formula.results[name]]) if _instruction_for(node)]
    for instruction in dict.fromkeys(filter(None, map(_instruction_for, steps))):

        def coarsened(node: Node, instruction: str = instruction) -> Node:
            if _instruction_for(node) != instruction:
                return node
            return node.rebuilt([node.args[0], node.args[1].then("may_round", format=BFLOAT16)])

        results = {**formula.results, name: rewritten(formula.results[name], coarsened)}
        if _passes(failure, replace(formula, results=results)):
            return instruction, any(node.args[1].size < node.size for node in steps)
    return None
