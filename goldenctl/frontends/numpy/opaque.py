"""Records a call of NumPy's or SciPy's that has no rule, as one step whose error is measured."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.numpy.session import NoRuleError, concretize
from goldenctl.frontends.registries import implements
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, make
from goldenctl.model.rules.opaque import Opaque
from goldenctl.tensors import trees
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT64, Array, DType, as_dtype, numpy_type


def opaque_step(call: Opaque, operands: Sequence[Node], output: int, shape: Shape, dtype: DType) -> Node:
    """Makes the node of one of a call's results."""
    if 0 in shape:
        return constant(np.zeros(shape), dtype)
    if not all(each.size for each in operands):  # An empty node is never evaluated.
        values = call.results([concretize(each).value for each in operands], FLOAT64)[output]
        return constant(values, dtype)
    return make("opaque", operands, shape, dtype, call=call, output=output)


def _arrays_in(result: Any) -> list[Any]:
    return [each for _, each in trees.leaves(result) if isinstance(each, np.ndarray | np.generic | float)]


@implements("measured")
def measured(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Records a call that returns new arrays, and writes to none."""
    given = trees.instances(Recorded, args, *kwargs.values())
    nodes = [each.node for each in given]

    def called(values: Sequence[Array], precision: DType | None) -> Any:
        dtypes = (numpy_type(precision if precision and node.dtype.is_float else node.dtype) for node in nodes)
        arrays = [each.astype(dtype) for each, dtype in zip(values, dtypes, strict=True)]
        for each in arrays:
            each.flags.writeable = False
        remaining = iter(each[()] if x.is_scalar else each for each, x in zip(arrays, given, strict=True))
        own_args, own_kwargs = trees.mapped_call(args, kwargs, Recorded, lambda _: next(remaining))
        with np.errstate(all="ignore"):
            return function(*own_args, **own_kwargs)

    def run(values: Sequence[Array], precision: DType | None) -> list[Array]:
        found = map(np.asarray, _arrays_in(called(values, precision)))
        return [each.astype(float) if as_dtype(each.dtype).is_float else each for each in found]

    call, made = Opaque(name, run), dict[int, Recorded]()
    try:
        result = called([concretize(node).value for node in nodes], None)
        for output, each in enumerate(_arrays_in(result)):
            node = opaque_step(call, nodes, output, np.shape(each), as_dtype(np.asarray(each).dtype))
            made[id(each)] = Recorded(node, is_scalar=not isinstance(each, np.ndarray))
    except (GoldenctlError, ValueError) as error:  # It gives complex numbers, or writes to an argument.
        raise NoRuleError(f"{name} ({error})") from error
    return trees.mapped(result, object, lambda each: made.get(id(each), each))
