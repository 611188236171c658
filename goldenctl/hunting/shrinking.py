"""Shrinks a failing trial to a small and plain one that fails in the same way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.case_tensors import draw_inputs
from goldenctl.errors import GoldenctlError
from goldenctl.hunting.variants import shows_in_inputs, sizes_of, varied, with_size
from goldenctl.inputs.sources import MIXED, ORDINARY, REGIME_NAMES
from goldenctl.support.parallel import Crew
from goldenctl.tensors.dtypes import Array
from goldenctl.verdict.allowances.derive import in_memory

_PLAIN_SIZES = (1, 2, 3, 4, 8, 16, 17, 32, 33)
_MOST_SET, _MOST_ROUNDED = 64, 8  # elements that the TOML spells out, and that are made round numbers
_MOST_COMPARED, _MOST_DIFFERING = 1 << 24, 1 << 14
Element = tuple[str, int]  # an input, and a flat place in it


def _values(case: Case, crew: Crew) -> dict[str, Array]:
    return {name: view.values().ravel() for name, view in draw_inputs(case, in_memory, 0, crew).inputs.items()}


def _plain(value: float) -> Iterator[float]:
    """Yields a value rounded to one, two and three digits, which might fail as well."""
    rounded = (type(value)(float(f"{value:.{digits}g}")) for digits in (1, 2, 3) if np.isfinite(value))
    return (each for each in dict.fromkeys(rounded) if each != value)


def _differing(case: Case, ordinary: Case, crew: Crew) -> dict[Element, float]:
    usual, found = _values(ordinary, crew), dict[Element, float]()
    for name, values in _values(case, crew).items():
        places = np.flatnonzero(values != usual[name])[:_MOST_DIFFERING]
        found |= {(name, place): values[place].item() for place in places.tolist()}
    return found


class Shrinker:
    """Simplifies a case for as long as it `fails`, which runs the kernel. `case` is the smallest failure so far."""

    def __init__(self, case: Case, fails: Callable[[Case], bool], crew: Crew) -> None:
        self.case, self.regime, self._fails, self._crew = case, case.regime, fails, crew

    def _take(self, candidate: Case | None) -> bool:
        if candidate and self._fails(candidate):
            self.case = candidate
            return True
        return False

    def _take_keys(self, start: Case, **keys: Any) -> bool:
        with suppress(GoldenctlError):
            return self._take(varied(start, **keys))
        return False

    def single_regime(self) -> None:
        if self.case.regime == ORDINARY:
            return
        others = REGIME_NAMES[1:] if self.case.regime == MIXED else [ORDINARY]
        self.regime = next((each for each in others if self._take_keys(self.case, regime=each)), self.regime)

    def sizes(self) -> None:
        """Shrinks each size to a plain one, or else bisects towards the least that fails."""
        for slot in [slot for slot in reversed(sizes_of(self.case)) if shows_in_inputs(self.case, slot)]:
            own = sizes_of(self.case)[slot]
            if any(self._take(with_size(self.case, slot, size)) for size in _PLAIN_SIZES if size < own):
                continue
            low, high = min(_PLAIN_SIZES[-1], own), own
            while high - low > max(high // 8, 1) or (own < 2**10 and high - low > 1):
                middle = (low + high) // 2
                if self._take(with_size(self.case, slot, middle)):
                    high = middle
                else:
                    low = middle

    def _take_set(self, start: Case, chosen: Mapping[Element, float]) -> bool:
        inputs: dict[str, Any] = {}
        for (name, place), value in chosen.items():
            inputs.setdefault(name, {"set": {}})["set"][str(place)] = value
        return self._take_keys(start, inputs=inputs)

    def _fewest(self, start: Case, chosen: dict[Element, float]) -> dict[Element, float]:
        """Minimises the set elements by delta debugging: it keeps a part that fails alone, or else leaves one out."""
        for parts in (2, 4, 8):
            while len(chosen) >= parts:
                keys = list(chosen)
                pieces = [keys[len(keys) * turn // parts : len(keys) * (turn + 1) // parts] for turn in range(parts)]
                rests = ([key for key in keys if key not in gone] for gone in map(set, pieces) if parts > 2)
                subsets = ({key: chosen[key] for key in each} for each in (*pieces, *rests))
                kept = next((each for each in subsets if self._take_set(start, each)), None)
                if kept is None:
                    break
                chosen = kept
        return chosen

    def values(self) -> None:
        """Spells out the few values of the regime that matter, among ordinary ones."""
        named = self.case
        if named.regime == ORDINARY or named.size > _MOST_COMPARED:
            return
        start = varied(named, regime=ORDINARY)
        chosen = _differing(named, start, self._crew)
        try:
            chosen = self._fewest(start, chosen) if chosen and self._take_set(start, chosen) else {}
        finally:
            is_readable = sum(len(each.overrides) for each in self.case.inputs.values()) <= _MOST_SET
            if not is_readable:
                self.case = named
        if chosen and np.isnan(list(chosen.values())).all():
            self.regime = "poisoned"
        if not is_readable:
            return
        for key, value in list(chosen.items())[:_MOST_ROUNDED]:
            chosen[key] = next((each for each in _plain(value) if self._take_set(start, {**chosen, key: each})), value)

    def backgrounds(self) -> None:
        """Puts ones in place of random values, where those play no part."""
        if self.case.regime != ORDINARY:
            return
        for name, given in self.case.inputs.items():
            source = given.source
            is_random = source.is_default and source.kind in ("uniform", "normal", "integers")
            if is_random and (self.case.op.family or source.kind == "normal" or source.args[0] <= 1 <= source.args[1]):
                self._take_keys(self.case, inputs={name: {"fill": 1}})
