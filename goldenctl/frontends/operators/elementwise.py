"""Functions of one element at a time, with broadcasting."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Sizes, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, UINT64, DType

Source = Mapping[str, Any] | None
POSITIVE = {"uniform": (0.125, 4)}
AWAY_FROM_ZERO = {"signed": (0.5, 4)}
WIDE = {"uniform": (-4, 4)}
ALL_BITS = {"integers": (-(2**63), 2**64 - 1)}
OFTEN_EQUAL = {"integers": (0, 2)}
_BITS = np.uint8(1) << np.arange(8, dtype=np.uint8)  # of a packed byte, from its first element to its last


def _input_shapes(names: Collection[str], shapes: Mapping[str, Shape], shape: Shape | None) -> dict[str, Shape]:
    """Gives each input's shape, which is the case's `shape` unless the input states its own."""
    require(shape is not None or set(names) <= set(shapes), "shape is missing")
    return {name: shapes.get(name, shape or ()) for name in names}


def _broadcast_shape(shapes: Mapping[str, Shape]) -> Shape:
    distinct = set(shapes.values())
    try:
        return np.broadcast_shapes(*distinct) if len(distinct) > 1 else distinct.pop()
    except ValueError:
        raise GoldenctlError(f"the shapes {shapes} do not broadcast") from None


def broadcasting(result: DType | None = None, **sources: Source) -> Callable[..., Signature]:
    """Gives the signature of an operator whose inputs broadcast. Each keyword is an input with its default source."""

    def tensors(out_dtype: DType | None, shapes: Mapping[str, Shape], shape: Sizes | None = None) -> Signature:
        own = _input_shapes(sources, shapes, shape)
        inputs = {name: Tensor(own[name], source=source) for name, source in sources.items()}
        return Signature(inputs, {"y": Tensor(_broadcast_shape(own), out_dtype or result)})

    return tensors


def widened(*operands: Any) -> list[Any]:
    """Widens integers to 64 bits, so that a result wraps only when it is stored, or to a float if one takes part."""
    floats = [x.format for x in operands if x.format.is_float]
    if floats:
        dtype = "float64" if FLOAT64 in floats else "float32"
    else:
        dtype = "uint64" if any(x.format is UINT64 for x in operands) else "int64"
    return [x if x.format.is_float else x.astype(dtype) for x in operands]


def _unary(names: str, function: Callable[[Any], Any], summary: str, source: Source = None, **how: Any) -> None:
    signature, is_on_bits = broadcasting(how.pop("result", None), x=source), how.get("takes") == "int"
    operator(signature, name=names, summary=summary, **how)(
        lambda x: function(x) if is_on_bits else function(*widened(x))
    )


def _binary(
    names: str, function: Callable[[Any, Any], Any], summary: str, x1: Source = None, x2: Source = None, **how: Any
) -> None:
    result = how.pop("result", None)

    def formula(x1: Any, x2: Any) -> Any:
        return function(x1, x2) if result is BOOL else function(*widened(x1, x2))

    operator(broadcasting(result, x1=x1, x2=x2), name=names, summary=summary, **how)(formula)


def _packed_shape(shape: Shape) -> Shape:
    require(shape and shape[-1] % 8 == 0, "packed needs a last axis that is a multiple of 8")
    return (*shape[:-1], shape[-1] // 8)


def _comparison_tensors(
    out_dtype: DType | None, shapes: Mapping[str, Shape], shape: Sizes | None = None, packed: bool = False
) -> Signature:
    plain = broadcasting(BOOL, x1=OFTEN_EQUAL, x2=OFTEN_EQUAL)(out_dtype, shapes, shape)
    return Signature(plain.inputs, {"y": Tensor(_packed_shape(plain.outputs["y"].shape), UINT8)}) if packed else plain


def _comparison(names: str, function: np.ufunc, summary: str) -> None:
    def formula(x1: Any, x2: Any, *, packed: bool = False) -> Any:
        truths = function(x1, x2)
        return (truths.reshape(*_packed_shape(truths.shape), 8) * _BITS).sum(-1) if packed else truths

    operator(_comparison_tensors, name=names, summary=summary)(formula)


def _division(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Leaves an integer division by zero unjudged, since devices differ on it."""
    return lambda x1, x2: function(x1, x2) if x1.format.is_float else goldenctl.unjudged(function(x1, x2), x2 == 0)


