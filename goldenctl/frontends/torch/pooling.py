"""Writes pooling and its gradients in PyTorch."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from goldenctl.frontends.registries import COMPOSITIONS


def _windows(
    x: Tensor, rank: int, fill: float, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Tensor:
    """Gathers the pooling windows of the last `rank` axes. The elements of each window form a new last axis."""
    each_axis = (list(each) * rank if len(each) == 1 else each for each in (size, stride or size, padding, dilation))
    for axis, (width, step, margin, gap) in enumerate(zip(*each_axis, strict=True), x.ndim - rank):
        length, reach = x.shape[axis], gap * (width - 1) + 1
        rounding_up = step - 1 if ceil else 0
        count = (length + 2 * margin - reach + rounding_up) // step + 1
        if (count - 1) * step >= length + margin:  # No window starts in the padding at the end.
            count -= 1
        widths = [0, 0] * (x.ndim - 1 - axis) + [margin, (count - 1) * step + reach - length - margin]
        places = torch.arange(count)[:, None] * step + torch.arange(width) * gap
        x = torch.constant_pad_nd(x, widths, fill).index_select(axis, places.flatten())
        x = x.unflatten(axis, (count, width)).movedim(axis + 1, -1)
    return x.flatten(-rank)


def _flat_indices(x: Tensor, rank: int) -> Tensor:
    return torch.arange(math.prod(x.shape[-rank:])).view(x.shape[-rank:])


def _max_pool(
    rank: int, x: Tensor, size: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: bool = False
) -> tuple[Tensor, Tensor]:
    how = size, stride, padding, dilation, ceil
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    windows = _windows(x, rank, lowest, *how)
    # PyTorch takes the first of equal values, and the gradient goes there.
    first = windows.sort(dim=-1, descending=True, stable=True)[1][..., :1]
    largest, indices = windows.amax(-1), _windows(_flat_indices(x, rank), rank, 0, *how).expand(windows.shape)
    return largest, indices.gather(-1, first)[..., 0]


def _max_pool_backward(rank: int, grad: Tensor, x: Tensor, *how: Any) -> Tensor:
    flat = torch.zeros_like(x).flatten(-rank)
    return flat.scatter_add(-1, how[-1].flatten(-rank), grad.flatten(-rank)).reshape(x.shape)


def _pool_divisor(
    rank: int, x: Tensor, size: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool
) -> Tensor:
    ones = torch.ones(x.shape[-rank:], dtype=torch.int64)
    if counts_padding:
        margins = list(padding) * rank if len(padding) == 1 else padding
        counts = _windows(ones, rank, 0, size, stride, padding, (1,), ceil).shape[:-1]
        ones = torch.constant_pad_nd(ones, [each for margin in margins[::-1] for each in (margin, margin)], 1)
        return _windows(ones, rank, 0, size, stride, (0,), (1,), ceil).sum(-1)[tuple(map(slice, counts))]
    return _windows(ones, rank, 0, size, stride, padding, (1,), ceil).sum(-1)


def _avg_pool(
    rank: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    total = _windows(x, rank, 0, size, stride, padding, (1,), ceil).sum(-1)
    count = divisor or _pool_divisor(rank, x, size, stride, padding, ceil, counts_padding)
    return total.div(count, rounding_mode=None if x.is_floating_point() else "trunc")


def _avg_pool_backward(rank: int, grad: Tensor, x: Tensor, *how: Any) -> Tensor:
    size, stride, padding, ceil, _, divisor = how
    count = math.prod(x.shape[-rank:])
    shares = grad / (divisor or _pool_divisor(rank, x, *how[:-1]))
    places = _windows(_flat_indices(x, rank), rank, count, size, stride, padding, (1,), ceil)
    terms = shares[..., None].expand(*grad.shape, places.shape[-1]).flatten(-rank - 1)
    return x.new_zeros(*x.shape[:-rank], count + 1).index_add(-1, places.flatten(), terms)[..., :-1].reshape(x.shape)


for _rank in (2, 3):
    COMPOSITIONS[f"max_pool{_rank}d_with_indices"] = partial(_max_pool, _rank)
    COMPOSITIONS[f"max_pool{_rank}d_with_indices_backward"] = partial(_max_pool_backward, _rank)
    COMPOSITIONS[f"avg_pool{_rank}d"] = partial(_avg_pool, _rank)
    COMPOSITIONS[f"avg_pool{_rank}d_backward"] = partial(_avg_pool_backward, _rank)
