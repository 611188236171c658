"""Parses the text of a cell into lists, tables, numbers and words."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

from goldenctl.errors import GoldenctlError

_WORD = re.compile(r"""[^][{}:,\s'"]+""")


def _as_json(word: re.Match[str]) -> str:
    """Spells one word of a cell as JSON. nan and inf stay words, as they do in PyPTO's JSON."""
    for kind in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(word[0])):
                return repr(number)
    return word[0].lower() if word[0].lower() in ("true", "false") else json.dumps(word[0])


@lru_cache(4096)
def items_in(text: str) -> list[Any]:
    """Splits a cell into its items: `[2, 3],[3]` and `fp16, fp32` have two each. Do not change the cached list."""
    plain = re.sub(r"""['"]|,\s*(?=[]}]|$)""", "", unicodedata.normalize("NFKC", text))
    try:
        return json.loads(f"[{_WORD.sub(_as_json, plain)}]")
    except (ValueError, RecursionError):
        raise GoldenctlError(f"{text[:60]!r} is not a number, a word or a list") from None


def value_of(given: Any) -> Any:
    """Parses a CSV file's cell, or a JSON file's value, which may be text too. Gives None if it is empty."""
    if not isinstance(given, str):
        return given
    items = items_in(given)
    return items if len(items) > 1 else next(iter(items), None)


def list_of(given: Any) -> list[Any]:
    value = value_of(given)
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def lists_of(given: Any) -> list[Any]:
    """Parses one list for each tensor, with or without brackets around them all."""
    value = list_of(given)
    return value if value and isinstance(value[0], list) else [value]


def is_true(given: Any) -> bool:
    values = list_of(given)
    if values not in ([], [0], [1]):
        raise GoldenctlError(f"{given!r} is neither true nor false")
    return values == [1]
