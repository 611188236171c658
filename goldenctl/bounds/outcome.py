"""From a formula's result to what is stored: the golden, rounded once, and what else may pass."""

from dataclasses import dataclass

import numpy as np

from goldenctl.bounds.array import Bounded, Ranks, all_finite
from goldenctl.bounds.casts import settled
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, Array, DType
from goldenctl.tensors.rounding import round_to, spacing
from goldenctl.tensors.views import View


@dataclass(frozen=True)
class Outcome:
    codes: Array
    words: Array | None = None  # the allowance; None where only the golden's own value is right
    ranks: Ranks | None = None


def outcome(x: Bounded, dtype: DType, ulps: int = 0) -> Outcome:
    """Any value from round(v - e) to round(v + e) passes, and any within `ulps` steps of the golden."""
    while x.uncast is not None and x.stored is dtype:  # This cast is the output's own rounding.
        x = x.uncast()
    if isinstance(x.source, View) and x.source.dtype is dtype:  # The elements were only moved.
        return Outcome(x.source.read(whole(x.shape)))
    codes = encode(settled(x, dtype), dtype)
    if x.is_exact or x.ranks:
        return Outcome(codes, ranks=x.ranks)
    golden = decode(codes, dtype).reshape(-1)
    low, high = (end.reshape(-1) for end in x.interval())
    distances = _float_distances if dtype.is_float else _integer_distances
    below, above = distances(golden, low, high, dtype)
    if ulps and dtype.is_float:
        step = spacing(golden, dtype) * np.isfinite(golden) * golden.dtype.type(ulps)
        below, above = np.maximum(below, step), np.maximum(above, step)
    if x.bound is not None and not all_finite(x.bound):
        is_unjudged = ~(x.bound.reshape(-1) < np.inf)
        below[is_unjudged] = above[is_unjudged] = np.inf
    return Outcome(codes, allowance.pack(below, above, dtype).reshape(x.shape))


def _float_distances(golden: Array, low: Array, high: Array, dtype: DType) -> tuple[Array, Array]:
    # A kernel's result passes through float32 on its way to anything narrower, so the ends may as well.
    ends = [end.astype(golden.dtype) for end in (low, high)]
    if dtype not in (FLOAT32, FLOAT64):
        ends = [round_to(end, dtype) for end in ends]
    if not dtype.min <= ends[0].min(initial=dtype.max) <= ends[1].max(initial=dtype.max) <= dtype.max:
        # Infinity counts as the value after the largest, so an interval can reach it and still end.
        limit = dtype.max if dtype.inf is None else dtype.beyond
        golden, *ends = (each.astype(np.float64).clip(-limit, limit) for each in (golden, *ends))
        widest = FLOAT64.max if dtype is FLOAT64 else FLOAT32.max / 2
        return np.abs(np.fmax(golden - ends[0], 0).clip(0, widest)), np.abs(
            np.fmax(ends[1] - golden, 0).clip(0, widest)
        )
    return np.abs(golden - ends[0]), np.abs(ends[1] - golden)


def _integer_distances(golden: Array, low: Array, high: Array, dtype: DType) -> tuple[Array, Array]:
    """A value that wraps on its way into `dtype` keeps the room that it had."""
    low, high = (np.rint(end) if end.dtype.kind == "f" else end for end in (low, high))
    below, above = np.subtract(golden, low, dtype=float), np.subtract(high, golden, dtype=float)
    if not all(each.min(initial=0) >= 0 and all_finite(each) for each in (below, above)):
        width = np.nan_to_num(np.subtract(high, low, dtype=float), posinf=0)
        has_wrapped = ~((below >= 0) & (below <= width))
        below, above = np.where(has_wrapped, width, below), np.where(has_wrapped, width, width - below)
    return np.abs(below, out=below), np.abs(above, out=above)
