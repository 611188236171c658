"""The default verdict: what gen derived for the output, or else an allowance that scales with the golden."""

from goldenctl.standards.by_dtype import by_dtype
from goldenctl.standards.criterion import Criterion, Subject
from goldenctl.standards.derived import by_interval, by_variance


def auto(subject: Subject) -> Criterion:
    if subject.basis == "variance":
        return by_variance(subject.golden.dtype, subject.verdict)
    if subject.basis == "interval":
        return by_interval(subject.golden.dtype)
    if subject.basis == "ranks":
        return Criterion("auto", "any order that ties allow", lambda _: 0.0, lambda pair: pair.stored() * 2.0)
    if subject.basis == "equal" or not subject.dtype.is_float or subject.dtype.min > 0:
        return Criterion("auto", "equal values", lambda _: 0.0)
    return by_dtype(subject)
