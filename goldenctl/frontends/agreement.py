"""Checks a recording against what the function really computed.

A recording imitates tensors, and there are many ways around an imitation. So the real results must pass the verdict.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.frontends.functions import CHANGED
from goldenctl.frontends.real_run import RealResults, digest
from goldenctl.graph.node import ancestors
from goldenctl.model.arithmetic import coarsest, half_floats
from goldenctl.model.declared import OTHER_ROUTE, Declared
from goldenctl.model.formula import Formula
from goldenctl.model.rewrites.real_casts import with_overflows
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import format_shape
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.views import InMemory
from goldenctl.verdict.derived_targets import rederived
from goldenctl.verdict.judge import judge_against
from goldenctl.verdict.results import OutputResult
from goldenctl.verdict.routes import judge_output
from goldenctl.verdict.standards.selection import Choice
from goldenctl.verdict.target import Target

_NEAR = 3  # allowances as written. A library that does its inner steps in 16 bits errs about that much.


def _disagreement(difference: str) -> GoldenctlError:
    return GoldenctlError(
        f"the function cannot be recorded, since its recording and its real run part: {difference}. "
        "It may reach a tensor's memory directly, pass a computed value through plain Python, "
        "or give other results each time that it is called"
    )


def _real_results(formula: Formula, real: RealResults) -> dict[str, InMemory]:
    """Gives the real value of each of the formula's results."""
    found = {}
    for name, node in formula.results.items():
        value = real.returned.get(name) or real.arguments.get(name.removesuffix(CHANGED))
        if value is None:
            raise _disagreement(f"only the recording has the output {name}")
        if (value.shape, value.dtype.is_float) != (node.shape, node.dtype.is_float):
            own, recorded = (f"{each.dtype}[{format_shape(each.shape)}]" for each in (value, node))
            raise _disagreement(f"{name} is really {own}, and {recorded} in the recording")
        found[name] = value
    if missing := [name for name in real.returned if name not in found]:
        raise _disagreement(f"only the real run has the output {missing[0]}")
    recorded_values = set(map(digest, found.values())) if real.changed else set()
    for name in real.changed:
        if digest(real.arguments[name]) not in recorded_values:
            raise _disagreement(f"only the real run changes {name}")
    return found


def _failure(dump: Contents, target: Target, crew: Crew) -> OutputResult | None:
    if target.spec.size == target.verdict.ignored:
        return None
    with ExitStack() as stack:
        result = judge_output(dump, replace(target, is_judgeable=True), None, crew, stack).result
    return result if result.status == "fail" else None


def _is_near(dump: Contents, target: Target, crew: Crew) -> bool:
    """Says whether a 16-bit result is so near its golden that the two agree, with no need for the other route."""
    if not (target.table and half_floats([dump.dtype])) or target.spec.size == target.verdict.ignored:
        return False
    with np.errstate(all="ignore"):
        used = judge_against(dump, replace(target, is_judgeable=True), Choice(), crew).result.allowance_used
    return used is not None and used <= _NEAR


def _as_the_library_runs_it(formula: Formula) -> Formula:
    """Gives the formula with its own dtypes, with sums in 16 bits, and with the range of each dtype."""
    narrow = half_floats(node.dtype for node in ancestors(formula.results.values()))
    return replace(
        formula,
        results=dict(zip(formula.results, with_overflows([*formula.results.values()]), strict=True)),
        declared=Declared(accumulate=coarsest(narrow) if narrow else None),
        dtypes={name: node.dtype for name, node in formula.results.items()},
        route=OTHER_ROUTE,
    )


def hold_to_real_run(formula: Formula, targets: Mapping[str, Target], real: RealResults, crew: Crew) -> list[str]:
    """Raises an error if the real run disagrees with the recording. Warns if the function is itself no right kernel."""
    warnings = []
    for name, value in _real_results(formula, real).items():
        target, dump = targets[name], Contents(value.dense().buffer, value.dtype, value.shape)
        if _is_near(dump, target, crew) or not _failure(dump, target, crew):
            continue
        lenient = _as_the_library_runs_it(formula)
        with rederived(lenient, replace(target.spec, dtype=lenient.dtypes[name]), crew) as derived:
            failure = _failure(dump, derived, crew)
        if failure and (worst := failure.worst):
            place = f"{name}{list(worst.index)}" if worst.index else name
            raise _disagreement(f"{place} is really {worst.actual:.7g}, and {worst.expected:.7g} in the recording")
        if failure:
            raise _disagreement(f"in {name}, {failure.message}")
        if formula.declared == Declared() and value.dtype is target.spec.dtype:
            warnings.append(
                f"the function's own {name} fails this verdict, since its 16-bit steps or sums err more, or it overflows"
            )
    return warnings
