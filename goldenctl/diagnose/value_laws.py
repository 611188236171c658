"""Dumps whose wrong values follow a simple law."""

from collections.abc import Callable

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree, is_filled, ulp
from goldenctl.diagnose.rederived import approximate_instruction
from goldenctl.diagnose.regions import Region
from goldenctl.graph.leaves import scalar_of
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.codec import convert, decode
from goldenctl.tensors.dtypes import Array

_REGIONS_TRIED = 6
_MOST_OF_IT = 0.95  # A region that leaves out less than this does says nothing.
BEST_APPROXIMATION, _WORST_APPROXIMATION = 1e-4, 4e-3  # of Ascend's Rsqrt and Reciprocal, relatively


def _holds_only(failure: Mismatches, region: Region, code: int) -> bool:
    view = failure.actual.reshaped(region.shape)
    is_told = region.gain > 0 or (len(region.boxes) == 1 and (region.size > 1 or bool(region.tail)))
    return bool(is_told and view and all(is_filled(view.window(box), code) for box in region.boxes))


def _limits(failure: Mismatches) -> dict[float, str]:
    """The values at which the kernel's own arithmetic stops."""
    dtype, limits = failure.actual.dtype, {}
    for node in failure.nodes:
        for value in filter(None, map(scalar_of, node.args)) if node.op in ("maximum", "minimum", "where") else ():
            limits[float(convert(np.array(value), dtype))] = "a constant of the formula"
    if dtype.kind != "bool":
        limits |= {float(dtype.max): f"the largest {dtype}", float(dtype.min): f"the least {dtype}"}
    return {value: words for value, words in limits.items() if value and np.isfinite(value)}


def saturated(failure: Mismatches) -> str | None:
    limits, first = _limits(failure), failure.box_around(failure.middle_example, 1)

    def is_right_or_limit(actual: Array, golden: Array, room: Array) -> Array:
        return agree(actual, golden, room) | np.isin(actual, list(limits))

    value = float(failure.read(failure.actual, first).item())
    if value not in limits or not failure.fits(failure.actual, test=is_right_or_limit):
        return None
    return f"every wrong element is at a limit, such as {value:g}, {limits[value]}: the result saturates, so check its scale"


def unwritten(failure: Mismatches) -> str | None:
    if len(failure.survey.codes) != 1:
        return None
    (code,), dtype = failure.survey.codes, failure.actual.dtype
    codes = np.array([code], f"u{np.dtype(dtype.storage).itemsize}").view(dtype.storage)
    value, is_memset = decode(codes, dtype)[0], len(set(codes.tobytes())) == 1
    if not np.isfinite(value) and not is_memset:
        return None
    filling = (
        "zeros"
        if code == 0
        else f"0x{code:0{dtype.bits // 4}X} ({value:.6g})"
        if is_memset or dtype.bits > 16
        else f"{value:.6g}"
    )
    if (failure.survey.size > 1 or code == 0) and failure.is_one_value:
        other = "it computed NaN everywhere" if np.isnan(value) else "it was saved too early"
        return f"the dump is all {filling}: the kernel did not write this buffer, or {other}"
    for region in failure.regions[:_REGIONS_TRIED]:
        if _holds_only(failure, region, code):
            cause = f"the tail of {region.tail} is not written" if region.tail else "that part is not written"
            return f"{region.text} {'are' if region.is_plural else 'is all'} {filling}: {cause}"
    return None


def copied(failure: Mismatches) -> str | None:
    """No edit says this of a tensor that the kernel's other outputs have used rightly."""
    actual = failure.actual
    for x in failure.inputs:
        view = x["view"].reshaped(actual.shape) if x.size == actual.size > 1 else None
        if view and all(np.array_equal(view.values(box), actual.values(box)) for box in runs(view.shape)):
            return f"the dump is the input {failure.quoted(x)}, unchanged"
    return None


def nonfinite(failure: Mismatches) -> str | None:
    survey = failure.survey
    if not survey.nonfinite:
        return None
    infinities = survey.nonfinite - survey.nans
    counts = [f"{count:,} {noun}" for count, noun in ((survey.nans, "NaN"), (infinities, "infinite")) if count]
    where = f", {failure.where()}" if failure.region and survey.nonfinite == survey.count else ""
    if survey.nans and failure.poisoned_inputs:
        poisoned = " or ".join(map(failure.quoted, failure.poisoned_inputs))
        cause = f"check whether the kernel uses elements of {poisoned} that hold NaN, and that the formula does not use there"
        return f"{' and '.join(counts)} where the golden is finite{where}: {cause}, such as those past a length"
    cause = "uninitialised memory, 0/0 or inf - inf" if survey.nans else "an overflow or a division by zero"
    return f"{' and '.join(counts)} where the golden is finite{where}: look for {cause}"


