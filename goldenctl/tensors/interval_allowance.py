"""The allowances of folder format 1, which are read but no longer written.

One 32-bit word per element. Its high half is the distance allowed upwards and its low half the distance
downwards, each as the top 16 bits of a float. Infinity both ways marks an element that cannot be judged.
"""

import numpy as np

from goldenctl.tensors.dtypes import FLOAT64, Array, DType


def toward(words: Array, is_below: Array, golden: DType) -> Array:
    """Gives the distance that is allowed on the side where each element lies."""
    half = np.array(is_below, np.uint32)
    half <<= np.uint32(4)
    np.left_shift(words, half, out=half)
    half &= np.uint32(0xFFFF0000)
    if golden is FLOAT64:
        return (half.astype(np.uint64) << np.uint64(32)).view(np.float64)
    return half.view(np.float32)
