"""Finding the one number that may serve as an output's whole allowance."""

import math

import numpy as np

from goldenctl.engine.walk import Walker
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import Machine
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.uniform_allowance import Uniform

# Through these steps an error stays one share of the value, unless a step underflows or is exact.
_KEEPING_SHARES = {"multiply", "divide", "sqrt", "negative", "absolute", "input", "constant", "retype", *VIEWS}
_SAMPLE = 16
_GRID = 256  # A share keeps 8 bits.


def uniform_for(
    nodes: list[Node], centre: Node, dtype: DType, ulps: int, deviations: float, machine: Machine
) -> Uniform | None:
    """Proposes a uniform allowance for the graph `nodes`, which a kernel has as `centre`. Each tile checks it."""
    if not (dtype.is_float and dtype.bits >= 16 and centre.size and centre.ndim):
        return None
    if ulps and dtype.bits == 16:
        return Uniform(steps=ulps)
    if any(node.op not in _KEEPING_SHARES for node in nodes):
        return None
    corner = (*[slice(0, 1)] * (centre.ndim - 1), slice(0, min(centre.shape[-1], _SAMPLE)))
    with np.errstate(all="ignore"):
        (x,) = Walker(machine, {}).evaluate([(centre, corner)])
        shares = deviations * np.sqrt(x.variances()) / np.abs(x.value)
    step = 2.0**-dtype.fraction
    shares = np.sort(shares[np.isfinite(shares)])
    if not shares.size:
        return None
    share = float(shares[shares.size // 2])
    if not step <= share < 1:  # Under one step, what matters is the side of the golden that the exact value lies on.
        return None
    # A golden may be a step smaller than its exact value. Rounding up hides the last bits, which differ between CPUs.
    fraction, exponent = math.frexp(share * (1 + step))
    return Uniform(share=math.ldexp(math.ceil(fraction * _GRID) / _GRID, exponent))
