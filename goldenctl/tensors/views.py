"""Tensors that are read and written a box at a time, whatever their layout."""

import copy
import itertools
import math
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from goldenctl.tensors.boxes import Box, Shape, extents, flat_start, placed_in, strides, whole
from goldenctl.tensors.buffers import Buffer, MemoryBuffer, pack_nibbles
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType

_WIDEST_GAP = 1 << 14  # bytes that are cheaper to read through than to skip with another call
_LONGEST_RUN = 1 << 21  # bytes read at once where not all of them are wanted


class View(ABC):
    """A tensor whose codes can be read, and perhaps written, a box at a time."""

    dtype: DType
    shape: Shape

    @abstractmethod
    def read(self, box: Box) -> Array:
        """Gives the codes in `box`. The array may be shared, so do not change it."""

    def write(self, box: Box, codes: Array) -> None:
        raise TypeError(f"{type(self).__name__} is read-only")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self, box: Box | None = None) -> Array:
        return decode(self.read(whole(self.shape) if box is None else box), self.dtype)

    def reshaped(self, shape: Shape) -> "View | None":
        """Gives the same elements in another shape, or None if they do not lie in row-major order."""
        return self if shape == self.shape else None

    def window(self, box: Box) -> "View":
        return self if extents(box) == self.shape else Window(self, box)

    def transposed(self, order: Shape) -> "View":
        return Transposed(self, order)


