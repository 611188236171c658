"""Varies a case of an operator. Each variant is made from a table, so that its TOML reproduces it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.catalog.sweeps import merged
from goldenctl.cases.generate.case_tensors import draw_inputs
from goldenctl.cases.generate.recording import record
from goldenctl.errors import GoldenctlError
from goldenctl.hunting.reproducing import as_toml
from goldenctl.hunting.variants import Cost, Variant
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import is_size
from goldenctl.tensors.boxes import Box, extents
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import in_memory
from goldenctl.verdict.vacuous import Zeros


def varied(case: Case, **keys: Any) -> Case:
    """Gives the case with other keys. It loses its own standard, since only the derived verdict follows the inputs."""
    table = {key: value for key, value in merged(case.table, keys).items() if key not in ("check", "sweep")}
    return resolve(case.name, table, lambda _: case.op, case.folder, case.seed)


@dataclass(frozen=True)
class Slot:
    """Locates one size in a case's table: by a key, perhaps of an input, and perhaps by a place in its list."""

    key: str
    place: tuple[int, ...] = ()
    tensor: str | None = None


def _sizes_in(value: Any, place: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], int]]:
    if isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _sizes_in(each, (*place, index))
    elif isinstance(value, int):
        yield place, value


def sizes_of(case: Case) -> dict[Slot, int]:
    """Gives the sizes in a case's table. Later axes come first, since kernels tile and vectorise those."""
    keys = (key for key, parameter in case.op.parameters.items() if is_size(parameter.kind) and key in case.table)
    sizes = {Slot(key, place): size for key in keys for place, size in _sizes_in(case.table[key])}
    for name, own in case.table.get("inputs", {}).items():
        sizes |= {Slot("shape", place, name): size for place, size in _sizes_in(own.get("shape"))}
    return dict(sorted(sizes.items(), key=lambda each: each[0].place, reverse=True))


def _replaced(value: Any, place: tuple[int, ...], size: int) -> Any:
    if not place:
        return size
    return [_replaced(each, place[1:], size) if index == place[0] else each for index, each in enumerate(value)]


def resized(case: Case, sizes: Mapping[Slot, int]) -> Case | None:
    """Gives the case with other sizes, or None if the operator does not take them."""
    keys: dict[str, Any] = {"inputs": {name: dict(own) for name, own in case.table.get("inputs", {}).items()}}
    for slot, size in sizes.items():
        table = keys["inputs"][slot.tensor] if slot.tensor else keys
        table[slot.key] = _replaced(table.get(slot.key, case.table.get(slot.key)), slot.place, size)
    # The device's buffer for another size is not known.
    keys["outputs"] = {
        name: {k: v for k, v in own.items() if k != "padded_shape"}
        for name, own in case.table.get("outputs", {}).items()
    }
    bare = {key: value for key, value in case.table.items() if key not in ("inputs", "outputs")}
    with suppress(GoldenctlError):
        return resolve(case.name, {**bare, **keys}, lambda _: case.op, case.folder, case.seed)
    return None


def with_size(case: Case, slot: Slot, size: int) -> Case | None:
    """Changes one size, or failing that all that equal it, as a length and that of its table may have to."""
    sizes = sizes_of(case)
    together = {each: size for each, own in sizes.items() if own == sizes[slot]}
    return resized(case, {slot: size}) or resized(case, together)


def _has_longer_axis(case: Case, other: Case) -> bool:
    shapes = ((a.spec.shape, b.spec.shape) for a, b in zip(case.inputs.values(), other.inputs.values(), strict=False))
    return any(one > two for ones, twos in shapes for one, two in zip(ones, twos, strict=False))


def shows_in_inputs(case: Case, slot: Slot) -> bool:
    """Says whether a size shows in an input's shape. A kernel would have to be told others, like the k of a top-k."""
    own = sizes_of(case)[slot]
    for size in (size for size in (own + 1, own - 1, 2 * own, own // 2) if size > 0):
        if other := with_size(case, slot, size):
            return _has_longer_axis(other, case) if size > own else _has_longer_axis(case, other)
    return False


class _Ones(Zeros):
    """Stands in for an input with ones, which are valid as any length, index or divisor."""

    def read(self, box: Box) -> Array:
        return encode(np.ones(extents(box)), self.dtype)


@dataclass(frozen=True, kw_only=True)
class CaseVariant(Variant):
    """Is one trial of a case."""

    base: Case  # with this trial's sizes
    slots: tuple[Slot, ...]  # the sizes that may change
    crew: Crew

    @classmethod
    def of(cls, case: Case, with_shapes: bool, crew: Crew) -> "CaseVariant":
        slots = tuple(slot for slot in sizes_of(case) if with_shapes and shows_in_inputs(case, slot))
        return cls(name=case.name, seed=case.seed, base=case, slots=slots, crew=crew)

    @cached_property
    def case(self) -> Case:
        inputs: dict[str, Any] = {name: {"fill": 1} for name in self.ones}
        for (name, place), value in self.chosen.items():
            inputs.setdefault(name, {}).setdefault("set", {})[str(place)] = value
        keys = {"regime": self.regime, "regime_input": self.regime_input, "inputs": inputs}
        return replace(varied(self.base, **{key: each for key, each in keys.items() if each}), seed=self.seed)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return {name: each.spec for name, each in self.base.inputs.items()}

    @property
    def size(self) -> int:
        return self.base.size

    def random_inputs(self) -> list[str]:
        sources = {name: each.source for name, each in self.base.inputs.items() if each.source.is_default}
        return [
            name
            for name, source in sources.items()
            if source.kind in ("uniform", "normal", "integers")
            and (self.base.op.family or source.kind == "normal" or source.args[0] <= 1 <= source.args[1])
        ]

    def sizes(self) -> dict[Slot, int]:
        return {slot: size for slot, size in sizes_of(self.base).items() if slot in self.slots}

    def with_size(self, slot: Slot, size: int) -> "CaseVariant | None":
        other = with_size(self.base, slot, size)
        return replace(self, base=other) if other else None

    def cost(self) -> Cost:
        with suppress(GoldenctlError):
            views = {name: _Ones(spec.dtype, spec.shape) for name, spec in self.inputs.items()}
            if self.base.op.derived:
                return Cost.of(record(self.base, views, self.crew))
        return Cost(self.base.nbytes, 0, 0)

    def drawn(self) -> Mapping[str, View]:
        return draw_inputs(self.case, in_memory, 0, self.crew).inputs

    def changes(self, original: "CaseVariant") -> dict[str, object]:
        case, before = self.base, original.base.parameters
        keys = sorted({slot.key for slot in self.slots if not slot.tensor})
        return {key: case.table[key] for key in keys if case.parameters[key] != before[key]}

    def reproduction(self, is_plain: bool) -> dict[str, str]:
        return {"toml": as_toml(self.case)}
