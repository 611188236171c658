"""Takes each ATen call of a function, and finds the way to record it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.constants import LARGEST_TABLE
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.registries import COMPOSITIONS, LOWERINGS, SUPPLIED

# These modules are imported for the operators that they register.
from goldenctl.frontends.torch import compositions, indexing, pointwise, pooling, reductions  # noqa: F401
from goldenctl.frontends.torch.autograd import BackwardPlaces
from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.dtypes import stored_as
from goldenctl.frontends.torch.eager import DispatchMode, call_on_cpu, with_defaults
from goldenctl.frontends.torch.inner_steps import mark_inner_steps
from goldenctl.frontends.torch.meta_results import MetaResult, meta_results, on_meta
from goldenctl.frontends.torch.opaque import measured
from goldenctl.frontends.torch.schemas import Schema, schema_of, written_arguments
from goldenctl.frontends.torch.tensor import RecordedTensor, layout_of
from goldenctl.graph import moves
from goldenctl.graph.node import Node, next_number, placed
from goldenctl.graph.strides import Layout
from goldenctl.tensors import trees

_tensors_in = partial(trees.instances, RecordedTensor)
_DEEPEST = 8  # A decomposition may call its own operator for each axis. Beyond that it is going in circles.
_INEXACT_FOR_INTEGERS = ("upsample_bilinear2d", "upsample_bicubic2d")  # when broken down
# Their decompositions index by a rounded coordinate, which leaves every element in doubt though the result is continuous.
_MEASURED = ("grid_sampler_2d", "grid_sampler_3d")
_CONJUGATES = {"_conj": torch.ops.aten._conj_physical.default, "_neg_view": torch.ops.aten.neg.default}  # lazy views
_ASSERTIONS = ("_assert_async", "_assert_tensor_metadata", "_assert_scalar", "_linalg_check_errors")


def _no_rule(name: object) -> NoRuleError:
    return NoRuleError(str(name), "write it with other operators, or see goldenctl.formula_for")


def _are_tables(tensors: list[RecordedTensor]) -> bool:
    return all(each.node.is_constant and each.node.size <= LARGEST_TABLE for each in tensors)


def _tensor_for(node: Node, meta: MetaResult | None) -> RecordedTensor | None:
    if meta is None:
        return None
    if node.shape != meta.shape:
        node = moves.reshape(node, meta.shape)
    return RecordedTensor.holding(stored_as(node, meta.dtype), meta.layout)


class Recorder(DispatchMode):
    """Records each ATen call by a supplied formula, a composition, a lowering or a decomposition, or measures it."""

    def __init__(self, captures: Captures) -> None:
        super().__init__()
        self._captures, self._backward_places = captures, BackwardPlaces()
        self._open: list[Any] = []  # the operators that are being broken down
        self._is_in_kernel = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = schema_of(func)
        if schema.name == "lift_fresh" and not isinstance(args[0], RecordedTensor):
            return self._captures.copy_of(args[0], is_data=False)
        operands, options = trees.mapped_call(args, kwargs or {}, torch.Tensor, self._captures.stand_in_for)
        with placed(self._backward_places.origin()):
            result = self._call(func, schema, operands, options)
        if not schema.has_results:
            return None
        # A write returns the very tensor that it was given.
        return args[0] if schema.written == ("self",) and isinstance(result, RecordedTensor) else result

    def _call(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        if schema.name in _ASSERTIONS:
            return None
        if (supplied := SUPPLIED.get(schema.name)) is not None and not schema.outs:
            return self._by_formula(supplied, func, *with_defaults(supplied, func, args, kwargs))
        if schema.is_composite:
            return self._by_formula(func.decompose, None, args, kwargs)
        if copying := _CONJUGATES.get(schema.name):
            return self._call(copying, schema_of(copying), args, kwargs)
        if schema.is_view:
            return trees.mapped(on_meta(func, args, kwargs), torch.Tensor, args[0].viewed_as)
        if schema.restrides:
            return self._restrided(func, schema, args, kwargs)
        if schema.functional and not schema.is_random:
            return self._writing(schema, args, kwargs)
        if self._is_in_kernel:
            return self._kernel(func, schema, args, kwargs)
        first, self._is_in_kernel = next_number(), True
        try:
            result = self._kernel(func, schema, args, kwargs)
        finally:
            self._is_in_kernel = False
        if any(each.dtype.itemsize == 2 for each in _tensors_in(result, args)):
            mark_inner_steps([each.node for each in _tensors_in(result)], first)
        return result

    def _kernel(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        """Records what PyTorch does in one kernel: by our rules if they cover it, and else by measuring it."""
        tensors = _tensors_in(args, *kwargs.values())
        is_complex = any(each.dtype.is_complex for each in tensors)
        # A decomposition may take less than the kernel does. If the call is at fault, the kernel then says so.
        with suppress(GoldenctlError, RuntimeError, ValueError):
            if not (is_complex or schema.name in _MEASURED):
                return self._by_rules(func, schema, args, kwargs)
        if schema.is_random or _are_tables(tensors):
            return self._by_real_kernel(func, schema, args, kwargs)
        if schema.written:
            raise _no_rule(func.overloadpacket)
        return measured(func, args, kwargs)

    def _by_rules(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        if schema.name in COMPOSITIONS:
            result = self._by_formula(COMPOSITIONS[schema.name], None, args, kwargs)
            if result is not NotImplemented:
                return result
        if schema.name in LOWERINGS and not schema.written:
            return self._by_lowering(func, schema, args, kwargs)
        return self._by_decomposition(func, schema, args, kwargs)

    def _by_formula(self, formula: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is not None and self._open.count(func) > _DEEPEST:
            raise _no_rule(func.overloadpacket)
        self._open.append(func)
        try:
            with self:
                return formula(*args, **kwargs)
        finally:
            self._open.pop()

    def _restrided(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> RecordedTensor:
        """Records an operator that changes a tensor's shape or strides in place, such as `unsqueeze_` or `resize_`."""
        if schema.name == "set_" or self._captures.holds(args[0]):
            raise _no_rule(f"{func.overloadpacket} of this tensor")
        x, geometry = args[0], layout_of(on_meta(func, args, kwargs))
        x.memory.reserve(geometry.extent())
        x.become(RecordedTensor(x.memory, geometry, x.dtype))
        return x

    def _writing(self, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        """Records an operator that works in place or takes `out`, as its functional form and then an assignment."""
        targets = [kwargs.pop(name) for name in schema.outs] or [args[0]]
        func = schema.functional
        if schema.outs and not _tensors_in(args, *kwargs.values()):
            kwargs["dtype"] = targets[0].dtype
        results = self._call(func, schema_of(func), args, kwargs)
        for target, result in zip(_tensors_in(targets), _tensors_in(results), strict=True):
            if schema.outs and target.shape != result.shape:
                target.memory.reserve(result.numel())
                target.become(RecordedTensor(target.memory, Layout.row_major(result.geometry.shape), target.dtype))
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(
                    f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
                )
            target.assign(result.node)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _by_lowering(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        metas = meta_results(func, schema.is_pointwise, args, kwargs)
        first, tensors = next(filter(None, metas)), _tensors_in(args, *kwargs.values())
        if not first.dtype.is_float and _are_tables(tensors) and any(each.node.dtype.is_float for each in tensors):
            # No kernel differs on which side of 3 a table's 3.0 lies.
            return self._by_real_kernel(func, schema, args, kwargs)
        operands, options = trees.mapped_call(args, kwargs, RecordedTensor, lambda x: x.node)
        found = LOWERINGS[schema.name](first, *operands, **options)
        return _tensor_for(found, first) if isinstance(found, Node) else tuple(map(_tensor_for, found, metas))

    def _by_decomposition(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = _tensors_in(args, *kwargs.values())
        formula: Any = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        is_draw = schema.is_random and "rrelu" not in schema.name
        is_inexact = schema.name in _INEXACT_FOR_INTEGERS and not tensors[0].dtype.is_floating_point
        is_usable = formula and tensors and not (is_draw or is_inexact)
        if not is_usable or (result := self._by_formula(formula, func, args, kwargs)) is NotImplemented:
            raise _no_rule(func.overloadpacket)
        if schema.written or func.namespace == "prims":
            return result
        # A decomposition may return a view, or its own argument, where the operator makes a new tensor.
        return trees.mapped(result, RecordedTensor, lambda x: RecordedTensor.like(x, x.node))

    def _by_real_kernel(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs PyTorch's own kernel, and takes its values as exact."""
        reals = {id(each): (each, each.concrete()) for each in _tensors_in(args, *kwargs.values())}
        real_args, options = trees.mapped_call(args, kwargs, RecordedTensor, lambda x: reals[id(x)][1])
        if options.get("device"):
            options["device"] = torch.device("cpu")
        result = call_on_cpu(func, real_args, options)
        lift, written = partial(self._captures.copy_of, is_data=schema.is_random), {}
        for target in _tensors_in(written_arguments(func, args, kwargs)):
            real = reals[id(target)][1]
            written[id(real)] = target
            if real.shape == target.shape:
                target.assign(lift(real).node)
            else:
                target.become(lift(real))
        return trees.mapped(result, torch.Tensor, lambda x: written[id(x)] if id(x) in written else lift(x))
