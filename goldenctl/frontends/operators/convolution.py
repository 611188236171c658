"""Convolution over two axes."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import goldenctl
from goldenctl.frontends.operators.declare import operator
from goldenctl.frontends.operators.matmul import cube_result
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Length, Size, Sizes, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT32, HF32, INT32, DType
from goldenctl.tensors.layouts import Layout

DataFormat = Literal["nchw", "nhwc", "nc1hwc0"]
Steps = tuple[Size, ...]
_ONE = (Size(1),)
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def _pair(key: str, given: Shape) -> Shape:
    require(len(given) in (1, 2), f"{key} must be one number, or [height, width]")
    return (given * 2)[:2]


def _borders(padding: Shape) -> list[tuple[int, int]]:
    require(len(padding) in (1, 2, 4), "padding must be one number, [height, width] or [top, bottom, left, right]")
    if len(padding) == 4:
        return [(padding[0], padding[1]), (padding[2], padding[3])]
    return [(each, each) for each in _pair("padding", padding)]


def _permuted(shape: Shape, order: Shape) -> Shape:
    return tuple(shape[axis] for axis in order)


def _tensors(
    dtype: DType,
    out_dtype: DType | None,
    shape: Sizes,
    out_channels: Size,
    kernel: Steps,
    stride: Steps = _ONE,
    padding: tuple[Length, ...] = (Length(0),),
    dilation: Steps = _ONE,
    groups: Size = Size(1),
    bias: bool = False,
    data_format: DataFormat = "nchw",
    hf32: bool | None = None,
) -> Signature:
    require(not hf32 or dtype is FLOAT32, "hf32 needs dtype float32")
    require(len(shape) == 4, "shape must have four axes: [N, C, H, W], or [N, H, W, C] for NHWC")
    batch, channels, *space = _permuted(shape, _TO_NCHW) if data_format == "nhwc" else shape
    require(channels % groups == out_channels % groups == 0, f"groups = {groups} must divide both counts of channels")
    window, places = _pair("kernel", kernel), []
    strides, gaps = _pair("stride", stride), _pair("dilation", dilation)
    for size, width, step, gap, border in zip(space, window, strides, gaps, _borders(padding), strict=True):
        room = size + sum(border) - gap * (width - 1) - 1
        require(room >= 0, "the kernel, with its dilation, is larger than the padded input")
        places.append(room // step + 1)
    weight, y = (out_channels, channels // groups, *window), (batch, out_channels, *places)
    order = _TO_NHWC if data_format == "nhwc" else tuple(range(4))
    layout: Layout = "nc1hwc0" if data_format == "nc1hwc0" else "nd"
    inputs = {
        "x": Tensor(shape, layout=layout),
        "weight": Tensor(_permuted(weight, order), layout="fractal_z" if layout != "nd" and groups == 1 else "nd"),
    }
    wide = None if dtype.is_float else INT32
    if bias:
        inputs["bias"] = Tensor((out_channels,), wide)
    outputs = {"y": cube_result(_permuted(y, order), out_dtype or wide or dtype, layout)}
    # CANN lets a float32 convolution use HF32 by default (op-plugin, torch_npu.npu.conv.allow_hf32).
    return Signature(inputs, outputs, {"hf32": dtype is FLOAT32 and hf32 is not False})


def _infer(shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
    x, weight = shapes.get("x", ()), shapes.get("weight", ())
    require(len(x) == len(weight) == 4, "x and weight must each have four axes, in NCHW or NHWC order")
    is_nhwc = str(given.get("data_format")).lower() == "nhwc"
    return {
        "shape": x,
        "out_channels": weight[0],
        "kernel": weight[1:3] if is_nhwc else weight[2:],
        "bias": "bias" in shapes,
    }


@operator(_tensors, infer=_infer)
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Steps = _ONE,
    padding: tuple[Length, ...] = (Length(0),),
    dilation: Steps = _ONE,
    groups: Size = Size(1),
    data_format: DataFormat = "nchw",
    hf32: bool = False,
) -> Any:
    """The convolution of x with weight, plus bias, as torch.nn.functional.conv2d."""
    from goldenctl.frontends.numpy.extras import convolved  # Listing the operators does not load the graph.

    if hf32:
        x, weight = goldenctl.may_round(x, HF32), goldenctl.may_round(weight, HF32)
    if data_format == "nhwc":
        x, weight = x.transpose(_TO_NCHW), weight.transpose(_TO_NCHW)
    padded: Any = np.pad(x, [(0, 0), (0, 0), *_borders(padding)])
    y = convolved(padded, weight, _pair("stride", stride), _pair("dilation", dilation), groups)
    if bias is not None:
        y = y + bias[:, None, None]
    return y.transpose(_TO_NHWC) if data_format == "nhwc" else y
