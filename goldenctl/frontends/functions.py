"""Records a plain function, of NumPy or of PyTorch, on the arguments that it is given."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import is_number, lift
from goldenctl.frontends.numpy.calling import Call, NumpyCall
from goldenctl.frontends.numpy.session import recording
from goldenctl.frontends.operators.plugins import as_users_code
from goldenctl.frontends.real_run import Invocation
from goldenctl.frontends.torch import require_supported
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.arithmetic import arithmetic_for
from goldenctl.model.declared import Declared
from goldenctl.model.formula import Formula, with_alternatives
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors import trees

CHANGED = " (changed)"  # ends the name of a changed argument, if a result has that name too


def torch_call(numpy: Call | None = None, seed: int | None = None) -> Call:
    """Gives the PyTorch front end. `numpy` records the function's NumPy arrays, which otherwise stay plain."""
    require_supported()
    from goldenctl.frontends.torch.calling import TorchCall  # Only a PyTorch function pays for importing PyTorch.

    return TorchCall(numpy, seed)


def node_of(call: Call, value: Any) -> Node:
    if node := call.node(value):
        return node
    if not (is_number(value) or isinstance(value, np.ndarray | np.generic)):
        raise GoldenctlError(f"the function returned a {type(value).__name__}, which is neither a tensor nor a number")
    return lift(value).node


def _node_if_any(call: Call, value: Any) -> Node | None:
    with suppress(GoldenctlError):  # A sparse tensor is refused only if it is used.
        return call.node(value)
    return None


def _labels(named: Iterable[tuple[str, Node]]) -> dict[Node, str]:
    """Gives each input's name as Python spells it: `xs[0]` for `xs.0`. Views of one tensor each keep their own."""
    spelt = {node: re.sub(r"\.(\d+)", r"[\1]", name) for name, node in named}
    names: dict[Node, list[str]] = {}
    for node, name in spelt.items():
        for leaf in (each for each in ancestors([node]) if each.op == "input"):
            names.setdefault(leaf, []).append(name)
    return {leaf: ", ".join(each) for leaf, each in names.items()} | spelt


def _module_parameters(given: Invocation) -> Iterable[tuple[str, Any]]:
    owner = trees.owner_of(given.function)
    return owner.named_parameters() if hasattr(owner, "named_parameters") else ()


def record_function(given: Invocation, uses_pytorch: bool, declared: Declared, crew: Crew) -> Formula:
    """Records a call. Its results are what it returns, and then whatever else it changed in its arguments."""

    def recorded(make_call: Callable[[], Call]) -> Formula:
        return with_alternatives(lambda choice: _record_choice(given, make_call(), declared, crew, choice))

    if not uses_pytorch:
        return recorded(NumpyCall)
    if not given.has_tensors():
        return recorded(lambda: torch_call(NumpyCall()))
    try:
        return recorded(lambda: torch_call(NumpyCall(are_tables=True)))
    except GoldenctlError as error:
        with suppress(GoldenctlError):  # Some code takes only plain arrays, as `torch.Tensor(array)` does.
            return recorded(torch_call)
        raise error


def _changes(
    call: Call, own: Invocation, before: dict[str, tuple[Any, Node | None]], returned: list[Any]
) -> dict[str, Node]:
    """Gives the arrays in the arguments that are new or were written to. One that it returns is an output already."""
    changes, outputs = {}, list(returned)
    for name, x in own.named().items():
        old, old_node = before.get(name, (None, None))
        if old is x:
            is_changed = old_node is not None and call.is_changed(x, old_node)
        else:
            is_changed = old_node is not None or trees.is_array(x)
        if is_changed and not any(call.are_same(x, each) for each in outputs):
            changes[name] = node_of(call, x)
            outputs.append(x)
    return changes


def _record_choice(given: Invocation, call: Call, declared: Declared, crew: Crew, choice: int) -> Formula:
    with call.session() as snapshot:
        own = given.guarded(snapshot, call.argument)
        before = {name: (x, _node_if_any(call, x)) for name, x in own.initial.items()}
        named = [(name, node) for name, (_, node) in before.items() if node]
        provisional = arithmetic_for(declared, ancestors(node for _, node in named), [], [])
        with recording(provisional, crew, choice=choice) as graph:
            with as_users_code(), call.running():
                returned = own.run()
            results = {name: node_of(call, each) for name, each in returned.items()}
            named += [(name, node_of(call, x)) for name, x in _module_parameters(given)]
            for name, node in _changes(call, own, before, [*returned.values()]).items():
                results[name + CHANGED if name in results else name] = node
    require(results, "the function returned no tensor, and changed none of its arguments")
    return replace(Formula.recorded(results, graph, declared), labels=_labels(named))
