"""The two special variances, which mark a value whose error has no bound.

UNJUDGED means that only this is known: a kernel's value is finite if ours is. ANYTHING means that right kernels may
hold anything at all, as after an overflow that depends on their order of work.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goldenctl.model.rules.estimate import Estimate, is_bounded, total
from goldenctl.tensors.dtypes import Array

UNJUDGED, ANYTHING = np.inf, np.nan
LARGEST_VARIANCE = 1e300  # A huge value, such as a mask of -1e308, is still known though its square overflows.


def inherited_doubt(operands: Sequence[Estimate]) -> Any:
    """Gives ANYTHING or UNJUDGED where some operand has that variance, and 0 elsewhere."""
    unbounded = (x.variance for x in operands if x.variance is not None and not is_bounded(x.variance))
    return total(0.0, *(np.where(each < np.inf, 0.0, each) for each in unbounded))


def where_in_doubt(variance: Array | None, mark: float = UNJUDGED) -> Any:
    """Gives `mark` where a variance is not zero, and 0 elsewhere. An exact value gives None."""
    return None if variance is None else np.where(variance != 0, mark, 0.0)
