"""Fits one number to a dump by least squares. Every factor, offset and constant in a report is fitted here."""

import math

import numpy as np

from goldenctl.tensors.dtypes import Array


def fit_multiple(errors: Array, direction: Array) -> tuple[float, float]:
    """Gives the multiple of `direction` that is nearest to `errors`, and the share of their squares that it leaves.

    The caller weights both by dividing them by each element's noise. A direction of zeros gives NaN.
    """
    _, exponent = math.frexp(np.abs(direction).max(initial=0))
    with np.errstate(all="ignore"):
        errors, direction = np.ldexp(errors, -exponent), np.ldexp(direction, -exponent)  # Squares then stay in range.
        multiple = float(errors @ direction / (direction @ direction))
        return multiple, float(np.square(errors - multiple * direction).sum() / (errors @ errors))
