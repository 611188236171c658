"""Everything on the golden's side of one comparison."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goldenctl.compare.scan import Comparison
from goldenctl.standards.choice import Choice
from goldenctl.standards.verdict import Verdict
from goldenctl.tensors.boxes import Shape, whole
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory, View


@dataclass(frozen=True)
class Target:
    spec: TensorSpec
    golden: View
    verdict: Verdict = field(default_factory=Verdict)
    table: View | None = None
    check: Choice | None = None  # the case's own standard
    parameters: Mapping[str, Any] = field(default_factory=dict)
    is_bare: bool = False  # no case stands behind it to say which dtype and shape a dump must have

    def against(self, actual: View) -> Comparison:
        golden, axis = self.golden, self.verdict.rank_axis
        if self.table and axis is not None:
            lines = self.table.shape[:-2]
            shape = (*lines[:axis], golden.size // math.prod(lines), *lines[axis:])
            actual, golden = (each if each.shape == shape else _reshaped(each, shape) for each in (actual, golden))
        return Comparison(actual, golden, self.table, self.verdict.basis == "ranks", axis)


def _reshaped(view: View, shape: Shape) -> View:
    return view.reshaped(shape) or InMemory(view.read(whole(view.shape)).reshape(shape), view.dtype)
