"""Makes many cases: it skips the fresh ones, shares the cores, and takes turns with other processes."""

import errno
import os
import shutil
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter

from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import HOME, BusyError, Root
from goldenctl.cases.generate.base_job import Job, Listed, Made, State
from goldenctl.errors import GoldenctlError, RefusedError, explain
from goldenctl.support.file_names import family_of
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_FIXED_WORK = 1 << 18  # What any case costs, in bytes' worth.
_MOST_FORKED_BYTES = 1 << 25  # A larger case spends its time in long calls, which threads can share.
_WORTH_A_FORK = 16 * _FIXED_WORK
_FEWEST_FORKED = 32  # cases. Of fewer, one may take most of the time, and should then have every core.


def state_of(job: Job, root: Root) -> tuple[State, str | None, Marker | None]:
    if not os.path.lexists(os.path.join(root.path, job.name)) or root.obstacle(job.name):
        return "missing", None, None
    reason, marker = job.staleness(root)
    if reason and not (marker or root.folder(job.name).is_claimed() or root.is_being_written(job.name)):
        return "missing", None, None
    return "stale" if reason else "fresh", reason, marker


def listed(job: Job, root: Root) -> Listed:
    state, reason, marker = state_of(job, root)
    nbytes = marker.nbytes if marker and state == "fresh" else job.nbytes
    inputs = [each.spec for each in job.case.inputs.values()] if job.case else []
    outputs = list(job.case.outputs.values()) if job.case else []
    return Listed(job.name, job.op, state, reason, job.source, nbytes, inputs, outputs)


def _make_room(root: Root, needed: int) -> None:
    nearest = next(path for path in (root.path, *root.path.absolute().parents) if os.path.lexists(path))
    require(nearest.is_dir(), f"cannot write to {root.path}: {nearest} is a file, not a folder")
    require(os.access(nearest, os.W_OK), f"cannot write to {root.path}: {nearest} is read-only")
    free = shutil.disk_usage(nearest).free
    sizes = f"{needed / 1e6:,.1f} MB needed, {free / 1e6:,.1f} MB free"
    require(needed <= free, f"not enough disk space in {root.path}: {sizes}")
    root.path.mkdir(parents=True, exist_ok=True)
    root.private(HOME)


def _writers_first(readers: dict[str, Job], root: Root) -> list[str]:
    read = {name: {os.path.dirname(file) for file in job.sources_in(root)} - {name} for name, job in readers.items()}
    try:
        return [name for name in TopologicalSorter(read).static_order() if name in readers]
    except CycleError as error:
        raise GoldenctlError(f"these cases read each other's files: {', '.join(error.args[1][1:])}") from None


def _work_of(jobs: Sequence[Job]) -> int:
    return sum(job.nbytes + _FIXED_WORK for job in jobs)


def _by_lock(jobs: Sequence[Job]) -> list[list[Job]]:
    """Groups the cases that share a lock, and so must take turns. The longest batch comes first."""
    batches: dict[str, list[Job]] = {}
    for job in jobs:
        batches.setdefault(family_of(job.name), []).append(job)
    return sorted(batches.values(), key=_work_of, reverse=True)


