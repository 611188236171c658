"""Runs a user's program on one case, in folders of our own."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import xxhash

from goldenctl.cases.checking.many_cases import Selection, check_paths
from goldenctl.cases.checking.options import Options
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.base_job import Made
from goldenctl.cases.generate.catalog_job import CatalogJob
from goldenctl.errors import GoldenctlError
from goldenctl.hunting.case_variants import CaseVariant
from goldenctl.hunting.outcome import Outcome, outcome_of, why_skipped
from goldenctl.support.parallel import Crew
from goldenctl.tensors.buffers import file_checksum

_MOST_OUTPUT = 4000  # bytes, from its end
_LAST_WORDS = 1.0  # seconds to wait for output, since a process that left the session may keep the pipe open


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


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := pipe.read(1 << 16):
            tail[:] = (tail + chunk)[-_MOST_OUTPUT:]


class Command:
    """Runs trials of a kernel that is a program."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str], folder: Path, crew: Crew) -> None:
        self._words, self._environment, self._crew = list(words), environment, crew
        self._golden, self._out = folder / "golden", folder / "out"

    def _execute(self, name: str, limit: float) -> tuple[int | None, str]:
        """Runs the program, then kills all that it started. Gives its status (None for a hang) and its last output."""
        own = {"GOLDENCTL_GOLDEN": str(self._golden), "GOLDENCTL_OUT": str(self._out), "GOLDENCTL_CASE": name}
        try:
            process = subprocess.Popen(
                self._words,
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**self._environment, **own, "GTEST_FILTER": name},
                start_new_session=True,
            )
        except OSError as error:
            raise GoldenctlError(f"cannot run {self._words[0]}: {error.strerror}") from None
        tail = bytearray()
        reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail), daemon=True)
        try:
            reader.start()
            status = _wait(process, limit)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        reader.join(_LAST_WORDS)
        return status, tail.decode(errors="replace").strip()

    def run(self, variant: CaseVariant, limit: float, explain: bool) -> Outcome:
        case = variant.case
        for folder in (self._golden, self._out):
            shutil.rmtree(folder, ignore_errors=True)
        out = self._out / case.name
        out.mkdir(parents=True)
        self._golden.mkdir()
        job = CatalogJob(case, "hunt", is_shipped=False)
        job.build(Root(self._golden), self._crew, Made(case.name))
        if reason := why_skipped(case.regime, job.has_probes, job.unjudgeable):
            return Outcome("skipped", reason)
        started = time.perf_counter()
        status, output = self._execute(case.name, limit)
        seconds = time.perf_counter() - started
        if status is None:
            return Outcome("hang", f"the command did not end within {limit:.3g} s", output=output)
        options = Options(explains=explain)
        (checked,) = check_paths(out, self._golden / case.name, Selection(), options, self._crew).cases
        if status == -signal.SIGKILL and variant.is_large:
            return Outcome("declined", "the command was killed, as when memory runs out")
        if status and checked.status != "fail":
            return Outcome("crash", _ending(status), output=output, seconds=seconds)
        sums = "".join(file_checksum(Path(each.dump)) for each in checked.outputs if each.dump)
        return outcome_of(checked, xxhash.xxh3_64_intdigest(sums.encode()), seconds, output)
