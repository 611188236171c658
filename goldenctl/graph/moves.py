"""Steps that only move elements. Each simplifies what it can, so that spellings meet in one graph."""

import math
from collections.abc import Sequence

import numpy as np

from goldenctl.graph.earlier_writes import marks_of, with_one_more, writes_up_to
from goldenctl.graph.leaves import full
from goldenctl.graph.node import Node, make
from goldenctl.tensors.boxes import Shape

VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice"})  # They only index their one operand anew.
MOVES = VIEWS | {"patch", "gather"}
Spans = tuple[range, ...]  # the indices taken along each axis


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"shape {x.shape} cannot be broadcast to {shape}")
    if math.prod(shape) == x.size:
        return reshape(x, shape)
    return make("broadcast", x.args if x.op == "broadcast" else [x], shape, x.dtype)


def reshape(x: Node, sizes: Sequence[int]) -> Node:
    if tuple(sizes) == x.shape:
        return x
    known = math.prod(size for size in sizes if size != -1)
    shape = tuple(x.size // known if size == -1 and known else size for size in sizes)
    if math.prod(shape) != x.size or min(shape, default=0) < 0 or list(sizes).count(-1) > 1:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into {tuple(sizes)}")
    x = x.args[0] if x.op == "reshape" and shape != x.shape else x
    return x if shape == x.shape else make("reshape", [x], shape, x.dtype)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == list(range(x.ndim)):
        return x
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"the axes {tuple(order)} do not match an array of {x.ndim} axes")
    if x.op == "transpose":
        x, order = x.args[0], [x["order"][axis] for axis in order]
    if list(order) == sorted(order):
        return x
    return make("transpose", [x], [x.shape[axis] for axis in order], x.dtype, order=tuple(order))


def moveaxis(x: Node, source: int, target: int) -> Node:
    order = list(range(x.ndim))
    order.insert(range(x.ndim)[target], order.pop(source))
    return transpose(x, order)


def everything(shape: Shape) -> Spans:
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, span: range) -> Spans:
    return tuple(span if each == axis else range(size) for each, size in enumerate(shape))


def composed(outer: range, inner: range) -> range:
    first, step = outer.start + inner.start * outer.step, outer.step * inner.step
    return range(first, first + len(inner) * step, step)


def _ends(span: range) -> tuple[int, int]:
    return min(span[0], span[-1]), max(span[0], span[-1])


def _are_apart(ones: Spans, others: Spans) -> bool:
    pairs = zip(map(_ends, ones), map(_ends, others), strict=True)
    return any(one[1] < other[0] or other[1] < one[0] for one, other in pairs)


def _within(spans: Spans, written: Spans) -> Spans | None:
    """Gives `spans` relative to a piece that was written, or None if they reach outside it."""
    pairs = list(zip(spans, written, strict=True))
    if not all(piece.step == 1 and span[0] in piece and span[-1] in piece for span, piece in pairs):
        return None
    return tuple(range(span.start - piece.start, span.stop - piece.start, span.step) for span, piece in pairs)


def is_one_write(x: Node) -> bool:
    return x.op == "patch" and len(x.args) == 2


def part(x: Node, spans: Spans) -> Node:
    """Slices an array. It looks through earlier writes, so that it depends only on those that it reads."""
    shape = tuple(map(len, spans))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    marks = None
    while is_one_write(x) and spans != everything(x.shape):
        marks = marks or marks_of(spans)
        if (writes := writes_up_to(x)) and not writes.touch(marks):
            x = writes.start
        elif _are_apart(spans, x["places"][0]):
            x = x.args[0]
        elif inside := _within(spans, x["places"][0]):
            x, spans, marks = x.args[1], inside, None
        else:
            break
    if x.op == "slice":
        x, spans = x.args[0], tuple(map(composed, x["spans"], spans))
    if spans == everything(x.shape):
        return x
    if x.op == "rank" and abs(spans[-1].step) == 1:  # Ties stay free in a part of an order.
        fibers = part(x.args[0], (*spans[:-1], range(x.args[0].shape[-1])))
        return make("rank", [fibers], shape, x.dtype, **x.params | {"ranks": composed(x["ranks"], spans[-1])})
    if x.op == "transpose" and x.args[0].op == "rank":
        return transpose(part(x.args[0], tuple(spans[x["order"].index(axis)] for axis in range(x.ndim))), x["order"])
    return make("slice", [x], shape, x.dtype, spans=spans)


def patched(x: Node, spans: Spans, new: Node) -> Node:
    """Gives `x` with `new` written over a part of it."""
    new = broadcast(new, tuple(map(len, spans)))
    if not new.size:
        return x
    new = part(new, tuple(range(len(span))[:: 1 if span.step > 0 else -1] for span in spans))
    spans = tuple(span if span.step > 0 else span[::-1] for span in spans)
    if new.size == x.size:
        return new
    return make("patch", [x, new], x.shape, x.dtype, places=(spans,), earlier=with_one_more(x, spans))


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    """Joins pieces of one dtype along an axis."""
    if len({(piece.ndim, piece.shape[:axis], piece.shape[axis + 1 :]) for piece in pieces}) != 1:
        raise ValueError(f"the shapes {[piece.shape for piece in pieces]} differ along other axes than {axis}")
    shape = (*pieces[0].shape[:axis], sum(piece.shape[axis] for piece in pieces), *pieces[0].shape[axis + 1 :])
    base, pieces = full(shape, 0, pieces[0].dtype), [piece for piece in pieces if piece.size]
    if len(pieces) <= 1:
        return pieces[0] if pieces else base
    places, start = [], 0
    for piece in pieces:
        places.append(along(shape, axis, range(start, start + piece.shape[axis])))
        start += piece.shape[axis]
    return make("patch", [base, *pieces], shape, base.dtype, places=tuple(places))


def stack(pieces: Sequence[Node], axis: int) -> Node:
    return concatenate([reshape(piece, (*piece.shape[:axis], 1, *piece.shape[axis:])) for piece in pieces], axis)


def padded(x: Node, widths: Sequence[tuple[int, int]], fill: Node) -> Node:
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    spans = tuple(range(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))
    return patched(broadcast(fill, shape), spans, x)


def rolled(x: Node, shift: int, axis: int) -> Node:
    size = x.shape[axis]
    cut = -shift % max(size, 1)
    return concatenate([part(x, along(x.shape, axis, span)) for span in (range(cut, size), range(cut))], axis)


def repeated(x: Node, count: int, axis: int, whole: bool = False) -> Node:
    """Repeats each element `count` times along an axis, or tiles the axis if `whole`."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    apart, spread = ((1, size), (count, size)) if whole else ((size, 1), (size, count))
    copies = broadcast(reshape(x, (*before, *apart, *after)), (*before, *spread, *after))
    return reshape(copies, (*before, size * count, *after))
