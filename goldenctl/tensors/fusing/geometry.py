"""How a loop over three axes walks some arrays that broadcast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDTH = 16  # elements at a time. The last ones of a row overlap those before them, so a row must be this long.


@dataclass(frozen=True, eq=False)
class Geometry:
    """Arrays that broadcast to `shape`, as three axes of `sizes`. Each has a stride in bytes along each of those."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    size: int
    per_row: tuple[int, ...]  # the arrays that do not change along a row

    @classmethod
    def of(cls, arrays: Sequence[NDArray[Any]], keeps_rows: bool) -> "Geometry | None":
        """Describes arrays that have long rows and are row-major, as NumPy's results then are. Others give None."""
        shape = np.broadcast(*arrays).shape
        if 0 in shape:
            return None
        padded = [
            (0,) * (len(shape) - x.ndim) + tuple(s * (n > 1) for s, n in zip(x.strides, x.shape, strict=True))
            for x in arrays
        ]
        axes: list[tuple[int, tuple[int, ...]]] = []
        for axis, (size, strides) in enumerate(zip(shape, zip(*padded, strict=True), strict=True)):
            may_merge = axes and not (keeps_rows and axis == len(shape) - 1)
            if may_merge and axes[-1][1] == tuple(size * stride for stride in strides):
                axes[-1] = axes[-1][0] * size, strides
            elif size > 1:
                axes.append((size, strides))
        if not 0 < len(axes) <= 3 or axes[-1][0] < WIDTH or (keeps_rows and shape[-1] == 1):
            return None
        sizes, by_axis = zip(*[(1, (0,) * len(arrays))] * (3 - len(axes)), *axes, strict=True)
        by_array = tuple(zip(*by_axis, strict=True))
        for x, (outer, middle, inner) in zip(arrays, by_array, strict=True):
            if inner not in (0, x.itemsize) or min(outer, middle) < 0 or 0 < outer < middle:
                return None
        per_row = tuple(place for place, strides in enumerate(by_array) if not strides[-1])
        return cls(shape, sizes, by_array, math.prod(shape), per_row)

    def dense_strides(self, itemsize: int) -> tuple[int, ...]:
        return self.sizes[1] * self.sizes[2] * itemsize, self.sizes[2] * itemsize, itemsize
