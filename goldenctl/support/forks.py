"""Copies of this process, which do work that threads could not share because it holds the interpreter lock."""

import os
import pickle
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

Result = TypeVar("Result")
_LENGTH = 8  # bytes


def _send(link: socket.socket, message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    link.sendall(len(data).to_bytes(_LENGTH, "little"))
    link.sendall(data)


def _read(link: socket.socket, count: int) -> bytes:
    """Reads that many bytes. It mostly takes one call, and so gives up the interpreter lock only once."""
    data = b""
    while len(data) < count:
        if not (more := link.recv(count - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


def _receive(link: socket.socket) -> Any:
    return pickle.loads(_read(link, int.from_bytes(_read(link, _LENGTH), "little")))


def _serve(work: Callable[[Any], object], link: socket.socket, inherited: list[socket.socket]) -> NoReturn:
    """Answers requests. Any exception ends the process, as does the end of its parent."""
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        for each in inherited:
            each.close()
        while True:
            _send(link, work(_receive(link)))
    finally:
        os._exit(0)


def _start(work: Callable[[Any], object], children: dict[socket.socket, int]) -> None:
    """Adds one fork to `children`. Ctrl-C must wait, or the fork might unwind its parent's stack."""
    ours, theirs = socket.socketpair()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        if (child := os.fork()) == 0:
            _serve(work, theirs, [ours, *children])
        children[ours] = child
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def forked(work: Callable[[Any], Result], count: int) -> Iterator[Callable[[Any], Result | None]]:
    """Gives a form of `work` that runs in one of `count` forks, and that several threads may call at once.

    It gives None if that fork has ended. The caller then does the work itself, and so meets any error that it has.
    """
    children, idle = dict[socket.socket, int](), SimpleQueue[socket.socket]()

    def ask(request: Any) -> Result | None:
        link = idle.get()
        try:
            _send(link, request)
            return _receive(link)
        except (EOFError, OSError):
            return None
        except BaseException:
            link.close()  # Its next answer would be to this request.
            raise
        finally:
            idle.put(link)

    try:
        with suppress(OSError):  # The system may allow no more processes.
            for _ in range(count):
                _start(work, children)
        for link in children:
            idle.put(link)
        yield ask if children else lambda _: None
    finally:
        for link, child in children.items():
            link.close()
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGINT)
        for child in children.values():
            with suppress(ChildProcessError):  # The system reaps it, if whoever started us ignores SIGCHLD.
                os.waitpid(child, 0)
