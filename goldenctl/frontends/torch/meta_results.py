"""Asks PyTorch's meta device for the dtypes, shapes and strides of an operator's results."""

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from goldenctl.frontends.torch.dtypes import own_dtype
from goldenctl.frontends.torch.schemas import takes_device
from goldenctl.frontends.torch.tensor import RecordedTensor, layout_of
from goldenctl.graph.strides import Layout
from goldenctl.tensors import trees
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType


class MetaResult(NamedTuple):
    """All that is known of an operator's result but its values."""

    dtype: DType
    layout: Layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape


_MOST_KNOWN = 4096
_KNOWN: dict[object, list[MetaResult | None]] = {}


def on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an operator on the meta device."""
    args, kwargs = trees.mapped_call(args, kwargs, RecordedTensor, RecordedTensor.to_meta)
    kwargs.pop("pin_memory", None)
    if takes_device(func):
        kwargs["device"] = torch.device("meta")
    return func(*args, **kwargs)


def _key(value: Any, is_pointwise: bool) -> Any:
    if type(value) is RecordedTensor:
        return value.geometry[:2], value.dtype
    if isinstance(value, (list, tuple)):
        return tuple([_key(each, is_pointwise) for each in value])
    return type(value) if is_pointwise and type(value) in (int, float) else (type(value), value)


def meta_results(func: Any, is_pointwise: bool, args: Any, kwargs: dict[str, Any]) -> list[MetaResult | None]:
    """Describes an operator's results. The answers are kept, since many meta kernels are written in Python and slow."""
    key = func, torch.get_default_dtype(), _key((args, *kwargs.items()), is_pointwise)
    if (found := _KNOWN.get(key)) is None:
        if len(_KNOWN) >= _MOST_KNOWN:
            _KNOWN.clear()
        found = _KNOWN[key] = [
            None if each is None else MetaResult(own_dtype(each.dtype), layout_of(each)._replace(offset=0))
            for each in tree_leaves(on_meta(func, args, kwargs))
        ]
    return found
