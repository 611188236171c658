"""A function that is compiled once it has taken about as long in NumPy as compiling it takes."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np

from goldenctl.tensors.fusing.tracing import SCANS, NotTraceable, Trace, Traced

if TYPE_CHECKING:
    from goldenctl.tensors.fusing.program import Arrays, Geometry, Program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Answers = tuple[bool, ...]  # to a trace's guards, in order

SMALLEST = 1 << 15  # elements. For fewer, NumPy is as quick as finding the loop.
# These are in passes over one element, of which NumPy makes two or three in a nanosecond.
COST_OF_A_LOOP, COST_OF_AN_INSTRUCTION, COST_OF_LOADING = 8_000_000, 100_000, 200_000_000
_MOST_VARIANTS, _MOST_KINDS, _MOST_OPERANDS = 12, 256, 32
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 2, 64
_SPENT: Counter[int] = Counter()  # by program. Cases that differ only in their sizes share one.


@dataclass
class _Variant:
    """One compiled trace. `form` is the function's result, with each array replaced by its `_Place`."""

    program: "Program"
    form: Any


@dataclass
class _Kind:
    """The traces for one kind of arguments. The one that last held comes first."""

    variants: list[_Variant] = field(default_factory=list)
    is_traceable: bool = True


@dataclass(frozen=True)
class _Place:
    place: int


def _mapped(result: Any, change: Callable[[Any], Any]) -> Any:
    return tuple(_mapped(each, change) for each in result) if isinstance(result, tuple) else change(result)


def _varies(argument: object) -> bool:
    """Says whether an argument is an array with axes. Any other counts as a constant."""
    return isinstance(argument, np.ndarray) and argument.ndim > 0


def _kind_of(argument: Any) -> tuple[Any, Any]:
    if isinstance(argument, np.ndarray | np.generic):
        return argument.dtype, tuple(size > 1 for size in argument.shape) or argument.tobytes()
    return type(argument), repr(argument) if isinstance(argument, float) else argument


class Fused(Generic[Arguments, Result]):
    """Compiles a function whose every element depends only on the same element of its arrays, which may broadcast.

    Its other arguments must be hashable. It returns arrays of the whole shape and constants, perhaps in tuples.
    If it is known to be due for `expected` elements, that time counts from the first call.
    """

    scans = False

    def __init__(self, function: Callable[Arguments, Result], expected: int = 0) -> None:
        self._function: Callable[..., Result] = function
        self._expected = expected
        self._kinds: dict[Hashable, _Kind] = {}

    def __call__(self, *args: Arguments.args, **_: Arguments.kwargs) -> Result:
        for each in args:
            if type(each) is np.ndarray and each.size >= SMALLEST and each.ndim:
                return self._call_on_large_arrays(args)
        return self._function(*args)

    def _call_on_large_arrays(self, args: Sequence[Any]) -> Result:
        from goldenctl.tensors.fusing.program import Geometry  # Small cases never load this.

        arrays = [each for each in args if _varies(each)]
        geometry = Geometry.of(arrays, self.scans) if len(arrays) <= _MOST_OPERANDS else None
        if geometry is None:
            return self._function(*args)
        per_row = tuple(place for place, strides in enumerate(geometry.strides) if not strides[-1])
        if len(self._kinds) > _MOST_KINDS:
            self._kinds = {}
        kind = self._kinds.setdefault((per_row, *map(_kind_of, args)), _Kind())
        known: Answers = ()  # what these arrays answer to the first guards
        while variant := self._variant(kind, known, args, per_row):
            if not (ran := _run(variant.program, arrays, geometry, self._expected)):
                break
            results, answers = ran
            if answers == variant.program.answers:
                kind.variants = [variant, *(each for each in kind.variants if each is not variant)]
                return _mapped(variant.form, lambda each: results[each.place] if isinstance(each, _Place) else each)  # noqa: B023
            first_other = next(turn for turn, each in enumerate(variant.program.answers) if each != answers[turn])
            known = answers[: first_other + 1]
        return self._function(*args)

    def _variant(self, kind: _Kind, known: Answers, args: Sequence[Any], per_row: Sequence[int]) -> _Variant | None:
        for variant in kind.variants:
            if variant.program.answers[: len(known)] == known:
                return variant
        if not kind.is_traceable or len(kind.variants) >= _MOST_VARIANTS:
            return None
        try:
            with np.errstate(all="ignore"):
                variant = self._traced(known, args, per_row)
        except Exception:  # If the fault is the function's own, NumPy will raise it again.
            kind.is_traceable = bool(kind.variants)
            return None
        kind.variants.append(variant)
        return variant

    def _traced(self, known: Answers, args: Sequence[Any], per_row: Sequence[int]) -> _Variant:
        from goldenctl.tensors.fusing.program import Program

        trace, given, samples, results = Trace(known), [], list[Any](), list[int]()
        for each in args:
            if _varies(each):
                rows = [slice(-_SAMPLED_ROWS, None)] * (each.ndim - 1)
                sample = np.array(each[(*rows, slice(-_SAMPLED_COLUMNS, None))])
                sample.flags.writeable = False
                each = Traced(trace, sample, trace.add("array", (), each.dtype, len(samples)))
                samples.append(sample)
            given.append(each)

        def placed(result: Any) -> Any:
            if not (isinstance(result, Traced) or _varies(result)):
                return result
            if result.shape != np.broadcast(*samples).shape:
                raise NotTraceable
            results.append(trace.place(result, result.dtype))
            return _Place(len(results) - 1)

        form = _mapped(self._function(*given), placed)
        if not self.scans and any(step.op in SCANS for step in trace.steps):
            raise NotTraceable
        return _Variant(Program(trace, results, per_row), form)


class FusedScans(Fused[Arguments, Result]):
    """Also compiles running sums and maxima along the last axis, for which NumPy holds the interpreter lock."""

    scans = True


def _run(program: "Program", arrays: "Arrays", geometry: "Geometry", expected: int) -> Any:
    """Runs a program as machine code. Gives None while it has not yet cost enough to be worth compiling."""
    from goldenctl.tensors.fusing.loops import is_loaded

    _SPENT[program.key] += math.prod(geometry.shape) * program.passes
    cost = sum(COST_OF_A_LOOP + COST_OF_AN_INSTRUCTION * length for length in program.lengths)
    due = expected * program.passes
    if _SPENT[program.key] + due < cost or not (is_loaded() or _SPENT.total() + due >= COST_OF_LOADING):
        return None
    return program.run(arrays, geometry)
