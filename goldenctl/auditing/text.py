"""Renders an audit for people: the first wrong call in full, and then the others in groups."""

import linecache
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from goldenctl.auditing.results import LEFT_OUT, Failure, Results, Site
from goldenctl.report import terminal
from goldenctl.report.text import Screen, counted, failures, printable
from goldenctl.verdict.results import CaseResult, OutputResult

Some = TypeVar("Some", bound=Site)
_MOST_GROUPS, _MOST_NAMES = 10, 3
_MOST_OUTPUTS = 3  # A wrong cache has two for each layer.


def headline(found: Results) -> tuple[str, str]:
    """Gives an audit's one word, and the counts behind it."""
    calls = counted(found.judged, f"{found.subject} call")
    skipped = sum(each.count for each in found.skipped)
    rest = f", and {skipped:,} more {'was' if skipped == 1 else 'were'} not judged" if skipped else ""
    if found.failed:
        return "FAILED", f"{found.failed:,} of {calls} failed{rest}"
    if found.gaps and found.judged:
        return "ERROR", f"{min(each.title for each in found.gaps)} could not be judged; {calls} passed{rest}"
    return ("PASSED", f"{calls} passed{rest}") if found.judged else ("ERROR", f"no {found.subject} call was judged")


def source_of(site: Site) -> str:
    return f"{site.location}  {linecache.getline(site.file, site.line or 0).strip()}".strip() if site.file else ""


def wrong_outputs(failure: Failure) -> list[OutputResult]:
    return [each for each in failures(CaseResult("", failure.outputs)) if each.status == "fail"][:_MOST_OUTPUTS]


def _grouped(sites: Iterable[Some], key: Callable[[Some], object]) -> list[list[Some]]:
    groups: dict[object, list[Some]] = {}
    for site in sites:
        groups.setdefault(key(site), []).append(site)
    return [*groups.values()]


def _described(group: Sequence[Site], most_names: int | None) -> str:
    """Names the operator or class of like calls, and the modules that they were in."""
    first, names = group[0], [*dict.fromkeys(each.module for each in group if each.module)]
    shown = names[:most_names]
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    place = f" at {first.location}" if first.file and len({each.location for each in group}) == 1 else ""
    return f"{first.operator or first.module_class}{place}" + (f" in {', '.join(shown)}{more}" if names else "")


def _cause(failure: Failure) -> str:
    return failure.findings[0].message if failure.findings else wrong_outputs(failure)[0].message


def summary(found: Results) -> str:
    """Gives the gist in one line. pytest shows no more than a few lines of an object."""
    gists = [f"FAILED: {first.title}, {first.location}: {_cause(first)}" for first in found.failures[:1]]
    return printable(gists[0] if gists else ": ".join(headline(found)))


def lists(found: Results, most_names: int | None = None) -> dict[str, list[str]]:
    """Gives the lines that follow the first wrong call, by their headings."""
    later = _grouped(found.failures[1:], lambda each: each.kind)
    left_out = sum(each.count for each in found.skipped if each.reason == LEFT_OUT)
    unwanted = [f"the patterns left out {counted(left_out, 'call')}"] if left_out else []
    skipped = _grouped(
        (each for each in found.skipped if each.reason != LEFT_OUT),
        lambda each: (each.operator or each.module_class, each.reason),
    )
    other = _grouped(found.other_route, lambda each: each.operator or each.module_class)
    sections = {
        "Later wrong calls": [
            f"{_described(each, most_names)} ({counted(len(each), 'call')}): {_cause(each[0])}" for each in later
        ],
        "Not judged": [
            f"{_described(each, most_names)} ({counted(sum(x.count for x in each), 'call')}): {each[0].reason}"
            for each in skipped
        ],
        "Passed only by another route, such as 16-bit steps or sums": [_described(each, most_names) for each in other],
        "Notes": unwanted + found.notes,
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def render(found: Results, screen: Screen) -> str:
    lines = screen.wrap(": ".join(headline(found)), 0)
    for first in found.failures[:1]:
        lines += ["", *screen.wrap(f"The first wrong call is {first.title}", 0)]
        lines += [screen.paint(f"  {source_of(first)}")] if first.file else []
        for output in wrong_outputs(first):
            lines += ["", *terminal.output_lines(output, screen)]
    for heading, items in lists(found, _MOST_NAMES).items():
        more = [f"and {len(items) - _MOST_GROUPS:,} more, which html() lists"] if len(items) > _MOST_GROUPS else []
        lines += ["", f"{heading}:", *(line for each in items[:_MOST_GROUPS] + more for line in screen.wrap(each, 2))]
    return "\n".join(lines)
