"""Between users' arrays and ours. PyTorch tensors are taken without importing PyTorch."""

import sys
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import FLOAT16, HIFLOAT8, Array, as_dtype, numpy_type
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
    if np.ma.isMaskedArray(array) if "numpy.ma" in sys.modules else False:
        raise GoldenctlError("a masked array cannot be judged: pass its data")
    array = np.asarray(array)
    dtype = as_dtype(array.dtype)
    codes = array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
    if dtype.bits == 4:  # ml_dtypes keeps one to a byte, and says nothing of the high bits.
        four = np.dtype(dtype.storage).type(4)
        return InMemory(np.asarray(codes.view(dtype.storage) << four >> four), dtype)
    return InMemory(codes.view(dtype.storage), dtype)


def to_numpy(view: View) -> Array:
    """In ml_dtypes' types where NumPy has none. HiFloat8, which neither has, comes as float32."""
    box, dtype = whole(view.shape), view.dtype
    if dtype in (FLOAT16, HIFLOAT8) or (dtype.is_native and dtype.bits > 4):
        return np.array(exportable(view, box))
    codes = np.array(view.read(box))
    return codes.view(numpy_type(dtype)) if dtype.is_float else codes.astype(numpy_type(dtype))
