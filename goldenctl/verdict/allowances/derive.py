"""From a recorded formula to its goldens, their allowances and their verdicts."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from goldenctl.engine.execute import Wanted, run
from goldenctl.engine.storage import scratch
from goldenctl.graph.node import Graph, Node, ancestors
from goldenctl.model import final_rounding, rank_tables
from goldenctl.model.arithmetic import Arithmetic, half_floats
from goldenctl.model.decisions import with_choices
from goldenctl.model.declared import AS_WRITTEN, OTHER_ROUTE
from goldenctl.model.devices import FLUSHING
from goldenctl.model.formula import Formula
from goldenctl.model.identities import is_sum_of_computed_terms
from goldenctl.model.ignored_elements import ignored_in
from goldenctl.model.kernel import Kernel
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.support.file_names import allowance_files
from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import Box, Shape, volume
from goldenctl.tensors.dtypes import FLOAT16, Array, DType
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform_allowance import UniformWords
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.growth import Widths
from goldenctl.verdict.allowances.outputs import Output, evaluate_outputs
from goldenctl.verdict.allowances.rms_limit import independent_errors, rms_limit
from goldenctl.verdict.allowances.stored_form import Outcome
from goldenctl.verdict.standards.derived_facts import Verdict

Create = Callable[[TensorSpec], View]  # makes a tensor of zeros


class Derived:
    """An output's golden, which is given if it exists already, and its allowance or ranks once a tile needs them."""

    def __init__(self, spec: TensorSpec, create: Create, verdict: Verdict, golden: View | None = None) -> None:
        self.spec, self._create, self.golden = spec, create, golden or create(spec)
        self._writes_golden = golden is None
        self.verdict = verdict
        self.table: View | None = None
        self._uniform_tiles: list[Box] = []
        self._lock = threading.Lock()

    def write(self, box: Box, result: Outcome) -> None:
        if self._writes_golden:
            self.golden.write(box, result.codes)
        if result.words is None or not (estimated := int(np.count_nonzero(result.words))):
            return
        is_uniform = result.is_uniform is not None and result.is_uniform.all()
        has_unjudged = not is_uniform and allowance.is_unjudged(result.words.max(keepdims=True), self.spec.dtype).any()
        unjudged = int(np.count_nonzero(allowance.is_unjudged(result.words, self.spec.dtype))) if has_unjudged else 0
        with self._lock:
            judged, unjudged = self.verdict.estimated + estimated - unjudged, self.verdict.unjudged + unjudged
            self.verdict = replace(
                self.verdict, basis="variance", uniform=result.uniform, unjudged=unjudged, estimated=judged
            )
            if is_uniform:
                self._uniform_tiles.append(box)
                return
            table = self._allowance()
        table.write(box, result.words)

    def finish(self, crew: Crew) -> None:
        """Completes the allowance. If a uniform one has not served everywhere, it writes the tiles where it did."""
        uniform, tiles = self.verdict.uniform, self._uniform_tiles
        if uniform is None:
            return
        words = UniformWords(uniform, self.golden)
        if sum(map(volume, tiles)) == self.spec.size:
            self.table = words
            return
        table = self._allowance()
        crew.map(lambda box: table.write(box, words.read(box)), tiles)
        self.verdict = replace(self.verdict, uniform=None)

    def ignore(self, box: Box, mask: Estimate) -> None:
        """Changes the marked elements from unjudged to ignored."""
        if self.table is None or not mask.value.any():
            return
        words = self.table.read(box)
        is_marked = mask.value & allowance.is_unjudged(words, self.spec.dtype)
        self.table.write(box, np.where(is_marked, np.uint16(allowance.IGNORED), words))
        with self._lock:
            verdict, count = self.verdict, int(np.count_nonzero(is_marked))
            self.verdict = replace(verdict, unjudged=verdict.unjudged - count, ignored=verdict.ignored + count)

    def write_ranks(self, places: Node, axis: int | None) -> Callable[[Box, Array], None]:
        self.verdict = replace(self.verdict, basis="ranks", rank_axis=axis)
        return self._add_table(places.shape, places.dtype).write

    def _allowance(self) -> View:
        return self.table or self._add_table(self.spec.shape, allowance.WORD)

    def _add_table(self, shape: Shape, dtype: DType) -> View:
        file = allowance_files(self.spec.file)[self.verdict.route == OTHER_ROUTE]
        spec = TensorSpec(self.spec.name, shape, dtype, file)
        self.table, self.verdict = self._create(spec), replace(self.verdict, table=spec)
        return self.table


