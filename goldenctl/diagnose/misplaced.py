"""Finds dumps that hold right values in wrong places, by looking for short runs of the one tensor in the other."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, Reference
from goldenctl.diagnose.survey import evenly
from goldenctl.model.rules.primitive import with_axis
from goldenctl.tensors.boxes import BLOCK, ceil_div, strides, whole
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View

_TRACED = 12  # wrong elements whose right places are sought
_DECOYS = 16  # runs that the golden should not have


def _flat(failure: Mismatches) -> tuple[View, Reference] | None:
    shape = (failure.survey.size,)
    actual, reference = failure.actual.reshaped(shape), failure.reference.reshaped(shape)
    return (actual, reference) if actual and reference else None


def _offsets(failure: Mismatches, actual: View, reference: Reference) -> Iterator[int]:
    """Yields how far the golden's values may have moved, judging by a few short runs of them."""
    size, columns = actual.size, failure.survey.columns
    length = max(min(8, columns // 2), 2)
    for middle in (size // 2 // columns * columns + columns // 4, size // 2, size // 4, size * 3 // 4):
        start = max(min(middle, size - length), 0)
        golden, room = failure.expected(reference, (slice(start, min(start + length, size)),))
        near = slice(max(start - 8 * BLOCK, 0), min(start + 8 * BLOCK, size))
        found = locate(golden, room, failure.read(actual, (near,))) + near.start - start
        yield from sorted(found[found != 0][: 1 << 16].tolist(), key=abs)[:4]


def _is_shifted(failure: Mismatches, actual: View, reference: Reference, axis: int, by: int) -> bool:
    size = actual.shape[axis]
    if not 0 < 2 * abs(by) < size:
        return False
    late, early = (with_axis(whole(actual.shape), axis, slice(max(at, 0), size + min(at, 0))) for at in (by, -by))
    moved = actual.window(late)
    is_right_there = moved.size > 2 and failure.fits(moved, reference.window(early))
    # In a golden that repeats itself, the part compared must also be wrong where it lies.
    return is_right_there and not failure.fits(moved, reference.window(late))


def shifted(failure: Mismatches) -> str | None:
    flat, shape = _flat(failure), failure.actual.shape
    if flat is None or not failure.is_telling:
        return None
    for by in dict.fromkeys(_offsets(failure, *flat)):
        direction = "later" if by > 0 else "earlier"
        if _is_shifted(failure, *flat, 0, by):
            rows = abs(by) // shape[-1] if len(shape) > 1 and by % shape[-1] == 0 else 0
            amount = f"{abs(by):,} element{'s' * (abs(by) > 1)}" + (f" ({rows} row{'s' * (rows > 1)})" if rows else "")
            return f"right, but {amount} {direction} than it should be: check the output's address and offsets"
        for axis, stride in list(enumerate(strides(shape)))[1:]:
            if by % stride == 0 and _is_shifted(failure, failure.actual, failure.reference, axis, by // stride):
                return f"right, but {abs(by) // stride:,} {direction} along axis {axis}: check the offset on that axis"
    return None


@dataclass
class _Needle:
    """A short run of the dump that holds a wrong element, and where the golden has the same run."""

    start: int
    step: int
    values: Array
    homes: list[int] = field(default_factory=list)


def _needles(failure: Mismatches, actual: View, place: int, length: int) -> Iterator[_Needle]:
    """Yields runs along the row and down the column that start or end at a place, so that one lies within its tile."""
    survey = failure.survey
    row, column = divmod(place, survey.columns)
    matrix = actual.reshaped((survey.rows, survey.columns))
    assert matrix
    for axis, (at, size, step) in enumerate(((row, survey.rows, survey.columns), (column, survey.columns, 1))):
        count = min(length, size)
        starts = (at // count * count, at, at - count + 1)
        for start in dict.fromkeys(min(max(each, 0), size - count) for each in starts) if count >= 2 else ():
            box = [slice(row, row + 1), slice(column, column + 1)]
            box[axis] = slice(start, start + count)
            values = failure.read(matrix, tuple(box)).ravel()
            if len(np.unique(values)) > 1:
                yield _Needle(place + (start - at) * step, step, values)


def _search(failure: Mismatches, reference: Reference, needles: list[_Needle]) -> None:
    """Notes in each needle where the golden has its values."""
    size = reference.golden.size
    reach = max((needle.values.size - 1) * needle.step for needle in needles)
    stride = max(BLOCK, min(2 * reach, 8 * BLOCK))

    def within(block: int) -> None:
        first = block * stride
        golden, room = failure.expected(reference, (slice(first, min(first + stride + reach, size)),))
        with np.errstate(all="ignore"):
            for needle in needles:
                stop = stride + (needle.values.size - 1) * needle.step
                found = locate(needle.values, room[:stop], golden[:stop], needle.step)
                needle.homes += (found[:4] + first).tolist()

    failure.crew.map(within, range(ceil_div(size, stride)))


def _trace(
    failure: Mismatches, flat: tuple[View, Reference], places: list[int], length: int, steps: set[int]
) -> list[list[_Needle]]:
    """Gives for each place its runs that the golden has somewhere, or none if runs this short match by chance."""
    tried = [[each for each in _needles(failure, flat[0], place, length) if each.step in steps] for place in places]
    needles = [needle for own in tried for needle in own]
    rotated = (_Needle(0, each.step, np.roll(each.values, 1)) for each in needles[:_DECOYS])
    decoys = [each for each in rotated if each.values.size > 2]
    if needles:
        _search(failure, flat[1], needles + decoys)
    is_chance = any(decoy.homes for decoy in decoys)
    return [[each for each in own if each.homes and not is_chance] for own in tried]


def _moves(failure: Mismatches, flat: tuple[View, Reference], length: int) -> list[tuple[int, int]] | None:
    """Gives several wrong elements, each with the place where it belongs, or None unless every one has such a place."""
    examples, columns = failure.survey.examples, failure.survey.columns
    places = np.unique(evenly(examples, _TRACED)).tolist()
    # The first alone refutes most guesses, and shows whether to look along rows or down columns.
    found = _trace(failure, flat, places[:1], length, {1, columns} if columns * length <= 16 * BLOCK else {1})
    found += _trace(failure, flat, places[1:], length, {each.step for each in found[0]})
    if not all(found):
        return None
    moves = []
    for place, own in zip(places, found, strict=True):
        best = max(own, key=lambda each: (each.step == 1, each.values.size))
        moves.append((place, place + min((home - best.start for home in best.homes), key=lambda by: by % columns != 0)))
    return moves


def permuted(failure: Mismatches) -> str | None:
    flat, survey = _flat(failure), failure.survey
    if flat is None or survey.count < 4:
        return None
    # Each length costs a pass over the golden. Long runs suit few distinct values, and short ones small tiles.
    lengths = (8, 32, 4) if survey.size < 8 * BLOCK else (8,) if failure.subject.dtype.is_float else (32,)
    moves = next(filter(None, (_moves(failure, flat, length) for length in lengths)), None)
    if not moves:
        return None
    pairs = [(divmod(place, survey.columns), divmod(home, survey.columns)) for place, home in moves]
    where = f"; the errors are {failure.where()}" if failure.region else ""
    for axis, noun in enumerate(("row", "column")):
        if survey.rows > 1 and all(here[1 - axis] == home[1 - axis] for here, home in pairs):
            is_whole = not failure.region or ("column", "row")[axis] not in failure.region.text
            examples = list(dict.fromkeys(f"{noun} {here[axis]} holds {noun} {home[axis]}" for here, home in pairs))
            if is_whole and not (failure.region and failure.region.text.startswith("tile")):
                return f"right {noun}s are in wrong places ({', '.join(examples[:3])}){where}: check the {noun} index"
    here, home = (list(map(int, np.unravel_index(each, survey.shape))) for each in moves[0])
    return f"right tiles are in wrong places (the one at {here} belongs at {home}){where}: check the tile index"


def locate(needle: Array, room: Array, haystack: Array, step: int = 1) -> Array:
    """Gives the flat places in `haystack` where `needle` starts, with its elements `step` apart.

    `room` allows for rounding noise. It belongs to the needle if it has that shape, and otherwise to the haystack.
    """
    is_needles = room.shape == needle.shape
    starts = max(haystack.size - (needle.size - 1) * step, 0)
    found = np.flatnonzero(np.abs(haystack[:starts] - needle[0]) <= (room[0] if is_needles else room[:starts]))
    for place in range(1, needle.size):
        at = found + place * step
        found = found[np.abs(haystack[at] - needle[place]) <= (room[place] if is_needles else room[at])]
    return found
