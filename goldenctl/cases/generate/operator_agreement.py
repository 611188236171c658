"""Holding the recording of a PyTorch operator to its real run, on one case's inputs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.recording import real_results, record
from goldenctl.frontends.agreement import hold_to_real_run
from goldenctl.frontends.real_run import Computed
from goldenctl.support.parallel import Crew
from goldenctl.tensors.codec import encode
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.allowances.derive import derive
from goldenctl.verdict.derived_targets import Targets, in_scratch

_LARGEST_CASE = 1 << 22  # elements


def hold_case_to_real_run(case: Case, inputs: Mapping[str, View], crew: Crew) -> None:
    """Raises an error if a PyTorch operator's recording parts from its real run. A very large case is not run."""
    if not (case.op.torch and case.op.derived) or sum(spec.size for spec in case.specs) > _LARGEST_CASE:
        return
    results = real_results(case, inputs, crew)
    real = {name: InMemory(np.asarray(encode(x["data"].values, x.dtype)), x.dtype) for name, x in results.items()}
    formula = record(case, inputs, crew)
    formula = replace(formula, dtypes={name: node.dtype for name, node in formula.results.items()})
    with ExitStack() as stack:
        specs = {name: TensorSpec(name, node.shape, node.dtype) for name, node in formula.results.items()}
        found, _ = derive(formula, specs, in_scratch(stack), crew)
        targets = Targets(formula, found, in_scratch(stack)).by_name()
        hold_to_real_run(formula, targets, Computed(real, {}, [], uses_pytorch=True), crew)
