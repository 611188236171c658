"""Varies a case's seed, regime and sizes. Each variant is made from a table, so that its TOML reproduces it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.catalog.sweeps import merged
from goldenctl.cases.generate.recording import record
from goldenctl.engine.plan import passes_to_make
from goldenctl.errors import GoldenctlError
from goldenctl.graph.node import ancestors
from goldenctl.inputs.sources import MIXED, REGIME_NAMES
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import is_size
from goldenctl.tensors.boxes import Box, extents
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array
from goldenctl.verdict.vacuous import Zeros

_LEAST_LIMIT = 1 << 19  # elements that a trial may always have, however small the case itself is
_PASSES_PER_ELEMENT = 64
_LONGEST_LOOP = 33
_FOR_LATER_INPUTS, _MOST_IN_LATER_INPUTS = ("large", "zeros", "tiny"), 18
_BESIDE = (3, 5, 17, 2, 9, 33, 1, 16)  # for the sizes that a trial is not about


def varied(case: Case, **keys: Any) -> Case:
    """Gives the case with other keys. It loses its own standard, since only the derived verdict follows the inputs."""
    table = {key: value for key, value in merged(case.table, keys).items() if key not in ("check", "sweep")}
    return resolve(case.name, table, lambda _: case.op, case.folder, case.seed)


@dataclass(frozen=True)
class Slot:
    """Locates one size in a case's table: by a key, perhaps of an input, and perhaps by a place in its list."""

    key: str
    place: tuple[int, ...] = ()
    tensor: str | None = None


def _sizes_in(value: Any, place: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], int]]:
    if isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _sizes_in(each, (*place, index))
    elif isinstance(value, int):
        yield place, value


def sizes_of(case: Case) -> dict[Slot, int]:
    """Gives the sizes in a case's table. Later axes come first, since kernels tile and vectorise those."""
    keys = (key for key, parameter in case.op.parameters.items() if is_size(parameter.kind) and key in case.table)
    sizes = {Slot(key, place): size for key in keys for place, size in _sizes_in(case.table[key])}
    for name, own in case.table.get("inputs", {}).items():
        sizes |= {Slot("shape", place, name): size for place, size in _sizes_in(own.get("shape"))}
    return dict(sorted(sizes.items(), key=lambda each: each[0].place, reverse=True))


def _replaced(value: Any, place: tuple[int, ...], size: int) -> Any:
    if not place:
        return size
    return [_replaced(each, place[1:], size) if index == place[0] else each for index, each in enumerate(value)]


def resized(case: Case, sizes: Mapping[Slot, int]) -> Case | None:
    """Gives the case with other sizes, or None if the operator does not take them."""
    keys: dict[str, Any] = {"inputs": {name: dict(own) for name, own in case.table.get("inputs", {}).items()}}
    for slot, size in sizes.items():
        table = keys["inputs"][slot.tensor] if slot.tensor else keys
        table[slot.key] = _replaced(table.get(slot.key, case.table.get(slot.key)), slot.place, size)
    # The device's buffer for another size is not known.
    keys["outputs"] = {
        name: {k: v for k, v in own.items() if k != "padded_shape"}
        for name, own in case.table.get("outputs", {}).items()
    }
    bare = {key: value for key, value in case.table.items() if key not in ("inputs", "outputs")}
    with suppress(GoldenctlError):
        return resolve(case.name, {**bare, **keys}, lambda _: case.op, case.folder, case.seed)
    return None


def with_size(case: Case, slot: Slot, size: int) -> Case | None:
    """Changes one size, or failing that all that equal it, as a length and that of its table may have to."""
    sizes = sizes_of(case)
    together = {each: size for each, own in sizes.items() if own == sizes[slot]}
    return resized(case, {slot: size}) or resized(case, together)


def _has_longer_axis(case: Case, other: Case) -> bool:
    shapes = ((a.spec.shape, b.spec.shape) for a, b in zip(case.inputs.values(), other.inputs.values(), strict=False))
    return any(one > two for ones, twos in shapes for one, two in zip(ones, twos, strict=False))


