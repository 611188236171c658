"""Finds out which sizes of the examples belong together, by asking the golden which changes it takes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# An argument's name with one of its axes, or the path to a Python integer with None.
Place = tuple[Any, int | None]
Sizes = Mapping[Place, int]
_MOST_ASKED = 40  # for one size of the examples
_HIGHEST_AXIS = 4  # An integer up to this may name an axis, so it follows an equal size only if it must.


@dataclass(frozen=True)
class Group:
    """Holds sizes that change together. Each is a factor times the group's size, plus a constant."""

    members: tuple[tuple[Place, int, int], ...]
    is_guess: bool = False  # whether a kernel may well refuse a change that the golden takes

    def size(self, sizes: Sizes) -> int:
        place, factor, extra = self.members[0]
        return max((sizes[place] - extra) // factor, 1)

    def at(self, size: int) -> dict[Place, int]:
        return {place: factor * size + extra for place, factor, extra in self.members}


def _equal(places: list[Place], is_guess: bool = False) -> Group:
    return Group(tuple((place, 1, 0) for place in places), is_guess)


def _candidates(size: int, sizes: Sizes) -> Iterator[Group]:
    """Yields the groups that a size may belong to: with its equals, and then with multiples, parts or its successor."""
    values = sorted({each for (_, axis), each in sizes.items() if axis is not None and each > 1 and each != size})
    related = [each for each in values if each % size == 0 or size % each == 0 or abs(each - size) == 1]
    for count in range(len(related) + 1):
        for others in itertools.combinations(related, count):
            chosen = (size, *others)
            extras = {each: int(each - 1 in chosen and each > 2) for each in chosen}
            unit = math.gcd(*(each - extra for each, extra in extras.items()))
            members = [
                (at, (each - extras[each]) // unit, extras[each]) for at, each in sizes.items() if each in chosen
            ]
            axes = Group(tuple(each for each in members if each[0][1] is not None))
            with_numbers = [Group(tuple(members), is_guess=True)] if len(members) > len(axes.members) else []
            yield from [*with_numbers, axes] if size > _HIGHEST_AXIS else [axes, *with_numbers]


def _parts(group: Group, is_taken: Callable[[Group], bool]) -> list[Group]:
    """Splits sizes that are equal only by chance, as those of a square matrix are. Both sides must be free."""
    rest, parts = list(group.members), list[Group]()
    subsets = (each for count in range(1, len(rest)) for each in itertools.combinations(group.members, count))
    for subset in itertools.islice(subsets, _MOST_ASKED):
        others = [each for each in rest if each not in subset]
        is_free = others and len(others) + len(subset) == len(rest)
        if is_free and is_taken(Group(subset)) and is_taken(Group(tuple(others))):
            parts.append(Group(subset, is_guess=True))
            rest = others
    return [*parts, Group(tuple(rest), is_guess=True)] if parts else []


def groups_of(sizes: Sizes, takes: Callable[[Sizes], bool], may_split: bool) -> list[Group]:
    """Gives the groups that can change, with those of later axes first. The parts of a group come before all groups."""

    def is_taken(group: Group) -> bool:
        return takes({**sizes, **group.at(2 * group.size(sizes))})

    ranks = {name: axis + 1 for name, axis in sizes if axis is not None}
    axes = sorted((place for place in sizes if place[1] is not None), key=lambda each: ranks[each[0]] - (each[1] or 0))
    wholes, parts = list[Group](), list[Group]()
    for size in dict.fromkeys(sizes[place] for place in axes if sizes[place] > 1):
        if any(sizes[place] == size for group in wholes for place, _, _ in group.members):
            continue
        if group := next(filter(is_taken, itertools.islice(_candidates(size, sizes), _MOST_ASKED)), None):
            wholes.append(group)
            parts += _parts(group, is_taken) if may_split and not group.is_guess else []
    # An axis of 1 may be there to be broadcast. Only a batch of 1 grows, in all the largest tensors at once.
    batch: list[Place] = [(name, 0) for name, rank in ranks.items() if rank == max(ranks.values()) > 1]
    if batch and all(sizes[place] == 1 for place in batch) and is_taken(_equal(batch)):
        wholes.append(_equal(batch, is_guess=True))
    return [*parts, *wholes]
