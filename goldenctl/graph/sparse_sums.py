"""Adding an array that is zero but for a small part.

The gradient of each slice that a loop takes is such an array, so adding them whole would take quadratic time.
"""

import math

from goldenctl.graph import moves
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.graph.steps import elementwise

_SPARSE = 8  # An array counts as sparse if its part has at most one element in this many.


def _is_zero(x: Node) -> bool:
    return (value := scalar_of(x)) == 0 and math.copysign(1, value) > 0


def _written_part(x: Node) -> tuple[moves.Spans, Node] | None:
    """Gives the place and the values of the one part that was written into zeros, or None for any other array."""
    if not (moves.is_one_write(x) and _is_zero(x.args[0])):
        return None
    (spans,), piece = x["places"], x.args[1]
    inner = behind(piece, ("reshape",))
    has_same_axes = [size for size in inner.shape if size > 1] == [size for size in piece.shape if size > 1]
    if not (has_same_axes and (nested := _written_part(inner))):
        return spans, piece
    cuts = (span for span, size in zip(nested[0], inner.shape, strict=True) if size > 1)
    spans = tuple(moves.composed(span, next(cuts)) if len(span) > 1 else span for span in spans)
    return spans, moves.reshape(nested[1], [*map(len, spans)])


def added(a: Node, b: Node) -> Node:
    """Makes a + b for floats. If `b` is sparse, only its part is added."""
    written = _written_part(b) if a.shape == b.shape else None
    if not written or written[1].size * _SPARSE > b.size:
        return elementwise("add", a, b)
    spans, piece = written
    if a.op == "add" and _is_zero(a.args[1]) and a.args[0].shape == a.shape:
        a = a.args[0]
    total = moves.patched(a, spans, elementwise("add", moves.part(a, spans), piece))
    return elementwise("add", total, constant(0, a.dtype))  # The other zeros of `b` would have made -0 into 0.
