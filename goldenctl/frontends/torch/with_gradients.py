"""Turns a function into one that also returns its gradients."""

import functools
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from goldenctl.frontends.torch import require_supported
from goldenctl.support.parameters import require
from goldenctl.tensors import trees

_STEPS_PER_UNIT = 64  # Upstream gradients are multiples of this, below 2, so every float of 16 bits holds them.


class WithGradients(dict[str, Any], trees.Ordered):
    """Holds outputs and gradients. They may be matched by order, since a kernel's parameters may have other names."""


def _upstream(name: str, output: torch.Tensor) -> torch.Tensor:
    """Draws an output's upstream gradient. It depends on the name and the shape alone."""
    from goldenctl.frontends.torch.eager import unrecorded  # An older PyTorch cannot import it.

    codes = np.random.PCG64(zlib.crc32(name.encode())).random_raw(output.numel()) >> np.uint64(56)
    values = ((codes.astype(np.float32) - 127.5) / _STEPS_PER_UNIT).reshape(output.shape)
    with unrecorded():
        return torch.from_numpy(np.asarray(values)).to(output.device, output.dtype)


def _outputs_and_gradients(function: Callable[..., Any], args: Any, kwargs: Any, stack: ExitStack) -> WithGradients:
    modules = {"": trees.owner_of(function)}
    modules |= {f"{name}.": x for name, x in trees.named_arguments(function, args, kwargs).items()}
    parameters = {
        prefix + name: x
        for prefix, module in modules.items()
        for name, x in (module.named_parameters() if trees.is_module(module) else ())
        if x.requires_grad
    }

    def as_leaf(x: Any) -> Any:
        return x.detach().requires_grad_() if getattr(x, "grad_fn", None) else x

    args, kwargs = trees.substituted((args, kwargs), as_leaf, stack)
    named = trees.named_arguments(function, args, kwargs)
    wanted = {name: x for name, x in named.items() if trees.is_tensor(x) and x.requires_grad}
    wanted |= parameters
    require(wanted, "with_gradients needs an argument or a parameter that requires a gradient")
    outputs = trees.named_results(function(*args, **kwargs), keeps_none=True)
    sources = {name: x for name, x in outputs.items() if getattr(x, "requires_grad", False)}
    require(sources, "no output of the function depends on a tensor that requires a gradient")
    upstream = [_upstream(name, x) for name, x in sources.items()]
    gradients = torch.autograd.grad([*sources.values()], [*wanted.values()], upstream, materialize_grads=True)
    results = {name: x.detach() if isinstance(x, torch.Tensor) else x for name, x in outputs.items()}
    return WithGradients(results | {f"{name}.grad": x for name, x in zip(wanted, gradients, strict=True)})


def with_gradients(function: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    """Gives a function of the same arguments, which returns a dict of the outputs and of their gradients.

    There is a `"<name>.grad"` for each argument or parameter that requires a gradient. Upstream gradients are seeded,
    and the caller's tensors get no `.grad`.
    """
    require_supported()

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> dict[str, Any]:
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
            return _outputs_and_gradients(function, args, kwargs, stack)

    differentiated.__signature__ = trees.signature_of(function)  # type: ignore[attr-defined]
    return differentiated
