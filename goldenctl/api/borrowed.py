"""Keeps the caller's arrays, which a reference reads again for a result of another dtype, or to explain a failure."""

from collections.abc import Iterable

import numpy as np
import xxhash

from goldenctl.tensors.boxes import runs
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.views import InMemory

_MOST_COPIED = 1 << 21  # bytes of one array
_MOST_COPIED_IN_ALL = 1 << 28


def digest_of(*views: InMemory) -> int:
    digest = xxhash.xxh3_64()
    for view in views:
        for box in runs(view.shape):
            digest.update(np.ascontiguousarray(view.read(box)).data)
    return digest.intdigest()


class Borrowed:
    """Guards inputs against a kernel that writes to them. It copies the small ones, and keeps a digest of the others.

    More is copied if `are_needed`, which says that the verdict itself may have to read them.
    """

    def __init__(self, views: Iterable[InMemory], are_needed: bool = False) -> None:
        self._digests = []
        copies, room = dict[object, Array](), _MOST_COPIED_IN_ALL if are_needed else 0
        for view, codes in [(view, view.codes) for view in views]:  # While an array lives, no other gets its address.
            memory = (codes.ctypes.data, codes.shape, codes.strides, codes.dtype)  # Each recording has its own views.
            if memory not in copies and codes.nbytes <= max(_MOST_COPIED, room):
                copies[memory], room = codes.copy(), room - codes.nbytes
            if memory in copies:
                view.codes = copies[memory]
            else:
                self._digests.append((view, digest_of(view)))
        self.are_copied = not self._digests

    def are_unchanged(self) -> bool:
        return all(digest_of(view) == digest for view, digest in self._digests)
