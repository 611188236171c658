"""From a case's table of keys to a `Case`. Every mistake names its key."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from goldenctl.catalog.case import Case
from goldenctl.catalog.sources import MIXED, ORDINARY, regime_named
from goldenctl.catalog.tensors import input_of, output_of, own_shape
from goldenctl.errors import Mistakes
from goldenctl.names import CONFIG, FORMULA, MARKER, allowance_file
from goldenctl.ops.declare import Operator
from goldenctl.ops.plugins import blamed
from goldenctl.ops.signature import Signature, Tensor
from goldenctl.parameters import REQUIRED, Table, checked, only_known, require, tables_in
from goldenctl.standards.choice import Choice
from goldenctl.standards.declared import Declared
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, DType

_COMMON_KEYS = ("op", "dtype", "out_dtype", "check", "compute", "accumulate", "regime", "sweep")
_TENSOR_KEYS = ("inputs", "extra_inputs", "outputs")


def _settings(op: Operator, table: Table) -> tuple[dict[str, Any], DType, DType | None, Choice | None]:
    """The parameters, dtype, out_dtype and standard."""
    mistakes, parameters = Mistakes(), {}
    with mistakes.noted():
        only_known("key", table, (*op.parameters, *_COMMON_KEYS, *_TENSOR_KEYS))
    for key, parameter in op.parameters.items():
        with mistakes.noted():
            require(key in table or parameter.default is not REQUIRED, f"{key} is missing")
            parameters[key] = checked(key, table[key], parameter.kind) if key in table else parameter.default
    with mistakes.noted():
        dtype = checked("dtype", table.get("dtype", op.default_dtype), DType)
    with mistakes.noted():
        out_dtype = checked("out_dtype", table["out_dtype"], DType) if "out_dtype" in table else None
    with mistakes.noted("check: "):
        check = Choice.parse(checked("check", table.get("check", {}), dict))
    mistakes.stop_if_any()
    return parameters, dtype, out_dtype, check


def resolve(
    name: str,
    table: Table,
    find: Callable[[str], Operator],
    folder: Path,
    seed: int = 0,
    keys_of_outputs: Callable[[list[str]], dict[str, Any]] | None = None,
) -> Case:
    """`keys_of_outputs` gets the outputs' names, for a caller that knows them only by their order."""
    require("op" in table, "op is missing")
    op = table["op"] if isinstance(table["op"], Operator) else find(checked("op", table["op"], str))
    parameters, dtype, out_dtype, check = _settings(op, table)
    is_taken = op.takes is None or dtype.is_float == (op.takes == "float")
    require(is_taken, f"dtype: {op.name} takes {'floats' if op.takes == 'float' else 'integers'}, not {dtype}")
    usual = FLOAT64 if dtype is FLOAT64 and out_dtype in (None, FLOAT64) else FLOAT32
    declared = Declared.parse(table.get("compute", op.compute), table.get("accumulate"))
    accumulate = declared.accumulate or usual

    inputs, extras, outputs = (tables_in(key, table.get(key, {})) for key in _TENSOR_KEYS)
    shapes = {t: shape for t, keys in inputs.items() if (shape := own_shape(f"inputs.{t}", keys)) is not None}
    supplied = {**parameters, "dtype": dtype, "out_dtype": out_dtype, "accumulate": accumulate, "shapes": shapes}
    with blamed(op):
        signature = op.signature(**{key: supplied[key] for key in op.signature_arguments if key in supplied})
    require(isinstance(signature, Signature) and signature.outputs, f"{op.name} must declare at least one output")
    for argument in op.input_names:
        is_given = argument in signature.inputs or op.formula_arguments[argument].default is None
        require(is_given, f"{op.name} takes {argument}, which is not among its inputs; write parameters after *")
    if keys_of_outputs:
        outputs = keys_of_outputs(list(signature.outputs))
        table = {**table, "outputs": outputs}
    mistakes, drawn, computed = Mistakes(), {}, {}
    with mistakes.noted():
        only_known("input", inputs, signature.inputs)
    with mistakes.noted():
        only_known("output", outputs, signature.outputs)
    for t, tensor in signature.inputs.items():
        with mistakes.noted():
            drawn[t] = input_of(f"inputs.{t}", tensor, inputs.get(t, {}), dtype, folder)
    for t, keys in extras.items():
        with mistakes.noted():
            require(
                t not in (*signature.inputs, *signature.outputs),
                f"extra_inputs.{t}: {op.name} has a tensor of that name",
            )
            require("shape" in keys, f"extra_inputs.{t}.shape is missing")
            drawn[t] = input_of(f"extra_inputs.{t}", Tensor(keys["shape"]), keys, dtype, folder)
    for t, tensor in signature.outputs.items():
        with mistakes.noted():
            computed[t] = output_of(t, tensor, outputs.get(t, {}), out_dtype or dtype)
    mistakes.stop_if_any()
    # A fixed tolerance does not follow the inputs, and would fail a right kernel on harsh ones.
    regime = regime_named(table.get("regime", ORDINARY if check and check.standard != "auto" else MIXED))
    case = Case(
        name=name,
        op=op,
        parameters=parameters,
        dtype=dtype,
        signature=signature,
        inputs={t: each for t, each in drawn.items() if each.source.kind != "scalar"},
        scalars={t: each for t, each in drawn.items() if each.source.kind == "scalar"},
        outputs=computed,
        declared=declared,
        accumulator=accumulate,
        check=check,
        seed=seed,
        regime=regime,
        table=table,
        folder=folder,
    )
    files = [*(spec.file for spec in case.specs), *(allowance_file(spec.file) for spec in case.outputs.values())]
    for file, count in Counter(map(str.lower, [*files, CONFIG, FORMULA, MARKER])).items():
        require(count == 1, f"bin_file: two files of the case would be named {file!r}")
    return case
