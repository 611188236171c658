"""The standards that the field uses. Each is one function from its settings to a criterion."""

import math
from typing import Any, NamedTuple

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.codec import decode, encode, ordinals
from goldenctl.tensors.dtypes import BFLOAT16, E4M3, E5M2, FLOAT16, FLOAT32, FLOAT64, HF32, Array, DType
from goldenctl.tensors.rounding import spacing
from goldenctl.verdict.standards.criterion import Criterion, Knob, Subject, Totals
from goldenctl.verdict.standards.pair import Pair, distance


class Limits(NamedTuple):
    dtype: DType
    mixed_tolerance: float
    mixed_floor: float
    ttk_rtol: float
    ttk_atol: float
    ttk_cap: float
    mere_threshold: float
    small: float  # Below this, the cross-check counts errors instead of measuring them,
    small_error: float  # if they are above this.


# These numbers are the standards' own. docs/checking.md says whose each standard is.
_LIMITS = (
    Limits(FLOAT16, 2**-10, 0.1, 2**-9, 2**-9, 0.1, 2**-10, 2**-11, 2**-16),
    Limits(BFLOAT16, 2**-7, 0.1, 2**-6, 2**-6, 1, 2**-7, 2**-8, 2**-16),
    Limits(FLOAT32, 2**-13, 0.01, 2**-10, 2**-16, 0.01, 2**-13, 2**-14, 2**-30),
    Limits(HF32, 2**-10, 0.1, 2**-9, 2**-10, 0.1, 2**-11, 2**-12, 2**-28),
    Limits(E4M3, 2**-3, 1, 2**-2, 2**-4, 4, 2**-3, 2**-4, 2**-6),
    Limits(E5M2, 2**-2, 1, 2**-1, 2**-3, 8, 2**-2, 2**-3, 2**-5),
)
_PYPTO_ZERO, _PYPTO_MOST_ZEROS = 1e-6, 1000
_MIXED_CAP_ULPS = 32
MERE_GUARD = 1e-7  # keeps the divisor from zero
MERE_MOST = 10  # the limit of the largest error, as a multiple of the mean's
_ALLCLOSE_RTOL = 1e-5  # NumPy's default
COSINE_GAP = 0.01  # the limit of 1 - cosine
# The cross-check's limits of the ratios of figures, from the most lenient level on.
LEVELS = {
    "L0": {"mare": 10.0, "mere": 2.0, "rmse": 2.0},
    "L1": {"mare": 5.0, "mere": 1.5, "rmse": 1.5},
    "L2": {"mare": 2.0, "mere": 1.2, "rmse": 1.2},
}
USUAL_LEVEL = "L1"
SMALL_ERRORS_RATIO = 2.0
NEEDS_BASELINE = "the cross-check standard needs a third party's results: give --baseline, or baseline= in Python"


def exact(subject: Subject) -> Criterion:
    if not subject.dtype.is_float:
        return Criterion("exact", "equal values", lambda _: 0.0)

    def differs(pair: Pair) -> Array:
        if pair.same_format:
            return ~pair.same_bits() * np.float32(2)
        unequal = (pair.actual != pair.golden) | (np.signbit(pair.actual) != np.signbit(pair.golden))
        return (unequal & ~np.isnan(pair.golden)) * np.float32(2)

    return Criterion("exact", "equal bits", lambda _: 0.0, differs, is_bitwise=True)


def ulp(subject: Subject, ulp: int = 1) -> Criterion:
    dtype = subject.dtype

    def steps(pair: Pair) -> Array:
        actual = pair.actual_codes if pair.actual_dtype is dtype else encode(pair.actual, dtype)
        golden = pair.golden_codes if pair.golden_dtype is dtype else encode(pair.golden, dtype)
        larger = np.maximum(np.abs(pair.actual), pair.magnitude()).astype(float)
        is_outside = larger >= dtype.beyond  # Encoded, these would land a step away.
        apart = distance(ordinals(actual, dtype), ordinals(golden, dtype)).astype(np.float64)
        return apart if pair.same_format else np.where(is_outside & (pair.error > 0), np.inf, apart)

    return Criterion(
        "ulp",
        f"within {ulp} ulp of {dtype}",
        allowed=lambda pair: ulp * spacing(pair.golden, dtype),
        measure=lambda pair: steps(pair) / ulp,
        knobs=[Knob("ulp", steps, is_whole=True)],
    )


def _linear(standard: str, description: str, rtol: float, atol: float, **more: Any) -> Criterion:
    """Makes a published criterion that allows atol + rtol * |golden|."""
    return Criterion(standard, description, lambda pair: atol + rtol * pair.magnitude(), is_published=True, **more)


def allclose(subject: Subject, rtol: float | None = None, atol: float = 1e-8, max_bad: float = 0) -> Criterion:
    usual = _ALLCLOSE_RTOL if subject.dtype.is_float else 0.0
    relative = usual if rtol is None else rtol
    forgiven = subject.count_of(max_bad)
    knobs = [
        Knob("atol", lambda pair: pair.float_error() - relative * pair.magnitude(), lambda _: forgiven),
        Knob("rtol", lambda pair: (pair.float_error() - atol) / pair.magnitude(), lambda _: forgiven),
    ]
    description = f"{atol:g} + {relative:g} * |golden|" + (f", {forgiven:,} forgiven" if forgiven else "")
    return _linear("allclose", description, relative, atol, forgiven=forgiven, knobs=knobs)


