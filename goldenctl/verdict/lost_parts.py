"""Parts of a dump that bear no likeness to the golden, and pass only because the allowance there says nothing.

An ill-conditioned head or row may have an allowance wider than its values. A dump that is close to the golden there
is right all the same. One that is not cannot be told from zeros or garbage, and must not pass.
"""

from typing import NamedTuple

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import BLOCK, Box, squares
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import View
from goldenctl.verdict.scan import LOST, Tally
from goldenctl.verdict.standards.by_dtype import MASK_BELOW
from goldenctl.verdict.standards.criterion import Criterion
from goldenctl.verdict.standards.derived import widest
from goldenctl.verdict.target import Target, values_in

SMALL = 0.125  # of the typical size. Less than this may be what is left where terms cancel.
_NOISE = 2.0**-12  # of the mean size. Beside a few large values, as in a spectrum, the others may be only their noise.
_WINDOW = 8  # elements of a fiber. Poles are rare and scattered, so most of a window is never lost by chance.
_SHORTEST_RUN = 3  # Along a short axis, two poles may be neighbours by chance.
_MOST_LOST = 0.25  # of the output's norm, in scattered elements. It is chosen, not derived.


def typical_size(values: Array) -> float:
    """Gives the mean magnitude, but no more than the 90th percentile, so that a few huge rows do not decide it."""
    sizes = np.abs(values[np.isfinite(values)], dtype=float)
    if not (nonzero := sizes[sizes > 0]).size:
        return 0.0
    tenth = nonzero.size * 9 // 10
    return float(min(sizes.mean(), np.partition(nonzero, tenth)[tenth]))


def typical_size_of(golden: View) -> float:
    """Gives the typical size of a sample of the tensor."""
    return typical_size(values_in(golden, sample_of(golden)))


def _first_run(is_lost: Array) -> tuple[int, ...] | None:
    """Finds a window along some axis in which most elements are lost, and gives the index of the first of them."""
    for axis, length in enumerate(is_lost.shape):
        window = min(length, _WINDOW)
        running = np.moveaxis(is_lost, axis, -1).cumsum(-1)
        counts = running[..., window - 1 :].copy()
        counts[..., 1:] -= running[..., :-window]
        if window > 1 and counts.max() >= max(window // 2 + 1, min(window, _SHORTEST_RUN)):
            *others, start = map(int, np.unravel_index(counts.argmax(), counts.shape))
            start += int(np.moveaxis(is_lost, axis, -1)[tuple(others)][start:].argmax())
            return (*others[:axis], start, *others[axis:])
    return None


class _Losses(NamedTuple):
    squares: float  # of the golden
    lost_squares: float = 0  # of the errors of lost elements that have an allowance
    run: tuple[int, ...] | None = None  # where a run of lost elements starts


def _losses_in(box: Box, target: Target, actual: View, least: float) -> _Losses:
    assert target.table
    verdict, dtype, golden = target.verdict, target.golden.dtype, target.golden.values(box)
    golden = golden if dtype.is_float else golden.astype(float)
    error, flat = np.abs(actual.values(box) - golden), golden.ravel()
    squares = float(np.dot(flat, flat))
    if not 0 < squares < np.inf:
        squares = float(np.square(flat[np.isfinite(flat)], dtype=float).sum())
    is_lost = ~(error <= np.maximum(np.abs(golden) * LOST, least))
    if not is_lost.any():
        return _Losses(squares)
    words = target.table.read(box)
    room = widest(verdict.basis, words, golden, dtype)
    is_lost &= np.isfinite(golden) & ~(error <= spacing(golden, dtype)) & ~(error > room)
    if verdict.basis == "variance" and (verdict.has_marks or verdict.route is None):
        # The formula itself may allow any value, or any in place of a zero.
        is_lost &= ~np.isnan(allowance.reach_of(words, dtype)) & (golden != 0)
    lost_squares = float(np.square(error[is_lost & (room < np.inf) & (error < np.inf)], dtype=float).sum())
    run = _first_run(is_lost)
    return _Losses(squares, lost_squares, run and tuple(side.start + at for side, at in zip(box, run, strict=True)))


def lost_part(target: Target, actual: View, tally: Tally, criterion: Criterion, crew: Crew) -> str | None:
    """Describes the part of a dump that is lost although it is within its allowance. Gives None if none is."""
    golden = target.golden
    if not (target.table and golden.shape) or target.verdict.basis == "ranks" or golden.dtype.kind == "bool":
        return None
    largest = min(tally.max_error, tally.may_be_lost)
    sample = sample_of(golden) if largest else []
    if not sample or largest <= SMALL * min(typical_size(golden.values(box)) for box in sample):
        return None
    values = values_in(golden, sample)
    if not (typical := typical_size(values)):  # Where all terms cancel, nothing is left to lose.
        return None
    noise = _NOISE * np.abs(values[np.isfinite(values) & (values > MASK_BELOW)]).sum() / values.size
    least = max(SMALL * typical, noise, golden.dtype.smallest_normal * golden.dtype.is_float, criterion.atol)

    def losses_in(box: Box) -> _Losses:
        with np.errstate(all="ignore"):
            return _losses_in(box, target, actual, least)

    found = crew.map(losses_in, squares(golden.shape, 2 * BLOCK))
    if run := next((each.run for each in found if each.run), None):
        return f"from {list(run)} on, the dump is off by over half of its values, and the allowance is wider still"
    if sum(each.lost_squares for each in found) > _MOST_LOST**2 * sum(each.squares for each in found):
        return "large elements of the dump are off by over half of their values, and the allowance is wider still"
    return None
