"""Pairs a port's modules with the original's, and lends the original the port's state for one call."""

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
        return is_plain and are_identical(port, _in_dtype_of(port, original))
    if type(port) is not type(original):
        return False
    if isinstance(port, list | tuple):
        return len(port) == len(original) and all(map(_are_alike, port, original))
    if isinstance(port, dict):
        return port.keys() == original.keys() and all(_are_alike(port[key], original[key]) for key in port)
    return isinstance(port, int | float | str | None) and port == original


def _in_dtype_of(port: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    are_floats = all(each.is_floating_point() and each.element_size() > 1 for each in (port, original))
    return original.detach().to(port.dtype) if are_floats else original


@dataclass(eq=False)
class Twin:
    """A module of the port, and the original's module of the same name.

    What the two have alike at first is taken from the port at each call. So the original follows it through
    training, and through a cache that a module keeps for itself. What differs stays the original's own.
    """

    name: str
    port: torch.nn.Module
    original: torch.nn.Module
    followed: list[str] = field(default_factory=list)
    converted: dict[str, torch.Tensor] = field(default_factory=dict)  # the others, in the port's dtype

    def __post_init__(self) -> None:
        of_port = _tables(self.port)
        for name, table in _tables(self.original).items():
            own, ported = table[name], of_port.get(name, {}).get(name, _ABSENT)
            if _are_alike(ported, own):
                self.followed.append(name)
            elif trees.is_tensor(own) and trees.is_tensor(ported) and own.dtype != ported.dtype:
                self.converted[name] = _in_dtype_of(ported, own)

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


def paired(port: torch.nn.Module, original: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, Twin | None]]:
    """Gives each module of the port with its name, and its twin if it has one."""
    originals = dict(_named(original, remove_duplicate=False))
    for name, module in _named(port):
        yield name, module, Twin(name, module, originals[name]) if name in originals else None


def _named(root: torch.nn.Module, **options: bool) -> Iterator[tuple[str, torch.nn.Module]]:
    """Names the modules as they were named before `torch.compile` wrapped any."""
    for name, module in root.named_modules(**options):
        if "_orig_mod" not in module._modules:
            yield ".".join(part for part in name.split(".") if part != "_orig_mod"), module
