"""Evaluating boxes of nodes: backwards to find what each operand must give, and then forwards."""

import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from goldenctl.engine.storage import Stored
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.model.rules.primitive import Task, evaluate, with_axis
from goldenctl.tensors.boxes import BLOCK, Box, contains, hull, relative_to, volume

Request = tuple[Node, Box]
Observer = Callable[[Node, Box, Estimate], None]
# A box of a node, what it needs of its operands (None if it is recalled), and the operands that are made for it.
_Step = tuple[Node, Box, Sequence[Box | None] | None, list[Node]]

TILE = 4 * BLOCK  # Smaller tiles fit the cache better, but then threads queue for the interpreter lock.
LARGEST_TILE = 8 * BLOCK
_BOXES_COMPARED = 4
_NEGLIGIBLE = 4096  # elements that take less time than starting a step does


def merge(boxes: list[Box], new: Box) -> None:
    """Adds a box to a list. Two become their hull if that is little more than both, so shared work is done once."""
    for place in range(len(boxes) - 1, max(len(boxes) - _BOXES_COMPARED, 0) - 1, -1):
        if boxes[place] == new:
            return
        both = hull(boxes[place], new)
        if volume(both) <= volume(boxes[place]) + volume(new) + _NEGLIGIBLE:
            boxes[place] = both
            return
    boxes.append(new)


def is_streamed(node: Node, place: int, box: Box, free: Collection[Node]) -> bool:
    """Says whether an operand is left for the rule to read in panels. `free` nodes cost nothing to make."""
    streamed = PRIMITIVES[node.op].streamed
    if streamed is None:
        return False
    largest = TILE if node.args[place] in free else LARGEST_TILE
    return volume(box) > largest and place in streamed(node)


@dataclass
class Walker:
    """Evaluates boxes of nodes on one thread. It reads `stored` nodes back, and computes the others."""

    machine: Machine
    stored: Mapping[Node, Stored]
    free: Collection[Node] = ()
    observe: Observer | None = None

    def evaluate(self, requests: Sequence[Request]) -> list[Estimate]:
        steps, readers = self._backwards(requests)
        made: dict[Node, list[tuple[Box, Estimate]]] = {}

        def read(node: Node, place: int, box: Box) -> Estimate:
            return self._read(made, node.args[place], box)

        for node, box, needs, used in reversed(steps):
            if needs is None:
                result = self.recall(node, box)
            else:
                result = self.step(Task(node, box, needs, partial(read, node), self.machine))
                if self.observe:
                    self.observe(node, box, result)
            made.setdefault(node, []).append((box, result))
            for arg in used:
                readers[arg] -= 1
                if not readers[arg]:
                    del made[arg]
            if len(steps) > 64:
                self.machine.checkpoint()
        return [self._read(made, node, box) for node, box in requests]

    def knows(self, node: Node, boxes: list[Box]) -> bool:
        return node in self.stored

    def needs(self, node: Node, box: Box) -> Sequence[Box | None]:
        return PRIMITIVES[node.op].needs(node, box)

    def recall(self, node: Node, box: Box) -> Estimate:
        return self.stored[node].read(box)

    def step(self, task: Task) -> Estimate:
        return evaluate(task)

    def _read(self, made: dict[Node, list[tuple[Box, Estimate]]], node: Node, box: Box) -> Estimate:
        for held, result in made.get(node, ()):
            if held == box:
                return result
            if contains(held, box):
                return result.moved(itemgetter(relative_to(held, box)))
        return self.evaluate([(node, box)])[0]

    def _backwards(self, requests: Sequence[Request]) -> tuple[list[_Step], dict[Node, int]]:
        """Lists the steps that the requests need, last first, and counts the readers of each node."""
        demands: dict[Node, list[Box]] = {}
        readers: dict[Node, int] = {}
        pending: list[tuple[int, Node]] = []

        def demand(node: Node, box: Box) -> None:
            if node in demands:
                merge(demands[node], box)
                readers[node] += 1
            else:
                demands[node], readers[node] = [box], 1
                heapq.heappush(pending, (-node.number, node))

        for request in requests:
            demand(*request)
        steps: list[_Step] = []
        while pending:
            node = heapq.heappop(pending)[1]
            primitive = PRIMITIVES[node.op]
            if self.knows(node, demands[node]):
                steps += [(node, box, None, []) for box in demands[node]]
                continue
            for box in computed_boxes(node, demands[node]):
                needs, used = self.needs(node, box), []
                for place, need in enumerate(needs):
                    if need is not None and not (primitive.streamed and is_streamed(node, place, need, self.free)):
                        demand(node.args[place], need)
                        used.append(node.args[place])
                steps.append((node, box, needs, used))
        return steps, readers


def demanded_boxes(requests: Sequence[Request]) -> dict[Node, list[Box]]:
    """Gives every box of every node that the requests depend on. A gather counts as needing whole fibers."""
    demands: dict[Node, list[Box]] = {}
    for node, box in requests:
        demands.setdefault(node, []).append(box)
    for node in reversed(ancestors(demands)):
        for box in computed_boxes(node, demands.get(node, [])):
            needs = list(PRIMITIVES[node.op].needs(node, box))
            if node.op == "gather" and needs[0]:  # These boxes decide on probes, so they fix the bytes of inputs.
                needs[0] = with_axis(needs[0], node["axis"], slice(0, node.args[0].shape[node["axis"]]))
            for arg, need in zip(node.args, needs, strict=True):
                if need is not None:
                    merge(demands.setdefault(arg, []), need)
    return demands


def computed_boxes(node: Node, demanded: list[Box]) -> list[Box]:
    widened = PRIMITIVES[node.op].widened
    if not widened:
        return demanded
    boxes: list[Box] = []
    for box in demanded:
        merge(boxes, widened(node, box))
    return boxes
