"""Judges each module of a port against the original's module of the same name."""

import linecache
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from goldenctl.auditing.auditor import DRAWS, Auditor, Trial
from goldenctl.auditing.copies import Copies
from goldenctl.auditing.libraries import TRANSPOSED, as_pytorch_does
from goldenctl.auditing.replay import (
    HANDED,
    Arguments,
    Failed,
    ModuleCall,
    Moment,
    Replay,
    Rerun,
    intercepted,
    left_out,
    random_state,
)
from goldenctl.auditing.results import LEFT_OUT, Site
from goldenctl.auditing.sites import calling_line, names_of
from goldenctl.auditing.twins import Twin, paired
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.torch.eager import unrecorded
from goldenctl.model.declared import Declared
from goldenctl.tensors import trees

_NO_TWIN = "the original has no module of this name, so it is judged only as a part of its caller"
_OTHER_ARGUMENTS = (
    "the original needs an argument that the port does not pass, so it is judged only as a part of its caller"
)
_NOT_CALLED = "only its parts were called; to judge its own code, write port(x) and not port.forward(x)"
_PLAINLY = 4  # A difference that is this many times as wide as an allowance would not stay within it.


@dataclass
class _Open:
    """Collects what happens inside a module that is running."""

    classes: list[str]
    inner: list[ModuleCall] = field(default_factory=list)
    failures: list[Failed] = field(default_factory=list)
    unjudged: set[Site] = field(default_factory=set)  # until a caller is judged with them


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[_Open] = []
        self.is_judging = False  # The original may share modules with the port.


def _would_show(whole: Trial, own: Trial) -> bool:
    """Says whether the verdict on a whole module is so tight that it would show the differences inside it."""
    width = max(each.allowance_width or 0 for each in whole.case.outputs)
    for output in (each for each in own.case.outputs if each.status == "fail"):
        size = np.abs(own.reference.targets[output.name].golden.values().astype(float)).mean()
        if output.mean_abs_error is not None and output.mean_abs_error < _PLAINLY * width * size:
            return False
    return True


def _as_on_the_device() -> Any:
    """Turns autocast on for the CPU, where the original runs, if it is on for the accelerator."""
    device = torch._C._get_accelerator().type
    if device == "cpu" or not torch.is_autocast_enabled(device):
        return torch.autocast(
            "cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"), cache_enabled=False
        )
    return torch.autocast("cpu", torch.get_autocast_dtype(device), cache_enabled=False)


