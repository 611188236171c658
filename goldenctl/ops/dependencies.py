"""What one load of a plugin has read: when it was imported, and later, when its functions ran."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import xxhash

from goldenctl import watching
from goldenctl.parallel import HELPER
from goldenctl.tensors.buffers import path_checksum

_LISTENER: ContextVar[watching.Listener | None] = ContextVar("listener", default=None)


_OF_THREADS: WeakKeyDictionary[object, watching.Listener] = WeakKeyDictionary()  # that plugins have started


def _listener() -> watching.Listener | None:
    return _LISTENER.get() or (_OF_THREADS.get(threading.current_thread()) if _OF_THREADS else None)


def _hand_on(event: str, args: tuple[Any, ...]) -> None:
    if event.startswith("_thread.start_") and (listener := _listener()):
        thread = getattr(args[0], "__self__", None)
        if isinstance(thread, threading.Thread) and not thread.name.startswith(HELPER):
            _OF_THREADS[thread] = listener


@cache
def _start_watching() -> None:
    watching.install(_listener)
    sys.addaudithook(_hand_on)


class Dependencies:
    """They count for all the plugin's cases, since a function may read a file once and keep what it read."""

    def __init__(self, plugin: Path) -> None:
        self.plugin, self.started_ns = plugin.absolute(), time.time_ns()
        self.fingerprint = ""
        self._environment: dict[str, str] = {}
        self._noted: dict[watching.Event, dict[str, None]] = {"read": {}, "written": {}, "variable": {}}

    def note(self, event: watching.Event, name: str) -> None:
        if event == "variable" and not self._noted[event]:
            self._environment = dict(os.environ)  # before the plugin can change it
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
        return watching.digests(list(self._noted["variable"]), self._environment, self.plugin.parent)

    def end_import(self) -> None:
        """Every run imports the plugin again, so what that read needs no record but this digest."""
        self._noted["variable"].pop(watching.WORKING_FOLDER, None)
        contents = [path_checksum(Path(file)) for file in self.files()]
        self.fingerprint = xxhash.xxh3_128_hexdigest(ascii((contents, self.variables())).encode())
        self._noted["read"].clear()
        self._noted["variable"].clear()
