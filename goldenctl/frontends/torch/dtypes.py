"""Translates PyTorch's dtypes and conversions into those of the graph."""

from functools import cache
from typing import Any

import numpy as np
import torch

from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.graph import steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.tensors.codec import convert, encode
from goldenctl.tensors.dtypes import BOOL, E4M3, FLOAT32, INT8, Array, DType, as_dtype

# Older versions of PyTorch give NaN where a cast to E4M3 overflows.
_CLAMPS_E4M3 = not torch.tensor(1e4, device="cpu").to(torch.float8_e4m3fn).float().isnan()


@cache
def own_dtype(dtype: torch.dtype) -> DType:
    if dtype.is_complex:
        raise NoRuleError(f"a tensor of {dtype}")
    return as_dtype(str(dtype))


def nearest_held(dtype: DType) -> DType:
    """Gives the dtype itself, or if PyTorch cannot compute with it, one that holds its values."""
    if dtype.bits >= 8 and hasattr(torch, dtype.name):
        return dtype
    return FLOAT32 if dtype.is_float else INT8


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def as_tensor(values: Array, dtype: torch.dtype) -> torch.Tensor:
    """Gives a real tensor of these values. Complex numbers come as a last axis of their two parts."""
    with np.errstate(all="ignore"):
        codes = np.array(encode(values, own_dtype(dtype.to_real())))
    parts = torch.from_numpy(codes.view(f"i{codes.itemsize}")).view(dtype.to_real())
    return torch.view_as_complex(parts.contiguous()) if dtype.is_complex else parts


def stored_as(x: Node, dtype: DType) -> Node:
    """Converts a node as a store would. A computed float keeps its exact value, which centres its allowance best."""
    if x.dtype is dtype:
        return x
    if dtype is E4M3 and _CLAMPS_E4M3 and x.dtype.is_float and x.dtype.bits >= 16:
        below_top = steps.elementwise("minimum", x, constant(dtype.max, x.dtype))
        x = steps.elementwise("maximum", below_top, constant(dtype.min, x.dtype))
    is_computed = not x.is_constant and behind(x, (*MOVES, "retype")).op != "input"
    if is_computed and x.dtype.is_float and dtype.is_float and dtype.bits >= 16:
        return steps.retyped(x, dtype)
    return steps.cast(x, dtype, skippable=True)


def number_as(value: Any, dtype: DType, rounds: bool = True) -> Node:
    """Gives a Python number as a constant of the dtype. Unless `rounds`, a float stays exact: 0.1 means a tenth."""
    if dtype is BOOL or (dtype.is_float and not rounds):
        return constant(value, dtype)
    with np.errstate(all="ignore"):
        return constant(convert(np.array(float(value) if dtype.is_float else int(value)), dtype), dtype)
