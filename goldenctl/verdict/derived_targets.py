"""Targets that are derived from a formula: a case's outputs, its stages, and the hypotheses of findings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from goldenctl.engine.storage import scratch
from goldenctl.model.declared import OTHER_ROUTE
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.spec import TensorSpec
from goldenctl.verdict.allowances.derive import Create, Derived, derive, outputs_with_other_route
from goldenctl.verdict.target import Target


class Targets:
    """The outputs of one derivation. Their other route is derived for all at once, when a dump first needs it.

    `is_intact` says whether the formula's inputs are still what they were.
    """

    def __init__(
        self,
        formula: Formula,
        found: Mapping[str, Derived],
        create: Create,
        is_intact: Callable[[], bool] = lambda: True,
    ) -> None:
        self._formula, self._found, self._create, self._is_intact = formula, found, create, is_intact
        self._others: dict[str, Target] | None = {} if formula.route == OTHER_ROUTE else None

    def by_name(self) -> dict[str, Target]:
        return {
            name: Target(x.spec, x.golden, x.verdict, x.table, formula=self._intact, other=partial(self._other, name))
            for name, x in self._found.items()
        }

    def _intact(self) -> Formula | None:
        return self._formula if self._is_intact() else None

    def _other(self, name: str, crew: Crew) -> Target | None:
        if self._others is None:
            formula, found = replace(self._formula, route=OTHER_ROUTE), self._found
            names = outputs_with_other_route(formula, {each: found[each].spec.dtype for each in found})
            if not (names and self._is_intact()):
                self._others = {}
                return None
            specs, goldens = {each: found[each].spec for each in names}, {each: found[each].golden for each in names}
            others, _ = derive(formula, specs, self._create, crew, goldens=goldens)
            self._others = Targets(formula, others, self._create, self._is_intact).by_name()
        return self._others.get(name)


def in_scratch(stack: ExitStack) -> Create:
    return lambda spec: scratch(spec.shape, spec.dtype, stack)


@contextmanager
def rederived(formula: Formula, spec: TensorSpec, crew: Crew) -> Iterator[Target]:
    with ExitStack() as stack:
        outputs, _ = derive(formula, {spec.name: spec}, in_scratch(stack), crew)
        yield Targets(formula, outputs, in_scratch(stack)).by_name()[spec.name]
