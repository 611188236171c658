"""What an instrumented script calls. Each hook does the real operation, and tells the recorder of those on arrays."""

import copy
import io
import operator
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from goldenctl.frontends.numpy import extras
from goldenctl.frontends.numpy.array import Recorded, lift
from goldenctl.frontends.scripts.elements import unchanged
from goldenctl.frontends.scripts.exports import Exports
from goldenctl.frontends.scripts.heap import Gap, has_floats
from goldenctl.frontends.scripts.instrumentation import HOOKS
from goldenctl.frontends.scripts.recorder import Replay, ScriptRecorder, is_float, leaves_of
from goldenctl.graph.node import current_place, open_graph
from goldenctl.tensors import trees

_NEVER_RECORDED = frozenset({int, bool, str, list, tuple, dict, set, bytes, range, type(None)})
_REPLAYED_LIBRARIES = ("numpy", "scipy")
_WATCHED_LIBRARIES = (*_REPLAYED_LIBRARIES, "ml_dtypes", "math")
# What these are given may come back as plain floats.
_TAKING_APART = {"_struct", "statistics", "itertools", "_functools", "heapq", "_heapq", "multiprocessing", "concurrent"}
_WRITING = {"copyto", "put", "put_along_axis", "fill_diagonal", "place", "putmask", "at"}  # into their first argument
_WRITING_METHODS = {"sort", "fill", "put", "partition", "itemset"}
# These give the values of their first argument, perhaps in another dtype.
_CONVERTERS = {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "tensor", "as_tensor", "Tensor"}
_ITERATING = frozenset(map(id, (list, tuple, set, zip, enumerate, map, filter, sorted, reversed, iter, max, min)))
_UNFOLLOWED = frozenset(map(id, (round, divmod, memoryview, np.nditer, np.ndenumerate)))
_NUMBERS = (int, float, np.generic)
# By name, which `math` shares with NumPy.
_ELEMENTWISE: dict[str, Any] = {
    name: each for name, each in vars(np).items() if isinstance(each, np.ufunc) and each.nout == 1
}
_ELEMENTWISE |= {"clip": np.clip, "round": np.round, "erf": extras.erf, "erfc": extras.erfc}
_ONLY_SHAPES = ("zeros_like", "ones_like", "empty_like")


def _library_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return "numpy"
    is_method = owner is not None and not isinstance(owner, type(sys))
    module = type(owner).__module__ if is_method else getattr(function, "__module__", None)
    return module if isinstance(module, str) else ""


def _element_index(array: Any, index: Any) -> tuple[int, ...] | None:
    """Gives the index as whole numbers if it picks one element within the array, and else None."""
    index = index if type(index) is tuple else (index,)
    if len(index) != array.ndim:
        return None
    for each, size in zip(index, array.shape, strict=True):
        if not ((type(each) is int or isinstance(each, np.integer)) and -size <= each < size):
            return None
    return index


def _is_callback(value: Any) -> bool:
    """Says whether a value may run the script's own code, which must not happen twice."""
    if isinstance(value, np.ufunc):
        return all("O" in each for each in value.types)  # It comes from `frompyfunc`.
    return callable(value) and not isinstance(value, type)


def _full(shape: Any, fill_value: Any, *_: Any, **__: Any) -> Any:
    """Stands for `np.full`, which would ask a recorded value for a plain array."""
    return np.broadcast_to(fill_value, shape)


def _first(recorded: Callable[[Any], Any], value: Any) -> Recorded:
    return lift(recorded(value))


