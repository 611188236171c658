"""The node that each piece of a script's memory holds.

Nodes belong to allocations, and an array is read through its strides. So a view needs no recording, however it was
made, and NumPy and PyTorch may share memory.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash

from goldenctl.frontends.numpy.session import concretize
from goldenctl.frontends.scripts.elements import Expression, with_elements
from goldenctl.graph import leaves, moves, strides
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.node import Node, ancestors, current_place, open_graph
from goldenctl.graph.source_locations import Place
from goldenctl.graph.strides import Layout
from goldenctl.model.rules.primitive import moved_operands
from goldenctl.model.rules.traits import CASTS
from goldenctl.tensors import trees
from goldenctl.tensors.dtypes import Array, DType, as_dtype
from goldenctl.tensors.interop import from_array
from goldenctl.tensors.views import InMemory

_MOST_REMEMBERED = 1 << 30  # bytes of real results
_LEAST_SWEPT = 1 << 27  # bytes of new inputs, after which those that nothing needs are dropped


class Gap(NamedTuple):
    """Where and why the recording lost track of some values."""

    place: Place | None
    reason: str


@dataclass(eq=False)
class Allocation:
    """A block of memory. Without a node it is data, whose values become an input when they are next read."""

    owner: "weakref.ref[Any]"  # an array, or a tensor's storage
    start: int
    nbytes: int
    node: Node | None = None
    gap: Gap | None = None  # if that data was computed where the recording could not follow
    checksum: int | None = None  # of that data, until a write is seen. It tells of the writes that were not.
    writes: int = 0
    is_copy: bool = False  # whether that data was only moved here, by a loop that was not recorded
    elements: dict[int, Expression] = field(default_factory=dict)  # written since the node was made, by flat place
    element_dtype: DType | None = None


class Region(NamedTuple):
    """Where an array's elements lie in its allocation."""

    allocation: Allocation
    layout: Layout
    order: tuple[range, ...]  # along each axis, from the layout's to the array's. They differ for negative strides.
    dtype: DType

    def read_from(self, held: Node) -> Node:
        return moves.part(strides.read(with_bits_as(held, self.dtype), self.layout), self.order)


def _owner_of(array: Any) -> Any:
    while isinstance(array, np.ndarray) and trees.is_array(array.base):
        array = array.base
    return array if isinstance(array, np.ndarray) else array.untyped_storage()


def _address(memory: Any) -> int:
    return memory.__array_interface__["data"][0] if isinstance(memory, np.ndarray) else memory.data_ptr()


def has_floats(array: Any) -> bool:
    return array.dtype.kind not in "biu" if isinstance(array, np.ndarray) else array.is_floating_point()


def _checksum(owner: Any) -> int | None:
    """Gives a checksum of the floats in a NumPy array's memory."""
    if not (isinstance(owner, np.ndarray) and has_floats(owner)) or owner.dtype.hasobject:
        return None
    return xxhash.xxh3_64_intdigest(owner.ravel("K").view(np.uint8).data)


def snapshot_of(array: Any) -> InMemory:
    view = from_array(array)
    return InMemory(np.array(view.codes, order="C"), view.dtype)


