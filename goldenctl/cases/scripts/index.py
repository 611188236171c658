"""Which names each script registers. It is kept in the golden folder, so scripts are imported once."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldenctl.cases.folder.cleaning import SCRIPT_INDEX
from goldenctl.cases.folder.documents import FORMAT, ours, publish, read_document
from goldenctl.cases.folder.reads import sealed, stamp_reads, unsealed
from goldenctl.cases.folder.root import BusyError, Root, digest_of
from goldenctl.cases.folder.stamps import Stamp, are_stamps, restamp
from goldenctl.cases.scripts.pool import Pool
from goldenctl.errors import GoldenctlError
from goldenctl.support import watching
from goldenctl.support.parallel import Crew

_KEPT = ("names", "reads", "libraries", "variables")


@dataclass
class Script:
    path: Path
    names: list[list[Any]] = field(default_factory=list)  # name, registering file, version, timeout, takes an index
    reads: dict[str, Stamp] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Registration:
    script: Script
    name: str
    version: int = 0
    timeout: float | None = None
    takes_index: bool = False


def stamp_script_reads(script: Path, folders: list[Path], reads: Iterable[str], started_ns: int) -> dict[str, Stamp]:
    stamps = stamp_reads(script.parent, {str(script), *reads}, started_ns)
    for read, found in stamps.items():
        if read.endswith(".py") and Path(os.path.normpath(script.parent / read)).parent in folders:
            found["is_module"] = True
    return stamps


def first_shadowed(script: Path, folders: list[Path], reads: dict[str, Stamp]) -> str | None:
    """A module that the script would now import from another folder, or could no longer import."""
    for read in (read for read, each in reads.items() if each.get("is_module")):
        places = (folder / os.path.basename(read) for folder in (script.parent, *folders))
        found = next((place for place in places if place.exists()), None)
        if found is None or os.path.relpath(found, script.parent) != read:
            return read
    return None


def _literal_names(path: Path) -> list[str]:
    """The names that a script spells out, even if it does not parse, so that they fail rather than vanish."""
    code = re.sub(r"(?m)^\s*#.*", "", path.read_text("utf-8", "replace")) if path.is_file() else ""
    calls = re.findall(r"reg_golden_func\(([^)]*)", code)
    return [name for call in calls for name in re.findall(r"""(?<!f)["']([\w/]+\.[\w/]+)["']""", call)]


def _scripts_in(folders: list[Path]) -> list[Path]:
    for folder in folders:
        if not folder.is_dir():
            raise GoldenctlError(f"the script folder {folder} does not exist")
    found = (path for folder in folders for path in sorted(folder.glob("*.py")))
    return [path for path in found if path.stem != "__init__" and not path.name.startswith(".")]


def _is_current(script: Script, pool: Pool, written_ns: int) -> bool:
    folder = script.path.parent
    if not (script.reads and are_stamps(script.reads) and isinstance(script.variables, dict)):
        return False
    if watching.first_changed(script.variables, pool.environment, folder):
        return False
    if (reads := unsealed(script.reads, watching.secret_of(script.variables, pool.environment))) is None:
        return False
    is_same = all(restamp(folder / name, each, written_ns) for name, each in reads.items())
    return is_same and not first_shadowed(script.path, pool.folders, reads)


def load_scripts(folders: list[Path], root: Root, pool: Pool, crew: Crew) -> list[Script]:
    file = root.home / SCRIPT_INDEX
    own = ours(read_document(file))
    known = own["scripts"] if own.get("format") == FORMAT and isinstance(own.get("scripts"), dict) else {}
    known = {key: each for key, each in known.items() if not key.endswith(".py")}  # Earlier versions kept paths.
    written_ns = file.stat().st_mtime_ns if known else 0
    seen_libraries: set[str] = set()
    imported: list[Script] = []

    def load(path: Path) -> Script:
        try:
            old = Script(path, **known[digest_of(path)])
        except (KeyError, TypeError):
            old = Script(path)
        if _is_current(old, pool, written_ns):
            return old
        started = time.time_ns()
        reply = pool.run(path, 0, old.libraries if old.reads else sorted(seen_libraries))
        if "error" in reply:
            guessed = [[name, path.name, 0, None, "/" in name] for name in _literal_names(path)]
            return Script(path, [*old.names, *guessed], error=reply["error"], output=reply["output"])
        seen_libraries.update(reply["libraries"])
        reads = stamp_script_reads(path, folders, reply["reads"], started)
        variables = watching.digests(reply["variables"], pool.environment, path.parent)
        reads = sealed(reads, watching.secret_of(variables, pool.environment))
        script = Script(path, reply["names"], reads, reply["libraries"], variables)
        imported.append(script)
        return script

    scripts = crew.map(load, _scripts_in(folders))
    if imported:
        known.update({digest_of(script.path): {key: getattr(script, key) for key in _KEPT} for script in imported})
        with suppress(OSError, BusyError), root.locked(f".{SCRIPT_INDEX}", crew.checkpoint):  # It is only a cache.
            publish(file, {"goldenctl": {"format": FORMAT, "scripts": known}})
    return scripts


def registrations(scripts: list[Script]) -> dict[str, Registration]:
    """The last registration of a name wins, and a file that several scripts import registers only once."""
    found: dict[str, Registration] = {}
    done: set[Path] = set()
    by_path = {script.path: script for script in scripts}
    for script in scripts:
        origins = set()
        for name, origin, *settings in script.names:
            if (path := script.path.with_name(origin)) not in done:
                home = by_path.get(path, script)
                found[name] = Registration(script if home.error else home, name, *settings)
                origins.add(path)
        done |= origins
    return found
