"""Cutting a case into slabs along the axes that its operator calls independent."""

import math
from collections.abc import Iterator

from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.tensors.boxes import BLOCK, Box, Grid, Shape, ceil_div, whole

_USUAL = 2 * BLOCK  # elements in a slab of the largest tensor


def _axes(tensor: Tensor) -> list[tuple[int, str | None]]:
    shape: Shape = tuple(tensor.shape)
    return list(zip(shape, tensor.axes or [None] * len(shape), strict=True))


class Slabs:
    """A tensor that is shorter along a label, by broadcasting or by grouping heads, is cut in proportion."""

    def __init__(self, signature: Signature) -> None:
        self._tensors = [_axes(tensor) for tensor in (*signature.outputs.values(), *signature.inputs.values())]
        everywhere = [{label for _, label in axes} for axes in self._tensors[: len(signature.outputs)]]
        self._lengths = {
            label: size
            for size, label in self._tensors[0]
            if label and size and all(label in each for each in everywhere)
        }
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
        """Slabs that never split a group. Outer axes are cut first."""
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
        """Along each label in turn, the thinnest slab at the start, in the middle and at the end."""
        for place, (label, length) in enumerate(self._lengths.items()):
            group = self._group(label)
            if group >= length:
                continue
            for start in sorted({0, length // group // 2 * group, length - group}):
                yield (*self.whole[:place], slice(start, start + group), *self.whole[place + 1 :])

    def _group(self, label: str) -> int:
        sizes = (size for axes in self._tensors for size, own in axes if own == label and size > 1)
        return math.lcm(*(max(self._lengths[label] // size, 1) for size in sizes))
