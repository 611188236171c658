"""Seeing through the shifts and masks by which scripts round to bfloat16, a dtype that NumPy lacks.

They are spelled in many ways, so they are known by their result: integers that equal the rounded floats they came from.
"""

from typing import Any

import numpy as np

from goldenctl.frontends.scripts.heap import Heap, has_floats
from goldenctl.graph import moves, steps
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.node import Node
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT32
from goldenctl.tensors.interop import from_array
from goldenctl.tensors.views import InMemory

_MOST_SHIFTS = 12  # steps from the floats to the result. The usual spelling takes five, and one that keeps NaN eight.


def _floats_behind(integers: Node) -> Node | None:
    """Gives the nearest float32 or bfloat16 array of the same size whose bits some integers were computed from."""
    level = [integers]
    for _ in range(_MOST_SHIFTS):
        level = list(dict.fromkeys(arg for node in level if not node.dtype.is_float for arg in node.args))
        for node in level:
            if node.op == "reinterpret" and node.args[0].dtype in (FLOAT32, BFLOAT16) and node.size == integers.size:
                return node.args[0]
    return None


def note_bit_rounding(heap: Heap, array: Any) -> None:
    """Gives an array the node of a cast, if its integers are bfloat16 values in 16 bits or in the top half of 32."""
    if has_floats(array) or array.itemsize not in (2, 4) or heap.allocation_of(array).node is None:
        return
    held = heap.read(array)
    if (floats := _floats_behind(held)) is None:
        return
    codes = encode(heap.values_of(floats), BFLOAT16).reshape(held.shape)
    narrow = floats if floats.dtype is BFLOAT16 else steps.cast(floats, BFLOAT16, skippable=True)
    rounded, dtype = moves.reshape(narrow, held.shape), BFLOAT16
    if array.itemsize == 4:
        codes, rounded, dtype = codes.astype(np.uint32) << 16, steps.cast(rounded, FLOAT32), FLOAT32
    real = from_array(array).codes
    if np.array_equal(codes.view(real.dtype), real):
        heap.write(array, with_bits_as(rounded, held.dtype))
        heap.keep_real(rounded, InMemory(codes.view(dtype.storage), dtype))
