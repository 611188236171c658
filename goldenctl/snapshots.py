"""Putting the caller's objects back as they were, after a function has run on them."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from goldenctl import trees
from goldenctl.origins import is_library

Undo = Callable[[], object]
_SIMPLE = {int, float, bool, str, bytes, type(None)}


def _are_same(one: Iterable[Any], other: Iterable[Any]) -> bool:
    return [*map(id, one)] == [*map(id, other)]


def _of_container(container: Any) -> tuple[Undo, list[Any]]:
    """Gives the way to undo changes to a list, a set or a dict, and what it holds."""
    is_dict = isinstance(container, dict)
    keys, held = list(container), list(container.values() if is_dict else container)

    def undo() -> None:
        if _are_same(container, keys) and (not is_dict or _are_same(container.values(), held)):
            return
        container.clear()
        if is_dict:
            for key, each in zip(keys, held, strict=True):
                container[key] = each
        else:
            (container.update if isinstance(container, set) else container.extend)(held)

    return undo, held


def _of_object(value: Any, before: dict[str, Any]) -> Undo:
    def undo() -> None:
        now = trees.attributes(value) or {}
        for name in now.keys() - before.keys():
            object.__delattr__(value, name)
        for name, each in before.items():
            if name not in now or now[name] is not each:
                object.__setattr__(value, name, each)

    return undo


def _of_tensor(tensor: Any) -> Undo:
    """Its values are guarded by whoever runs the operators."""
    if not tensor.is_leaf or type(tensor).__module__.startswith("goldenctl."):
        return lambda: None
    data, requires_grad, gradient = tensor.detach(), tensor.requires_grad, tensor.grad

    def undo() -> None:
        if tensor.layout == sys.modules["torch"].strided and not tensor.is_meta and not tensor.is_set_to(data):
            tensor.data = data
        if tensor.is_leaf and (tensor.requires_grad != requires_grad or tensor.grad is not gradient):
            tensor.requires_grad_(requires_grad).grad = gradient

    return undo


def _of_array(array: Any) -> Undo:
    before = array.tobytes() if array.flags.writeable and not array.dtype.hasobject else None

    def undo() -> None:
        if before is not None and array.tobytes() != before:
            array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)

    return undo


def _of_generator(value: Any) -> Undo | None:
    """None for what draws no random numbers."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy.random")
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return partial(value.setstate, value.getstate())
    if numpy and isinstance(value, numpy.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if (numpy and isinstance(value, numpy.RandomState)) or (torch and isinstance(value, torch._C.Generator)):
        return partial(value.set_state, value.get_state())
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _variables(function: FunctionType) -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Gives the way to read and to set each variable of the closure, and each global that a user's function names."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It may be empty.
            cell.cell_contents  # noqa: B018
            yield partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
    file, scope = function.__code__.co_filename, function.__globals__
    if file.startswith("<") or not is_library(file):
        for name in scope.keys() & _names_in(function.__code__):
            yield partial(scope.get, name), partial(scope.__setitem__, name)


class Snapshot:
    """The state of some objects and of all that they hold. Leaving a `with` block restores it."""

    def __init__(self, functions: set[FunctionType] | None = None) -> None:
        self._seen: dict[int, object] = {}
        self._undos: list[Undo] = []
        self._functions = set() if functions is None else functions
        self.has_numbers = False  # whether it holds an array or a random generator

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        for undo in reversed(self._undos):
            undo()

    def add_random_states(self) -> None:
        torch = sys.modules.get("torch")
        self.add([vars(random)["_inst"], vars(np.random.mtrand)["_rand"], torch and torch.default_generator])

    def add(self, root: Any, has_copies: bool = False) -> None:
        """`has_copies` says that the function gets copies of the NumPy arrays in it."""
        pending = [root]
        while pending:
            value = pending.pop()
            if type(value) not in _SIMPLE and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += () if has_copies and type(value) is np.ndarray else self._saved(value)

    def _saved(self, value: Any) -> Iterable[Any]:
        """Saves one object, and gives those that it holds."""
        if trees.is_array(value):
            self.has_numbers = True
            if issubclass(type(value), np.ndarray) or hasattr(value, "requires_grad"):
                self._undos.append(_of_array(value) if isinstance(value, np.ndarray) else _of_tensor(value))
            return ()
        if undo := _of_generator(value):
            self.has_numbers = True
            self._undos.append(undo)
            return ()
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__self__, value.__func__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        held = list(value) if isinstance(value, tuple) else []
        if isinstance(value, list | deque | set | dict):
            undo, held = _of_container(value)
            self._undos.append(undo)
        if (own := trees.attributes(value)) is not None:
            self._undos.append(_of_object(value, own))
            held = [*held, *own.values(), *(getattr(type(value), name, None) for name in ("forward", "__call__"))]
        return held

    def _function(self, function: FunctionType) -> Iterable[Any]:
        if function not in self._functions:
            self._functions.add(function)
            for get, put in _variables(function):
                self._add_variable(get, put)
        return function.__defaults__, function.__kwdefaults__

    def _add_variable(self, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        """Only a variable that holds numbers is restored, so that a function can still keep a log."""
        value, before = get(), Snapshot(self._functions)
        before.add(value)

        def undo() -> None:
            if before.has_numbers or any(trees.is_array(each) for _, each in trees.leaves(get())):
                before.__exit__()
                put(value)

        self._undos.append(undo)
