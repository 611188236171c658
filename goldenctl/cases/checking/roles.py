"""Decides which of a case's files are its outputs. Each file is an output, an input, or one to ask the user about."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from goldenctl.cases.catalog.filters import matches
from goldenctl.support.file_names import RECORDED

# What other tools save tensors as. Such a file is accounted for, but its bytes are not raw elements.
CONTAINERS = (".csv", ".h5", ".mat", ".npz", ".pkl", ".pt", ".pth", ".safetensors", ".txt")
_TENSORS = (".bin", ".dat", ".data", ".npy", ".npz", ".pt", ".pth", ".raw", ".safetensors")
_CODE = (".cpp", ".h", ".py", ".pyc", ".sh")
_DOCUMENTS = (*_CODE, ".allow", ".html", ".json", ".log", ".md", ".stamp", ".toml", ".xml", ".yaml", ".yml")
_DTYPE_SUFFIX = re.compile(r"\.(b?f|fp|b?float|u?int|[iu])(8|16|32|64)")
_PYPTO_INPUT, _PYPTO_OUTPUT = re.compile(r"input_?\d*"), re.compile(r"output_?\d*")


def _split(file: str) -> tuple[str, str]:
    return os.path.splitext(os.path.basename(file).lower())


def says_golden(file: str) -> bool:
    return "golden" in os.path.basename(file).lower()


def is_golden_name(file: str) -> bool:
    """Says whether a file that a script wrote is a golden by its name alone."""
    stem = _split(file)[0]
    return says_golden(file) or "expect" in stem or bool(_PYPTO_OUTPUT.fullmatch(stem) and stem[-1].isdigit())


def says_output(file: str) -> bool:
    """Says whether a file beside a golden is a dump by its name, as `output.bin` and `output_z.bin` are."""
    return _split(file)[0].startswith("output") and not is_golden_name(file)


def is_tensor_file(file: str) -> bool:
    stem, suffix = _split(file)
    if stem.startswith(".") or suffix in _DOCUMENTS:
        return False
    if suffix in _TENSORS or _DTYPE_SUFFIX.fullmatch(suffix):
        return True
    return says_golden(file) or bool(_PYPTO_OUTPUT.fullmatch(stem) and suffix not in CONTAINERS)


def may_be_tensor(file: str) -> bool:
    """Says whether a file that a script wrote may hold a tensor, whatever its suffix is."""
    stem, suffix = _split(file)
    if RECORDED in file.split("/"):
        return False
    return is_tensor_file(file) or not (stem.startswith(".") or suffix in (*_DOCUMENTS, *CONTAINERS))


def tensor_name(golden_file: str) -> str:
    """Names the tensor of a golden that no config.json describes: `c` for `c_golden.bin` and `golden_c.bin`."""
    folder, stem = os.path.split(os.path.splitext(golden_file)[0])
    return os.path.join(folder, stem.removesuffix("_golden").removeprefix("golden_") or stem)


def spellings(file: str) -> tuple[str, ...]:
    """Gives the names by which an option may mean a file."""
    return file, os.path.splitext(file)[0], tensor_name(file)


def is_named(file: str, patterns: Iterable[str]) -> bool:
    names = (*spellings(file), *spellings(os.path.basename(file)))
    return any(matches(pattern, name) for pattern in patterns for name in names)


@dataclass
class Roles:
    """Holds a case's files, by their role in a check."""

    outputs: dict[str, str] = field(default_factory=dict)  # files by tensor name; each must have a dump
    inputs: dict[str, str] = field(default_factory=dict)  # compared only if they have a dump
    unknown: dict[str, str] = field(default_factory=dict)  # each must have a dump, or the user must say


def roles_by_name(
    files: Sequence[str], outputs: Sequence[str] = (), is_one_case: bool = False, recorded: Collection[str] = ()
) -> Roles:
    """Guesses the roles of files that no config.json describes. `outputs` are the user's patterns.

    A golden makes inputs of the files beside it. Those in another folder may be another case, unless we know better.
    """
    declared = [file for file in files if says_golden(file) or is_named(file, outputs) or file in recorded]
    settled = {os.path.dirname(file) for file in (files if declared and is_one_case else declared)}
    tensors = Counter(map(tensor_name, files))
    of_declared = Counter(map(tensor_name, declared))
    roles = Roles()
    for file in files:
        tensor, stem = tensor_name(file), _split(file)[0]
        if file in declared:
            roles.outputs[tensor if of_declared[tensor] == 1 else file] = file
        elif tensor in of_declared:
            continue  # `y.bin` beside `y_golden.bin` is what y starts as, or its dump.
        elif _PYPTO_OUTPUT.fullmatch(stem):
            roles.outputs[tensor if tensors[tensor] == 1 else file] = file
        else:
            folder = os.path.dirname(file)
            is_input = folder in settled or (declared and (not folder or folder.lower().startswith("input")))
            side = roles.inputs if is_input or _PYPTO_INPUT.fullmatch(stem) else roles.unknown
            side[tensor if tensors[tensor] == 1 else file] = file
    return roles
