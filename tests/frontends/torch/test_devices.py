"""Tensors of a device that keeps them in a private format, as an NPU does in NZ."""

import pytest
import torch

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import normal, passes

aten = torch.ops.aten


class Padded(torch.Tensor):
    """A matrix whose storage has more elements than it has. Only a copy to the CPU gives its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device="lazy", storage_size=4096)
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if args[0].is_cpu:  # goldenctl gives its copies the class of their originals.
            with torch._C._DisableTorchDispatch():
                return func(*args, **(kwargs or {}))
        if func is aten.detach.default:
            return Padded(args[0].on_host)
        assert func is aten._to_copy.default and kwargs["device"].type == "cpu", f"{func} ran on the device"
        return args[0].on_host.clone()


def test_a_padded_tensor_is_copied_to_the_cpu_first():
    x, weight, bias = normal(5, 7), normal(7, 3, seed=1), normal(5, 3, seed=2)
    reference = goldenctl.reference(torch.addmm, Padded(bias), Padded(x), Padded(weight))
    assert passes(Padded(x @ weight + bias), reference)
    assert not passes(Padded(x @ weight), reference)


def test_gradients_name_an_older_pytorch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    with pytest.raises(GoldenctlError, match=r"PyTorch 2\.6 or later"):
        goldenctl.with_gradients(torch.exp)
