"""Locates a fault that no edit fits: it finds the step whose free change explains the errors.

A step with few elements, such as a row's scale, shows where the fault has passed through. A free function of what a
line reads shows where it is. A finding has a line only if no other line is a suspect too.
"""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldenctl.diagnose.causes import finding_at
from goldenctl.diagnose.evidence import Mismatches
from goldenctl.diagnose.free_changes import AnyFunction, AnyValues, FreeEvaluator, flat_places, functions_at
from goldenctl.diagnose.free_fit import Fit, fitted
from goldenctl.diagnose.misfit import Sampled
from goldenctl.edits.evaluator import OverBudget, TooLarge, unless_unsuited
from goldenctl.edits.idioms import TRANSPARENT
from goldenctl.edits.outline import Outline, Site, grouped, line_of
from goldenctl.engine.walk import demanded_boxes
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.source_locations import Place
from goldenctl.model.formula import Formula
from goldenctl.tensors.boxes import Box, Shape, volume
from goldenctl.tensors.dtypes import Array
from goldenctl.verdict.results import Finding

BUDGET = 1 << 30  # passes over one element: a fifth of what the edits get
_BOX, _SHORT = 2048, 2  # the elements of a box, and the length of its short sides
_MOST_AXES = 4  # whose sides may be short or long
_MOST_NUMBERS = 48  # of one fit
_MOST_TABLES = 3  # inputs of one shape that change together, as a cosine and a sine do
_FEWEST_WRONG = 16
_AS_GOOD = 3.0, 2e-3  # A fit rivals the best if it leaves this factor and this share of the errors' squares more.
_MOST_LISTED = 6  # lines


@dataclass(frozen=True)
class Location:
    """Where a fault lies."""

    finding: Finding
    is_smooth: bool  # whether a smooth function gives the errors, so that they are no roundings


@dataclass(frozen=True)
class _Suspect:
    """Sites whose free change explains the errors."""

    sites: Sequence[Site]
    fit: Fit
    reads: Sequence[Node] = ()  # for a free function, what it is a function of

    @property
    def nodes(self) -> list[Node]:
        return [node for site in self.sites for node in site.nodes]

    @property
    def size(self) -> int:
        return sum(node.size for node in self.nodes)


def _box_shapes(shape: Shape) -> Iterator[list[int]]:
    """Yields boxes that are long on some axes and short on the others. Each needs few elements of some steps."""
    axes = [axis for axis, size in enumerate(shape) if size > _SHORT][-_MOST_AXES:]
    for long in (each for count in range(1, len(axes) + 1) for each in itertools.combinations(axes, count)):
        sides = [size if axis in long else min(size, _SHORT) for axis, size in enumerate(shape)]
        while math.prod(sides) > _BOX:
            sides[sides.index(max(sides))] = (max(sides) + 1) // 2
        yield sides


