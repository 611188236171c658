"""Maps PyPTO's operations and columns to our operators and keys. A new operation is one entry of `OPERATIONS`."""

from collections.abc import Callable, Mapping
from typing import Any

from goldenctl.cases.tables import columns
from goldenctl.cases.tables.cells import is_true
from goldenctl.cases.tables.columns import Inputs, Reader, choice, column, first, flag, own_scalar, scalar, several
from goldenctl.cases.tables.rows import MATMULS, Row, RowTensor
from goldenctl.support.parameters import Table

SourceFor = Callable[[Row, RowTensor], Table | None]


class Operation:
    """Says how a row becomes a case. Each key is a constant or a function of the row. Sizes follow from its shapes.

    inputs: our names for the row's inputs, if they do not come in our order. Those that are left over are only written.
    scalars: our inputs that are numbers in the row.
    sources: keys for an input whose range alone does not say what its values are.
    """

    def __init__(
        self,
        op: str | Reader,
        inputs: str | Callable[[Row], Inputs] | None = None,
        scalars: Mapping[str, Reader] | None = None,
        sources: Mapping[str, SourceFor] | None = None,
        **keys: Any,
    ) -> None:
        self.keys, self.inputs = {"op": op, **keys}, inputs
        self.scalars, self.sources = scalars or {}, sources or {}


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
_INDEX_ADD = Operation("index_add", "x updates index", axis=_AXIS, alpha=columns.alpha)
_MATMUL = Operation(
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
    **{name: Operation(name.lower()) for name in _SAME_NAME.split()},
    **{name: Operation(op) for name, op in (_LOGICAL | _WITH_TWINS).items()},
    **{f"{name}s": Operation(op, scalars={"x2": scalar()}) for name, op in _WITH_TWINS.items()},
    **{name: Operation(op, axis=first("dims"), keepdims=flag("keepDim", True)) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(MATMULS, _MATMUL),
    "ArgSort": Operation("argsort", axis=first("dims"), descending=flag("descending")),
    "Axpy": Operation("axpy", alpha=columns.alpha),
    "Cast": Operation("cast", mode=choice("mode", _ROUNDINGS, 0)),
    "CeilDiv": Operation("ceil_divide", sources=_DIVISOR),
    "Clip": Operation(
        "clip_tensor", scalars={"min": columns.clip_limit("min", 7, 5), "max": columns.clip_limit("max", 8, 4)}
    ),
    "Cmps": Operation(_COMPARISON, scalars={"x2": scalar(type_column="scalar_dtype")}, packed=_IN_BITS),
    "Compare": Operation(_COMPARISON, packed=_IN_BITS),
    "Concat": Operation("concat", axis=_AXIS),
    "CumProd": Operation("cumprod", axis=_AXIS),
    "CumSum": Operation("cumsum", axis=_AXIS),
    "Dequantize": Operation("dequantize", columns.with_scales_across_axis),
    "Expand": Operation("expand", to=columns.output_shape),
    "ExpandExpDif": Operation("exp_sub"),
    "FillPad": Operation(
        "pad",
        valid_shape=columns.viewed_shape,
        pads=columns.pads_to_output(columns.viewed_shape),
        value=columns.pad_value,
    ),
    "FloorDiv": Operation("floor_divide", sources=_DIVISOR),
    "Full": Operation("full", "", shape=lambda row: row.inputs[0].shape, value=columns.fill_value),
    "Gather": Operation("gather", axis=_AXIS),
    "GatherElement": Operation("gather_elements", axis=_AXIS),
    "GatherMask": Operation(
        "slice", start=columns.on_last_axis(_PATTERN_STARTS, 0), step=columns.on_last_axis(_PATTERN_STEPS, 1)
    ),
    "Gcds": Operation("gcd", scalars={"x2": own_scalar("scalar")}),
    "IndexAdd_": _INDEX_ADD,
    "IndexAddUB": _INDEX_ADD,
    "IndexPut_": Operation(
        "index_put",
        columns.index_put_inputs,
        sources={f"index{axis}": columns.distinct_points for axis in range(8)},
        add=flag("accumulate"),
    ),
    "Log": Operation(choice("base", {"e": "log", 2: "log2", 10: "log10"}, "e")),
    "LReLU": Operation("leaky_relu", negative_slope=column("scalar", 0.01)),
    "Maximum": Operation("maximum", scalars={"x2": columns.if_one_input(scalar())}),
    "Minimum": Operation("minimum", scalars={"x2": columns.if_one_input(scalar())}),
    "OneHot": Operation("one_hot", classes=column("num_classes")),
    "Pack": Operation("bitcast", columns.flattened),
    "Pad": Operation("pad", pads=columns.pads_to_output(lambda row: row.inputs[0].shape), value=columns.pad_value),
    "Permute": Operation("transpose", axes=several("perm")),
    "Quantize": Operation("quantize", columns.with_scales_across_axis, multiply=True),
    "QuantMX": Operation(
        "mx_quantize",
        sources={"x": columns.for_mx},
        axis=column("axis", -1),
        scale_mode=choice("mode", {"ROUND_DOWN": "floor", "ROUND_UP": "ceil"}, "ROUND_DOWN"),
        saturate=True,
    ),
    "Range": Operation(
        "arange",
        "",
        start=columns.in_output_precision("start"),
        stop=columns.in_output_precision("end"),
        step=columns.in_output_precision("step"),
    ),
    "Remainder": Operation("remainder", sources=_DIVISOR),
    "RemainderRS": Operation("remainder", "x2", {"x1": scalar()}, _DIVISOR),
    "RemainderS": Operation("remainder", scalars={"x2": scalar()}),
    "Round": Operation("round", decimals=column("decimals", 0)),
    "SBitwiseLeftShift": Operation("left_shift", "x2", {"x1": scalar()}),
    "SBitwiseRightShift": Operation("right_shift", "x2", {"x1": scalar()}),
    "Scatter": Operation("scatter", scalars={"updates": own_scalar("src")}, axis=_AXIS, reduce=_REDUCE),
    "ScatterTensor": Operation(
        "scatter", sources={"index": columns.distinct_unless_reduced}, axis=_AXIS, reduce=_REDUCE
    ),
    "ScatterUpdate": Operation("scatter_update", "updates index x", sources={"index": columns.distinct}),
    "TopK": Operation("topk", k=first("count"), axis=first("dims"), largest=flag("islargest")),
    "TransData": Operation(
        "trans_data",
        to=choice("type", _LAYOUTS),
        groups=column("group", 1),
        channels=lambda row: row.outputs[0].shape[1],
    ),
    "Transpose": Operation("transpose", axes=several("dims")),
    "TriL": Operation("tril", diagonal=column("diagonal", 0)),
    "TriU": Operation("triu", diagonal=column("diagonal", 0)),
    "Uniform": Operation(
        "philox_uniform",
        "",
        shape=columns.output_shape,
        key=column("key", 0),
        counter=column("counter_1", 0),
        rounds=column("rounds", 10),
    ),
    "UnPack": Operation("bitcast"),
    "Var": Operation("var", axis=several("dim"), keepdims=flag("keepDim"), correction=column("correction", 1)),
    "Where": Operation(
        "where",
        scalars={
            "x1": columns.if_column_in("flag", (2, 3), own_scalar("x_scalar", like=1)),
            "x2": columns.if_column_in("flag", (1, 3), own_scalar("y_scalar", like=2)),
        },
        packed=lambda row: row.inputs[0].dtype.name == "uint8",
    ),
}
