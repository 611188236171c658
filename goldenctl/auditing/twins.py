"""Pairs a port's modules with the original's, and lends the original the port's state for one call."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from goldenctl.auditing.copies import are_identical
from goldenctl.tensors import trees

_OF_EVERY_MODULE = {*vars(torch.nn.Module()), "_compiled_call_impl"} - {"training"}
_ABSENT = object()


def _tables(module: torch.nn.Module) -> dict[str, dict[str, Any]]:
    """Gives the table that holds each of a module's own parameters, buffers and attributes."""
    tables = (vars(module), module._buffers, module._parameters)
    return {name: table for table in tables for name in table if name not in _OF_EVERY_MODULE}


def _are_alike(port: Any, original: Any) -> bool:
    """Says whether two values are the same plain data. The port may hold a tensor in another float dtype."""
    if trees.is_tensor(port) and trees.is_tensor(original):
        is_plain = all(each.layout == torch.strided and not each.is_meta for each in (port, original))
        return is_plain and are_identical(port, _in_dtype(original, port.dtype))
    if type(port) is not type(original):
        return False
    if isinstance(port, list | tuple):
        return len(port) == len(original) and all(map(_are_alike, port, original))
    if isinstance(port, dict):
        return port.keys() == original.keys() and all(_are_alike(port[key], original[key]) for key in port)
    return isinstance(port, int | float | str | None) and port == original


def _is_wide_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize > 1


def _in_dtype(original: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return original.detach().to(dtype) if _is_wide_float(dtype) and _is_wide_float(original.dtype) else original


@dataclass(eq=False)
class Twin:
    """A module of the port, and the original's module of the same name.

    What the two have alike at first is taken from the port at each call. So the original follows it through
    training, and through a cache that a module keeps for itself. What differs stays the original's own.
    """

    name: str
    port: torch.nn.Module
    original: torch.nn.Module
    usual: torch.dtype | None  # the dtype of most of the port's weights, for those that only the original has
    followed: list[str] = field(default_factory=list)
    converted: dict[str, torch.Tensor] = field(default_factory=dict)  # the others, in the port's dtype

    def __post_init__(self) -> None:
        of_port = _tables(self.port)
        for name, table in _tables(self.original).items():
            own, ported = table[name], of_port.get(name, {}).get(name, _ABSENT)
            if _are_alike(ported, own):
                self.followed.append(name)
            elif trees.is_tensor(own):
                is_weight = table is self.original._parameters or name.startswith("running_")
                dtype = ported.dtype if trees.is_tensor(ported) else self.usual if is_weight else None
                self.converted |= {name: _in_dtype(own, dtype)} if dtype not in (None, own.dtype) else {}

    def state(self) -> dict[str, Any]:
        """Gives the port's followed values, but for its parameters."""
        return {name: getattr(self.port, name, None) for name in self.followed if name not in self.port._parameters}

    def parameters(self) -> dict[str, torch.Tensor]:
        own = self.port._parameters
        return {name: own[name].detach() for name in self.followed if own.get(name) is not None} | self.converted

    def put(self, name: str, value: Any) -> None:
        _tables(self.original)[name][name] = value

    def lend(self, values: dict[str, Any], stack: ExitStack) -> None:
        """Sets values in the original until the stack closes."""
        tables = _tables(self.original)
        for name, value in values.items():
            stack.callback(tables[name].__setitem__, name, tables[name][name])
            tables[name][name] = value


def paired(port: torch.nn.Module, original: torch.nn.Module) -> tuple[list[tuple[str, Any, Twin | None]], list[Twin]]:
    """Gives each module of the port with its name and its twin, if any. Also gives the original's other modules."""
    originals, sizes = dict(_named(original, remove_duplicate=False)), Counter[torch.dtype]()
    for weights in port.parameters():
        sizes[weights.dtype] += weights.numel() * _is_wide_float(weights.dtype)
    usual = max(+sizes, key=sizes.__getitem__, default=None)
    pairs = [
        (name, x, Twin(name, x, originals[name], usual) if name in originals else None) for name, x in _named(port)
    ]
    taken = {id(twin.original) for _, _, twin in pairs if twin}
    return pairs, [Twin(name, torch.nn.Module(), x, usual) for name, x in _named(original) if id(x) not in taken]


def _named(root: torch.nn.Module, **options: bool) -> Iterator[tuple[str, torch.nn.Module]]:
    """Names the modules as they were named before `torch.compile` wrapped any."""
    for name, module in root.named_modules(**options):
        if "_orig_mod" not in module._modules:
            yield ".".join(part for part in name.split(".") if part != "_orig_mod"), module
