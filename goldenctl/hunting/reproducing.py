"""Writes a case as the text of a catalog."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tomlkit

from goldenctl.cases.catalog.case import Case


def _plain(value: Any) -> Any:
    """Converts keywords to what TOML can hold. From Python they may have tuples, NumPy's numbers and dtypes."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items() if each is not None and each != {}}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float | str) else str(getattr(value, "__name__", value))


def as_toml(case: Case) -> str:
    """Gives a catalog that reproduces the case. The name and the seed stay, since the inputs depend on both."""
    table = _plain({**case.table, "op": case.op.name, "regime": case.regime})
    for name, given in case.inputs.items():
        if given.source.kind == "file":
            side = "extra_inputs" if name in table.get("extra_inputs", {}) else "inputs"
            table[side][name]["file"] = os.path.abspath(given.source.args[0])
    top: dict[str, Any] = {"seed": case.seed}
    if not case.op.family:
        dependencies = case.op.dependencies
        plugin = dependencies.plugin if dependencies else case.op.formula.__code__.co_filename
        top["plugins"] = [os.path.abspath(plugin)]
    suite, _, name = case.name.partition(".")
    return tomlkit.dumps({**top, "suite": {suite: {"cases": {name: table}}}})
