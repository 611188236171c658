"""The values that a formula asks for while it is still being recorded, such as a length or a mask."""

from collections import deque

import numpy as np

from goldenctl.engine.execute import Wanted, run
from goldenctl.engine.storage import Stored
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.model.kernel import Kernel
from goldenctl.model.rewrites.real_casts import tests_for_overflow, with_real_casts
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Estimate
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import BLOCK, Box, volume, whole
from goldenctl.tensors.dtypes import carrier

_MOST_KEPT = 16 * BLOCK  # elements of earlier results, so that a loop of questions does not start afresh each time
_OVERHEAD = 256  # elements that each counts for beside its own, so that scalars do not pile up


class Concretizer:
    """Evaluates nodes when it is called, and remembers small results for later calls."""

    def __init__(self, arithmetic: Arithmetic, crew: Crew, has_users_code: bool = False) -> None:
        self._kernel, self._crew, self._has_users_code = Kernel(arithmetic), crew, has_users_code
        self._known: dict[Node, Stored] = {}
        self._kept = 0

    def __call__(self, node: Node) -> Estimate:
        if not node.size:
            return Estimate(np.zeros(node.shape, carrier(node.dtype)))
        if node.op == "constant":
            return Estimate(node["data"].values, node["data"].doubts)
        if self._has_users_code and any(map(tests_for_overflow, self._kernel.untranslated(node))):
            (node,) = with_real_casts([node])
        root = self._kernel.forms(node).stored
        source = behind(root, VIEWS)
        if source.args and root.size < source.size <= BLOCK and source not in self._known:
            self._evaluate(source)  # Only whole results are remembered, and a loop may ask for the next element.
        return self._evaluate(root)

    def _evaluate(self, root: Node) -> Estimate:
        if root in self._known:
            return self._known[root].read(whole(root.shape))
        result = Stored(root, in_memory=True)
        made: deque[tuple[Node, Box, Estimate]] = deque(maxlen=64)

        def observe(step: Node, box: Box, found: Estimate) -> None:
            if step.size <= BLOCK:
                made.append((step, box, found))

        run([Wanted.one(root, result.write)], self._kernel.machine, self._crew, self._known, observe)
        for each in made:
            self._remember(*each)
        return result.read(whole(root.shape))

    def _remember(self, node: Node, box: Box, result: Estimate) -> None:
        if PRIMITIVES[node.op].kind in ("map", "fold") and volume(box) == node.size <= BLOCK:
            self._known[node] = Stored(node)
            self._known[node].write(box, result)
            self._kept += node.size + _OVERHEAD
            while self._kept > _MOST_KEPT:
                oldest = next(iter(self._known))
                self._kept -= oldest.size + _OVERHEAD
                del self._known[oldest]
