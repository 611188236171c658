"""Cutting a case into slabs along the axes that its operator calls independent."""

import math
from collections.abc import Mapping

from goldenctl.ops.signature import Signature, Tensor
from goldenctl.tensors.boxes import BLOCK, Box, Grid, Shape, ceil_div

_USUAL = 2 * BLOCK  # Smaller slabs fit the cache better, but then threads queue for the interpreter lock.
_MOST = 16 * BLOCK
_SMALL_BY = 64  # A tensor this many times smaller than the largest costs little, however it is read.


def _axes(tensor: Tensor) -> list[tuple[int, str | None]]:
    shape: Shape = tensor.valid or tuple(tensor.shape)
    return list(zip(shape, tensor.axes or [None] * len(shape), strict=True))


class Slabs:
    """A tensor that is shorter along a label, by broadcasting or by grouping heads, is cut in proportion."""

    def __init__(self, signature: Signature) -> None:
        self._tensors = [_axes(tensor) for tensor in (*signature.outputs.values(), *signature.inputs.values())]
        everywhere = [{label for _, label in axes} for axes in self._tensors[: len(signature.outputs)]]
        self._lengths = {
            label: size for size, label in self._tensors[0] if label and all(label in each for each in everywhere)
        }
        steps = {**self._lengths, **signature.tile} if signature.tile else self._default_steps(signature.streams)
        self.grid = Grid(
            tuple(self._lengths.values()), tuple(self._even(label, steps[label]) for label in self._lengths)
        )

    def named(self, slab: Box) -> dict[str, slice]:
        return dict(zip(self._lengths, slab, strict=True))

    def box(self, tensor: Tensor, slab: Box) -> Box:
        cuts = self.named(slab)
        return tuple(
            slice(
                cuts[label].start * size // self._lengths[label],
                ceil_div(cuts[label].stop * size, self._lengths[label]),
            )
            if label in cuts
            else slice(0, size)
            for size, label in _axes(tensor)
        )

    def _even(self, label: str, step: int) -> int:
        """Slabs of about equal size that never split a group."""
        length, group = self._lengths[label], self._group(label)
        return ceil_div(length, ceil_div(length, step)) // group * group or 1

    def _group(self, label: str) -> int:
        sizes = (size for axes in self._tensors for size, own in axes if own == label and size > 1)
        return math.lcm(*(self._lengths[label] // size for size in sizes))

    def straddling(self) -> Box:
        """A slab that crosses the grid's first cut along each axis that is cut."""
        sides = []
        for label, length, step in zip(self._lengths, self.grid.shape, self.grid.tile, strict=True):
            is_cut = step < length and self._group(label) == 1
            sides.append(slice(step // 2, min(step + ceil_div(step, 4), length)) if is_cut else slice(0, step))
        return tuple(sides)

    def _largest(self, label: str, steps: Mapping[str, int]) -> int:
        """The largest slab among the tensors that are cut along `label`."""
        return max(
            math.prod(min(size, steps.get(own or "", size)) for size, own in axes)
            for axes in self._tensors
            if any(own == label and size == self._lengths[label] for size, own in axes)
        )

    def _default_steps(self, streams: bool) -> dict[str, int]:
        """Outer axes are cut first. A large tensor's last axis is kept long, or reads would be short."""
        steps = dict(self._lengths)
        budget = _USUAL
        sizes = [math.prod(size for size, _ in axes) for axes in self._tensors]
        large = [axes for axes, size in zip(self._tensors, sizes, strict=True) if size * _SMALL_BY >= max(sizes)]
        last = {next((own for size, own in reversed(axes) if size > 1), None) for axes in large}
        inner = [label for label in steps if label in last]
        if len(inner) > 1:
            budget *= 2
        for label in steps:
            if label not in inner:
                steps[label] = max(min(steps[label] * budget // self._largest(label, steps), steps[label]), 1)
        while inner:
            label = max(inner, key=steps.__getitem__)
            size, is_long = self._largest(label, steps), steps[label] > (2048 if streams else 256)
            if size <= budget or steps[label] == 1 or not (is_long or (size > _MOST and not streams)):
                break
            steps[label] = ceil_div(steps[label], 2)
        return steps
