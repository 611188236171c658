"""Finds what the wrong elements' inputs have in common: a large value, a row of zeros, or only negative values."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from goldenctl.diagnose.evidence import Mismatches, agree
from goldenctl.diagnose.regions import information
from goldenctl.diagnose.survey import evenly
from goldenctl.edits.evaluator import Evaluator, OverBudget, TooLarge
from goldenctl.edits.words import Words
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node
from goldenctl.graph.tags import moved_tags
from goldenctl.model.formula import Formula
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.traits import MEASURED
from goldenctl.tensors.boxes import BLOCK, Box, runs
from goldenctl.tensors.dtypes import FLOAT64, Array

_BUDGET = 1 << 29
_MOST_WRONG = 0.75  # Where nearly all is wrong, it is the right elements that have something in common.
_GROSS = 4  # allowances. A slight error shows only where values are large, whatever its cause.
_NEARLY_ALL, _MANY = 0.85, 0.25
_SIGNIFICANT = 10.0  # nats
_FEWEST_OTHERS = 3


def _largest(values: Sequence[Node], shape: tuple[int, ...]) -> Node:
    result = moves.broadcast(values[0], shape)
    for each in values[1:]:
        result = result.then("maximum", each)
    return result


def _carried(node: Node, of: dict[Node, Node], through_reductions: bool) -> Node | None:
    """Gives for each element of `node` the largest measure among the input's elements that it depends on."""
    found = [of[arg] for arg in node.args if arg in of]
    if node.op == "scatter" or (node.op == "gather" and node.args[0] not in of):
        return None
    if moved := moved_tags(node, of, FLOAT64, -math.inf):
        is_steered = node.op == "where" and node.args[0] in of
        return _largest([of[node.args[0]], moved], node.shape) if is_steered else moved
    if PRIMITIVES[node.op].kind != "fold":
        return _largest(found, node.shape)
    if not through_reductions or node.op in MEASURED:
        return None
    if node.op == "matmul":
        operands = [(of[arg], arg.ndim - 1 - place) for place, arg in enumerate(node.args) if arg in of]
        return _largest([steps.reduce("max", x, [axis], keepdims=True) for x, axis in operands], node.shape)
    if node.op.startswith("cum"):
        return steps.scan("cummax", found[0], -1)
    axes = node.params.get("axes", [node.ndim - 1])
    return moves.broadcast(steps.reduce("max", found[0], axes, keepdims=True), node.shape)


def _reaching(nodes: Sequence[Node], x: Node, measured: Node, through_reductions: bool) -> Node | None:
    """Carries a measure of the input `x` through the formula, and gives it for each element of the result."""
    of = {x: measured}
    for node in nodes:
        if any(arg in of for arg in node.args) and (carried := _carried(node, of, through_reductions)):
            of[node] = carried
    return of.get(nodes[-1])


@dataclass(frozen=True)
class _Measure:
    """A number for each element of an input. `high` and `low` say on which side of a limit the largest one lies."""

    of: Callable[[Node], Node]
    sign: int
    high: str
    low: str = ""


def _magnitude(x: Node) -> Node:
    """Gives the absolute value, which for NaN counts as infinite."""
    return x.then("absolute").then("fmin", constant(math.inf, FLOAT64))


_MEASURES = (
    _Measure(lambda x: x, 1, "above", "below"),
    _Measure(lambda x: x.then("negative"), -1, "below", "above"),
    _Measure(_magnitude, 1, "of a magnitude above", "of a magnitude below"),
    _Measure(lambda x: _magnitude(x).then("negative"), -1, "of a magnitude below"),
)


def _limit(inside: float, outside: float) -> float:
    """Gives the plainest number between the last value that goes wrong and the first that does not."""
    low, high = sorted((inside, outside))
    if low <= 0 <= high and inside:
        return 0.0
    power = math.copysign(2.0 ** (math.frexp(inside)[1] - (abs(inside) > abs(outside))), inside)
    power /= 2 if power == inside else 1
    rounded = (round((low + high) / 2, digits) for digits in range(-38, 46))
    return next((each for each in (power, *rounded) if low <= each <= high and each != inside), outside)


