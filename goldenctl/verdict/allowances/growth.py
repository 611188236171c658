"""Finding the step at which an allowance grew, for an output that cannot be judged."""

import math
import os
import threading

import numpy as np

from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.model.rules.estimate import DEVIATIONS, Estimate
from goldenctl.model.rules.traits import MEASURED, ROUNDINGS
from goldenctl.tensors.boxes import Box

_SAMPLE = 1024
_DOUBTS = ("unjudged", "doubted")
_NEVER_BLAMED = ("end", "unbounded", "patch", *VIEWS)
_LEAST_GROWTH = 0.01


class Widths:
    """Records how wide each node's allowance is against its values. An unjudged element counts as wholly wide."""

    def __init__(self) -> None:
        self._widths: dict[Node, float] = {}
        self._lock = threading.Lock()

    def observe(self, node: Node, box: Box, result: Estimate) -> None:
        if result.variance is None:
            return
        places = np.linspace(0, result.value.size - 1, min(result.value.size, _SAMPLE)).astype(np.intp)
        size = np.abs(result.value.flat[places].astype(float))
        reach = DEVIATIONS * np.sqrt(result.variance.flat[places])
        typical = float(np.median(np.nan_to_num(size))) or (1.0 if not node.dtype.is_float else math.ulp(0))
        width = float(np.fmin(reach / np.fmax(size, typical), 1).mean())
        with self._lock:
            self._widths[node] = max(width, self._widths.get(node, 0))

    def steepest(self) -> str:
        """Describes the step that widened the allowance most. Gives "" if none did."""

        def growth(node: Node) -> tuple[float, int]:
            return self._widths[node] - max((self._widths.get(arg, 0) for arg in node.args), default=0), -node.number

        node = max((node for node in self._widths if node.op not in _NEVER_BLAMED), key=growth, default=None)
        if node is None or growth(node)[0] < _LEAST_GROWTH:
            return ""
        if node.op in ROUNDINGS:
            name = f"the rounding to {node.params.get('format', node.dtype)}"
        elif node.op in _DOUBTS:
            name = "a near tie or an unjudged element"
        else:
            name = f"the step `{node['call'].name if node.op in MEASURED else node.op}`"
        return f"{name} at {os.path.basename(str(node.place.spot))}" if node.place else name
