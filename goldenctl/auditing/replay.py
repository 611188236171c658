"""Runs an original module as the formula of one call of its port.

Each module inside it has been judged already, so it is not run again, but gives what the port's gave. The formula is
then only the module's own Python, and what that hands to the modules inside counts among its outputs. So errors do
not add up through a deep model, and the module that is named is the one at fault.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from goldenctl.auditing.auditor import Trial, Verdicts, invocation
from goldenctl.auditing.results import Site
from goldenctl.auditing.twins import Twin
from goldenctl.frontends.functions import CHANGED
from goldenctl.frontends.torch.eager import unrecorded
from goldenctl.model.declared import Declared
from goldenctl.support.parameters import require
from goldenctl.tensors import trees

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
State = dict[Twin, dict[str, Any]]
HANDED = " given to "  # in the name of an output that is an argument of a module inside


def random_state() -> bytes:
    with unrecorded():
        return torch.get_rng_state().numpy().tobytes()


def _set_random_state(state: bytes) -> None:
    with unrecorded():
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


@dataclass
class Moment:
    """Holds copies of a call's arguments and of its modules' state, before the call or after it."""

    arguments: Arguments
    state: State
    random: bytes


@dataclass
class ModuleCall:
    """Holds one call of a port's module."""

    twin: Twin
    before: Moment
    after: Moment
    result: Any
    inner: list["ModuleCall"]  # the calls in it that need not be run again
    failures: list["Failed"]  # of this call, and of all in it
    has_passed: bool = False
    changes: set[str] | None = None  # the arguments that the original writes to, if that is known


@dataclass(eq=False)
class Failed:
    """Holds a failure until the outermost call has ended, since a caller may show that it is none."""

    site: Site
    trial: Trial
    left_out: set[str]  # the original's parameters for which the call got no value
    is_withdrawn: bool = False


@dataclass(frozen=True)
class Rerun:
    """Notes an inner call to which the original gives other arguments than the port, so that it was run again."""

    call: ModuleCall
    outputs: list[str]  # of the formula, which are that call's results
    lacking: set[str]  # the arguments that only the original gives


@contextmanager
def intercepted(module: torch.nn.Module, instead: Callable[..., Any]) -> Iterator[None]:
    """Sends a module's calls elsewhere, as `Module.compile` does. Unlike a hook, this changes no path that PyTorch takes."""
    own = vars(module)
    before = own.get("_compiled_call_impl")
    own["_compiled_call_impl"] = instead
    try:
        yield
    finally:
        own.pop("_compiled_call_impl", None)
        if before is not None:
            own["_compiled_call_impl"] = before


def _by_parameter(module: torch.nn.Module, arguments: Arguments) -> dict[str, Any]:
    """Names a call's arguments by the module's parameters, however they were passed."""
    args, kwargs = arguments
    signature = trees.signature_of(module)
    kinds = signature.parameters.values() if signature else ()
    names = [each.name for each in kinds if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"argument{place}" for place in range(len(names), len(args))]
    return dict(zip(names, args, strict=False)) | kwargs


def left_out(call: ModuleCall) -> set[str]:
    signature, given = trees.signature_of(call.twin.original), _by_parameter(call.twin.original, call.before.arguments)
    return {name for name in (*(signature.parameters if signature else ()), *given) if given.get(name) is None}


def _paired(own: Any, ported: Any) -> dict[str, tuple[Any, Any]]:
    """Pairs what the original returns with what the port did, or with None: by name, or else in order."""
    own, ported = (_arrays(trees.named_results(each)) for each in (own, ported))
    if own.keys().isdisjoint(ported):
        ported = dict(zip(own, ported.values(), strict=False))
    return {name: (each, ported.get(name)) for name, each in own.items()}


def _values(twin: Twin, arguments: Arguments) -> dict[str, Any]:
    """Names the tensors and the plain values in a call's arguments."""
    return _plain(_by_parameter(twin.original, arguments))


def _plain(tree: Mapping[str, Any]) -> dict[str, Any]:
    named = trees.named_results(tree)
    return {name: each for name, each in named.items() if trees.is_array(each) or isinstance(each, int | float | str)}


def _arrays(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in named.items() if trees.is_array(each)}


