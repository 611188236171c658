"""Goldens that `check` derives from the formula by itself: those of stages, and those of its hypotheses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from goldenctl.compare.target import Target
from goldenctl.evaluation.derive import Formula, derive
from goldenctl.evaluation.storage import scratch
from goldenctl.parallel import Crew
from goldenctl.tensors.spec import TensorSpec


@contextmanager
def rederived(formula: Formula, spec: TensorSpec, crew: Crew) -> Iterator[Target]:
    with ExitStack() as stack:
        outputs, _ = derive(formula, {spec.name: spec}, lambda each: scratch(each.shape, each.dtype, stack), crew)
        found = outputs[spec.name]
        yield Target(spec, found.golden, found.verdict, found.table, declares_sums=bool(formula.declared.accumulate))
