"""Knows where PyTorch's own kernels use less precision than the verdict's default. Those pass by the other route."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from operator import attrgetter

import torch

from goldenctl.auditing.auditor import Trial
from goldenctl.model.declared import OTHER_ROUTE, Declared
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16, HF32

TRANSPOSED = "transposed_convolution"  # which ATen does not name apart
_HALVES = {torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
# These add up in the tensor's 16-bit dtype: by atomic additions on any device, and in the loops of the CPU's kernels.
_SCATTERS = ("index_add", "index_put", "_index_put_impl", "scatter_add", "*pool*_backward", "upsample*_backward")
_ON_THE_CPU = (TRANSPOSED, "convolution_backward", "native_layer_norm_backward", "embedding_dense_backward")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv")
# By device, the switches in `torch` that let convolutions and matmuls round their operands to TF32 or HF32.
_SWITCHES = {
    "cuda": ("backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32"),
    "npu": ("npu.conv.allow_hf32", "npu.matmul.allow_hf32"),
}
_SPLIT_SUMS = {FLOAT16: "allow_fp16_reduced_precision_reduction", BFLOAT16: "allow_bf16_reduced_precision_reduction"}


def _is_on(switch: str) -> bool:
    try:
        return bool(attrgetter(switch)(torch))
    except AttributeError:
        return False
    except RuntimeError:  # PyTorch refuses to answer once TF32 has been chosen by its newer switches.
        return True


def _arithmetics(operator: str, tensors: Sequence[torch.Tensor], declared: Declared) -> list[Declared]:
    """Gives what PyTorch is known to use for a call, the stricter first. What the user has set stays."""
    device = next((each.device.type for each in tensors if not each.is_cpu), "cpu")
    half = next((_HALVES[each.dtype] for each in tensors if each.dtype in _HALVES), None)
    is_convolution, is_product = "convolution" in operator, operator in _PRODUCTS
    if half is None:
        is_rounded = (is_convolution or is_product) and device in _SWITCHES and _is_on(_SWITCHES[device][is_product])
        return [replace(declared, compute=HF32)] if is_rounded and not declared.compute else []
    if declared.accumulate:
        return []
    in_a_tree, in_a_row = (replace(declared, accumulate=half, is_tree=each) for each in (True, False))
    if any(fnmatchcase(operator, each) for each in _SCATTERS) or (device == "cpu" and operator in _ON_THE_CPU):
        return [in_a_tree, in_a_row]
    return (
        [in_a_tree] if device == "cuda" and is_product and _is_on(f"backends.cuda.matmul.{_SPLIT_SUMS[half]}") else []
    )


def as_pytorch_does(
    failed: Trial,
    judged: Callable[[Declared], Trial | None],
    operator: str,
    tensors: Sequence[torch.Tensor],
    declared: Declared,
) -> Trial:
    """Judges a failed call again in the arithmetic that PyTorch has for it. The failure stands unless that passes."""
    wrong = [each.name for each in failed.case.outputs if each.status == "fail"]
    for known in _arithmetics(operator.removesuffix("_"), tensors, declared):
        outputs = trial.case.outputs if (trial := judged(known)) else []
        passes = {each.name: replace(each, route=OTHER_ROUTE) for each in outputs if each.status == "pass"}
        if all(name in passes for name in wrong):
            outputs = [passes[each.name] if each.name in wrong else each for each in failed.case.outputs]
            return replace(failed, case=replace(failed.case, outputs=outputs))
    return failed
