"""NumPy's slices share memory with their source, and ours do not. A formula that relies on it is refused."""

from dataclasses import dataclass
from typing import Any

from goldenctl.errors import GoldenctlError

_VIEWS = {
    "transpose",
    "swapaxes",
    "moveaxis",
    "reshape",
    "ravel",
    "expand_dims",
    "squeeze",
    "flip",
    "split",
    "array_split",
}


def makes_view(name: str, args: tuple[Any, ...]) -> bool:
    if name != "getitem":
        return name in _VIEWS
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    return all(part is None or part is ... or isinstance(part, int | slice) for part in parts)


@dataclass(eq=False)
class Memory:
    """Stands for the memory that NumPy would give an array."""

    base: "Memory | None" = None
    base_writes: int = 0  # when this view was taken
    writes: int = 0
    written_view: "Memory | None" = None  # a view whose write has not been assigned back

    def view(self) -> "Memory":
        return Memory(self, self.writes)

    def write(self) -> None:
        self.writes += 1
        view = self
        while view.base:
            view.base.written_view, view = view, view.base

    def take_back(self, view: "Memory") -> None:
        """`y[part] *= 2` writes to a view and then assigns it, which is sound."""
        if self.written_view is view:
            self.written_view = None

    def check(self) -> None:
        view, is_stale = self, self.written_view is not None
        while view.base:
            is_stale |= view.base.writes != view.base_writes or view.base.written_view not in (None, view)
            view = view.base
        if is_stale:
            raise GoldenctlError(
                "this array was changed through another that shares its memory, which a formula cannot follow; "
                "assign with y[index] = ..., or work on a .copy()"
            )
