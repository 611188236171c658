"""The cross-check: a dump and a third party's baseline are both measured, and their errors are compared.

The definitions are those of `cross_check.py` in CANN's ops-test-kit. Ratios alone would pass any dump beside a baseline
that is as bad, so the lost elements of both are counted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View
from goldenctl.verdict.figures import Figures, each_block
from goldenctl.verdict.results import Against, CrossCheck, Ratio
from goldenctl.verdict.standards.by_dtype import typical_magnitude
from goldenctl.verdict.standards.criterion import Subject
from goldenctl.verdict.standards.published import LEVELS, SMALL_ERRORS_RATIO, limits_for, rounds_to
from goldenctl.verdict.target import Target

# An element is lost if it errs by more than this share of its value, and of the typical one. That is a whole step of
# e5m2, the coarsest format that the standard has numbers for.
LOST = 0.25


@dataclass(frozen=True)
class Party:
    """The errors of the dump, or of the baseline."""

    large: Figures  # where the exact value is not small
    small_errors: int
    lost: int

    @classmethod
    def joined(cls, parts: Sequence["Party"]) -> "Party":
        large = Figures.joined([part.large for part in parts])
        return cls(large, sum(part.small_errors for part in parts), sum(part.lost for part in parts))


@dataclass(frozen=True)
class Measured:
    """What one pass over the dump and the baseline has found."""

    figures: Figures  # of the whole dump
    against: Against
    dump: Party
    baseline: Party
    lost_by_zeros: int  # the elements that a tensor of zeros would lose


def measure(target: Target, subject: Subject, actual: View, baseline: View, crew: Crew) -> Measured:
    limits, dtype = limits_for(subject, "cross-check"), subject.dtype
    typical = typical_magnitude(target.golden) or limits.small

    def on_block(exact: Array, own: Array, theirs: Array) -> tuple[Figures, Party, Party, int]:
        size, has_value = np.abs(exact), np.isfinite(exact)
        is_finite = has_value & np.isfinite(own) & np.isfinite(theirs)
        is_large, is_small = is_finite & (size >= limits.small), is_finite & (size < limits.small)
        room = np.maximum(LOST * np.maximum(size, typical), dtype.smallest)

        def party(values: Array) -> Party:
            error = np.abs(values - exact)
            is_far = has_value & ~(error <= room)
            lost = np.count_nonzero(~rounds_to(exact[is_far], values[is_far], dtype))
            small_errors = np.count_nonzero(is_small & (error > limits.small_error))
            return Party(Figures.of_finite(values[is_large], exact[is_large]), int(small_errors), int(lost))

        return Figures.of(own, exact, dtype), party(own), party(theirs), int(np.count_nonzero(size > room))

    blocks, against = each_block(target, [actual, baseline], on_block, crew)
    figures, own, theirs, lost_by_zeros = zip(*blocks, strict=True)
    return Measured(Figures.joined(figures), against, Party.joined(own), Party.joined(theirs), sum(lost_by_zeros))


def compare(measured: Measured, subject: Subject, level: str) -> CrossCheck:
    """Divides the dump's figures by the baseline's. No divisor is less than the dtype's small value, or a count of 1."""
    small, dump, baseline = limits_for(subject, "cross-check").small, measured.dump, measured.baseline

    def ratio(figure: str) -> Ratio:
        own, theirs = getattr(dump.large, figure), getattr(baseline.large, figure)
        return Ratio(own, theirs, 1.0 if own == theirs == 0 else own / max(theirs, small), LEVELS[level][figure])

    own, theirs = dump.small_errors, baseline.small_errors
    counts = Ratio(own, theirs, own / max(theirs, 1), SMALL_ERRORS_RATIO)
    return CrossCheck(level, ratio("mare"), ratio("mere"), ratio("rmse"), counts)
