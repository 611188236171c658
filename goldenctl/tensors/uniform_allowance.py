"""An allowance that is one number for a whole tensor. Its words follow from the golden, so they need no file."""

from dataclasses import dataclass

import numpy as np

from goldenctl.tensors import allowance
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.views import Recoded, View

_NEARLY = 16  # between two words: four stored steps of the reach, which are at most 6% of it


@dataclass(frozen=True)
class Uniform:
    """An allowance of either some `steps` of the golden's format, or a `share` of the golden's size."""

    steps: int = 0
    share: float = 0

    def reach(self, golden: Array, dtype: DType) -> Array:
        reach = spacing(golden, dtype) if self.steps else np.abs(golden)
        return reach if self.steps == 1 else reach * (self.steps or self.share)

    def words(self, golden: Array, dtype: DType) -> Array:
        reach = self.reach(golden, dtype)
        words = allowance.words_of(reach, dtype)
        if self.steps:
            return words
        # The golden does not tell on which side the exact value lay, so the reach is rounded to the nearest step.
        steps = reach / spacing(golden, dtype)
        rounds_up = np.rint(steps) > steps
        return allowance.with_steps(words, rounds_up, rounds_up)

    def in_place_of(self, words: Array, golden: Array, dtype: DType) -> tuple[Array, Array]:
        """Replaces `words` by its own wherever those are nearly the same, and says where that is."""
        own = self.words(golden, dtype)
        widest = own | allowance.FURTHER_STEPS
        serves = own == words if self.steps else (widest >= words) & (widest - words < _NEARLY)
        if not self.steps:  # Among subnormal values a share may be less than the one step that a rounding can move.
            serves &= (np.abs(golden) >= dtype.smallest_normal) | ((words & ~own & allowance.FURTHER_STEPS) == 0)
        return np.where(serves, own, words), serves


@Fused
def _words(uniform: Uniform, codes: Array, dtype: DType) -> Array:
    return uniform.words(decode(codes, dtype), dtype)


class UniformWords(Recoded):
    """The words of a uniform allowance, which are worked out from the golden as they are read."""

    def __init__(self, uniform: Uniform, golden: View) -> None:
        def words_of(codes: Array) -> Array:
            with np.errstate(all="ignore"):
                return _words(uniform, codes.ravel(), golden.dtype).reshape(codes.shape)

        super().__init__(golden, allowance.WORD, words_of)
