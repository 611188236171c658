"""Finds the tables, and reads their rows in the order that gives each test its index."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from goldenctl.cases.tables.cells import list_of, lists_of, value_of
from goldenctl.cases.tables.rows import MATMULS, Row
from goldenctl.errors import GoldenctlError, explain
from goldenctl.support.parameters import require

MOST_BYTES = 32 << 20
_ENDING = "_st_test_cases"
_SUFFIXES = (".json", ".csv")  # The first wins, since the C++ test reads it.
_SEPARATORS = ",;\t"  # Excel writes the second where a comma is the decimal sign.
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_SET = ("1", "1.0", "true")  # in the columns enable and skip. PyPTO takes all else for false, even "yes".
_UNSET = ("", "0", "0.0", "false", "no", "n", "off", "none", "nan")
Cells = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    """Is a row that is not yet parsed, so that its faults spare the other rows. `place` locates it in its file."""

    index: int
    place: str
    read: Callable[[], Row]


@dataclass(frozen=True)
class TableFile:
    """Is the table of one operation, as JSON or CSV."""

    path: Path

    @property
    def operation(self) -> str:
        return self.path.stem.removesuffix(_ENDING)

    @property
    def test(self) -> str:
        return f"Test{self.operation}/{self.operation}OperationTest.Test{self.operation}"

    def entries(self) -> list[Entry]:
        try:
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                text = file.read(MOST_BYTES + 1)
            require(len(text) <= MOST_BYTES, f"it is larger than the limit of {MOST_BYTES >> 20} MB")
            return list(
                _json_entries(text) if self.path.suffix.lower() == ".json" else _csv_entries(text, self.operation)
            )
        except OSError as error:
            raise GoldenctlError(f"cannot read the table {explain(error)}") from None
        except (GoldenctlError, ValueError, RecursionError, csv.Error) as error:
            raise GoldenctlError(f"{self.path} is not a valid table: {error}") from None


def tables_at(path: Path) -> list[TableFile]:
    """Finds the tables in a folder, or takes one file as a table."""
    require(path.exists(), f"there is no table or folder {path}")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    named = [file for file in files if file.stem.endswith(_ENDING) and not file.name.startswith((".", "~$"))]
    chosen = {file.stem: file for suffix in _SUFFIXES[::-1] for file in named if file.suffix.lower() == suffix}
    complaint = " holds no table named" if path.is_dir() else ": a table must be named"
    require(chosen, f"{path}{complaint} <Operation>{_ENDING}.json or .csv")
    return [TableFile(chosen[stem]) for stem in sorted(chosen)]


def _is_enabled(cells: Cells, place: str) -> bool:
    """Says whether a row is a test. A word that may mean true is refused, since later rows' indices hang on it."""

    def is_set(column: str) -> bool:
        given = str(cells.get(column)).strip()
        complaint = f"{place}: {column} is {given!r}, which PyPTO would take for false; write 1 or 0"
        require(given.lower() in (*_SET, *_UNSET), complaint)
        return given.lower() in _SET

    return not is_set("skip") and ("enable" not in cells or is_set("enable"))


def _place(number: int, cells: Cells) -> str:
    return f"row {number} ({cells.get('case_name')})"


def _in_order(rows: list[tuple[Any, Any]]) -> list[Any]:
    """Sorts rows by their `case_index`, if every row has one."""
    are_numbered = all(isinstance(number, int | float) for number, _ in rows)
    return [row for _, row in (sorted(rows, key=lambda each: each[0]) if are_numbered else rows)]


def _json_entries(text: str) -> Iterator[Entry]:
    """Yields the enabled rows of a JSON table. The C++ test counts the others too, so the indices may have gaps."""
    document = json.loads(text)
    rows = document.get("test_cases", [document]) if isinstance(document, dict) else None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise GoldenctlError("it must hold a list named test_cases, with an object for each row")
    for index, row in enumerate(_in_order([(row.get("case_index"), row) for row in rows])):
        place = _place(index, row)
        if not isinstance(row.get("params"), dict) or _is_enabled(row["params"], place):
            yield Entry(index, place, partial(Row.read, row))


