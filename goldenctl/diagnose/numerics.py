"""Dumps that are nearly right: rounded another way, or computed in too few bits."""

from collections.abc import Iterator

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree, ulp
from goldenctl.diagnose.rederived import approximate_instruction, declaration, fits_narrow_sums
from goldenctl.diagnose.value_laws import BEST_APPROXIMATION
from goldenctl.edits.formats import MODE_WORDS
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, Array, DType
from goldenctl.tensors.rounding import Mode, round_to, spacing

_ENOUGH = 8  # wrong elements, for a direction not to be chance
_FEW_ALLOWANCES = 4  # A few elements that are further off than this have not merely lost precision.
_NEARLY_ALL, _MANY = 0.95, 0.25


def rounding(failure: Mismatches) -> str | None:
    dtype = failure.subject.dtype
    actual, golden, room = failure.sample
    step = spacing(np.maximum(np.abs(actual), np.abs(golden)), dtype)

    def within_a_step(actual: Array, golden: Array, room: Array) -> Array:
        return agree(actual, golden, room + spacing(np.maximum(np.abs(actual), np.abs(golden)), dtype))

    # Elements that noise alone can move say nothing of the rounding, unless noise is all that there is.
    is_moved = ~agree(actual, golden, room)
    is_moved = is_moved if is_moved.any() else (actual != golden) & (np.abs(actual - golden) <= step)
    is_rounded = dtype.is_float or failure.subject.basis != "equal"
    if not is_rounded or is_moved.sum() < _ENOUGH or not failure.fits(failure.actual, test=within_a_step):
        return None
    share = failure.survey.count / failure.survey.size or float(is_moved.mean())
    moved, before = actual[is_moved], golden[is_moved]
    outwards, is_odd = np.abs(moved) > np.abs(before), np.abs(moved) / spacing(moved, dtype) % 2 == 1
    signs: dict[Mode, Array] = {"trunc": ~outwards, "floor": moved < before, "ceil": moved > before, "odd": is_odd}
    # Only ties move under ties-away, and they move from an even value to an odd one.
    signs = {"round": outwards & is_odd, **(signs if 0.1 < share < 0.75 and not failure.region else {})}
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
    """Rounding errors have no pattern of signs. Those of a wrong count, epsilon or formula do."""
    by_value = np.sign(error[np.argsort(golden)][np.sort(golden) != 0])
    lag = max(by_value.size // 50, 1)
    outwards = np.sign(error * golden)
    outwards = outwards[outwards != 0]
    products = (outwards[1:] * outwards[:-1], by_value[lag:] * by_value[:-lag])
    return all(each.sum() <= 0.1 * np.count_nonzero(each) + 3 * np.count_nonzero(each) ** 0.5 for each in products)


def _sizes(failure: Mismatches, actual: Array, depth: int | None) -> Iterator[tuple[DType, str, float, float]]:
    """Each narrow format's role, with the range of relative errors that it gives there, in its roundoffs."""
    out = failure.subject.dtype
    # What was last held in a narrow format still lies on its grid, unless the output is coarser yet.
    grids = [
        each for each in (BFLOAT16, FLOAT16) if each.fraction > out.fraction or (round_to(actual, each) == actual).all()
    ]
    yield from ((narrow, "result", 0.2, 0.6) for narrow in grids if narrow.fraction < out.fraction)
    yield from ((narrow, "accumulator", 0.5, 0.6 * (depth or 1024) ** 0.5 + 1) for narrow in grids)
    yield from ((narrow, "intermediate", 0.1, 2.0) for narrow in (FLOAT16, BFLOAT16))


def _is_spread_thin(failure: Mismatches, error: Array, golden: Array) -> bool:
    """Lost precision touches nearly every element a little; a bug touches some elements a lot."""
    relative = np.abs(error) / (np.abs(golden) + _rms(golden))
    is_even = np.mean(relative > _rms(relative) / 4) > 0.15
    is_confined = failure.region is not None and failure.region.size < failure.survey.size / 2

    def is_small(actual: Array, values: Array, room: Array) -> Array:
        most = 16 * _rms(relative) * (np.abs(values) + _rms(golden))
        return agree(actual, values, room + ulp(values, failure.subject.dtype) + most)

    return bool(is_even) and not is_confined and failure.fits(failure.actual, test=is_small)


def _by_an_instruction(failure: Mismatches, error: Array, golden: Array) -> str | None:
    """Its error differs from operand to operand, unlike that of a wrong count or epsilon."""
    relative = error[golden != 0] / golden[golden != 0]
    low, middle, high = np.quantile(relative, [0.1, 0.5, 0.9])
    if high - low < abs(middle) or max(high, -low) < BEST_APPROXIMATION:
        return None
    if any(role == "result" for _, role, _, _ in _sizes(failure, failure.sample[0], None)):
        return None
    instruction, is_shared = approximate_instruction(failure) or (None, False)
    if not instruction or (is_shared and _is_like_noise(error, golden)):
        return None
    found = f"the errors fit the {instruction} instruction, which is only good to about 3e-3: use "
    found += "Sqrt and Div" if instruction == "Rsqrt" else "Div"
    key = declaration(failure) if is_shared else None
    return f"{found}. They also fit a float16 sum; if that is meant, set {key}" if key else found


def _longest_sum(failure: Mismatches) -> int | None:
    """Its number of terms. 0 for a formula that has no sum, and None where the formula is not known."""
    if failure.formula is None:
        return None
    nodes = [node for node in failure.nodes if node.dtype.is_float]
    counts = [node.args[0].shape[-1] for node in nodes if node.op in ("matmul", "cumsum")]
    return max(*counts, *(node.args[0].size // node.size for node in nodes if node.op == "sum"), 0, 0)


def _has_narrow_inputs(failure: Mismatches) -> bool:
    """No kernel adds float32 data term by term in 16 bits, though most noise would pass if it did."""
    return any(x.dtype.bits <= 16 for x in failure.inputs)


def _by_a_narrow_format(failure: Mismatches) -> str | None:
    """Any noise has the size of some format's errors. So the dump's bits must show it, or a declaration must pass."""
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
        if key == f'accumulate = "{narrow}"' and not (is_shown or _has_narrow_inputs(failure)):
            continue
        if not key and role == "accumulator" and dtype is BFLOAT16 and (key := declaration(failure, dtype)):
            narrow = dtype
        what = (
            f"{narrow} partial sums" if role == "intermediate" and "accumulate" in (key or "") else f"a {narrow} {role}"
        )
        if key:
            return f"the errors, {relative:.1e} of the values, fit {what}; if that is meant, set {key}"
        if is_shown or failure.formula is None:
            return f"the errors, {relative:.1e} of the values, fit {what}"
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
    is_sparse = (
        failure.survey.count < _ENOUGH and not agree(actual, golden, _FEW_ALLOWANCES * room + ulp(golden, dtype)).all()
    )
    if dtype.bits != 16 or np.mean(error != 0) <= _MANY or is_sparse:
        return None
    cause = f"the errors fit sums that are kept in {dtype}"
    if key := declaration(failure, dtype):
        # Sums that round after every term allow so much that a few elements would pass with most bugs.
        is_telling = "tree" in key or failure.survey.size >= _ENOUGH
        return f"{cause}; if that is meant, set {key}" if is_telling else None
    # Without a key, only the errors of a scan, which each element hands on to the next, differ from any noise.
    is_handed_on = error[1:] @ error[:-1] > _NEARLY_ALL / 2 * (error @ error)
    is_blunting = is_handed_on and fits_narrow_sums(failure, dtype)
    return f"{cause}; a verdict that allowed this would miss most bugs, so sum in float32" if is_blunting else None
