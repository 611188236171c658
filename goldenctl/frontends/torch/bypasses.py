"""Handles calls that would reach a real tensor's data without passing through ATen, or lose a computed number."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.torch.autograd import DIFFERENTIATING, differentiate
from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.scalars import RecordedFloat, number_of, passing
from goldenctl.frontends.torch.tensor import RecordedTensor
from goldenctl.tensors import trees

_READING = {getattr(torch.Tensor, name): name for name in ("tolist", "numpy", "__array__", "item", "__deepcopy__")}
_SET_DATA = torch.Tensor.data.__set__
_ON_GRADIENTS = (
    torch.Tensor.grad.__get__,
    torch.Tensor.grad.__set__,
    torch.Tensor.requires_grad.__set__,
    torch.Tensor.requires_grad_,
)
# `transfer_to_npu` replaces the functions in `torch` with wrappers, which call these.
_CONVERTERS = [getattr(torch._C._VariableFunctions, name) for name in ("tensor", "as_tensor", "asarray")]
_SPLITS = (torch.tensor_split, torch.Tensor.tensor_split)  # They read a tensor of places directly.


def _from_numpy(array: Recorded) -> Any:
    """Turns a recorded array into a tensor, or a recorded scalar into a number."""
    return number_of(array.node) if array.is_scalar else RecordedTensor.sharing(array)


def _stacked(data: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(each, dtype) for each in data])
    if isinstance(data, RecordedFloat):
        return RecordedTensor.holding(data.node).to(dtype)
    if isinstance(data, torch.Tensor):
        return data.detach().reshape(data.shape if data.numel() > 1 else ()).to(dtype)
    return torch.tensor(data, dtype=dtype)


class Bypasses(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call of PyTorch's Python interface, and redirects those that the recorder would miss."""

    def __init__(self, captures: Captures) -> None:
        super().__init__()
        self._captures = captures

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        captures, kwargs = self._captures, kwargs or {}
        if func in _CONVERTERS and args and isinstance(args[0], Recorded):
            args = RecordedTensor.sharing(args[0][...]), *args[1:]
            if func is _CONVERTERS[0]:  # It would warn of a tensor.
                copy = args[0].to(kwargs.get("dtype") or args[0].dtype, copy=True)
                return copy.requires_grad_(kwargs.get("requires_grad", False))
        args, kwargs = trees.mapped_call(args, kwargs, Recorded, _from_numpy)
        if captures.rebound:
            args = [x if type(x) is tuple else trees.mapped(x, torch.Tensor, captures.current) for x in args]
        if args and isinstance(args[0], torch.Tensor) and type(args[0]) is not RecordedTensor:
            if func in _READING:
                return getattr(captures.stand_in_for(args[0]), _READING[func])(*args[1:], **kwargs)
            if func == _SET_DATA:
                return captures.rebind(*args)
            if func in _ON_GRADIENTS:
                captures.stand_in_for(args[0])
        if func in _SPLITS and len(args) > 1 and isinstance(args[1], torch.Tensor):
            args = args[0], captures.stand_in_for(args[1]).tolist(), *args[2:]
        if func in _CONVERTERS and args and not isinstance(args[0], torch.Tensor):
            return self._from_numbers(func, args, kwargs)
        if func in DIFFERENTIATING:
            return differentiate(func, args, kwargs, captures)
        with passing([each for each in (*args, *kwargs.values()) if type(each) is RecordedFloat]):
            return func(*args, **kwargs)

    def _from_numbers(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        """Records `torch.tensor(data)` and the like, where the lists in `data` may hold recorded values."""
        if not trees.instances((RecordedFloat, RecordedTensor), args[0]):
            return func(*args, **kwargs)
        # Real tensors, from which PyTorch works out the dtype.
        with _disable_current_modes():
            plain = func(trees.mapped(args[0], RecordedTensor, RecordedTensor.concrete), *args[1:], **kwargs)
        return _stacked(args[0], plain.dtype).requires_grad_(plain.requires_grad)
