"""Recording a plain function, of NumPy or of PyTorch, from the arguments that it is given."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.evaluation.arithmetic import arithmetic_for
from goldenctl.evaluation.formula import Formula, with_alternatives
from goldenctl.generate import trees
from goldenctl.graph import leaves
from goldenctl.graph.node import Node, ancestors
from goldenctl.ops.plugins import as_users_code
from goldenctl.parallel import Crew
from goldenctl.recording.array import Recorded, is_number, lift
from goldenctl.recording.creating import recording_new_arrays
from goldenctl.recording.session import recording
from goldenctl.standards.declared import Declared
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.interop import from_array


class Call(Protocol):
    """A front end's part in one run of a function."""

    def argument(self, value: Any) -> Any:
        """What the function gets for one of the caller's values, or for a node."""

    def node(self, value: Any) -> Node | None:
        """None for what is no array of this front end's."""

    def dtype(self, dtype: DType) -> Any:
        """As the formula would name it."""

    def is_changed(self, argument: Any, before: Node) -> bool:
        """Whether the function wrote to it."""

    def session(self) -> AbstractContextManager[object]:
        """From the first argument to the last result."""

    def running(self) -> AbstractContextManager[object]:
        """While the function itself runs."""


class NumpyCall:
    def __init__(self) -> None:
        self._given: list[tuple[np.ndarray[Any, Any], Recorded]] = []

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return Recorded(value)
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            return value
        twin = next((each for array, each in self._given if np.shares_memory(array, value)), None)
        node = leaves.of_input(f"array {len(self._given)}", from_array(value))
        self._given.append((value, Recorded(node, value.flags.c_contiguous, twin=twin)))
        return self._given[-1][1]

    def node(self, value: Any) -> Node | None:
        return value.node if isinstance(value, Recorded) else None

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def is_changed(self, argument: Any, before: Node) -> bool:
        return argument.node is not before

    def session(self) -> AbstractContextManager[object]:
        return nullcontext()

    def running(self) -> AbstractContextManager[object]:
        return recording_new_arrays()


def torch_call(seed: int | None = None) -> Call:
    try:
        from goldenctl.pytorch.calling import TorchCall  # Only a PyTorch function pays for importing PyTorch.
    except ModuleNotFoundError as error:
        raise GoldenctlError(f"this formula needs PyTorch, which cannot be imported: {error}") from error
    return TorchCall(seed)


def node_of(call: Call, value: Any) -> Node:
    if node := call.node(value):
        return node
    if not (is_number(value) or isinstance(value, np.ndarray | np.generic)):
        raise GoldenctlError(f"the function returned a {type(value).__name__}, which is neither a tensor nor a number")
    return lift(value).node


def _call_for(function: Callable[..., Any], given: list[Any]) -> Call:
    """A function that is given no arrays at all may make its own tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return NumpyCall()
    has_tensors = any(isinstance(each, torch.Tensor | torch.nn.Module) for each in (function, *given))
    return torch_call() if has_tensors or not any(isinstance(each, np.ndarray) for each in given) else NumpyCall()


def _named_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    named = {f"argument{place}": each for place, each in enumerate(args)} | dict(kwargs)
    with suppress(TypeError, ValueError):  # Not every callable has a signature.
        named = inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs).arguments
    yield from trees.named_results(named).items()


def _labels(named: Iterable[tuple[str, Node]]) -> dict[Node, str]:
    """For each input, its name as Python spells it: `xs[0]` for `xs.0`."""
    spelt = ((re.sub(r"\.(\d+)", r"[\1]", name), node) for name, node in named)
    return {leaf: name for name, node in spelt for leaf in ancestors([node]) if leaf.op == "input"}


def record_function(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], declared: Declared, crew: Crew
) -> Formula:
    """Its results are what it returns, and then the other arguments that it changed in place."""
    return with_alternatives(partial(_record_choice, function, args, kwargs, declared, crew))


def _record_choice(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    declared: Declared,
    crew: Crew,
    choice: int,
) -> Formula:
    call = _call_for(function, [each for _, each in trees.leaves([args, kwargs])])
    stand_ins: dict[int, Any] = {}

    def stand_in(value: Any) -> Any:
        if id(value) not in stand_ins:
            stand_ins[id(value)] = call.argument(value)
        return stand_ins[id(value)]

    owner = getattr(function, "__self__", function)  # It may be a module, with weights.
    with call.session():
        call.argument(owner)
        args, kwargs = trees.changed((args, dict(kwargs)), stand_in)
        before = [(name, x, node) for name, x in _named_arguments(function, args, kwargs) if (node := call.node(x))]
        provisional = arithmetic_for(declared, ancestors(node for *_, node in before), [], [])
        with recording(provisional, crew, choice=choice) as graph:
            with as_users_code(), call.running():
                returned = trees.named_results(function(*args, **kwargs))
            results = {name: node_of(call, each) for name, each in returned.items()}
            weights = owner.named_parameters() if hasattr(owner, "named_parameters") else ()
            named = [(name, node) for name, x, node in before] + [(name, node_of(call, x)) for name, x in weights]
            after = dict(_named_arguments(function, args, kwargs))
            for name, x, node in before:
                is_changed = after.get(name, x) is not x or call.is_changed(x, node)
                if is_changed and (new := node_of(call, after.get(name, x))) not in results.values():
                    results[f"{name} (changed)" if name in results else name] = new
    if not results:
        raise GoldenctlError("the function returned no tensor, and changed none of its arguments")
    return replace(Formula.recorded(results, graph, declared), labels=_labels(named))
