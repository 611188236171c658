"""Defines a resolved case, and the key that tells when its folder is stale."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.operators.signature import Signature
from goldenctl.inputs.sources import MIXED, Input, Source
from goldenctl.model.declared import Declared
from goldenctl.support.file_names import CONFIG, FORMULA, allowance_files
from goldenctl.tensors.buffers import file_checksum
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.spec import TensorSpec
from goldenctl.verdict.standards.selection import Choice

# Raise this when a change to sampling, a formula or an error rule changes what gen writes.
REVISION = 8


@dataclass(frozen=True)
class Case:
    """Describes one test case in full: its operator, parameters, tensors and standard."""

    name: str
    op: Operator
    parameters: Mapping[str, Any]
    dtype: DType
    signature: Signature
    inputs: Mapping[str, Input]
    scalars: Mapping[str, Input]  # inputs that are one number, and have no file
    outputs: Mapping[str, TensorSpec]
    declared: Declared
    accumulator: DType  # what a signature or a formula gets as `accumulate`
    check: Choice | None = None
    seed: int = 0
    regime: str = MIXED
    regime_input: str = ""  # the input that a single regime is for, if not the first
    # What it was made from, so that a hunt can vary it.
    table: Mapping[str, Any] = field(default_factory=dict, compare=False)
    folder: Path = field(default=Path(), compare=False)

    @property
    def out_dtype(self) -> DType:
        return next(iter(self.outputs.values())).dtype

    @property
    def specs(self) -> list[TensorSpec]:
        return [*(each.spec for each in self.inputs.values()), *self.outputs.values()]

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.specs)

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs)

    @property
    def files(self) -> list[str]:
        """Gives the names of all the files that gen may write for the case, but for its marker and its record."""
        allowances = [file for spec in self.outputs.values() for file in allowance_files(spec.file)]
        return [*(spec.file for spec in self.specs), *allowances, CONFIG, FORMULA]

    @property
    def source_files(self) -> list[Path]:
        return [each.source.args[0] for each in self.inputs.values() if each.source.kind == "file"]

    def key(self) -> str:
        """Gives a digest of everything that decides the case's files. It stays the same when the catalog moves."""
        fingerprint = self.op.dependencies and self.op.dependencies.fingerprint
        drawing = (self.seed, self.regime, self.regime_input)
        heading = (REVISION, self.name, *drawing, self.op.name, fingerprint, self.parameters)
        given = [*self.inputs.values(), *self.scalars.values()]
        inputs = [{**vars(each), "overrides": sorted(each.overrides.items())} for each in given]
        definition = (heading, inputs, (self.outputs, self.dtype, self.declared.as_keys(), self.check))
        return xxhash.xxh3_128_hexdigest(json.dumps(definition, default=_as_data, sort_keys=True).encode())


def _as_data(value: Any) -> Any:
    if isinstance(value, Path):
        return value.suffix, file_checksum(value)
    return vars(value) if isinstance(value, TensorSpec | Source | Choice) else str(value)
