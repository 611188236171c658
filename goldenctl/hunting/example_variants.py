"""Varies the examples of a golden."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from goldenctl.cases.generate.probe_placement import place_regime
from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import of_input
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.hunting.as_python import as_python
from goldenctl.hunting.example_sizes import Group, Sizes, groups_of
from goldenctl.hunting.example_values import resized_floats, resized_integers, stretched
from goldenctl.hunting.examples import Examples
from goldenctl.hunting.layouts import BROADCAST, repeated
from goldenctl.hunting.outcome import GIVEN
from goldenctl.hunting.variants import Cost, Variant
from goldenctl.inputs.poison import poison
from goldenctl.inputs.probes import Domain, Probed
from goldenctl.inputs.screening import Corners, screen, withdraw
from goldenctl.inputs.sources import ORDINARY
from goldenctl.inputs.streams import stream_key
from goldenctl.model.formula import Formula
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import InMemory


def _over(formula: Formula, inputs: Mapping[str, InMemory]) -> tuple[Formula, dict[str, Probed]]:
    """Gives the formula over views that can take probes. Those of arguments have their names, and come first."""
    leaves = [node for node in ancestors(formula.results.values()) if node.op == "input"]
    names = {leaf: formula.labels.get(leaf, leaf["name"]) for leaf in leaves}
    own = {names[leaf]: leaf for leaf in leaves}
    views = {name: Probed(view.reshaped(own[name].shape)) for name, view in inputs.items() if name in own}
    views |= {name: Probed(leaf["view"]) for name, leaf in own.items() if name not in views}

    def renamed(leaf: Node, _: object) -> Node:
        return of_input(names[leaf], views[names[leaf]])

    results = dict(zip(formula.results, remade([*formula.results.values()], renamed, only=names), strict=True))
    asked = frozenset(name for leaf, name in names.items() if leaf["name"] in formula.asked)
    return replace(formula, results=results, asked=asked, stages={}, forward={}, alternatives=()), views


@dataclass(frozen=True, kw_only=True)
class ExampleVariant(Variant):
    """Is one trial of a golden with examples."""

    examples: Examples
    own_sizes: Sizes
    groups: tuple[Group, ...] = ()
    may_alias: tuple[tuple[str, str], ...] = ()

    def with_groups(self) -> "ExampleVariant":
        """Gives the variant whose sizes can change."""

        def takes(sizes: Sizes) -> bool:
            return replace(self, regime=ORDINARY, own_sizes=sizes).cost().work < math.inf

        may_split = self.examples.are_shapes_bound  # A golden takes any shape for an argument that it ignores.
        return replace(self, groups=tuple(groups_of(self.own_sizes, takes, may_split)))

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(name, tuple(self.own_sizes[name, axis] for axis in range(len(view.shape))), view.dtype)
            for name, view in self.examples.views.items()
        }

    @property
    def written(self) -> frozenset[str]:
        return frozenset(self.examples.written)

    @property
    def may_decline(self) -> bool:
        """Says so too of sizes that only the golden has allowed, such as unequal ones where the examples are square."""
        expected = dict(self.examples.sizes)
        for group in (each for each in self.groups if not each.is_guess):
            expected |= group.at(group.size(self.own_sizes))
        return super().may_decline or expected != self.own_sizes

    def aliases(self) -> list[tuple[str, str]]:
        return list(self.may_alias)

    def random_inputs(self) -> list[str]:
        return list(self.examples.distributions)

    def sizes(self) -> dict[Group, int]:
        return {group: group.size(self.own_sizes) for group in self.groups}

    def with_size(self, slot: Group, size: int) -> "ExampleVariant":
        return replace(self, own_sizes={**self.own_sizes, **slot.at(size)})

    def _seed_of(self, name: str) -> int:
        return stream_key(self.seed, name) % 10**6

    def _ordinary_values(self, name: str, spec: TensorSpec) -> Array:
        examples = self.examples
        if name in self.ones or name in examples.dirty:
            return np.ones(spec.shape, np.int8)
        if distribution := examples.distributions.get(name):
            if self.regime == GIVEN:
                return stretched(examples.views[name].values(), spec.shape)
            return distribution.draw(self._seed_of(name), spec.shape)
        example = examples.views[name].values()
        if spec.dtype.is_float:
            return resized_floats(example, spec.shape)
        if spec.dtype.kind == "bool":
            return stretched(example, spec.shape)
        others = [place for place in examples.sizes if place[0] != name and place[1] is not None]
        axes = [(examples.sizes[place], self.own_sizes[place]) for place in others]
        rng = np.random.default_rng(self._seed_of(name))
        return resized_integers(example, spec.shape, axes, examples.indexed.get(name), rng)

    def _ordinary(self) -> dict[str, InMemory]:
        with np.errstate(all="ignore"):
            return {
                name: InMemory(np.array(encode(self._ordinary_values(name, spec), spec.dtype), order="C"), spec.dtype)
                for name, spec in self.inputs.items()
            }

    def _domain(self, name: str) -> Domain | None:
        distributions = self.examples.distributions
        is_first = name == next(iter(distributions), None)
        return distributions[name].domain(self.inputs[name].dtype, is_first) if name in distributions else None

    def _reveal(self, inputs: Mapping[str, InMemory]) -> bool:
        """Lays probes and poison over ordinary inputs, as for a case. Says whether any probe has passed screening."""
        crew = self.examples.crew
        formula, views = _over(self.examples.recorded(inputs, self.own_sizes), inputs)
        far_reaching = place_regime(self.regime, self.regime_input, self._domain, formula, views)
        if any(view.probes for view in views.values()):
            try:
                screen(cache(lambda: Corners(formula, has_own_dtypes=True)), views, far_reaching)
            except GoldenctlError:
                withdraw(views)
        has_probes = any(view.probes for view in views.values())
        for view in views.values():
            view.commit(crew)
        results, free = list(formula.results.values()), set(self.examples.distributions) - self.written
        # Other values may steer the golden to other elements, which must then not be poison.
        is_steered = any(views[name].dtype.is_float for name in formula.asked)
        for x in ancestors(results):
            if x.op == "input" and x["name"] in free and not is_steered:
                poison(results, x, views[x["name"]].base, crew)
        return has_probes

    def draw(self) -> tuple[dict[str, InMemory], bool]:
        """Draws the inputs, and says whether they have probes."""
        inputs = self._ordinary()
        has_probes = self.regime not in (ORDINARY, GIVEN) and self._reveal(inputs)
        for (name, place), value in self.chosen.items():
            inputs[name].codes.flat[place] = encode(np.array([value]), inputs[name].dtype)[0]
        inputs |= {name: repeated(inputs[name]) for name, layout in self.placement.items() if layout == BROADCAST}
        return inputs, has_probes

    def drawn(self) -> dict[str, InMemory]:
        return self.draw()[0]

    def cost(self) -> Cost:
        with suppress(GoldenctlError):
            return Cost.of(self.examples.recorded(self._ordinary(), self.own_sizes))
        return Cost(math.inf, math.inf, 0)

    def changes(self, original: "ExampleVariant") -> dict[str, object]:
        before = original.inputs
        return {f"{name}.shape": list(spec.shape) for name, spec in self.inputs.items() if spec != before[name]}

    def reproduction(self, is_plain: bool) -> dict[str, str]:
        options = {} if is_plain and not (self.placement or self.written) else {"trials": 1, "seed": self.seed}
        placement = {"placement": dict(self.placement)} if self.placement else {}
        seeds = {name: self._seed_of(name) for name in self.examples.distributions}
        return {"code": as_python(self.examples, self.drawn(), self.own_sizes, seeds, {**options, **placement})}
