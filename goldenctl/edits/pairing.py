"""Edits which elements go together: the parts that an axis is split into, and the copies that heads or blocks share."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from goldenctl.edits.edit import Change, Edit, on_operand, regrouped, with_number, with_params
from goldenctl.edits.idioms import ARITHMETIC, TRANSPARENT
from goldenctl.edits.outline import Outline, Site, applies_to, grouped
from goldenctl.graph import indexing, moves
from goldenctl.graph.leaves import iota
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind, step

_MOST_PARTS = 4


@dataclass(frozen=True)
class _Split:
    """Slices that share out one axis of an array evenly, in order."""

    slices: list[Node]
    length: int  # of each part
    inner: int  # elements in the later axes
    is_interleaved: bool

    @classmethod
    def of(cls, outline: Outline, node: Node) -> "_Split | None":
        source = node.args[0]
        axes = [axis for axis, size in enumerate(node.shape) if size != source.shape[axis]]
        slices = [each for each in outline.readers[source] if each.op == "slice" and each.shape == node.shape]
        if len(axes) != 1 or not 1 < len(slices) <= _MOST_PARTS or len(slices) * node.size != source.size:
            return None
        (axis,) = axes
        slices.sort(key=lambda each: each["spans"][axis].start)
        inner = math.prod(source.shape[axis + 1 :])
        if node.shape[axis] == 1 and inner == 1 and axis:  # as in x.view(..., -1, 2)[..., 0]
            return cls(slices, source.shape[axis - 1], 1, True)
        return cls(slices, node.shape[axis], inner, node["spans"][axis].step > 1)

    def other_way(self, is_back: bool = False) -> Change:
        """Gives the reordering that takes halves for neighbours or the reverse, or with `is_back` undoes that."""
        sizes = (len(self.slices), self.length)
        first, second = sizes if self.is_interleaved != is_back else sizes[::-1]
        return partial(regrouped, first, second, self.inner)

    def join(self, outline: Outline) -> Node | None:
        """Finds the step that puts the parts together again."""
        size = self.slices[0].args[0].size
        reached = outline.descendants(self.slices, lambda node: node.size < size or node.op == "patch")
        joins = [node for node in reached if node.op == "patch" and node.size == size]
        return next((node for node in joins if not set(outline.readers[node]).intersection(joins)), None)

    def tables(self, outline: Outline, join: Node) -> dict[Node, Change]:
        """Gives the changes that lay out, for the other pairing, the tables that multiply the whole and its join."""
        source = self.slices[0].args[0]
        later = set(outline.descendants([behind(source, TRANSPARENT)], lambda _: True))
        products = (each for each in later if each.op == "multiply" and each.shape == source.shape)
        wholes = {behind(each, TRANSPARENT) for each in (source, join)}
        return {
            node: on_operand(place, self.other_way(is_back=True))
            for node in products
            for place, arg in enumerate(node.args)
            if arg not in later
            and arg.shape[-1:] == source.shape[-1:]
            and behind(node.args[1 - place], TRANSPARENT) in wholes
        }


@applies_to(step("slice"))
def parts(site: Site, node: Node) -> Iterator[Edit]:
    outline = site.outline
    found = (_Split.of(outline, each) for each in site.nodes)
    splits = list({each.slices[0]: each for each in found if each}.values())
    if not splits or not outline.is_first("parts", *(each.slices[0] for each in splits)):
        return
    count, source = len(splits[0].slices), site.say(splits[0].slices[0].args[0])
    ways = ["halves", "neighbours"] if count == 2 else [f"{count} blocks", f"{count} interleaved parts"]
    own, other = ways[::-1] if splits[0].is_interleaved else ways
    reads = {node: on_operand(0, each.other_way()) for each in splits for node in each.slices}
    writes = {join: each.other_way(is_back=True) for each in splits if (join := each.join(outline))}
    if writes:
        yield site.edit(f"the pairing is of {other}, not of {own}", reads | writes)
        tables = [each.tables(outline, join) for each in splits if (join := each.join(outline))]
        if laid_out := {node: change for each in tables for node, change in each.items()}:
            words = f"the pairing is of {other}, not of {own}, with tables that are laid out for {other}"
            yield site.edit(words, reads | writes | laid_out)
        yield site.edit(f"the parts are joined as {other}, not as {own}", writes, place=next(iter(writes)).place)
    yield site.edit(f"{source} is split into {other}, not into {own}", reads)
    for one, two in itertools.combinations(range(count), 2):
        pairs = [(each.slices[one], each.slices[two]) for each in splits if len(each.slices) == count]
        changes = {a: with_params(spans=b["spans"]) for pair in pairs for a, b in (pair, pair[::-1])}
        which = f"the two {own}" if count == 2 else f"parts {one + 1} and {two + 1}"
        yield site.edit(f"{which} of {source} are exchanged", changes)


@dataclass(frozen=True)
class _Repeat:
    """An operand whose `count` items are each used `times` times, along two axes that stand for one."""

    place: int
    axis: int
    count: int
    times: int
    is_tiled: bool  # whether the items come round in turn, as in 0 1 0 1, and not as in 0 0 1 1

    def reading(self, source_of: Callable[[Node], Node], x: Node) -> Node:
        """Gives the operand with all its copies spelt out, where copy h reads the item `source_of(h)`."""
        before, after = x.shape[: self.axis], x.shape[self.axis + 2 :]
        sources = source_of(iota(self.count * self.times, is_lazy=True))
        places = with_number(sources, "integer_remainder", self.count)
        taken = indexing.take(moves.reshape(x, (*before, self.count, *after)), places, self.axis)
        sizes = (self.times, self.count) if self.is_tiled else (self.count, self.times)
        return moves.reshape(taken, (*before, *sizes, *after))


def _repeat_in(outline: Outline, node: Node) -> _Repeat | None:
    """Finds an operand whose items a step repeats. Any may broadcast, so a reshape must show that two axes are one."""
    if node.op not in ("broadcast", "matmul", *ARITHMETIC) or node.is_constant:
        return None
    nearby = (*(behind(arg, ("retype",)) for arg in node.args), *outline.readers[node])
    other_shapes = [shape for each in nearby if each.op == "reshape" for shape in (each.shape, each.args[0].shape)]
    for place, arg in enumerate(node.args):
        lead = node.ndim - arg.ndim
        for axis in range(arg.ndim - (3 if node.op == "matmul" else 1)):
            own, spread = arg.shape[axis : axis + 2], node.shape[lead + axis : lead + axis + 2]
            is_spread = min(spread) > 1 and own in ((spread[0], 1), (1, spread[1]))
            is_joined = node.op in ("broadcast", "matmul") or any(math.prod(spread) in each for each in other_shapes)
            if is_spread and is_joined:
                return _Repeat(place, axis, max(own), math.prod(spread) // max(own), own[0] == 1)
    return None


def _sources(repeat: _Repeat) -> dict[str, Change]:
    """Gives the ways to find the item that copy h reads. The formula's own is the first."""
    count, times = repeat.count, repeat.times

    def in_groups(size: int) -> tuple[str, Change]:
        return f"h ÷ {size}", lambda h: with_number(h, "integer_floor_divide", size)

    in_turn: tuple[str, Change] = f"h % {count}", lambda h: with_number(h, "integer_remainder", count)
    ways = dict([in_turn, in_groups(times)] if repeat.is_tiled else [in_groups(times), in_turn])
    ways.update(in_groups(size) for size in (count, 2 * times, times // 2) if size > 1)
    own, find = next(iter(ways.items()))
    ways[f"{own} + 1"] = lambda h: with_number(find(h), "add", 1)
    ways[f"{own} - 1"] = lambda h: with_number(find(h), "add", -1)
    ways["0"] = lambda h: with_number(h, "multiply", 0)
    return ways


def _repeat_edits(site: Site, nodes: Sequence[Node]) -> Iterator[Edit]:
    found = {node: repeat for node in nodes if (repeat := _repeat_in(site.outline, node))}
    operands = dict.fromkeys(site.say(node.args[each.place]) for node, each in found.items())
    what = " and ".join(list(operands)[:2])
    repeat = found[site.node]
    are_heads = site.node.ndim - repeat.axis >= 4
    copy, item = ("head", "head") if are_heads else ("element", "block")
    own, *others = _sources(repeat).items()
    for name, source_of in others:
        changes = {node: on_operand(each.place, partial(each.reading, source_of)) for node, each in found.items()}
        yield site.edit(f"{copy} h reads {item} {name} of {what}, not {item} {own[0]}", changes)


def repeats(site: Site) -> Iterator[Edit]:
    outline = site.outline
    if not (repeat := _repeat_in(outline, site.node)):
        return

    def sizes(node: Node) -> object:
        each = _repeat_in(outline, node)
        return each and (each.count, each.times, each.is_tiled)

    yield from _repeat_edits(site, site.nodes)
    # Keys and values share their heads, and a kernel finds both by one index.
    alike = next(nodes for nodes in grouped(outline.nodes, sizes) if site.node in nodes)
    if len(alike) > len(site.nodes) and outline.is_first("repeats", repeat.count, repeat.times):
        yield from _repeat_edits(site, alike)
