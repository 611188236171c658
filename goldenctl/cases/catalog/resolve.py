"""Turns a case's table of keys into a `Case`. Every mistake names its key."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.tensor_keys import (
    SIDES,
    check_files_differ,
    in_classic_files,
    input_of,
    output_of,
    own_shape,
)
from goldenctl.errors import Mistakes, unknown
from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.operators.plugins import as_operators_code
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.inputs.sources import MIXED, ORDINARY, Input, regime_named
from goldenctl.model.declared import Declared
from goldenctl.support.file_names import MARKER
from goldenctl.support.parameters import REQUIRED, Table, checked, only_known, require, tables_in
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, DType
from goldenctl.tensors.spec import TensorSpec
from goldenctl.verdict.standards.selection import Choice

_COMMON_KEYS = (
    "op",
    "dtype",
    "out_dtype",
    "check",
    "compute",
    "accumulate",
    "regime",
    "regime_input",
    "file_layout",
    "sweep",
)
FileLayout = Literal["flat", "classic"]


def _settings(op: Operator, table: Table) -> tuple[dict[str, Any], DType, DType | None, Choice | None]:
    """Checks a table's own keys, and gives its parameters, dtype, out_dtype and standard."""
    mistakes, parameters = Mistakes(), {}
    with mistakes.noted():
        only_known("key", table, (*op.parameters, *_COMMON_KEYS, *SIDES))
    for key, parameter in op.parameters.items():
        with mistakes.noted():
            require(key in table or parameter.default is not REQUIRED, f"{key} is missing")
            is_data = key in op.input_names and parameter.kind is bool and isinstance(table.get(key), list | tuple)
            require(not is_data, f"{key} must be true or false; give its shape or values under inputs.{key}")
            parameters[key] = checked(key, table[key], parameter.kind) if key in table else parameter.default
    with mistakes.noted():
        dtype = checked("dtype", table.get("dtype", op.default_dtype), DType)
    with mistakes.noted():
        out_dtype = checked("out_dtype", table["out_dtype"], DType) if "out_dtype" in table else None
    with mistakes.noted("check: "):
        check = Choice.parse(checked("check", table.get("check", {}), dict))
    mistakes.stop_if_any()
    return parameters, dtype, out_dtype, check


def _signature(op: Operator, settings: Table, inputs: Mapping[str, Table]) -> Signature:
    shapes = {name: own_shape(f"inputs.{name}", keys) for name, keys in inputs.items()}
    supplied = {**settings, "shapes": {name: shape for name, shape in shapes.items() if shape is not None}}
    with as_operators_code(op):
        signature = op.signature(**{key: supplied[key] for key in op.signature_arguments if key in supplied})
    require(isinstance(signature, Signature) and signature.outputs, f"{op.name} must declare at least one output")
    for argument in op.input_names:
        is_given = argument in signature.inputs or op.formula_arguments[argument].default is None
        require(is_given, f"{op.name} takes {argument}, which is not among its inputs; write parameters after *")
    return signature


def _tensors(
    op: Operator, signature: Signature, sides: Table, dtype: DType, out_dtype: DType, folder: Path
) -> tuple[dict[str, Input], dict[str, TensorSpec]]:
    """Resolves a case's inputs and outputs. `sides` has the tables under each of `SIDES`."""
    mistakes, inputs, outputs = Mistakes(), {}, {}
    with mistakes.noted():
        only_known("input", sides["inputs"], signature.inputs)
    with mistakes.noted():
        only_known("output", sides["outputs"], signature.outputs)
    for name, tensor in signature.inputs.items():
        with mistakes.noted():
            inputs[name] = input_of(f"inputs.{name}", tensor, sides["inputs"].get(name, {}), dtype, folder)
    for name, keys in sides["extra_inputs"].items():
        with mistakes.noted():
            is_free = name not in signature.inputs and name not in signature.outputs
            require(is_free, f"extra_inputs.{name}: {op.name} has a tensor of that name")
            require("shape" in keys, f"extra_inputs.{name}.shape is missing")
            inputs[name] = input_of(f"extra_inputs.{name}", Tensor(keys["shape"]), keys, dtype, folder)
    for name, tensor in signature.outputs.items():
        with mistakes.noted():
            outputs[name] = output_of(name, tensor, sides["outputs"].get(name, {}), out_dtype)
    mistakes.stop_if_any()
    return inputs, outputs


def resolve(
    name: str,
    table: Table,
    find: Callable[[str], Operator],
    folder: Path,
    seed: int = 0,
    keys_of_outputs: Callable[[list[str]], dict[str, Any]] | None = None,
) -> Case:
    """Makes a case from its keys. `keys_of_outputs` is for a caller that knows the outputs only by their order."""
    require("op" in table, "op is missing")
    op = table["op"] if isinstance(table["op"], Operator) else find(checked("op", table["op"], str))
    parameters, dtype, out_dtype, check = _settings(op, table)
    is_taken = op.takes is None or dtype.is_float == (op.takes == "float")
    require(is_taken, f"dtype: {op.name} takes {'floats' if op.takes == 'float' else 'integers'}, not {dtype}")
    usual = FLOAT64 if dtype is FLOAT64 and out_dtype in (None, FLOAT64) else FLOAT32
    declared = Declared.parse(table.get("compute", op.compute), table.get("accumulate"))
    accumulate = declared.accumulate or usual

    sides = {side: tables_in(side, table.get(side, {})) for side in SIDES}
    settings = {**parameters, "dtype": dtype, "out_dtype": out_dtype, "accumulate": accumulate}
    signature = _signature(op, settings, sides["inputs"])
    if keys_of_outputs:
        sides["outputs"] = keys_of_outputs(list(signature.outputs))
        table = {**table, "outputs": sides["outputs"]}
    if checked("file_layout", table.get("file_layout", "flat"), FileLayout) == "classic":
        sides = in_classic_files(signature, sides)
    inputs, outputs = _tensors(op, signature, sides, dtype, out_dtype or dtype, folder)
    # A fixed tolerance does not follow the inputs, and would fail a right kernel on harsh ones.
    regime = regime_named(table.get("regime", ORDINARY if check and check.standard != "auto" else MIXED))
    regime_input = checked("regime_input", table.get("regime_input", ""), str)
    if regime_input and regime_input not in signature.inputs:
        raise unknown("regime_input", regime_input, signature.inputs)
    case = Case(
        name=name,
        op=op,
        parameters={**parameters, **signature.settled},
        dtype=dtype,
        signature=signature,
        inputs={tensor: each for tensor, each in inputs.items() if each.source.kind != "scalar"},
        scalars={tensor: each for tensor, each in inputs.items() if each.source.kind == "scalar"},
        outputs=outputs,
        declared=declared,
        accumulator=accumulate,
        check=check,
        seed=seed,
        regime=regime,
        regime_input=regime_input,
        table=table,
        folder=folder,
    )
    check_files_differ([*case.files, MARKER])
    return case
