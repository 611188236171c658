"""Results that may come in any order along an axis, such as those of a top-k that does not sort."""

import numpy as np

from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View


class InRankOrder(View):
    """A dump with each line in the order that its dumped indices should have had, so that pairs stay pairs."""

    def __init__(self, dump: View, indices: View, ranks: View, axis: int) -> None:
        self._dump, self._indices, self._ranks, self._axis = dump, indices, ranks, axis
        self.dtype, self.shape = dump.dtype, dump.shape

    def read(self, box: Box) -> Array:
        axis, candidates = self._axis, self._ranks.shape[-2]
        lines = (*box[:axis], slice(0, self.shape[axis]), *box[axis + 1 :])
        table = self._ranks.read((*box[:axis], *box[axis + 1 :], slice(0, candidates), slice(0, 2)))
        chosen = np.moveaxis(self._indices.read(lines), axis, -1).astype(np.intp).clip(0, candidates - 1)
        order = np.argsort(np.take_along_axis(table.sum(-1, np.int64), chosen, -1), kind="stable")
        ordered = np.take_along_axis(self._dump.read(lines), np.moveaxis(order, -1, axis), axis)
        return ordered[(slice(None),) * axis + (box[axis],)]
