"""One traced step as LLVM instructions on vectors, with the result that NumPy gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldenctl.tensors.fusing.tracing import BOOL, COMPARISONS, SCANS, TESTS, Step

_ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_ON_BITS = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_ON_INTEGERS = {"add": "add", "subtract": "sub", "multiply": "mul", **_ON_BITS}
_ON_TRUTHS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and", **_ON_BITS}
_INSTRUCTIONS = {"f": _ON_FLOATS, "i": _ON_INTEGERS, "u": _ON_INTEGERS, "b": _ON_TRUTHS}
_INTRINSICS = {"absolute": "fabs", **{name: name for name in ("sqrt", "rint", "floor", "ceil", "trunc", "copysign")}}
_PREDICATES = dict(zip(COMPARISONS, ("lt", "le", "gt", "ge", "eq", "ne"), strict=True))
_CHOOSING = {"maximum": "greater", "fmax": "greater", "minimum": "less", "fmin": "less"}
_OF_ANY = {"array", "constant", "convert", "bits", "where", *_PREDICATES}
_OF_FLOATS = {*_INTRINSICS, *_CHOOSING, *SCANS, "square", "negative", *TESTS}
_OF_INTEGERS = {*_CHOOSING, "square", "negative", "absolute", "invert", "left_shift", "right_shift"}
_OTHERS = {"f": _OF_FLOATS, "i": _OF_INTEGERS, "u": _OF_INTEGERS, "b": {"invert"}}


def has_instructions(op: str, operands: np.dtype[Any]) -> bool:
    """Says whether a loop can do a step. Others, such as exp, are left to NumPy, whose last bits they must keep."""
    return op in _OF_ANY or op in _INSTRUCTIONS[operands.kind] or op in _OTHERS[operands.kind]


def is_held_by_loops(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def element_type(dtype: np.dtype[Any]) -> str:
    """Gives LLVM's type for an element in memory, where a truth takes a byte."""
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


@dataclass(frozen=True)
class Value:
    """An LLVM value that holds a vector of elements."""

    name: str
    dtype: np.dtype[Any]


