"""A formula's results, evaluated tile by tile into goldens and allowances."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from goldenctl.engine import code_shortcuts
from goldenctl.engine.correctly_rounded_matmul import LoneMatmul
from goldenctl.engine.execute import Wanted, grouped, run
from goldenctl.engine.masked_keys import without_hidden_keys
from goldenctl.engine.measurement import measurements_of, student, with_measurements
from goldenctl.engine.merge_writes import with_patches_joined
from goldenctl.engine.walk import Observer, Walker
from goldenctl.graph.node import Node, ancestors
from goldenctl.model import final_rounding, rank_tables
from goldenctl.model.arithmetic import Arithmetic, half_floats
from goldenctl.model.kernel import Kernel
from goldenctl.model.rules import opaque
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate, Machine
from goldenctl.model.rules.traits import MEASURED
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import FLOAT64, DType
from goldenctl.verdict.allowances.stored_form import Margin, Outcome, outcome
from goldenctl.verdict.allowances.uniformity import uniform_for

_ODDS_OF_A_FALSE_ALARM = math.exp(-2)  # a bound on them for a whole tensor; the true odds are far lower


def deviations_for(size: int) -> float:
    """Gives the margin in deviations for a tensor of that size. It grows above ten million elements."""
    return max(DEVIATIONS, round(math.sqrt(2 * math.log(max(size, 1) / _ODDS_OF_A_FALSE_ALARM)), 1))


@dataclass
class Output:
    """One result of a formula. `write` takes its tiles; `write_ranks` those of its table of ranks, if it has one."""

    result: Node
    dtype: DType
    write: Callable[[Box, Outcome], None]
    write_ranks: Callable[[Node, int | None], Callable[[Box, np.ndarray], None]]
    ulps: int = 0
    has_jumps: bool = field(default=False, init=False)  # whether its allowance comes from the ends of a rounding
    measured_errors: float | None = field(default=None, init=False)  # if it is simulated: how many are independent
    samples: int = field(default=0, init=False)  # if it is simulated: how many runs its deviations rest on

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors([self.result])

    @property
    def deviations(self) -> float:
        known = deviations_for(self.result.size)
        return student(known, self.samples) if self.samples else known


def evaluate_outputs(
    outputs: Sequence[Output],
    arithmetic: Arithmetic,
    crew: Crew,
    observe: Observer | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Machine:
    """Evaluates and writes the outputs. Gives the machine, with what the rules have reported to it."""
    kernel = Kernel(arithmetic)
    wanted, computed = [], []
    for output in outputs:
        if shortcut := _as_moved_codes(output) or _as_lookups(output, kernel, crew):
            wanted.append(shortcut)
        else:
            computed.append(output)
    centres = kernel.outputs([each.result for each in computed], [each.dtype for each in computed])
    tables = {place: table for place, each in enumerate(computed) if (table := _table_of_ranks(each))}
    roots = [*centres, *(kernel.forms(places).stored for places, _ in tables.values())]
    with ExitStack() as stack:
        if observe is None and arithmetic.base is not FLOAT64:  # Runs in float64 cannot show errors of its own size.
            unrounded = [x for x, each in zip(centres, computed, strict=True) if not _drowns_errors(each, arithmetic)]
            roots = with_measurements(roots, [*unrounded, *roots[len(centres) :]], kernel.machine, crew, stack)
        roots = with_patches_joined(without_hidden_keys(roots, crew))
        places = dict(zip(tables, roots[len(centres) :], strict=True))
        for place, (output, centre) in enumerate(zip(computed, roots, strict=False)):
            if measured := measurements_of(centre):
                output.measured_errors = min(each.independent_errors() for each in measured)
                output.samples = measured[0].samples
            if any(node.op in MEASURED for node in output.nodes):
                output.samples = opaque.RUNS
            if place in tables:
                wanted += _as_ranks(output, centre, places[place], tables[place][1])
            else:
                wanted.append(_as_estimates(output, centre, kernel))
        run(grouped(wanted), kernel.machine, crew, observe=observe, on_progress=on_progress)
    return kernel.machine


def _drowns_errors(output: Output, arithmetic: Arithmetic) -> bool:
    """Says whether an output's own rounding hides float32 errors. Near zero it does not, but the other route does."""
    return bool(half_floats([output.dtype])) and arithmetic.is_default


def _as_estimates(output: Output, centre: Node, kernel: Kernel) -> Wanted:
    uniform = uniform_for(output.nodes, centre, output.dtype, output.ulps, output.deviations, kernel.machine)
    margin = Margin(output.deviations, output.ulps, uniform)

    def with_ends(_: Box, results: list[Estimate], __: Walker) -> Outcome:
        x, low, high = results
        return outcome(Estimate(x.value, x.variances()), output.dtype, margin, (low.ends()[0], high.ends()[1]))

    def corrected(lone: LoneMatmul, box: Box, results: list[Estimate], walker: Walker) -> Outcome:
        x, product = results
        values = lone.corrected(box, x.value, product, output.dtype, walker)
        return outcome(Estimate(values, x.variance), output.dtype, margin)

    if ends := final_rounding.ends_after_jumps(centre, output.deviations):
        output.has_jumps = True
        return Wanted(ends, with_ends, output.write)
    if lone := LoneMatmul.of(centre):
        return Wanted([centre, lone.product], partial(corrected, lone), output.write)
    return Wanted.one(centre, output.write, lambda x: outcome(x, output.dtype, margin))


def _table_of_ranks(output: Output) -> tuple[Node, int | None] | None:
    return rank_tables.table_of_ranks(output.result) if output.dtype.kind == "int" and output.result.size else None


def _as_ranks(output: Output, centre: Node, places: Node, axis: int | None) -> list[Wanted]:
    write_table = output.write_ranks(places, axis)
    indices = Wanted.one(centre, output.write, lambda x: outcome(Estimate(x.value), output.dtype, Margin()))
    return [indices, Wanted.one(places, write_table, lambda x: x.value)]


def _as_moved_codes(output: Output) -> Wanted | None:
    root = code_shortcuts.moved_codes(output.result, output.dtype)
    storage = output.dtype.storage
    return Wanted.one(root, lambda box, x: output.write(box, Outcome(x.value.view(storage)))) if root else None


def _as_lookups(output: Output, kernel: Kernel, crew: Crew) -> Wanted | None:
    """Derives a function of one 16-bit input once for every code, and then looks each element up."""
    if not (found := code_shortcuts.over_every_code(output.result)):
        return None
    codes, of_every_code = found
    tables: list[Outcome] = []
    small = replace(output, write=lambda _, table: tables.append(table))
    (centre,) = kernel.outputs([of_every_code], [output.dtype])
    run([_as_estimates(small, centre, kernel)], kernel.machine, crew)
    (table,) = tables
    output.has_jumps = small.has_jumps

    def take(box: Box, x: Estimate) -> None:
        places = x.value.astype(np.intp)
        output.write(box, table.moved(lambda each: each.take(places, mode="wrap")))

    return Wanted.one(codes, take)
