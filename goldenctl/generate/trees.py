"""Values that sit in lists, tuples and dicts, at any depth."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """In order, each with the keys and places that lead to it. None is left out."""
    if isinstance(tree, Mapping | list | tuple):
        for key, each in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(each, (*path, key))
    elif tree is not None:
        yield path, tree


def named_results(tree: Any) -> dict[str, Any]:
    """A dict keeps its keys. Other results are named `out`, or `out0`, `out1` and so on."""
    prefix = "" if isinstance(tree, Mapping) else "out"
    return {prefix + ".".join(map(str, path)): each for path, each in leaves(tree)}


def changed(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Containers are copied only where something in them changes."""
    if not isinstance(tree, dict | list | tuple):
        return change(tree)
    old = tree.values() if isinstance(tree, dict) else tree
    new = [changed(each, change) for each in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return tree
    if isinstance(tree, dict):
        result = copy.copy(tree)
        result.update(zip(tree, new, strict=True))
        return result
    return type(tree)(*new) if hasattr(tree, "_fields") else type(tree)(new)
