"""What a check found. Every report is a view of these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # The command line loads this module before NumPy may load.
    from goldenctl.model.declared import Route

Status = Literal["pass", "fail", "missing", "error", "skipped"]
Against = Literal["exact", "golden"]
_SEVERITY: tuple[Status, ...] = ("pass", "missing", "fail", "error")


@dataclass(frozen=True)
class Sample:
    """One element of a dump, beside its golden and its allowance."""

    index: tuple[int, ...]
    actual: float
    expected: float
    error: float
    allowed: float


@dataclass(frozen=True)
class Finding:
    """One explanation of why a dump failed."""

    kind: str
    message: str
    # For one that points at a step of the formula:
    file: str | None = None
    line: int | None = None
    source: str | None = None  # the text of that line
    listing: Mapping[int, str] = field(default_factory=dict, repr=False, compare=False)  # the formula's lines there


@dataclass(frozen=True)
class ErrorMap:
    """The share of wrong elements in each cell of a coarse grid over the tensor."""

    shares: list[list[float]]
    sizes: list[list[float]]  # the largest error among them; infinite where NaN or infinity is wrong
    cell_rows: int
    cell_columns: int
    caption: str


@dataclass(frozen=True)
class Ratio:
    """One figure of a dump, beside the baseline's."""

    dump: float
    baseline: float
    ratio: float
    limit: float


@dataclass(frozen=True)
class CrossCheck:
    """The ratios of a cross-check. The first three are over the elements whose exact value is not small."""

    level: str
    mare: Ratio
    mere: Ratio
    rmse: Ratio
    small_errors: Ratio

    def ratios(self) -> dict[str, Ratio]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Ratio)}


@dataclass
class OutputResult:
    """The verdict on one output or stage, with its statistics and findings."""

    name: str
    status: Status = "error"
    standard: str = "auto"
    rule: str = ""
    route: "Route | None" = None  # by which it passed a derived verdict
    message: str = ""  # why, unless it passed
    dtype: str = ""
    dump_dtype: str = ""
    shape: tuple[int, ...] = ()
    dump: str = ""
    golden: str = ""
    baseline: str = ""
    elements: int = 0
    mismatches: int = 0
    unjudged: int = 0
    bitwise_match: bool = False
    value_match: bool = False  # equal in value, though not in bits
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    # The figures of acceptance are measured only if they are asked for, or the standard needs them.
    mere: float | None = None
    mare: float | None = None
    rmse: float | None = None
    cosine: float | None = None
    measured_against: Against | None = None
    cross_check: CrossCheck | None = None
    allowance_used: float | None = None
    allowance_width: float | None = None  # against the size of the output
    rms_error: float | None = None  # in deviations
    rms_limit: float | None = None
    worst: Sample | None = None
    samples: list[Sample] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    is_stage: bool = False
    follows: str | None = None  # the stage or output whose fault explains this one's errors
    smallest_passing: dict[str, float] = field(default_factory=dict)  # by the name of the tolerance
    notes: list[str] = field(default_factory=list)
    error_map: ErrorMap | None = None
    histogram: list[tuple[str, int]] = field(default_factory=list)  # elements, by the allowance that they use

    @property
    def mismatch_ratio(self) -> float:
        return self.mismatches / self.elements if self.elements else 0.0


@dataclass
class CaseResult:
    """The verdicts on all outputs of one case."""

    name: str
    outputs: list[OutputResult]
    seconds: float = 0

    @property
    def compared(self) -> list[OutputResult]:
        """Lists all outputs but those that the kernel does not make."""
        return [output for output in self.outputs if output.status != "skipped"]

    @property
    def status(self) -> Status:
        return max((output.status for output in self.compared), key=_SEVERITY.index, default="error")

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def bitwise_match(self) -> bool:
        return self.passed and all(output.bitwise_match for output in self.compared)

    @property
    def value_match(self) -> bool:
        is_equal = all(output.bitwise_match or output.value_match for output in self.compared)
        return self.passed and is_equal and not self.bitwise_match


@dataclass
class Report:
    """The result of a check. It is true only if it passed."""

    cases: list[CaseResult]
    left_out: int = 0  # by --only-present
    error: str = ""  # why nothing was compared

    @property
    def passed(self) -> bool:
        return bool(self.cases) and all(case.passed for case in self.cases)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def exit_status(self) -> int:
        if not self.cases or any(case.status == "error" for case in self.cases):
            return 2
        return 0 if self.passed else 1

    def count(self, status: Status) -> int:
        return sum(case.status == status for case in self.cases)
