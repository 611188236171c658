"""Records `x[index]` and `x[index] = values`."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import Recorded, as_stored, is_number, lift, node_as
from goldenctl.frontends.numpy.memory import Lens
from goldenctl.frontends.numpy.session import NoRuleError, concretize
from goldenctl.frontends.registries import implements
from goldenctl.graph import indexing, leaves, moves, steps
from goldenctl.graph.node import Graph, Node, open_graph
from goldenctl.model.rewrites.orders import with_chosen_sets
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import BOOL, INT64, DType

_SOME_DOUBT = 1e-30  # A variance that marks an index as in doubt, and reaches no other index.


def nonzero(mask: Node, marks_gaps: bool = False) -> list[Node]:
    """Gives the indices of the true elements. Those that a kernel may leave out are in doubt.

    With `marks_gaps`, so is the next one after an element that a kernel may take in, since a sum of them would differ.
    """
    found = concretize(with_chosen_sets([mask], is_forgotten=True)[0])
    doubts = None
    if found.variance is not None and found.variance.any():
        is_open = np.broadcast_to(found.variance != 0, mask.shape)
        graph = open_graph() or Graph()
        graph.has_met_ties |= graph.choice <= 1
        if graph.choice:
            return [leaves.constant(places, INT64) for places in np.nonzero(found.value ^ is_open)]
        doubts = is_open[found.value] * _SOME_DOUBT
        if marks_gaps and doubts.size:
            following = np.searchsorted(np.flatnonzero(found.value), np.flatnonzero(is_open))
            doubts[following.clip(0, doubts.size - 1)] = _SOME_DOUBT
    return [leaves.constant(places, INT64, doubts) for places in np.nonzero(found.value)]


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _entry(given: Any) -> Any:
    """Turns one entry of a subscript into None, Ellipsis, a slice, an int, or the node of an index array or a mask."""
    if given is None or given is ... or type(given) in (slice, int):
        return given
    if issubclass(type(given), np.integer):
        return int(given)
    if isinstance(given, list | tuple | range) and not len(given):
        return leaves.constant(np.zeros(0, np.int64))
    x = lift(given)
    if x.format is BOOL and not x.shape:
        raise NoRuleError("indexing by a single truth value")
    if x.format.is_float:
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if x.is_scalar:
        found = concretize(x.node)
        if found.variance is None or not found.variance.any():
            return operator.index(found.value.item())
    return x.node


@dataclass
class Subscript:
    """A slice with axes added and removed, and then arrays of indices along some of the axes that are left."""

    spans: moves.Spans
    shape: Shape  # after the slice
    arrays: dict[int, Node]  # by the first axis that each indexes
    place: int  # where the arrays' own axes go
    is_element: bool

    @classmethod
    def parse(cls, index: Any, shape: Shape) -> "Subscript":
        entries = [_entry(each) for each in _as_tuple(index)]
        used = sum(_axes_used(entry) for entry in entries)
        gaps = [place for place, entry in enumerate(entries) if entry is ...]
        if used > len(shape) or len(gaps) > 1:
            raise IndexError(f"too many indices for an array of {len(shape)} axes")
        picking = [place for place, entry in enumerate(entries) if isinstance(entry, int | Node)]
        are_adjacent = not picking or picking[-1] - picking[0] == len(picking) - 1
        is_element = len(picking) == len(entries) == len(shape)
        gap = gaps[0] if gaps else len(entries)
        entries[gap : gap + 1] = [slice(None)] * (len(shape) - used)
        spans: list[range] = []
        sizes: list[int] = []
        arrays, places = {}, []
        for entry in entries:
            own = shape[len(spans) : len(spans) + _axes_used(entry)]
            if isinstance(entry, int | Node):
                places.append(len(sizes))
            if isinstance(entry, int):
                if not -own[0] <= entry < own[0]:
                    raise IndexError(f"index {entry} is out of bounds for axis {len(spans)} with size {own[0]}")
                spans.append(range(entry % own[0], entry % own[0] + 1))
            elif isinstance(entry, slice):
                spans.append(range(own[0])[entry])
                sizes.append(len(spans[-1]))
            elif entry is None:
                sizes.append(1)
            else:
                if entry.dtype is BOOL and entry.shape != own:
                    raise IndexError(f"a mask of shape {entry.shape} does not match the axes {own}")
                arrays[len(sizes)] = entry
                spans += map(range, own)
                sizes += own
        return cls(tuple(spans), tuple(sizes), arrays, places[0] if places and are_adjacent else 0, is_element)

    def view(self, x: Recorded) -> Recorded:
        lengths = tuple(map(len, self.spans))
        lens = Lens(
            lambda base: moves.reshape(moves.part(base, self.spans), self.shape),
            lambda base, new: moves.patched(base, self.spans, moves.reshape(new, lengths)),
        )
        cut = [axis for axis, length in enumerate(lengths) if length != 1]
        has_unit_steps = all(self.spans[axis].step == 1 for axis in cut)
        has_whole_rows = not cut or lengths[cut[0] + 1 :] == x.shape[cut[0] + 1 :]
        return x.through(lens, is_ordered=True, is_contiguous=has_unit_steps and has_whole_rows)

    def points(self, marks_gaps: bool = False) -> tuple[list[Node], list[int]]:
        """Gives an array of indices for each indexed axis, and those axes."""
        indices: list[Node] = []
        axes: list[int] = []
        for first, array in self.arrays.items():
            own = nonzero(array, marks_gaps) if array.dtype is BOOL else [array]
            indices += own
            axes += range(first, first + len(own))
        return indices, axes

    def order(self, count: int, rank: int) -> list[int]:
        """Gives the transpose from a result that has the index arrays' `count` axes first to NumPy's order."""
        return [*range(count, count + self.place), *range(count), *range(count + self.place, rank)]


def _axes_used(entry: Any) -> int:
    if isinstance(entry, Node):
        return entry.ndim if entry.dtype is BOOL else 1
    return int(entry is not None and entry is not ...)


@implements("getitem")
def getitem(x: Recorded, index: Any) -> Recorded:
    subscript = Subscript.parse(index, x.shape)
    view = subscript.view(x)
    if not subscript.arrays:
        return Recorded(view.node, is_scalar=True) if subscript.is_element else view
    indices, axes = subscript.points(marks_gaps=True)
    taken = indexing.take_points(view.node, indices, axes)
    taken = moves.transpose(taken, subscript.order(taken.ndim - view.ndim + len(axes), taken.ndim))
    is_in_doubt_scalar = any(isinstance(each, Recorded) and each.is_scalar for each in _as_tuple(index))
    is_view = is_in_doubt_scalar and taken.shape and not any(each.shape for each in indices)
    return Recorded(taken, is_ordered=False, is_scalar=True, twin=x if is_view else None)


def assigned_values(values: Any, dtype: DType, rank: int) -> Node:
    """Gives assigned values in the target's dtype, and without the leading axes of size 1 that NumPy drops."""
    if is_number(values):
        return node_as(int(values) if dtype.kind == "int" else values, dtype)
    node = as_stored(lift(values).node, dtype)
    while node.ndim > rank and node.shape[0] == 1:
        node = moves.reshape(node, node.shape[1:])
    return node


