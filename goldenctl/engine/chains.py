"""Neighbouring element-wise steps of one shape become one step, whose rules then run as one loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldenctl.graph.node import Node, ancestors, new_node
from goldenctl.model.rules.estimate import Estimate, Machine
from goldenctl.model.rules.primitive import Task, elementwise, evaluate, is_elementwise, register
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.fusing import Fused, fused

_LONGEST = 24  # A loop works out again what an earlier one did not keep, so a chain should be short.


@dataclass(eq=False)
class Chain:
    """Element-wise steps that run as one loop. The last of `steps` is the result, and `operands` come from outside."""

    steps: list[Node]
    operands: list[Node]
    machine: Machine

    def __post_init__(self) -> None:
        self.evaluate = Fused(self._evaluate, self.steps[-1].size)

    def _evaluate(self, *arrays: Array | None) -> tuple[Array, Array | None]:
        """Runs the steps' rules. The arrays are each operand's value and then its variance."""
        pairs = zip(self.operands, arrays[::2], arrays[1::2], strict=True)
        made = {node: Estimate(value, variance) for node, value, variance in pairs if value is not None}
        last_readers = {arg: node for node in self.steps for arg in node.args}
        for node in self.steps:
            operands = [made[arg] for arg in node.args]
            task = Task(node, (), [()] * len(operands), lambda place, _: operands[place], self.machine)  # noqa: B023
            made[node] = evaluate(task)
            for arg in {arg for arg in node.args if last_readers[arg] is node}:
                del made[arg]
        return made[self.steps[-1]].value, made[self.steps[-1]].variance


def _evaluate(task: Task) -> Estimate:
    arrays = [array for x in task.operands() for array in (x.value, x.variance)]
    return Estimate(*task.node["chain"].evaluate(*arrays))


register("chain", elementwise(_evaluate))


def _may_join(node: Node) -> bool:
    """Says whether a step can be in a chain. An index check needs its extremes as numbers, which no loop gives."""
    return (is_elementwise(node) or node.op == "retype") and node.op != "index" and node.size >= fused.SMALLEST


def with_chains(roots: Sequence[Node], machine: Machine) -> dict[Node, Node]:
    """Maps each root to its form with chains. A step joins a chain if nothing outside that chain reads it."""
    nodes, members = ancestors(roots), dict[Node, list[Node]]()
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
            operands = list(dict.fromkeys(arg for step in steps for arg in step.args if arg not in steps))
            args, params = tuple(new[arg] for arg in operands), {"chain": Chain(steps, operands, machine)}
            new[node] = new_node("chain", args, node.shape, node.dtype, params, node.place)
        elif not _may_join(node):
            new[node] = node.rebuilt(new[arg] for arg in node.args)
    return {root: new[root] for root in roots}
