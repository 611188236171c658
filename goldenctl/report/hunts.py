"""Renders hunts, for people and for programs."""

from collections.abc import Sequence
from typing import Any

from goldenctl.hunting.outcome import Hunt
from goldenctl.report import as_json, terminal
from goldenctl.report.text import EXIT_WORDS, Screen, counted, failures

_STYLES = {"pass": "green", "error": "yellow"}


def exit_status(hunts: Sequence[Hunt]) -> int:
    return max(each.exit_status for each in hunts)


def _circumstances(hunt: Hunt) -> str:
    sizes = "".join(f", with {key} = {value}" for key, value in hunt.changes.items())
    return f"trial {hunt.trials} failed, on {hunt.regime} inputs{sizes}"


def _lines(hunt: Hunt, screen: Screen) -> list[str]:
    word = screen.paint("FAIL" if hunt.failure else hunt.status.upper(), "bold", _STYLES.get(hunt.status, "red"))
    summary = _circumstances(hunt) if hunt.failure else hunt.message or counted(hunt.trials, "trial")
    lines = [f"{word} {screen.paint(hunt.name, 'bold')}: {screen.paint(summary)}"]
    lines += [line for note in hunt.notes for line in screen.wrap(f"note: {note}", 2, "yellow")]
    if not (failure := hunt.failure):
        return lines
    if hunt.cause:
        lines += screen.wrap(hunt.cause.message, 2, "bold")
    elif failure.kind != "wrong":
        lines += screen.wrap(failure.message, 2, "bold")
    lines += [line for layout in failure.layouts for line in screen.wrap(layout, 4)]
    if failure.checked and failure.kind != "missing":
        for output in failures(failure.checked):
            lines += terminal.output_lines(output, screen)
    if failure.output:
        lines += ["", "  The kernel's output:", *(screen.paint(f"    {line}") for line in failure.output.splitlines())]
    heading = "This catalog has its values" if failure.layouts else "This catalog reproduces it"
    if hunt.code:
        heading = "This reproduces it, given your `kernel` and `golden`"
    return [*lines, "", f"  {heading}:", "", *map(screen.paint, (hunt.code or hunt.toml).splitlines()), ""]


def render(hunts: Sequence[Hunt], screen: Screen) -> str:
    lines = [line for hunt in hunts for line in _lines(hunt, screen)]
    if len(hunts) > 1:
        passed = sum(each.passed for each in hunts)
        total = f"{EXIT_WORDS[exit_status(hunts)]}: {passed:,} of {counted(len(hunts), 'case')} passed"
        lines.append(screen.paint(total, "bold"))
    return "\n".join(lines)


def _as_data(hunt: Hunt) -> dict[str, Any]:
    failure = hunt.failure
    return {
        **{key: getattr(hunt, key) for key in ("name", "passed", "status", "trials", "message", "notes", "regime")},
        "kind": failure and failure.kind,
        "output": failure and failure.output,
        "outputs": [as_json.of_output(each) for each in failure.outputs] if failure else [],
        "toml": hunt.toml or None,
    }


def render_json(hunts: Sequence[Hunt]) -> str:
    return as_json.dumps({"format": as_json.FORMAT, "passed": all(hunts), "cases": [*map(_as_data, hunts)]})
