"""Has readers, which each work out one of our keys from a row. `operations.py` says which operation uses which."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from goldenctl.cases.tables.cells import is_true, list_of
from goldenctl.cases.tables.rows import Row, RowTensor, dtype_named
from goldenctl.cases.tables.values import as_number, held_in, whole_range
from goldenctl.errors import GoldenctlError, unknown
from goldenctl.support.parameters import REQUIRED, Table, axis_of, require
from goldenctl.tensors.dtypes import FLOAT32, INT64, DType

Reader = Callable[[Row], Any]  # None leaves the key out
Inputs = Mapping[str, RowTensor]  # by our names; the row's other inputs are only written


def _whole(value: Any) -> Any:
    """Turns 2.0 into 2, since a table's numbers have passed through a spreadsheet, which does not tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def column(name: str, default: Any = REQUIRED) -> Reader:
    return lambda row: _whole(row.get(name, default))


def first(name: str) -> Reader:
    return lambda row: _whole(list_of(row.get(name))[0])


def several(name: str) -> Reader:
    return lambda row: [*map(_whole, list_of(row.get(name, None)))] or None


def flag(name: str, default: bool = False) -> Reader:
    return lambda row: is_true(row.get(name, default))


def choice(name: str, meanings: Mapping[Any, Any], default: Any = REQUIRED) -> Reader:
    def read(row: Row) -> Any:
        given = _whole(row.get(name, default))
        if isinstance(given, list | dict) or given not in meanings:
            raise unknown(name, given, map(str, meanings))
        return meanings[given]

    return read


def output_shape(row: Row) -> Any:
    return row.outputs[0].shape


def _scalar_keys(given: Any, dtype: DType) -> Table:
    return {"scalar": held_in(as_number(given), dtype), "dtype": dtype.name}


def scalar(name: str = "scalar", type_column: str = "scalar_type") -> Reader:
    """Reads a number that meets the first input. It has been held in the type that the row states for it."""

    def read(row: Row) -> Table:
        stated = dtype_named(str(row.get(type_column, "fp32")))
        given, dtype = row.get(name), row.inputs[0].dtype
        if not dtype.is_float and as_number(given) % 1 == 0:
            return _scalar_keys(given, INT64 if stated.is_float else stated)
        return _scalar_keys(given, stated if stated.is_float else FLOAT32)

    return read


def own_scalar(name: str, like: int = 0) -> Reader:
    """Reads a number in the dtype of the input at the place `like`."""
    return lambda row: _scalar_keys(row.get(name), row.inputs[like].dtype)


def if_one_input(read: Reader) -> Reader:
    return lambda row: read(row) if len(row.inputs) == 1 else None


def if_column_in(name: str, values: tuple[int, ...], read: Reader) -> Reader:
    return lambda row: read(row) if row.get(name) in values else None


def fill_value(row: Row) -> Any:
    return held_in(scalar()(row)["scalar"], row.outputs[0].dtype)


def in_output_precision(name: str) -> Reader:
    return lambda row: held_in(as_number(row.get(name)), FLOAT32 if row.outputs[0].dtype.is_float else INT64)


def alpha(row: Row) -> Any:
    return held_in(as_number(row.get("alpha", 1)), FLOAT32 if row.inputs[0].dtype.is_float else INT64)


def clip_limit(side: str, of_number: int, of_tensor: int) -> Reader:
    """Reads one limit of a clip. `test_type` says which limits the test gives; from -1 to 2 it gives both."""

    def read(row: Row) -> Table | None:
        kind, dtype = row.get("test_type"), row.inputs[0].dtype
        are_numbers = row.get("min_dtype", None) or row.get("max_dtype", None)
        if not are_numbers and (kind <= 2 or kind == of_tensor):
            return None
        is_given = are_numbers and (kind <= 2 or kind == of_number) and row.get(f"{side}_value", None) is not None
        open_end = -math.inf if side == "min" else math.inf
        return _scalar_keys(row.get(f"{side}_value") if is_given else open_end, dtype)

    return read


def pad_value(row: Row) -> Any:
    values = {"zero": 0, "min": -math.inf, "max": math.inf, "custom": row.get("pad_value", 0)}
    return held_in(as_number(choice("pad_value_type", values, "zero")(row)), row.inputs[0].dtype)


