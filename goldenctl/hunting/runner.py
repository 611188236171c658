"""What a hunt needs of a kernel, whether it is a program or a Python function."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from goldenctl.cases.catalog.case import Case
from goldenctl.hunting.outcome import Outcome
from goldenctl.inputs.sources import MIXED, ORDINARY
from goldenctl.verdict.results import CaseResult

UNSUITED = "the regime suits no input"


class Runner(ABC):
    @abstractmethod
    def run(self, case: Case, limit: float, explain: bool) -> Outcome:
        """Makes the case, runs the kernel for at most `limit` seconds, and judges its results."""


def why_skipped(case: Case, has_probes: bool, unjudgeable: Collection[str]) -> str | None:
    if case.regime not in (MIXED, ORDINARY) and not has_probes:
        return UNSUITED
    return next(iter(unjudgeable), None)


def judged(checked: CaseResult, digest: int, seconds: float, output: str = "") -> Outcome:
    """The golden is sound by now, so a result that cannot be judged is the kernel's fault."""
    if checked.passed:
        return Outcome("pass", digest=digest, seconds=seconds)
    first = next(each for each in checked.outputs if each.status == checked.status)
    message = f"{first.name}: {first.message}" if first.name else first.message
    return Outcome("missing" if checked.status == "missing" else "wrong", message, checked, output, digest, seconds)
