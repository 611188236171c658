"""Judges each ATen call, forward or backward, against its own formula."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from goldenctl.auditing import formulas
from goldenctl.auditing.auditor import DRAWS, Auditor, Trial, Verdicts, invocation
from goldenctl.auditing.copies import are_identical, host_copy
from goldenctl.auditing.exact import is_exact
from goldenctl.auditing.libraries import TRANSPOSED, as_pytorch_does
from goldenctl.auditing.results import LEFT_OUT
from goldenctl.auditing.sites import Sites
from goldenctl.frontends.functions import CHANGED
from goldenctl.frontends.registries import SUPPLIED
from goldenctl.frontends.snapshots import memory_of
from goldenctl.frontends.torch.eager import DispatchMode
from goldenctl.frontends.torch.schemas import schema_of
from goldenctl.model.declared import Declared
from goldenctl.tensors import trees
from goldenctl.verdict.results import CaseResult, OutputResult

_NO_FORMULA = "it has no formula; give it one with goldenctl.formula_for"
_BY_OTHERS = torch._C.DispatchKey.CompositeImplicitAutograd


def _named(func: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Names all the arguments of a call, including those that have their default values."""
    arguments = func._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | dict(kwargs)
    defaults = {each.name: each.default_value for each in arguments if not each.kwarg_only or each.has_default_value()}
    return {each.name: given.get(each.name, defaults.get(each.name)) for each in arguments}


def _tensors(named: Any) -> dict[str, torch.Tensor]:
    return {name: each for name, each in trees.named_results(named).items() if trees.is_tensor(each)}


def _is_made_of_others(func: Any, args: Any) -> bool:
    """Says whether PyTorch would only call other operators. Outside inference mode it has done so already."""
    if not schema_of(func).is_composite or schema_of(func).name in SUPPLIED:
        return False
    devices = {each.device.type for each in trees.instances(torch.Tensor, args)}
    keys = map(torch._C._dispatch_key_for_device, devices)
    return not any(torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key) for key in keys)


class _Call:
    """Holds one call of an operator, with copies of its arguments from before it ran."""

    def __init__(self, func: Any, named: dict[str, Any]) -> None:
        self._func, self._named = func, named
        copies = {id(each): each for each in trees.instances(torch.Tensor, *named.values())}
        copies = {key: host_copy(each) for key, each in copies.items()}
        _, self._before = trees.mapped_call((), named, torch.Tensor, lambda each: copies[id(each)])
        if self._before.get("device") is not None:
            self._before["device"] = torch.device("cpu")
        if self._before.get("pin_memory"):
            self._before["pin_memory"] = False

    def _changed(self, after: Mapping[str, torch.Tensor]) -> list[str]:
        """Names the arguments that the call has changed without saying so in its schema."""
        written = [self._named[name] for name in schema_of(self._func).written]
        memories, before = set(map(memory_of, trees.instances(torch.Tensor, written))), _tensors(self._before)
        others = [
            name for name, each in after.items() if memory_of(each) not in memories and name not in formulas.SCRATCH
        ]
        return [name for name in others if not are_identical(before[name], after[name])]

    def judged(self, result: Any, verdicts: Verdicts, declared: Declared) -> Trial | None:
        """Judges the results and the changed arguments. Gives None if they have no elements."""
        func, schema, after = self._func, schema_of(self._func), _tensors(self._named)
        is_supplied, changed = schema.name in SUPPLIED, self._changed(after)
        returned = trees.named_results(result)
        # A later result that is empty on either side is a placeholder, such as a statistic in evaluation mode.
        first = next(iter(returned), None)
        made = {name: each for name, each in returned.items() if name == first or _has_values(each)}
        written = _tensors({name: self._named[name] for name in schema.written})
        if not (made or written) or not any(map(_has_values, [*made.values(), *after.values()])):
            return None
        if not (changed or is_supplied) and is_exact(schema.name.removesuffix("_"), self._before, result):
            return Trial(None, made, CaseResult("", [OutputResult("out", "pass", bitwise_match=True)]), self._arguments)
        # What it writes to is judged even if its formula forgets to.
        judged_too = [*changed, *(name for name, x in written.items() if not any(x is each for each in made.values()))]

        def formula(**given: Any) -> dict[str, Any]:
            results, now = trees.named_results(formulas.run(func, given)), _tensors(given)
            if is_supplied and len(results) == 1:  # It may give a tuple's first result alone.
                results = dict(zip(returned, results.values(), strict=False))
            results = {name: x for name, x in results.items() if name in made and (name == first or _has_values(x))}
            return results | {name + CHANGED * (name in returned): now[name] for name in judged_too}

        drawn = {"drawn": host_copy(result[1])} if schema.name == "native_dropout" else {}
        call = invocation(formula, self._before | drawn)

        def tried(declared: Declared) -> Trial:
            reference = verdicts.reference(call, declared, runs_for_real=is_supplied)
            results = {name: made.get(name, after.get(name.removesuffix(CHANGED))) for name in reference.targets}
            case = verdicts.judge(results, reference, explain=False)
            return Trial(reference, results, case, self._arguments, {"operator": str(func), **declared.as_keys()})

        trial = tried(declared)
        name = TRANSPOSED if schema.name == "convolution" and self._named["transposed"] else schema.name
        return as_pytorch_does(trial, tried, name, [*after.values()], declared) if trial.has_failed else trial

    def _arguments(self) -> dict[str, Any]:
        """Gives the arguments as they were, with their own strides, since a kernel may fail only for those."""
        originals = iter(trees.instances(torch.Tensor, *self._named.values()))
        _, strided = trees.mapped_call((), self._before, torch.Tensor, lambda each: _strided(each, next(originals)))
        return strided


