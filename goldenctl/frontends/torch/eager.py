"""Runs a PyTorch function for real, on the CPU, in such a way that none of the caller's tensors changes."""

import copy
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.registries import SUPPLIED
from goldenctl.frontends.snapshots import Snapshot, memory_of
from goldenctl.frontends.torch.host_copies import HostCopies
from goldenctl.frontends.torch.schemas import schema_of, written_arguments
from goldenctl.tensors import trees

GLOBAL_STATE = threading.RLock()  # PyTorch has one random generator and one set of switches for all threads.
_SWITCHES = (  # the ways to read and to set those that a function may leave changed
    (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
)
_CPU = torch.device("cpu")
# In 16 bits these take a hundred times as long on many CPUs.
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


@contextmanager
def unrecorded() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


@contextmanager
def running_on_the_host(snapshot: Snapshot) -> Iterator[None]:
    """Sets PyTorch up for one run of a user's function, and adds each module that it calls to the snapshot."""
    thread = threading.get_ident()

    def before_forward(module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == thread:
            with unrecorded():
                snapshot.add(module)

    with (
        GLOBAL_STATE,
        register_module_forward_pre_hook(before_forward),
        torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext(),
        nullcontext() if torch.get_default_device() == _CPU else _CPU,
        torch.set_grad_enabled(torch.is_grad_enabled()),
    ):
        before = [(get, put, get()) for get, put in _SWITCHES]
        torch._C._set_mkldnn_enabled(False)  # oneDNN has one call for a whole LSTM, which nothing breaks down.
        try:
            yield
        finally:
            for get, put, value in before:
                if get() != value:
                    put(value)


def with_defaults(formula: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Adds the arguments that ATen leaves out for having their default values, if a user's formula needs them."""
    with suppress(TypeError):
        inspect.signature(formula).bind(*args, **kwargs)
        return args, kwargs
    left_out = [each for each in func._schema.arguments[len(args) :] if each.name not in kwargs]
    args = [*args, *(each.default_value for each in left_out if not each.kwarg_only)]
    return args, kwargs | {each.name: each.default_value for each in left_out if each.kwarg_only}


def call_on_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an operator. One that the CPU lacks in 16 bits, or is slow at, works in float32 as a device would."""
    schema = schema_of(func)
    if schema.name not in _PRODUCTS or schema.written:
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if "with arguments from the 'CPU' backend" in str(error):
                raise GoldenctlError(
                    f"{func.overloadpacket} does not run on the CPU; see goldenctl.formula_for"
                ) from None
            if "not implemented for" not in str(error) or schema.written:
                raise
    tensors = trees.instances(torch.Tensor, args, *kwargs.values())
    dtypes = {each.dtype for each in tensors if each.is_floating_point()}
    if dtypes not in ({torch.float16}, {torch.bfloat16}):
        return func(*args, **kwargs)
    (dtype,) = dtypes
    args, kwargs = trees.mapped_call(args, kwargs, torch.Tensor, lambda x: x.float() if x.dtype == dtype else x)
    return trees.mapped(func(*args, **kwargs), torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)


def as_computed(leaf: torch.Tensor) -> torch.Tensor:
    """Gives a tensor that is no leaf, and has the same strides."""
    fills_its_memory = leaf.is_contiguous() and not leaf.storage_offset()
    with torch.enable_grad():
        return leaf.clone() if fills_its_memory else leaf.view_as(leaf)


def _restore_storage(storage: torch.UntypedStorage, before: torch.UntypedStorage) -> None:
    if storage.nbytes() != before.nbytes():
        storage.resize_(before.nbytes())
    storage.copy_(before)


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    """Intercepts ATen calls without importing Dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class RealRun(DispatchMode):
    """Runs each operator on the CPU, and saves any memory from outside before it is first written."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot, self._hosts, self._copied = snapshot, HostCopies(), dict[Any, Any]()
        self._own = {0}  # the memories that need no saving
        self._originals = list[torch.Tensor]()  # Kept alive, since the copies are known by their addresses.
        self.is_used = False

    def copy_of(self, tensor: Any) -> Any:
        """Copies a tensor among the arguments. Those that share memory still do."""
        if not isinstance(tensor, torch.Tensor) or not memory_of(tensor):
            return tensor
        with torch.inference_mode(False):
            with unrecorded():
                self._originals.append(self._hosts.of(tensor).detach())
                result = copy.deepcopy(self._originals[-1], self._copied)
                result = result if type(result) is type(tensor) else result.as_subclass(type(tensor))
            result.requires_grad_(tensor.requires_grad)
            self._own.add(memory_of(result))
            vars(result).update(vars(tensor))
            if not tensor.is_leaf:
                return as_computed(result)
        result.grad = self.copy_of(tensor.grad)
        return result

    @contextmanager
    def running(self) -> Iterator[None]:
        with running_on_the_host(self._snapshot), self:
            yield

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.requires_grad and memory_of(tensor) not in self._own:
            self._snapshot.add(tensor)
        return self._hosts.of(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, self.is_used, first = schema_of(func), True, args[0] if args else None
        args, kwargs = trees.mapped_call(args, kwargs or {}, torch.Tensor, self._operand)
        if kwargs.get("device") is not None and kwargs["device"].type != "meta":
            kwargs["device"] = _CPU
        # Some operators write to their running statistics without saying so.
        for each in trees.instances(torch.Tensor, written_arguments(func, args, kwargs, "running_mean", "running_var")):
            self._save(each)
        if schema.name == "detach":  # `numpy` goes through it, and writes to the array cannot be seen.
            self._save(args[0])
        if schema.name in SUPPLIED and not schema.outs:
            args, kwargs = with_defaults(SUPPLIED[schema.name], func, args, kwargs)
            with self:
                return SUPPLIED[schema.name](*args, **kwargs)
        if schema.name == "topk":  # Any order is right, so take that of the golden.
            args = args[:4]
        result = call_on_cpu(func, args, kwargs)
        if not (schema.is_view or schema.written):
            self._own.update(map(memory_of, trees.instances(torch.Tensor, result)))
        return first if schema.written == ("self",) and isinstance(result, torch.Tensor) else result

    def _save(self, tensor: torch.Tensor) -> None:
        if (memory := memory_of(tensor)) not in self._own and not tensor.is_meta:
            self._own.add(memory)
            self._snapshot.callback(_restore_storage, tensor.untyped_storage(), tensor.untyped_storage().clone())
