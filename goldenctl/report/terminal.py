"""Renders a check for people: the verdict, then each failure with its findings, then a line per case."""

import io
from collections import defaultdict

from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.report.text import (
    SAMPLE_HEADINGS,
    Screen,
    acceptance,
    consequence,
    counted,
    failures,
    figures,
    fine_percent,
    headline,
    location,
    number,
    percent,
    sample_cells,
)
from goldenctl.tensors.boxes import ceil_div, format_shape
from goldenctl.verdict.results import CaseResult, ErrorMap, Finding, OutputResult, Report

MOST_DETAILED = 10
MOST_PASSES_LISTED = 100
_MAP_LINES = 8
_SCREENFUL = 24  # After more lines than this, the verdict has scrolled away.
_BY_OTHER_ROUTE = "it passes only by another route than the formula's own, such as 16-bit steps"
_STYLES = {"pass": "green", "fail": "red", "missing": "yellow", "error": "yellow"}


def _samples_table(output: OutputResult, screen: Screen) -> list[str]:
    from rich.console import Console  # Only failures pay for importing it.
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for heading in ("", *SAMPLE_HEADINGS):
        table.add_column(heading, justify="left" if heading in ("", "index") else "right", no_wrap=True)
    assert output.worst
    table.add_row(*map(Text, ("worst", *sample_cells(output.worst, output.dtype))))
    for place, sample in enumerate(output.samples):
        label = "first" if place == 0 else ""
        table.add_row(*map(Text, (label, *sample_cells(sample, output.dtype))))
    page = io.StringIO()
    console = Console(file=page, width=1000, color_system="standard" if screen.has_colour else None)
    console.print(table)
    return ["  " + line.rstrip() for line in page.getvalue().splitlines()]


def _mark(share: float) -> str:
    if share == 0:
        return "."
    if share < 0.1:
        return ":"
    return "+" if share < 0.9 else "#"


def _map_lines(errors: ErrorMap, screen: Screen) -> list[str]:
    step = ceil_div(len(errors.shares), _MAP_LINES)
    lines = screen.wrap(f"errors over {errors.caption}  (. none  : few  + many  # nearly all)", 4, "dim")
    for first in range(0, len(errors.shares), step):
        shares = [sum(column) / len(column) for column in zip(*errors.shares[first : first + step], strict=True)]
        marks = "".join(map(_mark, shares))
        lines.append(f"    {first * errors.cell_rows:>8} {marks}")
    return lines


def _finding_lines(finding: Finding, screen: Screen) -> list[str]:
    if not finding.file:
        return screen.wrap(f"{finding.kind}: {finding.message}", 2, "bold", "cyan")
    heading = screen.paint(f"  {finding.kind}: {location(finding)}  {finding.source or ''}".rstrip(), "bold", "cyan")
    return [heading, *screen.wrap(finding.message, 4, "bold", "cyan")]


def output_lines(output: OutputResult, screen: Screen) -> list[str]:
    tensor = f"{output.name} {output.dtype}[{format_shape(output.shape)}]" if output.dtype else output.name
    lines = [line for finding in output.findings for line in _finding_lines(finding, screen)]
    lines += screen.wrap(f"{tensor}: {consequence(output)}" if tensor else output.message, 2)
    if output.follows:
        return lines
    for sentence in (*figures(output), *(f"note: {note}" for note in output.notes)):
        lines += screen.wrap(sentence, 4)
    if output.worst:
        lines += ["", *_samples_table(output, screen)]
    if output.error_map and output.elements > 1:
        lines += ["", *_map_lines(output.error_map, screen)]
    return lines


def failure_lines(case: CaseResult, screen: Screen) -> list[str]:
    lines = [f"{screen.paint(case.status.upper(), 'bold', _STYLES[case.status])} {screen.paint(case.name, 'bold')}"]
    for turn, output in enumerate(failures(case)):
        if turn and len(lines) > 2:
            lines.append("")
        lines += output_lines(output, screen)
    return lines


