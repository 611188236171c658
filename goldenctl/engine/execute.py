"""Running a plan: its stages in order, and the tiles of each on as many threads as are idle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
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
from goldenctl.tensors.boxes import Box, Grid, Shape, whole


@dataclass(frozen=True)
class Wanted:
    """Nodes of one shape, and what to do with each tile of them."""

    nodes: Sequence[Node]
    take: Callable[[Box, list[Estimate], Walker], None]


def _deal_out(wanted: Sequence[Wanted], results: list[Estimate]) -> Iterator[tuple[Wanted, list[Estimate]]]:
    """From the results of all their nodes in a row, each one's own."""
    remaining = iter(results)
    for each in wanted:
        yield each, [next(remaining) for _ in each.nodes]


def grouped(wanted: list[Wanted]) -> list[Wanted]:
    """Outputs of one shape are made together, since they often share their work."""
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
    """`known` has nodes that were evaluated before. `on_progress` is told each share of the work that is done."""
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
    tiles = sum(map(len, (*found.stages.values(), *found.outputs)))

    def on_tile(stage: Wanted, box: Box) -> None:
        with np.errstate(all="ignore"):
            stage.take(box, walker.evaluate([(node, box) for node in stage.nodes]), walker)
        on_progress(1 / tiles)

    def run_stage(stage: Wanted, grid: Grid) -> None:
        crew.map(partial(on_tile, stage), grid)

    turns = [*([node] for node in found.stages), *(each.nodes for each in wanted)]
    last_readers = _last_readers(turns, found.stages, stored)
    try:
        for turn, (node, grid) in enumerate(found.stages.items()):
            result = Stored(node)
            with ExitStack() as on_failure:
                on_failure.push(result)
                run_stage(Wanted([node], partial(_keep, result)), grid)
                on_failure.pop_all()
            stored[node] = result
            for done in last_readers.get(turn, ()):
                stored.pop(done).close()
        for each, grid in zip(wanted, found.outputs, strict=True):
            run_stage(each, grid)
    finally:
        for node in found.stages.keys() & stored.keys():
            stored[node].close()


def _keep(stored: Stored, box: Box, results: list[Estimate], _: Walker) -> None:
    stored.write(box, results[0])


def _last_readers(
    turns: Sequence[Sequence[Node]], stages: Mapping[Node, Grid], known: Mapping[Node, Stored]
) -> dict[int, list[Node]]:
    """By turn, the stored nodes that no later turn reads."""
    last: dict[Node, int] = {}
    for turn, roots in enumerate(turns):
        starts = roots if turn >= len(stages) else roots[0].args
        reached = ancestors(starts, lambda node: () if node in stages or node in known else node.args)
        last.update((node, turn) for node in reached if node in stages)
    by_turn: dict[int, list[Node]] = {}
    for node, turn in last.items():
        by_turn.setdefault(turn, []).append(node)
    return by_turn
