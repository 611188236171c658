"""Runs a NumPy function under the recorder, and defines what each front end does in such a run."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.numpy.creating import recording_new_arrays
from goldenctl.frontends.snapshots import Snapshot
from goldenctl.graph import leaves
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.interop import from_array


class Call:
    """A front end's part in one run of a function. This base class leaves the caller's NumPy arrays plain."""

    def argument(self, value: Any) -> Any:
        """Gives what the function receives for one of the caller's values, or for a node."""
        return value

    def node(self, value: Any) -> Node | None:
        """Gives a value's node, or None if this front end did not record the value."""
        return value.node if isinstance(value, Recorded) else None

    def dtype(self, dtype: DType) -> Any:
        """Gives a dtype in the form that the function's library takes."""
        return dtype

    def is_changed(self, argument: Any, before: Node) -> bool:
        """Says whether the function wrote to an argument."""
        return argument.node is not before

    def are_same(self, one: Any, other: Any) -> bool:
        """Says whether two values are the same elements of one memory."""
        are_recorded = isinstance(one, Recorded) and isinstance(other, Recorded)
        return one is other or (are_recorded and one.shares_memory(other) and one.node is other.node)

    def session(self) -> AbstractContextManager[Snapshot]:
        """Gives the context that lasts from the first argument to the last result, and then restores its snapshot."""
        return Snapshot()

    def running(self) -> AbstractContextManager[object]:
        """Gives the context in which the function itself runs."""
        return nullcontext()


class NumpyCall(Call):
    """Records a function's NumPy arrays. With `are_tables`, they are constants and not inputs."""

    def __init__(self, are_tables: bool = False) -> None:
        self._are_tables = are_tables
        self._given: list[tuple[np.ndarray[Any, Any], Recorded]] = []

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return Recorded(value)
        plain_kinds = "OSUc" if self._are_tables else "OSU"
        if not isinstance(value, np.ndarray) or value.dtype.kind in plain_kinds or value.dtype.names:
            return value
        twin = next((each for array, each in self._given if np.shares_memory(array, value)), None)
        name = f"array {len(self._given)}"
        node = lift(value).node if self._are_tables else leaves.of_input(name, from_array(value))
        self._given.append((value, Recorded(node, value.flags.c_contiguous, twin=twin)))
        return self._given[-1][1]

    def running(self) -> AbstractContextManager[object]:
        return recording_new_arrays()
