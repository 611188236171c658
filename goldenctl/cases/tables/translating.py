"""Turns a row into the keys of a case that has the same files as PyPTO's script would write."""

import math
from collections.abc import Mapping
from typing import Any

from goldenctl.cases.tables.columns import Inputs
from goldenctl.cases.tables.operations import OPERATIONS, Operation
from goldenctl.cases.tables.rows import Row, RowTensor
from goldenctl.cases.tables.values import source_of
from goldenctl.errors import GoldenctlError, unknown
from goldenctl.frontends.operators import builtin_operators
from goldenctl.frontends.operators.declare import Operator
from goldenctl.support.parameters import Table, require
from goldenctl.tensors.dtypes import FLOAT32, INT32
from goldenctl.tensors.layouts import NZ_ROWS
from goldenctl.tensors.spec import TensorSpec

_FURTHER_INPUTS = ("scale_tensors", "bias_tensors", "l0c2l1_tensor")
_SCALE_BITS = "scale_tensor"  # It holds the bits of float32.
_UNUSED = {_SCALE_BITS: {"fill": 0x3F800000}}  # Where no scale is asked for, it holds ones.


def _named_inputs(operation: Operation, op: Operator, row: Row) -> Inputs:
    if callable(operation.inputs):
        return operation.inputs(row)
    names = op.names_for(len(row.inputs)) if operation.inputs is None else operation.inputs.split()
    return dict(zip(names, row.inputs, strict=False))


def _file_keys(tensor: RowTensor, op: Operator) -> dict[str, Any]:
    """Gives the keys for a tensor's file and layout. PyPTO's script lays out only a matmul's tensors as NZ."""
    if tensor.dtype.bits == 4 and len(tensor.shape) > 1 and tensor.shape[-1] % 2:
        raise GoldenctlError(f"{tensor.name} has 4-bit rows of an odd length, which PyPTO pads and goldenctl does not")
    keys: dict[str, Any] = {"bin_file": f"{tensor.name}.bin"}
    if tensor.is_nz and op.family == "matmul":
        keys |= {"layout": "nz", "c0": 16} if tensor.dtype is INT32 else {"layout": "nz"}
    return keys


def _input_keys(tensor: RowTensor, op: Operator, source: Table | None) -> Table:
    has_source = source is not None and source.keys() != {"set"}
    plain = {} if has_source else source_of(tensor, tensor.name == _SCALE_BITS)
    return {"shape": tensor.shape, "dtype": tensor.dtype.name, **_file_keys(tensor, op), **plain, **(source or {})}


def case_keys(name: str, row: Row) -> dict[str, Any]:
    """Gives the keys for a row of PyPTO's operation `name`. The outputs' keys follow once they have names."""
    if name not in OPERATIONS:
        raise unknown("operation", name, OPERATIONS)
    operation = OPERATIONS[name]
    read = {key: each(row) if callable(each) else each for key, each in operation.keys.items()}
    keys = {key: value for key, value in read.items() if value is not None}
    op = builtin_operators()[keys["op"]]
    scalars = {ours: found for ours, read_scalar in operation.scalars.items() if (found := read_scalar(row))}
    tensors = {ours: each for ours, each in _named_inputs(operation, op, row).items() if ours not in scalars}
    inputs = {
        ours: _input_keys(each, op, operation.sources[ours](row, each) if ours in operation.sources else None)
        for ours, each in tensors.items()
    }
    written = [*row.inputs, *filter(None, map(row.tensor, _FURTHER_INPUTS))]
    used = {each.name for each in tensors.values()}
    shapes = {ours: each.shape for ours, each in tensors.items()} | dict.fromkeys(scalars, ())
    sizes = op.parameters_from(shapes, keys)
    data = (each.dtype for ours, each in tensors.items() if ours not in ("condition", "index"))
    dtype = tensors["x"].dtype if "x" in tensors else next(data, row.outputs[0].dtype)
    unused = [each for each in written if each.name not in used]
    return {
        **sizes,
        **keys,
        "dtype": (FLOAT32 if op.takes == "float" and not dtype.is_float else dtype).name,
        "out_dtype": row.outputs[0].dtype.name,
        "inputs": inputs | scalars,
        "extra_inputs": {each.name: _input_keys(each, op, _UNUSED.get(each.name)) for each in unused},
    }


def output_keys(row: Row, op: Operator, names: list[str]) -> dict[str, Table]:
    require(len(names) == len(row.outputs), f"it has {len(row.outputs)} outputs, and {op.name} gives {len(names)}")
    for tensor in row.outputs:
        if tensor.is_nz and op.family == "matmul" and tensor.shape[-2] % NZ_ROWS:
            raise GoldenctlError(f"{tensor.name} is NZ with rows that PyPTO does not pad to 16, and goldenctl would")
    return {name: _file_keys(tensor, op) for name, tensor in zip(names, row.outputs, strict=True)}


def check_tensors(row: Row, given: Table, inputs: Mapping[str, object], outputs: Mapping[str, TensorSpec]) -> None:
    """Raises an error unless the case has the row's tensors, since the C++ test reads as much as the row says."""
    if missing := [name for name in inputs if name not in given["inputs"] and name not in given["extra_inputs"]]:
        raise GoldenctlError(f"it has too few inputs: {given['op']} also takes {', '.join(missing)}")
    for tensor, spec in zip(row.outputs, outputs.values(), strict=True):
        if spec.dtype is not tensor.dtype or spec.size != math.prod(tensor.shape):
            stated = TensorSpec(tensor.name, tensor.shape, tensor.dtype).describe()
            raise GoldenctlError(f"it says that {tensor.name} is {stated}, but {given['op']} gives {spec.describe()}")
