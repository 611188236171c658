"""Cuts a case into slabs along the axes that its operator calls independent, and checks that they are."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.engine.walk import demanded_boxes
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.session import concretize
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.graph.node import Node
from goldenctl.model.formula import Formula
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import BLOCK, Box, Grid, Shape, ceil_div, contains, whole
from goldenctl.tensors.codec import convert
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.views import View

_USUAL = 2 * BLOCK  # elements in a slab of the largest tensor
_NOISE = 1e-9  # of the largest value: more than float64 differs by between two orders of work
_ONE_TIE_IN = 1000  # elements. The odd near tie may fall either way.


def _axes(tensor: Tensor) -> list[tuple[int, str | None]]:
    shape: Shape = tuple(tensor.shape)
    return list(zip(shape, tensor.axes or [None] * len(shape), strict=True))


class Slabs:
    """Maps slabs to boxes of tensors. One that broadcasting or grouped heads make shorter is cut in proportion."""

    def __init__(self, signature: Signature) -> None:
        self._tensors = [_axes(tensor) for tensor in (*signature.outputs.values(), *signature.inputs.values())]
        labels = [{label for _, label in axes} for axes in self._tensors[: len(signature.outputs)]]
        in_all_outputs = set.intersection(*labels)
        self._lengths = {label: size for size, label in self._tensors[0] if label and size and label in in_all_outputs}
        self.whole = whole(tuple(self._lengths.values()))

    def named(self, slab: Box) -> dict[str, slice]:
        return dict(zip(self._lengths, slab, strict=True))

    def box(self, tensor: Tensor, slab: Box) -> Box:
        cuts, sides = self.named(slab), []
        for size, label in _axes(tensor):
            if label in cuts:
                cut, length = cuts[label], self._lengths[label]
                sides.append(slice(cut.start * size // length, ceil_div(cut.stop * size, length)))
            else:
                sides.append(slice(0, size))
        return tuple(sides)

    def grid(self) -> Grid:
        """Covers the case with slabs that never split a group. Outer axes are cut first."""
        steps = dict(self._lengths)
        for label, length in self._lengths.items():
            largest = max(
                math.prod(min(size, steps.get(own or "", size)) for size, own in axes)
                for axes in self._tensors
                if (length, label) in axes
            )
            group = self._group(label)
            fitting = min(length * _USUAL // max(largest, 1), length)
            steps[label] = fitting // group * group or 1
        return Grid(tuple(self._lengths.values()), tuple(steps.values()))

    def thin_ones(self) -> Iterator[Box]:
        """Yields the thinnest slab at the start, in the middle and at the end, along each label in turn."""
        for place, (label, length) in enumerate(self._lengths.items()):
            group = self._group(label)
            if group >= length:
                continue
            for start in sorted({0, length // group // 2 * group, length - group}):
                yield (*self.whole[:place], slice(start, start + group), *self.whole[place + 1 :])

    def _group(self, label: str) -> int:
        sizes = (size for axes in self._tensors for size, own in axes if own == label and size > 1)
        return math.lcm(*(max(self._lengths[label] // size, 1) for size in sizes))


def _stays_inside(case: Case, formula: Formula, slabs: Slabs, slab: Box) -> bool:
    requests = [(formula.results[name], slabs.box(tensor, slab)) for name, tensor in case.signature.outputs.items()]
    read = demanded_boxes([request for request in requests if request[0].size])
    inputs = ((case.signature.inputs[node["name"]], boxes) for node, boxes in read.items() if node.op == "input")
    return all(contains(slabs.box(tensor, slab), box) for tensor, boxes in inputs for box in boxes)


def _agrees(golden: View, box: Box, result: Node) -> bool:
    old = golden.values(box).astype(float)
    with np.errstate(all="ignore"):
        new = convert(np.asarray(concretize(result).value), golden.dtype).astype(float)
        step = spacing(old, golden.dtype) if golden.dtype.is_float else 0
        is_far = np.abs(old - new) > step + _NOISE * np.abs(old[np.isfinite(old)]).max(initial=0)
    return bool(np.count_nonzero(is_far) <= old.size / _ONE_TIE_IN)


def check_split(
    case: Case, goldens: Mapping[str, View], on_slab: Callable[[Box], Mapping[str, Node]], formula: Formula | None
) -> None:
    """Raises an error if thin slabs give other results alone. It runs only those that the graph cannot clear."""
    slabs = Slabs(case.signature)
    for slab in slabs.thin_ones():
        if formula and _stays_inside(case, formula, slabs, slab):
            continue
        try:
            results = on_slab(slab)
        except GoldenctlError:  # It may need more rows than one. That costs nothing where the whole was recorded.
            continue
        outputs = case.signature.outputs.items()
        agrees = all(_agrees(goldens[name], slabs.box(tensor, slab), results[name]) for name, tensor in outputs)
        require(agrees, f"{case.op.name} gives other results in other slabs: its rows are not independent along split")
