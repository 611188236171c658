"""Records NumPy's element-wise functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy import promotion
from goldenctl.frontends.numpy.array import Recorded, as_stored, call, is_number, lift, node_as, result_of, stored_in
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.numpy.subscripts import combine_at
from goldenctl.frontends.registries import CALLS, implements
from goldenctl.graph import composites, steps
from goldenctl.graph.node import Node
from goldenctl.graph.steps import elementwise
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.nonsmooth import COMPARISONS, EXTREMES, TO_WHOLE
from goldenctl.tensors.dtypes import BFLOAT16, BOOL, E8M0, FLOAT32, FLOAT64, INT8, INT64, DType

Ufunc = Callable[..., Any]  # from NumPy's operands to a node, or to several
UFUNCS: dict[str, Ufunc] = {}
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}
ON_TRUTHS = {  # the primitives that stand for others on truth values
    "add": "logical_or",
    "multiply": "logical_and",
    "invert": "logical_not",
    **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor")},
}
_KINDS = {"bool": 0, "int": 1, "float": 2}


def common_dtype(*operands: Any) -> DType:
    dtypes = (lift(each).format for each in operands if not is_number(each))
    return promotion.common(dtypes, filter(is_number, operands))


def unified(*operands: Any, adjust: Callable[[DType], DType] = lambda dtype: dtype, rounds: bool = True) -> list[Node]:
    """Gives the operands' nodes in their common dtype, after `adjust` has changed that dtype."""
    arrays = [each if is_number(each) else lift(each) for each in operands]
    dtype = adjust(common_dtype(*arrays))
    return [node_as(each, dtype, rounds) for each in arrays]


def _for_numbers(dtype: DType) -> DType:
    return INT8 if dtype is BOOL else promotion.for_arithmetic(dtype)


def _promoting(build: Callable[..., Any], adjust: Callable[[DType], DType], rounds: bool = True) -> Ufunc:
    """Gives the ufunc that promotes its operands, as `unified` does, and hands their nodes to `build`."""
    return lambda *operands: build(*unified(*operands, adjust=adjust, rounds=rounds))


def _function(name: str) -> Ufunc:
    return _promoting(partial(elementwise, name), promotion.for_functions, rounds=False)


def _arithmetic(name: str, *operands: Any) -> Node:
    args = unified(*operands, adjust=promotion.for_arithmetic, rounds=False)
    if name == "multiply":
        for place, each in enumerate(operands):
            if common_dtype(each) is E8M0:  # Its values are powers of two.
                return elementwise("scale", args[1 - place], args[place])
    if args[0].dtype is BOOL and name not in ON_TRUTHS:
        raise TypeError(f"NumPy has no {name} for truth values")
    return elementwise(ON_TRUTHS[name] if args[0].dtype is BOOL else name, *args)


def _comparison(name: str, a: Any, b: Any) -> Node:
    """Compares two operands. Integers are compared as they are, even where no dtype holds both."""
    if any(common_dtype(each).is_float for each in (a, b)):
        return elementwise(name, *unified(a, b), dtype=BOOL)
    return elementwise(name, lift(a).node, lift(b).node, dtype=BOOL)


def _logical(name: str, *operands: Any) -> Node:
    return elementwise(name, *(steps.truth(lift(each).node) for each in operands))


def _bitwise(name: str, *operands: Any) -> Node:
    args = unified(*operands, adjust=(lambda dtype: dtype) if name in ON_TRUTHS else _for_numbers)
    if args[0].dtype.is_float:
        raise TypeError(f"NumPy has no {name} for floats")
    return elementwise(ON_TRUTHS[name] if args[0].dtype is BOOL else name, *args)


def _to_whole(name: str, x: Any) -> Node:
    node = lift(x).node
    return elementwise(name, node) if node.dtype.is_float else node


def _reciprocal(x: Any) -> Node:
    if not lift(x).format.is_float:
        raise NoRuleError("the reciprocal of integers")
    return composites.reciprocal(*unified(x, adjust=promotion.for_arithmetic))


