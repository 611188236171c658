"""Finds the cases that a folder holds. Every tensor file below it belongs to exactly one of them.

A folder is a case if a marker or a config.json says so, if it is an index such as `Add/Op.Add/10`, or if it holds
tensor files and lies in no other case. A file belongs to the nearest case above it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from goldenctl.cases.checking.roles import is_tensor_file
from goldenctl.cases.folder.documents import read_document
from goldenctl.cases.folder.folder import CaseFolder, Marker
from goldenctl.cases.folder.root import Found, Root, walk
from goldenctl.errors import RefusedError
from goldenctl.support.file_names import CONFIG, MARKER, RECORD, is_index

TOP = "."  # the case of the files that lie in the folder itself
Inventory = dict[str, list[str]]  # each case's tensor files, by their paths from its folder


def _is_marked(root: Path, found: Found, has_tensors: bool) -> bool:
    """Says whether a folder is a marked case. A config.json may be about anything, but a damaged one hides no case."""
    if found.files & {MARKER, RECORD} or CONFIG not in found.files:
        return found.is_marked
    try:
        document = read_document(root / found.name / CONFIG)
    except RefusedError:
        return True
    return "golden_outputs" in document if document else has_tensors


def _marker(folder: Path) -> Marker | None:
    with suppress(RefusedError):  # Checking the case will say so.
        return CaseFolder(folder).marker()
    return None


def take_inventory(root: Path, apart: Path, is_ignored: Callable[[str], bool] = lambda _: False) -> Inventory:
    """Gives each case's tensor files. `apart` is a folder to leave out: OUT, if it lies in GOLDEN, or the reverse."""
    cases: Inventory = {}
    owners: dict[str, str | None] = {}  # by folder: the case that takes what lies below it
    listed: dict[str, set[str]] = {}  # by case: the folders in which its marker lists files
    marked: dict[str, Found] = {}

    def is_listed(owner: str, name: str) -> bool:
        if owner not in listed:
            marker = _marker(root / owner)
            files = marker.files if marker else ()
            listed[owner] = {str(Path(owner, part)) for file in files for part in Path(file).parents}
        return name in listed[owner]

    left_out = next(iter(Root(root).places_of([apart])), None)
    for found in walk(root, follow_links=True, skip=left_out):
        name, owner = found.name or TOP, owners.get(os.path.dirname(found.name) or TOP)
        files = sorted(file for file in found.files if is_tensor_file(file) and not is_ignored(file))
        if _is_marked(root, found, bool(files)):
            owner, marked[name] = name, found
        elif owner is None:
            owner = name if files else None
        elif is_index(name) and not is_listed(owner, name):
            owner = name
        # A few files at the top must not swallow the cases beside them.
        owners[name] = None if name == TOP and name not in marked else owner
        if owners[name] is None:  # A link that leads nowhere may stand for a case.
            others = (file for file in found.files.difference(files) if not (file.startswith(".") or is_ignored(file)))
            links = (os.path.normpath(f"{name}/{file}") for file in others)
            cases.update((link, []) for link in links if (root / link).is_symlink() and not (root / link).exists())
        if owner and (files or name in marked):
            inside = "" if owner == name else os.path.relpath(name, owner)
            cases.setdefault(owner, []).extend(os.path.join(inside, file) for file in files)
    return _with_indices(root, cases, marked)


def _with_indices(root: Path, cases: Inventory, marked: dict[str, Found]) -> Inventory:
    """Replaces the folder of a parameterised test by its indices, including those that have been lost."""
    parents = {os.path.dirname(name) or TOP for name in cases if is_index(name)}
    for name in [name for name in marked if name in parents or not cases[name]]:
        marker = _marker(root / name)
        indices = [os.path.normpath(f"{name}/{index}") for index in (marker.children if marker else ())]
        for index in indices:
            cases.setdefault(index, [])
        is_unfinished = RECORD in marked[name].files and not marker
        has_own = cases[name] or (marker and any(map(is_tensor_file, marker.files)))
        if (indices or name in parents) and not has_own and not is_unfinished:
            del cases[name]
    return cases
