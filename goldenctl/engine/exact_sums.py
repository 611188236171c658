"""Exact sums of floats, for the few matmul elements that float64 leaves too near a rounding boundary.

An exact number is held as a row of float64 values that add up to it.
"""

import numpy as np

from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.rounding import high_part

_MOST_ROUNDS = 80  # Enough to cross float64's whole range; only overflow needs the limit.


def split_mantissa(x: Array) -> tuple[Array, Array]:
    """Splits `x` into two numbers of at most 26 bits, so that products of such parts are exact."""
    high = high_part(x, 2.0**-26)
    return high, x - high


def exact_products(a: Array, b: Array) -> Array:
    return np.concatenate([x * y for x in split_mantissa(a) for y in split_mantissa(b)], axis=1)


def distil(terms: Array) -> Array:
    """Gives fewer columns with the same exact row sums. Each round extracts leading bits that add without error."""
    headroom = (terms.shape[1] + 2).bit_length()
    columns: list[Array] = []
    for _ in range(_MOST_ROUNDS):
        largest = np.abs(terms).max(axis=1, keepdims=True)
        if columns and not (largest > 0).any():
            break
        adder = np.ldexp(1.0, np.frexp(largest)[1] + headroom)
        leading = (terms + adder) - adder
        terms = terms - leading
        columns.append(leading.sum(axis=1))
    return np.stack(columns, axis=1)


def collapse(terms: Array) -> tuple[Array, Array]:
    """Gives the float64 nearest to each row's sum, and a number with the sign of what it leaves out."""
    parts = [*distil(terms).T, np.zeros(len(terms)), np.zeros(len(terms))]
    for _ in range(_MOST_ROUNDS):
        before = np.array(parts)
        for place in range(len(parts) - 2, -1, -1):
            a, b = parts[place], parts[place + 1]
            parts[place] = a + b
            from_b = parts[place] - a
            parts[place + 1] = (a - (parts[place] - from_b)) + (b - from_b)
        if np.array_equal(before, parts, equal_nan=True):
            break
    nearest, rest, beyond = parts[:3]
    past_tie = (np.sign(rest) * np.sign(beyond) > 0) & ((nearest + 2 * rest) - nearest == 2 * rest)
    return np.where(past_tie, nearest + 2 * rest, nearest), np.where(past_tie, -rest, rest)
