"""Parses and checks the keys that say where an input's values come from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError, explain
from goldenctl.inputs.regimes import REGIMES
from goldenctl.support.parameters import Table, axis_of, check_value, checked, require
from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.npy import read_contents
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View

RANGES = ("uniform", "normal", "integers", "signed")
# Of integers that belong together.
STRUCTURED = ("permutation", "distinct", "points", "cumulative", "counts", "lengths")
KINDS = (*RANGES, *STRUCTURED, "exponents", "fill", "values", "file", "scalar")
_NUMBER = int | float
_LONGEST_LIST = 1 << 27  # The values of a structured source are held in memory.
# Under `mixed`, a few fibers of each default input take each of the later regimes, and the rest stay ordinary.
MIXED, ORDINARY = "mixed", "ordinary"
REGIME_NAMES = (MIXED, ORDINARY, *REGIMES)


@dataclass(frozen=True)
class Source:
    """Names a distribution, a list or a file that gives an input its values."""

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
    if contents.shape == shape and contents.is_whole:
        return contents.view()
    held = f"{contents.nbytes:,} bytes"
    if contents.shape and contents.is_whole:
        held = f"shape {format_shape(contents.shape)}"
    raise GoldenctlError(f"{file.path} has {held}, not {dtype}[{format_shape(shape)}]")


def _file(key: str, given: Any, dtype: DType, shape: Shape, folder: Path) -> tuple[Path]:
    path = folder / checked(key, given, str)
    try:
        with FileBuffer(path, summed=False) as file:
            view_of_file(file, shape, dtype)
    except (GoldenctlError, OSError) as error:
        raise GoldenctlError(f"{key}: {explain(error)}") from None
    return (path,)


def _values(key: str, given: Any, dtype: DType, size: int) -> tuple[Any, ...]:
    require(isinstance(given, list | tuple), f"{key} must be a list, not {given!r}")
    values = tuple(check_value(key, value, dtype) for value in _flattened(given))
    require(len(values) == size, f"{key} has {len(values)} values, but the tensor has {size} elements")
    return values


def _pair(key: str, given: Any, kind: Any) -> tuple[Any, Any]:
    require(isinstance(given, list | tuple), f"{key} must be a list, not {given!r}")
    require(len(given) == 2, f"{key} must be two numbers, not {len(given)}")
    first, second = (checked(key, each, kind) for each in given)
    require(abs(first) < math.inf and abs(second) < math.inf, f"{key} must be finite")
    return first, second


def _normal(key: str, given: Any, dtype: DType) -> tuple[float, float]:
    mean, deviation = _pair(key, given, _NUMBER)
    require(deviation >= 0, f"{key}: the standard deviation cannot be negative")
    check_value(key, mean if dtype.is_float else round(mean), dtype)
    return float(mean), checked(key, deviation, float)


def _range(key: str, kind: str, given: Any, dtype: DType) -> tuple[Any, Any]:
    is_whole = kind not in ("uniform", "signed")
    low, high = _pair(key, given, int if is_whole else _NUMBER)
    if not dtype.is_float:
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise GoldenctlError(f"{key}: no {dtype} value lies from {given[0]} to {given[1]}")
    require(kind != "signed" or low >= 0, f"{key} takes magnitudes, which cannot be negative")
    require(not (is_whole and dtype.is_float) or max(-low, high) < 2**63, f"{key} is beyond int64")
    return check_value(key, low, dtype), check_value(key, high, dtype)


def _exponents(key: str, given: Any, dtype: DType) -> tuple[int, int]:
    require(dtype.is_float, f"{key} needs a float dtype, not {dtype}")
    low, high = _pair(key, given, int)
    least, most = dtype.emin - dtype.fraction, math.frexp(dtype.max)[1] - 1
    require(least <= low <= high <= most, f"{key} must rise, and lie from {least} to {most} for {dtype}")
    return low, high


def _whole_range(key: str, given: Any, dtype: DType) -> tuple[int, int]:
    low, high = _range(key, "integers", given, dtype)
    require(max(-low, high) < 2**62, f"{key} must lie within ±2^62")
    is_exact = not dtype.is_float or max(-low, high) <= 2 ** (dtype.fraction + 1)
    require(is_exact, f"{key}: {dtype} does not hold every whole number from {low} to {high}")
    return low, high


def _structured(key: str, kind: str, given: Any, along: int | None, dtype: DType, shape: Shape) -> Source:
    """Parses a structured source. A permutation becomes distinct values. With no axis, the tensor is one fiber."""
    require(shape, f"{key} needs a tensor with at least one axis")
    if kind == "points":
        ranges = tuple(_whole_range(key, each, dtype) for each in checked(key, given, tuple[tuple[int, ...], ...]))
        require(along in range(len(ranges)), f"{key} needs `along`, to say which coordinate this input holds")
        count, span = math.prod(shape), math.prod(high - low + 1 for low, high in ranges)
        require(count <= span < 2**62, f"{key}: there are {span:,} such points, and the tensor has {count:,} elements")
        return Source(kind, (ranges, along))
    if along is None and kind != "distinct":
        along = -1
    axis = None if along is None else axis_of(along, len(shape))
    count = math.prod(shape) if axis is None else shape[axis]
    held = count if kind in ("permutation", "distinct") else math.prod(shape)
    require(held <= _LONGEST_LIST, f"{key} takes at most {_LONGEST_LIST:,} elements")
    if kind == "permutation":
        require(given is True, f"{key} must be true")
        return Source("distinct", (*_whole_range(key, (0, max(count - 1, 0)), dtype), axis))
    is_total = kind in ("cumulative", "counts") and not isinstance(given, list | tuple)
    low, high = _whole_range(key, (given, given) if is_total else given, dtype)
    if kind == "distinct":
        require(count <= high - low + 1, f"{key}: {count:,} values cannot all differ if they lie from {low} to {high}")
    else:
        require(low >= 0, f"{key} cannot be negative")
    return Source(kind, (low, high, axis))


def parse_source(key: str, keys: Table, dtype: DType, shape: Shape, folder: Path) -> Source:
    """Parses the source among the keys of one input."""
    kinds = [kind for kind in keys if kind in KINDS]
    require(len(kinds) <= 1, f"{key} has two sources, {' and '.join(kinds)}")
    if "along" in keys and not (kinds and kinds[0] in STRUCTURED):
        raise GoldenctlError(f"{key}.along needs one of the sources {', '.join(STRUCTURED)}")
    kind, given = kinds[0], keys[kinds[0]]
    along = checked(f"{key}.along", keys["along"], int) if "along" in keys else None
    key = f"{key}.{kind}"
    match kind:
        case "file":
            return Source(kind, _file(key, given, dtype, shape, folder))
        case "fill" | "scalar":
            return Source(kind, (check_value(key, given, dtype),))
        case "values":
            return Source(kind, _values(key, given, dtype, math.prod(shape)))
        case "normal":
            return Source(kind, _normal(key, given, dtype))
        case "exponents":
            return Source(kind, _exponents(key, given, dtype))
        case _ if kind in STRUCTURED:
            return _structured(key, kind, given, along, dtype, shape)
    return Source(kind, _range(key, kind, given, dtype))


def _usual_source(dtype: DType) -> Table:
    if dtype.is_float:
        return {"uniform": (-1, 1) if dtype.min < 0 else (0.125, 8)}
    return {"integers": (-4, 4) if dtype.min < 0 else (0, 8)}


def default_source(given: Table | None, dtype: DType, shape: Shape) -> Source:
    """Gives the operator's choice of source, or else the dtype's, narrowed to what the dtype holds."""
    keys = dict(_usual_source(dtype) if given is None else given)
    if "strided" in keys:
        return Source("strided", tuple(keys["strided"]), is_default=True)
    if len(keys.keys() - {"along"}) != 1 or keys.keys().isdisjoint(KINDS):
        raise GoldenctlError(f"a default source is one of {', '.join(KINDS)}, not {keys}")
    for kind in keys.keys() & {"uniform", "integers", "signed"}:
        low = math.ceil(dtype.min) if kind == "integers" else dtype.min
        keys[kind] = [min(max(each, low), int(dtype.max)) for each in keys[kind]]
    return replace(parse_source("the default source", keys, dtype, shape, Path()), is_default=True)


@dataclass(frozen=True)
class Input:
    """Describes one input of a case: its file, its source, and the special values that are written over it."""

    spec: TensorSpec
    source: Source
    overrides: Mapping[int, Any] = field(default_factory=dict)
    edges: bool = False
    bits_of: DType | None = None
    ties_of: DType | None = None
    flags: int = 0
