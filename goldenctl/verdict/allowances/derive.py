"""From a recorded formula to its goldens, their allowances and their verdicts."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from goldenctl.engine.execute import Wanted, run
from goldenctl.graph.node import Graph, Node, ancestors
from goldenctl.model import final_rounding, rank_tables
from goldenctl.model.arithmetic import Arithmetic, half_floats
from goldenctl.model.decisions import settled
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
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.allowances.growth import Widths
from goldenctl.verdict.allowances.outputs import Output, evaluate_outputs
from goldenctl.verdict.allowances.rms_limit import independent_errors, rms_limit
from goldenctl.verdict.allowances.stored_form import Outcome
from goldenctl.verdict.standards.derived_facts import Verdict

Create = Callable[[TensorSpec], View]  # makes a tensor of zeros


class Derived:
    """An output's golden and, once a tile turns out to need one, its allowance or ranks."""

    def __init__(self, spec: TensorSpec, create: Create, verdict: Verdict, golden: View | None = None) -> None:
        """`golden` is given if it has been written already."""
        self.spec, self._create, self.golden = spec, create, golden or create(spec)
        self._writes_golden = golden is None
        self.verdict = verdict
        self.table: View | None = None
        self._uniform_tiles: list[Box] = []
        self._lock = threading.Lock()

    def write(self, box: Box, result: Outcome) -> None:
        if self._writes_golden:
            self.golden.write(box, result.codes)
        if result.words is None:
            return
        estimated = int(np.count_nonzero(result.words))
        if not estimated:
            return
        is_uniform = result.is_uniform is not None and result.is_uniform.all()
        has_unjudged = not is_uniform and allowance.is_unjudged(result.words.max(keepdims=True), self.spec.dtype).any()
        unjudged = int(np.count_nonzero(allowance.is_unjudged(result.words, self.spec.dtype))) if has_unjudged else 0
        with self._lock:
            verdict = replace(self.verdict, basis="variance", uniform=result.uniform)
            self.verdict = replace(
                verdict, unjudged=verdict.unjudged + unjudged, estimated=verdict.estimated + estimated - unjudged
            )
            if is_uniform:
                self._uniform_tiles.append(box)
                return
            table = self.table or self._add_allowance()
        table.write(box, result.words)

    def finish(self, crew: Crew) -> None:
        """If one number has not served everywhere, the tiles where it did are written out too."""
        uniform, tiles = self.verdict.uniform, self._uniform_tiles
        if uniform is None:
            return
        words = UniformWords(uniform, self.golden)
        if sum(map(volume, tiles)) == self.spec.size:
            self.table = words
            return
        table = self.table or self._add_allowance()
        crew.map(lambda box: table.write(box, words.read(box)), tiles)
        self.verdict = replace(self.verdict, uniform=None)

    def ignore(self, box: Box, masks: list[Estimate], _: object) -> None:
        """The marked elements were written as unjudged."""
        if self.table is None or not masks[0].value.any():
            return
        words = self.table.read(box)
        is_marked = masks[0].value & allowance.is_unjudged(words, self.spec.dtype)
        self.table.write(box, np.where(is_marked, np.uint16(allowance.IGNORED), words))
        with self._lock:
            verdict, count = self.verdict, int(np.count_nonzero(is_marked))
            self.verdict = replace(verdict, unjudged=verdict.unjudged - count, ignored=verdict.ignored + count)

    def write_ranks(self, places: Node, axis: int | None) -> Callable[[Box, Array], None]:
        self.verdict = replace(self.verdict, basis="ranks", rank_axis=axis)
        return self._add_table(places.shape, places.dtype).write

    def _add_allowance(self) -> View:
        return self._add_table(self.spec.shape, allowance.WORD)

    def _add_table(self, shape: Shape, dtype: DType) -> View:
        file = allowance_files(self.spec.file)[self.verdict.route == OTHER_ROUTE]
        spec = TensorSpec(self.spec.name, shape, dtype, file)
        self.table, self.verdict = self._create(spec), replace(self.verdict, table=spec)
        return self.table


def in_memory(spec: TensorSpec) -> View:
    return InMemory(np.zeros(spec.shape, spec.dtype.storage), spec.dtype)


def _tensors(formula: Formula, names: Sequence[str]) -> list[Node]:
    """Gives the named tensors with their decisions settled. A table of ranks lists all choices, so it keeps them open."""
    tensors = [*map(formula.tensor, names)]
    chosen = settled(tensors, formula.choices, bool(formula.alternatives))
    return [x if rank_tables.table_of_ranks(x) else y for x, y in zip(tensors, chosen, strict=True)]


