"""Running a case's formula slab by slab, into files or into memory."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldenctl.bounds.arithmetic import Arithmetic
from goldenctl.bounds.array import Bounded, lift
from goldenctl.bounds.outcome import Outcome, outcome
from goldenctl.catalog.case import Case
from goldenctl.errors import GoldenctlError
from goldenctl.generate.slabs import Slabs
from goldenctl.names import allowance_file
from goldenctl.ops.plugins import blamed
from goldenctl.parallel import Crew
from goldenctl.store.config import Verdict
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import Box, Shape, extents, whole
from goldenctl.tensors.codec import bit_patterns, decode
from goldenctl.tensors.dtypes import as_dtype
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory, View

Create = Callable[[TensorSpec], View]  # makes a tensor of zeros
_CODES = 1 << 16
ZEROS_PASS = "a dump of zeros would pass for {}"


@dataclass(frozen=True)
class Evaluation:
    verdicts: dict[str, Verdict]
    warnings: list[str]


class _Output:
    """An output's golden and, once a slab turns out to need one, its allowance or ranks."""

    def __init__(self, spec: TensorSpec, create: Create, derived: bool) -> None:
        self.spec, self._create, self._golden = spec, create, create(spec)
        self.verdict = Verdict("equal" if derived else "dtype")
        self.zeros_pass = True
        self._table: View | None = None
        self._lock = threading.Lock()

    def _table_for(self, verdict: Verdict) -> View:
        assert verdict.table
        with self._lock:
            if self._table is None:
                self._table, self.verdict = self._create(verdict.table), replace(verdict, unjudged=0)
            self.verdict = replace(self.verdict, unjudged=self.verdict.unjudged + verdict.unjudged)
            return self._table

    def holds(self, box: Box, result: Outcome) -> bool:
        """Whether the golden is this again, but for float64's noise and the odd near tie."""
        old, new = self._golden.values(box).astype(float), decode(result.codes, self.spec.dtype).astype(float)
        noise = 1e-9 * np.abs(old[np.isfinite(old)]).max(initial=0)
        return bool(np.count_nonzero(np.abs(old - new) > noise) <= old.size / 1000)

    def write(self, box: Box, result: Outcome) -> None:
        spec = self.spec
        self._golden.write(box, result.codes)
        if result.words is not None:
            table = TensorSpec(spec.name, spec.shape, allowance.WORD, allowance_file(spec.file))
            unjudged = allowance.count_unjudged(result.words, spec.dtype)
            self._table_for(Verdict("interval", table, unjudged=unjudged)).write(box, result.words)
        elif ranks := result.ranks:
            kept = [axis for axis in range(len(box)) if axis != ranks.axis]
            shape = (*(spec.shape[axis] for axis in kept), *ranks.table.shape[-2:])
            table = TensorSpec(spec.name, shape, as_dtype(ranks.table.dtype), allowance_file(spec.file))
            place = (*(box[axis] for axis in kept), *(slice(0, size) for size in shape[-2:]))
            self._table_for(Verdict("ranks", table, ranks.axis)).write(place, ranks.table)
        if self.zeros_pass:
            golden = decode(result.codes, spec.dtype)
            room = 0 if result.words is None else allowance.toward(result.words, golden > 0, spec.dtype)
            if not (np.abs(golden.astype(float)) <= room).all():
                self.zeros_pass = False


def _results(case: Case, returned: Any) -> list[Any]:
    names = list(case.outputs)
    if isinstance(returned, Mapping):
        returned = [returned[name] for name in names if name in returned]
    elif not isinstance(returned, tuple | list):
        returned = [] if returned is None else [returned]
    if len(returned) != len(names):
        raise GoldenctlError(f"{case.op.name} returned {len(returned)} results for the outputs {', '.join(names)}")
    return list(returned)


def _outcomes(case: Case, inputs: Mapping[str, View], shapes: list[Shape], slab: Mapping[str, slice]) -> list[Outcome]:
    op = case.op
    offered = {
        **case.parameters,
        "dtype": case.dtype,
        "out_dtype": case.out_dtype,
        "accumulate": case.accumulate,
        "slab": slab,
    }
    arguments = {name: offered[name] for name in op.formula_arguments if name in offered and name not in op.input_names}
    arguments |= {name: Bounded(view) if op.derived else np.array(Bounded(view).value) for name, view in inputs.items()}
    with blamed(op):
        results = [lift(result) for result in _results(case, op.formula(**arguments))]
        for result in results:
            result.memory.check()
    for name, result, shape in zip(case.outputs, results, shapes, strict=True):
        if result.shape != shape:
            raise GoldenctlError(f"{op.name} returned {name} with shape {list(result.shape)}, not {list(shape)}")
    return [outcome(result, spec.dtype, op.ulps) for result, spec in zip(results, case.outputs.values(), strict=True)]


def _tabulated(case: Case, inputs: Mapping[str, View]) -> Outcome | None:
    """A function of one 16-bit input has only 65,536 results. A large case works out each once and looks it up."""
    (name, x), is_pointwise = next(iter(inputs.items())), case.op.family == "elementwise" or case.op.name == "cast"
    if not (is_pointwise and len(inputs) == 1 and x.dtype.bits == 16 and x.size > 2 * _CODES):
        return None
    every = InMemory(np.arange(_CODES, dtype=np.uint16).view(x.dtype.storage), x.dtype)
    return _outcomes(case, {name: every}, [every.shape], {})[0]


def _looked_up(table: Outcome, view: View) -> Outcome:
    places = bit_patterns(view.read(whole(view.shape))).astype(np.intp)
    return Outcome(
        table.codes.take(places, mode="wrap"), None if table.words is None else table.words.take(places, mode="wrap")
    )


def evaluate(case: Case, inputs: Mapping[str, View], create: Create, crew: Crew) -> Evaluation:
    slabs, arithmetic = Slabs(case.signature), Arithmetic(case.compute, case.accumulate, crew.checkpoint)
    outputs = [_Output(spec, create, case.op.derived) for spec in case.outputs.values()]
    with arithmetic.applied():
        table = _tabulated(case, inputs) if inputs else None

    def compute(slab: Box) -> Iterator[tuple[_Output, Box, Outcome]]:
        parts = {name: inputs[name].window(slabs.box(tensor, slab)) for name, tensor in case.signature.inputs.items()}
        boxes = [slabs.box(tensor, slab) for tensor in case.signature.outputs.values()]
        results = (
            [_looked_up(table, *parts.values())]
            if table
            else _outcomes(case, parts, [*map(extents, boxes)], slabs.named(slab))
        )
        return zip(outputs, boxes, results, strict=True)

    def run(slab: Box) -> None:
        with arithmetic.applied():
            for output, box, result in compute(slab):
                output.write(box, result)
        crew.progress.advance(case.name, sum(spec.nbytes for spec in case.specs) // len(slabs.grid))

    crew.map(run, slabs.grid)
    if not case.op.family and len(slabs.grid) > 1:  # A wrong `split` would give a wrong golden, and no other sign.
        with arithmetic.applied():
            if not all(output.holds(box, result) for output, box, result in compute(slabs.straddling())):
                raise GoldenctlError(
                    f"{case.op.name} gives other results in other slabs: its rows are not independent along split"
                )
    warnings = sorted(arithmetic.warnings)
    for output in outputs:
        if count := output.verdict.unjudged:
            warnings.append(f"{count:,} of the {output.spec.size:,} elements of {output.spec.name} cannot be judged")
        if output.zeros_pass:
            warnings.append(ZEROS_PASS.format(output.spec.name))
    return Evaluation({output.spec.name: output.verdict for output in outputs}, warnings)
