"""NumPy 2's rules for the dtype of a result, whichever NumPy is installed. Python's numbers take the arrays' dtype."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce

import numpy as np

from goldenctl.tensors.dtypes import BOOL, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT64, UINT64, DType, as_dtype

_WIDER = [DTYPES[name] for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")]


@cache
def promoted(one: DType, other: DType) -> DType:
    if one is BOOL or other.holds(one):
        return other
    if other is BOOL or one.holds(other):
        return one
    choices = [FLOAT16, FLOAT32] if one.is_float or other.is_float else _WIDER
    return next((dtype for dtype in choices if dtype.holds(one) and dtype.holds(other)), FLOAT64)


def common(dtypes: Iterable[DType], numbers: Iterable[object] = ()) -> DType:
    dtype, kinds = reduce(promoted, dtypes, BOOL), set(map(type, numbers))
    if float in kinds and not dtype.is_float:
        return FLOAT64
    return INT64 if int in kinds and dtype is BOOL else dtype


def for_arithmetic(dtype: DType) -> DType:
    """Gives the dtype that arithmetic works in. No device computes in a float of 8 bits or fewer, nor in HF32."""
    return FLOAT32 if dtype.is_float and (dtype.bits < 16 or dtype.name == "hf32") else dtype


def for_functions(dtype: DType) -> DType:
    return for_arithmetic(dtype) if dtype.is_float else promoted(dtype, FLOAT16)


def for_division(dtype: DType) -> DType:
    return for_arithmetic(dtype) if dtype.is_float else FLOAT64


def for_sums(dtype: DType) -> DType:
    if dtype.is_float:
        return for_arithmetic(dtype)
    return UINT64 if dtype.kind == "int" and dtype.min == 0 else INT64


def for_products(dtype: DType) -> DType:
    """Gives the dtype of a matrix product. A cube unit sums narrow integers in int32, where NumPy would wrap."""
    return promoted(dtype, DTYPES["int32"]) if dtype.kind == "int" and dtype.bits < 32 else for_arithmetic(dtype)


def parse_dtype(spelling: object) -> DType:
    """Reads a dtype as NumPy does, if NumPy knows the name: to it, "float" has 64 bits and "i8" has 8 bytes."""
    if isinstance(spelling, str):
        with suppress(TypeError):
            spelling = np.dtype(spelling)
    return as_dtype(spelling)
