"""Keeps the golden folder as a whole: where cases are, who may write them, and where others' files are put."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from goldenctl.cases.folder.folder import CaseFolder
from goldenctl.errors import RefusedError
from goldenctl.support.file_names import CONFIG, MARKER, RECORD, family_of, folders_of, numbered

HOME = ".goldenctl"  # locks, journals and the index of scripts
ASIDE = ".moved-aside"
_POLL = 0.02


def digest_of(name: str | Path) -> str:
    """Gives a stand-in for a name that must be recognised but not spelled out."""
    return xxhash.xxh3_128_hexdigest(os.fsencode(name))


class BusyError(Exception):
    """Says that another process is writing the case."""


@dataclass(frozen=True)
class Found:
    """Lists the files of a folder that may be a case."""

    name: str
    files: frozenset[str]

    @property
    def is_marked(self) -> bool:
        return not self.files.isdisjoint((RECORD, MARKER, CONFIG))


def walk(root: Path, follow_links: bool = False, name: str = "", skip: str | None = None) -> Iterator[Found]:
    """Yields `root` itself, under an empty name, and then every folder below it that is not hidden, parents first."""
    pending = [name]
    while pending:
        name = pending.pop()
        try:
            with os.scandir(os.path.join(root, name)) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        folders = {entry.name: entry for entry in entries if entry.is_dir(follow_symlinks=follow_links)}
        yield Found(name, frozenset(entry.name for entry in entries if entry.name not in folders))
        for entry in reversed(folders.values()):
            below = os.path.join(name, entry.name)
            is_loop = entry.is_symlink() and _leads_back(root, name, entry.path)
            if not (entry.name.startswith(".") or below == skip or is_loop):
                pending.append(below)


def _leads_back(root: Path, name: str, link: str) -> bool:
    """Says whether a link leads to a folder that the walk has come through, or to one above it."""
    target = Path(link).resolve()
    return any((root / each).resolve().is_relative_to(target) for each in (Path(name), *Path(name).parents))


@dataclass(frozen=True)
class Root:
    """Is the golden folder, with its cases, locks and journals."""

    path: Path
    spared: frozenset[str] = frozenset()  # the places, or their digests, of files that cases read

    def places_of(self, files: Iterable[str | Path]) -> list[str]:
        """Gives the paths from the root of those files that lie below it."""
        found = [Path(file).resolve() for file in files]
        top = self.path.resolve() if found else self.path
        return [str(real.relative_to(top)) for real in found if top in real.parents]

    def digests_of(self, files: Iterable[str]) -> list[str]:
        """Gives digests of the places of files that code read, since a place may hold a variable's value."""
        return [digest_of(place) for place in self.places_of(files)]

    def spares(self, place: str) -> bool:
        """Says whether some case reads this file, which is then never deleted."""
        return place in self.spared or digest_of(place) in self.spared

    def folder(self, name: str) -> CaseFolder:
        return CaseFolder(self.path / name)

    def obstacle(self, name: str) -> str | None:
        """Finds a link or a file that stands where a folder on the way to the case should be."""
        for part in (*folders_of(name), name):
            path = self.path / part
            try:
                if not stat.S_ISDIR(path.lstat().st_mode):
                    return part
            except (FileNotFoundError, NotADirectoryError):
                return None
        return None

    def private(self, name: str) -> Path:
        if self.obstacle(name):
            raise RefusedError(f"{self.path / name} must be a folder of goldenctl's own, not a link or a file")
        return self.path / name

    @property
    def home(self) -> Path:
        return self.private(HOME)

    def _file_for(self, name: str, suffix: str) -> Path:
        return self.home / (digest_of(name) + suffix)

    def journal(self, name: str) -> Path:
        """Gives the file that marks a case as unfinished while its script runs, when its own folder must be empty."""
        return self._file_for(name, ".journal")

    def is_being_written(self, name: str) -> bool:
        has_journals = _is_real_folder(self.path / HOME)
        return has_journals and any(self.journal(each).exists() for each in {name, family_of(name)})

    def make_folder(self, name: str) -> list[str]:
        """Makes a case's folder. Returns a line on each file that was moved out of the way."""
        moved = [self.move_aside(obstacle)] if (obstacle := self.obstacle(name)) else []
        for _ in range(100):
            with suppress(FileNotFoundError):  # A `clean` beside us may remove a parent that is still empty.
                self.folder(name).path.mkdir(parents=True, exist_ok=True)
                break
        return moved

    def make_room(self, name: str, files: Collection[str]) -> list[str]:
        """Moves aside whatever stands in the way of a case's files or their subfolders. Returns a line on each."""
        subfolders = sorted({folder for file in files for folder in folders_of(file)})
        moved = [self.move_aside(found) for each in subfolders if (found := self.obstacle(f"{name}/{each}"))]
        taken = [file for file in sorted(files) if os.path.lexists(f"{self.path}/{name}/{file}")]
        return moved + [self.move_aside(f"{name}/{file}") for file in taken]

    def move_aside(self, name: str) -> str:
        """Keeps somebody else's file, under a name that nothing has yet. Returns a line that says so."""
        target = self.private(ASIDE)
        *parents, last = name.split("/")
        for part in parents:
            target.mkdir(exist_ok=True)
            usable = (path for path in numbered(target / part) if not os.path.lexists(path) or _is_real_folder(path))
            target = next(usable)
        target.mkdir(exist_ok=True)
        target = next(path for path in numbered(target / last) if not os.path.lexists(path))
        os.rename(self.path / name, target)
        reason = "a case reads" if self.spares(name) else "goldenctl did not write"
        return f"moved {self.path / name}, which {reason}, to {target}"

    def locked(self, name: str, pause: Callable[[float], None] | None = time.sleep) -> AbstractContextManager[None]:
        """Takes the right to write a case. Without `pause`, it raises BusyError instead of waiting."""
        return self._holding(self._file_for(family_of(name), ".lock"), pause)

    @contextmanager
    def _holding(self, path: Path, pause: Callable[[float], None] | None) -> Iterator[None]:
        while True:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    path.parent.mkdir(parents=True)
                continue
            try:
                _acquire(descriptor, fcntl.LOCK_EX, pause)
                if _is_still_at(path, descriptor):  # Otherwise its last holder removed it, and we start again.
                    try:
                        yield
                    finally:
                        path.unlink(missing_ok=True)
                    return
            finally:
                os.close(descriptor)

    def wait_for_writer(self, name: str, pause: Callable[[float], None]) -> None:
        with suppress(OSError, RefusedError), self._file_for(family_of(name), ".lock").open("rb") as lock:
            _acquire(lock.fileno(), fcntl.LOCK_SH, pause)

    def tidy(self) -> None:
        """Removes the locks that killed runs left, and our own folder if it is then empty."""
        with suppress(OSError, RefusedError):
            for lock in self.home.glob("*.lock"):
                with suppress(BusyError), self._holding(lock, None):
                    pass
            self.home.rmdir()


def _is_still_at(path: Path, descriptor: int) -> bool:
    """Says whether a path still names an open file. The count of links cannot tell, since NFS renames such a file."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


def _acquire(descriptor: int, mode: int, pause: Callable[[float], None] | None) -> None:
    """Takes a lock by polling, since a thread that is blocked in flock cannot be interrupted."""
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if pause is None:
                raise BusyError from None
            pause(_POLL)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
