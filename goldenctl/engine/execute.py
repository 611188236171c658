"""Running a plan: its sweeps in order, and the tiles of each on as many threads as are idle."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from goldenctl.engine.chains import with_chains
from goldenctl.engine.plan import plan
from goldenctl.engine.storage import Stored
from goldenctl.engine.walk import Observer, Walker
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box, Shape, whole

_Readers = dict[Node, Node | None]


@dataclass(frozen=True)
class Wanted:
    """Nodes of one shape, and what to do with each tile of them."""

    nodes: Sequence[Node]
    take: Callable[[Box, list[Estimate], Walker], None]

    @classmethod
    def one(cls, node: Node, take: Callable[[Box, Estimate], None]) -> "Wanted":
        return cls([node], lambda box, results, _: take(box, results[0]))


def _deal_out(wanted: Sequence[Wanted], results: list[Estimate]) -> Iterator[tuple[Wanted, list[Estimate]]]:
    """Splits one list of results among the `wanted`, whose nodes they belong to in order."""
    remaining = iter(results)
    for each in wanted:
        yield each, [next(remaining) for _ in each.nodes]


def grouped(wanted: list[Wanted]) -> list[Wanted]:
    """Merges the requests of one shape, since their nodes often share work."""
    groups: dict[Shape, list[Wanted]] = {}
    for each in wanted:
        groups.setdefault(each.nodes[0].shape, []).append(each)

    def together(group: list[Wanted]) -> Wanted:
        def take(box: Box, results: list[Estimate], walker: Walker) -> None:
            for each, own in _deal_out(group, results):
                each.take(box, own, walker)

        return Wanted([node for each in group for node in each.nodes], take)

    return [together(group) for group in groups.values()]


def run(
    wanted: Sequence[Wanted],
    machine: Machine,
    crew: Crew,
    known: Mapping[Node, Stored] | None = None,
    observe: Observer | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> None:
    """Evaluates what is wanted. `known` has earlier results, and `on_progress` is told each share that is done."""
    wanted = [each for each in wanted if each.nodes[0].size]
    if observe is None:  # An observer is to see every step.
        chained = with_chains([node for each in wanted for node in each.nodes], machine)
        wanted = [Wanted([chained[node] for node in each.nodes], each.take) for each in wanted]
    stored = dict(known or {})
    found = plan([each.nodes for each in wanted], stored)
    walker = Walker(replace(machine, checkpoint=crew.checkpoint), stored, found.free if found else (), observe)
    if found is None:
        with np.errstate(all="ignore"):
            results = walker.evaluate([(node, whole(node.shape)) for each in wanted for node in each.nodes])
            for each, own in _deal_out(wanted, results):
                each.take(whole(each.nodes[0].shape), own, walker)
        return
    tiles = sum(map(len, (*found.materialised.values(), *found.outputs)))

    def on_tile(each: Wanted, box: Box) -> None:
        with np.errstate(all="ignore"):
            each.take(box, walker.evaluate([(node, box) for node in each.nodes]), walker)
        on_progress(1 / tiles)

    last_reader = _last_readers(found.materialised, wanted, stored)
    held: dict[Node, Stored] = {}
    try:
        for node, grid in found.materialised.items():
            held[node] = Stored(node)
            crew.map(partial(on_tile, Wanted.one(node, held[node].write)), grid)
            stored[node] = held[node]
            for done in [each for each in held if last_reader.get(each) is node]:
                del stored[done]
                held.pop(done).close()
        for each, grid in zip(wanted, found.outputs, strict=True):
            crew.map(partial(on_tile, each), grid)
    finally:
        for result in held.values():
            result.close()


def _last_readers(materialised: Collection[Node], wanted: Sequence[Wanted], known: Collection[Node]) -> _Readers:
    """Maps each materialised node to the last such node that reads it, or to None if an output does."""
    sweeps: dict[Node | None, Sequence[Node]] = {node: node.args for node in materialised}
    sweeps[None] = [node for each in wanted for node in each.nodes]
    last: _Readers = {}
    for reader, starts in sweeps.items():
        reached = ancestors(starts, lambda node: () if node in materialised or node in known else node.args)
        last.update((node, reader) for node in reached if node in materialised)
    return last
