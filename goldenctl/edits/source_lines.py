"""Edits a whole line or call of the formula's source: it is skipped, or it mixes up the values that it reads."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from goldenctl.edits.edit import Change, Edit, FittedConstant, Odds, filled, first_along, on_operand, replaced_by
from goldenctl.edits.idioms import VARYING
from goldenctl.edits.outline import Site, applies_to, grouped, line_of
from goldenctl.edits.words import number
from goldenctl.graph import moves
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, rewritten, substituted
from goldenctl.graph.patterns import behind
from goldenctl.graph.source_locations import Place

_MOST_VALUES = 8  # that one line reads. Each pair of them is tried.
_MOST_RESULTS = 4  # that one line makes


def _is_on_line(own: Place | None, node: Node) -> bool:
    """Says whether a step belongs to one run of a line, or to a call that it makes."""
    chain = node.place.chain() if node.place else []
    return any(own and line_of(place) == line_of(own) and place.caller is own.caller for place in chain)


def _is_in_call(call: Place, node: Node) -> bool:
    return bool(node.place and call in node.place.chain())


def _entering(is_inside: Callable[[Node], bool], result: Node) -> list[Node]:
    """Gives the nodes that a piece of source reads from outside, to make its result."""
    reached = ancestors([result], lambda node: node.args if is_inside(node) else ())
    return [node for node in reached if not is_inside(node)]


def _values(result: Node) -> list[Node]:
    """Gives the arrays that the line of `result` reads."""
    return [node for node in _entering(partial(_is_on_line, result.place), result) if scalar_of(node) is None]


def _reading(instead: dict[Node, Node], result: Node) -> Node:
    """Gives a line's result if it reads other nodes in place of some of its values."""
    is_inside = partial(_is_on_line, result.place)
    return rewritten(result, lambda node: instead.get(node, node), lambda node: node.args if is_inside(node) else ())


def _skipped(place: int, result: Node) -> Node:
    return _values(result)[place]


def _exchanged(first: int, second: int, result: Node) -> Node:
    values = _values(result)
    return _reading({values[first]: values[second], values[second]: values[first]}, result)


def _shifted(places: Sequence[int], shift: int, axis: int, result: Node) -> Node:
    values = _values(result)
    return _reading({values[place]: moves.rolled(values[place], shift, axis) for place in places}, result)


def _at_start(places: Sequence[int], axis: int, result: Node) -> Node:
    values = _values(result)
    return _reading({values[place]: first_along(axis, values[place]) for place in places}, result)


def _is_alike(one: Node, two: Node) -> bool:
    return one.shape == two.shape and one.dtype.is_float == two.dtype.is_float


def _are_two_inputs(one: Node, two: Node) -> bool:
    """Says whether two values are views of two inputs. It is then plainer to say that the inputs are exchanged."""
    sources = {behind(each, VIEWS | {"gather"}) for each in (one, two)}
    return len(sources) == 2 and all(each.op == "input" for each in sources)


def _tables_shifted(site: Site, values: Sequence[Node]) -> Iterator[Edit]:
    """Proposes that tables of one shape, such as a cosine and a sine, are all read at a wrong position."""
    for shape in dict.fromkeys(each.shape for each in values if each.size < site.node.size):
        places = [place for place, each in enumerate(values) if each.shape == shape]
        names = " and ".join(site.say(values[place]) for place in places)
        for axis in (axis for axis, size in enumerate(shape) if size > 1 and len(places) > 1):
            words = f"this line always reads {names} at index 0 along axis {axis}"
            yield site.edit(words, partial(_at_start, places, axis), Odds.UNUSUAL)
            for shift, when in ((-1, "late"), (1, "early")):
                words = f"this line reads {names} one place too {when} along axis {axis}"
                yield site.edit(words, partial(_shifted, places, shift, axis), Odds.UNUSUAL)


@applies_to(VARYING.where(lambda node: node.place and node.op != "input"))
def values_read(site: Site, node: Node) -> Iterator[Edit]:
    ends_its_line = not any(_is_on_line(node.place, reader) for reader in site.outline.readers[node])
    if not ends_its_line or len(values := _values(node)) > _MOST_VALUES:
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


@applies_to(VARYING.where(lambda node: node.place and node.op != "input"))
def values_made(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes that two results of one line, as in `cos, sin = ...`, get each other's names."""
    outline = site.outline
    if not outline.is_first("results", line_of(node.place), site.scope):
        return
    steps = (each for each in outline.nodes if each.op != "input" and line_of(each.place) == line_of(node.place))
    results = [x for x in steps if any(not _is_on_line(x.place, reader) for reader in outline.readers[x])]
    # The results of a loop's header take turns, though one site may make them all.
    for alike in grouped(results, lambda each: (each.shape, each.dtype.is_float, each.is_constant)):
        sources = grouped(alike, lambda each: (outline.site_of.get(each), behind(each, VIEWS)))
        for ones, others in itertools.combinations(sources, 2) if len(sources) <= _MOST_RESULTS else ():
            if len(ones) == len(others) and ones[0] not in ancestors(others[:1]):
                changes = {a: replaced_by(b) for pair in zip(ones, others, strict=True) for a, b in (pair, pair[::-1])}
                words = f"{site.say(ones[0])} and {site.say(others[0])} are exchanged where they are made"
                yield site.edit(words, changes, Odds.UNUSUAL)


def _arguments(call: Place, result: Node) -> list[Node]:
    """Gives the arrays that enter a call, and have the shape of its result."""
    entering = _entering(partial(_is_in_call, call), result)
    return [node for node in entering if _is_alike(node, result) and not node.is_constant]


def _called(times: int, call: Place, which: int, result: Node) -> Node:
    """Makes a call 0 or 2 times on one of its arguments."""
    argument = _arguments(call, result)[which]
    return substituted(result, argument, result) if times else argument


def skipped_calls(site: Site) -> Iterator[Edit]:
    """Proposes that a call of several steps, to the user's function or to a library's, is skipped or made twice."""
    readers = site.outline.readers
    for depth in range(len(site.node.place.chain()) if site.node.place and not site.node.is_constant else 0):
        calls = {node: chain[depth] for node in site.nodes if node.place and depth < len(chain := node.place.chain())}
        ends = [node for node, call in calls.items() if not any(_is_in_call(call, each) for each in readers[node])]
        for nodes in grouped(ends, lambda node: calls[node].spot):  # noqa: B023
            first, call = nodes[0], calls[nodes[0]]
            for which, argument in enumerate(_arguments(call, first)):
                if argument not in first.args:
                    changes = {node: partial(_called, 0, calls[node], which) for node in nodes}
                    yield site.edit(f"this call is skipped, and {site.say(argument)} is handed on", changes, place=call)
                    changes = {node: partial(_called, 2, calls[node], which) for node in nodes}
                    yield site.edit("this call is made twice", changes, Odds.UNUSUAL, place=call)


def _with_constant(site: Site, uses: Sequence[tuple[Node, int]], own: float, value: float) -> Edit:
    changes: dict[Node, Change] = {node: on_operand(place, filled(value)) for node, place in uses}
    return site.edit(f"the constant {number(own)} is {number(value)}, wherever this line has it", changes)


def shared_constants(site: Site) -> Iterator[FittedConstant]:
    """Proposes another value for a constant that a line uses several times, as the cap in `cap * tanh(x / cap)`."""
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
