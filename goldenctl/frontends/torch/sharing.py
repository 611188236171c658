"""The memory that a recorded NumPy array shares with a recorded tensor."""

from typing import TYPE_CHECKING

from goldenctl.frontends.numpy.memory import Memory
from goldenctl.graph.node import Node

if TYPE_CHECKING:
    from goldenctl.frontends.torch.tensor import RecordedTensor


class TensorMemory(Memory):
    """The memory of `tensor.numpy()`."""

    def __init__(self, tensor: "RecordedTensor") -> None:
        self._tensor, self._writes = tensor, [0]

    @property
    def version(self) -> int:
        return self._tensor.memory.node.number

    @property
    def is_current(self) -> bool:
        return True

    def whole(self) -> Node:
        return self._tensor.node

    def store(self, new: Node) -> None:
        self._tensor.assign(new)
