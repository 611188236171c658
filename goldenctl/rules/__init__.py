"""The primitives: for each, how it gives values and the variances of a right kernel's errors."""

from goldenctl.rules import (
    casts,
    indexing,
    marks,
    matmul,
    moves,
    opaque,
    ordering,
    products,
    runs,
    scans,
    smooth,
    steps,
    sums,
)
from goldenctl.rules.primitive import PRIMITIVES

# The modules are imported for the primitives that they register.
__all__ = [
    "PRIMITIVES",
    "casts",
    "indexing",
    "marks",
    "matmul",
    "moves",
    "opaque",
    "ordering",
    "products",
    "runs",
    "scans",
    "smooth",
    "steps",
    "sums",
]
