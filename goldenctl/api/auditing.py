"""Finds the wrong call in a whole PyTorch model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from goldenctl.api import Patterns, as_list
from goldenctl.api.arrays import Reference, reference_of_call
from goldenctl.api.judging import judge
from goldenctl.auditing.audit import Audit
from goldenctl.auditing.selection import Selection
from goldenctl.frontends.real_run import Invocation, run_for_real
from goldenctl.frontends.torch import require_supported
from goldenctl.model.declared import Declared
from goldenctl.support.parameters import Size, checked, require
from goldenctl.tensors import trees
from goldenctl.verdict.results import CaseResult


@dataclass(frozen=True)
class _Verdicts:
    jobs: int | None

    def reference(self, call: Invocation, declared: Declared, runs_for_real: bool) -> Reference:
        return reference_of_call(call, run_for_real(call) if runs_for_real else None, declared, None, self.jobs)

    def judge(self, results: Mapping[str, Any], reference: Any, explain: bool) -> CaseResult:
        return judge(results, reference, explain=explain, jobs=self.jobs).cases[0]


@contextmanager
def audit(
    model: Any = None,
    /,
    *,
    against: Any = None,
    compute: object = None,
    accumulate: object = None,
    only: Patterns = None,
    exclude: Patterns = None,
    progress: bool = True,
    jobs: int | None = None,
) -> Iterator[Audit]:
    """Judges the calls in a `with` block, each on its own real inputs, and leaves their results as they are.

    `audit()` judges each PyTorch operator against its formula. A `model` only gives the modules their names.
    `audit(port, against=original)` judges each module of the port against the original's module of the same name.

    `only` and `exclude` take patterns for the names of modules, of their classes and of operators. `compute` and
    `accumulate` take a dtype, or a dict from such patterns to dtypes.
    """
    require_supported()
    for what, given in (("audit", model), ("against", against)):
        require(
            given is None or trees.is_module(given), f"{what} takes a torch.nn.Module, not a {type(given).__name__}"
        )
    require(against is None or model is not None, "against needs the port too: audit(port, against=original)")
    selection = Selection(compute, accumulate, as_list(only), as_list(exclude))
    # These import PyTorch.
    from goldenctl.auditing.auditor import Auditor
    from goldenctl.auditing.modules import auditing_modules
    from goldenctl.auditing.operators import auditing_operators

    verdicts = _Verdicts(None if jobs is None else checked("jobs", jobs, Size))
    found = Audit("operator" if against is None else "module")
    with (
        Auditor(found, verdicts, selection, progress) as auditor,
        auditing_operators(auditor, model) if against is None else auditing_modules(auditor, model, against),
    ):
        yield found
