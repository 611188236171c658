"""The registries in which the front ends look up how to record a call."""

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


# NumPy's functions and ufuncs. An entry takes the call's own arguments.
CALLS = Registry()
# ATen's operators, from the first result's dtype, shape and strides, and the arguments with nodes for tensors, to nodes.
LOWERINGS = Registry()
# ATen's operators, written in PyTorch. An entry that returns NotImplemented leaves the call to the other ways.
COMPOSITIONS = Registry()
# The formulas that users supply for ATen's operators, in PyTorch. They come before all other ways.
SUPPLIED = Registry()
implements, lowering, composition = CALLS.register, LOWERINGS.register, COMPOSITIONS.register
