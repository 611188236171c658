"""Functions of one element at a time, with broadcasting."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.errors import GoldenctlError
from goldenctl.ops.declare import operator
from goldenctl.ops.signature import Signature, Tensor
from goldenctl.parameters import Sizes, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import BOOL, FLOAT32, FLOAT64, UINT64, DType

Source = Mapping[str, Any] | None
POSITIVE = {"uniform": (0.125, 4)}
AWAY_FROM_ZERO = {"signed": (0.5, 4)}
WIDE = {"uniform": (-4, 4)}
ALL_BITS = {"integers": (-(2**63), 2**64 - 1)}
OFTEN_EQUAL = {"integers": (0, 2)}


def broadcasting(result: DType | None = None, **inputs: Source | Tensor) -> Callable[..., Signature]:
    """The signature of inputs that each have the case's `shape` unless they state their own."""

    def tensors(out_dtype: DType | None, shapes: Mapping[str, Shape], shape: Sizes | None = None) -> Signature:
        require(shape is not None or set(inputs) <= set(shapes), "shape is missing")
        own = {name: shapes.get(name, shape or ()) for name in inputs}
        try:
            common = np.broadcast_shapes(*own.values())
        except ValueError:
            raise GoldenctlError(f"the shapes {own} do not broadcast") from None
        described = {
            name: Tensor(own[name], given.dtype) if isinstance(given, Tensor) else Tensor(own[name], source=given)
            for name, given in inputs.items()
        }
        return Signature(described, {"y": Tensor(common, out_dtype or result)})

    return tensors


def wide(*operands: Any) -> list[Any]:
    """Integers in 64 bits, so that a result wraps only when it is stored. Where floats take part, they set the dtype."""
    floats = [x.format for x in operands if x.format.is_float]
    whole = "uint64" if any(x.format is UINT64 for x in operands) else "int64"
    return [
        x if x.format.is_float else x.astype("float64" if FLOAT64 in floats else "float32" if floats else whole)
        for x in operands
    ]


def _unary(names: str, function: Callable[[Any], Any], summary: str, source: Source = None, **how: Any) -> None:
    signature, is_on_bits = broadcasting(how.pop("result", None), x=source), how.get("takes") == "int"
    operator(signature, name=names, summary=summary, **how)(lambda x: function(x) if is_on_bits else function(*wide(x)))


def _binary(
    names: str, function: Callable[[Any, Any], Any], summary: str, x1: Source = None, x2: Source = None, **how: Any
) -> None:
    is_test = how.get("result") is BOOL
    signature = broadcasting(how.pop("result", None), x1=x1, x2=x2)
    operator(signature, name=names, summary=summary, **how)(
        lambda x1, x2: function(x1, x2) if is_test else function(*wide(x1, x2))
    )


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
_binary("floor_divide", np.floor_divide, "x1 / x2, rounded down", WIDE, AWAY_FROM_ZERO)
_binary("remainder mod", np.remainder, "The remainder with the sign of x2", WIDE, AWAY_FROM_ZERO)
_binary("fmod", np.fmod, "The remainder with the sign of x1", WIDE, AWAY_FROM_ZERO)
_binary("pow power", np.power, "x1 to the power x2", POSITIVE, {"uniform": (0, 3)}, ulps=1)
_binary("maximum", np.maximum, "The larger of x1 and x2; NaN wins")
_binary("minimum", np.minimum, "The smaller of x1 and x2; NaN wins")
_binary("atan2 arctan2", np.arctan2, "The angle of the point (x2, x1)", **_FUNCTION)
_binary("eq equal", np.equal, "x1 == x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
_binary("ne not_equal", np.not_equal, "x1 != x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
_binary("lt less", np.less, "x1 < x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
_binary("le less_equal", np.less_equal, "x1 <= x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
_binary("gt greater", np.greater, "x1 > x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
_binary("ge greater_equal", np.greater_equal, "x1 >= x2", OFTEN_EQUAL, OFTEN_EQUAL, result=BOOL)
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
_unary("square", np.square, "x * x")
_unary("relu", lambda x: np.maximum(x, 0), "max(x, 0)")
_unary("floor", np.floor, "x rounded down", WIDE)
_unary("ceil", np.ceil, "x rounded up", WIDE)
_unary("trunc", np.trunc, "x rounded towards zero", WIDE)
_unary("round rint", np.rint, "x rounded to nearest, ties to even", WIDE)
_unary("exp", np.exp, "e to the power x", **_FUNCTION)
_unary("exp2", np.exp2, "2 to the power x", **_FUNCTION)
_unary("expm1", np.expm1, "exp(x) - 1", **_FUNCTION)
_unary("log ln", np.log, "The natural logarithm", POSITIVE, **_FUNCTION)
_unary("log2", np.log2, "The logarithm to base 2", POSITIVE, **_FUNCTION)
_unary("log10", np.log10, "The logarithm to base 10", POSITIVE, **_FUNCTION)
_unary("log1p", np.log1p, "log(1 + x)", POSITIVE, **_FUNCTION)
_unary("sqrt", np.sqrt, "The square root", POSITIVE, **_FUNCTION)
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
_unary("erf", lambda x: goldenctl.erf(x), "The error function", **_FUNCTION)
_unary("sigmoid", lambda x: goldenctl.sigmoid(x), "1 / (1 + exp(-x))", **_FUNCTION)
_unary("silu swish", swish, "x * sigmoid(x)", **_FUNCTION)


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


@operator(broadcasting(x=WIDE), name="clip clamp")
def clip(x: Any, *, min: int | float = -1, max: int | float = 1) -> Any:
    """x held between min and max."""
    if x.format.is_float:
        return np.clip(x, np.float64(min), np.float64(max))
    # Whole limits, or int64 would pass through a float.
    low, high = (np.clip(np.array(limit, object), x.format.min, x.format.max) for limit in (min, max))
    return np.clip(wide(x)[0], math.ceil(low), math.floor(high))


@operator(broadcasting(condition=Tensor((), BOOL), x1=None, x2=None))
def where(condition: Any, x1: Any, x2: Any) -> Any:
    """x1 where condition holds, else x2."""
    return np.where(condition, *wide(x1, x2))
