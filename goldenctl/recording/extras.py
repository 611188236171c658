"""Functions for formulas that NumPy lacks. Each takes plain arrays too, so that a formula also runs as it is."""

from typing import Any, TypeVar

from goldenctl.graph import composites, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, open_graph
from goldenctl.names import relative_path
from goldenctl.parameters import require
from goldenctl.recording import promotion
from goldenctl.recording.array import Recorded, lift, result_of
from goldenctl.recording.reducing import axis_in
from goldenctl.recording.session import peek
from goldenctl.recording.ufuncs import UFUNCS
from goldenctl.tensors.dtypes import DType, as_dtype, numpy_type
from goldenctl.tensors.rounding import Mode

Value = TypeVar("Value")


def _like(x: Any, node: Node) -> Any:
    return result_of(node, x) if isinstance(x, Recorded) else peek(node).value.astype(numpy_type(node.dtype))[()]


def erf(x: Any) -> Any:
    """The error function."""
    return _like(x, UFUNCS["erf"](x))


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), allowing for kernels that build it from tanh."""
    return _like(x, UFUNCS["sigmoid"](x))


def may_round(x: Any, dtype: object) -> Any:
    """Declares that a kernel may round `x` to `dtype` here, perhaps after scaling it. The value is kept."""
    if not isinstance(x, Recorded):
        return x
    node = steps.retyped(x.node, promotion.for_division(x.format))
    return result_of(steps.elementwise("may_round", node, format=as_dtype(dtype)), x)


def cast(x: Any, dtype: object, mode: Mode | None = None, saturate: bool = False) -> Any:
    """A cast that the kernel must make, in a rounding mode of the `cast` operator."""
    return _like(x, steps.cast(lift(x).node, as_dtype(dtype), mode, saturate))


def unjudged(x: Any, where: Any) -> Any:
    """`x`, with any value accepted where right kernels disagree."""
    if not isinstance(x, Recorded):
        return x
    return result_of(steps.elementwise("unjudged", x.node, steps.truth(lift(where).node)), x)


def top_k(x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Any, Any]:
    """The best `k` values along an axis, and their indices. Unless `sorted`, a kernel may give them in any order."""
    values, indices = composites.top(lift(x).node, axis_in(axis, lift(x).ndim), k, largest, is_unordered=not sorted)
    return _like(x, values), _like(x, indices)


def stage(name: str, value: Value) -> Value:
    """Marks an intermediate, in a formula of NumPy or of PyTorch. If a kernel dumps it, it is judged too."""
    require(
        "/" not in relative_path("the name of a stage,", name), f"the name of the stage {name!r} must have no slash"
    )
    graph = open_graph()
    if graph is None:
        return value
    require(hasattr(value, "shape"), f"the stage {name!r} must be one tensor, not a {type(value).__name__}")
    marked = steps.elementwise("stage", getattr(value, "node", None) or lift(value).node, name=name)
    is_new = graph.stages.setdefault(name, marked) is marked
    require(is_new, f"the stage {name!r} is marked twice; in a loop, put the index into its name")
    return value


def anywhere_up_to(limit: float, dtype: DType) -> Recorded:
    """Zero, for which a right kernel may have any value up to `limit`."""
    zero = constant(0, dtype)
    return Recorded(zero.then("between", zero, constant(limit, dtype)))
