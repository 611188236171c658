"""Reads a device's tensors on the CPU, where every function is run. This module does not import PyTorch."""

from collections.abc import Iterable
from typing import Any


class HostCopies:
    """The CPU's copies of a device's tensors. Views of one base still share their memory."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}

    def of(self, tensor: Any) -> Any:
        """Gives a tensor on the CPU. A device may pad its storage, so a view is taken of the copy of its whole base."""
        if tensor.is_cpu or tensor.is_meta:
            return tensor
        base = tensor._base
        if base is None or base.dtype != tensor.dtype or base.storage_offset() or not base.is_contiguous():
            base = tensor
        if id(base) not in self._copies:
            self._copies[id(base)] = base, base.detach().cpu()
        whole = self._copies[id(base)][1]
        return whole if base is tensor else whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def move(self, tensors: Iterable[Any]) -> None:
        """Moves tensors to the CPU in place, as `module.cpu()` does, so that gradients can reach them."""
        for tensor, copy in [(each, self.of(each)) for each in tensors]:
            if copy is not tensor:
                tensor.data = copy
