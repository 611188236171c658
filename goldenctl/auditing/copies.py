"""Copies the tensors of a call to the CPU, so that they can be judged after the call has changed them."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from goldenctl.errors import GoldenctlError
from goldenctl.tensors import trees


def host_copy(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise GoldenctlError("a sparse, quantized, nested or meta tensor cannot be judged")
    with torch.inference_mode(False):  # With `data`, the copy counts the writes to it, from 0.
        return tensor.detach().to("cpu", copy=True).resolve_conj().resolve_neg().data


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def are_identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.dtype, one.shape) == (other.dtype, other.shape) and torch.equal(_bits(one), _bits(other))


class Copies:
    """Gives the same copy of a tensor for as long as it is unchanged. So `is` tells whether a call has changed it."""

    def __init__(self, instead: Mapping[int, object]) -> None:
        self._instead = instead  # of some objects, by their ids
        self._known = WeakIdKeyDictionary()

    def _of_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor not in self._known or not are_identical(self._known[tensor], tensor):
            self._known[tensor] = host_copy(tensor)
        return self._known[tensor]

    def of(self, tree: Any) -> Any:
        """Copies a value with all that it holds, such as a cache."""
        tensors = {id(each): self._of_tensor(each) for _, each in trees.leaves(tree) if trees.is_tensor(each)}
        return copy.deepcopy(tree, {**self._instead, **tensors})

    def clear(self) -> None:
        self._known.clear()
