"""The nodes of a graph, and walks over them."""

import itertools
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from goldenctl.graph.source_locations import Locator, Place
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType

_NUMBERS = itertools.count()


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One step of a formula. It is never changed, and its number is higher than its operands'."""

    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: DType  # that the formula gives it; floats are still evaluated in float64
    params: dict[str, Any]
    place: Place | None
    size: int
    is_constant: bool  # whether no input reaches it
    number: int = field(default_factory=_NUMBERS.__next__)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    def __repr__(self) -> str:
        return f"{self.op}#{self.number}({', '.join(f'#{arg.number}' for arg in self.args)}) {self.dtype}{self.shape}"

    def rebuilt(self, args: Iterable["Node"], **params: Any) -> "Node":
        """Gives the same step on other operands of the same shapes, perhaps with other parameters."""
        args = tuple(args)
        if args == self.args and not params:
            return self
        return _interned(self.op, args, self.shape, self.dtype, self.params | params, self.place)

    def then(self, op: str, *others: "Node", **params: Any) -> "Node":
        """Makes a further step on this one, with the same shape, dtype and place."""
        return _interned(op, (self, *others), self.shape, self.dtype, params, self.place)


class Code:
    """The base of a parameter that holds code to run, which cannot be stored with a graph."""


@dataclass
class Graph:
    """The state of one recording. While it is open, equal steps on equal operands are one node."""

    locator: Locator | None = None  # None for a built-in operator, whose lines are nothing to the user
    nodes: dict[object, Node] = field(default_factory=dict)
    stages: dict[str, Node] = field(default_factory=dict)  # the intermediates that the formula has marked
    gradients: dict[Node, Node] = field(default_factory=dict)  # what autograd gave, each with a `gradient` node
    asked: set[Node] = field(default_factory=set)  # the nodes whose values steered the formula
    place: Place | None = None  # if set, that of new steps, whatever code is running
    # To record the formula as it goes when near ties fall another way: the number of that choice, and how it is made.
    choice: int = 0
    decide: Callable[[Node], Node] = lambda rank: rank
    has_met_ties: bool = False  # whether a value in doubt steered the formula; with a choice, whether that changed it

    @contextmanager
    def opened(self) -> Iterator["Graph"]:
        token = _OPEN.set(self)
        try:
            yield self
        finally:
            _OPEN.reset(token)


Follow = Callable[[Node], Iterable[Node]]  # the operands that a walk goes on to
Remake = Callable[[Node, list[Node]], Node]  # from a node as it was and its new operands, to the new node
Chosen = Collection[Node] | None  # None for every node
_ALL: Follow = attrgetter("args")
_NUMBER, _IS_CONSTANT = attrgetter("number"), attrgetter("is_constant")
_UNCHANGED = nullcontext()
_OPEN: ContextVar[Graph | None] = ContextVar("graph", default=None)


def next_number() -> int:
    """Gives a number above that of every node so far."""
    return next(_NUMBERS)


def open_graph() -> Graph | None:
    return _OPEN.get()


def current_place() -> Place | None:
    graph = _OPEN.get()
    if graph is None or graph.locator is None:
        return None
    return graph.place or graph.locator.place_of(sys._getframe(1))


def placed(place: Place | None) -> AbstractContextManager[None]:
    """Gives new steps this place in the source. It is for steps that are recorded after their code has run."""
    return _placing(place, graph) if place and (graph := _OPEN.get()) else _UNCHANGED


@contextmanager
def _placing(place: Place, graph: Graph) -> Iterator[None]:
    before, graph.place = graph.place, place
    try:
        yield
    finally:
        graph.place = before


def new_node(
    op: str, args: tuple[Node, ...], shape: Shape, dtype: DType, params: dict[str, Any], place: Place | None
) -> Node:
    is_constant = op != "input" and all(map(_IS_CONSTANT, args))
    return Node(op, args, shape, dtype, params, place, math.prod(shape), is_constant)


def _interned(
    op: str, args: tuple[Node, ...], shape: Shape, dtype: DType, params: dict[str, Any], place: Place | None
) -> Node:
    if (graph := _OPEN.get()) is None:
        return new_node(op, args, shape, dtype, params, place)
    key = op, args, shape, dtype, *params.items()
    if (node := graph.nodes.get(key)) is None:
        node = graph.nodes[key] = new_node(op, args, shape, dtype, params, place)
    return node


def make(op: str, args: Iterable[Node], shape: Iterable[int], dtype: DType, **params: Any) -> Node:
    return _interned(op, tuple(args), tuple(shape), dtype, params, current_place())


def ancestors(roots: Iterable[Node], follow: Follow = _ALL) -> list[Node]:
    """Lists the roots and all that they reach, operands first. It uses no recursion, since graphs may be deep."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for arg in follow(pending.pop()):
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=_NUMBER)


def remade(roots: Sequence[Node], remake: Remake, follow: Follow = _ALL, only: Chosen = None) -> list[Node]:
    """Gives the roots after `remake` has replaced the chosen nodes. The steps that read those are rebuilt."""
    if only is not None and not only:
        return list(roots)
    new: dict[Node, Node] = {}
    for node in ancestors(roots, follow):
        followed = new if follow is _ALL else set(follow(node))
        args = [new[arg] if arg in followed else arg for arg in node.args]
        new[node] = remake(node, args) if only is None or node in only else node.rebuilt(args)
    return [new[root] for root in roots]


def rewritten(root: Node, change: Callable[[Node], Node], follow: Follow = _ALL) -> Node:
    """Applies `change` to each node that `follow` reaches, after its operands have been changed."""
    return remade([root], lambda node, args: change(node.rebuilt(args)), follow)[0]


def substituted(root: Node, old: Node, new: Node) -> Node:
    """Gives the graph of `root` with `new` in place of `old`."""

    def may_reach_old(node: Node) -> list[Node]:
        return [arg for arg in node.args if arg.number >= old.number and node is not old]

    return remade([root], lambda *_: new, may_reach_old, only=[old])[0]
