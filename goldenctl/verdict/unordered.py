"""Results that may come in any order along an axis, such as those of a top-k that does not sort."""

import numpy as np

from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import View


class InRankOrder(View):
    """A dump with each element at the place that its dumped index has in the golden, so that pairs stay pairs.

    Elements whose indices the golden lacks take the places that are left.
    """

    def __init__(self, dump: View, indices: View, golden: View, candidates: int, axis: int) -> None:
        self._dump, self._indices, self._golden, self._candidates, self._axis = dump, indices, golden, candidates, axis
        self.dtype, self.shape = dump.dtype, dump.shape

    def read(self, box: Box) -> Array:
        axis, count = self._axis, self.shape[self._axis]
        lines = (*box[:axis], slice(0, count), *box[axis + 1 :])
        values, chosen, own = (np.moveaxis(x.read(lines), axis, -1) for x in (self._dump, self._indices, self._golden))
        place_of = np.full((*own.shape[:-1], self._candidates), count)
        np.put_along_axis(place_of, own.astype(np.intp), np.arange(count), -1)
        places = np.take_along_axis(place_of, chosen.astype(np.intp).clip(0, self._candidates - 1), -1)
        is_free = np.ones((*own.shape[:-1], count + 1), bool)
        np.put_along_axis(is_free, places, False, -1)
        ordered, sources = np.empty_like(values), np.argsort(places, kind="stable")
        targets = np.argsort(is_free[..., :count], kind="stable")
        np.put_along_axis(ordered, targets, np.take_along_axis(values, sources, -1), -1)
        return np.moveaxis(ordered, -1, axis)[(slice(None),) * axis + (box[axis],)]
