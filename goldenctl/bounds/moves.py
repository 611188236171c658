"""Functions that only move elements about: each bound goes where its value goes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from goldenctl.bounds.array import RULES, Bounded, NoRuleError, between, either, lift, on_values, rule, total
from goldenctl.bounds.steps import truth, undefined
from goldenctl.tensors.boxes import Box, Shape
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View


def move(function: Callable[..., Array], *given: Any) -> Bounded:
    """Applies `function`, which takes one plain array per operand, to everything that they carry."""
    operands = [lift(operand) for operand in given]

    def carried(arrays: list[Array | None]) -> Array | None:
        if all(array is None for array in arrays):
            return None
        return function(*(x.spread(0.0) if each is None else each for x, each in zip(operands, arrays, strict=True)))

    casts = dict.fromkeys(cast for x in operands for cast in x.shifts)
    shifts = {cast: total(carried([x.shifts.get(cast) for x in operands])) for cast in casts}
    formats = {x.stored for x in operands}
    value = on_values(function, *(x.value for x in operands))
    ends = None
    if any(x.ends for x in operands):
        lows, highs = zip(*(x.interval() for x in operands), strict=True)
        ends = on_values(function, *lows), on_values(function, *highs)
    bound = carried([x.bound for x in operands])
    result = Bounded(value, bound, shifts, formats.pop() if len(formats) == 1 else None, ends)
    if len(operands) == 1 and (uncast := operands[0].uncast):
        result.uncast = lambda: move(function, uncast())
    return result


def _indexed(function: Callable[..., Array], x: Any, index: Any) -> Bounded:
    """`function(array, index)`. An element fetched through an uncertain index cannot be judged."""
    parts = index if isinstance(index, tuple) else (index,)

    def fetch(array: Array, plain: list[Any]) -> Array:
        return function(array, tuple(plain) if isinstance(index, tuple) else plain[0])

    plain = [part.value if isinstance(part, Bounded) else part for part in parts]
    result = move(lambda array: fetch(array, plain), x)
    doubts = {
        place: part.bound > 0
        for place, part in enumerate(parts)
        if isinstance(part, Bounded) and part.bound is not None
    }
    if not any(doubt.any() for doubt in doubts.values()):
        return result
    if any(plain[place].dtype == bool for place in doubts):
        raise NoRuleError("selecting by a mask that rounding leaves in doubt (use np.where)")
    # Which results an index reaches shows when it is nudged.
    places = np.arange(lift(x).size).reshape(lift(x).shape)
    nudged = [each - doubts[place] if place in doubts else each for place, each in enumerate(plain)]
    return undefined(result, np.asarray(fetch(places, plain) != fetch(places, nudged)))


def _as_box(index: Any, shape: Shape) -> Box | None:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is ... or (isinstance(part, slice) and part.step in (None, 1)) for part in parts):
        return None
    gap = parts.index(...) if ... in parts else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - len(parts) + (... in parts))
    spans = [range(size)[part] for size, part in zip(shape, parts, strict=True)]
    return tuple(slice(span.start, span.start + len(span)) for span in spans)


@rule("getitem")
def getitem(x: Bounded, index: Any) -> Bounded:
    if isinstance(x.source, View) and (box := _as_box(index, x.shape)) is not None:
        return Bounded(x.source.window(box))
    return _indexed(lambda array, plain: array[plain], x, index)


def _assigned(assign: Callable[[Array, Array], None], x: Any, values: Any) -> Bounded:
    def into_copy(target: Array, new: Array) -> Array:
        copy = np.array(target, np.result_type(target, new))
        assign(copy, new)
        return copy

    return move(into_copy, x, values)


def _certain(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(_certain, index))
    if isinstance(index, Bounded) and index.bound is not None and index.bound.any():
        raise NoRuleError("assignment through an index that rounding leaves in doubt (use np.where)")
    return index.value if isinstance(index, Bounded) else index


@rule("setitem")
def setitem(x: Bounded, index: Any, values: Any) -> Bounded:
    return _assigned(lambda copy, new: copy.__setitem__(_certain(index), new), x, values)


@rule("put_along_axis")
def put_along_axis(x: Bounded, indices: Any, values: Any, axis: int) -> None:
    x.become(_assigned(lambda copy, new: np.put_along_axis(copy, _certain(indices), new, axis), x, values))


@rule("transpose")
def transpose(x: Bounded, axes: Sequence[int] | None = None) -> Bounded:
    order = tuple(range(x.ndim))[::-1] if axes is None else tuple(range(x.ndim)[axis] for axis in axes)
    if isinstance(x.source, View) and sorted(order) == list(range(x.ndim)):
        return Bounded(x.source.transposed(order))
    return move(lambda array: array.transpose(order), x)


@rule("where")
def where(condition: Any, a: Any, b: Any) -> Bounded:
    condition, a, b = truth(condition), lift(a), lift(b)
    chosen = move(lambda x, y: np.asarray(np.where(condition.value, x, y)), a, b)
    if condition.bound is None or not condition.bound.any():
        return chosen
    doubt = condition.bound > 0
    low, high = (
        np.where(doubt, outer(of_a, of_b), own)
        for outer, of_a, of_b, own in zip(
            (np.fmin, np.fmax), a.interval(), b.interval(), chosen.interval(), strict=True
        )
    )
    one_is_nan = np.isnan(a.value) != np.isnan(b.value)
    return between(chosen.value, low, high, chosen.unbounded() | doubt & (either(a, b) | one_is_nan))


@rule("pad")
def pad(x: Bounded, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Bounded:
    if mode == "constant":
        return move(lambda array, fill: np.pad(array, pad_width, constant_values=fill), x, constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise NoRuleError(f"pad with mode {mode!r}")
    return move(lambda array: np.pad(array, pad_width, mode), x)


def _of_one(function: Callable[..., Array], x: Any, *args: Any, **kwargs: Any) -> Bounded:
    return move(lambda array: function(array, *args, **kwargs), x)


def _of_many(function: Callable[..., Array], operands: Any, *args: Any, **kwargs: Any) -> Bounded:
    return move(lambda *arrays: function(arrays, *args, **kwargs), *operands)


def _split(function: Callable[..., list[Array]], x: Bounded, sections: Any, axis: int = 0) -> list[Bounded]:
    pieces = function(np.arange(x.shape[axis]), sections)
    return [_of_one(np.take, x, piece, axis) for piece in pieces]


def _take(function: Callable[..., Array], x: Any, indices: Any, *args: Any, **kwargs: Any) -> Bounded:
    return _indexed(lambda array, plain: function(array, plain, *args, **kwargs), x, indices)


def _like(function: Callable[..., Array], x: Bounded, *args: Any, **kwargs: Any) -> Bounded:
    return lift(function(x.value, *args, **kwargs))


RULES.update(
    flatten=partial(_of_one, np.ravel),
    swapaxes=Bounded.swapaxes,
    shape=lambda x: x.shape,
    ndim=lambda x: x.ndim,
    size=lambda x, axis=None: x.size if axis is None else x.shape[axis],
)
_FAMILIES: dict[Callable[..., Any], str] = {
    _of_one: "reshape ravel copy moveaxis expand_dims squeeze broadcast_to repeat tile flip roll tril triu diagonal",
    _of_many: "concatenate stack hstack vstack",
    _split: "split array_split",
    _take: "take take_along_axis",
    _like: "zeros_like ones_like full_like",
}
for _rule, _names in _FAMILIES.items():
    RULES.update({name: partial(_rule, getattr(np, name)) for name in _names.split()})
