"""Hunts for inputs on which a kernel fails. The kernel is a Python function or a program."""

import inspect
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from goldenctl.api.arrays import Reference
from goldenctl.api.borrowed import Borrowed, digest_of
from goldenctl.api.judging import judge
from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.load import Catalog
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.case_tensors import make
from goldenctl.cases.generate.workload import Request, workload
from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.operators.declare import Operator
from goldenctl.hunting.command import Command
from goldenctl.hunting.hunter import DEFAULT_TRIALS, Hunter, Settings
from goldenctl.hunting.outcome import Hunt, Outcome, outcome_of, why_skipped
from goldenctl.report import hunts
from goldenctl.report.text import Screen
from goldenctl.support.parallel import Crew, Progress, crew_of
from goldenctl.support.parameters import Size, checked, require
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_array, to_numpy
from goldenctl.verdict.allowances.derive import in_memory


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
    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).strip()


def _run_function(kernel: Callable[..., Any], crew: Crew, case: Case, limit: float, explain: bool) -> Outcome:
    """Runs one trial of a kernel that is a Python function."""
    drawn, made = make(case, in_memory, crew)
    if reason := why_skipped(case, drawn.has_probes, made.unjudgeable):
        return Outcome("skipped", reason)
    inputs = {name: np.array(to_numpy(view)) for name, view in drawn.inputs.items()}
    started = time.perf_counter()
    try:
        with _time_limit(limit), np.errstate(all="ignore"):
            results = kernel(**inputs)
    except _TimeIsUp as error:
        return Outcome("hang", f"the kernel did not return within {limit:.3g} s", output=_trace(error))
    except (Exception, SystemExit) as error:
        return Outcome("crash", f"the kernel raised {type(error).__name__}", output=_trace(error))
    seconds = time.perf_counter() - started
    if results is None:
        return Outcome("missing", "the kernel returned nothing")
    targets = {name: replace(target, parameters=case.parameters) for name, target in made.targets.items()}
    try:
        report = judge(results, Reference(case.name, targets, [], Borrowed(()), made.formula), explain=explain)
    except GoldenctlError as error:
        return Outcome("missing", f"the kernel's results cannot be judged: {error}")
    digest = digest_of(*(from_array(each) for _, each in trees.leaves(results)))
    return outcome_of(report.cases[0], digest, seconds)


class HuntResult(str):
    """Is a hunt's result, with the fields of `Hunt`. As text it is the report, which pytest then shows in full."""

    _hunt: Hunt

    def __new__(cls, found: Hunt) -> "HuntResult":
        self = super().__new__(cls, hunts.render([found], Screen(width=100)))
        self._hunt = found
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hunt, name)

    def __bool__(self) -> bool:
        return self._hunt.passed

    def __repr__(self) -> str:
        return str(self)


def settings_of(trials: int, seed: int | None, shapes: bool, timeout: float | None) -> Settings:
    if timeout is not None:
        require(0 < checked("timeout", timeout, int | float) < 1e7, "timeout must be a number of seconds")
    trials = checked("trials", trials, Size)
    return Settings(trials, None if seed is None else checked("seed", seed, int), shapes, timeout)


def case_of(op: str | Operator, keys: Mapping[str, Any], seed: int = 0) -> Case:
    op = Catalog().operator(op) if isinstance(op, str) else op
    return resolve(f"Hunt.{op.name}", {**keys, "op": op}, Catalog().operator, Path(), seed)


def _check_arguments(kernel: Callable[..., Any], case: Case) -> None:
    try:
        inspect.signature(kernel).bind(**case.inputs)
    except TypeError as error:
        raise GoldenctlError(f"the kernel must take the inputs {', '.join(case.inputs)} by name: {error}") from None
    except ValueError:
        pass  # A compiled function may have no signature.


def hunt(
    kernel: Callable[..., Any],
    op: str | Operator,
    /,
    *,
    shapes: bool = False,
    trials: int = DEFAULT_TRIALS,
    seed: int | None = None,
    timeout: float | None = None,
    **keys: Any,
) -> HuntResult:
    """Runs `kernel` on a case of `op` under each regime of values, and shrinks the first trial that fails.

    `kernel` takes the inputs by name, as NumPy arrays, and returns what `judge` takes. Other keywords are a case's
    keys. With `shapes`, other sizes are tried too.
    """
    require(callable(kernel), "hunt takes the kernel first, and then the operator")
    require(isinstance(op, str | Operator), "hunt takes an operator's name, or a function that @operator decorates")
    settings, case = settings_of(trials, seed, shapes, timeout), case_of(op, keys)
    _check_arguments(kernel, case)
    with crew_of(None) as crew:
        found = Hunter(case, partial(_run_function, kernel, crew), settings, crew).hunt()
    if found.is_interrupted:
        raise KeyboardInterrupt
    return HuntResult(found)


def hunt_command(
    request: Request, words: Sequence[str], environment: Mapping[str, str], settings: Settings, progress: Progress
) -> list[Hunt]:
    """Hunts on each selected case of the catalog in turn, with a program as the kernel, in a temporary folder."""
    results = []
    with tempfile.TemporaryDirectory(prefix="goldenctl-hunt-") as folder, crew_of(None) as crew:
        with workload(request, Root(Path(folder, "golden")), crew) as work:
            cases = [job.case for job in work.jobs if job.case]
        results += [Hunt(job.name, "error", message=job.error) for job in work.jobs if job.error]
        broken_tables = [each for each in work.broken if not each.name.endswith(".py")]
        results += [Hunt(each.name, "error", message=each.error or "") for each in broken_tables]
        require(cases or results, "hunt needs a case of the catalog: a script's inputs cannot be varied")
        progress.total = len(cases) * settings.trials
        for case in cases:
            hunter = Hunter(case, Command(words, environment, Path(folder), crew).run, settings, crew)
            try:
                results.append(hunter.hunt(partial(progress.advance, case.name, 1)))
            except GoldenctlError as error:
                results.append(Hunt(case.name, "error", message=explain(error)))
            progress.finish(case.name, settings.trials)
            if results[-1].is_interrupted:
                break
    return results