def viewed_shape(row: Row) -> Any:
    return [*map(min, list_of(row.get("view_shape")), row.inputs[0].shape)]


def pads_to_output(valid: Reader) -> Reader:
    return lambda row: [(0, full - size) for size, full in zip(valid(row), row.outputs[0].shape, strict=True)]


def on_last_axis(read: Reader, elsewhere: int) -> Reader:
    return lambda row: [*[elsewhere] * (len(row.inputs[0].shape) - 1), read(row)]


def flattened(row: Row) -> Inputs:
    return {"x": replace(row.inputs[0], shape=(math.prod(row.inputs[0].shape),))}


def with_scales_across_axis(row: Row) -> Inputs:
    """Names a quantisation's inputs. There is a scale for each fiber along `axis`, so the scales have size 1 there."""
    x, *others = row.inputs
    axis = axis_of(column("axis", -1)(row), len(x.shape))
    has_zero_points = is_true(row.get("use_zero_points", False)) or row.outputs[0].dtype.name == "uint8"
    inputs = {"x": x}
    names = ("scale", "zero_point") if has_zero_points else ("scale",)
    for name, each in zip(names, others, strict=False):
        is_short = len(each.shape) == len(x.shape) - 1
        inputs[name] = replace(each, shape=(*each.shape[:axis], 1, *each.shape[axis:])) if is_short else each
    return inputs


def index_put_inputs(row: Row) -> Inputs:
    x, updates, *indices = row.inputs
    return {"x": x, "updates": updates, **{f"index{axis}": each for axis, each in enumerate(indices)}}


def _as_vector(given: RowTensor | None, column: str) -> RowTensor:
    if given is None:
        raise GoldenctlError(f"the column {column} is missing or empty")
    return replace(given, shape=(math.prod(given.shape),))


def matmul_inputs(row: Row) -> Inputs:
    inputs = {"a": row.inputs[0], "b": row.inputs[1]}
    if row.get("quant_type", None) == 2:
        require(not row.get("scale_value", None), "a scale for each channel cannot stand beside a scale_value")
        inputs["scale"] = _as_vector(row.tensor("scale_tensors"), "scale_tensors")
    if third := row.tensor("l0c2l1_tensor"):
        inputs["w"] = third
    elif row.get("bias_info", None):
        inputs["bias"] = _as_vector(row.tensor("bias_tensors"), "bias_tensors")
    return inputs


def of_chain(read: Callable[[Row, RowTensor], Any]) -> Reader:
    return lambda row: read(row, third) if (third := row.tensor("l0c2l1_tensor")) else None


def distinct(row: Row, index: RowTensor) -> Table:
    return {"distinct": whole_range(index)}


def distinct_unless_reduced(row: Row, index: RowTensor) -> Table | None:
    return None if row.get("reduce", "None") != "None" else {"distinct": whole_range(index), "along": row.get("axis")}


def distinct_points(row: Row, index: RowTensor) -> Table:
    indices = row.inputs[2:]
    return {"points": [*map(whole_range, indices)], "along": indices.index(index)}


def without_zero(row: Row, divisor: RowTensor) -> Table | None:
    """Keeps an integer divisor from 0, since no kernel can be held to what a division by zero gives."""
    if divisor.dtype.is_float or not divisor.limits or divisor.limits[0] == divisor.limits[1]:
        return None
    low, high = whole_range(divisor)
    if low < 0 < high:
        return {"signed": (1, min(-low, high))}
    return {"integers": (low or min(1, high), high or max(-1, low))}


def for_mx(row: Row, x: RowTensor) -> Table:
    """Gives the keys of an MX input. Each kind of special value that the row asks for goes in its own third of it."""
    keys: dict[str, Any] = {"set": {}}
    if flag("use_exp_range")(row) and (exponents := several("exp_range")(row)):
        top = math.frexp(x.dtype.max)[1] - 1
        keys["exponents"] = [min(each, top) for each in exponents]
    size = math.prod(x.shape)
    count = min(math.ceil(size / 10_000), 8)
    for third, (name, value) in enumerate({"subnormal": x.dtype.smallest, "inf": math.inf, "nan": math.nan}.items()):
        for turn in range(count if flag(f"enable_{name}")(row) else 0):
            keys["set"][str((third * count + turn) * size // (3 * count))] = -value if turn % 2 else value
    return keys
