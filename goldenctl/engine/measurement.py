"""Running a simulation until its deviations are known well enough, and handing them on to the variance rules.

An element's own deviation takes 16 runs. A large tensor often needs only 4, since its variances are one factor for
each row times one for each column, and those can be pooled. The runs themselves show whether that is so.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.engine.execute import Wanted, grouped, run
from goldenctl.engine.masked_keys import without_hidden_keys
from goldenctl.engine.merge_writes import with_patches_joined
from goldenctl.engine.storage import scratch
from goldenctl.graph.node import Node, ancestors, new_node, remade
from goldenctl.model.correlation import adds_error, errors_of
from goldenctl.model.rules.estimate import Estimate, Machine, finite
from goldenctl.model.rules.perturbation import RunCorrelation
from goldenctl.model.rules.primitive import Primitive, pointwise, register
from goldenctl.model.simulation import Simulation
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box, runs
from goldenctl.tensors.dtypes import FLOAT64, Array

_RUNS = 16  # An element's margin is then twice that of a known deviation. With 8 it would be five times.
_BATCH = 4
_TINY_GRAPH, _RUNS_OF_TINY = 1 << 16, 64  # elements. So many runs cost little there, and bring the margin down to 7.
_SMALL_STEP, _SMALL_GRAPH, _MOST_AT_ONCE = 1 << 13, 1 << 20, 1 << 25  # elements. Small steps cost no more in 16 runs.
_FEWEST_POOLED = 32  # rows and columns. Each factor then rests on 128 samples, and is good to an eighth.
# Over its pooled variance, the variance of n runs has a mean square of 1 + 2 / n if pooling is exact. These limits
# let the true variances scatter by 70% about the pooled ones, and reach about 4 times them, which the margin covers.
_MOST_SCATTER, _LARGEST_RATIO = 1.5, 32
_LEAST_SCATTER = 0.75  # of that by chance. A row of n independent errors has 1 - 1 / n, so 4 runs then count as 16.


def student(deviations: float, samples: int) -> float:
    """Gives the margin with the same odds, for a deviation that is itself measured on some samples.

    It inverts the usual normal approximation to Student's t, z = (8n + 1) / (8n + 3) √(n log(1 + t² / n)).
    """
    scaled = deviations * (8 * samples + 3) / (8 * samples + 1)
    return round(math.sqrt(samples * math.expm1(scaled * scaled / samples)), 1)


class Measurement:
    """One node's values, and its variances as far as the batches have measured them."""

    def __init__(self, node: Node, samples: int, stack: ExitStack) -> None:
        self.samples = samples  # that its variances are worth
        self._shape, self._correlations = node.shape, list[RunCorrelation]()
        self._value, self._sum = (scratch(node.shape, FLOAT64, stack) for _ in range(2))
        self._factors: tuple[Array, Array] | None = None  # of the rows and the columns, once they are pooled

    def next_batch(self, measured: Node) -> Node:
        self._correlations.append(RunCorrelation())
        return measured.rebuilt(measured.args, correlation=self._correlations[-1])

    def add(self, box: Box, result: Estimate) -> None:
        self._value.write(box, result.value)
        self._sum.write(box, self._sum.read(box) + result.variances())

    def independent_errors(self) -> float:
        return 1 / (float(np.mean([each.squared_correlation() for each in self._correlations])) or math.ulp(0) ** 0.5)

    def _own(self, box: Box) -> Array:
        return self._sum.read(box) / len(self._correlations)

    def _pooled(self, box: Box, factors: tuple[Array, Array]) -> Array:
        return factors[0][box[:-1]][..., None] * factors[1][box[-1]]

    def pool(self) -> bool:
        """Pools the variances over rows and columns, if that describes them. Says whether it does."""
        shape, boxes = self._shape, runs(self._shape)
        if len(shape) < 2 or min(math.prod(shape[:-1]), shape[-1]) < _FEWEST_POOLED:
            return False
        rows, columns = np.zeros(shape[:-1]), np.zeros(shape[-1])
        for box in boxes:
            rows[box[:-1]] += finite(self._own(box)).sum(-1)
        for box in boxes:  # Each row has an equal say in the columns' factors.
            shares = finite(self._own(box) / rows[box[:-1]][..., None])
            columns[box[-1]] += shares.reshape(-1, shares.shape[-1]).sum(0)
        factors, squares, largest = (rows, columns / (columns.sum() or 1)), 0.0, 0.0
        for box in boxes:
            ratios = finite(self._own(box) / self._pooled(box, factors)).ravel()
            squares, largest = squares + ratios @ ratios, max(largest, ratios.max())
        count = np.count_nonzero(rows) * np.count_nonzero(columns)
        by_chance = 2 / (_BATCH * len(self._correlations))
        # With less scatter than chance gives, a row's errors are alike, and pooling them adds no samples.
        is_described = (1 + _LEAST_SCATTER * by_chance) * count <= squares <= _MOST_SCATTER * (1 + by_chance) * count
        self._factors = factors if is_described and largest <= _LARGEST_RATIO else None
        return self._factors is not None

    def read(self, box: Box) -> Estimate:
        variance = self._own(box)
        if self._factors:
            variance = np.where((variance > 0) & (variance < np.inf), self._pooled(box, self._factors), variance)
        return Estimate(self._value.read(box), np.asarray(variance))


register("measurement", Primitive("leaf", pointwise, lambda task: task.node["measurement"].read(task.box)))


def measurements_of(root: Node) -> list[Measurement]:
    return [node["measurement"] for node in ancestors([root]) if node.op == "measurement"]


def _draws_per_batch(nodes: Sequence[Node]) -> int:
    sizes = [node.size for node in nodes if adds_error(node)]
    if sum(sizes) <= _TINY_GRAPH:
        return _RUNS_OF_TINY
    is_small = sum(sizes) <= min(max(_SMALL_GRAPH, _SMALL_STEP * len(sizes)), _MOST_AT_ONCE)
    return _RUNS if is_small else _BATCH


def with_measurements(
    roots: Sequence[Node], unrounded: Sequence[Node], machine: Machine, crew: Crew, stack: ExitStack
) -> list[Node]:
    """Gives the same nodes of a kernel's graph, with simulated variances wherever the rules would not hold.

    `unrounded` has those of them whose float32 errors count in full.
    """
    nodes = ancestors(roots)
    errors = errors_of(nodes, unrounded)

    def ruled_operands(node: Node) -> Sequence[Node]:
        return () if node in errors and errors[node].is_simulated else node.args

    reached = ancestors(roots, ruled_operands) if any(each.is_simulated for each in errors.values()) else []
    if not (pending := [node for node in reached if node.args and not ruled_operands(node)]):
        return list(roots)
    draws = _draws_per_batch(nodes)
    found = {node: Measurement(node, max(draws, _RUNS), stack) for node in pending}
    for batch in range(max(_RUNS // draws, 1)):
        ruled = Simulation(ancestors(pending), errors, draws, batch).ruled
        measured = with_patches_joined(without_hidden_keys([found[x].next_batch(ruled[x]) for x in pending], crew))
        run(grouped([Wanted.one(each, found[x].add) for x, each in zip(pending, measured, strict=True)]), machine, crew)
        with np.errstate(all="ignore"):
            pending = [x for x in pending if (batch + 1) * draws < _RUNS and not found[x].pool()]
        if not pending:
            break

    def as_leaf(node: Node, _: object) -> Node:
        leaf = new_node("measurement", (), node.shape, node.dtype, {"measurement": found[node]}, node.place)
        return replace(leaf, is_constant=False)

    return remade(roots, as_leaf, ruled_operands, only=found)
