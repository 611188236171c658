"""Indices that no order could give."""

import numpy as np

from goldenctl.diagnose.evidence import Mismatches


def impossible(failure: Mismatches) -> str | None:
    target = failure.target
    if failure.subject.basis != "ranks" or not target.table:
        return None
    comparison, candidates, axis = target.against(failure.actual), target.table.shape[-2], target.verdict.rank_axis
    outside, repeats, examples = 0, 0, dict[str, int]()
    for box in comparison.blocks()[1]:
        chosen = comparison.actual.read(box)
        lines = np.sort(chosen[..., None] if axis is None else np.moveaxis(chosen, axis, -1))
        is_outside = (lines < 0) | (lines.astype(np.uint64) >= candidates)
        is_repeat = (lines[..., 1:] == lines[..., :-1]) & ~is_outside[..., 1:]
        outside, repeats = outside + int(is_outside.sum()), repeats + int(is_repeat.sum())
        for key, found in (("outside", lines[is_outside]), ("repeats", lines[..., 1:][is_repeat])):
            if found.size:
                examples.setdefault(key, int(found[0]))
    parts = []
    if outside:
        lies = "index lies" if outside == 1 else "indices lie"
        parts.append(f"{outside:,} {lies} outside 0..{candidates - 1}, such as {examples['outside']}")
    if repeats:
        is_repeated = "index is" if repeats == 1 else "indices are"
        parts.append(f"{repeats:,} {is_repeated} repeated within a row, such as {examples['repeats']}")
    return ", and ".join(parts) or None
