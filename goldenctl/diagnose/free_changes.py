"""Frees steps of a formula: their values may then change in any way that a few numbers describe.

A step may take any values, if it has few elements. Or it may be any smooth function of one value, or any polynomial of
the values that its line reads. None of these says what the bug is, so each covers many bugs.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from goldenctl.edits.evaluator import Evaluator, TooLarge
from goldenctl.edits.idioms import is_elementwise
from goldenctl.edits.outline import Site, line_of
from goldenctl.graph.node import Node, ancestors, new_node
from goldenctl.model.rules.estimate import finite
from goldenctl.model.rules.primitive import Task
from goldenctl.tensors.boxes import BLOCK, Box, extents, strides, volume
from goldenctl.tensors.dtypes import Array

_KNOTS = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)  # the quantiles at which a spline bends
_MOST_VALUES, _DEGREE = 4, 3  # of a polynomial
_INDEPENDENT = 1e-7  # A term that differs less than this from a sum of the others adds nothing.
_PASSES_PER_TERM = 3
_POLYNOMIAL = ("add", "subtract", "multiply", "negative", "retype", "narrow")


def _typical(values: Array) -> float:
    return math.sqrt(float(np.square(finite(values)).mean())) or 1.0


class FreeChange(ABC):
    """A change of some steps that is linear in `numbers`. A number of 1 changes them by about their own size."""

    def __init__(self, reads: Mapping[Node, Sequence[Node]]) -> None:
        self.reads = reads  # by step, the nodes that its change is made from
        self.numbers = np.zeros(0)

    @abstractmethod
    def of(self, node: Node, box: Box, own: Array, values: Sequence[Array]) -> Array:
        """Gives what is added to a box of one step."""

    @abstractmethod
    def prepare(self, run: Callable[[], Array]) -> None:
        """Sets the numbers to zeros. `run` evaluates the changed formula, which shows what values the steps take."""

    def applied(self, nodes: Sequence[Node]) -> Node:
        """Gives the last node of a graph with this change, as only a `FreeEvaluator` can compute it."""
        new: dict[Node, Node] = {}
        for node in nodes:
            new[node] = node.rebuilt(new[arg] for arg in node.args)
            if node in self.reads:
                args = (new[node], *(new[each] for each in self.reads[node]))
                new[node] = new_node("add", args, node.shape, node.dtype, {"free": (self, node)}, node.place)
        return new[nodes[-1]]


def flat_places(node: Node, box: Box) -> Array:
    """Gives the flat index of each element in a box of a node."""
    sides = np.ix_(*(np.arange(side.start, side.stop) for side in box))
    return np.asarray(sum(side * stride for side, stride in zip(sides, strides(node.shape), strict=True)))


class AnyValues(FreeChange):
    """Has one number for each of some elements of the steps."""

    def __init__(self, places: Mapping[Node, Array]) -> None:
        super().__init__(dict.fromkeys(places, ()))
        self._places = places  # flat, and in rising order
        self._starts = dict(zip(places, itertools.accumulate(map(len, places.values()), initial=0), strict=False))
        self._sizes: dict[Node, float] = {}

    def prepare(self, run: Callable[[], Array]) -> None:
        self.numbers = np.zeros(sum(map(len, self._places.values())))

    def of(self, node: Node, box: Box, own: Array, values: Sequence[Array]) -> Array:
        if node not in self._sizes:
            self._sizes[node] = _typical(own)
        places, wanted = self._places[node], flat_places(node, box)
        found = places.searchsorted(wanted).clip(max=places.size - 1)
        return np.asarray(self.numbers[self._starts[node] + found] * (places[found] == wanted) * self._sizes[node])


class AnyFunction(FreeChange):
    """Has one number for each term of a sum of functions. The terms are mixed so that they are orthogonal."""

    def __init__(self, reads: Mapping[Node, Sequence[Node]]) -> None:
        super().__init__(reads)
        self._seen: list[list[Array]] = []
        self._mixing: Array | None = None

    @abstractmethod
    def terms(self, own: Array, values: Sequence[Array]) -> list[Array]: ...

    def adapt(self, values: Sequence[Array]) -> None:
        """Suits the terms to a sample of the values."""

    def prepare(self, run: Callable[[], Array]) -> None:
        run()
        own, *values = (finite(np.concatenate(each, axis=None)) for each in zip(*self._seen, strict=True))
        self._seen.clear()
        self.adapt(values)
        terms = finite(np.array(self.terms(own, values)))
        sizes = np.array([_typical(term) for term in terms])
        vectors, lengths, _ = np.linalg.svd(terms / sizes[:, None], full_matrices=False)
        kept = lengths > _INDEPENDENT * lengths[0]
        self._mixing = vectors[:, kept] / lengths[kept] / sizes[:, None] * _typical(own) * math.sqrt(own.size)
        self.numbers = np.zeros(kept.sum())

    def of(self, node: Node, box: Box, own: Array, values: Sequence[Array]) -> Array:
        if self._mixing is None:
            self._seen.append([np.broadcast_to(each, extents(box)) for each in (own, *values)])
            return np.zeros(())
        weighted = zip(self._mixing @ self.numbers, self.terms(own, values), strict=True)
        change = np.asarray(sum(weight * term for weight, term in weighted))
        return np.where(np.isfinite(change), change, 0)


class AnyCurve(AnyFunction):
    """A spline of one value, which may have corners at its knots and at zero."""

    def adapt(self, values: Sequence[Array]) -> None:
        self._knots, self._middle = np.quantile(values[0], _KNOTS), np.median(values[0])

    def terms(self, own: Array, values: Sequence[Array]) -> list[Array]:
        x, centred = values[0], values[0] - self._middle
        bends = [np.maximum(x - knot, 0) for knot in self._knots]
        return [own, np.ones_like(x), np.abs(x), centred, *bends, *(y * y for y in (centred, *bends))]


class AnyPolynomial(AnyFunction):
    """A sum of products of several values."""

    def terms(self, own: Array, values: Sequence[Array]) -> list[Array]:
        distinct = (each for count in range(1, _DEGREE + 1) for each in itertools.combinations(values, count))
        products = [math.prod(each[1:], start=each[0]) for each in distinct]
        return [own, np.ones_like(own), *products, *(x * x for x in values), *(x * own for x in values)]


def _source(node: Node) -> Node:
    """Gives the earliest value on a step's line of which it is an element-wise function. That may be itself."""
    source, pending = node, {node}
    while pending:
        latest = max(pending, key=lambda each: each.number)
        source = latest if len(pending) == 1 and latest.dtype.is_float else source
        if not is_elementwise(latest) or line_of(latest.place) != line_of(node.place):
            break
        pending = pending - {latest} | {arg for arg in latest.args if not arg.is_constant}
    return source


