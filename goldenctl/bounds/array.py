"""The array that formulas compute with. Its rules live in the modules beside this one."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partialmethod
from typing import Any, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from goldenctl.bounds.aliasing import Memory, makes_view
from goldenctl.bounds.arithmetic import current
from goldenctl.bounds.exact import Exact
from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import BOOL, INT64, Array, DType
from goldenctl.tensors.views import View

Rule = TypeVar("Rule", bound=Callable[..., Any])
Interval = tuple[Array, Array]

# By the name of the NumPy function or ufunc.
RULES: dict[str, Callable[..., Any]] = {}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


class NoRuleError(GoldenctlError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} has no error rule; write the formula with functions that have one, or declare the "
            "operator with derived=False to have it judged by the dtype rule"
        )


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True)
class Ranks:
    """For an index result: the first and last rank that each candidate may take, as [..., candidates, 2]."""

    table: Array
    axis: int | None  # the result's axis of ranks; None where only the best is asked for


@dataclass(eq=False, repr=False)
class Bounded(NDArrayOperatorsMixin):
    """Values, and how far from each a right kernel may be.

    Values are float64, int64, uint64 or bool. They stay in their file until something needs them, so that
    matmuls and sums can pull them a panel at a time.
    """

    source: Array | View
    bound: Array | None = None  # None: exact
    # For each cast upstream, how the values move in a kernel that skips it.
    shifts: dict[object, Array] = field(default_factory=dict)
    stored: DType | None = None  # a format known to hold every value
    ends: Interval | None = None  # a tighter interval than value ± bound, after a step or a kink
    exact: Exact | None = None
    growth: float = 0  # a matmul's error per unit of what its accumulator starts from
    uncast: "Callable[[], Bounded] | None" = None  # gives what a cast was applied to
    ranks: Ranks | None = None
    memory: Memory = field(default_factory=Memory)
    _magnitude: Array | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, View):
            self.stored = self.source.dtype
            return
        self.source = np.asarray(self.source)
        if self.bound is not None:
            self.bound = self.spread(self.bound)
        self.shifts = {cast: self.spread(shift) for cast, shift in self.shifts.items()}
        if self.ends:
            self.ends = self.spread(self.ends[0]), self.spread(self.ends[1])

    def spread(self, array: Any) -> Array:
        return np.asarray(array) if np.shape(array) == self.shape else np.broadcast_to(array, self.shape)

    @property
    def value(self) -> Array:
        if isinstance(self.source, View):
            self.source = widen(self.source.values(), self.source.dtype)
        return self.source

    @property
    def magnitude(self) -> Array:
        if self._magnitude is None:
            self._magnitude = np.asarray(np.abs(self.value))
        return self._magnitude

    @property
    def is_float(self) -> bool:
        return self.source.dtype.is_float if isinstance(self.source, View) else self.source.dtype.kind == "f"

    @property
    def is_exact(self) -> bool:
        return self.bound is None and not self.shifts

    def interval(self) -> Interval:
        """The least and greatest values that a right kernel may hold."""
        if self.ends:
            return self.ends
        low = high = self.value
        if self.bound is not None:
            low, high = low - self.bound, high + self.bound
        for shift in self.shifts.values():
            low, high = low + np.minimum(shift, 0), high + np.maximum(shift, 0)
        return np.asarray(low), np.asarray(high)

    def unbounded(self) -> Array:
        return np.asarray(False if self.bound is None or all_finite(self.bound) else self.bound == np.inf)

    def folded(self) -> "Bounded":
        """The same, with its shifts counted into its bound, for rules that cannot follow them."""
        if not self.shifts:
            return self
        return Bounded(self.value, total(self.bound, *map(np.abs, self.shifts.values())))

    def become(self, other: "Bounded") -> None:
        vars(self).update(vars(other), memory=self.memory)
        self.memory.write()

    def snapshot(self) -> "Bounded":
        """The same, safe from later in-place changes to this one."""
        return replace(self, memory=Memory())

    # What follows is NumPy's array interface.

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.source.size

    @property
    def dtype(self) -> DType:
        if self.stored or self.is_float:
            return self.stored or current().compute
        return BOOL if self.value.dtype == bool else INT64

    @property
    def T(self) -> "Bounded":
        return self.transpose()

    @property
    def mT(self) -> "Bounded":
        return self.swapaxes(-1, -2)

    def __repr__(self) -> str:
        return f"Bounded({self.value!r}, bound={self.bound!r})"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Bounded"]:
        return (self[row] for row in range(len(self)))

    def __array__(self, *_: object, **__: object) -> Array:
        raise NoRuleError("a function that turns its argument into a plain array")

    def item(self) -> Any:
        if not self.is_exact:
            raise NoRuleError("turning a computed value into a Python number")
        return self.value.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        return _call(function.__name__, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (out,) = kwargs.pop("out", (None,))
        if method == "reduce" and ufunc.__name__ in _REDUCTIONS:
            result = _call(_REDUCTIONS[ufunc.__name__], *inputs, **{"axis": 0, **kwargs})
        elif method != "__call__" or kwargs:
            raise NoRuleError(f"{ufunc.__name__} with {', '.join(kwargs) or method}")
        else:
            result = _call(ufunc.__name__, *inputs)
        if out is None:
            return result
        if not isinstance(out, Bounded):
            raise GoldenctlError("a plain array cannot take a result in place; write a = a + b, not a += b")
        out.become(result)
        return out

    def reshape(self, *shape: Any, **options: Any) -> "Bounded":
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> "Bounded":
        return _call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, first: int, second: int) -> "Bounded":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def astype(self, dtype: object, copy: bool = True) -> "Bounded":
        return _call("astype", self, dtype)

    def __getitem__(self, index: Any) -> "Bounded":
        return _call("getitem", self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(values, Bounded):
            self.memory.take_back(values.memory)
        self.become(_call("setitem", self, index, values))

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return _call(name, self, *args, **kwargs)


# fmt: off
for _name in ("all", "any", "argmax", "argmin", "argsort", "clip", "copy", "cumsum", "dot", "flatten", "max",
              "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "take", "var"):
    setattr(Bounded, _name, partialmethod(Bounded._method, _name))
# fmt: on


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name not in RULES:
        raise NoRuleError(name)
    given = [each for arg in args for each in (arg if isinstance(arg, list | tuple) else [arg])]
    operands = [each for each in given if isinstance(each, Bounded)]
    for operand in operands:
        operand.memory.check()
    try:
        result = RULES[name](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(RULES[name]).bind(*args, **kwargs)
        except TypeError as error:
            raise NoRuleError(f"{name} with these arguments ({error})") from None
        raise
    if any(result is operand for operand in operands):
        result = result.snapshot()
    if isinstance(args[0], Bounded) and makes_view(name, args):
        for view in result if isinstance(result, list) else [result]:
            view.memory = args[0].memory.view()
    return result


def widen(values: Array, dtype: DType | None = None) -> Array:
    if values.dtype.kind == "f":
        return values.astype(np.float64, copy=False)
    if values.dtype == bool or dtype is BOOL:
        return values.astype(bool, copy=False)
    return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)


def lift(operand: Any) -> Bounded:
    """Numbers and plain arrays are exact."""
    if isinstance(operand, Bounded):
        return operand
    values = np.asarray(operand)
    return Bounded(widen(values if values.dtype.kind in "fiub" else values.astype(np.float64)))


def on_values(function: Callable[..., Any], *values: Array) -> Array:
    """`function(*values)`, but uint64 and int64 do not meet in float64, as they would in NumPy."""
    if {value.dtype.kind for value in values} != {"i", "u"}:
        return np.asarray(function(*values))
    if all(value.min(initial=0) >= 0 for value in values):
        return np.asarray(function(*(value.astype(np.uint64) for value in values)))
    if all(value.max(initial=0) < np.uint64(2**63) for value in values if value.dtype.kind == "u"):
        return np.asarray(function(*(value.astype(np.int64) for value in values)))
    result = np.asarray(function(*(value.astype(object) for value in values)))
    return result if result.dtype == bool else np.asarray(result.astype(object) % 2**64).astype(np.uint64)


def between(value: Array, low: Array, high: Array, unbounded: Any) -> Bounded:
    """A result that is known by its interval."""
    reach = np.maximum(np.subtract(high, value, dtype=float), np.subtract(value, low, dtype=float))
    if not all_finite(reach):
        reach = np.fmax(reach, 0)
    return Bounded(value, np.where(unbounded, np.inf, reach) if np.any(unbounded) else reach, ends=(low, high))


def total(*terms: Any) -> Any:
    """The sum of the terms that are not None; None if none is."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def either(*operands: Bounded) -> Array:
    """Where any operand is unbounded."""
    found = np.asarray(False)
    for operand in operands:
        found = found | operand.unbounded()
    return found


def all_finite(bound: Array) -> bool:
    return bool(np.max(bound, initial=0) < np.inf)
