"""Primitives that compute nothing. They only mark a value, or change what is known of its error."""

import numpy as np

from goldenctl.model.rules.doubts import ANYTHING, inherited_doubt, where_in_doubt
from goldenctl.model.rules.estimate import Estimate, estimate, is_bounded, total
from goldenctl.model.rules.nonsmooth import from_interval
from goldenctl.model.rules.primitive import Primitive, Task, elementwise, pointwise, register
from goldenctl.model.rules.traits import MARKS, SMOOTH


def _unjudged(task: Task) -> Estimate:
    x, condition = task.operands()
    is_marked = np.logical_or(condition.value, condition.variances() != 0)
    if not is_marked.any():
        return x
    task.machine.reports.has_marks = True
    return estimate(x.value, np.where(is_marked, ANYTHING, x.variances()))


def _doubted(task: Task) -> Estimate:
    """Gives the first operand, and makes it unjudged where the second is in doubt."""
    x, other = task.operands()
    return estimate(x.value, total(x.variance, where_in_doubt(other.variance)))


def _between(task: Task) -> Estimate:
    """Gives the first operand, with an allowance that reaches to the other two."""
    x, *ends = task.operands()
    values = [end.value for end in ends]
    if task.node.params.get("is_free"):
        task.machine.reports.has_marks = True
    return from_interval(x.value, np.minimum(*values), np.maximum(*values), 0.0)


def _unbounded(task: Task) -> Estimate:
    """Gives the operand with only its special variances, so that it is exact wherever its error has a bound."""
    x = task.operand()
    if x.variance is None or is_bounded(x.variance):
        return Estimate(x.value)
    return estimate(x.value, inherited_doubt([x]))


def _end(task: Task) -> Estimate:
    return Estimate(task.operand().ends(task.node["deviations"])[task.node["side"]])


register("unjudged", elementwise(_unjudged, carries=(0,)), MARKS, SMOOTH)
register("doubted", elementwise(_doubted, carries=(0,)), MARKS, SMOOTH)
register("certain", elementwise(lambda task: Estimate(task.operand().value), carries=(0,)), MARKS)
# A stage carries nothing, so that it takes the value as later steps read it.
register("stage", elementwise(Task.operand), MARKS, SMOOTH)
register("between", elementwise(_between))
register("unbounded", elementwise(_unbounded))
register("end", elementwise(_end))
# It only says what autograd's steps amount to, and is expanded before anything is evaluated.
register("gradient", Primitive("fold", pointwise, Task.operand))
