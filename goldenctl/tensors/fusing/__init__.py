"""Element-wise NumPy code, run as one loop of machine code instead of one pass over memory for each operation.

The NumPy code is the only definition. A loop gives the same bits, and whatever cannot be traced simply runs in NumPy.
"""

from goldenctl.tensors.fusing import fused
from goldenctl.tensors.fusing.fused import Fused, FusedScans
from goldenctl.tensors.fusing.tracing import as_array, looked_up

__all__ = ["Fused", "FusedScans", "as_array", "fused", "looked_up"]
