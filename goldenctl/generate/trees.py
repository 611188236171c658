"""Values that sit in lists, tuples, dicts and dataclasses, at any depth."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

_PACKAGE = __name__.partition(".")[0]


def _children(tree: Any) -> Mapping[Any, Any] | None:
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    if is_dataclass(tree) and not isinstance(tree, type) and not type(tree).__module__.startswith(f"{_PACKAGE}."):
        return {each.name: getattr(tree, each.name, None) for each in fields(tree)}
    if isinstance(tree, SimpleNamespace):
        return vars(tree)
    return tree if isinstance(tree, Mapping) else None


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """In order, each with the keys and places that lead to it. None is left out."""
    if (children := _children(tree)) is not None:
        for key, each in children.items():
            yield from leaves(each, (*path, key))
    elif tree is not None:
        yield path, tree


def has_keys(tree: Any) -> bool:
    return not isinstance(tree, list | tuple) and _children(tree) is not None


def named_results(tree: Any) -> dict[str, Any]:
    """A dict keeps its keys. Other results are named `out`, or `out0`, `out1` and so on."""
    prefix = "" if has_keys(tree) else "out"
    return {prefix + ".".join(map(str, path)): each for path, each in leaves(tree)}


def changed(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Containers are copied only where something in them changes."""
    if (old := _children(tree)) is None:
        return change(tree)
    new = {key: changed(each, change) for key, each in old.items()}
    if all(new[key] is each for key, each in old.items()):
        return tree
    if isinstance(tree, list | tuple):
        return type(tree)(*new.values()) if hasattr(tree, "_fields") else type(tree)(new.values())
    result = copy.copy(tree) if isinstance(tree, dict) or not isinstance(tree, Mapping) else {}
    put = type(result).__setitem__ if isinstance(result, dict) else object.__setattr__
    for key, each in new.items():
        put(result, key, each)
    return result
