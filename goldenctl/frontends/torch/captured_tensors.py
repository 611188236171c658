"""Brings real tensors into a recording: arguments, a module's weights, tables and random numbers. None is changed."""

import itertools

import torch

from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.snapshots import Snapshot
from goldenctl.frontends.torch.eager import unrecorded
from goldenctl.frontends.torch.host_copies import HostCopies
from goldenctl.frontends.torch.tensor import RecordedTensor, Storage, layout_of
from goldenctl.graph import leaves
from goldenctl.graph.node import Node
from goldenctl.graph.strides import Layout
from goldenctl.tensors.interop import from_result


class Captures:
    """The real tensors of a recording, with their stand-ins. With `has_files`, they are constants and not inputs."""

    def __init__(self, has_files: bool, snapshot: Snapshot) -> None:
        self._has_files, self._numbers = has_files, itertools.count()
        self._memories: dict[object, Storage] = {}
        self._stand_ins: dict[int, tuple[torch.Tensor, RecordedTensor]] = {}
        self._snapshot, self._hosts = snapshot, HostCopies()
        self.rebound: set[int] = set()  # the tensors whose `.data` the function has replaced

    def _leaf(self, tensor: torch.Tensor, is_data: bool) -> Node:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            raise NoRuleError("a sparse, quantized, nested or meta tensor")
        with unrecorded():
            view = from_result(tensor)
        if is_data and not self._has_files:
            return leaves.of_input(f"tensor {next(self._numbers)}", view)
        return leaves.constant(view.values(), view.dtype)

    def copy_of(self, tensor: torch.Tensor, is_data: bool) -> RecordedTensor:
        """Gives a recorded tensor with the same values and a memory of its own. Unless `is_data`, it is a table."""
        return RecordedTensor.like(tensor, self._leaf(tensor, is_data))

    def view_of(self, tensor: torch.Tensor) -> RecordedTensor:
        """Makes a new stand-in for a tensor. The stand-ins of tensors that share memory share it too."""
        tensor = self._hosts.of(tensor)
        is_strided = tensor.layout == torch.strided and not tensor.is_nested
        if not is_strided or not tensor.numel() or tensor.is_neg() or tensor.is_conj():
            return self.copy_of(tensor, is_data=True)
        storage, geometry = tensor.untyped_storage(), layout_of(tensor)
        key, size = (tensor.device, storage.data_ptr(), storage.nbytes()), storage.nbytes() // tensor.element_size()
        if key not in self._memories:
            is_whole = geometry.is_dense() and tensor.numel() == size
            data = tensor.detach()
            whole = data.permute(geometry.order()) if is_whole else data.as_strided(*Layout((size,), (1,)))
            self._memories[key] = Storage(self._leaf(whole, is_data=True))
        stand_in = RecordedTensor(self._memories[key], geometry, tensor.dtype)
        self._stand_ins[id(stand_in)] = tensor, stand_in  # While the tensor lives, no other gets its address.
        return stand_in

    def stand_in_for(self, tensor: torch.Tensor) -> RecordedTensor:
        """Gives the one stand-in of a tensor that the function reached without getting it as an argument."""
        if type(tensor) is RecordedTensor:
            return tensor
        if id(tensor) not in self._stand_ins:
            with unrecorded():
                self._stand_ins[id(tensor)] = tensor, self.view_of(tensor)
                self._snapshot.add(tensor)
        return self._stand_ins[id(tensor)][1]

    def holds(self, stand_in: RecordedTensor) -> bool:
        return any(key == id(real) and each is stand_in for key, (real, each) in self._stand_ins.items())

    def rebind(self, tensor: torch.Tensor, new: torch.Tensor) -> None:
        """Records `tensor.data = new`, as in `module.double()`. From then on a stand-in takes the tensor's place."""
        self.stand_in_for(tensor)
        self._stand_ins[id(tensor)] = tensor, new.detach().requires_grad_(tensor.requires_grad)
        self.rebound.add(id(tensor))

    def current(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._stand_ins[id(tensor)][1] if id(tensor) in self.rebound else tensor
