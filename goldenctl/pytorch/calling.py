"""Running a PyTorch function under the recorder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from goldenctl.graph import steps
from goldenctl.graph.node import Node
from goldenctl.pytorch.dtypes import nearest_held, torch_dtype
from goldenctl.pytorch.numbers import COMPUTED, node_of
from goldenctl.pytorch.outside import Outside
from goldenctl.pytorch.recorder import Recorder
from goldenctl.pytorch.tensor import Traced
from goldenctl.tensors.dtypes import DType

_RANDOM_STATE = threading.RLock()  # PyTorch has one for all threads.


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _RANDOM_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


class TorchCall:
    """`seed` is for a catalog's case, whose inputs are files and whose random numbers must repeat."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed, self._outside = seed, Outside(has_files=seed is not None)

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return Traced.holding(steps.retyped(value, nearest_held(value.dtype)))
        if not isinstance(value, torch.Tensor):
            return value
        stand_in = Traced.holding(value.node) if isinstance(value, Traced) else self._outside.view_of(value)
        return stand_in.requires_grad_(value.requires_grad)

    def node(self, value: Any) -> Node | None:
        """None for what is neither a tensor nor a computed number."""
        return self._outside.traced(value).node if isinstance(value, torch.Tensor) else node_of(value)

    def dtype(self, dtype: DType) -> torch.dtype:
        return torch_dtype(nearest_held(dtype))

    def is_changed(self, argument: Any, before: Node) -> bool:
        """A write to another part of its memory does not count."""
        return isinstance(argument, Traced) and argument.memory.was_written(argument.place)

    @contextmanager
    def session(self) -> Iterator[None]:
        token = COMPUTED.set({})
        try:
            with nullcontext() if self._seed is None else seeded(self._seed):
                yield
        finally:
            COMPUTED.reset(token)
            self._outside.restore_gradients()

    def running(self) -> Recorder:
        return Recorder(self._outside)
