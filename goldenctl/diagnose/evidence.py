"""Holds what findings work with, and the test that they share: whether a reading of the dump matches the golden."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldenctl.diagnose.regions import Region, regions
from goldenctl.diagnose.survey import Survey, evenly
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK, Box, Shape, box_around, extents, runs, squares
from goldenctl.tensors.codec import bit_patterns
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.standards.auto import auto
from goldenctl.verdict.standards.criterion import Criterion, Subject
from goldenctl.verdict.standards.derived import widest
from goldenctl.verdict.standards.pair import Pair
from goldenctl.verdict.target import Target

_GLANCE = 256
_MOST_SEARCHED = 1 << 28  # elements of an input
_FEWEST_CLUES = 16  # wrong elements. No edit gives so many finite values by chance.
_SIGNIFICANT = 3.0  # nats that a region must save
# From the dump's values, the golden's and the room around each, to where the hypothesis holds.
Test = Callable[[Array, Array, Array], Array]


def agree(actual: Array, golden: Array, room: Array) -> Array:
    """Says for each element whether two values lie within `room` of each other, or are both NaN."""
    return (np.abs(actual - golden) <= room) | (actual == golden) | (np.isnan(actual) & np.isnan(golden))


def ulp(values: Array, dtype: DType) -> Array:
    return spacing(values, dtype) if dtype.is_float else np.zeros(())


def is_filled(view: View, code: int) -> bool:
    return all((bit_patterns(view.read(box)) == code).all() for box in runs(view.shape))


class _Refuted(Exception):
    """Ends a scan at the first element that fails a test."""


@dataclass(frozen=True)
class Reference:
    """The golden with its allowance, or a part of both."""

    golden: View
    table: View | None

    def window(self, box: Box) -> "Reference":
        return Reference(self.golden.window(box), self.table and self.table.window(box))

    def reshaped(self, shape: Shape) -> "Reference | None":
        golden = self.golden.reshaped(shape)
        return Reference(golden, self.table and self.table.reshaped(shape)) if golden else None


@dataclass
class Evidence:
    """A dump that failed, which may even have the wrong size, and what it was judged by."""

    dump: Contents
    target: Target
    subject: Subject
    criterion: Criterion
    crew: Crew

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.target.golden, self.target.table if self.subject.basis != "ranks" else None)

    @cached_property
    def _noise_criteria(self) -> list[Criterion]:
        by_dtype = [] if self.reference.table else [auto(self.subject)]
        return by_dtype + ([self.criterion] if self.criterion.standard != "auto" else [])

    def read(self, view: View, box: Box) -> Array:
        values = view.values(box)
        return values if values.dtype.kind == "f" else values.astype(np.float64)

    def expected(self, reference: Reference, box: Box) -> tuple[Array, Array]:
        """Gives the golden's values in a box, and how far ordinary rounding noise may take a dump from each."""
        dtype, codes = reference.golden.dtype, reference.golden.read(box).ravel()
        pair = Pair(codes, dtype, codes, dtype, lambda: codes)
        golden = pair.golden if dtype.is_float else pair.golden.astype(np.float64)
        room = np.zeros_like(golden)
        if reference.table:
            room = widest(self.target.verdict.basis, reference.table.read(box).ravel(), golden, dtype)
        for criterion in self._noise_criteria:
            room = np.fmax(room, criterion.allowed(pair))
        return golden.reshape(extents(box)), room.reshape(extents(box))

    def fits(self, actual: View, reference: Reference | None = None, test: Test = agree) -> bool:
        """Says whether `test` holds on every element. Three small boxes come first, which end most wrong guesses."""
        reference = reference or self.reference

        def check(box: Box) -> None:
            with np.errstate(all="ignore"):
                if not test(self.read(actual, box), *self.expected(reference, box)).all():
                    raise _Refuted

        glances = runs(actual.shape, _GLANCE)
        try:
            for box in (glances[len(glances) // 2], glances[0], glances[-1]) if len(glances) > 3 else ():
                check(box)
            is_row_major = all(view.reshaped((view.size,)) for view in (actual, reference.golden))
            self.crew.map(check, runs(actual.shape) if is_row_major else squares(actual.shape, 4 * BLOCK))
        except _Refuted:
            return False
        return True

    @cached_property
    def is_telling(self) -> bool:
        """Says whether the golden has several values. One of a single value matches itself in any arrangement."""
        golden = self.target.golden
        if not golden.size:
            return False
        first = self.read(golden, runs(golden.shape, 1)[0]).reshape(())
        return not self.fits(golden, test=lambda _, values, room: agree(first, values, room))


@dataclass
class Mismatches(Evidence):
    """A dump that has the right size, and wrong values."""

    actual: View
    survey: Survey
    formula: Formula | None
    right_ones: Sequence[tuple[View, TensorSpec]]  # the case's other dumps that passed
    share_of_budget: float

    def holds(self, test: Test) -> bool:
        return self.fits(self.actual, test=test)

    def on_boxes(self, boxes: Sequence[Box]) -> tuple[Array, Array, Array]:
        """Gives the dump, the golden and the room in some boxes, each as a flat array of float64."""
        parts = [(self.read(self.actual, box), *self.expected(self.reference, box)) for box in boxes]
        actual, golden, room = (np.concatenate(each, axis=None, dtype=float) for each in zip(*parts, strict=True))
        return actual, golden, room

    @cached_property
    def nodes(self) -> list[Node]:
        """Gives the steps that make this tensor, or none if its formula is not known."""
        return ancestors([self.formula.tensor(self.target.spec.name)]) if self.formula else []

    @cached_property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "input"]

    def quoted(self, x: Node) -> str:
        """Gives an input's name as its formula has it, in backticks."""
        assert self.formula
        return f"`{self.formula.labels.get(x, x['name'])}`"

    @cached_property
    def poisoned_inputs(self) -> list[Node]:
        """Gives the inputs that hold NaN. One with the name of an output or a stage only stands for an earlier dump."""
        dumped = (*self.formula.results, *self.formula.stages) if self.formula else ()
        floats = (x for x in self.inputs if x.dtype.is_float and x.size <= _MOST_SEARCHED and x["name"] not in dumped)
        return [x for x in floats if any(np.isnan(x["view"].values(box)).any() for box in runs(x.shape))]

    @cached_property
    def is_one_value(self) -> bool:
        return len(self.survey.codes) == 1 and is_filled(self.actual, *self.survey.codes)

    @cached_property
    def regions(self) -> list[Region]:
        return regions(self.survey) if self.survey.count else []

    @cached_property
    def region(self) -> Region | None:
        """Gives the region that holds the wrong elements, if that is no accident."""
        best = next((region for region in self.regions[:1] if region.gain > _SIGNIFICANT), None)
        # Nearly everything but a few gaps is what an error in every element looks like where some values are small.
        return None if best and len(best.boxes) > 1 and best.size > 0.8 * self.survey.size else best

    @cached_property
    def examples(self) -> Array:
        """Gives the flat places of some wrong elements, or of any elements if no single one is wrong."""
        return self.survey.examples if self.survey.count else np.linspace(0, self.survey.size - 1, 16).astype(int)

    @property
    def has_finite_clues(self) -> bool:
        return self.survey.finite_examples.size >= _FEWEST_CLUES

    @property
    def clues(self) -> Array:
        """Gives the examples that an edit is fitted to. Nearly any edit can give NaN, so finite ones say more."""
        return self.survey.finite_examples if self.has_finite_clues else self.examples

    @cached_property
    def middle_example(self) -> int:
        return int(self.clues[self.clues.size // 2])

    def where(self) -> str:
        return f"in {self.region.text}" if self.region else f"in {self.survey.count:,} elements"

    def box_around(self, place: int, most: int, width: int | None = None) -> Box:
        return box_around(self.actual.shape, place, most, width)

    @cached_property
    def sample(self) -> tuple[Array, Array, Array]:
        """Gives the dump, the golden and the room in a few runs that hold wrong elements, where all are finite."""
        grid = runs(self.actual.shape, BLOCK // 32)
        index = np.unravel_index(evenly(self.examples, 16), self.actual.shape) if self.actual.shape else ()
        tiles = [each // side for each, side in zip(index, grid.tile, strict=True)]
        numbers = np.unique(np.ravel_multi_index(tiles, grid.counts)).tolist() if tiles else [0]
        actual, golden, room = self.on_boxes([grid[number] for number in numbers])
        keep = np.isfinite(actual) & np.isfinite(golden) & np.isfinite(room)
        return actual[keep], golden[keep], room[keep]
