"""The limit in the test of the whole tensor: how large the root mean square of its errors may be, in deviations."""

import math

import numpy as np

from goldenctl.engine.measurement import student
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.model.rules.primitive import is_elementwise
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.samples import sample_of
from goldenctl.tensors.views import View
from goldenctl.verdict.allowances.outputs import Output
from goldenctl.verdict.standards.derived import LEAST_DEVIATION

# The root mean square of error / deviation is 1 for a kernel that makes every rounding that it may, and was
# less for real GPU kernels. Twice the expected value leaves room for errors that the model takes as independent.
RMS_LIMIT = 2.0
# The mean of N squared errors exceeds 1 + 2√(t/N) + 2t/N with odds below exp(-t) (Laurent and Massart, 2000).
_UNLIKELY = 14  # t, for odds of one in a million
# An error that a whole row shares, such as that of a norm's scale, is a few bounded roundings and about half of the
# variance. It takes the mean no further than this many independent errors would.
_ERRORS_PER_SHARED = 8
_SAMPLE = 256


def _fewest_shared(nodes: list[Node]) -> int | None:
    """Gives the size of the smallest computed array that is broadcast over a larger one, such as a norm's scales."""
    broadcasting = (node for node in nodes if is_elementwise(node) or node.op == "broadcast")
    spread = (arg for node in broadcasting for arg in node.args if arg.size < node.size)
    computed = (arg for arg in spread if not arg.is_constant and behind(arg, (*MOVES, "retype")).op != "input")
    return min((arg.size for arg in computed), default=None)


def _distinct(golden: View, box: Box) -> int:
    """Counts the distinct codes in a box, up to _SAMPLE."""
    codes, found = golden.read(box).ravel(), set[float]()
    for first in range(0, codes.size, _SAMPLE // 2):
        found.update(codes[first : first + _SAMPLE // 2].tolist())
        if len(found) >= _SAMPLE:
            return _SAMPLE
    return len(found)


def independent_errors(output: Output, golden: View, estimated: int) -> int:
    """Estimates how many independent errors an output has. There are few in a small one, in equal values, or in few rows."""
    count = min(estimated, max(_distinct(golden, box) for box in sample_of(golden)))
    if output.measured_errors is not None:
        return min(count, int(output.measured_errors))
    if (shared := _fewest_shared(output.nodes)) is None:
        return count
    if max(golden.shape[:-1], default=1) > 1:  # Equal rows share their errors too.
        axis = int(np.argmax(golden.shape[:-1]))
        column = tuple(slice(0, min(size, _SAMPLE) if each == axis else 1) for each, size in enumerate(golden.shape))
        shared = min(shared, _distinct(golden, column))
    return min(count, _ERRORS_PER_SHARED * shared)


def rms_limit(output: Output, independent: int) -> float:
    """Gives the limit, which widens where there are few independent errors."""
    share = _UNLIKELY / max(independent, 1)
    by_chance = math.sqrt(1 + 2 * math.sqrt(share) + 2 * share)
    if output.measured_errors is not None:
        by_chance = student(by_chance, output.samples * max(independent, 1))
    of_ulps = output.ulps / LEAST_DEVIATION  # A native function may be that far off in every element.
    return round(max(RMS_LIMIT, min(by_chance, output.deviations), of_ulps), 2)
