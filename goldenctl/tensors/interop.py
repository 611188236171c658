"""Between users' arrays and ours. PyTorch tensors are taken without importing PyTorch."""

import sys
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import Array, as_dtype, needs_ml_dtypes, numpy_type
from goldenctl.tensors.npy import exportable
from goldenctl.tensors.trees import is_array
from goldenctl.tensors.views import InMemory, View


def from_result(array: Any) -> InMemory:
    """Converts as `from_array` does, but complex numbers become a last axis of their real and imaginary parts."""
    if isinstance(array, np.ndarray | np.generic | complex) and np.iscomplexobj(array):
        return from_array(np.stack([np.real(array), np.imag(array)], -1))
    if is_array(array) and not isinstance(array, np.ndarray) and array.is_complex():
        return from_array(sys.modules["torch"].view_as_real(array.detach().resolve_conj()))
    return from_array(array)


def from_array(array: Any) -> InMemory:
    if is_array(array) and not isinstance(array, np.ndarray):
        dtype, torch = as_dtype(str(array.dtype)), sys.modules["torch"]
        if array.layout != torch.strided or array.is_quantized or array.is_nested or array.is_meta:
            raise GoldenctlError("a sparse, quantized, nested or meta tensor cannot be judged")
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
    """Copies a tensor to an array, in ml_dtypes' type if NumPy has none. HiFloat8 comes as float32."""
    box, dtype = whole(view.shape), view.dtype
    if not needs_ml_dtypes(dtype):
        return np.array(exportable(view, box))
    codes = np.array(view.read(box))
    return codes.view(numpy_type(dtype)) if dtype.is_float else codes.astype(numpy_type(dtype))