def pypto(subject: Subject, eps: float = 1e-3) -> Criterion:
    """Makes the criterion of PyPTO's resultCmp, which works in float32."""
    size = np.float32(subject.size)
    precision: Any = np.float64 if subject.golden.dtype is FLOAT64 else np.float32  # or it could overflow into a pass

    def need(pair: Pair) -> Array:
        golden = pair.golden.astype(precision, copy=False)
        error = np.abs(pair.actual.astype(precision, copy=False) - golden)
        return np.fmin(error, error / np.abs(golden))

    def zeros(pair: Pair, _: Array) -> float:
        limit = np.float32(_PYPTO_ZERO)
        return int(np.count_nonzero((np.abs(pair.actual) <= limit) & (pair.magnitude() > limit)))

    def objection(totals: Totals) -> str | None:
        if totals.counted > _PYPTO_MOST_ZEROS:
            return f"{totals.counted:,.0f} elements are zero where the golden is not; {_PYPTO_MOST_ZEROS:,} may be"
        return None

    forgiven = int(size * np.float32(eps))
    knob = Knob("eps", need, lambda values: np.floor(size * values), lambda t: math.inf if objection(t) else 0)
    return Criterion(
        "pypto",
        f"eps {eps:g}, {forgiven:,} forgiven",
        allowed=lambda pair: eps * np.maximum(pair.magnitude(), 1),
        measure=lambda pair: need(pair) / np.float32(eps),
        forgiven=forgiven,
        counts=zeros,
        objection=objection,
        knobs=[knob],
    )


def limits_for(subject: Subject, standard: str) -> Limits:
    dtype: DType = HF32 if subject.hf32 and subject.dtype is FLOAT32 else subject.dtype
    for limits in _LIMITS:
        if limits.dtype is dtype:
            return limits
    raise GoldenctlError(f"the {standard} standard has no numbers for {dtype}")


def _mixed(standard: str, subject: Subject, rtol: float, atol: float, cap: Any) -> Criterion:
    forgiven = subject.size // 100

    def objection(totals: Totals) -> str | None:
        if totals.max_error > cap(totals):
            return f"the largest error, {totals.max_error:.6g}, is above the cap of {cap(totals):.6g}"
        return None

    description = f"{atol:.3g} + {rtol:.3g} * |golden| for 99%, and a cap"
    criterion = _linear(standard, description, rtol, atol, forgiven=forgiven, objection=objection)
    name = "times the tolerances and cap"
    return criterion.with_factor_knob(name, forgiven=lambda _: forgiven, floor=lambda t: t.max_error / cap(t))


def mixed(subject: Subject) -> Criterion:
    limits = limits_for(subject, "mixed")

    def cap(totals: Totals) -> float:
        step = float(spacing(np.array(totals.golden_at_max_error), limits.dtype))
        return max(limits.mixed_floor, _MIXED_CAP_ULPS * step)

    return _mixed("mixed", subject, limits.mixed_tolerance, limits.mixed_tolerance, cap)


def mixed_ttk(subject: Subject) -> Criterion:
    limits = limits_for(subject, "mixed-ttk")
    return _mixed("mixed-ttk", subject, limits.ttk_rtol, limits.ttk_atol, lambda _: limits.ttk_cap)


def mere(subject: Subject) -> Criterion:
    """Limits the mean and the maximum relative error. Both limits are strict."""
    threshold = limits_for(subject, "mere").mere_threshold
    most = MERE_MOST * threshold

    def relative(pair: Pair) -> Array:
        return pair.error / (pair.magnitude() + MERE_GUARD)

    def mean_of(totals: Totals) -> float:
        return totals.counted / max(subject.size, 1)

    def objection(totals: Totals) -> str | None:
        mean = mean_of(totals)
        return None if mean < threshold else f"the mean relative error, {mean:.6g}, is not below {threshold:.6g}"

    return Criterion(
        "mere",
        f"relative error below {threshold:.3g} on average and {most:.3g} at most",
        allowed=lambda pair: most * (pair.magnitude() + MERE_GUARD),
        measure=lambda pair: relative(pair) / math.nextafter(most, 0),
        counts=lambda pair, _: float(np.nansum(relative(pair), dtype=np.float64)),
        objection=objection,
        knobs=[Knob("T", lambda pair: relative(pair) / MERE_MOST, floor=mean_of)],
        is_published=True,
    )


def rounds_to(exact: Array, values: Array, dtype: DType) -> Array:
    """Marks the values that are the exact ones, rounded to `dtype`. That includes NaN, and overflow to infinity."""
    rounded = decode(encode(exact, dtype), dtype)
    return (values == rounded) | (np.isnan(values) & np.isnan(rounded)) | (values == exact)


def _by_figures(standard: str, description: str, dtype: DType) -> Criterion:
    """Makes a criterion that judges only NaN and infinities. `verdict/acceptance.py` then judges the figures."""
    return Criterion(
        standard,
        description,
        allowed=lambda _: math.inf,
        measure=lambda pair: np.zeros(pair.error.shape, np.float32),
        excuses=lambda pair: rounds_to(pair.golden, pair.actual, dtype),
        judges_figures=True,
    )


def cosine(subject: Subject) -> Criterion:
    return _by_figures("cosine", f"a cosine of at least {1 - COSINE_GAP:g}", subject.dtype)


def cross_check(subject: Subject, level: str = USUAL_LEVEL) -> Criterion:
    limits_for(subject, "cross-check")
    ratios = ", ".join(f"{figure} {limit:g}" for figure, limit in LEVELS[level].items())
    return _by_figures("cross-check", f"{level}, ratios to the baseline within {ratios}", subject.dtype)
