"""Functions for formulas that NumPy lacks. Each takes plain arrays too, so that a formula also runs as it is."""

from typing import Any, TypeVar

from goldenctl.frontends.numpy import promotion
from goldenctl.frontends.numpy.array import Recorded, lift, result_of
from goldenctl.frontends.numpy.reducing import axis_in
from goldenctl.frontends.numpy.session import concretize
from goldenctl.frontends.numpy.ufuncs import UFUNCS, product
from goldenctl.graph import composites, indexing, steps
from goldenctl.graph.convolution import Convolution
from goldenctl.graph.leaves import constant, iota
from goldenctl.graph.node import Node, open_graph
from goldenctl.support.file_names import relative_path
from goldenctl.support.parameters import require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import DType, as_dtype, numpy_type
from goldenctl.tensors.rounding import Mode

Value = TypeVar("Value")


def _like(x: Any, node: Node) -> Any:
    """Gives a node as a recorded array if `x` is one, and else as plain values."""
    return result_of(node, x) if isinstance(x, Recorded) else concretize(node).value.astype(numpy_type(node.dtype))[()]


def erf(x: Any) -> Any:
    """Gives the error function of `x`."""
    return _like(x, UFUNCS["erf"](x))


def erfc(x: Any) -> Any:
    """Gives 1 - erf(x), and keeps its precision for large x."""
    return _like(x, UFUNCS["erfc"](x))


def sigmoid(x: Any) -> Any:
    """Gives 1 / (1 + exp(-x)), and allows for kernels that build it from tanh."""
    return _like(x, UFUNCS["sigmoid"](x))


def may_round(x: Any, dtype: object) -> Any:
    """Declares that a kernel may round `x` to `dtype` here, perhaps after scaling it. The value is kept."""
    if not isinstance(x, Recorded):
        return x
    node = steps.retyped(x.node, promotion.for_division(x.format))
    return result_of(steps.elementwise("may_round", node, format=as_dtype(dtype)), x)


def cast(x: Any, dtype: object, mode: Mode | None = None, saturate: bool = False) -> Any:
    """Makes a cast that the kernel must make too, in a rounding mode of the `cast` operator."""
    return _like(x, steps.cast(lift(x).node, as_dtype(dtype), mode, saturate))


def _marked(x: Any, where: Any, **marks: Any) -> Any:
    """Marks elements as unjudged, in a formula of NumPy or of PyTorch."""
    if not isinstance(getattr(x, "node", None), Node):
        return x
    condition = steps.truth(getattr(where, "node", None) or lift(where).node)
    node = steps.elementwise("unjudged", x.node, condition, **marks)
    return result_of(node, x) if isinstance(x, Recorded) else x.holding(node)


def unjudged(x: Value, where: Any) -> Value:
    """Gives `x`, and accepts any value at the elements `where`, on which right kernels disagree."""
    return _marked(x, where)


def ignored(x: Value, where: Any) -> Value:
    """Gives `x` for an output, and marks the elements `where` as unused. No standard looks at those."""
    return _marked(x, where, is_ignored=True)


def top_k(x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Any, Any]:
    """Gives the best `k` values along an axis, and their indices. Unless `sorted`, a kernel may use any order."""
    values, indices = composites.top(lift(x).node, axis_in(axis, lift(x).ndim), k, largest, is_unordered=not sorted)
    return _like(x, values), _like(x, indices)


def stage(name: str, value: Value) -> Value:
    """Marks an intermediate, in a formula of NumPy or of PyTorch. If a kernel dumps it, it is judged too."""
    path = relative_path("the name of a stage,", name)
    require("/" not in path, f"the name of the stage {name!r} must have no slash")
    graph = open_graph()
    if graph is None:
        return value
    require(hasattr(value, "shape"), f"the stage {name!r} must be one tensor, not a {type(value).__name__}")
    marked = steps.elementwise("stage", getattr(value, "node", None) or lift(value).node, name=name)
    is_new = graph.stages.setdefault(name, marked) is marked
    require(is_new, f"the stage {name!r} is marked twice; in a loop, put the index into its name")
    return value


def anywhere_up_to(limit: float, dtype: DType) -> Recorded:
    """Gives a zero for which a right kernel may have any value up to `limit`."""
    zero = constant(0, dtype)
    return Recorded(zero.then("between", zero, constant(limit, dtype), is_free=True))


def scattered(x: Recorded, index: Recorded, new: Recorded, axis: int, combine: str) -> Recorded:
    """Does `np.put_along_axis` on a copy. If `combine` is "sum" or "prod", a repeated index counts each time."""
    return Recorded(indexing.put_along(x.node, index.node, steps.retyped(new.node, x.format), axis, combine))


def counting(count: int) -> Recorded:
    """Gives `np.arange(count)` as a recorded array, for a formula that has no input to pass as `like`."""
    return Recorded(iota(count, is_lazy=True))


def convolved(x: Recorded, weights: Recorded, stride: Shape, dilation: Shape, groups: int) -> Recorded:
    """Convolves [batch, channels, *space] with [output channels, channels / groups, *window], without padding."""
    convolution = Convolution(stride, [0] * len(stride), dilation, groups)
    return Recorded(product(lambda nodes, dtype: convolution.forward(nodes[0], nodes[1], dtype), x, weights))
