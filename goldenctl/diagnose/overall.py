"""Laws that are too slight to show in any one element, and are fitted to many."""

from collections.abc import Callable

import numpy as np

from goldenctl.diagnose import value_laws
from goldenctl.diagnose.evidence import Mismatches, agree, ulp
from goldenctl.tensors.dtypes import Array

_FEWEST = 64  # elements, for a fit not to be chance
_SLIGHT = 0.1  # A larger factor shows in every element.
_MOST_LEFT = 1 / 3  # of the errors' squares, once the law is taken out


def _fitted(failure: Mismatches, direction: Callable[[Array], Array]) -> float | None:
    """The multiple of a function of the golden that the errors are, if it accounts for most of them."""
    (actual, golden, room), dtype = failure.sample, failure.subject.dtype
    noise = room + ulp(golden, dtype)
    error, along = (actual - golden) / noise, direction(golden) / noise
    if error.size < _FEWEST or not along.any():
        return None
    slope = float(error @ along / (along @ along))

    def holds(actual: Array, golden: Array, room: Array) -> Array:
        return agree(actual, golden + slope * direction(golden), room + 2 * ulp(golden, dtype))

    is_most = np.square(error - slope * along).sum() < _MOST_LEFT * np.square(error).sum()
    return slope if is_most and failure.fits(failure.actual, test=holds) else None


def scaled(failure: Mismatches) -> str | None:
    slope = _fitted(failure, np.positive)
    if slope is None or abs(slope) > _SLIGHT:
        return None
    hint = value_laws.hint_for(failure, 1 + slope)
    return f"the dump is about {100 * abs(slope):.2g}% too {'large' if slope > 0 else 'small'}: check {hint}"


def offset(failure: Mismatches) -> str | None:
    slope = _fitted(failure, np.ones_like)
    return None if slope is None else f"the dump is about the golden {slope:+.2g}: check a bias or a zero point"