@implements("setitem")
def setitem(x: Recorded, index: Any, values: Any, combine: str = "set") -> None:
    if x.is_scalar:
        raise TypeError("a NumPy scalar does not support item assignment")
    subscript = Subscript.parse(index, x.shape)
    view = subscript.view(x)
    if not subscript.arrays:
        if isinstance(values, Recorded) and view.collides_with(values):
            raise GoldenctlError("this assignment overwrites elements before NumPy has read them; assign a .copy()")
        view.assign(assigned_values(values, x.format, view.ndim))
        return
    masks = [
        moves.reshape(array, (*array.shape, *[1] * (view.ndim - first - array.ndim)))
        for first, array in subscript.arrays.items()
        if array.dtype is BOOL
    ]
    is_one_mask = len(masks) == len(subscript.arrays) == 1
    if is_one_mask and combine in ("set", "any") and (is_number(values) or lift(values).size == 1):
        view.assign(steps.where(masks[0], assigned_values(values, x.format, 0), view.node))
        return
    indices, axes = subscript.points()
    points = np.broadcast_shapes(*(each.shape for each in indices))
    shape = (*points, *(size for axis, size in enumerate(view.shape) if axis not in axes))
    order = subscript.order(len(points), len(shape))
    new = moves.broadcast(assigned_values(values, x.format, len(shape)), tuple(shape[axis] for axis in order))
    written = indexing.put_points(view.node, indices, axes, moves.transpose(new, np.argsort(order).tolist()), combine)
    for mask in masks:
        written = written if mask.is_constant else steps.elementwise("doubted", written, mask)
    view.assign(written)


def combine_at(ufunc: np.ufunc, x: Any, index: Any, values: Any, combine: str) -> None:
    """Records `np.add.at` and the like, in which a repeated index counts each time."""
    if not isinstance(x, Recorded):
        raise GoldenctlError(f"{ufunc.__name__}.at cannot write to a plain array; make it with np.zeros in the formula")
    if not Subscript.parse(index, x.shape).arrays:
        x[index] = ufunc(x[index], values)
        return
    if x.format is BOOL or (x.format.kind == "int" and lift(values).format.is_float):
        raise NoRuleError(f"{ufunc.__name__}.at of {lift(values).format} into {x.format}")
    setitem(x, index, values, combine)
