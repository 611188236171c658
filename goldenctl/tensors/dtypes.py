"""Number formats, as data. A new format is one row of `DTYPES`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from goldenctl.errors import GoldenctlError, did_you_mean

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class DType:
    """A number format: its names, its range and precision, and how its codes are stored."""

    name: str
    tag: str  # PyPTO's name, as config.json holds it
    kind: Literal["float", "int", "bool"]
    bits: int
    storage: str  # the NumPy type of one element's code; 4-bit codes are unpacked to a byte
    min: float
    max: float
    fraction: int = 0  # stored mantissa bits
    emin: int = 0  # exponent of the smallest normal value
    inf: int | None = None  # the code of +inf
    nan: int | None = None  # the code of the one NaN that goldenctl writes
    aliases: tuple[str, ...] = ()
    # For a format that is not sign, biased exponent, mantissa: the value of each code.
    table: tuple[float, ...] = ()

    def __repr__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype[Any]:
        """Gives the nearest NumPy type, so that `np.zeros(shape, x.dtype)` and `np.finfo` work in formulas."""
        if self.is_native:
            return np.dtype(bool if self.kind == "bool" else self.storage)
        return np.dtype(np.float16 if self.name == "float16" else np.float32)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_native(self) -> bool:
        """Says whether the codes are already values that NumPy computes with."""
        return not self.is_float or self.bits >= 32

    @cached_property
    def roundoff(self) -> float:
        """Gives the unit roundoff, which is the largest relative error of rounding to nearest."""
        return 2.0 ** -(self.fraction + 1)

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0**self.emin

    @cached_property
    def smallest(self) -> float:
        return 2.0 ** (self.emin - self.fraction)

    @cached_property
    def beyond(self) -> float:
        """Gives the value that would follow `max`. Infinity counts as this when distances are measured."""
        if self.bits == 64:
            return self.max
        return self.max + 2.0 ** (math.frexp(self.max)[1] - 1 - self.fraction)

    def holds(self, other: "DType") -> bool:
        """Says whether every value of `other` is one of this format's."""
        if other is self:
            return True
        if self.table or other.min < self.min or other.max > self.max:
            return False
        if not other.is_float:
            return not self.is_float or other.bits <= self.fraction + 1
        return self.is_float and other.fraction <= self.fraction and other.smallest >= self.smallest

    def nbytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8


def _integer(bits: int, signed: bool, *aliases: str) -> DType:
    name = f"int{bits}" if signed else f"uint{bits}"
    low = -(2 ** (bits - 1)) if signed else 0
    storage = f"<{name[0]}{max(bits // 8, 1)}"
    short = (f"{name[0]}{bits}",) if bits > 8 else ()  # To NumPy, i4 and i8 count bytes.
    spellings = (f"{name}_t", *short, *([f"s{bits}"] if signed else []), *aliases)
    return DType(name, f"DT_{name.upper()}", "int", bits, storage, low, low + 2**bits - 1, aliases=spellings)


def _float(name: str, tag: str, bits: int, fraction: int, emin: int, top: float, **more: Any) -> DType:
    storage = f"<f{bits // 8}" if bits >= 32 else f"<u{max(bits // 8, 1)}"
    return DType(name, tag, "float", bits, storage, more.pop("low", -top), top, fraction, emin, **more)


def _hifloat8_value(code: int) -> float:
    sign, body = -1.0 if code & 0x80 else 1.0, f"{code & 0x7F:07b}"
    if body == "0000000":
        return math.nan if code else 0.0
    if code & 0x7F == 0x6F:
        return sign * math.inf
    for prefix, exponent_bits in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)):
        if body.startswith(prefix):
            field, mantissa = body[len(prefix) :][:exponent_bits], body[len(prefix) + exponent_bits :]
            magnitude = int("1" + field[1:], 2) if field else 0  # The field is a sign, and the bits after a hidden 1.
            exponent = -magnitude if field.startswith("1") else magnitude
            return sign * 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))
    return sign * 2.0 ** (int(body, 2) - 23)


_MAX32, _MAX64 = float(np.finfo(np.float32).max), float(np.finfo(np.float64).max)

