"""Finds dumps that are right once their bytes are read another way."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from goldenctl.diagnose.evidence import Evidence, Reference, agree, ulp
from goldenctl.diagnose.misplaced import locate
from goldenctl.tensors.boxes import BLOCK, Shape, ceil_div, format_shape, whole
from goldenctl.tensors.dtypes import DTYPES, HF32, Array, DType
from goldenctl.tensors.layouts import NZ_ROWS, default_c0
from goldenctl.tensors.views import Dense


def _elements(evidence: Evidence, count: int) -> Dense | None:
    """Gives the dump's elements in stored order, if there are just `count` of them."""
    dump = evidence.dump
    return dump.flat() if dump.nbytes == dump.dtype.nbytes(count) and not dump.fortran else None


def size(evidence: Evidence) -> str:
    """Describes how the dump's size or shape differs from the golden's."""
    dump, spec = evidence.dump, evidence.target.spec
    needed = spec.stored_size(spec.shape)
    if not dump.nbytes:
        return "the dump is empty: the kernel, or the code that saves its output, wrote nothing"
    if dump.nbytes == dump.dtype.nbytes(needed) or (dump.is_whole and len(dump.shape or ()) > 1):
        return f"the dump's shape is {format_shape(dump.shape or ())}, not {format_shape(spec.shape)}"
    text = f"the dump is {'short' if dump.count < needed else 'long'}: it has {dump.count:,} elements, not {needed:,}"
    common, flat = min(dump.count, needed), evidence.reference.reshaped((spec.size,))
    if common and flat and evidence.fits(dump.flat().reshaped((common,)), flat.window(whole((common,)))):
        return f"{text}; the first {common:,} are right, so check the number of bytes that are saved"
    return text


def dtype(evidence: Evidence) -> str | None:
    """Finds the other dtype or byte order in which the dump is right."""
    spec, dump = evidence.target.spec, evidence.dump
    count = spec.stored_size(spec.shape)
    if dump.fortran or (len(dump.shape or ()) > 1 and dump.nbytes != dump.dtype.nbytes(count)):
        return None
    for other in DTYPES.values():
        if other is HF32 or other.tag == spec.dtype.tag or dump.nbytes != other.nbytes(count) or other.kind == "bool":
            continue

        if other.is_float and other.bits <= 8 and (not spec.dtype.is_float or other.bits == spec.dtype.bits == 4):
            continue  # Their steps are so coarse that any small integers, or the other fp4, would fit.

        if spec.dtype.is_float and not spec.dtype.fraction:
            continue  # A scale's own step is as large as its value.

        def rounded(actual: Array, golden: Array, room: Array, other: DType = other) -> Array:
            return agree(actual, golden, room + ulp(golden, other) + ulp(golden, spec.dtype))

        matches = evidence.fits(spec.arrange(dump.flat(other), spec.shape), test=rounded)
        if matches and not evidence.fits(evidence.target.golden, test=lambda _, golden, room: golden == 0):
            return f"matches when read as {other}: the kernel writes {other}, but the case expects {spec.dtype}"
    swapped = replace(dump, swap=not dump.swap)
    can_tell = dump.dtype.bits > 8 and _elements(evidence, count) and evidence.is_telling
    if can_tell and evidence.fits(spec.arrange(swapped.flat(), spec.shape)):
        return "matches when read as big-endian: dumps must be little-endian"
    return None


