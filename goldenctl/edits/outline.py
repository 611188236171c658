"""Groups a graph's steps into sites, as its author sees them. What a loop or a second call repeats is one site."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from goldenctl.edits.edit import Change, Edit, Hypothesis, Odds
from goldenctl.edits.evaluator import Evaluator
from goldenctl.edits.idioms import SOFTMAX, is_move
from goldenctl.edits.words import Words
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import Pattern, behind
from goldenctl.graph.source_locations import Place
from goldenctl.model.formula import Formula
from goldenctl.model.rules.estimate import finite

_MOST_PASSES = 8  # Of a longer loop, only the first and the last pass are edited alone.
_Item = TypeVar("_Item")
_RESHAPING = ("broadcast", "reshape", "transpose")


def grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> list[list[_Item]]:
    groups: dict[object, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def spot_of(node: Node) -> object:
    return node.place and (node.place.spot, node.place.is_gradient)


def line_of(place: Place | None) -> object:
    """Gives a key that is equal for the steps of one line of source, with its forward and backward steps apart."""
    return place and (place.spot.listing, place.spot.line, place.is_gradient)


def _own_form(node: Node) -> object:
    """Gives what a step keeps in each pass of a loop over batches or groups: neither its sizes nor its rows."""
    if node.op == "slice":
        columns = node["spans"][-1]
        return (columns.start, columns.step) if node.ndim > 1 and len(columns) > 1 else (0, 1)
    if node.is_constant:
        return scalar_of(node) if node.dtype.is_float else None
    return node.params.get("name"), node.params.get("axes")


def _forms(nodes: Sequence[Node]) -> dict[Node, int]:
    """Numbers the steps of a built-in operator, which have no lines. Steps that are made alike get one number."""
    numbers: dict[object, int] = {}
    forms: dict[Node, int] = {}
    for node in (node for node in nodes if node.place is None):
        # A pass may lack a view that would change nothing, so a step looks through views. A view is known by its operand.
        operands = node.args if node.op in VIEWS else [behind(arg, _RESHAPING) for arg in node.args]
        key = node.op, _own_form(node), *(forms.get(arg) for arg in operands)
        forms[node] = numbers.setdefault(key, len(numbers))
    return forms


class Outline:
    """The graph that edits are proposed for, with its sites, the readers of each node, and the case's parameters."""

    def __init__(self, formula: Formula, evaluator: Evaluator, parameters: Mapping[str, Any], is_slight: bool) -> None:
        self.result, self.nodes, self.sample = evaluator.root, evaluator.nodes, evaluator.sample
        self.arithmetic, self.words = formula.arithmetic(), Words(formula, self.nodes)
        self.parameters, self.are_errors_slight = parameters, is_slight
        self.readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for arg in dict.fromkeys(node.args):
                self.readers[arg].append(node)
        self.has_gradients = any(node.op == "gradient" for node in self.nodes)
        self._proposed: set[object] = set()

    def largest(self, node: Node) -> float:
        """Gives the largest finite magnitude in a sample of a node's values."""
        return float(np.abs(finite(self.sample(node))).max(initial=0))

    def is_first(self, *key: object) -> bool:
        """Says whether this key is new, so that only one site proposes an edit that spans several."""
        is_new = key not in self._proposed
        self._proposed.add(key)
        return is_new

    @cached_property
    def _keys(self) -> dict[Node, object]:
        """Gives each node the key of its site. Steps of one kind that one call makes are told apart by their order."""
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
                keys[node] = spot_of(node), node.op, seen[node.op], bool(SOFTMAX.match(node))
        return keys

    @cached_property
    def sites(self) -> list["Site"]:
        steps = (node for node in self.nodes if (node.args and node.op != "gradient") or node.op == "input")
        return [Site(self, nodes) for nodes in grouped(steps, self._keys.__getitem__)]

    @cached_property
    def site_of(self) -> dict[Node, "Site"]:
        return {node: site for site in self.sites for node in site.nodes}

    def descendants(self, starts: Iterable[Node], goes_on: Callable[[Node], object]) -> list[Node]:
        """Gives the starts and the readers that are reached through steps for which `goes_on` holds, in order."""
        return ancestors(starts, lambda node: filter(goes_on, self.readers[node]))


@dataclass(frozen=True, eq=False)
class Site:
    """All the steps that one piece of source made. A bug there changes each of them."""

    outline: Outline
    nodes: Sequence[Node]
    scope: str = ""  # for a part of a site, which part

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @cached_property
    def place(self) -> Place | None:
        """Gives the site's source. For an input that is its first reader, or the call to it if it serves others."""
        reader = next(iter(self.outline.readers[self.node]), None)
        if self.node.op != "input" or reader is None or reader.place is None:
            return self.node.place
        others = [node.place for node in self.outline.site_of.get(reader, self).nodes if node.place]
        spots = [{each.spot for each in place.chain()} for place in others]
        return next((each for each in reader.place.chain() if any(each.spot not in own for own in spots)), reader.place)

    def say(self, node: Node | None = None) -> str:
        """Quotes a node for a message, by default the site's own."""
        return self.outline.words.quoted(node or self.node)

    def edit(self, words: str, change: Change | Mapping[Node, Change], odds: Odds = Odds.USUAL, **more: Any) -> Edit:
        """Makes an edit that applies one change to every step of the site, or else the given changes by node."""
        changes = change if isinstance(change, Mapping) else dict.fromkeys(self.nodes, change)
        place: Place | None = more.pop("place", self.place)
        of_gradient = ", in the gradient of this line" if place and place.is_gradient else ""
        is_forward = self.outline.has_gradients
        return Edit(changes, words + self.scope + of_gradient, place, odds, is_of_forward_pass=is_forward, **more)

    @cached_property
    def ends_a_call(self) -> bool:
        """Says whether the formula's author has this value in hand, and not only a library's function."""
        place = self.node.place
        inside = self.outline.descendants([self.node], lambda node: node.place is place and is_move(node))
        readers = [reader for node in inside for reader in self.outline.readers[node]]
        return place is None or self.outline.result in inside or any(each.place is not place for each in readers)

    def parts(self) -> Iterator["Site"]:
        """Splits the site by call and by pass. A kernel has its own code for each, so a bug may be in just one."""
        callers = grouped(self.nodes, lambda node: node.place and node.place.caller and node.place.caller.spot)
        for nodes in callers if len(callers) > 1 else ():
            if (place := nodes[0].place) and place.caller:
                yield replace(self, nodes=nodes, scope=f", only in the call from line {place.caller.spot.line}")
        count = len(self.nodes)
        if count > len(callers):
            for turn in range(count) if count <= _MOST_PASSES else (0, count - 1):
                yield replace(self, nodes=[self.nodes[turn]], scope=f", only in use {turn + 1} of {count}")


Family = Callable[[Site], Iterable[Hypothesis]]


def applies_to(pattern: Pattern) -> Callable[[Callable[..., Iterable[Hypothesis]]], Family]:
    """Makes a family of edits for the sites that fit a pattern. It gets the site, its `node`, and the named nodes."""

    def decorate(propose: Callable[..., Iterable[Hypothesis]]) -> Family:
        @wraps(propose)
        def family(site: Site) -> Iterable[Hypothesis]:
            found = pattern.match(site.node)
            return propose(site, **found) if found else ()

        return family

    return decorate
