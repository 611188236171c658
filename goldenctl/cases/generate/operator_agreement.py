"""Holds the recording of a PyTorch operator to its real run, on one case's inputs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.goldens import derive_targets
from goldenctl.cases.generate.recording import record, record_call
from goldenctl.frontends.agreement import hold_to_real_run
from goldenctl.frontends.real_run import RealResults
from goldenctl.frontends.torch import require_supported
from goldenctl.inputs.streams import stream_key
from goldenctl.support.parallel import Crew
from goldenctl.tensors.codec import encode
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.derived_targets import in_scratch

_LARGEST_CASE = 1 << 22  # elements


def hold_case_to_real_run(case: Case, inputs: Mapping[str, View], crew: Crew) -> None:
    """Raises an error if a PyTorch operator's recording parts from its real run. A very large case is not run."""
    if not (case.op.torch and case.op.derived) or case.size > _LARGEST_CASE:
        return
    require_supported()
    from goldenctl.frontends.torch.calling import RealCall

    results = record_call(case, inputs, crew, RealCall(None, stream_key(case.seed, case.name))).results  # constants
    real = {name: InMemory(np.asarray(encode(x["data"].values, x.dtype)), x.dtype) for name, x in results.items()}
    formula = record(case, inputs, crew)
    formula = replace(formula, dtypes={name: node.dtype for name, node in formula.results.items()})
    with ExitStack() as stack:
        targets, _ = derive_targets(formula, in_scratch(stack), crew)
        hold_to_real_run(formula, targets, RealResults(real, {}, [], uses_pytorch=True), crew)
