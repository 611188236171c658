"""A small sample of a tensor, from which its typical values are read."""

from goldenctl.tensors.boxes import Box, ceil_div, runs, whole
from goldenctl.tensors.views import View

_STRETCH, _STRETCHES = 1024, 4  # the elements in each part of a sample, and its parts
_MOST_TRIED = 16  # stretches in each part of the tensor


def sample_of(golden: View) -> list[Box]:
    """Gives a few stretches of a tensor, or all of a small one. Stretches of zeros, as in padding, are passed over."""
    if golden.size <= _STRETCH * _STRETCHES:
        return [whole(golden.shape)]
    grid = runs(golden.shape, _STRETCH)
    part, boxes = ceil_div(len(grid), _STRETCHES), []
    for first in range(0, len(grid), part):
        tried = [grid[place] for place in range(first, min(first + part, len(grid)), ceil_div(part, _MOST_TRIED))]
        boxes.append(next((box for box in tried if golden.values(box).any()), tried[0]))
    return boxes
