"""A trace, cut into loops and the NumPy calls between them. Only what those calls take and give is held in memory."""

import ctypes
import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldenctl.tensors.fusing import loops
from goldenctl.tensors.fusing.geometry import Geometry
from goldenctl.tensors.fusing.instructions import has_instructions, is_held_by_loops
from goldenctl.tensors.fusing.tracing import NotTraceable, Step, Trace

Arrays = Sequence[NDArray[Any]]
_POINTER = ctypes.c_char * 8


@dataclass(eq=False)
class _Phase:
    """A loop, and then the calls that were waiting for it."""

    steps: dict[int, Step]
    reads: list[int]
    writes: list[int]
    guards: list[int]
    calls: list[int]


@lru_cache(1024)
def _sizes_and_strides(phase: _Phase, geometry: Geometry) -> bytes:
    """Gives the part of a loop's table that is the same in each call."""
    table = list(geometry.sizes)
    for step in (phase.steps[place] for place in (*phase.reads, *phase.writes)):
        strides = geometry.strides[step.detail] if step.op == "array" else geometry.dense_strides(step.dtype.itemsize)
        table += strides[:2]
    return struct.pack(f"{len(table)}q", *table)


def _address(array: NDArray[Any]) -> bytes:
    """Gives an array's data pointer, which NumPy's C interface puts first. `ctypes.data` takes five times as long."""
    return _POINTER.from_address(id(array) + object.__basicsize__).raw


def _spread(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return array if array.shape == shape else np.broadcast_to(array, shape)


class Program:
    """A trace as a series of phases. `per_row` are the arrays that do not change along a row."""

    def __init__(self, trace: Trace, results: Sequence[int], per_row: Collection[int]) -> None:
        self._steps, self._results = list(trace.steps), results
        self.answers = tuple(trace.guards.values())
        if len(trace.guards) > loops.MOST_GUARDS:
            raise NotTraceable
        self._given = {place: step.detail for place, step in enumerate(self._steps) if step.op == "array"}
        self._per_row = {place for place, array in self._given.items() if array in per_row}
        used = self._needed([*results, *trace.guards], lambda _: False)
        if not all(is_held_by_loops(step.dtype) for step in used.values()):
            raise NotTraceable
        self.passes, calls_before = len(used), dict[int, int]()
        for place, step in used.items():
            calls_before[place] = max((calls_before[arg] for arg in step.args), default=0) + self._is_call(place)
        self._phases = []
        for turn in range(1, max(calls_before.values()) + 1):
            calls = [place for place in used if self._is_call(place) and calls_before[place] == turn]
            operands = [arg for place in calls for arg in used[place].args if used[arg].op != "constant"]
            self._phases.append(self._phase(operands, [], calls))
        self._phases.append(self._phase(results, list(trace.guards), []))
        self.lengths = [len(phase.steps) for phase in self._phases if phase.steps]
        self._loops: list[Callable[[bytes], int] | None] = []

    def _is_call(self, place: int) -> bool:
        step = self._steps[place]
        return bool(step.args) and not has_instructions(step.op, self._steps[step.args[0]].dtype)

    def _is_held(self, place: int) -> bool:
        return place in self._given or self._is_call(place)

    def _needed(self, wanted: Sequence[int], is_given: Callable[[int], bool]) -> dict[int, Step]:
        found = set(wanted)
        for place in reversed(range(len(self._steps))):
            if place in found and not is_given(place):
                found.update(self._steps[place].args)
        return {place: self._steps[place] for place in sorted(found)}

    def _phase(self, wanted: Sequence[int], guards: list[int], calls: list[int]) -> _Phase:
        writes = [place for place in dict.fromkeys(wanted) if not self._is_held(place)]
        steps = self._needed([*writes, *guards], self._is_held)
        reads = [place for place in steps if self._is_held(place)]
        return _Phase(steps, reads, writes, guards, calls)

    @property
    def is_compiled(self) -> bool:
        return bool(self._loops)

    def _compiled(self, phase: _Phase) -> Callable[[bytes], int] | None:
        if not phase.steps:
            return lambda _: 0
        return loops.compiled(loops.loop_text(phase.steps, phase.reads, self._per_row, phase.writes, phase.guards))

    def _call(self, step: Step, held: dict[int, NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
        args = [_spread(held[arg], shape) if arg in held else self._steps[arg].constant for arg in step.args]
        return np.ascontiguousarray((step.detail or getattr(np, step.op))(*args), step.dtype)

    def run(self, arrays: Arrays, geometry: Geometry) -> tuple[list[NDArray[Any]], tuple[bool, ...]] | None:
        """Gives the results, and the arrays' answer to each guard. Gives None if no machine code can be had."""
        self._loops = self._loops or [*map(self._compiled, self._phases)]
        held, shape, broken = {place: arrays[array] for place, array in self._given.items()}, geometry.shape, 0
        for phase, loop in zip(self._phases, self._loops, strict=True):
            if loop is None:
                return None
            for place in phase.writes:
                held[place] = np.empty(shape, self._steps[place].dtype)
            addresses = [_address(held[place]) for place in phase.reads + phase.writes]
            broken = loop(_sizes_and_strides(phase, geometry) + b"".join(addresses))
            for place in phase.calls:
                held[place] = self._call(self._steps[place], held, shape)
        results = [_spread(held[place], shape) for place in self._results]
        return results, tuple([not broken >> bit & 1 for bit in range(len(self.answers))])
