"""Draws values like those of an example. What has a structure, such as a mask or a list of lengths, keeps it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goldenctl.inputs.probes import Domain
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT64, Array, DType

_MOST_INSPECTED = 1 << 20  # elements
_TELLING = 8  # So many random values are hardly ever sorted or equal.
_UNIFORM_REACH = 2.2  # deviations. Uniform values reach 1.73, and forty normal ones mostly more than this.
_NEAR = 0.02  # of 1, for rows that were normalised in 16 bits
Axes = Sequence[tuple[int, int]]  # the size of each axis of the other arguments: in the examples, and in the trial


@dataclass(frozen=True)
class Distribution:
    """Names a method of NumPy's generator and its two numbers, so that a report can spell out a draw."""

    method: str
    first: float
    second: float
    carrier: str  # holds the values, which one more rounding then takes to their dtype

    def draw(self, seed: int, shape: Shape) -> Array:
        values = getattr(np.random.default_rng(seed), self.method)(self.first, self.second, shape)
        return np.asarray(values).astype(self.carrier)

    def as_python(self, seed: int, shape: Shape) -> str:
        draw = f"np.random.default_rng({seed}).{self.method}({self.first}, {self.second}, {shape})"
        return f'{draw}.astype("{self.carrier}")'

    def domain(self, dtype: DType, is_first: bool) -> Domain:
        """Gives the values that probes may use. Only the first input may leave the sign or the range of its example."""
        low, high = self.first, self.second - (self.method == "integers")
        if self.method == "normal":
            low, high = self.first - 4 * self.second, self.first + 4 * self.second
        scale = float(max(-low, high)) or 1.0
        if is_first or (low < 0 < high and (dtype.is_float or dtype.bits > 8 or high > dtype.max / 2)):
            return Domain(dtype.min, dtype.max, scale, True)
        return Domain(low, high, scale, low <= 0 <= high)


def _is_normalised(x: Array) -> bool:
    if x.ndim == 0 or x.shape[-1] == 1 or x.size < _TELLING:
        return False
    totals = (x.sum(-1), np.square(x).sum(-1), np.exp(x).sum(-1))
    return any(np.all(np.abs(total - 1) < _NEAR) for total in totals)


def _is_special(x: Array) -> bool:
    """Says whether floats have a form that a kernel may count on, even in its first input."""
    is_matrix = x.ndim > 1 and min(x.shape[-2:]) > 2 and x.min() < x.max()
    is_triangular = is_matrix and not (np.triu(x, 1).any() and np.tril(x, -1).any())
    is_symmetric = is_matrix and np.array_equal(x, x.swapaxes(-1, -2))
    return not np.isfinite(x).all() or _is_normalised(x) or is_triangular or is_symmetric


def _is_table(x: Array) -> bool:
    """Says whether floats look computed and not drawn: whole, sorted or repeated, as masks and tables of angles are."""
    if np.array_equal(x, np.rint(x)) or np.all(np.abs(np.frexp(x)[0]) == 0.5):
        return True
    if x.shape[-1] < _TELLING:
        return False
    half, rises = x.shape[-1] // 2, np.diff(x)
    is_sorted = np.all(rises >= 0) or np.all(rises <= 0)
    is_repeated = np.array_equal(x[..., :half], x[..., half:]) or not rises[..., ::2].any()
    return bool(is_sorted or is_repeated or not rises.any(-1).all())


