"""Intermediate results that several tiles need. Large ones go to a temporary file."""

import math
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import Estimate
from goldenctl.tensors.boxes import BLOCK, Box, Shape, volume
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import FLOAT64, DType, as_dtype, carrier
from goldenctl.tensors.views import Dense, InMemory, View

MOST_IN_MEMORY = 32 * BLOCK


def scratch(shape: Shape, dtype: DType, stack: ExitStack | None) -> View:
    """Makes a tensor of zeros that lives as long as `stack`. With no stack, it is in memory however large it is."""
    if stack is None or math.prod(shape) <= MOST_IN_MEMORY:
        return InMemory(np.zeros(shape, dtype.storage), dtype)
    with tempfile.TemporaryDirectory(prefix="goldenctl-") as folder:  # The open file outlives its name.
        file = FileBuffer(Path(folder, "intermediate"), dtype.nbytes(math.prod(shape)), summed=False)
    return Dense(stack.enter_context(file), dtype, shape)


class Stored(ExitStack):
    """The values and variances of a materialised node, which are written and read a box at a time."""

    def __init__(self, node: Node, in_memory: bool = False) -> None:
        super().__init__()
        self._node, self._in_memory, self._lock = node, in_memory, threading.Lock()
        self._value: View | None = None
        self._variance: View | None = None

    def _zeros(self, dtype: DType) -> View:
        return scratch(self._node.shape, dtype, None if self._in_memory else self)

    def write(self, box: Box, result: Estimate) -> None:
        if volume(box) == self._node.size:
            self._value = InMemory(result.value, as_dtype(result.value.dtype))
            self._variance = None if result.variance is None else InMemory(result.variance, FLOAT64)
            return
        with self._lock:
            self._value = self._value or self._zeros(as_dtype(carrier(self._node.dtype)))
            if result.variance is not None:
                self._variance = self._variance or self._zeros(FLOAT64)
        self._value.write(box, result.value.astype(self._value.dtype.storage, copy=False))
        if self._variance and result.variance is not None:
            self._variance.write(box, result.variance)

    def read(self, box: Box) -> Estimate:
        assert self._value
        value = self._value.read(box).astype(carrier(self._node.dtype), copy=False)
        return Estimate(value, self._variance.read(box) if self._variance else None)
