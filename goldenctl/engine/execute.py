"""Running a plan: its sweeps in order, and the tiles of each on as many threads as are idle."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from goldenctl.engine.chains import with_chains
from goldenctl.engine.plan import passes_to_make, plan
from goldenctl.engine.storage import Stored
from goldenctl.engine.walk import Observer, Walker
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.rules.estimate import Estimate, Machine, Reports
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box, Grid, Shape, whole

_FEWEST_FORKS = 4  # Fewer threads seldom meet at the interpreter lock.
_WORTH_A_FORK, _TILES_PER_FORK = 100_000_000, 3  # passes and tiles, which repay its start


@dataclass(frozen=True)
class Wanted:
    """Nodes of one shape, and what to do with each tile of them.

    `convert` turns their results into what `take` gets. It may run in another process, so it must change nothing.
    """

    nodes: Sequence[Node]
    convert: Callable[[Box, list[Estimate], Walker], Any]
    take: Callable[[Box, Any], None]

    @classmethod
    def one(
        cls, node: Node, take: Callable[[Box, Any], None], convert: Callable[[Estimate], Any] = lambda x: x
    ) -> "Wanted":
        return cls([node], lambda _, results, __: convert(results[0]), take)


def _converted(wanted: Sequence[Wanted], boxes: Sequence[Box], results: list[Estimate], walker: Walker) -> list[Any]:
    """Converts one list of results, which belong in order to the nodes of the `wanted`."""
    remaining = iter(results)
    return [
        each.convert(box, [next(remaining) for _ in each.nodes], walker)
        for each, box in zip(wanted, boxes, strict=True)
    ]


def grouped(wanted: list[Wanted]) -> list[Wanted]:
    """Merges the requests of one shape, since their nodes often share work."""
    groups: dict[Shape, list[Wanted]] = {}
    for each in wanted:
        groups.setdefault(each.nodes[0].shape, []).append(each)

    def together(group: list[Wanted]) -> Wanted:
        def take(box: Box, converted: list[Any]) -> None:
            for each, own in zip(group, converted, strict=True):
                each.take(box, own)

        nodes = [node for each in group for node in each.nodes]
        return Wanted(nodes, lambda box, *more: _converted(group, [box] * len(group), *more), take)

    return [together(group) if group[1:] else group[0] for group in groups.values()]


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
        wanted = [Wanted([chained[node] for node in each.nodes], each.convert, each.take) for each in wanted]
    stored = dict(known or {})
    found = plan([each.nodes for each in wanted], stored)
    walker = Walker(replace(machine, checkpoint=crew.checkpoint), stored, found.free if found else (), observe)
    if found is None:
        boxes = [whole(each.nodes[0].shape) for each in wanted]
        with np.errstate(all="ignore"):
            results = walker.evaluate([(node, whole(node.shape)) for each in wanted for node in each.nodes])
            for each, box, converted in zip(wanted, boxes, _converted(wanted, boxes, results, walker), strict=True):
                each.take(box, converted)
        return
    tiles = sum(map(len, (*found.materialised.values(), *found.outputs)))
    sweep = partial(_sweep, walker=walker, crew=crew, on_tile=partial(on_progress, 1 / tiles))
    last_read_by = _last_reads(found.materialised, wanted, stored)
    held: dict[Node, Stored] = {}
    try:
        for node, grid in found.materialised.items():
            held[node] = Stored(node)
            sweep(Wanted.one(node, held[node].write, lambda x: Estimate(x.value, x.variance)), grid)
            stored[node] = held[node]
            for done in last_read_by.get(node, ()):
                del stored[done]
                held.pop(done).close()
        for each, grid in zip(wanted, found.outputs, strict=True):
            sweep(each, grid)
    finally:
        for result in held.values():
            result.close()


def _forks_for(wanted: Wanted, grid: Grid, walker: Walker, crew: Crew) -> int:
    """Gives the number of processes that should share a sweep, or 0 where threads do as well."""
    # PyTorch has threads of its own, which a fork would lack.
    if crew.jobs < _FEWEST_FORKS or walker.observe or "torch" in sys.modules or not crew.may_fork():
        return 0
    if any(node.op == "measured" for node in ancestors(wanted.nodes)):  # Its rule keeps a tally.
        return 0
    passes = passes_to_make(*wanted.nodes, stored=walker.stored)
    count = min(crew.jobs, len(grid) // _TILES_PER_FORK, int(passes / _WORTH_A_FORK))
    return count if count >= _FEWEST_FORKS else 0


def _sweep(wanted: Wanted, grid: Grid, walker: Walker, crew: Crew, on_tile: Callable[[], None]) -> None:
    """Makes and takes each tile. Threads would queue for the interpreter lock on many cores, so there forks make them."""

    def make(box: Box) -> tuple[Any, Reports]:
        with np.errstate(all="ignore"):
            converted = wanted.convert(box, walker.evaluate([(node, box) for node in wanted.nodes]), walker)
        return converted, walker.machine.reports

    def take(elsewhere: Callable[[Box], tuple[Any, Reports] | None], box: Box) -> None:
        converted, reports = elsewhere(box) or make(box)
        walker.machine.reports.add(reports)
        with np.errstate(all="ignore"):
            wanted.take(box, converted)
        on_tile()

    if not (count := _forks_for(wanted, grid, walker, crew)):
        crew.map(partial(take, lambda _: None), grid)
        return
    from goldenctl.support.forks import forked

    boxes = list(grid)
    crew.map(partial(take, lambda _: None), boxes[-_FEWEST_FORKS:])  # The forks then inherit the compiled loops.
    with forked(make, count) as in_a_fork:
        crew.map(partial(take, in_a_fork), boxes[:-_FEWEST_FORKS])


def _last_reads(
    materialised: Collection[Node], wanted: Sequence[Wanted], known: Collection[Node]
) -> dict[Node | None, list[Node]]:
    """Gives for each materialised node those that it is the last to read. Under None are those that an output reads."""
    sweeps: dict[Node | None, Sequence[Node]] = {node: node.args for node in materialised}
    sweeps[None] = [node for each in wanted for node in each.nodes]
    last: dict[Node, Node | None] = {}
    for reader, starts in sweeps.items():
        reached = ancestors(starts, lambda node: () if node in materialised or node in known else node.args)
        last.update((node, reader) for node in reached if node in materialised)
    reads: dict[Node | None, list[Node]] = {}
    for node, reader in last.items():
        reads.setdefault(reader, []).append(node)
    return reads
