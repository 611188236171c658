"""Finds the names that each script registers. They are kept in the golden folder, so scripts are imported once."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from goldenctl.cases.folder.cleaning import SCRIPT_INDEX
from goldenctl.cases.folder.documents import FORMAT, ours, publish, read_document
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.reads import changed_read, sealed, stamp_reads
from goldenctl.cases.folder.root import BusyError, Root, digest_of
from goldenctl.cases.folder.stamps import Stamp, are_stamps
from goldenctl.cases.scripts.pool import Pool
from goldenctl.support import watching
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require

_KEPT = ("names", "reads", "libraries", "variables")


@dataclass
class Script:
    """Holds what importing a script has shown: the names that it registers, and what it reads."""

    path: Path
    names: list[list[Any]] = field(default_factory=list)  # name, registering file, version, timeout, takes an index
    reads: dict[str, Stamp] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Registration:
    """Holds one registered name, with its script and its settings."""

    script: Script
    name: str
    version: int = 0
    timeout: float | None = None
    takes_index: bool = False


def sealed_script_reads(
    script: Path, reply: dict[str, Any], pool: Pool, started_ns: int
) -> tuple[dict[str, Stamp], dict[str, str]]:
    """Gives the sealed stamps of the files that a script has just read, and the digests of its variables."""
    stamps = stamp_reads(script.parent, {str(script), *reply["reads"]}, started_ns)
    for read, found in stamps.items():
        if read.endswith(".py") and Path(os.path.normpath(script.parent / read)).parent in pool.folders:
            found["is_module"] = True
    variables = watching.digests(reply["variables"], pool.environment, script.parent)
    return sealed(stamps, watching.secret_of(variables, pool.environment)), variables


def _first_shadowed(script: Path, folders: list[Path], reads: dict[str, Stamp]) -> str | None:
    """Finds a module that the script would now import from another folder, or could no longer import."""
    for read in (read for read, each in reads.items() if each.get("is_module")):
        places = (folder / os.path.basename(read) for folder in (script.parent, *folders))
        found = next((place for place in places if place.exists()), None)
        if found is None or os.path.relpath(found, script.parent) != read:
            return read
    return None


def _literal_names(path: Path) -> list[str]:
    """Finds the names that a script spells out, even if it does not parse, so that they fail rather than vanish."""
    code = re.sub(r"(?m)^\s*#.*", "", path.read_text("utf-8", "replace")) if path.is_file() else ""
    calls = re.findall(r"reg_golden_func\(([^)]*)", code)
    return [name for call in calls for name in re.findall(r"""(?<!f)["']([\w/]+\.[\w/]+)["']""", call)]


def _scripts_in(folders: list[Path]) -> list[Path]:
    for folder in folders:
        require(folder.is_dir(), f"the script folder {folder} does not exist")
    found = (path for folder in folders for path in sorted(folder.glob("*.py")))
    return [path for path in found if path.stem != "__init__" and not path.name.startswith(".")]


def changed_script_read(script: Path, marker: Marker, pool: Pool) -> str | None:
    """Says which of the files, modules and variables that a script read has changed, if any has."""
    secret = watching.secret_of(marker.variables, pool.environment)
    return changed_read(script.parent, marker, pool.environment, secret, partial(_first_shadowed, script, pool.folders))


def _is_current(script: Script, pool: Pool, written_ns: int) -> bool:
    if not (script.reads and are_stamps(script.reads) and isinstance(script.variables, dict)):
        return False
    marker = Marker("", {}, "script", reads=dict(script.reads), variables=script.variables, written_ns=written_ns)
    return not changed_script_read(script.path, marker, pool)


def load_scripts(root: Root, pool: Pool, crew: Crew) -> list[Script]:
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
        reads, variables = sealed_script_reads(path, reply, pool, started)
        script = Script(path, reply["names"], reads, reply["libraries"], variables)
        imported.append(script)
        return script

    scripts = crew.map(load, _scripts_in(pool.folders))
    if imported:
        known.update({digest_of(script.path): {key: getattr(script, key) for key in _KEPT} for script in imported})
        with suppress(OSError, BusyError), root.locked(f".{SCRIPT_INDEX}", crew.checkpoint):  # It is only a cache.
            publish(file, {"goldenctl": {"format": FORMAT, "scripts": known}})
    return scripts


def registrations(scripts: list[Script]) -> dict[str, Registration]:
    """Gives each name's last registration. A file that several scripts import registers only once."""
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
