"""Turns the keys of one input or output into its file and its source of values."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.inputs.sources import KINDS, Input, default_source, parse_source
from goldenctl.support.file_names import CONFIG, MARKER, folders_of, is_index, relative_path
from goldenctl.support.parameters import Size, Sizes, Table, check_value, checked, only_known, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType, as_dtype
from goldenctl.tensors.layouts import Layout, default_c0
from goldenctl.tensors.spec import TensorSpec

SIDES = ("inputs", "extra_inputs", "outputs")  # the keys of a case that hold its tensors
MOST_AXES = 16
MOST_ELEMENTS = 1 << 38
_WIDEST_STRIP = 4096
_FILE_KEYS = ("bin_file", "layout", "c0")
_INPUT_KEYS = (*KINDS, "along", "shape", "dtype", "set", "edges", *_FILE_KEYS)
_OUTPUT_KEYS = (*_FILE_KEYS, "padded_shape")


def own_shape(key: str, keys: Table) -> Shape | None:
    """Gives the shape that a case states for one of its inputs, or None if it states none."""
    if "scalar" in keys:
        return ()
    return checked(f"{key}.shape", keys["shape"], Sizes) if "shape" in keys else None


def _within_limits(key: str, shape: Shape) -> Shape:
    if len(shape) > MOST_AXES:
        raise GoldenctlError(f"{key} has {len(shape)} axes; the limit is {MOST_AXES}")
    if math.prod(shape) > MOST_ELEMENTS:
        raise GoldenctlError(f"{key}, of shape {list(shape)}, is too large: the limit is 2^38 elements")
    return shape


def _file(key: str, given: object) -> str:
    file = relative_path(f"{key}.bin_file", given)
    subject, parts = f"{key}.bin_file {file!r}", file.lower().split("/")
    require(not any(part.startswith(".") for part in parts), f"{subject} would be hidden: no part may start with a dot")
    require(not parts[-1].endswith(".npy"), f"{subject} would hold raw data, not a .npy")
    is_like_a_case = len(parts) > 1 and (is_index(parts[0]) or parts[-1] in (CONFIG, MARKER))
    require(not is_like_a_case, f"{subject} would make its folder look like a case of its own")
    return file


def in_classic_files(signature: Signature, sides: Table) -> dict[str, dict[str, Any]]:
    """Gives each tensor that names no `bin_file` the one that Ascend C's samples would give it."""
    is_lone = len(signature.outputs) == 1
    files = {
        "inputs": {name: f"input/{name}.bin" for name in signature.inputs},
        "extra_inputs": {name: f"input/{name}.bin" for name in sides["extra_inputs"]},
        "outputs": {
            name: "output/golden.bin" if is_lone else f"output/golden_{name}.bin" for name in signature.outputs
        },
    }
    filled = {side: dict(sides[side]) for side in SIDES}
    for side in SIDES:
        for name, file in files[side].items():
            if "scalar" not in (keys := sides[side].get(name, {})):
                filled[side][name] = {"bin_file": file, **keys}
    return filled


def check_files_differ(files: list[str]) -> None:
    """Raises an error unless all of a case's files and subfolders can exist together, in any letter case."""
    counts = Counter(map(str.lower, files))
    for file, count in counts.items():
        require(count == 1, f"bin_file: two files of the case would be named {file!r}")
        for folder in folders_of(file):
            require(folder not in counts, f"bin_file: {folder!r} would be both a file and a folder")


def _padded_shape(key: str, shape: Shape, given: object) -> Shape:
    padded = _within_limits(key, checked(f"{key}.padded_shape", given, Sizes))
    inner = shape or (1,) * len(padded)
    fits = len(padded) == len(inner) and all(a <= b for a, b in zip(inner, padded, strict=True))
    require(fits, f"{key}.padded_shape {list(padded)} does not hold the shape {list(shape)}")
    return padded


def _spec(key: str, tensor: Tensor, dtype: DType, file: str, keys: Table) -> TensorSpec:
    name, shape = key.partition(".")[2], _within_limits(key, checked(f"the shape of {key}", tensor.shape, Sizes))
    file = _file(key, keys.get("bin_file", tensor.file or file))
    padded = _padded_shape(key, shape, keys["padded_shape"]) if "padded_shape" in keys else None
    layout = checked(f"{key}.layout", keys["layout"], Layout) if "layout" in keys else tensor.layout
    if layout == "nd":
        require("c0" not in keys, f'{key}.c0 needs a layout, such as layout = "nz"')
        return TensorSpec(name, shape, dtype, file, None, padded)
    require(len(shape) >= 2, f"{key}.layout: {layout.upper()} needs at least two axes")
    c0 = checked(f"{key}.c0", keys.get("c0", tensor.c0 or default_c0(dtype)), Size)
    require(c0 <= _WIDEST_STRIP, f"{key}.c0 is above the limit of {_WIDEST_STRIP}")
    return TensorSpec(name, shape, dtype, file, c0, padded, layout)


def output_of(name: str, tensor: Tensor, keys: Table, dtype: DType) -> TensorSpec:
    only_known(f"key in outputs.{name},", keys, _OUTPUT_KEYS)
    return _spec(f"outputs.{name}", tensor, as_dtype(tensor.dtype or dtype), f"{name}_golden.bin", keys)


def _overrides(key: str, given: object, size: int, dtype: DType) -> dict[int, Any]:
    overrides = {}
    for place, value in checked(f"{key}.set", given, dict).items():
        is_inside = place.isascii() and place.isdigit() and len(place) < 20 and int(place) < size
        require(is_inside, f"{key}.set: {place!r} is not a flat index from 0 to {size - 1}")
        overrides[int(place)] = check_value(f"{key}.set", value, dtype)
    return overrides


def input_of(key: str, tensor: Tensor, keys: Table, dtype: DType, folder: Path) -> Input:
    """Resolves one input. `key` is its place in the case, such as "inputs.x"."""
    only_known(f"key in {key},", keys, ("scalar", "dtype") if "scalar" in keys else _INPUT_KEYS)
    dtype = checked(f"{key}.dtype", keys.get("dtype", tensor.dtype or dtype), DType)
    spec = _spec(key, tensor, dtype, f"{key.partition('.')[2]}.bin", keys)
    if (shape := own_shape(key, keys)) not in (None, spec.shape):
        given = f"{key} is a scalar" if "scalar" in keys else f"{key}.shape is {list(shape or ())}"
        raise GoldenctlError(f"{given}, but the operator needs {list(spec.shape)}")
    bits_of = None if dtype.is_float else tensor.bits_of
    drawn = bits_of or dtype
    has_source = not keys.keys().isdisjoint((*KINDS, "along"))
    if has_source:
        source = parse_source(key, keys, drawn, spec.shape, folder)
    else:
        source = default_source(tensor.source, drawn, spec.shape)
    overrides = _overrides(key, keys["set"], spec.size, drawn) if "set" in keys else {}
    edges = checked(f"{key}.edges", keys.get("edges", False), bool)
    return Input(spec, source, overrides, edges, bits_of, None if has_source else tensor.ties_of, tensor.flags)
