"""The array that formulas compute with. NumPy's functions reach it through `CALLS`, which this package fills."""

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.memory import Lens, Memory
from goldenctl.frontends.numpy.promotion import parse_dtype
from goldenctl.frontends.numpy.session import NoRuleError, certain_values, concretize
from goldenctl.frontends.registries import CALLS
from goldenctl.graph import leaves, moves, steps
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.node import Node
from goldenctl.tensors import trees
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.codec import convert
from goldenctl.tensors.dtypes import Array, DType, as_dtype, numpy_type

# Recording these would give a table an error, so on tables they are left to NumPy.
_ACCUMULATING = ("sum", "cumsum", "prod", "cumprod", "mean", "var", "std", "dot")


class Recorded(NDArrayOperatorsMixin):
    """Stands for a NumPy array, and records what is done to it as nodes.

    is_ordered: whether NumPy's strides for it would surely fall from the first axis to the last.
    is_contiguous: whether they would also leave no gaps.
    is_scalar: whether NumPy would have a scalar here, which nothing changes in place.
    """

    __slots__ = ("_lenses", "_memory", "_node", "_version", "is_contiguous", "is_ordered", "is_scalar")
    __array_priority__ = 100

    def __init__(
        self, node: Node, is_ordered: bool = True, is_scalar: bool = False, twin: "Recorded | None" = None
    ) -> None:
        self._memory: Memory = Memory(node, twin._memory if twin is not None else None)
        self._lenses: tuple[Lens, ...] = ()
        self._node, self._version = node, self._memory.version
        self.is_ordered = self.is_contiguous = is_ordered or node.ndim <= 1
        self.is_scalar = is_scalar and not node.shape

    @classmethod
    def over(cls, memory: Memory, is_ordered: bool) -> "Recorded":
        """Gives the array of a whole memory."""
        array = cls(memory.whole(), is_ordered)
        array._memory, array._version = memory, memory.version
        return array

    def shares_memory(self, other: "Recorded") -> bool:
        return self._memory is other._memory

    @property
    def node(self) -> Node:
        if self._version != self._memory.version or not self._memory.is_current:
            self._node, self._version = self._memory.read(self._lenses), self._memory.version
        return self._node

    def through(self, lens: Lens, is_ordered: bool = False, is_contiguous: bool = False) -> "Recorded":
        """Gives the view that a lens describes. For a scalar it gives a copy."""
        view = Recorded(lens.get(self.node))
        if not self.is_scalar:
            view._memory, view._lenses, view._version = self._memory, (*self._lenses, lens), self._memory.version
            view.is_ordered, view.is_contiguous = is_ordered and self.is_ordered, is_contiguous and self.is_contiguous
        return view

    def collides_with(self, source: "Recorded") -> bool:
        """Says whether assigning `source` would overwrite elements before NumPy reads them, as it may in vectors."""
        if self._memory is not source._memory or self.ndim != 1 or source.size != self.size or self.size < 2:
            return False
        to, start = (concretize(self._memory.places(each._lenses)).value.ravel() for each in (self, source))
        is_safe = abs(to[1] - to[0]) == abs(start[1] - start[0])
        return not is_safe and bool(np.isin(start, to[to != start]).any())

    def assign(self, new: Node) -> None:
        if self.is_scalar:
            raise TypeError("a NumPy scalar cannot be written to")
        new = moves.broadcast(as_stored(new, self.format), self.shape)
        if new is not self.node:
            self._memory.write(self._lenses, new)

    @property
    def format(self) -> DType:
        """Gives the dtype as goldenctl knows it, which tells HF32 and HiFloat8 from float32."""
        return self._node.dtype

    # What follows is NumPy's interface.

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self.format)

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def ndim(self) -> int:
        return self._node.ndim

    @property
    def size(self) -> int:
        return self._node.size

    @property
    def itemsize(self) -> int:
        return self.format.nbytes(1)

    @property
    def nbytes(self) -> int:
        return self.itemsize * self.size

    @property
    def flat(self) -> "Recorded":
        return call("ravel", self)

    @property
    def flags(self) -> SimpleNamespace:
        return SimpleNamespace(c_contiguous=self.is_contiguous, contiguous=self.is_contiguous, writeable=True)

    @property
    def T(self) -> "Recorded":
        return call("transpose", self)

    @property
    def mT(self) -> "Recorded":
        return call("swapaxes", self, -1, -2)

    def __repr__(self) -> str:
        return f"<recorded array {self.format}{list(self.shape)}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Recorded"]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(call("any", self == value))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if not self.node.is_constant or name in ("resize", "setflags"):
            raise NoRuleError(f"the array attribute {name}")
        if callable(method := getattr(np.ndarray, name)):
            return lambda *args, **kwargs: call("run_in_numpy", method, name, (self, *args), kwargs)
        return getattr(self.__array__(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Claims NumPy's class, so that `isinstance(x, np.ndarray)` takes the branch that it would in NumPy."""
        return self.dtype.type if self.is_scalar else np.ndarray

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        """Gives the values as a plain array. It is read-only, since a write to it could not reach this array."""
        if self.format.is_float and not self.node.is_constant:
            raise NoRuleError("a function that turns its argument into a plain array")
        plain = certain_values(self.node, "a plain array").astype(self.dtype).astype(dtype or self.dtype, copy=False)
        plain.flags.writeable = bool(copy)
        return plain

    def item(self) -> Any:
        """Gives the only element. A computed float stays recorded, so that its error is not lost."""
        if self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        if self.format.is_float and not self.node.is_constant:
            return Recorded(moves.reshape(self.node, ()), is_scalar=True)
        return certain_values(self.node, "item()").item()

    def tolist(self) -> Any:
        return certain_values(self.node, "tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(certain_values(steps.truth(self.node), "the truth"))

    def __float__(self) -> float:
        return float(certain_values(self.node, "float()").item())

    def __int__(self) -> int:
        whole = steps.elementwise("trunc", self.node) if self.format.is_float else self.node
        return int(certain_values(whole, "int()").item())

    def __index__(self) -> int:
        if self.format.kind != "int" or self.shape:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return int(call("round", self)) if ndigits is None else call("round", self, ndigits)

    def __format__(self, spec: str) -> str:
        return format(self.__array__()[()], spec) if spec else str(self)

    def __str__(self) -> str:
        return str(self.item()) if self.is_scalar and not self.format.is_float else repr(self)

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.__array__().item())

    def __dlpack__(self, *_: object, **__: object) -> object:
        raise NoRuleError("handing an array to another library")

    __dlpack_device__ = __dlpack__

    def __deepcopy__(self, _: object = None) -> "Recorded":
        return call("copy", self)

    __copy__ = __deepcopy__

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        prefix = "linalg." if "linalg" in function.__module__ else ""
        name = prefix + function.__name__
        if name not in CALLS or (name in _ACCUMULATING and call("are_tables", args, kwargs)):
            record = partial(call, "run_in_numpy", function, name, args, kwargs)
        else:
            record = partial(call, name, *args, **kwargs)
        return _or_measured(record, function, name, args, kwargs)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Refuses the call. With this method PyTorch accepts the array, which the PyTorch front end then converts."""
        raise NoRuleError("handing an array to PyTorch, in an operator without torch=True,")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if CALLS["are_tables"](inputs, kwargs):
            return CALLS["run_in_numpy"](getattr(ufunc, method), ufunc.__name__, inputs, kwargs)
        record = partial(CALLS["ufunc"], ufunc, method, *inputs, **kwargs)
        return _or_measured(record, getattr(ufunc, method), ufunc.__name__, inputs, kwargs)

    def __getitem__(self, index: Any) -> "Recorded":
        return CALLS["getitem"](self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        CALLS["setitem"](self, index, values)

    def reshape(self, *shape: Any, **options: Any) -> "Recorded":
        return call("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> "Recorded":
        return call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> "Recorded":
        return call("copy", self, order)

    def flatten(self, order: str = "C") -> "Recorded":
        return call("ravel", self, order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        self.assign(call("sort", self, axis).node)

    def astype(self, dtype: object, order: str = "K", casting: str = "unsafe", *, copy: bool = True) -> "Recorded":
        if not copy and parse_dtype(dtype) is self.format:
            is_itself = order == "K" or (order == "C" and self.is_contiguous)
            return self if is_itself else Recorded(self.node, is_ordered=False, twin=self)
        is_ordered = order == "C" or (order == "K" and self.is_ordered)
        return Recorded(steps.cast(self.node, parse_dtype(dtype), skippable=True), is_ordered, self.is_scalar)

    def view(self, dtype: object = None) -> "Recorded":
        if dtype is None or parse_dtype(dtype) is self.format:
            return self[...]
        bits, shape = parse_dtype(dtype).bits, self.shape
        if bits != self.format.bits:
            if min(bits, self.format.bits) < 8 or not shape:
                raise NoRuleError(f"this view of {self.format} as {parse_dtype(dtype)}")
            shape = (*shape[:-1], shape[-1] * self.format.bits // bits)
        return Recorded(moves.reshape(with_bits_as(self.node, parse_dtype(dtype)), shape), self.is_ordered, twin=self)

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(np, name), None, (self, *args), kwargs)

    def _in_place(self, name: str, /, other: Any) -> "Recorded":
        """Applies an operator such as `*=`. On a scalar it gives a new one, and leaves the old one unchanged."""
        if self.is_scalar:
            return getattr(operator, name)(self, other)
        return getattr(NDArrayOperatorsMixin, f"__i{name.rstrip('_')}__")(self, other)


_METHODS = """all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat round
squeeze std sum swapaxes take trace var"""
_IN_PLACE = "add sub mul truediv floordiv mod pow matmul lshift rshift and_ or_ xor"
for _name in _METHODS.split():
    setattr(Recorded, _name, partialmethod(Recorded._method, _name))
for _name in _IN_PLACE.split():
    setattr(Recorded, f"__i{_name.rstrip('_')}__", partialmethod(Recorded._in_place, _name))


def _or_measured(record: Callable[[], Any], function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Records a call by its rule, or else by measuring it."""
    try:
        return record()
    except NoRuleError:
        if kwargs.get("out") is not None:
            raise
    return CALLS["measured"](function, name, args, kwargs)


def call(name: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Records a call of the NumPy function of that name. Arguments that its rule does not take raise NoRuleError."""
    try:
        result = CALLS[name](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(CALLS[name]).bind(*args, **kwargs)
        except TypeError as error:
            raise NoRuleError(f"{name} with these arguments ({error})") from None
        raise
    return result if out is None else stored_in(out, result.node)


def stored_in(out: Any, result: Node) -> Recorded:
    if not isinstance(out, Recorded):
        raise GoldenctlError("a plain array cannot take a result in place; write a = a + b, not a += b")
    out.assign(result)
    return out


def as_stored(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else steps.cast(x, dtype, skippable=True)


def is_number(value: object) -> bool:
    """Says whether it is one of Python's own numbers, which unlike NumPy's scalars have no dtype."""
    return type(value) in (int, float, bool)


def lift(value: Any) -> Recorded:
    """Gives a value as a recorded array. Plain arrays and numbers become exact constants."""
    if isinstance(value, Recorded):
        return value
    if trees.instances(Recorded, value):
        return call("stack", value)
    if isinstance(value, np.ndarray) and type(value).__name__ in ("MaskedArray", "matrix"):
        raise NoRuleError(f"numpy's {type(value).__name__}")
    plain = np.asanyarray(value)
    node = leaves.constant(plain, as_dtype(plain.dtype))
    return Recorded(node, plain.flags.c_contiguous, isinstance(value, np.generic))


def node_as(value: Any, dtype: DType, rounds: bool = True) -> Node:
    """Gives an operand's node in the dtype of a step. Unless `rounds`, a number stays exact: 0.1 means a tenth."""
    if not is_number(value):
        return steps.retyped(lift(value).node, dtype)
    if dtype.kind == "int" and not dtype.min <= value <= dtype.max:
        raise OverflowError(f"Python integer {value} out of bounds for {dtype}")
    if dtype.is_float and rounds and value:
        with np.errstate(all="ignore"):
            value = convert(np.array(float(value)), dtype)
    return leaves.constant(value, dtype)


def result_of(node: Node, *operands: Any) -> Recorded:
    """Gives the new array that holds a result, which NumPy would lay out as its operands are."""
    return Recorded(node, all(map(_is_ordered, operands)), is_scalar=True)


def _is_ordered(operand: Any) -> bool:
    if isinstance(operand, Recorded):
        return operand.is_ordered
    return is_number(operand) or np.ndim(operand) <= 1 or lift(operand).is_ordered
