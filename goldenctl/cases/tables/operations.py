"""PyPTO's operations and columns, as our operators and keys. A new operation is one entry of `OPERATIONS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from goldenctl.cases.tables import columns
from goldenctl.cases.tables.cells import is_true
from goldenctl.cases.tables.columns import Inputs, Reader, choice, column, first, flag, own_scalar, scalar, several
from goldenctl.cases.tables.rows import MATMULS, Row, RowTensor
from goldenctl.support.parameters import Table

SourceFor = Callable[[Row, RowTensor], Table | None]


@dataclass(frozen=True)
class Operation:
    """Anything here may be a constant, or a function of the row. Sizes follow from the row's shapes.

    inputs: our names for the row's inputs, if they do not come in our order. Those that are left over are only written.
    scalars: our inputs that are numbers in the row.
    sources: keys for an input whose range alone does not say what its values are.
    """

    keys: Mapping[str, Any]
    inputs: str | Callable[[Row], Inputs] | None
    scalars: Mapping[str, Reader]
    sources: Mapping[str, SourceFor]


def _as(
    op: str | Reader,
    inputs: str | Callable[[Row], Inputs] | None = None,
    scalars: Mapping[str, Reader] | None = None,
    sources: Mapping[str, SourceFor] | None = None,
    **keys: Any,
) -> Operation:
    return Operation({"op": op, **keys}, inputs, scalars or {}, sources or {})


_SAME_NAME = """Abs Acos ACosh Add Asin ASinh Atan Atan2 Atanh Cbrt Ceil CopySign Cos Cosh Div Erf Erfc Exp Exp2 Expm1 Floor
Fmod Gcd Hypot Interleave IsFinite IsNan Log10 Log1p Log2 Mul Neg Pow PReLU Reciprocal Relu Rsqrt Sign Signbit Sin Sinh
Sqrt Sub Tan Tanh Trunc DeInterleave"""
_LOGICAL = {"LogicalAnd": "logical_and", "LogicalNot": "logical_not", "BitwiseNot": "bitwise_not"}
# Each of these has a twin whose name ends in s, and whose second operand is a number.
_WITH_TWINS = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Pow", "Fmod", "Gcd")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{side}Shift": f"{side.lower()}_shift" for side in ("Left", "Right")},
    "CeilDiv": "ceil_divide",
    "FloorDiv": "floor_divide",
}
_REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Amax": "amax", "Amin": "amin", "ArgMax": "argmax", "ArgMin": "argmin"}
_DIVISOR = {"x2": columns.without_zero}
_AXIS = column("axis")
_REDUCE = choice("reduce", {"None": None, "add": "add", "multiply": "multiply"}, "None")
_COMPARISON = choice("compare_op", {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")})
_IN_BITS = choice("mode", {"bool": False, "bit": True}, "bool")
_ROUNDINGS = {0: None, 1: "rint", 2: "round", 3: "floor", 4: "ceil", 5: "trunc", 6: "odd"}
_LAYOUTS = {0: "nchw", 2: "nc1hwc0", 3: "nc1hwc0", 4: "fractal_z", 5: "fractal_z"}
_PATTERN_STARTS = choice("patternMode", {1: 0, 2: 1, 3: 0, 4: 1, 5: 2, 6: 3, 7: 0})
_PATTERN_STEPS = choice("patternMode", {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 4, 7: 1})
_INDEX_ADD = _as("index_add", "x updates index", axis=_AXIS, alpha=columns.alpha)
_MATMUL = _as(
    lambda row: "matmul_chain" if row.tensor("l0c2l1_tensor") else "matmul",
    columns.matmul_inputs,
    transpose_a=flag("transA"),
    transpose_b=flag("transB"),
    transpose_w=columns.of_chain(lambda _, w: w.is_transposed),
    w_first=columns.of_chain(lambda row, _: is_true(row.get("l0c2l1_params")["is_as_left_matrix"])),
    relu=lambda row: row.get("relu_type", 0) == 1,
    scale=lambda row: row.get("scale_value", 0) or None,
)

OPERATIONS = {
    **{name: _as(name.lower()) for name in _SAME_NAME.split()},
    **{name: _as(op) for name, op in (_LOGICAL | _WITH_TWINS).items()},
    **{f"{name}s": _as(op, scalars={"x2": scalar()}) for name, op in _WITH_TWINS.items()},
    **{name: _as(op, axis=first("dims"), keepdims=flag("keepDim", True)) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(MATMULS, _MATMUL),
    "ArgSort": _as("argsort", axis=first("dims"), descending=flag("descending")),
    "Axpy": _as("axpy", alpha=columns.alpha),
    "Cast": _as("cast", mode=choice("mode", _ROUNDINGS, 0)),
    "CeilDiv": _as("ceil_divide", sources=_DIVISOR),
    "Clip": _as(
        "clip_tensor", scalars={"min": columns.clip_limit("min", 7, 5), "max": columns.clip_limit("max", 8, 4)}
    ),
    "Cmps": _as(_COMPARISON, scalars={"x2": scalar(type_column="scalar_dtype")}, packed=_IN_BITS),
    "Compare": _as(_COMPARISON, packed=_IN_BITS),
    "Concat": _as("concat", axis=_AXIS),
    "CumProd": _as("cumprod", axis=_AXIS),
    "CumSum": _as("cumsum", axis=_AXIS),
    "Dequantize": _as("dequantize", columns.with_scales_across_axis),
    "Expand": _as("expand", to=columns.output_shape),
    "ExpandExpDif": _as("exp_sub"),
    "FillPad": _as(
        "pad",
        valid_shape=columns.viewed_shape,
        pads=columns.pads_to_output(columns.viewed_shape),
        value=columns.pad_value,
    ),
    "FloorDiv": _as("floor_divide", sources=_DIVISOR),
    "Full": _as("full", "", shape=lambda row: row.inputs[0].shape, value=columns.fill_value),
    "Gather": _as("gather", axis=_AXIS),
    "GatherElement": _as("gather_elements", axis=_AXIS),
    "GatherMask": _as(
        "slice", start=columns.on_last_axis(_PATTERN_STARTS, 0), step=columns.on_last_axis(_PATTERN_STEPS, 1)
    ),
    "Gcds": _as("gcd", scalars={"x2": own_scalar("scalar")}),
    "IndexAdd_": _INDEX_ADD,
    "IndexAddUB": _INDEX_ADD,
    "IndexPut_": _as(
        "index_put",
        columns.index_put_inputs,
        sources={f"index{axis}": columns.distinct_points for axis in range(8)},
        add=flag("accumulate"),
    ),
    "Log": _as(choice("base", {"e": "log", 2: "log2", 10: "log10"}, "e")),
    "LReLU": _as("leaky_relu", negative_slope=column("scalar", 0.01)),
    "Maximum": _as("maximum", scalars={"x2": columns.if_one_input(scalar())}),
    "Minimum": _as("minimum", scalars={"x2": columns.if_one_input(scalar())}),
    "OneHot": _as("one_hot", classes=column("num_classes")),
    "Pack": _as("bitcast", columns.flattened),
    "Pad": _as("pad", pads=columns.pads_to_output(lambda row: row.inputs[0].shape), value=columns.pad_value),
    "Permute": _as("transpose", axes=several("perm")),
    "Quantize": _as("quantize", columns.with_scales_across_axis, multiply=True),
    "QuantMX": _as(
        "mx_quantize",
        sources={"x": columns.for_mx},
        axis=column("axis", -1),
        scale_mode=choice("mode", {"ROUND_DOWN": "floor", "ROUND_UP": "ceil"}, "ROUND_DOWN"),
        saturate=True,
    ),
    "Range": _as(
        "arange",
        "",
        start=columns.in_output_precision("start"),
        stop=columns.in_output_precision("end"),
        step=columns.in_output_precision("step"),
    ),
    "Remainder": _as("remainder", sources=_DIVISOR),
    "RemainderRS": _as("remainder", "x2", {"x1": scalar()}, _DIVISOR),
    "RemainderS": _as("remainder", scalars={"x2": scalar()}),
    "Round": _as("round", decimals=column("decimals", 0)),
    "SBitwiseLeftShift": _as("left_shift", "x2", {"x1": scalar()}),
    "SBitwiseRightShift": _as("right_shift", "x2", {"x1": scalar()}),
    "Scatter": _as("scatter", scalars={"updates": own_scalar("src")}, axis=_AXIS, reduce=_REDUCE),
    "ScatterTensor": _as("scatter", sources={"index": columns.distinct_unless_reduced}, axis=_AXIS, reduce=_REDUCE),
    "ScatterUpdate": _as("scatter_update", "updates index x", sources={"index": columns.distinct}),
    "TopK": _as("topk", k=first("count"), axis=first("dims"), largest=flag("islargest")),
    "TransData": _as(
        "trans_data",
        to=choice("type", _LAYOUTS),
        groups=column("group", 1),
        channels=lambda row: row.outputs[0].shape[1],
    ),
    "Transpose": _as("transpose", axes=several("dims")),
    "TriL": _as("tril", diagonal=column("diagonal", 0)),
    "TriU": _as("triu", diagonal=column("diagonal", 0)),
    "Uniform": _as(
        "philox_uniform",
        "",
        shape=columns.output_shape,
        key=column("key", 0),
        counter=column("counter_1", 0),
        rounds=column("rounds", 10),
    ),
    "UnPack": _as("bitcast"),
    "Var": _as("var", axis=several("dim"), keepdims=flag("keepDim"), correction=column("correction", 1)),
    "Where": _as(
        "where",
        scalars={
            "x1": columns.if_column_in("flag", (2, 3), own_scalar("x_scalar", like=1)),
            "x2": columns.if_column_in("flag", (1, 3), own_scalar("y_scalar", like=2)),
        },
        packed=lambda row: row.inputs[0].dtype.name == "uint8",
    ),
}
