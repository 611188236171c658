"""How far each element may lie from its golden, in the form that is stored beside it.

One 32-bit word per element. Its high half is the distance allowed upwards and its low half the distance
downwards, each as the top 16 bits of a float, rounded up. Storing them this coarsely hides the last-bit
differences between CPUs. Infinity both ways marks an element that cannot be judged.
"""

import numpy as np

from goldenctl.tensors.dtypes import DTYPES, Array, DType

WORD = DTYPES["uint32"]


def _float_type(golden: DType) -> type[np.floating]:
    return np.float64 if golden.bits == 64 and golden.is_float else np.float32


def pack(below: Array, above: Array, golden: DType) -> Array:
    """Words from distances that are not negative, nor -0."""
    float_type = _float_type(golden)
    halves = []
    for distance in (below, above):
        bits = np.asarray(distance, float_type).view(f"u{np.dtype(float_type).itemsize}")
        if bits.itemsize == 8:
            bits = ((bits + np.uint64(0xFFFFFFFF)) >> np.uint64(32)).astype(np.uint32)
        halves.append(np.asarray(bits + np.uint32(0xFFFF)))
    halves[0] >>= np.uint32(16)
    halves[1] &= np.uint32(0xFFFF0000)
    halves[1] |= halves[0]
    return halves[1]


def toward(words: Array, is_below: Array, golden: DType) -> Array:
    """The distance allowed on the side where each element lies."""
    half = np.array(is_below, np.uint32)
    half <<= np.uint32(4)
    np.left_shift(words, half, out=half)
    half &= np.uint32(0xFFFF0000)
    if _float_type(golden) is np.float64:
        return (half.astype(np.uint64) << np.uint64(32)).view(np.float64)
    return half.view(np.float32)


def count_unjudged(words: Array, golden: DType) -> int:
    return int(np.count_nonzero(is_unjudged(words, golden))) if words.max(initial=0) >= 0x7F800000 else 0


def is_unjudged(words: Array, golden: DType) -> Array:
    return words == np.uint32(0x7FF07FF0 if _float_type(golden) is np.float64 else 0x7F807F80)
