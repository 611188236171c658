"""Running a PyTorch function for real, on the CPU, and so that none of the caller's tensors changes."""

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
from torch.utils._pytree import tree_leaves, tree_map_only

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.snapshots import Snapshot, memory_of
from goldenctl.frontends.torch.schemas import schema_of
from goldenctl.frontends.torch.supplied import SUPPLIED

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
        before = [(put, get()) for get, put in _SWITCHES]
        torch._C._set_mkldnn_enabled(False)  # oneDNN has one call for a whole LSTM, which nothing breaks down.
        try:
            yield
        finally:
            for (put, value), (get, _) in zip(before, _SWITCHES, strict=True):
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


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype.itemsize == 2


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
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    dtypes = {each.dtype for each in tensors if each.is_floating_point()}
    if len(dtypes) != 1 or not any(map(_is_half, tensors)):
        return func(*args, **kwargs)
    wide_args, wide_kwargs = tree_map_only(_is_half, torch.Tensor.float, (args, kwargs))
    (dtype,) = dtypes
    return tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, func(*wide_args, **wide_kwargs)
    )


class Hosts:
    """The CPU's copies of a device's tensors. Views of one base still share their memory."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        """A device may pad its storage, so only a whole tensor is read there, and views are taken of its copy."""
        if tensor.device == _CPU or tensor.is_meta:
            return tensor
        base = tensor._base
        if base is None or base.dtype != tensor.dtype or base.storage_offset() or not base.is_contiguous():
            base = tensor
        if id(base) not in self._copies:
            self._copies[id(base)] = base, base.detach().cpu()
        whole = self._copies[id(base)][1]
        return whole if base is tensor else whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def move_to_the_host(tensors: list[torch.Tensor]) -> None:
    """Gives a device's tensors their values on the CPU, as `module.cpu()` does, so that gradients can reach them."""
    hosts = Hosts()
    for tensor, values in [(each, hosts.of(each)) for each in tensors]:
        tensor.data = values


def as_computed(leaf: torch.Tensor) -> torch.Tensor:
    """Gives a tensor that is no leaf, and has the same strides."""
    fills_its_memory = leaf.is_contiguous() and not leaf.storage_offset()
    with torch.enable_grad():
        return leaf.clone() if fills_its_memory else leaf.view_as(leaf)


class RealRun(TorchDispatchMode):  # type: ignore[misc]
    """Runs each operator on the CPU, and saves any memory from outside before it is first written."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot, self._hosts, self._copied = snapshot, Hosts(), dict[Any, Any]()
        self._own, self._saved = {0}, list[tuple[torch.UntypedStorage, torch.UntypedStorage]]()
        self._originals = list[torch.Tensor]()  # Kept alive, since the copies are known by their addresses.
        self.is_used = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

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

    def restore(self) -> None:
        for storage, before in reversed(self._saved):
            if storage.nbytes() != before.nbytes():
                storage.resize_(before.nbytes())
            storage.copy_(before)

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.requires_grad and memory_of(tensor) not in self._own:
            self._snapshot.add(tensor)
        return self._hosts.of(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, self.is_used, first = schema_of(func), True, args[0] if args else None
        args, kwargs = mapped(args, self._operand), {key: mapped(x, self._operand) for key, x in (kwargs or {}).items()}
        if kwargs.get("device") is not None and kwargs["device"].type != "meta":
            kwargs["device"] = _CPU
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        # Some operators write to their running statistics without saying so.
        mapped([given.get(name) for name in (*schema.written, "running_mean", "running_var")], self._save)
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
            mapped(result, lambda x: self._own.add(memory_of(x)))
        return first if schema.written == ("self",) and isinstance(result, torch.Tensor) else result

    def _save(self, tensor: torch.Tensor) -> None:
        if (memory := memory_of(tensor)) not in self._own and not tensor.is_meta:
            self._own.add(memory)
            self._saved.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to the tensors in an argument of an ATen call."""
    if isinstance(value, torch.Tensor):
        return change(value)
    return [mapped(each, change) for each in value] if isinstance(value, list | tuple) else value
