"""The tensor that a function computes with. It has real strides, over a memory that holds a node."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.numpy.memory import Memory
from goldenctl.frontends.numpy.session import certain_values, concretize
from goldenctl.frontends.torch.dtypes import as_tensor, own_dtype, stored_as, torch_dtype
from goldenctl.frontends.torch.scalars import number_of
from goldenctl.graph import leaves, moves, strides
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.node import Node, current_place, placed
from goldenctl.graph.source_locations import Place
from goldenctl.graph.strides import Layout
from goldenctl.tensors.dtypes import DType

_IS_OPEN: ContextVar[threading.Event | None] = ContextVar("recording", default=None)


@contextmanager
def recording_tensors() -> Iterator[None]:
    is_open = threading.Event()
    token = _IS_OPEN.set(is_open)
    is_open.set()
    try:
        yield
    finally:
        is_open.clear()
        _IS_OPEN.reset(token)


class Storage:
    """The memory that a recorded tensor shares with its views."""

    def __init__(self, node: Node) -> None:
        self.node = node  # row-major, in any shape
        self.writes: set[Layout] = set()
        self.is_open = _IS_OPEN.get()  # whether its recording still goes on

    def was_written(self, geometry: Layout) -> bool:
        if not self.writes or geometry in self.writes:
            return bool(self.writes)
        marks = torch.zeros(max(each.extent() for each in (geometry, *self.writes)), dtype=torch.bool, device="cpu")
        for each in self.writes:
            marks.as_strided(*each).fill_(True)
        return bool(marks.as_strided(*geometry).any())

    def reserve(self, size: int) -> None:
        if size > self.node.size:
            more = leaves.full((size - self.node.size,), 0, self.node.dtype)
            self.node = moves.concatenate([moves.reshape(self.node, (self.node.size,)), more], 0)


class ArrayStorage(Storage):
    """The memory of `torch.from_numpy(array)`."""

    def __init__(self, array: Recorded) -> None:
        self._array = array
        super().__init__(array.node)

    @property
    def node(self) -> Node:
        return self._array.node

    @node.setter
    def node(self, new: Node) -> None:
        self._array.assign(moves.reshape(new, self._array.shape))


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


def _of_parts(geometry: Layout) -> Layout:
    """Gives the layout of the real and imaginary parts of complex numbers, as a last axis."""
    return Layout((*geometry.shape, 2), (*(2 * stride for stride in geometry.strides), 1), 2 * geometry.offset)


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


class RecordedTensor(torch.Tensor):  # type: ignore[misc]
    """Stands for a tensor. It has no values, but a `geometry` of sizes, strides and offset in a `memory`."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    memory: Storage
    geometry: Layout
    _read: tuple[Node, Node] | None  # what the memory held when it was last read, and the result
    _taken_at: Place | None  # for a view, whose steps are recorded only when it is read

    def __new__(cls, memory: Storage, geometry: Layout, dtype: torch.dtype) -> "RecordedTensor":
        self = torch.Tensor._make_wrapper_subclass(cls, geometry.shape, geometry.strides, geometry.offset, dtype=dtype)
        self.memory, self.geometry, self._read, self._taken_at = memory, geometry, None, None
        torch._C._set_throw_on_mutable_data_ptr(self)  # It has no memory, so C++ code that asks for it must not go on.
        return self

    def viewed_as(self, meta: torch.Tensor) -> "RecordedTensor":
        """Gives a view with the strides of `meta`. A view from another line is read first, to keep its steps' line."""
        involves_inference = torch.is_inference_mode_enabled() or self.is_inference()
        with torch.inference_mode(self.is_inference()) if involves_inference else nullcontext():
            view = RecordedTensor(self.memory, layout_of(meta), meta.dtype)
        view._taken_at = current_place()
        if self._taken_at and view._taken_at and self._taken_at.spot.line != view._taken_at.spot.line:
            _ = self.node
        return view

    @classmethod
    def holding(cls, node: Node, geometry: Layout | None = None, is_complex: bool = False) -> "RecordedTensor":
        """Makes a new tensor. It is contiguous, unless other strides are given. A complex one's node has its parts."""
        geometry = geometry or Layout.row_major(node.shape[:-1] if is_complex else node.shape)
        parts, dtype = _of_parts(geometry) if is_complex else geometry, torch_dtype(node.dtype)
        if parts.is_dense() or not node.size:
            held = moves.transpose(node, parts.order())
        else:
            held = strides.written(leaves.full((parts.extent(),), 0, node.dtype), parts, node)
        tensor = cls(Storage(held), geometry, dtype.to_complex() if is_complex else dtype)
        tensor._read = held, node
        return tensor

    @classmethod
    def like(cls, tensor: torch.Tensor, node: Node) -> "RecordedTensor":
        """Makes a new tensor that holds a node. It has the strides of `tensor`, if those leave no gaps or overlaps."""
        geometry = tensor.geometry if isinstance(tensor, cls) else layout_of(tensor)
        return cls.holding(node, geometry if geometry.is_dense() else None, tensor.is_complex())

    @classmethod
    def sharing(cls, array: Recorded) -> "RecordedTensor":
        return cls(ArrayStorage(array), Layout.row_major(array.shape), torch_dtype(array.format))

    def _parts(self) -> tuple[Layout, DType]:
        """Gives the layout and the dtype of the real numbers that it is made of."""
        if self.dtype.is_complex:
            return _of_parts(self.geometry), own_dtype(self.dtype.to_real())
        return self.geometry, own_dtype(self.dtype)

    @property
    def node(self) -> Node:
        held = self.memory.node
        if self._read is None or self._read[0] is not held:
            geometry, dtype = self._parts()
            with placed(self._taken_at):
                self._read = held, strides.read(with_bits_as(held, dtype), geometry)
        return self._read[1]

    def assign(self, new: Node) -> None:
        held, (geometry, dtype) = self.memory.node, self._parts()
        new = moves.broadcast(stored_as(new, dtype), geometry.shape)
        self.memory.node = with_bits_as(strides.written(with_bits_as(held, dtype), geometry, new), held.dtype)
        self.memory.writes.add(geometry if dtype.bits == held.dtype.bits else Layout((held.size,), (1,)))
        self._read = self.memory.node, new

    def was_written(self) -> bool:
        """Says whether any of its elements was written. A write to another part of its memory does not count."""
        return self.memory.was_written(self._parts()[0])

    def to_meta(self) -> torch.Tensor:
        """Gives the same tensor on the meta device, where PyTorch works out shapes and strides."""
        size = self.memory.node.size * self.memory.node.dtype.bits // (8 * self.dtype.itemsize)
        flat = torch.empty(max(size, self.geometry.extent()), dtype=self.dtype, device="meta")
        return flat.as_strided(*self.geometry)

    def concrete(self) -> torch.Tensor:
        """Evaluates the node, and gives its values as a real tensor."""
        values = as_tensor(concretize(self.node).value, self.dtype)
        if not self.geometry.is_dense():
            return values
        shape, steps, _ = self.geometry
        return torch.empty_strided(shape, steps, dtype=self.dtype, device="cpu").copy_(values)

    # What follows is PyTorch's interface, where it would bypass the recording.

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Computes with real values, for a tensor that outlives its recording, as in a module's cache."""
        memories = [each.memory for each in tree_leaves((args, kwargs)) if isinstance(each, cls)]
        if any(each.is_open and each.is_open.is_set() for each in memories):
            raise GoldenctlError("a function cannot be recorded if it works on its tensors in another thread")
        real_args, real_kwargs = tree_map_only(cls, cls.concrete, (args, kwargs or {}))
        result = func(*real_args, **real_kwargs)
        if args and isinstance(args[0], cls) and result is real_args[0] and func._schema.is_mutable:
            args[0].assign(leaves.constant(result.double().numpy()))
            return args[0]
        return result

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.become(other.detach())

    def become(self, other: "RecordedTensor") -> None:
        with torch._C._DisableTorchDispatch():
            torch.Tensor.data.__set__(self, other)
        self.memory, self.geometry, self._read = other.memory, other.geometry, None

    def item(self) -> Any:
        if self.numel() != 1:
            raise RuntimeError(f"a Tensor with {self.numel()} elements cannot be converted to Scalar")
        return complex(*concretize(self.node).value.ravel()) if self.dtype.is_complex else number_of(self.node)

    def data_ptr(self) -> int:
        """Gives a number that is equal for two tensors just where their real addresses would be."""
        return (id(self.memory) << 40) + self.geometry.offset * self.dtype.itemsize

    def tolist(self) -> Any:
        is_exact = not self.dtype.is_floating_point or concretize(self.node).variance is None or self.node.is_constant
        if is_exact:
            return certain_values(self.node, "tolist()").tolist()
        return [row.tolist() for row in self] if self.ndim else self.item()

    def numpy(self, *, force: bool = False) -> Any:
        own_dtype(self.dtype)
        return Recorded.over(TensorMemory(self), self.is_contiguous())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return Recorded(self.node).__array__(dtype, copy)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"<recorded tensor {self.dtype}{list(self.shape)}>"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.ndim else repr(self)
