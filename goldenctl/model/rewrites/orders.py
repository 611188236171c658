"""Orders and choices: which of the doubts about a near tie can reach a result."""

from collections.abc import Sequence

from goldenctl.graph import steps
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors, remade, substituted
from goldenctl.graph.patterns import ANY, as_transposed, behind, step, through
from goldenctl.model.rules.estimate import DEVIATIONS
from goldenctl.model.rules.facts import Facts
from goldenctl.model.rules.primitive import is_elementwise
from goldenctl.model.rules.traits import CONVERSIONS
from goldenctl.tensors.dtypes import BOOL, INT64

_ROW_STARTS = step("multiply", through({"index"}, step("constant").named("rows")))
_COLUMNS = through({"index", "cast", "reshape"}, step("rank", ANY.named("ranked"))).named("columns")
_FLAT_INDICES = through({"index", "reshape"}, step("add", _ROW_STARTS, _COLUMNS))
_BY_ROW_AND_RANK = step("gather", through({"reshape"}, ANY.named("x")), _FLAT_INDICES)


def _source(node: Node) -> tuple[Node, tuple[int, ...]]:
    """Gives the array behind transposes and changes of sign or type, and the order in which `node` has its axes."""
    return as_transposed(node, ("retype", "negative", "index", "cast"))


def _ranks_rows_of(gather: Node) -> bool:
    """Says whether a gather is `x[np.arange(m)[:, None], order]`, where `order` ranks the rows of x."""
    if not (found := _BY_ROW_AND_RANK.match(gather)):
        return False
    x, rows, columns = found["x"], found["rows"], found["columns"]
    if x.ndim != 2 or _source(found["ranked"]) != _source(x):
        return False
    is_aligned = rows.ndim == columns.ndim and rows.shape[:1] == columns.shape[:1] == x.shape[:1]
    return is_aligned and rows["data"].values.ravel().tolist() == list(range(x.shape[0]))


def reads_own_order(node: Node) -> bool:
    """Says whether a step gathers elements by their own ranks. Any order of ties then gives the same values."""
    if node.op != "gather":
        return False
    (rank, of_rank), (x, of_x) = _source(node.args[1]), _source(node.args[0])
    if rank.op != "rank":
        return _ranks_rows_of(node)
    ranked, of_ranked = _source(rank.args[0])
    is_along_ranks = of_rank[node["axis"]] == rank.ndim - 1
    return ranked is x and is_along_ranks and tuple(of_ranked[axis] for axis in of_rank) == of_x


def sorted_values(node: Node) -> Node:
    """Rewrites a gather by own ranks so that ties add no doubt. Integers are bounded by sorting their ends."""
    result = node.rebuilt([node.args[0], node.args[1].then("certain")])
    x = _source(behind(node.args[0], ("reshape",)))[0]
    if x.dtype.is_float or x.op == "input":
        return result
    ends = (substituted(result, x, x.then("end", side=side, deviations=DEVIATIONS)) for side in (0, 1))
    return result.then("between", *ends)


def _is_statistic_of(value: Node, x: Node) -> bool:
    found = behind(value, VIEWS | CONVERSIONS)
    is_picked = found.op in ("max", "min") or reads_own_order(found)
    return is_picked and value.size < x.size and _source(found.args[0])[0] is _source(x)[0]


def against_own_statistic(node: Node) -> Node | None:
    """Rewrites `x >= x.max()` or `x >= kth`, so that the threshold's own element is in doubt only if it has a rival."""
    pairs = (node.args, node.args[::-1])
    threshold = next((threshold for x, threshold in pairs if _is_statistic_of(threshold, x)), None)
    if threshold is None or "is_plain" in node.params:
        return None
    plain = node.rebuilt(node.args, is_plain=True)
    low, high = (plain.then("end", side=side, deviations=DEVIATIONS) for side in (0, 1))
    sizes = (1,) * (plain.ndim - threshold.ndim) + threshold.shape
    axes = [axis for axis, size in enumerate(sizes) if size == 1]
    in_doubt = steps.reduce("sum", steps.cast(low.then("not_equal", high), INT64), axes, keepdims=True)
    has_rival = steps.elementwise("greater", in_doubt, constant(1, INT64), dtype=BOOL)
    return steps.where(has_rival, plain, plain.then("certain"))


def _forgets_order(node: Node, count: int) -> bool:
    """Says whether a step gives the same for any order of the `count` chosen elements."""
    if node.op in ("sum", "max", "min"):
        return any(node.args[0].shape[axis] == count for axis in node["axes"])
    return node.op == "scatter" or reads_own_order(node) or (node.op == "matmul" and node.args[0].shape[-1] == count)


def _pairs_by_rank(rank: Node, nodes: Sequence[Node]) -> bool:
    """Says whether the chosen elements meet other values rank by rank, as when those are scattered by them."""
    count, reached = rank.shape[-1], {rank}
    for node in nodes:
        if reached.isdisjoint(node.args):
            continue
        is_pairing = is_elementwise(node) or node.op == "matmul"
        paired = node.args[2:] if node.op == "scatter" else node.args if is_pairing else ()
        if any(x not in reached and count in x.shape and scalar_of(x) is None for x in paired):
            return True
        if reads_own_order(node) or not _forgets_order(node, count):
            reached.add(node)
    return False


def with_chosen_sets(results: Sequence[Node], is_forgotten: bool = False) -> list[Node]:
    """Marks each top-k whose order reaches no result, as in a router. Only its members can then be in doubt."""
    nodes = ancestors(results)
    sets = {node for node in nodes if node.op == "rank" and 1 < node.shape[-1] < node.args[0].shape[-1]}
    counts = set() if is_forgotten else {node.shape[-1] for node in sets}
    for count in counts:
        ordered = ancestors(results, lambda node: () if _forgets_order(node, count) else node.args)  # noqa: B023
        sets -= {node for node in ordered if node.op == "rank" and node.shape[-1] == count}
    sets = {node for node in sets if is_forgotten or not _pairs_by_rank(node, nodes)}
    return remade(results, lambda node, args: node.rebuilt(args, facts=Facts(as_set=True)), only=sets)
