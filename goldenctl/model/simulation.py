"""Deviations by simulation, for the steps whose errors are too correlated for the variance rules.

Each rule then gives only the variance of its own step. A run adds an error of that size at every step, and the runs'
spread about the exact value is the deviation. All runs are one graph with a further first axis, so they are evaluated
in tiles like any other. Each step of the kernel has up to three forms:

    ruled    with its variance, which is measured on the runs where the step is simulated
    exact    its value, with no variance but the marks of what is unjudged
    runs     its value in every run
"""

from collections.abc import Mapping, Sequence
from typing import Any

from goldenctl.graph import moves
from goldenctl.graph.node import Node, ancestors, new_node, substituted
from goldenctl.graph.patterns import behind
from goldenctl.model.correlation import Errors, adds_error, is_continuous
from goldenctl.model.rules.accumulation import COMMON_SHARE
from goldenctl.model.rules.facts import facts_of
from goldenctl.model.rules.primitive import is_elementwise
from goldenctl.model.rules.traits import MARKS, ROUNDINGS

# A value near a tie may round the other way, which is too rare for the runs to show. That changes it by twice what
# the cast did, so this share of the change is drawn, and the margin covers a flip.
_SHARE_OF_FLIPS = 0.5
_AS_THEY_ARE = ("transpose", "reshape", "slice", "retype")


def _batched_params(node: Node, count: int) -> dict[str, Any]:
    """Gives the parameters of the same step on arrays with one more axis in front."""
    params = dict(node.params)
    if "axis" in params:
        params["axis"] += 1
    if "axes" in params:
        params["axes"] = tuple(axis + 1 for axis in params["axes"])
    if "order" in params:
        params["order"] = (0, *(axis + 1 for axis in params["order"]))
    if "spans" in params:
        params["spans"] = (range(count), *params["spans"])
    if "places" in params:
        params["places"] = tuple((range(count), *spans) for spans in params["places"])
    return params


def _rough(weights: Node) -> Node:
    """Gives weights that are read from an input in float32, and not widened only to be narrowed again."""
    source = behind(weights, _AS_THEY_ARE)
    if source.op != "input":
        return weights
    return substituted(weights, source, source.rebuilt((), is_rough=True))


