"""Records NumPy's functions that only move elements. Those that give views in NumPy give views here."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from goldenctl.frontends.numpy.array import Recorded, as_stored, call, lift, result_of
from goldenctl.frontends.numpy.memory import Lens
from goldenctl.frontends.numpy.promotion import parse_dtype
from goldenctl.frontends.numpy.reducing import axes_in, axis_in
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.numpy.subscripts import assigned_values
from goldenctl.frontends.numpy.ufuncs import unified
from goldenctl.frontends.registries import CALLS, implements
from goldenctl.graph import composites, indexing, leaves, moves
from goldenctl.graph.node import Node
from goldenctl.tensors.boxes import Shape


def _is_sequence(given: Any) -> bool:
    return np.ndim(given) > 0 or isinstance(given, tuple | list)


def shape_from(given: Any) -> Shape:
    return tuple(map(operator.index, given)) if _is_sequence(given) else (operator.index(given),)


@implements("transpose permute_dims")
def transpose(a: Any, axes: Any = None) -> Recorded:
    x = lift(a)
    order = list(range(x.ndim))[::-1] if axes is None else axes_in(shape_from(axes), x.ndim)
    inverse = sorted(range(len(order)), key=order.__getitem__)
    lens = Lens(lambda base: moves.transpose(base, order), lambda _, new: moves.transpose(new, inverse))
    long_axes = [axis for axis in order if x.shape[axis] != 1]
    keeps_order = long_axes == sorted(long_axes)
    return x.through(lens, is_ordered=keeps_order, is_contiguous=keeps_order)


@implements("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Recorded:
    order = list(range(lift(a).ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Recorded:
    sources, targets = (axes_in(each, lift(a).ndim) for each in (source, destination))
    order = [axis for axis in range(lift(a).ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return transpose(a, order)


def _only_splits(old: Shape, new: Shape) -> bool:
    """Says whether a reshape keeps every boundary between axes. Such a reshape is a view, whatever the strides."""
    return set(itertools.accumulate(old, operator.mul)) - {1} <= set(itertools.accumulate(new, operator.mul))


@implements("reshape")
def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Recorded:
    x, sizes = lift(a), shape_from(newshape if shape is None else shape)
    if order == "F":
        return reshape(x.T, sizes[::-1]).T
    if order != "C" and not x.is_contiguous:
        raise NoRuleError(f"order={order!r} of an array that is not contiguous")
    new = moves.reshape(x.node, sizes)
    if not (x.is_contiguous or _only_splits(x.shape, new.shape)):
        return Recorded(new, is_ordered=False, twin=x)
    lens = Lens(lambda base: moves.reshape(base, new.shape), lambda base, flat: moves.reshape(flat, base.shape))
    return x.through(lens, is_ordered=True, is_contiguous=True)


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Recorded:
    """Flattens an array. Unlike reshape, it copies whatever is not contiguous."""
    x = lift(a).T if order == "F" else lift(a)
    flat = reshape(x, -1 if x.size else 0, "C" if order == "F" else order)
    return flat if x.is_contiguous else Recorded(flat.node, twin=x)


@implements("expand_dims")
def expand_dims(a: Any, axis: Any) -> Recorded:
    x, added = lift(a), shape_from(axis)
    sizes, axes = iter(x.shape), axes_in(added, x.ndim + len(added))
    return reshape(x, [1 if each in axes else next(sizes) for each in range(x.ndim + len(added))])


@implements("squeeze")
def squeeze(a: Any, axis: Any = None) -> Recorded:
    x = lift(a)
    of_size_one = [each for each, size in enumerate(x.shape) if size == 1]
    axes = of_size_one if axis is None or not x.ndim else axes_in(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError("cannot squeeze out an axis whose size is not 1")
    return x if x.is_scalar else reshape(x, [size for each, size in enumerate(x.shape) if each not in axes])


@implements("flip")
def flip(m: Any, axis: Any = None) -> Recorded:
    axes = axes_in(axis, lift(m).ndim)
    return lift(m)[tuple(slice(None, None, -1 if each in axes else 1) for each in range(lift(m).ndim))]


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Recorded:
    sizes = shape_from(shape)
    return lift(array).through(Lens(lambda base: moves.broadcast(base, sizes)))


@implements("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Recorded:
    first, second = axes_in((axis1, axis2), lift(a).ndim)
    return lift(a).through(Lens(lambda base: indexing.diagonal(base, offset, first, second)))


@implements("diag")
def diag(v: Any, k: int = 0) -> Recorded:
    x = lift(v)
    if x.ndim != 1:
        return diagonal(x, k)
    square, places = Recorded(leaves.full((len(x) + abs(k),) * 2, 0, x.format)), np.arange(len(x))
    square[places + max(-k, 0), places + max(k, 0)] = x
    return square


@implements("fill_diagonal")
def fill_diagonal(a: Recorded, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


@implements("sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Recorded:
    widths, rank = shape_from(window_shape), lift(x).ndim
    axes = range(rank) if axis is None else [axis_in(each, rank) for each in shape_from(axis)]

    def windows(base: Node) -> Node:
        for each, width in zip(axes, widths, strict=True):
            base = indexing.windows(base, each, width)
        return base

    return lift(x).through(Lens(windows))


def _split(is_even: bool, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Recorded]:
    x = lift(ary)
    axis = axis_in(axis, x.ndim)
    if _is_sequence(indices_or_sections):
        cuts = [0, *shape_from(indices_or_sections), x.shape[axis]]
    else:
        count = operator.index(indices_or_sections)
        each, more = divmod(x.shape[axis], count)
        if is_even and more:
            raise ValueError("array split does not result in an equal division")
        cuts = [place * each + min(place, more) for place in range(count + 1)]
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(cuts)]


def _in_one_dtype(arrays: Sequence[Any], dtype: object) -> list[Node]:
    if dtype is not None:
        return [as_stored(lift(each).node, parse_dtype(dtype)) for each in arrays]
    return unified(*map(lift, arrays))


@implements("concatenate concat")
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: object = None) -> Recorded:
    arrays = [lift(each) if axis is not None else ravel(each) for each in arrays]
    return result_of(moves.concatenate(_in_one_dtype(arrays, dtype), axis_in(axis or 0, arrays[0].ndim)), *arrays)


@implements("stack")
def stack(arrays: Any, axis: int = 0, *, dtype: object = None) -> Recorded:
    arrays = [*map(lift, arrays)]
    if len({each.shape for each in arrays}) != 1:
        raise ValueError("all input arrays must have the same shape")
    return result_of(moves.stack(_in_one_dtype(arrays, dtype), axis_in(axis, arrays[0].ndim + 1)), *arrays)


def _at_least(rank: int, a: Any) -> Recorded:
    x = lift(a)
    return x if x.ndim >= rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Recorded:
    x = ravel(a) if axis is None else lift(a)
    axis, counts = axis_in(axis or 0, x.ndim), np.asarray(repeats).tolist()
    if isinstance(counts, int):
        return Recorded(moves.repeated(x.node, counts, axis))
    return take(x, np.arange(x.shape[axis]).repeat(counts), axis)


@implements("tile")
def tile(A: Any, reps: Any) -> Recorded:
    counts = shape_from(reps)
    node = _at_least(len(counts), A).node
    for axis, count in enumerate(counts, node.ndim - len(counts)):
        node = moves.repeated(node, count, axis, whole=True)
    return Recorded(node, is_ordered=False)


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Recorded:
    node = ravel(a).node if axis is None else lift(a).node
    for by, each in np.broadcast(shape_from(shift), shape_from(axis or 0)):
        node = moves.rolled(node, int(by), axis_in(each, node.ndim))
    return Recorded(moves.reshape(node, lift(a).shape), lift(a).is_ordered)


@implements("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Recorded:
    x = lift(array)
    node, widths = x.node, np.broadcast_to(np.asarray(pad_width), (x.ndim, 2)).tolist()
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NoRuleError(f"pad with mode {mode!r}")
    if min(itertools.chain([0], *widths)) < 0:
        raise ValueError("a pad cannot be negative")
    if mode == "constant" and not np.ndim(constant_values):
        return Recorded(moves.padded(node, widths, assigned_values(constant_values, x.format, 0)), x.is_ordered)
    for axis, pair in enumerate(widths):
        if mode == "constant":
            sides = []
            for side, width in enumerate(pair):
                fill = assigned_values(broadcast_to(constant_values, (x.ndim, 2))[axis, side], x.format, 0)
                sides.append(moves.broadcast(fill, (*node.shape[:axis], width, *node.shape[axis + 1 :])))
            node = moves.concatenate([sides[0], node, sides[1]], axis)
        elif any(pair):
            node = indexing.take(node, leaves.constant(np.pad(np.arange(x.shape[axis]), pair, mode)), axis)
    return Recorded(node, x.is_ordered)


@implements("take")
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Recorded:
    x = ravel(a) if axis is None else lift(a)
    places, axis = lift(indices), axis_in(axis or 0, x.ndim)
    if mode == "wrap":
        places = places.astype("int64") % x.shape[axis]
    elif mode != "raise":
        places = call("clip", places, 0, x.shape[axis] - 1)
    return Recorded(indexing.take(x.node, places.node, axis), is_scalar=True)


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Recorded:
    x = ravel(arr) if axis is None else lift(arr)
    return Recorded(indexing.take_along(x.node, lift(indices).node, axis_in(axis or 0, x.ndim)), is_ordered=False)


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    if not isinstance(arr, Recorded):
        raise NoRuleError("put_along_axis into a plain array")
    new = assigned_values(values, arr.format, arr.ndim)
    arr.assign(indexing.put_along(arr.node, lift(indices).node, new, axis_in(axis, arr.ndim)))


def _triangle(upper: bool, m: Any, k: int = 0) -> Recorded:
    return result_of(composites.triangle(lift(m).node, operator.index(k), upper), m)


CALLS.update(
    {"linalg.diagonal": lambda x, *, offset=0: diagonal(x, offset, -2, -1)},
    matrix_transpose=lambda x: swapaxes(x, -1, -2),
    fliplr=partial(flip, axis=1),
    flipud=partial(flip, axis=0),
    split=partial(_split, True),
    array_split=partial(_split, False),
    hsplit=lambda ary, sections: _split(True, ary, sections, min(ary.ndim - 1, 1)),
    vsplit=lambda ary, sections: _split(True, ary, sections),
    atleast_1d=partial(_at_least, 1),
    atleast_2d=partial(_at_least, 2),
    hstack=lambda tup: concatenate([_at_least(1, each) for each in tup], int(lift(tup[0]).ndim > 1)),
    vstack=lambda tup: concatenate([_at_least(2, each) for each in tup]),
    column_stack=lambda tup: concatenate([each if lift(each).ndim > 1 else _at_least(2, each).T for each in tup], 1),
    dstack=lambda tup: concatenate([_at_least(2, each)[..., None] if np.ndim(each) < 3 else each for each in tup], 2),
    unstack=lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)),
    broadcast_arrays=lambda *args: tuple(broadcast_to(x, np.broadcast_shapes(*map(np.shape, args))) for x in args),
    tril_indices_from=lambda arr, k=0: np.tril_indices(arr.shape[-2], k, arr.shape[-1]),
    triu_indices_from=lambda arr, k=0: np.triu_indices(arr.shape[-2], k, arr.shape[-1]),
    diag_indices_from=lambda arr: np.diag_indices(len(arr), arr.ndim),
    append=lambda arr, values, axis=None: concatenate([arr, values], axis),
    tril=partial(_triangle, False),
    triu=partial(_triangle, True),
    copy=lambda a, order="K": Recorded(
        a.node, order == "C" or (order == "K" and a.is_ordered), a.is_scalar and order == "C"
    ),
    astype=lambda x, dtype, *, copy=True: x.astype(dtype, copy=copy),
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: a.size if axis is None else math.prod(a.shape[each] for each in axes_in(axis, a.ndim)),
    result_type=lambda *given: np.result_type(*(each.dtype if isinstance(each, Recorded) else each for each in given)),
)
