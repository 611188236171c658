"""Draws input values. Element i of a tensor depends only on the seed, the case's name, the tensor's name and i.

Only PCG64's raw bits and IEEE's exactly rounded operations are used, since NumPy's distributions and
transcendental functions change between versions and CPUs.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial

import numpy as np

from goldenctl.inputs.sources import STRUCTURED, Input, Source, view_of_file
from goldenctl.inputs.streams import random_bits
from goldenctl.inputs.structured import structured
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import check_value
from goldenctl.tensors.boxes import BLOCK, Box, Shape, ceil_div, extents, flat_start, runs, volume
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.codec import bit_patterns, decode, encode
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.fusing import Fused, looked_up
from goldenctl.tensors.rounding import round_to, spacing
from goldenctl.tensors.views import InMemory, View

_TABLE = 1 << 16
_TABLED_INTEGERS = 1 << 12


@cache
def _normal_knots() -> tuple[Array, Array]:
    """Gives evenly spaced normal quantiles out to 4.2 deviations, and their rises. Rounding hides libm's last bits."""
    from statistics import NormalDist

    lower = [*map(NormalDist().inv_cdf, ((np.arange(_TABLE // 4) + 0.5) / (_TABLE // 2 + 1)).tolist())]
    rounded = np.rint(np.array(lower) * 2.0**20) / 2.0**20
    knots = np.concatenate([rounded, [0], -rounded[::-1]])
    return knots, np.diff(knots)


@Fused
def _floats(source: Source, dtype: DType, bits: Array) -> Array:
    """Turns random bits into codes, through the distribution's quantile function."""
    if bits.itemsize == 8:
        centred = ((bits.view(np.int64) >> 11) + 0.5) * 2.0**-52
    else:
        centred = bits.view(f"<i{bits.itemsize}") + 0.5
        centred *= 2.0 ** (1 - 8 * bits.itemsize)
    low, high = map(float, source.args)
    if source.kind == "normal":
        knots, rises = _normal_knots()
        place = (centred + 1) * (_TABLE // 4)
        index = np.minimum(place.astype(np.intp), _TABLE // 2 - 1)
        deviations = looked_up(knots, index) + (place - index) * looked_up(rises, index)
        return encode((deviations * high + low).clip(dtype.min, dtype.max), dtype)
    values = 2 * np.abs(centred) - 1 if source.kind == "signed" else centred
    values *= high / 2 - low / 2
    values += high / 2 + low / 2
    inside = _representable(low, high, dtype)
    values = values.clip(*inside, out=values) if inside[0] <= inside[1] else values
    return encode(np.copysign(values, centred) if source.kind == "signed" and dtype.min < 0 else values, dtype)


@lru_cache(256)
def _representable(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """Gives the range's first and last values in `dtype`, so that rounding cannot leave it."""
    first, last = round_to(np.array(low), dtype, "ceil"), round_to(np.array(high), dtype, "floor")
    return float(first), float(last)


def _span(source: Source, dtype: DType) -> int:
    low, high = source.args
    return int(high - low + 1) * (2 if source.kind == "signed" and dtype.min < 0 else 1)


@Fused
def _integers(source: Source, dtype: DType, choices: Array) -> Array:
    """Turns uint64 choices below the source's span into codes."""
    is_signed = source.kind == "signed" and dtype.min < 0
    values = (choices >> np.uint64(is_signed)) + np.uint64(source.args[0] % 2**64)
    values = values.view(np.int64) if dtype.min < 0 else values
    return encode(np.where(choices & np.uint64(1), -values, values) if is_signed else values, dtype)


def _draws_integers(source: Source, dtype: DType) -> bool:
    return source.kind == "integers" or (not dtype.is_float and source.kind != "normal")


@lru_cache(64)
def _table(source: Source, dtype: DType) -> Array:
    """Tabulates the codes for every 16 random bits: one each, or several where the choices are few."""
    if not _draws_integers(source, dtype):
        return _floats(source, dtype, np.arange(_TABLE, dtype=np.uint16))[:, None]
    span = _span(source, dtype)
    digits = next((count for count in (4, 2) if span**count <= _TABLE // 8), 1)
    every = np.arange(span**digits, dtype=np.uint64)[:, None]
    codes = _integers(source, dtype, every // (span ** np.arange(digits)[::-1]).astype(np.uint64) % np.uint64(span))
    return codes.take((2 * np.arange(_TABLE) + 1) * span**digits // (2 * _TABLE), axis=0)


def _random(source: Source, dtype: DType, key: int, start: int, count: int) -> Array:
    if _draws_integers(source, dtype):
        if (span := _span(source, dtype)) > _TABLED_INTEGERS:
            choices = random_bits(key, start, count, 8)
            return _integers(source, dtype, choices % np.uint64(span) if span < 2**64 else choices)
    elif dtype.bits > 16:
        return _floats(source, dtype, random_bits(key, start, count, dtype.bits // 8))
    table = _table(source, dtype)
    digits = table.shape[1]
    lookups = random_bits(key, start // digits, ceil_div(start % digits + count, digits), 2)
    return table.take(lookups, axis=0, mode="wrap").reshape(-1)[start % digits :][:count]


def _scaled(source: Source, dtype: DType, key: int, start: int, count: int) -> Array:
    """Draws floats so that every binade in the range is as likely as any other."""
    low, high = source.args
    bits = random_bits(key, start, count, 8)
    exponents = (bits >> np.uint64(48)).astype(np.int32) % (high - low + 1) + low
    significands = 1 + (bits & np.uint64(2**47 - 1)) * 2.0**-47
    magnitudes = np.minimum(np.ldexp(significands, exponents), dtype.max)
    is_negative = (bits & np.uint64(2**47) != 0) & (dtype.min < 0)
    return encode(np.where(is_negative, -magnitudes, magnitudes), dtype)


def _listed(values: tuple[float, ...] | list[float], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return encode(np.array(values, np.float64 if dtype.is_float else dtype.storage), dtype)


def edge_values(dtype: DType) -> list[float]:
    if not dtype.is_float:
        near = {dtype.min, dtype.min + 1, -1, 0, 1, dtype.max - 1, dtype.max}
        halfway = {2**bits + extra for bits in (8, 11, 24, 53) for extra in (1, 3)}
        return sorted(value for value in near | halfway if dtype.min <= value <= dtype.max)
    step = float(spacing(np.array(1.0), dtype))
    ties = [0.5, 1.5, 2.5, *(1 + odd * 2.0**-bits for bits in (4, 8, 11, 24) for odd in (1, 3) if 2.0**-bits >= step)]
    sizes = [0.0, dtype.smallest, dtype.smallest_normal - dtype.smallest, dtype.smallest_normal, 1.0, dtype.max, *ties]
    values = [value for size in sizes for value in (size, -size) if value >= dtype.min]
    if dtype.inf is not None:
        values += [math.inf, -math.inf]
    if dtype.nan is not None:
        values.append(math.nan)
    return values


def _overrides(given: Input, dtype: DType, key: int) -> tuple[Array, Array]:
    """Gives the flat places of the edge values and the set values, in rising order, and their codes."""
    chosen: dict[int, float] = {}
    if given.edges:
        edges, size = edge_values(dtype), given.spec.size
        rounds = min(max(size // (64 * len(edges)), 1), 32)
        # Inputs of one size get the same places in different orders, so their edge values meet each other.
        order = np.argsort(random_bits(key + 1, 0, rounds * len(edges), 8))[:size] % len(edges)
        places = np.arange(len(order)) * (size - 1) // max(len(order) - 1, 1)
        chosen = {int(place): edges[which] for place, which in zip(places, order, strict=True)}
    chosen = dict(sorted({**chosen, **given.overrides}.items()))
    return np.array(list(chosen), np.int64), _listed(list(chosen.values()), dtype)


def _with_ties(codes: Array, start: int, dtype: DType, target: DType) -> Array:
    """Moves every fourth element halfway between two values of `target`."""
    some, codes = slice(-start % 4, None, 4), codes.copy()
    inner = round_to(decode(codes[some], dtype).astype(np.float64), target, "trunc")
    codes[some] = encode(inner + np.copysign(spacing(inner, target) / 2, inner), dtype)
    return codes


def converted(codes: Array, own: DType, dtype: DType, what: str) -> Array:
    """Converts a user's data to the tensor's dtype. Floats are rounded, but nothing may overflow or lose a fraction."""
    if own is dtype:
        return codes
    values = decode(codes, own)
    finite = values[np.isfinite(values)]
    nonfinite = np.unique(values[~np.isfinite(values)])
    fractional = finite[finite != np.rint(finite)] if own.is_float else finite[:0]
    extremes = [finite.min(), finite.max()] if finite.size else []
    for value in (*extremes, *nonfinite, *fractional[:1]):
        check_value(what, value.item(), dtype)
    return encode(values, dtype)


def _drawer(given: Input, dtype: DType, key: int) -> Callable[[int, int], Array]:
    """Gives a function from a first flat place and a count to the codes there."""
    source = given.source
    if source.kind in ("fill", "values", "scalar"):
        listed = np.broadcast_to(_listed(source.args, dtype), given.spec.size)
        return lambda start, count: listed[start : start + count]
    if source.kind in (*STRUCTURED, "strided"):
        integers = structured(source, given.spec.shape, key)
        return lambda start, count: encode(integers(np.arange(start, start + count)), dtype)
    return partial(_scaled if source.kind == "exponents" else _random, source, dtype, key)


@contextmanager
def _reader(given: Input, dtype: DType, shape: Shape, key: int) -> Iterator[Callable[[Box], Array]]:
    """Gives a function from a box of consecutive elements to their codes."""
    if given.source.kind != "file":
        draw = _drawer(given, dtype, key)
        yield lambda box: draw(flat_start(box, shape), volume(box))
        return
    with FileBuffer(given.source.args[0], summed=False) as file:
        view = view_of_file(file, given.spec.shape, dtype)
        yield lambda box: converted(view.read(box), view.dtype, dtype, str(file.path)).reshape(-1)


def scalar_view(given: Input) -> View:
    """Gives the value of an input that is one number, as a view."""
    view = InMemory(np.zeros((), given.spec.dtype.storage), given.spec.dtype)
    fill(view, given, 0, Crew())
    return view


def fill(target: View, given: Input, key: int, crew: Crew) -> None:
    if not target.size:
        return
    dtype = given.bits_of or given.spec.dtype
    if given.source.kind != "file":  # Flat blocks start where the checksum's chunks do.
        target = target.reshaped((target.size,)) or target
    overrides = _overrides(given, dtype, key) if given.edges or given.overrides else None

    def write(box: Box) -> None:
        with np.errstate(all="ignore"):
            codes, start = read(box), flat_start(box, target.shape)
            codes = _with_ties(codes, start, dtype, given.ties_of) if given.ties_of else codes
        if overrides:
            places, chosen = overrides
            inside = slice(*np.searchsorted(places, (start, start + codes.size)))
            codes = codes.copy()
            codes[places[inside] - start] = chosen[inside]
        if given.bits_of:
            codes = bit_patterns(codes).astype(given.spec.dtype.storage)
            codes |= codes.dtype.type(given.flags)
        target.write(box, codes.reshape(extents(box)))

    with _reader(given, dtype, target.shape, key) as read:
        crew.map(write, runs(target.shape, 4 * BLOCK * 8 // max(dtype.bits, 8)))
