"""The one way to match a graph: a pattern describes some steps, and gives their nodes by name.

For example, this finds `x / sum(x)`, even if casts and reshapes lie between the two:

    total = through({"reshape", "retype"}, step("sum", ANY.named("x")))
    if found := step("divide", ANY.named("x"), total).match(node):
        print(found["x"])
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node

Found = dict[str, Node]


@dataclass(frozen=True)
class Pattern:
    """A test of a node and its operands. `bind` adds to the names found so far, or gives None for a mismatch."""

    bind: Callable[[Node, Found], Found | None]

    def match(self, node: Node) -> Found | None:
        """Gives the named nodes, or None if the pattern does not fit. The node itself has the name "node"."""
        return self.bind(node, {"node": node})

    def named(self, name: str) -> "Pattern":
        """Gives the matched node a name. A name that is used twice must be the same node both times."""

        def bind(node: Node, found: Found) -> Found | None:
            return self.bind(node, found | {name: node}) if found.get(name, node) is node else None

        return Pattern(bind)

    def where(self, condition: Callable[[Node], object]) -> "Pattern":
        """Adds a condition, which is tested only on a node that fits otherwise."""

        def bind(node: Node, found: Found) -> Found | None:
            matched = self.bind(node, found)
            return matched if matched and condition(node) else None

        return Pattern(bind)

    def __or__(self, other: "Pattern") -> "Pattern":
        return Pattern(lambda node, found: self.bind(node, found) or other.bind(node, found))


def step(ops: str | Container[str], *operands: Pattern, commutes: bool = False) -> Pattern:
    """Matches a step of the given primitives whose first operands match, or match in reverse if it `commutes`."""
    names = (ops,) if isinstance(ops, str) else ops

    def in_order(args: tuple[Node, ...], found: Found) -> Found | None:
        for pattern, arg in zip(operands, args, strict=False):
            if not (matched := pattern.bind(arg, found)):
                return None
            found = matched
        return found

    def bind(node: Node, found: Found) -> Found | None:
        if node.op not in names:
            return None
        return in_order(node.args, found) or (in_order(node.args[::-1], found) if commutes else None)

    return Pattern(bind)


def through(ops: Container[str], inner: Pattern) -> Pattern:
    """Matches `inner` behind any number of steps of the given primitives."""
    return Pattern(lambda node, found: inner.bind(behind(node, ops), found))


def scalar(value: float | None = None) -> Pattern:
    """Matches a constant number, however it is broadcast: the given one, or else any."""
    return ANY.where(lambda node: scalar_of(node) is not None and value in (None, scalar_of(node)))


def behind(node: Node, ops: Container[str]) -> Node:
    """Follows first operands past all steps of the given primitives, and gives the first other node."""
    while node.op in ops:
        node = node.args[0]
    return node


def as_transposed(node: Node, skipped: Container[str]) -> tuple[Node, tuple[int, ...]]:
    """Looks behind transposes and `skipped` steps. Gives the array there, and the order in which `node` has its axes."""
    order = tuple(range(node.ndim))
    while (node.op == "transpose" or node.op in skipped) and (node.op != "cast" or node.args[0].dtype.kind == "int"):
        order = tuple(node["order"][axis] for axis in order) if node.op == "transpose" else order
        node = node.args[0]
    return node, order


ANY = Pattern(lambda _, found: found)
SQUARE = step("multiply").where(lambda node: node.args[0] is node.args[1])