class Dense(View):
    """Row-major elements that start `skip` bytes into a buffer. 4-bit ones are packed, low nibble first."""

    def __init__(self, buffer: Buffer, dtype: DType, shape: Shape, skip: int = 0, swap: bool = False) -> None:
        self.buffer, self.dtype, self.shape, self.skip, self.swap = buffer, dtype, shape, skip, swap
        self._strides = strides(shape)
        self._storage = np.dtype(dtype.storage)
        self._lock = threading.Lock()

    def reshaped(self, shape: Shape) -> "Dense":
        return Dense(self.buffer, self.dtype, shape, self.skip, self.swap)

    def read(self, box: Box) -> Array:
        sizes = extents(box)
        if self._span(sizes) == math.prod(sizes) or 0 in sizes:
            return self._get(flat_start(box, self.shape), math.prod(sizes)).reshape(sizes)
        codes = np.empty(sizes, self._storage)
        for place, start, shape, span in self._runs(box):
            codes[place] = self._pick(self._get(start, span), shape)
        return codes

    def write(self, box: Box, codes: Array) -> None:
        codes = np.asarray(codes, self._storage, order="C")
        with self._lock:  # Gaps and half bytes are read and written back.
            if self._span(codes.shape) == codes.size:
                self._put(flat_start(box, self.shape), codes.reshape(-1))
                return
            for place, start, shape, span in self._runs(box):
                run = part = codes[place]
                if span > part.size:
                    run = self._get(start, span)
                    self._pick(run, shape)[...] = part
                self._put(start, run.reshape(-1))

    def _span(self, sizes: Shape) -> int:
        """Counts the elements from the first of a box to its last. `sizes` are those of the trailing axes."""
        return 1 + sum((size - 1) * step for size, step in zip(sizes[::-1], self._strides[::-1], strict=False))

    def _pick(self, run: Array, shape: Shape) -> Array:
        if run.size == math.prod(shape):
            return run.reshape(shape)
        return as_strided(run, shape, [step * run.itemsize for step in self._strides[-len(shape) :]])

    def _runs(self, box: Box) -> Iterator[tuple[tuple[int | slice, ...], int, Shape, int]]:
        """Gives stretches that cover a box: each one's place in the box, first element, shape and length."""
        sizes, width = extents(box), self._storage.itemsize
        axis = len(sizes) - 1
        while axis > 0:
            step = self._strides[axis - 1]
            if (step - self._span(sizes[axis:])) * width > _WIDEST_GAP or step * width > _LONGEST_RUN:
                break
            axis -= 1
        step, first = self._strides[axis], flat_start(box, self.shape)
        height = max(_LONGEST_RUN // (step * width), 1)
        for row in range(0, sizes[axis], height):
            shape = (min(height, sizes[axis] - row), *sizes[axis + 1 :])
            span, rows = self._span(shape), slice(row, row + height)
            for outer in itertools.product(*map(range, sizes[:axis])):
                outer_offset = sum(map(operator.mul, outer, self._strides))
                yield (*outer, rows), first + outer_offset + row * step, shape, span

    def _get(self, start: int, count: int) -> Array:
        if self.dtype.bits == 4:
            pairs = self._pairs(start, count).view(self._storage)
            four = self._storage.type(4)
            return np.stack([pairs << four >> four, pairs >> four], 1).reshape(-1)[start % 2 :][:count]
        width = self._storage.itemsize
        codes = self.buffer.get(self.skip + start * width, count * width).view(self._storage)
        return codes.byteswap() if self.swap else codes

    def _pairs(self, start: int, count: int) -> Array:
        return self.buffer.get(self.skip + start // 2, (start + count + 1) // 2 - start // 2)

    def _put(self, start: int, codes: Array) -> None:
        data = codes.view(np.uint8)
        if self.dtype.bits == 4:
            before = self._get(start - 1, 1) if start % 2 else data[:0]
            after = self._get(start + data.size, 1) if (start + data.size) % 2 else data[:0]
            data = pack_nibbles(np.concatenate([before.view(np.uint8), data, after.view(np.uint8)]))
        self.buffer.put(self.skip + start * self.dtype.bits // 8, data)


class Window(View):
    """A box of another view."""

    def __init__(self, base: View, box: Box) -> None:
        self.base, self.box, self.dtype, self.shape = base, box, base.dtype, extents(box)

    def read(self, box: Box) -> Array:
        return self.base.read(placed_in(self.box, box))

    def window(self, box: Box) -> View:
        return self.base.window(placed_in(self.box, box))


class Transposed(View):
    """Another view with its axes in `order`, as `numpy.transpose` takes it."""

    def __init__(self, base: View, order: Shape) -> None:
        self.base, self.order, self.dtype = base, order, base.dtype
        self.shape = tuple(base.shape[axis] for axis in order)

    def read(self, box: Box) -> Array:
        unordered = tuple(box[self.order.index(axis)] for axis in range(len(box)))
        return self.base.read(unordered).transpose(self.order)


class InMemory(View):
    """An array of codes."""

    def __init__(self, codes: Array, dtype: DType) -> None:
        self.codes, self.dtype, self.shape = codes, dtype, codes.shape

    def read(self, box: Box) -> Array:
        return np.asarray(self.codes[box])

    def write(self, box: Box, codes: Array) -> None:
        self.codes[box] = codes

    def reshaped(self, shape: Shape) -> View:
        return InMemory(self.codes.reshape(shape), self.dtype)

    def dense(self) -> Dense:
        """Gives these elements as a file would hold them."""
        if self.dtype.bits > 4:
            return Dense(MemoryBuffer(self.codes), self.dtype, self.shape)
        packed = Dense(MemoryBuffer(np.zeros(self.dtype.nbytes(self.size), np.uint8)), self.dtype, self.shape)
        packed.write(whole(self.shape), self.codes)
        return packed


class Recoded(View):
    """Another view with a function applied to each of its codes, which gives codes of `dtype`."""

    def __init__(self, base: View, dtype: DType, recode: Callable[[Array], Array]) -> None:
        self.base, self.dtype, self.shape, self.recode = base, dtype, base.shape, recode

    def read(self, box: Box) -> Array:
        return self.recode(self.base.read(box))

    def reshaped(self, shape: Shape) -> View | None:
        if not (base := self.base.reshaped(shape)):
            return None
        result = copy.copy(self)
        result.base, result.shape = base, shape
        return result
