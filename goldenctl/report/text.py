"""Formats the words and numbers that every view shares."""

import os
import re
import textwrap
from dataclasses import dataclass

from goldenctl.verdict.results import CaseResult, Finding, OutputResult, Report, Sample

# Control characters, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
EXIT_WORDS = ("PASSED", "FAILED", "ERROR")  # by exit status
_DIGITS = {"float64": 17, "float32": 9, "hf32": 9}  # They tell any two values apart, as 6 do in narrower formats.


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text can neither steer a terminal nor break a document."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@dataclass(frozen=True)
class Screen:
    """Colours and wraps text for one output stream."""

    width: int = 80
    has_colour: bool = False
    is_terminal: bool = False

    def paint(self, text: str, *styles: str) -> str:
        codes = ";".join(str(_COLOURS[style]) for style in styles)
        return f"\x1b[{codes}m{printable(text)}\x1b[0m" if self.has_colour and styles else printable(text)

    def wrap(self, text: str, indent: int, *styles: str) -> list[str]:
        """Wraps text to the screen's width, and never breaks a name or a path."""
        margins = {"initial_indent": " " * indent, "subsequent_indent": " " * (indent + 2)}
        lines = textwrap.wrap(text, self.width, break_long_words=False, break_on_hyphens=False, **margins)  # type: ignore[arg-type]
        return [self.paint(line, *styles) for line in lines]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    if share > 9.99:
        return ">999%"
    return f"{share:.0%}" if share >= 0.01 or share == 0 else "<1%"


def fine_percent(share: float | None) -> str:
    """Formats a share as a percentage with two digits, even below 1%."""
    if share is None or share >= 0.1:
        return percent(share)
    return f"{100 * share:.2g}%" if share >= 1e-6 else "<0.0001%"


def size_text(nbytes: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


SAMPLE_HEADINGS = ("index", "actual", "expected", "error", "allowed")


def sample_cells(sample: Sample, dtype: str) -> tuple[str, ...]:
    digits = _DIGITS.get(dtype, 6)
    values = (number(sample.actual, digits), number(sample.expected, digits))
    return (str(list(sample.index)), *values, number(sample.error), number(sample.allowed))


def headline(report: Report) -> tuple[str, str]:
    """Gives a report's one word, and the counts behind it."""
    word = EXIT_WORDS[report.exit_status]
    if not report.cases:
        return word, report.error
    parts = [f"{report.count('pass'):,} of {counted(len(report.cases), 'case')} passed"]
    others = {
        "failed": report.count("fail"),
        "missing": report.count("missing"),
        "could not be judged": report.count("error"),
        "bitwise equal": sum(case.bitwise_match for case in report.cases),
        "equal in value": sum(case.value_match for case in report.cases),
        "left out, not present": report.left_out,
    }
    return word, ", ".join(parts + [f"{count:,} {what}" for what, count in others.items() if count])


def location(finding: Finding) -> str:
    return f"{os.path.basename(finding.file)}:{finding.line}" if finding.file else ""


def failures(case: CaseResult) -> list[OutputResult]:
    """Gives a case's outputs that did not pass. Those that merely follow from another fault come last."""
    return sorted((each for each in case.compared if each.status != "pass"), key=lambda each: bool(each.follows))


def consequence(output: OutputResult) -> str:
    return f"{output.message}, which follows from the fault in {output.follows}" if output.follows else output.message


def acceptance(output: OutputResult) -> list[str]:
    """Gives the sentences on an output's figures of acceptance, if they were measured."""
    if output.measured_against is None:
        return []
    errors = f"MERE {number(output.mere)}, MARE {number(output.mare)}, RMSE {number(output.rmse)}"
    against = "exact value" if output.measured_against == "exact" else "golden"
    lines = [f"{errors}, cosine {number(output.cosine, 9)}, against the {against}"]
    if found := output.cross_check:
        ratios = f"MERE {found.mere.ratio:.3g}, MARE {found.mare.ratio:.3g}, RMSE {found.rmse.ratio:.3g}"
        lines.append(f"ratios to the baseline: {ratios}, errors of small values {found.small_errors.ratio:.3g}")
    return lines


def figures(output: OutputResult) -> list[str]:
    """Gives the sentences on a compared output that come after its findings."""
    if output.max_abs_error is None:
        return []
    share = f"{output.mismatch_ratio:.2%} wrong; " if output.mismatches else ""
    lines = [
        f"{share}largest error {number(output.max_abs_error)}, mean {number(output.mean_abs_error)}",
        *acceptance(output),
        f"standard {output.standard}: {output.rule}",
    ]
    if output.allowance_width is not None:
        lines[-1] += f"; on average the allowance is {fine_percent(output.allowance_width)} of the output"
    if output.smallest_passing:
        settings = (
            f"{value:g} {name}" if name.startswith("times") else f"{name} = {value:g}"
            for name, value in output.smallest_passing.items()
        )
        lines.append(f"smallest setting that would pass: {' or '.join(settings)}")
    elif output.status == "fail" and output.allowance_used is not None and not output.cross_check:
        lines.append("no setting of this standard would pass it")
    return lines
