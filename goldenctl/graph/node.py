"""The nodes of a graph, and walks over them."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from goldenctl.origins import is_library
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType

Place = tuple[str, int]  # a file of the user's, and a line
_NUMBERS = itertools.count()


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One step. It is never changed, and its number is higher than its operands'."""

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
        """The same step on other operands of the same shapes, perhaps with other parameters."""
        args = tuple(args)
        if args == self.args and not params:
            return self
        return _shared(self.op, args, self.shape, self.dtype, self.params | params, self.place)

    def then(self, op: str, *others: "Node", **params: Any) -> "Node":
        """A further step that keeps this one's shape, dtype and place."""
        return _shared(op, (self, *others), self.shape, self.dtype, params, self.place)


@dataclass
class Graph:
    """While it is open, equal steps on equal operands are one node, however often a formula spells them."""

    caller: FrameType | None = None  # Lines are those of the user's code that runs below this frame.
    nodes: dict[object, Node] = field(default_factory=dict)

    @contextmanager
    def opened(self) -> Iterator["Graph"]:
        token = _OPEN.set(self)
        try:
            yield self
        finally:
            _OPEN.reset(token)


Follow = Callable[[Node], Iterable[Node]]  # the operands that a walk goes on to
_OPEN: ContextVar[Graph | None] = ContextVar("graph", default=None)
_is_library = cache(is_library)


def _users_line() -> Place | None:
    graph = _OPEN.get()
    frame: FrameType | None = sys._getframe(2) if graph and graph.caller else None
    while graph and frame and frame is not graph.caller:
        if not _is_library(frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def _shared(
    op: str, args: tuple[Node, ...], shape: Shape, dtype: DType, params: dict[str, Any], place: Place | None
) -> Node:
    graph, key = _OPEN.get(), (op, args, shape, dtype, *params.items())
    if graph and (known := graph.nodes.get(key)):
        return known
    is_constant = op != "input" and all(arg.is_constant for arg in args)
    node = Node(op, args, shape, dtype, params, place, math.prod(shape), is_constant)
    if graph:
        graph.nodes[key] = node
    return node


def make(op: str, args: Iterable[Node], shape: Iterable[int], dtype: DType, **params: Any) -> Node:
    return _shared(op, tuple(args), tuple(shape), dtype, params, _users_line())


def ancestors(roots: Iterable[Node], follow: Follow = lambda node: node.args) -> list[Node]:
    """The roots and all that they reach, operands first. A formula may be far deeper than Python's stack."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for arg in follow(pending.pop()):
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=lambda node: node.number)


def remade(
    roots: Sequence[Node], remake: Callable[[Node, list[Node]], Node], follow: Follow = lambda node: node.args
) -> list[Node]:
    """`remake` gets each node that `follow` reaches as it was, and its new operands."""
    new: dict[Node, Node] = {}
    for node in ancestors(roots, follow):
        followed = set(follow(node))
        new[node] = remake(node, [new[arg] if arg in followed else arg for arg in node.args])
    return [new[root] for root in roots]


def rewritten(root: Node, change: Callable[[Node], Node], follow: Follow = lambda node: node.args) -> Node:
    """`change` gets each node that `follow` reaches, with its operands already changed."""
    return remade([root], lambda node, args: change(node.rebuilt(args)), follow)[0]
