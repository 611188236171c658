"""Spares the derivation for the commonest calls. A result that is the exact one, rounded once, passes any verdict."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from goldenctl.tensors import trees
from goldenctl.tensors.codec import encode
from goldenctl.tensors.interop import from_array

# These are in NumPy, so that they share no fault with the kernel. float64 has more than twice float32's digits,
# so rounding to it first changes no result. Each takes the operator's arguments in order.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + b if alpha == 1 else None,
    "sub": lambda a, b, alpha=1: a - b if alpha == 1 else None,
    "mul": np.multiply,
    "div": lambda a, b, mode=None: a / b if mode is None else None,
    "neg": np.negative,
    "pow": lambda a, b: a * a if isinstance(b, int | float) and b == 2 else None,
    "cat": lambda parts, axis: np.concatenate([each for each in parts if each.shape != (0,)] or parts, axis),
}


def is_exact(name: str, arguments: Mapping[str, Any], result: Any) -> bool:
    """Says whether an operator's result is known to have the very bits of its golden."""
    tensors = trees.instances(torch.Tensor, *arguments.values())
    if name not in _EXACT or "out" in arguments or not trees.is_tensor(result) or not tensors:
        return False
    if not all(each.is_floating_point() and each.element_size() in (2, 4) for each in (result, *tensors)):
        return False
    values = trees.mapped([*arguments.values()], torch.Tensor, lambda each: from_array(each).values().astype(float))
    actual = from_array(result)
    with np.errstate(all="ignore"):
        exact = _EXACT[name](*values)
        return exact is not None and np.array_equal(
            encode(np.asarray(exact), actual.dtype).view(actual.codes.dtype), actual.codes
        )