def _law(
    failure: Mismatches,
    estimates: Array,
    predict: Callable[[Array, float], Array],
    weights: Array,
    gain: Callable[[float], float] = lambda _: 1.0,
) -> tuple[float, str] | None:
    """The constant that turns the golden into the dump, and where it does, from each element's estimate."""
    if estimates.size < min(3, failure.survey.size) or failure.survey.size < 2:
        return None
    dtype = failure.subject.dtype
    rough = float(np.median(estimates))
    near = np.abs(estimates - rough) <= 4 * np.median(np.abs(estimates - rough))
    fitted = float(np.average(estimates[near], weights=weights[near])) if weights[near].sum() > 0 else rough
    for constant in dict.fromkeys(float(f"{fitted:.{digits}g}") for digits in (2, 4, 7, 17)):

        def everywhere(actual: Array, golden: Array, room: Array, constant: float = constant) -> Array:
            slack = (room + ulp(golden, dtype) / 2) * gain(constant) + ulp(actual, dtype)
            return agree(actual, predict(golden.astype(np.float64), constant), slack)

        def where_wrong(actual: Array, golden: Array, room: Array) -> Array:
            return agree(actual, golden, room) | everywhere(actual, golden, room)

        actual, golden, room = failure.sample
        # A law that moves nothing by more than rounding does explains nothing.
        if not (np.abs(predict(golden, constant) - golden) > room + 3 * ulp(golden, dtype)).any():
            continue
        if everywhere(actual, golden, room).all() and failure.fits(failure.actual, test=everywhere):
            return constant, "everywhere"
        is_many = failure.survey.count >= 8 and failure.region
        if is_many and where_wrong(actual, golden, room).all() and failure.fits(failure.actual, test=where_wrong):
            return constant, failure.where()
    return None


def _wrong_ones(failure: Mismatches) -> tuple[Array, Array, Array]:
    actual, golden, room = failure.sample
    wrong = ~agree(actual, golden, room)
    return actual[wrong], golden[wrong], room[wrong] + ulp(actual[wrong], failure.subject.dtype) + 2.0**-500


def scaled(failure: Mismatches) -> str | None:
    actual, golden, noise = (each[_wrong_ones(failure)[1] != 0] for each in _wrong_ones(failure))
    certainty = np.abs(golden) / noise
    found = _law(failure, actual / golden, np.multiply, (certainty / certainty.max(initial=1)) ** 2, abs)
    if not found or found[0] == 0:
        return None
    factor, where = found
    inverse = f" (1/{1 / factor:.6g})" if 0 < factor < 1 and abs(1 / factor - np.rint(1 / factor)) < 1e-3 else ""
    return f"the dump is the golden times {factor:.7g}{inverse} {where}: check {hint_for(failure, factor)}"


def hint_for(failure: Mismatches, factor: float) -> str:
    if factor in (-1, 2):
        return "a sign" if factor == -1 else "a scale, or work that is done twice"
    if BEST_APPROXIMATION < abs(factor - 1) < _WORST_APPROXIMATION and (found := approximate_instruction(failure)):
        return f"a scale or a divisor; the {found[0]} instruction errs by as much"
    return "a scale or a divisor"


def offset(failure: Mismatches) -> str | None:
    actual, golden, noise = _wrong_ones(failure)
    found = _law(failure, actual - golden, np.add, (noise.min(initial=1) / noise) ** 2)
    if not found:
        return None
    return f"the dump is the golden {found[0]:+.7g} {found[1]}: check a bias, a zero point or an uncleared accumulator"


def region(failure: Mismatches) -> str | None:
    if not failure.region or failure.region.size > _MOST_OF_IT * failure.survey.size:
        return None
    found = failure.region
    share = f"{failure.survey.count:,} of the {found.size:,} elements there"
    hint = f": check the tail of {found.tail}" if found.tail else ""
    return f"the errors are only in {found.text} ({share}){hint}"
