"""The cube unit's layouts. Each cuts one axis into strips of `c0` elements, which become the innermost axis."""

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np

from goldenctl.tensors.boxes import Box, Shape, ceil_div
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.views import Dense, View

Layout = Literal["nd", "nz", "nc1hwc0", "fractal_z"]
NZ_ROWS = 16


def default_c0(dtype: DType) -> int:
    return 256 // dtype.bits


@dataclass(frozen=True)
class Strips:
    """A layout in strips. `order` is that of the stored axes, `cut` counts strips, and `tall` is padded to 16."""

    order: Shape
    cut: int
    tall: int | None
    c0: int

    @classmethod
    def of(cls, layout: Layout, rank: int, c0: int) -> "Strips":
        if layout == "nc1hwc0":
            return cls(tuple(range(rank)), 1, None, c0)
        if layout == "fractal_z":
            return cls((*range(1, rank), 0), 1, 0, c0)
        return cls((*range(rank - 2), rank - 1, rank - 2), rank - 1, rank - 2, c0)

    def padded(self, shape: Shape) -> Shape:
        """Gives the ND shape that a tensor has when its padding is counted."""
        steps = {self.cut: self.c0, self.tall: NZ_ROWS}
        return tuple(ceil_div(size, steps.get(axis, 1)) * steps.get(axis, 1) for axis, size in enumerate(shape))

    def stored(self, shape: Shape) -> Shape:
        sizes = list(self.padded(shape))
        sizes[self.cut] //= self.c0
        return (*(sizes[axis] for axis in self.order), self.c0)


class InStrips(View):
    """A tensor that is stored in strips, seen in its ND shape."""

    def __init__(self, stored: Dense, shape: Shape, strips: Strips) -> None:
        self.dtype, self.shape, self._strips = stored.dtype, shape, strips
        self._stored = stored.reshaped(strips.stored(shape))
        self._lock = threading.Lock()
        # The stored axes in the tensor's own order, with the inside of a strip after the axis that counts strips.
        self._to_own = [strips.order.index(axis) for axis in range(len(shape))]
        self._to_own.insert(strips.cut + 1, len(shape))

    def _cover(self, box: Box) -> tuple[Box, Array, Box]:
        """Gives the stored box that holds `box`, its codes in ND order, and the place of `box` among those."""
        cut, c0 = self._strips.cut, self._strips.c0
        counted = slice(box[cut].start // c0, ceil_div(box[cut].stop, c0))
        stored = (*(counted if axis == cut else box[axis] for axis in self._strips.order), slice(0, c0))
        codes = self._stored.read(stored).transpose(self._to_own)
        joined = codes.reshape(*codes.shape[:cut], codes.shape[cut] * c0, *codes.shape[cut + 2 :])
        first = counted.start * c0
        return stored, joined, (*[slice(None)] * cut, slice(box[cut].start - first, box[cut].stop - first))

    def read(self, box: Box) -> Array:
        _, codes, wanted = self._cover(box)
        return codes[wanted]

    def write(self, box: Box, codes: Array) -> None:
        cut = self._strips.cut
        with self._lock:
            stored, joined, wanted = self._cover(box)
            joined[wanted] = codes
            apart = joined.reshape(*joined.shape[:cut], -1, self._strips.c0, *joined.shape[cut + 1 :])
            self._stored.write(stored, apart.transpose(np.argsort(self._to_own)))