def _has_values(result: Any) -> bool:
    return not trees.is_tensor(result) or result.numel() > 0


def _strided(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if values.shape != like.shape:
        return values
    result = torch.empty_strided(like.shape, like.stride(), dtype=values.dtype, device="cpu")
    result.untyped_storage().fill_(0)
    once = tuple(slice(None) if stride else slice(1) for stride in like.stride())  # An expanded axis is written once.
    result[once] = values[once]
    return result


class _Operators(DispatchMode):
    """Sees each ATen call. Autograd hands this mode on to the threads of a device's backward pass."""

    def __init__(self, auditor: Auditor, sites: Sites) -> None:
        super().__init__()
        self._auditor, self._sites = auditor, sites

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        auditor, kwargs = self._auditor, kwargs or {}
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # The tensor's class turns it into plain calls, which come here.
        self._sites.note_step()
        if formulas.computes_nothing(func):
            return func(*args, **kwargs)
        if _is_made_of_others(func, args):
            with self:
                return func._op_dk(_BY_OTHERS, *args, **kwargs)
        site, names = self._sites.of(str(func.overloadpacket))
        declared, named, call = auditor.selection.declared([*names, str(func)]), _named(func, args, kwargs), None
        if declared is None:
            auditor.skip(site, LEFT_OUT)
        elif formulas.draws(func, named):
            auditor.skip(site, DRAWS)
        elif not formulas.has_formula(func):
            auditor.skip(site, _NO_FORMULA)
        else:
            with auditor.aside(site):
                call = _Call(func, named)
        result = func(*args, **kwargs)
        if call and declared:
            with auditor.aside(site, is_needed=schema_of(func).name in SUPPLIED):
                if named.get("non_blocking") and torch.accelerator.is_available():
                    torch.accelerator.synchronize()
                if trial := call.judged(result, auditor.verdicts, declared):
                    auditor.enter(site, trial)
        return result


@contextmanager
def auditing_operators(auditor: Auditor, model: torch.nn.Module | None) -> Iterator[None]:
    sites = Sites(model)
    with sites.following(), _Operators(auditor, sites):
        yield
