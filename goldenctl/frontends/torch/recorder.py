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
from goldenctl.frontends.torch.captured_tensors import Outside
from goldenctl.frontends.torch.dtypes import stored_as
from goldenctl.frontends.torch.eager import call_on_cpu, mapped, with_defaults
from goldenctl.frontends.torch.inner_steps import mark_inner_steps
from goldenctl.frontends.torch.meta_results import Shell, Shells, on_meta
from goldenctl.frontends.torch.opaque import measured
from goldenctl.frontends.torch.schemas import Variant, variant_of
from goldenctl.frontends.torch.supplied import SUPPLIED
from goldenctl.frontends.torch.table import COMPOSITIONS, LOWERINGS
from goldenctl.frontends.torch.tensor import Traced, layout_of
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


def _tensors_in(args: Any, kwargs: dict[str, Any]) -> list[Traced]:
    found: list[Traced] = []
    mapped([args, *kwargs.values()], found.append)
    return found


def _node_of(tensor: Traced) -> Node:
    return tensor.node


def _result(node: Node, shell: Shell | None) -> Traced | None:
    if shell is None:
        return None
    if node.shape != shell.shape:
        node = moves.reshape(node, shell.shape)
    return Traced.holding(stored_as(node, shell.dtype), shell.layout)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, outside: Outside) -> None:
        super().__init__()
        self._outside, self._shells, self._gradients = outside, Shells(), Gradients()
        self._open: list[Any] = []  # the operators that are being broken down
        self._is_in_operator = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        variant, traced = variant_of(func), self._outside.traced
        if variant.name == "lift_fresh" and not isinstance(args[0], Traced):
            return self._outside.table(args[0])
        options = {key: mapped(value, traced) for key, value in (kwargs or {}).items()}
        if origin := self._gradients.origin():
            with placed(origin):
                result = self._call(func, variant, mapped(args, traced), options)
        else:
            result = self._call(func, variant, mapped(args, traced), options)
        if not func._schema.returns:
            return None
        # A write returns the very tensor that it was given.
        return args[0] if variant.written == ("self",) and isinstance(result, Traced) else result

    def _call(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if variant.name in _ASSERTIONS:
            return None
        if variant.name in SUPPLIED and not variant.outs:
            return self._by(SUPPLIED[variant.name], func, *with_defaults(SUPPLIED[variant.name], func, args, kwargs))
        if variant.is_composite:
            return self._by(func.decompose, None, args, kwargs)
        if copying := _CONJUGATES.get(variant.name):
            return self._call(copying, variant_of(copying), args, kwargs)
        if variant.is_view:
            return self._view(func, args, kwargs)
        if torch.Tag.inplace_view in func.tags:
            return self._restrided(func, variant, args, kwargs)
        if variant.functional and not variant.is_random:
            return self._writing(variant, args, kwargs)
        if self._is_in_operator:
            return self._operator(func, variant, args, kwargs)
        first, self._is_in_operator = next_number(), True
        try:
            result = self._operator(func, variant, args, kwargs)
        finally:
            self._is_in_operator = False
        if any(each.dtype.itemsize == 2 for each in _tensors_in([result, *args], {})):
            mark_inner_steps([each.node for each in _tensors_in([result], {})], first)
        return result

    def _operator(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Records what PyTorch does in one kernel: by our rules if they cover it, and else by measuring it."""
        tensors = _tensors_in(args, kwargs)
        is_complex = any(each.dtype.is_complex for each in tensors)
        # A decomposition may take less than the kernel does. If the call is at fault, the kernel then says so.
        with suppress(GoldenctlError, RuntimeError, ValueError):
            if not (is_complex or variant.name in _MEASURED):
                return self._by_rules(func, variant, args, kwargs)
        are_tables = all(each.node.is_constant and each.node.size <= LARGEST_TABLE for each in tensors)
        if variant.is_random or are_tables:
            return self._natively(func, variant, args, kwargs)
        if variant.written:
            raise _Unknown(str(func.overloadpacket))
        return measured(func, args, kwargs)

    def _by_rules(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if variant.name in COMPOSITIONS:
            result = self._by(COMPOSITIONS[variant.name], None, args, kwargs)
            if result is not NotImplemented:
                return result
        if variant.name in LOWERINGS and not variant.written:
            return self._by_lowering(func, variant, args, kwargs)
        return self._by_decomposition(func, variant, args, kwargs)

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

    def _restrided(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Traced:
        """For `unsqueeze_`, `resize_` and their kin."""
        if variant.name == "set_" or self._outside.holds(args[0]):
            raise _Unknown(f"{func.overloadpacket} of this tensor")
        x, place = args[0], layout_of(on_meta(func, args, kwargs))
        x.memory.reserve(place.extent())
        x.become(Traced(x.memory, place, x.dtype))
        return x

    def _writing(self, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        targets = [kwargs.pop(name) for name in variant.outs] or [args[0]]
        func = variant.functional
        if variant.outs and not _tensors_in(args, kwargs):
            kwargs["dtype"] = targets[0].dtype
        results = self._call(func, variant_of(func), args, kwargs)
        for target, result in zip(_tensors_in(targets, {}), _tensors_in([results], {}), strict=True):
            if variant.outs and target.shape != result.shape:
                target.memory.reserve(result.numel())
                target.become(Traced(target.memory, Layout.row_major(result.place.shape), target.dtype))
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(
                    f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
                )
            target.assign(result.node)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _by_lowering(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        shells = self._shells(func, variant.is_pointwise, args, kwargs)
        first = next(filter(None, shells))
        if not first.dtype.is_float and self._are_float_tables(args, kwargs):
            # No kernel differs on which side of 3 a table's 3.0 lies.
            return self._natively(func, variant, args, kwargs)
        options = {key: mapped(value, _node_of) for key, value in kwargs.items()}
        found = LOWERINGS[variant.name](first, *mapped(args, _node_of), **options)
        return _result(found, first) if isinstance(found, Node) else tuple(map(_result, found, shells))

    def _are_float_tables(self, args: list[Any], kwargs: dict[str, Any]) -> bool:
        nodes = [each.node for each in _tensors_in(args, kwargs)]
        are_tables = all(node.is_constant and node.size <= LARGEST_TABLE for node in nodes)
        return are_tables and any(node.dtype.is_float for node in nodes)

    def _by_decomposition(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        tensors = _tensors_in(args, kwargs)
        formula = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        is_draw = variant.is_random and "rrelu" not in variant.name
        is_inexact = variant.name in _INEXACT_FOR_INTEGERS and not tensors[0].dtype.is_floating_point
        if formula and tensors and not (is_draw or is_inexact):
            result = self._by(formula, func, args, kwargs)
            if result is not NotImplemented:
                return self._with_own_strides(result, func, variant)
        raise _Unknown(str(func.overloadpacket))

    def _with_own_strides(self, result: Any, func: Any, variant: Variant) -> Any:
        """A decomposition may return a view, or its own argument, where the operator makes a new tensor."""
        if variant.written or func.namespace == "prims":
            return result
        return tree_map_only(
            Traced, lambda x: Traced.holding(x.node, x.place if x.place.is_dense() else None, x.is_complex()), result
        )

    def _natively(self, func: Any, variant: Variant, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """PyTorch's own kernel gives the values, which count as exact."""
        reals = {id(each): (each, each.concrete()) for each in _tensors_in(args, kwargs)}
        real_args, *real_values = mapped([args, *kwargs.values()], lambda x: reals[id(x)][1])
        options = dict(zip(kwargs, real_values, strict=True))
        result = call_on_cpu(
            func, real_args, options | {"device": torch.device("cpu")} if options.get("device") else options
        )
        lift = self._outside.drawn if variant.is_random else self._outside.table
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        written = {}
        for target in _tensors_in([given.get(name) for name in variant.written], {}):
            real = reals[id(target)][1]
            written[id(real)] = target
            if real.shape == target.shape:
                target.assign(lift(real).node)
            else:
                target.become(lift(real))
        return tree_map_only(torch.Tensor, lambda x: written[id(x)] if id(x) in written else lift(x), result)
