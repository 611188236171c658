"""References and verdicts for arrays in memory, with no files at all."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from goldenctl.api.interop import from_array, is_array, to_numpy
from goldenctl.catalog.case import Case
from goldenctl.catalog.load import Catalog
from goldenctl.catalog.resolve import resolve
from goldenctl.compare.cases import bare_target
from goldenctl.compare.judge import in_rank_order, judge_output
from goldenctl.compare.results import CaseResult, Report
from goldenctl.compare.target import Target
from goldenctl.errors import GoldenctlError
from goldenctl.evaluation.derive import Formula, in_memory
from goldenctl.generate.evaluate import evaluate
from goldenctl.generate.formula import record
from goldenctl.generate.sampling import converted
from goldenctl.ops.declare import Operator
from goldenctl.parallel import crew_of
from goldenctl.parameters import require
from goldenctl.report import terminal
from goldenctl.report.text import Screen
from goldenctl.standards.choice import Choice
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, Array, DType, as_dtype
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.views import InMemory


@dataclass(frozen=True)
class Reference:
    """An operator's goldens and allowances for given inputs. Hand it to `assert_matches` or `judge`."""

    name: str
    targets: Mapping[str, Target]
    warnings: list[str]
    # By output: the dtypes that a kernel's result may have, and the way to derive the verdict for others than the golden's.
    dtypes: Mapping[str, Collection[DType]] = field(default_factory=dict, repr=False)
    rederive: Callable[[Mapping[str, DType]], tuple[dict[str, Target], list[str]]] | None = field(
        default=None, repr=False
    )

    def targets_for(self, dumps: Mapping[str, Contents]) -> Mapping[str, Target]:
        own = {name: target.spec.dtype for name, target in self.targets.items()}
        wanted = own | {name: dump.dtype for name, dump in dumps.items() if dump.dtype in self.dtypes.get(name, ())}
        return self.rederive(wanted)[0] if self.rederive and wanted != own else self.targets

    @cached_property
    def outputs(self) -> dict[str, Array]:
        return {name: to_numpy(target.golden) for name, target in self.targets.items()}

    @property
    def golden(self) -> Array:
        """The first output."""
        return next(iter(self.outputs.values()))


def _inputs(op: Operator, positional: tuple[Any, ...], keys: dict[str, Any]) -> dict[str, Any]:
    """Takes the inputs out of `keys`. Plain numbers stay numbers."""
    names = op.input_names or [f"x{number}" for number in range(1, len(positional) + 1)]
    require(len(positional) <= len(names), f"{op.name} takes the inputs {', '.join(names)}")
    given = dict(zip(names, positional, strict=False))
    named = [name for name, value in keys.items() if is_array(value) or (name in names and name not in op.parameters)]
    given |= {name: keys.pop(name) for name in named}
    return {
        name: each if type(each) in (int, float) else from_array(each)
        for name, each in given.items()
        if each is not None
    }


def _typed(given: Any, declared: DType | None, own: DType | None, dtype: DType) -> InMemory:
    """Arrays like the first follow the case's dtype. A number has the declared one, or is at least float32."""
    if isinstance(given, InMemory):
        view, wanted = given, dtype if declared is None and given.dtype is own else given.dtype
    else:
        view, is_whole = from_array(given), isinstance(given, int) and not dtype.is_float
        wanted = declared or (view.dtype if is_whole or dtype is FLOAT64 else FLOAT32)
    with np.errstate(all="ignore"):
        return InMemory(np.asarray(converted(view.codes, view.dtype, wanted, "an input")), wanted)


def _case(op: Operator, given: dict[str, Any], keys: dict[str, Any]) -> tuple[Case, dict[str, InMemory]]:
    dtypes = [each.dtype for each in given.values() if isinstance(each, InMemory)]
    own = next((each for each in dtypes if each.kind != "bool"), None)
    dtype = as_dtype(keys.get("dtype") or own or (dtypes[0] if dtypes and len(dtypes) == len(given) else FLOAT32))
    shapes = {name: getattr(each, "shape", ()) for name, each in given.items()}
    require(shapes, f"{op.name} needs its inputs")
    table = {key: value for key, value in op.infer(shapes, keys).items() if key in op.parameters}
    table |= {**{key: value for key, value in keys.items() if value is not None}, "op": op, "dtype": dtype}
    described = {name: {"shape": shape} for name, shape in shapes.items()}
    case = resolve(op.name, {**table, "inputs": described}, Catalog().operator, Path())
    require(set(case.inputs) <= set(given), f"{op.name} needs the inputs {', '.join(case.inputs)}")
    declared = {
        name: case.inputs[name].spec.dtype if each.dtype else None for name, each in case.signature.inputs.items()
    }
    return case, {name: _typed(given[name], declared[name], own, dtype) for name in case.inputs}


