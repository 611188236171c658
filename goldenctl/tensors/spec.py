"""What is known of a tensor file without opening it."""

import math
from dataclasses import dataclass

from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import Buffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.layouts import InStrips, Layout, Strips
from goldenctl.tensors.views import Dense, View


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's name, shape and dtype, and the file and layout that it is stored in."""

    name: str
    shape: Shape
    dtype: DType
    file: str = ""
    c0: int | None = None  # the strip width; None for ND
    padded_shape: Shape | None = None
    layout: Layout = "nz"  # of the strips, if there are any

    @property
    def strips(self) -> Strips | None:
        return Strips.of(self.layout, len(self.shape), self.c0) if self.c0 else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.stored_size(self.shape))

    def stored_shape(self, shape: Shape) -> Shape:
        return self.strips.stored(shape) if self.strips else shape

    def stored_size(self, shape: Shape) -> int:
        return math.prod(self.stored_shape(shape))

    def arrange(self, elements: Dense, shape: Shape) -> View:
        """Reads `elements` in this tensor's layout, as a tensor of that shape."""
        return InStrips(elements, shape, self.strips) if self.strips else elements.reshaped(shape)

    def view(self, buffer: Buffer) -> View:
        return self.arrange(Dense(buffer, self.dtype, self.shape), self.shape)

    def describe(self) -> str:
        return f"{self.dtype}[{format_shape(self.shape)}]" + (f" {self.layout.upper()}" if self.c0 else "")