def _edge(measures: Array, is_wrong: Array) -> tuple[float, float, float] | None:
    """Gives the least measure of a wrong element, the next below, and a score, if they part wrong from right."""
    inside = float(measures[is_wrong].min())
    distinct, others = np.unique(measures[measures >= inside]), np.unique(measures[measures < inside])
    if others.size < _FEWEST_OTHERS or np.unique(measures[is_wrong]).size < _NEARLY_ALL * distinct.size:
        return None
    outside, gain = float(others[-1]), information(distinct.size, distinct.size + others.size)
    stands_apart = inside - outside > 4 * (outside - float(np.median(others))) or outside < 0 <= inside
    share = is_wrong[measures >= inside].mean()
    stands_apart &= others.size >= distinct.size and share > _MANY
    is_sharp = gain > _SIGNIFICANT and share > _NEARLY_ALL
    return (inside, outside, gain + _SIGNIFICANT * stands_apart) if stands_apart or is_sharp else None


def _condition(measure: _Measure, side: int, inside: float, outside: float, is_row: bool) -> str:
    inside, outside = (each * side * measure.sign for each in (inside, outside))
    words = measure.high if side > 0 else measure.low
    subject = "is" if not is_row else "holds a value" if side > 0 else "holds only values"
    if math.isinf(inside):
        return f"{subject if not is_row else 'holds'} {'-inf' if inside < 0 else 'infinity or NaN'}"
    if inside == 0 and words.endswith("magnitude below"):
        return "is zero" if not is_row else "holds a zero" if side > 0 else "is all zeros"
    limit = _limit(inside, outside)
    if limit == 0 and words in ("above", "below"):
        sign = "negative" if words == "below" else "positive"
        return f"is {sign}" if not is_row else f"holds a {sign} value" if side > 0 else f"is all {sign}"
    return f"{subject} {words} {limit:g}"


def _boxes(failure: Mismatches) -> list[Box]:
    shape = failure.actual.shape
    if failure.survey.size <= 2 * BLOCK:
        return list(runs(shape, 2 * BLOCK))
    spread = np.linspace(0, failure.survey.size - 1, 8).astype(int)
    wrong = evenly(failure.examples, 8)
    return [failure.box_around(int(place), BLOCK // 16) for place in np.unique([*wrong, *spread])]


def _conditions(
    evaluator: Evaluator, words: Words, boxes: Sequence[Box], is_wrong: Array
) -> Iterator[tuple[float, str]]:
    """Yields each condition on an input that just the wrong elements meet, after a score of how telling it is."""
    nodes = evaluator.nodes
    for x in sorted((node for node in nodes if node.op == "input"), key=lambda node: abs(node.size - nodes[-1].size)):
        for is_row in (False, True):
            for measure in _MEASURES:
                reaching = _reaching(nodes, x, measure.of(steps.retyped(x, FLOAT64)), is_row)
                measures = np.zeros(is_wrong.size) if reaching is None else evaluator.values(reaching, boxes)
                if (measures[is_wrong] == -math.inf).any():  # Some wrong element does not depend on this input.
                    continue
                for side in (1, -1) if measure.low and not np.isnan(measures).any() else (1,):
                    if edge := _edge(np.fmax(side * measures, -math.inf), is_wrong):  # NaN counts as the least.
                        subject = f"the part of {words.quoted(x)} that they depend on" if is_row else words.quoted(x)
                        yield edge[2], f"{subject} {_condition(measure, side, *edge[:2], is_row)}"


def shared_inputs(failure: Mismatches, formula: Formula) -> str | None:
    if not 0 < failure.survey.count <= _MOST_WRONG * failure.survey.size:
        return None
    boxes = _boxes(failure)
    actual, golden, room = failure.on_boxes(boxes)
    is_wrong = ~agree(actual, golden, room) & ~np.isinf(room)
    if not is_wrong.any() or agree(actual, golden, _GROSS * room)[is_wrong].mean() > 0.5:
        return None
    evaluator, found = Evaluator(failure.nodes[-1], _BUDGET), []
    with suppress(OverBudget, TooLarge):
        for condition in _conditions(evaluator, Words(formula, failure.nodes), boxes, is_wrong):
            found.append(condition)
    if not found:
        return None
    best = max(found, key=lambda each: (each[1].endswith("zeros"), each[1].endswith("zero"), round(each[0])))
    return f"the elements are wrong only where {best[1]}"
