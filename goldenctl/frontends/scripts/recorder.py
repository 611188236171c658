"""Repeating each of a script's operations on nodes, just after it has really run."""

import math
import operator
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.numpy.array import Recorded, as_stored, lift
from goldenctl.frontends.scripts.bit_roundings import note_bit_rounding
from goldenctl.frontends.scripts.elements import MOST_STEPS, Expression, Forms, TooManyStepsError, as_vector, unchanged
from goldenctl.frontends.scripts.heap import Gap, Heap, has_floats, snapshot_of
from goldenctl.graph import moves
from goldenctl.graph.node import Node, current_place
from goldenctl.tensors import trees
from goldenctl.tensors.dtypes import DType, as_dtype
from goldenctl.tensors.interop import from_array

_MOST_EXACT_WRITES = 64  # of slices into one array. A loop that only moves data then goes on without a record.
_MOST_SCALARS = 1 << 16  # From so many on, those that the script has dropped are forgotten.
OUT_OF_TIME = "recording it would take too long"
Replay = Callable[..., Any]
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Budget:
    """The time that recording may add: a few seconds, and some multiple of the script's own time."""

    SECONDS, MULTIPLE = 10, 5

    def __init__(self) -> None:
        self._started, self.spent = time.perf_counter(), 0.0

    def total(self) -> float:
        own = time.perf_counter() - self._started - self.spent
        return self.SECONDS + self.MULTIPLE * own

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.spent += time.perf_counter() - started


_dtype_of: Callable[[type], DType] = cache(lambda kind: as_dtype(np.dtype(kind)))


def is_float(value: Any) -> bool:
    """Says whether a value is one float. Those of ml_dtypes have the kind of NumPy's records."""
    if isinstance(value, float | np.floating):
        return True
    return isinstance(value, np.generic) and value.dtype.kind == "V" and not isinstance(value, np.void)


def _looks_computed(value: Any) -> bool:
    """Says whether a float is none of the fills, masks, powers of two and short decimals that scripts spell out."""
    number = float(value)
    if not math.isfinite(number) or number.is_integer() or abs(math.frexp(number)[0]) == 0.5:
        return False
    digits = getattr(value, "itemsize", 6)  # It is about half of those that its dtype has.
    return bool(type(value)(float(f"{number:.{digits}g}")) != value)


