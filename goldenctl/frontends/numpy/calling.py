"""Running a NumPy function under the recorder, and what each front end does in such a run."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.numpy.creating import recording_new_arrays
from goldenctl.graph import leaves
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.interop import from_array


class Call(Protocol):
    """A front end's part in one run of a function."""

    def argument(self, value: Any) -> Any:
        """What the function gets for one of the caller's values, or for a node."""

    def node(self, value: Any) -> Node | None:
        """None for what is no array of this front end's."""

    def dtype(self, dtype: DType) -> Any:
        """As the formula would name it."""

    def is_changed(self, argument: Any, before: Node) -> bool:
        """Whether the function wrote to it."""

    def are_same(self, one: Any, other: Any) -> bool:
        """Whether two values are the same elements of one memory."""

    def session(self) -> AbstractContextManager[object]:
        """From the first argument to the last result."""

    def running(self) -> AbstractContextManager[object]:
        """While the function itself runs."""


class NumpyCall:
    """With `are_tables`, arrays are constants and not inputs."""

    def __init__(self, are_tables: bool = False) -> None:
        self._are_tables = are_tables
        self._given: list[tuple[np.ndarray[Any, Any], Recorded]] = []

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return Recorded(value)
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU" + "c" * self._are_tables or value.dtype.names:
            return value
        twin = next((each for array, each in self._given if np.shares_memory(array, value)), None)
        name = f"array {len(self._given)}"
        node = lift(value).node if self._are_tables else leaves.of_input(name, from_array(value))
        self._given.append((value, Recorded(node, value.flags.c_contiguous, twin=twin)))
        return self._given[-1][1]

    def node(self, value: Any) -> Node | None:
        return value.node if isinstance(value, Recorded) else None

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def is_changed(self, argument: Any, before: Node) -> bool:
        return argument.node is not before

    def are_same(self, one: Any, other: Any) -> bool:
        are_recorded = isinstance(one, Recorded) and isinstance(other, Recorded)
        return one is other or (are_recorded and one.shares_memory(other) and one.node is other.node)

    def session(self) -> AbstractContextManager[object]:
        return nullcontext()

    def running(self) -> AbstractContextManager[object]:
        return recording_new_arrays()
