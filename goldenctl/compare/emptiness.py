"""How wide an allowance is. Where it is so wide that a pass would mean nothing, the output is an error."""

import itertools

import numpy as np

from goldenctl.compare.scan import Zeros, zeros_would_pass
from goldenctl.compare.target import Target
from goldenctl.standards.auto import auto
from goldenctl.standards.derived import widest
from goldenctl.standards.rule import Rule, Subject
from goldenctl.tensors.boxes import BLOCK, ceil_div, runs
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.views import View

_STRETCH, _STRETCHES = 1024, 4


def allowance_width(target: Target) -> float | None:
    """The mean allowance over the mean size of the output, on the judged elements of a sample that are not zero."""
    golden, verdict = target.golden, target.verdict
    if not target.table or verdict.basis == "ranks":
        return None
    grid = runs(golden.shape, _STRETCH if golden.size > _STRETCH * _STRETCHES else golden.size)
    boxes = [grid[place] for place in range(0, len(grid), ceil_div(len(grid), _STRETCHES))]
    values = np.concatenate([golden.values(box).astype(float).ravel() for box in boxes])
    words = np.concatenate([target.table.read(box).ravel() for box in boxes])
    # The golden is itself rounded, so a result that equals it may have been half a step away.
    room = widest(verdict, words, values, golden.dtype) + spacing(values, golden.dtype) / 2
    is_judged = np.isfinite(room) & np.isfinite(values) & (values != 0)
    size = np.abs(values[is_judged]).sum()
    return float(room[is_judged].sum() / size) if size else None


def is_all_zeros(golden: View) -> bool:
    """A short first run nearly always settles it."""
    boxes = itertools.chain(itertools.islice(runs(golden.shape, _STRETCH), 1), runs(golden.shape, BLOCK))
    return not any(golden.values(box).any() for box in boxes)


def why_unjudgeable(target: Target, rule: Rule | None = None) -> str | None:
    """The rest of a sentence that starts with the output's name."""
    golden, verdict = target.golden, target.verdict
    size = golden.size - verdict.ignored
    if 2 * verdict.unjudged > size:
        cause = f"{verdict.unjudged:,} of its {size:,} elements have no allowance"
    elif target.is_judgeable or verdict.basis in ("equal", "ranks") or not size:
        return None
    else:
        with np.errstate(all="ignore"):
            are_zeros_right = zeros_would_pass(
                target.against(golden), rule or auto(Subject(golden, golden.dtype, verdict))
            )
        if not are_zeros_right or is_all_zeros(target.concerning(golden, Zeros(golden.dtype, golden.shape))):
            return None
        cause = "its allowance is so wide that a dump of zeros would pass"
    if verdict.grew_at:
        advice = 'use milder inputs, split the formula, or set compute = "float32" if the kernel works in that'
        return f"cannot be judged: {cause}. The allowance grew most at {verdict.grew_at}; {advice}"
    if verdict.basis == "interval":
        return f"cannot be judged: {cause}. Run gen again, which derives a narrower allowance"
    return f"cannot be judged: {cause}. Use inputs that give larger results"
