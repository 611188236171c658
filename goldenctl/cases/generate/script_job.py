"""Runs one case of a GoldenRegister script, in place."""

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from goldenctl.cases.folder.cleaning import erase
from goldenctl.cases.folder.documents import FORMAT, write_new
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import Root, walk
from goldenctl.cases.folder.stamps import Stamp, stamp
from goldenctl.cases.generate.base_job import Job, Made
from goldenctl.cases.scripts.index import Registration, changed_script_read, sealed_script_reads
from goldenctl.cases.scripts.pool import Pool
from goldenctl.errors import GoldenctlError
from goldenctl.inputs.streams import stream_key
from goldenctl.support.file_names import MARKER, family_of
from goldenctl.support.parallel import Crew


class ScriptJob(Job):
    """Makes a script's case. `name` is the registered name, which makes every index, or that name with one index."""

    op = "script"

    def __init__(self, name: str, registration: Registration, seed: int, pool: Pool) -> None:
        self.name, self._registration, self._seed, self._pool = name, registration, seed, pool
        self._script = registration.script
        self.source = str(self._script.path)
        self._key = f"{stream_key(FORMAT, name, seed, self._script.path.name, registration.version):032x}"

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        reason, marker = root.folder(self.name).staleness(self._key)
        if marker and marker.key != self._key and self.name != self._registration.name:
            return "it was made along with the other indices, or its definition changed", marker
        if reason or marker is None:
            return reason, marker
        timeout = self._registration.timeout
        if self._script.error:
            return "its script cannot be imported", marker
        if timeout is not None and time.time() - marker.timestamp >= timeout:
            return "its timeout has passed", marker
        if reason := changed_script_read(self._script.path, marker, self._pool):
            return reason, marker
        for index in marker.children:
            if reason := root.folder(f"{self.name}/{index}").staleness(self._key)[0]:
                return f"index {index}: {reason}", marker
        return None, marker

    def _empty_folder(self, root: Root) -> list[str]:
        """Empties the folder, since scripts skip work when they find files. Returns a line on each file moved aside."""
        moved, path = root.make_folder(self.name), root.folder(self.name).path
        moved += erase(root, self.name)
        write_new(root.journal(self.name), json.dumps(self.name) + "\n")
        for found in reversed(list(walk(root.path, name=self.name))[1:]):
            moved += erase(root, found.name)
            with suppress(OSError):
                (root.path / found.name).rmdir()
        return moved + [root.move_aside(f"{self.name}/{entry}") for entry in sorted(os.listdir(path))]

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        folder, script = root.folder(self.name), self._script
        if script.error:
            if not root.obstacle(self.name) and MARKER in folder.owned():
                folder.remove([MARKER])
            made.output = script.output
            raise GoldenctlError(f"{script.path} cannot be imported: {script.error}")
        made.warnings += self._empty_folder(root)
        index = None if self.name == self._registration.name else int(self.name.rpartition("/")[2])
        case = {
            "name": self.name,
            "registered": self._registration.name,
            "index": index,
            "seed": stream_key(self._seed, self.name),
            "output": str(folder.path.resolve()),
        }
        started = time.time_ns()
        try:
            reply = self._pool.run(script.path, stream_key(self._seed, script.path.name), script.libraries, case)
        finally:
            root.make_folder(self.name)  # The script may have removed it.
            groups = self._claim(root, index is None and self._registration.takes_index)
            root.journal(self.name).unlink()
        if "error" in reply:
            made.output = reply["output"]
            raise GoldenctlError(reply["error"])
        self._publish(root, groups, reply, started)
        made.nbytes += sum(each["size"] for stamps in groups.values() for each in stamps.values())

    def _publish(self, root: Root, groups: dict[str, dict[str, Stamp]], reply: dict[str, Any], started_ns: int) -> None:
        for name, stamps in reversed(groups.items()):  # the parent last
            marker = Marker(self._key, stamps, "script", self._registration.version)
            if name == self.name:
                marker.reads, marker.variables = sealed_script_reads(self._script.path, reply, self._pool, started_ns)
                marker.sources = root.digests_of(reply["reads"])
                marker.children = [child.rpartition("/")[2] for child in groups if child != name]
            root.folder(name).publish(marker)

    def _claim(self, root: Root, has_indices: bool) -> dict[str, dict[str, Stamp]]:
        """Records what the script wrote. The folder of each index is a case of its own."""
        groups: dict[str, dict[str, Stamp]] = defaultdict(dict, {self.name: {}})
        for file in root.folder(self.name).contents():
            top, _, rest = file.partition("/")
            is_index = has_indices and rest and family_of(f"{self.name}/{top}") == self.name
            name, file = (f"{self.name}/{top}", rest) if is_index else (self.name, file)
            if file == MARKER:
                root.folder(name).remove([MARKER])
            else:
                groups[name][file] = stamp(root.path / name / file)
        for name, stamps in groups.items():
            root.folder(name).claim("script", self._key, stamps, {file: each["xxh3"] for file, each in stamps.items()})
        return groups
