"""Defines the ways in which a tensor may lie in its buffer."""

from collections.abc import Sequence

from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.views import InMemory, View

DENSE, BROADCAST = "dense", "broadcast"
REUSED = "reused"  # dense, in memory that held other values in the call before
OVER = "over "  # and an input's name: an output in the memory of that input
VIEW_LAYOUTS = {
    "pitched": "a slice of a wider tensor",
    "offset": "a view with an offset",
    "transposed": "transposed",
    "strided": "a view with gaps between its elements",
    BROADCAST: "broadcast",
    "permuted": "a view with two outer axes swapped",
    "channels_last": "a view with its second axis innermost",
    "unaligned": "a view at an unaligned address",
}
ALIGNMENT = 512  # bytes; the most that an accelerator's allocator promises
_BLOCK = 32  # bytes, by which rows are pitched
_LEAST_AXES = {"pitched": 2, "transposed": 2, "permuted": 3, "channels_last": 4}


def suits(layout: str, shape: Shape) -> bool:
    needs_length = layout in ("strided", BROADCAST, *_LEAST_AXES)
    return (
        0 not in shape and len(shape) >= _LEAST_AXES.get(layout, 0) and (not needs_length or max(shape, default=1) > 1)
    )


def in_words(name: str, layout: str) -> str:
    if layout.startswith(OVER):
        return f"{name} shares its memory with {layout.removeprefix(OVER)}"
    return f"{name} is {VIEW_LAYOUTS.get(layout, 'in memory that held other values in the call before')}"


def _broadcast_axis(shape: Shape) -> int:
    return next((axis for axis, size in enumerate(shape) if size > 1), 0)


def repeated(view: View) -> InMemory:
    """Gives the values that an input has as a broadcast view: its first slice, again and again."""
    axis = _broadcast_axis(view.shape)
    first = view.read(tuple(slice(0, 1 if each == axis else size) for each, size in enumerate(view.shape)))
    return InMemory(first.repeat(view.shape[axis], axis), view.dtype)


def strides_and_offset(layout: str, shape: Shape, axes: Sequence[int], itemsize: int, turn: int) -> tuple[Shape, int]:
    """Gives both in elements. `axes` has the outermost first. Each `turn` gets other gaps, so no two inputs agree."""
    order, gaps = list(axes), [0] * len(shape)
    if layout == "transposed":
        order.insert(-1, order.pop())
    elif layout == "permuted":
        order.insert(-2, order.pop(-2))
    elif layout == "channels_last":
        order.append(order.pop(1))
    elif layout == "pitched":
        gaps = [1] * len(shape)
        gaps[order[-1]] = _BLOCK // itemsize * (1 + turn)
    strides, step = [0] * len(shape), 2 + turn % 2 if layout == "strided" else 1
    for axis in reversed(order):
        if layout != BROADCAST or axis != _broadcast_axis(shape):
            strides[axis], step = step, step * (max(shape[axis], 1) + gaps[axis])
    offsets = {"offset": ALIGNMENT // itemsize * (1 + turn), "unaligned": 1 + 2 * turn}
    return tuple(strides), offsets.get(layout, 0)
