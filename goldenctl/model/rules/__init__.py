"""The primitives: for each, how it gives values and the variances of a right kernel's errors."""

# The modules are imported for the primitives that they register.
from goldenctl.model.rules import (  # noqa: F401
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

__all__ = ["PRIMITIVES"]
