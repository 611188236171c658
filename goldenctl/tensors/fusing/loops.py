"""A loop over three axes that works out some steps, as LLVM's text and as machine code.

It takes one table of int64: the three sizes, each array's strides along the first two axes, and each array's address.
It returns a bit for each guard that some element breaks.

Pointers have types and constants list their elements, since numba pins llvmlite to versions that read nothing newer.
"""

import ctypes
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from goldenctl.tensors.fusing.geometry import WIDTH
from goldenctl.tensors.fusing.instructions import Value, Writer, element_type
from goldenctl.tensors.fusing.tracing import BOOL, SCANS, Step

_FLAGS, _BYTES = np.dtype(np.uint32), np.dtype(np.uint8)
MOST_GUARDS = 8 * _FLAGS.itemsize
_OLDEST_LLVM = 14  # that of llvmlite 0.41
_COMPILING = threading.Lock()

_FRAME = """{declarations}
declare i32 @llvm.vector.reduce.or.v{width}i32({flags})
declare i64 @llvm.smin.i64(i64, i64)
define i32 @loop(i64* %table) nounwind "min-legal-vector-width"="512" {{
entry:
{entry}
%rows = mul i64 %size0, %size1
%last = sub i64 %size2, {width}
br label %row
row:
%r = phi i64 [0, %entry], [%next_r, %row_end]
%row_flags = phi {flags} [zeroinitializer, %entry], [%new_flags, %row_end]
%r0 = udiv i64 %r, %size1
%r1 = urem i64 %r, %size1
{row}
br label %body
body:
%start = phi i64 [0, %row], [%next_start, %body]
%flags = phi {flags} [%row_flags, %row], [%new_flags, %body]
{carried}
%i = call i64 @llvm.smin.i64(i64 %start, i64 %last)
{body}
%next_start = add i64 %start, {width}
%has_more = icmp slt i64 %next_start, %size2
br i1 %has_more, label %body, label %row_end
row_end:
%next_r = add i64 %r, 1
%has_rows = icmp slt i64 %next_r, %rows
br i1 %has_rows, label %row, label %exit
exit:
%broken = call i32 @llvm.vector.reduce.or.v{width}i32({flags} %new_flags)
ret i32 %broken
}}"""


