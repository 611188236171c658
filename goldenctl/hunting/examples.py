"""Learns from a golden and its examples what each argument is for, and makes calls with other arguments."""

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from goldenctl.cases.generate.probe_placement import is_index, reached_by
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.functions import CHANGED, record_function
from goldenctl.frontends.real_run import Invocation, RealResults, digest, run_for_real
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.hunting.buffers import Form, poison_of
from goldenctl.hunting.example_sizes import Place, Sizes
from goldenctl.hunting.example_values import Distribution, distribution_of
from goldenctl.model.declared import Declared
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors import trees
from goldenctl.tensors.interop import from_array
from goldenctl.tensors.views import InMemory

_OUTPUT_NAME = re.compile(r"(out|output|dst|result)(\b|_|\d)|.*_out$")
_SCRATCH_NAME = re.compile(r"workspace|scratch")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def _with_numbers(tree: Any, numbers: Mapping[Any, int], path: trees.Path = ()) -> Any:
    """Replaces the integers at some paths through plain tuples, lists and dicts."""
    if not any(each[: len(path)] == path for each in numbers):
        return tree
    if isinstance(tree, dict):
        return {key: _with_numbers(each, numbers, (*path, key)) for key, each in tree.items()}
    if isinstance(tree, tuple | list) and not hasattr(tree, "_fields"):
        return type(tree)([_with_numbers(each, numbers, (*path, key)) for key, each in enumerate(tree)])
    return numbers.get(path, tree)


def _digests(real: RealResults, but: str) -> list[object]:
    changed = [real.arguments[name] for name in real.changed if name != but]
    return [digest(view) for view in (*real.returned.values(), *changed)]


