"""The default verdict: what gen derived for the output, or else an allowance that scales with the golden."""

from dataclasses import replace

import numpy as np

from goldenctl.tensors.dtypes import Array
from goldenctl.verdict.standards.by_dtype import by_dtype
from goldenctl.verdict.standards.criterion import Criterion, Subject
from goldenctl.verdict.standards.derived import by_interval, by_variance
from goldenctl.verdict.standards.pair import Pair


def auto(subject: Subject, atol: float = 0, max_bad: float = 0) -> Criterion:
    """Makes the default criterion. Except for indices, `atol` is taken off each error, and `max_bad` may fail."""
    criterion, atol = _unforgiving(subject), atol + subject.verdict.residue
    if subject.basis == "ranks" or not (atol or max_bad):
        return criterion

    def measure(pair: Pair) -> Array:
        error = pair.float_error()
        return np.where(error <= atol, 0, criterion.usage(pair) * (1 - atol / error))

    def counts(pair: Pair, usage: Array) -> float:
        """Leaves out the forgiven elements, so that they do not fail the tensor as a whole."""
        return criterion.counts(pair, np.where(usage > 1, 0, usage)) if criterion.counts else 0

    forgiven = subject.count_of(max_bad)
    parts = [criterion.description, f"atol {atol:g}" if atol else "", f"{forgiven:,} forgiven" if forgiven else ""]
    return replace(
        criterion,
        description=", ".join(filter(None, parts)),
        allowed=lambda pair: criterion.allowed(pair) + atol,
        measure=measure,
        counts=counts,
        forgiven=forgiven,
        atol=atol,
        knobs=[replace(knob, need=measure, forgiven=lambda _: forgiven) for knob in criterion.knobs],
    )


def _unforgiving(subject: Subject) -> Criterion:
    if subject.basis == "variance":
        return by_variance(subject.golden.dtype, subject.verdict)
    if subject.basis == "interval":
        return by_interval(subject.golden.dtype)
    if subject.basis == "ranks":
        return Criterion(
            "auto", "any order that ties allow", lambda _: 0.0, lambda pair: pair.stored() * 2.0, reads_table=True
        )
    if subject.basis == "equal" or not subject.dtype.is_float or subject.dtype.min > 0:
        is_derived = subject.basis == "equal" and subject.verdict.route is not None
        return Criterion("auto", "derived: equal values" if is_derived else "equal values", lambda _: 0.0)
    return by_dtype(subject)
