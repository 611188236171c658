"""Defines what the scheduler needs of a case and reports on it, whether a catalog, a table or a script defines it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.folder.folder import Marker
from goldenctl.cases.folder.root import Root
from goldenctl.support.parallel import Crew
from goldenctl.tensors.spec import TensorSpec

State = Literal["missing", "stale", "fresh"]


@dataclass
class Made:
    """Says what became of one case in a run of gen."""

    name: str
    status: Literal["built", "fresh", "failed", "refused"] = "built"
    seconds: float = 0
    nbytes: int = 0
    error: str | None = None
    output: str = ""  # what a failed script printed
    warnings: list[str] = field(default_factory=list)


class Job(ABC):
    """Makes one case. The defaults are those of a case of which nothing is known until it is made."""

    name: str
    op: str
    source: str  # the file that defines the case
    case: Case | None = None  # None for what a script makes
    error: str | None = None  # why it cannot be made, if that is known beforehand
    nbytes = 0  # an estimate
    is_quick = False  # too small to gain from a thread of its own
    runs_only_our_code = False  # and no plugin or script

    def sources_in(self, root: Root) -> list[str]:
        """Gives the files below the root that the case is known to read."""
        return root.places_of(self.case.source_files if self.case else ())

    @abstractmethod
    def staleness(self, root: Root) -> tuple[str | None, Marker | None]:
        """Says why the case must be made again, if it must. Also gives its marker."""

    @abstractmethod
    def build(self, root: Root, crew: Crew, made: Made) -> None:
        """Writes the case's folder. The caller holds the case's lock."""


@dataclass(frozen=True)
class Listed:
    """Describes one case and its state, as `list` shows them."""

    name: str
    op: str
    state: State
    reason: str | None  # why it is stale
    source: str
    nbytes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
