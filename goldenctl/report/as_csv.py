"""Renders a check as a table for a spreadsheet, with one row for each output."""

import csv
import io
import re

from goldenctl.report.text import printable
from goldenctl.tensors.boxes import format_shape
from goldenctl.verdict.results import OutputResult, Report

_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel reads the file in the system's own encoding.
_FIGURES = ("mere", "mare", "rmse", "cosine", "measured_against", "max_abs_error", "mean_abs_error")
_OF_CROSS_CHECK = {
    f"{figure}_{part}": (figure, part)
    for figure in ("mare", "mere", "rmse", "small_errors")
    for part in ("dump", "baseline", "ratio", "limit")
}
_LAST = ("elements", "mismatches", "rule", "message", "dump", "golden", "baseline")
_PLAIN_START = re.compile(r"[^\W\d]|\.{0,2}/")  # No number or formula starts with a letter, or as a path does.
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
# The truths, dates and times that do start with a letter, in English and in Chinese.
_VALUE = re.compile(rf"(true|false)\s*$|({_MONTHS})\W*\d|[〇一二三四五六七八九十]+[年月时]|[上下]午", re.IGNORECASE)


def as_text(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet might take for a number, a date, a truth or a formula."""
    text = printable(text)
    return text if not text or (_PLAIN_START.match(text) and not _VALUE.match(text)) else f"'{text}"


def _row(case: str, output: OutputResult, has_ratios: bool) -> dict[str, object]:
    row: dict[str, object] = {"case": case, "output": output.name, "status": output.status, "standard": output.standard}
    row |= {"dtype": output.dtype, "shape": f"[{format_shape(output.shape)}]" if output.dtype else ""}
    row |= {name: getattr(output, name) for name in _FIGURES}
    if has_ratios:
        found = output.cross_check
        row["level"] = found and found.level
        row |= {name: found and getattr(found.ratios()[x], part) for name, (x, part) in _OF_CROSS_CHECK.items()}
    row |= {name: getattr(output, name) for name in _LAST}
    return {name: as_text(x) if isinstance(x, str) and name != "shape" else x for name, x in row.items()}


def render(report: Report) -> str:
    outputs = [(case.name, output) for case in report.cases for output in case.outputs]
    has_ratios = any(output.standard == "cross-check" for _, output in outputs)
    # A table with no row in it would read as a pass.
    rows = [_row(*each, has_ratios) for each in outputs or [("", OutputResult("", message=report.error))]]
    page = io.StringIO()
    # All text is quoted, since some spreadsheets also split at semicolons and tabs.
    csv.writer(page, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(row.values() for row in rows)
    return _BYTE_ORDER_MARK + ",".join(rows[0]) + "\n" + page.getvalue().removesuffix("\n")
