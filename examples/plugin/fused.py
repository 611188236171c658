import numpy as np

from goldenctl import operator


@operator(
    inputs={"x": "rows width", "residual": "rows width", "gamma": "width"},
    outputs={"y": "rows width", "total": "rows width"},
    split="rows",
)
def add_rms_norm(x, residual, gamma, eps=1e-6):
    """A residual add fused with RMSNorm."""
    total = x + residual
    return total / np.sqrt(np.mean(total**2, -1, keepdims=True) + eps) * gamma, total