class _LoopWriter(Writer):
    def __init__(self, width: int, arrays: int) -> None:
        super().__init__(width)
        self._arrays = arrays
        self.blocks: dict[str, list[str]] = {"entry": [], "row": [], "carried": [], "body": []}
        for axis in range(3):
            self.blocks["entry"].append(f"%size{axis} = add i64 {self._from_table(axis)}, 0")

    def _from_table(self, place: int) -> str:
        self.lines = self.blocks["entry"]
        return self.line(f"load i64, i64* {self.line(f'getelementptr i64, i64* %table, i64 {place}')}")

    def _row_of(self, array: int, element: str) -> str:
        """Gives the pointer to an array's row, with its type."""
        outer, inner, address = map(self._from_table, (3 + 2 * array, 4 + 2 * array, 3 + 2 * self._arrays + array))
        self.lines = self.blocks["row"]
        offset = self.line(f"add i64 {self.line(f'mul i64 {outer}, %r0')}, {self.line(f'mul i64 {inner}, %r1')}")
        return f"{element}* " + self.line(f"inttoptr i64 {self.line(f'add i64 {address}, {offset}')} to {element}*")

    def _elements_of(self, array: int, dtype: np.dtype[Any]) -> str:
        """Gives the pointer to the vector of an array that is due, with its type."""
        element, vector = element_type(dtype), self.type(dtype)
        row = self._row_of(array, element)
        self.lines = self.blocks["body"]
        first = self.line(f"getelementptr {element}, {row}, i64 %i")
        return f"{vector}* " + self.line(f"bitcast {element}* {first} to {vector}*")

    def load(self, array: int, dtype: np.dtype[Any], is_same_along_row: bool) -> Value:
        held = _BYTES if dtype == BOOL else dtype
        vector, element = self.type(held), element_type(held)
        if is_same_along_row:
            one = self.line(f"load {element}, {self._row_of(array, element)}, align 1")
            first = self.line(f"insertelement {vector} poison, {element} {one}, i32 0")
            name = self.line(f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer")
        else:
            name = self.line(f"load {vector}, {self._elements_of(array, held)}, align 1")
        return self.convert(Value(name, held), BOOL) if dtype == BOOL else Value(name, held)

    def store(self, array: int, x: Value) -> None:
        self.lines = self.blocks["body"]
        stored = self.convert(x, _BYTES) if x.dtype == BOOL else x
        pointer = self._elements_of(array, stored.dtype)
        self.lines.append(f"store {self.typed(stored)}, {pointer}, align 1")

    def scan(self, step: Step, x: Value) -> Value:
        """Writes a running sum or maximum, which starts from its identity. That of a sum is -0, since 0 + -0 is 0."""
        self.lines = self.blocks["body"]
        op, carried = SCANS[step.op], self.blocks["carried"]
        start, before = self.constant(-0.0 if op == "add" else -np.inf, x.dtype), f"%before{len(carried)}"
        after = self.step(step._replace(op=op), [Value(before, x.dtype), x])
        carried.append(f"{before} = phi {self.type(x.dtype)} [{start.name}, %row], [{after.name}, %body]")
        return after

    def text(self, guards: Sequence[Value]) -> str:
        self.lines, flags = self.blocks["body"], Value("%flags", _FLAGS)
        for bit, truths in enumerate(guards):
            flags = self.select(truths, flags, self.binary("or", flags, self.constant(1 << bit, _FLAGS)))
        self.lines.append(f"%new_flags = or {self.typed(flags)}, zeroinitializer")
        blocks = {name: "\n".join(lines) for name, lines in self.blocks.items()}
        declarations = "\n".join(sorted(self.declarations))
        return _FRAME.format(declarations=declarations, width=self.width, flags=self.type(_FLAGS), **blocks)


def loop_text(
    steps: Mapping[int, Step],
    reads: Sequence[int],
    per_row: Collection[int],
    writes: Sequence[int],
    guards: Sequence[int],
) -> str:
    """Writes a loop in LLVM's text. Steps are given by their places, and those in `per_row` are constant in a row."""
    is_narrow = all(step.dtype.itemsize <= 4 for step in steps.values())
    has_scans = any(step.op in SCANS for step in steps.values())
    writer = _LoopWriter(1 if has_scans else WIDTH if is_narrow else WIDTH // 2, len(reads) + len(writes))
    values, of_rows = dict[int, Value](), set(per_row)
    for place, step in steps.items():
        if place in reads:
            values[place] = writer.load(reads.index(place), step.dtype, place in per_row)
        elif step.op in SCANS:
            values[place] = writer.scan(step, values[step.args[0]])
        else:
            if of_rows.issuperset(step.args):
                of_rows.add(place)
            writer.lines = writer.blocks["row" if place in of_rows else "body"]
            values[place] = writer.step(step, [values[arg] for arg in step.args])
    for array, place in enumerate(writes, len(reads)):
        writer.store(array, values[place])
    return writer.text([values[place] for place in guards])


@cache
def _llvm() -> Any:
    """Loads LLVM. Gives None on a system that has no usable llvmlite, or that forbids making machine code."""
    try:
        from llvmlite import binding

        binding.check_jit_execution()
    except (ImportError, OSError):
        return None
    if binding.llvm_version_info[0] < _OLDEST_LLVM:
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def is_loaded() -> bool:
    return bool(_llvm.cache_info().currsize)


@lru_cache(512)
def _compiled(text: str) -> Callable[[bytes], int] | None:
    if (llvm := _llvm()) is None:
        return None
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system.
        features = ""
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_char_p)(engine.get_function_address("loop"))
    function.engine = engine  # The code lives as long as its engine.
    return function


def compiled(text: str) -> Callable[[bytes], int] | None:
    with _COMPILING:
        return _compiled(text)
