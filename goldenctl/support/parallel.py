"""Threads shared by nested loops: over cases, and over the blocks of one large case."""

import gc
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEMORY_PER_JOB = 256 << 20  # bytes. A thread's tiles take up to half of this.
_CONTAINER = "/sys/fs/cgroup"  # Its files have other names in versions 1 and 2.
_OBJECTS_PER_COLLECTION = 50_000  # Few objects of ours are in cycles, so Python's 700 is far too eager.
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
HELPER = "goldenctl helper"  # the name of our own threads


class Stopped(BaseException):
    """Unwinds a thread after another one was interrupted."""


def _container_numbers(file: str) -> list[int]:
    """Reads a limit of the process's container. Gives nothing if it has no such limit."""
    with suppress(OSError, ValueError):  # It may say "max".
        return [*map(int, Path(_CONTAINER, file).read_text().split())]
    return []


@cache
def _most_jobs() -> int:
    """Gives the number of jobs that the memory allows, and a container's share of the processors."""
    memories = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    memories += _container_numbers("memory.max") + _container_numbers("memory/memory.limit_in_bytes")
    jobs = min(memories) // _MEMORY_PER_JOB
    share = (
        _container_numbers("cpu.max")
        + _container_numbers("cpu/cpu.cfs_quota_us")
        + _container_numbers("cpu/cpu.cfs_period_us")
    )
    return min(jobs, math.ceil(share[0] / share[1])) if len(share) == 2 and share[0] > 0 else jobs


def default_jobs() -> int:
    """Gives one job for each core that the process may use, as far as memory allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(cores or 1, _most_jobs()), 1)


class Progress:
    """Counts the work that is done, in any unit, so that another thread can show it."""

    def __init__(self) -> None:
        self.total = 0
        self._finished = 0
        self._started: dict[str, int] = {}
        self._lock = threading.Lock()

    def advance(self, task: str, amount: int) -> None:
        with self._lock:
            self._started[task] = self._started.get(task, 0) + amount

    def finish(self, task: str, amount: int) -> None:
        """Ends a task. `amount` is its whole work, and replaces what it has reported so far."""
        with self._lock:
            self._started.pop(task, None)
            self._finished += amount

    @property
    def done(self) -> int:
        with self._lock:
            return self._finished + sum(self._started.values())


class Crew:
    """Runs loops on at most `jobs` threads. A loop runs on its caller's thread, and recruits idle ones.

    `owns_process` is for goldenctl's own command, where no other code has threads.
    """

    def __init__(self, jobs: int = 1, progress: Progress | None = None, owns_process: bool = False) -> None:
        self.jobs, self.progress, self._owns_process = jobs, progress or Progress(), owns_process
        self._idle = threading.Semaphore(jobs - 1)
        self._stopped = threading.Event()

    def may_fork(self) -> bool:
        """Says whether a fork is safe. Another thread of ours might hold a lock that it needs."""
        if not self._owns_process or sys.platform != "linux":
            return False
        return all(thread.name != HELPER for thread in threading.enumerate())

    def stop(self) -> None:
        """Makes every thread raise `Stopped` at its next checkpoint."""
        self._stopped.set()

    def checkpoint(self, wait: float = 0) -> None:
        if self._stopped.wait(wait) if wait else self._stopped.is_set():
            raise Stopped

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Gives the results of `work` on each item, in order. It raises the first error that any thread meets."""
        results: dict[int, Result] = {}
        errors: list[BaseException] = []
        helpers: list[threading.Thread] = []
        turns = iter(range(len(items)))

        def drain() -> None:
            for turn in turns:
                self.checkpoint()
                if errors:
                    return
                if turn + 1 < len(items) and self._idle.acquire(blocking=False):
                    helper = threading.Thread(target=assist, name=HELPER, daemon=True)
                    helper.start()
                    helpers.append(helper)
                results[turn] = work(items[turn])

        def assist() -> None:
            try:
                drain()
            except BaseException as error:
                errors.append(error)
            finally:
                self._idle.release()

        try:
            try:
                drain()
            except Exception as error:
                errors.append(error)
            if helpers:
                self._idle.release()  # While this thread only waits, another may work.
                for helper in helpers:
                    helper.join()
                self._idle.acquire()
        except BaseException:
            self._stopped.set()
            for helper in helpers:
                helper.join()  # They still use the caller's open files.
            raise
        if errors:
            raise errors[0]
        return [results[turn] for turn in range(len(items))]


@cache
def _blas() -> list[Any]:
    """Gives the controllers of the loaded BLAS libraries. Finding them takes milliseconds, so it is done once."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _keep_freed_memory() -> None:
    """Frees one large block. glibc then keeps smaller ones, and does not fault each temporary array in again."""
    bytes(30 << 20)


@contextmanager
def crew_of(jobs: int | None, progress: Progress | None = None, owns_process: bool = False) -> Iterator[Crew]:
    """Makes a crew, and holds BLAS to one thread so that the two do not compete for cores.

    It also spaces out garbage collections. A graph has many objects, and with PyTorch loaded a full one takes 0.1 s.
    """
    _keep_freed_memory()
    is_held = all(os.environ.get(name) == "1" for name in ONE_BLAS_THREAD)
    threads = [] if is_held else [(each, count) for each in _blas() if (count := each.get_num_threads()) != 1]
    objects, *rest = gc.get_threshold()
    is_eager = 0 < objects < _OBJECTS_PER_COLLECTION
    try:
        for library, _ in threads:
            library.set_num_threads(1)
        if is_eager:
            gc.set_threshold(_OBJECTS_PER_COLLECTION, *rest)
        yield Crew(default_jobs() if jobs is None else max(jobs, 1), progress, owns_process)
    finally:
        for library, count in threads:
            library.set_num_threads(count)
        if is_eager:
            gc.set_threshold(objects, *rest)
