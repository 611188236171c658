"""Following a script's PyTorch work. PyTorch reports each ATen call itself, those of backward passes included."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.scripts.recorder import ScriptRecorder
from goldenctl.frontends.snapshots import Snapshot
from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.eager import DispatchMode
from goldenctl.frontends.torch.recorder import Recorder
from goldenctl.frontends.torch.schemas import schema_of, written_arguments
from goldenctl.frontends.torch.tensor import RecordedTensor, recording_tensors
from goldenctl.tensors import trees


class _Follower(DispatchMode):
    def __init__(self, recorder: ScriptRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._aten = Recorder(Captures(True, Snapshot()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, schema, kwargs = self._recorder, schema_of(func), kwargs or {}
        if recorder.is_busy or recorder.stopped or schema.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        written = written_arguments(func, args, kwargs)
        if schema.is_random and "attention" not in schema.name:
            result = func(*args, **kwargs)
            recorder.note_gap([], [result], "")
            return result
        if schema.name == "_local_scalar_dense":
            if args[0].is_floating_point() and not recorder.is_exact(args[0]):
                recorder.note_escape("a computed float is taken out of a tensor")
            return func(*args, **kwargs)
        run = partial(func, *args, **kwargs)
        args, kwargs = trees.mapped_call(args, kwargs, float, recorder.original_of)
        return recorder.follow(run, partial(self._replay, func, args, kwargs), (args, *kwargs.values()), written)

    def _replay(self, func: Any, args: Any, kwargs: dict[str, Any], of: Callable[[Any], Recorded]) -> Any:
        def as_tensor(operand: Any) -> Any:
            if (recorded := of(operand)) is operand:
                return operand
            return RecordedTensor.sharing(Recorded(recorded.node) if recorded.is_scalar else recorded)

        operands, options = trees.mapped_call(args, kwargs, torch.Tensor | float, as_tensor)
        return self._aten.__torch_dispatch__(func, (), operands, options)


@contextmanager
def following_aten(recorder: ScriptRecorder) -> Iterator[None]:
    with recording_tensors(), _Follower(recorder):
        yield
