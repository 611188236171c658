"""One pass over a dump and its golden, a block at a time, on as many threads as are idle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK, Box, Shape, extents, runs, squares
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.views import View
from goldenctl.verdict.results import Sample
from goldenctl.verdict.standards.criterion import Criterion, Totals
from goldenctl.verdict.standards.pair import OfPair, Pair

SAMPLES = 10
LOST = 0.5  # of its value. An element that errs by more has no correct bit. Zeroing or doubling it gives 1.
Result = TypeVar("Result")


@dataclass(frozen=True)
class Comparison:
    """A dump and its golden. `table` is the allowance, or for indices the ranks that each candidate may take."""

    actual: View
    golden: View
    table: View | None = None
    has_ranks: bool = False
    rank_axis: int | None = None

    @property
    def shape(self) -> Shape:
        return self.golden.shape

    @cached_property
    def _flat(self) -> "Comparison | None":
        views = [view.reshaped((view.size,)) for view in (self.actual, self.golden, self.table) if view]
        return None if self.has_ranks or None in views else Comparison(*views)  # type: ignore[arg-type]

    def blocks(self) -> tuple["Comparison", Sequence[Box]]:
        """Gives the comparison to scan and its boxes. It is flat if every layout allows that, which is quickest."""
        if self._flat:
            return self._flat, runs(self._flat.shape, 2 * BLOCK)
        if not (self.has_ranks and self.table):
            return self, squares(self.shape, 2 * BLOCK)
        fibers = runs(self.table.shape[:-2], max(BLOCK // self.table.shape[-2], 1))
        if (axis := self.rank_axis) is None:
            return self, fibers
        return self, [(*box[:axis], slice(0, self.shape[axis]), *box[axis:]) for box in fibers]

    def pair(self, box: Box) -> Pair:
        actual, golden, held = self.actual.read(box), self.golden.read(box), None

        def stored() -> Array:
            nonlocal held
            assert self.table
            if held is None:
                held = (self._misplaced(box, actual) if self.has_ranks else self.table.read(box)).ravel()
            return held

        return Pair(actual.ravel(), self.actual.dtype, golden.ravel(), self.golden.dtype, stored)

    def _misplaced(self, box: Box, indices: Array) -> Array:
        """Marks the indices that are out of range, repeated, or at a rank that their candidate cannot take."""
        assert self.table
        axis, candidates = self.rank_axis, self.table.shape[-2]
        fibers = tuple(side for each, side in enumerate(box) if each != axis)
        table = self.table.read((*fibers, slice(0, candidates), slice(0, 2)))
        chosen = indices[..., None] if axis is None else np.moveaxis(indices, axis, -1)
        is_outside = (chosen < 0) | (chosen.astype(np.uint64) >= candidates)
        chosen = np.where(is_outside, 0, chosen).astype(np.intp)
        first, last = (np.take_along_axis(table[..., end], chosen, -1) for end in (0, 1))
        rank = np.arange(chosen.shape[-1])
        wrong = is_outside | (rank < first) | (rank > last)
        distinct = np.where(wrong, -1 - rank, chosen)  # What is wrong already must not count as a repeat.
        order = np.argsort(distinct, kind="stable")
        repeats = np.diff(np.take_along_axis(distinct, order, -1), prepend=-1 - len(rank)) == 0
        np.put_along_axis(repeats, order, repeats.copy(), -1)
        wrong |= repeats
        return wrong[..., 0] if axis is None else np.moveaxis(wrong, -1, axis)

    def flat_places(self, box: Box, within: Array) -> Array:
        """Turns row-major indices within a box into those in the whole tensor."""
        if len(box) <= 1:
            return within + (box[0].start if box else 0)
        coordinates = np.unravel_index(within, extents(box))
        shifted = [each + side.start for each, side in zip(coordinates, box, strict=True)]
        return np.ravel_multi_index(shifted, self.shape)

    def each_block(self, crew: Crew, work: Callable[[Pair, Callable[[Array], Array]], Result]) -> list[Result]:
        """Calls `work` with each block's pair, and a function from indices in it to indices in the tensor."""
        walked, boxes = self.blocks()

        def on_block(box: Box) -> Result:
            with np.errstate(all="ignore"):
                return work(walked.pair(box), lambda within: walked.flat_places(box, within))

        return crew.map(on_block, boxes)

    def glance(self, criterion: Criterion, count: int) -> tuple[int, int]:
        """Counts the mismatches among the first `count` elements, and those of them that are of NaN or infinity."""
        walked, _ = self.blocks()
        usage, _, fatal, _ = _judged(criterion, walked.pair(runs(walked.shape, count)[0]), 0)
        return int(np.count_nonzero(usage > 1)), fatal

    def sample(self, place: int, criterion: Criterion) -> Sample:
        index = tuple(map(int, np.unravel_index(place, self.shape)))
        pair = self.pair(tuple(slice(each, each + 1) for each in index)).at(np.zeros(1, np.intp))
        numbers = (pair.actual, pair.golden, pair.error, criterion.allowed(pair))
        return Sample(index, *(np.ravel(each).tolist()[0] for each in numbers))


