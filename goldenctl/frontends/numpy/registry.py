"""The decorator with which both front ends fill their tables of calls."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Registry(dict[str, Callable[..., Any]]):
    """The functions that record calls, by the names of those calls."""

    def register(self, names: str) -> Callable[[Function], Function]:
        """Gives a decorator that enters a function under each of the names, which spaces separate."""

        def enter(function: Function) -> Function:
            self.update(dict.fromkeys(names.split(), function))
            return function

        return enter
