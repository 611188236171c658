"""Removes what goldenctl wrote, and nothing else."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from goldenctl.cases.folder.documents import draft_of
from goldenctl.cases.folder.folder import remove_empty_folders
from goldenctl.cases.folder.root import Root, walk
from goldenctl.errors import GoldenctlError, explain
from goldenctl.support.file_names import MARKER, RECORD, relative_path

SCRIPT_INDEX = "scripts.json"


@dataclass(frozen=True)
class Cleaned:
    """Says what `clean` removed of one case."""

    name: str
    files: int = 0
    nbytes: int = 0
    kept: int = 0  # other people's files in the case's folder
    error: str | None = None
    warnings: tuple[str, ...] = ()  # on the files that were moved aside


def _case_of(journal: Path) -> str | None:
    """Reads the name of the case that a journal stands for, which is on its first line."""
    with suppress(FileNotFoundError, ValueError):  # A kill can tear the line.
        return relative_path(f"{journal}: the entry", json.loads(journal.read_bytes().partition(b"\n")[0]))
    return None


def _left_by_kill(root: Root, name: str, recorded: list[str]) -> list[str]:
    """Finds the entries of a killed script's folder that no record accounts for.

    They may be the script's or anyone's, so they cannot be deleted. Nor can they stay, since half a case would
    pass for another tool's golden once the journal is gone.
    """
    path = root.folder(name).path
    if root.obstacle(name) or not (root.journal(name).exists() and path.is_dir()):
        return []
    cases = [found.name for found in walk(root.path, name=name) if RECORD in found.files and found.name != name]
    known = {each.partition("/")[0] for each in (*recorded, *(case.removeprefix(f"{name}/") for case in cases))}
    return sorted(set(os.listdir(path)) - known)


def owned_files(root: Root, name: str) -> list[str]:
    return [] if root.obstacle(name) else root.folder(name).owned()


def _to_keep(root: Root, name: str, owned: list[str]) -> list[str]:
    """Gives the owned files that must not be deleted: those that hold other bytes now, and those that a case reads."""
    altered = set(root.folder(name).altered(owned))
    return [file for file in owned if file in altered or root.spares(f"{name}/{file}")]


def erase(root: Root, name: str) -> list[str]:
    """Removes a case's files, under the caller's lock. Returns a line on each file that was moved aside instead."""
    owned = owned_files(root, name)
    kept = [*_to_keep(root, name, owned), *_left_by_kill(root, name, owned)]
    moved = [root.move_aside(f"{name}/{file}") for file in kept]
    root.folder(name).remove(owned)
    root.journal(name).unlink(missing_ok=True)
    return moved


def files_that_cases_read(root: Root, names: Iterable[str]) -> frozenset[str]:
    found: set[str] = set()
    for name in names:
        with suppress(OSError, GoldenctlError):  # Cleaning that case will say so.
            marker = root.folder(name).marker()
            found.update(marker.sources if marker else ())
    return frozenset(found)


def owned_cases(root: Root) -> list[str]:
    marks = {RECORD, draft_of(RECORD), MARKER}
    marked = (found.name for found in walk(root.path) if found.name and found.files & marks)
    unfinished = [name for path in root.home.glob("*.journal") if (name := _case_of(path))]
    return sorted({*marked, *unfinished})


def clean_cases(root: Root, names: Iterable[str], dry_run: bool) -> list[Cleaned]:
    """Removes the files of these cases. Cases that hold nothing of ours are left out of the result."""
    results = []
    for name in sorted(names, reverse=True):  # indices before their parent
        try:
            result = _measure(root, name)
            if not dry_run and (result.files or root.journal(name).exists()):
                with root.locked(name):
                    result = replace(result, warnings=tuple(erase(root, name)))
                    remove_empty_folders(root.path, Path(name))
        except (OSError, GoldenctlError) as error:
            result = Cleaned(name, error=explain(error))
        if result.files or result.error or result.warnings:
            results.append(result)
    return results[::-1]


def _measure(root: Root, name: str) -> Cleaned:
    folder, files, nbytes, kept = root.folder(name), owned_files(root, name), 0, 0
    with suppress(FileNotFoundError):  # Another process may be at work here; these are only figures.
        others = _to_keep(root, name, files)
        files = [file for file in files if file not in others]
        nbytes = sum((folder.path / file).lstat().st_size for file in files)
        for inner in {"", *map(os.path.dirname, (*files, *others))}:
            entries = (os.path.join(inner, entry) for entry in os.listdir(folder.path / inner))
            kept += sum(entry not in files and not (folder.path / entry).is_dir() for entry in entries)
    return Cleaned(name, len(files), nbytes, kept)
