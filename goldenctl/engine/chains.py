"""Neighbouring element-wise steps of one shape become one step, whose rules then run as one loop."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from goldenctl.graph.node import Node, ancestors, new_node
from goldenctl.graph.source_locations import Place
from goldenctl.model.rules.estimate import Estimate, Machine, Reports
from goldenctl.model.rules.primitive import Task, elementwise, evaluate, is_elementwise, register
from goldenctl.tensors.dtypes import Array, DType
from goldenctl.tensors.fusing import Fused, fused

_LONGEST = 24  # A loop works out again what an earlier one did not keep, so a chain should be short.


class _Operand(NamedTuple):
    """All that an element-wise rule may know of an operand, apart from its values."""

    dtype: DType
    is_constant: bool


class _Step(NamedTuple):
    """One step of a chain. `args` are places among the chain's operands and, after those, its steps."""

    op: str
    args: tuple[int, ...]
    dtype: DType
    params: tuple[tuple[str, Any], ...]
    place: Place | None  # only for integers, whose rules name it in warnings


class _Loop:
    """The rules of some steps, as one function of arrays. It holds no graph, so chains of one form can share it."""

    def __init__(self, operands: tuple[_Operand, ...], steps: tuple[_Step, ...], machine: Machine) -> None:
        self._machine, self.evaluate = machine, Fused(self._evaluate)
        nodes = [new_node("constant" if x.is_constant else "input", (), (), x.dtype, {}, None) for x in operands]
        for op, args, dtype, params, place in steps:
            nodes.append(new_node(op, tuple(nodes[arg] for arg in args), (), dtype, dict(params), place))
        self._operands, self._steps = nodes[: len(operands)], nodes[len(operands) :]
        self._last_readers = {arg: node for node in self._steps for arg in node.args}

    def _evaluate(self, *arrays: Any) -> tuple[Array, Array | None, Reports]:
        """Runs the steps' rules. The arrays are each operand's value and then its variance.

        A compiled loop runs no rule, so what they report is a part of the result.
        """
        made = dict(zip(self._operands, map(Estimate, arrays[::2], arrays[1::2]), strict=True))
        machine = self._machine.without_reports()
        for node in self._steps:
            operands = [made[arg] for arg in node.args]
            made[node] = evaluate(Task(node, (), [()] * len(operands), lambda place, _: operands[place], machine))  # noqa: B023
            for arg in node.args:
                if self._last_readers[arg] is node:
                    made.pop(arg, None)
        result = made[self._steps[-1]]
        return result.value, result.variance, machine.reports


_loop_for = lru_cache(512)(_Loop)


class Chain:
    """Element-wise steps that run as one loop. The last of `steps` is the result, and `operands` come from outside."""

    def __init__(self, steps: list[Node], machine: Machine) -> None:
        self.steps = steps
        self.operands = list(dict.fromkeys([arg for step in steps for arg in step.args if arg not in steps]))
        place_of = {node: place for place, node in enumerate(self.operands + steps)}.__getitem__
        of_operands = [_Operand(x.dtype, x.is_constant) for x in self.operands]
        of_steps = [
            _Step(x.op, (*map(place_of, x.args),), x.dtype, (*x.params.items(),), None if x.dtype.is_float else x.place)
            for x in steps
        ]
        self.loop = _loop_for(tuple(of_operands), tuple(of_steps), machine)


def _evaluate(task: Task) -> Estimate:
    chain, arrays = task.node["chain"], list[Array | None]()
    for x in task.operands():
        arrays += x.value, x.variance
    value, variance, reports = chain.loop.evaluate.expecting(task.node.size, arrays)
    task.machine.reports.add(reports)
    return Estimate(value, variance)


register("chain", elementwise(_evaluate))


def _may_join(node: Node) -> bool:
    """Says whether a step can be in a chain. An index check needs its extremes as numbers, which no loop gives."""
    return (is_elementwise(node) or node.op == "retype") and node.op != "index" and node.size >= fused.SMALLEST


def with_chains(roots: Sequence[Node], machine: Machine) -> dict[Node, Node]:
    """Maps each root to its form with chains. A step joins a chain if nothing outside that chain reads it."""
    nodes, members, machine = ancestors(roots), dict[Node, list[Node]](), machine.without_reports()
    if not any(map(_may_join, nodes)):
        return {root: root for root in roots}
    read_by: dict[Node, set[Node | None]] = {root: {None} for root in roots}  # the last steps of the readers' chains
    for node in reversed(nodes):
        last, *others = read_by[node]
        if not _may_join(node):
            last = None
        elif others or last is None or last.shape != node.shape or len(members[last]) >= _LONGEST:
            last, members[node] = node, [node]
        else:
            members[last].insert(0, node)
        for arg in node.args:
            read_by.setdefault(arg, set()).add(last)
    new: dict[Node, Node] = {}
    for node in nodes:
        if steps := members.get(node):
            chain = Chain(steps, machine)
            args = tuple([new[arg] for arg in chain.operands])
            new[node] = new_node("chain", args, node.shape, node.dtype, {"chain": chain}, node.place)
        elif not _may_join(node):
            new[node] = node.rebuilt(new[arg] for arg in node.args)
    return {root: new[root] for root in roots}
