"""What an audit found. Calls from one site share their records, so these do not grow with the number of calls."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.verdict.results import CaseResult, Finding, OutputResult

LEFT_OUT = "it was left out by a pattern"
_MOST_REPEATS_LISTED = 1000


@dataclass(frozen=True)
class Site:
    """Says where a call was made."""

    module: str | None = None  # the dotted name, which is empty for the model itself
    module_class: str | None = None
    operator: str | None = None  # None for the call of a module
    file: str | None = None
    line: int | None = None
    is_backward: bool = False

    @property
    def kind(self) -> tuple[object, ...]:
        """Gives a value that is equal for the calls that run the same code, as in the layers of a model."""
        return self.operator, self.module_class, self.file, self.line, self.is_backward

    @property
    def layer(self) -> str:
        return self.module or self.module_class or "outside any module"

    @property
    def title(self) -> str:
        module = f"{self.module} ({self.module_class})" if self.module else self.module_class
        if not self.operator:
            return str(module)
        return self.operator + (f" in {'the backward pass of ' * self.is_backward}{module}" if module else "")

    @property
    def location(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else ""


@dataclass(frozen=True)
class Failure(Site):
    """One call that gave a wrong result."""

    number: int = 0  # among the calls that were judged, from 1
    outputs: list[OutputResult] = field(default_factory=list, repr=False)
    findings: list[Finding] = field(default_factory=list)
    repeats: int | None = None  # the number of the like call whose findings these are, if it was not explained itself


@dataclass(frozen=True)
class Skipped(Site):
    """The calls from one site that were not judged."""

    reason: str = ""  # for the first of them
    count: int = 1


@dataclass
class Tally:
    """Counts the judged calls from one site."""

    calls: int = 0
    failed: int = 0
    by_other_route: int = 0
    allowance_used: float = 0  # the most


@dataclass
class Results:
    """Collects the verdicts of an audit."""

    subject: Literal["operator", "module"]
    failures: list[Failure] = field(default_factory=list)  # in the order of the calls
    tallies: dict[Site, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    judged: int = 0  # calls
    failed: int = 0
    kept: dict[int, Path] = field(default_factory=dict)  # the folders with the tensors of failures, by their numbers
    gaps: set[Site] = field(default_factory=set)  # where the user's own code went unjudged, so that nothing passes
    _skipped: dict[tuple[Site, bool], Skipped] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.judged > 0 and not self.failed and not self.gaps

    def __bool__(self) -> bool:
        return self.passed

    @property
    def skipped(self) -> list[Skipped]:
        return [*self._skipped.values()]

    @property
    def other_route(self) -> list[Site]:
        """Lists the sites with a call that passed only by another route than its formula's own."""
        return [site for site, tally in self.tallies.items() if tally.by_other_route]

    def skip(self, site: Site, reason: str, is_error: bool = False) -> None:
        """Lists a call that was not judged. An error is listed apart, so that an earlier remark does not hide it."""
        known = self._skipped.get((site, is_error), Skipped(reason=reason, count=0))
        self._skipped[site, is_error] = Skipped(**vars(site), reason=known.reason, count=known.count + 1)

    def count(self, site: Site, case: CaseResult, has_failed: bool) -> None:
        tally = self.tallies.setdefault(site, Tally())
        self.judged, self.failed = self.judged + 1, self.failed + has_failed
        tally.calls, tally.failed = tally.calls + 1, tally.failed + has_failed
        tally.by_other_route += not has_failed and any(each.route == OTHER_ROUTE for each in case.outputs)
        tally.allowance_used = max(tally.allowance_used, *(each.allowance_used or 0 for each in case.outputs))

    def add_failure(self, site: Site, case: CaseResult, like: Failure | None) -> Failure:
        """Lists the call that was counted last. In a long run, a site that keeps failing is only counted."""
        findings = like.findings if like else [finding for each in case.outputs for finding in each.findings]
        repeats = like.number if like else None
        failure = Failure(**vars(site), number=self.judged, outputs=case.outputs, findings=findings, repeats=repeats)
        if self.tallies[site].failed == 1 or len(self.failures) < _MOST_REPEATS_LISTED:
            self.failures.append(failure)
        return failure
