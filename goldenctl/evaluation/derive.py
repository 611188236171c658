"""From a recorded formula to its goldens, their allowances and their verdicts."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from goldenctl.evaluation import ranks, tails
from goldenctl.evaluation.arithmetic import Arithmetic, arithmetic_for
from goldenctl.evaluation.ignoring import ignored_in
from goldenctl.evaluation.kernel import FLUSHING
from goldenctl.evaluation.outcome import Outcome
from goldenctl.evaluation.outputs import Output, evaluate_outputs
from goldenctl.evaluation.rms import rms_limit
from goldenctl.evaluation.run import Wanted, run
from goldenctl.evaluation.tracing import Widths
from goldenctl.graph.node import Graph, Node, ancestors, remade
from goldenctl.names import allowance_file
from goldenctl.parallel import Crew
from goldenctl.parameters import require
from goldenctl.rules.estimate import Estimate, Machine
from goldenctl.standards.declared import Declared
from goldenctl.standards.verdict import Verdict
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import Box, Shape, volume
from goldenctl.tensors.dtypes import FLOAT16, Array, DType
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform import UniformWords
from goldenctl.tensors.views import InMemory, View

Create = Callable[[TensorSpec], View]  # makes a tensor of zeros


@dataclass(frozen=True)
class Formula:
    results: Mapping[str, Node]
    declared: Declared
    ulps: int
    dtypes: Mapping[str, DType]  # that the results are stored in
    stages: Mapping[str, Node] = field(default_factory=dict)
    labels: Mapping[Node, str] = field(default_factory=dict)  # for the inputs of a function: its arguments' names
    forward: Mapping[str, Node] = field(default_factory=dict)  # results that hold gradients, with `gradient` nodes
    asked: frozenset[str] = frozenset()  # the inputs whose values steered the formula while it was recorded
    builtin: str = ""  # the name of its operator, if that is one of ours

    @classmethod
    def recorded(cls, results: Mapping[str, Node], graph: Graph, declared: Declared, ulps: int = 0) -> "Formula":
        gradients, forward = graph.gradients, dict[str, Node]()
        if gradients:
            for name, result in results.items():
                (marked,) = remade([result], lambda node, args: gradients.get(node) or node.rebuilt(args))
                if marked is not result:
                    forward[name] = marked
        dtypes = {name: node.dtype for name, node in results.items()}
        asked = frozenset(node["name"] for node in ancestors(graph.asked) if node.op == "input")
        return cls(results, declared, ulps, dtypes, graph.stages, forward=forward, asked=asked)

    def nodes_by_name(self) -> dict[str, Node]:
        """All that is kept beside the golden. No tensor's name has a slash."""
        return {**self.results, **self.stages, **{f"{name}/forward": node for name, node in self.forward.items()}}

    def __post_init__(self) -> None:
        for name in self.stages:
            require(name not in self.results, f"the stage {name!r} has the name of an output")

    def tensor(self, name: str) -> Node:
        """An output or a stage. Only a wide float may have been rounded on its way to a stage's dump."""
        if name in self.results:
            return self.results[name]
        mark = self.stages[name]
        return mark if mark.dtype.is_float and mark.dtype.bits >= 16 else mark.args[0]

    def arithmetic(self) -> Arithmetic:
        results = list(self.results.values())
        return arithmetic_for(self.declared, ancestors(results), results, [self.dtypes[name] for name in self.results])


class Derived:
    """An output's golden and, once a tile turns out to need one, its allowance or ranks."""

    def __init__(self, spec: TensorSpec, create: Create, verdict: Verdict) -> None:
        self.spec, self._create, self.golden = spec, create, create(spec)
        self.verdict = verdict
        self.table: View | None = None
        self._uniform_tiles: list[Box] = []
        self._lock = threading.Lock()

    def write(self, box: Box, result: Outcome) -> None:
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
        spec = TensorSpec(self.spec.name, shape, dtype, allowance_file(self.spec.file))
        self.table, self.verdict = self._create(spec), replace(self.verdict, table=spec)
        return self.table


def in_memory(spec: TensorSpec) -> View:
    return InMemory(np.zeros(spec.shape, spec.dtype.storage), spec.dtype)


def _outputs(formula: Formula, found: Mapping[str, Derived]) -> list[Output]:
    """A lone function may run natively in the output's dtype, where devices promise 1 ulp at best."""
    outputs = []
    for name, each in found.items():
        node = formula.tensor(name)
        ulps = formula.ulps or (1 if tails.lone_function(node) else 0)
        outputs.append(Output(node, each.spec.dtype, each.write, each.write_ranks, ulps))
    return outputs


def derive(
    formula: Formula,
    specs: Mapping[str, TensorSpec],
    create: Create,
    crew: Crew,
    on_progress: Callable[[float], None] = lambda _: None,
) -> tuple[dict[str, Derived], set[str]]:
    """Returns the outputs by name, and warnings."""
    found = {name: Derived(spec, create, Verdict("equal")) for name, spec in specs.items()}
    outputs, arithmetic = _outputs(formula, found), formula.arithmetic()
    warnings = evaluate_outputs(outputs, arithmetic, crew, on_progress=on_progress)
    for output, each in zip(outputs, found.values(), strict=True):
        each.finish(crew)
        if each.verdict.unjudged and (mask := ignored_in(output.result)):
            run([Wanted([mask], each.ignore)], Machine(), crew)
        if each.verdict.basis == "variance":
            each.verdict = _completed(each, output, formula, arithmetic)
    for name, indices in ranks.unordered({name: formula.tensor(name) for name in found}).items():
        if found[indices].verdict.basis == "ranks":
            found[name].verdict = replace(found[name].verdict, unordered_by=indices)
    return found, warnings


def _completed(found: Derived, output: Output, formula: Formula, arithmetic: Arithmetic) -> Verdict:
    is_native = bool(formula.ulps) or tails.lone_function(output.result) in FLUSHING
    # A jump that is larger than the output's own step is no noise, and has no deviation.
    has_large_jumps = output.has_jumps and output.dtype.is_float and output.dtype.bits > 8
    return replace(
        found.verdict,
        deviations=output.deviations,
        rms_limit=rms_limit(output, found.golden, found.verdict.estimated),
        flushes=is_native and arithmetic.is_default and output.dtype is FLOAT16,
        estimated=0 if has_large_jumps else found.verdict.estimated,
    )


def step_that_grew(formula: Formula, name: str, crew: Crew) -> str:
    """Evaluates one output again, and watches."""
    widths = Widths()
    output = Output(formula.results[name], formula.dtypes[name], lambda *_: None, lambda *_: lambda *_: None)
    evaluate_outputs([output], formula.arithmetic(), crew, widths.observe)
    return widths.steepest()
