"""Writes and reads `config.json`: a case's tensors and parameters, in the form that PyPTO's TestDataLoader reads."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldenctl.cases.folder.documents import FORMAT, ours, read_document
from goldenctl.errors import GoldenctlError
from goldenctl.model.declared import Declared
from goldenctl.support.file_names import CONFIG, relative_path
from goldenctl.support.parameters import Size, Sizes, checked, require
from goldenctl.tensors.dtypes import HF32, DType
from goldenctl.tensors.layouts import Layout, default_c0
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform_allowance import Uniform
from goldenctl.verdict.standards.derived_facts import Basis, Verdict
from goldenctl.verdict.standards.selection import Choice

if TYPE_CHECKING:
    from goldenctl.cases.catalog.case import Case


@dataclass(frozen=True)
class Config:
    """Holds what a config.json says, whether goldenctl or another tool wrote it."""

    name: str
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    check: Choice | None = None
    is_ours: bool = False
    declared: Declared = field(default_factory=Declared)
    ulps: int = 0
    stages: tuple[str, ...] = ()
    op: str = ""


_PARTS = ("basis", "table", "uniform", "other")  # of a verdict. Its other fields are stored as they are.
_FIGURES = {each.name: each.type for each in fields(Verdict) if each.name not in _PARTS}


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_as_json(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, DType):
        return value.tag
    is_plain = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    """Describes a tensor for PyPTO's loader. That reads all of `shape`, so an NZ tensor's includes its padding."""
    is_nz = bool(spec.strips) and spec.layout == "nz"
    shape = spec.strips.padded(spec.shape) if spec.strips and is_nz else spec.stored_shape(spec.shape)
    return {"bin_file": spec.file, "shape": shape, "dtype": spec.dtype.tag, "opFormat": int(is_nz)}


def _details(spec: TensorSpec, verdict: Verdict | None = None) -> dict[str, Any]:
    details: dict[str, Any] = {
        "shape": spec.shape if spec.c0 else None,
        "c0": spec.c0,
        "layout": None if spec.layout == "nz" else spec.layout,
        "padded_shape": spec.padded_shape,
        "dtype": HF32.name if spec.dtype is HF32 else None,
    }
    return _without_nones(details) | (_figures(verdict) if verdict else {})


def _without_nones(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def _figures(verdict: Verdict) -> dict[str, Any]:
    figures = {key: value or None for key, value in vars(verdict).items()}
    figures["table"] = verdict.table and _tensor(verdict.table)
    figures["uniform"] = verdict.uniform and vars(verdict.uniform)
    figures["rank_axis"] = verdict.rank_axis
    figures["other"] = verdict.other and _figures(verdict.other)
    return _without_nones(figures)


def config_document(
    name: str,
    parameters: Mapping[str, Any],
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    verdicts: Mapping[str, Verdict],
    **own: Any,
) -> str:
    """Gives the text of a `config.json`. `own` has further keys of goldenctl's section."""
    parameters = _as_json(dict(parameters))
    # PyPTO's loader throws on a parameter that is not a scalar.
    scalars = {key: value for key, value in parameters.items() if isinstance(value, int | float | str)}
    document = {
        "name": name,
        "parameters": scalars,
        "inputs": {key: _tensor(spec) for key, spec in inputs.items()},
        "golden_outputs": {key: _tensor(spec) for key, spec in outputs.items()},
        "goldenctl": {
            "format": FORMAT,
            **own,
            "parameters": {key: value for key, value in parameters.items() if key not in scalars},
            "inputs": {key: _details(spec) for key, spec in inputs.items()},
            "outputs": {key: _details(spec, verdicts[key]) for key, spec in outputs.items()},
        },
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def config_text(case: "Case", verdicts: Mapping[str, Verdict], stages: list[str]) -> str:
    numbers = {name: each.source.args[0] for name, each in case.scalars.items()}
    return config_document(
        case.name,
        {**case.parameters, **numbers, "dtype": case.dtype, "out_dtype": case.out_dtype},
        {name: each.spec for name, each in case.inputs.items()},
        case.outputs,
        verdicts,
        op=case.op.name,
        seed=case.seed,
        declared=case.declared.as_keys(),
        ulps=case.op.ulps,
        stages=stages,
        check=case.check.as_table() if case.check else {},
    )


def _spec(name: str, tensor: Mapping[str, Any], details: Mapping[str, Any]) -> TensorSpec:
    dtype = checked(f"{name}.dtype", details.get("dtype", tensor["dtype"]), DType)
    shape = checked(f"{name}.shape", details.get("shape", tensor["shape"]), Sizes)
    layout = checked(f"{name}.layout", details.get("layout", "nz"), Layout)
    has_strips = tensor.get("opFormat") == 1 or "layout" in details
    c0 = checked("c0", details.get("c0", default_c0(dtype)), Size) if has_strips else None
    require(not c0 or len(shape) >= 2, f"{name} is {layout.upper()} but has fewer than two axes")
    padded = checked("padded_shape", details["padded_shape"], Sizes) if "padded_shape" in details else None
    return TensorSpec(name, shape, dtype, relative_path("bin_file", tensor["bin_file"]), c0, padded, layout)


def _specs(tensors: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {name: _spec(name, tensor, details.get(name, {})) for name, tensor in tensors.items()}


def _verdict(name: str, details: Mapping[str, Any]) -> Verdict:
    basis = checked("basis", details.get("basis", "dtype"), Basis)
    uniform = None
    if basis == "variance" and "uniform" in details:
        numbers = details["uniform"]
        uniform = Uniform(checked("steps", numbers["steps"], int), checked("share", numbers["share"], float))
    has_table = basis in ("variance", "interval", "ranks") and uniform is None
    table = _spec(name, details["table"], {}) if has_table else None
    figures = {key: checked(key, details[key], kind) for key, kind in _FIGURES.items() if key in details}
    require(basis != "variance" or (figures.get("deviations") and figures.get("rms_limit")), f"{name} has no limits")
    other = _verdict(name, {**details["other"]}) if "other" in details else None
    return Verdict(basis, table, uniform, other=other, **figures)


def read_config(folder: Path) -> Config | None:
    """Reads a folder's config.json. Gives None if there is none, or if it is about something else."""
    document = read_document(folder / CONFIG)
    if document is None or (document and "golden_outputs" not in document):
        return None
    own = ours(document)
    try:
        require(document, "it is not a JSON object")
        inputs = _specs(document.get("inputs", {}), own.get("inputs", {}))
        outputs = _specs(document.get("golden_outputs", {}), own.get("outputs", {}))
        return Config(
            str(document.get("name") or folder.name),
            inputs,
            outputs,
            {name: _verdict(name, own.get("outputs", {}).get(name, {})) for name in outputs},
            {**document.get("parameters", {}), **own.get("parameters", {})},
            Choice.parse(own.get("check", {})),
            bool(own),
            Declared.parse(**own.get("declared", {})),
            checked("ulps", own.get("ulps", 0), int),
            tuple(relative_path("a stage", name) for name in own.get("stages", ())),
            str(own.get("op", "")),
        )
    except (GoldenctlError, KeyError, TypeError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise GoldenctlError(f"{folder / CONFIG} is damaged or altered: {cause}") from None
