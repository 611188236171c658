"""Gathers and scatters along one axis. What an index in doubt reads, or may write, is unjudged."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.graph.indexing import fixed_places
from goldenctl.graph.node import Node
from goldenctl.model.rules.doubts import ANYTHING, LARGEST_VARIANCE, UNJUDGED, where_in_doubt
from goldenctl.model.rules.estimate import Estimate, estimate, finite, rounding, total
from goldenctl.model.rules.ordering import INDEX_DEVIATIONS
from goldenctl.model.rules.primitive import Primitive, Task, aligned, elementwise, register, with_axis
from goldenctl.model.rules.traits import ACCUMULATIONS, ROUNDED, SMOOTH
from goldenctl.tensors.boxes import BLOCK, Box, extents, volume
from goldenctl.tensors.dtypes import FLOAT16, Array, DType

Written = Callable[[Array, Array, np.ufunc | None], Array]  # an array after updates, which a function may combine
_LONGEST_READ = 4 * BLOCK
_WIDEST_GAP = BLOCK // 8  # elements that are cheaper to read through than to skip
_BEYOND_ANY_AXIS = 2.0**40  # stands for an unbounded reach, and fits an int64
_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _index(task: Task) -> Estimate:
    index, size = task.operand(), task.node["size"]
    least, most = int(index.value.min()), int(index.value.max())
    if least < -size or most >= size:
        raise GoldenctlError(f"index {most if most >= size else least} is out of bounds for an axis of {size} elements")
    places = index.value.astype(np.int64, copy=False)
    return estimate(places % size if least < 0 else places, index.variance)


def _gather_needs(node: Node, box: Box) -> list[Box]:
    (x, index), axis = node.args, node["axis"]
    reach = slice(0, x.shape[axis])
    if (places := fixed_places(node)) is not None:  # So a tile of a convolution needs only its part of the image.
        own = places[box[axis]].astype(np.int64) % x.shape[axis]
        reach = slice(int(own.min()), int(own.max()) + 1)
    return [with_axis(aligned(x, box), axis, reach), aligned(index, box)]


def _fetch(x: Estimate, places: Array, axis: int) -> Estimate:
    if places.size == places.shape[axis]:
        return x.moved(lambda array: array.take(places.ravel(), axis))
    return x.moved(lambda array: np.take_along_axis(array, places, axis))


def _stretches(places: Array, width: int) -> Iterator[slice]:
    """Gives ranges along the axis that cover all the places, and are cheap to read. A place has `width` elements."""
    longest, least, most = max(_LONGEST_READ // width, 1), int(places.min()), int(places.max())
    if (most - least + 1) * width <= _WIDEST_GAP + 2 * places.size * width and most - least < longest:
        yield slice(least, most + 1)
        return
    distinct = np.unique(places)
    is_cut = (np.diff(distinct) > _WIDEST_GAP // width + 1) | (np.diff(distinct // longest) > 0)
    for run in np.split(distinct, np.flatnonzero(is_cut) + 1):
        yield slice(int(run[0]), int(run[-1]) + 1)


def _gather(task: Task) -> Estimate:
    axis, index, fibers = task.node["axis"], task.operand(1), task.needs[0]
    assert fibers is not None
    places, sizes = index.value, extents(task.box)
    result = None
    for stretch in _stretches(places, volume(with_axis(fibers, axis, slice(0, 1)))):
        if stretch.start < 0 or stretch.stop > fibers[axis].stop:  # An edit may change an index after its check.
            raise IndexError(stretch)
        x = task.read(0, with_axis(fibers, axis, stretch))
        is_here = (places >= stretch.start) & (places < stretch.stop)
        if result is None and is_here.all():
            result = _fetch(x, places - stretch.start, axis)
            break
        result = result or Estimate(np.empty(sizes, x.value.dtype))
        _fill(result, x, places - stretch.start, is_here, axis)
    assert result is not None
    if index.variance is not None and index.variance.any():
        return estimate(result.value, result.variances() + where_in_doubt(index.variance))
    return result


def _fill(result: Estimate, x: Estimate, places: Array, is_here: Array, axis: int) -> None:
    """Copies from `x` to those elements of `result` whose places it holds."""
    if x.variance is not None and result.variance is None:
        result.variance = np.zeros(result.value.shape)
    columns = np.flatnonzero(is_here.any(tuple(each for each in range(places.ndim) if each != axis)))
    target = (slice(None),) * axis + (columns,)
    found = _fetch(x, places[target].clip(0, x.value.shape[axis] - 1), axis)
    for array, new in ((result.value, found.value), (result.variance, found.variances())):
        if array is not None:
            array[target] = np.where(is_here[target], new, array[target])


def _scatter_needs(node: Node, box: Box) -> list[Box]:
    axis = node["axis"]
    return [box, *(with_axis(aligned(arg, box), axis, slice(0, arg.shape[axis])) for arg in node.args[1:])]


def _variance_of_sums(
    written: Written, result: Estimate, x: Estimate, new: Estimate, held: DType, base: DType
) -> Array:
    """Gives the variance of the roundings of a scatter that adds, in any order, in the format `held`."""
    count, squares = written(np.zeros(x.value.shape), np.ones(()), np.add), written(x.square, new.square, np.add)
    own = count * (result.square + squares) * rounding(held)
    may_overflow = (count > 0) & (np.sqrt((count + 1) * squares) > base.max) & (squares < np.inf)
    return np.where(may_overflow, ANYTHING, np.where(np.isfinite(result.value), own, 0.0))


def _variance_of_products(
    written: Written, result: Estimate, x: Estimate, new: Estimate, held: DType | None
) -> Array | None:
    """Gives the whole variance of a scatter that multiplies in the format `held`, which is None for integers."""
    of_old, of_new = (np.nan_to_num(each.variances() / each.square, posinf=np.inf) for each in (x, new))
    if held is None:
        return None if x.variance is None and new.variance is None else written(of_old, of_new, np.add) * result.square
    variance = np.where(np.isfinite(result.value), written(of_old, of_new + rounding(held), np.add) * result.square, 0)
    old_power, new_power = (finite(np.log2(np.abs(each.value))) for each in (x, new))
    count = written(np.zeros(x.value.shape), np.ones(()), np.add)
    highest = written(np.maximum(old_power, 0), np.maximum(new_power, 0), np.add)
    lowest = written(np.minimum(old_power, 0), np.minimum(new_power, 0), np.add)
    # A partial product that leaves the format's range is off by a step of it, times the factors that are left.
    lost = count * np.square(held.smallest if held is FLOAT16 else held.smallest_normal) * np.exp2(2 * highest)
    variance = variance + np.where((lowest < held.emin) & (result.value != 0), np.fmin(lost, LARGEST_VARIANCE), 0)
    may_overflow = (count > 1) & (highest > math.log2(held.max)) & ~(np.abs(result.value) > held.max)
    return np.where(may_overflow, ANYTHING, variance)


def _earlier_writes(places: Array, axis: int) -> Array:
    """Counts for each write how many before it go to the same place."""
    fibers = np.moveaxis(places, axis, -1)
    order, turns = np.argsort(fibers, kind="stable"), np.arange(fibers.shape[-1])
    in_order = np.take_along_axis(fibers, order, -1)
    is_first = np.diff(in_order, prepend=in_order[..., :1] - 1) != 0
    earlier = np.empty_like(order)
    np.put_along_axis(earlier, order, turns - np.maximum.accumulate(turns * is_first, -1), -1)
    return np.moveaxis(earlier, -1, axis)


def _scatter(task: Task) -> Estimate:
    """Writes or combines updates along an axis. Updates that are combined may come in any order."""
    (x, index, new), axis, combine = task.operands(), task.node["axis"], task.node["combine"]
    length = x.value.shape[axis]
    places, is_contested = index.value - task.box[axis].start, None
    if "choice" in task.node.params and (earlier := _earlier_writes(places, axis)).any():
        choice = task.choice(int(earlier.max()))
        is_contested = earlier > 0 if choice is None else None
        places = np.where(earlier < choice, places, -1) if choice else places
    # What lands outside the box goes to one more place, which is then cut off.
    target: list[Array] = list(np.indices(new.value.shape, sparse=True))
    target[axis] = np.where((places >= 0) & (places < length), places, length)
    before, is_one_fiber = (slice(None),) * axis, places.size == places.shape[axis]
    at = (*before, target[axis].ravel()) if is_one_fiber else tuple(target)
    spare = [(0, int(each == axis)) for each in range(x.value.ndim)]

    def written(old: Array, values: Array, function: np.ufunc | None) -> Array:
        array = np.pad(old, spare)
        if function:
            function.at(array, at, values)
        else:
            array[at] = values
        return array[(*before, slice(0, length))]

    result = Estimate(written(x.value, new.value, _COMBINE.get(combine)))
    # Atomic updates come in any order, and each rounds a partial result in the array's own format.
    held = max(task.facts.step or task.machine.accumulate, task.machine.accumulate, key=rounding)
    if combine == "prod":
        result.variance = _variance_of_products(written, result, x, new, held if task.node.dtype.is_float else None)
    elif x.variance is not None or new.variance is not None:
        result.variance = written(x.variances(), new.variances(), {"set": None, "sum": np.add}.get(combine, np.maximum))
    if combine == "sum" and task.node.dtype.is_float:
        result.variance = total(result.variance, _variance_of_sums(written, result, x, new, held, task.machine.base))
    if is_contested is not None:
        contested = written(np.zeros(x.value.shape), np.where(is_contested, UNJUDGED, 0), None)
        result.variance = result.variances() + contested
    if index.variance is not None and index.variance.any():
        may_be_written = _within_reach(places, index.variance, axis, length)
        result.variance = result.variances() + np.where(may_be_written, UNJUDGED, 0.0)
    return result


def _within_reach(places: Array, variance: Array, axis: int, length: int) -> Array:
    """Marks the places along the axis that an index in doubt may write to."""
    reach = np.rint(np.fmin(INDEX_DEVIATIONS * np.sqrt(variance), _BEYOND_ANY_AXIS)).astype(np.int64)
    changes = np.zeros((*places.shape[:axis], length + 1, *places.shape[axis + 1 :]), np.int64)
    at: list[Array] = list(np.indices(places.shape, sparse=True))
    for end, sign in ((places - reach, 1), (places + reach + 1, -1)):
        at[axis] = end.clip(0, length)
        np.add.at(changes, tuple(at), sign * (variance != 0))
    return changes.cumsum(axis).take(np.arange(length), axis) > 0


def _carried_by_scatter(node: Node) -> tuple[int, ...]:
    return () if node["combine"] in ("sum", "prod") else (0, 2)


_GATHER = Primitive("move", _gather_needs, _gather, streamed=lambda node: {0: [node["axis"]]}, carries=(0,))
_SCATTER = Primitive("fold", _scatter_needs, _scatter, carries=_carried_by_scatter)
register("index", elementwise(_index))
register("gather", _GATHER, SMOOTH)
register("scatter", _SCATTER, ACCUMULATIONS, ROUNDED, SMOOTH)
