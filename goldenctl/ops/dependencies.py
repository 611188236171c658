"""What one load of a plugin has read: when it was imported, and later, when its functions ran."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import xxhash

from goldenctl import watching
from goldenctl.tensors.buffers import path_checksum

_LISTENER: ContextVar[watching.Listener | None] = ContextVar("listener", default=None)


@cache
def _start_watching() -> None:
    watching.install(_LISTENER.get)


class Dependencies:
    """They count for all the plugin's cases, since a function may read a file once and keep what it read."""

    def __init__(self, plugin: Path) -> None:
        self.plugin, self.started_ns = plugin.absolute(), time.time_ns()
        self.fingerprint = ""
        self._noted: dict[watching.Event, dict[str, None]] = {"read": {}, "written": {}, "variable": {}}

    def note(self, event: watching.Event, name: str) -> None:
        self._noted[event][name] = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        _start_watching()
        token = _LISTENER.set(self.note)
        try:
            yield
        finally:
            _LISTENER.reset(token)

    def files(self) -> list[str]:
        return [file for file in list(self._noted["read"]) if file not in self._noted["written"]]

    def variables(self) -> dict[str, str]:
        return watching.digests(list(self._noted["variable"]), os.environ, self.plugin.parent)

    def end_import(self) -> None:
        """Every run imports the plugin again, so what that read needs no record but this digest."""
        self._noted["variable"].pop(watching.WORKING_FOLDER, None)
        contents = [path_checksum(Path(file)) for file in self.files()]
        self.fingerprint = xxhash.xxh3_128_hexdigest(ascii((contents, self.variables())).encode())
        self._noted["read"].clear()
        self._noted["variable"].clear()
