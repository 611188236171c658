"""Walks and changes the values that sit in lists, tuples, dicts and plain objects, at any depth."""

import inspect
import operator
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError

_NOT_PLAIN = {*sys.stdlib_module_names, "numpy", __name__.partition(".")[0]}  # packages whose objects are left whole
_PLAIN = ("SimpleNamespace", "Namespace", "UserDict", "UserList")  # but for these
_SEQUENCES = (list, tuple)
Path = tuple[Any, ...]


class Ordered:
    """Marks a dict of results that are matched by their order, if their names are not those of the golden's."""


def is_tensor(value: object) -> bool:
    """Says whether it is a PyTorch tensor. A dead weak proxy raises if asked for its class."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) not in weakref.ProxyTypes and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return (type(value) not in weakref.ProxyTypes and isinstance(value, np.ndarray)) or is_tensor(value)


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.nn.Module)


def attributes(value: Any) -> dict[str, Any] | None:
    """Gives the attributes of an instance of an ordinary class, such as a cache, or None for any other value."""
    kind = type(value)
    is_plain = str(kind.__module__).partition(".")[0] not in _NOT_PLAIN or kind.__name__ in _PLAIN
    if not is_plain or issubclass(kind, type | Enum) or is_array(value):
        return None
    slots = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    found: dict[str, Any] = {}
    with suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    for slot in filter(inspect.ismemberdescriptor, slots):
        with suppress(AttributeError):
            found[slot.__name__] = slot.__get__(value)
    return found


def is_record(tree: Any) -> bool:
    """Says whether everything in a container counts as data, as in a dict. In other objects only the arrays do."""
    return issubclass(type(tree), list | tuple | deque | Mapping | SimpleNamespace) or is_dataclass(type(tree))


def children_of(tree: Any) -> Mapping[Any, Any] | None:
    """Gives what a container or an object holds, by key. It gives None for a leaf, and for a PyTorch module."""
    if issubclass(type(tree), list | tuple | deque):
        return dict(enumerate(tree))
    if (own := attributes(tree)) is not None and is_dataclass(type(tree)):
        declared = {each.name: getattr(tree, each.name, None) for each in fields(tree)}
        return declared | {name: each for name, each in own.items() if is_array(each)}
    if issubclass(type(tree), Mapping):
        return tree
    return None if is_module(tree) or not own else own


def leaves(tree: Any, keeps_none: bool = False) -> Iterator[tuple[Path, Any]]:
    """Gives the values in order, each with the keys and places that lead to it."""
    objects = set[int]()  # They may refer to each other in many ways, and each is entered once.
    pending: list[tuple[Any, Path, tuple[int, ...], bool]] = [(tree, (), (), True)]
    while pending:
        value, path, within, takes_all = pending.pop()
        if (children := children_of(value)) is None:
            if is_array(value) or (takes_all and (value is not None or keeps_none)):
                yield path, value
        elif id(value) not in objects and id(value) not in within:
            if not (takes_all := takes_all and is_record(value)):
                objects.add(id(value))
            keys = (place if is_array(key) else key for place, key in enumerate(children))  # as in an optimizer's state
            pairs = [*zip(keys, children.values(), strict=True)]
            pending += [(each, (*path, key), (*within, id(value)), takes_all) for key, each in reversed(pairs)]


def has_keys(tree: Any) -> bool:
    return not isinstance(tree, list | tuple | deque) and children_of(tree) is not None


def named_results(tree: Any, keeps_none: bool = False) -> dict[str, Any]:
    """Names the values. A dict keeps its keys, and other results are named `out`, or `out0`, `out1` and so on."""
    prefix = "" if has_keys(tree) else "out"
    named: dict[str, Any] = {}
    for path, each in leaves(tree, keeps_none):
        if named.setdefault(name := prefix + ".".join(map(str, path)), each) is not each:
            raise GoldenctlError(f"two values have the name {name}")
    return named


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Names the values in a call's arguments, by the function's parameters."""
    named = {f"argument{place}": each for place, each in enumerate(args)} | dict(kwargs)
    if signature := signature_of(function):
        with suppress(TypeError):
            named = signature.bind(*args, **kwargs).arguments
    return named_results(named)


def unwrapped(function: Any) -> Any:
    """Gives the user's function or module behind decorators and `torch.compile`."""
    function = inspect.unwrap(function)
    return function._orig_mod if is_module(function) and "_orig_mod" in function._modules else function


def owner_of(function: Any) -> Any:
    """Gives the object that a method is bound to, or else the function or module itself."""
    function = unwrapped(function)
    return getattr(function, "__self__", function)


def signature_of(function: Any) -> inspect.Signature | None:
    """Gives the signature of a function, or of a module's `forward`. Not every callable has one."""
    with suppress(TypeError, ValueError):
        return inspect.signature(unwrapped(function).forward if is_module(function) else function)
    return None


def _with_items(sequence: Any, items: list[Any]) -> Any:
    """Gives a list or tuple of the same class with these items, or the sequence itself if it has them already."""
    if all(map(operator.is_, items, sequence)):
        return sequence
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def mapped(value: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to each instance of `kind` in nested lists and tuples."""
    if not isinstance(value, _SEQUENCES):
        return change(value) if isinstance(value, kind) else value
    items = [mapped(each, kind, change) for each in value]
    return tuple(items) if type(value) is tuple else _with_items(value, items)


def mapped_call(args: Any, kwargs: Mapping[str, Any], kind: Any, change: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Applies `change` to each instance of `kind` in a call's arguments, and gives the new `args` and `kwargs`."""
    options = {key: mapped(each, kind, change) for key, each in kwargs.items()} if kwargs else {}
    return mapped(args, kind, change), options


def instances(kind: Any, *values: Any) -> list[Any]:
    """Gives the instances of `kind` in nested lists and tuples, in order."""
    found = []
    for each in values:
        if isinstance(each, _SEQUENCES):
            found += instances(kind, *each)
        elif isinstance(each, kind):
            found.append(each)
    return found


def _put(tree: Any, key: Any, value: Any) -> None:
    if isinstance(tree, list | deque | MutableMapping):
        tree[key] = value
    else:
        object.__setattr__(tree, key, value)


def _put_back(tree: Any, key: Any, new: Any, old: Any) -> None:
    if (children_of(tree) or {}).get(key) is new:
        _put(tree, key, old)


def substituted(tree: Any, change: Callable[[Any], Any], stack: ExitStack) -> Any:
    """Applies `change` once to each array. Containers are changed in place, until `stack` closes, so aliases hold."""
    made: dict[int, Any] = {}
    pending = []

    def new_for(value: Any) -> Any:
        if id(value) not in made:
            made[id(value)] = change(value) if is_array(value) else value
            if issubclass(type(value), tuple):
                made[id(value)] = _with_items(value, [*map(new_for, value)])
            elif issubclass(type(value), Mapping) and not isinstance(value, MutableMapping):
                made[id(value)] = {key: new_for(each) for key, each in value.items()}
            else:
                pending.append(value)
        return made[id(value)]

    result = new_for(tree)
    for container in pending:
        for key, old in [*(children_of(container) or {}).items()]:
            if (new := new_for(old)) is not old:
                _put(container, key, new)
                stack.callback(_put_back, container, key, new, old)
    return result
