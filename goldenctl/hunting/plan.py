"""Chooses the trials of a hunt, and their order."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldenctl.hunting.layouts import BROADCAST, OVER, REUSED, VIEW_LAYOUTS, suits
from goldenctl.hunting.variants import V, Variant
from goldenctl.inputs.sources import MIXED, ORDINARY, REGIME_NAMES

DEFAULT_TRIALS = 50  # and twice as many with other shapes
DEFAULT_MEGABYTES = 160  # An input and a result in float32 then have over 2²⁴ elements each.
_LEAST_LIMIT = 1 << 19  # elements that a trial may always have, however small the case itself is
_PASSES_PER_ELEMENT, _PASSES_PER_BYTE = 64, 2  # the work of an ordinary trial, and of the large one
_LONGEST_LOOP = 33
_FOR_LATER_INPUTS, _MOST_IN_LATER_INPUTS = ("large", "zeros", "tiny", "offset", "nans"), 24
_FOR_SINGLE_INPUTS, _MOST_FOR_SINGLE_INPUTS = ("pitched", "transposed", "strided", "offset", BROADCAST), 12
_EARLY_SHAPES = 48  # that come before the regimes of later inputs
_BESIDE = (3, 5, 17, 7, 9, 33, 1, 16)  # for the sizes that a trial is not about


@dataclass(frozen=True)
class Settings:
    """Holds the options of a hunt."""

    trials: int = DEFAULT_TRIALS
    seed: int | None = None  # the case's own by default
    shapes: bool = False
    timeout: float | None = None
    megabytes: float = DEFAULT_MEGABYTES  # for the tensors of the large trial
    has_memory: bool = False  # whether we place the kernel's tensors, as we do for a Python function
    views: bool = True


def _largest_size(variant: Variant, slot: Any) -> float:
    """Gives the limit of one size, which is small only if the formula loops over it in Python."""
    own = variant.sizes()[slot]
    larger = variant.with_size(slot, 2 * own + 2)
    is_looped = larger and larger.cost().steps > variant.cost().steps + own
    return max(2 * own, _LONGEST_LOOP) if is_looped else math.inf


def _telling_sizes(own: int, per_block: int) -> list[int]:
    """Gives sizes to try, best first: around 1, a tile of 16, 32 bytes, a thread block's limits, and the case's own."""
    first = [17, 8193, 1, own + 1, 48, 1025, per_block + 1, 768, 33, own - 1, 15, 1152, 2, 257, 96, per_block - 1]
    powers = [2**power + step for power in (6, 7, 11, 12, 5, 9, 8, 10, 4) for step in (1, -1, 0)]
    return [size for size in dict.fromkeys([*first, *powers, 2 * own, 3]) if 0 < size != own]


def _other_shapes(variant: V, largest: dict[Any, float]) -> Iterator[V]:
    """Yields variants that each change one size. The others stay, or shrink if the trial would be too large."""
    sizes = variant.sizes()
    limit = max(2 * variant.size, _LEAST_LIMIT)
    most_work = max(2 * variant.cost().work, _PASSES_PER_ELEMENT * _LEAST_LIMIT)
    per_block = 256 // next((spec.dtype.bits for spec in variant.inputs.values()), 32)
    lists = [
        [(slot, size) for size in _telling_sizes(own, per_block) if size <= largest[slot]]
        for slot, own in sizes.items()
    ]
    for turn, (slot, size) in enumerate(filter(None, itertools.chain(*itertools.zip_longest(*lists)))):
        smaller = variant
        for place, other in enumerate(each for each in sizes if each != slot):
            smaller = smaller.with_size(other, min(_BESIDE[(turn + place) % len(_BESIDE)], sizes[other])) or smaller
        nearest = (start.with_size(slot, each) for start in (variant, smaller) for each in (size, size + 1))
        fitting = (each for each in nearest if each and each.size <= limit and each.cost().work <= most_work)
        if found := next(fitting, None):
            yield found


def _extents(variant: Variant) -> list[int]:
    return [size for spec in variant.inputs.values() for size in spec.shape]


def _large(variant: V, slots: list[Any], megabytes: float) -> Iterator[V]:
    """Yields one variant, whose leading size is as large as the memory allows. Its cost is extrapolated."""
    doubled = {slot: each for slot in slots if (each := variant.with_size(slot, 2 * variant.sizes()[slot]))}
    for slot in sorted(doubled, key=lambda slot: _extents(doubled[slot]), reverse=True):
        own, times = variant.sizes()[slot], (1, 2, 4)
        costs = [each.cost() for factor in times if (each := variant.with_size(slot, factor * own))]
        needs = np.array([[cost.nbytes, cost.work / _PASSES_PER_BYTE] for cost in costs])
        if len(costs) < len(times) or not np.isfinite(needs).all():
            continue
        factors = np.unique(np.geomspace(1, 2**34, 2000).astype(np.int64))
        square, linear, fixed = np.polyfit(times, needs, 2).round(3).clip(0)[:, :, None]
        fitting = factors[((square * factors + linear) * factors + fixed <= megabytes * 1e6).all(0)]
        if len(fitting) > 1:
            size = int(fitting[-1]) * own
            is_odd_taken = (odd := variant.with_size(slot, 2 * own + 1)) and odd.cost().work < math.inf
            if found := variant.with_size(slot, size - own + 1 if is_odd_taken else size):
                yield replace(found, regime=ORDINARY, is_large=True)
                return


def _placed(variant: V, layout: str, names: list[str]) -> Iterator[V]:
    """Yields the variant with that layout for those of the named inputs that can have it, if there are any."""
    inputs = variant.inputs
    if layout == BROADCAST:  # It repeats values, which only random data can bear.
        names = [name for name in names if name in variant.random_inputs() and name not in variant.written]
        names = [name for name in names if inputs[name].dtype.is_float]
    if placement := {name: layout for name in names if suits(layout, inputs[name].shape)}:
        yield replace(variant, regime=ORDINARY, placement=placement)


def _placements(variant: V, views: bool) -> Iterator[V]:
    """Yields each layout for all inputs at once, and then for one at a time, as a kernel may check only some."""
    names = list(variant.inputs)
    yield from _placed(variant, REUSED, names)
    for out, name in variant.aliases():
        yield replace(variant, regime=ORDINARY, placement={out: OVER + name})
    for layout in VIEW_LAYOUTS if views else ():
        yield from _placed(variant, layout, names)
    pairs = itertools.product(_FOR_SINGLE_INPUTS, names if views and len(names) > 1 else ())
    single = (each for layout, name in pairs for each in _placed(variant, layout, [name]))
    yield from itertools.islice(single, _MOST_FOR_SINGLE_INPUTS)


def _in_later_inputs(variant: V) -> Iterator[V]:
    names = [name for name, spec in variant.inputs.items() if spec.dtype.is_float]
    for regime, name in itertools.islice(itertools.product(_FOR_LATER_INPUTS, names[1:]), _MOST_IN_LATER_INPUTS):
        yield replace(variant, regime=regime, regime_input=name)


def _variants(first: V, settings: Settings) -> Iterator[V]:
    yield first
    mixed = replace(first, regime=MIXED, placement={})
    regimes = [replace(mixed, regime=regime) for regime in REGIME_NAMES]
    yield from (each for each in regimes if each.regime != first.regime)
    if settings.has_memory:
        yield from _placements(mixed, settings.views)
    largest = {slot: _largest_size(mixed, slot) for slot in mixed.sizes()}
    shapes = _other_shapes(mixed, largest) if largest else iter(())
    yield from itertools.islice(shapes, _EARLY_SHAPES)
    yield from _large(mixed, [slot for slot, size in largest.items() if size == math.inf], settings.megabytes)
    yield from _in_later_inputs(mixed)
    yield from shapes
    yield from itertools.cycle(regimes)


def trials(first: V, settings: Settings) -> Iterator[V]:
    """Yields every regime, then layouts, other sizes and the later inputs, and then regimes without end."""
    seed = first.seed if settings.seed is None else settings.seed
    for turn, variant in enumerate(_variants(first, settings)):
        yield replace(variant, seed=seed + turn)
