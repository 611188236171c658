"""Runs a function for real, on copies of its arguments, to learn what it computes."""

import copy
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.operators.plugins import as_users_code
from goldenctl.frontends.snapshots import Snapshot, memory_of
from goldenctl.frontends.torch import is_supported, require_supported
from goldenctl.frontends.torch.host_copies import HostCopies
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.views import InMemory

_TEE: type = type(itertools.tee("")[0])


def _rewound(argument: Any) -> Any:
    """Gives an iterator that starts from the beginning, or any other argument as it is."""
    return copy.copy(argument) if type(argument) is _TEE else argument


def _objects_in(tree: Any) -> Iterator[Any]:
    """Gives the modules, functions and plain objects in a tree of lists and dicts."""
    pending, seen = [tree], set()
    while pending:
        value = pending.pop()
        if trees.is_record(value) and id(value) not in seen:
            seen.add(id(value))
            pending += (trees.children_of(value) or {}).values()
        elif not (trees.is_record(value) or trees.is_array(value)):
            yield value


@dataclass(frozen=True)
class Invocation:
    """A user's function, with its arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Invocation":
        """Makes a call that can be repeated, even if an argument is an iterator."""

        def repeatable(x: Any) -> Any:
            is_iterator = issubclass(type(x), Iterator) and type(x).__module__ in ("builtins", "itertools")
            return itertools.tee(x, 1)[0] if is_iterator else x

        return cls(function, tuple(map(repeatable, args)), {key: repeatable(x) for key, x in kwargs.items()})

    def named(self) -> dict[str, Any]:
        """Gives the values that are now in the arguments, by name."""
        return trees.named_arguments(self.function, self.args, self.kwargs)

    @cached_property
    def initial(self) -> dict[str, Any]:
        """Gives what `named` gives before the function runs."""
        return self.named()

    def has_tensors(self) -> bool:
        return any(trees.is_module(x) or trees.is_tensor(x) for x in (self.function, *self.initial.values()))

    def guarded(self, snapshot: Snapshot, change: Callable[[Any], Any]) -> "Invocation":
        """Saves all that a run could change of the caller's, and gives the call with `change` applied to its arrays.

        A tensor that the function can also reach in another way stays itself, so that the two are still one.
        """
        snapshot.add_random_states()
        snapshot.add([self.function, *_objects_in([self.args, self.kwargs])])
        shared = set(map(memory_of, snapshot.tensors))
        snapshot.add([self.args, self.kwargs])
        has_numpy = any(isinstance(each, np.ndarray) for each in self.initial.values())

        def own(x: Any) -> Any:
            if isinstance(x, np.ndarray):
                return change(x)
            is_borrowed = has_numpy and memory_of(x) and not x.untyped_storage().resizable()
            return x if memory_of(x) in shared or x._backward_hooks or is_borrowed else change(x)

        args, kwargs = trees.substituted((self.args, dict(self.kwargs)), own, snapshot)
        HostCopies().move(x for x in snapshot.tensors if memory_of(x) in shared)  # The snapshot moves them back.
        return Invocation(self.function, tuple(map(_rewound, args)), {key: _rewound(x) for key, x in kwargs.items()})

    def run(self) -> dict[str, Any]:
        return trees.named_results(self.function(*self.args, **self.kwargs))


@dataclass(frozen=True)
class RealResults:
    """The results of a real run, and the state in which it left the arguments."""

    returned: dict[str, InMemory]
    arguments: dict[str, InMemory]  # as they were afterwards
    changed: list[str]  # those of them that had other values before
    uses_pytorch: bool


def _copied(value: Any) -> InMemory:
    if not (trees.is_array(value) or isinstance(value, int | float | np.generic)):
        raise GoldenctlError(f"the function returned a {type(value).__name__}, which is neither a tensor nor a number")
    view = from_result(value)
    return InMemory(view.codes.copy(), view.dtype)


def _views(named: Mapping[str, Any]) -> dict[str, InMemory]:
    """Gives views of the arrays among some values. Those that cannot be judged are left out."""
    found = {}
    for name, each in named.items():
        if trees.is_array(each):
            with suppress(GoldenctlError):
                found[name] = from_result(each)
    return found


def digest(view: InMemory) -> tuple[object, ...]:
    return view.dtype, view.shape, xxhash.xxh3_128_intdigest(np.ascontiguousarray(view.codes).data)


def run_for_real(given: Invocation) -> RealResults:
    """Runs the function and undoes its side effects. What it raises is raised again, with the user's line."""
    had_pytorch, has_tensors = "torch" in sys.modules, given.has_tensors()
    if has_tensors:
        require_supported()
    originals = _views(given.initial)
    before = {name: digest(view) for name, view in originals.items()}
    with Snapshot() as snapshot:
        torch_run = None
        if had_pytorch and is_supported():
            from goldenctl.frontends.torch.eager import GLOBAL_STATE, RealRun

            snapshot.enter_context(GLOBAL_STATE)  # It is released last, once all is restored.
            torch_run = RealRun(snapshot)
        own = given.guarded(snapshot, torch_run.copy_of if torch_run else lambda x: x)
        with as_users_code(), np.errstate(all="ignore"), torch_run.running() if torch_run else nullcontext():
            results = own.run()
        returned, after = {name: _copied(x) for name, x in results.items()}, _views(own.named())
        changed = [name for name, view in after.items() if digest(view) != before.get(name)]
        arguments = originals | {name: InMemory(after[name].codes.copy(), after[name].dtype) for name in changed}
    uses_pytorch = torch_run.is_used if torch_run else not had_pytorch and "torch" in sys.modules
    return RealResults(returned, arguments, changed, has_tensors or uses_pytorch)
