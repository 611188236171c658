"""Holds the public functions. `goldenctl` exports them lazily, and the command line is built on them."""

import os
from collections.abc import Iterable, Sequence

PathLike = str | os.PathLike[str]
Patterns = str | Sequence[str] | None


def as_list(given: Patterns) -> list[str] | None:
    if given is None:
        return None
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
