"""Looks inside tensors, for their statistics and for slices of them."""

import math
from dataclasses import dataclass

import numpy as np

from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Box, Shape, runs
from goldenctl.tensors.views import View

_SHOWN = (6, 8)  # rows and columns, unless a slice is given
_SHOWN_OF_VECTOR = 16


@dataclass(frozen=True)
class Statistics:
    """Sums up a tensor's values. min, max, mean and std are those of the finite elements."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    nans: int
    infinities: int


def statistics(view: View) -> Statistics:
    lows, highs = [], []
    count = zeros = nans = 0
    mean = spread = 0.0
    for box in runs(view.shape):
        values = view.values(box).ravel()
        zeros += int(np.count_nonzero(values == 0))
        nans += int(np.count_nonzero(np.isnan(values)))
        finite = values[np.isfinite(values)]
        if finite.size:
            lows.append(finite.min().item())
            highs.append(finite.max().item())
            with np.errstate(all="ignore"):
                step, own = float(finite.mean(dtype=float)) - mean, float(finite.var(dtype=float))
            spread += own * finite.size + step * step * count * finite.size / (count + finite.size)
            count += finite.size
            mean += step * finite.size / count
    low, high = min(lows, default=None), max(highs, default=None)
    centre, std = (mean, math.sqrt(spread / count)) if count else (None, None)
    return Statistics(low, high, centre, std, zeros, nans, view.size - count - nans)


def _span(part: str, size: int) -> range:
    """Parses start:stop or an index along one axis. The range is empty if `part` is neither, or is out of range."""
    try:
        ends = [int(end) if end.strip() else None for end in part.split(":")]
        if len(ends) == 2:
            return range(size)[slice(*ends)]
        place = range(size)[int(part)]
    except (ValueError, IndexError):
        return range(0)
    return range(place, place + 1)


def parse_slice(text: str | None, shape: Shape) -> Box:
    """Parses `3, 0:4, -8:` as NumPy would, without steps. Axes that are left out show their first few elements."""
    parts = [part.strip() for part in text.strip("[] ").split(",")] if text else []
    require(len(parts) <= len(shape), f"--slice {text} has more axes than the shape {list(shape)}")
    shown = [_SHOWN_OF_VECTOR] if len(shape) == 1 else [1] * (len(shape) - 2) + list(_SHOWN)
    box = []
    for axis, size in enumerate(shape):
        part = parts[axis] if axis < len(parts) else f":{shown[axis]}"
        span = _span(part, size)
        complaint = f"--slice: {part!r} selects nothing on axis {axis}, of size {size}; write start:stop or an index"
        require(span, complaint)
        box.append(slice(span.start, span.stop))
    return tuple(box)
