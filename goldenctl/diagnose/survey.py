"""Scans a dump that has failed once more, to find where the wrong elements lie and how far off they are."""

import math
import threading
from collections.abc import Callable

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Shape, ceil_div
from goldenctl.tensors.codec import bit_patterns
from goldenctl.tensors.dtypes import Array
from goldenctl.verdict.results import ErrorMap
from goldenctl.verdict.scan import Comparison
from goldenctl.verdict.standards.criterion import Criterion, Knob, Totals
from goldenctl.verdict.standards.pair import Pair

_MOST_BINS = 1 << 18
_MAP_ROWS, _MAP_COLUMNS = 32, 64
_PER_BLOCK = 64  # wrong elements that are kept from each block
_LEVELS = 1 << 15  # Sizes are counted by the top 16 bits of their float32.
_INFINITE_LEVEL = 0x7F80  # those bits of infinity
_HISTOGRAM_EDGES = (0, 0.25, 0.5, 1, 2, 4, 16, 256, 65536)


def _power_of_two_from(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def _count_into(counts: Array, bins: Array) -> None:
    low = int(bins.min())
    found = np.bincount(bins - low)
    counts[low : low + found.size] += found


def evenly(items: Array, most: int) -> Array:
    """Picks at most `most` items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).astype(np.intp)]


def _levels(sizes: Array) -> Array:
    """Counts the sizes at each level, rounding up. NaN and negative sizes count as 0."""
    bits = np.fmax(sizes.astype(np.float32), np.float32(0)).view(np.uint32) & np.uint32(0x7FFFFFFF)
    return np.bincount((bits + np.uint32(0xFFFF)) >> np.uint32(16), minlength=_LEVELS)


def _level_sizes() -> Array:
    return (np.arange(_INFINITE_LEVEL + 1, dtype=np.uint32) << np.uint32(16)).view(np.float32).astype(float)


class Survey:
    """The counts, places and sizes of one dump's wrong elements."""

    def __init__(self, comparison: Comparison, criterion: Criterion, crew: Crew) -> None:
        self.shape: Shape = comparison.shape or (1,)
        self.size, self.columns = math.prod(self.shape), self.shape[-1]
        self.rows = self.size // self.columns
        self.count, self.first, self.last = 0, self.size, -1
        # Wrong elements at each index of each axis; long axes are counted in bins.
        self.bins = [_power_of_two_from(size / _MOST_BINS) for size in self.shape]
        lengths = map(ceil_div, self.shape, self.bins)
        self.along = [np.zeros(length, np.int64) for length in lengths]
        # And in each cell of the tensor seen as a matrix.
        area = _power_of_two_from(self.size / _MOST_BINS)
        height = min(_power_of_two_from(max(area**0.5, area / self.columns)), _power_of_two_from(self.rows))
        self.cell = height, max(area // height, 1)
        self.cells = np.zeros((ceil_div(self.rows, height), ceil_div(self.columns, self.cell[1])), np.int64)
        self.peaks = np.zeros(self.cells.shape)
        self.codes: set[int] = set()  # of wrong elements, but never more than two from a block
        self.nonfinite = self.nans = 0  # where the golden is finite
        self._finite: list[Array] = []
        self._usage = np.zeros(_LEVELS, np.int64)
        self._needs = [np.zeros(_LEVELS, np.int64) for _ in criterion.knobs]
        self._criterion, self._lock = criterion, threading.Lock()
        kept = comparison.each_block(crew, self._add)
        self.examples = np.sort(np.concatenate(kept))  # flat places of some wrong elements, from all over
        self.finite_examples = np.sort(np.concatenate(self._finite))  # of those that are finite in the dump

    def _add(self, pair: Pair, places: Callable[[Array], Array]) -> Array:
        """Counts one block of the comparison, and gives some of its wrong places."""
        usage, _, fatal = self._criterion.judge(pair, self._criterion.usage(pair))
        used = _levels(usage)
        needs = [
            used if knob.need == self._criterion.usage else _levels(knob.need(pair)) for knob in self._criterion.knobs
        ]
        within = np.flatnonzero(usage > 1)
        wrong = places(within)
        coordinates = np.unravel_index(wrong, self.shape) if len(self.shape) > 1 else (wrong,)
        cells = (wrong // self.columns // self.cell[0]) * self.cells.shape[1] + coordinates[-1] // self.cell[1]
        codes = bit_patterns(pair.actual_codes)[within]
        # Wrong elements come in order, so those of a cell's row stand together.
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        errors = np.nan_to_num(pair.float_error()[within], nan=np.inf, posinf=np.inf)
        peaks = np.maximum.reduceat(errors, starts) if wrong.size else errors
        most = max(_PER_BLOCK, 4096 * usage.size // self.size)
        examples = evenly(wrong, most)
        finite_examples = evenly(wrong[np.isfinite(pair.actual[within])], most) if fatal else examples
        with self._lock:
            self._finite.append(finite_examples)
            for counts, part in zip([self._usage, *self._needs], [used, *needs], strict=True):
                counts += part
            if wrong.size:
                self.count += wrong.size
                self.first, self.last = min(self.first, int(wrong[0])), max(self.last, int(wrong[-1]))
                self.codes |= {int(codes.min()), int(codes.max())}
                _count_into(self.cells.reshape(-1), cells)
                np.maximum.at(self.peaks.reshape(-1), cells[starts], peaks)
                for counts, coordinate, step in zip(self.along, coordinates, self.bins, strict=True):
                    _count_into(counts, coordinate // step if step > 1 else coordinate)
            if fatal:
                stray = pair.actual[within][np.isfinite(pair.golden[within])]
                self.nonfinite += int(np.count_nonzero(~np.isfinite(stray)))
                self.nans += int(np.count_nonzero(np.isnan(stray)))
        return examples

    def smallest_passing(self, totals: Totals) -> dict[str, float]:
        needs = zip(self._criterion.knobs, self._needs, strict=True)
        found = {knob.name: _least(knob, counts, totals) for knob, counts in needs}
        return {name: value for name, value in found.items() if value < math.inf}

    def histogram(self) -> list[tuple[str, int]]:
        sizes = _level_sizes()
        classes = np.searchsorted(_HISTOGRAM_EDGES, sizes)
        counts = np.bincount(classes, self._usage[: sizes.size]).astype(np.int64).tolist()
        labels = ["0", *(f"≤{edge:g}" for edge in _HISTOGRAM_EDGES[1:]), "more"]
        return list(zip(labels, counts, strict=True))

    def error_map(self) -> ErrorMap:
        counts, (height, width), rows, columns = self.cells, self.cell, self.rows, self.columns
        steps = [ceil_div(cells, most) for cells, most in zip(counts.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)]
        sizes, peaks = [], self.peaks
        for axis, (step, length, side) in enumerate(zip(steps, (rows, columns), (height, width), strict=True)):
            starts = np.arange(0, counts.shape[axis], step)
            counts, peaks = np.add.reduceat(counts, starts, axis), np.maximum.reduceat(peaks, starts, axis)
            sizes.append(np.diff(starts * side, append=length))
        caption = f"{rows:,} x {columns:,}" + (", leading axes as rows" if len(self.shape) > 2 else "")
        shares = counts / np.outer(*sizes)
        return ErrorMap(shares.tolist(), peaks.tolist(), steps[0] * height, steps[1] * width, caption)


def _least(knob: Knob, counts: Array, totals: Totals) -> float:
    """Gives the least setting that passes, to within 1%, rounded up to three digits."""
    sizes = _level_sizes()
    above = counts.sum() - np.cumsum(counts)[: sizes.size]
    least = max(float(sizes[np.argmax(above <= knob.forgiven(sizes))]), knob.floor(totals))
    if not 0 < least < math.inf or knob.is_whole:
        return least
    digit = 10.0 ** (math.floor(math.log10(least)) - 2)
    return float(f"{math.ceil(least * (1 + 1e-6) / digit) * digit:.3g}")
