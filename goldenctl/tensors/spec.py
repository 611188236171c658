"""What is known of a tensor file without opening it."""

import math
from dataclasses import dataclass

from goldenctl.tensors.boxes import Shape, format_shape
from goldenctl.tensors.buffers import Buffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.views import Dense, Fractal, View, nz_shape


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape
    dtype: DType
    file: str = ""
    c0: int | None = None  # the strip width of an NZ tensor; None for ND
    padded_shape: Shape | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.stored_size(self.shape))

    def stored_size(self, shape: Shape) -> int:
        return math.prod(nz_shape(shape, self.c0) if self.c0 else shape)

    def arrange(self, elements: Dense, shape: Shape) -> View:
        """`elements`, read in this tensor's layout."""
        return Fractal(elements, shape, self.c0) if self.c0 else elements.reshaped(shape)

    def view(self, buffer: Buffer) -> View:
        return self.arrange(Dense(buffer, self.dtype, self.shape), self.shape)

    def describe(self) -> str:
        return f"{self.dtype}[{format_shape(self.shape)}]" + (" NZ" if self.c0 else "")
