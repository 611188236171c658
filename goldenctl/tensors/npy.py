"""`.npy` files, read in place and never unpickled."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import Box, Shape, runs
from goldenctl.tensors.buffers import Buffer, FileBuffer, PackedNibbles
from goldenctl.tensors.dtypes import BFLOAT16, E5M2, FLOAT16, Array, DType, as_dtype
from goldenctl.tensors.views import Dense, InMemory, View

_LONGEST_HEADER = 1 << 14
_E5M2_DESCR = b"'<f1'"  # np.save writes this for ml_dtypes' e5m2, and NumPy cannot read it back.


@dataclass(frozen=True)
class Contents:
    """The elements of a raw file, a `.npy` file or an array, before they are held against a golden."""

    buffer: Buffer
    dtype: DType
    shape: Shape | None = None  # None where the contents do not say
    skip: int = 0
    swap: bool = False
    fortran: bool = False

    @classmethod
    def of(cls, array: InMemory) -> "Contents":
        return cls(array.dense().buffer, array.dtype, array.shape)

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes - self.skip

    @property
    def count(self) -> int:
        return self.nbytes * 8 // self.dtype.bits

    @property
    def is_whole(self) -> bool:
        """Says whether there are just as many bytes as the stated shape needs."""
        return self.nbytes == self.dtype.nbytes(self.count if self.shape is None else math.prod(self.shape))

    def flat(self, dtype: DType | None = None) -> Dense:
        dtype = dtype or self.dtype
        return Dense(self.buffer, dtype, (self.nbytes * 8 // dtype.bits,), self.skip, self.swap)

    def view(self) -> View:
        if self.shape is None:
            return self.flat()
        if self.fortran:
            return self.flat().reshaped(self.shape[::-1]).transposed(tuple(range(len(self.shape)))[::-1])
        return self.flat().reshaped(self.shape)


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_contents(file: FileBuffer, expected: DType | None) -> Contents:
    """Describes what a file holds. `expected` is the dtype of a raw file, and of a `.npy` that does not name one."""
    if not is_npy(file.path) or (expected and not file.nbytes):
        if expected is None:
            raise GoldenctlError(f"{file.path} is raw data that no config.json names as an output: give --dtype")
        return Contents(file, expected)
    return read_npy(file, expected, str(file.path))


def read_npy(file: Buffer, expected: DType | None, path: str) -> Contents:
    """Describes the bytes of a `.npy` file. `path` names it in messages."""
    start = file.get(0, min(file.nbytes, _LONGEST_HEADER)).tobytes()
    is_e5m2 = _E5M2_DESCR in start.partition(b"\n")[0]
    header = io.BytesIO(start.replace(_E5M2_DESCR, b"'|V1'", 1) if is_e5m2 else start)
    try:
        is_first_version = npy_format.read_magic(header) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
        shape, fortran, stored = read_header(header)
    except Exception as error:  # NumPy lets its parser's errors through, of many kinds.
        raise GoldenctlError(f"{path} is not a readable .npy file: {error}") from error
    if stored.hasobject:
        raise GoldenctlError(f"{path} holds pickled objects, which goldenctl never loads")
    if any(size < 0 for size in shape):
        raise GoldenctlError(f"{path} is not a readable .npy file: its shape is {shape}")
    dtype = E5M2 if is_e5m2 else _stored_dtype(stored, expected, path)
    fortran = fortran and len(shape) > 1
    if dtype.bits == 4:
        if file.nbytes - header.tell() != math.prod(shape):
            raise GoldenctlError(f"{path} does not hold the {math.prod(shape):,} elements that its header names")
        return Contents(PackedNibbles(file, header.tell()), dtype, shape, fortran=fortran)
    return Contents(file, dtype, shape, header.tell(), stored.byteorder == ">", fortran)


def _stored_dtype(stored: np.dtype[np.generic], expected: DType | None, path: str) -> DType:
    if stored.kind == "V" and not stored.names:  # How np.save writes the types of ml_dtypes.
        is_unnamed = expected and expected is not FLOAT16 and (not expected.is_native or expected.bits == 4)
        if expected and is_unnamed and expected.nbytes(1) == stored.itemsize:
            return expected
        if stored.itemsize == 2:
            return BFLOAT16
        raise GoldenctlError(f"{path} holds {stored.itemsize}-byte elements of no stated type: give --dtype")
    if stored.kind not in "fiub":
        raise GoldenctlError(f"{path} holds {stored}, which is not a type of real number")
    return as_dtype(stored)


def exportable(view: View, box: Box) -> Array:
    """Gives values in a type that any NumPy can load. float32 stands in for the formats that it lacks."""
    if view.dtype is FLOAT16:
        return view.read(box).view(np.float16)
    values = view.values(box)
    return values != 0 if view.dtype.kind == "bool" else values


def write_npy(view: View, path: Path) -> None:
    with path.open("wb") as file:
        for number, box in enumerate(runs(view.shape)):
            block = exportable(view, box)
            if number == 0:
                header = {"descr": block.dtype.str, "fortran_order": False, "shape": view.shape}
                npy_format.write_array_header_1_0(file, header)
            file.write(block.tobytes())