def _shapes(evidence: Evidence) -> Iterator[tuple[Shape, Reference]]:
    """Yields the golden's shape or, where nobody gave one, each matrix that it could be."""
    spec = evidence.target.spec
    if len(spec.shape) != 1 or not evidence.target.is_bare:
        yield spec.shape, evidence.reference
        return
    small = [rows for rows in range(2, math.isqrt(spec.size) + 1) if spec.size % rows == 0][-64:]
    for rows in dict.fromkeys([*small, *(spec.size // each for each in small)]):
        if reference := evidence.reference.reshaped((rows, spec.size // rows)):
            yield reference.golden.shape, reference


def transposed(evidence: Evidence) -> str | None:
    spec, dump = evidence.target.spec, evidence.dump
    if dump.nbytes != dump.dtype.nbytes(spec.size) or spec.c0:
        return None
    for shape, reference in _shapes(evidence):
        rank = len(shape)
        pairs = list(itertools.combinations(range(rank), 2))[::-1]
        swaps = [tuple({a: b, b: a}.get(axis, axis) for axis in range(rank)) for a, b in pairs]
        for order in dict.fromkeys([*swaps, *itertools.islice(itertools.permutations(range(rank)), 1, 120)]):
            stored = tuple(shape[axis] for axis in order)
            elements = dump.view().reshaped(stored)
            long_axes = [axis for axis in order if shape[axis] > 1]
            moves_nothing = long_axes == sorted(long_axes) and dump.shape != stored
            view = elements and elements.transposed(tuple(map(order.index, range(rank))))
            if view and not moves_nothing and evidence.fits(view, reference):
                moved = [axis for axis in range(rank) if order[axis] != axis]
                how = f"{moved[0]} and {moved[1]} are swapped" if len(moved) == 2 else f"are in the order {order}"
                return f"the dump is the transpose, {format_shape(stored)} for {format_shape(shape)}: its axes {how}"
    return None


def layout(evidence: Evidence) -> str | None:
    spec = evidence.target.spec
    if len(spec.shape) < 2:
        return None
    # One column of fractals is only a padded matrix, which is likelier than an unusual c0.
    unusual = [c0 for c0 in (NZ_ROWS, 8, 32, 64, 4) if c0 < spec.shape[-1] or spec.layout != "nz"]
    for c0 in dict.fromkeys((None, default_c0(evidence.dump.dtype), *unusual)):
        other = replace(spec, c0=c0)
        elements = _elements(evidence, other.stored_size(spec.shape))
        if c0 != spec.c0 and elements and evidence.fits(other.arrange(elements, spec.shape)):
            found, wanted = (f"{spec.layout.upper()} (c0 = {each})" if each else "ND" for each in (c0, spec.c0))
            return f"the dump is {found} where {wanted} was expected: convert it, or set the output's layout and c0"
    return None


def _pitches(evidence: Evidence, rows: int, columns: int) -> Iterator[int]:
    """Yields row pitches to try: what the dump's size suggests, usual alignments, and where the second row turns up."""
    count, flat = evidence.dump.count, evidence.reference.reshaped((rows, columns))
    if count % rows == 0:
        yield count // rows
    yield from (ceil_div(columns, step) * step for step in (8, 16, 32, 64, 128, 256, 512))
    if flat and rows > 1:
        golden, room = evidence.expected(flat, (slice(1, 2), slice(0, min(columns, 16))))
        early = evidence.read(evidence.dump.flat(), whole((min(count, 2 * columns + BLOCK),)))
        yield from locate(golden[0], room[0], early)[:8].tolist()


def _padded_buffer(evidence: Evidence, pitch: int) -> str | None:
    """Finds a dump that is a larger tensor with the golden in its corner."""
    shape, count = evidence.target.spec.shape, evidence.dump.count
    *batch, height, columns = shape
    stored = (*batch, count // (math.prod(batch) * pitch), pitch)
    is_larger = stored[-2] >= height and (pitch > columns or (math.prod(batch) > 1 and stored[-2] > height))
    if not is_larger or math.prod(stored) != count:
        return None
    if not evidence.fits(evidence.dump.flat().reshaped(stored).window(whole(shape))):
        return None
    longer = f"a row pitch of {pitch}, not {columns}" if pitch > columns else f"{stored[-2]} rows, not {height}"
    return f"right with {longer}: if that is meant, set padded_shape = {list(stored)}"


def _repeats_at(evidence: Evidence, pitch: int) -> bool:
    """Says whether the golden's second row also stands at that pitch, so that a right dump would look padded too."""
    spec = evidence.target.spec
    flat, columns = evidence.reference.reshaped((spec.size,)), spec.shape[-1]
    if flat is None or pitch + columns > spec.size:
        return False
    at_pitch = flat.golden.window((slice(pitch, pitch + columns),))
    return evidence.fits(at_pitch, flat.window((slice(columns, 2 * columns),)))


def _padded_rows(evidence: Evidence, pitch: int) -> str | None:
    """Finds padded rows in a buffer that ends early: with its last row, or at the size that the right pitch needs."""
    spec = evidence.target.spec
    rows, columns = spec.size // spec.shape[-1], spec.shape[-1]
    held, matrix = min((evidence.dump.count - columns) // pitch + 1, rows), evidence.reference.reshaped((rows, columns))
    # The pitch may come from a search for the second row, so only a third row is evidence for it.
    if pitch == columns or matrix is None or held < min(rows, max(8 // columns, 3)):
        return None
    corner, elements = whole((held, columns)), evidence.dump.flat()
    # In a golden that repeats itself, those rows may be right at the proper pitch as well.
    wide, proper = (
        evidence.fits(elements.reshaped((held, each)).window(corner), matrix.window(corner))
        for each in (pitch, columns)
    )
    if proper or not wide or _repeats_at(evidence, pitch):
        return None
    return f"right with a row pitch of {pitch}, not {columns}: check the output's stride"


def padded(evidence: Evidence) -> str | None:
    spec, dump = evidence.target.spec, evidence.dump
    if len(spec.shape) < 2 or spec.c0 or dump.fortran or not dump.count or not evidence.is_telling:
        return None
    columns = spec.shape[-1]
    for pitch in dict.fromkeys([*_pitches(evidence, spec.size // columns, columns), columns]):
        if pitch >= columns and (found := _padded_buffer(evidence, pitch) or _padded_rows(evidence, pitch)):
            return found
    return None