def _outputs(formula: Formula, found: Mapping[str, Derived]) -> list[Output]:
    """A lone function may run natively in the output's dtype, where devices promise 1 ulp at best."""
    outputs = []
    for node, each in zip(_tensors(formula, list(found)), found.values(), strict=True):
        ulps = formula.ulps or (1 if final_rounding.lone_function(node) else 0)
        outputs.append(Output(node, each.spec.dtype, each.write, each.write_ranks, ulps))
    return outputs


def derive(
    formula: Formula,
    specs: Mapping[str, TensorSpec],
    create: Create,
    crew: Crew,
    on_progress: Callable[[float], None] = lambda _: None,
    goldens: Mapping[str, View] | None = None,
) -> tuple[dict[str, Derived], Machine]:
    """Returns the outputs by name, and what the rules have reported. `goldens` has those that exist already."""
    start = Verdict("equal", route=formula.route)
    found = {name: Derived(spec, create, start, goldens[name] if goldens else None) for name, spec in specs.items()}
    outputs, arithmetic = _outputs(formula, found), formula.arithmetic()
    machine = evaluate_outputs(outputs, arithmetic, crew, on_progress=on_progress)
    for output, each in zip(outputs, found.values(), strict=True):
        each.finish(crew)
        if each.verdict.unjudged and (mask := ignored_in(output.result)):
            run([Wanted([mask], each.ignore)], Machine(), crew)
        if each.verdict.basis == "variance":
            each.verdict = _completed(each, output, formula, arithmetic, machine)
        if each.verdict.basis != "ranks" and _has_choices(formula, output.result, machine):
            each.verdict = replace(each.verdict, has_choices=True)
    for name, indices in rank_tables.unordered({name: formula.tensor(name) for name in found}).items():
        if found[indices].verdict.basis == "ranks":
            found[name].verdict = replace(found[name].verdict, unordered_by=indices)
    return found, machine


def _has_choices(formula: Formula, result: Node, machine: Machine) -> bool:
    decisions = (node.params.get("decision") for node in ancestors([result])) if machine.choices else ()
    return bool(formula.alternatives) or any(each in machine.choices for each in decisions)


def _completed(found: Derived, output: Output, formula: Formula, arithmetic: Arithmetic, machine: Machine) -> Verdict:
    is_native = bool(formula.ulps) or final_rounding.lone_function(output.result) in FLUSHING
    # A jump that is larger than the output's own step is no noise, and has no deviation.
    has_large_jumps = output.has_jumps and output.dtype.is_float and output.dtype.bits > 8
    steps = (node for node in ancestors([output.result]) if node.args and node.dtype.is_float)
    independent = independent_errors(output, found.golden, found.verdict.estimated)
    return replace(
        found.verdict,
        deviations=output.deviations,
        independent=independent,
        rms_limit=rms_limit(output, independent),
        flushes=is_native and arithmetic.is_default and output.dtype is FLOAT16,
        estimated=0 if has_large_jumps else found.verdict.estimated,
        has_narrow_steps=any(arithmetic.step_of(node).fraction < arithmetic.base.fraction for node in steps),
        has_floor=not formula.builtin and is_sum_of_computed_terms(output.result),
        has_marks=bool(machine.marks),
    )


def outputs_with_other_route(formula: Formula, dtypes: Mapping[str, DType]) -> list[str]:
    """The names of the outputs for which the other route allows a rounding that the formula as written does not."""
    results = [*map(formula.tensor, dtypes)]
    written, other = formula.arithmetic(AS_WRITTEN), formula.arithmetic(OTHER_ROUTE)
    if not half_floats([other.steps, *(node.dtype for node in ancestors(results))]):
        return []
    with Graph().opened():  # Equal steps are then one node.
        one, two = (Kernel(each).outputs(results, list(dtypes.values())) for each in (written, other))
    return [name for name, first, second in zip(dtypes, one, two, strict=True) if first is not second]


def step_that_grew(formula: Formula, name: str, crew: Crew) -> str:
    """Evaluates one output again, and watches."""
    widths, (result,) = Widths(), _tensors(formula, [name])
    output = Output(result, formula.dtypes[name], lambda *_: None, lambda *_: lambda *_: None)
    evaluate_outputs([output], formula.arithmetic(), crew, widths.observe)
    return widths.steepest()
