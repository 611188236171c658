"""Lowers ATen's element-wise operators, conversions and factories."""

from functools import partial
from typing import Any

from goldenctl.frontends.numpy.promotion import promoted
from goldenctl.frontends.numpy.ufuncs import ON_TRUTHS
from goldenctl.frontends.registries import LOWERINGS, lowering
from goldenctl.frontends.torch.dtypes import number_as, stored_as
from goldenctl.frontends.torch.meta_results import MetaResult
from goldenctl.frontends.torch.scalars import node_of
from goldenctl.graph import composites, moves, steps
from goldenctl.graph.leaves import constant, iota, unwritten
from goldenctl.graph.node import Node
from goldenctl.graph.sparse_sums import added
from goldenctl.graph.steps import elementwise
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.nonsmooth import EXTREMES, TO_WHOLE
from goldenctl.tensors.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

_FUNCTIONS = {  # from ATen's names to those of primitives
    **{name.replace("arc", "a"): name for name in (*FUNCTIONS, *EXTREMES)},
    **{"clamp_min": "maximum", "clamp_max": "minimum", "neg": "negative"},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), "left_shift"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "right_shift"),
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def operand(value: Any, dtype: DType, rounds: bool = False) -> Node:
    """Gives a tensor or a number as an operand of arithmetic in the dtype."""
    node = value if isinstance(value, Node) else node_of(value)
    return steps.retyped(node, dtype) if node else number_as(value, dtype, rounds)


def filling(value: Any, dtype: DType) -> Node:
    """Gives a tensor or a number as it would be stored in the dtype."""
    node = value if isinstance(value, Node) else node_of(value)
    return stored_as(node, dtype) if node else number_as(value, dtype)


def _step(name: str, out: MetaResult, *operands: Any) -> Node:
    name = ON_TRUTHS.get(name, name) if out.dtype is BOOL else name
    return elementwise(name, *(operand(each, out.dtype) for each in operands))


def times(x: Any, factor: Any, out: MetaResult) -> Any:
    return x if factor == 1 else _step("multiply", out, x, factor)


def _add_or_subtract(name: str, out: MetaResult, a: Any, b: Any, alpha: Any = 1) -> Node:
    b = times(b, alpha, out)
    if name == "add" and out.dtype.is_float:
        return added(operand(a, out.dtype), operand(b, out.dtype))
    return _step(name, out, a, b)


def _whole_division(name: str, out: MetaResult, a: Any, b: Any) -> Node:
    return composites.whole_division(name, operand(a, out.dtype, True), operand(b, out.dtype, True))


