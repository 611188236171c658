"""Recording whatever instrumented code does within a block."""

import builtins
import gc
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from goldenctl.frontends.numpy.session import recording
from goldenctl.frontends.scripts.exports import Exports
from goldenctl.frontends.scripts.hooks import Hooks
from goldenctl.frontends.scripts.instrumentation import HOOKS, instrumenting_imports
from goldenctl.frontends.scripts.recorder import ScriptRecorder
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.support import watching
from goldenctl.support.parallel import Crew
from goldenctl.tensors.dtypes import FLOAT32


@dataclass
class ScriptRecording:
    recorder: ScriptRecorder = field(default_factory=ScriptRecorder)

    def __post_init__(self) -> None:
        self.exports = Exports(self.recorder)


@contextmanager
def recording_script() -> Iterator[ScriptRecording]:
    """Sets up the hooks that `instrumented` code calls. They stay afterwards, as for `atexit`, but record nothing."""
    found = ScriptRecording()
    listeners: list[watching.Listener | None] = [None, found.exports.notice]
    watching.watch_files(lambda: listeners[-1])
    with ExitStack() as stack:
        stack.callback(listeners.pop)
        stack.enter_context(recording(Arithmetic(FLOAT32, FLOAT32, FLOAT32), Crew()))
        stack.enter_context(instrumenting_imports())
        setattr(builtins, HOOKS, Hooks(found.recorder, found.exports, stack))
        yield found


def flush_open_files() -> None:
    """Flushes the files that a script has left open, as Python's own exit would."""
    for stream in gc.get_objects():
        if issubclass(type(stream), io.IOBase):
            with suppress(ValueError):
                stream.flush()
