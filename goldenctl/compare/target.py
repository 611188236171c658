"""Everything on the golden's side of one comparison."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from goldenctl.compare.scan import Comparison
from goldenctl.standards.choice import Choice
from goldenctl.store.config import Verdict
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View


@dataclass(frozen=True)
class Target:
    spec: TensorSpec
    golden: View
    verdict: Verdict = field(default_factory=Verdict)
    table: View | None = None
    check: Choice | None = None  # the case's own standard
    # For findings that need the case's inputs.
    op: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    input: Callable[[str], View] | None = None
    is_bare: bool = False  # no case stands behind it to say which dtype and shape a dump must have

    def against(self, actual: View) -> Comparison:
        return Comparison(actual, self.golden, self.table, self.verdict.basis == "ranks", self.verdict.rank_axis)
