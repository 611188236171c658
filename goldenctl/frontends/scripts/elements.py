"""Loops over single elements, which are noted cheaply and later become steps on whole vectors.

A node for each element would take far longer than the script. So each float that a loop computes is only an
`Expression`. All expressions of one form are then built together: their elements are gathered, each operation is
recorded once, and the results are scattered.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from goldenctl.frontends.numpy.array import Recorded, as_stored, lift
from goldenctl.graph import indexing, leaves, moves
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.node import Node, current_place, placed
from goldenctl.graph.source_locations import Place
from goldenctl.tensors.dtypes import INT64, DType

MOST_STEPS = 20_000  # of one formula


class TooManyStepsError(Exception):
    def __str__(self) -> str:
        return f"its loops do not reduce to {MOST_STEPS:,} steps"


@dataclass(frozen=True, eq=False)
class Form:
    """What expressions have in common if they differ only in their elements' places and in their constants."""

    source: Node | Callable[..., Any]  # the array that an element is read from, or an element-wise function
    dtype: DType
    place: Place | None
    is_exact: bool


class Expression(NamedTuple):
    form: Form
    operands: tuple[Any, ...]  # an element's flat place, or a function's expressions and constants


class Forms:
    """Makes expressions, so that equal forms are one object."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Form] = {}

    def element(self, array: Node, dtype: DType, place: int, is_exact: Callable[[Node], bool]) -> Expression:
        key = array, dtype
        if key not in self._known:
            self._known[key] = Form(array, dtype, current_place(), is_exact(array))
        return Expression(self._known[key], (place,))

    def arrays(self) -> list[Node]:
        """Lists the arrays that elements were read from."""
        return [form.source for form in self._known.values() if isinstance(form.source, Node)]

    def result(self, function: Callable[..., Any], dtype: DType, operands: tuple[Any, ...]) -> Expression:
        key = function, dtype, *(each.form if type(each) is Expression else type(each) for each in operands)
        if key not in self._known:
            is_exact = function is unchanged and (type(operands[0]) is not Expression or operands[0].form.is_exact)
            self._known[key] = Form(function, dtype, current_place(), is_exact)
        return Expression(self._known[key], operands)


def unchanged(value: Any, *_: Any) -> Any:
    """Stands for a conversion, whose dtype the form has."""
    return value


def _constant(values: Sequence[Any], dtype: DType) -> Any:
    """Gives the constants at one place of many expressions: as they are if all are equal, and else as a vector."""
    if all(each == values[0] for each in values):
        return values[0]
    is_weak = type(values[0]) in (int, float) and dtype.is_float
    return Recorded(leaves.constant(values, dtype)) if is_weak else lift(np.array(values))


def as_vector(expressions: Sequence[Expression]) -> Node:
    """Gives the vector of some expressions' values. They have one form, which may be deeper than Python's stack."""
    made: dict[tuple[int, ...], Node] = {}
    pending = [expressions]
    while pending:
        group = pending[-1]
        form, columns = group[0].form, list(zip(*(each.operands for each in group), strict=True))
        keys = [tuple(map(id, column)) if type(column[0]) is Expression else None for column in columns]
        if missing := [column for column, key in zip(columns, keys, strict=True) if key and key not in made]:
            pending += missing
            continue
        if len(made) > MOST_STEPS:
            raise TooManyStepsError
        with placed(form.place):
            if isinstance(form.source, Node):
                flat = moves.reshape(with_bits_as(form.source, form.dtype), (-1,))
                node = indexing.take(flat, leaves.constant(columns[0], INT64), 0)
            else:
                pairs = zip(columns, keys, strict=True)
                operands = (Recorded(made[key]) if key else _constant(column, form.dtype) for column, key in pairs)
                node = moves.broadcast(as_stored(lift(form.source(*operands)).node, form.dtype), (len(group),))
        made[tuple(map(id, pending.pop()))] = node
    return node


def with_elements(held: Node, dtype: DType, written: Mapping[int, Expression]) -> Node:
    """Gives an array with the values of some expressions at their flat places."""
    places: dict[Form, list[int]] = {}
    for place, expression in written.items():
        places.setdefault(expression.form, []).append(place)
    if len(places) > MOST_STEPS // 64:  # Each form copies the array once.
        raise TooManyStepsError
    flat = moves.reshape(with_bits_as(held, dtype), (-1,))
    for form, some in places.items():
        values = as_vector([written[place] for place in some])
        with placed(form.place):
            flat = indexing.put_along(flat, leaves.constant(some, INT64), as_stored(values, dtype), 0)
    return moves.reshape(with_bits_as(flat, held.dtype), held.shape)
