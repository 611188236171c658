"""A function that is compiled once it has taken about as long in NumPy as compiling it takes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np

from goldenctl.tensors.fusing.geometry import WIDTH, Geometry
from goldenctl.tensors.fusing.tracing import SCANS, NotTraceable, Trace, Traced

if TYPE_CHECKING:
    from goldenctl.tensors.fusing.program import Arrays, Program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Answers = tuple[bool, ...]  # to a trace's guards, in order

SMALLEST = WIDTH  # elements
# These are in passes over one element, of which NumPy makes two or three in a nanosecond. The first two are per step.
COST_OF_A_CALL, COST_OF_TRACING = 2_000, 100_000
COST_OF_A_LOOP, COST_OF_A_COMPILED_STEP, COST_OF_LOADING = 10_000_000, 250_000, 200_000_000
_MOST_VARIANTS, _MOST_SIGNATURES, _MOST_OPERANDS = 12, 256, 32
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 2, 64


@dataclass
class _Variant:
    """One compiled trace. `form` is the function's result, with each array replaced by its `_Place`."""

    program: "Program"
    form: Any
    spent: int = 0  # on it in NumPy


@dataclass
class _Kind:
    """The traces for one kind of arguments. The one that last held comes first."""

    variants: list[_Variant] = field(default_factory=list)
    is_traceable: bool = True
    spent: int = 0  # on each step in NumPy, before any trace


@dataclass(frozen=True)
class _Place:
    place: int


def _mapped(result: Any, change: Callable[[Any], Any]) -> Any:
    return tuple([_mapped(each, change) for each in result]) if type(result) is tuple else change(result)


def _varies(argument: object) -> bool:
    """Says whether an argument is an array with axes. Any other counts as a constant."""
    return isinstance(argument, np.ndarray) and argument.ndim > 0


def _as_constant(argument: Any) -> Any:
    if isinstance(argument, np.ndarray | np.generic):
        return argument.dtype, argument.tobytes()
    return type(argument), repr(argument) if isinstance(argument, float) else argument


def _kind_of(argument: Any) -> Hashable:
    return (argument.dtype, *(size > 1 for size in argument.shape)) if _varies(argument) else _as_constant(argument)


class Fused(Generic[Arguments, Result]):
    """Compiles a function whose every element depends only on the same element of its arrays, which may broadcast.

    Its other arguments must be hashable. It returns arrays of the whole shape and constants, perhaps in tuples.
    """

    scans = False
    spent_by_all = 0  # in NumPy

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self._function: Callable[..., Result] = function
        self._kinds: dict[Hashable, _Kind] = {}
        self._signatures: dict[Hashable, tuple[Geometry, _Kind] | None] = {}

    def __call__(self, *args: Arguments.args, **_: Arguments.kwargs) -> Result:
        return self.expecting(0, args)

    def expecting(self, elements: int, args: Sequence[Any]) -> Result:
        """Calls the function on one part of so many elements. It may then be compiled before it has cost anything."""
        arrays, signature, is_small = [], list[Hashable](), True
        for each in args:
            if type(each) is np.ndarray and each.ndim:
                arrays.append(each)
                signature.append((each.shape, each.strides, each.dtype))
                is_small = is_small and each.size < SMALLEST
            elif type(each) is Traced:
                return self._function(*args)
            else:
                signature.append(each if each is None else _as_constant(each))
        if is_small:
            return self._function(*args)
        try:
            found = self._signatures[key := tuple(signature)]
        except KeyError:
            found = self._signatures[key] = self._classified(args, arrays)
        return self._run(*found, args, arrays, elements) if found else self._function(*args)

    def _classified(self, args: Sequence[Any], arrays: "Arrays") -> tuple[Geometry, _Kind] | None:
        """Gives the geometry and the kind of some arguments, or None if no loop can take them."""
        if len(self._signatures) > _MOST_SIGNATURES:
            self._signatures = {}
        if len(self._kinds) > _MOST_SIGNATURES:
            self._kinds = {}
        if len(arrays) > _MOST_OPERANDS or not (geometry := Geometry.of(arrays, self.scans)):
            return None
        return geometry, self._kinds.setdefault((geometry.per_row, *map(_kind_of, args)), _Kind())

    def _run(self, geometry: Geometry, kind: _Kind, args: Sequence[Any], arrays: "Arrays", expected: int) -> Result:
        """Runs the loop whose guards hold for these arrays. NumPy does the work if there is none."""
        cost = geometry.size + COST_OF_A_CALL
        if not kind.variants and kind.spent + expected < COST_OF_TRACING:
            kind.spent += cost
            return self._function(*args)
        known: Answers = ()  # what these arrays answer to the first guards
        while variant := self._variant(kind, known, args, geometry.per_row):
            program = variant.program
            if not (program.is_compiled or _is_worth_compiling(variant, cost, expected)):
                break
            if not (ran := program.run(arrays, geometry)):
                break
            results, answers = ran
            if answers == program.answers:
                if variant is not kind.variants[0]:
                    kind.variants = [variant, *(each for each in kind.variants if each is not variant)]
                return _mapped(variant.form, lambda each: results[each.place] if type(each) is _Place else each)  # noqa: B023
            first_other = next(turn for turn, each in enumerate(program.answers) if each != answers[turn])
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
        from goldenctl.tensors.fusing.program import Program  # Small cases never load this.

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


def _is_worth_compiling(variant: _Variant, cost: int, expected: int) -> bool:
    """Counts one more call in NumPy, and says whether those and the expected ones cost more than compiling."""
    from goldenctl.tensors.fusing.loops import is_loaded

    program = variant.program
    variant.spent += cost * program.passes
    Fused.spent_by_all += cost * program.passes
    due = expected * program.passes
    if not is_loaded() and Fused.spent_by_all + due < COST_OF_LOADING:
        return False
    return variant.spent + due >= sum(COST_OF_A_LOOP + COST_OF_A_COMPILED_STEP * length for length in program.lengths)
