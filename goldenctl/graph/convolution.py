"""Convolutions and their gradients, each as one matmul of windows. Arrays are [batch, channels, *space]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from goldenctl.graph import indexing, moves
from goldenctl.graph.leaves import constant, full
from goldenctl.graph.node import Node
from goldenctl.graph.steps import cast, matmul, truth
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import INT32, DType


def padded_or_cropped(x: Node, widths: Sequence[tuple[int, int]], fill: Node) -> Node:
    """Pads the last axes with `fill`. A negative width crops instead."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    padded = moves.padded(x, [(max(before, 0), max(after, 0)) for before, after in widths], fill)
    cuts = zip(widths, padded.shape, strict=True)
    return moves.part(padded, tuple(range(max(-before, 0), size + min(after, 0)) for (before, after), size in cuts))


@dataclass(frozen=True)
class Convolution:
    """The settings of a convolution, whose weights are [output channels, input channels / groups, *window]."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int = 1

    def windows(self, x: Node, window: Sequence[int]) -> Node:
        """Gives the sliding windows of a padded array, as [..., *places, *window]."""
        first = x.ndim - len(window)
        for axis, how in enumerate(zip(window, self.stride, self.dilation, strict=True), first):
            x = indexing.windows(x, axis, *how)
        return x

    def _columns(self, x: Node, window: Shape) -> tuple[Node, Shape]:
        """Gives the im2col matrices, as [batch, groups, terms, places], and the shape of the places."""
        rank, zero = len(window), constant(0, x.dtype)
        found = self.windows(padded_or_cropped(x, [(each, each) for each in self.padding], zero), window)
        places = found.shape[2 : 2 + rank]
        ordered = moves.transpose(found, (0, 1, *range(2 + rank, found.ndim), *range(2, 2 + rank)))
        terms = x.shape[1] // self.groups * math.prod(window)
        return moves.reshape(ordered, (x.shape[0], self.groups, terms, math.prod(places))), places

    def forward(self, x: Node, weights: Node, dtype: DType | None = None) -> Node:
        columns, places = self._columns(x, weights.shape[2:])
        product = matmul(moves.reshape(weights, (self.groups, -1, columns.shape[2])), columns, dtype or x.dtype)
        return moves.reshape(product, (x.shape[0], weights.shape[0], *places))

    def meets_padding(self, x: Node, marked: Node) -> Node:
        """Says for each result whether one of the `marked` weights falls on the padding."""
        inside = full(x.shape, 0, INT32)
        is_padding = padded_or_cropped(inside, [(each, each) for each in self.padding], constant(1, INT32))
        return truth(replace(self, padding=[0] * len(self.padding)).forward(is_padding, cast(marked, INT32)))

    def transposed(self, y: Node, weights: Node, space: Shape) -> Node:
        """Gives the transposed convolution, which is the gradient of an input whose spatial shape is `space`."""
        spans = [range(0, (size - 1) * step + 1, step) for size, step in zip(y.shape[2:], self.stride, strict=True)]
        zeros = full((*y.shape[:2], *(span.stop for span in spans)), 0, y.dtype)
        spread = moves.patched(zeros, (*moves.everything(y.shape[:2]), *spans), y)
        window, widths = weights.shape[2:], []
        for size, span, width, gap, padding in zip(space, spans, window, self.dilation, self.padding, strict=True):
            widths.append(((width - 1) * gap - padding, size + padding - span.stop))
        backwards = (*moves.everything(weights.shape[:2]), *(range(width)[::-1] for width in window))
        grouped = moves.reshape(moves.part(weights, backwards), (self.groups, -1, *weights.shape[1:]))
        swapped = moves.reshape(moves.moveaxis(grouped, 1, 2), (self.groups * weights.shape[1], -1, *window))
        plain = replace(self, stride=[1] * len(space), padding=[0] * len(space))
        return plain.forward(padded_or_cropped(spread, widths, constant(0, y.dtype)), swapped)

    def of_weights(self, x: Node, y: Node, shape: Shape) -> Node:
        """Gives the gradient of weights of that shape, from the input `x` and the output's gradient `y`."""
        columns, places = self._columns(x, shape[2:])
        y = moves.part(y, (*moves.everything(y.shape[:2]), *map(range, places)))
        rows = moves.reshape(moves.moveaxis(y, 0, 1), (self.groups, shape[0] // self.groups, -1))
        terms = moves.reshape(moves.transpose(columns, (1, 0, 3, 2)), (self.groups, -1, columns.shape[2]))
        return moves.reshape(matmul(rows, terms, x.dtype), shape)
