"""Writes what a kernel's author needs to reproduce one call: a golden folder, the dumps, and the arguments."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from goldenctl.auditing.copies import host_copy
from goldenctl.cases.catalog.case import Case
from goldenctl.cases.folder.config import config_text
from goldenctl.cases.folder.folder import CaseFolder, Marker
from goldenctl.cases.folder.writing import CaseWriter
from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.operators.signature import Signature
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.graph.serialization import to_json
from goldenctl.inputs.sources import Input, Source
from goldenctl.model.declared import Declared
from goldenctl.model.formula import Formula
from goldenctl.support.file_names import CONFIG, FORMULA, allowance_files
from goldenctl.support.parallel import Crew
from goldenctl.tensors import trees
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.codec import encode
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import derive
from goldenctl.verdict.derived_targets import Targets

_CASE = "call"


def _file_names(names: Iterable[str]) -> list[str]:
    """Turns the names of tensors into plain file names that all differ."""
    found: list[str] = []
    for name in names:
        plain = re.sub(r"[^\w.]+", "_", name, flags=re.ASCII).strip("_.")[:150]
        found.append(f"{plain}_{len(found)}" if plain in found or not plain else plain)
    return found


def _copy(source: View, target: View) -> None:
    for box in runs(source.shape):
        target.write(box, source.read(box))


def _write_golden(path: Path, formula: Formula) -> None:
    """Writes a formula with its inputs as a case that `check` takes."""
    leaves = [node for node in ancestors(formula.nodes_by_name().values()) if node.op == "input"]
    labels = (formula.labels.get(node, node["name"]) for node in leaves)
    names = dict(zip(leaves, _file_names([*formula.results, *labels])[len(formula.results) :], strict=True))
    inputs = {node: TensorSpec(name, node.shape, node.dtype, f"{name}.bin") for node, name in names.items()}
    outputs = {
        name: TensorSpec(name, x.shape, formula.dtypes[name], f"{name}_golden.bin")
        for name, x in formula.results.items()
    }
    files = [each.file for each in (*inputs.values(), *outputs.values())]
    files += [file for each in outputs.values() for file in allowance_files(each.file)]
    path.mkdir(parents=True)
    folder, crew = CaseFolder(path), Crew()
    with CaseWriter(folder, "catalog", "", [*files, CONFIG, FORMULA]) as writer:

        def create(spec: TensorSpec) -> View:
            return spec.view(writer.create(spec.file, spec.nbytes))

        for node, spec in inputs.items():
            _copy(node["view"], create(spec))
        verdicts = {}
        for name, target in Targets(formula, derive(formula, outputs, create, crew)[0], create).by_name().items():
            other = target.other(crew)
            verdicts[name] = replace(target.verdict, other=other.verdict if other else None)
        writer.write_text(CONFIG, config_text(_case(inputs.values(), outputs, formula.declared), verdicts, []))
        if text := to_json(_renamed(formula.nodes_by_name(), names), is_needed=True):
            writer.write_text(FORMULA, text)
        writer.commit(is_last=True)
    folder.publish(Marker("", writer.stamps, "catalog"))


def _renamed(nodes: Mapping[str, Node], names: Mapping[Node, str]) -> dict[str, Node]:
    new = remade([*nodes.values()], lambda node, _: node.rebuilt((), name=names[node]), only=names)
    return dict(zip(nodes, new, strict=True))


def _case(inputs: Iterable[TensorSpec], outputs: Mapping[str, TensorSpec], declared: Declared) -> Case:
    """Describes the call as a case. It has no operator of the catalog's, so that one has no name."""
    signature, dtype = Signature({}, {}), next(iter(outputs.values())).dtype
    given = {spec.name: Input(spec, Source("file", (spec.file,))) for spec in inputs}
    nameless = Operator(("",), lambda: None, lambda: signature)
    return Case(_CASE, nameless, {}, dtype, signature, given, {}, outputs, declared, dtype)


def save_call(
    folder: Path, reference: Any, results: Mapping[str, Any], arguments: Mapping[str, Any], replay: Mapping[str, Any]
) -> None:
    made = {name: each for name, each in results.items() if each is not None}
    names = dict(zip(made, _file_names(made), strict=True))
    formula = reference.formula
    dumps = {name: from_result(each) for name, each in made.items()}

    def renamed(nodes: Mapping[str, Node]) -> dict[str, Node]:
        return {names[name]: node for name, node in nodes.items() if name in names}

    # A result that is narrower than the formula's own is judged in its own dtype.
    dtypes = {
        names[name]: x.dtype if x.dtype in reference.dtypes[name] else formula.dtypes[name] for name, x in dumps.items()
    }
    plain = replace(
        formula, results=renamed(formula.results), dtypes=dtypes, stages={}, forward=renamed(formula.forward)
    )
    _write_golden(folder / "golden" / _CASE, replace(plain, alternatives=tuple(map(renamed, formula.alternatives))))
    (folder / "out" / _CASE).mkdir(parents=True)
    for name, dump in dumps.items():
        wanted = dtypes[names[name]]
        codes = dump.codes if dump.dtype is wanted else encode(dump.values(), wanted)
        np.ascontiguousarray(codes).tofile(folder / "out" / _CASE / f"{names[name]}.bin")
    tensors = {name: host_copy(each) if trees.is_tensor(each) else each for name, each in made.items()}
    torch.save({**replay, "arguments": dict(arguments), "results": tensors}, folder / "call.pt")
