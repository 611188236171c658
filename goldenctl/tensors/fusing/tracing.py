"""Running a function on a small sample of its arrays, and noting each operation.

The function can learn about values only through `max`, `min`, `any` and `all`. Each answer that it got is a guard,
and the trace holds for just those arrays that would give the same answers.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
TESTS = ("isnan", "isinf", "isfinite", "signbit")
_LOGICAL = {f"logical_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")} | {"logical_not": "invert"}
SCANS = {"running_add": "add", "running_maximum": "maximum"}  # along the last axis
BOOL = np.dtype(bool)


class NotTraceable(Exception):
    """The function does something that a trace cannot record, so it runs in NumPy."""


class Step(NamedTuple):
    """One traced operation on the earlier steps at the places `args`."""

    op: str  # a ufunc's name, a scan's, or array, constant, convert, bits, where or call
    args: tuple[int, ...]
    dtype: np.dtype[Any]
    detail: Any = None  # an array's place, a constant's bytes, or the function that NumPy is to run

    @property
    def constant(self) -> Any:
        return np.frombuffer(self.detail, self.dtype)[0]


@dataclass
class Trace:
    """The steps and guards of one run. `forced` answers the first guards, and the sample answers the others."""

    forced: Sequence[bool]
    steps: dict[Step, int] = field(default_factory=dict)
    guards: dict[int, bool] = field(default_factory=dict)  # by a step of truths: whether all of them hold

    def add(self, op: str, args: Sequence[int], dtype: np.dtype[Any], detail: Any = None) -> int:
        return self.steps.setdefault(Step(op, tuple(args), dtype, detail), len(self.steps))

    def holds(self, truths: "Traced") -> bool:
        turn = len(self.guards)
        answer = self.forced[turn] if turn < len(self.forced) else bool(truths.sample.all())
        return self.guards.setdefault(self.place(truths, BOOL), answer)

    def place(self, value: Any, dtype: np.dtype[Any]) -> int:
        """Gives the place of the step that has a traced array, or a constant, in `dtype`."""
        if isinstance(value, Traced):
            own = value.place()
            return own if value.dtype == dtype else self.add("convert", [own], dtype)
        plain = np.asarray(value)
        if plain.size > 1 and (plain != plain.flat[0]).any():  # What is made of constants alone is the same throughout.
            raise NotTraceable
        number = np.array(plain.flat[0]).astype(dtype)
        if dtype.kind in "iu" and number.item() != np.array(plain.flat[0]).item():
            raise NotTraceable
        return self.add("constant", (), dtype, number.tobytes())


@dataclass
class _Memory:
    """What an array holds now. Its views share this, so that they see what is changed in place."""

    place: int
    dtype: np.dtype[Any]


def _refuse(*_: object, **__: object) -> NoReturn:
    raise NotTraceable


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Traced) else value


class Traced(NDArrayOperatorsMixin):
    """Stands in for an array, and adds each operation on it to a trace."""

    def __init__(self, trace: Trace, sample: NDArray[Any], place: int | _Memory) -> None:
        self._trace, self.sample = trace, sample
        self._memory = place if isinstance(place, _Memory) else _Memory(place, sample.dtype)
        self.dtype, self.shape, self.ndim, self.itemsize = sample.dtype, sample.shape, sample.ndim, sample.itemsize

    def place(self) -> int:
        held = self._memory
        return held.place if held.dtype == self.dtype else self._trace.add("bits", [held.place], self.dtype)

    def _new(self, op: str, operands: Sequence[Any], dtype: np.dtype[Any], sample: Any) -> "Traced":
        args = [self._trace.place(each, dtype) for each in operands]
        return Traced(self._trace, sample, self._trace.add(op, args, sample.dtype))

    def _assign(self, new: "Traced") -> "Traced":
        if not self.sample.flags.writeable:  # It is the caller's.
            raise NotTraceable
        self.sample[...] = new.sample
        self._memory.place, self._memory.dtype = self._trace.place(new, self.dtype), self.dtype
        return self

    def _scanned(self, ufunc: np.ufunc) -> "Traced":
        if self.dtype.kind != "f" or self.shape[-1] == 1:
            raise NotTraceable
        return self._new(f"running_{ufunc.__name__}", [self], self.dtype, ufunc.accumulate(self.sample, -1))

    def looked_up(self, table: NDArray[Any]) -> "Traced":
        take = partial(table.take, mode="wrap")
        return Traced(self._trace, take(self.sample), self._trace.add("call", [self.place()], table.dtype, take))

    # What follows is NumPy's interface.

    __array__ = __bool__ = _refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "accumulate" and f"running_{ufunc.__name__}" in SCANS and options == {"axis": -1}:
            return self._scanned(ufunc)
        if method != "__call__" or ufunc.nout != 1 or ufunc.signature or options.keys() - {"dtype"}:
            raise NotTraceable
        samples, name = [*map(_sample, inputs)], ufunc.__name__
        sample = ufunc(*samples, **options)
        dtype = np.result_type(*samples) if name in (*COMPARISONS, *TESTS) else sample.dtype
        if {np.asarray(each).dtype.kind for each in samples} == {"i", "u"} and dtype.kind == "f":
            raise NotTraceable  # NumPy compares int64 with uint64 exactly.
        result = self._new(_LOGICAL.get(name, name), inputs, dtype, sample)
        return result if out is None else out[0]._assign(result)

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name == "where":
            sample = np.where(*map(_sample, args))
            places = [self._trace.place(each, sample.dtype if turn else BOOL) for turn, each in enumerate(args)]
            return Traced(self._trace, sample, self._trace.add("where", places, sample.dtype))
        if name == "broadcast_to":
            return Traced(self._trace, np.broadcast_to(self.sample, args[1]), self._memory)
        if name == "nan_to_num":
            return self._made_finite(**kwargs)
        if name in ("shape", "clip", "max", "min") and args[0] is self:
            return self.shape if name == "shape" else getattr(self, name)(*args[1:], **kwargs)
        raise NotTraceable

    def _made_finite(self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
        x: Any = self
        top = np.finfo(self.dtype).max
        result = np.where(x == -np.inf, -top if neginf is None else neginf, x)
        result = np.where(x == np.inf, top if posinf is None else posinf, result)
        return np.where(np.isnan(x), nan, result).astype(self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        if not copy and dtype == self.dtype:
            return self
        return Traced(self._trace, self.sample.astype(dtype), self._trace.place(self, np.dtype(dtype)))

    def view(self, dtype: Any) -> "Traced":
        if np.dtype(dtype).itemsize != self.itemsize or BOOL in (self.dtype, np.dtype(dtype)):
            raise NotTraceable
        return Traced(self._trace, self.sample.view(dtype), self._memory)

    def clip(self, low: Any, high: Any, out: "Traced | None" = None) -> Any:
        result: Any = np.minimum(np.maximum(self, low), high)
        return result if out is None else out._assign(result)

    def __setitem__(self, mask: "Traced", value: float) -> None:
        if mask.dtype != BOOL or np.ndim(value):
            raise NotTraceable
        chosen: Any = np.where(mask, np.array(value, self.dtype), self)
        self._assign(chosen)

    def all(self) -> bool:
        return self._trace.holds(self)

    def any(self) -> bool:
        return not self._trace.holds(self == 0)

    def max(self, initial: float | None = None) -> "_Extreme":
        return _Extreme(self, (operator.lt, operator.le), initial)

    def min(self, initial: float | None = None) -> "_Extreme":
        return _Extreme(self, (operator.gt, operator.ge), initial)


@dataclass(eq=False)
class _Extreme:
    """A traced maximum or minimum, which can only be compared. It meets a `bounding` test if every element does."""

    x: Traced
    bounding: tuple[Callable[[Any, Any], Any], ...]
    initial: float | None
    __array_ufunc__ = None

    def _meets(self, comparison: Callable[[Any, Any], Any], opposite: Callable[[Any, Any], Any], limit: float) -> bool:
        if comparison in self.bounding:
            return (self.initial is None or comparison(self.initial, limit)) and comparison(self.x, limit).all()
        return not self._meets(opposite, comparison, limit) and not np.isnan(self.x).any()

    __lt__ = partialmethod(_meets, operator.lt, operator.ge)
    __le__ = partialmethod(_meets, operator.le, operator.gt)
    __gt__ = partialmethod(_meets, operator.gt, operator.le)
    __ge__ = partialmethod(_meets, operator.ge, operator.lt)
    __eq__ = __bool__ = _refuse


def as_array(value: Any) -> NDArray[Any]:
    """Does `np.asarray` in code that may be traced. NumPy gives scalars where arrays have no axes."""
    return value if type(value) is Traced else np.asarray(value)  # type: ignore[return-value]


def looked_up(table: NDArray[Any], index: Any) -> NDArray[Any]:
    """Gives `table[index]` in code that may be traced."""
    return index.looked_up(table) if type(index) is Traced else table.take(index, mode="wrap")  # type: ignore[return-value]