class Scheduler:
    """Runs jobs on threads and forks."""

    def __init__(self, root: Root, crew: Crew, force: bool, debug: bool) -> None:
        self._root, self._crew, self._force, self._debug = root, crew, force, debug
        self._results: dict[str, Made] = {}

    def make(self, jobs: Sequence[Job], on_start: Callable[[], None]) -> list[Made]:
        """Makes the jobs, each after those whose files it reads. `on_start` is called once the run is known to fit."""
        readers = {job.name: job for job in jobs if job.sources_in(self._root)}
        self._make([job for job in jobs if job.name not in readers], on_start)
        for name in _writers_first(readers, self._root):
            self._make([readers[name]], lambda: None)
        return [self._results[job.name] for job in jobs]

    def _make(self, jobs: Sequence[Job], on_start: Callable[[], None]) -> None:
        due, needed = [], 0
        for job in jobs:
            with self._reporting(Made(job.name, "fresh")) as made:
                state, _, marker = state_of(job, self._root)
                made.nbytes = marker.nbytes if marker else 0
                if self._force or state != "fresh":
                    due.append(job)
                    needed += job.nbytes - made.nbytes
                elif marker and marker.has_moved:
                    self._renew(job)
        try:
            if due:
                _make_room(self._root, needed)
            on_start()
            self._build_all(due)
        finally:
            self._root.tidy()

    def _renew(self, job: Job) -> None:
        """Stores a copied folder's new stamps, which saves hashing it again. A read-only one stays as it is."""
        with suppress(OSError, BusyError, RefusedError), self._root.locked(job.name, None):
            state, _, marker = state_of(job, self._root)
            if state == "fresh" and marker:
                self._root.folder(job.name).publish(marker)

    def _build_all(self, due: list[Job]) -> None:
        self._crew.progress.total += _work_of(due)
        due = self._left_by_forks(due)
        # Small cases hold the interpreter lock most of the time, so they take turns on one thread.
        batches = _by_lock([job for job in due if not job.is_quick])
        if quick := [job for job in due if job.is_quick]:
            batches.append(quick)
        busy = self._crew.map(lambda batch: [job for job in batch if not self._build(job, wait=False)], batches)
        self._crew.map(lambda job: self._build(job, wait=True), [job for batch in busy for job in batch])

    def _left_by_forks(self, due: list[Job]) -> list[Job]:
        """Shares many small cases of built-in operators among processes. Returns the cases still to be made."""
        small = [job for job in due if job.nbytes < _MOST_FORKED_BYTES and job.runs_only_our_code]
        batches = _by_lock(small)
        count = min(self._crew.jobs, len(batches), _work_of(small) // _WORTH_A_FORK)
        if count < 2 or len(small) < _FEWEST_FORKED or not self._crew.may_fork():
            return due
        from goldenctl.cases.generate import case_tensors  # noqa: F401  Each fork would load it again.
        from goldenctl.support.forks import forked

        left, alone = {job.name: job for job in due}, Scheduler(self._root, Crew(), self._force, self._debug)

        def build(batch: list[Job]) -> None:
            for job in batch:
                self._crew.checkpoint()
                if made := in_a_fork(job.name):
                    self._results[made.name] = made
                    self._crew.progress.finish(made.name, _work_of([left.pop(made.name)]))

        with forked(lambda name: alone._build(left[name], wait=False), count) as in_a_fork:
            self._crew.map(build, batches)
        return list(left.values())

    def _build(self, job: Job, wait: bool) -> Made | None:
        """Makes one case under its lock, unless it is fresh by then. Gives None if another process holds the lock."""
        self._crew.checkpoint()
        with self._reporting(Made(job.name)) as made:
            try:
                with self._root.locked(job.name, self._crew.checkpoint if wait else None):
                    state, _, marker = ("stale", None, None) if self._force else state_of(job, self._root)
                    if marker and state == "fresh":
                        made.status, made.nbytes = "fresh", marker.nbytes
                    else:
                        started = time.perf_counter()
                        job.build(self._root, self._crew, made)
                        made.seconds = time.perf_counter() - started
            except BusyError:
                return None
        self._crew.progress.finish(job.name, _work_of([job]))
        return made

    @contextmanager
    def _reporting(self, made: Made) -> Iterator[Made]:
        """Records an error in its block as the failure of one case. A fault of the disk ends the whole run."""
        self._results[made.name] = made
        try:
            yield made
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                raise GoldenctlError(f"cannot write to {self._root.path}: {error.strerror}") from error
            made.status = "refused" if isinstance(error, RefusedError | PermissionError) else "failed"
            made.error = explain(error)
            if self._debug:
                made.output = traceback.format_exc()
