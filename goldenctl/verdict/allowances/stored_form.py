"""From a result's estimate to what is stored: the golden, rounded once, and what else may pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldenctl.model.rules.estimate import Estimate, is_bounded
from goldenctl.tensors import allowance
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import round_to, spacing
from goldenctl.tensors.uniform_allowance import Uniform

Ends = tuple[Array, Array]


@dataclass(frozen=True)
class Outcome:
    """What is stored for one tile of an output."""

    codes: Array
    words: Array | None = None  # the allowance; None where only the golden's own value is right
    uniform: Uniform | None = None
    is_uniform: Array | None = None  # for each word, whether it is the one that `uniform` gives

    def moved(self, move: Callable[[Array], Array]) -> "Outcome":
        words, is_uniform = (None if each is None else move(each) for each in (self.words, self.is_uniform))
        return Outcome(move(self.codes), words, self.uniform, is_uniform)


@dataclass(frozen=True)
class Margin:
    """The width of an allowance: from round(v - zs) to round(v + zs), and at least `ulps` steps from the golden."""

    deviations: float = 0  # z
    ulps: int = 0
    uniform: Uniform | None = None  # to be used where it serves


def outcome(x: Estimate, dtype: DType, margin: Margin, ends: Ends | None = None) -> Outcome:
    """Rounds an estimate into codes and an allowance. `ends` replace v - zs and v + zs, if they are known."""
    if not x.value.ndim:
        return outcome(x.moved(np.atleast_1d), dtype, margin, ends).moved(lambda array: array.reshape(()))
    low, high = ends or (None, None)
    codes, words, is_uniform = _codes_and_words(x.value, x.variance, low, high, dtype, margin)
    return Outcome(codes, words, margin.uniform, is_uniform)


@Fused
def _codes_and_words(
    value: Array, variance: Array | None, low: Array | None, high: Array | None, dtype: DType, margin: Margin
) -> tuple[Array, Array | None, Array | None]:
    codes = encode(value, dtype)
    if variance is None:
        return codes, None, None
    golden, has_ends = decode(codes, dtype), low is not None
    reach = np.sqrt(variance)
    reach *= margin.deviations
    if low is None or high is None:
        low, high = value - reach, value + reach
    if dtype.is_float:
        below, above = _float_distances(golden, low, high, dtype)
    else:
        below, above = _integer_distances(value, low, high, dtype)
    if has_ends or dtype.kind == "bool":  # A word adds one step at most, which may be too little after a jump.
        reach = np.fmax(np.add(below, above, dtype=float) / 2, np.maximum(below, above) - spacing(golden, dtype))
    reach = _stored_reach(reach, golden, value, (below, above), dtype, margin.ulps)
    if not is_bounded(variance):
        reach = np.where(variance < np.inf, reach, variance.astype(reach.dtype))
    words = allowance.words_of(reach, dtype)
    stored = allowance.reach_of(words, dtype)
    words = allowance.with_steps(words, below > stored, above > stored)
    if margin.uniform is None:
        return codes, words, None
    return codes, *margin.uniform.in_place_of(words, golden, dtype)


def _stored_reach(reach: Array, golden: Array, value: Array, distances: Ends, dtype: DType, ulps: int) -> Array:
    float_type = allowance.float_type(dtype)
    reach = reach.astype(float_type)
    if ulps and dtype.is_float:
        np.maximum(reach, spacing(golden, dtype) * float_type(ulps), out=reach)
    if not (reach.max() < FLOAT32.max / 2 and np.isfinite(golden).all()):
        # An infinite golden counts as the value after the largest. The cube unit saturates float16 in its place.
        saturates = (dtype is FLOAT16) & np.isfinite(value) & (reach > 0)
        is_finite = np.isfinite(golden)
        of_infinite = np.fmax(np.maximum(*distances), spacing(golden, dtype) * saturates)
        reach = np.where(is_finite, reach, of_infinite)
        reach = np.fmin(reach, np.finfo(float_type).max / 2).astype(float_type)
    return reach


def _float_distances(golden: Array, low: Array, high: Array, dtype: DType) -> Ends:
    # A kernel's result passes through float32 on its way to anything narrower, so the ends may as well.
    low, high = (end.astype(golden.dtype) for end in (low, high))
    if dtype not in (FLOAT32, FLOAT64):
        low, high = round_to(low, dtype), round_to(high, dtype)
    if not (low.min() >= dtype.min and high.max() <= dtype.max):
        limit = dtype.max if dtype.inf is None else dtype.beyond
        golden, low, high = (each.astype(np.float64).clip(-limit, limit) for each in (golden, low, high))
        return np.fmax(golden - low, 0), np.fmax(high - golden, 0)
    return golden - low, high - golden


def _integer_distances(value: Array, low: Array, high: Array, dtype: DType) -> Ends:
    """Gives the room below and above an integer. One that wraps on its way into `dtype` keeps the room it had."""
    if dtype.kind == "bool":
        may_flip = ((low <= 0) & (high >= 0) & (low != high)) if value.dtype != bool else low != high
        return may_flip * (value != 0) * 1.0, may_flip * (value == 0) * 1.0
    value, low, high = (np.rint(each) if each.dtype.kind == "f" else each for each in (value, low, high))
    below, above = np.subtract(value, low, dtype=float), np.subtract(high, value, dtype=float)
    return np.nan_to_num(np.abs(below), posinf=0), np.nan_to_num(np.abs(above), posinf=0)