def _outline(named: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the plain values, and `...` for each tensor."""
    return {name: ... if trees.is_array(each) else each for name, each in named.items()}


def _is_untouched(value: Any, copy: Any) -> bool:
    return value is copy and not getattr(value, "_version", 0)


def _take_state(target: Any, source: Any) -> None:
    """Makes the lists, dicts and objects among some arguments hold what they held after the port's call."""
    if isinstance(target, tuple):
        for pair in zip(target, source, strict=True):
            _take_state(*pair)
    elif isinstance(target, list):
        target[:] = source
    elif isinstance(target, dict):
        target.clear()
        target.update(source)
    elif target is not source and not trees.is_module(target):
        for name, value in (trees.attributes(source) or {}).items():
            object.__setattr__(target, name, value)


@dataclass
class _Run:
    """Holds what one run of the original has done so far."""

    waiting: dict[torch.nn.Module, deque[ModuleCall]]
    random: bytes  # the state of the generator, if nothing has been drawn since it was set
    handed: dict[str, Any] = field(default_factory=dict)
    counts: dict[Twin, int] = field(default_factory=lambda: defaultdict(int))


class Replay:
    """Judges one call of a port. `inner` has the calls whose results are taken as the port gave them."""

    def __init__(self, call: ModuleCall, inner: Sequence[ModuleCall], twins: Sequence[Twin]) -> None:
        self._call, self._inner, self._twins = call, inner, twins
        self._actual: dict[str, Any] = {}  # what the port has for each output of the formula
        self.unmade: list[str] = []  # the original's results that the port does not return
        self.reruns: dict[str, Rerun] = {}
        self.has_other_draws = False  # whether the original draws random numbers, and not those that the port drew

    def _label(self, twin: Twin) -> str:
        return twin.name.removeprefix(self._call.twin.name).lstrip(".") or "self"

    def _catch_up(self, reached: bytes, following: bytes) -> None:
        self.has_other_draws |= random_state() not in (self._run.random, reached)
        self._run.random = following
        _set_random_state(following)

    def _answer(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Stands for a module inside: notes what it is given, and does what the port's did."""
        run = self._run
        if not run.waiting[module]:
            return module._call_impl(*args, **kwargs)
        call = run.waiting[module].popleft()
        twin = call.twin
        run.counts[twin] += 1
        label = self._label(twin) + (f" (call {run.counts[twin]})" if run.counts[twin] > 1 else "")
        own, before, after = (
            _values(twin, each) for each in ((args, kwargs), call.before.arguments, call.after.arguments)
        )
        for name, value in _arrays(own).items():
            if trees.is_array(before.get(name)):
                require(before[name].shape == value.shape, f"{label} gets another shape of {name}")
        if _outline(own) == _outline(before):
            for name, value in _arrays(own).items():
                if not _is_untouched(value, before[name]):
                    self._hand(name + HANDED + label, value, before[name])
        else:
            self._run_again(call, label, (args, kwargs), own.keys() - before.keys())
        self._do_as(call, (args, kwargs), {name: each for name, each in own.items() if name in before}, before, after)
        return call.result

    def _hand(self, name: str, value: Any, actual: Any) -> None:
        self._run.handed[name] = value.clone() if trees.is_tensor(value) else value.copy()
        self._actual[name] = actual

    def _run_again(self, call: ModuleCall, label: str, arguments: Arguments, lacking: set[str]) -> None:
        """Judges an inner call as a whole on the original's arguments, as when only the original needs a mask."""
        self._catch_up(call.before.random, call.before.random)
        pairs = _paired(call.twin.original._call_impl(*arguments[0], **arguments[1]), call.result)
        self._catch_up(call.after.random, call.before.random)
        outputs = {f"{name} of {label}": pair for name, pair in pairs.items() if pair[1] is not None}
        for name, pair in outputs.items():
            self._hand(name, *pair)
        self.reruns[label] = Rerun(call, [*outputs], {name.partition(".")[0] for name in lacking})

    def _do_as(
        self, call: ModuleCall, arguments: Arguments, own: dict[str, Any], before: dict[str, Any], after: dict[str, Any]
    ) -> None:
        """Changes an inner call's arguments and its modules' state as the port's call did."""
        module = call.twin.original
        for name, value in _arrays(own).items():
            is_written = after.get(name, before[name]) is not before[name] and after[name].shape == value.shape
            if is_written and (call.changes is None or name in call.changes):
                value[...] = after[name]
        ported = _by_parameter(module, call.after.arguments)
        for name, value in _by_parameter(module, arguments).items():
            if any(after.get(key) is not before.get(key) for key in {*before, *after}) or not trees.is_record(value):
                _take_state(value, ported.get(name, value))
        for each, values in call.after.state.items():
            for name, value in values.items():
                each.put(name, value)
        self._catch_up(call.before.random, call.after.random)

    def _returned(self, result: Any) -> dict[str, Any]:
        pairs = _paired(result, self._call.result)
        self.unmade = [name for name, (_, ported) in pairs.items() if ported is None]
        self._actual |= {name: ported for name, (_, ported) in pairs.items()}
        return {name: own for name, (own, ported) in pairs.items() if ported is not None}

    def _changed(self, own: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
        """Gives the tensors that the original or the port has changed. One that the port lacks fails by its size."""
        outputs, returned = {}, [each for _, each in trees.leaves(self._call.result)]
        for name, value in own.items():
            if not trees.is_array(value):  # A number, such as the length of a cache, counts if the original sets it.
                if before.get(name, value) != value != after.get(name, value) and not isinstance(value, str):
                    outputs[name + CHANGED], self._actual[name + CHANGED] = value, after[name]
                continue
            is_kept = _is_untouched(value, before.get(name))
            # A port may work in place if it returns that tensor. Its caller fails if it needed the old values.
            is_kept_too = after.get(name) is before.get(name) or any(after.get(name) is each for each in returned)
            if not (is_kept and is_kept_too) and not _is_untouched(value, after.get(name)):
                outputs[name + CHANGED] = value
                self._actual[name + CHANGED] = after.get(name, torch.empty(0, dtype=value.dtype, device="cpu"))
        return outputs

    def _state(self, state: State) -> dict[str, Any]:
        return _plain({self._label(twin): values for twin, values in state.items()})

    def _formula(self, arguments: Arguments, before: dict[str, Any], state_before: dict[str, Any]) -> dict[str, Any]:
        call, twin = self._call, self._call.twin
        self._run = _Run(defaultdict(deque), call.before.random)
        for each in self._inner:
            self._run.waiting[each.twin.original].append(each)
        _set_random_state(call.before.random)
        result = twin.original(*arguments[0], **arguments[1])
        self._catch_up(call.after.random, call.after.random)
        call.changes = {name for name, each in before.items() if getattr(each, "_version", 0)}
        outputs = self._run.handed | self._returned(result)
        outputs |= self._changed(_values(twin, arguments), before, _values(twin, call.after.arguments))
        state = {
            each: {name: getattr(each.original, name, None) for name in values}
            for each, values in call.before.state.items()
        }
        return outputs | self._changed(self._state(state), state_before, self._state(call.after.state))

    def _prepared(self, stack: ExitStack) -> dict[str, Any]:
        """Sets the original up until the stack closes, and gives the formula's inputs by name."""
        call, answered = self._call, {each.twin for each in self._inner}
        inputs = _by_parameter(call.twin.original, call.before.arguments)
        inputs |= {f"{self._label(each.twin)}()": each.result for each in reversed(self._inner)}
        within = tuple(f"{each.name}." for each in answered)
        for twin in self._twins:
            values = twin.parameters() | call.before.state[twin]
            twin.lend(values, stack)
            if twin not in answered and not twin.name.startswith(within):
                inputs[self._label(twin)] = values
        for module in {each.original for each in answered}:
            stack.enter_context(intercepted(module, partial(self._answer, module)))
        return inputs

    def judged(self, verdicts: Verdicts, declared: Declared) -> Trial:
        call = self._call
        before, state_before = _values(call.twin, call.before.arguments), self._state(call.before.state)
        with ExitStack() as stack:
            inputs = self._prepared(stack)
            held = inputs, call.after.arguments, [(each.result, each.after.arguments) for each in self._inner]
            formula = invocation(lambda **_: self._formula(call.before.arguments, before, state_before), inputs, held)
            reference = verdicts.reference(formula, declared, runs_for_real=True)
        results = {name: self._actual.get(name) for name in reference.targets}
        return Trial(reference, results, verdicts.judge(results, reference, explain=False), lambda: before)
