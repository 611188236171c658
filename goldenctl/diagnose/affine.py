"""Finds dumps that are the golden times a factor, or plus a constant.

A large factor or offset shows in each element, and is stated exactly. A slight one shows only in a fit to many.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree, ulp
from goldenctl.diagnose.rederived import APPROXIMATIONS, approximate_instruction
from goldenctl.edits.least_squares import fit_multiple
from goldenctl.tensors.dtypes import Array

_FEWEST = 64  # elements, for the fit of a slight error not to be chance
_SLIGHT = 0.1  # A larger factor shows in every element.
_MOST_LEFT = 1 / 3  # of the errors' squares, once a slight error is taken out


@dataclass(frozen=True)
class _Law:
    """How a constant turns the golden into the dump."""

    apply: Callable[[Array, float], Array]
    direction: Callable[[Array], Array]  # the derivative of that by the constant, from the golden


_FACTOR, _OFFSET = _Law(np.multiply, np.positive), _Law(np.add, np.ones_like)


def _fitted(failure: Mismatches, law: _Law) -> float | None:
    """Fits the constant to the wrong elements, without those whose own estimates lie far from the median."""
    actual, golden, room = failure.sample
    noise = room + ulp(actual, failure.subject.dtype) + 2.0**-500
    is_used = ~agree(actual, golden, room) & (law.direction(golden) != 0)
    if is_used.sum() < min(3, failure.survey.size) or failure.survey.size < 2:
        return None
    effect, along, noise = (each[is_used] for each in (actual - law.apply(golden, 0), law.direction(golden), noise))
    rough = float(np.median(effect / along))
    distances = np.abs(effect / along - rough)
    near = distances <= 4 * np.median(distances)
    fitted, _ = fit_multiple((effect / noise)[near], (along / noise)[near])
    return fitted if np.isfinite(fitted) else rough


def _exact(failure: Mismatches, law: _Law) -> tuple[float, str] | None:
    """Gives the shortest constant that turns the golden into the dump, and says where it does."""
    if (fitted := _fitted(failure, law)) is None:
        return None
    dtype, (actual, golden, room) = failure.subject.dtype, failure.sample
    for constant in dict.fromkeys(float(f"{fitted:.{digits}g}") for digits in (2, 4, 7, 17)):

        def everywhere(actual: Array, golden: Array, room: Array, constant: float = constant) -> Array:
            slack = (room + ulp(golden, dtype) / 2) * (abs(constant) if law is _FACTOR else 1.0) + ulp(actual, dtype)
            return agree(actual, law.apply(golden.astype(np.float64), constant), slack)

        def where_wrong(actual: Array, golden: Array, room: Array) -> Array:
            return agree(actual, golden, room) | everywhere(actual, golden, room)

        # A law that moves nothing by more than rounding does explains nothing.
        if not (np.abs(law.apply(golden, constant) - golden) > room + 3 * ulp(golden, dtype)).any():
            continue
        if everywhere(actual, golden, room).all() and failure.holds(everywhere):
            return constant, "everywhere"
        is_many = failure.survey.count >= 8 and failure.region
        if is_many and where_wrong(actual, golden, room).all() and failure.holds(where_wrong):
            return constant, failure.where()
    return None


def _slight(failure: Mismatches, law: _Law) -> float | None:
    """Gives the multiple of the law's direction that accounts for most of the errors, if one does."""
    (actual, golden, room), dtype = failure.sample, failure.subject.dtype
    noise = room + ulp(golden, dtype)
    slope, left = fit_multiple((actual - golden) / noise, law.direction(golden) / noise)

    def follows(actual: Array, golden: Array, room: Array) -> Array:
        return agree(actual, golden + slope * law.direction(golden), room + 2 * ulp(golden, dtype))

    return slope if actual.size >= _FEWEST and left < _MOST_LEFT and failure.holds(follows) else None


def _hint(failure: Mismatches, factor: float) -> str:
    if factor in (-1, 2):
        return "a sign" if factor == -1 else "a scale, or work that is done twice"
    if min(APPROXIMATIONS) < abs(factor - 1) < max(APPROXIMATIONS) and (found := approximate_instruction(failure)):
        return f"a scale or a divisor; the {found[0]} instruction errs by as much"
    return "a scale or a divisor"


def scaled(failure: Mismatches) -> str | None:
    factor, where = _exact(failure, _FACTOR) or (0, "")
    if not factor:
        return None
    inverse = f" (1/{1 / factor:.6g})" if 0 < factor < 1 and abs(1 / factor - np.rint(1 / factor)) < 1e-3 else ""
    return f"the dump is the golden times {factor:.7g}{inverse} {where}: check {_hint(failure, factor)}"


def slightly_scaled(failure: Mismatches) -> str | None:
    slope = _slight(failure, _FACTOR)
    if slope is None or abs(slope) > _SLIGHT:
        return None
    hint = _hint(failure, 1 + slope)
    return f"the dump is about {100 * abs(slope):.2g}% too {'large' if slope > 0 else 'small'}: check {hint}"


def offset(failure: Mismatches) -> str | None:
    if not (found := _exact(failure, _OFFSET)):
        return None
    return f"the dump is the golden {found[0]:+.7g} {found[1]}: check a bias, a zero point or an uncleared accumulator"


def slightly_offset(failure: Mismatches) -> str | None:
    slope = _slight(failure, _OFFSET)
    return None if slope is None else f"the dump is about the golden {slope:+.2g}: check a bias or a zero point"