def _lines_of(text: str) -> list[tuple[int, list[str]]]:
    """Splits the lines that hold something, and numbers them. The right separator sets the column input_shape apart."""
    for separator in _SEPARATORS:
        lines = enumerate(csv.reader(io.StringIO(text, newline=""), delimiter=separator), 1)
        filled = [(number, [cell.strip() for cell in line]) for number, line in lines if "".join(line).strip()]
        if filled and "input_shape" in map(str.lower, filled[0][1]):
            cells = (cell for _, line in filled for cell in line)
            if separator != "," and (cell := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
                raise GoldenctlError(f"{cell!r} may be one number or two: write a point, or put a list in brackets")
            return filled
    raise GoldenctlError("its first row must name the columns, such as input_shape")


def _csv_entries(text: str, operation: str) -> Iterator[Entry]:
    """Yields the enabled rows of a CSV table. PyPTO drops the others before it counts."""
    filled = _lines_of(text)
    header = [name.lower() for name in filled[0][1]]
    enabled = []
    for number, line in filled[1:]:
        cells = dict.fromkeys(header, "") | dict(zip(header, line, strict=False))
        if _is_enabled(cells, place := _place(number, cells)):
            enabled.append((value_of(cells.get("case_index")), (place, cells)))
    for index, (place, cells) in enumerate(_in_order(enabled)):
        yield Entry(index, place, partial(_from_cells, cells, operation))


def _tensor_keys(
    name: str, shape: Any, dtype: Any, ends: Any = None, format: Any = "ND", need_trans: Any = False
) -> Cells:
    require(ends is None or len(ends) == 2, f"the range of {name} must be two values")
    limits = ends and dict(zip(("min", "max"), ends, strict=True))
    return {
        "name": name,
        "shape": shape,
        "dtype": dtype,
        "data_range": limits,
        "format": format,
        "need_trans": need_trans,
    }


def _tensors(cells: Cells, side: str) -> list[Cells]:
    shapes = lists_of(cells[f"{side}_shape"])
    lists = {
        "dtype": list_of(cells[f"{side}_dtype"]),
        "datarange": lists_of(cells["input_datarange"]) if side == "input" else [None] * len(shapes),
        "format": list_of(cells.get(f"{side}_format")) or ["ND"] * len(shapes),
        "trans": list_of(cells.get(f"{side}_trans")) or [False] * len(shapes),
    }
    require(cells[f"{side}_shape"], f"{side}_shape is empty")
    for column, items in lists.items():
        require(len(items) == len(shapes), f"{side}_{column} has {len(items)} items for {len(shapes)} shapes")
    return [
        _tensor_keys(f"{side}{place}", *each) for place, each in enumerate(zip(shapes, *lists.values(), strict=True))
    ]


def _matmul_columns(cells: Cells, a: Cells, b: Cells) -> Cells:
    """Works out the columns that PyPTO adds when it turns a matmul's CSV into JSON."""
    bias, fixpipe, chain = (value_of(cells.get(f"{name}_info")) or {} for name in ("bias", "fixpipe", "l0c2l1"))

    def further(name: str, shape: Any, dtype: str, ends: Any, neutral: int) -> Cells:
        is_shaped = shape is not None and len(shape) > 1 and shape[0]
        return _tensor_keys(name, shape if is_shaped else [1, 1], dtype, (is_shaped and ends) or [neutral] * 2)

    scale = further("scale_tensor", fixpipe.get("scale_shape"), "uint64", fixpipe.get("scale_tensor_range"), 1)
    offset = further("bias_tensor", bias.get("bias_shape"), bias.get("bias_dtype", "fp16"), bias.get("bias_range"), 0)
    columns = {**fixpipe, "transA": a["need_trans"], "transB": b["need_trans"]}
    columns |= {"scale_tensors": scale, "bias_tensors": offset}
    if chain:
        how = chain.get("input_range", [-1, 1]), chain["input_format"], chain["is_trans"]
        columns["l0c2l1_tensor"] = _tensor_keys("l0c2l1_tensor", chain["input_shape"], chain["input_dtype"], *how)
        columns["l0c2l1_params"] = {"is_as_left_matrix": chain["is_as_left_matrix"]}
    return columns


def _from_cells(cells: Cells, operation: str) -> Row:
    inputs, outputs = _tensors(cells, "input"), _tensors(cells, "output")
    more = _matmul_columns(cells, inputs[0], inputs[1]) if operation in MATMULS else {}
    return Row.read({"input_tensors": inputs, "output_tensors": outputs, "params": {**cells, **more}})
