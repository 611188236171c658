"""What gen has derived for an output, which is all that `auto` has to go on."""

from dataclasses import dataclass
from typing import Literal

from goldenctl.model.declared import Route
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.uniform_allowance import Uniform

# "interval" is format 1's. "dtype" means nothing: the golden has no formula behind it.
Basis = Literal["equal", "variance", "interval", "ranks", "dtype"]


@dataclass(frozen=True)
class Verdict:
    """How one output is to be judged by one route, apart from the allowance of each element."""

    basis: Basis = "dtype"
    table: TensorSpec | None = None  # the allowance or the ranks
    uniform: Uniform | None = None  # in place of a table
    rank_axis: int | None = None
    unjudged: int = 0
    ignored: int = 0  # elements that the formula has marked as nobody's concern
    deviations: float = 0  # how many of them an element's reach is
    estimated: int = 0  # the elements that count in the test of the whole tensor
    independent: int = 0  # about how many of their errors are independent
    rms_limit: float = 0  # that test's limit, in deviations
    flushes: bool = False  # whether a subnormal golden may be dumped as zero
    grew_at: str = ""  # for an output that cannot be judged: the step at which its allowance grew
    unordered_by: str = ""  # for a set that may come in any order: the output of its indices
    route: Route | None = None  # the arithmetic that it was derived for; formats 1 and 2 do not say
    other: "Verdict | None" = None  # that of the other route, where gen has stored one
    has_narrow_steps: bool = False  # whether `compute = "float32"` would make it tighter
    has_floor: bool = False  # whether the output is a sum of computed terms, for which a kernel may use an identity
    has_choices: bool = False  # whether a tie or a branch in doubt leaves a kernel other results
    residue: float = 0  # for a gradient that has vanished beside the others: the error that they may leave in it
    has_marks: bool = False  # whether the formula itself has marked elements as unjudged
