"""Turns a call of an operator on arrays into a case and a formula.

A test calls one operator again and again. So each signature is resolved and recorded once, and its data are bound later.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.load import Catalog
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.generate.operator_agreement import hold_case_to_real_run
from goldenctl.cases.generate.recording import record
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.operators.declare import Operator
from goldenctl.inputs.sampling import converted
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, Array, DType, as_dtype
from goldenctl.tensors.interop import from_array
from goldenctl.tensors.trees import instances, is_array
from goldenctl.tensors.views import InMemory, View

_MOST_KEPT = 64
_PLAIN = (bool, int, float, str, type(None), DType)  # Equal ones have equal reprs, and others do not.


class _Unbound(View):
    """Stands for an input whose values are not known yet."""

    def __init__(self, view: View) -> None:
        self.dtype, self.shape = view.dtype, view.shape

    def read(self, box: Box) -> Array:
        raise GoldenctlError("the formula depends on the values of its inputs")


@dataclass
class _Signature:
    """What follows from an operator, its keys, and the shapes and dtypes of its inputs."""

    case: Case
    own: DType | None  # of the first array of numbers
    is_recorded: bool = False
    formula: Formula | None = None  # on unbound inputs; None if their values steer it


_KEPT: dict[object, _Signature] = {}


def _inputs(op: Operator, positional: tuple[Any, ...], keys: dict[str, Any]) -> dict[str, Any]:
    """Takes the inputs out of `keys`. Plain numbers stay numbers."""
    names = op.names_for(len(positional))
    require(len(positional) <= len(names), f"{op.name} takes the inputs {', '.join(names)}")
    given = dict(zip(names, positional, strict=False))

    def is_input(name: str, value: Any) -> bool:
        """Tells an input from a parameter of the same name, which only says that the case has that input."""
        return is_array(value) or (name in names and (name not in op.parameters or isinstance(value, list | tuple)))

    named = [name for name, value in keys.items() if is_input(name, value)]
    given |= {name: keys.pop(name) for name in named}
    present = {name: each for name, each in given.items() if each is not None}
    return {name: each if type(each) in (int, float) else from_array(each) for name, each in present.items()}


def _typed(given: Any, declared: DType | None, own: DType | None, dtype: DType) -> InMemory:
    """Converts an input to its dtype: the declared one, or else the case's for an array that is like the first.

    A number with no declared dtype is at least float32, unless both it and the case are integer.
    """
    if isinstance(given, InMemory):
        view, wanted = given, dtype if declared is None and given.dtype is own else given.dtype
    else:
        view, is_whole = from_array(given), isinstance(given, int) and not dtype.is_float
        wanted = declared or (view.dtype if is_whole or dtype is FLOAT64 else FLOAT32)
    with np.errstate(all="ignore"):
        return InMemory(np.asarray(converted(view.codes, view.dtype, wanted, "an input")), wanted)


def _resolved(op: Operator, given: dict[str, Any], keys: dict[str, Any]) -> _Signature:
    dtypes = [each.dtype for each in given.values() if isinstance(each, InMemory)]
    own = next((each for each in dtypes if each.kind != "bool"), None)
    are_all_arrays = dtypes and len(dtypes) == len(given)
    dtype = as_dtype(keys.get("dtype") or own or (dtypes[0] if are_all_arrays else FLOAT32))
    shapes = {name: getattr(each, "shape", ()) for name, each in given.items()}
    require(shapes or op.family == "creation", f"{op.name} needs its inputs")
    table = op.parameters_from(shapes, keys) | {key: value for key, value in keys.items() if value is not None}
    table |= {"op": op, "dtype": dtype}
    described = {name: {"shape": shape} for name, shape in shapes.items()}
    case = resolve(op.name, {**table, "inputs": described}, Catalog().operator, Path())
    require(set(case.inputs) <= set(given), f"{op.name} needs the inputs {', '.join(case.inputs)}")
    return _Signature(case, own)


def _signature_of(op: Operator, given: dict[str, Any], keys: dict[str, Any]) -> _Signature:
    """Resolves a call, or finds a like one. A user's operator is never kept, since its code may have state."""
    if not (op.family and all(type(each) in _PLAIN for each in instances(object, *keys.values()))):
        return replace(_resolved(op, given, keys), is_recorded=True)
    inputs = [(name, (x.dtype, x.shape) if isinstance(x, InMemory) else type(x)) for name, x in given.items()]
    key = op, repr(keys), *inputs
    if not (found := _KEPT.get(key)):
        if len(_KEPT) >= _MOST_KEPT:
            _KEPT.clear()
        found = _KEPT[key] = _resolved(op, given, keys)
    return found


def _formula(signature: _Signature, inputs: Mapping[str, InMemory], crew: Crew) -> Formula:
    if not signature.is_recorded:
        with suppress(GoldenctlError):  # If the call itself is at fault, the recording below says so.
            unbound = record(signature.case, {name: _Unbound(x) for name, x in inputs.items()}, crew)
            signature.formula = None if unbound.asked else unbound
        signature.is_recorded = True
    return signature.formula.on_inputs(inputs) if signature.formula else record(signature.case, inputs, crew)


def recorded_call(
    op: Operator, arrays: tuple[Any, ...], keys: dict[str, Any], crew: Crew
) -> tuple[Case, dict[str, InMemory], Formula | None]:
    """Gives a call's case, its inputs in their dtypes, and its formula if it has one. It takes the inputs out of `keys`."""
    given = _inputs(op, arrays, keys)
    signature = _signature_of(op, given, keys)
    case = signature.case
    declared = {name: case.inputs[name].spec.dtype for name, each in case.signature.inputs.items() if each.dtype}
    inputs = {name: _typed(given[name], declared.get(name), signature.own, case.dtype) for name in case.inputs}
    hold_case_to_real_run(case, inputs, crew)
    return case, inputs, _formula(signature, inputs, crew) if op.derived else None


def output_dtypes(case: Case, inputs: Mapping[str, InMemory], formula: Formula) -> dict[str, list[DType]]:
    """Gives the dtypes that each output may have if the inputs have several float dtypes. The usual one is first."""
    given = [view.dtype for view in inputs.values() if view.dtype.is_float and view.dtype.bits >= 16 and view.shape]
    choices = {}
    for name, spec in case.outputs.items():
        if len(set(given)) > 1 and spec.dtype in given and case.signature.outputs[name].dtype is None:
            own = formula.results[name].dtype
            widest = max(32, *(each.bits for each in given))
            is_promoted = case.op.family in (None, "elementwise") and own.is_float and own.bits <= widest
            choices[name] = [own if is_promoted else spec.dtype, *given]
    return choices
