"""Takes the formulas that users supply for operators that have no rule. This module does not import PyTorch."""

from collections.abc import Callable
from typing import Any

from goldenctl.frontends.registries import SUPPLIED, Function
from goldenctl.support.parameters import require


def formula_for(operator: Any) -> Callable[[Function], Function]:
    """Makes a PyTorch function stand for an operator, such as `torch.ops.npu.npu_rms_norm` or "npu.npu_rms_norm".

    The function takes the operator's arguments and returns its results.
    """
    words = str(operator).replace("::", ".").removeprefix("torch.ops.").split(".")
    is_name = len(words) in (2, 3) and all(map(str.isidentifier, words))
    expected = "an operator of torch.ops, or a name such as 'npu.npu_rms_norm'"
    require(is_name, f"formula_for takes {expected}, not {operator!r}")
    return SUPPLIED.register(".".join(words[:2]).removeprefix("aten."))
