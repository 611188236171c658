"""The caller's arrays, which a reference reads again later: for a result of another dtype, or to explain a failure."""

from collections.abc import Iterable

import numpy as np
import xxhash

from goldenctl.tensors.boxes import runs
from goldenctl.tensors.views import InMemory

_MOST_COPIED = 1 << 21  # bytes of one array


def _digest(view: InMemory) -> int:
    digest = xxhash.xxh3_64()
    for box in runs(view.shape):
        digest.update(np.ascontiguousarray(view.read(box)).data)
    return digest.intdigest()


class Borrowed:
    """By then the kernel may have written to them. Small ones are copied, and of the others a digest is kept."""

    def __init__(self, views: Iterable[InMemory]) -> None:
        self._digests = []
        for view in views:
            if view.codes.nbytes <= _MOST_COPIED:
                view.codes = view.codes.copy()
            else:
                self._digests.append((view, _digest(view)))

    def are_unchanged(self) -> bool:
        return all(_digest(view) == digest for view, digest in self._digests)
