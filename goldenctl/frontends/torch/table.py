"""The ATen operators that are not left to PyTorch's decompositions, by name."""

from collections.abc import Callable
from typing import Any

from goldenctl.frontends.numpy.registry import Function, adding_to

# From the first result's dtype, shape and strides, and the call's arguments with nodes for tensors, to nodes.
LOWERINGS: dict[str, Callable[..., Any]] = {}
# From the call's own arguments to its results, in PyTorch. One that returns NotImplemented leaves the call to the rest.
COMPOSITIONS: dict[str, Callable[..., Any]] = {}


def lowering(names: str) -> Callable[[Function], Function]:
    return adding_to(LOWERINGS, names.split())


def composition(names: str) -> Callable[[Function], Function]:
    return adding_to(COMPOSITIONS, names.split())
