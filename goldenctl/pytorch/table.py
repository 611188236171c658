"""The ATen operators that are not left to PyTorch's decompositions, by name."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# From the first result's dtype, shape and strides, and the call's arguments with nodes for tensors, to nodes.
RULES: dict[str, Callable[..., Any]] = {}
# From the call's own arguments to its results, in PyTorch. One that returns NotImplemented leaves the call to the rest.
COMPOSITIONS: dict[str, Callable[..., Any]] = {}


def _adding_to(table: dict[str, Callable[..., Any]], names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return register


def rule(names: str) -> Callable[[Function], Function]:
    return _adding_to(RULES, names)


def composition(names: str) -> Callable[[Function], Function]:
    return _adding_to(COMPOSITIONS, names)