@lowering("div")
def div(out: MetaResult, a: Any, b: Any, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return _step("divide", out, a, b)
    if rounding_mode == "floor":
        return _whole_division("floor_divide", out, a, b)
    if out.dtype.is_float:
        return _step("trunc_quotient", out, a, b, _step("divide", out, a, b))
    return _whole_division("floor_divide", out, _step("subtract", out, a, _whole_division("fmod", out, a, b)), b)


def _compare(name: str, _: MetaResult, a: Any, b: Any) -> Node:
    """Compares two operands. A number, or a tensor with no axes, is first rounded to the other's format."""
    floats = [each for each in (a, b) if isinstance(each, Node) and each.dtype.is_float]
    if not floats and float not in (type(a), type(b)):
        return elementwise(name, *(x if isinstance(x, Node) else constant(x) for x in (a, b)), dtype=BOOL)
    deciding = [each for each in floats if each.shape] or floats
    dtype = promoted(deciding[0].dtype, deciding[-1].dtype) if deciding else FLOAT32
    return elementwise(name, filling(a, dtype), filling(b, dtype), dtype=BOOL)


def _logical(name: str, _: MetaResult, *operands: Node) -> Node:
    return elementwise(name, *map(steps.truth, operands))


def _classify(name: str, _: MetaResult, x: Node) -> Node:
    return elementwise(name, x if x.dtype.is_float else steps.retyped(x, FLOAT64), dtype=BOOL)


def _to_whole(name: str, out: MetaResult, x: Node, decimals: int = 0) -> Node:
    if not decimals:
        return elementwise(name, x) if x.dtype.is_float else x
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = 10 ** abs(decimals)
    return _step(back, out, elementwise(name, _step(there, out, x, scale)), scale)


@lowering("sign sgn")
def sign(out: MetaResult, x: Node) -> Node:
    if not x.dtype.is_float:
        return x if x.dtype is BOOL else elementwise("sign", x)
    return steps.where(_classify("isnan", out, x), constant(0, x.dtype), elementwise("sign", x))


@lowering("clamp")
def clamp(out: MetaResult, x: Node, low: Any = None, high: Any = None) -> Node:
    x = operand(x, out.dtype)
    for name, limit in (("maximum", low), ("minimum", high)):
        x = x if limit is None else elementwise(name, x, filling(limit, out.dtype))
    return x


@lowering("arange")
def arange(out: MetaResult, *numbers: Any, **_: Any) -> Node:
    start, _end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    is_whole = not out.dtype.is_float or (start % 1 == 0 and step % 1 == 0)
    if not is_whole:
        return stored_as(constant([start + step * place for place in range(out.shape[0])], FLOAT64), out.dtype)
    places = iota(out.shape[0])
    if (start, step) != (0, 1):
        places = elementwise("add", elementwise("multiply", places, constant(step, INT64)), constant(start, INT64))
    return stored_as(places, out.dtype)


def _full(out: MetaResult, value: Any) -> Node:
    return moves.broadcast(filling(value, out.dtype), out.shape)


@lowering("full full_like new_full fill scalar_tensor")
def full(out: MetaResult, *given: Any, **_: Any) -> Node:
    return _full(out, given[-1])


@lowering("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def empty(out: MetaResult, *_: Any, **__: Any) -> Node:
    return unwritten(out.shape, out.dtype)


LOWERINGS.update({name: partial(_step, step) for name, step in _FUNCTIONS.items()})
LOWERINGS.update({name: partial(_compare, step) for name, step in _COMPARISONS.items()})
LOWERINGS.update({f"logical_{name}": partial(_logical, f"logical_{name}") for name in ("and", "or", "xor", "not")})
LOWERINGS.update({f"bitwise_{name}": partial(_step, f"bitwise_{name}") for name in ("and", "or", "xor")})
LOWERINGS.update({name: partial(_classify, name) for name in ("isnan", "isinf", "signbit")})
LOWERINGS.update({name: partial(_to_whole, name) for name in TO_WHOLE})
LOWERINGS.update({name: partial(_whole_division, name) for name in ("floor_divide", "remainder", "fmod")})
LOWERINGS.update(dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda out, *_, **__: _full(out, 0)))
LOWERINGS.update(dict.fromkeys(("ones", "ones_like", "new_ones"), lambda out, *_, **__: _full(out, 1)))
LOWERINGS.update(dict.fromkeys(("clone", "_to_copy"), lambda out, x, **_: stored_as(x, out.dtype)))
LOWERINGS.update(
    add=partial(_add_or_subtract, "add"),
    sub=partial(_add_or_subtract, "subtract"),
    rsub=lambda out, a, b, alpha=1: _add_or_subtract("subtract", out, b, a, alpha),
    mul=partial(_step, "multiply"),
    pow=lambda out, x, exponent: composites.power(operand(x, out.dtype), operand(exponent, out.dtype)),
    rsqrt=lambda out, x: composites.reciprocal(_step("sqrt", out, x)),
    reciprocal=lambda out, x: composites.reciprocal(operand(x, out.dtype)),
    abs=lambda out, x: x if x.dtype.min >= 0 else elementwise("absolute", x),
    round=partial(_to_whole, "rint"),
    relu=lambda out, x: _step("maximum", out, x, 0),
    silu=lambda out, x: _step("multiply", out, x, _step("sigmoid", out, x)),
    bitwise_not=partial(_step, "invert"),
    copysign=lambda out, x, signs: composites.copysign(operand(x, out.dtype), operand(signs, out.dtype)),
    where=lambda out, condition, a, b: steps.where(condition, filling(a, out.dtype), filling(b, out.dtype)),
    masked_fill=lambda out, x, mask, value: steps.where(mask, filling(value, out.dtype), x),
    copy=lambda out, _, source, non_blocking=False: _full(out, source),
    frexp=lambda out, x: composites.frexp(x),
)
