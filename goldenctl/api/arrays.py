"""Computes references for arrays in memory, with no files at all."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from goldenctl.api.borrowed import Borrowed
from goldenctl.api.operator_calls import output_dtypes, recorded_call
from goldenctl.cases.catalog.case import Case
from goldenctl.cases.catalog.load import Catalog
from goldenctl.cases.generate.goldens import Evaluation, assess, derive_targets, evaluate
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.agreement import hold_to_real_run
from goldenctl.frontends.functions import record_function
from goldenctl.frontends.operators.declare import Operator
from goldenctl.frontends.real_run import Invocation, RealResults, run_for_real
from goldenctl.graph.node import Node, ancestors
from goldenctl.model.arithmetic import half_floats
from goldenctl.model.decisions import has_decisions
from goldenctl.model.declared import Declared
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew, crew_of
from goldenctl.support.parameters import checked, require
from goldenctl.tensors.dtypes import DTYPES, Array, DType
from goldenctl.tensors.interop import to_numpy
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.trees import signature_of, unwrapped
from goldenctl.tensors.views import InMemory
from goldenctl.verdict.allowances.derive import in_memory
from goldenctl.verdict.target import Target

OUR_KEYWORDS = ("compute", "accumulate", "out_dtype", "jobs")  # unless the function has such a parameter


@dataclass(frozen=True)
class Reference:
    """Holds a formula's goldens and allowances for given inputs. Hand it to `assert_matches` or `judge`."""

    name: str
    targets: Mapping[str, Target]
    warnings: list[str]
    inputs: Borrowed = field(repr=False)
    formula: Formula | None = field(repr=False)
    # By output: the other dtypes that a kernel's result may have, and the way to derive the verdict for those.
    dtypes: Mapping[str, Collection[DType]] = field(default_factory=dict, repr=False)
    rederive: Callable[[Mapping[str, DType]], Mapping[str, Target]] | None = field(default=None, repr=False)
    is_of_function: bool = False
    out_dtype: DType | None = None  # if a function's was declared
    _rederived: dict[tuple[DType, ...], Mapping[str, Target]] = field(default_factory=dict, repr=False)

    def targets_for(self, dumps: Mapping[str, Contents]) -> Mapping[str, Target]:
        """Gives the targets for the dtypes that the dumps have, and derives them again where that is needed."""
        own = {name: target.spec.dtype for name, target in self.targets.items()}
        wanted = own | {name: dump.dtype for name, dump in dumps.items() if dump.dtype in self.dtypes.get(name, ())}
        if not self.rederive or wanted == own:
            return self.targets
        key = tuple(wanted.values())
        if key not in self._rederived:
            if not self.inputs.are_unchanged():
                raise GoldenctlError("the reference's inputs have changed since: give it the result's out_dtype")
            self._rederived[key] = self.rederive(wanted)
        return self._rederived[key]

    @cached_property
    def outputs(self) -> dict[str, Array]:
        return {name: to_numpy(target.golden) for name, target in self.targets.items()}

    @property
    def golden(self) -> Array:
        """Gives the first output."""
        return next(iter(self.outputs.values()))


def reference(op: str | Callable[..., Any], /, *args: Any, **keys: Any) -> Reference:
    """Computes goldens and their allowances.

    `reference(my_golden, q, k, v)` records a PyTorch or NumPy function. `compute`, `accumulate`, `out_dtype` and
    `jobs` are goldenctl's keywords, unless the function has such a parameter. The other arguments go to the function,
    which is called twice: once for real, and once to record it.

    `reference("matmul", a, b, out_dtype="float32")` takes an operator. Inputs go in order or by name, and other
    keywords are a case's keys. Sizes and dtypes are read off the arrays.
    """
    if isinstance(op, str | Operator):
        return _of_operator(op, args, keys, keys.pop("jobs", None))
    require(callable(op), f"reference takes a function or an operator's name, not a {type(op).__name__}")
    return _of_function(op, args, keys)


def _stored_dtypes(results: Mapping[str, Node], out_dtype: DType | None) -> dict[str, DType]:
    """Gives each result's dtype. `out_dtype` applies to the results of its own kind, or to all if there are none."""
    own = {name: node.dtype for name, node in results.items()}
    if out_dtype is None:
        return own
    alike = [name for name, dtype in own.items() if dtype.is_float == out_dtype.is_float]
    return own | dict.fromkeys(alike or own, out_dtype)


def _is_read_again(formula: Formula) -> bool:
    """Says whether judging a right result may need the inputs: for 16-bit steps, or for the other side of a tie."""
    nodes = ancestors(formula.results.values())
    return bool(half_floats([*formula.dtypes.values(), *(node.dtype for node in nodes)])) or has_decisions(nodes)


