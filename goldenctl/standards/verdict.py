"""What gen has derived for an output, which is all that `auto` has to go on."""

from dataclasses import dataclass
from typing import Literal

from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform import Uniform

# "interval" is format 1's. "dtype" means nothing: the golden has no formula behind it.
Basis = Literal["equal", "variance", "interval", "ranks", "dtype"]


@dataclass(frozen=True)
class Verdict:
    basis: Basis = "dtype"
    table: TensorSpec | None = None  # the allowance or the ranks
    uniform: Uniform | None = None  # in place of a table
    rank_axis: int | None = None
    unjudged: int = 0
    ignored: int = 0  # elements that the formula has marked as nobody's concern
    deviations: float = 0  # how many of them an element's reach is
    estimated: int = 0  # the elements that count in the test of the whole tensor
    rms_limit: float = 0  # that test's limit, in deviations
    flushes: bool = False  # whether a subnormal golden may be dumped as zero
    grew_at: str = ""  # for an output that cannot be judged: the step at which its allowance grew
    unordered_by: str = ""  # for a set that may come in any order: the output of its indices
