"""Skipping the keys that a mask hides from a whole tile of queries, as the kernels of attention do.

A maximum, a sum or a matmul over terms that are neutral under a mask gets a `Band`. It then asks only for the range of
keys that some row of its tile sees, and so nothing before it works out the others.
"""

import math
from dataclasses import dataclass
from functools import cache

from goldenctl.engine.execute import Wanted, run
from goldenctl.engine.storage import Stored
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant, scalar_of
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.graph.patterns import behind
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.function_errors import EXPONENTIALS
from goldenctl.model.rules.primitive import Band
from goldenctl.model.rules.traits import CASTS, MARKS
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import BOOL

FEWEST_ROWS = 512
_NEUTRAL = {"max": -math.inf, "sum": 0, "min": True, "matmul": 0}


@dataclass(frozen=True)
class _Hidden:
    """The fact that an array holds `fill` wherever the `where` step `mask` has put its constant."""

    mask: Node
    fill: float


def _constant(node: Node) -> float | None:
    return scalar_of(behind(node, ("may_round_exact", "broadcast")))


def _keeps_matrices(node: Node) -> bool:
    return node.op in ("reshape", "broadcast") and node.shape[-2:] == node.args[0].shape[-2:] and node.ndim > 1


def _is_large(node: Node) -> bool:
    return node.ndim > 1 and min(node.shape[-2:]) >= FEWEST_ROWS


def _is_per_row(node: Node) -> bool:
    return node.shape[-1:] in ((), (1,))


def _hidden_by_choice(node: Node, known: dict[Node, _Hidden]) -> _Hidden | None:
    """Gives what a `where` step hides. It either keeps what an earlier one hid, or is a mask itself."""
    condition, *branches = node.args
    inner = next((known[each] for each in branches if each in known), None)
    if inner and all(known.get(each) == inner or _constant(each) == inner.fill for each in branches):
        return inner
    is_certain = all(each.is_constant or not each.dtype.is_float for each in ancestors([condition]))
    hides_one_side = [_constant(each) for each in branches].count(-math.inf) == 1
    return _Hidden(node, -math.inf) if is_certain and _is_large(condition) and hides_one_side else None


def _hidden_in(node: Node, known: dict[Node, _Hidden]) -> _Hidden | None:
    if node.op == "where":
        return _hidden_by_choice(node, known)
    first = known.get(node.args[0]) if node.args else None
    if first is None or node.op in CASTS | MARKS or _keeps_matrices(node):
        return first
    if first.fill == -math.inf and node.op in EXPONENTIALS:
        return _Hidden(first.mask, 0)
    if first.fill == -math.inf and node.op == "equal" and _constant(node.args[1]) == -math.inf:
        return _Hidden(first.mask, True)
    if node.op in ("multiply", "divide") and _is_per_row(node.args[1]):
        return first if first.fill == 0 or (_constant(node.args[1]) or 0) > 0 else None
    return first if first.fill == -math.inf and node.op == "subtract" and _is_per_row(node.args[1]) else None


def _band_of(mask: Node, crew: Crew) -> Band:
    """Evaluates a mask, to find the range of keys that each block of rows sees."""
    condition, hidden_if_true = mask.args[0], _constant(mask.args[1]) == -math.inf
    visible = condition.then("logical_not") if hidden_if_true else condition
    count, keys = visible.shape[-2:]
    blocks = [range(start, min(start + Band.ROWS, count)) for start in range(0, count, Band.ROWS)]
    first, last = [], []
    for rows in blocks:
        part = moves.part(visible, moves.along(visible.shape, visible.ndim - 2, rows))
        seen = steps.reduce("max", part, range(visible.ndim - 1))
        result = Stored(seen, in_memory=True)
        run([Wanted.one(seen, result.write)], Machine(), crew)
        is_seen = result.read(whole(seen.shape)).value
        first.append(int(is_seen.argmax()))
        last.append(keys - int(is_seen[::-1].argmax()))
    return Band(tuple(first), tuple(last))


def _with_hidden_values(product: Node) -> Node:
    """Makes a product NaN where a skipped value is not finite, as its weight of zero would have done."""
    values = product.args[1]
    largest = steps.reduce("max", values.then("absolute"), [values.ndim - 2], keepdims=True)
    is_finite = (steps.elementwise("isfinite", each, dtype=BOOL) for each in (largest, product))
    is_kept = steps.elementwise("greater_equal", *is_finite, dtype=BOOL)
    return steps.where(is_kept, product, constant(math.nan, product.dtype))


def _skips(node: Node, hidden: _Hidden) -> bool:
    if _NEUTRAL.get(node.op) != hidden.fill:
        return False
    return node.op == "matmul" or node["axes"] == (node.ndim - 1,)


def without_hidden_keys(roots: list[Node], crew: Crew) -> list[Node]:
    nodes = ancestors(roots)
    if not any(node.op == "where" and _is_large(node) for node in nodes):
        return roots
    hidden: dict[Node, _Hidden] = {}
    for node in nodes:
        if found := _hidden_in(node, hidden):
            hidden[node] = found
    band_of = cache(lambda mask: _band_of(mask, crew))
    skipping = (node for node in nodes if node.args and node.args[0] in hidden and _skips(node, hidden[node.args[0]]))
    bands = {node: band_of(hidden[node.args[0]].mask) for node in skipping}

    def remake(node: Node, args: list[Node]) -> Node:
        banded = node.rebuilt(args, band=bands[node])
        return _with_hidden_values(banded) if node.op == "matmul" else banded

    return remade(roots, remake, only={node for node, band in bands.items() if not band.is_whole})