@dataclass
class Tally:
    """The counts and extremes of the errors in a block, or in the whole tensor."""

    is_identical: bool = True
    mismatches: int = 0
    fatal: int = 0  # NaN or infinity that does not match
    usage: float = 0
    worst: int = -1
    max_error: float = 0
    golden_at_max_error: float = 0
    total_error: float = 0
    counted: float = 0
    first: list[int] = field(default_factory=list)
    may_be_lost: float = 0  # the largest error among those above LOST, or NaN

    def totals(self, size: int) -> Totals:
        return Totals(size, self.max_error, self.golden_at_max_error, self.counted)

    def objection(self, criterion: Criterion, size: int) -> str | None:
        """Says why the tensor fails, or gives None if it passes."""
        verb = "differs" if self.mismatches == 1 else "differ"
        if self.mismatches > criterion.forgiven:
            return f"{self.mismatches:,} of {size:,} elements {verb}"
        if self.fatal:
            return f"{self.mismatches:,} of {size:,} elements {verb} ({criterion.forgiven:,} may, but not by NaN or infinity)"
        return criterion.objection(self.totals(size))


@lru_cache(64)
def _measuring(allowed: OfPair, measure: OfPair | None, actual_dtype: DType, golden_dtype: DType) -> Fused[..., Any]:
    """Gives a function from codes and words to each element's error, its usage, and its error if above LOST."""
    usage = Criterion("", "", allowed, measure).usage

    def of_codes(actual: Array, golden: Array, words: Array) -> tuple[Array, Array, Array]:
        pair = Pair(actual, actual_dtype, golden, golden_dtype, lambda: words)
        is_like = pair.float_error() <= pair.magnitude() * LOST
        return pair.error, usage(pair), np.where(is_like, 0, pair.float_error())

    return Fused(of_codes)


def tally_block(
    criterion: Criterion, pair: Pair, places: Callable[[Array], Array] = lambda within: within, of_all: int = 0
) -> Tally:
    """Judges one block `of_all` elements. Those with the golden's own bits count for nothing, and may be left out."""
    if (differing := pair.few_differing()) is None:
        return _tally(criterion, pair, places, of_all)
    if not differing.size:
        return Tally()
    return _tally(criterion, pair.at(differing, in_float64=False), lambda within: places(differing[within]), 0)


def _judged(criterion: Criterion, pair: Pair, expected: int) -> tuple[Array, float, int, Array]:
    """Gives what `Criterion.judge` does, and the errors that are above LOST."""
    measuring = _measuring(criterion.allowed, criterion.measure, pair.actual_dtype, pair.golden_dtype)
    words = pair.stored() if criterion.reads_table else None
    pair.error, usage, lost = measuring.expecting(expected, (pair.actual_codes, pair.golden_codes, words))
    return *criterion.judge(pair, usage), lost


def _tally(criterion: Criterion, pair: Pair, places: Callable[[Array], Array], expected: int) -> Tally:
    usage, most, fatal, lost = _judged(criterion, pair, expected)
    error = pair.error
    largest = int(error.argmax())
    golden = decode(pair.golden_codes[largest : largest + 1], pair.golden_dtype)
    tally = Tally(False, fatal=fatal, usage=most, golden_at_max_error=float(golden[0]))
    tally.max_error, tally.may_be_lost = error[largest : largest + 1].tolist()[0], float(lost.max())
    tally.total_error = float(np.einsum("i->", error) if error.dtype.kind == "f" else error.sum(dtype=float))
    tally.counted = criterion.counts(pair, usage) if criterion.counts else 0
    if most > 1:
        is_wrong = usage > 1
        tally.mismatches = int(np.count_nonzero(is_wrong))
        tally.first = places(np.flatnonzero(is_wrong)[:SAMPLES]).tolist()
        # Where nothing is allowed, all wrong elements are infinitely so; the largest error is the worst.
        tied = np.flatnonzero(usage == most)
        tally.worst = int(places(tied[[error[tied].argmax()]])[0])
    return tally


def merge(parts: list[Tally]) -> Tally:
    if len(parts) == 1:
        return parts[0]
    worst = max(parts, key=lambda part: (part.usage, _nan_largest(part.max_error)))
    furthest = max(parts, key=lambda part: _nan_largest(part.max_error))
    return Tally(
        all(part.is_identical for part in parts),
        sum(part.mismatches for part in parts),
        sum(part.fatal for part in parts),
        worst.usage,
        worst.worst,
        furthest.max_error,
        furthest.golden_at_max_error,
        sum(part.total_error for part in parts),
        sum(part.counted for part in parts),
        sorted(place for part in parts for place in part.first)[:SAMPLES],
        max((part.may_be_lost for part in parts), key=_nan_largest),
    )


def _nan_largest(error: float) -> tuple[bool, float]:
    return math.isnan(error), 0 if math.isnan(error) else error


def scan(comparison: Comparison, criterion: Criterion, crew: Crew) -> Tally:
    return merge(comparison.each_block(crew, partial(tally_block, criterion, of_all=comparison.golden.size)))
