"""Between users' arrays and ours. PyTorch tensors are taken without importing PyTorch."""

import sys
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import Array, as_dtype, needs_ml_dtypes, numpy_type
from goldenctl.tensors.npy import exportable
from goldenctl.tensors.views import InMemory, View


def is_array(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def from_array(array: Any) -> InMemory:
    if is_array(array) and not isinstance(array, np.ndarray):
        dtype, torch = as_dtype(str(array.dtype)), sys.modules["torch"]
        bits = getattr(torch, f"int{8 * array.element_size()}")
        return InMemory(array.detach().cpu().resolve_neg().view(bits).numpy().view(dtype.storage), dtype)
    if "numpy.ma" in sys.modules and np.ma.isMaskedArray(array):  # Merely asking would import it.
        raise GoldenctlError("a masked array cannot be judged: pass its data")
    array = np.asarray(array)
    dtype = as_dtype(array.dtype)
    codes = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="), copy=False)
    if dtype.bits == 4:  # ml_dtypes keeps one to a byte, and says nothing of the high bits.
        four = np.dtype(dtype.storage).type(4)
        return InMemory(np.asarray(codes.view(dtype.storage) << four >> four), dtype)
    return InMemory(codes.view(dtype.storage), dtype)


def to_numpy(view: View) -> Array:
    """In ml_dtypes' types where NumPy has none. HiFloat8, which neither has, comes as float32."""
    box, dtype = whole(view.shape), view.dtype
    if not needs_ml_dtypes(dtype):
        return np.array(exportable(view, box))
    codes = np.array(view.read(box))
    return codes.view(numpy_type(dtype)) if dtype.is_float else codes.astype(numpy_type(dtype))
