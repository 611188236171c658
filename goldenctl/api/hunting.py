"""Hunts for inputs on which a kernel fails. The kernel is a Python function or a program."""

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from goldenctl.api import trials as prepare
from goldenctl.api.arrays import OUR_KEYWORDS, name_of
from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.load import Catalog
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.folder.root import Root
from goldenctl.cases.generate.workload import Request, workload
from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.real_run import Invocation
from goldenctl.hunting.case_variants import CaseVariant
from goldenctl.hunting.command import Command
from goldenctl.hunting.example_variants import ExampleVariant
from goldenctl.hunting.examples import Examples
from goldenctl.hunting.function import Function
from goldenctl.hunting.hunter import Hunter
from goldenctl.hunting.layouts import OVER, REUSED, VIEW_LAYOUTS, suits
from goldenctl.hunting.outcome import GIVEN, Hunt
from goldenctl.hunting.plan import DEFAULT_MEGABYTES, DEFAULT_TRIALS, Settings
from goldenctl.hunting.variants import V
from goldenctl.report import hunts
from goldenctl.report.text import Screen
from goldenctl.support.parallel import Crew, Progress, crew_of
from goldenctl.support.parameters import Size, checked, require
from goldenctl.tensors.trees import signature_of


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


def settings_of(
    trials: int | None, seed: int | None, shapes: bool, timeout: float | None, megabytes: float | None
) -> Settings:
    if timeout is not None:
        require(0 < checked("timeout", timeout, int | float) < 1e7, "timeout must be a number of seconds")
    megabytes = DEFAULT_MEGABYTES if megabytes is None else checked("megabytes", megabytes, int | float)
    require(0 <= megabytes < 1e7, "megabytes must be the memory that the large trial may take, or 0 for no such trial")
    count = DEFAULT_TRIALS * (2 if shapes else 1) if trials is None else checked("trials", trials, Size)
    return Settings(count, None if seed is None else checked("seed", seed, int), shapes, timeout, megabytes)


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


def _aliases(examples: Examples, allowed: bool | str | Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Pairs each output argument with the allowed inputs that have its shape and dtype."""
    if not allowed:
        return ()
    kinds = {name: (view.shape, view.dtype) for name, view in examples.views.items()}
    inputs = [name for name in kinds if name not in examples.written]
    names = inputs if allowed is True else [allowed] if isinstance(allowed, str) else list(allowed)
    pairs = tuple((out, name) for out in sorted(examples.dirty) for name in inputs if kinds[out] == kinds[name])
    unpaired = [name for name in names if all(name != each for _, each in pairs)]
    if not pairs or (unpaired and allowed is not True):
        raise GoldenctlError(
            f"may_alias: no output argument has the shape and dtype of {' or '.join(map(str, unpaired))}"
        )
    return tuple(pair for pair in pairs if pair[1] in names)


def _of_examples(
    golden: Callable[..., Any], args: tuple[Any, ...], keys: dict[str, Any], may_alias: Any, crew: Crew
) -> ExampleVariant:
    taken = signature.parameters if (signature := signature_of(golden)) else ()
    options = {key: keys.pop(key) for key in OUR_KEYWORDS if key in keys and key not in taken}
    options = {key: each for key, each in options.items() if each is not None}
    examples = Examples(Invocation(golden, args, keys), options, crew)
    aliases = _aliases(examples, may_alias)
    return ExampleVariant(
        name=name_of(golden), seed=0, regime=GIVEN, examples=examples, own_sizes=examples.sizes, may_alias=aliases
    )


def _placed(variant: V, placement: Mapping[str, str]) -> V:
    inputs = variant.inputs
    for name, layout in checked("placement", placement, dict).items():
        require(name in inputs, f"placement: {name!r} is none of the tensors {', '.join(inputs)}")
        known = [*VIEW_LAYOUTS, REUSED, *(OVER + other for other in inputs if other not in placement)]
        choices = [each for each in known if suits(each, inputs[name].shape)]
        require(layout in choices, f"placement: {name} cannot be {layout!r}; choose from {', '.join(choices)}")
    return replace(variant, placement=placement)


def hunt(
    kernel: Callable[..., Any],
    golden: str | Operator | Callable[..., Any],
    /,
    *examples: Any,
    shapes: bool = False,
    views: bool = True,
    may_alias: bool | str | Sequence[str] = False,
    trials: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    megabytes: float | None = None,
    placement: Mapping[str, str] | None = None,
    **keys: Any,
) -> HuntResult:
    """Runs `kernel` on many kinds of values and layouts, and shrinks the first trial that fails.

    `hunt(kernel, my_golden, q, k, v, causal=True)` takes any function that `reference` takes, with examples of its
    arguments. The kernel gets arguments of the same kind, on the same device and in the same places.

    `hunt(kernel, "rms_norm", shape=[32, 256])` takes an operator and a case's keys. The kernel gets NumPy arrays by name.

    With `shapes`, other sizes are tried too, and one whose tensors take up to `megabytes`. `views=False` leaves out
    strided and offset inputs. `may_alias` names the inputs whose memory an output argument may share. `placement` gives
    the layouts of the first trial, as a report prints them.
    """
    require(callable(kernel), "hunt takes the kernel first, and then the golden or the operator")
    settings = replace(settings_of(trials, seed, shapes, timeout, megabytes), has_memory=True, views=views)
    with crew_of(None) as crew:
        if isinstance(golden, str | Operator):
            require(not (examples or may_alias), "with an operator, hunt takes a case's keys, such as shape=[32, 256]")
            case = case_of(golden, keys)
            _check_arguments(kernel, case)
            first = _placed(CaseVariant.of(case, shapes, crew), placement or {})
            found = Hunter(first, Function(partial(prepare.of_case, kernel)).run, settings).hunt()
        else:
            require(callable(golden), f"hunt takes a function or an operator's name, not a {type(golden).__name__}")
            given = _of_examples(golden, examples, keys, may_alias, crew)
            given = _placed(given.with_groups() if shapes else given, placement or {})
            found = Hunter(given, Function(partial(prepare.of_examples, kernel)).run, settings).hunt()
            if shapes and not given.groups:
                found.notes.append("the golden took no other sizes, so only those of the examples were tried")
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
            command = Command(words, environment, Path(folder), crew)
            hunter = Hunter(CaseVariant.of(case, settings.shapes, crew), command.run, settings)
            try:
                results.append(hunter.hunt(partial(progress.advance, case.name, 1)))
            except GoldenctlError as error:
                results.append(Hunt(case.name, "error", message=explain(error)))
            progress.finish(case.name, settings.trials)
            if results[-1].is_interrupted:
                break
    return results
