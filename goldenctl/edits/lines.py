"""Slips that concern a whole line of the formula: it is skipped, or it mixes up the values that it reads."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from goldenctl.edits.edit import Change, Edit, FittedConstant, Odds, filled, on_operand
from goldenctl.edits.outline import Outline, Site, line_of
from goldenctl.edits.words import number
from goldenctl.graph import moves
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, rewritten
from goldenctl.graph.patterns import behind

_MOST_VALUES = 8  # that one line reads. Each pair of them is tried.


@dataclass(frozen=True)
class _Line:
    """One run of a line, with the calls that it makes. `result` is what it hands on."""

    result: Node

    def holds(self, node: Node) -> bool:
        own = self.result.place
        assert own
        chain = node.place.chain() if node.place else []
        return any(line_of(place) == line_of(own) and place.caller is own.caller for place in chain)

    def _operands(self, node: Node) -> Sequence[Node]:
        return node.args if self.holds(node) else ()

    @cached_property
    def values(self) -> list[Node]:
        """What it reads from outside."""
        reached = ancestors([self.result], self._operands)
        return [node for node in reached if not self.holds(node) and scalar_of(node) is None]

    def reading(self, instead: dict[Node, Node]) -> Node:
        return rewritten(self.result, lambda node: instead.get(node, node), self._operands)


def _skipped(place: int, result: Node) -> Node:
    return _Line(result).values[place]


def _exchanged(first: int, second: int, result: Node) -> Node:
    line = _Line(result)
    one, two = line.values[first], line.values[second]
    return line.reading({one: two, two: one})


def _shifted(places: Sequence[int], shift: int, axis: int, result: Node) -> Node:
    line = _Line(result)
    return line.reading({line.values[place]: moves.rolled(line.values[place], shift, axis) for place in places})


def _is_alike(one: Node, two: Node) -> bool:
    return one.shape == two.shape and one.dtype.is_float == two.dtype.is_float


def _are_two_inputs(one: Node, two: Node) -> bool:
    """Then it is plainer to say that the inputs themselves are exchanged."""
    sources = {behind(each, (*VIEWS, "gather")) for each in (one, two)}
    return len(sources) == 2 and all(each.op == "input" for each in sources)


def _ends_a_line(outline: Outline, node: Node) -> bool:
    line = _Line(node)
    return node is outline.result or not any(line.holds(reader) for reader in outline.readers[node])


def _tables_shifted(site: Site, values: Sequence[Node]) -> Iterator[Edit]:
    """Tables of one shape, such as a cosine and a sine, are read at one position."""
    for shape in dict.fromkeys(each.shape for each in values if each.size < site.node.size):
        places = [place for place, each in enumerate(values) if each.shape == shape]
        names = " and ".join(site.say(values[place]) for place in places)
        for axis in (axis for axis, size in enumerate(shape) if size > 1 and len(places) > 1):
            for shift, when in ((-1, "late"), (1, "early")):
                words = f"this line reads {names} one place too {when} along axis {axis}"
                yield site.edit(words, partial(_shifted, places, shift, axis), Odds.UNUSUAL)


def values_read(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.place is None or node.is_constant or node.op == "input" or not _ends_a_line(site.outline, node):
        return
    values = _Line(node).values
    if len(values) > _MOST_VALUES:
        return
    for place, value in enumerate(values):
        if _is_alike(value, node) and value not in node.args and not value.is_constant:
            yield site.edit(f"this line is skipped, and {site.say(value)} is handed on", partial(_skipped, place))
    for (first, one), (second, two) in itertools.combinations(enumerate(values), 2):
        if _is_alike(one, two):
            words = f"{site.say(one)} and {site.say(two)} are exchanged in this line"
            odds = Odds.UNUSUAL if _are_two_inputs(one, two) else Odds.USUAL
            yield site.edit(words, partial(_exchanged, first, second), odds)
    yield from _tables_shifted(site, values)


def _with_constant(site: Site, uses: Sequence[tuple[Node, int]], own: float, value: float) -> Edit:
    changes: dict[Node, Change] = {node: on_operand(place, filled(value)) for node, place in uses}
    return site.edit(f"the constant {number(own)} is {number(value)}, wherever this line has it", changes)


def shared_constants(site: Site) -> Iterator[FittedConstant]:
    """As the cap in `cap * tanh(x / cap)`."""
    outline, place = site.outline, site.node.place
    if place is None or not outline.is_first("constants", line_of(place), site.scope):
        return
    uses: dict[float, list[tuple[Node, int]]] = {}
    for node in (each for each in outline.nodes if each.place and line_of(each.place) == line_of(place)):
        for operand, arg in enumerate(node.args if node.op in ("multiply", "divide") else ()):
            if node.dtype.is_float and (value := scalar_of(arg)) not in (None, 0, 1):
                uses.setdefault(float(value or 0), []).append((node, operand))
    for own, found in uses.items():
        if len({outline.site_of[node] for node, _ in found}) > 1:
            yield FittedConstant(partial(_with_constant, site, found, own), own, (2 * own, own / 2))
