"""Defines a variant, which is all that one trial is made from. Operators and goldens each have their own kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from goldenctl.engine.plan import passes_to_make
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import ancestors
from goldenctl.hunting.layouts import OVER
from goldenctl.inputs.sources import MIXED
from goldenctl.model.formula import Formula
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View

Element = tuple[str, int]  # an input, and a flat place in it
V = TypeVar("V", bound="Variant")


class Cost(NamedTuple):
    """Estimates what a trial takes."""

    nbytes: float  # of its inputs and results, or of its largest step if that is more
    work: float  # in passes over one element
    steps: int

    @classmethod
    def of(cls, formula: Formula) -> "Cost":
        results = list(formula.results.values())
        nodes = ancestors(results)
        nbytes = {node: node.dtype.nbytes(node.size) for node in nodes}
        held = sum(nbytes[node] for node in nodes if node.op == "input")
        held += sum(formula.dtypes[name].nbytes(node.size) for name, node in formula.results.items())
        largest = max((nbytes[node] for node in nodes if node.op not in VIEWS), default=0)
        return cls(max(held, largest), sum(map(passes_to_make, results)), len(nodes))


@dataclass(frozen=True, kw_only=True)
class Variant(ABC):
    """Says which values, sizes and places in memory the inputs of one trial have."""

    name: str
    seed: int
    regime: str = MIXED
    regime_input: str = ""
    chosen: Mapping[Element, float] = field(default_factory=dict)  # values that replace drawn ones
    ones: tuple[str, ...] = ()  # inputs that are filled with ones
    placement: Mapping[str, str] = field(default_factory=dict)  # the layout of each input that is not dense
    has_other_poison: bool = False
    is_large: bool = False

    @property
    def may_decline(self) -> bool:
        """Says whether a kernel may refuse this trial by raising an error."""
        return any(not layout.startswith(OVER) for layout in self.placement.values())

    @property
    def written(self) -> frozenset[str]:
        """Names the arguments that the kernel may write to."""
        return frozenset()

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.inputs.values())

    def aliases(self) -> list[tuple[str, str]]:
        """Gives each output argument with each input whose memory it may share."""
        return []

    @property
    @abstractmethod
    def inputs(self) -> dict[str, TensorSpec]: ...

    @abstractmethod
    def random_inputs(self) -> list[str]:
        """Names the inputs whose values have no structure to keep."""

    @abstractmethod
    def sizes(self) -> dict[Any, int]:
        """Gives the sizes that may change, each under a key that `with_size` takes."""

    @abstractmethod
    def with_size(self: V, slot: Any, size: int) -> V | None:
        """Changes one size, and those that belong to it. Gives None if the formula is known to refuse that."""

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def drawn(self) -> Mapping[str, View]:
        """Draws the inputs."""

    @abstractmethod
    def changes(self: V, original: V) -> dict[str, object]:
        """Gives the sizes that differ from the original's, by name."""

    @abstractmethod
    def reproduction(self, is_plain: bool) -> dict[str, str]:
        """Gives the `toml` or the `code` of this trial. `is_plain` says that its fault shows without any guards."""