def shows_in_inputs(case: Case, slot: Slot) -> bool:
    """Says whether a size shows in an input's shape. A kernel would have to be told others, like the k of a top-k."""
    own = sizes_of(case)[slot]
    for size in (size for size in (own + 1, own - 1, 2 * own, own // 2) if size > 0):
        if other := with_size(case, slot, size):
            return _has_longer_axis(other, case) if size > own else _has_longer_axis(case, other)
    return False


class _Ones(Zeros):
    """Stands in for an input with ones, which are valid as any length, index or divisor."""

    def read(self, box: Box) -> Array:
        return encode(np.ones(extents(box)), self.dtype)


def _work(case: Case, crew: Crew) -> tuple[float, int]:
    """Estimates a case's passes over one element, and counts its steps, as far as it can without the inputs."""
    with suppress(GoldenctlError):
        views = {name: _Ones(each.spec.dtype, each.spec.shape) for name, each in case.inputs.items()}
        results = record(case, views, crew).results.values() if case.op.derived else ()
        return sum(map(passes_to_make, results)), len(ancestors(results))
    return 0, 0


def _largest_size(case: Case, slot: Slot, crew: Crew) -> float:
    """Gives the limit of one size, which is small only if the formula loops over it in Python."""
    own = sizes_of(case)[slot]
    larger = with_size(case, slot, 2 * own + 2)
    is_looped = larger and _work(larger, crew)[1] > _work(case, crew)[1] + own
    return max(2 * own, _LONGEST_LOOP) if is_looped else math.inf


def _telling_sizes(own: int, per_block: int) -> list[int]:
    """Gives sizes to try, best first: around 1, a tile of 16, 32 bytes, a thread block's limits, and the case's own."""
    first = [17, 8193, 1, own + 1, 48, 1025, per_block + 1, 768, 33, own - 1, 15, 1152, 2, 257, 96, per_block - 1]
    powers = [2**power + step for power in (6, 7, 11, 12, 5, 9, 8, 10, 4) for step in (1, -1, 0)]
    return [size for size in dict.fromkeys([*first, *powers, 2 * own, 3]) if 0 < size != own]


def other_shapes(case: Case, crew: Crew) -> Iterator[Case]:
    """Yields variants that each change one size. The others stay, or shrink if the trial would be too large."""
    largest = {slot: _largest_size(case, slot, crew) for slot in sizes_of(case) if shows_in_inputs(case, slot)}
    sizes = {slot: size for slot, size in sizes_of(case).items() if slot in largest}
    limit = max(2 * case.size, _LEAST_LIMIT)
    most_work = max(2 * _work(case, crew)[0], _PASSES_PER_ELEMENT * _LEAST_LIMIT)
    lists = [
        [(slot, size) for size in _telling_sizes(own, 256 // case.dtype.bits) if size <= largest[slot]]
        for slot, own in sizes.items()
    ]
    for turn, (slot, size) in enumerate(filter(None, itertools.chain(*itertools.zip_longest(*lists)))):
        smaller = case
        for place, other in enumerate(each for each in sizes if each != slot):
            smaller = with_size(smaller, other, min(_BESIDE[(turn + place) % len(_BESIDE)], sizes[other])) or smaller
        nearest = (with_size(start, slot, each) for start in (case, smaller) for each in (size, size + 1))
        fitting = (each for each in nearest if each and each.size <= limit and _work(each, crew)[0] <= most_work)
        if found := next(fitting, None):
            yield found


def _in_later_inputs(case: Case) -> Iterator[Case]:
    names = [name for name, each in case.inputs.items() if each.spec.dtype.is_float and name in case.signature.inputs]
    for regime, name in itertools.islice(itertools.product(_FOR_LATER_INPUTS, names[1:]), _MOST_IN_LATER_INPUTS):
        yield varied(case, regime=regime, regime_input=name)


def trials(case: Case, seed: int, with_shapes: bool, crew: Crew) -> Iterator[Case]:
    """Yields every regime at the case's own sizes, then other sizes, the later inputs, and then regimes without end."""
    regimes = (varied(case, regime=regime) for regime in itertools.cycle(REGIME_NAMES))
    shapes = (varied(each, regime=MIXED) for each in other_shapes(case, crew)) if with_shapes else ()
    variants = itertools.chain(itertools.islice(regimes, len(REGIME_NAMES)), shapes, _in_later_inputs(case), regimes)
    for turn, variant in enumerate(variants):
        yield replace(variant, seed=seed + turn)
