"""Running a function for real, on copies of its arguments, to learn what it computes."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldenctl import trees
from goldenctl.errors import GoldenctlError
from goldenctl.ops.plugins import as_users_code
from goldenctl.pytorch import is_supported, require_supported
from goldenctl.snapshots import Snapshot
from goldenctl.tensors.interop import from_result
from goldenctl.tensors.views import InMemory


@dataclass(frozen=True)
class Invocation:
    """A user's function, with its arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def named(self) -> dict[str, Any]:
        return trees.named_arguments(self.function, self.args, self.kwargs)

    def with_arrays(self, change: Callable[[Any], Any]) -> "Invocation":
        return Invocation(self.function, *trees.changed((self.args, dict(self.kwargs)), change))

    def has_tensors(self) -> bool:
        torch, given = sys.modules.get("torch"), (self.function, *self.named().values())
        return torch is not None and any(isinstance(each, torch.Tensor | torch.nn.Module) for each in given)

    def snapshot(self) -> Snapshot:
        """Saves all that a run could change of the caller's."""
        snapshot = Snapshot()
        snapshot.add_random_states()
        snapshot.add(self.function)
        snapshot.add([self.args, self.kwargs], has_copies=True)
        return snapshot

    def run(self) -> dict[str, Any]:
        return trees.named_results(self.function(*self.args, **self.kwargs))


@dataclass(frozen=True)
class Computed:
    """What a real run gave."""

    returned: dict[str, InMemory]
    arguments: dict[str, InMemory]  # as they were afterwards
    changed: list[str]  # those of them that had other values before, and that it did not return
    uses_pytorch: bool


def _kept(value: Any) -> InMemory:
    if not (trees.is_array(value) or isinstance(value, int | float | np.generic)):
        raise GoldenctlError(f"the function returned a {type(value).__name__}, which is neither a tensor nor a number")
    view = from_result(value)
    return InMemory(view.codes.copy(), view.dtype)


def _numeric(named: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {name: x for name, x in named.items() if trees.is_array(x)}
    return {name: x for name, x in arrays.items() if getattr(x.dtype, "kind", "f") not in "OSU"}


def are_identical(one: InMemory, other: InMemory) -> bool:
    bits = f"u{one.codes.itemsize}"
    return one.dtype is other.dtype and np.array_equal(one.codes.view(bits), other.codes.view(bits))


def run_for_real(given: Invocation) -> Computed:
    """Raises what the function raises, with its line."""
    had_pytorch, has_tensors = "torch" in sys.modules, given.has_tensors()
    if has_tensors:
        require_supported()
    with ExitStack() as stack:
        torch_run = None
        if had_pytorch and is_supported():
            from goldenctl.pytorch.real import GLOBAL_STATE, RealRun

            stack.enter_context(GLOBAL_STATE)
            torch_run = RealRun(stack.enter_context(given.snapshot()))
            stack.callback(torch_run.restore)
        else:
            stack.enter_context(given.snapshot())
        before = _numeric(given.named())
        own = given.with_arrays(
            lambda x: x.copy("K") if isinstance(x, np.ndarray) else torch_run and torch_run.copy_of(x)
        )
        with as_users_code(), np.errstate(all="ignore"), torch_run.running() if torch_run else nullcontext():
            results = own.run()
        returned, after = {name: _kept(x) for name, x in results.items()}, _numeric(own.named())
        arguments = {name: _kept(x) for name, x in after.items()}
    changed = [
        name for name in after if name not in before or not are_identical(arguments[name], from_result(before[name]))
    ]
    uses_pytorch = torch_run.is_used if torch_run else not had_pytorch and "torch" in sys.modules
    return Computed(returned, arguments, changed, has_tensors or uses_pytorch)
