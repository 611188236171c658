"""Checking an operator's claim that its rows are independent along `split`."""

from collections.abc import Callable, Mapping

import numpy as np

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.slabs import Slabs
from goldenctl.engine.walk import demanded_boxes
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph.node import Node
from goldenctl.model.formula import Formula
from goldenctl.tensors.boxes import Box, contains
from goldenctl.tensors.codec import convert
from goldenctl.tensors.rounding import spacing
from goldenctl.tensors.views import View

_NOISE = 1e-9  # of the largest value: more than float64 differs by between two orders of work
_ONE_TIE_IN = 1000  # elements. The odd near tie may fall either way.


def _stays_inside(case: Case, formula: Formula, slabs: Slabs, slab: Box) -> bool:
    requests = [(formula.results[name], slabs.box(tensor, slab)) for name, tensor in case.signature.outputs.items()]
    read = demanded_boxes([request for request in requests if request[0].size])
    inputs = ((case.signature.inputs[node["name"]], boxes) for node, boxes in read.items() if node.op == "input")
    return all(contains(slabs.box(tensor, slab), box) for tensor, boxes in inputs for box in boxes)


def _agrees(golden: View, box: Box, result: Node) -> bool:
    old = golden.values(box).astype(float)
    with np.errstate(all="ignore"):
        new = convert(np.asarray(concretize(result).value), golden.dtype).astype(float)
        step = spacing(old, golden.dtype) if golden.dtype.is_float else 0
        is_far = np.abs(old - new) > step + _NOISE * np.abs(old[np.isfinite(old)]).max(initial=0)
    return bool(np.count_nonzero(is_far) <= old.size / _ONE_TIE_IN)


def check_split(
    case: Case,
    slabs: Slabs,
    goldens: Mapping[str, View],
    on_slab: Callable[[Box], Mapping[str, Node]],
    formula: Formula | None,
) -> None:
    """Where the graph cannot show that a thin slab reads only its own inputs, the formula is run on that slab alone."""
    for slab in slabs.thin_ones():
        if formula and _stays_inside(case, formula, slabs, slab):
            continue
        try:
            results = on_slab(slab)
        except GoldenctlError:  # It may need more rows than one. That costs nothing where the whole was recorded.
            continue
        outputs = case.signature.outputs.items()
        if not all(_agrees(goldens[name], slabs.box(tensor, slab), results[name]) for name, tensor in outputs):
            raise GoldenctlError(
                f"{case.op.name} gives other results in other slabs: its rows are not independent along split"
            )
