"""Describes a set of wrong elements as rows, columns, a block, a stretch or tiles.

A description is worth stating only if it is shorter than the list of places that it replaces. Errors that
are scattered at random have no such description.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from goldenctl.diagnose.survey import Survey, evenly
from goldenctl.tensors.boxes import Box, Shape, ceil_div, extents
from goldenctl.tensors.dtypes import Array

Runs = list[slice]
_TILE_SIDES = (8, 16, 32, 64, 128, 256, 512)
_MOST_BOXES = 64
_MOST_PRODUCTS = 3**5  # An axis is whole, one stretch or its runs, so this covers five axes.


@dataclass(frozen=True)
class Region:
    """A part of a tensor that holds every wrong element."""

    text: str
    size: int
    cost: float  # of describing it, in nats
    boxes: list[Box]  # all of it, or a sample; boxes of the tensor seen as `shape`
    shape: Shape
    tail: str = ""  # what it is the tail of, if it is one
    gain: float = 0  # the nats that it saves over a list of the wrong places

    @property
    def is_plural(self) -> bool:
        return " and " in self.text or not self.text.startswith(("row ", "column ", "index ", "element ", "tile "))


def _runs(is_set: Array, step: int, length: int) -> Runs:
    edges = np.flatnonzero(np.diff(is_set.astype(np.int8), prepend=0, append=0)) * step
    return [slice(int(start), min(int(stop), length)) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _span(run: slice) -> str:
    return str(run.start) if run.stop - run.start == 1 else f"{run.start}..{run.stop - 1}"


def _pitch(runs: Runs) -> int | None:
    """Gives the distance between runs, if they are many, equal and evenly spaced."""
    pitches = {after.start - before.start for before, after in itertools.pairwise(runs)}
    is_even = len(runs) > 3 and len(pitches) == 1 and len(set(extents(tuple(runs[:-1])))) == 1
    return pitches.pop() if is_even else None


def _listed(items: list[str], total: int) -> str:
    return ", ".join(items[:4]) + (f" and {total - 4:,} more" if total > 4 else "")


def _axis_text(axis: int, rank: int, runs: Runs) -> str:
    noun = "element" if rank == 1 else {1: "column", 2: "row"}.get(rank - axis, "index")
    is_one = sum(extents(tuple(runs))) == 1
    places = _listed([_span(run) for run in runs[:4]], len(runs))
    if pitch := _pitch(runs):
        places = f"{_span(runs[0])}, {_span(runs[1])}, ... {_span(runs[-1])} (every {pitch})"
    if not is_one:
        noun = "indices" if noun == "index" else noun + "s"
    return f"{noun} {places}" + (f" of axis {axis}" if rank - axis > 2 else "")


def _is_last_partial_tile(run: slice, size: int) -> bool:
    """Says whether a run is what some usual tile leaves over."""
    return run.stop == size and any(0 < run.start == size - size % side for side in (*_TILE_SIDES, 1024, 2048, 4096))


def _product(shape: Shape, chosen: dict[int, Runs]) -> Region:
    """Makes the region of the elements whose index on each chosen axis lies in that axis's runs."""
    rank = len(shape)
    sides = [chosen.get(axis, [slice(0, size)]) for axis, size in enumerate(shape)]
    size = math.prod(sum(extents(tuple(runs))) for runs in sides)
    cost = sum((2 if _pitch(runs) else len(runs)) * (2 * math.log(shape[axis]) + 1) for axis, runs in chosen.items())
    some = itertools.product(*(evenly(np.array(runs), _MOST_BOXES) for runs in sides))
    text = ", ".join(_axis_text(axis, rank, runs) for axis, runs in chosen.items())
    tail = ""
    if len(chosen) == 1:
        ((axis, runs),) = chosen.items()
        name = "the length" if rank == 1 else {1: "N", 2: "M"}.get(rank - axis, f"axis {axis}")
        tail = f"{name} = {shape[axis]}" if len(runs) == 1 and _is_last_partial_tile(runs[0], shape[axis]) else ""
    return Region(text, size, cost, list(itertools.islice(some, 4 * _MOST_BOXES)), shape, tail)