def in_memory(spec: TensorSpec) -> View:
    return scratch(spec.shape, spec.dtype, None)


def _tensors(formula: Formula, names: Sequence[str]) -> list[Node]:
    """Gives the named tensors with their decisions settled. A table of ranks lists all choices, so it keeps them open."""
    tensors = [*map(formula.tensor, names)]
    chosen = with_choices(tensors, formula.choices, bool(formula.alternatives))
    return [x if rank_tables.table_of_ranks(x) else y for x, y in zip(tensors, chosen, strict=True)]


def derive(
    formula: Formula,
    specs: Mapping[str, TensorSpec],
    create: Create,
    crew: Crew,
    on_progress: Callable[[float], None] = lambda _: None,
    goldens: Mapping[str, View] | None = None,
) -> tuple[dict[str, Derived], Machine]:
    """Derives each output, and gives the machine with the rules' reports too. `goldens` has those that exist."""
    start = Verdict("equal", route=formula.route)
    found = {name: Derived(spec, create, start, goldens[name] if goldens else None) for name, spec in specs.items()}
    outputs, arithmetic = [], formula.arithmetic()
    for node, each in zip(_tensors(formula, list(found)), found.values(), strict=True):
        # A lone function may run natively in the output's dtype, where devices promise 1 ulp at best.
        ulps = formula.ulps or (1 if final_rounding.lone_function(node) else 0)
        outputs.append(Output(node, each.spec.dtype, each.write, each.write_ranks, ulps))
    machine = evaluate_outputs(outputs, arithmetic, crew, on_progress=on_progress)
    for output, each in zip(outputs, found.values(), strict=True):
        each.finish(crew)
        if each.verdict.unjudged and (mask := ignored_in(output.result)):
            run([Wanted.one(mask, each.ignore)], Machine(), crew)
        if each.verdict.basis == "variance":
            each.verdict = _completed_verdict(each, output, formula, arithmetic, machine)
        has_ties = machine.reports.choices and any(
            node.params.get("decision") in machine.reports.choices for node in output.nodes
        )
        if each.verdict.basis != "ranks" and (formula.alternatives or has_ties):
            each.verdict = replace(each.verdict, has_choices=True)
    for name, indices in rank_tables.unordered({name: formula.tensor(name) for name in found}).items():
        if found[indices].verdict.basis == "ranks":
            found[name].verdict = replace(found[name].verdict, unordered_by=indices)
    return found, machine


def _completed_verdict(
    found: Derived, output: Output, formula: Formula, arithmetic: Arithmetic, machine: Machine
) -> Verdict:
    is_native = bool(formula.ulps) or final_rounding.lone_function(output.result) in FLUSHING
    # A jump that is larger than the output's own step is no noise, and has no deviation.
    has_large_jumps = output.has_jumps and output.dtype.is_float and output.dtype.bits > 8
    steps = (node for node in output.nodes if node.args and node.dtype.is_float)
    independent = independent_errors(output, found.golden, found.verdict.estimated)
    return replace(
        found.verdict,
        deviations=output.deviations,
        independent=independent,
        rms_limit=rms_limit(output, independent),
        flushes=is_native and arithmetic.is_default and output.dtype is FLOAT16,
        estimated=0 if has_large_jumps else found.verdict.estimated,
        has_narrow_steps=any(arithmetic.is_narrow(arithmetic.step_of(node)) for node in steps),
        has_floor=not formula.builtin and is_sum_of_computed_terms(output.result),
        has_marks=machine.reports.has_marks,
    )


def outputs_with_other_route(formula: Formula, dtypes: Mapping[str, DType]) -> list[str]:
    """Names the outputs for which the other route allows a rounding that the formula as written does not."""
    results = [*map(formula.tensor, dtypes)]
    written, other = formula.arithmetic(AS_WRITTEN), formula.arithmetic(OTHER_ROUTE)
    if not half_floats([other.steps, *(node.dtype for node in ancestors(results))]):
        return []
    with Graph().opened():  # Equal steps are then one node.
        one, two = (Kernel(each).outputs(results, list(dtypes.values())) for each in (written, other))
    return [name for name, first, second in zip(dtypes, one, two, strict=True) if first is not second]


def step_that_grew(formula: Formula, name: str, crew: Crew) -> str:
    """Evaluates one output again, and describes the step at which its allowance grew most."""
    widths, (result,) = Widths(), _tensors(formula, [name])
    output = Output(result, formula.dtypes[name], lambda *_: None, lambda *_: lambda *_: None)
    evaluate_outputs([output], formula.arithmetic(), crew, widths.observe)
    return widths.steepest()
