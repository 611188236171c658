"""Lowers ATen's products, convolutions, reductions, scans and sorts."""

from functools import partial
from typing import Any

import numpy as np

from goldenctl.frontends.numpy.reducing import fibers
from goldenctl.frontends.registries import LOWERINGS, lowering
from goldenctl.frontends.torch.dtypes import stored_as
from goldenctl.frontends.torch.meta_results import MetaResult
from goldenctl.frontends.torch.pointwise import operand, times
from goldenctl.graph import composites, moves, steps
from goldenctl.graph.convolution import Convolution
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.graph.steps import elementwise
from goldenctl.tensors.boxes import runs
from goldenctl.tensors.dtypes import BOOL, INT64

# Results are reshaped to what PyTorch expects, so `keepdim` needs no attention here.


def _axes(x: Node, dim: Any) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return [each % x.ndim for each in given] if x.ndim else []


@lowering("mm bmm mv dot vdot _int_mm")
def product(out: MetaResult, a: Node, b: Node, *_: Any) -> Node:
    return steps.matmul(a, b, out.dtype)


@lowering("addmm baddbmm addmv")
def added_product(out: MetaResult, start: Node, a: Node, b: Node, *_: Any, beta: Any = 1, alpha: Any = 1) -> Node:
    scaled = times(product(out, a, b), alpha, out)
    return steps.elementwise("add", scaled, operand(times(start, beta, out), out.dtype)) if beta else scaled


def _convolution(x: Node, stride: list[int], padding: list[int], dilation: list[int], groups: int) -> Convolution:
    stride, padding, dilation = (
        each * (x.ndim - 2) if len(each) == 1 else each for each in (stride, padding, dilation)
    )
    return Convolution(stride, padding, dilation, groups)


def _is_surely_finite(weights: Node) -> bool:
    """Says whether no input weight is NaN or infinite. Only then is skipping the padding as good as multiplying it."""
    source = behind(weights, (*VIEWS, "retype"))
    return source.op != "input" or all(np.isfinite(source["view"].values(box)).all() for box in runs(source.shape))


@lowering("convolution")
def convolution(out: MetaResult, x: Node, weights: Node, bias: Node | None, *how: Any) -> Node:
    stride, padding, dilation, is_transposed, _, groups = how
    plan = _convolution(x, stride, padding, dilation, groups)
    y = plan.transposed(x, weights, out.shape[2:]) if is_transposed else plan.forward(x, weights)
    if any(plan.padding) and not is_transposed and not _is_surely_finite(weights):
        y = y.then("unjudged", plan.meets_padding(x, elementwise("isfinite", weights, dtype=BOOL).then("logical_not")))
    return y if bias is None else steps.elementwise("add", y, moves.reshape(bias, (-1, *[1] * (x.ndim - 2))))


@lowering("convolution_backward")
def convolution_backward(_: MetaResult, grad: Node, x: Node, weights: Node, *how: Any) -> list[Node]:
    stride, padding, dilation, is_transposed, _, groups = how[1:-1]
    plan = _convolution(x, stride, padding, dilation, groups)
    of_bias = steps.reduce("sum", grad, [0, *range(2, grad.ndim)])
    if not is_transposed:
        return [plan.transposed(grad, weights, x.shape[2:]), plan.of_weights(x, grad, weights.shape), of_bias]
    of_x = moves.part(plan.forward(grad, weights), moves.everything(x.shape))
    return [of_x, plan.of_weights(grad, x, weights.shape), of_bias]


def _sum_or_prod(op: str, out: MetaResult, x: Node, dim: Any = None, *_: Any, **__: Any) -> Node:
    terms = stored_as(x, out.dtype)
    return steps.reduce(op, stored_as(terms, INT64) if out.dtype is BOOL else terms, _axes(x, dim))


def _max_or_min(op: str, out: MetaResult, x: Node, dim: Any = None, *_: Any) -> Node:
    return steps.reduce(op, x, _axes(x, dim))


def _any_or_all(op: str, out: MetaResult, x: Node, dim: Any = None, *_: Any) -> Node:
    if not x.size:
        return moves.broadcast(operand(op == "min", BOOL), out.shape)
    return steps.reduce(op, steps.truth(x), [] if dim == [] else _axes(x, dim))


def _arg_extreme(largest: bool, out: MetaResult, x: Node, dim: int | None = None, *_: Any) -> Node:
    return composites.arg_extreme(*fibers(x, dim), largest, is_undone=not x.dtype.is_float)


def _extreme_with_index(op: str, out: MetaResult, x: Node, dim: Any = None, *_: Any) -> Any:
    if isinstance(dim, Node):
        return LOWERINGS[f"{op}imum"](out, x, dim)
    value = _max_or_min(op, out, x, dim)
    return value if dim is None else [value, _arg_extreme(op == "max", out, x, dim)]


@lowering("mean")
def mean(out: MetaResult, x: Node, dim: Any = None, *_: Any, **__: Any) -> Node:
    return composites.mean(stored_as(x, out.dtype), _axes(x, dim))


@lowering("var")
def var(out: MetaResult, x: Node, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Node:
    return composites.variance(x, _axes(x, dim), 1 if correction is None else correction)


@lowering("linalg_vector_norm")
def norm(out: MetaResult, x: Node, order: float = 2, dim: Any = None, *_: Any, **__: Any) -> Node:
    return composites.norm(stored_as(x, out.dtype), order, _axes(x, dim))


def _scan(op: str, out: MetaResult, x: Node, dim: int, **_: Any) -> Node:
    return steps.scan(op, *fibers(stored_as(x, out.dtype), dim))


@lowering("sort")
def sort(out: MetaResult, x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """Sorts along an axis. Equal integers may come in any order, as when tokens are sorted by expert and put back."""
    x, axis = fibers(x, dim)
    return composites.top(x, axis, x.shape[axis], descending, bool(stable), is_undone=not x.dtype.is_float)


@lowering("topk")
def topk(out: MetaResult, x: Node, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    return composites.top(*fibers(x, dim), k, largest, is_unordered=not is_sorted)


LOWERINGS.update({name: partial(_sum_or_prod, name) for name in ("sum", "prod")})
LOWERINGS.update({name: partial(_scan, name) for name in ("cumsum", "cumprod")})
LOWERINGS.update({name: partial(_extreme_with_index, name) for name in ("max", "min")})
LOWERINGS.update(
    amax=partial(_max_or_min, "max"),
    amin=partial(_max_or_min, "min"),
    any=partial(_any_or_all, "max"),
    all=partial(_any_or_all, "min"),
    argmax=partial(_arg_extreme, True),
    argmin=partial(_arg_extreme, False),
    var_mean=lambda out, x, dim=None, **options: [var(out, x, dim, **options), mean(out, x, dim)],
)
