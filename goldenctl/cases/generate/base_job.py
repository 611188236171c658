"""What the scheduler needs of a case, whether a catalog or a script defines it."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import Root
from goldenctl.support.parallel import Crew
from goldenctl.tensors.spec import TensorSpec

State = Literal["missing", "stale", "fresh"]


@dataclass
class Made:
    """What became of one case in a run of gen."""

    name: str
    status: Literal["built", "fresh", "failed", "refused"] = "built"
    seconds: float = 0
    nbytes: int = 0
    error: str | None = None
    output: str = ""  # what a failed script printed
    warnings: list[str] = field(default_factory=list)


class Job(Protocol):
    name: str
    op: str
    source: str  # the file that defines the case
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    nbytes: int  # an estimate; 0 if there is none
    is_quick: bool  # too small to gain from a thread of its own
    runs_only_our_code: bool  # and no plugin or script

    @property
    def case(self) -> Case | None:
        """None for what a script makes."""

    @property
    def error(self) -> str | None:
        """Why it cannot be made, if that is known beforehand."""

    def sources_in(self, root: Root) -> list[str]:
        """The files below the root that the case is known to read."""

    def staleness(self, root: Root) -> tuple[str | None, Marker | None]: ...

    def build(self, root: Root, crew: Crew, made: Made) -> None:
        """Called under the case's lock."""


@dataclass(frozen=True)
class Listed:
    name: str
    op: str
    state: State
    reason: str | None  # why it is stale
    source: str
    nbytes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
