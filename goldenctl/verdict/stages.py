"""Judging the dump of a marked intermediate. Its golden is derived only when there is a dump."""

from contextlib import ExitStack

from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.dtypes import FLOAT32, INT32, INT64, DType
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.verdict.derived_targets import rederived
from goldenctl.verdict.judge import Judged
from goldenctl.verdict.routes import judge_output


def raw_dtype(formula: Formula, name: str, nbytes: int) -> DType:
    """Infers the dtype of a stage's raw dump from its size. A kernel may hold it in another than the formula."""
    node = formula.stages[name]
    usual = [INT32, INT64]
    if node.dtype.is_float:
        usual = [*formula.dtypes.values(), formula.arithmetic(OTHER_ROUTE).steps, FLOAT32]
    alike = (each for each in (node.dtype, *usual) if each.is_float == node.dtype.is_float)
    return next((each for each in alike if each.nbytes(node.size) == nbytes), node.dtype)


def judge_stage(formula: Formula, name: str, dump: Contents, crew: Crew, stack: ExitStack) -> Judged:
    """Judges a stage by its derived verdict, since a tolerance that was chosen for the outputs says nothing of it."""
    node = formula.stages[name]
    dtype = dump.dtype if dump.dtype.is_float or not node.dtype.is_float else node.dtype
    target = stack.enter_context(rederived(formula, TensorSpec(name, node.shape, dtype), crew))
    judged = judge_output(dump, target, None, crew, stack)
    judged.result.is_stage = True
    return judged


def without_unjudgeable(stages: list[Judged], outputs: list[Judged]) -> list[Judged]:
    """Drops the stages that cannot be judged, with a note on the first output, so that they do not spoil the case."""
    for result in (each.result for each in stages):
        if result.status == "error" and outputs:
            outputs[0].result.notes.append(f"the stage {result.name} {result.message.partition('. ')[0]}")
    return [each for each in stages if each.result.status != "error"]
