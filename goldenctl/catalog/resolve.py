"""From a case's table of keys to a `Case`. Every mistake names its key."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from goldenctl.catalog.case import Case, Input
from goldenctl.catalog.sources import KINDS, MIXED, ORDINARY, default_source, parse_source, regime_named
from goldenctl.errors import GoldenctlError, Mistakes, MistakesError, unknown
from goldenctl.names import CONFIG, FORMULA, MARKER, allowance_file, relative_path
from goldenctl.ops.declare import Operator
from goldenctl.ops.plugins import blamed
from goldenctl.ops.signature import Signature, Tensor
from goldenctl.parameters import REQUIRED, Size, Sizes, check_value, checked, require
from goldenctl.standards.choice import Choice
from goldenctl.standards.declared import Declared
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import default_c0

MOST_AXES = 16
MOST_ELEMENTS = 1 << 38

_COMMON_KEYS = ("op", "dtype", "out_dtype", "inputs", "outputs", "check", "compute", "accumulate", "regime", "sweep")
_FILE_KEYS = ("bin_file", "layout", "c0")
_INPUT_KEYS = (*KINDS, "shape", "dtype", "set", "edges", *_FILE_KEYS)
_OUTPUT_KEYS = (*_FILE_KEYS, "padded_shape")
Table = Mapping[str, Any]


def only_known(what: str, table: Table, known: Any) -> None:
    if strangers := [key for key in table if key not in known]:
        raise MistakesError(str(unknown(what, key, known)) for key in strangers)


def tables_in(key: str, given: Any) -> dict[str, dict[str, Any]]:
    return {name: checked(f"{key}.{name}", table, dict) for name, table in checked(key, given, dict).items()}


def _settings(op: Operator, table: Table) -> tuple[dict[str, Any], DType, DType | None, Choice | None]:
    """The parameters, dtype, out_dtype and standard."""
    mistakes, parameters = Mistakes(), {}
    with mistakes.noted():
        only_known("key", table, (*op.parameters, *_COMMON_KEYS))
    for key, parameter in op.parameters.items():
        with mistakes.noted():
            require(key in table or parameter.default is not REQUIRED, f"{key} is missing")
            parameters[key] = checked(key, table[key], parameter.kind) if key in table else parameter.default
    with mistakes.noted():
        dtype = checked("dtype", table.get("dtype", op.default_dtype), DType)
    with mistakes.noted():
        out_dtype = checked("out_dtype", table["out_dtype"], DType) if "out_dtype" in table else None
    with mistakes.noted("check: "):
        check = Choice.parse(checked("check", table.get("check", {}), dict))
    mistakes.stop_if_any()
    return parameters, dtype, out_dtype, check


def resolve(name: str, table: Table, find: Callable[[str], Operator], folder: Path, seed: int = 0) -> Case:
    require("op" in table, "op is missing")
    op = table["op"] if isinstance(table["op"], Operator) else find(checked("op", table["op"], str))
    parameters, dtype, out_dtype, check = _settings(op, table)
    is_taken = op.takes is None or dtype.is_float == (op.takes == "float")
    require(is_taken, f"dtype: {op.name} takes {'floats' if op.takes == 'float' else 'integers'}, not {dtype}")
    usual = FLOAT64 if dtype is FLOAT64 and out_dtype in (None, FLOAT64) else FLOAT32
    declared = Declared.parse(table.get("compute"), table.get("accumulate"))
    accumulate = declared.accumulate or usual

    inputs, outputs = (tables_in(key, table.get(key, {})) for key in ("inputs", "outputs"))
    shapes = {t: checked(f"inputs.{t}.shape", keys["shape"], Sizes) for t, keys in inputs.items() if "shape" in keys}
    supplied = {**parameters, "dtype": dtype, "out_dtype": out_dtype, "accumulate": accumulate, "shapes": shapes}
    with blamed(op):
        signature = op.signature(**{key: supplied[key] for key in op.signature_arguments if key in supplied})
    require(isinstance(signature, Signature) and signature.outputs, f"{op.name} must declare at least one output")
    for argument in op.input_names:
        is_given = argument in signature.inputs or op.formula_arguments[argument].default is None
        require(is_given, f"{op.name} takes {argument}, which is not among its inputs; write parameters after *")
    mistakes, drawn, computed = Mistakes(), {}, {}
    with mistakes.noted():
        only_known("input", inputs, signature.inputs)
    with mistakes.noted():
        only_known("output", outputs, signature.outputs)
    for t, tensor in signature.inputs.items():
        with mistakes.noted():
            drawn[t] = _input(t, tensor, inputs.get(t, {}), dtype, folder)
    for t, tensor in signature.outputs.items():
        with mistakes.noted():
            computed[t] = _output(t, tensor, outputs.get(t, {}), out_dtype or dtype)
    mistakes.stop_if_any()
    # A fixed tolerance does not follow the inputs, and would fail a right kernel on harsh ones.
    regime = regime_named(table.get("regime", ORDINARY if check and check.standard != "auto" else MIXED))
    case = Case(
        name,
        op,
        parameters,
        dtype,
        signature,
        drawn,
        computed,
        declared,
        accumulate,
        check,
        seed,
        regime,
        table,
        folder,
    )
    files = [*(spec.file for spec in case.specs), *(allowance_file(spec.file) for spec in case.outputs.values())]
    for file, count in Counter(map(str.lower, [*files, CONFIG, FORMULA, MARKER])).items():
        require(count == 1, f"bin_file: two files of the case would be named {file!r}")
    return case


def _within_limits(key: str, shape: Shape) -> Shape:
    require(len(shape) <= MOST_AXES, f"{key} has {len(shape)} axes; the limit is {MOST_AXES}")
    require(
        math.prod(shape) <= MOST_ELEMENTS, f"{key}, of shape {list(shape)}, is too large: the limit is 2^38 elements"
    )
    return shape


def _spec(key: str, name: str, shape: Any, dtype: DType, file: str, keys: Table) -> TensorSpec:
    shape = _within_limits(key, checked(f"the shape of {key}", shape, Sizes))
    file = relative_path(f"{key}.bin_file", keys.get("bin_file", file))
    require("/" not in file and not file.startswith("."), f"{key}.bin_file {file!r} must be a plain file name")
    require(not file.lower().endswith(".npy"), f"{key}.bin_file {file!r} would hold raw data, not a .npy")
    is_nz = checked(f"{key}.layout", keys.get("layout", "nd"), Literal["nd", "nz"]) == "nz"
    require(is_nz or "c0" not in keys, f'{key}.c0 needs layout = "nz"')
    require(not is_nz or len(shape) >= 2, f"{key}.layout: NZ needs at least two axes")
    c0 = checked(f"{key}.c0", keys.get("c0", default_c0(dtype)), Size) if is_nz else None
    require((c0 or 0) <= 4096, f"{key}.c0 is above the limit of 4096")
    padded = None
    if "padded_shape" in keys:
        padded = _within_limits(key, checked(f"{key}.padded_shape", keys["padded_shape"], Sizes))
        inner = shape or (1,) * len(padded)
        fits = len(padded) == len(inner) and all(a <= b for a, b in zip(inner, padded, strict=True))
        require(fits, f"{key}.padded_shape {list(padded)} does not hold the shape {list(shape)}")
    return TensorSpec(name, shape, dtype, file, c0, padded)


def _output(name: str, tensor: Tensor, keys: Table, dtype: DType) -> TensorSpec:
    key = f"outputs.{name}"
    only_known(f"key in {key},", keys, _OUTPUT_KEYS)
    return _spec(key, name, tensor.shape, as_dtype(tensor.dtype or dtype), tensor.file or f"{name}_golden.bin", keys)


def _input(name: str, tensor: Tensor, keys: Table, dtype: DType, folder: Path) -> Input:
    key = f"inputs.{name}"
    only_known(f"key in {key},", keys, _INPUT_KEYS)
    dtype = checked(f"{key}.dtype", keys.get("dtype", tensor.dtype or dtype), DType)
    spec = _spec(key, name, tensor.shape, dtype, tensor.file or f"{name}.bin", keys)
    if "shape" in keys and checked(key, keys["shape"], Sizes) != spec.shape:
        raise GoldenctlError(f"{key}.shape is {list(keys['shape'])}, but the operator needs {list(spec.shape)}")
    bits_of = None if dtype.is_float else tensor.bits_of
    drawn = bits_of or dtype
    kinds = [kind for kind in KINDS if kind in keys]
    require(len(kinds) <= 1, f"{key} has two sources, {' and '.join(kinds)}")
    if kinds:
        source = parse_source(key, kinds[0], keys[kinds[0]], drawn, spec.shape, folder)
    else:
        source = default_source(tensor.source, drawn, spec.shape)
    overrides = {}
    for place, value in checked(f"{key}.set", keys.get("set", {}), dict).items():
        is_inside = place.isascii() and place.isdigit() and len(place) < 20 and int(place) < spec.size
        require(is_inside, f"{key}.set: {place!r} is not a flat index from 0 to {spec.size - 1}")
        overrides[int(place)] = check_value(f"{key}.set", value, drawn)
    return Input(
        spec,
        source,
        overrides,
        checked(f"{key}.edges", keys.get("edges", False), bool),
        bits_of,
        None if kinds else tensor.ties_of,
        tensor.flags,
    )
