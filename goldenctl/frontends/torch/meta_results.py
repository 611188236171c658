"""Asks PyTorch's meta device for the dtypes, shapes and strides of an operator's results."""

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from goldenctl.frontends.torch.dtypes import own_dtype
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


def on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an operator on the meta device."""
    args, kwargs = trees.mapped_call(args, kwargs, RecordedTensor, RecordedTensor.to_meta)
    kwargs.pop("pin_memory", None)
    if any(each.name == "device" and each.kwarg_only for each in func._schema.arguments):
        kwargs["device"] = torch.device("meta")
    return func(*args, **kwargs)


def _key(value: Any, is_pointwise: bool) -> Any:
    if isinstance(value, RecordedTensor):
        return value.geometry[:2], value.dtype
    if isinstance(value, list | tuple):
        return tuple(_key(each, is_pointwise) for each in value)
    return type(value) if is_pointwise and type(value) in (int, float) else (type(value), value)


class MetaCache:
    """Remembers the meta device's answers, since many meta kernels are written in Python and slow."""

    def __init__(self) -> None:
        self._known: dict[object, list[MetaResult | None]] = {}

    def __call__(self, func: Any, is_pointwise: bool, args: Any, kwargs: dict[str, Any]) -> list[MetaResult | None]:
        key = func, _key(args, is_pointwise), _key([*kwargs.items()], is_pointwise)
        if key not in self._known:
            self._known[key] = [
                None if each is None else MetaResult(own_dtype(each.dtype), layout_of(each)._replace(offset=0))
                for each in tree_leaves(on_meta(func, args, kwargs))
            ]
        return self._known[key]