def _ceil_divide(x1: Any, x2: Any) -> Any:
    return -(-x1 // x2) if x1.format.is_float else x1 // x2 + (x1 % x2 != 0)


def swish(x: Any) -> Any:
    return goldenctl.unjudged(x * goldenctl.sigmoid(x), x == -np.inf)  # NaN as written, but 0 in the limit


# A lone function may run natively in its own dtype, where devices promise 1 ulp at best.
_FUNCTION: dict[str, Any] = {"takes": "float", "ulps": 1}
_INTEGER: dict[str, Any] = {"takes": "int", "default_dtype": "int32"}
_LOGICAL: dict[str, Any] = {"result": BOOL, "default_dtype": "bool"}

_binary("add", np.add, "x1 + x2")
_binary("sub subtract", np.subtract, "x1 - x2")
_binary("mul multiply", np.multiply, "x1 * x2")
_binary("div divide true_divide", np.divide, "x1 / x2", x2=AWAY_FROM_ZERO, **_FUNCTION)
_binary("floor_divide", _division(np.floor_divide), "x1 / x2, rounded down", WIDE, AWAY_FROM_ZERO)
_binary("ceil_divide", _division(_ceil_divide), "x1 / x2, rounded up", WIDE, AWAY_FROM_ZERO)
_binary("remainder mod", _division(np.remainder), "The remainder with the sign of x2", WIDE, AWAY_FROM_ZERO)
_binary("fmod", _division(np.fmod), "The remainder with the sign of x1", WIDE, AWAY_FROM_ZERO)
_binary("pow power", np.power, "x1 to the power x2", POSITIVE, {"uniform": (0, 3)}, ulps=1)
_binary("maximum", np.maximum, "The larger of x1 and x2; NaN wins")
_binary("minimum", np.minimum, "The smaller of x1 and x2; NaN wins")
_binary("atan2 arctan2", np.arctan2, "The angle of the point (x2, x1)", **_FUNCTION)
_binary("hypot", np.hypot, "sqrt(x1 * x1 + x2 * x2), without overflow", **_FUNCTION)
_binary(
    "copysign",
    lambda x1, x2: goldenctl.unjudged(np.copysign(x1, x2), np.isnan(x2)),
    "The magnitude of x1 with the sign of x2",
    takes="float",
)
_binary("exp_sub", lambda x1, x2: np.exp(x1 - x2), "exp(x1 - x2)", takes="float")
_binary("gcd", np.gcd, "The greatest common divisor", *[{"integers": (-120, 120)}] * 2, **_INTEGER)
_comparison("eq equal", np.equal, "x1 == x2")
_comparison("ne not_equal", np.not_equal, "x1 != x2")
_comparison("lt less", np.less, "x1 < x2")
_comparison("le less_equal", np.less_equal, "x1 <= x2")
_comparison("gt greater", np.greater, "x1 > x2")
_comparison("ge greater_equal", np.greater_equal, "x1 >= x2")
_binary("logical_and", np.logical_and, "Both are nonzero", OFTEN_EQUAL, OFTEN_EQUAL, **_LOGICAL)
_binary("logical_or", np.logical_or, "Either is nonzero", OFTEN_EQUAL, OFTEN_EQUAL, **_LOGICAL)
_binary("logical_xor", np.logical_xor, "Just one is nonzero", OFTEN_EQUAL, OFTEN_EQUAL, **_LOGICAL)
_unary("logical_not", np.logical_not, "x is zero", OFTEN_EQUAL, **_LOGICAL)
_binary("bitwise_and", np.bitwise_and, "x1 & x2", ALL_BITS, ALL_BITS, **_INTEGER)
_binary("bitwise_or", np.bitwise_or, "Bitwise or", ALL_BITS, ALL_BITS, **_INTEGER)
_binary("bitwise_xor", np.bitwise_xor, "x1 ^ x2", ALL_BITS, ALL_BITS, **_INTEGER)
_unary("bitwise_not invert", np.invert, "~x", ALL_BITS, **_INTEGER)
_binary("left_shift bitwise_left_shift", np.left_shift, "x1 << x2", ALL_BITS, {"integers": (0, 3)}, **_INTEGER)
_binary("right_shift bitwise_right_shift", np.right_shift, "x1 >> x2", ALL_BITS, {"integers": (0, 3)}, **_INTEGER)
_unary("abs absolute", np.abs, "The magnitude of x")
_unary("neg negative", np.negative, "-x")
_unary("sign", lambda x: goldenctl.unjudged(np.sign(x), np.isnan(x)), "-1, 0 or 1")
_unary("signbit", np.signbit, "The sign bit is set, as it is for -0", result=BOOL)
_unary("isnan", np.isnan, "x is NaN", result=BOOL)
_unary("isinf", np.isinf, "x is infinite", result=BOOL)
_unary("isfinite", np.isfinite, "x is neither NaN nor infinite", result=BOOL)
_unary("square", np.square, "x * x")
_unary("relu", lambda x: np.maximum(x, 0), "max(x, 0)")
_unary("floor", np.floor, "x rounded down", WIDE)
_unary("ceil", np.ceil, "x rounded up", WIDE)
_unary("trunc", np.trunc, "x rounded towards zero", WIDE)
_unary("exp", np.exp, "e to the power x", **_FUNCTION)
_unary("exp2", np.exp2, "2 to the power x", **_FUNCTION)
_unary("expm1", np.expm1, "exp(x) - 1", **_FUNCTION)
_unary("log ln", np.log, "The natural logarithm", POSITIVE, **_FUNCTION)
_unary("log2", np.log2, "The logarithm to base 2", POSITIVE, **_FUNCTION)
_unary("log10", np.log10, "The logarithm to base 10", POSITIVE, **_FUNCTION)
_unary("log1p", np.log1p, "log(1 + x)", POSITIVE, **_FUNCTION)
_unary("sqrt", np.sqrt, "The square root", POSITIVE, **_FUNCTION)
_unary("cbrt", np.cbrt, "The cube root", WIDE, **_FUNCTION)
_unary("rsqrt", lambda x: 1 / np.sqrt(x), "1 / sqrt(x)", POSITIVE, **_FUNCTION)
_unary("reciprocal", np.reciprocal, "1 / x", AWAY_FROM_ZERO, **_FUNCTION)
_unary("sin", np.sin, "The sine", WIDE, **_FUNCTION)
_unary("cos", np.cos, "The cosine", WIDE, **_FUNCTION)
_unary("tan", np.tan, "The tangent", **_FUNCTION)
_unary("asin arcsin", np.arcsin, "The inverse sine", **_FUNCTION)
_unary("acos arccos", np.arccos, "The inverse cosine", **_FUNCTION)
_unary("atan arctan", np.arctan, "The inverse tangent", **_FUNCTION)
_unary("sinh", np.sinh, "The hyperbolic sine", **_FUNCTION)
_unary("cosh", np.cosh, "The hyperbolic cosine", **_FUNCTION)
_unary("tanh", np.tanh, "The hyperbolic tangent", **_FUNCTION)
_unary("asinh arcsinh", np.arcsinh, "The inverse hyperbolic sine", WIDE, **_FUNCTION)
_unary("acosh arccosh", np.arccosh, "The inverse hyperbolic cosine", {"uniform": (1, 8)}, **_FUNCTION)
_unary("atanh arctanh", np.arctanh, "The inverse hyperbolic tangent", {"uniform": (-0.99, 0.99)}, **_FUNCTION)
_unary("erf", lambda x: goldenctl.erf(x), "The error function", **_FUNCTION)
_unary("erfc", lambda x: goldenctl.erfc(x), "1 - erf(x)", WIDE, **_FUNCTION)
_unary("sigmoid", lambda x: goldenctl.sigmoid(x), "1 / (1 + exp(-x))", **_FUNCTION)
_unary("silu swish", swish, "x * sigmoid(x)", **_FUNCTION)


@operator(broadcasting(x=WIDE), name="round rint")
def round_to_even(x: Any, *, decimals: int = 0) -> Any:
    """x rounded to that many decimal places, with ties to even."""
    if x.format.is_float:
        return np.round(x, decimals)
    require(decimals > -19, "decimals must be above -19 for integers")
    x, step = widened(x)[0], 10 ** max(-decimals, 0)
    below, rest = x // step, x % step
    if step == 1:
        return x
    goes_up = (2 * rest > step) | ((2 * rest == step) & (below % 2 == 1))
    return (below + goes_up) * step


@operator(broadcasting(x1=None, x2=None), takes="float")
def axpy(x1: Any, x2: Any, *, alpha: float = 1.0) -> Any:
    """x1 + alpha * x2."""
    return x1 + alpha * x2


@operator(broadcasting(x=WIDE), **_FUNCTION)
def gelu(x: Any, *, approximate: Literal["none", "tanh"] = "none") -> Any:
    """x times the normal distribution function, exact or in its tanh form."""
    if approximate == "tanh":
        centred = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        centred = goldenctl.erf(x / math.sqrt(2))
    # Kernels that double x before they halve it overflow at the very top of float32.
    return goldenctl.unjudged(0.5 * x * (1 + centred), np.abs(x) > np.float32(FLOAT32.max / 2))


@operator(broadcasting(x=None), takes="float")
def leaky_relu(x: Any, *, negative_slope: float = 0.01) -> Any:
    """x where it is positive, else x * negative_slope."""
    return np.where(x > 0, x, x * negative_slope)


def _prelu_tensors(shapes: Mapping[str, Shape], shape: Sizes) -> Signature:
    channels = shape[1:2] or (1,)
    own = shapes.get("weight", channels)
    require(own in (channels, (1,), ()), f"weight must have one element, or the shape {list(channels)}")
    weight = Tensor(own, source={"uniform": (0.0625, 0.5)})
    return Signature({"x": Tensor(shape), "weight": weight}, {"y": Tensor(shape)})


@operator(_prelu_tensors, takes="float")
def prelu(x: Any, weight: Any) -> Any:
    """x where it is positive, else x * weight, with one weight for each channel along axis 1."""
    return np.where(x > 0, x, x * weight.reshape((-1, *[1] * (x.ndim - 2)) if weight.size > 1 else ()))


@operator(broadcasting(x=WIDE), name="clip clamp")
def clip(x: Any, *, min: int | float = -1, max: int | float = 1) -> Any:
    """x held between min and max."""
    if x.format.is_float:
        return np.clip(x, np.float64(min), np.float64(max))
    # Whole limits, or int64 would pass through a float.
    low, high = (np.clip(np.array(limit, object), x.format.min, x.format.max) for limit in (min, max))
    return np.clip(widened(x)[0], math.ceil(low), math.floor(high))


@operator(broadcasting(x=WIDE, min={"uniform": (-3, 0)}, max={"uniform": (0, 3)}), name="clip_tensor clamp_tensor")
def clip_tensor(x: Any, min: Any, max: Any) -> Any:
    """x held between the tensors min and max. Where they cross, max wins."""
    x, low, high = widened(x, min, max)
    return np.minimum(np.maximum(x, low), high)


def _where_tensors(
    out_dtype: DType | None, shapes: Mapping[str, Shape], shape: Sizes | None = None, packed: bool = False
) -> Signature:
    own = _input_shapes(("condition", "x1", "x2"), shapes, shape)
    condition = Tensor(own["condition"], BOOL)
    if packed:
        stored = shapes.get("condition") or _packed_shape(own["condition"])
        condition, own["condition"] = Tensor(stored, UINT8, ALL_BITS), (*stored[:-1], 8 * stored[-1])
    inputs = {"condition": condition, "x1": Tensor(own["x1"]), "x2": Tensor(own["x2"])}
    return Signature(inputs, {"y": Tensor(_broadcast_shape(own), out_dtype)})


@operator(_where_tensors)
def where(condition: Any, x1: Any, x2: Any, *, packed: bool = False) -> Any:
    """x1 where condition holds, else x2."""
    if packed:
        condition = (condition[..., None] & _BITS).reshape(*condition.shape[:-1], 8 * condition.shape[-1])
    return np.where(condition, *widened(x1, x2))
