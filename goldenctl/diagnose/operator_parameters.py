"""Proposes other values of a built-in operator's parameters, as when a kernel follows another library's convention."""

import json
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from goldenctl.edits.edit import Change, Edit, replaced_by
from goldenctl.edits.evaluator import unless_unsuited
from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.numpy.session import recording
from goldenctl.frontends.operators import builtin_operators
from goldenctl.frontends.operators.declare import Operator
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import REQUIRED, Parameter, checked, choices_of


def _neighbours(value: Any) -> Iterator[Any]:
    """Yields the values next to an integer or a tuple. Floats are left to the edits that fit a constant."""
    if type(value) is int:
        yield from (value - 1, value + 1)
    if isinstance(value, tuple):
        for place, item in enumerate(value):
            yield from ((*value[:place], other, *value[place + 1 :]) for other in _neighbours(item))
        yield value[::-1]


def _other_values(parameter: Parameter, own: Any) -> list[Any]:
    values = [*_neighbours(own)]
    for kind in choices_of(parameter.kind):
        if kind is bool:
            values += [False, True]
        elif typing.get_origin(kind) is Literal:
            values += typing.get_args(kind)
    if parameter.default is None:
        values.append(None)
    return [value for value in dict.fromkeys(values) if value != own]


def _arguments(op: Operator, formula: Formula, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the case's parameters as the formula takes them. In config.json a tuple is a list, and a dtype a name."""
    given = {"accumulate": formula.arithmetic().accumulate, "out_dtype": next(iter(formula.dtypes.values()))}
    given |= {name: value for name, value in parameters.items() if name not in op.input_names}
    kinds = {name: each.kind for name, each in op.formula_arguments.items() if name in given}
    return {name: None if given[name] is None else checked(name, given[name], kind) for name, kind in kinds.items()}


def _results(op: Operator, inputs: Sequence[Node], arguments: Mapping[str, Any], arithmetic: Arithmetic) -> list[Node]:
    with recording(arithmetic, Crew(), has_lines=False):
        returned = op.formula(**arguments, **{node["name"]: Recorded(node) for node in inputs})
        return [lift(each).node for each in (returned if isinstance(returned, tuple | list) else [returned])]


def _edit(name: str, value: Any, changes: Mapping[Node, Change]) -> Edit:
    key = f"{name} = {json.dumps(value)}"
    if key == "hf32 = true":
        return Edit(changes, "the operands are rounded to HF32 (TF32)", kind="precision", advice=key)
    return Edit(changes, f"the case does not set `{name}`" if value is None else f"the case has `{key}`")


def other_settings(formula: Formula, parameters: Mapping[str, Any]) -> Iterator[Edit]:
    op = builtin_operators().get(formula.builtin)
    if op is None:
        return
    arithmetic, own = formula.arithmetic(OTHER_ROUTE), _arguments(op, formula, parameters)
    inputs = [node for node in ancestors(formula.results.values()) if node.op == "input"]
    absent = set(op.input_names) - {node["name"] for node in inputs}
    if any(op.formula_arguments[name].default is REQUIRED for name in absent):
        return  # The graph lacks an input that only steered the recording, so the operator cannot be recorded again.
    for name in (name for name in own if name in op.parameters):
        for value in _other_values(op.formula_arguments[name], own[name]):
            with unless_unsuited():
                if value is not None:
                    checked(name, value, op.parameters[name].kind)  # A neighbour may be invalid, as a stride of 0 is.
                results = _results(op, inputs, {**own, name: value}, arithmetic)
                pairs = list(zip(formula.results.values(), results, strict=True))
                if all(old.shape == new.shape for old, new in pairs):
                    yield _edit(name, value, {old: replaced_by(new) for old, new in pairs})
