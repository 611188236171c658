"""The primitives: for each, how it gives values and the variances of a right kernel's errors."""

from goldenctl.model.rules import (
    casts,
    data_movement,
    gather_scatter,
    marks,
    matmul,
    nonsmooth,
    opaque,
    ordering,
    perturbation,
    products,
    scans,
    smooth,
    sums,
)
from goldenctl.model.rules.primitive import PRIMITIVES

# The modules are imported for the primitives that they register.
__all__ = [
    "PRIMITIVES",
    "casts",
    "data_movement",
    "gather_scatter",
    "marks",
    "matmul",
    "nonsmooth",
    "opaque",
    "ordering",
    "perturbation",
    "products",
    "scans",
    "smooth",
    "sums",
]
