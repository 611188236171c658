"""Applies a suite's defaults and expands sweeps, which gives one table of keys for each case."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from goldenctl.cases.catalog.tensor_keys import SIDES
from goldenctl.errors import unknown
from goldenctl.inputs.sources import KINDS
from goldenctl.support.parameters import Table, checked, require, tables_in

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def merged(defaults: Table, own: Table) -> dict[str, Any]:
    """Lays `own` over the defaults key by key, inside `inputs` and `outputs` too. A new source replaces the old one."""
    table = {**defaults, **own}
    for side in SIDES:
        if side in defaults and side in own:
            table[side] = tables_in(side, defaults[side])
            for name, keys in tables_in(side, own[side]).items():
                dropped = (*KINDS, "along") if any(kind in keys for kind in KINDS) else ()
                kept = {key: value for key, value in table[side].get(name, {}).items() if key not in dropped}
                table[side][name] = {**kept, **keys}
    return table


def sweep_axes(table: Table) -> dict[str, list[Any]]:
    """Gives the lists of values that a sweep combines, by dotted key."""

    def leaves(prefix: str, nested: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
        for key, values in nested.items():
            if isinstance(values, dict):
                yield from leaves(f"{prefix}{key}.", values)
            else:
                require(isinstance(values, list) and values, f"sweep.{prefix}{key} must be a list of values")
                yield prefix + key, values

    return dict(leaves("", checked("sweep", table.get("sweep", {}), dict)))


def count(table: Table) -> int:
    return math.prod(map(len, sweep_axes(table).values()))


def _spelled(value: Any) -> str:
    """Spells a value as part of a test's name, where `-` would start a filter's negative part."""
    if isinstance(value, list):
        return "x".join(map(_spelled, value)) or "scalar"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.replace("-", "m").replace("+", "").replace(".", "p" if isinstance(value, float) else "_")


def as_glob(template: str) -> str:
    return _PLACEHOLDER.sub("*", template)


def _with_value(table: Table, dotted_key: str, value: Any) -> Table:
    first, *inner = dotted_key.split(".")
    for part in reversed(inner):
        value = {part: value}
    if inner and first not in SIDES:
        value = {**checked(first, table.get(first, {}), dict), **value}
    return merged(table, {first: value})


def _filled_in(template: str, values: Table) -> str:
    return _PLACEHOLDER.sub(lambda found: _spelled(values[found[1]]), template)


def expanded(template: str, table: Table) -> Iterator[tuple[str, Table]]:
    """Yields the name and the keys of each case of a sweep."""
    axes = sweep_axes(table)
    if not axes:
        yield template, table
        return
    named = _PLACEHOLDER.findall(template)
    for key in named:
        if key not in axes and key not in table:
            raise unknown("key in the name,", key, axes)
    for key, values in axes.items():
        is_told_apart = key in named or len(values) == 1
        require(is_told_apart, f"sweep.{key} needs {{{key}}} in the name, or its cases would share one")
    for combination in itertools.product(*axes.values()):
        chosen, case = dict(zip(axes, combination, strict=True)), table
        for key, value in chosen.items():
            case = _with_value(case, key, value)
        yield _filled_in(template, {**table, **chosen}), case
