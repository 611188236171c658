"""Values that sit in lists, tuples, dicts and plain objects, at any depth."""

import copy
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

_NOT_PLAIN = {*sys.stdlib_module_names, "numpy", __name__.partition(".")[0]}  # packages whose objects are left whole


class Ordered:
    """Marks a dict of results that are matched by their order, if their names are not those of the golden's."""


def is_array(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def attributes(value: Any) -> dict[str, Any] | None:
    """Gives the attributes of an instance of an ordinary class, such as a cache. None for any other value."""
    kind = type(value)
    if kind is SimpleNamespace:
        return dict(vars(value))
    if str(kind.__module__).partition(".")[0] in _NOT_PLAIN or isinstance(value, type | Enum) or is_array(value):
        return None
    slots = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    found = dict(getattr(value, "__dict__", {}))
    for slot in filter(inspect.ismemberdescriptor, slots):
        with suppress(AttributeError):
            found[slot.__name__] = slot.__get__(value)
    return found


def _is_record(tree: Any) -> bool:
    """Says whether all that it holds is data, as in a dict. Of another object only the arrays are."""
    return isinstance(tree, list | tuple | deque | Mapping | SimpleNamespace) or is_dataclass(tree)


def _children(tree: Any) -> Mapping[Any, Any] | None:
    if isinstance(tree, list | tuple | deque):
        return dict(enumerate(tree))
    if (own := attributes(tree)) is not None and is_dataclass(tree):
        return {each.name: getattr(tree, each.name, None) for each in fields(tree)}
    if isinstance(tree, Mapping):
        return tree
    return None if callable(tree) or not own else own


def leaves(tree: Any, keeps_none: bool = False) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Gives the values in order, each with the keys and places that lead to it."""
    entered = set[int]()

    def walk(tree: Any, path: tuple[Any, ...], takes_all: bool) -> Iterator[tuple[tuple[Any, ...], Any]]:
        if (children := _children(tree)) is None:
            if is_array(tree) or (takes_all and (tree is not None or keeps_none)):
                yield path, tree
        elif id(tree) not in entered:
            entered.add(id(tree))
            for key, each in children.items():
                yield from walk(each, (*path, key), takes_all and _is_record(tree))
            if _is_record(tree):  # Objects may refer to each other in many ways, and each is entered once.
                entered.remove(id(tree))

    return walk(tree, (), True)


def has_keys(tree: Any) -> bool:
    return not isinstance(tree, list | tuple | deque) and _children(tree) is not None


def named_results(tree: Any, keeps_none: bool = False) -> dict[str, Any]:
    """Names the values. A dict keeps its keys, and other results are named `out`, or `out0`, `out1` and so on."""
    prefix = "" if has_keys(tree) else "out"
    return {prefix + ".".join(map(str, path)): each for path, each in leaves(tree, keeps_none)}


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Names the values in a call's arguments, by the function's parameters."""
    named = {f"argument{place}": each for place, each in enumerate(args)} | dict(kwargs)
    if signature := signature_of(function):
        with suppress(TypeError):
            named = signature.bind(*args, **kwargs).arguments
    return named_results(named)


def signature_of(function: Any) -> inspect.Signature | None:
    """Gives the signature of a function, or of a module's `forward`. Not every callable has one."""
    with suppress(TypeError, ValueError):
        return inspect.signature(getattr(function, "forward", function))
    return None


def changed(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` once to each array. Only the containers that hold an array are copied."""
    made: dict[int, Any] = {}

    def remade(tree: Any) -> Any:
        if id(tree) in made:
            return made[id(tree)]
        if is_array(tree):
            return made.setdefault(id(tree), change(tree))
        if not any(is_array(each) for _, each in leaves(tree)):
            return tree
        if isinstance(tree, tuple):
            return type(tree)(*map(remade, tree)) if hasattr(tree, "_fields") else type(tree)(map(remade, tree))
        is_read_only = isinstance(tree, Mapping) and not isinstance(tree, dict) and not is_dataclass(tree)
        result = made[id(tree)] = dict(tree) if is_read_only else copy.copy(tree)  # Its children may refer to it.
        put: Any = type(result).__setitem__ if isinstance(result, list | deque | dict) else object.__setattr__
        for key, each in (_children(tree) or {}).items():
            if (new := remade(each)) is not each:
                put(result, key, new)
        return result

    return remade(tree)