# fmt: off
DTYPES = {dtype.name: dtype for dtype in (
    _float("float32", "DT_FP32", 32, 23, -126, _MAX32, inf=0x7F800000, nan=0x7FC00000,
           aliases=("f32", "float", "single")),
    _float("float16", "DT_FP16", 16, 10, -14, 65504.0, inf=0x7C00, nan=0x7E00, aliases=("f16", "half")),
    _float("bfloat16", "DT_BF16", 16, 7, -126, 255 * 2.0**120, inf=0x7F80, nan=0x7FC0,
           aliases=("bfloat16_t",)),
    _float("float64", "DT_DOUBLE", 64, 52, -1022, _MAX64, inf=0x7FF << 52, nan=0x7FF8 << 48,
           aliases=("fp64", "f64")),
    _float("hf32", "DT_FP32", 32, 10, -126, 2047 * 2.0**117, inf=0x7F800000, nan=0x7FC00000,
           aliases=("tf32", "hifloat32")),
    _float("float8_e4m3fn", "DT_FP8E4M3", 8, 3, -6, 448.0, nan=0x7F,
           aliases=("e4m3", "e4m3fn", "fp8_e4m3fn", "float8_e4m3")),
    _float("float8_e5m2", "DT_FP8E5M2", 8, 2, -14, 57344.0, inf=0x7C, nan=0x7E, aliases=("e5m2",)),
    _float("float4_e2m1fn", "DT_FP4_E2M1", 4, 1, 0, 6.0, aliases=("fp4", "e2m1", "float4_e2m1")),
    _float("float4_e1m2fn", "DT_FP4_E1M2", 4, 2, 0, 1.75, aliases=("e1m2", "float4_e1m2")),
    _float("float8_e8m0fnu", "DT_FP8E8M0", 8, 0, -127, 2.0**127, low=2.0**-127, nan=0xFF,
           aliases=("e8m0", "float8_e8m0"), table=(*(2.0**power for power in range(-127, 128)), math.nan)),
    _float("hifloat8", "DT_HF8", 8, 1, -21, 32768.0, inf=0x6F, nan=0x80, aliases=("hif8", "hifloat8_t"),
           table=tuple(map(_hifloat8_value, range(256)))),
    _integer(4, True), _integer(8, True), _integer(16, True, "short"), _integer(32, True, "int"),
    _integer(64, True, "long"), *(_integer(bits, False) for bits in (4, 8, 16, 32, 64)),
    DType("bool", "DT_BOOL", "bool", 8, "<u1", 0, 1, aliases=("boolean",)),
)}
# fmt: on

FLOAT16, BFLOAT16, HF32 = DTYPES["float16"], DTYPES["bfloat16"], DTYPES["hf32"]
FLOAT32, FLOAT64 = DTYPES["float32"], DTYPES["float64"]
E4M3, E5M2 = DTYPES["float8_e4m3fn"], DTYPES["float8_e5m2"]
E2M1, E1M2 = DTYPES["float4_e2m1fn"], DTYPES["float4_e1m2fn"]
E8M0, HIFLOAT8 = DTYPES["float8_e8m0fnu"], DTYPES["hifloat8"]
INT8, INT32, INT64, BOOL = DTYPES["int8"], DTYPES["int32"], DTYPES["int64"], DTYPES["bool"]
UINT8, UINT64 = DTYPES["uint8"], DTYPES["uint64"]


def _plain(spelling: str) -> str:
    lower = spelling.strip().lower().rpartition(".")[2]  # torch.float16, np.float16
    return lower.removeprefix("dt_").replace("_", "")


_BY_SPELLING = {
    _plain(spelling): dtype
    for dtype in reversed(DTYPES.values())
    for spelling in (dtype.name, dtype.tag, *dtype.aliases)
}


def as_dtype(spelling: object) -> DType:
    """Gives the format that is meant by a name in any usual spelling, or by a NumPy, ml_dtypes or PyTorch type."""
    if isinstance(spelling, DType):
        return spelling
    name = np.dtype(spelling).name if isinstance(spelling, type | np.dtype) else str(spelling)
    if dtype := _BY_SPELLING.get(_plain(name)):
        return dtype
    raise GoldenctlError(f"unknown dtype {name!r}{did_you_mean(name, DTYPES)}")


def carrier(dtype: DType) -> np.dtype[Any]:
    """Gives the NumPy type that holds a format's values while a formula is evaluated."""
    return np.dtype(np.float64) if dtype.is_float else dtype.dtype


def needs_ml_dtypes(dtype: DType) -> bool:
    if dtype in (FLOAT16, HIFLOAT8, E1M2):
        return False
    return not dtype.is_native or dtype.bits == 4


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """Gives NumPy's type, or else ml_dtypes'. float32 stands in for HF32, HiFloat8 and e1m2, which neither has."""
    if not needs_ml_dtypes(dtype):
        return dtype.dtype
    import ml_dtypes  # slow to import, and most calls do without it

    return np.dtype(getattr(ml_dtypes, dtype.name))
