"""Starts the worker processes of one run, and sends them requests."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldenctl.support.parallel import ONE_BLAS_THREAD, Crew

_START = "import sys; sys.path[0] = sys.argv.pop(); from goldenctl.cases.scripts.worker import serve; del sys.path[0]; serve()"
# Results must not depend on thread counts or on the order of sets, and users' folders get no caches.
_ENVIRONMENT = {**ONE_BLAS_THREAD, "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}


@dataclass
class _Worker:
    process: "subprocess.Popen[bytes]"
    libraries: set[str] = field(default_factory=set)

    def ask(self, request: dict[str, Any], crew: Crew) -> bytes:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        while not select.select([self.process.stdout], [], [], 0.05)[0]:
            crew.checkpoint()
        return self.process.stdout.readline()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), self.process:  # Closes its pipes and waits for it.
            pass


class Pool:
    """Runs scripts in workers, and keeps idle workers for later requests."""

    def __init__(self, folders: list[Path], crew: Crew) -> None:
        self.folders, self._crew = folders, crew
        self.environment = {**os.environ, **_ENVIRONMENT}
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _take(self, libraries: Collection[str]) -> _Worker:
        """Takes or starts a worker that has loaded nothing which the script would not load itself."""
        with self._lock:
            fitting = [worker for worker in self._idle if worker.libraries.issubset(libraries)]
            if fitting:
                worker = max(fitting, key=lambda each: len(each.libraries))
                self._idle.remove(worker)
                return worker
        command = [sys.executable, "-c", _START, str(Path(__file__).parents[3])]
        pipe, environment = subprocess.PIPE, self.environment
        return _Worker(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True))

    def run(
        self, script: Path, seed: int, libraries: Collection[str], case: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        worker = self._take(libraries)
        worker.libraries.update(libraries)
        request = {
            "script": str(script),
            "folders": [*map(str, self.folders)],
            "seed": seed,
            "libraries": [*libraries],
            "case": case,
        }
        line = b""
        try:
            line = worker.ask(request, self._crew)
        finally:
            if line:
                self._idle.append(worker)
            else:
                worker.kill()
        return json.loads(line) if line else {"error": "its worker process died", "output": ""}
