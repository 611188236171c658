"""Which names each script registers. It is kept in the golden folder, so scripts are imported once."""

import ast
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError
from goldenctl.parallel import Crew
from goldenctl.scripts.pool import Pool
from goldenctl.store.cleaning import SCRIPT_INDEX
from goldenctl.store.documents import FORMAT, ours, publish, read_document
from goldenctl.store.root import BusyError, Root
from goldenctl.store.stamps import Stamp, are_stamps, restamp, stamp


@dataclass
class Script:
    path: Path
    names: list[list[Any]] = field(default_factory=list)  # name, registering file, version, timeout, takes an index
    reads: dict[str, Stamp] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    error: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Registration:
    script: Script
    name: str
    version: int = 0
    timeout: float | None = None
    takes_index: bool = False


def stamp_reads(script: Path, reads: Iterable[str], started_ns: int) -> dict[str, Stamp]:
    """By their place from the script's folder, so that a checkout can move. A file that was edited while the
    script ran gets a stamp that nothing matches."""
    stamps = {}
    for read in {str(script), *reads}:
        with suppress(OSError):
            found = stamp(Path(read))
            is_later = found["seen"] and found["seen"][1] > started_ns and os.path.isfile(read)
            stamps[os.path.relpath(read, script.parent)] = {**found, "xxh3": "", "seen": []} if is_later else found
    return dict(sorted(stamps.items()))


def _literal_names(path: Path) -> list[str]:
    """The names that a script which cannot be imported spells out, so that they fail rather than vanish."""
    try:
        calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, OSError):
        return []
    return [
        node.value
        for call in calls
        if getattr(call.func, "attr", None) == "reg_golden_func"
        for given in [*call.args[:1], *(each.value for each in call.keywords if each.arg == "case_names")]
        for node in getattr(given, "elts", [given])
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]


def _scripts_in(folders: list[Path]) -> list[Path]:
    for folder in folders:
        if not folder.is_dir():
            raise GoldenctlError(f"the script folder {folder} does not exist")
    found = (path for folder in folders for path in sorted(folder.glob("*.py")))
    return [path for path in found if path.stem != "__init__" and not path.name.startswith(".")]


def load_scripts(folders: list[Path], root: Root, pool: Pool, crew: Crew) -> list[Script]:
    file = root.home / SCRIPT_INDEX
    own = ours(read_document(file))
    known = own["scripts"] if isinstance(own.get("scripts"), dict) else {}
    written_ns = file.stat().st_mtime_ns if known else 0
    seen_libraries: set[str] = set()
    imported: list[Script] = []

    def load(path: Path) -> Script:
        try:
            old = Script(path, **known[str(path)])
        except (KeyError, TypeError):
            old = Script(path)
        unchanged = (restamp(path.parent / name, each, written_ns) for name, each in old.reads.items())
        if old.reads and are_stamps(old.reads) and all(unchanged):
            return old
        started = time.time_ns()
        reply = pool.run(path, 0, old.libraries if old.reads else sorted(seen_libraries))
        if "error" in reply:
            guessed = [[name, path.name, 0, None, "/" in name] for name in _literal_names(path)]
            return Script(path, [*old.names, *guessed], error=reply["error"], output=reply["output"])
        seen_libraries.update(reply["libraries"])
        imported.append(Script(path, reply["names"], stamp_reads(path, reply["reads"], started), reply["libraries"]))
        return next(script for script in imported if script.path == path)

    scripts = crew.map(load, _scripts_in(folders))
    if imported:
        known.update({str(s.path): {"names": s.names, "reads": s.reads, "libraries": s.libraries} for s in imported})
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
