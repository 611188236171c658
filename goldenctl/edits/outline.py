"""A graph as its author sees it. What a loop or a second call repeats is one site, as it is one piece of source."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from goldenctl.edits.edit import Change, Edit, Odds
from goldenctl.edits.words import Words, is_softmax
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.graph.source_locations import Place
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.model.rules import PRIMITIVES
from goldenctl.tensors.dtypes import Array

_MOST_PASSES = 8  # Of a longer loop, only the first and the last pass are edited alone.
_RESHAPING = ("broadcast", "reshape", "transpose")


def is_move(node: Node) -> bool:
    return PRIMITIVES[node.op].kind in ("move", "leaf")


def is_per_row(node: Node) -> bool:
    return node.shape[-1:] == (1,)


def grouped(nodes: Iterable[Node], key: Callable[[Node], object]) -> list[list[Node]]:
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return list(groups.values())


def spot_of(node: Node) -> object:
    return node.place and (node.place.spot, node.place.is_gradient)


def line_of(place: Place | None) -> object:
    return place and (place.spot.listing, place.spot.line, place.is_gradient)


def _own_form(node: Node) -> object:
    """What is the same in each pass of a loop over batches or groups: not the sizes, nor which rows are taken."""
    if node.op == "slice":
        columns = node["spans"][-1]
        return (columns.start, columns.step) if node.ndim > 1 and len(columns) > 1 else (0, 1)
    if node.is_constant:
        return scalar_of(node) if node.dtype.is_float else None
    return node.params.get("name"), node.params.get("axes")


def _forms(nodes: Sequence[Node]) -> dict[Node, int]:
    """A built-in operator has no lines. Its steps get one number if they are made alike, as the passes of a loop are."""
    numbers: dict[object, int] = {}
    forms: dict[Node, int] = {}
    for node in (node for node in nodes if node.place is None):
        # A pass may lack a view that would change nothing, so a step looks through views. A view is known by its operand.
        operands = node.args if node.op in VIEWS else [behind(arg, _RESHAPING) for arg in node.args]
        key = node.op, _own_form(node), *(forms.get(arg) for arg in operands)
        forms[node] = numbers.setdefault(key, len(numbers))
    return forms


@dataclass(eq=False)
class Outline:
    result: Node
    arithmetic: Arithmetic
    words: Words
    sample: Callable[[Node], Array]  # some of a node's values
    parameters: Mapping[str, Any]  # of the case
    are_errors_slight: bool

    def __post_init__(self) -> None:
        self.nodes = ancestors([self.result])
        self.readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for arg in dict.fromkeys(node.args):
                self.readers[arg].append(node)
        self.has_gradients = any(node.op == "gradient" for node in self.nodes)
        self._proposed: set[object] = set()

    def is_first(self, *key: object) -> bool:
        """For an edit that spans several sites, and must be proposed by only one."""
        is_new = key not in self._proposed
        self._proposed.add(key)
        return is_new

    @cached_property
    def _keys(self) -> dict[Node, object]:
        """One call may make several steps of a kind, which are told apart by their order."""
        keys: dict[Node, object] = {}
        visit, seen, forms = None, Counter[str](), _forms(self.nodes)
        for node in self.nodes:
            if node.op == "input":
                reader = next(iter(self.readers[node]), node)
                keys[node] = (reader.place, reader.op, reader.args.index(node), node.shape) if reader.place else node
            elif node.place is None:
                keys[node] = forms[node]
            elif is_move(node) or node.is_constant:
                keys[node] = spot_of(node), node.op, node.ndim, node.args and node.args[0].ndim
            else:
                seen = seen if node.place is visit else Counter()
                visit = node.place
                seen[node.op] += 1
                keys[node] = spot_of(node), node.op, seen[node.op], is_softmax(node)
        return keys

    @cached_property
    def sites(self) -> list["Site"]:
        steps = (node for node in self.nodes if (node.args and node.op != "gradient") or node.op == "input")
        return [Site(self, nodes) for nodes in grouped(steps, self._keys.__getitem__)]

    @cached_property
    def site_of(self) -> dict[Node, "Site"]:
        return {node: site for site in self.sites for node in site.nodes}

    def descendants(self, starts: Iterable[Node], goes_on: Callable[[Node], bool]) -> list[Node]:
        """The starts, and the readers that are reached through steps for which `goes_on` holds, in order."""
        return ancestors(starts, lambda node: filter(goes_on, self.readers[node]))


@dataclass(frozen=True, eq=False)
class Site:
    outline: Outline
    nodes: Sequence[Node]
    scope: str = ""  # for a part of a site, which part

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @cached_property
    def place(self) -> Place | None:
        """For an input, where it is first read; or, if that line serves other calls too, the call that hands it over."""
        reader = next(iter(self.outline.readers[self.node]), None)
        if self.node.op != "input" or reader is None or reader.place is None:
            return self.node.place
        others = [node.place for node in self.outline.site_of.get(reader, self).nodes if node.place]
        spots = [{each.spot for each in place.chain()} for place in others]
        return next((each for each in reader.place.chain() if any(each.spot not in own for own in spots)), reader.place)

    def say(self, node: Node | None = None) -> str:
        return self.outline.words.quoted(node or self.node)

    def edit(self, words: str, change: Change | Mapping[Node, Change], odds: Odds = Odds.USUAL, **more: Any) -> Edit:
        changes = change if isinstance(change, Mapping) else dict.fromkeys(self.nodes, change)
        place: Place | None = more.pop("place", self.place)
        of_gradient = ", in the gradient of this line" if place and place.is_gradient else ""
        is_forward = self.outline.has_gradients
        return Edit(words + self.scope + of_gradient, changes, place, odds, is_of_forward_pass=is_forward, **more)

    @cached_property
    def ends_a_call(self) -> bool:
        """Whether the formula's author has this value in hand, or it is only part of a library's function."""
        place = self.node.place
        inside = self.outline.descendants([self.node], lambda node: node.place is place and is_move(node))
        readers = [reader for node in inside for reader in self.outline.readers[node]]
        return place is None or self.outline.result in inside or any(each.place is not place for each in readers)

    def parts(self) -> Iterator["Site"]:
        """A kernel has its own code for each use of a function, so a bug may be in just one."""
        callers = grouped(self.nodes, lambda node: node.place and node.place.caller and node.place.caller.spot)
        for nodes in callers if len(callers) > 1 else ():
            if (place := nodes[0].place) and place.caller:
                yield replace(self, nodes=nodes, scope=f", only in the call from line {place.caller.spot.line}")
        count = len(self.nodes)
        if count > len(callers):
            for turn in range(count) if count <= _MOST_PASSES else (0, count - 1):
                yield replace(self, nodes=[self.nodes[turn]], scope=f", only in use {turn + 1} of {count}")
