"""Reads a case's tensors."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldenctl.api import PathLike
from goldenctl.cases.checking.dump_files import bare_target
from goldenctl.cases.checking.golden_case import GoldenCase
from goldenctl.cases.checking.inventory import TOP, take_inventory
from goldenctl.cases.checking.options import Options
from goldenctl.cases.checking.pairing import case_around
from goldenctl.cases.folder.config import read_config
from goldenctl.cases.folder.folder import CaseFolder
from goldenctl.errors import GoldenctlError
from goldenctl.support.file_names import CONFIG
from goldenctl.support.parameters import require
from goldenctl.tensors.buffers import FileBuffer, path_checksum
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.interop import to_numpy
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.tensor_files import TensorFile
from goldenctl.tensors.views import View


@dataclass(frozen=True)
class LoadedCase:
    """Holds the parameters, inputs and goldens that `load` has read."""

    name: str
    parameters: dict[str, Any]
    inputs: dict[str, Array]
    outputs: dict[str, Array]


def load(folder: PathLike) -> LoadedCase:
    """Reads a case's tensors as NumPy arrays in ND layout, and checks that they are what gen wrote."""
    case = GoldenCase.open(Path(folder))
    if case.config is None:
        raise GoldenctlError(f"{folder} is not the folder of a case: it has no {CONFIG} that names tensors")
    with ExitStack() as stack:
        opened: dict[str, FileBuffer] = {}
        inputs, outputs = (
            {name: to_numpy(case.view(spec, stack, opened)) for name, spec in side.items()}
            for side in (case.config.inputs, case.config.outputs)
        )
        for file, buffer in opened.items():
            case.verify(buffer, file)
    return LoadedCase(case.config.name, dict(case.config.parameters), inputs, outputs)


def altered_files(path: Path) -> list[str]:
    """Names the files that are not what gen wrote, given a case's folder or one file in it."""
    folder = path if path.is_dir() else case_around(path)
    marker = folder and CaseFolder(folder).marker()
    if not folder or not marker:
        return []
    names = [name for name in marker.files if path.is_dir() or name in (CONFIG, os.path.relpath(path, folder))]
    return [name for name in names if path_checksum(folder / name) != marker.files[name]["xxh3"]]


@contextmanager
def opened_tensors(path: Path, options: Options) -> Iterator[list[tuple[TensorSpec, View]]]:
    """Opens every tensor of a case's folder, or one file, whether it was altered or not."""
    case = GoldenCase(path if path.is_dir() else case_around(path) or path.parent, None, None)
    config = read_config(case.path)
    specs = {spec.file: spec for side in (config.inputs, config.outputs) for spec in side.values()} if config else {}
    files = (
        [os.path.relpath(path, case.path)] if path.is_file() else list(specs) or take_inventory(path, path).get(TOP, [])
    )
    for error in options.misnamed(files, [spec.name for spec in specs.values()]):
        raise error
    require(files, f"{path} holds no tensor")
    with ExitStack() as stack:
        tensors = []
        for file in files:
            if file in specs and not (path.is_file() and options.dtypes):
                tensors.append((specs[file], case.view(specs[file], stack, {})))
                continue
            held = TensorFile(case.open_file(file, stack), stack)
            for name in held.names:
                contents = held.read(name, options.dtype_for(file))
                if contents.count:
                    view = bare_target(file, contents, contents, options.shape).golden
                    tensors.append((TensorSpec(name or Path(file).stem, view.shape, view.dtype, file), view))
        require(tensors, f"{path} holds no elements")
        yield tensors
