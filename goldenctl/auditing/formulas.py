"""Says what an operator's call is judged against, where that is not simply the operator's own recording."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch

from goldenctl.frontends.registries import SUPPLIED
from goldenctl.frontends.torch import compositions
from goldenctl.frontends.torch.schemas import schema_of
from goldenctl.tensors import trees

Arguments = Mapping[str, Any]
Formula = Callable[[Arguments], Any]

# These leave values as they are or unwritten, or are about something else than values.
_IDLE = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("lift_fresh", "set_", "resize_", "resize_as_", "record_stream", "_efficientzerotensor", "_pin_memory"),
}
_CHANCES = ("dropout_p", "dropout")  # An operator with such an argument draws nothing if that is 0.
_FOR_EACH = [f"_foreach_{each}" for each in ("add", "sub", "mul", "div", "addcmul", "addcdiv", "lerp", "sqrt")]
# Attention's log-sum comes from a rough exponential in 16 bits. A wrong one shows in the backward pass, which reads it.
_WITH_ONE_RESULT = ("_native_batch_norm_legit_no_training", "_scaled_dot_product_flash_attention_for_cpu")
SCRATCH = ("workspace", "reserve", "reserveSpace")  # arguments that a kernel may use as it likes
_BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm", "miopen_batch_norm")


@cache
def computes_nothing(func: Any) -> bool:
    schema = schema_of(func)
    is_about_tensors = any("Tensor" in str(each.type) for each in func._schema.returns) or schema.written
    is_view = schema.is_view and not schema.is_composite  # `to` and `reshape` may copy.
    has_no_values = func.namespace in ("profiler", "prim") or (func.namespace == "aten" and not is_about_tensors)
    return is_view or has_no_values or schema.name in _IDLE or torch.Tag.inplace_view in func.tags


def draws(func: Any, named: Arguments) -> bool:
    chances = [named[key] for key in _CHANCES if key in named]
    is_draw = any(chances) if chances else schema_of(func).is_random
    return is_draw and schema_of(func).name != "native_dropout"  # It gives its mask too.


def has_formula(func: Any) -> bool:
    """Says whether there is more to go by than the operator itself, which would pass whatever it does."""
    return func.namespace in ("aten", "prims") or schema_of(func).name in SUPPLIED


def _attention(given: Arguments) -> Any:
    """Gives a fused attention's result. What else it returns is laid out as only its own backward pass knows."""
    q, k, v = given["query"], given["key"], given["value"]
    return compositions.attention(q, k, v, 0, given["is_causal"], given.get("attn_bias"), given["scale"])[:1]


def _attention_backward(given: Arguments) -> Any:
    grad = given["grad_out"] if "grad_out" in given else given["grad_out_"]
    tensors = (given[name] for name in ("query", "key", "value", "out"))
    options = {"attn_mask": given.get("attn_bias"), "scale": given["scale"]}
    return compositions.attention_backward(grad, *tensors, None, 0, given["is_causal"], **options)


def _dropout(given: Arguments) -> Any:
    share = 0 if given["train"] is False else given["p"]
    return (given["input"] * given["drawn"] * (1 / (1 - share) if share < 1 else 0),)


_OF_DEVICES: dict[str, Formula] = {"native_dropout": _dropout}
for _kind in ("flash_attention", "efficient_attention", "cudnn_attention", "fused_attention_overrideable"):
    _OF_DEVICES |= {
        f"_scaled_dot_product_{_kind}": _attention,
        f"_scaled_dot_product_{_kind}_backward": _attention_backward,
    }


def as_call(func: Any, named: Arguments) -> tuple[list[Any], dict[str, Any]]:
    """Gives named arguments back their places."""
    arguments = func._schema.arguments
    args = [named[each.name] for each in arguments if not each.kwarg_only]
    return args, {each.name: named[each.name] for each in arguments if each.kwarg_only}


def _one_at_a_time(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls an operator on each tensor of some lists, which has rules where the one call on them all has none."""
    results = []
    for place in range(len(args[0])):
        own = [each[place] if isinstance(each, list | tuple) else each for each in args]
        factor = {"value": own.pop()} if name.startswith("addc") else {}
        results.append(getattr(torch.Tensor, name)(*own, **kwargs, **factor))
    return None if name.endswith("_") else results


def run(func: Any, named: Arguments) -> Any:
    """Calls an operator's formula, and leaves out the auxiliary results on which devices differ."""
    name = schema_of(func).name
    if name in _OF_DEVICES and name not in SUPPLIED:
        return _OF_DEVICES[name](named)
    args, kwargs = as_call(func, named)
    if name.removesuffix("_") in _FOR_EACH and name not in SUPPLIED and not trees.is_tensor(named.get("scalars")):
        return _one_at_a_time(name.removeprefix("_foreach_"), args, kwargs)
    results = func(*args, **kwargs)
    if name in _WITH_ONE_RESULT or (name in _BATCH_NORMS and not named["training"]):
        return results[:1]
    return results[:3] if name in (*_BATCH_NORMS, "mkldnn_rnn_layer") else results
