"""Finds dumps that are nearly right: rounded another way, or computed in too few bits.

These tests use only the statistics of the errors, so they serve where no edit can give the dump's very bits: for a
golden with no formula, for the final cast, and for sums whose order is not known.
"""

from collections.abc import Iterator

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree, ulp
from goldenctl.diagnose.rederived import (
    APPROXIMATIONS,
    approximate_instruction,
    declaration,
    fits_narrow_sums,
    if_meant,
)
from goldenctl.edits.formats import BIASES, MODE_WORDS
from goldenctl.edits.idioms import term_count
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, Array, DType
from goldenctl.tensors.rounding import Mode, round_to, spacing

_ENOUGH = 8  # wrong elements, for a direction not to be chance
_FEW_ALLOWANCES = 4  # A few elements that are further off than this have not merely lost precision.
_NEARLY_ALL, _MANY = 0.95, 0.25


def rounding(failure: Mismatches) -> str | None:
    """Finds the other mode in which the result was rounded, from the direction of errors of one step."""
    dtype = failure.subject.dtype
    actual, golden, room = failure.sample
    step = spacing(np.maximum(np.abs(actual), np.abs(golden)), dtype)

    def within_a_step(actual: Array, golden: Array, room: Array) -> Array:
        return agree(actual, golden, room + spacing(np.maximum(np.abs(actual), np.abs(golden)), dtype))

    # Elements that noise alone can move say nothing of the rounding, unless noise is all that there is.
    is_moved = ~agree(actual, golden, room)
    is_moved = is_moved if is_moved.any() else (actual != golden) & (np.abs(actual - golden) <= step)
    is_rounded = dtype.is_float or failure.subject.basis != "equal"
    if not is_rounded or is_moved.sum() < _ENOUGH or not failure.holds(within_a_step):
        return None
    share = failure.survey.count / failure.survey.size or float(is_moved.mean())
    moved, before = actual[is_moved], golden[is_moved]
    outwards, is_odd = np.abs(moved) > np.abs(before), np.abs(moved) / spacing(moved, dtype) % 2 == 1
    signs: dict[Mode, Array] = {"round": outwards & is_odd}  # Only ties move, and from an even value to an odd one.
    if 0.1 < share < 0.75 and not failure.region:
        signs |= {mode: np.sign(moved - before) == bias(before) for mode, bias in BIASES.items()}
        signs["odd"] = is_odd
    for mode, holds in signs.items():
        if holds.mean() >= _NEARLY_ALL:
            return (
                f"{share:.0%} of the elements are one step off, as when the result is rounded {MODE_WORDS[mode]} "
                f"({mode}): check the mode of the final cast"
            )
    return None


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _is_like_noise(error: Array, golden: Array) -> bool:
    """Says whether the errors' signs have no pattern, as with roundings. Those of a wrong count or epsilon have one."""
    by_value = np.sign(error[np.argsort(golden)][np.sort(golden) != 0])
    lag = max(by_value.size // 50, 1)
    outwards = np.sign(error * golden)
    outwards = outwards[outwards != 0]
    products = (outwards[1:] * outwards[:-1], by_value[lag:] * by_value[:-lag])
    return all(each.sum() <= 0.1 * np.count_nonzero(each) + 3 * np.count_nonzero(each) ** 0.5 for each in products)


def _sizes(failure: Mismatches, actual: Array, depth: int | None) -> Iterator[tuple[DType, str, float, float]]:
    """Yields each role that a narrow format may have, with the range of its relative errors in its roundoffs."""
    out = failure.subject.dtype
    # What was last held in a narrow format still lies on its grid, unless the output is coarser yet.
    grids = [x for x in (BFLOAT16, FLOAT16) if x.fraction > out.fraction or (round_to(actual, x) == actual).all()]
    yield from ((narrow, "result", 0.2, 0.6) for narrow in grids if narrow.fraction < out.fraction)
    yield from ((narrow, "accumulator", 0.5, 0.6 * (depth or 1024) ** 0.5 + 1) for narrow in grids)
    yield from ((narrow, "intermediate", 0.1, 2.0) for narrow in (FLOAT16, BFLOAT16))


def _is_spread_thin(failure: Mismatches, error: Array, golden: Array) -> bool:
    """Says whether nearly every element errs a little, as with lost precision. A bug touches some elements a lot."""
    relative = np.abs(error) / (np.abs(golden) + _rms(golden))
    is_even = np.mean(relative > _rms(relative) / 4) > 0.15
    is_confined = failure.region is not None and failure.region.size < failure.survey.size / 2

    def is_small(actual: Array, values: Array, room: Array) -> Array:
        most = 16 * _rms(relative) * (np.abs(values) + _rms(golden))
        return agree(actual, values, room + ulp(values, failure.subject.dtype) + most)

    return bool(is_even) and not is_confined and failure.holds(is_small)


def _by_an_instruction(failure: Mismatches, error: Array, golden: Array) -> str | None:
    """Finds an approximate instruction. Its error differs between operands, unlike that of a wrong count or epsilon.

    The instruction is blamed alone only if no narrow format fits.
    """
    relative = error[golden != 0] / golden[golden != 0]
    low, middle, high = np.quantile(relative, [0.1, 0.5, 0.9])
    if high - low < abs(middle) or max(high, -low) < min(APPROXIMATIONS):
        return None
    if any(role == "result" for _, role, _, _ in _sizes(failure, failure.sample[0], None)):
        return None
    instruction, is_shared = approximate_instruction(failure) or (None, False)
    if not instruction or (is_shared and _is_like_noise(error, golden)):
        return None
    instead = "Sqrt and Div" if instruction == "Rsqrt" else "Div"
    found = f"the {instruction} instruction, which is only good to about 3e-3"
    key = declaration(failure) if is_shared else None
    if other := f"the errors fit a float16 sum{if_meant(key)}" if key else _by_a_narrow_format(failure):
        return f"{other}. They also fit {found}; if the kernel has it, use {instead}"
    return f"the errors fit {found}: use {instead}"


def _longest_sum(failure: Mismatches) -> int | None:
    """Gives the most terms of any float sum: 0 if the formula has none, and None if the formula is not known."""
    if failure.formula is None:
        return None
    nodes = [node for node in failure.nodes if node.dtype.is_float]
    counts = [node.args[0].shape[-1] for node in nodes if node.op in ("matmul", "cumsum")]
    return max(*counts, *(term_count(node) for node in nodes if node.op == "sum"), 0, 0)


def _by_a_narrow_format(failure: Mismatches) -> str | None:
    """Finds a format whose errors have this size. Any noise has one, so the bits or a declaration must confirm it."""
    actual, golden, _ = failure.sample
    error, dtype, depth = actual - golden, failure.subject.dtype, _longest_sum(failure)
    relative = _rms(error) / _rms(golden)
    for narrow, role, least, most in _sizes(failure, actual, depth):
        is_shown = role != "intermediate" and narrow.fraction < dtype.fraction
        may_accumulate = depth or (depth is None and (is_shown or narrow is FLOAT16))
        is_likely = (is_shown or _is_like_noise(error, golden)) and (may_accumulate or role != "accumulator")
        if not (least <= relative / narrow.roundoff <= most and is_likely):
            continue
        keys = {"result": [], "accumulator": ["accumulate"], "intermediate": ["compute", "accumulate"]}[role]
        key = declaration(failure, narrow, keys)
        # No kernel adds float32 data term by term in 16 bits, though most noise would pass if it did.
        if key == f'accumulate = "{narrow}"' and not is_shown and all(x.dtype.bits > 16 for x in failure.inputs):
            continue
        if not key and role == "accumulator" and dtype is BFLOAT16 and (key := declaration(failure, dtype)):
            narrow = dtype
        is_of_sums = role == "intermediate" and "accumulate" in (key or "")
        what = f"{narrow} partial sums" if is_of_sums else f"a {narrow} {role}"
        if key or is_shown or failure.formula is None:
            return f"the errors, {relative:.1e} of the values, fit {what}{if_meant(key)}"
    return None


def precision(failure: Mismatches) -> str | None:
    actual, golden, room = failure.sample
    dtype, error = failure.subject.dtype, actual - golden
    if not dtype.is_float or not golden.any():
        return None
    if np.count_nonzero(error) >= _ENOUGH and not 0 < failure.survey.count < _ENOUGH:
        if not _is_spread_thin(failure, error, golden):
            return None
        if found := _by_an_instruction(failure, error, golden) or _by_a_narrow_format(failure):
            return found
    # A few errors have no pattern to go by, and those of a sum that a row shares have the wrong one.
    is_near = agree(actual, golden, _FEW_ALLOWANCES * room + ulp(golden, dtype)).all()
    if dtype.bits != 16 or np.mean(error != 0) <= _MANY or (failure.survey.count < _ENOUGH and not is_near):
        return None
    cause = f"the errors fit sums that are kept in {dtype}"
    if key := declaration(failure, dtype):
        # Sums that round after every term allow so much that a few elements would pass with most bugs.
        is_telling = "tree" in key or failure.survey.size >= _ENOUGH
        return cause + if_meant(key) if is_telling else None
    # Without a key, only the errors of a scan, which each element hands on to the next, differ from any noise.
    is_handed_on = error[1:] @ error[:-1] > _NEARLY_ALL / 2 * (error @ error)
    is_blunting = is_handed_on and fits_narrow_sums(failure, dtype)
    return f"{cause}; a verdict that allowed this would miss most bugs, so sum in float32" if is_blunting else None
