"""Decides which regimes suit an input's place in the graph, and which of its fibers take them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from goldenctl.cases.catalog.case import Case
from goldenctl.engine.walk import demanded_boxes
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import ANY, behind, step, through
from goldenctl.inputs.probes import Domain, Fibers, Probe, Probed
from goldenctl.inputs.regimes import REGIMES
from goldenctl.inputs.sources import MIXED, RANGES, default_source
from goldenctl.model.formula import Formula
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.traits import CASTS, CONVERSIONS, MARKS
from goldenctl.tensors.boxes import BLOCK, extents
from goldenctl.tensors.dtypes import DType

# Of an input's fibers, one in this many may be a probe. The first input that has any takes most.
_OF_THE_FIRST, _OF_THE_OTHERS = 4, 16
_LONGEST_FIBER = 8 * BLOCK
_LINEAR = MOVES | CASTS | {"add", "subtract", "negative", "sum", "cumsum", "scatter"}
_FINITENESS_TEST = through(
    ("logical_not", "retype", "cast"), step(("isnan", "isinf", "isfinite"), through(("retype",), ANY.named("x")))
)
_FARTHEST = 4.2  # deviations that a normal source reaches: see `_normal_knots` in inputs/sampling.py
_FOR_ELEMENTS = ("zeros", *["large"] * 8, *["ends"] * 6, *["tiny"] * 2, *["ties"] * 4, *["rounding"] * 6)
_SPECIAL = ("nans", "infinities", "signed_zeros", "subnormals", "integer_ties")
_NOT_FINITE = ("nonfinite",) * 3  # NaN and both infinities
_FOR_FIBERS = ("outliers", "zeros", "ends", "ends", "negative", "offset", "tiny", "ties", "offset", "large", "positive")
# Steps that give the same in every right kernel, whatever the values are.
_EXACT = (
    MOVES | CASTS | MARKS | {"cast", "negative", "absolute", "max", "min", "maximum", "minimum", "cummax", "cummin"}
)
# Right kernels differ on what these make of NaN or infinity: they compare, skip terms or split their operands.
_UNDEFINED = {
    "where",
    "rank",
    "places",
    "scatter",
    "matmul",
    "run",
    "opaque",
    "measured",
    "sign",
    "reinterpret",
    "power",
}


def _domain(case: Case, name: str) -> Domain | None:
    """Gives the values that probes may use, or None if the input takes none. A range that was named is never left."""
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
    is_ours = case.op.family and tensor.dtype is None and (dtype.is_float or case.regime == "integer_ties")
    if source.is_default and is_data and (is_ours or source.args == default_source(None, dtype, ()).args):
        return Domain(dtype.min if low < 0 else 0, dtype.max, scale, has_zero)
    return Domain(max(low, dtype.min), min(high, dtype.max), scale, has_zero)


def _spanned(results: Sequence[Node]) -> dict[Node, set[int]]:
    """Gives for each input the axes along which one element of a result depends on several of its elements."""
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
    """Gives the primitives that an input meets up to its first folds, and those of all steps nonlinear in it."""
    near, reached, nonlinear = {x}, {x}, set()
    for node in nodes:
        if places := [place for place, arg in enumerate(node.args) if arg in reached]:
            reached.add(node)
            is_linear = node.op in _LINEAR or (node.op in ("multiply", "matmul") and len(places) == 1)
            is_dividend = node.op == "divide" and places == [0]
            if not (is_linear or is_dividend):
                nonlinear.add(node.op)
        if any(arg in near and PRIMITIVES[arg.op].kind != "fold" for arg in node.args):
            near.add(node)
    return {node.op for node in near}, nonlinear


def reached_by(nodes: Sequence[Node], x: Node) -> list[Node]:
    """Gives the steps that depend on an input."""
    reached = {x: None}
    for node in nodes:
        if any(arg in reached for arg in node.args):
            reached[node] = None
    return list(reached)[1:]


def _special_values(steps: Sequence[Node]) -> set[str]:
    """Names the regimes of special values whose results these steps define."""
    rounded = [node for node in steps if node.op not in _EXACT]
    found = {"signed_zeros"}
    if len(rounded) <= 1 and all(node.op != "matmul" for node in rounded):  # Several steps may underflow in many ways.
        found.add("subnormals")
    if all(node.op not in _UNDEFINED and node.dtype.inf is not None for node in steps):
        found.add("nans")
        if all(node.op != "sqrt" for node in steps):  # A right kernel may take x * rsqrt(x).
            found.add("infinities")
    if not rounded and any(node.dtype.is_float for node in steps):
        found.add("integer_ties")
    return found


def is_index(nodes: Sequence[Node], x: Node) -> bool:
    indices = [node for node in nodes if node.op == "index"]
    return x in ancestors(indices, lambda node: () if node.dtype.is_float else node.args)


def _narrower(dtype: DType, formula: Formula) -> DType | None:
    coarser = (each for each in formula.dtypes.values() if each.kind != "bool" and not each.holds(dtype))
    return next(coarser, None) if dtype.is_float else None


def _addends(nodes: Sequence[Node], x: Node) -> set[str]:
    """Names the other inputs of its shape that an input is added to, as a residual is before a norm."""
    found = set()
    for node in nodes:
        operands = [behind(arg, CONVERSIONS) for arg in node.args] if node.op in ("add", "subtract") else []
        if x in operands:
            found |= {each["name"] for each in operands if each.op == "input" and each.shape == x.shape}
    return found - {x["name"]}


class _Use:
    """Reads off the graph what decides an input's probes, and tells the input's view what its fibers are."""

    def __init__(
        self, view: Probed, x: Node, results: Sequence[Node], nodes: Sequence[Node], spanned: set[int]
    ) -> None:
        self.view, self.addends = view, _addends(nodes, x)
        self.near, self.nonlinear = _first_steps(nodes, x)
        has_folds = any(PRIMITIVES[op].kind == "fold" for op in self.near)
        fibers = Fibers(x.shape, tuple(sorted(spanned)) if has_folds else ())
        self.is_far_reaching = fibers.count == 1 and x.size > 1  # as a token is, which reaches all through attention
        view.fibers = Fibers(x.shape, (x.ndim - 1,)) if self.is_far_reaching else fibers
        largest = max(node.size for node in results)
        self.is_peer = view.fibers.length == 1 and x.size >= largest  # a full-size operand of an element-wise step
        self.has_softmax = {"max", "exp"} <= self.nonlinear
        # One row says little in the total of many, unless it can make that total overflow, as in a loss.
        self.is_lost_in_a_total = self.is_far_reaching and view.fibers.count > largest and not self.has_softmax
        self.special_values = _special_values(reached_by(nodes, x))
        # The default inputs have NaN only if the formula is a test of whether its input is finite.
        self.is_classified = any(found["x"] is x for found in map(_FINITENESS_TEST.match, results) if found)


def _uses(
    domain_of: Callable[[str], Domain | None], formula: Formula, views: Mapping[str, Probed]
) -> Iterator[tuple[str, _Use]]:
    """Yields the inputs that may take probes, and gives their views a domain. Indices and lengths take none."""
    results = [node for node in formula.results.values() if node.size]
    nodes, spanned = ancestors(results), _spanned(results)
    by_name = {node["name"]: node for node in nodes if node.op == "input" and node.size}
    for name, view in views.items():
        if not (x := by_name.get(name)) or not (domain := domain_of(name)):
            continue
        if x.dtype.is_float or not (name in formula.asked or is_index(nodes, x)):
            view.domain, view.narrower = domain, _narrower(view.dtype, formula)
            yield name, _Use(view, x, results, nodes, spanned.get(x, set(range(x.ndim)[-1:])))


def _regimes_in_order(use: _Use) -> list[str]:
    """Gives the regimes of a mixture, the most telling first, since a small input has room for few."""
    near, nonlinear = use.near, use.nonlinear
    if use.is_classified:
        return [*_NOT_FINITE, *_FOR_ELEMENTS]
    if not nonlinear:  # A linear formula treats all values alike, but for their range and their rounding.
        if use.view.fibers.length == 1:
            return [name for name in _FOR_ELEMENTS if name in ("ends", "rounding")]
        return ["outliers", "ends", "ends"]
    if use.view.fibers.length == 1:
        return list(_FOR_ELEMENTS)
    first: tuple[str, ...] = ()
    if near & {"max", "min", "rank"} and "exp" not in nonlinear:
        one_sign = "positive" if "min" in near else "negative"
        first = ("zeros", "ties") if "absolute" in near else (one_sign, "ties", "zeros")
    elif "subtract" in near and near & {"sum", "max"}:
        first = ("offset", "outliers", "tiny") if "sqrt" in nonlinear else ("offset", "outliers")
    elif {"multiply", "sum"} <= near and "sqrt" in nonlinear:  # A norm's epsilon shows only on a tiny row.
        first = ("outliers", "tiny")
    rest = list(_FOR_FIBERS)
    for name in first:
        rest.remove(name)
    return [*first, *rest]


def _suits(name: str, view: Probed) -> bool:
    regime, domain = REGIMES[name], view.domain
    is_missing = {"zeros": not domain.has_zero, "negative": domain.low >= 0, "rounding": not view.narrower}
    is_missing |= {"positive": domain.low >= 0, "signed_zeros": domain.low >= 0, "subnormals": not domain.has_zero}
    is_missing |= dict.fromkeys(("ends", "integer_ties", "nans", "infinities"), domain.high < view.dtype.max)
    is_missing |= dict.fromkeys(("large", "huge", "outliers", "offset", "masked"), domain.high <= domain.scale)
    is_of_kind = regime.for_floats if view.dtype.is_float else regime.for_integers
    is_of_shape = regime.for_fibers if view.fibers.length > 1 else regime.for_elements
    return is_of_kind and is_of_shape and not is_missing.get(name)


def _mixture(use: _Use, is_first: bool, taken: int) -> list[Probe]:
    """Puts several regimes in early fibers, which a small corner of each result shows. Fiber 0 stays ordinary."""
    if use.view.fibers.length > _LONGEST_FIBER or use.is_lost_in_a_total:
        return []
    count, share = use.view.fibers.count, _OF_THE_FIRST if is_first else _OF_THE_OTHERS
    room = max(count // share, 1 if count >= 2 * _OF_THE_FIRST else 0)
    names = [name for name in _regimes_in_order(use) if _suits(name, use.view)][:room]
    start = 1 + taken if use.is_peer and taken + len(names) < count else 1
    return [Probe(name, start + place, names[:place].count(name)) for place, name in enumerate(names)]


def _throughout(regime: str, use: _Use) -> list[Probe]:
    """Gives the probe that lays one regime over a whole input, if it suits that input."""
    is_invited = {"masked": use.has_softmax, "nonfinite": use.is_classified}
    is_invited |= {name: name in use.special_values for name in _SPECIAL}
    return [Probe(regime, None)] if is_invited.get(regime, True) and _suits(regime, use.view) else []


def _own_probes(regime: str, use: _Use, is_first: bool, taken: int) -> list[Probe]:
    """Chooses an input's probes. `taken` counts those of earlier inputs, whose places a peer leaves free."""
    is_float = use.view.dtype.is_float
    # Weights and gains stay ordinary. Integer ones do not, since the ends of two ranges must meet in a product.
    if not (is_first or use.is_peer) and (is_float or use.is_far_reaching):
        return []
    if regime == MIXED:
        return _mixture(use, is_first, taken)
    return _throughout(regime, use) if is_first or not is_float else []


