"""How far each element may lie from its golden, in the form that is stored beside it.

One 16-bit word per element. Its top 14 bits are the reach: the exponent and first fraction bits of a float,
rounded up, which also hides the last-bit differences between CPUs. An element may lie within the reach of the
golden. The two low bits allow one step of the output's format more, upwards and downwards, where the exact value
lies so far to that side of the golden that a kernel's result may round there.

A reach of infinity marks an element that need only be finite where the golden is. NaN marks one that may be anything.
"""

from functools import cache
from typing import Any

import numpy as np

from goldenctl.tensors.dtypes import DTYPES, FLOAT64, Array, DType
from goldenctl.tensors.fusing import as_array
from goldenctl.tensors.rounding import spacing

WORD = DTYPES["uint16"]
IGNORED = 0xFFFF  # a NaN that no other word holds
_UP, _DOWN = np.uint16(2), np.uint16(1)
FURTHER_STEPS = _UP | _DOWN


def float_type(golden: DType) -> type[np.floating]:
    return np.float64 if golden is FLOAT64 else np.float32


def _layout(golden: DType) -> tuple[type[np.unsignedinteger], int]:
    """Gives the integer type as wide as the reach's float, and how far a word is shifted in it."""
    return (np.uint64, 47) if golden is FLOAT64 else (np.uint32, 15)


def words_of(reach: Array, golden: DType) -> Array:
    """Encodes reaches that are not negative as words, with no further step on either side."""
    whole, shift = _layout(golden)
    bits = as_array(reach).astype(float_type(golden), copy=False).view(whole) + whole((4 << shift) - 1)
    bits >>= whole(shift)
    words = bits.astype(np.uint16)
    words &= ~FURTHER_STEPS
    return words


def reach_of(words: Array, golden: DType) -> Array:
    whole, shift = _layout(golden)
    bits = (words & ~FURTHER_STEPS).astype(whole)
    bits <<= whole(shift)
    return bits.view(float_type(golden))


def with_steps(words: Array, goes_down: Array, goes_up: Array) -> Array:
    return words | goes_down | goes_up * _UP


def _distance(words: Array, steps: Any, values: Array, golden: DType) -> Array:
    reach = reach_of(words, golden)
    distance = spacing(np.abs(values) + reach, golden)  # the format's step at the far end of the reach
    distance *= (words & steps) != 0
    distance += reach
    return np.fmin(distance, np.inf, out=distance)


def toward(words: Array, is_below: Array, values: Array, golden: DType) -> Array:
    """Gives the distance that is allowed on the side of the golden's `values` where each element lies."""
    return _distance(words, _UP - is_below, values, golden)


def either_way(words: Array, values: Array, golden: DType) -> Array:
    return _distance(words, _UP | _DOWN, values, golden)


@cache
def _least_unjudged(golden: DType) -> int:
    return int(words_of(np.array([np.inf]), golden)[0])


def is_unjudged(words: Array, golden: DType) -> Array:
    return words >= _least_unjudged(golden)
