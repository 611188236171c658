"""Runs a user's program on one case, in folders of our own."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.checking.many_cases import Selection, check_paths
from goldenctl.cases.checking.options import Options
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.base_job import Made
from goldenctl.cases.generate.catalog_job import CatalogJob
from goldenctl.errors import GoldenctlError
from goldenctl.hunting.outcome import Outcome, outcome_of, why_skipped
from goldenctl.support.parallel import Crew
from goldenctl.tensors.buffers import file_checksum

_MOST_OUTPUT = 4000  # bytes, from its end


def _ending(status: int) -> str:
    if status > 0:
        return f"the command ended with exit status {status}"
    return f"the command was killed by signal {-status} ({signal.strsignal(-status)})"


def _wait(process: "subprocess.Popen[bytes]", limit: float) -> int | None:
    """Gives the exit status, or None after a hang. A timer ends it, since polling can double a short run's time."""
    deadline, timer = time.monotonic() + limit, threading.Timer(limit, process.kill)
    timer.start()
    try:
        status = process.wait()
    finally:
        timer.cancel()
    return None if status == -signal.SIGKILL and time.monotonic() >= deadline else status


class Command:
    """Runs trials of a kernel that is a program."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str], folder: Path, crew: Crew) -> None:
        self._words, self._environment, self._crew = list(words), environment, crew
        self._golden, self._out = folder / "golden", folder / "out"

    def _execute(self, name: str, limit: float) -> tuple[int | None, str]:
        """Runs the program, then kills all that it started. Gives its status (None for a hang) and its last output."""
        own = {"GOLDENCTL_GOLDEN": str(self._golden), "GOLDENCTL_OUT": str(self._out), "GOLDENCTL_CASE": name}
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    self._words,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**self._environment, **own, "GTEST_FILTER": name},
                    start_new_session=True,
                )
            except OSError as error:
                raise GoldenctlError(f"cannot run {self._words[0]}: {error.strerror}") from None
            try:
                status = _wait(process, limit)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(max(log.seek(0, os.SEEK_END) - _MOST_OUTPUT, 0))
            return status, log.read().decode(errors="replace").strip()

    def run(self, case: Case, limit: float, explain: bool) -> Outcome:
        for folder in (self._golden, self._out):
            shutil.rmtree(folder, ignore_errors=True)
        out = self._out / case.name
        out.mkdir(parents=True)
        self._golden.mkdir()
        job = CatalogJob(case, "hunt", is_shipped=False)
        job.build(Root(self._golden), self._crew, Made(case.name))
        if reason := why_skipped(case, job.has_probes, job.unjudgeable):
            return Outcome("skipped", reason)
        started = time.perf_counter()
        status, output = self._execute(case.name, limit)
        seconds = time.perf_counter() - started
        if status is None:
            return Outcome("hang", f"the command did not end within {limit:.3g} s", output=output)
        options = Options(explains=explain)
        (checked,) = check_paths(out, self._golden / case.name, Selection(), options, self._crew).cases
        if status and checked.status != "fail":
            return Outcome("crash", _ending(status), output=output, seconds=seconds)
        sums = "".join(file_checksum(Path(each.dump)) for each in checked.outputs if each.dump)
        return outcome_of(checked, xxhash.xxh3_64_intdigest(sums.encode()), seconds, output)
