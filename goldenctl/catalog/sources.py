"""Where an input's values come from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError, explain
from goldenctl.parameters import check_value, checked, require
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.npy import read_contents
from goldenctl.tensors.views import View

KINDS = ("uniform", "normal", "integers", "signed", "fill", "values", "file")
# Under `mixed`, a few lines of each default input take each of the later regimes, and the rest stay ordinary.
MIXED, ORDINARY = "mixed", "ordinary"
REGIME_NAMES = (
    MIXED,
    ORDINARY,
    "large",
    "huge",
    "outliers",
    "offset",
    "negative",
    "positive",
    "zeros",
    "tiny",
    "ties",
    "masked",
    "rounding",
    "ends",
)


@dataclass(frozen=True)
class Source:
    kind: str
    args: tuple[Any, ...]
    is_default: bool = False


def regime_named(given: object) -> str:
    if given not in REGIME_NAMES:
        raise GoldenctlError(f"unknown regime {given!r}; choose from {', '.join(REGIME_NAMES)}")
    return str(given)


def _flattened(values: Any) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if isinstance(value, list) else [value]


def view_of_file(file: FileBuffer, shape: Shape, dtype: DType) -> View:
    contents = read_contents(file, dtype)
    if len(contents.shape or ()) <= 1 and contents.nbytes == contents.dtype.nbytes(math.prod(shape)):
        return contents.flat().reshaped(shape)
    held = (
        f"shape {format_shape(contents.shape)}"
        if contents.shape and contents.is_whole
        else f"{contents.nbytes:,} bytes"
    )
    require(
        contents.shape == shape and contents.is_whole, f"{file.path} has {held}, not {dtype}[{format_shape(shape)}]"
    )
    return contents.view()


def parse_source(key: str, kind: str, given: Any, dtype: DType, shape: Shape, folder: Path) -> Source:
    key, size = f"{key}.{kind}", math.prod(shape)
    if kind == "file":
        path = folder / checked(key, given, str)
        try:
            with FileBuffer(path, summed=False) as file:
                view_of_file(file, shape, dtype)
        except (GoldenctlError, OSError) as error:
            raise GoldenctlError(f"{key}: {explain(error)}") from None
        return Source(kind, (path,))
    if kind == "fill":
        return Source(kind, (check_value(key, given, dtype),))
    require(isinstance(given, list | tuple), f"{key} must be a list, not {given!r}")
    if kind == "values":
        values = tuple(check_value(key, value, dtype) for value in _flattened(given))
        require(len(values) == size, f"{key} has {len(values)} values, but the tensor has {size} elements")
        return Source(kind, values)
    require(len(given) == 2, f"{key} must be two numbers, not {len(given)}")
    first, second = (checked(key, each, int if kind == "integers" else int | float) for each in given)
    require(all(abs(each) < math.inf for each in (first, second)), f"{key} must be finite")
    if kind == "normal":
        require(second >= 0, f"{key}: the standard deviation cannot be negative")
        check_value(key, first if dtype.is_float else round(first), dtype)
        return Source(kind, (float(first), checked(key, second, float)))
    if not dtype.is_float:
        first, second = math.ceil(first), math.floor(second)
    require(first <= second, f"{key}: no {dtype} value lies from {given[0]} to {given[1]}")
    require(kind != "signed" or first >= 0, f"{key} takes magnitudes, which cannot be negative")
    require(kind != "integers" or max(-first, second) < 2**63 or not dtype.is_float, f"{key} is beyond int64")
    return Source(kind, (check_value(key, first, dtype), check_value(key, second, dtype)))


def default_source(given: Mapping[str, Any] | None, dtype: DType, shape: Shape) -> Source:
    """The operator's choice, or else the dtype's, narrowed to what the dtype holds."""
    if given is None:
        is_signed = dtype.min < 0
        given = {"integers": (-4, 4) if is_signed else (0, 8)}
        if dtype.is_float:
            given = {"uniform": (-1, 1) if is_signed else (0.125, 8)}
    if len(given) != 1:
        raise GoldenctlError(f"a default source is one of {', '.join(KINDS)}, not {dict(given)}")
    ((kind, args),) = given.items()
    if kind == "distinct":
        return Source(kind, tuple(args), is_default=True)
    require(kind in KINDS, f"a default source is one of {', '.join(KINDS)}, not {kind!r}")
    if kind in ("uniform", "integers", "signed"):
        low = math.ceil(dtype.min) if kind == "integers" else dtype.min
        args = [min(max(each, low), int(dtype.max)) for each in args]
    return Source(kind, parse_source("the default source", kind, args, dtype, shape, Path()).args, is_default=True)
