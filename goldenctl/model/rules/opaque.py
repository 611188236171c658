"""A library's function that has no rule. Its value is the library's in float64, and its deviation is measured.

Each run moves the operands by their own errors and by a few roundings, and calls the function in float32.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from goldenctl.graph.node import Code, Node
from goldenctl.model.rules.doubts import ANYTHING, UNJUDGED
from goldenctl.model.rules.estimate import Estimate, estimate, finite, is_bounded, rounding
from goldenctl.model.rules.perturbation import draws_by_value
from goldenctl.model.rules.primitive import Primitive, Task, register
from goldenctl.model.rules.traits import MEASURED, ROUNDED
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import FLOAT64, Array, DType, carrier

RUNS = 16  # Student's margin is then twice that of a known deviation, as in a simulation.
# A stable algorithm gives the exact result for operands that are off by a few roundings. Another kernel may use
# another algorithm than the library does, so this many are added to the library's own error.
_BACKWARD_ROUNDINGS = 4
_NO_VALUE = {"f": np.nan}  # stands for an unjudged float, to find the results that depend on it
_OF_THE_FORMAT = ("nextafter", "spacing")  # These mean something else in float64.


@dataclass(frozen=True, eq=False)
class Opaque(Code):
    """A library's function. `run` gives all its results, from operands and their format, or None for their own."""

    name: str
    run: Callable[[Sequence[Array], DType | None], Sequence[Array]]
    widest: DType | None = FLOAT64  # that the function takes; None if it takes only its operands' own formats

    def results(self, operands: Sequence[Array], precision: DType | None) -> Sequence[Array]:
        if self.name.endswith(_OF_THE_FORMAT) or self.widest is None:
            return self.run(operands, None)
        return self.run(operands, self.widest if precision is FLOAT64 else precision)


def _values(node: Node, operands: Iterable[Estimate]) -> Array:
    found = node["call"].results([x.value for x in operands], FLOAT64)[node["output"]]
    if found.shape != node.shape:
        raise ValueError(f"{node['call'].name} gave another shape than before")
    return found.astype(carrier(node.dtype))


def _squared_errors(task: Task, operands: Sequence[Array], exact: Array, is_native: bool = False) -> Array:
    """Gives the errors of one run. They are unbounded if it fails, as a factorisation may, or gives another shape."""
    try:
        found = task.node["call"].results(operands, None if is_native else task.machine.base)[task.node["output"]]
    except (ArithmeticError, AssertionError, RuntimeError, ValueError):
        found = None
    if found is None or found.shape != exact.shape:
        return np.full(exact.shape, UNJUDGED)
    is_same = (found == exact) | ((found != found) & (exact != exact))
    errors = np.square(np.subtract(found, exact, dtype=float))
    return np.where(is_same, 0, np.where(errors < np.inf, errors, UNJUDGED))


def _perturbed(x: Estimate, roundings: float, run: int) -> Array:
    if x.value.dtype.kind != "f":
        return x.ends()[run % 2] if x.variance is not None and is_bounded(x.variance) else x.value
    deviation = np.sqrt(finite(x.variances() + roundings * x.square))
    return x.value + deviation * draws_by_value(x.value, run)


def _opaque(task: Task) -> Estimate:
    """Gives the library's float64 values, with the mean squared error of its runs on perturbed operands."""
    node, operands = task.node, list(task.operands())
    exact = _values(node, operands)
    step = task.facts.step  # With 16-bit steps, a kernel may err as the library does in 16 bits.
    plain = _squared_errors(task, [x.value for x in operands], exact, is_native=bool(step))
    has_floats, is_exact = any(x.dtype.is_float for x in node.args), not any(x.variances().any() for x in operands)
    is_wider = task.machine.base is not FLOAT64 and has_floats and node["call"].widest is FLOAT64
    if is_exact and not plain.any() and (is_wider or not node.dtype.is_float):
        return Estimate(exact)  # It only picks or counts.
    own = _BACKWARD_ROUNDINGS**2 * rounding(task.machine.base)
    roundings = own + (rounding(step) if step else 0)
    runs = (_squared_errors(task, [_perturbed(x, roundings, run) for x in operands], exact) for run in range(RUNS))
    variance = np.maximum(sum(runs) / RUNS, plain) + (own * finite(exact) ** 2 if node.dtype.is_float else 0)
    if not all(is_bounded(x.variances()) for x in operands):
        unknown = [np.where(x.variances() < np.inf, x.value, _NO_VALUE.get(x.value.dtype.kind, 0)) for x in operands]
        variance = np.where(_squared_errors(task, unknown, exact) > plain, ANYTHING, variance)
    return estimate(exact, variance)


_OPAQUE = Primitive(
    "fold",
    lambda node, _: [whole(arg.shape) for arg in node.args],
    _opaque,
    widened=lambda node, _: whole(node.shape),
    values=lambda task: _values(task.node, task.operands()),
)
register("opaque", _OPAQUE, MEASURED, ROUNDED)
