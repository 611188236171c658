"""Records an operator that has no rule, as one step whose error is measured."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from types import EllipsisType
from typing import Any

import torch

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.opaque import opaque_step
from goldenctl.frontends.numpy.session import NoRuleError
from goldenctl.frontends.torch.dtypes import as_tensor, own_dtype, torch_dtype
from goldenctl.frontends.torch.eager import call_on_cpu, unrecorded
from goldenctl.frontends.torch.tensor import RecordedTensor
from goldenctl.model.rules.opaque import Opaque
from goldenctl.tensors import trees
from goldenctl.tensors.dtypes import FLOAT32, FLOAT64, Array, DType


def _in_precision(dtype: torch.dtype, precision: DType | None) -> torch.dtype:
    if precision and dtype.is_complex:
        return torch_dtype(precision).to_complex()
    return torch_dtype(precision) if precision and dtype.is_floating_point and dtype.itemsize > 1 else dtype


def _values(tensor: torch.Tensor) -> Array:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.double() if tensor.is_floating_point() else tensor).resolve_neg().numpy()


def measured(func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Records a call that returns new tensors, and writes to none."""
    given = trees.instances(RecordedTensor, args, *kwargs.values())
    nodes, dtypes = [each.node for each in given], [each.dtype for each in given]
    # What is kept for later must not hold the recording's tensors, so `...` stands for each of them.
    blank = trees.mapped_call(args, kwargs, RecordedTensor, lambda _: ...)

    def called(tensors: Sequence[torch.Tensor], precision: DType | None) -> Any:
        remaining = iter(tensors)
        typed = trees.mapped_call(*blank, torch.dtype, lambda dtype: _in_precision(dtype, precision))
        return call_on_cpu(func, *trees.mapped_call(*typed, EllipsisType, lambda _: next(remaining)))

    def run(values: Sequence[Array], precision: DType | None) -> list[Array]:
        with unrecorded():
            operands = [as_tensor(x, _in_precision(dtype, precision)) for x, dtype in zip(values, dtypes, strict=True)]
            return [*map(_values, trees.instances(torch.Tensor, called(operands, precision)))]

    def takes(precision: DType) -> bool:
        with suppress(AssertionError, RuntimeError, TypeError):
            called([each.to(_in_precision(each.dtype, precision)) for each in tensors], precision)
            return True
        return False

    with unrecorded():
        tensors, state = [each.concrete() for each in given], torch.default_generator.get_state()
        result = called(tensors, None)
        if not torch.equal(state, torch.default_generator.get_state()):
            raise GoldenctlError(f"{func.overloadpacket} draws random numbers; see goldenctl.formula_for")
        call = Opaque(str(func.overloadpacket), run, next(filter(takes, (FLOAT64, FLOAT32)), None))
    outputs = itertools.count()

    def recorded(real: torch.Tensor) -> RecordedTensor:
        if real.layout != torch.strided or real.is_quantized:
            raise NoRuleError(f"{call.name}, which gives a sparse or quantized tensor,")
        shape = (*real.shape, 2) if real.is_complex() else tuple(real.shape)
        node = opaque_step(call, nodes, next(outputs), shape, own_dtype(real.dtype.to_real()))
        return RecordedTensor.like(real, node)

    return trees.mapped(result, torch.Tensor, recorded)
