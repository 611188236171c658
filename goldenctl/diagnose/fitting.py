"""Fits a constant, or a range of a sum's terms, to the dump."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from goldenctl.diagnose.misfit import Sampled
from goldenctl.edits.edit import TILES, Edit, FittedConstant, FittedRange, with_number
from goldenctl.edits.idioms import is_elementwise
from goldenctl.edits.least_squares import fit_multiple
from goldenctl.edits.outline import Outline
from goldenctl.engine.walk import demanded_boxes
from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import finite
from goldenctl.tensors.boxes import BLOCK, volume
from goldenctl.tensors.dtypes import Array

_MOST_ITERATIONS = 12
_LIKE = 0.4  # A change whose cosine with the errors is below this does not lead to them.
_NEARLY_AS_GOOD = 1.02, 2.0  # A rounder number is preferred if its loss is within this factor and these nats.
_MOST_TERMS = 16 * BLOCK  # held at once while a range is sought
_NUDGE = 0.25  # Terms that are scaled by this much more change the result nearly in proportion.
_FEWEST_SUMS = 16  # With fewer, some range or other fits by chance, so only whole tiles are tried.
_PLENTY_OF_SUMS = 32  # With fewer, a fit may miss the range, so whole tiles are tried too.
_MOST_TILES = 32


def _cosine(one: Array, other: Array) -> float:
    return float(one @ other) / (math.sqrt(float(one @ one)) * math.sqrt(float(other @ other)) or math.inf)


def _plain_numbers(value: float) -> Iterator[float]:
    """Yields short numbers near `value`, the simplest first."""
    yield from (float(f"{value:.{digits}g}") for digits in (1, 2))
    if 1e-6 < value < 1:
        yield from (1 / round(1 / value), round(value**-2) ** -0.5)
    yield from (float(f"{value:.{digits}g}") for digits in (3, 4, 5, 6, 7))


def fit_constant(hypothesis: FittedConstant, sampled: Sampled) -> Iterator[Edit]:
    """Yields the edit for the constant that fits best. The secant method finds it, starting from the best guess."""
    tried = {hypothesis.own: sampled.own}

    def loss_at(value: float) -> float:
        if value not in tried and (values := sampled.values(hypothesis.at(value))) is not None:
            tried[value] = values
        return sampled.misfit(tried[value], is_partial=sampled.may_be_partial).loss if value in tried else math.inf

    def linear(value: float) -> float:
        return (1 / value if value else math.inf) if hypothesis.is_divisor else value

    def squares(value: float) -> float:
        return float(np.square(sampled.weighted(sampled.actual - tried[value])).sum())

    guess = min(hypothesis.guesses, key=loss_at)
    errors = sampled.weighted(sampled.actual - sampled.own)
    is_like = any(abs(_cosine(sampled.weighted(each - sampled.own), errors)) > _LIKE for each in tried.values())
    for iteration in range(_MOST_ITERATIONS if is_like else 0):
        best = min(tried, key=squares)
        others = (each for each in tried if sampled.weighted(tried[each] - tried[best]).any())
        if (near := min(others, key=lambda each: abs(linear(each) - linear(best)), default=None)) is None:
            break
        change, rest = sampled.weighted(tried[near] - tried[best]), sampled.weighted(sampled.actual - tried[best])
        value = linear(linear(best) + (linear(near) - linear(best)) * fit_multiple(rest, change)[0])
        value = (value + best) / 2 if value in tried else value
        if (iteration and _cosine(change, rest) ** 2 < 0.02) or not math.isfinite(value) or loss_at(value) == math.inf:
            break
    best = min(tried, key=loss_at)
    if best == hypothesis.own or sampled.misfit(tried[best]).left > 1:
        return
    enough = loss_at(best) * _NEARLY_AS_GOOD[0] + _NEARLY_AS_GOOD[1]
    plain = next((each for each in (guess, *_plain_numbers(best)) if loss_at(each) <= enough), best)
    if hypothesis.is_count and not (plain == round(plain) or plain in hypothesis.guesses):
        return
    if plain != hypothesis.own and hypothesis.limits[0] <= plain <= hypothesis.limits[1]:
        yield replace(hypothesis.at(plain), fitted=int(plain not in hypothesis.guesses))


def _best_range(terms: Array, residual: Array) -> range:
    """Gives the range of columns of `terms` whose sum is nearest to `residual`."""
    # Terms of mixed sign are nearly orthogonal, so each one's own gain gives a first guess.
    is_many = len(residual) > 8
    centred, target = (each - each.mean(axis=0) * is_many for each in (terms, residual))
    gains = np.concatenate([[0], np.cumsum(2 * target @ centred - np.einsum("ij,ij->j", centred, centred))])
    guess = int(np.argmax(gains - np.minimum.accumulate(gains)))
    prefix = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(axis=1)], axis=1)
    norms = np.einsum("ij,ij->j", prefix, prefix)

    def nearest(point: Array) -> int:
        return int(np.argmin(norms - 2 * point @ prefix))

    found = []
    for stop in (terms.shape[1], guess, nearest(residual)):
        for _ in range(8):
            start = nearest(prefix[:, stop] - residual)
            stop = nearest(prefix[:, start] + residual)
        if start < stop:
            found.append((float(np.square(prefix[:, stop] - prefix[:, start] - residual).sum()), start, stop))
    return range(*min(found)[1:]) if found else range(0)


def _is_last_sum(outline: Outline, total: Node) -> bool:
    """Says whether each element of the output is a function of one element of the sum."""
    later = outline.descendants([total], lambda _: True)[1:]
    are_kept = (is_elementwise(node) or node.op in ("retype", "reshape") for node in later)
    return total.op in ("matmul", "sum") and all(are_kept) and all(node.size == total.size for node in later)


def _by_terms(hypothesis: FittedRange, sampled: Sampled, place: int) -> Iterator[tuple[range, int]]:
    """Yields ranges and their signs, fitted to every term of some wrong elements. That finds even a single term."""
    failure, count = sampled.failure, hypothesis.terms.shape[-1]
    few = replace(sampled, boxes=[failure.box_around(place, min(_MOST_TERMS // count, 1024))])
    box = demanded_boxes([(few.evaluator.root, few.boxes[0])])[hypothesis.total][0]
    if volume(box) != few.actual.size:
        return
    terms = few.evaluator.values(hypothesis.terms, [(*box, slice(0, count))]).reshape(-1, count)
    terms = finite(terms.astype(float))
    nudge = _NUDGE * float(np.abs(terms.sum(1)).mean())
    nudge = nudge if hypothesis.total.dtype.is_float else math.ceil(nudge)
    moved = few.values(Edit({hypothesis.total: lambda node: with_number(node, "add", nudge)}))
    if moved is None:
        return
    slopes, residual = (moved - few.own) / nudge, few.actual - few.own
    # Where a ReLU has cut the result, the sum behind it is not known.
    is_used = np.isfinite(residual * slopes) & (few.is_wrong | (not few.may_be_partial))
    is_used &= ((few.actual != 0) & (few.own != 0)) | slopes.all()
    for sign in (-1, 1) if is_used.any() else ():
        yield _best_range(terms[is_used] * slopes[is_used, None], sign * residual[is_used]), sign


def _by_effects(hypothesis: FittedRange, sampled: Sampled) -> Iterator[tuple[range, int]]:
    """Yields the range whose effect is most like the errors, by bisection. It serves a sum that later steps mix."""
    count, errors = hypothesis.terms.shape[-1], sampled.weighted(sampled.actual - sampled.own)
    weight = 1 + _NUDGE if hypothesis.total.dtype.is_float else 2

    @cache
    def effect(stop: int) -> Array:
        values = sampled.values(hypothesis.at(range(stop), weight)) if stop else None
        return np.zeros_like(errors) if values is None else sampled.weighted(values - sampled.own)

    def likeness(ends: tuple[int, int]) -> float:
        return _cosine(effect(ends[1]) - effect(ends[0]), errors)

    step, least = 1 << max((count - 1).bit_length() - 2, 0), min(3 / math.sqrt(errors.size), _LIKE)
    starts = stops = [*range(0, count, step), count]
    while step:
        pairs = [(start, stop) for start, stop in itertools.product(starts, stops) if 0 <= start < stop <= count]
        best = max(pairs, key=lambda ends: abs(likeness(ends)))
        if abs(likeness(best)) < least:
            return
        # Each halving leaves out more of the terms that have no part in it.
        step, least = step // 2, min(least * 1.3, 1.5 * _LIKE)
        starts, stops = ([end, end - (end % step or step), min(end + step, count)] if step else [] for end in best)
    yield range(*best), 1 if likeness(best) > 0 else -1


def _single_tiles(count: int) -> Iterator[range]:
    for tile in (tile for tile in TILES if count <= _MOST_TILES * tile and tile < count):
        yield from (range(start, min(start + tile, count)) for start in range(0, count, tile))


def fit_range(hypothesis: FittedRange, sampled: Sampled, outline: Outline) -> Iterator[Edit]:
    """Yields edits for the range of terms that fits best, as it is and with its ends moved to those of tiles."""
    count = hypothesis.terms.shape[-1]
    found: Iterable[tuple[range, int]]
    if _is_last_sum(outline, hypothesis.total):
        # Under a causal mask, only the last rows have all the terms.
        places = {sampled.failure.middle_example, int(sampled.failure.clues[-1])} if count <= _MOST_TERMS // 4 else ()
        found = dict.fromkeys(each for place in sorted(places) for each in _by_terms(hypothesis, sampled, place))
    else:
        sums = outline.sample(hypothesis.total).size
        found = _by_effects(hypothesis, sampled) if sums >= _FEWEST_SUMS else ()
        yield from (hypothesis.at(each, 0) for each in (_single_tiles(count) if sums < _PLENTY_OF_SUMS else ()))
    for rough, sign in found:
        ends = (rough.start, rough.stop)
        ranges = (
            range(*(min((round(end / tile) * tile, count), key=lambda at: abs(at - end)) for end in ends))
            for tile in (1, 8, 32)
        )
        for each in dict.fromkeys(ranges):
            if 0 < len(each) < count:  # All of them together are a factor, and no range.
                yield replace(hypothesis.at(range(each.start, min(each.stop, count)), 1 + sign), fitted=1)
