"""Gives a result its acceptance figures, and judges it by the standards that rest on them: cosine and cross-check."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import Recoded, View
from goldenctl.verdict import cross_check
from goldenctl.verdict.figures import Figures, each_block
from goldenctl.verdict.judge import Judged, arrange, wrong_size
from goldenctl.verdict.results import Against, CrossCheck
from goldenctl.verdict.standards.published import COSINE_GAP, LEVELS, MERE_MOST, NEEDS_BASELINE, limits_for
from goldenctl.verdict.target import values_in

# A baseline is no result of this formula if it loses this share of what zeros would lose. It is chosen, not derived.
_MOST_LOST = 0.25


def _baseline_view(judged: Judged, baseline: Contents) -> View:
    """Gives the baseline in the golden's shape. One that is wider than the dump is rounded, as the kernel had to."""
    own, theirs = judged.dump.dtype, baseline.dtype
    least = min(own.fraction, judged.subject.dtype.fraction)
    cause = "so its errors are no measure for the dump's"
    require(theirs.is_float and theirs.fraction >= least, f"the baseline is {theirs}, coarser than {own}, {cause}")
    view = arrange(baseline, judged.target)
    if view is None:
        raise GoldenctlError(wrong_size(baseline, judged.target, "baseline"))
    if theirs.fraction <= own.fraction:
        return view
    judged.result.notes.append(f"the baseline is {theirs}, wider than the dump, so it is rounded to {own}")
    return Recoded(view, own, lambda codes: np.asarray(encode(decode(codes, theirs), own)))


def _excesses(found: CrossCheck) -> str:
    """Words the ratios that are above their limits, and names the strictest level that would pass."""
    over = [f"{name} {x.ratio:.4g} > {x.limit:g}" for name, x in found.ratios().items() if not x.ratio <= x.limit]
    if not over:
        return ""
    passing = [
        level
        for level, limits in LEVELS.items()
        if all(x.ratio <= limits.get(name, x.limit) for name, x in found.ratios().items())
    ]
    other = f"; it would pass {passing[-1]}" if passing else ""
    return f"against the baseline's, its errors have ratios above {found.level}: {', '.join(over)}{other}"


@dataclass(frozen=True)
class Acceptance:
    """Completes the verdict on one dump, whose NaN and infinities have been judged already."""

    judged: Judged
    by_auto: Callable[[], Judged]  # judges the same dump by the default verdict
    crew: Crew

    def _record(self, figures: Figures, against: Against) -> None:
        result = self.judged.result
        result.mere, result.mare, result.rmse, result.cosine = figures.mere, figures.mare, figures.rmse, figures.cosine
        result.measured_against = against

    def with_figures(self) -> Judged:
        judged, dtype = self.judged, self.judged.subject.dtype
        assert judged.actual
        blocks, against = each_block(
            judged.target, [judged.actual], lambda exact, values: Figures.of(values, exact, dtype), self.crew
        )
        self._record(Figures.joined(blocks), against)
        return judged

    def beside_mere(self) -> Judged:
        """Adds the figures to a verdict of `mere`, which is by the golden. A note says if they would not pass it."""
        result, limit = self.with_figures().result, limits_for(self.judged.subject, "mere").mere_threshold
        assert result.mere is not None and result.mare is not None
        if result.status == "pass" and not (result.mere < limit and result.mare < MERE_MOST * limit):
            result.notes.append("it passes against the rounded golden, but its MERE or MARE is above the limit")
        return self.judged

    def _failure(self, message: str, by_auto: Judged) -> Judged:
        """Fails the dump. These standards mark no element as wrong, so findings go by what `auto` marks."""
        result = self.judged.result
        result.status, result.message = "fail", message
        if by_auto.result.status == "fail":
            return replace(by_auto, result=result, criterion=replace(by_auto.criterion, knobs=[]))
        if by_auto.result.status == "pass":
            result.notes.append("auto would pass this dump: its errors are within rounding noise")
        return self.judged

    def by_cosine(self) -> Judged:
        result = self.with_figures().result
        assert result.cosine is not None
        # The golden itself must pass, even where it has underflowed to zeros.
        if result.status != "pass" or not result.max_abs_error:
            return self.judged
        result.allowance_used = (1 - result.cosine) / COSINE_GAP
        if 1 - result.cosine <= COSINE_GAP:
            return self.judged
        return self._failure(f"the cosine, {result.cosine:.6g}, is below {1 - COSINE_GAP:g}", self.by_auto())

    def by_cross_check(self, baseline: Callable[[], Contents] | None, level: str) -> Judged:
        judged, result = self.judged, self.judged.result
        assert judged.actual
        if baseline is None:
            raise GoldenctlError(NEEDS_BASELINE)
        theirs = _baseline_view(judged, baseline())
        measured = cross_check.measure(judged.target, judged.subject, judged.actual, theirs, self.crew)
        self._record(measured.figures, measured.against)
        if result.status != "pass":
            return judged
        if measured.baseline.lost > _MOST_LOST * measured.lost_by_zeros:
            cause = f"the baseline is itself far off in {measured.baseline.lost:,} of {result.elements:,} elements"
            return judged.as_error(cause, "Make sure that it was computed from the same inputs")
        result.cross_check = found = cross_check.compare(measured, judged.subject, level)
        result.allowance_used = max(each.ratio / each.limit for each in found.ratios().values())
        if message := _excesses(found):
            return self._failure(message, self.by_auto())
        return self._unless_excused_by_faults(measured)

    def _unless_excused_by_faults(self, measured: cross_check.Measured) -> Judged:
        """Keeps a pass by the ratios. If either party has errors as large as the values, `auto` must pass the dump too."""
        golden, dump, baseline = self.judged.target.golden, measured.dump, measured.baseline
        sample = values_in(golden, sample_of(golden))
        sample = sample[np.isfinite(sample)]
        # Where all values are alike, even a shuffled dump loses no element.
        is_blurred = sample.size and dump.large.rmse > cross_check.LOST * sample.std() > 0
        if not (dump.lost or baseline.lost or is_blurred):
            return self.judged
        by_auto = self.by_auto()
        if by_auto.result.status == "pass":
            if baseline.lost:
                self.judged.result.notes.append(f"the baseline is itself far off in {baseline.lost:,} elements")
            return self.judged
        if dump.lost and by_auto.result.status == "fail":
            return self._failure(f"{dump.lost:,} elements are far off, which no baseline excuses", by_auto)
        cause = "the ratios hold, but errors are as large as the values or their spread, and auto does not pass it"
        return self.judged.as_error(cause, "Make sure that the baseline is right")
