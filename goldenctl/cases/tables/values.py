"""Works out the values that a row's ranges and numbers stand for."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from goldenctl.cases.tables.rows import RowTensor
from goldenctl.errors import GoldenctlError
from goldenctl.support.parameters import Table, require
from goldenctl.tensors.codec import convert
from goldenctl.tensors.dtypes import FLOAT32, DType

_WORDS = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf, "max": FLOAT32.max, "min": FLOAT32.min}


def as_number(given: Any) -> int | float:
    if isinstance(given, int | float):
        return given
    if str(given).lower() not in _WORDS:
        raise GoldenctlError(f"{given!r} is neither a number nor one of {', '.join(_WORDS)}")
    return _WORDS[given.lower()]


@lru_cache(1024, typed=True)
def held_in(number: int | float, dtype: DType) -> int | float:
    """Casts a number to a dtype. What no integer can hold becomes an end of its range; NaN the lower one, as on x86."""
    if dtype.kind == "bool":
        return int(number != 0)
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return float(convert(np.array(float(number)), dtype))
    if not abs(number) <= 2**64:
        return int(dtype.max if number > 0 else dtype.min)
    return (int(number) - int(dtype.min)) % 2**dtype.bits + int(dtype.min)


def _limits(tensor: RowTensor) -> tuple[Any, Any]:
    if tensor.limits is None:
        raise GoldenctlError(f"{tensor.name} has no range")
    return tensor.limits


def _range(tensor: RowTensor) -> tuple[Any, Any]:
    """Gives a tensor's range, clipped to that of its dtype."""
    are_numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in _limits(tensor))
    require(are_numbers, f"the range of {tensor.name} must be two numbers, or the same word twice")
    low, high = (min(max(end, tensor.dtype.min), tensor.dtype.max) for end in sorted(_limits(tensor)))
    return low, high


def whole_range(tensor: RowTensor) -> tuple[int, int]:
    """Gives the integers that PyPTO draws. It truncates floats, so it draws no end but 0. Indices rely on that."""
    low, high = _range(tensor)
    if low == high or (low, high) == (-1, 1):  # The latter would give nothing but zeros.
        return int(low), int(high)
    first = math.floor(low) + 1 if low < 0 else int(low)
    last = math.ceil(high) - 1 if high > 0 else int(high)
    return min(first, last), last


def source_of(tensor: RowTensor, holds_floats: bool = False) -> Table:
    """Gives the source for a tensor's range. `holds_floats` is for the bits of float32 in an integer tensor."""
    low, high = _limits(tensor)
    if low == high:
        return {"fill": held_in(as_number(low), FLOAT32 if holds_floats else tensor.dtype)}
    if holds_floats:
        return {"uniform": (low, high)}
    if tensor.dtype.kind == "bool":
        return {"integers": (0, 1)}
    return {"uniform": _range(tensor)} if tensor.dtype.is_float else {"integers": whole_range(tensor)}
