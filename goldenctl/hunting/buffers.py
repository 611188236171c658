"""Puts a kernel's tensors into buffers of poison, on any device, and finds what the kernel has changed there."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl.hunting.layouts import ALIGNMENT, DENSE, strides_and_offset
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.interop import from_array, to_numpy
from goldenctl.tensors.trees import is_tensor
from goldenctl.tensors.views import InMemory

_LEAST_GUARD, _MOST_GUARD = 1 << 14, 1 << 20  # bytes on each side. Between them, a guard is as large as its tensor.
# A maximum may drop NaN, and arithmetic keeps its bits. So trials take turns with large values of either sign.
_FLOAT_POISONS = (math.nan, 24576.0, -24576.0)
_INTEGER_POISONS = (101, 0, -101)  # They are small, so that one that is taken for an index does not end the process.


def poison_of(dtype: DType, turn: int) -> InMemory:
    poisons = _FLOAT_POISONS if dtype.is_float else _INTEGER_POISONS
    value = np.clip(poisons[turn % len(poisons)], max(dtype.min, -(2**31)), min(dtype.max, 2**31))
    return InMemory(encode(np.array([dtype.max if np.isnan(value) and dtype.nan is None else value]), dtype), dtype)


@dataclass(frozen=True)
class Form:
    """Holds what makes an argument the kind that it is: its library, dtype, device and order of axes."""

    dtype: Any  # the library's own
    shape: Shape
    strides: Shape  # in elements
    device: Any = None  # None for NumPy
    requires_grad: bool = False
    is_parameter: bool = False

    @classmethod
    def of(cls, x: Any) -> "Form":
        if is_tensor(x):
            is_parameter = isinstance(x, sys.modules["torch"].nn.Parameter)
            return cls(x.dtype, tuple(x.shape), x.stride(), x.device, x.requires_grad, is_parameter)
        return cls(x.dtype.newbyteorder("="), x.shape, tuple(step // x.itemsize for step in x.strides))

    @property
    def axes(self) -> list[int]:
        """Gives the axes from the outermost in. Those with no real stride keep their places."""
        real = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        ordered = iter(sorted(real, key=lambda axis: -abs(self.strides[axis])))
        return [next(ordered) if axis in real else axis for axis in range(len(self.shape))]

    def has_own_places(self) -> bool:
        """Says whether the strides are positive, and give no two elements one place."""
        reach = 0
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and step <= reach:
                return False
            reach += (size - 1) * step
        return True

    def bits(self, view: InMemory) -> Array:
        array = view.codes if self.device else to_numpy(view)
        return array.view(f"i{array.itemsize}")

    def on_host(self, bits: Array) -> Any:
        """Gives an array of this library over the memory of `bits`."""
        return sys.modules["torch"].from_numpy(bits).view(self.dtype) if self.device else bits.view(self.dtype)

    def finished(self, x: Any) -> Any:
        if self.is_parameter:
            return sys.modules["torch"].nn.Parameter(x, self.requires_grad)
        return x.detach().requires_grad_(self.requires_grad) if self.device else x

    def dense(self, view: InMemory) -> Any:
        """Gives a contiguous copy on the host, as a golden takes it."""
        x = self.on_host(np.array(self.bits(view), order="C"))
        return self.finished(x.clone() if self.device else x)


def _aligned(count: int, dtype: np.dtype[Any]) -> Array:
    raw = np.empty(count * dtype.itemsize + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][: count * dtype.itemsize].view(dtype)


def address_of(x: Any) -> int:
    return x.data_ptr() if is_tensor(x) else np.asarray(x).ctypes.data


class Buffer:
    """Holds one argument between guards. `tensor` is what the kernel gets. With no `values`, it is poison too."""

    def __init__(
        self, form: Form, shape: Shape, values: InMemory | None, poison: InMemory, layout: str, turn: int
    ) -> None:
        self._form, self.shape, filling = form, shape, form.bits(poison)
        itemsize, size = filling.itemsize, math.prod(shape)
        self.strides, self.offset = strides_and_offset(layout, shape, form.axes, itemsize, turn)
        if layout == DENSE and shape == form.shape and form.has_own_places():
            self.strides = form.strides
        span = 1 + sum((each - 1) * step for each, step in zip(shape, self.strides, strict=True)) if size else 0
        guard = ceil_div(min(max(size * itemsize, _LEAST_GUARD), _MOST_GUARD), ALIGNMENT) * ALIGNMENT // itemsize
        self._is_on_host = not form.device or form.device.type == "cpu"
        # The library's storage starts behind the front guard. On a device it cannot, so only an offset gives one there.
        self._front = guard if self._is_on_host else 0
        self._span = slice(self._front + self.offset, self._front + self.offset + span)
        self._before = np.full(self._span.start + max(span, size) + guard, filling[0])
        if values:
            self._inside(self._before)[...] = form.bits(values)
        self._host = _aligned(len(self._before), filling.dtype)
        self._host[:] = self._before
        flat = form.on_host(np.frombuffer(self._host[self._front :].data, filling.dtype))
        self._flat = flat if self._is_on_host else flat.to(form.device)
        if form.device:
            self.tensor = form.finished(self._flat.as_strided(shape, self.strides, self.offset))
        else:
            self.tensor = self._view(flat, self.offset)

    def _view(self, flat: Array, start: int) -> Array:
        strides = [step * flat.itemsize for step in self.strides]
        memory = flat.view(f"i{flat.itemsize}")  # The types of ml_dtypes cannot be a buffer.
        return np.ndarray(self.shape, flat.dtype, memory, start * flat.itemsize, strides)

    def _inside(self, flat: Array) -> Array:
        return self._view(flat, self._span.start)

    def holds(self, x: Any) -> bool:
        """Says whether an array lies in this buffer."""
        return 0 <= address_of(x) - address_of(self._flat) < self._before.nbytes

    def refill(self, is_shifted: bool) -> None:
        """Writes the buffer's first contents again, in place. `is_shifted` moves each value on by one element."""
        bits = self._before.copy()
        if is_shifted:
            self._inside(bits)[...] = np.roll(self._inside(self._before), 1)
        if self._form.device:
            self._flat.copy_(self._form.on_host(bits[self._front :]))  # PyTorch then knows that it has changed.
        else:
            self._host[:] = bits

    def stray_write(self, name: str, is_writable: bool) -> str | None:
        """Describes a change that the kernel had no right to make, if there is one."""
        now = self._host if self._is_on_host else from_array(self._flat).codes.view(self._before.dtype)
        is_changed = now != self._before
        inside = self._inside(is_changed)
        if not is_writable and inside.any():
            first = [int(each) for each in np.unravel_index(inside.argmax(), self.shape)]
            count = f"{np.count_nonzero(inside):,} of its {inside.size:,} elements, from {first} on"
            return f"the kernel changed its input {name}, which the golden leaves as it is: {count}"
        inside[...] = False
        if not is_changed.any():
            return None
        place = int(is_changed.argmax())
        where = "before the start" if place < self._span.start else "between the elements"
        where = "past the end" if place >= self._span.stop else where
        count = f"it changed {np.count_nonzero(is_changed):,} there, the first at offset {place - self._span.start:,}"
        return f"the kernel wrote to elements {where} of {name}: {count}"
