"""Renders an audit as one HTML file that needs no script and fetches nothing."""

from goldenctl.auditing.results import Failure, Results, Site, Tally
from goldenctl.auditing.text import headline, lists, source_of, wrong_outputs
from goldenctl.report.html import document, escaped, output_details, table_row
from goldenctl.report.text import percent

_MOST_DETAILED = 20
_HEADINGS = ("layer", "calls", "failed", "other route", "allowance used", "", "most by")
_STYLE = """
.bar { width: 12rem; height: .7rem; background: var(--card); outline: 1px solid var(--line); }
.bar i { display: block; height: 100%; background: currentColor; }
"""


def _failure(failure: Failure) -> str:
    heading = f'<h2><span class="fail">FAIL</span> {escaped(failure.title)}</h2>'
    place = f'<p class="soft">call {failure.number:,} <code>{escaped(source_of(failure))}</code></p>'
    return f"<section>{heading}{place}{''.join(map(output_details, wrong_outputs(failure)))}</section>\n"


def _layer(name: str, tallies: dict[Site, Tally]) -> str:
    calls, failed, other = (
        sum(vars(each)[key] for each in tallies.values()) for key in ("calls", "failed", "by_other_route")
    )
    site, most = max(tallies.items(), key=lambda each: (each[1].failed > 0, each[1].allowance_used))
    share = 1 if failed else min(most.allowance_used, 1)
    bar = f'<div class="bar {"fail" if failed else "pass"}"><i style="width:{share:.0%}"></i></div>'
    counts = (f"{each:,}" if each else "" for each in (calls, failed, other))
    return table_row(
        [
            escaped(name),
            *counts,
            escaped(percent(most.allowance_used)),
            bar,
            escaped(site.operator or site.module_class or ""),
        ]
    )


def render(found: Results) -> str:
    explained = [each for each in found.failures if each.repeats is None]
    sections = [*map(_failure, explained[:_MOST_DETAILED])]
    for heading, lines in lists(found).items():
        sections.append(
            f"<section><h2>{heading}</h2>{''.join(f'<p>{escaped(line)}</p>' for line in lines)}</section>\n"
        )
    layers: dict[str, dict[Site, Tally]] = {}
    for site, tally in found.tallies.items():
        layers.setdefault(site.layer, {})[site] = tally
    rows = "\n".join(map(_layer, layers, layers.values()))
    body = f"""{"".join(sections)}<section><h2>The allowance that each layer used, in the order of the calls</h2>
<div class="scroll"><table>{table_row(_HEADINGS, "th")}{rows}</table></div></section>"""
    return document("audit", found.passed, *headline(found), body, _STYLE) + "\n"
