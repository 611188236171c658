"""Notes what one load of a plugin reads: when it is imported, and later, when its functions run."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import xxhash

from goldenctl.support import watching
from goldenctl.support.parallel import HELPER
from goldenctl.tensors.buffers import path_checksum

_LISTENER: ContextVar[watching.Listener | None] = ContextVar("listener", default=None)


_RUNNING: list["Dependencies"] = []


def _note_for_running(event: watching.Event, name: str) -> None:
    """Notes an event from a thread of unknown origin, for each running plugin that is older than that thread."""
    thread = threading.current_thread()
    for each in list(_RUNNING):
        if thread not in each.older_threads and thread.name != HELPER:
            each.note(event, name)


@cache
def _start_watching() -> None:
    watching.install(lambda: _LISTENER.get() or (_note_for_running if _RUNNING else None))


class Dependencies:
    """The files and variables that a plugin read. They count for all its cases, since it may keep what it read."""

    def __init__(self, plugin: Path) -> None:
        self.plugin, self.started_ns = plugin.absolute(), time.time_ns()
        self.fingerprint, self.older_threads = "", set(threading.enumerate())
        self._environment: dict[str, str] = {}
        self._secret_of_import = ""
        self._noted: dict[watching.Event, dict[str, None]] = {"read": {}, "written": {}, "variable": {}}

    def note(self, event: watching.Event, name: str) -> None:
        if event == "variable" and not self._noted[event]:
            self._environment = dict(os.environ)  # before the plugin can change it
        self._noted[event][name] = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        _start_watching()
        token = _LISTENER.set(self.note)
        _RUNNING.append(self)
        try:
            yield
        finally:
            _RUNNING.remove(self)
            _LISTENER.reset(token)

    def files(self) -> list[str]:
        return [file for file in list(self._noted["read"]) if file not in self._noted["written"]]

    def variables(self) -> dict[str, str]:
        return watching.digests(list(self._noted["variable"]), self._environment, self.plugin.parent)

    def secret(self, variables: Iterable[str], environment: Mapping[str, str] | None = None) -> str:
        """Gives the secret that seals the paths that the plugin read. It covers what the import read too."""
        values = self._environment if environment is None else environment
        return self._secret_of_import + watching.secret_of(variables, values)

    def end_import(self) -> None:
        """Replaces the record of what the import read by a digest. That is enough, since every run imports again."""
        self._noted["variable"].pop(watching.WORKING_FOLDER, None)
        contents = [path_checksum(Path(file)) for file in self.files()]
        self.fingerprint = xxhash.xxh3_128_hexdigest(ascii((contents, self.variables())).encode())
        self._secret_of_import = self.secret(self.variables())
        self._noted["read"].clear()
        self._noted["variable"].clear()
