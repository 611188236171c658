"""A recorded formula, with all that its verdict depends on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from goldenctl.graph.node import Graph, Node, ancestors, new_node, remade
from goldenctl.model import final_rounding
from goldenctl.model.arithmetic import Arithmetic, arithmetic_for
from goldenctl.model.decisions import Choices
from goldenctl.model.declared import AS_WRITTEN, OTHER_ROUTE, Declared, Route
from goldenctl.model.rewrites.real_casts import with_real_casts
from goldenctl.support.parameters import require
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.views import View

_MOST_ALTERNATIVES = 8  # Each costs one more run of the user's function.


@dataclass(frozen=True)
class Formula:
    """The graph of each output and stage, and the settings from which their verdicts are derived."""

    results: Mapping[str, Node]
    declared: Declared
    ulps: int
    dtypes: Mapping[str, DType]  # that the results are stored in
    stages: Mapping[str, Node] = field(default_factory=dict)
    labels: Mapping[Node, str] = field(default_factory=dict)  # for the inputs of a function: its arguments' names
    forward: Mapping[str, Node] = field(default_factory=dict)  # results that hold gradients, with `gradient` nodes
    asked: frozenset[str] = frozenset()  # the inputs whose values steered the formula while it was recorded
    builtin: str = ""  # the name of its operator, if that is one of ours
    route: Route = AS_WRITTEN
    choices: Choices = field(default_factory=dict)
    has_met_ties: bool = False  # whether a near tie steered the formula while it was recorded
    alternatives: tuple[Mapping[str, Node], ...] = ()  # the results when such ties fall otherwise

    @classmethod
    def recorded(cls, results: Mapping[str, Node], graph: Graph, declared: Declared, ulps: int = 0) -> "Formula":
        forward = {}
        for name, result in results.items():
            (marked,) = remade([result], lambda node, _: graph.gradients[node], only=graph.gradients)
            if marked is not result:
                forward[name] = marked
        groups = [results, graph.stages, forward]
        if graph.locator:  # A built-in operator is written for any dtype.
            real = iter(with_real_casts([node for group in groups for node in group.values()]))
            groups = [{name: next(real) for name in group} for group in groups]
        dtypes = {name: node.dtype for name, node in results.items()}
        asked = frozenset(node["name"] for node in ancestors(graph.asked) if node.op == "input")
        formula = cls(groups[0], declared, ulps, dtypes, stages=groups[1], forward=groups[2])
        return replace(formula, asked=asked, has_met_ties=graph.has_met_ties)

    def nodes_by_name(self) -> dict[str, Node]:
        """Names all the nodes that are kept beside the golden. Slashes are free, since no tensor's name has one."""
        nodes = {**self.results, **self.stages, **{f"{name}/forward": node for name, node in self.forward.items()}}
        for choice, results in enumerate(self.alternatives, 1):
            nodes |= {f"{name}/{choice}": node for name, node in results.items()}
        return nodes

    def with_kept(self, nodes: Mapping[str, Node]) -> "Formula":
        """Restores the forward passes and the alternatives from what `nodes_by_name` gave."""

        def group(suffix: object) -> dict[str, Node]:
            return {name: node for name in self.results if (node := nodes.get(f"{name}/{suffix}"))}

        alternatives = filter(None, map(group, range(1, _MOST_ALTERNATIVES + 1)))
        return replace(self, forward=group("forward"), alternatives=tuple(alternatives))

    def on_inputs(self, views: Mapping[str, View]) -> "Formula":
        """Gives the same results and stages for other inputs of the same shapes and dtypes."""

        def anew(node: Node, args: list[Node]) -> Node:  # Constants too, so that all nodes keep their order.
            params = node.params | {"view": views[node["name"]]} if node.op == "input" else node.params
            return new_node(node.op, tuple(args), node.shape, node.dtype, params, node.place)

        nodes = iter(remade([*self.results.values(), *self.stages.values()], anew))
        results, stages = ({name: next(nodes) for name in group} for group in (self.results, self.stages))
        return replace(self, results=results, stages=stages)

    def __post_init__(self) -> None:
        for name in self.stages:
            require(name not in self.results, f"the stage {name!r} has the name of an output")

    def tensor(self, name: str) -> Node:
        """Gives the node of an output or a stage. Only a stage of 16-bit or wider floats may have been rounded."""
        if name in self.results:
            return self.results[name]
        mark = self.stages[name]
        return mark if mark.dtype.is_float and mark.dtype.bits >= 16 else mark.args[0]

    def arithmetic(self, route: Route | None = None) -> Arithmetic:
        """Gives the arithmetic of the formula's route, or of another. A lone function may run natively in either."""
        results, dtypes = list(self.results.values()), [self.dtypes[name] for name in self.results]
        route = OTHER_ROUTE if all(map(final_rounding.lone_function, results)) else route or self.route
        return arithmetic_for(self.declared, ancestors(results), results, dtypes, route, bool(self.builtin))


def with_alternatives(record: Callable[[int], Formula]) -> Formula:
    """Records a formula. If a near tie steers its Python, as in routing, it is recorded again for each other choice."""
    formula, alternatives = record(0), list[Mapping[str, Node]]()
    for choice in range(1, _MOST_ALTERNATIVES + 1) if formula.has_met_ties else ():
        other = record(choice)
        shapes = [{name: node.shape for name, node in each.results.items()} for each in (formula, other)]
        if not other.has_met_ties or shapes[0] != shapes[1]:
            break
        alternatives.append(other.results)
    return replace(formula, alternatives=tuple(alternatives))
