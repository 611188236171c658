"""Looking for a short run of values among many, through rounding noise."""

import numpy as np

from goldenctl.tensors.dtypes import Array


def locate(needle: Array, room: Array, haystack: Array, step: int = 1) -> Array:
    """The flat places where `needle` starts, with its elements `step` apart.

    `room` belongs to the needle if it has the needle's shape, and otherwise to the haystack.
    """
    is_needles = room.shape == needle.shape
    starts = max(haystack.size - (needle.size - 1) * step, 0)
    found = np.flatnonzero(np.abs(haystack[:starts] - needle[0]) <= (room[0] if is_needles else room[:starts]))
    for place in range(1, needle.size):
        at = found + place * step
        found = found[np.abs(haystack[at] - needle[place]) <= (room[place] if is_needles else room[at])]
    return found
