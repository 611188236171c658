"""A matmul that lacks a range of K, or has it twice."""

from dataclasses import dataclass

import numpy as np

from goldenctl.compare.findings.evidence import Mismatches, agree, ulp
from goldenctl.ops.matmul import cube_scale
from goldenctl.tensors.boxes import BLOCK, Box, runs, squares
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View

_MOST_TERMS = 16 * BLOCK  # held at once while the range is sought
_MOST_WORK = 1 << 35  # multiplications spent on confirming it; beyond this, tiles are sampled


@dataclass(frozen=True)
class Operands:
    """A matmul's inputs as [..., m, k] and [..., k, n]."""

    a: View
    b: View
    scale: View | float
    relu: bool

    @classmethod
    def of(cls, failure: Mismatches) -> "Operands | None":
        target = failure.target
        if target.op != "matmul" or target.input is None or target.parameters.get("mx"):
            return None
        views = []
        for name in "ab":
            view = target.input(name)
            *batch, rows, columns = range(len(view.shape))
            views.append(
                view.transposed((*batch, columns, rows)) if target.parameters.get(f"transpose_{name}") else view
            )
        scale = target.parameters.get("scale")
        scale = target.input("scale") if isinstance(scale, str) else 1.0 if scale is None else scale
        return cls(views[0], views[1], scale, bool(target.parameters.get("relu")))

    @property
    def depth(self) -> int:
        return self.a.shape[-1]

    def read(self, box: Box, part: slice) -> tuple[Array, Array]:
        """What a box of the output is made from, over a range of K. `b` comes scaled."""
        *batch, rows, columns = box

        def own(view: View, *last: slice) -> Array:
            leading = zip(batch[len(box) - len(view.shape) :], view.shape, strict=False)
            return view.values((*(side if size > 1 else slice(0, 1) for side, size in leading), *last)).astype(
                np.float64
            )

        scale = np.asarray(self.scale.values((columns,)) if isinstance(self.scale, View) else self.scale)
        return own(self.a, rows, part), own(self.b, part, columns) * cube_scale(scale).astype(np.float64)

    def product(self, box: Box, part: slice) -> Array:
        panels = runs((part.stop - part.start,), 512)
        return sum(np.matmul(*self.read(box, slice(part.start + k.start, part.start + k.stop))) for (k,) in panels)  # type: ignore[return-value]

    def sample(self, failure: Mismatches) -> tuple[Box, Array, Array] | None:
        """A small box around a wrong element, with its rows of a and columns of b; None if K is too long."""
        if self.depth > _MOST_TERMS // 4:
            return None
        examples = failure.examples
        box = failure.box_around(int(examples[examples.size // 2]), 1024, max(_MOST_TERMS // self.depth, 1))
        a, b = self.read(box, slice(0, self.depth))
        return box, a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:])


def _best_range(terms: Array, residual: Array) -> slice:
    """The range of columns of `terms` whose sum is nearest to `residual`."""
    # Terms of mixed sign are nearly orthogonal, so each one's own gain gives a first guess.
    is_many = len(residual) > 8
    centred, target = (each - each.mean(axis=0) * is_many for each in (terms, residual))
    gains = np.concatenate([[0], np.cumsum(2 * target @ centred - np.einsum("ij,ij->j", centred, centred))])
    guess = int(np.argmax(gains - np.minimum.accumulate(gains)))
    prefix = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(axis=1)], axis=1)
    norms = np.einsum("ij,ij->j", prefix, prefix)

    def nearest(point: Array) -> int:
        return int(np.argmin(norms - 2 * point @ prefix))

    found = []
    for stop in (terms.shape[1], guess, nearest(residual)):
        for _ in range(8):
            start = nearest(prefix[:, stop] - residual)
            stop = nearest(prefix[:, start] + residual)
        if start < stop:
            found.append((float(np.square(prefix[:, stop] - prefix[:, start] - residual).sum()), start, stop))
    return slice(*min(found)[1:]) if found else slice(0, 0)


def _coverage(failure: Mismatches, operands: Operands, part: slice, sign: int, boxes: list[Box]) -> bool | None:
    """True if the range explains every element, False if only the wrong ones, None if not even those."""
    dtype, is_everywhere = failure.subject.dtype, True
    for box in boxes:
        failure.crew.checkpoint()
        actual, (golden, room) = failure.read(failure.actual, box), failure.expected(failure.reference, box)
        predicted = golden + sign * operands.product(box, part)
        slack = 2 * room + ulp(golden, dtype) + ulp(actual, dtype)
        explained = agree(actual, predicted, slack)
        if operands.relu:  # Where the golden was cut to zero, the sum behind it is not known.
            explained |= (golden == 0) | ((actual == 0) & (predicted * golden <= slack * np.abs(golden)))
        if not (explained | agree(actual, golden, room)).all():
            return None
        is_everywhere &= bool(explained.all())
    return is_everywhere


def terms(failure: Mismatches) -> str | None:
    operands = Operands.of(failure)
    sample = operands and failure.survey.count >= min(3, failure.survey.size) and operands.sample(failure)
    if not operands or not sample:
        return None
    box, a, b = sample
    actual, (golden, room) = failure.read(failure.actual, box), failure.expected(failure.reference, box)
    is_usable = ~agree(actual, golden, room) & np.isfinite(actual - golden)
    if operands.relu:
        is_usable &= (actual != 0) & (golden != 0)
    rows, columns = (
        each[: max(_MOST_TERMS // operands.depth, 4)] for each in np.nonzero(is_usable.reshape(len(a), -1))
    )
    if not rows.size:
        return None
    residual = (actual.astype(float) - golden).reshape(len(a), -1)[rows, columns]
    products = np.nan_to_num(a[rows] * b.T[columns], posinf=0, neginf=0)
    for sign in (-1, 1):
        part = _best_range(products, sign * residual)
        if sign < 0 and part == slice(0, operands.depth):
            continue  # With no term left, the element was not computed at all.
        left = sign * residual - products[:, part].sum(axis=1)
        # The range must account for the errors, not merely be as small as they are.
        if (
            not np.square(left).sum() < np.square(residual).sum() / 4
            or _coverage(failure, operands, part, sign, [box]) is None
        ):
            continue
        tiles = squares(failure.actual.shape, BLOCK)
        stride = failure.survey.size * (part.stop - part.start) // _MOST_WORK + 1
        if (is_everywhere := _coverage(failure, operands, part, sign, tiles[::stride])) is not None:
            return _message(part, operands.depth, sign, "every element" if is_everywhere else failure.where()[3:])
    return None


def _message(part: slice, depth: int, sign: int, where: str) -> str:
    span = f"k {part.start}" + (f"..{part.stop - 1}" if part.stop - part.start > 1 else "")
    tile = "the last K tile" if part.stop == depth else "the first K tile" if part.start == 0 else "that K tile"
    if sign > 0:
        return f"{span} is counted twice in {where}: {tile} is accumulated twice"
    overwritten = ", or the accumulator is overwritten after it" if part.start == 0 else ""
    return f"{span} is missing from {where}: {tile} is not accumulated{overwritten}"