class _Modules:
    """Stands between a port's modules and their callers."""

    def __init__(self, auditor: Auditor, twins: list[Twin], strays: list[Twin]) -> None:
        self._auditor, self._thread = auditor, _Thread()
        self.called: set[Twin] = set()
        self._copies = Copies({id(each.port): each.original for each in twins})
        by_port = {id(each.port): each for each in twins}
        by_original = {id(each.original): each for each in strays}
        self._within = {
            twin: [by_port[id(each)] for each in twin.port.modules() if id(each) in by_port]
            + [by_original[id(each)] for each in twin.original.modules() if id(each) in by_original]
            for twin in twins
        }

    def _moment(self, twin: Twin, arguments: Arguments) -> Moment:
        twins = self._within[twin]
        states = self._copies.of([each.state() for each in twins])
        return Moment(self._copies.of(arguments), dict(zip(twins, states, strict=True)), random_state())

    @contextmanager
    def _aside(self, site: Site) -> Iterator[None]:
        self._thread.is_judging = True
        try:
            with self._auditor.aside(site):
                yield
        finally:
            self._thread.is_judging = False

    def call_without_twin(self, name: str, module: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._thread.is_judging:
            self._auditor.skip(Site(name, type(module).__name__, None, *calling_line()), _NO_TWIN)
        return run(*args, **kwargs)

    def call(self, twin: Twin, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.is_judging:
            return run(*args, **kwargs)
        self.called.add(twin)
        callers, before = self._thread.open, None
        site = Site(twin.name, type(twin.port).__name__, None, *_definition(twin.port))
        outer = callers[-1] if callers else _Open([])
        own = _Open([*outer.classes, type(twin.port).__name__])
        with self._aside(site):
            before = self._moment(twin, (args, kwargs))
        declared = self._auditor.selection.declared(names_of(site, own.classes))
        callers.append(own)
        answers = own.inner  # Unless this call can be judged, its caller runs it again.
        try:
            result = run(*args, **kwargs)
            if before:
                with self._aside(site):
                    after = self._moment(twin, (args, kwargs))
                    call = ModuleCall(twin, before, after, self._copies.of(result), own.inner, own.failures)
                    self._judge(site, call, declared)
                    call.inner, answers = [], [call]
            if declared is not None:
                own.unjudged = {site} if answers is own.inner else set()
            return result
        finally:
            callers.pop()
            outer.inner += answers
            outer.failures += own.failures
            outer.unjudged |= own.unjudged
            if not callers:
                self._auditor.found.gaps |= own.unjudged
                self._settle(own.failures)

    def _settle(self, failures: list[Failed]) -> None:
        """Ends an outermost call."""
        self._copies.clear()
        for each in failures:
            with self._aside(each.site):
                if each.is_withdrawn:
                    self._auditor.skip(each.site, _OTHER_ARGUMENTS)
                else:
                    self._auditor.enter(each.site, each.trial)

    def _judge(self, site: Site, call: ModuleCall, declared: Declared | None) -> None:
        auditor, port = self._auditor, call.twin.port
        if declared is None:
            return auditor.skip(site, LEFT_OUT)
        with _as_on_the_device():
            replay, trial = self._tried(call, declared)
            if trial and trial.has_failed:
                weights = [*port.parameters()]
                trial = as_pytorch_does(
                    trial, lambda known: self._tried(call, known)[1], _main_operator(port), weights, declared
                )
        if trial is None:
            return auditor.skip(
                site, "a module inside it is wrong, and the port calls that otherwise than the original"
            )
        if trial.has_failed and replay.has_other_draws:
            return auditor.skip(site, DRAWS)
        if replay.unmade:
            auditor.skip(site, f"the port does not return {', '.join(replay.unmade)}; its other results are judged")
        call.has_passed = trial.case.passed
        if trial.has_failed:
            return call.failures.append(Failed(site, trial, left_out(call)))
        return auditor.enter(site, trial)

    def _tried(self, call: ModuleCall, declared: Declared) -> tuple[Replay, Trial | None]:
        """Judges a module's own code. If the port shares the work out otherwise, the module is judged as a whole."""
        verdicts, twins = self._auditor.verdicts, self._within[call.twin]
        replay, whole = Replay(call, call.inner, twins), Replay(call, [], twins)
        if not call.inner:
            return whole, whole.judged(verdicts, declared)
        try:
            trial = replay.judged(verdicts, declared)
        except GoldenctlError:
            return whole, None if _has_failure(call) else whole.judged(verdicts, declared)
        for rerun in replay.reruns.values():
            _hear(rerun, trial)
        hands_on_other_values = any(HANDED in each.name for each in trial.case.outputs if each.status == "fail")
        may_be_rearranged = hands_on_other_values or replay.reruns or not all(each.has_passed for each in call.inner)
        if trial.has_failed and may_be_rearranged and not _has_failure(call):
            with suppress(GoldenctlError):
                as_a_whole = whole.judged(verdicts, declared)
                if as_a_whole.case.passed and _would_show(as_a_whole, trial):
                    return whole, as_a_whole
        return replay, trial


def _has_failure(call: ModuleCall) -> bool:
    return not all(each.is_withdrawn for each in call.failures)


def _hear(rerun: Rerun, trial: Trial) -> None:
    """Settles who is at fault for an inner call that was run again, on the arguments that the original gives it."""
    outputs = [each for each in trial.case.outputs if each.name in rerun.outputs]
    if outputs and all(each.status == "pass" for each in outputs):
        for failure in rerun.call.failures:  # Without such an argument, the original is no formula for it.
            failure.is_withdrawn |= not failure.left_out.isdisjoint(rerun.lacking)
    elif _has_failure(rerun.call):
        trial.results = {**trial.results, **dict.fromkeys(rerun.outputs)}
        for output in outputs:
            output.status = "skipped"


def _main_operator(module: torch.nn.Module) -> str:
    """Names the operator whose arithmetic a module may have. Any module in float32 may hold a product in TF32."""
    if isinstance(module, torch.nn.modules.conv._ConvNd):
        return TRANSPOSED if module.transposed else "convolution"
    is_wide = all(each.dtype == torch.float32 for each in module.parameters())
    return "mm" if is_wide or isinstance(module, torch.nn.Linear) else ""


def _definition(module: torch.nn.Module) -> tuple[str | None, int | None]:
    """Gives the line of a module's own `forward`, or for one of PyTorch's modules the line that calls it."""
    forward = trees.unwrapped(module.forward)
    code = getattr(forward, "__code__", None)
    if code is None or str(forward.__module__).partition(".")[0] == "torch":
        return calling_line()
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]  # They start with its decorators.
    offset = next((place for place, line in enumerate(lines) if f"def {code.co_name}(" in line), 0)
    return code.co_filename, code.co_firstlineno + offset


@contextmanager
def auditing_modules(auditor: Auditor, port: torch.nn.Module, original: torch.nn.Module) -> Iterator[None]:
    with unrecorded(), torch.no_grad():
        pairs, strays = paired(port, original)
    modules = _Modules(auditor, [twin for _, _, twin in pairs if twin], strays)
    with ExitStack() as stack:
        for name, module, twin in pairs:
            run = module._compiled_call_impl or module._call_impl
            instead = (
                partial(modules.call, twin, run) if twin else partial(modules.call_without_twin, name, module, run)
            )
            stack.enter_context(intercepted(module, instead))
        yield
    if modules.called and pairs[0][2] not in modules.called:
        auditor.skip(Site("", type(port).__name__), _NOT_CALLED)