@dataclass
class Writer:
    """Writes LLVM instructions to `lines`, which the caller points at one block or another."""

    width: int
    lines: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)
    _count: int = 0

    def type(self, dtype: np.dtype[Any]) -> str:
        return f"<{self.width} x {'i1' if dtype == BOOL else element_type(dtype)}>"

    def typed(self, x: Value) -> str:
        return f"{self.type(x.dtype)} {x.name}"

    def line(self, text: str) -> str:
        self._count += 1
        self.lines.append(f"%v{self._count} = {text}")
        return f"%v{self._count}"

    def constant(self, number: Any, dtype: np.dtype[Any]) -> Value:
        held = np.array(number, dtype)
        if dtype.kind == "f":
            element = f"{element_type(dtype)} 0x{int(held.astype(np.float64).view(np.uint64)):016X}"
        else:
            element = f"{'i1' if dtype == BOOL else element_type(dtype)} {int(held)}"
        return Value(f"<{', '.join([element] * self.width)}>", dtype)

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        return Value(self.line(f"{instruction} {self.typed(a)}, {b.name}"), a.dtype)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return Value(self.line(f"select {self.typed(condition)}, {self.typed(a)}, {self.typed(b)}"), a.dtype)

    def compare(self, op: str, a: Value, b: Value) -> Value:
        predicate = _PREDICATES[op]
        if a.dtype.kind == "f":
            instruction = f"fcmp {'u' if predicate == 'ne' else 'o'}{predicate}"
        else:
            sign = "" if predicate in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            instruction = f"icmp {sign}{predicate}"
        return Value(self.binary(instruction, a, b).name, BOOL)

    def _cast(self, instruction: str, x: Value, dtype: np.dtype[Any]) -> Value:
        return Value(self.line(f"{instruction} {self.typed(x)} to {self.type(dtype)}"), dtype)

    def convert(self, x: Value, dtype: np.dtype[Any]) -> Value:
        old, sign = x.dtype, "s" if "i" in (x.dtype.kind, dtype.kind) else "u"
        if dtype == BOOL:
            return self.compare("not_equal", x, self.constant(0, old))
        if old.kind == dtype.kind == "f":
            return self._cast("fpext" if dtype.itemsize > old.itemsize else "fptrunc", x, dtype)
        if dtype.kind == "f":
            return self._cast(f"{sign}itofp", x, dtype)
        if old.kind == "f":  # Out of range it gives some value, as in NumPy.
            return Value(self.line(f"freeze {self.typed(self._cast(f'fpto{sign}i', x, dtype))}"), dtype)
        if old == BOOL or dtype.itemsize > old.itemsize:
            return self._cast("sext" if old.kind == "i" else "zext", x, dtype)
        return self._cast("trunc" if dtype.itemsize < old.itemsize else "bitcast", x, dtype)

    def _intrinsic(self, name: str, *args: Value) -> Value:
        dtype = args[0].dtype
        function = f"{self.type(dtype)} @llvm.{name}.v{self.width}f{8 * dtype.itemsize}"
        self.declarations.add(f"declare {function}({', '.join(self.type(dtype) for _ in args)})")
        return Value(self.line(f"call {function}({', '.join(map(self.typed, args))})"), dtype)

    def _chosen(self, op: str, a: Value, b: Value) -> Value:
        chosen = self.select(self.compare(_CHOOSING[op], a, b), a, b)
        if a.dtype.kind != "f":
            return chosen
        tested = b if op in ("fmax", "fmin") else a
        return self.select(self.compare("not_equal", tested, tested), a, chosen)

    def _shifted(self, op: str, x: Value, count: Value) -> Value:
        """Writes a shift. As in NumPy, a count beyond the width shifts every bit out."""
        last = self.constant(8 * x.dtype.itemsize - 1, x.dtype)
        is_inside = Value(self.binary("icmp ule", count, last).name, BOOL)
        if op == "right_shift" and x.dtype.kind == "i":
            return self.binary("ashr", x, self.select(is_inside, count, last))
        shifted = self.binary("shl" if op == "left_shift" else "lshr", x, count)
        return self.select(is_inside, shifted, self.constant(0, x.dtype))

    def _unary(self, op: str, x: Value) -> Value:
        zero = self.constant(0, x.dtype)
        match op:
            case "square":
                return self.binary(_INSTRUCTIONS[x.dtype.kind]["multiply"], x, x)
            case "negative" if x.dtype.kind == "f":
                return Value(self.line(f"fneg {self.typed(x)}"), x.dtype)
            case "negative":
                return self.binary("sub", zero, x)
            case "absolute":
                return self.select(self.compare("less", x, zero), self._unary("negative", x), x)
            case "invert":
                return self.binary("xor", x, self.constant(~np.zeros((), x.dtype), x.dtype))
            case "isnan":
                return self.compare("not_equal", x, x)
            case "signbit":
                bits = self._cast("bitcast", x, np.dtype(f"i{x.dtype.itemsize}"))
                return self.compare("less", bits, self.constant(0, bits.dtype))
        magnitude, infinity = self._intrinsic("fabs", x), self.constant(np.inf, x.dtype)
        return self.compare("equal" if op == "isinf" else "less", magnitude, infinity)

    def step(self, step: Step, args: list[Value]) -> Value:
        op = step.op
        if op == "constant":
            return self.constant(step.constant, step.dtype)
        if op == "convert":
            return self.convert(args[0], step.dtype)
        if op == "bits":
            return self._cast("bitcast", args[0], step.dtype)
        if op == "where":
            return self.select(*args)
        if op in _PREDICATES:
            return self.compare(op, *args)
        if instruction := _INSTRUCTIONS[args[0].dtype.kind].get(op):
            return self.binary(instruction, *args)
        if op in _INTRINSICS and step.dtype.kind == "f":
            return self._intrinsic(_INTRINSICS[op], *args)
        if op in _CHOOSING:
            return self._chosen(op, *args)
        return self._shifted(op, *args) if op.endswith("shift") else self._unary(op, *args)