def _row(label: str, cases: list[CaseResult], screen: Screen) -> str:
    outputs = [output for case in cases for output in case.outputs]
    used, width, error = (
        max((value for each in outputs if (value := getattr(each, name)) is not None), default=None)
        for name in ("allowance_used", "allowance_width", "max_abs_error")
    )
    status = cases[0].status
    largest = "bitwise" if all(case.bitwise_match for case in cases) else number(error)
    cells = f"{percent(used):>5} {fine_percent(width):>9} {largest:>9}"
    if status != "pass":
        cells = next((finding.kind for output in outputs for finding in output.findings), "")
    word = status if status == "pass" else status.upper()
    return f"{screen.paint(word, _STYLES[status])} {cells:>{29 - len(word)}} {screen.paint(label)}"


def _table(report: Report, screen: Screen, verbose: bool) -> list[str]:
    passes = [case for case in report.cases if case.passed]
    groups = defaultdict(list)
    lists_each = verbose or len(passes) <= MOST_PASSES_LISTED
    for case in passes:
        suite = case.name.partition(".")[0]
        groups[case.name if lists_each else f"{suite}.*"].append(case)
    lines = [screen.paint(f"{'used':>10} {'allowance':>9} {'max error':>9} case", "dim")]
    for pattern, cases in groups.items():
        label = cases[0].name if len(cases) == 1 else f"{pattern} ({counted(len(cases), 'case')})"
        lines.append(_row(label, cases, screen))
    lines += [_row(case.name, [case], screen) for case in report.cases if not case.passed]
    return lines


def _acceptance(report: Report, screen: Screen, verbose: bool) -> list[str]:
    """Gives the figures of acceptance of the outputs that passed. A failure has shown its own."""
    passed = [(case, each) for case in report.cases for each in case.outputs if each.status == "pass"]
    measured = [(case, each) for case, each in passed if each.measured_against]
    if len(measured) > MOST_PASSES_LISTED and not verbose:
        return screen.wrap(f"{len(measured):,} outputs have MERE, MARE and RMSE; --verbose or --csv gives them.", 0)
    lines = []
    for case, output in measured:
        lines.append(screen.paint(f"{case.name}: {output.name}"))
        lines += [line for sentence in acceptance(output) for line in screen.wrap(sentence, 2)]
    return lines


def _notes(report: Report, screen: Screen) -> list[str]:
    """Gives the notes on passing outputs, and says each only once."""
    cases: dict[str, list[str]] = defaultdict(list)
    for case in report.cases:
        notes = [note for output in case.outputs if output.status == "pass" for note in output.notes]
        notes += [_BY_OTHER_ROUTE for output in case.outputs if output.route == OTHER_ROUTE]
        notes += [f"{each.name} is skipped, since {each.message}" for each in case.outputs if each.status == "skipped"]
        for note in dict.fromkeys(notes):
            cases[note].append(case.name)
    lines = []
    for note, names in cases.items():
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        lines += screen.wrap(f"note: {note} ({names[0]}{more})", 0, "yellow")
    return lines


def render(report: Report, screen: Screen, verbose: bool = False) -> str:
    word, counts = headline(report)
    heading = screen.wrap(f"{word}: {counts}", 0, "bold", "green" if report.passed else "red")
    lines = list(heading)
    failed = [case for case in report.cases if not case.passed]
    # A wrong value says more than a missing file does.
    failed.sort(key=lambda case: case.status == "missing")
    shown = failed if verbose else failed[:MOST_DETAILED]
    for case in shown:
        lines += ["", *failure_lines(case, screen)]
    if len(shown) < len(failed):
        lines += ["", f"{len(failed) - len(shown):,} more did not pass; --verbose or --html gives their details."]
    if len(report.cases) > 1 or report.passed:
        lines += ["", *_table(report, screen, verbose)]
    if measured := _acceptance(report, screen, verbose):
        lines += ["", *measured]
    if notes := _notes(report, screen):
        lines += ["", *notes]
    if len(lines) > _SCREENFUL:
        lines += ["", *heading]
    return "\n".join(lines)
