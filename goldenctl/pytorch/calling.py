"""Running a PyTorch function under the recorder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from goldenctl.graph import steps
from goldenctl.graph.node import Node
from goldenctl.pytorch.bypasses import Bypasses
from goldenctl.pytorch.dtypes import nearest_held, torch_dtype
from goldenctl.pytorch.numbers import node_of
from goldenctl.pytorch.outside import Outside
from goldenctl.pytorch.recorder import Recorder
from goldenctl.pytorch.tensor import Traced, recording_tensors
from goldenctl.tensors.dtypes import DType

_GLOBAL_STATE = threading.RLock()  # PyTorch has one random generator and one set of switches for all threads.


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _GLOBAL_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """oneDNN has one call for a whole LSTM, which nothing breaks down. The switch is for all threads."""
    with _GLOBAL_STATE:
        was_enabled = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        try:
            yield
        finally:
            torch._C._set_mkldnn_enabled(was_enabled)


class TorchCall:
    """`seed` is for a catalog's case, whose inputs are files and whose random numbers must repeat."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed, self._outside = seed, Outside(has_files=seed is not None)

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return Traced.holding(steps.retyped(value, nearest_held(value.dtype)))
        if isinstance(value, torch.nn.Module):
            self._outside.remember(value)
        if not isinstance(value, torch.Tensor):
            return value.copy() if isinstance(value, np.ndarray) else value
        stand_in = Traced.holding(value.node) if isinstance(value, Traced) else self._outside.view_of(value)
        stand_in.requires_grad_(value.requires_grad)
        if not value.is_leaf:
            with Recorder(self._outside), torch.enable_grad():
                return stand_in.clone()
        stand_in.grad = self.argument(value.grad)
        return stand_in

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
        with nullcontext() if self._seed is None else seeded(self._seed), recording_tensors():
            try:
                yield
            finally:
                self._outside.restore()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.get_ident()

        def before_forward(module: torch.nn.Module, _: Any) -> None:
            if threading.get_ident() == thread:
                self._outside.remember(module)

        with (
            register_module_forward_pre_hook(before_forward),
            _without_fused_layers(),
            Bypasses(self._outside),
            Recorder(self._outside),
        ):
            yield
