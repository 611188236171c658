"""Serves as a worker process. It answers each request in a fork of itself, so no script sees what another did.

Requests arrive on standard input and replies leave on standard output, one JSON object a line. When
standard input closes, goldenctl is gone, and the worker ends with everything that it started.
"""

import gc
import importlib
import json
import os
import select
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import IO, Any, NoReturn

from goldenctl.cases.scripts import runner
from goldenctl.errors import explain
from goldenctl.frontends.scripts.running import flush_open_files

_SIGNALS = {each.value: each.name for each in signal.Signals}
_OUTPUT_KEPT = 20_000  # bytes, from the end


def _child(request: dict[str, Any], printed: IO[bytes], answer: IO[bytes]) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        try:
            reply = runner.run(request)
        except SystemExit as stop:
            reply = {"error": f"the script called exit({stop.code!r})"}
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename in (__file__, runner.__file__):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            reply = {"error": explain(error)}
        flush_open_files()
        answer.write(json.dumps(reply).encode())
        answer.flush()
    finally:
        os._exit(0)


def _wait(child: int, ended: int) -> int:
    """Waits for the child's exit status. `ended` closes with it, unless something that it started still holds that."""
    while True:
        ready = select.select([0, ended], [], [], 0.1)[0]
        if 0 in ready:
            os.killpg(0, signal.SIGKILL)
        finished, status = os.waitpid(child, os.WNOHANG)
        if finished:
            return os.waitstatus_to_exitcode(status)


def _answer(request: dict[str, Any], replies: IO[str]) -> dict[str, Any]:
    for library in request["libraries"]:
        with suppress(Exception):  # The script will meet the same error, and report it.
            importlib.import_module(library)
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as answer:
        ended, held = os.pipe()
        gc.freeze()  # The child then sees only its own objects.
        if (child := os.fork()) == 0:
            replies.close()
            _child(request, printed, answer)
        os.close(held)
        status = _wait(child, ended)
        os.close(ended)
        answer.seek(0)
        cause = f"crashed with {_SIGNALS.get(-status, -status)}" if status < 0 else f"exited with status {status}"
        reply: dict[str, Any] = json.loads(answer.read() or "{}") or {"error": f"the script {cause}"}
        printed.seek(max(printed.seek(0, os.SEEK_END) - _OUTPUT_KEPT, 0))
        return {**reply, "output": printed.read().decode(errors="replace")}


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Nothing that a library prints may pass for a reply.
    warm: list[str] = []  # what the last case had to import, and the next should find loaded
    for line in sys.stdin:
        request = json.loads(line)
        request["libraries"] += warm if "torch" in request["libraries"] else []
        reply = _answer(request, replies)
        warm = reply.pop("warm", warm)
        print(json.dumps(reply), file=replies, flush=True)
