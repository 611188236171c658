"""What an operator says of its tensors before anything is sampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType

Labels = tuple[str | None, ...]


@dataclass(frozen=True)
class Tensor:
    """One input or output of an operator.

    shape: sizes; or, in `operator(inputs=..., outputs=...)`, the names of sizes, as in "rows width".
    dtype: the case's `dtype` (or `out_dtype`) if None.
    source: the default source, as a catalog writes it: {"uniform": (0.5, 2)}.
    axes: a label for each axis along which elements are independent, None for the others. Tensors are cut
        into slabs together along axes of the same label.
    valid: the corner of the tensor that the formula sees.
    bits_of: for an integer tensor that holds the bit patterns of another format, that format.
    flags: bits that are set beside those patterns.
    ties_of: a format whose rounding ties the default source should often hit.
    """

    shape: Any
    dtype: DType | str | None = None
    source: Mapping[str, Any] | None = None
    file: str | None = None
    axes: Labels | None = None
    valid: Shape | None = None
    bits_of: DType | None = None
    ties_of: DType | None = None
    flags: int = 0


@dataclass(frozen=True)
class Signature:
    """tile: the slab's size along each label, where the default does not suit.
    streams: whether the formula only sums or multiplies its inputs as matrices, which needs no whole slab.
    """

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    tile: Mapping[str, int] = field(default_factory=dict)
    streams: bool = False


def labels(rank: int, *coupled: int) -> Labels:
    """Labels for every axis but `coupled`. They count from the last axis, as broadcasting does."""
    return tuple(None if axis in coupled else f"axis{axis - rank}" for axis in range(rank))


def rowwise(shape: Shape, *coupled: int, **more: Any) -> Tensor:
    """A tensor whose elements are independent along every axis but `coupled`."""
    return Tensor(shape, axes=labels(len(shape), *coupled), **more)
