"""Prepares one trial of a Python kernel: its inputs, its reference, and the way to call and to judge it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from goldenctl.api.arrays import Reference, reference
from goldenctl.api.borrowed import Borrowed
from goldenctl.api.judging import judge
from goldenctl.cases.generate.case_tensors import Drawn, make
from goldenctl.cases.generate.goldens import evaluate
from goldenctl.hunting.buffers import Form
from goldenctl.hunting.case_variants import CaseVariant
from goldenctl.hunting.example_variants import ExampleVariant
from goldenctl.hunting.examples import Examples
from goldenctl.hunting.function import Prepared
from goldenctl.hunting.layouts import BROADCAST, repeated
from goldenctl.hunting.outcome import GIVEN, why_skipped
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_array, to_numpy
from goldenctl.verdict.allowances.derive import in_memory
from goldenctl.verdict.results import CaseResult
from goldenctl.verdict.vacuous import why_unjudgeable

_MEANT_TO_GIVE_NAN = (GIVEN, "nans", "nonfinite")


def _judged(results: Any, expected: Reference, explain: bool) -> CaseResult | None:
    (checked,) = judge(results, expected, explain=explain).cases
    is_vacuous = not all(target.is_judgeable for target in expected.targets.values())
    if checked.status == "error" and is_vacuous and all(each.status != "fail" for each in checked.outputs):
        return None
    return checked


def of_case(kernel: Callable[..., Any], variant: CaseVariant) -> Prepared | str:
    case, crew = variant.case, variant.crew
    if broadcast := [name for name, layout in variant.placement.items() if layout == BROADCAST]:
        drawn = Drawn({name: repeated(x) if name in broadcast else x for name, x in variant.drawn().items()})
        made = evaluate(case, drawn.inputs, in_memory, crew)
    else:
        drawn, made = make(case, in_memory, crew)
    if reason := why_skipped(case.regime, drawn.has_probes, made.unjudgeable):
        return reason
    arrays = {name: to_numpy(view) for name, view in drawn.inputs.items()}
    targets = {name: replace(target, parameters=case.parameters) for name, target in made.targets.items()}
    expected = Reference(case.name, targets, [], Borrowed(()), made.formula)
    return Prepared(
        {name: from_array(x) for name, x in arrays.items()},
        {name: Form.of(x) for name, x in arrays.items()},
        lambda tensors: kernel(**tensors),
        lambda results, explain: _judged(results, expected, explain),
    )


def _readings(examples: Examples, returned: Any, held: Mapping[str, Any]) -> list[Any]:
    """Gives the results to judge. One that is both returned and left in an argument must be right in both places."""
    if not held:
        return [returned]
    named = trees.named_results(returned, keeps_none=True) if returned is not None and examples.returned else {}
    if len(named) == len(examples.returned) and set(named) != set(examples.returned):
        named = dict(zip(examples.returned, named.values(), strict=True))
    required = {name: held[name] for name in examples.holders}
    is_same = all(named.get(name, each) is each for name, each in required.items())
    return [{**held, **named}] + ([] if is_same else [{**held, **named, **required}])


def _has_new_nan(variant: ExampleVariant, expected: Reference) -> bool:
    """Says whether drawn values have left the golden's domain, where no kernel need agree with it."""
    if variant.regime in _MEANT_TO_GIVE_NAN or variant.chosen or variant.examples.gives_nan:
        return False
    return any(np.isnan(each.golden.values()).any() for each in expected.targets.values() if each.spec.dtype.is_float)


def of_examples(kernel: Callable[..., Any], variant: ExampleVariant) -> Prepared | str:
    examples = variant.examples
    inputs, has_probes = variant.draw()
    if reason := why_skipped(variant.regime, has_probes, ()):
        return reason
    given = examples.dense_call(inputs, variant.own_sizes)
    expected = reference(given.function, *given.args, **given.kwargs, **examples.options)
    if _has_new_nan(variant, expected):
        return "the golden gives NaN"
    if unjudgeable := [name for name, target in expected.targets.items() if why_unjudgeable(target)]:
        return next((each for each in expected.warnings if each.startswith(unjudgeable[0])), unjudgeable[0])

    def call(tensors: Mapping[str, Any]) -> list[Any]:
        own = examples.call(tensors, variant.own_sizes)
        returned = kernel(*own.args, **own.kwargs)
        after, holders = own.named(), examples.optional_holders | examples.holders
        return _readings(examples, returned, {name: after.get(argument) for name, argument in holders.items()})

    def judge_all(readings: list[Any], explain: bool) -> CaseResult | None:
        checked = None
        for results in readings:
            if not (checked := _judged(results, expected, explain)) or not checked.passed:
                break
        return checked

    return Prepared(inputs, examples.forms, call, judge_all, examples.dirty)
