"""The other results that near ties allow an order, numbered from 1 with the likeliest first.

Each row holds one fiber's candidates in the formula's own order, with the first and the last rank that each may take.
A result is given as places in that order.
"""

import itertools
from functools import cached_property

import numpy as np

from goldenctl.tensors.dtypes import Array

COUNTLESS = 1 << 30  # stands for more choices than are listed
_WINDOW = 4  # candidates on each side of a top-k's edge that may be exchanged, which gives 69 other sets


class OtherOrders:
    """The other orders of tied candidates. Each exchanges rivals at one distance, and together they cover all ranks."""

    def __init__(self, first: Array, last: Array, ranks: Array) -> None:
        self._last, self._ranks = last, ranks
        self._phases = 1 if ranks.max() == 0 else 2  # A candidate has a rival on each side.
        self.count = self._phases * int(np.maximum(last[:, ranks] - ranks, ranks - first[:, ranks]).max())

    def places(self, choice: int) -> Array:
        distance, phase = (choice - 1) // self._phases + 1, (choice - 1) % self._phases
        own = np.arange(self._last.shape[1])
        moves_down = (own // distance % 2 == phase) & (self._last >= own + distance)
        moves_up = np.roll(moves_down, distance, axis=1)
        return (own + distance * moves_down - distance * moves_up)[:, self._ranks]


class OtherSets:
    """The other sets that a top-k may choose. Each takes in some candidates in place of others."""

    def __init__(self, last: Array, values: Array, size: int) -> None:
        self._last, self._values, self._size = last, values, size
        inside, outside = range(size)[-_WINDOW:], range(size, last.shape[1])[:_WINDOW]
        self._exchanges = [
            (list(leaving), list(entering))
            for count in range(1, _WINDOW + 1)
            for leaving in itertools.combinations(inside, count)
            for entering in itertools.combinations(outside, count)
        ]
        is_beyond = (last[:, : inside.start] >= size).any() or (last[:, :size] >= outside.stop).any()
        self.count = COUNTLESS if is_beyond else int((self._costs < np.inf).sum(1).max())

    @cached_property
    def _costs(self) -> Array:
        """Gives for each fiber and exchange how much the chosen values lose, or infinity if no tie allows it."""
        costs = []
        for leaving, entering in self._exchanges:
            loss = np.abs(self._values[:, leaving].sum(1, dtype=float) - self._values[:, entering].sum(1, dtype=float))
            costs.append(np.where(self._last[:, leaving].min(1) >= max(entering), np.nan_to_num(loss), np.inf))
        return np.stack(costs, 1)

    def places(self, choice: int) -> Array:
        table = np.tile(np.arange(self._size), (len(self._exchanges), 1))
        for row, (leaving, entering) in zip(table, self._exchanges, strict=True):
            row[leaving] = entering
        chosen = np.argsort(self._costs, kind="stable")[:, min(choice, len(table)) - 1]
        is_allowed = self._costs[np.arange(len(chosen)), chosen] < np.inf
        return np.where(is_allowed[:, None] & (choice <= len(table)), table[chosen], np.arange(self._size))
