"""Runs a PyTorch function under the recorder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.numpy.calling import Call
from goldenctl.frontends.numpy.session import concretize
from goldenctl.frontends.snapshots import Snapshot
from goldenctl.frontends.torch.bypasses import Bypasses
from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.dtypes import as_tensor, nearest_held, torch_dtype
from goldenctl.frontends.torch.eager import GLOBAL_STATE, RealRun, as_computed, running_on_the_host
from goldenctl.frontends.torch.recorder import Recorder
from goldenctl.frontends.torch.scalars import node_of
from goldenctl.frontends.torch.tensor import RecordedTensor, recording_tensors
from goldenctl.graph import leaves, steps
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.interop import from_result


@contextmanager
def _sharing_with_numpy() -> Iterator[None]:
    """Lets `torch.from_numpy` take a recorded array. PyTorch offers no hook for it."""
    original = torch.from_numpy
    torch.from_numpy = lambda array: RecordedTensor.sharing(array) if isinstance(array, Recorded) else original(array)
    try:
        yield
    finally:
        torch.from_numpy = original


class TorchCall(Call):
    """Records a function's tensors, and its arrays by `numpy`. `seed` is for a case, whose inputs are files."""

    def __init__(self, numpy: Call | None, seed: int | None = None) -> None:
        self._numpy, self._seed, self._snapshot = numpy or Call(), seed, Snapshot()
        self._captures = Captures(seed is not None, self._snapshot)

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return RecordedTensor.holding(steps.retyped(value, nearest_held(value.dtype)))
        if not isinstance(value, torch.Tensor):
            return self._numpy.argument(value)
        with torch.inference_mode(False):
            is_recorded = isinstance(value, RecordedTensor)
            stand_in = RecordedTensor.holding(value.node) if is_recorded else self._captures.view_of(value)
            stand_in.requires_grad_(value.requires_grad)
            for name in vars(value).keys() - vars(stand_in).keys():
                setattr(stand_in, name, getattr(value, name))
            if not value.is_leaf:
                with Recorder(self._captures):
                    return as_computed(stand_in)
        stand_in.grad = None if value.grad is None else self.argument(value.grad)
        return stand_in

    def node(self, value: Any) -> Node | None:
        if isinstance(value, torch.Tensor):
            return self._captures.stand_in_for(value).node
        return super().node(value) or node_of(value)

    def dtype(self, dtype: DType) -> torch.dtype:
        return torch_dtype(nearest_held(dtype))

    def is_changed(self, argument: Any, before: Node) -> bool:
        if isinstance(argument, torch.Tensor):
            return self._captures.stand_in_for(argument).was_written()
        return super().is_changed(argument, before)

    def are_same(self, one: Any, other: Any) -> bool:
        if not (isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)):
            return super().are_same(one, other)
        one, other = map(self._captures.stand_in_for, (one, other))
        return one.memory is other.memory and (one.geometry, one.dtype) == (other.geometry, other.dtype)

    @contextmanager
    def session(self) -> Iterator[Snapshot]:
        with GLOBAL_STATE, recording_tensors(), self._snapshot:
            if self._seed is not None:
                self._snapshot.add(torch.default_generator)
                torch.default_generator.manual_seed(self._seed % 2**63)
            yield self._snapshot

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            running_on_the_host(self._snapshot),
            self._numpy.running(),
            _sharing_with_numpy(),
            Bypasses(self._captures),
            Recorder(self._captures),
        ):
            yield


class RealCall(TorchCall):
    """Runs a catalog's formula for real. Each result becomes a constant."""

    def argument(self, value: Any) -> Any:
        return as_tensor(concretize(value).value, self.dtype(value.dtype))

    def node(self, value: Any) -> Node | None:
        view = from_result(value)
        return leaves.constant(view.values(), view.dtype)

    def is_changed(self, argument: Any, before: Node) -> bool:
        return bool(argument._version)

    @contextmanager
    def running(self) -> Iterator[None]:
        with RealRun(self._snapshot).running():
            yield
