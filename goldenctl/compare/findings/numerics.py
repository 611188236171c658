"""Dumps that are nearly right: rounded another way, or computed in too few bits."""

import typing
from collections.abc import Iterator

import numpy as np

from goldenctl.compare.findings.evidence import Mismatches, agree, ulp
from goldenctl.compare.findings.rederived import approximate_instruction, declaration
from goldenctl.compare.findings.terms import Operands
from goldenctl.compare.findings.values import BEST_APPROXIMATION
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.codec import convert
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, HF32, Array, DType
from goldenctl.tensors.rounding import Mode, cast_mode, round_to, spacing

_MODE_WORDS: dict[Mode, str] = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "down",
    "ceil": "up",
    "trunc": "towards zero",
    "odd": "to odd",
}
_ENOUGH = 8  # wrong elements, for a direction not to be chance
_NEARLY_ALL, _MANY = 0.95, 0.25


def _recast(failure: Mismatches) -> str | None:
    """A cast can simply be made again in each mode."""
    target, dtype = failure.target, failure.subject.dtype
    assert target.input
    x = target.input("x")
    own = target.parameters.get("mode") or cast_mode(x.dtype, dtype), target.parameters.get("saturate")
    for saturate in (own[1], not own[1]):
        for mode in (own[0], *typing.get_args(Mode)):
            recast = (convert(x.values(box), dtype, mode, bool(saturate)) for box in runs(x.shape))
            dumped = (failure.actual.values(box) for box in runs(x.shape))
            if all(np.array_equal(a, b, equal_nan=dtype.is_float) for a, b in zip(recast, dumped, strict=True)):
                changes = [f"rounded {_MODE_WORDS[mode]} ({mode}), not {own[0]}"] * (mode != own[0])
                changes += ["saturated" if saturate else "not saturated"] * (saturate != own[1])
                return f"the dump is the input {' and '.join(changes)}: check the cast's mode"
    return None


def rounding(failure: Mismatches) -> str | None:
    if failure.target.op == "cast" and failure.target.input:
        return _recast(failure)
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
                f"{share:.0%} of the elements are one step off, as when the result is rounded {_MODE_WORDS[mode]} "
                f"({mode}): check the mode of the final cast"
            )
    return None


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _narrowed_inputs(failure: Mismatches, operands: Operands) -> str | None:
    """Multiplies a sample again from rounded inputs, and sees whether that is what the dump holds."""
    sample = operands.sample(failure)
    if sample is None or operands.scale != 1.0 or operands.relu:
        return None
    box, a, b = sample
    error = (failure.read(failure.actual, box) - failure.expected(failure.reference, box)[0].astype(float)).reshape(
        len(a), -1
    )
    for narrow in (HF32, BFLOAT16):
        for mode in ("rint", "trunc"):
            change = round_to(a, narrow, mode) @ round_to(b, narrow, mode) - a @ b
            if error.size >= _ENOUGH and _rms(error - change) < _rms(error) / 3:
                name, advice = ("HF32 (TF32) or float16", "set hf32") if narrow is HF32 else (narrow, "change dtype")
                return f"matches a product of inputs rounded to {name}; if that is meant, {advice}"
    return None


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


def _by_a_narrow_format(failure: Mismatches, depth: int | None) -> str | None:
    actual, golden, _ = failure.sample
    error, op, dtype = actual - golden, failure.target.op, failure.subject.dtype
    relative = _rms(error) / _rms(golden)
    is_a_sum = op in ("matmul", "reduce_sum", "reduce_mean", "cumsum")
    for narrow, role, least, most in _sizes(failure, actual, depth):
        # The dump's own bits may show the format.
        is_shown = role != "intermediate" and narrow.fraction < dtype.fraction
        may_accumulate = is_a_sum or (op in (None, "swiglu_mlp") and (is_shown or narrow is FLOAT16))
        is_likely = (is_shown or _is_like_noise(error, golden)) and (may_accumulate or role != "accumulator")
        if not (least <= relative / narrow.roundoff <= most and is_likely):
            continue
        key = "out_dtype" if role == "result" else declaration(failure, narrow, role == "accumulator" or is_a_sum)
        if not key and role == "accumulator" and dtype is BFLOAT16 and (key := declaration(failure, dtype)):
            narrow = dtype
        what = f"{narrow} partial sums" if depth and role == "intermediate" else f"a {narrow} {role}"
        advice = f"; if that is meant, set {key}" if key else ""
        return f"the errors, {relative:.1e} of the values, fit {what}{advice}"
    return None


def precision(failure: Mismatches) -> str | None:
    actual, golden, _ = failure.sample
    dtype, error = failure.subject.dtype, actual - golden
    if not dtype.is_float or not golden.any():
        return None
    operands = Operands.of(failure)
    if np.count_nonzero(error) >= _ENOUGH and not 0 < failure.survey.count < _ENOUGH:
        if operands and (found := _narrowed_inputs(failure, operands)):
            return found
        if not _is_spread_thin(failure, error, golden):
            return None
        depth = operands.depth if operands else None
        if found := _by_an_instruction(failure, error, golden) or _by_a_narrow_format(failure, depth):
            return found
    # A few errors have no pattern to go by, and those of a sum that a row shares have the wrong one.
    key = declaration(failure, dtype) if dtype.bits == 16 and np.mean(error != 0) > _MANY else None
    return f"the errors fit sums that are kept in {dtype}; if that is meant, set {key}" if key else None
