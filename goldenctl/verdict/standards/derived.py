"""The two tests of a derived allowance: each element on its own, and the tensor as a whole."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from goldenctl.tensors import allowance, interval_allowance
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.uniform_allowance import Uniform
from goldenctl.verdict.standards.criterion import Criterion, Totals
from goldenctl.verdict.standards.derived_facts import Basis, Verdict
from goldenctl.verdict.standards.pair import OfPair, Pair

# Two roundings of nearly the same value differ by one step or none, so their difference has a deviation of at
# most half a step. No element's deviation counts as less.
LEAST_DEVIATION = 0.5
_JUST_FAILING = 1.001  # the least usage of an element beyond its room, where the quotient might round to 1


def _excuses(dtype: DType, allowed: Callable[[Pair], Array], is_open: Callable[[Pair], Array], pair: Pair) -> Array:
    """Marks the non-finite mismatches that pass: the allowance reaches overflow, or the element may be anything."""
    distance = np.abs(pair.actual.clip(-dtype.beyond, dtype.beyond) - pair.golden.clip(-dtype.beyond, dtype.beyond))
    room = allowed(pair)
    is_beyond = np.isfinite(pair.actual) & (np.abs(pair.actual) > dtype.max)  # which only a wider dump can be
    is_near = (distance <= room) & (room > 0) & ~(is_beyond & np.isinf(pair.golden))
    return np.where(room == np.inf, ~np.isfinite(pair.golden), is_near) | is_open(pair)


def by_interval(dtype: DType) -> Criterion:
    """Makes the criterion for an allowance of folder format 1."""

    def allowed(pair: Pair) -> Array:
        return interval_allowance.toward(pair.stored(), pair.actual < pair.golden, dtype)

    excuses = partial(_excuses, dtype, allowed, lambda _: np.asarray(False))
    return Criterion("auto", "derived per element", allowed, excuses=excuses, reads_table=True).with_factor_knob()


@lru_cache(256)
def _tests_of_elements(
    dtype: DType, uniform: Uniform | None, deviations: float, flushes: bool, has_open: bool
) -> tuple[OfPair, OfPair, OfPair]:
    """Gives the functions for the room, the usage and what may be anything. Tensors that share them share a loop."""

    def words(pair: Pair) -> Array:
        return uniform.words(decode(pair.golden_codes, dtype), dtype) if uniform else pair.stored()

    def allowed(pair: Pair) -> Array:
        room = allowance.toward(words(pair), pair.actual < pair.golden, pair.float_golden(), dtype)
        if not flushes:
            return room
        is_flushed = (pair.actual == 0) & (np.abs(pair.golden) < dtype.smallest_normal)
        return np.where(is_flushed, np.maximum(room, np.abs(pair.golden)), room)

    def reach_of(pair: Pair) -> Array:
        if uniform:
            return uniform.reach(pair.golden, dtype)
        reach = allowance.reach_of(pair.stored(), dtype)
        if has_open:
            reach[np.isnan(reach)] = np.inf
        return reach

    def measure(pair: Pair) -> Array:
        """Gives the usage: the error over the margin in deviations if it passes, and over its room if it fails."""
        reach, error = reach_of(pair), pair.float_error()
        scale = spacing(pair.golden, dtype)
        scale *= scale.dtype.type(deviations * LEAST_DEVIATION)
        np.maximum(scale, reach, out=scale)
        is_beyond = error > reach
        if not is_beyond.any():
            return error / scale
        room = allowed(pair)
        is_wrong = is_beyond & (error > room)
        usage = error / np.where(is_wrong, room, np.maximum(scale, np.where(is_beyond, room, 0)))
        if flushes:
            usage[is_beyond & ~is_wrong & (pair.actual == 0)] = 0  # That is no noise.
        return np.where(is_wrong, np.maximum(usage, _JUST_FAILING), usage)

    def is_open(pair: Pair) -> Array:
        return np.isnan(allowance.reach_of(words(pair), dtype))

    return allowed, measure, is_open


def by_variance(dtype: DType, verdict: Verdict) -> Criterion:
    has_open = bool(verdict.unjudged or verdict.ignored)
    allowed, measure, is_open = _tests_of_elements(
        dtype, verdict.uniform, verdict.deviations, verdict.flushes, has_open
    )

    def squares(pair: Pair, usage: Array) -> float:
        total = float(np.dot(usage, usage))
        return total if math.isfinite(total) else float(np.square(usage[np.isfinite(usage)], dtype=float).sum())

    def rms(totals: Totals) -> float:
        return verdict.deviations * math.sqrt(totals.counted / verdict.estimated) if verdict.estimated else 0.0

    def objection(totals: Totals) -> str | None:
        if round(rms(totals), 2) <= verdict.rms_limit:  # The limit has two decimals too.
            return None
        return (
            "every element is within its allowance, but the errors are too large as a whole: "
            f"their root mean square is {rms(totals):.3g} deviations, and the limit is {verdict.rms_limit:g}"
        )

    excuses = partial(_excuses, dtype, allowed, is_open)
    criterion = Criterion(
        "auto",
        "derived per element",
        allowed,
        measure,
        counts=squares,
        objection=objection,
        excuses=excuses,
        rms=rms,
        reads_table=not verdict.uniform,
    )
    return criterion.with_factor_knob(floor=lambda totals: rms(totals) / verdict.rms_limit)


def widest(basis: Basis, words: Array, golden: Array, dtype: DType) -> Array:
    """Gives the distance that is allowed on the wider side of each element."""
    if basis == "variance":
        return allowance.either_way(words, golden, dtype)
    return np.maximum(*(interval_allowance.toward(words, np.full(words.shape, side), dtype) for side in (True, False)))