def _with_other_route(found: Evaluation, inputs: Borrowed, crew: Crew) -> Evaluation:
    """Derives the other route at once, if the inputs are too large to be kept for it."""
    for target in () if inputs.are_copied else found.targets.values():
        target.other(crew)
    return found


def name_of(function: Any) -> str:
    function = unwrapped(function.func if isinstance(function, partial) else function)
    return getattr(function, "__name__", type(function).__name__)


def _of_function(function: Callable[..., Any], args: tuple[Any, ...], keys: dict[str, Any]) -> Reference:
    taken = signature.parameters if (signature := signature_of(function)) else ()
    compute, accumulate, out_dtype, jobs = (None if key in taken else keys.pop(key, None) for key in OUR_KEYWORDS)
    declared, given = Declared.parse(compute, accumulate), Invocation.of(function, args, keys)
    out_dtype = None if out_dtype is None else checked("out_dtype", out_dtype, DType)
    return reference_of_call(given, run_for_real(given), declared, out_dtype, jobs)


def reference_of_call(
    given: Invocation, real: RealResults | None, declared: Declared, out_dtype: DType | None, jobs: int | None
) -> Reference:
    """Records a call, and holds it to its `real` run. One ATen operator needs none, since it bypasses nothing."""
    with crew_of(jobs) as crew:
        recorded = record_function(given, real is None or real.uses_pytorch, declared, crew)
    nodes = ancestors(recorded.nodes_by_name().values())
    inputs = Borrowed((node["view"] for node in nodes if node.op == "input"), _is_read_again(recorded))

    def evaluated(dtypes: Mapping[str, DType]) -> Evaluation:
        formula = replace(recorded, dtypes=dtypes)
        with crew_of(jobs) as crew:
            targets, warnings = derive_targets(formula, in_memory, crew, inputs.are_unchanged)
            return _with_other_route(assess(formula, targets, warnings, crew), inputs, crew)

    own = _stored_dtypes(recorded.results, out_dtype)
    floats = [each for each in DTYPES.values() if each.is_float]
    narrower = {
        name: [each for each in floats if own[name].is_float and each.fraction < own[name].fraction] for name in own
    }
    found = evaluated(own)
    with crew_of(jobs) as crew:
        warnings = hold_to_real_run(replace(recorded, dtypes=own), found.targets, real, crew) if real else []
    return Reference(
        name=name_of(given.function),
        targets=found.targets,
        warnings=found.warnings + warnings,
        inputs=inputs,
        formula=found.formula,
        dtypes=narrower,
        rederive=lambda dtypes: evaluated(dtypes).targets,
        is_of_function=True,
        out_dtype=out_dtype,
    )


def _of_case(
    case: Case,
    inputs: Mapping[str, InMemory],
    formula: Formula | None,
    borrowed: Borrowed,
    dtypes: Mapping[str, DType],
    crew: Crew,
) -> tuple[dict[str, Target], list[str]]:
    """Gives a case's targets and warnings. `dtypes` has those of the outputs that are not the case's own."""
    if dtypes:
        outputs = {name: replace(spec, dtype=dtypes.get(name, spec.dtype)) for name, spec in case.outputs.items()}
        case = replace(case, outputs=outputs)
        formula = formula and replace(formula, dtypes={name: spec.dtype for name, spec in outputs.items()})
    found = _with_other_route(evaluate(case, inputs, in_memory, crew, formula, borrowed.are_unchanged), borrowed, crew)
    of_case = partial(replace, check=case.check, parameters=case.parameters)
    return {name: of_case(target) for name, target in found.targets.items()}, found.warnings


def _of_operator(op: str | Operator, arrays: tuple[Any, ...], keys: dict[str, Any], jobs: int | None) -> Reference:
    op = Catalog().operator(op) if isinstance(op, str) else op
    with crew_of(jobs) as crew:
        case, inputs, formula = recorded_call(op, arrays, keys, crew)
        choices = output_dtypes(case, inputs, formula) if formula and not {"dtype", "out_dtype"} & set(keys) else {}
        borrowed = Borrowed(inputs.values(), formula is not None and _is_read_again(formula))
        usual = {name: each[0] for name, each in choices.items()}
        targets, warnings = _of_case(case, inputs, formula, borrowed, usual, crew)

    def rederive(dtypes: Mapping[str, DType]) -> dict[str, Target]:
        with crew_of(jobs) as crew:
            return _of_case(case, inputs, formula, borrowed, dtypes, crew)[0]

    return Reference(op.name, targets, warnings, borrowed, formula, choices, rederive)
