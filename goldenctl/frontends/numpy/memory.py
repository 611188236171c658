"""Models the memory that NumPy would give an array, and the views that share it."""

from collections.abc import Callable
from dataclasses import dataclass

from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import iota
from goldenctl.graph.moves import reshape
from goldenctl.graph.node import Node


@dataclass(frozen=True)
class Lens:
    """Describes a view: `get` reads it from its base, and `put` writes it back. A read-only view has no `put`."""

    get: Callable[[Node], Node]
    put: Callable[[Node, Node], Node] | None = None


def _through(lenses: tuple[Lens, ...], node: Node) -> Node:
    for lens in lenses:
        node = lens.get(node)
    return node


class Memory:
    """Holds the node of an array and its views. If NumPy may give a view or a copy, the two memories are twins.

    Twins hold the same until one is written. From then on the other is not known, and reading it is refused.
    """

    def __init__(self, node: Node, twin: "Memory | None" = None) -> None:
        self._node = node
        self._writes: list[int] = twin._writes if twin else [0]  # to this memory and all its twins
        self._version = self._writes[0]

    @property
    def version(self) -> int:
        return self._version

    def whole(self) -> Node:
        return self._node

    def store(self, new: Node) -> None:
        self._node = new
        self._writes[0] += 1
        self._version = self._writes[0]

    @property
    def is_current(self) -> bool:
        return self.version == self._writes[0]

    def read(self, lenses: tuple[Lens, ...]) -> Node:
        if not self.is_current:
            raise GoldenctlError(
                "this array may share its memory with one that was changed since, depending on their strides; "
                "work on a .copy()"
            )
        return _through(lenses, self.whole())

    def places(self, lenses: tuple[Lens, ...]) -> Node:
        """Gives the position in the memory of each element of a view."""
        return _through(lenses, reshape(iota(self.whole().size), self.whole().shape))

    def write(self, lenses: tuple[Lens, ...], new: Node) -> None:
        bases = [self.read(())]
        for lens in lenses[:-1]:
            bases.append(lens.get(bases[-1]))
        for lens, base in zip(reversed(lenses), reversed(bases), strict=False):
            if lens.put is None:
                raise ValueError("assignment destination is read-only")
            new = lens.put(base, new)
        self.store(new)
