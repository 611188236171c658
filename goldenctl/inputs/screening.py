"""Weakens the probes until a right kernel is sure to pass, and the verdict can still tell.

The formula is evaluated on a corner of each result. A probe is blamed where a step leaves the range of its dtype, or a
result is not finite or has no useful allowance, unless that is so on ordinary inputs too.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from goldenctl.engine.walk import Request, Walker, demanded_boxes
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import SQUARE, through
from goldenctl.inputs.probes import Probe, Probed
from goldenctl.inputs.regimes import REGIMES
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.model.kernel import Kernel
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate
from goldenctl.model.rules.primitive import Task
from goldenctl.model.rules.traits import CASTS
from goldenctl.tensors.boxes import Box, Shape, ceil_div, extents, overlap, volume, whole
from goldenctl.tensors.dtypes import FLOAT16, Array, DType

_ROWS, _COLUMNS = 12, 128  # of a corner, which holds what the first fibers of the inputs give
_MOST_ELEMENTS = 1 << 25  # that a corner may take to work out
_MOST_FOR_MORE_CORNERS = _MOST_ELEMENTS // 4
_MOST_BLAMED = 24  # elements that are traced back, for each step
_MOST_ROUNDS = 8
_HEADROOM = 0.5  # A right kernel may hold a step twice as large, as in 2 * x before 0.5 * that.
_WIDEST = 0.25  # of the largest value in its row
_MOST_WIDENING, _MOST_DRIFT = 1.25, 2.0  # of a typical allowance and a typical value, where a probe reaches them all
# Every right kernel sums squares in float32, whatever dtype a formula for any dtype gives them.
_SUM_OF_SQUARES = through({"add", "divide", "reshape", "sum", *CASTS} - {"narrow"}, SQUARE)


def _first_places(shape: Shape, count: int) -> list[int]:
    """Gives the sizes of a box that holds the first `count` elements of a shape, or all if it has fewer."""
    sizes: list[int] = []
    for size in reversed(shape):
        sizes.insert(0, min(size, count))
        count = ceil_div(count, size)
    return sizes


def _corner(shape: Shape, row_axes: int = 1) -> Box:
    """Gives the box at the start of the first rows, where a row runs along that many of the last axes."""
    columns = _first_places(shape[-row_axes:], _COLUMNS)
    rows = _ROWS if math.prod(columns) >= _COLUMNS else 4 * _ROWS
    return whole((*_first_places(shape[:-row_axes], rows), *columns))


def _is_out_of_range(values: Array, dtype: DType) -> Array:
    if dtype.is_float:
        return np.abs(values) > dtype.max * (_HEADROOM if dtype is FLOAT16 else 1)
    return (values < dtype.min) | (values > dtype.max) | (np.abs(values) >= 2.0**63)


@dataclass
class _Watcher(Walker):
    """Evaluates a graph, and notes where a step leaves the range of its dtype. The `exempt` steps may do so."""

    exempt: set[Node] = field(default_factory=set)
    troubles: list[tuple[Node, Box, Array]] = field(default_factory=list)

    def _unlimited_values(self, task: Task, result: Estimate) -> Array | None:
        node, primitive = task.node, PRIMITIVES[task.node.op]
        if node.op in ("cast", "narrow"):
            return None if node["saturate"] or node.dtype.kind == "bool" else task.operand().value
        if node.dtype is FLOAT16 and (primitive.values or node.op == "retype") and node not in self.exempt:
            return result.value
        if node.dtype.kind == "int" and primitive.values:
            return primitive.values(replace(task, read=lambda *at: Estimate(task.read(*at).value.astype(float))))
        if node.dtype.kind == "int" and node.op in ("absolute", "negative"):
            return np.abs(task.operand().value.astype(float))
        return None

    def step(self, task: Task) -> Estimate:
        result = super().step(task)
        if not task.node.is_constant and (values := self._unlimited_values(task, result)) is not None:
            is_beyond = _is_out_of_range(values, task.node.dtype) & np.isfinite(values)
            if is_beyond.any():
                self.troubles.append((task.node, task.box, is_beyond))
        return result


def _is_useless(result: Estimate, dtype: DType) -> Array:
    values = result.value.astype(float)
    is_useless = ~np.isfinite(values) | _is_out_of_range(values, dtype)
    if result.variance is None:
        return is_useless
    largest = np.abs(np.atleast_1d(values)).max(-1, keepdims=True) if values.ndim > 1 else np.abs(values).max()
    is_wide = (DEVIATIONS**2 * result.variance > np.square(_WIDEST * largest)) & (values != 0) & dtype.is_float
    return is_useless | is_wide | ~(result.variance < np.inf)


@dataclass
class _Observed:
    """Holds what one evaluation of the corners has shown."""

    troubles: list[tuple[Node, Box, Array]]
    typical: Array  # for each result, the median size of its values and of their deviations


def _elements(requests: Sequence[Request]) -> int:
    return sum(volume(box) for boxes in demanded_boxes(requests).values() for box in boxes)


def _corners(results: Sequence[Node]) -> list[Request]:
    """Chooses each result's corner. It adds cheap ones with rows of several axes, as a sample of a group norm has."""
    requests = [(node, _corner(node.shape)) for node in results]
    for row_axes in range(2, max((node.ndim for node in results), default=0)):
        more = [(node, _corner(node.shape, row_axes)) for node in results if row_axes < node.ndim]
        if _elements([*requests, *more]) <= _MOST_FOR_MORE_CORNERS:
            requests = [*requests, *(each for each in more if each not in requests)]
    return requests


