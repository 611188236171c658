"""Keeps the account of one case's folder.

Its files appear in a fixed order: the record of which files are goldenctl's, the data, and last the
marker. They go in the reverse order. So a kill at any moment leaves a case that is whole or is seen to be
incomplete, and never a file of ours that the record does not name.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from goldenctl.cases.folder.documents import FORMAT, draft_of, ours, publish, read_document
from goldenctl.cases.folder.stamps import Stamp, are_stamps, restamp
from goldenctl.support.file_names import CONFIG, MARKER, RECORD, folders_of, relative_path
from goldenctl.tensors.buffers import file_checksum

Origin = Literal["shipped", "catalog", "script"]
INCOMPLETE = "it is incomplete"
_PUBLISHED = ("key", "origin", "files", "reads", "children", "variables", "sources")  # of a marker's fields


@dataclass
class Marker:
    """Records how a finished case was made, and the stamps of its files. It is the last file to be written."""

    key: str
    files: dict[str, Stamp]
    origin: Origin
    version: int = 0
    reads: dict[str, Stamp] = field(default_factory=dict)  # what a script or plugin read; see reads.py
    children: list[str] = field(default_factory=list)  # the indices that a parameterised script made
    variables: dict[str, str] = field(default_factory=dict)  # a digest of each that it read
    sources: list[str] = field(default_factory=list)  # other cases' files that it read, as Root.spared has them
    timestamp: float = field(default_factory=time.time)
    written_ns: int = 0
    has_moved: bool = False  # whether stamps were renewed since it was read

    @property
    def nbytes(self) -> int:
        return sum(each["size"] for each in self.files.values())


def first_change(folder: Path, stamps: dict[str, Stamp], marker: Marker, skip: Iterable[str] = ()) -> str | None:
    """Finds the first file that is not what it was, and renews the stamps of those that have only moved."""
    for name in [name for name in stamps if name not in skip]:
        new = restamp(folder / name, stamps[name], marker.written_ns)
        if new is None:
            return name
        marker.has_moved |= new != stamps[name]
        stamps[name] = new
    return None


def part_of(name: str) -> str:
    """Gives the name under which a tensor is written until it is whole."""
    folder, slash, last = name.rpartition("/")
    return f"{folder}{slash}.{last}.part"


def _is_behind_link(folder: Path, name: str) -> bool:
    return any((folder / parent).is_symlink() for parent in folders_of(name))


def is_plain_file(folder: Path, name: str, or_link: bool = False) -> bool:
    """Says whether a name is a regular file that is reached through no link."""
    if _is_behind_link(folder, name):
        return False
    try:
        mode = os.lstat(os.path.join(folder, name)).st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) or (or_link and stat.S_ISLNK(mode))


def remove_empty_folders(top: Path, inner: Path) -> None:
    with suppress(OSError):
        for folder in (inner, *inner.parents)[:-1]:
            (top / folder).rmdir()


@dataclass(frozen=True)
class CaseFolder:
    """Knows which files of a case's folder are goldenctl's, and whether they are unchanged."""

    path: Path

    def marker(self) -> Marker | None:
        """Reads the marker. Gives None unless goldenctl completed this case."""
        document = read_document(self.path / MARKER) or {}
        own = ours(document)
        try:
            marker = Marker(own["key"], own["files"], own["origin"], document["version"], own["reads"], own["children"])
            marker.variables, marker.sources = dict(own.get("variables", {})), [*map(str, own.get("sources", []))]
            marker.timestamp = float(document["timestamp"])
            marker.written_ns = (self.path / MARKER).stat().st_mtime_ns
        except (KeyError, TypeError, ValueError, FileNotFoundError):
            return None
        if not (are_stamps(marker.files) and are_stamps(marker.reads) and isinstance(marker.children, list)):
            return None
        for name in (*marker.files, *marker.children):
            relative_path(f"{self.path / MARKER}: the file", name)
        return marker

    def publish(self, marker: Marker) -> None:
        own = {key: getattr(marker, key) for key in _PUBLISHED}
        document = {"version": marker.version, "timestamp": marker.timestamp, "goldenctl": {"format": FORMAT, **own}}
        publish(self.path / MARKER, document)

    def record(self) -> dict[str, Any]:
        """Reads the record of goldenctl's files, or the marker's account if a cache has dropped hidden files."""
        return ours(read_document(self.path / RECORD)) or ours(read_document(self.path / MARKER))

    def claim(self, origin: Origin, key: str, files: Collection[str], checksums: dict[str, str] | None = None) -> None:
        record: dict[str, Any] = {"format": FORMAT, "origin": origin, "key": key, "files": sorted(files)}
        record["checksums"] = dict(sorted((checksums or {}).items()))
        if origin == "script":
            record["links"] = [name for name in sorted(files) if (self.path / name).is_symlink()]
        publish(self.path / RECORD, {"goldenctl": record})

    def is_claimed(self) -> bool:
        return os.path.lexists(self.path / RECORD)

    def owned(self) -> list[str]:
        """Gives the names here that goldenctl wrote under, in the order in which to remove them."""
        marker, record = read_document(self.path / MARKER), self.record()
        read_document(self.path / CONFIG)  # Refuses a newer format.
        names = [*self._listed(record), *self._listed(ours(marker))]
        if marker and not ours(marker) and "timestamp" in marker:
            names = []  # Another tool has completed this case since, perhaps over our files.
        elif ours(marker) or self.is_claimed():
            names.insert(0, MARKER)
        links = record["links"] if isinstance(record.get("links"), list) else []
        parts = [] if marker else [part_of(name) for name in names]
        every = dict.fromkeys([*names, *parts, draft_of(MARKER), draft_of(RECORD), RECORD])
        return [name for name in every if is_plain_file(self.path, name, or_link=name in links)]

    def altered(self, owned: Collection[str]) -> list[str]:
        """Gives those of the owned names whose bytes are not known to be the ones that goldenctl wrote."""
        if not owned:
            return []
        marker, record = self.marker(), self.record()
        checksums = record["checksums"] if isinstance(record.get("checksums"), dict) else {}
        listed = self._listed(record)

        def is_ours(name: str) -> bool:
            path = self.path / name
            if path.is_symlink() or not path.stat().st_size:  # Neither holds any bytes.
                return True
            if name in (MARKER, RECORD):
                return bool(ours(read_document(path)))
            if marker and name in marker.files:
                return restamp(path, marker.files[name], marker.written_ns) is not None
            return name not in listed or (name in checksums and checksums[name] == file_checksum(path))

        return [name for name in owned if not is_ours(name)]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            if name == RECORD:  # Nothing else knows the subfolders that a kill, or a move aside, has left empty.
                self._remove_empty_subfolders(self._listed(self.record()))
            if is_plain_file(self.path, name, or_link=True):
                (self.path / name).unlink()
                self._remove_empty_subfolders([name])

    def _remove_empty_subfolders(self, files: Iterable[str]) -> None:
        for file in files:
            if "/" in file and not _is_behind_link(self.path, file):
                for folder in reversed(folders_of(file)):
                    with suppress(OSError):
                        (self.path / folder).rmdir()

    def _listed(self, account: dict[str, Any]) -> list[str]:
        """Gives the files that a record or a marker names."""
        files = account["files"] if isinstance(account.get("files"), list | dict) else []
        return [relative_path(f"{self.path}: the recorded file", name) for name in files]

    def contents(self) -> Iterator[str]:
        """Yields every file and link below the folder."""
        for folder, folders, files in os.walk(self.path):
            for name in sorted([*folders, *files]):
                if is_plain_file(Path(folder), name, or_link=True):
                    yield os.path.relpath(Path(folder, name), self.path)

    def staleness(self, key: str) -> tuple[str | None, Marker | None]:
        """Says why the case must be made again, if it must. Also gives its marker."""
        marker = self.marker()
        if marker is None:
            return INCOMPLETE, None
        if marker.key != key:
            return "its definition changed", marker
        changed = first_change(self.path, marker.files, marker)
        return changed and f"{changed} was changed or removed", marker
