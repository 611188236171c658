"""Judges the dumps of marked intermediates, each from the dumps of the stages before it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.graph import leaves, moves, steps
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.graph.patterns import behind
from goldenctl.model.arithmetic import coarsest, half_floats
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.model.rules.traits import CONVERSIONS
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import FLOAT32, INT32, INT64, Array, DType
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.derived_targets import rederived
from goldenctl.verdict.judge import Judged
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.standards.selection import Choice

SAME_VALUES = CONVERSIONS | {"stage", "reshape"}


def raw_dtype(formula: Formula, name: str, nbytes: int) -> DType:
    """Infers the dtype of a stage's raw dump from its size. A kernel may hold it in another than the formula."""
    node = formula.stages[name]
    usual = [INT32, INT64]
    if node.dtype.is_float:
        usual = [*formula.dtypes.values(), formula.arithmetic(OTHER_ROUTE).steps, FLOAT32]
    alike = (each for each in (node.dtype, *usual) if each.is_float == node.dtype.is_float)
    return next((each for each in alike if each.nbytes(node.size) == nbytes), node.dtype)


class _Widened(View):
    """A tensor of 16-bit floats, read as float32."""

    def __init__(self, base: View) -> None:
        self._base, self.dtype, self.shape = base, FLOAT32, base.shape

    def read(self, box: Box) -> Array:
        return self._base.values(box).astype(np.float32, copy=False)


def as_dumped(judged: Judged, core: Node, *formats: DType) -> Node:
    """Gives a dump in place of the step `core`. A kernel may have gone on with more digits, or fewer, than it dumped."""
    assert judged.actual
    name, dtype = judged.result.name, judged.actual.dtype
    if narrow := half_floats([dtype, *formats]):
        dumped = leaves.of_input(name, _Widened(judged.actual)).then("may_round", format=coarsest(narrow))
    else:
        dumped = leaves.of_input(name, judged.actual)
    return moves.reshape(steps.retyped(dumped, core.dtype), core.shape)


class _Dumps:
    """Judges tensors in the order of the formula, and lets it go on from the dump of each stage."""

    def __init__(self, formula: Formula, crew: Crew, stack: ExitStack) -> None:
        self._formula, self._crew, self._stack = formula, crew, stack
        self._stand_ins: dict[Node, Node] = {}  # for the steps that were dumped
        self._wrong: set[Node] = set()  # those of them whose dumps failed

    def core(self, name: str) -> Node:
        return behind(self._formula.tensor(name), SAME_VALUES)

    def _judged(self, formula: Formula, dump: Contents, spec: TensorSpec, choice: Choice | None) -> Judged:
        target = self._stack.enter_context(rederived(formula, spec, self._crew))
        return judge_output(dump, target, choice, self._crew, self._stack)

    def _from_dumps(self, dump: Contents, spec: TensorSpec, choice: Choice | None = None) -> Judged | None:
        """Judges a tensor from the dumps that it is made of. Gives None if there are none to go on from."""
        formula, own = self._formula, self.core(spec.name)
        tensor = formula.results.get(spec.name) or formula.stages[spec.name]
        (new,) = remade([tensor], lambda node, _: self._stand_ins[node], only=self._stand_ins.keys() - {own})
        if new is tensor:
            return None
        results, stages = (
            {name: new if name == spec.name else node for name, node in each.items()}
            for each in (formula.results, formula.stages)
        )
        try:
            return self._judged(replace(formula, results=results, stages=stages), dump, spec, choice)
        except GoldenctlError:  # A wrong dump may lead to an index that is out of range.
            return None

    def stage(self, name: str, dump: Contents) -> Judged:
        """Judges a stage by its derived verdict, since a tolerance that was chosen for the outputs says nothing of it."""
        node, core = self._formula.stages[name], self.core(name)
        spec = TensorSpec(
            name, node.shape, dump.dtype if dump.dtype.is_float or not node.dtype.is_float else node.dtype
        )
        judged = self._from_dumps(dump, spec)
        follows_a_fault = self._wrong and not self._wrong.isdisjoint(ancestors([core]))
        if not judged or (follows_a_fault and judged.result.status != "fail"):
            judged = _worse(self._judged(self._formula, dump, spec, None), judged)
        judged.result.is_stage = True
        # Indices may come in another order than the values that the formula picks with them.
        has_digits = all(each.is_float and each.bits >= 16 for each in (core.dtype, node.dtype, dump.dtype))
        if judged.actual and has_digits and core.args:
            self._stand_ins[core] = as_dumped(judged, core, node.dtype)
            self._wrong |= {core} if judged.result.status == "fail" else set()
        return judged

    def output(self, judged: Judged, choice: Choice | None) -> Judged:
        target = judged.target
        if judged.result.standard != "auto" or not (judged.actual and target.verdict.route) or target.verdict.residue:
            return judged
        onward = self._from_dumps(judged.dump, target.spec, choice.over(target.check) if choice else target.check)
        if not onward or _worse(judged, onward) is judged:
            return judged
        # The caller holds on to the result.
        vars(judged.result).update(vars(replace(onward.result, golden=judged.result.golden)))
        return replace(onward, result=judged.result)


def _worse(from_inputs: Judged, from_dumps: Judged | None) -> Judged:
    """Picks between two verdicts on a tensor. A failure counts first, and then a pass. The dumps say more of a failure."""
    if from_dumps is None:
        return from_inputs
    is_news = from_dumps.result.status == "pass" and from_inputs.result.status == "error"
    return from_dumps if from_dumps.result.status == "fail" or is_news else from_inputs


def with_stages(
    formula: Formula,
    dumps: Mapping[str, Contents],
    outputs: list[Judged],
    choice: Choice | None,
    crew: Crew,
    stack: ExitStack,
) -> list[Judged]:
    """Judges the stages' dumps, and the outputs again from those. Gives the stages, and then the outputs."""
    chain = _Dumps(formula, crew, stack)
    stages = {name: chain.stage(name, dumps[name]) for name in sorted(dumps, key=lambda name: chain.core(name).number)}
    outputs = [chain.output(each, choice) if each.result.name in formula.results else each for each in outputs]
    return [*_without_unjudgeable([stages[name] for name in dumps], outputs), *outputs]


def _without_unjudgeable(stages: list[Judged], outputs: list[Judged]) -> list[Judged]:
    """Drops the stages that cannot be judged, with a note on the first output, so that they do not spoil the case."""
    for result in (each.result for each in stages):
        if result.status == "error" and outputs:
            outputs[0].result.notes.append(f"the stage {result.name} {result.message.partition('. ')[0]}")
    return [each for each in stages if each.result.status != "error"]
