"""Shrinks a failing trial to a small and plain one that fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Generic

import numpy as np

from goldenctl.hunting.variants import Element, V, Variant
from goldenctl.inputs.sources import MIXED, ORDINARY, REGIME_NAMES

_PLAIN_SIZES = (1, 2, 3, 4, 8, 16, 17, 32, 33)
MOST_SET, _MOST_ROUNDED = 64, 8  # elements that a report spells out, and that are made round numbers
_MOST_COMPARED, _MOST_DIFFERING = 1 << 24, 1 << 14


def _plain(value: float) -> Iterator[float]:
    """Yields a value rounded to one, two and three digits, which might fail as well."""
    rounded = (type(value)(float(f"{value:.{digits}g}")) for digits in (1, 2, 3) if np.isfinite(value))
    return (each for each in dict.fromkeys(rounded) if each != value)


def _differing(variant: Variant, ordinary: Variant) -> dict[Element, float]:
    usual, found = ordinary.drawn(), dict[Element, float]()
    for name, view in variant.drawn().items():
        values, others = view.values().ravel(), usual[name].values().ravel()
        places = np.flatnonzero(values != others)[:_MOST_DIFFERING]
        found |= {(name, place): values[place].item() for place in places.tolist()}
    return found


class Shrinker(Generic[V]):
    """Simplifies a trial for as long as it `fails`, which runs the kernel. `variant` is the smallest failure so far."""

    def __init__(self, variant: V, fails: Callable[[V], bool]) -> None:
        self.variant, self.regime, self._fails = variant, variant.regime, fails

    def _take(self, candidate: V | None) -> bool:
        if candidate and self._fails(candidate):
            self.variant = candidate
            return True
        return False

    def placement(self) -> None:
        """Makes as many inputs dense as can be."""
        for name in list(self.variant.placement):
            rest = {other: layout for other, layout in self.variant.placement.items() if other != name}
            self._take(replace(self.variant, placement=rest))

    def single_regime(self) -> None:
        if self.regime != ORDINARY:
            others = REGIME_NAMES[1:] if self.regime == MIXED else [ORDINARY]
            self.regime = next((each for each in others if self._take(replace(self.variant, regime=each))), self.regime)

    def sizes(self) -> None:
        """Shrinks each size to a plain one, or else bisects towards the least that fails."""
        for slot in reversed(self.variant.sizes()):
            own = self.variant.sizes()[slot]
            if any(self._take(self.variant.with_size(slot, size)) for size in _PLAIN_SIZES if size < own):
                continue
            low, high = min(_PLAIN_SIZES[-1], own), own
            while high - low > max(high // 8, 1) or (own < 2**10 and high - low > 1):
                middle = (low + high) // 2
                if self._take(self.variant.with_size(slot, middle)):
                    high = middle
                else:
                    low = middle

    def _fewest(self, start: V, chosen: dict[Element, float]) -> dict[Element, float]:
        """Minimises the set elements by delta debugging: it keeps a part that fails alone, or else leaves one out."""
        for parts in (2, 4, 8):
            while len(chosen) >= parts:
                keys = list(chosen)
                pieces = [keys[len(keys) * turn // parts : len(keys) * (turn + 1) // parts] for turn in range(parts)]
                rests = ([key for key in keys if key not in gone] for gone in map(set, pieces) if parts > 2)
                subsets = ({key: chosen[key] for key in each} for each in (*pieces, *rests))
                kept = next((each for each in subsets if self._take(replace(start, chosen=each))), None)
                if kept is None:
                    break
                chosen = kept
        return chosen

    def values(self) -> None:
        """Spells out the few values of the regime that matter, among ordinary ones."""
        named = self.variant
        if named.regime == ORDINARY or named.size > _MOST_COMPARED:
            return
        start = replace(named, regime=ORDINARY)
        chosen = _differing(named, start)
        try:
            chosen = self._fewest(start, chosen) if chosen and self._take(replace(start, chosen=chosen)) else {}
        finally:
            is_readable = len(self.variant.chosen) <= MOST_SET
            if not is_readable:
                self.variant = named
        if chosen and np.isnan(list(chosen.values())).all() and self.regime not in ("nans", "nonfinite"):
            self.regime = "poisoned"
        for key, value in list(chosen.items())[: _MOST_ROUNDED if is_readable else 0]:
            any(self._take(replace(start, chosen={**self.variant.chosen, key: each})) for each in _plain(value))

    def backgrounds(self) -> None:
        """Puts ones in place of random values, where those play no part."""
        for name in self.variant.random_inputs() if self.variant.regime == ORDINARY else ():
            self._take(replace(self.variant, ones=(*self.variant.ones, name)))
