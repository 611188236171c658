"""Repeating each of a script's operations on nodes, just after it has really run."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from goldenctl.errors import explain
from goldenctl.frontends.numpy.array import Recorded, as_stored, lift
from goldenctl.frontends.scripts.heap import Gap, Heap, snapshot_of
from goldenctl.graph import moves
from goldenctl.graph.node import Node, current_place
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_array

_MOST_STEPS = 20_000  # that are recorded for one file. More come only from loops over single elements.
_MOST_EXACT_WRITES = 64  # into one array. A loop that only moves data then goes on without a record.
_TOO_MANY_STEPS = f"it takes over {_MOST_STEPS:,} steps, as a loop over single elements does"
OUT_OF_TIME = "recording it would take too long"
Replay = Callable[..., Any]


class Budget:
    """The time that recording may add: a few seconds, and some multiple of the script's own time."""

    SECONDS, MULTIPLE = 10, 10

    def __init__(self) -> None:
        self._started, self._spent = time.perf_counter(), 0.0

    def left(self) -> float:
        own = time.perf_counter() - self._started - self._spent
        return self.SECONDS + self.MULTIPLE * own - self._spent

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._spent += time.perf_counter() - started


class _Scalar(NamedTuple):
    """A float that came out of an array. Its node is made only if something is computed from it."""

    value: Any  # While it lives, no other object gets its id.
    node: Callable[[], Node]
    is_exact: bool


def is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (isinstance(value, np.generic) and value.dtype.kind == "V")


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        for each in tree:
            yield from leaves_of(each)
    else:
        yield tree


