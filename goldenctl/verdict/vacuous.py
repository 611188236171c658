"""How wide an allowance is. Where it is so wide that a pass would mean nothing, the output is an error."""

import itertools
from dataclasses import replace

import numpy as np

from goldenctl.tensors.boxes import BLOCK, Shape, runs
from goldenctl.tensors.codec import decode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.fusing import Fused
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.scan import Comparison, merge, tally_block
from goldenctl.verdict.standards.auto import auto
from goldenctl.verdict.standards.criterion import Criterion, Subject
from goldenctl.verdict.standards.derived import widest
from goldenctl.verdict.standards.derived_facts import Basis, Verdict
from goldenctl.verdict.target import Target, codes_in

_GLANCE = 256  # elements
_TOO_FORGIVING = "with this atol and max_bad, a dump of zeros would pass"
_MOST_UNJUDGED = 0.5  # Beyond this share, a pass would say nothing of most of the output.


class Zeros(InMemory):
    """A tensor of zeros that takes no memory."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        super().__init__(np.broadcast_to(np.zeros((), dtype.storage), shape), dtype)


def allowance_width(target: Target) -> float | None:
    """Gives the mean allowance over the mean size of the output, on a sample's judged elements that are not zero."""
    golden, verdict = target.golden, target.verdict
    if not target.table or verdict.basis == "ranks":
        return None
    boxes = sample_of(golden)
    rooms, sizes = _rooms_and_sizes(codes_in(golden, boxes), codes_in(target.table, boxes), golden.dtype, verdict.basis)
    size = sizes.sum()
    return float(rooms.sum() / size) if size else None


@Fused
def _rooms_and_sizes(codes: Array, words: Array, dtype: DType, basis: Basis) -> tuple[Array, Array]:
    """Gives each element's allowance and magnitude, or zeros if it is zero or unjudged."""
    values = decode(codes, dtype).astype(float)
    # The golden is itself rounded, so a result that equals it may have been half a step away.
    room = widest(basis, words, values, dtype) + spacing(values, dtype) / 2
    is_judged = np.isfinite(room) & np.isfinite(values) & (values != 0)
    return np.where(is_judged, room, 0), np.where(is_judged, np.abs(values), 0)


def is_all_zeros(golden: View) -> bool:
    """Says whether a tensor holds only zeros. It first reads a short run, which nearly always settles that."""
    boxes = itertools.chain(itertools.islice(runs(golden.shape, _GLANCE), 1), runs(golden.shape, BLOCK))
    return not any(golden.values(box).any() for box in boxes)


def zeros_would_pass(comparison: Comparison, criterion: Criterion) -> bool:
    """Says whether a dump of zeros would pass. It stops at the first sign that it would not."""
    golden = comparison.golden
    if golden.dtype.min > 0:
        return False
    zeros = replace(comparison, actual=Zeros(golden.dtype, golden.shape))
    if not comparison.has_ranks:
        mismatches, fatal = zeros.glance(criterion, _GLANCE)
        if fatal or mismatches > criterion.forgiven:
            return False
    walked, boxes = zeros.blocks()
    parts, wrong = [], 0
    for box in boxes:
        parts.append(tally_block(criterion, walked.pair(box)))
        wrong += parts[-1].mismatches
        if parts[-1].fatal or wrong > criterion.forgiven:
            return False
    return merge(parts).objection(criterion, golden.size) is None


def is_mostly_unjudged(target: Target) -> bool:
    return target.verdict.unjudged > _MOST_UNJUDGED * (target.golden.size - target.verdict.ignored)


def why_unjudgeable(target: Target, criterion: Criterion | None = None) -> str | None:
    """Says why a pass would mean too little for this target, or gives None."""
    golden, verdict = target.golden, target.verdict
    size = golden.size - verdict.ignored
    if golden.size and not size:
        return "the formula marks every element as ignored"
    if is_mostly_unjudged(target):
        return f"{verdict.unjudged:,} of its {size:,} elements have no allowance"
    if verdict.basis == "ranks" or verdict.residue or not size:
        return None
    is_forgiving = criterion is not None and bool(criterion.atol or criterion.forgiven)
    if (target.is_judgeable or verdict.basis == "equal") and not is_forgiving:
        return None
    with np.errstate(all="ignore"):
        criterion = criterion or auto(Subject(golden, golden.dtype, verdict))
        would_pass = zeros_would_pass(target.against(golden), criterion)
    if would_pass and not is_all_zeros(target.without_ignored(golden, Zeros(golden.dtype, golden.shape))):
        return _TOO_FORGIVING if is_forgiving else "its allowance is so wide that a dump of zeros would pass"
    return None


def cannot_be_judged(cause: str, verdict: Verdict) -> str:
    """Words the cause and some advice, as the rest of a sentence that starts with the output's name."""
    if cause == _TOO_FORGIVING:
        return f"cannot be judged: {cause}. Forgive less"
    if verdict.basis == "interval":
        return f"cannot be judged: {cause}. Run gen again, which derives a narrower allowance"
    narrow = ', or set compute = "float32" if the kernel works in that' if verdict.has_narrow_steps else ""
    if verdict.grew_at:
        return f"cannot be judged: {cause}. The allowance grew most at {verdict.grew_at}; use milder inputs, split the formula{narrow}"
    return f"cannot be judged: {cause}. Use other inputs{narrow}"
