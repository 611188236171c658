"""Takes each ATen call of a function, and finds the way to record it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.constants import LARGEST_TABLE
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.torch import compositions, indexing, pointwise, pooling, reductions
from goldenctl.frontends.torch.autograd import Gradients
from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.dtypes import stored_as
from goldenctl.frontends.torch.eager import call_on_cpu, mapped, with_defaults
from goldenctl.frontends.torch.inner_steps import mark_inner_steps
from goldenctl.frontends.torch.meta_results import MetaCache, MetaResult, on_meta
from goldenctl.frontends.torch.opaque import measured
from goldenctl.frontends.torch.schemas import Schema, schema_of
from goldenctl.frontends.torch.supplied import SUPPLIED
from goldenctl.frontends.torch.table import COMPOSITIONS, LOWERINGS
from goldenctl.frontends.torch.tensor import RecordedTensor, layout_of
from goldenctl.graph import moves
from goldenctl.graph.node import Node, next_number, placed
from goldenctl.graph.strides import Layout

__all__ = [
    "Recorder",
    "compositions",
    "indexing",
    "pointwise",
    "pooling",
    "reductions",
]  # These modules fill the tables.

_DEEPEST = 8  # A decomposition may call its own operator for each axis. Beyond that it is going in circles.
_INEXACT_FOR_INTEGERS = ("upsample_bilinear2d", "upsample_bicubic2d")  # when broken down
# Their decompositions index by a rounded coordinate, which leaves every element in doubt though the result is continuous.
_MEASURED = ("grid_sampler_2d", "grid_sampler_3d")
_CONJUGATES = {"_conj": torch.ops.aten._conj_physical.default, "_neg_view": torch.ops.aten.neg.default}  # lazy views
_ASSERTIONS = ("_assert_async", "_assert_tensor_metadata", "_assert_scalar", "_linalg_check_errors")


class _Unknown(NoRuleError):
    def __init__(self, name: str) -> None:
        advice = "write it with other operators, or see goldenctl.formula_for"
        GoldenctlError.__init__(self, f"{name} has no error rule; {advice}")


def _tensors_in(args: Any, kwargs: dict[str, Any]) -> list[RecordedTensor]:
    found: list[RecordedTensor] = []
    mapped([args, *kwargs.values()], found.append)
    return found


def _node_of(tensor: RecordedTensor) -> Node:
    return tensor.node


def _result(node: Node, meta: MetaResult | None) -> RecordedTensor | None:
    if meta is None:
        return None
    if node.shape != meta.shape:
        node = moves.reshape(node, meta.shape)
    return RecordedTensor.holding(stored_as(node, meta.dtype), meta.layout)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, captures: Captures) -> None:
        super().__init__()
        self._captures, self._meta_cache, self._gradients = captures, MetaCache(), Gradients()
        self._open: list[Any] = []  # the operators that are being broken down
        self._is_in_operator = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, stand_in_for = schema_of(func), self._captures.stand_in_for
        if schema.name == "lift_fresh" and not isinstance(args[0], RecordedTensor):
            return self._captures.table(args[0])
        options = {key: mapped(value, stand_in_for) for key, value in (kwargs or {}).items()}
        if origin := self._gradients.origin():
            with placed(origin):
                result = self._call(func, schema, mapped(args, stand_in_for), options)
        else:
            result = self._call(func, schema, mapped(args, stand_in_for), options)
        if not func._schema.returns:
            return None
        # A write returns the very tensor that it was given.
        return args[0] if schema.written == ("self",) and isinstance(result, RecordedTensor) else result

    def _call(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if schema.name in _ASSERTIONS:
            return None
        if schema.name in SUPPLIED and not schema.outs:
            return self._by(SUPPLIED[schema.name], func, *with_defaults(SUPPLIED[schema.name], func, args, kwargs))
        if schema.is_composite:
            return self._by(func.decompose, None, args, kwargs)
        if copying := _CONJUGATES.get(schema.name):
            return self._call(copying, schema_of(copying), args, kwargs)
        if schema.is_view:
            return self._view(func, args, kwargs)
        if torch.Tag.inplace_view in func.tags:
            return self._restrided(func, schema, args, kwargs)
        if schema.functional and not schema.is_random:
            return self._writing(schema, args, kwargs)
        if self._is_in_operator:
            return self._operator(func, schema, args, kwargs)
        first, self._is_in_operator = next_number(), True
        try:
            result = self._operator(func, schema, args, kwargs)
        finally:
            self._is_in_operator = False
        if any(each.dtype.itemsize == 2 for each in _tensors_in([result, *args], {})):
            mark_inner_steps([each.node for each in _tensors_in([result], {})], first)
        return result

    def _operator(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Records what PyTorch does in one kernel: by our rules if they cover it, and else by measuring it."""
        tensors = _tensors_in(args, kwargs)
        is_complex = any(each.dtype.is_complex for each in tensors)
        # A decomposition may take less than the kernel does. If the call is at fault, the kernel then says so.
        with suppress(GoldenctlError, RuntimeError, ValueError):
            if not (is_complex or schema.name in _MEASURED):
                return self._by_rules(func, schema, args, kwargs)
        are_tables = all(each.node.is_constant and each.node.size <= LARGEST_TABLE for each in tensors)
        if schema.is_random or are_tables:
            return self._natively(func, schema, args, kwargs)
        if schema.written:
            raise _Unknown(str(func.overloadpacket))
        return measured(func, args, kwargs)

    def _by_rules(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if schema.name in COMPOSITIONS:
            result = self._by(COMPOSITIONS[schema.name], None, args, kwargs)
            if result is not NotImplemented:
                return result
        if schema.name in LOWERINGS and not schema.written:
            return self._by_lowering(func, schema, args, kwargs)
        return self._by_decomposition(func, schema, args, kwargs)

    def _by(self, formula: Callable[..., Any], func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if func is not None and self._open.count(func) > _DEEPEST:
            raise _Unknown(str(func.overloadpacket))
        self._open.append(func)
        try:
            with self:
                return formula(*args, **kwargs)
        finally:
            self._open.pop()

    def _view(self, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return mapped(on_meta(func, args, kwargs), args[0].viewed_as)

    def _restrided(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> RecordedTensor:
        """For `unsqueeze_`, `resize_` and their kin."""
        if schema.name == "set_" or self._captures.holds(args[0]):
            raise _Unknown(f"{func.overloadpacket} of this tensor")
        x, geometry = args[0], layout_of(on_meta(func, args, kwargs))
        x.memory.reserve(geometry.extent())
        x.become(RecordedTensor(x.memory, geometry, x.dtype))
        return x

    def _writing(self, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        targets = [kwargs.pop(name) for name in schema.outs] or [args[0]]
        func = schema.functional
        if schema.outs and not _tensors_in(args, kwargs):
            kwargs["dtype"] = targets[0].dtype
        results = self._call(func, schema_of(func), args, kwargs)
        for target, result in zip(_tensors_in(targets, {}), _tensors_in([results], {}), strict=True):
            if schema.outs and target.shape != result.shape:
                target.memory.reserve(result.numel())
                target.become(RecordedTensor(target.memory, Layout.row_major(result.geometry.shape), target.dtype))
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(
                    f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
                )
            target.assign(result.node)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _by_lowering(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        metas = self._meta_cache(func, schema.is_pointwise, args, kwargs)
        first = next(filter(None, metas))
        if not first.dtype.is_float and self._are_float_tables(args, kwargs):
            # No kernel differs on which side of 3 a table's 3.0 lies.
            return self._natively(func, schema, args, kwargs)
        options = {key: mapped(value, _node_of) for key, value in kwargs.items()}
        found = LOWERINGS[schema.name](first, *mapped(args, _node_of), **options)
        return _result(found, first) if isinstance(found, Node) else tuple(map(_result, found, metas))

    def _are_float_tables(self, args: list[Any], kwargs: dict[str, Any]) -> bool:
        nodes = [each.node for each in _tensors_in(args, kwargs)]
        are_tables = all(node.is_constant and node.size <= LARGEST_TABLE for node in nodes)
        return are_tables and any(node.dtype.is_float for node in nodes)

    def _by_decomposition(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        tensors = _tensors_in(args, kwargs)
        formula = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        is_draw = schema.is_random and "rrelu" not in schema.name
        is_inexact = schema.name in _INEXACT_FOR_INTEGERS and not tensors[0].dtype.is_floating_point
        if formula and tensors and not (is_draw or is_inexact):
            result = self._by(formula, func, args, kwargs)
            if result is not NotImplemented:
                return self._with_own_strides(result, func, schema)
        raise _Unknown(str(func.overloadpacket))

    def _with_own_strides(self, result: Any, func: Any, schema: Schema) -> Any:
        """A decomposition may return a view, or its own argument, where the operator makes a new tensor."""
        if schema.written or func.namespace == "prims":
            return result
        return tree_map_only(
            RecordedTensor, lambda x: RecordedTensor.holding(x.node, x.geometry if x.geometry.is_dense() else None, x.is_complex()), result
        )

    def _natively(self, func: Any, schema: Schema, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """PyTorch's own kernel gives the values, which count as exact."""
        reals = {id(each): (each, each.concrete()) for each in _tensors_in(args, kwargs)}
        real_args, *real_values = mapped([args, *kwargs.values()], lambda x: reals[id(x)][1])
        options = dict(zip(kwargs, real_values, strict=True))
        result = call_on_cpu(
            func, real_args, options | {"device": torch.device("cpu")} if options.get("device") else options
        )
        lift = self._captures.drawn if schema.is_random else self._captures.table
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        written = {}
        for target in _tensors_in([given.get(name) for name in schema.written], {}):
            real = reals[id(target)][1]
            written[id(real)] = target
            if real.shape == target.shape:
                target.assign(lift(real).node)
            else:
                target.become(lift(real))
        return tree_map_only(torch.Tensor, lambda x: written[id(x)] if id(x) in written else lift(x), result)
