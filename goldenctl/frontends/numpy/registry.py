"""The decorator with which both front ends fill their tables of calls."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def adding_to(table: dict[str, Callable[..., Any]], names: Sequence[str]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names, function))
        return function

    return register