class Corners:
    """Evaluates a right kernel on a corner of each result. With `has_own_dtypes`, the formula itself is one."""

    def __init__(self, formula: Formula, has_own_dtypes: bool) -> None:
        names = [name for name, node in formula.results.items() if node.size]
        dtypes = [formula.dtypes[name] for name in names]
        self._kernel = Kernel(formula.arithmetic(OTHER_ROUTE))
        results = self._kernel.outputs([formula.results[name] for name in names], dtypes)
        self._outputs = list(zip(results, dtypes, strict=True))  # Two may store one node in different dtypes.
        self.requests = _corners(results)
        roots = [] if has_own_dtypes else [node for node in ancestors(results) if node.op == "sqrt"]
        self._exempt = set(filter(_SUM_OF_SQUARES.match, ancestors(roots)))

    def observe(self, with_typical: bool, may_give: Iterable[Callable[[Array], Array]] = ()) -> _Observed:
        watcher, typical = _Watcher(self._kernel.machine, {}, exempt=self._exempt), []
        with np.errstate(all="ignore"):
            results = watcher.evaluate(self.requests)
            for (node, box), result in zip(self.requests, results, strict=True):
                for dtype in (dtype for output, dtype in self._outputs if output is node):
                    is_useless = _is_useless(result, dtype)
                    for is_meant in may_give if dtype.inf is not None else ():
                        is_useless = is_useless & ~is_meant(result.value)
                    if is_useless.any():
                        watcher.troubles.append((node, box, is_useless))
                if with_typical:
                    size = np.median(np.abs(result.value.astype(float)))
                    typical.append([size, np.median(np.sqrt(result.variances()))])
        return _Observed(watcher.troubles, np.array(typical))


def _step_key(node: Node) -> object:
    """Gives a key by which the same step is recognised in two recordings."""
    return node.op, node.shape, node.place and node.place.spot.line


def _new_troubles(probed: _Observed, ordinary: _Observed) -> Iterator[tuple[Node, Box]]:
    """Yields some of the elements that only the probes have put in trouble."""
    for node, box, is_bad in probed.troubles:
        for other, other_box, was_bad in ordinary.troubles:
            if _step_key(other) == _step_key(node) and other_box == box:
                is_bad = is_bad & ~was_bad
        places = np.argwhere(np.broadcast_to(is_bad, extents(box)))
        if is_bad.ndim > 1 and len(places) > _MOST_BLAMED:  # The first of each row stands for the row.
            places = places[np.diff(places[:, :-1], axis=0, prepend=-1).any(1)]
        for index in places[np.linspace(0, len(places) - 1, min(len(places), _MOST_BLAMED)).astype(int)].tolist():
            yield node, tuple(slice(side.start + at, side.start + at + 1) for side, at in zip(box, index, strict=True))


def _blamed(probed: _Observed, ordinary: _Observed, views: Mapping[str, Probed]) -> list[tuple[Probed, Probe]]:
    """Gives the probes that elements in trouble depend on. Where an element has harsh ones, only those are blamed."""
    blamed: dict[int, tuple[Probed, Probe]] = {}
    for request in _new_troubles(probed, ordinary):
        read = [(views[node["name"]], boxes) for node, boxes in demanded_boxes([request]).items() if node.op == "input"]
        suspects = [
            (view, probe)
            for view, boxes in read
            for probe in view.probes
            if any(overlap(box, view.box_of(probe)) is not None for box in boxes)
        ]
        harsh = [each for each in suspects if REGIMES[each[1].regime].is_harsh]
        blamed |= {id(probe): (view, probe) for view, probe in harsh or suspects}
    return list(blamed.values())


def _is_blunted(probed: _Observed, ordinary: _Observed) -> bool:
    (size, deviation), (usual_size, usual_deviation) = probed.typical.T, ordinary.typical.T
    has_drifted = (size > usual_size * _MOST_DRIFT) | (size < usual_size / _MOST_DRIFT)
    return bool((has_drifted | (deviation * usual_size > _MOST_WIDENING * usual_deviation * size)).any())


def withdraw(views: Mapping[str, Probed]) -> dict[str, list[Probe]]:
    probes = {name: view.probes for name, view in views.items()}
    for view in views.values():
        view.probes = []
    return probes


def screen(corners: Callable[[], Corners], views: Mapping[str, Probed], may_blunt: set[str]) -> None:
    """Weakens the blamed probes until none is blamed, or else withdraws them all.

    `corners` is for the inputs as they are now. The probes of `may_blunt` must not widen a typical allowance either.
    """
    ordinary = None
    may_give = {test for view in views.values() for probe in view.probes if (test := REGIMES[probe.regime].may_give)}
    rounds = _MOST_ROUNDS if _elements(corners().requests) <= _MOST_ELEMENTS else 0
    for _ in range(rounds):
        probed = corners().observe(bool(may_blunt), may_give)
        if not (probed.troubles or may_blunt):
            return
        if ordinary is None:
            probes = withdraw(views)
            ordinary = corners().observe(bool(may_blunt))
            for name, view in views.items():
                view.probes = probes[name]
        blamed = _blamed(probed, ordinary, views)
        if not blamed and may_blunt and _is_blunted(probed, ordinary):
            every = [(views[name], probe) for name in sorted(may_blunt) for probe in views[name].probes]
            blamed = [each for each in every if REGIMES[each[1].regime].is_harsh] or every
        if not blamed:
            return
        for view, probe in blamed:
            view.weaken(probe)
    withdraw(views)