def _harmless(method: _Method) -> _Method:
    """Keeps a method's errors from the script. It then gives None, and an unforeseen error ends the recording."""

    @wraps(method)
    def guarded(self: "ScriptRecorder", *args: Any) -> Any:
        try:
            return method(self, *args)
        except Exception as error:
            if self.is_busy:  # The step that is being repeated becomes a gap.
                raise
            if isinstance(error, GoldenctlError):  # It has a dtype that no device has.
                self.note_escape(explain(error))
            else:
                self.stopped = Gap(current_place(), explain(error))
            return None

    return cast(_Method, guarded)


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
        self.stopped: Gap | None = None  # once the time is up, or the recording has failed
        self._modules = len(sys.modules)
        self._forms, self._most_scalars = Forms(), _MOST_SCALARS
        self._scalars: dict[int, tuple[Any, Expression]] = {}  # While a value lives, no other object gets its id.
        self._by_value: dict[float, Any] = {}  # computed floats, for PyTorch, which hands on copies of them
        # From the first time that floats have left the recording, as through `tolist`, any float may stem from them.
        self._escape: Gap | None = None
        self._escaped_bytes: Gap | None = None  # Only what reads bytes may stem from these.

    def knows(self, value: Any) -> bool:
        return id(value) in self._scalars

    def original_of(self, value: float) -> Any:
        """Gives the computed float of which a value is a copy, or else that value."""
        return self._by_value.get(value, value)

    @_harmless
    def is_exact(self, value: Any) -> bool:
        """Says whether a value is the same for every right kernel, as data and integers are."""
        if trees.is_array(value):
            return self.heap.holds_exact(value)
        return self._scalars[id(value)][1].form.is_exact if self.knows(value) else True

    def note_escape(self, reason: str) -> None:
        self._escape = self._escape or Gap(current_place(), reason)

    def note_bytes(self) -> None:
        reason = "`tobytes` takes computed values out of an array"
        self._escaped_bytes = self._escaped_bytes or Gap(current_place(), reason)

    def note_unpacking(self) -> None:
        """Notes that bytes are turned into plain numbers."""
        self._escape = self._escape or self._escaped_bytes

    def doubt_about(self, values: Any) -> Gap | None:
        """Gives the gap that the plain floats among some values may have come through."""
        if self._escape is None:
            return None
        unknown = (each for each in leaves_of(values) if is_float(each) and not self.knows(each))
        return self._escape if any(map(_looks_computed, unknown)) else None

    def doubt_about_source(self, source: Any) -> Gap | None:
        """Gives the gap that an array's contents may have come through, where they cannot be looked at too."""
        is_raw = isinstance(source, bytes | bytearray | memoryview | Iterator)
        return (self._escape or self._escaped_bytes) if is_raw else self.doubt_about(source)

    @contextmanager
    def working(self) -> Iterator[None]:
        was_busy, self.is_busy = self.is_busy, True
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self.is_busy = was_busy

    def recorded(self, value: Any) -> Any:
        """Gives an operand with a recorded array in place of each array and each known float."""
        if type(value) in (list, tuple):
            return type(value)(map(self.recorded, value))
        if trees.is_array(value):
            return Recorded(self.heap.read(value))
        if not self.knows(value):
            return value
        return Recorded(moves.reshape(as_vector([self._scalars[id(value)][1]]), ()), is_scalar=True)

    def charge(self, since: float) -> None:
        """Counts the time of a hook. Following the script may take half of the budget, and deriving the rest."""
        if self._modules != len(sys.modules):  # PyTorch imports for seconds at some first calls, which is no loop.
            self._modules = len(sys.modules)
            return
        self.budget.spent += time.perf_counter() - since
        if self.budget.spent > Budget.SECONDS / 2 and self.budget.spent > self.budget.total() / 2:
            self.stopped = Gap(current_place(), OUT_OF_TIME)

    def _keep(self, value: Any, expression: Expression) -> None:
        self._scalars[id(value)] = value, expression
        if "torch" in sys.modules and type(value) is float and not expression.form.is_exact and _looks_computed(value):
            self._by_value[value] = value
        if len(self._scalars) > self._most_scalars:
            self._by_value = {}
            # Two references are the table's and the call's own.
            self._scalars = {key: each for key, each in self._scalars.items() if sys.getrefcount(each[0]) > 2}
            self._most_scalars = max(2 * len(self._scalars), _MOST_SCALARS)

    def _keep_node(self, value: Any, node: Node) -> None:
        self._keep(value, self._forms.element(node, node.dtype, 0, self.heap.is_exact))

    @_harmless
    def note_read(self, array: Any, index: tuple[int, ...], element: Any) -> None:
        """Notes that a subscript has read one float."""
        (allocation, place), dtype = self.heap.place_of(array, index), _dtype_of(type(element))
        if allocation.element_dtype is not dtype:
            self.heap.held_by(allocation, array)
        expression = allocation.elements.get(place)
        held = self.heap.before_elements(allocation, array)
        self._keep(element, expression or self._forms.element(held, dtype, place, self.heap.is_exact))

    @_harmless
    def note_write(self, array: Any, index: tuple[int, ...], value: Any) -> None:
        """Notes that one number is about to be written."""
        (allocation, place), dtype = self.heap.place_of(array, index), _dtype_of(array.dtype.type)
        known = self._scalars.get(id(value))
        if known is None and allocation.node is None:  # It stays data.
            allocation.checksum = None
            return
        if allocation.element_dtype is not dtype:
            self.heap.held_by(allocation, array)
        self.heap.before_elements(allocation, array)
        is_as_it_is = known and known[1].form.dtype is dtype
        converted = (
            known[1] if known and is_as_it_is else self._forms.result(unchanged, dtype, (known[1] if known else value,))
        )
        allocation.elements[place], allocation.element_dtype = converted, dtype

    @_harmless
    def note_scalar(self, function: Callable[..., Any], operands: Sequence[Any], result: Any) -> None:
        """Notes what an element-wise function has made of numbers, of which the recording knows some."""
        if not isinstance(result, float | np.generic) or isinstance(result, np.bool_) or self.knows(result):
            return
        if not self.doubt_about(operands):  # Else it stays unknown, and is doubted in turn.
            expressions = tuple(map(self._expression_of, operands))
            self._keep(result, self._forms.result(function, _dtype_of(type(result)), expressions))

    def _expression_of(self, number: Any) -> Any:
        return self._scalars.get(id(number), (None, number))[1]

    @_harmless
    def note_sum(self, terms: Sequence[Any], result: Any) -> None:
        """Notes that Python's `sum` has added numbers, of which the recording knows some."""
        if is_float(result) and not (self.knows(result) or self.doubt_about(terms)):
            total, dtype = self._expression_of(terms[0]), _dtype_of(type(result))
            for term in terms[1:]:
                total = self._forms.result(operator.add, dtype, (total, self._expression_of(term)))
            self._keep(result, total)

    @_harmless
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
                    self._remember(value)
                elif not gap:
                    self.heap.seal(value)
            elif node and not node.is_constant:
                self._keep_node(value, node)
            elif gap:
                self._keep_node(value, self.heap.input_of(snapshot_of(value), gap))

    @_harmless
    def _remember(self, array: Any) -> None:
        with self.working():
            note_bit_rounding(self.heap, array)
            self.heap.remember(array)

    def follow(
        self, run: Callable[[], Any], replay: Replay | None, operands: Sequence[Any], changed: Any = None
    ) -> Any:
        """Runs an operation for real, and then repeats it on recorded operands. It writes into the arrays `changed`.

        `replay` takes a function that turns any operand into a recorded one, and gives the recorded results.
        """
        started = time.perf_counter()
        if self.heap.is_crowded():
            self.heap.sweep(self._forms.arrays())
        targets = [each for each in leaves_of(changed) if trees.is_array(each)]
        given = [each for each in leaves_of(operands) if trees.is_array(each) or self.knows(each)]
        doubt = self.doubt_about(operands)
        if targets:  # Data must be read before it is overwritten.
            self._repeat(replay, given, targets, None, doubt)
        self.charge(started)
        result, started = run(), time.perf_counter()
        for each in targets:
            self._remember(each)
        if not targets and any(self._is_news(each, given) for each in leaves_of(result)):
            self._repeat(replay, given, targets, result, doubt)
        self.charge(started)
        return result

    @_harmless
    def is_plain_loop(self, array: Any, values: Any) -> bool:
        """Says whether a write only copies data, into an array that takes very many such writes."""
        allocation = self.heap.allocation_of(array)
        is_frequent = allocation.writes >= _MOST_EXACT_WRITES
        return is_frequent and self.is_exact(array) and all(map(self.is_exact, leaves_of(values)))

    @_harmless
    def _is_news(self, result: Any, given: Sequence[Any]) -> bool:
        if trees.is_array(result):
            return not self.heap.find(result)
        return bool(given) and is_float(result) and not self.knows(result)

    @_harmless
    def _repeat(
        self, replay: Replay | None, given: Sequence[Any], targets: Sequence[Any], result: Any, doubt: Gap | None
    ) -> None:
        if doubt:
            self.note_lost([*targets, result], doubt)
            return
        self.steps += bool(given)
        reason = str(TooManyStepsError()) if self.steps > MOST_STEPS else ""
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

    @_harmless
    def note_gap(self, given: Sequence[Any], results: Sequence[Any], reason: str) -> None:
        """Takes results for data. That is a gap, unless they are integers that come from exact operands."""
        are_exact = all(map(self.is_exact, given))
        for each in leaves_of(results):
            is_computed = is_float(each) or (trees.is_array(each) and has_floats(each))
            self.note_lost(each, Gap(current_place(), reason) if given and (is_computed or not are_exact) else None)

    @_harmless
    def note_lost(self, results: Any, gap: Gap | None) -> None:
        """Takes results for data from now on, whatever was known of them."""
        for each in leaves_of(results):
            if trees.is_array(each) and self.heap.find(each):
                self.heap.forget(each, gap)
            else:
                self.note_results(each, None, gap)


def _substituted(stand_ins: dict[int, Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_substituted(stand_ins, each) for each in value)
    return stand_ins.get(id(value), value)


def _fitted(found: Any, real: Any) -> Node:
    """Gives a recorded result in the real one's shape and dtype, which differ where a Python float was an operand."""
    node = found.node if hasattr(found, "node") else lift(found).node
    view = from_array(real)
    return moves.reshape(as_stored(node, view.dtype), view.shape)
