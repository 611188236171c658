"""Finds dumps whose wrong values tell the cause by themselves: limits, fills, copies, NaN and impossible indices."""

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree, is_filled
from goldenctl.diagnose.regions import Region
from goldenctl.graph.leaves import scalar_of
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.codec import convert, decode
from goldenctl.tensors.dtypes import Array

_REGIONS_TRIED = 6
_MOST_OF_IT = 0.95  # A region that leaves out less than this does says nothing.
_CAUSES_OF_NAN = "an overflow (inf * 0, inf - inf), 0/0, the root or log of a negative, or uninitialised memory"
_EITHER = "the kernel stored that value, or nothing; to tell which, fill the output with bytes of 0xCD before the run"


def _holds_only(failure: Mismatches, region: Region, code: int) -> bool:
    """Says whether a region is telling, and holds nothing but one bit pattern."""
    view = failure.actual.reshaped(region.shape)
    is_told = region.gain > 0 or (len(region.boxes) == 1 and (region.size > 1 or bool(region.tail)))
    return bool(is_told and view and all(is_filled(view.window(box), code) for box in region.boxes))


def _limits(failure: Mismatches) -> dict[float, str]:
    """Gives the values at which the kernel's own arithmetic stops, each with its description."""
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
    if value not in limits or not failure.holds(is_right_or_limit):
        return None
    return f"every wrong element is at a limit, such as {value:g}, {limits[value]}: the result saturates, so check its scale"


def unwritten(failure: Mismatches) -> str | None:
    """Finds wrong elements that all hold one value. Only a fill pattern or a tile's tail shows that none was stored."""
    if len(failure.survey.codes) != 1:
        return None
    (code,), dtype = failure.survey.codes, failure.actual.dtype
    codes = np.array([code], f"u{np.dtype(dtype.storage).itemsize}").view(dtype.storage)
    value, is_memset = decode(codes, dtype)[0], len(set(codes.tobytes())) == 1
    if not np.isfinite(value) and not is_memset:
        return None
    is_fill = is_memset and code != 0 and codes.itemsize > 1
    filling = "zeros" if code == 0 else f"{value:.6g}"
    if code and (is_memset or dtype.bits > 16):
        filling = f"0x{code:0{dtype.bits // 4}X} ({filling})"
    if (failure.survey.size > 1 or code == 0) and failure.is_one_value:
        if not is_fill:
            return f"the dump is all {filling}: {_EITHER}"
        other = "it computed NaN everywhere" if np.isnan(value) else "it was saved too early"
        return f"the dump is all {filling}: the kernel did not write this buffer, or {other}"
    for region in failure.regions[:_REGIONS_TRIED]:
        if _holds_only(failure, region, code):
            cause = "that part is not written" if is_fill else _EITHER
            cause = f"the tail of {region.tail} is not written" if region.tail else cause
            return f"{region.text} {'are' if region.is_plural else 'is all'} {filling}: {cause}"
    return None


def copied(failure: Mismatches) -> str | None:
    """Finds a dump that is an input, unchanged. No edit says that of a tensor which other outputs have used rightly."""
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
    found = f"{' and '.join(counts)} where the golden is finite{where}"
    if survey.nans and failure.poisoned_inputs:
        poisoned = " or ".join(map(failure.quoted, failure.poisoned_inputs))
        cause = f"check whether the kernel uses elements of {poisoned} that hold NaN, and that the formula does not use there"
        return f"{found}: {cause}, such as those past a length"
    cause = _CAUSES_OF_NAN if survey.nans else "an overflow or a division by zero"
    return f"{found}: look for {cause}"


def region(failure: Mismatches) -> str | None:
    if not failure.region or failure.region.size > _MOST_OF_IT * failure.survey.size:
        return None
    found = failure.region
    share = f"{failure.survey.count:,} of the {found.size:,} elements there"
    hint = f": check the tail of {found.tail}" if found.tail else ""
    return f"the errors are only in {found.text} ({share}){hint}"


def impossible_indices(failure: Mismatches) -> str | None:
    """Finds indices that no order could give, since they are out of range or repeated."""
    target = failure.target
    if failure.subject.basis != "ranks" or not target.table:
        return None
    comparison, candidates, axis = target.against(failure.actual), target.table.shape[-2], target.verdict.rank_axis
    outside, repeats, examples = 0, 0, dict[str, int]()
    for box in comparison.blocks()[1]:
        chosen = comparison.actual.read(box)
        fibers = np.sort(chosen[..., None] if axis is None else np.moveaxis(chosen, axis, -1))
        is_outside = (fibers < 0) | (fibers.astype(np.uint64) >= candidates)
        is_repeat = (fibers[..., 1:] == fibers[..., :-1]) & ~is_outside[..., 1:]
        outside, repeats = outside + int(is_outside.sum()), repeats + int(is_repeat.sum())
        for key, found in (("outside", fibers[is_outside]), ("repeats", fibers[..., 1:][is_repeat])):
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
