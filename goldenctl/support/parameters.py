"""Checks values from a catalog against the annotations of the function that takes them."""

import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NewType

import numpy as np

from goldenctl.errors import GoldenctlError, MistakesError, unknown
from goldenctl.tensors.dtypes import DType, as_dtype
from goldenctl.tensors.rounding import round_to

Size = NewType("Size", int)
Length = NewType("Length", int)  # of an axis, which may be empty
Sizes = tuple[Length, ...]
Table = Mapping[str, Any]  # keys and values, as a catalog has them
Converter = Callable[[Any], Any]  # It raises TypeError if a value is not of its kind.
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    """The annotation and the default of one parameter."""

    kind: Any
    default: Any = REQUIRED


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Lists a function's parameters. One without an annotation is of its default's kind."""
    found = {}
    for name, given in inspect.signature(function, eval_str=True).parameters.items():
        if given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            kind = type(given.default) if given.annotation is REQUIRED else given.annotation
            is_known = kind in _KINDS or typing.get_origin(kind) in (tuple, Literal, types.UnionType, typing.Union)
            found[name] = Parameter(kind if is_known else Any, given.default)
    return found


@cache
def choices_of(kind: Any) -> list[Any]:
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    return [each for each in typing.get_args(kind) if each is not type(None)] if is_union else [kind]


def is_size(kind: Any) -> bool:
    """Says whether a parameter is a size, or holds sizes."""
    return kind in (Size, Length) or any(map(is_size, typing.get_args(kind)))


def describe(kind: Any) -> str:
    words = []
    for each in choices_of(kind):
        if typing.get_origin(each) is tuple:
            words.append(f"a list, each item {describe(typing.get_args(each)[0])}")
        elif typing.get_origin(each) is Literal:
            words.append(" or ".join(map(repr, typing.get_args(each))))
        else:
            words.append(_KINDS.get(each, _KINDS[Any])[0])
    return " or ".join(words)


def _whole(least: float, value: Any) -> int:
    is_whole = type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))
    if not is_whole or value < least:
        raise TypeError
    return int(value)


def _number(value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError
    return float(value)


def _truth(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _instance(kind: type[str | dict[Any, Any]], value: Any) -> Any:
    if not isinstance(value, kind) or "\0" in value:
        raise TypeError
    return value


def _word(words: tuple[str, ...], value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in words:
        raise TypeError
    return value.lower()


def _items(convert: Converter, value: Any) -> tuple[Any, ...]:
    return tuple(map(convert, value if isinstance(value, list | tuple) else [value]))


# For each simple kind of parameter: its description in messages, and its converter.
_KINDS: dict[Any, tuple[str, Converter]] = {
    Size: ("a whole number of at least 1", partial(_whole, 1)),
    Length: ("a whole number from 0 up", partial(_whole, 0)),
    int: ("a whole number", partial(_whole, -math.inf)),
    float: ("a number", _number),
    bool: ("true or false", _truth),
    str: ("text", partial(_instance, str)),
    dict: ("a table", partial(_instance, dict)),
    DType: ("a dtype", as_dtype),
    Any: ("any value", lambda value: value),
}


@cache
def _converter(kind: Any) -> Converter:
    if typing.get_origin(kind) is tuple:
        return partial(_items, _converter(typing.get_args(kind)[0]))
    return _KINDS[kind][1] if kind in _KINDS else partial(_word, typing.get_args(kind))


def checked(key: str, value: Any, kind: Any) -> Any:
    """Converts a value to a kind of parameter, or raises an error that names its key."""
    for each in choices_of(kind):
        try:
            return _converter(each)(value)
        except (TypeError, OverflowError):
            continue
        except GoldenctlError as error:
            raise GoldenctlError(f"{key}: {error}") from None
    raise GoldenctlError(f"{key} must be {describe(kind)}, not {str(value)[:80]!r}")


def only_known(what: str, table: Table, known: Any) -> None:
    if strangers := [key for key in table if key not in known]:
        raise MistakesError(str(unknown(what, key, known)) for key in strangers)


def tables_in(key: str, given: Any) -> dict[str, dict[str, Any]]:
    return {name: checked(f"{key}.{name}", table, dict) for name, table in checked(key, given, dict).items()}


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GoldenctlError(f"axis {axis} is out of range for a shape of {rank} dimensions")
    return axis % rank


def require(condition: object, message: str) -> None:
    if not condition:
        raise GoldenctlError(message)


def require_broadcast(name: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    fits = len(shape) <= len(target) and all(x in (1, y) for x, y in zip(shape[::-1], target[::-1], strict=False))
    require(fits, f"{name} {list(shape)} does not broadcast to {list(target)}")


def check_value(key: str, value: Any, dtype: DType) -> Any:
    """Checks that `dtype` can hold or round a value, and gives the value."""
    if type(value) is (float if dtype.is_float else int) and dtype.min <= value <= dtype.max:
        return value
    require(isinstance(value, numbers.Real), f"{key} must hold numbers, not {str(value)[:80]!r}")
    if isinstance(value, float) and not math.isfinite(value):
        code = dtype.nan if math.isnan(value) else dtype.inf
        require(code is not None, f"{key}: {dtype} has no {'NaN' if math.isnan(value) else 'infinity'}")
        return value
    fits = dtype.min <= value <= dtype.max
    if dtype.is_float and not fits and abs(value) < 2 * dtype.max and dtype.bits < 64:
        fits = bool(dtype.min <= round_to(np.array(float(value)), dtype) <= dtype.max)
    limits = f"{dtype.min:g} to {dtype.max:g}" if dtype.is_float else f"{dtype.min} to {dtype.max}"
    require(fits, f"{key}: {value} is outside the range of {dtype}, {limits}")
    require(dtype.is_float or value == int(value), f"{key}: {value} is not a whole number, as {dtype} needs")
    return value if dtype.is_float else int(value)