class Heap:
    def __init__(self) -> None:
        self.gaps: dict[Node, Gap] = {}  # the inputs that stand for values which were not recorded
        self.copies: set[Node] = set()  # the inputs that stand for data which a loop has only moved
        self.real: dict[Node, InMemory] = {}  # what the script itself got for recent results
        self._allocations: dict[int, Allocation] = {}  # by their owner's id
        self._is_exact: dict[Node, bool] = {}
        self.pinned: set[Node] = set()  # what the script has written to files
        self._remembered = self._inputs = 0
        self._until_sweep = _LEAST_SWEPT

    def find(self, array: Any) -> Allocation | None:
        """Gives the allocation that an array lies in, or None if it is new to the recording."""
        owner = _owner_of(array)
        if found := self._allocations.get(id(owner)):
            return found
        if isinstance(owner, np.ndarray) or owner.resizable():
            return None
        start = owner.data_ptr()  # It is borrowed, as from NumPy.
        return next((x for x in list(self._allocations.values()) if x.start <= start < x.start + x.nbytes), None)

    def add(self, array: Any, gap: Gap | None = None) -> Allocation:
        """Starts to follow an array's allocation, as data."""
        owner = _owner_of(array)
        key, nbytes = id(owner), owner.nbytes if isinstance(owner, np.ndarray) else owner.nbytes()
        reference = weakref.ref(owner, lambda _: self._allocations.pop(key, None))
        self._allocations[key] = Allocation(reference, _address(owner), nbytes, gap=gap)
        return self._allocations[key]

    def seal(self, array: Any) -> None:
        """Notes that an array's data is as the recording has seen it made."""
        allocation = self.allocation_of(array)
        allocation.checksum = _checksum(allocation.owner())

    def _notice_unseen_writes(self, allocation: Allocation) -> None:
        if allocation.checksum is not None and allocation.checksum != _checksum(allocation.owner()):
            allocation.gap = Gap(current_place(), "this array was written by code that is not recorded")
        allocation.checksum = None

    def release(self, array: Any) -> None:
        """Stops following an array, and drops the weak reference to it."""
        self._allocations.pop(id(array), None)

    def allocation_of(self, array: Any) -> Allocation:
        """Gives an array's allocation. Floats that come from nowhere may have been computed, and are a gap."""
        if found := self.find(array):
            return found
        gap = Gap(current_place(), "these values come from code that is not recorded")
        return self.add(array, gap if has_floats(array) else None)

    def forget(self, array: Any, gap: Gap | None = None) -> None:
        """Takes an array's whole allocation for data from now on."""
        allocation = self.allocation_of(array)
        allocation.gap, allocation.checksum = gap or allocation.gap, None
        allocation.node, allocation.elements, allocation.is_copy = None, {}, allocation.writes > 0

    def region_of(self, array: Any) -> Region:
        allocation, shape = self.allocation_of(array), tuple(array.shape)
        dtype = as_dtype(array.dtype if isinstance(array, np.ndarray) else str(array.dtype))
        steps = [each // array.itemsize for each in array.strides] if isinstance(array, np.ndarray) else array.stride()
        offset = (_address(array) - allocation.start) // array.itemsize
        offset += sum(step * (size - 1) for step, size in zip(steps, shape, strict=True) if step < 0)
        order = tuple(range(size)[:: -1 if step < 0 else 1] for step, size in zip(steps, shape, strict=True))
        return Region(allocation, Layout(shape, tuple(map(abs, steps)), offset), order, dtype)

    def place_of(self, array: Any, index: tuple[int, ...]) -> tuple[Allocation, int]:
        """Gives the allocation and the flat place of one element of a NumPy array."""
        allocation = self.allocation_of(array)
        offset = 0 if allocation.owner() is array else _address(array) - allocation.start
        for each, size, stride in zip(index, array.shape, array.strides, strict=True):
            offset += int(each) % size * stride
        return allocation, offset // array.itemsize

    def input_of(self, values: InMemory, gap: Gap | None = None) -> Node:
        self._inputs += 1
        self._until_sweep -= values.codes.nbytes
        node = leaves.of_input(f"array {self._inputs}", values)
        if gap:
            self.gaps[node] = gap
        return node

    def is_crowded(self) -> bool:
        return self._until_sweep < 0

    def sweep(self, others: Iterable[Node]) -> None:
        """Drops the inputs that no array, file or node among `others` stems from, and all that was made of them."""
        held = [each.node for each in list(self._allocations.values()) if each.node]
        live, dead, graph = set(ancestors([*held, *self.pinned, *others])), set[Node](), open_graph()
        assert graph
        for node in graph.nodes.values():  # Operands come first.
            if (node.op == "input" and node not in live) or not dead.isdisjoint(node.args):
                dead.add(node)
        graph.nodes = {key: node for key, node in graph.nodes.items() if node not in dead}
        self.copies -= dead
        for node in dead:
            self.gaps.pop(node, None)
            self._is_exact.pop(node, None)
            self._remembered -= self.real.pop(node).codes.nbytes if node in self.real else 0
        self._until_sweep = _LEAST_SWEPT

    def held_by(self, allocation: Allocation, array: Any) -> Node:
        """Gives the node of a whole allocation, in which `array` lies."""
        held, elements = self.before_elements(allocation, array), allocation.elements
        if elements and allocation.element_dtype:
            allocation.elements = {}
            try:
                allocation.node = with_elements(held, allocation.element_dtype, elements)
            except Exception as error:  # The script must go on all the same.
                self.forget(array, Gap(next(iter(elements.values())).form.place, str(error)))
        return self.before_elements(allocation, array)

    def before_elements(self, allocation: Allocation, array: Any) -> Node:
        """Gives the node of a whole allocation as it was before the single elements that were written last."""
        if allocation.node is None:
            self._notice_unseen_writes(allocation)
            owner = allocation.owner()
            if isinstance(owner, np.ndarray):
                whole = owner.transpose(self.region_of(owner).layout.order())
            else:
                tensor = array if trees.is_tensor(array) else _tensor_behind(array)
                is_whole = tensor.is_contiguous() and tensor.nbytes == allocation.nbytes
                whole = tensor if is_whole else tensor.as_strided((allocation.nbytes // tensor.itemsize,), (1,), 0)
            allocation.node = self.input_of(snapshot_of(whole), allocation.gap)
            if allocation.is_copy:
                self.copies.add(allocation.node)
        return allocation.node

    def read(self, array: Any) -> Node:
        """Gives the node of an array's present values."""
        region = self.region_of(array)
        if 0 in array.shape:
            return leaves.full(tuple(array.shape), 0, region.dtype)
        return region.read_from(self.held_by(region.allocation, array))

    def write(self, array: Any, node: Node) -> None:
        """Notes that an array now holds the values of a node."""
        if not node.size:
            return
        allocation, layout, order, dtype = self.region_of(array)
        ordered = moves.part(node, order)
        if layout.is_dense() and array.nbytes == allocation.nbytes:
            allocation.node, allocation.gap, allocation.elements = moves.transpose(ordered, layout.order()), None, {}
        else:
            held = self.held_by(allocation, array)
            allocation.node = with_bits_as(strides.written(with_bits_as(held, dtype), layout, ordered), held.dtype)
        allocation.writes, allocation.checksum = allocation.writes + 1, None

    def remember(self, array: Any) -> None:
        """Keeps a result's real values, in case the script writes them as one of the kernel's inputs."""
        allocation = self.allocation_of(array)
        if allocation.node is None or array.nbytes != allocation.nbytes:
            return
        node = self.read(array)
        if node.op != "input" and node not in self.real:
            self.keep_real(node, snapshot_of(array))

    def keep_real(self, node: Node, values: InMemory) -> None:
        self.real[node] = values
        self._remembered += values.codes.nbytes
        while self.real and self._remembered > _MOST_REMEMBERED:
            self._remembered -= self.real.pop(next(iter(self.real))).codes.nbytes

    def values_of(self, node: Node) -> Array:
        """Gives the script's own values of a node if they are remembered, and else the exact ones."""
        return self.real[node].values() if node in self.real else concretize(node).value

    def is_exact(self, root: Node) -> bool:
        """Says whether a node only moves or converts data, or does integer arithmetic on it."""
        known = self._is_exact
        for node in ancestors([root], lambda each: () if each in known else each.args):
            if node not in known:
                is_kept = not (node.args and node.dtype.is_float) or moved_operands(node) or node.op in CASTS | {"cast"}
                known[node] = bool(is_kept) and node not in self.gaps and all(known[arg] for arg in node.args)
        return known[root]

    def holds_exact(self, array: Any) -> bool:
        allocation = self.allocation_of(array)
        self._notice_unseen_writes(allocation)
        if allocation.elements:
            self.held_by(allocation, array)
        return self.is_exact(allocation.node) if allocation.node else allocation.gap is None


def _tensor_behind(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        array = array.base
    return array
