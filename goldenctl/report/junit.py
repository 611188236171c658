"""Renders a check as JUnit XML, in the subset that Jenkins and GitLab both read."""

from collections import defaultdict
from xml.etree import ElementTree

from goldenctl.report.terminal import failure_lines
from goldenctl.report.text import Screen, failures, location, printable
from goldenctl.support.file_names import DATA_SUFFIXES
from goldenctl.verdict.results import CaseResult, Finding, OutputResult, Report


def _counts(cases: list[CaseResult]) -> dict[str, str]:
    return {
        "tests": str(len(cases)),
        "failures": str(sum(case.status in ("fail", "missing") for case in cases)),
        "errors": str(sum(case.status == "error" for case in cases)),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }


def _add_case(suite: ElementTree.Element, case: CaseResult) -> None:
    classname = suite.get("name", "")
    name = printable(case.name if classname == "goldenctl" else case.name.partition(".")[2])
    element = ElementTree.SubElement(suite, "testcase", classname=classname, name=name, time=f"{case.seconds:.3f}")
    if not case.passed:
        output = next(output for output in failures(case) if output.status == case.status)
        first = output.findings[0] if output.findings else Finding(case.status, output.message)
        message = f"{location(first)}: {first.message}" if first.file else first.message
        problem = ElementTree.SubElement(element, "error" if case.status == "error" else "failure")
        problem.attrib.update(type=first.kind, message=printable(message))
        problem.text = "\n".join(failure_lines(case, Screen(width=120)))  # GitLab shows only this.
    elif notes := [note for output in case.outputs for note in output.notes]:
        ElementTree.SubElement(element, "system-out").text = printable("\n".join(notes))


def render(report: Report) -> str:
    # A report with no test in it would read as a pass.
    cases = report.cases or [CaseResult("check", [OutputResult("", message=report.error)])]
    suites = defaultdict(list)
    for case in cases:
        suite, _, rest = case.name.partition(".")
        suites[suite if suite and rest and f".{rest}" not in DATA_SUFFIXES else "goldenctl"].append(case)
    root = ElementTree.Element("testsuites", {"name": "goldenctl", **_counts(cases)})
    for name, members in suites.items():
        attributes = {"name": printable(name), **_counts(members), "skipped": "0"}
        element = ElementTree.SubElement(root, "testsuite", attributes)
        for case in members:
            _add_case(element, case)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")
