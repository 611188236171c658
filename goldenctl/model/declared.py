"""What a case says of its kernel's arithmetic."""

from dataclasses import dataclass
from typing import Final, Literal

from goldenctl.support.parameters import checked, require
from goldenctl.tensors.dtypes import DType

_TREE = " tree"


Route = Literal["as written", "other"]
AS_WRITTEN: Final = "as written"
OTHER_ROUTE: Final = "other"


@dataclass(frozen=True)
class Declared:
    """A case's keys `compute` and `accumulate`. None leaves the default."""

    compute: DType | None = None
    accumulate: DType | None = None
    is_tree: bool = False

    @classmethod
    def parse(cls, compute: object = None, accumulate: object = None) -> "Declared":
        """Checks the two keys. `accumulate` is a dtype, or one followed by the word "tree"."""
        is_tree = isinstance(accumulate, str) and accumulate.strip().lower().endswith(_TREE)
        accumulate = str(accumulate).strip()[: -len(_TREE)] if is_tree else accumulate
        steps = None if compute is None else checked("compute", compute, DType)
        sums = None if accumulate is None else checked("accumulate", accumulate, DType)
        sums = sums if sums and sums.is_float else None  # Integer sums are exact at any width.
        for key, dtype in (("compute", steps), ("accumulate", sums)):
            require(dtype is None or (dtype.is_float and dtype.bits >= 16), f"{key} must be a float of 16 bits or more")
        require(sums or not is_tree, "accumulate: only a float can be summed in a tree")
        return cls(steps, sums, is_tree)

    def as_keys(self) -> dict[str, str]:
        keys = {}
        if self.compute:
            keys["compute"] = self.compute.name
        if self.accumulate:
            keys["accumulate"] = self.accumulate.name + (_TREE if self.is_tree else "")
        return keys
