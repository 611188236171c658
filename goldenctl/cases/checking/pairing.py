"""Finds the dump of each golden in a case's OUT folder, and tells dumps from copies of the goldens."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldenctl.cases.folder.folder import CaseFolder
from goldenctl.errors import GoldenctlError
from goldenctl.support.file_names import CONFIG, DATA_SUFFIXES, MARKER, RECORD
from goldenctl.tensors.buffers import file_checksum

_DUMP_SUFFIXES = ("", "_out", "_npu", "_actual")
_MOST_LISTED = 8


class MissingDumpError(GoldenctlError):
    """Says that an output has no dump."""


def dump_names(tensor: str, golden_file: str) -> list[str]:
    stem, own_suffix = os.path.splitext(golden_file)
    stems = [stem, *(tensor + suffix for suffix in _DUMP_SUFFIXES)]
    folder, last = os.path.split(stem)
    if "golden" in last.lower():
        stems.append(os.path.join(folder, last.replace("golden", "output")))
    else:  # The file's name may be all that the user knows, as for a table's output0.bin.
        stems += [stem + suffix for suffix in _DUMP_SUFFIXES]
    names = (stem + suffix for stem in stems for suffix in (*DATA_SUFFIXES, own_suffix))
    return list(dict.fromkeys([golden_file, *names]))


def case_around(file: Path) -> Path | None:
    """Finds the nearest folder above a file that is marked as a case's. Scripts put files in subfolders."""
    folder = os.path.abspath(file)
    while folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
        if any(os.access(os.path.join(folder, name), os.F_OK) for name in (MARKER, RECORD)):
            return Path(folder)
    return None


def _are_twins(one: Path, other: Path) -> bool:
    """Says whether two files have the same bytes."""
    is_same_size = one.is_file() and other.is_file() and one.stat().st_size == other.stat().st_size
    return is_same_size and file_checksum(one) == file_checksum(other)


def _kept_its_time(copy: Path, original: Path) -> bool:
    """Says whether a file has another's time, as after `cp -p`. Whole seconds, as in archives, prove nothing."""
    own, theirs = copy.stat(), original.stat()
    return own.st_mtime_ns == theirs.st_mtime_ns != own.st_ctime_ns and own.st_mtime_ns % 10**9 != 0


@dataclass(frozen=True)
class Pairing:
    """Finds the dumps for one golden folder."""

    golden: Path  # the case's folder
    witnesses: Sequence[str]  # its files that no kernel is known to write
    scripts_own: Collection[Path] = ()  # files that are known to be no dumps
    lone_dump: str = ""  # the one file that is named like an output, if the case has one golden

    def is_copy(self, dump: Path, file: str) -> bool:
        """Says whether `dump` is the golden `file` under another name, or came along when its folder was copied.

        A kernel can write the golden's very bytes under its very name, so a copy must give itself away.
        """
        if not dump.is_file():
            return False
        golden = self.golden / file
        if any(each.exists() and dump.samefile(each) for each in (golden, *self.scripts_own)):
            return True
        real = dump.resolve()
        copied = case_around(real)
        if copied and (marker := CaseFolder(copied).marker()):
            recorded = marker.files.get(os.path.relpath(real, copied))
            if recorded and recorded["xxh3"] == file_checksum(dump):
                return True
        original = golden.with_name(dump.name)
        if not original.is_file() or dump.parent.samefile(golden.parent):
            return False
        is_suspect = copied or _kept_its_time(dump, original) or self._has_witness(dump, file)
        return bool(is_suspect) and _are_twins(dump, original)

    def _has_witness(self, dump: Path, file: str) -> bool:
        out = Path(os.path.abspath(dump.parent / os.path.relpath(".", os.path.dirname(file) or ".")))
        others = (other for other in (*self.witnesses, CONFIG) if other != file)
        return any(_are_twins(out / other, self.golden / other) for other in others)

    def candidates(self, out: Path, tensor: str, file: str) -> list[Path]:
        present = (out / name for name in dump_names(tensor, file) if os.access(out / name, os.F_OK))
        return [path for path in present if not self.is_copy(path, file)]

    def find_dump(self, out: Path, tensor: str, file: str) -> Path:
        found = self.candidates(out, tensor, file)
        if not found and self.lone_dump and not self.is_copy(out / self.lone_dump, file):
            return out / self.lone_dump
        if len(found) > 1:
            names = abridged(path.name for path in found)
            raise GoldenctlError(f"{out} has {len(found)} dumps of {tensor}, {names}: keep one")
        if found:
            return found[0]
        stems = dict.fromkeys(os.path.splitext(name)[0] for name in dump_names(tensor, file))
        held = "does not exist"
        if out.is_dir():
            held = f"holds {abridged(sorted(os.listdir(out))) or 'nothing'}"
            if (out / file).exists() and not out.samefile(self.golden):
                held += f"; that {file} is the golden or a copy of it, so name the dump {tensor}_out.bin"
        raise MissingDumpError(
            f"no dump: looked for {abridged(stems)} as {', '.join(DATA_SUFFIXES)} in {out}, which {held}"
        )


def abridged(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_LISTED} more" if len(every) > _MOST_LISTED else ""
    return ", ".join(every[:_MOST_LISTED]) + more
