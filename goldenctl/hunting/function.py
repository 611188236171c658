"""Runs one trial of a kernel that is a Python function, on tensors in guarded buffers."""

import signal
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.real_run import digest
from goldenctl.hunting.buffers import Buffer, Form, poison_of
from goldenctl.hunting.layouts import DENSE, OVER, REUSED, VIEW_LAYOUTS
from goldenctl.hunting.outcome import Outcome, outcome_of
from goldenctl.hunting.variants import V, Variant
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.views import InMemory
from goldenctl.verdict.results import CaseResult

_OVERWRITTEN = "a later call changed the result of an earlier one, so the kernel returns memory that it goes on using"


@dataclass(frozen=True)
class Prepared:
    """Holds a trial's inputs, and the ways to run the kernel on them and to judge it."""

    inputs: Mapping[str, InMemory]
    forms: Mapping[str, Form]
    call: Callable[[Mapping[str, Any]], Any]  # from tensors by name to all that the kernel made
    judge: Callable[[Any, bool], CaseResult | None]  # with findings or without; None if the verdict cannot tell
    dirty: Collection[str] = ()  # the arguments that are only written


class _TimeIsUp(BaseException):
    pass


@contextmanager
def _time_limit(limit: float) -> Iterator[None]:
    """Raises _TimeIsUp after `limit` seconds, but only on the main thread, and if no timer is set already."""
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def ring(*_: object) -> None:
        raise _TimeIsUp

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _trace(error: BaseException) -> str:
    """Formats an error's traceback, from the kernel's own frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("goldenctl."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).strip()


def _arrays(results: Any) -> list[Any]:
    return [each for _, each in trees.leaves(results) if trees.is_array(each) or np.isscalar(each)]


def _digest(arrays: list[Any]) -> int:
    with suppress(GoldenctlError):  # The judgement will say what is wrong with them.
        return hash(tuple(digest(from_result(each)) for each in arrays))
    return 0


def _buffers(variant: Variant, prepared: Prepared) -> dict[str, Buffer]:
    buffers, shared = {}, {}
    for turn, (name, view) in enumerate(prepared.inputs.items()):
        layout = variant.placement.get(name, DENSE)
        if layout.startswith(OVER):
            shared[name] = layout.removeprefix(OVER)
            continue
        poison = poison_of(view.dtype, variant.seed + variant.has_other_poison)
        values = None if name in prepared.dirty else view
        layout = DENSE if layout == REUSED else layout
        buffers[name] = Buffer(prepared.forms[name], view.shape, values, poison, layout, turn)
    return buffers | {name: buffers[other] for name, other in shared.items()}


def _call(variant: Variant, prepared: Prepared, buffers: Mapping[str, Buffer]) -> tuple[Any, str | None]:
    """Runs the kernel, after a call on other values if the trial reuses memory. Gives its results and any fault."""
    tensors, earlier = {name: buffer.tensor for name, buffer in buffers.items()}, []
    if reused := [name for name, layout in variant.placement.items() if layout == REUSED]:
        for name in set(reused).intersection(variant.random_inputs()):
            buffers[name].refill(is_shifted=True)
        made = _arrays(prepared.call(tensors))
        earlier = [x for x in made if not any(buffer.holds(x) for buffer in buffers.values())]
        for buffer in buffers.values():
            buffer.refill(is_shifted=False)
    before = _digest(earlier)
    results = prepared.call(tensors)
    writable = [buffers[name] for name in variant.written]
    faults = (buffer.stray_write(name, buffer in writable) for name, buffer in buffers.items())
    return results, next(filter(None, faults), None if _digest(earlier) == before else _OVERWRITTEN)


def _raised(variant: Variant, error: BaseException) -> Outcome:
    is_out_of_memory = isinstance(error, MemoryError) or "memory" in str(error).lower().partition("out of")[2]
    may_decline = variant.may_decline or (variant.is_large and is_out_of_memory)
    kind = type(error).__name__
    return Outcome("declined" if may_decline else "crash", f"the kernel raised {kind}", output=_trace(error))


class Function(Generic[V]):
    """Runs trials of a kernel that is a Python function. `prepare` gives a reason instead, to skip a trial."""

    def __init__(self, prepare: Callable[[V], Prepared | str]) -> None:
        self._prepare = prepare
        self._last: tuple[V, Prepared | str] | None = None  # A trial that is repeated keeps its reference.

    def run(self, variant: V, limit: float, explain: bool) -> Outcome:
        if not self._last or self._last[0] is not variant:
            self._last = None  # It may be large, so it goes first.
            self._last = variant, self._prepare(variant)
        if isinstance(prepared := self._last[1], str):
            return Outcome("skipped", prepared)
        buffers = _buffers(variant, prepared)
        layouts = tuple(
            f"{name} has the shape {list(each.shape)}, the strides {list(each.strides)} and the offset {each.offset}"
            for name, each in buffers.items()
            if variant.placement.get(name) in VIEW_LAYOUTS
        )
        return replace(self._outcome(variant, prepared, buffers, limit, explain), layouts=layouts)

    def _outcome(
        self, variant: V, prepared: Prepared, buffers: Mapping[str, Buffer], limit: float, explain: bool
    ) -> Outcome:
        started = time.perf_counter()
        try:
            with _time_limit(limit), np.errstate(all="ignore"):
                results, fault = _call(variant, prepared, buffers)
        except _TimeIsUp as error:
            return Outcome("hang", f"the kernel did not return within {limit:.3g} s", output=_trace(error))
        except (Exception, SystemExit) as error:
            return _raised(variant, error)
        seconds = time.perf_counter() - started
        if fault:
            return Outcome("memory", fault, seconds=seconds)
        if not any(True for _ in trees.leaves(results)):
            return Outcome("missing", "the kernel returned nothing")
        try:
            checked = prepared.judge(results, explain)
        except GoldenctlError as error:
            return Outcome("missing", f"the kernel's results cannot be judged: {error}")
        if checked is None:
            return Outcome("skipped", "the verdict cannot tell right from wrong on these inputs")
        return outcome_of(checked, _digest(_arrays(results)), seconds)