def distribution_of(values: Array, dtype: DType, is_first: bool) -> Distribution | None:
    """Fits a distribution to an example, or gives None if its values must be kept."""
    if values.size <= 1 or dtype.kind == "bool":
        return None
    if not dtype.is_float:
        low, high = int(values.min()), int(values.max())
        return Distribution("integers", low, high + 1, "int64") if low < high < 2**63 - 1 else None
    x = values[: max(_MOST_INSPECTED // values[0].size, 1)].astype(float)
    carrier = "float64" if dtype is FLOAT64 else "float32"
    with np.errstate(all="ignore"):
        is_constant = x.min() == x.max()
        is_free = is_first or (is_constant and x.ndim == 1)  # A gain of ones or a bias of zeros would hide bugs.
        if _is_special(x) or (not is_free and _is_table(x)):
            return None
        least, most, mean, deviation = (float(f"{each:.3g}") for each in (x.min(), x.max(), x.mean(), x.std()))
    if is_constant or least == most:
        least, most = sorted((mean / 2, mean)) if mean else (-1.0, 1.0)
    elif least < 0 < most and max(most - mean, mean - least) > _UNIFORM_REACH * deviation:
        return Distribution("normal", mean, deviation, carrier)
    return Distribution("uniform", least, most, carrier)


def stretched(x: Array, shape: Shape) -> Array:
    """Gives each element of another shape the value at the same relative place."""
    if x.shape == shape:
        return x
    return x[np.ix_(*(np.arange(new) * old // max(new, 1) for old, new in zip(x.shape, shape, strict=True)))]


def resized_floats(x: Array, shape: Shape) -> Array:
    with np.errstate(all="ignore"):
        require(x.shape[-1:] == shape[-1:] or not _is_normalised(x.astype(float)), "normalised rows keep their length")
    new = stretched(x, shape)
    for keep in (np.tril, np.triu) if x.ndim > 1 and x.shape != shape else ():
        if np.array_equal(keep(x), x):
            return keep(new)
    return new


def _indices(x: Array, shape: Shape, size: int, new_size: int, rng: np.random.Generator) -> Array:
    """Draws indices that are as distinct and as sorted as the example's. Marks such as -1 stay."""

    def are_distinct(row: Array) -> bool:
        inside = row[(row >= 0) & (row < size)]
        return len(np.unique(inside)) == len(inside)

    def distinct(rows: int, length: int) -> Array:
        require(length <= new_size, "there are too few places for indices that must differ")
        return np.stack([rng.choice(new_size, length, replace=False) for _ in range(rows)]).reshape(shape)

    if are_distinct(x.ravel()):
        new = distinct(1, math.prod(shape))
    elif x.ndim > 1 and x.shape[-1] > 1 and all(map(are_distinct, x.reshape(-1, x.shape[-1]))):
        new = distinct(math.prod(shape[:-1]), shape[-1])
    else:
        new = rng.integers(0, new_size, shape)
    if x.ndim and np.all(np.diff(x) >= 0):
        new = np.sort(new)
    old = stretched(x, shape)
    return np.where(old < 0, old, np.where(old >= size, old - size + new_size, new))


def _ends(count: int, total: int, may_be_empty: bool, rng: np.random.Generator) -> Array:
    """Cuts `total` into `count` pieces, and gives the end of each."""
    require(count > 0 and (may_be_empty or count <= total), "there are too few elements for so many pieces")
    cuts = rng.integers(0, total + 1, count - 1) if may_be_empty else rng.choice(total - 1, count - 1, False) + 1
    return np.append(np.sort(cuts), total)


def resized_integers(x: Array, shape: Shape, axes: Axes, indexed: int | None, rng: np.random.Generator) -> Array:
    """Gives indices, offsets, counts or lengths the same meaning among other sizes.

    `indexed` is the size of the axis that they index, if they do.
    """
    if not x.size or (x.shape == shape and all(old == new for old, new in axes)):
        return stretched(x, shape)
    x = x.astype(np.int64)

    def now(size: int) -> set[int]:
        return {new for old, new in axes if old == size}

    if x.ndim == 1 and x.min() >= 0:
        are_ends = len(x) > 1 and np.all(np.diff(x) >= 0) and x[0] < x[-1] and now(x[-1])
        if totals := are_ends or (not indexed and now(x.sum())):
            require(len(totals) == 1, "it is not known which size these integers add up to")
            has_zero = bool(are_ends and x[0] == 0)
            pieces = np.diff(x) if are_ends else x
            ends = _ends(shape[0] - has_zero, min(totals), not pieces.all(), rng)
            return np.append([0] * has_zero, ends).astype(np.int64) if are_ends else np.diff(ends, prepend=0)
    if indexed and now(indexed):
        return _indices(x, shape, indexed, min(now(indexed)), rng)
    # A length may be bounded by any size or product of sizes, so it shrinks with all of them.
    share = math.prod(
        new / old for old, new in set(axes) if new < old and (old, new) not in zip(x.shape, shape, strict=True)
    )
    share = min([share, *(new / old for old, new in axes if new < old and old >= x.max())])
    if indexed:
        return _indices(x, shape, indexed, max(int(indexed * share), 1), rng)
    old = stretched(x, shape)
    return np.where(old > 0, np.maximum(old * share, 1).astype(np.int64), old) if share < 1 else old
