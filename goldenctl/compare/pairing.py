"""Finding the dump of each golden in a case's OUT folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from goldenctl.errors import GoldenctlError
from goldenctl.names import DATA_SUFFIXES, MARKER, RECORD
from goldenctl.store.folder import CaseFolder
from goldenctl.tensors.buffers import file_checksum

_DUMP_SUFFIXES = ("", "_out", "_npu", "_actual")


class MissingDumpError(GoldenctlError):
    pass


def tensor_name(golden_file: str) -> str:
    """For a golden that no config.json names: `c` for `c_golden.bin` and `golden_c.bin`."""
    path = Path(golden_file)
    return str(path.with_name(path.stem.removesuffix("_golden").removeprefix("golden_") or path.stem))


def dump_names(tensor: str, golden_file: str) -> list[str]:
    stems = [os.path.splitext(golden_file)[0], *(tensor + suffix for suffix in _DUMP_SUFFIXES)]
    return list(dict.fromkeys([golden_file, *(stem + suffix for stem in stems for suffix in DATA_SUFFIXES)]))


def case_around(file: Path) -> Path | None:
    """The nearest folder above a file that is marked as a case's. Scripts put files in subfolders."""
    folder = os.path.abspath(file)
    while folder != (folder := os.path.dirname(folder)):
        if any(os.access(os.path.join(folder, name), os.F_OK) for name in (MARKER, RECORD)):
            return Path(folder)
    return None


def is_golden_itself(dump: Path, golden: Path) -> bool:
    """The golden under another name, or a file that came along when its folder was copied."""
    if not dump.is_file():
        return False
    if dump.samefile(golden):
        return True
    copied = case_around(dump)
    if copied is None:
        return False
    marker, name = CaseFolder(copied).marker(), os.path.relpath(dump, copied)
    if marker and name in marker.files and marker.files[name]["xxh3"] == file_checksum(dump):
        return True
    # Where both are in one folder, every file is its own original.
    original = golden.with_name(dump.name)
    is_elsewhere = original.is_file() and not dump.parent.samefile(golden.parent)
    return is_elsewhere and file_checksum(original) == file_checksum(dump)


def candidates(folder: Path, tensor: str, golden: Path, golden_file: str) -> list[Path]:
    present = (folder / name for name in dump_names(tensor, golden_file) if os.access(folder / name, os.F_OK))
    return [path for path in present if not is_golden_itself(path, golden)]


def find_dump(folder: Path, tensor: str, golden: Path, golden_file: str) -> Path:
    found = candidates(folder, tensor, golden, golden_file)
    if len(found) > 1:
        raise GoldenctlError(
            f"{folder} has {len(found)} dumps of {tensor}, {_listed(path.name for path in found)}: keep one"
        )
    if found:
        return found[0]
    stems = dict.fromkeys(os.path.splitext(name)[0] for name in dump_names(tensor, golden_file))
    held = "does not exist"
    if folder.is_dir():
        held = f"holds {_listed(sorted(os.listdir(folder))) or 'nothing'}"
        if (folder / golden_file).exists():
            held += f"; that {golden_file} is the golden or a copy of it"
    raise MissingDumpError(f"no dump: looked for {_listed(stems)} as .bin or .npy in {folder}, which {held}")


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:8]) + (f" and {len(every) - 8} more" if len(every) > 8 else "")
