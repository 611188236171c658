"""Edits masks, however they are spelt: they are moved by one, aligned the other way, inverted or ignored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from goldenctl.edits.edit import TILES, Change, Edit, on_operand
from goldenctl.edits.idioms import BUILT_IN_GUARD, is_float
from goldenctl.edits.outline import Site, applies_to
from goldenctl.graph import moves
from goldenctl.graph.leaves import constant, full, iota, scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind, step
from goldenctl.graph.steps import elementwise, where
from goldenctl.tensors.dtypes import BOOL, INT64

_HIDING = -1e3  # A score that is filled with less, or has less added, has no weight.


@dataclass(frozen=True)
class _Mask:
    """A step's operand at `place`, which is `kept` where an element counts and `hidden` where it does not."""

    place: int
    kept: float
    hidden: float
    is_of_scores: bool

    def edited(self, change: Change) -> Change:
        """Gives the change of the step, from that of a boolean array which is true where an element counts."""

        def of_mask(mask: Node) -> Node:
            kept, hidden = constant(self.kept, mask.dtype), constant(self.hidden, mask.dtype)
            return where(change(elementwise("equal", mask, kept, dtype=BOOL)), kept, hidden)

        return on_operand(self.place, of_mask)


def _mask_of(site: Site) -> _Mask | None:
    """Finds the mask that a step applies: by choosing, by multiplying with zeros, or by adding large negatives."""
    node = site.node
    if node.op == "where":
        fills = [scalar_of(arg) for arg in node.args[1:]]
        keeps_true = fills[0] is None or (fills[1] is not None and fills[1] < fills[0])
        fill = fills[keeps_true]
        return _Mask(0, keeps_true, not keeps_true, fill is not None and fill < _HIDING)
    for place, arg in enumerate(node.args):
        values = np.unique(site.outline.sample(arg).ravel()[:4096]).tolist() if arg.op != "where" else []
        if node.op == "multiply" and values == [0, 1]:
            return _Mask(place, 1, 0, False)
        if node.op == "add" and len(values) == 2 and values[0] < _HIDING and values[1] == 0:
            return _Mask(place, 0, values[0], True)
    return None


def _shifted(kept: Node, axis: int, by: int, edge: Node | None = None) -> Node:
    """Shifts a mask by one place along an axis. The place that is freed takes `edge`, or keeps what it had."""
    size = kept.shape[axis]
    rest = moves.part(kept, moves.along(kept.shape, axis, range(size - 1) if by > 0 else range(1, size)))
    edge = edge or moves.part(kept, moves.along(kept.shape, axis, range(1) if by > 0 else range(size - 1, size)))
    return moves.concatenate([edge, rest][::by], axis)


def _neighbours(kept: Node, by: int, is_open: bool = True) -> Node:
    """Shifts a mask along its last axis. If it `is_open`, a band goes on beyond the edge as in the next row."""
    last = kept.ndim - 1
    edge = moves.part(kept, moves.along(kept.shape, last, range(1) if by > 0 else range(kept.shape[-1])[-1:]))
    if not is_open:
        edge = full(edge.shape, False, BOOL)
    elif last and kept.shape[-2] > 1:
        edge = _shifted(edge, last - 1, -by)
    return _shifted(kept, last, by, edge)


def _widened(by: int, kept: Node) -> Node:
    return kept.then("logical_or", _neighbours(kept, by))


def _narrowed(by: int, kept: Node, is_open: bool = True) -> Node:
    return kept.then("logical_and", _neighbours(kept, by, is_open))


def causal(shape: tuple[int, ...], lead: int) -> Node:
    """Makes the mask under which row i sees the keys up to i + lead."""
    rows = elementwise("add", moves.reshape(iota(shape[-2]), (-1, 1)), constant(lead, INT64))
    return moves.broadcast(elementwise("less_equal", iota(shape[-1]), rows, dtype=BOOL), shape)


def _window(width: int, kept: Node) -> Node:
    lead = kept.shape[-1] - kept.shape[-2]
    return causal(kept.shape, lead).then("logical_and", causal(kept.shape, lead - width).then("logical_not"))


_OF_ANY_CONDITION: dict[str, Change] = {
    "is not applied": lambda kept: full(kept.shape, True, BOOL),
    "is inverted": lambda kept: kept.then("logical_not"),
}


def _changes(shape: tuple[int, ...], item: str) -> Iterator[tuple[str, Change]]:
    yield from _OF_ANY_CONDITION.items()
    if shape and shape[-1] > 1:
        yield f"lets in one more {item}", partial(_widened, 1)
        yield f"lets in one {item} too few", partial(_narrowed, -1)
        yield f"lets in one {item} too few", partial(_narrowed, -1, is_open=False)
        yield f"lets in one more {item}, before the first: the window is one too long", partial(_widened, -1)
        yield f"hides its first {item}: the window is one too short", partial(_narrowed, 1)
        yield f"lets in two more {item}s", lambda kept: _widened(1, _widened(1, kept))
        yield "is inverted, and moved by one", lambda kept: _widened(1, kept).then("logical_not")
        yield f"is one {item} late", partial(_neighbours, by=1)
        yield f"is one {item} early", partial(_neighbours, by=-1)
    if len(shape) < 2 or shape[-1] == 1:
        return
    if shape[-1] == shape[-2]:
        yield "is transposed", lambda kept: moves.moveaxis(kept, -1, -2)
        yield "is plainly causal", lambda kept: causal(kept.shape, 0)
    else:
        yield "is causal from the top left", lambda kept: causal(kept.shape, 0)
        yield "is causal from the bottom right", lambda kept: causal(kept.shape, kept.shape[-1] - kept.shape[-2])
    for width in (width for width in TILES if width < shape[-1] and item == "key"):
        yield f"is a window of {width} keys", partial(_window, width)


@applies_to(step(("where", "add", "multiply")).where(is_float))
def moved(site: Site, node: Node) -> Iterator[Edit]:
    if BUILT_IN_GUARD.match(node) or not (mask := _mask_of(site)):
        return
    operand, here = node.args[mask.place], node.place
    if any(each.op == "input" and each.dtype.is_float for each in ancestors(operand.args)):
        for words, change in _OF_ANY_CONDITION.items():
            yield site.edit(f"the condition {site.say(operand)} {words}", mask.edited(change))
        return
    origin = behind(operand, ("logical_not", "invert", "broadcast", "reshape")).place
    is_apart = origin and here and origin.spot.line != here.spot.line
    made = f" (it is made at line {origin.spot.line})" if origin and is_apart else ""
    for words, change in _changes(operand.shape, "key" if mask.is_of_scores else "column"):
        yield site.edit(f"the mask {words}{made}", mask.edited(change))


@applies_to(step(("logical_and", "logical_or")))
def joined(site: Site, node: Node) -> Iterator[Edit]:
    """Edits a causal mask or a window alone, where it is joined with another mask such as one of padding."""
    for place, arg in enumerate(node.args):
        mask = _Mask(place, node.op == "logical_and", node.op != "logical_and", True)
        for words, change in _changes(arg.shape, "key") if arg.is_constant and arg.ndim > 1 else ():
            yield site.edit(f"the mask {words}", mask.edited(change), place=arg.place or node.place)