def place_probes(case: Case, formula: Formula, views: Mapping[str, Probed]) -> set[str]:
    """Gives a case's views their probes, as `place_regime` does."""
    return place_regime(case.regime, case.regime_input, partial(_domain, case), formula, views)


def place_regime(
    regime: str, only: str, domain_of: Callable[[str], Domain | None], formula: Formula, views: Mapping[str, Probed]
) -> set[str]:
    """Gives the views their probes. Returns the inputs in which a probe of a mixture may reach all of a result.

    `only` names the input that a single regime is for, if that is not the first.
    """
    uses = dict(_uses(domain_of, formula, views))
    if regime != MIXED and only:
        if use := uses.get(only):
            use.view.probes = _throughout(regime, use)
        return set()
    taken, is_first = 0, True
    shared: dict[str, list[Probe]] = {}  # A sum is small, or of one sign, only if all its terms are.
    for name, use in uses.items():
        view = use.view
        if name in shared:
            view.probes = [replace(probe) for probe in shared[name] if _suits(probe.regime, view)]
        else:
            view.probes = _own_probes(regime, use, is_first, taken)
        if is_first and view.dtype.is_float and view.fibers.length > 1:
            mild = [probe for probe in view.probes if not REGIMES[probe.regime].is_harsh]
            shared = dict.fromkeys(use.addends, mild)
        taken += len(view.probes)
        if view.dtype.is_float or view.probes:
            is_first = False
    return {name for name, use in uses.items() if regime == MIXED and use.is_far_reaching and use.view.probes}