def _scaled_by(factor: float, x: Any) -> Node:
    return elementwise("multiply", *unified(x, factor, adjust=promotion.for_functions, rounds=False))


def product(contract: Callable[[list[Node], DType], Node], *operands: Any) -> Node:
    """Promotes a product's operands and calls `contract` with them and the dtype. Integers stay narrow, for speed."""
    nodes, dtype = [lift(each).node for each in operands], common_dtype(*map(lift, operands))
    if dtype is BOOL:
        return steps.truth(contract([steps.cast(node, INT8) for node in nodes], INT64))
    dtype = promotion.for_products(dtype)
    nodes = [node if node.dtype.is_float == dtype.is_float else steps.retyped(node, dtype) for node in nodes]
    return contract(nodes, dtype)


_DIVISIONS = ("floor_divide", "remainder", "fmod")
_TESTS = ("isnan", "isinf", "isfinite", "signbit")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift", "gcd")
UFUNCS.update(
    {name: _function(name) for name in FUNCTIONS},
    **{name: partial(_arithmetic, name) for name in ("add", "subtract", "multiply", "negative", "sign")},
    **{name: partial(_comparison, name) for name in COMPARISONS},
    **{name: _promoting(partial(elementwise, name), lambda dtype: dtype) for name in EXTREMES},
    **{name: partial(_to_whole, name) for name in TO_WHOLE},
    **{name: partial(_logical, name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
    **{name: _promoting(partial(elementwise, name, dtype=BOOL), promotion.for_functions) for name in _TESTS},
    **{name: _promoting(partial(composites.whole_division, name), _for_numbers) for name in _DIVISIONS},
    **{name: partial(_bitwise, name) for name in _BITWISE},
    **dict.fromkeys(("deg2rad", "radians"), partial(_scaled_by, np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), partial(_scaled_by, 180 / np.pi)),
    **dict.fromkeys(("positive", "conjugate"), lambda x: lift(x).node),
)
UFUNCS.update(
    divide=_promoting(partial(elementwise, "divide"), promotion.for_division, rounds=False),
    absolute=lambda x: lift(x).node if lift(x).format.min >= 0 else elementwise("absolute", lift(x).node),
    fabs=_function("absolute"),
    rint=_function("rint"),  # Unlike floor, it turns integers into floats.
    expit=_function("sigmoid"),
    square=lambda x: UFUNCS["power"](x, 2),
    power=_promoting(composites.power, _for_numbers, rounds=False),
    float_power=_promoting(composites.power, lambda _: FLOAT64),
    divmod=lambda a, b: (UFUNCS["floor_divide"](a, b), UFUNCS["remainder"](a, b)),
    reciprocal=_reciprocal,
    copysign=_promoting(composites.copysign, promotion.for_functions),
    ldexp=lambda x, exponent: composites.ldexp(unified(x, adjust=promotion.for_functions)[0], lift(exponent).node),
    frexp=_promoting(composites.frexp, promotion.for_functions),
    matmul=partial(product, lambda nodes, dtype: steps.matmul(nodes[0], nodes[1], dtype)),
)
UFUNCS["true_divide"] = UFUNCS["divide"]  # its name in NumPy 1


@implements("ufunc")
def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    name, (target, *other_targets) = ufunc.__name__, out or (None,)
    if method == "at" and _REDUCTIONS.get(name) in ("sum", "prod", "max", "min"):
        return combine_at(ufunc, *inputs, combine=_REDUCTIONS[name])  # type: ignore[misc]
    if method == "reduce" and name in _REDUCTIONS:
        return call(_REDUCTIONS[name], *inputs, out=target, **{"axis": 0, **options})
    if method == "accumulate" and f"cum{_REDUCTIONS.get(name)}" in CALLS:
        return call(f"cum{_REDUCTIONS[name]}", *inputs, out=target, **{"axis": 0, **options})
    if method == "outer":
        a, b = map(lift, inputs)
        method, inputs = "__call__", (a.reshape(*a.shape, *[1] * b.ndim) if a.ndim else a, b)
    if name not in UFUNCS or method != "__call__" or other_targets or set(options) - {"dtype", "where", "casting"}:
        is_plain = method == "__call__" and not options
        raise NoRuleError(name if is_plain else f"{name} with {', '.join(options) or method}")
    if options.get("dtype") is not None:
        if name in COMPARISONS or name.startswith(("logical", "is")):
            raise NoRuleError(f"{name} with dtype")
        dtype = promotion.parse_dtype(options["dtype"])
        inputs = tuple(
            each if is_number(each) else Recorded(as_stored(lift(each).node, dtype), lift(each).is_ordered)
            for each in inputs
        )
    node = UFUNCS[name](*inputs)
    if isinstance(node, tuple):
        return tuple(result_of(each, *inputs) for each in node)
    if target is None and "where" not in options:
        return result_of(node, *inputs)
    return _store_result(target, node, options.get("where", True), options.get("casting"))


def _store_result(target: Any, node: Node, where: Any, casting: str | None) -> Recorded:
    if target is None:
        raise NoRuleError("where= without out=")
    dtype = lift(target).format
    loses_sign = dtype.kind == node.dtype.kind == "int" and dtype.min == 0 > node.dtype.min
    if casting != "unsafe" and (_KINDS[node.dtype.kind] > _KINDS[dtype.kind] or loses_sign):
        raise TypeError(f"NumPy cannot cast a result of {node.dtype} into an array of {dtype}")
    node = as_stored(node, dtype)
    node = node if where is True else steps.where(lift(where).node, node, lift(target).node)
    return stored_in(target, node)


@implements("where")
def where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return call("nonzero", condition)
    node = steps.where(lift(condition).node, *unified(*branches))
    return Recorded(node, result_of(node, condition, *branches).is_ordered)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Recorded:
    *choices, result = unified(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = steps.where(lift(condition).node, choice, result)
    return Recorded(result, False)


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Recorded:
    x = lift(a)
    if x.format is BFLOAT16:  # ml_dtypes has no clip of its own.
        x = x.astype(FLOAT32)
    for function, limit in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        if x.format.kind == "int" and type(limit) is int:  # A limit beyond the dtype's range is none.
            is_beyond = limit <= x.format.min if function is np.maximum else limit >= x.format.max
            limit = None if is_beyond else limit
        x = x if limit is None else function(x, limit)
    return result_of(x.node, x)


@implements("round around round_")
def round_half_even(a: Any, decimals: int = 0) -> Recorded:
    x = lift(a)
    if (not x.format.is_float and decimals < 0) or x.format is BOOL:
        raise NoRuleError(f"round of {x.format} with decimals={decimals}")
    if not x.format.is_float:
        return Recorded(x.node, x.is_ordered, x.is_scalar, twin=x)
    if decimals:
        scale = 10.0 ** abs(decimals)
        return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return result_of(elementwise("rint", x.node), x)


@implements("nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Recorded:
    node = lift(x).node
    if node.dtype.is_float:
        highest = node.dtype.max if posinf is None else posinf
        lowest = node.dtype.min if neginf is None else neginf
        node = composites.nan_to_num(node, nan, highest, lowest)
    return result_of(node, x) if copy or lift(x).is_scalar else stored_in(x, node)


@implements("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Recorded):
        return call("run_in_numpy", np.copyto, "copyto into a plain array", (dst, src, casting, where), {})
    if isinstance(src, Recorded) and dst.collides_with(src):
        raise GoldenctlError("this copy overwrites elements before NumPy has read them; give it a .copy()")
    _store_result(dst, node_as(src, common_dtype(dst, src)) if is_number(src) else lift(src).node, where, casting)


CALLS.update(isposinf=lambda x: x == np.inf, isneginf=lambda x: x == -np.inf, fix=np.trunc, real=lambda val: val)