class ScriptRecorder:
    def __init__(self) -> None:
        self.heap, self.budget = Heap(), Budget()
        self.steps = 0  # since the last file was written
        self.is_busy = False  # whether the code that now runs is the recorder's own
        self._scalars: dict[int, _Scalar] = {}
        # From the first time that floats have left the recording, as through `tolist`, any float may stem from them.
        self._escape: Gap | None = None

    def knows(self, value: Any) -> bool:
        return id(value) in self._scalars

    def is_exact(self, value: Any) -> bool:
        """Says whether a value is the same for every right kernel, as data and integers are."""
        if trees.is_array(value):
            return self.heap.holds_exact(value)
        return self._scalars[id(value)].is_exact if self.knows(value) else True

    def note_escape(self, reason: str) -> None:
        self._escape = self._escape or Gap(current_place(), reason)

    def doubt_about(self, values: Any) -> Gap | None:
        """Gives the gap that plain floats may have come through. Whole numbers and infinities are fills and masks."""
        if self._escape is None:
            return None
        unknown = (each for each in leaves_of(values) if is_float(each) and not self.knows(each))
        is_raw = isinstance(values, bytes | bytearray | Iterator)
        return self._escape if is_raw or any(float(each) % 1 > 0 for each in unknown) else None

    @contextmanager
    def working(self) -> Iterator[None]:
        self.is_busy = True
        try:
            with self.budget.spending(), np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self.is_busy = False

    def recorded(self, value: Any) -> Any:
        """Gives an operand with a recorded array in place of each array and each known float."""
        if type(value) in (list, tuple):
            return type(value)(map(self.recorded, value))
        if trees.is_array(value):
            return Recorded(self.heap.read(value))
        return Recorded(self._scalars[id(value)].node(), is_scalar=True) if self.knows(value) else value

    def note_element(self, array: Any, index: Any, element: Any) -> None:
        """Notes a float that a subscript has read. Most are only copied elsewhere, so no node is made yet."""
        region, heap = self.heap.region_of(array), self.heap
        is_exact = heap.holds_exact(array)
        if is_exact and region.allocation.node is None and region.allocation.writes:  # It changes all the time.
            self._scalars[id(element)] = _Scalar(element, lambda: heap.input_of(snapshot_of(element)), True)
            return
        held = heap.held_by(region.allocation, array)
        self._scalars[id(element)] = _Scalar(element, lambda: Recorded(region.read_from(held))[index].node, is_exact)

    def note_results(self, real: Any, found: Any, gap: Gap | None = None) -> None:
        """Gives each new array or float in `real` the node at the same place in `found`. Without one it is data."""
        nodes = list(leaves_of(found)) if found is not None else []
        for place, value in enumerate(leaves_of(real)):
            is_new_array = trees.is_array(value) and not self.heap.find(value)
            if not (is_new_array or (is_float(value) and not self.knows(value))):
                continue
            node = _fitted(nodes[place], value) if nodes else None
            if is_new_array:
                self.heap.add(value, gap)
                if node and not node.is_constant:
                    self.heap.write(value, node)
                    self.heap.remember(value)
            elif node and not node.is_constant:
                self._scalars[id(value)] = _Scalar(value, partial(_same, node), self.heap.is_exact(node))
            elif gap:
                self._scalars[id(value)] = _Scalar(value, partial(self._lost_scalar, value, gap), False)

    def _lost_scalar(self, value: Any, gap: Gap) -> Node:
        return self.heap.input_of(snapshot_of(value), gap)

    def _refusal(self) -> str | None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            return _TOO_MANY_STEPS
        return OUT_OF_TIME if self.budget.left() < 0 else None

    def follow(
        self, run: Callable[[], Any], replay: Replay | None, operands: Sequence[Any], changed: Any = None
    ) -> Any:
        """Runs an operation for real, and then repeats it on recorded operands. It writes into the arrays `changed`.

        `replay` takes a function that turns any operand into a recorded one, and gives the recorded results.
        """
        targets = [each for each in leaves_of(changed) if trees.is_array(each)]
        given = [each for each in leaves_of(operands) if trees.is_array(each) or self.knows(each)]
        if not targets:
            result = run()
            if any(self._is_news(each, given) for each in leaves_of(result)):
                self._repeat(replay, given, targets, result)
            return result
        self._repeat(replay, given, targets, None)  # Data must be read before it is overwritten.
        result = run()
        for each in targets:
            self.heap.remember(each)
        return result

    def is_plain_loop(self, array: Any, values: Any) -> bool:
        """Says whether a write only copies data, into an array that takes very many such writes."""
        allocation = self.heap.allocation_of(array)
        is_frequent = allocation.writes >= _MOST_EXACT_WRITES
        return is_frequent and self.is_exact(array) and all(map(self.is_exact, leaves_of(values)))

    def _is_news(self, result: Any, given: Sequence[Any]) -> bool:
        if trees.is_array(result):
            return not self.heap.find(result)
        return bool(given) and is_float(result) and not self.knows(result)

    def _repeat(self, replay: Replay | None, given: Sequence[Any], targets: Sequence[Any], result: Any) -> None:
        reason = self._refusal() if given else None
        if given and replay and not reason:
            try:
                with self.working():
                    stand_ins = {id(each): self.recorded(each) for each in given}
                    found = replay(partial(_substituted, stand_ins))
                    for each in targets:
                        self.heap.write(each, stand_ins[id(each)].node)
                    self.note_results(result, found)
                return
            except Exception as error:  # The script has its result all the same.
                reason = explain(error)
        self.note_gap(given, [*targets, result], reason or "this call is not recorded")

    def note_gap(self, given: Sequence[Any], results: Sequence[Any], reason: str) -> None:
        """Takes results for data. That is a gap, unless they are integers that come from exact operands."""
        are_exact = all(map(self.is_exact, given))
        for each in leaves_of(results):
            is_computed = is_float(each) or (trees.is_array(each) and _has_floats(each))
            gap = Gap(current_place(), reason) if given and (is_computed or not are_exact) else None
            if trees.is_array(each) and self.heap.find(each):
                self.heap.forget(each, gap)
            else:
                self.note_results(each, None, gap)


def _has_floats(array: Any) -> bool:
    return array.dtype.kind not in "biu" if isinstance(array, np.ndarray) else array.is_floating_point()


def _same(node: Node) -> Node:
    return node


def _substituted(stand_ins: dict[int, Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_substituted(stand_ins, each) for each in value)
    return stand_ins.get(id(value), value)


def _fitted(found: Any, real: Any) -> Node:
    """Gives a recorded result in the real one's shape and dtype, which differ where a Python float was an operand."""
    node = found.node if hasattr(found, "node") else lift(found).node
    if type(real) is float:
        return moves.reshape(node, ())
    return moves.reshape(as_stored(node, from_array(real).dtype), tuple(real.shape))
