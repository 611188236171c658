"""Describes what came of one trial, and of a whole hunt."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from goldenctl.inputs.sources import MIXED, ORDINARY
from goldenctl.verdict.results import CaseResult, Finding, OutputResult, Status

# `skipped` is for a trial that says nothing of the kernel: its regime suits no input, or the verdict cannot tell.
# `declined` is for one that the kernel need not take, such as a view. `memory` is for a write that it must not make.
Kind = Literal["pass", "wrong", "memory", "crash", "hang", "missing", "race", "skipped", "declined"]
GIVEN = "the examples'"  # in place of a regime
UNSUITED = "the regime suits no input"


@dataclass(frozen=True)
class Outcome:
    """Says what came of one run of the kernel."""

    kind: Kind
    message: str = ""
    checked: CaseResult | None = None
    output: str = ""  # what the kernel printed, or its traceback
    digest: int = 0  # of its results
    seconds: float = 0  # that the kernel took
    layouts: tuple[str, ...] = ()  # how each input lay in memory, unless it was dense

    @property
    def has_failed(self) -> bool:
        return self.kind not in ("pass", "skipped", "declined")

    @property
    def outputs(self) -> list[OutputResult]:
        return self.checked.outputs if self.checked else []

    @property
    def wrong_places(self) -> object:
        """Gives a value that is equal for two runs if, as far as can be told, the same elements are wrong."""
        return [(each.mismatches, [sample.index for sample in each.samples]) for each in self.outputs]

    @property
    def failure_mode(self) -> object:
        """Gives a value that is equal for two trials if they fail in the same way."""
        if self.kind == "crash":
            return self.kind, self.message
        wrong = [each for each in self.outputs if each.status == "fail"]
        is_finite = all((each.max_abs_error or 0) < float("inf") for each in wrong)
        return self.kind, wrong[0].name if wrong else None, is_finite


def why_skipped(regime: str, has_probes: bool, unjudgeable: Collection[str]) -> str | None:
    if regime not in (MIXED, ORDINARY, GIVEN) and not has_probes:
        return UNSUITED
    return next(iter(unjudgeable), None)


def outcome_of(checked: CaseResult, digest: int, seconds: float, output: str = "") -> Outcome:
    """Turns a check into an outcome. The golden is sound by now, so an unjudgeable result is the kernel's fault."""
    if checked.passed:
        return Outcome("pass", digest=digest, seconds=seconds)
    first = next(each for each in checked.outputs if each.status == checked.status)
    message = f"{first.name}: {first.message}" if first.name else first.message
    return Outcome("missing" if checked.status == "missing" else "wrong", message, checked, output, digest, seconds)


@dataclass
class Hunt:
    """Says what came of the hunt on one case. It is true only if the case passed."""

    name: str
    status: Status = "pass"
    trials: int = 0  # runs of the kernel that were judged, before any shrinking
    skipped: int = 0
    message: str = ""
    failure: Outcome | None = None
    regime: str | None = None  # of the trial that failed
    changes: dict[str, object] = field(default_factory=dict)  # the sizes in which the smallest failing case differs
    toml: str = ""  # that case, for an operator
    code: str = ""  # Python that runs that case, for a golden with examples
    cause: Finding | None = None  # if the hunt itself has found it, by changing where the inputs lie
    notes: list[str] = field(default_factory=list)
    is_interrupted: bool = False

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "error": 2}.get(self.status, 1)

    @property
    def findings(self) -> list[Finding]:
        if self.cause:
            return [self.cause]
        return [finding for output in self.failure.outputs for finding in output.findings] if self.failure else []
