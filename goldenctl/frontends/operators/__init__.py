"""The built-in operators, which are formulas with a signature. Each family has one module."""

from functools import cache
from importlib import import_module

from goldenctl.frontends.operators.declare import DECLARED, Operator

FAMILIES = (
    "matmul",
    "elementwise",
    "quantization",
    "reductions",
    "moves",
    "indexing",
    "creation",
    "layers",
    "attention",
    "convolution",
    "experts",
)


@cache
def builtin_operators() -> dict[str, Operator]:
    """Gives the built-in operators, by every name and alias."""
    for family in FAMILIES:
        import_module(f"{__name__}.{family}")
    return {name: op for family in FAMILIES for op in DECLARED if op.family == family for name in op.names}
