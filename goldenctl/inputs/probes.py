"""Lays probes over an input. They can be tried and withdrawn before any is written."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from goldenctl.inputs.regimes import REGIMES, Block
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box, Shape, extents, hull, overlap, placed_in, relative_to, runs, whole
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.views import View


@dataclass(frozen=True)
class Fibers:
    """Divides an input into fibers. `spanned` are the axes that a fiber runs along."""

    shape: Shape
    spanned: tuple[int, ...]

    @property
    def across(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.spanned]

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.spanned)

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.across)

    def box(self, fiber: int) -> Box:
        sides = list(whole(self.shape))
        for axis in reversed(self.across):
            fiber, place = divmod(fiber, self.shape[axis])
            sides[axis] = slice(place, place + 1)
        return tuple(sides)

    def numbers(self, box: Box, axes: Sequence[int]) -> Array:
        """Gives the row-major index of each element of a box, counted along those axes only."""
        numbers, places = np.zeros((1,) * len(box), np.int64), np.ogrid[box]
        for axis in axes:
            numbers = numbers * self.shape[axis] + places[axis]
        return np.broadcast_to(numbers, extents(box))


@dataclass(frozen=True)
class Domain:
    """Bounds the values that an input may take. `scale` is the size of its largest ordinary ones."""

    low: float
    high: float
    scale: float
    has_zero: bool


@dataclass
class Probe:
    """Gives one fiber of an input, or all of them, the values of a regime."""

    regime: str
    fiber: int | None  # None for every fiber
    turn: int = 0  # how many earlier fibers have the same regime
    level: int = 0  # its place among the regime's strengths, from the harshest down


class Probed(View):
    """Shows an input with its probes applied, while the input itself stays as it is."""

    def __init__(self, base: View) -> None:
        self.base, self.dtype, self.shape = base, base.dtype, base.shape
        self.probes: list[Probe] = []
        self.fibers = Fibers(base.shape, ())
        self.domain = Domain(0, 0, 1, True)
        self.narrower: DType | None = None

    def box_of(self, probe: Probe) -> Box:
        return whole(self.shape) if probe.fiber is None else self.fibers.box(probe.fiber)

    def weaken(self, probe: Probe) -> None:
        probe.level += 1
        if probe.level == len(REGIMES[probe.regime].strengths):
            self.probes.remove(probe)

    def _hull(self) -> Box:
        return reduce(hull, map(self.box_of, self.probes))

    def _chosen(self, fiber: Array) -> Iterator[tuple[Probe, Array, Array]]:
        """Yields for each group of like probes one of them, a mask of their elements, and each element's turn."""
        alike: dict[tuple[str, int], list[Probe]] = {}
        for probe in self.probes:
            alike.setdefault((probe.regime, probe.level), []).append(probe)
        for probes in alike.values():
            if probes[0].fiber is None:
                spacing = REGIMES[probes[0].regime].spacing
                yield probes[0], fiber % spacing == spacing - 1, fiber // spacing
            else:
                turns = np.full(max(each.fiber or 0 for each in probes) + 2, -1)
                turns[[each.fiber or 0 for each in probes]] = [each.turn for each in probes]
                turn = turns.take(fiber, mode="clip")
                yield probes[0], turn >= 0, turn

    def _changed(self, box: Box, codes: Array) -> Array:
        fibers, domain, dtype = self.fibers, self.domain, self.dtype
        fiber, place = fibers.numbers(box, fibers.across), fibers.numbers(box, fibers.spanned)
        values = decode(codes, dtype).astype(np.float64 if dtype.is_float else dtype.storage)
        for probe, is_chosen, turn in self._chosen(fiber):
            regime, old = REGIMES[probe.regime], values[is_chosen]
            block = Block(
                old.astype(float), turn[is_chosen], place[is_chosen], fibers.length, domain.scale, dtype, self.narrower
            )
            new = regime.change(block, regime.strengths[probe.level])
            is_allowed = (new >= domain.low) & (new <= domain.high) & ((new != 0) | domain.has_zero)
            is_allowed |= (np.isinf(new) & (dtype.inf is not None)) | (np.isnan(new) & (dtype.nan is not None))
            values[is_chosen] = np.where(is_allowed, new.astype(old.dtype), old)
        return encode(values, dtype)

    def read(self, box: Box) -> Array:
        codes = self.base.read(box)
        if not self.probes or (part := overlap(box, self._hull())) is None:
            return codes
        codes, inside = np.array(codes), relative_to(box, part)
        with np.errstate(all="ignore"):
            codes[inside] = self._changed(part, np.asarray(codes[inside]))
        return codes

    def commit(self, crew: Crew) -> None:
        """Writes the probes into the input."""
        if self.probes:
            covered = self._hull()
            boxes = [placed_in(covered, part) for part in runs(extents(covered))]
            crew.map(lambda box: self.base.write(box, self.read(box)), boxes)
            self.probes = []