def _factors(node: Node, earlier: Sequence[Node]) -> list[Node]:
    """Gives the values that a line combines by arithmetic to make a step. `earlier` are those of earlier passes."""

    def operands(each: Node) -> list[Node]:
        is_arithmetic = each.op in _POLYNOMIAL or (each.op == "divide" and each.args[1].is_constant)
        is_inside = is_arithmetic and line_of(each.place) == line_of(node.place) and each not in earlier
        return [arg for arg in each.args if not arg.is_constant] if is_inside or each is node else []

    return [each for each in ancestors([node], operands) if not operands(each)]


def functions_at(site: Site) -> Iterator[AnyFunction]:
    """Yields the free functions of a site. A step within a function of one value is left to that function's last."""
    node, readers = site.node, site.outline.readers[site.node]
    source = _source(node)
    if not (readers and all(each.dtype.is_float and _source(each) is source for each in readers)):
        yield AnyCurve({each: [_source(each)] for each in site.nodes})
    if source is node and is_elementwise(node):
        reads = {each: _factors(each, site.nodes) for each in site.nodes}
        count = len(reads[site.nodes[-1]])
        if count <= _MOST_VALUES:  # The first pass of a loop may start from a constant, and so read fewer.
            yield AnyPolynomial({each: values for each, values in reads.items() if len(values) == count})


class FreeEvaluator(Evaluator):
    """Also computes free changes. It leaves out roundings to 16 bits or more, which would hide small changes."""

    def _computed(self, task: Task) -> Array:
        node = task.node
        if "free" in node.params:
            change, original = node["free"]
            if volume(task.box) > 2 * BLOCK:
                raise TooLarge
            if isinstance(change, AnyFunction):
                self.spend(_PASSES_PER_TERM * change.numbers.size * (volume(task.box) + 1000))
            own, *values = (each.value.astype(float, copy=False) for each in task.operands())
            return np.asarray(own + change.of(original, task.box, own, values))
        if node.op in ("narrow", "cast") and node.dtype.is_float and node.dtype.bits >= 16:
            return task.operand().value.astype(float, copy=False)
        return super()._computed(task)
