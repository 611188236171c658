"""What all reductions share: their operand is read a panel of terms at a time."""

import math
from collections.abc import Callable, Iterator

from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import Estimate
from goldenctl.model.rules.primitive import Primitive, Task
from goldenctl.tensors.boxes import BLOCK, Box, ceil_div, extents, placed_in, runs
from goldenctl.tensors.dtypes import Array


def _reduction_needs(node: Node, box: Box) -> list[Box]:
    if band := node.params.get("band"):
        return [(*box[:-1], band.terms(box[-2]))]
    sizes = node.args[0].shape
    return [tuple(slice(0, sizes[axis]) if axis in node["axes"] else side for axis, side in enumerate(box))]


def reduction(rule: Callable[[Task], Estimate], values: Callable[[Task], Array] | None = None) -> Primitive:
    return Primitive("fold", _reduction_needs, rule, lambda node: {0: node["axes"]}, values=values)


class Panels:
    """Hands out a reduction's operand as [kept axes..., terms], a panel of terms at a time."""

    def __init__(self, task: Task) -> None:
        self._task, self._axes, self.shape = task, task.node["axes"], extents(task.box)
        (needed,) = _reduction_needs(task.node, task.box)
        self._terms = tuple(needed[axis] for axis in self._axes)
        sizes = extents(self._terms)
        self.count = math.prod(sizes)
        self._parts = runs(sizes, ceil_div(4 * BLOCK, math.prod(self.shape) * 64) * 64)  # so that lanes carry on
        self._only: Estimate | None = None

    def __iter__(self) -> Iterator[Estimate]:
        for part in self._parts:
            self._task.machine.checkpoint()
            panel = self._only or self._read(part)
            self._only = panel if len(self._parts) == 1 else None
            yield panel

    def _read(self, part: Box) -> Estimate:
        sides = dict(zip(self._axes, placed_in(self._terms, part), strict=True))
        x = self._task.read(0, tuple(sides.get(axis, side) for axis, side in enumerate(self._task.box)))
        order = [*(axis for axis in range(len(self.shape)) if axis not in sides), *sides]
        return x.moved(lambda array: array.transpose(order).reshape(*self.shape, -1))
