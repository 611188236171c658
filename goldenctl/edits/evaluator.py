"""Evaluates edited graphs on a few small boxes. What an edit leaves alone is computed only once.

Under a causal mask an early row uses few keys, so what a mask hides or a zero weight meets is not computed.
The engine finds such keys before a run, from the whole mask. Here each edit may change the mask, so its values decide.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from goldenctl.edits.edit import Edit
from goldenctl.edits.idioms import is_float, seen_through
from goldenctl.engine.walk import Walker, demanded_boxes
from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import step
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.model.rules.primitive import Task, aligned, with_axis
from goldenctl.tensors.boxes import BLOCK, Box, contains, extents, relative_to, volume
from goldenctl.tensors.dtypes import Array

# Work is counted in passes over one element, and not in seconds, so that a dump gets the same findings everywhere.
STEP = 12_000  # what starting any step costs
_PASSES = {"cast": 12, "narrow": 12, "erf": 12, "gather": 4, "sigmoid": 3, "exp": 3, "tanh": 3, "input": 3}
_PRODUCTS_PER_PASS = 32
_READS_PER_PASS = 2  # A matmul streams its operands this much faster than an element-wise step does.
_LARGEST_BOX = 128 * BLOCK
_WORTH_SKIPPING = BLOCK // 2  # elements of an operand
_DEEPEST = 16  # evaluations within each other
_MOST_KEPT = 256 << 20  # bytes
_WEIGHTED_SUM = step("matmul", seen_through(step(("divide", "exp", "where")))).where(is_float)
RAISES_BUGS = False  # Tests set this, so that a broken edit cannot pass for one that does not suit.


class OverBudget(Exception):
    """The evaluator has done all the work that it may."""


class TooLarge(ValueError):
    """One step would not fit in memory. An edit that causes this does not suit the formula."""


@contextmanager
def unless_unsuited() -> Iterator[None]:
    """Gives up a hypothesis that does not suit the formula, or that has a bug, so that the verdict is not lost."""
    try:
        yield
    except (ValueError, IndexError, GoldenctlError):  # This is how edits, the graph's builders and the rules refuse.
        pass
    except (OverBudget, MemoryError, OSError):
        raise
    except Exception:
        if RAISES_BUGS:
            raise


def _work(node: Node, box: Box, needs: Sequence[Box | None]) -> float:
    kind = PRIMITIVES[node.op].kind
    if kind == "move" and node.op in ("broadcast", "transpose", "slice"):
        return STEP
    read = sum(volume(need) for need in needs if need) if kind == "fold" else 0
    if node.op == "matmul":
        return STEP + volume(box) * (1 + node.args[0].shape[-1] / _PRODUCTS_PER_PASS) + read / _READS_PER_PASS
    return STEP + volume(box) * _PASSES.get(node.op, 1) + read


def work_for(result: Node, box: Box) -> float:
    """Estimates the work of computing one box of a node from the inputs."""
    demanded = demanded_boxes([(result, box)])
    steps = ((node, each) for node, boxes in demanded.items() if node.args for each in boxes)
    return sum(_work(node, each, PRIMITIVES[node.op].needs(node, each)) for node, each in steps)


def _used_length(values: Array) -> int:
    """Gives the length of the last axis without its trailing zeros, and at least 1."""
    return int(np.flatnonzero(values.any(tuple(range(values.ndim - 1)))).max(initial=0)) + 1


def _is_masking(node: Node) -> bool:
    """Says whether a step puts a scalar in place of the elements that a constant mask hides."""
    if node.op != "where" or not node.args[0].is_constant or node.args[0].shape[-1:] != node.shape[-1:]:
        return False
    return sum(scalar_of(arg) is None for arg in node.args[1:]) == 1 and node.dtype.is_float


def _weighted_sum(task: Task) -> Array:
    weights = task.operand().value
    count, (_, box) = _used_length(weights), PRIMITIVES["matmul"].needs(task.node, task.box)
    assert box is not None
    return weights[..., :count] @ task.read(1, with_axis(box, -2, slice(0, count))).value


def _masked(task: Task) -> Array:
    node, mask = task.node, task.operand().value
    place = 1 if scalar_of(node.args[1]) is None else 2
    is_kept = mask if place == 1 else ~mask
    count, start = _used_length(is_kept), task.box[-1].start
    kept = task.read(place, aligned(node.args[place], with_axis(task.box, -1, slice(start, start + count)))).value
    values = np.full(extents(task.box), scalar_of(node.args[3 - place]), float)
    np.copyto(values[..., :count], kept, where=is_kept[..., :count])
    return values


class Evaluator(Walker):
    """Computes the values of a formula and of its edits, without variances, until its budget of work is spent."""

    def __init__(self, root: Node, budget: float) -> None:
        super().__init__(Machine(), {})
        self.root, self.nodes, self.budget = root, ancestors([root]), budget
        self.result = Edit({}).applied(self.nodes).get(root, root)  # the root, with any gradient spelt out
        self._originals = set(ancestors([self.result]))  # the nodes whose values are worth keeping
        self._edited: set[Node] = set()  # the others, which are kept until the next call
        self._kept: dict[Node, list[tuple[Box, Array]]] = {}
        self._bytes = self._depth = 0

    def values_after(self, edit: Edit, boxes: Sequence[Box]) -> Array:
        """Gives the values of the edited formula's result."""
        nodes_per_step = 20 if self.result is self.root else 0.5  # A gradient is made anew for each edit.
        self.spend(STEP * (4 + len(self.nodes) / nodes_per_step))
        edited = edit.applied(self.nodes).get(self.root, self.root)
        if edited.shape != self.root.shape:
            raise ValueError("this edit changes the output's shape")
        return self.values(edited, boxes)

    def values(self, result: Node, boxes: Sequence[Box]) -> Array:
        try:
            found = [self.evaluate([(result, box)])[0].value for box in boxes]
        finally:
            self._depth = 0
            while self._edited:
                del self._kept[self._edited.pop()]
        return np.concatenate([each.ravel() for each in found])

    def sample(self, node: Node) -> Array:
        """Gives some values of a node that are already computed, which may be none."""
        return self._kept[node][0][1] if node in self._kept else np.zeros(0)

    def spend(self, work: float) -> None:
        self.budget -= work
        if self.budget < 0:
            raise OverBudget

    def knows(self, node: Node, boxes: list[Box]) -> bool:
        kept = self._kept.get(node)
        return bool(kept) and all(any(contains(held, box) for held, _ in kept or ()) for box in boxes)

    def recall(self, node: Node, box: Box) -> Estimate:
        held, values = next(each for each in self._kept[node] if contains(each[0], box))
        return Estimate(values if held == box else values[relative_to(held, box)])

    def needs(self, node: Node, box: Box) -> Sequence[Box | None]:
        needs = super().needs(node, box)
        may_skip = node.op in ("matmul", "where") and max(each.size for each in node.args) > _WORTH_SKIPPING
        if may_skip and self._depth < _DEEPEST and (_WEIGHTED_SUM.match(node) or _is_masking(node)):
            return [needs[0], *[None] * (len(needs) - 1)]
        return needs

    def _computed(self, task: Task) -> Array:
        node, primitive = task.node, PRIMITIVES[task.node.op]
        if node.op in ("matmul", "where") and task.needs[1] is None:
            self._depth += 1
            values = _weighted_sum(task) if node.op == "matmul" else _masked(task)
            self._depth -= 1
            return values
        if node.op == "input" and node.dtype.is_float and volume(task.box) > BLOCK:
            return node["view"].values(task.box)  # Weights stay in float32, which halves the time of their products.
        if primitive.values and node.dtype.is_float:
            return np.asarray(primitive.values(task))
        return primitive.evaluate(task).value

    def step(self, task: Task) -> Estimate:
        node = task.node
        if volume(task.box) > _LARGEST_BOX:
            raise TooLarge
        self.spend(_work(node, task.box, task.needs))
        values = self._computed(task)
        if node in self._originals:
            size = 0 if PRIMITIVES[node.op].kind == "move" and values.base is not None else values.nbytes
            if self._bytes + size > _MOST_KEPT:
                return Estimate(values)
            self._bytes += size
        elif node.op == "matmul" and values.size <= _LARGEST_BOX // 16:
            self._edited.add(node)
        else:
            return Estimate(values)
        self._kept.setdefault(node, []).append((task.box, values))
        return Estimate(values)
