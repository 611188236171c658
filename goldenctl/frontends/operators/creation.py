"""Operators that have no input."""

import math
from typing import Any

import numpy as np

from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Size, Sizes, check_value, require
from goldenctl.tensors.boxes import ceil_div
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType

# Philox4x32 (Salmon and others, 2011).
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_LOW_HALF = 2**32 - 1
_MOST_ROUNDS = 16


def _counting(count: int) -> Any:
    from goldenctl.frontends.numpy.extras import counting  # Listing the operators does not load the graph.

    return counting(count)


def _full_tensors(dtype: DType, out_dtype: DType | None, shape: Sizes, value: int | float) -> Signature:
    check_value("value", value, out_dtype or dtype)
    return Signature({}, {"y": Tensor(shape)})


@operator(_full_tensors, name="full fill")
def full(*, out_dtype: DType, shape: Sizes, value: int | float) -> Any:
    """One value in every element."""
    return np.full_like(_counting(math.prod(shape)), value, out_dtype, shape=shape)


def _count(start: float, stop: float, step: float) -> int:
    are_finite = all(map(math.isfinite, (start, stop, step)))
    require(step and are_finite, "start, stop and step must be finite, and step cannot be 0")
    is_whole = all(isinstance(each, int) for each in (start, stop, step))
    if is_whole:
        return max(ceil_div(int(stop - start), int(step)), 0)
    return max(math.ceil(min((stop - start) / step, 2**62)), 0)


def _arange_tensors(stop: int | float, start: int | float = 0, step: int | float = 1) -> Signature:
    return Signature({}, {"y": Tensor((_count(start, stop, step),))})


@operator(_arange_tensors, name="arange range")
def arange(*, out_dtype: DType, stop: int | float, start: int | float = 0, step: int | float = 1) -> Any:
    """start, start + step and so on, up to but without stop."""
    places = _counting(_count(start, stop, step))
    if out_dtype.is_float:
        return places.astype("float64" if out_dtype.bits == 64 else "float32") * step + start
    require(start % 1 == step % 1 == 0, "start and step must be whole numbers for an integer dtype")
    return places * int(step) + int(start)


def _philox_tensors(dtype: DType, shape: Sizes, key: int = 0, counter: int = 0, rounds: Size = Size(10)) -> Signature:
    require(dtype in (FLOAT32, FLOAT16, BFLOAT16), "dtype must be float32, float16 or bfloat16")
    require(0 <= key < 2**64 and 0 <= counter < 2**64, "key and counter must fit in 64 bits, and not be negative")
    require(rounds <= _MOST_ROUNDS, f"rounds is above the limit of {_MOST_ROUNDS}")
    return Signature({}, {"y": Tensor(shape, dtype)})


@operator(_philox_tensors, takes="float")
def philox_uniform(*, dtype: DType, shape: Sizes, key: int = 0, counter: int = 0, rounds: Size = Size(10)) -> Any:
    """Numbers from 0 up to 1, made of the low bits of Philox4x32. `counter` is the upper half of its counter."""
    size = math.prod(shape)
    blocks = _counting(ceil_div(size, 4)).astype("uint64")
    words = [blocks & _LOW_HALF, blocks >> 32, *(np.full_like(blocks, half) for half in divmod(counter, 2**32)[::-1])]
    keys = [key & _LOW_HALF, key >> 32]
    for _ in range(rounds):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [
            second >> 32 ^ words[1] ^ keys[0],
            second & _LOW_HALF,
            first >> 32 ^ words[3] ^ keys[1],
            first & _LOW_HALF,
        ]
        keys = [(each + step) & _LOW_HALF for each, step in zip(keys, _KEY_STEPS, strict=True)]
    fractions = np.stack(words, -1).reshape(-1)[:size] & (2**dtype.fraction - 1)
    return np.ldexp(fractions.astype("float64"), -dtype.fraction).reshape(shape)