class Simulation:
    """One batch of runs. The first draws nothing, and really rounds; `draws` more follow. Batches differ in `seed`."""

    def __init__(self, nodes: Sequence[Node], errors: Mapping[Node, Errors], draws: int, seed: int) -> None:
        self._errors, self._count = errors, draws + 1
        self._needed = set(ancestors(node for node in nodes if node in errors and errors[node].is_simulated))
        self.ruled: dict[Node, Node] = {}
        self._exact: dict[Node, Node] = {}
        self._runs: dict[Node, Node] = {}
        for own_seed, node in enumerate(nodes, seed << 20):
            self._add(node, own_seed)

    def _batched(self, like: Node, op: str, args: Sequence[Node], **params: Any) -> Node:
        shape = (self._count, *like.shape)
        return new_node(op, tuple(args), shape, like.dtype, {**params, "values_only": True}, like.place)

    def _add(self, node: Node, seed: int) -> None:
        errors = self._errors.get(node)
        if not (errors and errors.is_simulated):
            self.ruled[node] = node.rebuilt(self.ruled[arg] for arg in node.args)
        if node not in self._needed:
            return
        if errors is None:
            self._exact[node] = node.rebuilt(self._exact[arg] for arg in node.args)
        elif not node.dtype.is_float:
            self._exact[node] = self.ruled[node]
        elif is_continuous(node):
            self._add_to_runs(node, seed)
        else:
            self._add_draws(node, self.ruled[node], None, seed)
        if errors and errors.is_simulated:
            args = (self._exact[node], self._runs[node])
            self.ruled[node] = new_node("measured", args, node.shape, node.dtype, {}, node.place)

    def _add_draws(self, node: Node, own: Node, before: Node | None, seed: int, **params: Any) -> None:
        """Draws a step's error in every run. `own` has its variance, and `before` has the runs without that error."""
        self._exact[node] = own.then("unbounded")
        self._runs[node] = self._batched(node, "run", [own, before] if before else [own], seed=seed, **params)

    def _add_to_runs(self, node: Node, seed: int) -> None:
        own, x = node.rebuilt(self._exact[arg] for arg in node.args), node.args[0]
        if node.op == "narrow":
            uncast = self._in_runs(x, x.ndim, is_whole=True)
            cast = self._same_step(node) or self._everywhere(own)
            forms = [self._exact[x], own.then("unbounded"), uncast, cast]
            share = _SHARE_OF_FLIPS * (x in self._runs)
            self._add_draws(node, own, self._batched(node, "skipped", forms, seed=seed), seed, share=share)
        elif node.op in ROUNDINGS:
            self._add_rounding(node, own, seed)
        elif node.op == "matmul":
            self._add_draws(node, own, self._change_of_product(node), seed, is_change=True, common=COMMON_SHARE)
        elif adds_error(node) or (node.op == "where" and x in self._errors):
            self._add_draws(node, own, self._same_step(node), seed)
        else:
            before = self._runs.get(x) if node.op in MARKS or node.op == "retype" else self._same_step(node)
            self._exact[node], self._runs[node] = own, before or self._everywhere(own)

    def _everywhere(self, exact: Node) -> Node:
        return self._batched(exact, "broadcast", [exact])

    def _add_rounding(self, node: Node, own: Node, seed: int) -> None:
        """Adds a rounding. It shares one draw with the step that it rounds."""
        (x,) = node.args
        before, is_change = self._runs.get(x), False
        if before and before.op == "run" and "format" not in before.params:
            own, is_change = node.rebuilt(before.args[:1]), before.params.get("is_change", False)
            before = next(iter(before.args[1:]), None)
        elif before and node.op == "may_round_exact" and not x.is_constant:
            own = own.args[0].then("may_round", format=node["format"])
        mode = "trunc" if facts_of(node).truncates else None
        self._add_draws(node, own, before, seed, is_change=is_change, format=node["format"], mode=mode)

    def _in_runs(self, node: Node, rank: int, is_whole: bool = False) -> Node:
        """Gives an operand with the runs' axis and `rank` more. The first axis may broadcast, unless `is_whole`."""
        found = self._runs.get(node) or self._exact[node]
        shape = (self._count if node in self._runs else 1, *[1] * (rank - node.ndim), *node.shape)
        aligned = found if found.shape == shape else new_node("reshape", (found,), shape, node.dtype, {}, node.place)
        return moves.broadcast(aligned, (self._count, *shape[1:])) if is_whole else aligned

    def _same_step(self, node: Node) -> Node | None:
        """Applies a step to every run. Gives None if no operand differs between the runs."""
        if not any(arg in self._runs for arg in node.args):
            return None
        if node.op in ("patch", "scatter"):
            args = [self._in_runs(arg, arg.ndim, is_whole=arg.dtype.is_float) for arg in node.args]
        elif is_elementwise(node):
            args = [self._in_runs(arg, node.ndim) if arg in self._runs else self._exact[arg] for arg in node.args]
        else:
            args = [self._in_runs(arg, arg.ndim if node.op == "reshape" else node.ndim) for arg in node.args]
        return self._batched(node, node.op, args, **_batched_params(node, self._count))

    def _change_of_product(self, node: Node) -> Node | None:
        """Gives (a + da)(b + db) - ab as da b + (a + da) db. That is small, so float32 is precise enough."""
        (a, b), rank, parts = node.args, node.ndim, []

        def change(x: Node) -> Node:
            values = self._in_runs(x, rank)
            return new_node("subtract", (values, self._exact[x]), values.shape, x.dtype, {"values_only": True}, x.place)

        if a in self._runs:
            parts.append(self._batched(node, "matmul", [change(a), _rough(self._exact[b])], is_rough=True))
        if b in self._runs:
            parts.append(self._batched(node, "matmul", [self._in_runs(a, rank), change(b)], is_rough=True))
        return self._batched(node, "add", parts) if len(parts) == 2 else next(iter(parts), None)
