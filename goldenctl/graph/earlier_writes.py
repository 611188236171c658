"""An index of the writes that made an array, so that a loop's reads can skip those that they do not touch.

It is a Fenwick tree. Write number n sums up as many writes as the lowest bit of n says, ending with itself.
"""

from typing import NamedTuple

from goldenctl.graph.node import Node

_PLACES = 1 << 14  # Indices that differ by a multiple of this share a bit, so long axes need no more memory.
_EVERYWHERE = (1 << _PLACES) - 1
Marks = tuple[int, ...]  # for each axis, a bit for each index that may be touched


class EarlierWrites(NamedTuple):
    """The writes from the array `start` up to one that was made to `operand`."""

    operand: Node
    number: int
    start: Node
    marks: Marks

    def touch(self, marks: Marks) -> bool:
        return all(own & other for own, other in zip(self.marks, marks, strict=True))


def marks_of(spans: tuple[range, ...]) -> Marks:
    marks = []
    for span in spans:
        low, high = sorted((span[0], span[-1]))
        bits = ((1 << min(high - low + 1, _PLACES)) - 1) << low % _PLACES
        marks.append(bits & _EVERYWHERE | bits >> _PLACES)
    return tuple(marks)


def writes_up_to(x: Node) -> EarlierWrites | None:
    """Gives the index of a write. One that was rebuilt on another array, or read from a file, has none."""
    writes = x.params.get("earlier")
    return writes if writes and writes.operand is x.args[0] else None


def with_one_more(x: Node, spans: tuple[range, ...]) -> EarlierWrites:
    """Gives the index for a new write to `x`."""
    last = writes_up_to(x)
    number, start, marks = last.number + 1 if last else 1, x, marks_of(spans)
    while (earlier := writes_up_to(start)) and earlier.number > number & (number - 1):
        start, marks = earlier.start, tuple(own | other for own, other in zip(marks, earlier.marks, strict=True))
    return EarlierWrites(x, number, start, marks)
