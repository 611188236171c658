"""Which regimes suit an input's place in the graph, and which of its lines take them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from goldenctl.cases.catalog.case import Case
from goldenctl.engine.walk import demanded_boxes
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.inputs.probes import Domain, Lines, Probe, Probed
from goldenctl.inputs.regimes import REGIMES
from goldenctl.inputs.sources import MIXED, RANGES, default_source
from goldenctl.model.formula import Formula
from goldenctl.model.rules import PRIMITIVES
from goldenctl.tensors.boxes import BLOCK, extents
from goldenctl.tensors.dtypes import DType

# Of an input's lines, one in this many may be a probe. The first input that has any takes most.
_OF_THE_FIRST, _OF_THE_OTHERS = 4, 16
_LONGEST_LINE = 8 * BLOCK
_LINEAR = (*MOVES, "add", "subtract", "negative", "sum", "cumsum", "retype", "narrow", "may_round", "scatter")
_FARTHEST = 4.2  # deviations that a normal source reaches: see `_normal_knots` in generate/sampling.py
_FOR_ELEMENTS = ("zeros", *["large"] * 8, *["ends"] * 6, *["tiny"] * 2, *["ties"] * 4, *["rounding"] * 6)
_NOT_FINITE = ("nonfinite",) * 3  # NaN and both infinities
_FOR_LINES = ("outliers", "zeros", "ends", "ends", "negative", "offset", "tiny", "ties", "offset", "large", "positive")


def _domain(case: Case, name: str) -> Domain | None:
    """None for an input that keeps its values. A range that a user or a plugin has named is never left."""
    given, tensor = case.inputs[name], case.signature.inputs[name]
    source, dtype = given.source, given.spec.dtype
    is_random = source.kind in RANGES
    if not is_random or given.bits_of or given.edges or given.overrides or dtype.kind == "bool" or dtype.min > 0:
        return None
    if case.regime == MIXED and not source.is_default:
        return None
    low, high = source.args
    if source.kind == "normal":
        low, high = low - _FARTHEST * high, low + _FARTHEST * high
    has_zero = low <= 0 <= high
    low = -high if source.kind == "signed" else low
    scale = float(max(-low, high)) or 1.0
    is_data = dtype.is_float or tensor.dtype is None or dtype.bits <= 8  # and not, say, a zero point
    is_ours = case.op.family and tensor.dtype is None and dtype.is_float
    if source.is_default and is_data and (is_ours or source.args == default_source(None, dtype, ()).args):
        return Domain(dtype.min if low < 0 else 0, dtype.max, scale, has_zero)
    return Domain(max(low, dtype.min), min(high, dtype.max), scale, has_zero)


def _spanned(results: Sequence[Node]) -> dict[Node, set[int]]:
    """By input: the axes along which one element of a result depends on a stretch of it."""
    found: dict[Node, set[int]] = {}
    for result in results:
        # An element of a result lies in one piece of each array that was joined, so two ends see more of them.
        for place in (0, -1):
            element = tuple(slice(range(size)[place], range(size)[place] + 1) for size in result.shape)
            for node, boxes in demanded_boxes([(result, element)]).items():
                for box in boxes if node.op == "input" else ():
                    found.setdefault(node, set()).update(axis for axis, size in enumerate(extents(box)) if size > 1)
    return found


def _first_steps(nodes: Sequence[Node], x: Node) -> tuple[set[str], set[str]]:
    """The operations that an input meets up to its first folds, and those of all its steps that are not linear in it."""
    near, reached, bends = {x}, {x}, set()
    for node in nodes:
        if places := [place for place, arg in enumerate(node.args) if arg in reached]:
            reached.add(node)
            is_linear = node.op in _LINEAR or (node.op in ("multiply", "matmul") and len(places) == 1)
            is_dividend = node.op == "divide" and places == [0]
            if not (is_linear or is_dividend):
                bends.add(node.op)
        if any(arg in near and PRIMITIVES[arg.op].kind != "fold" for arg in node.args):
            near.add(node)
    return {node.op for node in near}, bends


def _in_order(view: Probed, near: set[str], bends: set[str]) -> list[str]:
    """The most telling come first, since a small input has room for few."""
    if not bends:  # A linear formula treats all values alike, but for their range and their rounding.
        if view.lines.length == 1:
            return [name for name in _FOR_ELEMENTS if name in ("ends", "rounding")]
        return ["outliers", "ends", "ends"]
    if view.lines.length == 1:
        return list(_FOR_ELEMENTS)
    first: tuple[str, ...] = ()
    if near & {"max", "min", "rank"} and "exp" not in bends:
        one_sign = "positive" if "min" in near else "negative"
        first = ("zeros", "ties") if "absolute" in near else (one_sign, "ties", "zeros")
    elif "subtract" in near and near & {"sum", "max"}:
        first = ("offset", "outliers", "tiny") if "sqrt" in bends else ("offset", "outliers")
    elif {"multiply", "sum"} <= near and "sqrt" in bends:  # A norm's epsilon shows only on a tiny row.
        first = ("outliers", "tiny")
    rest = list(_FOR_LINES)
    for name in first:
        rest.remove(name)
    return [*first, *rest]


def _suits(name: str, view: Probed) -> bool:
    regime, domain = REGIMES[name], view.domain
    is_missing = {"zeros": not domain.has_zero, "negative": domain.low >= 0, "rounding": not view.narrower}
    is_missing |= {"positive": domain.low >= 0, "ends": domain.high < view.dtype.max}
    is_missing |= dict.fromkeys(("large", "huge", "outliers", "offset", "masked"), domain.high <= domain.scale)
    is_of_kind = regime.for_floats if view.dtype.is_float else regime.for_integers
    is_of_shape = regime.for_lines if view.lines.length > 1 else regime.for_elements
    return is_of_kind and is_of_shape and not is_missing.get(name)


def _mixture(view: Probed, names: Sequence[str], share: int, skipped: int) -> Iterator[Probe]:
    """The probes take early lines, where a small corner of each result shows what they do. Line 0 stays ordinary."""
    count = view.lines.count
    room = max(count // share, 1 if count >= 2 * _OF_THE_FIRST else 0)
    names = [name for name in names if _suits(name, view)][:room]
    start = 1 + skipped if skipped + len(names) < count else 1
    return (Probe(name, start + place, names[:place].count(name)) for place, name in enumerate(names))


def _is_index(nodes: Sequence[Node], x: Node) -> bool:
    indices = [node for node in nodes if node.op == "index"]
    return not x.dtype.is_float and x in ancestors(indices, lambda node: () if node.dtype.is_float else node.args)


def _is_classified(results: Sequence[Node], x: Node) -> bool:
    """Whether a result says if the input is finite. For any other formula, right kernels differ on NaN."""
    tests = (behind(node, ("logical_not", "retype", "cast")) for node in results)
    return any(node.op in ("isnan", "isinf", "isfinite") and behind(node.args[0], ("retype",)) is x for node in tests)


def _narrower(dtype: DType, formula: Formula) -> DType | None:
    coarser = (each for each in formula.dtypes.values() if each.kind != "bool" and not each.holds(dtype))
    return next(coarser, None) if dtype.is_float else None


def _lines(x: Node, spanned: set[int], has_folds: bool) -> tuple[Lines, bool]:
    """Also says whether each line reaches all of a result, as a token does through attention."""
    lines = Lines(x.shape, tuple(sorted(spanned)) if has_folds else ())
    if lines.count == 1 and x.size > 1:
        return Lines(x.shape, (x.ndim - 1,)), True
    return lines, False


def _addends(nodes: Sequence[Node], x: Node) -> set[str]:
    """The other inputs of its shape that an input is added to, as a residual is before a norm."""
    found = set()
    for node in nodes:
        operands = [behind(arg, ("retype", "narrow")) for arg in node.args] if node.op in ("add", "subtract") else []
        if x in operands:
            found |= {each["name"] for each in operands if each.op == "input" and each.shape == x.shape}
    return found - {x["name"]}


def place(case: Case, formula: Formula, views: Mapping[str, Probed]) -> set[str]:
    """Gives the views their probes. Returns the inputs in which a probe may reach all of a result."""
    results = [node for node in formula.results.values() if node.size]
    nodes, spanned, largest = ancestors(results), _spanned(results), max((node.size for node in results), default=0)
    by_name = {node["name"]: node for node in nodes if node.op == "input" and node.size}
    far_reaching, taken, is_first, is_single = set(), 0, True, case.regime != MIXED
    shared: dict[str, list[Probe]] = {}  # A sum is small, or of one sign, only if all its terms are.
    for name, view in views.items():
        x = by_name.get(name)
        domain = _domain(case, name) if x else None
        if not (x and domain):
            continue
        if _is_index(nodes, x) or (name in formula.asked and not x.dtype.is_float):
            continue
        near, bends = _first_steps(nodes, x)
        has_folds = any(PRIMITIVES[op].kind == "fold" for op in near)
        view.lines, is_far_reaching = _lines(x, spanned.get(x, set(range(x.ndim)[-1:])), has_folds)
        view.domain, view.narrower = domain, _narrower(view.dtype, formula)
        # Weights and gains stay ordinary. Integer ones do not, since the ends of two ranges must meet in a product.
        is_peer = view.lines.length == 1 and x.size >= largest
        has_softmax = {"max", "exp"} <= bends
        # One row says little in the total of many, unless it can make that total overflow, as in a loss.
        is_lost_in_a_total = is_far_reaching and view.lines.count > largest and not has_softmax
        is_invited = {"masked": has_softmax, "nonfinite": _is_classified(results, x)}
        is_suited = is_single and _suits(case.regime, view) and is_invited.get(case.regime, True)
        if is_single and case.regime_input:
            view.probes = [Probe(case.regime, None)] if is_suited and name == case.regime_input else []
        elif not (is_first or is_peer or name in shared) and (x.dtype.is_float or is_far_reaching):
            continue
        elif name in shared:
            view.probes = [replace(probe) for probe in shared[name] if _suits(probe.regime, view)]
        elif is_single:
            view.probes = [Probe(case.regime, None)] if is_suited and (is_first or not x.dtype.is_float) else []
        elif view.lines.length <= _LONGEST_LINE and not is_lost_in_a_total:
            share = _OF_THE_FIRST if is_first else _OF_THE_OTHERS
            names = [*_NOT_FINITE, *_FOR_ELEMENTS] if is_invited["nonfinite"] else _in_order(view, near, bends)
            view.probes = list(_mixture(view, names, share, taken if is_peer else 0))
        if is_far_reaching and view.probes:
            far_reaching.add(name)
        if is_first and x.dtype.is_float and view.lines.length > 1:
            mild = [probe for probe in view.probes if not REGIMES[probe.regime].is_harsh]
            shared = dict.fromkeys(_addends(nodes, x), mild)
        taken += len(view.probes)
        if x.dtype.is_float or view.probes:
            is_first = False
    return far_reaching
