"""Makes one case's inputs and goldens, into files or into memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.goldens import Evaluation, evaluate
from goldenctl.cases.generate.probe_placement import place_probes
from goldenctl.cases.generate.recording import record
from goldenctl.errors import GoldenctlError
from goldenctl.graph.node import ancestors
from goldenctl.inputs.poison import poison
from goldenctl.inputs.probes import Probed
from goldenctl.inputs.sampling import fill
from goldenctl.inputs.screening import Corners, screen, withdraw
from goldenctl.inputs.sources import MIXED, ORDINARY
from goldenctl.inputs.streams import stream_key
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.derive import Create

_MOST_DRAWS = 16
_MOST_BY_CHANCE = 64  # More elements than this are not all near zero by chance.
_MOST_REDRAWN = 1 << 17  # elements of a case


@dataclass(frozen=True)
class Drawn:
    """Holds a case's inputs, and the formula if drawing them has recorded it."""

    inputs: Mapping[str, View]
    formula: Formula | None = None
    has_probes: bool = False


def _revealing(case: Case, inputs: Mapping[str, View], with_probes: bool, crew: Crew) -> Drawn:
    """Lays the probes that pass screening over ordinary inputs, and poisons the elements that nothing reads."""
    views = {name: Probed(view) for name, view in inputs.items()}
    first = record(case, views, crew)
    far_reaching = place_probes(case, first, views) if with_probes else set()
    is_steered = any(views[name].probes for name in first.asked)  # Each change of a probe then needs a new recording.

    def corners() -> Corners:
        return Corners(record(case, views, crew) if is_steered else first, case.op.torch)

    if any(view.probes for view in views.values()):
        try:
            screen(corners if is_steered else cache(corners), views, far_reaching)
        except GoldenctlError:  # The formula itself refuses such values.
            withdraw(views)
    has_probes = any(view.probes for view in views.values())
    for view in views.values():
        view.commit(crew)
    formula = record(case, views, crew) if is_steered else first
    if not case.op.mostly_moves:
        results = [*formula.results.values(), *formula.stages.values()]
        for x in ancestors(results):
            if x.op == "input" and case.inputs[x["name"]].source.is_default and x["name"] not in formula.asked:
                poison(results, x, inputs[x["name"]], crew)
    return Drawn(inputs, formula, has_probes)


def draw_inputs(case: Case, create: Create, draw: int, crew: Crew, with_probes: bool = True) -> Drawn:
    inputs = {name: create(each.spec) for name, each in case.inputs.items()}
    for name, view in inputs.items():
        given = case.inputs[name]
        stream = "/points" if given.source.kind == "points" else name  # The coordinates of a point are drawn together.
        fill(view, given, stream_key(case.seed, case.name, stream, draw), crew)
    if case.op.torch and with_probes and not draw:
        from goldenctl.cases.generate.operator_agreement import hold_case_to_real_run

        hold_case_to_real_run(case, inputs, crew)  # Probes may be too harsh for the formula's own arithmetic.
    return _revealing(case, inputs, with_probes, crew) if case.regime != ORDINARY and case.op.derived else Drawn(inputs)


def make(
    case: Case,
    create: Create,
    crew: Crew,
    on_inputs: Callable[[], None] = lambda: None,
    discard: Callable[[], None] = lambda: None,
) -> tuple[Drawn, Evaluation]:
    """Draws a case's inputs and evaluates it. It redraws if probes spoil the verdict, or a tiny case is all zeros."""
    may_redraw = all(each.source.is_default and not each.edges for each in case.inputs.values())
    may_redraw &= case.size <= _MOST_REDRAWN
    draw, with_probes = 0, True
    while True:
        drawn = draw_inputs(case, create, draw, crew, with_probes)
        on_inputs()
        result = evaluate(case, drawn.inputs, create, crew, drawn.formula)
        vacuous = [target for target in result.targets.values() if not target.is_judgeable]
        is_spoilt = vacuous or any(target.verdict.unjudged for target in result.targets.values())
        may_be_chance = any(target.spec.size <= _MOST_BY_CHANCE for target in vacuous)
        if drawn.has_probes and case.regime == MIXED and is_spoilt:
            with_probes = False  # They were screened on a corner only.
        elif may_redraw and may_be_chance and draw + 1 < _MOST_DRAWS:
            draw += 1
        else:
            return drawn, result
        discard()
