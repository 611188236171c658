"""What no input reaches is worked out by NumPy itself, so that tables and masks may be built in any way."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import Recorded, implements, lift
from goldenctl.frontends.numpy.session import NoRuleError, is_recording
from goldenctl.graph.node import Node, ancestors
from goldenctl.tensors.dtypes import Array

LARGEST_TABLE = 1 << 22  # elements. A table is held whole, so a larger constant is recorded instead.


def _leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves_of(each)
    else:
        yield value


def _must_be_recorded(node: Node) -> bool:
    return bool(node.params.get("is_lazy")) or (node.op == "constant" and node["data"].doubts is not None)


@implements("are_tables")
def are_tables(args: Any, kwargs: dict[str, Any]) -> bool:
    given = [each for each in _leaves_of([args, *kwargs.values()]) if isinstance(each, Recorded | np.ndarray)]
    nodes = [each.node for each in given if isinstance(each, Recorded)]
    if not all(node.is_constant for node in nodes):
        return False
    from_the_right = range(-max(each.ndim for each in given), 0)
    spread = (max(each.shape[axis] for each in given if -axis <= each.ndim) for axis in from_the_right)
    return math.prod(spread) <= LARGEST_TABLE and not any(map(_must_be_recorded, ancestors(nodes)))


@implements("plainly")
def plainly(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Any function may work on constants and on integers that are certain, as `np.bincount` does on counts."""
    copies: dict[int, tuple[Recorded, Array, bytes]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        if not isinstance(value, Recorded):
            return value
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
        if type(result) is not np.ndarray or any(result is each for each in _leaves_of([args, *kwargs.values()])):
            return result
        for x, copy, _ in copies.values():
            if np.may_share_memory(result, copy):
                return x if result is copy else Recorded(lift(result).node, False, twin=x)
        try:
            return lift(result) if is_recording() else result
        except GoldenctlError:  # a dtype that no device has, such as a complex one
            return result

    result = function(*plain(args), **{key: plain(value) for key, value in kwargs.items()})
    for x, copy, before in copies.values():
        if copy.tobytes() != before:
            x.assign(lift(copy).node)
    return recorded(result)
