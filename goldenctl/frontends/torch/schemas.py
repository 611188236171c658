"""Reads an ATen operator's schema: whether it is a view, and what it computes if it writes in place."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

_ALSO_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")


@dataclass(frozen=True)
class Schema:
    """The properties of one overload of an operator that decide how it is recorded."""

    name: str  # with its namespace, unless that is aten
    is_composite: bool  # whether PyTorch defines it by other operators
    is_view: bool
    restrides: bool  # whether it changes a tensor's shape or strides in place
    has_results: bool
    is_random: bool
    is_pointwise: bool
    written: tuple[str, ...]  # the arguments that it writes to
    outs: tuple[str, ...]  # those of them that only take results
    functional: Any  # the overload that returns those results instead, if there is one


@cache
def _places_of(func: Any, others: tuple[str, ...]) -> list[tuple[int, str]]:
    names = (*schema_of(func).written, *others)
    return [(place, each.name) for place, each in enumerate(func._schema.arguments) if each.name in names]


def written_arguments(func: Any, args: Any, kwargs: dict[str, Any], *others: str) -> list[Any]:
    """Gives the arguments that a call writes to, and those with the other names."""
    return [args[place] if place < len(args) else kwargs.get(name) for place, name in _places_of(func, others)]


@cache
def takes_device(func: Any) -> bool:
    return any(each.name == "device" and each.kwarg_only for each in func._schema.arguments)


def _signature(func: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in func._schema.arguments if not each.is_out]


def _functional(func: Any, name: str) -> Any:
    """Finds the overload that returns the results which `func` writes, if there is one."""
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, func.namespace), plain, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    pure = [each for each in overloads if not each._schema.is_mutable]
    wanted = _signature(func)
    # A factory with `out` takes no dtype, layout or device.
    fitting = (each for each in pure if _signature(each)[: len(wanted)] == wanted)
    return min(fitting, key=lambda each: len(each._schema.arguments), default=None)


@cache
def schema_of(func: Any) -> Schema:
    name, arguments = func.overloadpacket.__name__, func._schema.arguments
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    return Schema(
        name if func.namespace == "aten" else f"{func.namespace}.{name}",
        is_composite=torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"),
        is_view=func.namespace == "aten" and (func.is_view or name in _ALSO_VIEWS),
        restrides=torch.Tag.inplace_view in func.tags,
        has_results=bool(func._schema.returns),
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_pointwise=torch.Tag.pointwise in func.tags,
        written=tuple(each.name for each in written),
        outs=tuple(each.name for each in written if each.is_out),
        functional=_functional(func, name) if written else None,
    )
