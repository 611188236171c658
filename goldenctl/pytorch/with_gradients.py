"""Turning a function into one that also returns its gradients."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from goldenctl import trees
from goldenctl.parameters import require
from goldenctl.pytorch.real import unrecorded

_STEPS_PER_UNIT = 64  # Upstream gradients are multiples of this, below 2, so every float of 16 bits holds them.


class WithGradients(dict[str, Any], trees.Ordered):
    """Outputs and gradients. A kernel's parameters may have other names than its golden's."""


def _upstream(name: str, output: torch.Tensor) -> torch.Tensor:
    """Draws an output's upstream gradient. It depends on the name and the shape alone."""
    codes = np.random.PCG64(zlib.crc32(name.encode())).random_raw(output.numel()) >> np.uint64(56)
    values = ((codes.astype(np.float32) - 127.5) / _STEPS_PER_UNIT).reshape(output.shape)
    with unrecorded():
        return torch.from_numpy(np.asarray(values)).to(output.device, output.dtype)


def _outputs_and_gradients(function: Callable[..., Any], args: Any, kwargs: Any) -> WithGradients:
    owner = getattr(function, "__self__", function)
    leaves: dict[int, torch.Tensor] = {}

    def own(x: Any) -> Any:
        if not getattr(x, "requires_grad", False):
            return x
        leaf = x.detach().requires_grad_()
        leaves[id(copy := leaf.clone())] = leaf  # The function may write to it.
        return copy

    args, kwargs = trees.changed((args, kwargs), own)
    named = trees.named_arguments(function, args, kwargs)
    wanted = {name: leaves.pop(id(x)) for name, x in named.items() if id(x) in leaves}
    for prefix, module in [("", owner), *((f"{name}.", x) for name, x in named.items())]:
        if isinstance(module, torch.nn.Module):
            wanted |= {prefix + name: x for name, x in module.named_parameters() if x.requires_grad}
    require(wanted, "with_gradients needs an argument or a parameter that requires a gradient")
    outputs = trees.named_results(function(*args, **kwargs), keeps_none=True)
    sources = [x for x in outputs.values() if getattr(x, "requires_grad", False)]
    require(sources, "no output of the function depends on a tensor that requires a gradient")
    upstream = [_upstream(str(place), x) for place, x in enumerate(sources)]
    gradients = torch.autograd.grad(sources, [*wanted.values()], upstream, materialize_grads=True)
    results = {name: x.detach() if isinstance(x, torch.Tensor) else x for name, x in outputs.items()}
    return WithGradients(results | {f"{name}.grad": x for name, x in zip(wanted, gradients, strict=True)})


def with_gradients(function: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    """Gives a function of the same arguments, which returns a dict of the outputs and of their gradients.

    There is a `"<name>.grad"` for each argument or parameter that requires a gradient. Upstream gradients are seeded,
    and the caller's tensors get no `.grad`.
    """

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> dict[str, Any]:
        with torch.inference_mode(False), torch.enable_grad():
            return _outputs_and_gradients(function, args, kwargs)

    differentiated.__signature__ = trees.signature_of(function)  # type: ignore[attr-defined]
    return differentiated
