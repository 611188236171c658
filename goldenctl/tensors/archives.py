"""Reads `.pt`, `.npz` and `.safetensors` files through their own libraries. No code from a file is ever run."""

import json
import pickle
import re
import shutil
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldenctl.errors import GoldenctlError, explain
from goldenctl.tensors import trees
from goldenctl.tensors.buffers import FileBuffer, Stretch
from goldenctl.tensors.dtypes import DType, as_dtype
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.npy import Contents, read_npy

if TYPE_CHECKING:
    from goldenctl.tensors.tensor_files import Read

_SAFE_PYTORCH = "2.6"  # Before it, a file could run code in spite of `weights_only` (CVE-2025-32434).
_LOADING = threading.Lock()  # PyTorch has one list of what a file may call, for all threads.
_HEADER_START = 8  # bytes of a .safetensors file, which give the length of its header
# The names of safetensors that `as_dtype` does not know.
_SAFETENSORS_DTYPES = {
    "I8": "int8",
    "U8": "uint8",
    "F8_E4M3": "e4m3",
    "F8_E5M2": "e5m2",
    "F8_E8M0": "e8m0",
    "F4": "fp4",
}


def _library(name: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise GoldenctlError(f"{path} can be read only with {name}: pip install {name} ({error})") from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turns a library's errors, which are of many kinds, into one that names the file."""
    try:
        yield
    except (GoldenctlError, MemoryError):
        raise
    except Exception as error:
        cause = re.split(r"\.\s", explain(error))[0]  # The rest may be advice to load the file unsafely.
        raise GoldenctlError(f"{path} is not a readable {path.suffix} file: {cause}") from error


def _in_npz(file: FileBuffer, stack: ExitStack) -> "dict[str, Read]":
    archive = stack.enter_context(zipfile.ZipFile(file.path))

    def read(member: str, expected: DType | None) -> Contents:
        # An array is unpacked to a file, since it may not fit in memory. The open file outlives its name.
        with _reading(file.path), tempfile.NamedTemporaryFile(prefix="goldenctl-") as unpacked:
            with archive.open(member) as packed:
                shutil.copyfileobj(packed, unpacked)
            unpacked.flush()
            buffer = stack.enter_context(FileBuffer(Path(unpacked.name), summed=False))
        return read_npy(buffer, expected, f"{member} in {file.path}")

    return {each.removesuffix(".npy"): partial(read, each) for each in archive.namelist() if each.endswith(".npy")}


def _in_safetensors(file: FileBuffer, _: ExitStack) -> "dict[str, Read]":
    """The library checks the file. The elements are then read in place, since NumPy lacks many of their dtypes."""
    with _library("safetensors", file.path).safe_open(file.path, framework="numpy") as opened:
        names = opened.keys()
    length = int.from_bytes(file.get(0, _HEADER_START).tobytes(), "little")
    header = json.loads(file.get(_HEADER_START, length).tobytes())

    def read(name: str, _: DType | None) -> Contents:
        entry = header[name]
        start, stop = entry["data_offsets"]
        dtype = as_dtype(_SAFETENSORS_DTYPES.get(entry["dtype"], entry["dtype"]))
        return Contents(Stretch(file, _HEADER_START + length + start, stop - start), dtype, tuple(entry["shape"]))

    return {name: partial(read, name) for name in names}


def _load_pt(path: Path) -> Any:
    torch = _library("torch", path)
    if torch.__version__ < _SAFE_PYTORCH:
        raise GoldenctlError(f"{path} can be read safely only with PyTorch {_SAFE_PYTORCH} or later")
    # torch_npu saves a tensor as the CPU has it, and adds its format on the device. These stand in for its functions.
    stand_ins = [
        (lambda *saved: torch._utils._rebuild_tensor_v2(*saved[:6]), "torch_npu.utils.storage._rebuild_npu_tensor"),
        (lambda number: number, "torch_npu.npu._format.Format"),
    ]
    with _LOADING, torch.serialization.safe_globals(stand_ins), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except pickle.UnpicklingError as error:
            if called := re.search(r"GLOBAL (\S+)", str(error)):
                cause = f"loading it would call {called[1]}, and goldenctl runs no code from a file"
                raise GoldenctlError(f"{path} holds more than plain tensors: {cause}") from error
            raise


def _in_pt(file: FileBuffer, _: ExitStack) -> "dict[str, Read]":
    saved = _load_pt(file.path)
    named = {"": saved} if trees.is_tensor(saved) else trees.named_results(saved)

    def read(tensor: Any, _: DType | None) -> Contents:
        return Contents.of(from_result(tensor))

    return {name: partial(read, each) for name, each in named.items() if trees.is_tensor(each)}


_READERS = {".npz": _in_npz, ".pt": _in_pt, ".pth": _in_pt, ".safetensors": _in_safetensors}


def tensors_in(file: FileBuffer, stack: ExitStack) -> "dict[str, Read]":
    """Gives the way to read each tensor of a file, by its name."""
    with _reading(file.path):
        tensors = _READERS[file.path.suffix.lower()](file, stack)
    if not tensors:
        raise GoldenctlError(f"{file.path} holds no tensor")
    return tensors
