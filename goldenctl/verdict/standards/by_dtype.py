"""The allowance for a golden with no formula behind it, which scales with the golden."""

import numpy as np

from goldenctl.tensors.boxes import runs
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, DType
from goldenctl.tensors.views import View
from goldenctl.verdict.standards.criterion import Criterion, Subject
from goldenctl.verdict.standards.pair import Pair

# A sum of K terms of mixed sign, taken in order, has a deviation of at most √(K / 6) roundoffs of its typical size.
# Six deviations come to these at 700 thousand terms, and at 11 million.
_ROUNDOFFS_OF_A_LONG_SUM = {FLOAT32: 2**11, FLOAT64: 2**13}
_RUNS_SAMPLED, _RUN = 64, 256
MASK_BELOW = -1000.0  # Attention masks are -65504, -1e4, -1e9 and the like.
_GAP = 256  # Sizes this many times the next smaller one start a group of their own,
_ONE_IN = 500  # unless fewer than one value in this many lies below them. Both are chosen, not derived.
_GOLDEN_RATIO = 0.6180339887498949  # Its multiples spread evenly, and fall in with no period of the tensor.


def relative_allowance(dtype: DType) -> float:
    """Gives two ulps for a 16-bit format, one for a narrower one, and room for long sums for a wider one."""
    return dtype.roundoff * _ROUNDOFFS_OF_A_LONG_SUM.get(dtype, 4 if dtype.bits > 8 else 2)


def typical_magnitude(golden: View) -> float:
    """Gives the median size of the golden's values, from a fixed sample.

    Masks, and any group far above the rest, are left out: they would excuse errors in everything else.
    """
    if golden.size <= _RUNS_SAMPLED * _RUN:
        sample = golden.values().ravel()
    else:
        grid = runs(golden.shape, _RUN)
        places = (np.arange(_RUNS_SAMPLED) * _GOLDEN_RATIO % 1 * len(grid)).astype(int)
        sample = np.concatenate([golden.values(grid[int(place)]).ravel() for place in places])
    sizes = np.sort(np.abs(sample[np.isfinite(sample) & (sample != 0) & (sample > MASK_BELOW)]))
    gaps = np.flatnonzero(sizes[1:] / _GAP > sizes[:-1]) + 1
    gaps = gaps[gaps * _ONE_IN >= sizes.size]
    sizes = sizes[: gaps[0]] if gaps.size else sizes
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def by_dtype(subject: Subject) -> Criterion:
    dtype = subject.dtype
    relative = relative_allowance(dtype)
    of_sums = min(relative, relative_allowance(BFLOAT16))  # Those behind an 8-bit result are made in 16 bits or more.
    subnormal_step = dtype.smallest if dtype.bits <= 16 else 0.0
    floor = max(of_sums * typical_magnitude(subject.golden), subnormal_step)

    def allowed(pair: Pair) -> Array:
        room = pair.magnitude()
        room *= room.dtype.type(relative)
        room += room.dtype.type(floor)
        return room

    return Criterion("auto", f"the {dtype} rule: {relative:.3g} * |golden| + {floor:.3g}", allowed).with_factor_knob()
