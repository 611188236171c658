"""Defines the regimes: kinds of value on which kernels go wrong. Each changes ordinary values, at a few strengths.

Only exactly rounded operations are used, so that the results are the same bytes everywhere.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.rounding import round_to, spacing

_SHARES = np.array([1, 0.3, 0.1, 0.04])  # From 300, these pass where exp overflows float32, and then float16.
_FIRST_TILE = 256
_SCATTERING = 37  # shares no factor with the usual lengths
_ODD_ABOVE_FLOAT32 = 2**24 + 1


class Block(NamedTuple):
    """Holds some ordinary values of an input. A fiber is a run of them that the formula sums or compares together."""

    values: Array
    turn: Array  # how many earlier fibers have the same regime
    place: Array  # in the fiber
    length: int
    scale: float  # the size of the largest ordinary values
    dtype: DType
    narrower: DType | None  # the format of the result, if it has fewer digits

    @property
    def sign(self) -> Array:
        return np.where(self.turn % 2, 1, -1)


class Regime(NamedTuple):
    """Says how to change ordinary values into one kind of revealing ones, and which inputs that suits."""

    change: Callable[[Block, float], Array]
    strengths: Sequence[float] = (1,)  # from the harshest down
    for_floats: bool = True
    for_integers: bool = False
    for_fibers: bool = True
    for_elements: bool = True  # that is, where each fiber is one element
    spacing: int = 1  # As the regime of a whole input, it takes one fiber in this many.
    is_harsh: bool = False  # whether it makes values larger
    may_give: Callable[[Array], Array] | None = None  # tests for the results that are meant to be not finite


def _large(block: Block, top: float) -> Array:
    if block.length > 1:
        return block.values * (top / block.scale)
    return block.sign * top * _SHARES[block.turn // 2 % len(_SHARES)] * (1 + np.abs(block.values) / (8 * block.scale))


def _outlier(block: Block, size: float) -> Array:
    return np.where(block.place == min(block.length, _FIRST_TILE) * 3 // 7, -block.sign * size, block.values)


def _offset(block: Block, by: float) -> Array:
    """Shifts the values, but only so far that they stay some steps of their format apart."""
    return block.values + block.sign * min(by, block.scale / (16 * block.dtype.roundoff))


def _one_sign(sign: int, block: Block) -> Array:
    """Gives all values one sign. Every other float fiber ends nearest to zero, so a dropped tail loses its extreme."""
    gap = block.scale / 16 if block.dtype.is_float else 1
    is_nearest = (block.place == block.length - 1) & (block.turn % 2 == 0) & block.dtype.is_float
    return sign * np.where(is_nearest, gap / 2, np.minimum(np.abs(block.values) + gap, block.scale))


def _ties(block: Block, _: float) -> Array:
    if block.length == 1:
        return block.sign * (block.turn // 2 % 4 + 0.5)
    return np.rint(block.values * (2 / block.scale)) * (block.scale / 2)


def _masked(block: Block, _: float) -> Array:
    """Sets the start of a fiber to minus infinity, as when a mask hides the first tiles of a softmax's scores."""
    return np.where(block.place < block.length * (block.turn % 4) // 4, -np.inf, block.values)


def _rounding(block: Block, _: float) -> Array:
    """Gives a tie of the result's format, or the input to either side, which a second rounding takes for the tie."""
    target = block.narrower or block.dtype
    inner = round_to(block.values * (1 if target.is_float else 4 / block.scale), target, "trunc")
    step = np.copysign(spacing(inner, target), inner)
    tie = inner + step * (0.5 + (inner / step + block.turn // 3) % 2)  # after an even value, and then after an odd one
    return tie + (block.turn % 3 - 1) * spacing(tie, block.dtype)


def _nonfinite(block: Block, _: float) -> Array:
    return np.array([np.nan, np.inf, -np.inf]).take(block.turn, mode="wrap")


def _ends(block: Block, divisor: float) -> Array:
    least, most = int(block.dtype.min) // int(divisor), int(block.dtype.max) // int(divisor)
    ends = [least, most, least + 1, most - 1, min(_ODD_ABOVE_FLOAT32, most), max(-_ODD_ABOVE_FLOAT32, least)]
    return np.array(ends[: 2 if block.length > 1 else None], block.dtype.storage).take(block.turn, mode="wrap")


def _is_marked(block: Block) -> Array:
    """Picks one element of each fiber: the first, the last, and then others in turn."""
    others = block.turn * _SCATTERING % block.length
    return block.place == np.where(block.turn % 4 < 2, -(block.turn % 4) % block.length, others)


def _infinities(block: Block, sign: float) -> Array:
    """Gives each fiber one infinity, of that sign. With no sign, they alternate."""
    return np.where(_is_marked(block), (sign or block.sign) * np.inf, block.values)


def _signed_zeros(block: Block, _: float) -> Array:
    """Gives each fiber a negative zero. In every other fiber that is the largest value."""
    return np.where(_is_marked(block), -0.0, np.where(block.turn % 2, block.values, _one_sign(-1, block)))


def _integer_ties(block: Block, _: float) -> Array:
    """Gives integers just past a tie of bfloat16 or float32, which a rounding to a wider float takes for that tie."""
    top = block.dtype.bits - 2
    values = [2**top + 2 ** (top - digits) + 1 for digits in (8, 24) if digits < top] or [1]
    return np.array(values, block.dtype.storage).take(block.turn, mode="wrap")


REGIMES = {
    # The square of 300 overflows float16, and its exponential float32.
    "large": Regime(_large, (300, 30, 8), is_harsh=True),
    # These pass the finite numbers that kernels use for infinity, such as -10,000 and -65,504.
    "huge": Regime(_large, (1e6, 3e4), is_harsh=True),
    "outliers": Regime(_outlier, (300, 60, 12), for_elements=False, is_harsh=True),
    "offset": Regime(_offset, (1000, 100, 8), for_elements=False, is_harsh=True),
    "negative": Regime(lambda block, _: _one_sign(-1, block), for_integers=True, for_elements=False),
    "positive": Regime(lambda block, _: _one_sign(1, block), for_integers=True, for_elements=False),
    "zeros": Regime(lambda block, _: np.zeros_like(block.values), for_integers=True, spacing=2),
    # The mean square is then near the usual epsilons.
    "tiny": Regime(lambda block, size: block.values * (size / block.scale), (2.0**-9, 2.0**-5)),
    "ties": Regime(_ties),
    "masked": Regime(_masked, for_elements=False),
    "rounding": Regime(_rounding, for_fibers=False),
    "ends": Regime(_ends, (1, 2, 16, 2**16), for_floats=False, for_integers=True, is_harsh=True),
    "nonfinite": Regime(_nonfinite, for_fibers=False, spacing=2, is_harsh=True),
    "nans": Regime(lambda block, _: np.where(_is_marked(block), np.nan, block.values), spacing=3, may_give=np.isnan),
    "infinities": Regime(_infinities, (0, 1, -1), spacing=3, may_give=np.isinf),
    "signed_zeros": Regime(_signed_zeros, spacing=3),
    "subnormals": Regime(lambda block, _: block.values / block.scale * block.dtype.smallest_normal, spacing=2),
    "integer_ties": Regime(_integer_ties, for_floats=False, for_integers=True, for_fibers=False, spacing=2),
}
