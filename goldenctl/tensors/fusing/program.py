"""A trace, cut into loops and the NumPy calls between them. Only what those calls take and give is held in memory."""

import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldenctl.tensors.fusing import loops
from goldenctl.tensors.fusing.instructions import has_instructions
from goldenctl.tensors.fusing.tracing import NotTraceable, Step, Trace

Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Geometry:
    """Arrays that broadcast to `shape`, as three axes of `sizes`. Each has a stride in bytes along each of those."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, arrays: Arrays, keeps_rows: bool) -> "Geometry | None":
        """Describes arrays that have long rows and are row-major, as NumPy's results then are. Others give None."""
        shape = np.broadcast(*arrays).shape
        if 0 in shape:
            return None
        padded = [
            (0,) * (len(shape) - x.ndim) + tuple(s * (n > 1) for s, n in zip(x.strides, x.shape, strict=True))
            for x in arrays
        ]
        axes: list[tuple[int, tuple[int, ...]]] = []
        for axis, (size, strides) in enumerate(zip(shape, zip(*padded, strict=True), strict=True)):
            may_merge = axes and not (keeps_rows and axis == len(shape) - 1)
            if may_merge and axes[-1][1] == tuple(size * stride for stride in strides):
                axes[-1] = axes[-1][0] * size, strides
            elif size > 1:
                axes.append((size, strides))
        if not 0 < len(axes) <= 3 or axes[-1][0] < loops.WIDTH or (keeps_rows and shape[-1] == 1):
            return None
        sizes, by_axis = zip(*[(1, (0,) * len(arrays))] * (3 - len(axes)), *axes, strict=True)
        by_array = tuple(zip(*by_axis, strict=True))
        for x, (outer, middle, inner) in zip(arrays, by_array, strict=True):
            if inner not in (0, x.itemsize) or min(outer, middle) < 0 or 0 < outer < middle:
                return None
        return cls(shape, sizes, by_array)

    def dense_strides(self, itemsize: int) -> tuple[int, ...]:
        return self.sizes[1] * self.sizes[2] * itemsize, self.sizes[2] * itemsize, itemsize


@dataclass
class _Phase:
    """A loop, and then the calls that were waiting for it."""

    text: str | None
    reads: list[int]
    writes: list[int]
    calls: list[int]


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
        self.passes, calls_before = len(used), dict[int, int]()
        for place, step in used.items():
            calls_before[place] = max((calls_before[arg] for arg in step.args), default=0) + self._is_call(place)
        self._phases = []
        for turn in range(1, max(calls_before.values()) + 1):
            calls = [place for place in used if self._is_call(place) and calls_before[place] == turn]
            operands = [arg for place in calls for arg in used[place].args if used[arg].op != "constant"]
            self._phases.append(self._phase(operands, [], calls))
        self._phases.append(self._phase(results, list(trace.guards), []))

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
        text = loops.loop_text(steps, reads, self._per_row, writes, guards) if steps else None
        return _Phase(text, reads, writes, calls)

    @cached_property
    def key(self) -> int:
        return hash(tuple(phase.text for phase in self._phases))

    @cached_property
    def lengths(self) -> list[int]:
        """Counts the instructions of each loop."""
        return [phase.text.count("\n") for phase in self._phases if phase.text]

    @cached_property
    def _loops(self) -> list[Callable[[bytes], int] | None]:
        return [loops.compiled(phase.text) if phase.text else lambda _: 0 for phase in self._phases]

    def _call(self, step: Step, held: dict[int, NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
        args = [np.broadcast_to(held[arg], shape) if arg in held else self._steps[arg].constant for arg in step.args]
        return np.ascontiguousarray((step.detail or getattr(np, step.op))(*args), step.dtype)

    def run(self, arrays: Arrays, geometry: Geometry) -> tuple[list[NDArray[Any]], tuple[bool, ...]] | None:
        """Gives the results, and the arrays' answer to each guard. Gives None if no machine code can be had."""
        given, shape = self._given, geometry.shape
        held, broken = {place: arrays[array] for place, array in given.items()}, 0
        for phase, loop in zip(self._phases, self._loops, strict=True):
            if loop is None:
                return None
            held |= {place: np.empty(shape, self._steps[place].dtype) for place in phase.writes}
            table = list(geometry.sizes)
            for place in (*phase.reads, *phase.writes):
                dense = geometry.dense_strides(held[place].itemsize)
                strides = geometry.strides[given[place]] if place in given else dense
                table += held[place].ctypes.data, *strides[:2]
            broken = loop(struct.pack(f"{len(table)}q", *table))
            for place in phase.calls:
                held[place] = self._call(self._steps[place], held, shape)
        results = [np.broadcast_to(held[place], shape) if place in given else held[place] for place in self._results]
        return results, tuple(not broken >> bit & 1 for bit in range(len(self.answers)))