def _cross(survey: Survey) -> Iterator[Region]:
    """Yields the region of some whole rows together with some whole columns, as when both tails are skipped."""
    parts = []
    for axis in range(len(survey.shape))[-2:]:
        counts = survey.along[axis]
        if heavy := _runs(counts > (counts.max() + counts.min()) / 2, survey.bins[axis], survey.shape[axis]):
            parts.append(_product(survey.shape, {axis: heavy}))
    if len(parts) == 2:
        rows, columns = parts
        size = rows.size + columns.size - rows.size * columns.size // survey.size
        examples = np.unravel_index(survey.examples, survey.shape)
        is_inside = [
            (box[axis].start <= examples[axis]) & (examples[axis] < box[axis].stop)
            for axis, part in zip((-2, -1), parts, strict=True)
            for box in part.boxes
        ]
        if np.any(is_inside, axis=0).all():
            tail = f"{rows.tail} and of {columns.tail}" if rows.tail and columns.tail else ""
            text = f"{rows.text} and {columns.text}"
            yield Region(text, size, rows.cost + columns.cost, rows.boxes + columns.boxes, survey.shape, tail)


def _tiles(survey: Survey) -> Iterator[Region]:
    matrix = (survey.rows, survey.columns)
    for height in (side for side in _TILE_SIDES if survey.cell[0] <= side < survey.rows):
        bands = np.add.reduceat(survey.cells, np.arange(0, survey.cells.shape[0], height // survey.cell[0]), 0)
        for width in (side for side in _TILE_SIDES if survey.cell[1] <= side < survey.columns):
            touched = np.argwhere(np.add.reduceat(bands, np.arange(0, bands.shape[1], width // survey.cell[1]), 1))
            starts = touched * (height, width)
            stops = np.minimum(starts + np.array([height, width]), matrix)
            some = (evenly(each, _MOST_BOXES).tolist() for each in (starts, stops))
            boxes = [tuple(map(slice, start, stop)) for start, stop in zip(*some, strict=True)]
            places = _listed([f"[{_span(rows)}, {_span(columns)}]" for rows, columns in boxes[:4]], len(touched))
            cost = 4 + len(touched) * (1 + math.log(ceil_div(matrix[0], height) * ceil_div(matrix[1], width)))
            text = f"tiles {places}" if len(touched) > 1 else f"tile {places}"
            yield Region(text, int((stops - starts).prod(axis=1).sum()), cost, boxes, matrix)


def _products(survey: Survey) -> Iterator[Region]:
    choices = []
    for counts, step, size in zip(survey.along, survey.bins, survey.shape, strict=True):
        runs = _runs(counts > 0, step, size)
        hull = [slice(runs[0].start, runs[-1].stop)]
        choices.append([None, *(each for each in (hull, runs) if each != [slice(0, size)])])
    for combination in itertools.islice(itertools.product(*choices), 1, _MOST_PRODUCTS):  # The first is everything.
        yield _product(survey.shape, {axis: runs for axis, runs in enumerate(combination) if runs})


def _comb(survey: Survey) -> Iterator[Region]:
    """Yields the region of flat places at even steps."""
    pitch = int(np.gcd.reduce(np.diff(survey.examples)))
    if pitch > 1 and survey.size % pitch == 0 and survey.count > 3:
        start = survey.first % pitch
        comb = _product((survey.size // pitch, pitch), {1: [slice(start, start + 1)]})
        text = f"flat elements {start}, {start + pitch}, ... (every {pitch})"
        yield replace(comb, text=text, cost=comb.cost + 20, tail="")


def _candidates(survey: Survey) -> Iterator[Region]:
    yield from _products(survey)
    yield from _comb(survey)
    stretch = _product((survey.size,), {0: [slice(survey.first, survey.last + 1)]})
    if len(survey.shape) > 1:
        yield replace(stretch, text=f"flat {stretch.text}", cost=stretch.cost + 1)
        yield from _cross(survey)
        yield from _tiles(survey)
    else:
        yield stretch


def information(count: int, size: int) -> float:
    """Gives the nats that it takes to say which `count` of `size` places are wrong."""
    return math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)


def regions(survey: Survey) -> list[Region]:
    """Gives the regions that hold every wrong element, best first. Those with a positive gain are no accident."""
    whole = information(survey.count, survey.size)
    found = [
        replace(each, gain=whole - information(survey.count, each.size) - each.cost)
        for each in _candidates(survey)
        if survey.count <= each.size < survey.size
    ]
    return sorted(found, key=lambda region: -region.gain)
