"""Everything on the golden's side of one comparison."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.allowance import IGNORED
from goldenctl.tensors.boxes import Box, Shape, whole
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory, View
from goldenctl.verdict.scan import Comparison
from goldenctl.verdict.standards.derived import widest
from goldenctl.verdict.standards.derived_facts import Verdict
from goldenctl.verdict.standards.selection import Choice

if TYPE_CHECKING:
    from goldenctl.model.formula import Formula


@dataclass(frozen=True)
class Target:
    """A golden, with its allowance and the ways to get its formula and its other route."""

    spec: TensorSpec
    golden: View
    verdict: Verdict = field(default_factory=Verdict)
    table: View | None = None
    check: Choice | None = None  # the case's own standard
    parameters: Mapping[str, Any] = field(default_factory=dict)
    is_bare: bool = False  # no case stands behind it to say which dtype and shape a dump must have
    is_judgeable: bool = False  # whether that is known already
    # These are asked for only by a dump that fails as written.
    formula: Callable[[], "Formula | None"] = lambda: None
    other: Callable[[Crew], "Target | None"] = lambda _: None  # the allowance of the other route, if that differs

    def without_ignored(self, view: View, instead: View | None = None) -> View:
        """Gives a view that has the golden's values, or those of `instead`, in the ignored elements."""
        return (
            _WithIgnoredReplaced(view, instead or self.golden, self.table)
            if self.table and self.verdict.ignored
            else view
        )

    def room(self, boxes: Sequence[Box], values: Array) -> Array:
        """Gives the allowance on its wider side in some boxes, in which the golden has these `values`."""
        if not self.table:
            return np.zeros(values.shape)
        return widest(self.verdict.basis, codes_in(self.table, boxes), values, self.golden.dtype)

    def against(self, actual: View) -> Comparison:
        golden, axis = self.golden, self.verdict.rank_axis
        if self.table and axis is not None:
            fibers = self.table.shape[:-2]
            shape = (*fibers[:axis], golden.size // math.prod(fibers), *fibers[axis:])
            actual, golden = _reshaped(actual, shape), _reshaped(golden, shape)
        return Comparison(actual, golden, self.table, self.verdict.basis == "ranks", axis)


def codes_in(view: View, boxes: Sequence[Box]) -> Array:
    return np.concatenate([view.read(box).ravel() for box in boxes])


def values_in(view: View, boxes: Sequence[Box]) -> Array:
    """Gives the values in some boxes as one flat array of float64."""
    return decode(codes_in(view, boxes), view.dtype).astype(float, copy=False)


def _reshaped(view: View, shape: Shape) -> View:
    return view.reshaped(shape) or InMemory(view.read(whole(view.shape)).reshape(shape), view.dtype)


class _WithIgnoredReplaced(View):
    def __init__(self, base: View, instead: View, words: View) -> None:
        self._base, self._instead, self._words = base, instead, words
        self.dtype, self.shape = base.dtype, base.shape

    def read(self, box: Box) -> Array:
        codes, is_ignored = self._base.read(box), self._words.read(box) == IGNORED
        if not is_ignored.any():
            return codes
        if self._instead.dtype is self.dtype:
            return np.where(is_ignored, self._instead.read(box), codes)
        return np.where(is_ignored, encode(self._instead.values(box), self.dtype), codes)
