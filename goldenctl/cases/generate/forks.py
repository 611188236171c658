"""Shares work among copies of this process. Small cases hold the interpreter lock, so threads cannot share them."""

import os
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def _serve(work: Callable[[Item], Result], items: Sequence[Item], answers: Connection) -> NoReturn:
    """Does a fork's share, and sends each result. Sending fails once the parent has gone, which ends the work."""
    try:
        for item in items:
            answers.send(work(item))
    finally:
        os._exit(0)


def _reap(child: int) -> None:
    with suppress(ChildProcessError):  # The system does it, if whoever started us ignores SIGCHLD.
        os.waitpid(child, 0)


def in_forks(work: Callable[[Item], Result], shares: Sequence[Sequence[Item]]) -> Generator[Result, None, None]:
    """Yields results as they come. A process that meets an exception just ends, so some results may be missing."""
    children: dict[Any, int] = {}
    try:
        for share in shares:
            reader, writer = Pipe(duplex=False)
            with writer:
                try:
                    child = os.fork()
                except OSError:  # The system allows no more processes.
                    break
                if child == 0:
                    for each in (reader, *children):
                        each.close()
                    _serve(work, share, writer)
                children[reader] = child
        while children:
            ready: Any
            for ready in wait(list(children)):
                try:
                    yield ready.recv()
                except (EOFError, OSError):
                    _reap(children.pop(ready))
    finally:
        for reader, child in children.items():
            reader.close()
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGINT)
        for child in children.values():
            _reap(child)
