"""Looking inside tensors: which a path holds, their statistics, and slices of them."""

import math
from dataclasses import dataclass

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import Box, Shape, runs
from goldenctl.tensors.views import View

_SHOWN = (6, 8)  # rows and columns, unless a slice is given


@dataclass(frozen=True)
class Statistics:
    """min, max, mean and std are of the finite elements."""

    name: str
    tensor: str
    file: str
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    nans: int
    infinities: int


def statistics(view: View, name: str, tensor: str, file: str) -> Statistics:
    lows, highs = [], []
    count = zeros = nans = 0
    mean = spread = 0.0
    for box in runs(view.shape):
        values = view.values(box).ravel()
        zeros, nans = (zeros + int(np.count_nonzero(values == 0)), nans + int(np.count_nonzero(np.isnan(values))))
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
    return Statistics(name, tensor, file, low, high, centre, std, zeros, nans, view.size - count - nans)


def parse_slice(text: str | None, shape: Shape) -> Box:
    """`3, 0:4, -8:` as in NumPy, without steps. Axes that are left out show their first few elements."""
    parts = [part.strip() for part in text.strip("[] ").split(",")] if text else []
    if len(parts) > len(shape):
        raise GoldenctlError(f"--slice {text} has more axes than the shape {list(shape)}")
    shown = [*[1] * len(shape), *_SHOWN][-len(shape) :] if len(shape) != 1 else [16]
    box = []
    for axis, size in enumerate(shape):
        part = parts[axis] if axis < len(parts) else f":{shown[axis]}"
        try:
            ends = [int(end) if end.strip() else None for end in part.split(":")]
            span = range(size)[slice(*ends)] if len(ends) == 2 else range(place := range(size)[int(part)], place + 1)
        except (ValueError, IndexError):
            span = range(0)
        if not span:
            raise GoldenctlError(
                f"--slice: {part!r} selects nothing on axis {axis}, of size {size}; write start:stop or an index"
            )
        box.append(slice(span.start, span.stop))
    return tuple(box)