class _Subscripts:
    """Stands for an array in one subscript."""

    def __init__(self, hooks: "Hooks", array: Any) -> None:
        self._hooks, self._array = hooks, array

    def __getitem__(self, index: Any) -> Any:
        return self._hooks.read(self._array, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._hooks.write(self._array, index, values)


class Hooks:
    def __init__(self, recorder: ScriptRecorder, exports: Exports, stack: ExitStack) -> None:
        self._recorder, self._exports, self._stack = recorder, exports, stack
        self._thread, self._follows_pytorch = threading.get_ident(), False

    def _is_on(self) -> bool:
        is_idle = not (self._recorder.is_busy or self._recorder.stopped)
        return is_idle and threading.get_ident() == self._thread and open_graph() is not None

    def _note_taken_apart(self, values: Any, by: str) -> None:
        """Notes that code which is not followed has got some values, if they are floats of the recording."""
        for each in leaves_of(values):
            if self._recorder.knows(each) or (trees.is_array(each) and has_floats(each)):
                self._recorder.note_escape(f"{by} takes floats out of the recording")
                return

    def _on_numbers(self, function: Any, repeat: Any, operands: Sequence[Any]) -> Any:
        """Calls an element-wise function of single numbers, which `repeat` does on vectors."""
        result, started = function(*operands), time.perf_counter()
        self._recorder.note_scalar(repeat, operands, result)
        self._recorder.charge(started)
        return result

    def _are_known_numbers(self, operands: Sequence[Any]) -> bool:
        return any(map(self._recorder.knows, operands)) and all(isinstance(each, _NUMBERS) for each in operands)

    def index(self) -> Any:
        return np.s_

    def operate(self, name: str, *operands: Any) -> Any:
        function = getattr(operator, name)
        for each in operands:
            if type(each) not in _NEVER_RECORDED and (type(each) is np.ndarray or self._recorder.knows(each)):
                break
        else:
            return function(*operands)
        if not self._is_on() or any(map(trees.is_tensor, operands)):
            return function(*operands)
        is_in_place = name.startswith("__i") and name != "__invert__"
        if self._are_known_numbers(operands):
            return self._on_numbers(function, getattr(operator, f"__{name[3:]}") if is_in_place else function, operands)
        return self._follow(function, operands, {}, function, operands[0] if is_in_place else None)

    def subscripted(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        if threading.get_ident() != self._thread:
            self._note_taken_apart(value, "another thread")
        return _Subscripts(self, value) if self._is_on() else value

    def iterated(self, value: Any, axes: int = 1) -> Any:
        if isinstance(value, np.ndarray) and value.ndim <= axes:
            self._note_taken_apart(value, "a loop over an array")
        return value

    def exposed(self, value: Any, attribute: str) -> Any:
        if isinstance(value, np.ndarray):
            self._note_taken_apart(value, f"`{attribute}`")
        return value

    def read(self, array: Any, index: Any) -> Any:
        result, started = array[index], time.perf_counter()
        if type(result) is not np.ndarray and not is_float(result):
            return result  # An integer is taken as it is.
        if is_float(result) and (element := _element_index(array, index)) is not None:
            self._recorder.note_read(array, element, result)
            self._recorder.charge(started)
            return result
        if type(result) is np.ndarray and result.base is not None and self._recorder.heap.find(result):
            self._recorder.charge(started)
            return result  # It is a view.
        return self._recorder.follow(lambda: result, lambda of: of(array)[of(index)], (array, index))

    def write(self, array: Any, index: Any, values: Any) -> None:
        recorder, started = self._recorder, time.perf_counter()
        doubt, element = recorder.doubt_about(values), _element_index(array, index)
        if not doubt and element is not None and isinstance(values, _NUMBERS):
            recorder.note_write(array, element, values)
            recorder.charge(started)
            array[index] = values
        elif doubt or recorder.is_plain_loop(array, (index, values)):
            array[index] = values
            recorder.note_lost(array, doubt)
        else:
            self._follow(operator.setitem, (array, index, values), {}, operator.setitem, array)

    def callee(self, function: Any) -> Any:
        """Gives the function to call in place of one that the script names."""
        if not self._is_on():
            return self._writer(function) if open_graph() and not self._recorder.is_busy else function
        if not self._follows_pytorch and "torch" in sys.modules:
            self._follow_pytorch()
        if type(function) is FunctionType and HOOKS in function.__code__.co_names:
            return function
        if (writer := self._writer(function)) is not function:
            return writer
        handler = self._handler_of(function)
        return partial(handler, function) if handler else function

    def _writer(self, function: Any) -> Any:
        """Gives the stand-in for a function that writes an array to a file, or any other function as it is."""
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if name in ("tofile", "tobytes") and (type(owner) in (np.ndarray, np.matrix) or isinstance(owner, np.generic)):
            return partial(getattr(self._exports, name), owner)
        if name == "write" and isinstance(owner, io.IOBase):
            return partial(self._exports.write, function)
        if name == "write_bytes" and isinstance(owner, Path):
            return partial(self._exports.write, function)
        return partial(self._exports.save, function) if function is np.save else function

    def _follow_pytorch(self) -> None:
        from goldenctl.frontends.torch import is_supported

        self._follows_pytorch = True
        if is_supported():
            from goldenctl.frontends.scripts.aten import following_aten

            self._stack.enter_context(following_aten(self._recorder))

    def _handler_of(self, function: Any) -> Callable[..., Any] | None:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if type(owner) is np.ndarray or isinstance(owner, np.generic):
            return self._resize if name == "resize" else self._method
        if function is float or function is copy.deepcopy or function is copy.copy:
            return self._converter
        if id(function) in _ITERATING:
            return self._iterator
        if function is sum:
            return self._sum
        if name in ("item", "tolist") and trees.is_tensor(owner):
            return self._from_tensor
        library = _library_of(function)
        if id(function) in _UNFOLLOWED or library.partition(".")[0] in _TAKING_APART:
            return self._unfollowed
        is_scalar_type = isinstance(function, type) and issubclass(function, np.generic)
        if is_scalar_type or (name in _CONVERTERS and library.startswith(("numpy", "torch"))):
            return self._converter
        is_watched = library.partition(".")[0] in _WATCHED_LIBRARIES and not isinstance(function, type)
        return self._function if is_watched or function is abs or function is pow else None

    def _follow(self, function: Any, args: Any, kwargs: dict[str, Any], repeat: Any, changed: Any = None) -> Any:
        """Calls `function`, and `repeat` on the recorded arguments."""

        def replay(of: Callable[[Any], Any]) -> Any:
            return repeat(*of(args), **{key: of(value) for key, value in kwargs.items()})

        run = partial(function, *args, **kwargs)
        changed = kwargs.get("out") if changed is None else changed
        return self._recorder.follow(run, replay if repeat else None, (args, *kwargs.values()), changed)

    def _iterator(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*map(self.iterated, args), **kwargs)

    def _unfollowed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = getattr(function, "__name__", "this call")
        self._note_taken_apart(args, f"`{name}`")
        if "unpack" in name:
            self._recorder.note_unpacking()
        return function(*args, **kwargs)

    def _sum(self, function: Any, iterable: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_vector = type(iterable) is np.ndarray and iterable.ndim == 1
        terms = [self.read(iterable, place) for place in range(len(iterable))] if is_vector else list(iterable)
        every = [*(args or kwargs.values() or [0]), *terms]
        if any(type(each) is np.ndarray for each in every):
            return self._follow(function, (terms, *args), kwargs, function)
        result = function(terms, *args, **kwargs)
        if self._are_known_numbers(every):
            self._recorder.note_sum(every, result)
        return result

    def _from_tensor(self, method: Any, /) -> Any:
        """Calls a tensor's `item` or `tolist`."""
        tensor = method.__self__
        if method.__name__ == "item":
            return self._number_in(tensor, method)
        self._note_taken_apart(tensor, "`tolist`")
        return method()

    def _number_in(self, tensor: Any, take: Callable[[], Any]) -> Any:
        def run() -> Any:
            with self._recorder.working():  # PyTorch would report that the float has left.
                return take()

        return self._recorder.follow(run, partial(_first, value=tensor), (tensor,))

    def _resize(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls an array's `resize`, which refuses if anything else refers to the array, as the hooks do."""
        array = method.__self__
        gap = None if self._recorder.is_exact(array) else Gap(current_place(), "`resize` is not recorded")
        self._recorder.heap.release(array)
        method(*args, **{**kwargs, "refcheck": False})
        self._recorder.note_results(array, None, gap)

    def _method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        array, name = method.__self__, method.__name__
        if name in ("astype", "item") and self._recorder.knows(array):
            return self._on_numbers(lambda _: method(*args, **kwargs), unchanged, (array,))
        if name == "tolist":
            self._note_taken_apart(array, "`tolist`")
            return method(*args, **kwargs)

        def call(first: Any, *others: Any, **options: Any) -> Any:
            return getattr(first, name)(*others, **options)

        return self._follow(call, (array, *args), kwargs, call, array if name in _WRITING_METHODS else None)

    def _converter(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._are_known_numbers(args) and isinstance(function, type):
            return self._on_numbers(function, unchanged, args)
        if function is float and args and trees.is_tensor(args[0]):
            return self._number_in(args[0], partial(function, *args, **kwargs))
        recorder, result = self._recorder, function(*args, **kwargs)
        if not args or not (trees.is_array(result) or is_float(result)):
            return result
        replay: Replay = partial(_first, value=args[0])
        return recorder.follow(lambda: result, replay, args[:1])

    def _function(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, name, library = self._recorder, getattr(function, "__name__", ""), _library_of(function)
        if library.startswith("numpy.random") or name in _ONLY_SHAPES:
            result = function(*args, **kwargs)
            recorder.note_results(result, None)
            if name == "shuffle":
                recorder.note_gap([], args[:1], "")
            return result
        elementwise = function if function is abs or function is pow else _ELEMENTWISE.get(name)
        if elementwise and not kwargs and self._are_known_numbers(args):
            return self._on_numbers(function, elementwise, args)
        if name.startswith("from") and (doubt := recorder.doubt_about_source(args[0] if args else None)):
            result = function(*args, **kwargs)
            recorder.note_results(result, None, doubt)
            return result
        if function is np.full:
            return self._follow(function, args, kwargs, _full)
        owner = getattr(function, "__self__", function)
        if trees.is_array(owner):  # It is of a subclass, such as a masked array.
            return recorder.follow(partial(function, *args, **kwargs), None, (owner, args))
        is_users = isinstance(function, np.vectorize) or (isinstance(owner, np.ufunc) and _is_callback(owner))
        has_effects = is_users or name == "rvs" or any(map(_is_callback, leaves_of((args, *kwargs.values()))))
        is_replayed = function is abs or function is pow or library.startswith(_REPLAYED_LIBRARIES)
        changed = args[0] if name in _WRITING and args else None
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            changed = args[function.nin :]
        return self._follow(function, args, kwargs, function if is_replayed and not has_effects else None, changed)
