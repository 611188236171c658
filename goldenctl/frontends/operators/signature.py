"""Describes an operator's tensors before anything is sampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.layouts import Layout

Labels = tuple[str | None, ...]


@dataclass(frozen=True)
class Tensor:
    """One input or output of an operator.

    shape: sizes; or, in `operator(inputs=..., outputs=...)`, the names of sizes, as in "rows width".
    dtype: the case's `dtype` (or `out_dtype`) if None.
    source: the default source, as a catalog writes it: {"uniform": (0.5, 2)}.
    axes: a label for each axis along which elements are independent, None for the others. With derived=False,
        tensors are cut into slabs together along axes of the same label.
    bits_of: for an integer tensor that holds the bit patterns of another format, that format.
    flags: bits that are set beside those patterns.
    ties_of: a format whose rounding ties the default source should often hit.
    layout: that of its file, unless a case names another.
    c0: the width of its strips in any layout but ND, unless a case sets it; 32 bytes' worth if None.
    """

    shape: Any
    dtype: DType | str | None = None
    source: Mapping[str, Any] | None = None
    file: str | None = None
    axes: Labels | None = None
    bits_of: DType | None = None
    ties_of: DType | None = None
    flags: int = 0
    layout: Layout = "nd"
    c0: int | None = None


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of an operator, by name. `settled` has the parameters whose values it has worked out."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    settled: Mapping[str, Any] = field(default_factory=dict)