class Examples:
    """Holds a golden's arguments. An array that is passed twice has only its first name."""

    def __init__(self, given: Invocation, options: Mapping[str, Any], crew: Crew) -> None:
        self.given, self.options, self.crew = given, options, crew
        self.views: dict[str, InMemory] = {}
        self._names: dict[int, str] = {}
        for name, x in given.initial.items():
            if trees.is_array(x) and id(x) not in self._names:
                with suppress(GoldenctlError):  # One that we cannot read, such as a complex one, is passed as it is.
                    self.views[name], self._names[id(x)] = from_array(x), name
        require(self.views, "hunt needs the golden's arguments as examples, and at least one must be a tensor")
        self.forms = {name: Form.of(given.initial[name]) for name in self.views}
        self.sizes: dict[Place, int] = {
            (name, axis): size for name, view in self.views.items() for axis, size in enumerate(view.shape)
        }
        leaves = trees.leaves((given.args, given.kwargs))
        self.sizes |= {(path, None): each for path, each in leaves if type(each) is int}
        self._real = run_for_real(given)
        self.returned = list(self._real.returned)
        results = (*self._real.returned.values(), *(self._real.arguments[name] for name in self._real.changed))
        self.gives_nan = any(view.dtype.is_float and np.isnan(view.values()).any() for view in results)
        self._filled: dict[str, str] = {}  # by result: the output argument that has its shape
        formula = self.recorded(self.views, self.sizes)
        self._find_outputs(formula)
        for result, name in (self.optional_holders | self.holders).items():
            if name in self.dirty and formula.results[result].shape == self.views[name].shape:
                self._filled[result] = name
        self._find_meanings(formula)

    def first_name(self, name: str) -> str:
        return self._names.get(id(self.given.initial.get(name)), name)

    def call(self, tensors: Mapping[str, Any], sizes: Sizes) -> Invocation:
        """Gives the golden's call with other tensors, in copies of the containers that hold them."""
        arguments = (self.given.args, dict(self.given.kwargs))
        made = {id(each): each for _, each in trees.leaves(arguments)}
        made |= {key: tensors[name] for key, name in self._names.items()}
        numbers = {place[0]: size for place, size in sizes.items() if place[1] is None and size != self.sizes[place]}
        return Invocation(self.given.function, *_with_numbers(copy.deepcopy(arguments, made), numbers))

    def dense_call(self, views: Mapping[str, InMemory], sizes: Sizes) -> Invocation:
        return self.call({name: self.forms[name].dense(view) for name, view in views.items()}, sizes)

    def recorded(self, views: Mapping[str, InMemory], sizes: Sizes) -> Formula:
        """Records the golden. The labels of its inputs are then the names that the arguments have here."""
        declared = Declared.parse(self.options.get("compute"), self.options.get("accumulate"))
        formula = record_function(self.dense_call(views, sizes), self._real.uses_pytorch, declared, self.crew)
        for result, name in self._filled.items():  # PyTorch would resize an `out`, and a golden may ignore it.
            require(formula.results[result].shape == views[name].shape, f"{name} has not the shape of its result")
        names = {leaf: self.first_name(re.sub(r"\[(\d+)\]", r".\1", label)) for leaf, label in formula.labels.items()}
        return replace(formula, labels={leaf: name for leaf, name in names.items() if name in views})

    def _on_poison(self, name: str, turn: int) -> RealResults:
        own = self.views[name]
        filled = InMemory(np.full(own.shape, poison_of(own.dtype, turn).codes[0]), own.dtype)
        return run_for_real(self.dense_call(self.views | {name: filled}, self.sizes))

    def _find_outputs(self, formula: Formula) -> None:
        """Finds the arguments that a kernel may write, those of them that start dirty, and the result that each holds."""
        real = self._real
        self.holders = {name: name.removesuffix(CHANGED) for name in formula.results if name not in real.returned}
        self.optional_holders: dict[str, str] = {}  # arguments that the golden ignores, but the kernel may fill
        self.written = {self.first_name(name) for name in (*self.holders.values(), *real.changed)} & set(self.views)
        self.dirty: set[str] = set()
        for name, view in self.views.items():
            if _SCRATCH_NAME.match(name) and name not in self._read(formula):
                self.written.add(name)
            elif name in self.written or _OUTPUT_NAME.match(name):
                with suppress(GoldenctlError):  # A golden that refuses poison reads it.
                    one, other = self._on_poison(name, 1), self._on_poison(name, 2)
                    is_changed = name in (*one.changed, *other.changed)
                    is_whole = digest(one.arguments[name]) == digest(other.arguments[name])
                    if _digests(one, name) == _digests(other, name) and is_whole == is_changed:
                        self.dirty.add(name)
                        self.written.add(name)
            is_free = [each for each in real.returned if each not in (*self.holders, *self.optional_holders)]
            if name in self.written and name not in self.holders.values():
                after = digest(real.arguments[name])
                same = [each for each in is_free if name in real.changed and digest(real.returned[each]) == after]
                alike = [each for each in is_free if name in self.dirty and real.returned[each].shape == view.shape]
                holders = self.holders if same else self.optional_holders
                holders.update(dict.fromkeys((same or alike)[:1], name))

    @staticmethod
    def _read(formula: Formula) -> dict[str, Node]:
        """Gives the arguments that reach a result, or steer the golden."""
        nodes = set(ancestors(formula.results.values()))
        return {name: x for x, name in formula.labels.items() if x in nodes or x["name"] in formula.asked}

    def _find_meanings(self, formula: Formula) -> None:
        """Fits a distribution to each argument that is plain data, and finds the size that each index runs over."""
        nodes, read = ancestors(formula.results.values()), self._read(formula)
        self.are_shapes_bound = all(name in read or name in self._filled.values() for name in self.views)
        self.distributions: dict[str, Distribution] = {}
        self.indexed: dict[str, int] = {}
        has_floats = any(view.dtype.is_float for name, view in self.views.items() if name not in self.dirty)
        for name, view in self.views.items():
            if name in self.dirty or not (x := read.get(name)):
                continue
            is_first = not self.distributions
            if not view.dtype.is_float:
                steps = reached_by(nodes, x)
                direct = set(ancestors([x])) | {node for node in steps if node.op in (*MOVES, "cast")}
                bounds = [node["size"] for node in steps if node.op == "index" and node.args[0] in direct]
                self.indexed.update({name: min(bounds)} if bounds else {})
                is_compared = any(node.op in _COMPARISONS and node.args[0].dtype.kind == "int" for node in steps)
                is_data = view.dtype.bits <= 8 or not has_floats or (is_first and not is_compared)
                if not is_data or is_index(nodes, x) or x["name"] in formula.asked or (is_compared and not is_first):
                    continue
            is_repeated = any(
                size > 1 and not step for size, step in zip(view.shape, self.forms[name].strides, strict=True)
            )
            if not is_repeated and (found := distribution_of(view.values(), view.dtype, is_first)):
                self.distributions[name] = found
