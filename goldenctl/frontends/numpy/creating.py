"""Records the arrays that a formula makes for itself, as in `y = np.zeros(...)` and then `y[a:b] = x @ w`.

NumPy offers no hook for a function that takes no array. While a formula runs, the `numpy` module therefore hands
out stand-ins for these few. Only the formula's own Python code, in its own thread, gets them.
"""

import dis
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import ModuleType
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.numpy.arranging import shape_from
from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.numpy.promotion import parse_dtype
from goldenctl.frontends.numpy.session import is_recording
from goldenctl.frontends.numpy.subscripts import assigned_values
from goldenctl.frontends.registries import CALLS
from goldenctl.graph import leaves, moves
from goldenctl.support.origins import is_library
from goldenctl.tensors import trees


def _full(shape: Any, fill_value: Any, dtype: object = None, order: str = "C") -> Recorded:
    sizes = shape_from(shape)
    if min(sizes, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    fill = assigned_values(fill_value, lift(fill_value).format if dtype is None else parse_dtype(dtype), len(sizes))
    return Recorded(moves.broadcast(fill, sizes), order == "C")


def _filled(value: int, shape: Any, dtype: object = None, order: str = "C") -> Recorded:
    return _full(shape, value, float if dtype is None else dtype, order)


def _full_like(
    a: Any, fill_value: Any, dtype: object = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Recorded:
    like = lift(a)
    order = "C" if order == "K" and like.is_ordered else order
    return _full(like.shape if shape is None else shape, fill_value, like.format if dtype is None else dtype, order)


def _filled_like(value: int, a: Any, *args: Any, **kwargs: Any) -> Recorded:
    return _full_like(a, value, *args, **kwargs)


def _unwritten(make: Callable[..., Recorded], *args: Any, **kwargs: Any) -> Recorded:
    """Makes an array in which what is never written may hold anything."""
    zeros = make(*args, **kwargs)
    return Recorded(leaves.unwritten(zeros.shape, zeros.format), zeros.is_ordered)


def _converted(
    copies: bool, a: Any, dtype: object = None, order: str = "K", *, copy: bool | None = None, ndmin: int = 0
) -> Recorded:
    x = lift(a)
    is_new = x.is_scalar or (copies if copy is None else copy)
    result = x.astype(x.format if dtype is None else dtype, order or "K", copy=False)
    result = Recorded(result.node, order == "C" or result.is_ordered) if is_new else result
    return result[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else result


def _contiguous(a: Any, dtype: object = None) -> Recorded:
    x = CALLS["atleast_1d"](_converted(False, a, dtype))
    return x if x.is_contiguous else Recorded(x.node, twin=x)


_FILLS = {"zeros": 0, "ones": 1}
_MAKERS: dict[str, Callable[..., Recorded]] = {
    **{name: partial(_filled, value) for name, value in _FILLS.items()},
    **{f"{name}_like": partial(_filled_like, value) for name, value in _FILLS.items()},
    "empty": partial(_unwritten, partial(_filled, 0)),
    "empty_like": partial(_unwritten, partial(_filled_like, 0)),
    "full": _full,
    "full_like": _full_like,
}
_CONVERTERS: dict[str, Callable[..., Recorded]] = {
    "array": partial(_converted, True),
    "asarray": partial(_converted, False),
    "asanyarray": partial(_converted, False),
    "ascontiguousarray": _contiguous,
}
_LOCK, _recordings = threading.Lock(), 0
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_TAKING_NUMBERS = ("arange", "linspace")  # They would compute with a length that an input holds.
CALLS.update(_MAKERS, arange=lambda stop: Recorded(leaves.iota(operator.index(stop), is_lazy=True)))


def _stand_in(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not is_recording() or "like" in kwargs:
            return original(*args, **kwargs)
        if name in _TAKING_NUMBERS:
            return original(*(np.asarray(each)[()] if isinstance(each, Recorded) else each for each in args), **kwargs)
        if name in _CONVERTERS and args and trees.is_tensor(args[0]):
            args = args[0].numpy(), *args[1:]
        if name in _CONVERTERS and args and trees.instances(Recorded, args[0]):
            return _CONVERTERS[name](*args, **kwargs)
        try:
            return _MAKERS[name](*args, **kwargs) if name in _MAKERS else original(*args, **kwargs)
        except (GoldenctlError, TypeError):  # such as an array of objects, which NumPy can make and we cannot
            return original(*args, **kwargs)

    return stand_in


def _attribute(name: str) -> property:
    stand_in = _stand_in(name, getattr(np, name))

    def get(module: ModuleType) -> Any:
        """Gives the stand-in to a lookup in the user's code. A lookup by compiled code shows there as a call."""
        frame = sys._getframe(1)
        is_asked = is_recording() and dis.opname[frame.f_code.co_code[frame.f_lasti]] in _LOOKUPS
        return stand_in if is_asked and not is_library(frame.f_code.co_filename) else vars(module)[name]

    return property(get, lambda module, value: vars(module).update({name: value}))


class _Numpy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Looks a name up as usual. Without this method the interpreter would read the module's dictionary directly."""
        return ModuleType.__getattribute__(self, name)


for _name in (*_MAKERS, *_CONVERTERS, *_TAKING_NUMBERS):
    setattr(_Numpy, _name, _attribute(_name))


@contextmanager
def recording_new_arrays() -> Iterator[None]:
    """Lets `numpy` hand out the stand-ins, until no thread is recording any more."""
    global _recordings
    with _LOCK:
        _recordings += 1
        np.__class__ = _Numpy
    try:
        yield
    finally:
        with _LOCK:
            _recordings -= 1
            if not _recordings:
                np.__class__ = ModuleType
