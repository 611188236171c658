"""Reads the reports that the guarded buffers of goldenctl_dump.h leave among the dumps."""

from contextlib import suppress
from pathlib import Path

from goldenctl.verdict.results import Finding, OutputResult

_MOST_READ = 1000  # characters


def _failure(report: Path) -> OutputResult:
    text = ""
    with suppress(OSError), report.open(errors="replace") as file:  # The report fails the case, whatever it says.
        text = "; ".join(file.read(_MOST_READ).splitlines())
    finding = Finding("memory", f"the kernel writes to memory that it does not own, at {report.stem}")
    return OutputResult(report.name, "fail", message=text or "a guard was violated", findings=[finding])


def broken_guards(out: Path) -> list[OutputResult]:
    """Gives a failure for each report in a folder of dumps."""
    return [_failure(report) for report in sorted(out.glob("*.guard")) if report.is_file()]
