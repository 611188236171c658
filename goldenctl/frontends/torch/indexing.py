"""Lowers ATen's operators that move elements."""

from functools import partial
from typing import Any

from goldenctl.frontends.numpy import subscripts
from goldenctl.frontends.numpy.array import Recorded, call
from goldenctl.frontends.numpy.reducing import fibers
from goldenctl.frontends.registries import LOWERINGS, composition, lowering
from goldenctl.frontends.torch.dtypes import stored_as
from goldenctl.frontends.torch.meta_results import MetaResult
from goldenctl.frontends.torch.pointwise import filling
from goldenctl.frontends.torch.tensor import RecordedTensor
from goldenctl.graph import composites, indexing, moves, steps
from goldenctl.graph.convolution import padded_or_cropped
from goldenctl.graph.leaves import full
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import BOOL, UINT8, DType

_COMBINED = {None: "any", "add": "sum", "sum": "sum", "multiply": "prod", "prod": "prod", "amax": "max", "amin": "min"}
_ON_TRUTHS = {"sum": "max", "prod": "min"}


def _combining(reduce: str | None, dtype: DType) -> str:
    combine = _COMBINED[reduce]
    return _ON_TRUTHS.get(combine, combine) if dtype is BOOL else combine


def _subscript(indices: list[Node | None]) -> tuple[Any, ...]:
    """Turns ATen's indices into a NumPy subscript. The two agree, except that a uint8 array is a mask to ATen."""
    nodes = (steps.truth(each) if each and each.dtype is UINT8 else each for each in indices)
    return tuple(slice(None) if each is None else Recorded(each) for each in nodes)


@lowering("index _unsafe_index")
def index(_: MetaResult | None, x: Node, indices: list[Node | None]) -> Node:
    return subscripts.getitem(Recorded(x), _subscript(indices)).node


@composition("index _unsafe_index")
def index_by_mask(x: RecordedTensor, indices: list[RecordedTensor | None]) -> Any:
    """Indexes by a mask. The result's shape depends on the values, so the meta device cannot tell it."""
    nodes = [None if each is None else each.node for each in indices]
    has_mask = any(each and each.dtype in (BOOL, UINT8) for each in nodes)
    return RecordedTensor.holding(index(None, x.node, nodes)) if has_mask else NotImplemented


@composition("nonzero")
def nonzero(x: RecordedTensor) -> RecordedTensor:
    places = subscripts.nonzero(moves.reshape(steps.truth(x.node), x.node.shape or (1,)))
    return RecordedTensor.holding(moves.stack(places, 0)).t()[:, : x.ndim]


@lowering("index_put _unsafe_index_put _index_put_impl")
def index_put(
    out: MetaResult, x: Node, indices: list[Node | None], values: Node, accumulate: bool = False, *_: Any
) -> Node:
    target, combine = Recorded(x), _combining("sum" if accumulate else None, x.dtype)
    subscripts.setitem(target, _subscript(indices), Recorded(stored_as(values, x.dtype)), combine)
    return target.node


def _corner(x: Node, shape: tuple[int, ...], axis: int | None = None) -> moves.Spans:
    """Gives the spans of the leading part of `x` that an index array of this shape covers. `axis` is taken whole."""
    return tuple(range(x.shape[each] if each == axis else size) for each, size in enumerate(shape))


@lowering("gather")
def gather(out: MetaResult, x: Node, dim: int, places: Node, **_: Any) -> Node:
    (x, axis), (places, _axis) = fibers(x, dim), fibers(places, dim)
    if not places.size:
        return full(out.shape, 0, x.dtype)
    return indexing.take_along(moves.part(x, _corner(x, places.shape, axis)), places, axis)


@lowering("index_select")
def index_select(out: MetaResult, x: Node, dim: int, places: Node) -> Node:
    x, axis = fibers(x, dim)
    return indexing.take(x, places, axis)


@lowering("scatter")
def scatter(out: MetaResult | None, x: Node, dim: int, places: Node, source: Any, reduce: str | None = None) -> Node:
    (x, axis), (places, _) = fibers(x, dim), fibers(places, dim)
    if not places.size:
        return x
    if isinstance(source, Node):
        source = moves.part(fibers(source, dim)[0], _corner(x, places.shape))
    corner, combine = _corner(x, places.shape, axis), _combining(reduce, x.dtype)
    written = indexing.put_along(moves.part(x, corner), places, filling(source, x.dtype), axis, combine)
    return moves.patched(x, corner, written)


@lowering("cat")
def cat(out: MetaResult, pieces: list[Node], dim: int = 0) -> Node:
    """Joins tensors, and skips empty vectors, which PyTorch allows among tensors of any shape."""
    kept = [stored_as(piece, out.dtype) for piece in pieces if piece.ndim == len(out.shape) and piece.size]
    return moves.concatenate(kept, dim % len(out.shape)) if kept else full(out.shape, 0, out.dtype)


@lowering("constant_pad_nd")
def pad(out: MetaResult, x: Node, widths: list[int], value: Any = 0) -> Node:
    return padded_or_cropped(x, list(zip(widths[::2], widths[1::2], strict=True))[::-1], filling(value, x.dtype))


LOWERINGS.update(
    scatter_add=partial(scatter, reduce="sum"),
    flip=lambda out, x, dims: call("flip", Recorded(x), dims if x.ndim else []).node,
    repeat=lambda out, x, counts: call("tile", Recorded(x), counts).node,
    tril=lambda out, x, offset=0: composites.triangle(x, offset, upper=False),
    triu=lambda out, x, offset=0: composites.triangle(x, offset, upper=True),
)
