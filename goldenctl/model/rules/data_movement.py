"""Leaves, and primitives that only move elements: each variance goes where its value goes."""

import math
from functools import lru_cache

import numpy as np

from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import Estimate, estimate
from goldenctl.model.rules.primitive import Primitive, Task, pointwise, register
from goldenctl.model.rules.traits import SMOOTH
from goldenctl.tensors.boxes import Box, Shape, ceil_div, extents, flat_start, volume, whole
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType, carrier
from goldenctl.tensors.fusing import Fused


@Fused
def _values(codes: Array, dtype: DType, is_rough: bool) -> Array:
    return decode(codes, dtype) if is_rough else decode(codes, dtype).astype(carrier(dtype), copy=False)


def _input(task: Task) -> Estimate:
    """Reads an input. One that `is_rough` is left in float32, if that holds it."""
    codes, dtype, is_rough = task.node["view"].read(task.box), task.node.dtype, "is_rough" in task.node.params
    if not dtype.is_native:
        return estimate(_values(codes, dtype, is_rough))
    return estimate(codes if is_rough else codes.astype(carrier(dtype), copy=False))


def _constant(task: Task) -> Estimate:
    data = task.node["data"]
    return estimate(data.values[task.box], None if data.doubts is None else data.doubts[task.box])


def _iota(task: Task) -> Estimate:
    return Estimate(np.arange(task.box[0].start, task.box[0].stop))


def _broadcast(task: Task) -> Estimate:
    return task.operand().moved(lambda array: np.broadcast_to(array, extents(task.box)))


def _transpose_needs(node: Node, box: Box) -> list[Box]:
    return [tuple(box[node["order"].index(axis)] for axis in range(node.ndim))]


def _transpose(task: Task) -> Estimate:
    return task.operand().moved(lambda array: array.transpose(task.node["order"]))


def _slice_needs(node: Node, box: Box) -> list[Box]:
    ends = [(span[side.start], span[side.stop - 1]) for span, side in zip(node["spans"], box, strict=True)]
    return [tuple([slice(min(pair), max(pair) + 1) for pair in ends])]


def _slice(task: Task) -> Estimate:
    steps = tuple(slice(None, None, span.step) for span in task.node["spans"])
    return task.operand().moved(lambda array: array[steps])


@lru_cache(1024)
def axis_groups(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """Pairs the shortest runs of axes before and after a reshape that hold the same elements."""
    groups, old_start, new_start, old_stop, new_stop = [], 0, 0, 0, 0
    while old_stop < len(old) or new_stop < len(new):
        old_size, new_size = math.prod(old[old_start:old_stop]), math.prod(new[new_start:new_stop])
        if new_stop == len(new) or (old_size <= new_size and old_stop < len(old)):
            old_stop += 1
        else:
            new_stop += 1
        if math.prod(old[old_start:old_stop]) == math.prod(new[new_start:new_stop]):
            groups.append((slice(old_start, old_stop), slice(new_start, new_stop)))
            old_start, new_start = old_stop, new_stop
    return groups


def _covering(first: int, last: int, shape: Shape) -> list[slice]:
    """Gives the smallest box that holds the flat indices from `first` to `last`."""
    sides: list[slice] = []
    for axis in range(len(shape)):
        stride = math.prod(shape[axis + 1 :])
        sides.append(slice(first // stride, last // stride + 1))
        if first // stride != last // stride:
            return [*sides, *whole(shape[axis + 1 :])]
        first, last = first % stride, last % stride
    return sides


def _reshape_needs(node: Node, box: Box) -> list[Box]:
    old = node.args[0].shape
    if box == whole(node.shape):
        return [whole(old)]
    sides = []
    for was, now in axis_groups(old, node.shape):
        corner = tuple(slice(side.stop - 1, side.stop) for side in box[now])
        sides += _covering(flat_start(box[now], node.shape[now]), flat_start(corner, node.shape[now]), old[was])
    return [tuple(sides)]


def _reshape(task: Task) -> Estimate:
    x, sizes, needed = task.operand(), extents(task.box), task.needs[0]
    if x.value.size == math.prod(sizes):
        return x.moved(lambda array: array.reshape(sizes))
    assert needed is not None
    old, new = task.node.args[0].shape, task.node.shape
    groups = axis_groups(old, new)

    def pick(array: Array) -> Array:
        array = array.reshape([volume(needed[was]) for was, _ in groups])
        for axis, (was, now) in enumerate(groups):
            if array.shape[axis] != math.prod(sizes[now]):
                places = np.ravel_multi_index(np.ix_(*(np.r_[side] for side in task.box[now])), new[now])
                array = array.take(places.ravel() - flat_start(needed[was], old[was]), axis)
        return array.reshape(sizes)

    return x.moved(pick)


def _piece_in(box: Box, spans: tuple[range, ...]) -> Box | None:
    """Gives the part of a written piece that lies in `box`, or None."""
    sides = []
    for side, span in zip(box, spans, strict=True):
        start, stop = ceil_div(side.start - span.start, span.step), ceil_div(side.stop - span.start, span.step)
        sides.append(slice(max(start, 0), min(stop, len(span))))
        if sides[-1].start >= sides[-1].stop:
            return None
    return tuple(sides)


def _patch_needs(node: Node, box: Box) -> list[Box | None]:
    pieces = [_piece_in(box, spans) for spans in node["places"]]
    is_covered = any(piece and extents(piece) == extents(box) for piece in pieces)
    return [None if is_covered else box, *pieces]


def _patch(task: Task) -> Estimate:
    layers = [(place, need) for place, need in enumerate(task.needs) if need is not None]
    if len(layers) == 1:
        return task.read(*layers[0])
    value, variance = np.empty(extents(task.box), carrier(task.node.dtype)), None
    for place, need in layers:
        piece, target = task.read(place, need), whole(value.shape)
        if place:
            written = (span[side] for span, side in zip(task.node["places"][place - 1], need, strict=True))
            target = tuple(
                slice(span[0] - side.start, span[-1] - side.start + 1, span.step)
                for span, side in zip(written, task.box, strict=True)
            )
        value[target] = piece.value
        if variance is None and piece.variance is not None:
            variance = np.zeros(value.shape)
        if variance is not None:
            variance[target] = piece.variances()
    return Estimate(value, variance)


register("input", Primitive("leaf", pointwise, _input))
register("constant", Primitive("leaf", pointwise, _constant))
register("iota", Primitive("leaf", pointwise, _iota))
register("broadcast", Primitive("move", pointwise, _broadcast, carries=(0,)), SMOOTH)
register("transpose", Primitive("move", _transpose_needs, _transpose, carries=(0,)), SMOOTH)
register("slice", Primitive("move", _slice_needs, _slice, carries=(0,)), SMOOTH)
register("reshape", Primitive("move", _reshape_needs, _reshape, carries=(0,)), SMOOTH)
register("patch", Primitive("move", _patch_needs, _patch, carries=lambda node: tuple(range(len(node.args)))), SMOOTH)
