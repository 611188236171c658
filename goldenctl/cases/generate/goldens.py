"""Computes a case's goldens and allowances, into files or into memory, and warns of those that can judge nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.recording import call_formula, record
from goldenctl.cases.generate.slabs import Slabs, check_split
from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph.node import Node
from goldenctl.inputs.sampling import scalar_view
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import FLOAT32, UINT64, Array, carrier
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import Create, Derived, derive, step_that_grew
from goldenctl.verdict.allowances.stored_form import Outcome
from goldenctl.verdict.derived_targets import Targets
from goldenctl.verdict.lost_parts import typical_size_of
from goldenctl.verdict.standards.derived_facts import Verdict
from goldenctl.verdict.target import Target
from goldenctl.verdict.vacuous import cannot_be_judged, is_all_zeros, why_unjudgeable

_VANISHED = 2.0**-40  # of the largest gradient. No difference of units explains twelve orders of magnitude.
_RESIDUE = 64 * FLOAT32.roundoff  # of the largest gradient: 6 deviations of about a hundred roundings


@dataclass(frozen=True)
class Evaluation:
    """Holds a case's targets, with the warnings on them."""

    targets: dict[str, Target]
    formula: Formula | None
    warnings: list[str]
    unjudgeable: list[str]  # why, for each output that cannot be judged


def _plain(view: View) -> Array:
    wide = np.int64 if view.dtype.kind == "int" and view.dtype is not UINT64 else carrier(view.dtype)
    return np.array(view.values(), wide)


def _on_plain_slab(case: Case, inputs: Mapping[str, View], slabs: Slabs, slab: Box) -> dict[str, Node]:
    inputs = {**inputs, **{name: scalar_view(each) for name, each in case.scalars.items()}}
    arrays = {
        name: _plain(inputs[name].window(slabs.box(tensor, slab))) for name, tensor in case.signature.inputs.items()
    }
    with np.errstate(all="ignore"):
        return call_formula(case, arrays, slabs, slab)


def _underived(case: Case, inputs: Mapping[str, View], create: Create, crew: Crew) -> dict[str, Target]:
    slabs = Slabs(case.signature)
    found = {name: Derived(spec, create, Verdict("dtype")) for name, spec in case.outputs.items()}
    grid = slabs.grid()

    def run(slab: Box) -> None:
        for name, result in _on_plain_slab(case, inputs, slabs, slab).items():
            with np.errstate(all="ignore"):
                codes = encode(concretize(result).value, case.outputs[name].dtype)
            found[name].write(slabs.box(case.signature.outputs[name], slab), Outcome(codes))
        crew.progress.advance(case.name, case.nbytes // len(grid))

    crew.map(run, grid)
    if len(grid) > 1:
        goldens = {name: each.golden for name, each in found.items()}
        check_split(case, goldens, partial(_on_plain_slab, case, inputs, slabs), None)
    return {name: Target(each.spec, each.golden, each.verdict) for name, each in found.items()}


def _with_residues(formula: Formula | None, found: Mapping[str, Target]) -> dict[str, Target]:
    """Allows a vanished gradient the roundings of the others, since a kernel may get it from those by an identity."""
    sizes = {name: typical_size_of(found[name].golden) for name in (formula.forward if formula else ())}
    largest, targets = max(sizes.values(), default=0), dict(found)
    for name in (name for name, size in sizes.items() if 0 < size < _VANISHED * largest):
        residue = float(f"{_RESIDUE * largest:.1e}")
        targets[name] = replace(found[name], verdict=replace(found[name].verdict, residue=residue))
    return targets


def assess(formula: Formula | None, found: Mapping[str, Target], warnings: list[str], crew: Crew) -> Evaluation:
    """Says early what `check` would: which outputs cannot be judged, and why."""
    targets, unjudgeable = {}, []
    for name, target in _with_residues(formula, found).items():
        verdict, size, is_judgeable = target.verdict, target.spec.size, True
        if cause := why_unjudgeable(target):
            verdict = replace(verdict, grew_at=step_that_grew(formula, name, crew) if formula else "")
            unjudgeable.append(f"{name} {cannot_be_judged(cause, verdict)}")
            warnings.append(unjudgeable[-1])
            is_judgeable = False
        elif verdict.residue:
            warnings.append(
                f"{name} vanishes beside the other gradients, so any value below {verdict.residue:g} passes"
            )
        elif verdict.unjudged:
            warnings.append(f"{verdict.unjudged:,} of the {size:,} elements of {name} cannot be judged")
        elif size and is_all_zeros(target.golden):
            warnings.append(f"a dump of zeros would pass for {name}")
            is_judgeable = False
        targets[name] = replace(target, verdict=verdict, is_judgeable=is_judgeable)
    return Evaluation(targets, formula, warnings, unjudgeable)


def derive_targets(
    formula: Formula, create: Create, crew: Crew, is_intact: Callable[[], bool] = lambda: True
) -> tuple[dict[str, Target], list[str]]:
    """Derives a target for each result, in the formula's own shapes and stored dtypes. Also gives the warnings."""
    specs = {name: TensorSpec(name, node.shape, formula.dtypes[name]) for name, node in formula.results.items()}
    found, machine = derive(formula, specs, create, crew)
    return Targets(formula, found, create, is_intact).by_name(), sorted(machine.reports.warnings)


def evaluate(
    case: Case,
    inputs: Mapping[str, View],
    create: Create,
    crew: Crew,
    formula: Formula | None = None,
    is_intact: Callable[[], bool] = lambda: True,
) -> Evaluation:
    """Computes a case's targets. `formula` saves a recording, and `is_intact` says whether the inputs are unchanged."""
    if not case.op.derived:
        return assess(None, _underived(case, inputs, create, crew), [], crew)
    formula = formula or record(case, inputs, crew)

    def advance(share: float) -> None:
        crew.progress.advance(case.name, int(share * case.nbytes))

    found, machine = derive(formula, case.outputs, create, crew, advance)
    goldens = {name: each.golden for name, each in found.items()}
    check_split(case, goldens, lambda slab: record(case, inputs, crew, slab).results, formula)
    return assess(formula, Targets(formula, found, create, is_intact).by_name(), sorted(machine.reports.warnings), crew)
