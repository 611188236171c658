"""Renders a check as one HTML file that needs no script and fetches nothing."""

import html
import math
from collections.abc import Iterable
from pathlib import Path

from goldenctl.report.text import (
    SAMPLE_HEADINGS,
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
    printable,
    sample_cells,
)
from goldenctl.tensors.boxes import format_shape
from goldenctl.verdict.results import CaseResult, ErrorMap, Finding, OutputResult, Report

_SHADES = 6
_WIDEST_SCALE = 1e9  # from the least error that has its own shade to the largest
_LINES_AROUND = 30
_WITHIN = 4  # the histogram's classes that pass
_CASE_HEADINGS = (
    "result",
    "case",
    "output",
    "wrong",
    "largest error",
    "allowance used",
    "allowance / output",
    "remarks",
)


def escaped(text: str) -> str:
    return html.escape(printable(text))


def table_row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"


def _shade(size: float, least: float, most: float) -> int:
    """Gives an error's shade, on a log scale. The shade after the last is for NaN and infinity."""
    if math.isinf(size):
        return _SHADES
    return min(int(_SHADES * math.log(size / least) / math.log(most / least)), _SHADES - 1)


def _legend(least: float, most: float, has_nonfinite: bool) -> str:
    labels = [f"≤{number(least * (most / least) ** ((shade + 1) / _SHADES), 2)}" for shade in range(_SHADES)]
    if has_nonfinite:
        labels.append("NaN or infinity")
    return "".join(f'<span><i class="shade{shade}"></i>{label}</span>' for shade, label in enumerate(labels))


def _heat_map(errors: ErrorMap) -> str:
    cells = [(x, y, size) for y, row in enumerate(errors.sizes) for x, size in enumerate(row) if errors.shares[y][x]]
    sizes = [size for _, _, size in cells if 0 < size < math.inf] or [1.0]
    most = max(sizes)
    least = max(min(*sizes, most / 2), most / _WIDEST_SCALE)
    shades: dict[int, list[str]] = {}
    for x, y, size in cells:
        shades.setdefault(_shade(max(size, least), least, most), []).append(f"M{x} {y}h1v1h-1z")
    paths = "".join(f'<path class="shade{shade}" d="{"".join(marks)}"/>' for shade, marks in sorted(shades.items()))
    box = f"0 0 {len(errors.shares[0])} {len(errors.shares)}"
    return (
        f'<figure><svg class="map" role="img" aria-label="error heat map" viewBox="{box}" preserveAspectRatio="none">'
        f'{paths}</svg><div class="legend">{_legend(least, most, _SHADES in shades)}</div>'
        f"<figcaption>Heat map of the largest error among the wrong elements of each cell, over {escaped(errors.caption)}. "
        f"Row 0 is at the top; a cell is {errors.cell_rows:,} x {errors.cell_columns:,}.</figcaption></figure>"
    )


def _listing(finding: Finding) -> str:
    lines, previous = [], None
    for line, text in finding.listing.items():
        if finding.line and abs(line - finding.line) <= _LINES_AROUND:
            row = f"{line:>4}  {escaped(text)}"
            if previous and line > previous + 1:
                lines.append("")
            lines.append(f"<mark>{row}</mark>" if line == finding.line else row)
            previous = line
    return '<pre class="formula">' + "\n".join(lines) + "</pre>" if lines else ""


def _finding(finding: Finding) -> str:
    place = f" at <code>{escaped(location(finding))}</code>" if finding.file else ""
    return f'<p class="finding"><b>{finding.kind}</b>{place}: {escaped(finding.message)}</p>'


def _histogram(classes: list[tuple[str, int]]) -> str:
    top = math.log1p(max(count for _, count in classes))
    bars = "".join(
        f'<div>{count or ""}<i class="{"pass" if place < _WITHIN else "fail"}" '
        f'style="height:{70 * math.log1p(count) / top:.0f}%"></i>{label}</div>'
        for place, (label, count) in enumerate(classes)
    )
    caption = "Error histogram: elements by error divided by allowed error, on a log scale."
    return f'<figure><div class="histogram">{bars}</div><figcaption>{caption}</figcaption></figure>'


def output_details(output: OutputResult) -> str:
    placed = [each for each in output.findings if each.file]
    parts = [*map(_finding, output.findings), *map(_listing, placed[-1:])]
    tensor = f"{output.dtype}[{format_shape(output.shape)}]" if output.dtype else ""
    parts.append(f"<p><b>{escaped(output.name)}</b> {tensor} {escaped(consequence(output))}</p>")
    if output.follows:
        return "".join(parts)
    sentences = [*figures(output), *output.notes, *([f"dump: {output.dump}"] if output.dump else [])]
    parts += [f'<p class="soft">{escaped(sentence)}</p>' for sentence in sentences]
    if output.histogram:
        heat_map = _heat_map(output.error_map) if output.error_map else ""
        parts.append(f'<div class="figures">{heat_map}{_histogram(output.histogram)}</div>')
    if output.worst:
        samples = [("worst", output.worst), *((str(place), each) for place, each in enumerate(output.samples, 1))]
        rows = "".join(table_row([label, *sample_cells(sample, output.dtype)]) for label, sample in samples)
        parts.append(
            f'<div class="scroll"><table>{table_row(["mismatch", *SAMPLE_HEADINGS], "th")}{rows}</table></div>'
        )
    return "".join(parts)


def _status(case: CaseResult) -> str:
    return f'<span class="{case.status}">{case.status.upper()}</span>'


def _case_rows(place: int, case: CaseResult) -> str:
    name = escaped(case.name) if case.passed else f'<a href="#case-{place}">{escaped(case.name)}</a>'
    rows = []
    for output in case.outputs:
        remarks = [finding.kind for finding in output.findings] or output.notes
        if not remarks and output.bitwise_match:
            remarks = ["bitwise equal"]
        numbers = (
            f"{output.mismatches:,}",
            number(output.max_abs_error),
            percent(output.allowance_used),
            fine_percent(output.allowance_width),
        )
        rows.append(
            table_row(
                [
                    _status(case),
                    name,
                    escaped(output.name),
                    *map(escaped, numbers),
                    escaped("; ".join([*remarks, *acceptance(output)])),
                ]
            )
        )
    return "".join(rows)


def document(command: str, passed: bool, word: str, counts: str, body: str, style: str = "") -> str:
    """Makes a whole page, with its headline, around a body of HTML."""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{word}: goldenctl {command}</title><style>{Path(__file__).with_name("page.css").read_text()}{style}</style></head>
<body><h1 class="{"pass" if passed else "fail"}">{word}</h1><p>{escaped(counts)}</p>
{body}</body></html>"""


def render(report: Report) -> str:
    cases = list(enumerate(sorted(report.cases, key=lambda case: (case.passed, case.status == "missing"))))
    sections = "".join(
        f'<section id="case-{place}"><h2>{_status(case)} {escaped(case.name)}</h2>'
        + "".join(map(output_details, failures(case)))
        + "</section>\n"
        for place, case in cases
        if not case.passed
    )
    headings = table_row(_CASE_HEADINGS, "th")
    rows = "\n".join(_case_rows(place, case) for place, case in cases)
    body = f"""{sections}<section><h2>{counted(len(cases), "case")}</h2>
<div class="scroll"><table class="cases">{headings}{rows}</table></div></section>"""
    return document("check", report.passed, *headline(report), body)
