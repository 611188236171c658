"""Making a case's outputs, into files or into memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.recording import call_formula, record
from goldenctl.cases.generate.slabs import Slabs
from goldenctl.cases.generate.splits import check_split
from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph.node import Node
from goldenctl.inputs.sampling import scalar_view
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import FLOAT32, UINT64, Array, carrier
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
    targets: dict[str, Target]
    formula: Formula | None
    warnings: list[str]
    void: list[str]  # the outputs for which a dump of zeros would pass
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
        crew.progress.advance(case.name, sum(spec.nbytes for spec in case.specs) // len(grid))

    crew.map(run, grid)
    if len(grid) > 1:
        goldens = {name: each.golden for name, each in found.items()}
        check_split(case, slabs, goldens, partial(_on_plain_slab, case, inputs, slabs), None)
    return {name: Target(each.spec, each.golden, each.verdict) for name, each in found.items()}


def _with_residues(formula: Formula | None, found: Mapping[str, Target]) -> dict[str, Target]:
    """A kernel may get one gradient from the others by an identity. If it has vanished, their roundings are what is left."""
    sizes = {name: typical_size_of(found[name].golden) for name in (formula.forward if formula else ())}
    largest, targets = max(sizes.values(), default=0), dict(found)
    for name in (name for name, size in sizes.items() if 0 < size < _VANISHED * largest):
        residue = float(f"{_RESIDUE * largest:.1e}")
        targets[name] = replace(found[name], verdict=replace(found[name].verdict, residue=residue))
    return targets


def assess(formula: Formula | None, found: Mapping[str, Target], warnings: list[str], crew: Crew) -> Evaluation:
    """Says early what `check` would: which outputs cannot be judged, and why."""
    targets, void, unjudgeable = {}, [], []
    for name, each in _with_residues(formula, found).items():
        target = each
        if cause := why_unjudgeable(target):
            grew_at = step_that_grew(formula, name, crew) if formula else ""
            target = replace(target, verdict=replace(each.verdict, grew_at=grew_at))
            unjudgeable.append(f"{name} {cannot_be_judged(cause, target.verdict)}")
            warnings.append(unjudgeable[-1])
            void.append(name)
        elif each.verdict.residue:
            warnings.append(
                f"{name} vanishes beside the other gradients, so any value below {each.verdict.residue:g} passes"
            )
        elif each.verdict.unjudged:
            warnings.append(f"{each.verdict.unjudged:,} of the {each.spec.size:,} elements of {name} cannot be judged")
        elif each.spec.size and is_all_zeros(each.golden):
            warnings.append(f"a dump of zeros would pass for {name}")
            void.append(name)
        targets[name] = replace(target, is_judgeable=name not in void)
    return Evaluation(targets, formula, warnings, void, unjudgeable)


def evaluate(
    case: Case,
    inputs: Mapping[str, View],
    create: Create,
    crew: Crew,
    formula: Formula | None = None,
    is_intact: Callable[[], bool] = lambda: True,
) -> Evaluation:
    """`formula` is the case's, if it has been recorded already. `is_intact` says whether the inputs are unchanged."""
    if not case.op.derived:
        return assess(None, _underived(case, inputs, create, crew), [], crew)
    formula = formula or record(case, inputs, crew)
    work = sum(spec.nbytes for spec in case.specs)

    def advance(share: float) -> None:
        crew.progress.advance(case.name, int(share * work))

    found, machine = derive(formula, case.outputs, create, crew, advance)
    goldens = {name: each.golden for name, each in found.items()}
    check_split(case, Slabs(case.signature), goldens, lambda slab: record(case, inputs, crew, slab).results, formula)
    return assess(formula, Targets(formula, found, create, is_intact).by_name(), sorted(machine.warnings), crew)
