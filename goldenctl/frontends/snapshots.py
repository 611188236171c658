"""Puts the caller's objects back as they were, after a function has run on them."""

import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.support.origins import is_library
from goldenctl.tensors import trees

Undo = Callable[[], object]
Variable = tuple[Callable[[], Any], Callable[[Any], object]]  # the ways to read it and to set it
_SIMPLE = {int, float, bool, str, bytes, type(None), *weakref.ProxyTypes}


def _are_same(one: Iterable[Any], other: Iterable[Any]) -> bool:
    return [*map(id, one)] == [*map(id, other)]


def _restore_container(container: Any, keys: list[Any], held: list[Any]) -> None:
    """Gives a list, a set or a dict its old contents, if they have changed."""
    is_dict = isinstance(container, dict)
    if _are_same(container, keys) and (not is_dict or _are_same(container.values(), held)):
        return
    container.clear()
    if is_dict:
        for key, each in zip(keys, held, strict=True):
            container[key] = each
    else:
        (container.update if isinstance(container, set) else container.extend)(held)


def _restore_attributes(value: Any, before: dict[str, Any]) -> None:
    now = trees.attributes(value) or {}
    for name in now.keys() - before.keys():
        object.__delattr__(value, name)
    for name, each in before.items():
        if name not in now or now[name] is not each:
            object.__setattr__(value, name, each)


def _undo_for_tensor(tensor: Any) -> tuple[Undo, list[Any]]:
    """Gives the way to undo changes to all but a tensor's values, and its gradient. `RealRun` guards the values."""
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor):
        raise GoldenctlError("a lazy module has no weights yet; call it once first")
    if type(tensor).__module__.startswith("goldenctl."):
        return lambda: None, []
    was_leaf, requires_grad, hooks = tensor.is_leaf, tensor.requires_grad, dict(tensor._backward_hooks or {})
    data, gradient = tensor.detach(), tensor.grad if was_leaf else None
    version = None if tensor.is_inference() else torch.autograd._unsafe_preserve_version_counter(tensor)

    def undo() -> None:
        if was_leaf and not tensor.is_leaf and not tensor._is_view():
            tensor.detach_()
        if tensor.layout == torch.strided and not tensor.is_meta and not _is_set_to(tensor, data):
            tensor.data = data
        if tensor.is_leaf and (tensor.requires_grad != requires_grad or tensor.grad is not gradient):
            tensor.requires_grad_(requires_grad).grad = gradient
        for added in (tensor._backward_hooks or {}).keys() - hooks.keys():
            del tensor._backward_hooks[added]
        if version:
            version.__exit__()

    return undo, [gradient]


def memory_of(tensor: Any) -> int:
    """Gives a number for a tensor's storage, or 0 if it has none."""
    torch = sys.modules["torch"]
    return torch._C._storage_id(tensor) if torch._C._has_storage(tensor) else 0


def _is_set_to(tensor: Any, other: Any) -> bool:
    one, two = ((memory_of(x), x.dtype, x.shape, x.stride(), x.storage_offset()) for x in (tensor, other))
    return one == two


def _restore_array(array: Any, before: bytes) -> None:
    if array.tobytes() != before:
        array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)


def _undo_for_generator(value: Any) -> Undo | None:
    """Gives the way to restore a random generator's state, or None for any other value."""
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


def _is_users(file: str | None) -> bool:
    return file is not None and (file.startswith("<") or not is_library(file))


def _is_users_scope(value: Any) -> bool:
    module = sys.modules.get(value.__module__) if issubclass(type(value), type) else value
    return type(module) is ModuleType and (module.__name__ == "__main__" or _is_users(vars(module).get("__file__")))


def _variables(function: FunctionType) -> Iterator[Variable]:
    """Gives each variable of a closure. For a user's function it adds the globals that it names, in any module."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It may be empty.
            cell.cell_contents  # noqa: B018
            yield partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
    names = set(_names_in(function.__code__)) if _is_users(function.__code__.co_filename) else set()
    named = (function.__globals__.get(name) for name in names)
    modules = (vars(each) for each in named if type(each) is ModuleType and _is_users_scope(each))
    for scope in (function.__globals__, *modules):
        yield from ((partial(scope.get, name), partial(scope.__setitem__, name)) for name in scope.keys() & names)


def _class_variables(kind: type) -> Iterator[Variable]:
    for name in vars(kind) if _is_users_scope(kind) else ():
        yield partial(vars(kind).get, name), partial(setattr, kind, name)


class Snapshot(ExitStack):
    """The state of some objects and of all that they hold. Leaving a `with` block restores it."""

    def __init__(self, outer: "Snapshot | None" = None) -> None:
        super().__init__()
        self._seen: dict[int, object] = {}
        self._outermost: Snapshot = outer._outermost if outer else self
        self._scopes: set[object] = outer._scopes if outer else set()  # the functions and classes that were searched
        self.tensors: list[Any] = outer.tensors if outer else []
        self.has_numbers = False  # whether it holds an array, a module or a random generator

    def add_random_states(self) -> None:
        torch = sys.modules.get("torch")
        self.add([vars(random)["_inst"], vars(np.random.mtrand)["_rand"], torch and torch.default_generator])

    def add(self, root: Any) -> None:
        pending = [root]
        while pending:
            value = pending.pop()
            if type(value) not in _SIMPLE and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._save(value)

    def _save(self, value: Any) -> Iterable[Any]:
        """Saves one object, and gives those that it holds."""
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self.has_numbers = True
            if value.flags.writeable and not value.dtype.hasobject:
                self.callback(_restore_array, value, value.tobytes())
            return ()
        if undo := _undo_for_generator(value):
            self.has_numbers = True
            self.callback(undo)
            return ()
        if trees.is_tensor(value):
            undo, held = _undo_for_tensor(value)
            self.has_numbers = True
            self.callback(undo)
            self.tensors.append(value)
            return held
        if kind is MethodType:
            return value.__self__, value.__func__
        if kind is partial:
            return value.func, value.args, value.keywords
        if kind is FunctionType or issubclass(kind, type):
            return self._save_scope(value)
        held = list(value) if issubclass(kind, tuple) else []
        if issubclass(kind, list | deque | set | dict):
            held = list(value.values() if issubclass(kind, dict) else value)
            self.callback(_restore_container, value, list(value), held)
        if (own := trees.attributes(value)) is not None:
            self.has_numbers |= trees.is_module(value)
            self.callback(_restore_attributes, value, own)
            held = [*held, *own.values(), *kind.__mro__]
        return held

    def _save_scope(self, scope: Any) -> Iterable[Any]:
        is_function = type(scope) is FunctionType
        if scope not in self._scopes:
            self._scopes.add(scope)
            for get, put in [*(_variables(scope) if is_function else _class_variables(scope))]:
                self._save_variable(get, put)
        return (scope.__defaults__, scope.__kwdefaults__) if is_function else ()

    def _save_variable(self, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        """Saves a variable. It is restored only if it holds numbers, so that a function can still keep a log."""
        value, before = get(), Snapshot(self)
        before.add(value)

        def undo() -> None:
            if before.has_numbers or any(trees.is_array(each) for _, each in trees.leaves(get())):
                before.close()
                if get() is not value:
                    put(value)

        self._outermost.callback(undo)
