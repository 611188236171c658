"""Everything on the golden's side of one comparison."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from goldenctl.support.parallel import Crew
from goldenctl.tensors.allowance import IGNORED
from goldenctl.tensors.boxes import Box, Shape, whole
from goldenctl.tensors.codec import encode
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

    def concerning(self, view: View, instead: View | None = None) -> View:
        """With the golden's values, or those of `instead`, in the elements that are nobody's concern."""
        return _Concerning(view, instead or self.golden, self.table) if self.table and self.verdict.ignored else view

    def room(self, boxes: Sequence[Box], values: Array) -> Array:
        """The allowance in some boxes, on its wider side, given the golden's `values_in` them."""
        if not self.table:
            return np.zeros(values.shape)
        words = np.concatenate([self.table.read(box).ravel() for box in boxes])
        return widest(self.verdict, words, values, self.golden.dtype)

    def against(self, actual: View) -> Comparison:
        golden, axis = self.golden, self.verdict.rank_axis
        if self.table and axis is not None:
            lines = self.table.shape[:-2]
            shape = (*lines[:axis], golden.size // math.prod(lines), *lines[axis:])
            actual, golden = (each if each.shape == shape else _reshaped(each, shape) for each in (actual, golden))
        return Comparison(actual, golden, self.table, self.verdict.basis == "ranks", axis)


def values_in(view: View, boxes: Sequence[Box]) -> Array:
    """The values in some boxes, as one line of float64."""
    return np.concatenate([view.values(box).ravel() for box in boxes], dtype=float)


def _reshaped(view: View, shape: Shape) -> View:
    return view.reshaped(shape) or InMemory(view.read(whole(view.shape)).reshape(shape), view.dtype)


class _Concerning(View):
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
