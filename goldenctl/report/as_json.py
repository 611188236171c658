"""Renders a check as strict JSON, for programs."""

import json
import math
from dataclasses import is_dataclass
from typing import Any

from goldenctl.verdict.results import OutputResult, Report

FORMAT = 1


def strict(value: Any) -> Any:
    """Converts a value to plain data, with non-finite numbers as the strings "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    return strict(vars(value)) if is_dataclass(value) else value


def dumps(value: Any) -> str:
    return json.dumps(strict(value), allow_nan=False)


def of_output(output: OutputResult) -> dict[str, Any]:
    fields = {key: value for key, value in vars(output).items() if key not in ("error_map", "histogram")}
    findings = [{key: value for key, value in vars(each).items() if key != "listing"} for each in output.findings]
    return {**fields, "findings": findings, "mismatch_ratio": output.mismatch_ratio}


def render(report: Report) -> str:
    total, passed = len(report.cases), report.count("pass")
    summary = {
        "total": total,
        "passed": passed,
        "failed": total - passed,
        "missing": report.count("missing"),
        "errors": report.count("error"),
        "left_out": report.left_out,
        "pass_rate": passed / total if total else 0.0,
        "bitwise_match": sum(case.bitwise_match for case in report.cases),
        "value_match": sum(case.value_match for case in report.cases),
    }
    cases = [
        {"name": case.name, "passed": case.passed, "status": case.status, "outputs": [*map(of_output, case.outputs)]}
        for case in report.cases
    ]
    heading = {"format": FORMAT, "passed": report.passed, "error": report.error or None}
    return dumps({**heading, "summary": summary, "cases": cases})