def _boxes(shape: Shape, sides: Sequence[int], place: int) -> list[Box]:
    """Gives a box around a flat place, and its copies at both ends of its long axes, where a change must hold too."""
    index = np.unravel_index(place, shape)
    here = [min(int(at) // side * side, size - side) for at, side, size in zip(index, sides, shape, strict=True)]
    first = [start * (side <= _SHORT) for start, side in zip(here, sides, strict=True)]
    last = [start if side <= _SHORT else size - side for start, side, size in zip(here, sides, shape, strict=True)]
    corners = dict.fromkeys(map(tuple, (here, first, last)))
    return [tuple(slice(start, start + side) for start, side in zip(each, sides, strict=True)) for each in corners]


def _is_plain(node: Node) -> bool:
    """Says whether a node is one number, which the edits fit. A table that the formula computes may be wrong."""
    return node.is_constant and (node.size == 1 or scalar_of(node) is not None)


def _joined(items: Sequence[str], word: str) -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else items[0]


class _Locator:
    """One search, which frees each site of an output's graph in turn."""

    def __init__(self, failure: Mismatches, formula: Formula) -> None:
        self._failure, self._formula = failure, formula
        self._evaluator = FreeEvaluator(formula.tensor(failure.target.spec.name), BUDGET * failure.share_of_budget)
        self._outline = Outline(formula, self._evaluator, failure.target.parameters, is_slight=False)
        # A step that a right output has used is right.
        right = ancestors(formula.tensor(spec.name) for _, spec in failure.right_ones)
        self._cleared = {node for node in right if node.op != "input"}
        self._sites = [site for site in reversed(self._outline.sites) if self._may_be_free(site)]
        self._tried: set[Site] = set()  # those whose free functions have been fitted
        self._of_values: list[_Suspect] = []
        self._of_functions: list[_Suspect] = []

    def _may_be_free(self, site: Site) -> bool:
        node = site.node
        is_own = node.op == "input" or site.ends_a_call
        return node.dtype.is_float and not _is_plain(node) and node not in self._cleared and is_own

    def _demands(self, boxes: Sequence[Box]) -> dict[Node, list[Box]]:
        return demanded_boxes([(self._evaluator.root, box) for box in boxes])

    @cached_property
    def _views(self) -> list[tuple[list[int], int, dict[Node, list[Box]]]]:
        """Gives each shape of box, with the elements that it shows and those that it needs of each node."""
        shape, place = self._failure.actual.shape, self._failure.middle_example
        found = ((sides, _boxes(shape, sides, place)) for sides in _box_shapes(shape))
        return [(sides, sum(map(volume, boxes)), self._demands(boxes)) for sides, boxes in found]

    def _fit_values(self, nodes: Sequence[Node]) -> Fit | None:
        """Frees all the elements of some nodes, on the boxes that need the fewest, around two wrong elements."""
        counts = ((sides, size, [box for x in nodes for box in needs.get(x, ())]) for sides, size, needs in self._views)
        shares = [(sum(map(volume, boxes)) / size, sides) for sides, size, boxes in counts if boxes]
        share, sides = min(shares, key=lambda each: (math.prod(each[1]) * each[0] > _MOST_NUMBERS, each[0]))
        failure, fit = self._failure, None
        for place in (failure.middle_example, int(failure.clues[-1])) if 2 * share <= 1 else ():
            boxes = _boxes(failure.actual.shape, sides, place)
            places = self._places(nodes, self._demands(boxes))
            fit = fitted(AnyValues(places), Sampled(failure, self._evaluator, boxes)) if places else None
            if not (fit and fit.is_close):
                return None
        return fit

    @staticmethod
    def _places(nodes: Sequence[Node], needs: dict[Node, list[Box]]) -> dict[Node, Array]:
        """Gives the flat places that are needed of each node, or nothing if they are too many to fit."""
        if sum(volume(box) for node in nodes for box in needs.get(node, ())) > 3 * _MOST_NUMBERS:
            return {}
        flat = {node: [flat_places(node, box) for box in needs[node]] for node in nodes if node in needs}
        return {node: np.unique(np.concatenate(each, axis=None)) for node, each in flat.items()}

    @staticmethod
    def _is_read_by_any(site: Site, others: Sequence[Site]) -> bool:
        return site.node in ancestors(arg for other in others for arg in other.node.args)

    def _try_values(self) -> None:
        small = [site for site in self._sites if 2 * site.node.size * len(site.nodes) <= self._evaluator.root.size]
        alike = grouped(small, lambda site: (site.node.shape, site.node.op == "input" or line_of(site.place)))
        apart = ([site for site in each if not self._is_read_by_any(site, each)] for each in alike)
        tables = [each for each in apart if 1 < len(each) <= _MOST_TABLES]
        for sites in (*([site] for site in small), *tables):
            with unless_unsuited():
                is_new = not any(each.sites[0] in sites for each in self._of_values)
                if is_new and (fit := self._fit_values([node for site in sites for node in site.nodes])):
                    self._of_values.append(_Suspect(sites, fit))

    def _behind(self, nodes: Sequence[Node]) -> set[Node]:
        """Gives the nodes that reach the output only through these, with these themselves."""
        barred = set(nodes)
        others = ancestors([self._evaluator.root], lambda node: () if node in barred else node.args)
        return set(ancestors(nodes)) - set(others) | barred

    def _fit_function(self, change: AnyFunction, boxes: Sequence[Box]) -> Fit | None:
        needs, nodes = self._demands(boxes), list(change.reads)
        # A row's scale has one value however long the row is, so the narrowest step on the way sets the evidence.
        narrow = (each for suspect in self._of_values for site in suspect.sites for each in site.nodes[:1])
        gates = [[each] for each in narrow if nodes[0] in self._behind([each])]
        independent = min(sum(volume(box) for x in each for box in needs.get(x, ())) for each in (nodes, *gates))
        return fitted(change, Sampled(self._failure, self._evaluator, boxes), independent)

    def _try_functions(self) -> None:
        failure = self._failure
        places = (failure.middle_example, int(failure.clues[0]), 0, failure.survey.size - 1)
        found = [failure.box_around(place, _BOX) for place in places]
        boxes = [box for turn, box in enumerate(found) if box not in found[:turn]]
        for site in (site for site in self._sites if site.node.op != "input" and site.node.place):
            with unless_unsuited():
                # The first box refutes most of them.
                for near, wide in zip(functions_at(site), functions_at(site), strict=True):
                    if self._fit_function(near, boxes[:1]) and (fit := self._fit_function(wide, boxes)):
                        self._of_functions.append(_Suspect([site], fit, wide.reads[site.nodes[-1]]))
                self._tried.add(site)

    def _best(self) -> list[_Suspect]:
        """Gives the suspects with the fewest degrees of freedom, from the output backwards."""
        if not any(each.fit.is_close for each in self._of_functions):
            least = min((each.size for each in self._of_values), default=0)
            return [each for each in self._of_values if each.size == least]
        enough = _AS_GOOD[0] * min(each.fit.left for each in self._of_functions) + _AS_GOOD[1]
        functions = [each for each in self._of_functions if each.fit.left <= enough]
        # A function of a narrow step may only stand in for a fault before that step.
        read = {node for each in functions for node in ancestors(each.reads)} - {x for f in functions for x in f.nodes}
        narrow = [each for each in self._of_values if each.nodes[0] in read and each.nodes[0].op != "input"]
        return sorted(functions + narrow, key=lambda each: each.size)

    def _hidden_by(self, suspect: _Suspect) -> Iterator[Node]:
        """Yields the other steps whose fault would look like a suspect's."""
        outline, node = self._outline, suspect.nodes[0]
        behind = self._behind(suspect.nodes) - self._cleared
        if not suspect.reads:
            yield from (each for each in behind if each.op != "input" and not _is_plain(each))
        else:
            yield from (site.node for site in self._sites if site.node in behind and site not in self._tried)
        if node.op == "input":  # It may be misread at any step up to the first that computes with it.
            moved = outline.descendants(suspect.nodes, lambda each: each.op in TRANSPARENT)
            yield from (reader for each in moved for reader in outline.readers[each])
        elif node.op == "add" and node.place and node.place.is_gradient:  # Autograd joins the gradients of other lines.
            yield from (arg for arg in node.args if arg.place)
            yield from (each for each in behind if each.is_constant)

    def _lines(self, best: Sequence[_Suspect]) -> list[Place]:
        """Gives a place on each line that may hold the fault."""
        nodes = (node for suspect in best for node in (*suspect.nodes, *self._hidden_by(suspect)))
        places = (node.place for node in nodes if node.place and node.op != "input")
        return list({(place.spot.listing, place.spot.line): place for place in places}.values())

    def _described(self, best: Sequence[_Suspect]) -> Finding:
        first, lines = best[0], self._lines(best)
        site, names = first.sites[0], _joined([each.say() for each in first.sites[::-1]], "and")
        names += ", in the backward pass," if site.node.place and site.node.place.is_gradient else ""
        if not first.reads:
            has = "have" if len(first.sites) > 1 else "has"
            words = f"the dump fits if {names} {has} other values, and all that follows is right"
            words += ": check how the kernel reads that" if site.node.op == "input" else ""
        elif all(each.place is site.node.place for each in first.reads):
            words = f"the dump fits if each value of {names} is replaced by some function of it"
        else:
            words = f"the dump fits if {names} is another function of {_joined([*map(site.say, first.reads)], 'and')}"
        if len(lines) == 1:
            return finding_at(lines[0], "location", words)
        spots = sorted({(os.path.basename(each.spot.listing.file), each.spot.line) for each in lines})
        if 0 < len(spots) <= _MOST_LISTED:
            words += f"; look at {_joined([f'{file}:{line}' for file, line in spots], 'or')}"
        return Finding("location", words)

    def run(self) -> Location | None:
        with suppress(OverBudget, TooLarge):
            self._try_values()
            self._try_functions()
        return Location(self._described(best), bool(best[0].reads)) if (best := self._best()) else None


def located(failure: Mismatches, formula: Formula) -> Location | None:
    """Gives the step whose free change explains the errors, if one does so far beyond chance."""
    if failure.survey.count - failure.survey.nonfinite < _FEWEST_WRONG:
        return None
    with unless_unsuited():
        return _Locator(failure, formula).run()
    return None
