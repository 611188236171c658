"""Formats what gen, list, clean and show print."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from goldenctl.report.text import Screen, counted, number, size_text
from goldenctl.support.parameters import REQUIRED

if TYPE_CHECKING:
    from goldenctl.cases.folder.cleaning import Cleaned
    from goldenctl.cases.folder.inspection import Statistics
    from goldenctl.cases.generate.base_job import Listed, Made
    from goldenctl.frontends.operators.declare import Operator
    from goldenctl.tensors.spec import TensorSpec

_MOST_LINES = 100
_NAME_COLUMN = 19  # after the state and the size
_STATE_STYLES = {"fresh": "green", "stale": "yellow", "missing": "dim"}


def _first_lines(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"... and {len(lines) - _MOST_LINES:,} more"]


def made_lines(results: "Sequence[Made]", root: str, seconds: float, screen: Screen) -> list[str]:
    built, word = [each for each in results if each.status == "built"], screen.paint("built", "green")
    lines = [f"{word} {size_text(each.nbytes):>9}  {screen.paint(each.name)}" for each in built]
    counts = Counter(each.status for each in results)
    problems = "".join(f", {counts[status]:,} {status}" for status in ("failed", "refused") if counts[status])
    size = size_text(sum(each.nbytes for each in results))
    cases = f"{counts['built']:,} built, {counts['fresh']:,} already fresh{problems}"
    summary = f"{cases}: {size} in {root}, {seconds:.2f} s"
    return [*_first_lines(lines), screen.paint(summary, "bold")]


def _tensors(specs: "Iterable[TensorSpec]") -> str:
    return ", ".join(f"{spec.name} {spec.describe()}" for spec in specs)


def listed_lines(cases: "Sequence[Listed]", screen: Screen) -> list[str]:
    """Gives one line for each case, or two on a terminal that is too narrow for one."""
    has_many_sources = len({case.source for case in cases}) > 1
    width = min(max((len(case.name) for case in cases), default=0), 70)
    rows = []
    for case in cases:
        detail = f"{case.op}: {_tensors(case.inputs)} -> {_tensors(case.outputs)}" if case.outputs else case.op
        detail += f" ({case.source})" if has_many_sources or not case.outputs else ""
        detail += f"; stale because {case.reason}" if case.reason else ""
        state = screen.paint(f"{case.state:<7}", _STATE_STYLES[case.state])
        rows.append((f"{state} {size_text(case.nbytes) if case.nbytes else '-':>9}  ", case.name, detail))
    room = screen.width - (_NAME_COLUMN + width + 2)
    fits = not screen.is_terminal or all(len(detail) <= room for _, _, detail in rows)
    lines = []
    for start, name, detail in rows:
        if fits:
            lines.append(start + screen.paint(f"{name:<{width}}  {detail}"))
        else:
            lines += [start + screen.paint(name), *screen.wrap(detail, _NAME_COLUMN, "dim")]
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(Counter(case.state for case in cases).items()))
    total = size_text(sum(case.nbytes for case in cases))
    return [*lines, screen.paint(f"{counted(len(cases), 'case')}, {total}: {states or 'none'}", "bold")]


def listed_data(case: "Listed") -> dict[str, Any]:
    def tensors(specs: "Iterable[TensorSpec]") -> dict[str, Any]:
        return {spec.name: {"shape": spec.shape, "dtype": spec.dtype.name, "bin_file": spec.file} for spec in specs}

    fields = {key: getattr(case, key) for key in ("name", "op", "state", "reason", "source")}
    return {**fields, "bytes": case.nbytes, "inputs": tensors(case.inputs), "outputs": tensors(case.outputs)}


def cleaned_lines(results: "Sequence[Cleaned]", dry_run: bool, screen: Screen) -> list[str]:
    verb, done = "would remove" if dry_run else "removed", [each for each in results if not each.error]
    lines = [
        screen.paint(f"{verb} {size_text(each.nbytes):>9}  {each.name}")
        + (f" (kept {counted(each.kept, 'file')} that goldenctl did not write)" if each.kept else "")
        for each in done
    ]
    total = f"{verb} {counted(len(done), 'case')}, {size_text(sum(each.nbytes for each in done))}"
    return [*(lines if dry_run else _first_lines(lines)), screen.paint(total if done else "nothing to remove", "bold")]


def _default(value: Any) -> str:
    if value is REQUIRED:
        return ""
    if value in (None, ()):
        return "?"
    return "=" + (str(value).lower() if isinstance(value, bool) else str(value))


def operator_data(op: "Operator") -> dict[str, Any]:
    inputs, outputs = op.tensor_names()
    return {
        "name": op.name,
        "aliases": op.names[1:],
        "family": op.family or "plugins",
        "summary": op.summary,
        "parameters": [name + _default(parameter.default) for name, parameter in op.parameters.items()],
        "inputs": inputs,
        "outputs": outputs,
    }


def operator_lines(operators: "Iterable[Operator]", screen: Screen) -> list[str]:
    lines, family = [], None
    for op in map(operator_data, operators):
        if op["family"] != family:
            family = op["family"]
            lines += ["", screen.paint(family, "bold")]
        tensors = f"{', '.join(op['inputs'])} -> {', '.join(op['outputs'])}"
        lines += screen.wrap(f"{', '.join([op['name'], *op['aliases']])}: {op['summary']}", 2, "cyan")
        lines += screen.wrap(f"{tensors}; {' '.join(op['parameters'])}", 6)
    return [*lines[1:], "", "A parameter with ? is optional; one with = has that default."]


def statistics_lines(spec: "TensorSpec", each: "Statistics", screen: Screen) -> list[str]:
    figures = ", ".join(f"{key} {number(getattr(each, key), 6)}" for key in ("min", "max", "mean", "std"))
    counts = {"zero": each.zeros, "NaN": each.nans, "infinite": each.infinities}
    special = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return [screen.paint(f"{spec.name} {spec.describe()}  {spec.file}", "bold"), *screen.wrap(figures + special, 2)]
