"""Threads shared by nested loops: over cases, and over the blocks of one large case."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads mostly queue for the interpreter lock, and each still costs memory.
MOST_DEFAULT_JOBS = 8
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
HELPER = "goldenctl helper"  # the name of our own threads


class Stopped(BaseException):
    """Unwinds a thread after another one was interrupted."""


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_JOBS)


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
    """Runs loops on at most `jobs` threads. A loop runs on its caller's thread, and recruits idle ones."""

    def __init__(self, jobs: int = 1, progress: Progress | None = None) -> None:
        self.jobs, self.progress = jobs, progress or Progress()
        self._idle = threading.Semaphore(jobs - 1)
        self._stopped = threading.Event()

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
def _blas() -> Any:
    """Gives the controller of the loaded BLAS libraries. Finding them takes milliseconds, so it is done once."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _keep_freed_memory() -> None:
    """Frees one large block. glibc then keeps smaller ones, and does not fault each temporary array in again."""
    bytes(30 << 20)


@contextmanager
def crew_of(jobs: int | None, progress: Progress | None = None) -> Iterator[Crew]:
    """Makes a crew, and holds BLAS to one thread so that the two do not compete for cores."""
    _keep_freed_memory()
    with ExitStack() as stack:
        if not ONE_BLAS_THREAD.items() <= os.environ.items():
            stack.enter_context(_blas().limit(limits=1, user_api="blas"))
        yield Crew(default_jobs() if jobs is None else max(jobs, 1), progress)
