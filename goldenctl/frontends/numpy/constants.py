"""Lets NumPy itself compute what depends on no input, so that tables and masks may be built in any way."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.numpy.session import NoRuleError, has_doubts, is_recording
from goldenctl.frontends.registries import implements
from goldenctl.graph.node import ancestors
from goldenctl.tensors import trees
from goldenctl.tensors.dtypes import Array

LARGEST_TABLE = 1 << 22  # elements. A table is held whole, so a larger constant is recorded instead.


@implements("are_tables")
def are_tables(args: Any, kwargs: dict[str, Any]) -> bool:
    """Says whether all arrays in a call are constants that are certain, and small enough for NumPy to compute."""
    given = trees.instances(Recorded | np.ndarray, args, *kwargs.values())
    nodes = [each.node for each in given if isinstance(each, Recorded)]
    if not all(node.is_constant for node in nodes):
        return False
    from_the_right = range(-max(each.ndim for each in given), 0)
    spread = (max(each.shape[axis] for each in given if -axis <= each.ndim) for axis in from_the_right)
    is_small = math.prod(spread) <= LARGEST_TABLE
    return is_small and not any(node.params.get("is_lazy") or has_doubts(node) for node in ancestors(nodes))


@implements("run_in_numpy")
def run_in_numpy(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls a function on plain copies of constants and of integers that are certain, as for `np.bincount`."""
    given = trees.instances(np.ndarray, args, *kwargs.values())
    copies: dict[int, tuple[Recorded, Array, bytes]] = {}

    def plain(value: Recorded) -> Any:
        if value.format.is_float and not value.node.is_constant:
            raise NoRuleError(name)
        if id(value) not in copies:
            copy = value.__array__(copy=True)
            copies[id(value)] = value, copy, copy.tobytes()
        _, copy, _ = copies[id(value)]
        return copy[()] if value.is_scalar else copy

    def recorded(result: Any) -> Any:
        if type(result) in (list, tuple):
            return type(result)(map(recorded, result))
        if type(result) is not np.ndarray or any(result is each for each in given):
            return result
        for x, copy, _ in copies.values():
            if np.may_share_memory(result, copy):
                return x if result is copy else Recorded(lift(result).node, False, twin=x)
        try:
            return lift(result) if is_recording() else result
        except GoldenctlError:  # a dtype that no device has, such as a complex one
            return result

    plain_args, plain_kwargs = trees.mapped_call(args, kwargs, Recorded, plain)
    result = function(*plain_args, **plain_kwargs)
    for x, copy, before in copies.values():
        if copy.tobytes() != before:
            x.assign(lift(copy).node)
    return recorded(result)
