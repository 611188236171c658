"""The precision that the kernel under test is assumed to work in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from goldenctl.tensors.dtypes import FLOAT32, Array, DType

WEAK = "a typical term of its sums is smaller than the allowance, so a dropped term could pass"


@dataclass(frozen=True)
class Arithmetic:
    compute: DType = FLOAT32
    accumulate: DType = FLOAT32
    checkpoint: Callable[[], None] = lambda: None  # called in long loops, so that they can be interrupted
    warnings: set[str] = field(default_factory=set)

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            _CURRENT.reset(token)

    def warn_if_weak(self, bound: Array, rss: Array, count: int) -> None:
        """`rss` is the root sum of squares of each sum's `count` terms."""
        hidden = (bound * (count**0.5 / 1.5) > rss) & (rss > 0)
        if 2 * np.count_nonzero(hidden) > np.size(hidden):
            self.warnings.add(WEAK)


_CURRENT: ContextVar[Arithmetic] = ContextVar("arithmetic")


def current() -> Arithmetic:
    return _CURRENT.get(None) or Arithmetic()


def unit(dtype: DType) -> float:
    """The u of the rules. In float64 our own evaluation errs as much as the kernel does."""
    return dtype.roundoff * (2 if dtype.bits == 64 else 1)


def flushes(dtype: DType) -> bool:
    """Whether a right kernel may treat the subnormal values of `dtype` as zero."""
    return dtype.emin <= FLOAT32.emin


def underflow(dtype: DType) -> float:
    return dtype.smallest_normal if flushes(dtype) else dtype.smallest
