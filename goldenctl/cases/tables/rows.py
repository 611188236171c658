"""Parses one row of a table, in the form that PyPTO's JSON files have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from goldenctl.cases.tables.cells import is_true, value_of
from goldenctl.errors import GoldenctlError
from goldenctl.support.parameters import REQUIRED, Sizes, checked
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType, as_dtype

MATMULS = ("Matmul", "BatchMatmul", "MatmulVerify", "BatchMatmulVerify")  # Their rows describe further inputs.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {name: as_dtype(name) for name in (*_INTEGERS, "bool", "double", "fp16", "fp32", "float32", "bf16", "hf8")}
_DTYPES |= {name: as_dtype(name) for name in ("fp8e4m3", "fp8e5m2", "fp8e8m0")}
_DTYPES |= {name + packed: as_dtype(name) for name in ("fp4_e2m1", "fp4_e1m2") for packed in ("", "x2")}


def dtype_named(name: str) -> DType:
    """Gives the dtype of one of PyPTO's names. It refuses others, even "bfloat16", which PyPTO takes for float32."""
    if name not in _DTYPES:
        raise GoldenctlError(f"the dtype {name!r} is not one of those that can be read here: {', '.join(_DTYPES)}")
    return _DTYPES[name]


@dataclass(frozen=True)
class RowTensor:
    """Describes one tensor of a row. `limits` are the ends of its values; either may be a word such as "nan"."""

    name: str
    shape: Shape
    dtype: DType
    is_nz: bool
    is_transposed: bool
    limits: tuple[Any, Any] | None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "RowTensor":
        name, ends = str(given["name"]), given.get("data_range")
        return cls(
            name,
            checked(f"the shape of {name}", given["shape"], Sizes),
            dtype_named(str(given["dtype"])),
            given.get("format") == "NZ",
            is_true(given.get("need_trans")),
            (ends["min"], ends["max"]) if ends else None,
        )


@dataclass(frozen=True)
class Row:
    """Holds one test's tensors, and its other columns by their names in lower case."""

    inputs: list[RowTensor]
    outputs: list[RowTensor]
    columns: Mapping[str, Any]

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Row":
        inputs, outputs = ([*map(RowTensor.read, given[side])] for side in ("input_tensors", "output_tensors"))
        columns = {"view_shape": given.get("view_shape"), **(given.get("params") or {})}
        return cls(inputs, outputs, {name.lower(): value for name, value in columns.items()})

    def get(self, column: str, default: Any = REQUIRED) -> Any:
        value = value_of(self.columns.get(column.lower()))
        if value is None and default is REQUIRED:
            raise GoldenctlError(f"the column {column} is missing or empty")
        return default if value is None else value

    def tensor(self, column: str) -> RowTensor | None:
        """Reads a tensor that a column describes, as those of a matmul's further inputs do."""
        return RowTensor.read(given) if (given := self.get(column, None)) else None