def reference(op: str | Operator, /, *arrays: Any, jobs: int | None = None, **keys: Any) -> Reference:
    """Computes the golden and its allowance: `reference("matmul", a, b, out_dtype="float32")`.

    Inputs are NumPy arrays or PyTorch tensors, in order or by name. Other keywords are a case's keys. Sizes
    and dtypes are read off the arrays.
    """
    op = Catalog().operator(op) if isinstance(op, str) else op
    case, inputs = _case(op, _inputs(op, arrays, keys), keys)
    with crew_of(jobs) as crew:
        formula = record(case, inputs, crew) if op.derived else None
        choices = _output_dtypes(case, inputs, formula) if formula and not {"dtype", "out_dtype"} & set(keys) else {}

    def targets_for(dtypes: Mapping[str, DType]) -> tuple[dict[str, Target], list[str]]:
        outputs = {name: replace(spec, dtype=dtypes.get(name, spec.dtype)) for name, spec in case.outputs.items()}
        stored = formula and replace(formula, dtypes={name: spec.dtype for name, spec in outputs.items()})
        with crew_of(jobs) as crew:
            found = evaluate(replace(case, outputs=outputs), inputs, in_memory, crew, stored)
        of_case = partial(replace, check=case.check, op=op.name, parameters=case.parameters, input=inputs.__getitem__)
        return {name: of_case(target) for name, target in found.targets.items()}, found.warnings

    return Reference(op.name, *targets_for({name: each[0] for name, each in choices.items()}), choices, targets_for)


def _output_dtypes(case: Case, inputs: Mapping[str, InMemory], formula: Formula) -> dict[str, list[DType]]:
    """With inputs of several float dtypes, a kernel's result may have any of them. The usual one comes first."""
    given = [view.dtype for view in inputs.values() if view.dtype.is_float and view.dtype.bits >= 16 and view.shape]
    choices = {}
    for name, spec in case.outputs.items():
        if len(set(given)) > 1 and spec.dtype in given and case.signature.outputs[name].dtype is None:
            own = formula.results[name].dtype
            is_promoted = (
                case.op.family in (None, "elementwise")
                and own.is_float
                and own.bits <= max(32, *(each.bits for each in given))
            )
            choices[name] = [own if is_promoted else spec.dtype, *given]
    return choices


def _contents(array: Any) -> Contents:
    view = from_array(array)
    return Contents(view.dense().buffer, view.dtype, view.shape)


def _by_name(arrays: Any, names: Iterable[str] = ()) -> Mapping[str, Any]:
    """One array, or a tuple, list or dict of them. Those beyond `names` are named by their place."""
    if isinstance(arrays, Mapping):
        return arrays
    is_several = isinstance(arrays, tuple | list) and any(map(is_array, arrays))
    listed, names = arrays if is_several else [arrays], list(names)
    spare = map(str, range(len(names), len(listed))) if is_several else ["actual"]
    return dict(zip([*names, *spare], listed, strict=False))


def judge(
    actual: Any,
    expected: Any,
    *,
    explain: bool = True,
    jobs: int | None = None,
    standard: str | None = None,
    **settings: float,
) -> Report:
    """Judges an array, or a tuple or dict of them, against a `Reference` or as many plain arrays.

    `explain=False` leaves out the findings, for loops that want only the verdict.
    """
    choice = Choice.parse({"standard": standard, **settings})
    is_derived = isinstance(expected, Reference)
    name, goldens = (expected.name, expected.targets) if is_derived else ("array", _by_name(expected))
    results = _by_name(actual, goldens)
    require(goldens, "there is nothing to compare")
    listed = ", ".join(map(str, goldens))
    require(set(results) == set(goldens), f"{name} has the outputs {listed}: give one array for each")
    dumps = {output: _contents(results[output]) for output in goldens}
    if is_derived:
        targets = expected.targets_for(dumps)
    else:
        targets = {
            each: bare_target(str(each), _contents(golden), dumps[each], None) for each, golden in goldens.items()
        }
    ordered = {
        each: in_rank_order(dumps[each], target, dumps[indices], targets[indices])
        for each, target in targets.items()
        if (indices := target.verdict.unordered_by)
    }
    with crew_of(jobs) as crew:
        outputs = [
            judge_output(ordered.get(each, dumps[each]), targets[each], choice, crew, explain) for each in targets
        ]
    return Report([CaseResult(name, outputs)])


class CannotJudgeError(GoldenctlError, AssertionError):
    """The verdict cannot tell right from wrong here, so nothing passes."""


def assert_matches(actual: Any, expected: Any, *, standard: str | None = None, **settings: Any) -> None:
    """As `judge`, but a failure raises AssertionError with the findings and tables of `goldenctl check`."""
    __tracebackhide__ = True  # pytest then points at the caller.
    report = judge(actual, expected, standard=standard, **settings)
    if not report.passed:
        raise (CannotJudgeError if report.exit_status == 2 else AssertionError)(
            terminal.render(report, Screen(width=100))
        )
