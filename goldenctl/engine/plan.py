"""Cutting a large graph into sweeps, and each sweep into tiles.

A sweep runs all its steps on one tile before it goes to the next. A node is materialised, by a sweep of its own,
where several tiles or sweeps would otherwise each compute it again.
"""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from goldenctl.engine.storage import MOST_IN_MEMORY
from goldenctl.engine.walk import LARGEST_TILE, TILE, computed_boxes, is_streamed, merge
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.traits import CASTS
from goldenctl.tensors.boxes import Box, Grid, Shape, ceil_div, extents, volume, whole

# Costs are counted in passes over one element.
_PRODUCTS_PER_PASS = 24  # A matmul does this many multiplications in the time of one.
_SIDE = 512  # of a tile of a matmul, which then spends little time on reading its operands
_LONGEST_SKIP = 2048  # Starting a new run in a file costs as much as reading this many elements.
_STORING, _STORING_IN_A_FILE = 6, 24  # what writing an element and reading it back costs
_LEAST_REPEATS = 1.25  # A node is not stored unless it is asked for this many times over.
_OF_A_FOLD = 4  # the passes that a fold makes over its terms
_MOSTLY = 16  # If large nodes hold under one element in this many, they only gather the results of small steps.
_THE_SAME = 1.001  # Costs that differ by no more than this count as equal.
_SLIGHT = 1.03  # A smaller tile is worth this much more work, since it fits the cache and can share the cores.
_LARGEST_TILE_OF_CODES = 4 * LARGEST_TILE  # Codes that are only moved have neither float64 values nor variances.
_FEWEST_TILES = 4  # A long sweep is cut into at least this many, for the cores.
_WORTH_SHARING = 64 * TILE  # the cost from which on a sweep is long
_FOR_THE_CORES = 1.1  # Each such cut is worth this much more work.


@dataclass
class Plan:
    """The tiles of each materialised node and of each group of outputs, and the nodes that cost nothing to read."""

    materialised: dict[Node, Grid] = field(default_factory=dict)
    outputs: list[Grid] = field(default_factory=list)
    free: set[Node] = field(default_factory=set)


@dataclass
class _Demand:
    boxes: list[Box]
    times: float  # how often boxes like these are asked for


@dataclass
class _Trial:
    """What one choice of tile costs."""

    tile: Shape
    cost: float = 0
    elsewhere: float = 0  # the further cost of the nodes that it leaves to other sweeps
    held: int = 0  # the largest box that must be in memory
    touched: int = 0  # the largest box, counting those that can be read in panels

    def growth_to(self, other: "_Trial") -> float:
        """Gives the factor by which another tile raises the cost, against the work of this sweep alone."""
        return (other.cost + (other.elsewhere - self.elsewhere)) / self.cost


def _own_passes(node: Node) -> float:
    """Estimates the cost of a step for each element of its result."""
    kind = PRIMITIVES[node.op].kind
    if node.op == "chain":
        return len(node["chain"].steps)
    if node.op == "matmul":
        return _OF_A_FOLD + node.args[0].shape[-1] / _PRODUCTS_PER_PASS
    if kind == "fold":
        return _OF_A_FOLD * max(node.args[0].size / node.size, 1)
    return 1.0 if kind == "map" else 0.0


def _read_per_element(node: Node, arg: Node) -> float:
    ratio = arg.size / node.size
    return ratio if PRIMITIVES[node.op].kind == "fold" else min(ratio, 1)


def passes_to_make(*results: Node, stored: Collection[Node] = ()) -> float:
    nodes = ancestors(results, lambda node: [arg for arg in node.args if arg not in stored])
    return sum(node.size * _own_passes(node) for node in nodes if node.size)


def _reading_cost(node: Node, box: Box) -> float:
    sizes, run = extents(box), 1
    for axis in reversed(range(node.ndim)):
        run *= sizes[axis]
        if sizes[axis] < node.shape[axis]:
            skipped = run * (node.shape[axis] / sizes[axis] - 1)
            return volume(box) * (1 + min(skipped, _LONGEST_SKIP) / run / 2)
    return volume(box)


def _storing_cost(node: Node) -> int:
    return _STORING if node.size <= MOST_IN_MEMORY else _STORING_IN_A_FILE


def _is_like_weights(operand: Node) -> bool:
    """Says whether a matmul's operand has large matrices that are read from an input, perhaps with a rounding."""
    return min(operand.shape[-2:]) >= _SIDE and behind(operand, VIEWS | CASTS).op == "input"


def _needless_reads(product: Node, asked: list[tuple[float, Box]]) -> float:
    """Counts the elements of operands that thin boxes read beyond what square tiles would, per element of a matmul."""
    at_least = product.args[0].shape[-1] * sum(1 / min(size, _SIDE) for size in product.shape[-2:])
    reads = 0.0
    for times, box in asked:
        needed = sum(volume(need or ()) for need in PRIMITIVES["matmul"].needs(product, box))
        reads += times * (needed - at_least * volume(box))
    return reads / product.size


class _Planner:
    def __init__(self, groups: Sequence[Sequence[Node]], nodes: list[Node], known: Collection[Node]) -> None:
        self.plan, self._stored = Plan(), set(known)
        self._requested = {node for group in groups for node in group}
        self._nodes = nodes
        self._passes: dict[Node, float] = {}  # to make one element from what is stored
        self._saved: dict[Node, float] = {}  # of those, the ones that no other reader needs
        self._largest: dict[Node, int] = {}  # the largest array that making it whole would hold
        self._demands: dict[Node, dict[object, _Demand]] = {}
        self._has_bands = any("band" in node.params for node in self._nodes)
        self._survey(known)

    def _survey(self, known: Collection[Node]) -> None:
        """Estimates each node's cost and size.

        A matmul wants its own tiles, so its small neighbours are stored, and so is what it multiplies by large weights.
        """
        products = [node for node in self._nodes if node.op == "matmul"]
        neighbours = ({*products} - self._requested) | {arg for node in products for arg in node.args}
        pairs = (pair for node in products for pair in (node.args, node.args[::-1]))
        tall = {a for a, b in pairs if _is_like_weights(b) and b.size > LARGEST_TILE and not _is_like_weights(a)}
        readers = Counter(arg for node in self._nodes for arg in set(node.args))
        for node in self._nodes:
            args = () if node in known else node.args
            inherited = sum(_read_per_element(node, arg) * self._passes[arg] for arg in args if arg not in self._stored)
            self._passes[node] = min(_own_passes(node) + inherited, 1e18) if args else 0
            alone = (arg for arg in dict.fromkeys(args) if arg not in self._stored and readers[arg] == 1)
            behind_it = sum(_read_per_element(node, arg) * self._saved[arg] for arg in alone)
            self._saved[node] = _own_passes(node) + behind_it if args else 0
            is_small_neighbour = node in neighbours and node.size <= LARGEST_TILE and self._passes[node]
            if is_small_neighbour or (node in tall and self._passes[node] >= 1):  # Mere moves are cheaper to repeat.
                self._stored.add(node)
            if not self._passes[node] and all(arg in self.plan.free for arg in args):
                self.plan.free.add(node)
            self._largest[node] = max([node.size, *(self._largest_behind(node, arg) for arg in args)])

    def _largest_behind(self, node: Node, arg: Node) -> int:
        if PRIMITIVES[node.op].kind == "move" and not self._passes[arg]:
            return 0  # Only the part that is picked is read.
        return arg.size if arg in self._stored else self._largest[arg]

    def choose(self, groups: Sequence[Sequence[Node]]) -> Plan:
        self.plan.outputs = [self._begin(group, place) for place, group in enumerate(groups)]
        for node in reversed(self._nodes):
            demands = self._demands.pop(node, {})
            if not demands or not self._passes[node]:
                self._pass_on(node, demands)
                continue
            asked = [(each.times, box) for each in demands.values() for box in computed_boxes(node, each.boxes)]
            if node in self._stored or self._is_worth_storing(node, asked):
                self._stored.add(node)
                self.plan.materialised[node] = self._begin([node], node)
                demands = self._demands.pop(node)
            self._pass_on(node, demands)
        self.plan.materialised = dict(reversed(self.plan.materialised.items()))
        self.plan.free |= self._stored
        return self.plan

    def _is_worth_storing(self, node: Node, asked: list[tuple[float, Box]]) -> bool:
        """Says whether a node should have a sweep of its own, given how often each box of it is asked for."""
        has_weights = node.op == "matmul" and any(map(_is_like_weights, node.args))
        if has_weights and _needless_reads(node, asked) > _storing_cost(node):
            return True
        repeats = sum(times * volume(box) for times, box in asked) / node.size
        if node.op == "broadcast" or repeats <= _LEAST_REPEATS:
            return False
        return self._saved[node] * (repeats - 1) > _storing_cost(node)

    def _begin(self, roots: Sequence[Node], sweep: object) -> Grid:
        grid = Grid(roots[0].shape, self._tile(roots))
        for root in roots:
            self._demand(root, sweep, grid[0], root.size / volume(grid[0]))
        return grid

    def _demand(self, node: Node, sweep: object, box: Box, times: float) -> None:
        demand = self._demands.setdefault(node, {}).setdefault(sweep, _Demand([], times))
        merge(demand.boxes, box)

    def _pass_on(self, node: Node, demands: dict[object, _Demand]) -> None:
        if node in self.plan.free:
            return
        for sweep, demand in demands.items():
            for box in computed_boxes(node, demand.boxes):
                for place, need, times, is_apart in self._needs(node, box):
                    asker = (sweep, node, place) if is_apart else sweep
                    self._demand(node.args[place], asker, need, demand.times * times)

    def _needs(self, node: Node, box: Box) -> Iterator[tuple[int, Box, float, bool]]:
        """Gives typical boxes of the operands, how often each is needed, and whether it is evaluated apart."""
        if node.op == "patch" and volume(box) < node.size:  # One tile reaches few of the pieces, and all need a plan.
            for place, arg in enumerate(node.args):
                need = whole(tuple(map(min, extents(box), arg.shape)))
                yield place, need, arg.size / volume(need) * volume(box) / node.size, True
            return
        primitive = PRIMITIVES[node.op]
        for place, given in enumerate(primitive.needs(node, box)):
            if given is None:
                continue
            if primitive.streamed and is_streamed(node, place, given, self.plan.free):
                panel = _first_panel(given, primitive.streamed(node)[place])
                yield place, panel, volume(given) / volume(panel), True
            else:
                yield place, given, 1, False

    def _tile(self, roots: Sequence[Node]) -> Shape:
        """Halves the axis that adds least work, until a tile is small enough or the next halving costs too much."""
        shape = tuple(max(size, 1) for size in roots[0].shape)
        if max(self._largest[root] for root in roots) <= TILE:
            return shape
        are_codes = all(not self._passes[root] and not root.dtype.is_float and root.dtype.bits <= 32 for root in roots)
        most_held = _LARGEST_TILE_OF_CODES if are_codes else LARGEST_TILE
        best = self._trial(roots, shape)
        while best.touched > TILE:
            trials = [trial for tile in _halves(best.tile) if (trial := self._trial(roots, tile)).tile]
            if not trials:
                break
            least = min(trials, key=best.growth_to)
            half = next(trial for trial in trials if least.growth_to(trial) <= _THE_SAME)  # Outer axes first.
            if not _is_better(half, best, roots[0].size, most_held):
                break
            best = half
        return best.tile

    def _trial(self, roots: Sequence[Node], tile: Shape) -> _Trial:
        """Estimates the cost and the memory of sweeping the roots in tiles of one shape."""
        trial, times = _Trial(tile), roots[0].size / math.prod(tile)
        # The last whole tile, since under a causal mask it is the costliest.
        stops = [size // step * step for size, step in zip(roots[0].shape, tile, strict=True)]
        last = tuple(slice(stop - step, stop) for stop, step in zip(stops, tile, strict=True))
        boxes = {root: [last if self._has_bands else whole(tile)] for root in roots}
        pending = sorted((-root.number, root) for root in boxes)
        while pending:
            node = heapq.heappop(pending)[1]
            is_read = (not self._passes[node] and not node.args) or (node in self._stored and node not in roots)
            for box in boxes[node] if is_read else computed_boxes(node, boxes[node]):
                size = volume(box)
                if node in roots and size > math.prod(tile):
                    return _Trial(())  # This node is made in whole fibers.
                if node not in roots and not is_read and self._is_worth_storing(node, [(times, box)]):
                    trial.cost += times * size * self._saved[node] + node.size * _storing_cost(node)
                    trial.elsewhere += node.size * (self._passes[node] - self._saved[node])
                    continue
                trial.touched = max(trial.touched, size)
                if (self._passes[node] and not is_read) or node in roots:
                    trial.held = max(trial.held, size)
                trial.cost += times * (_reading_cost(node, box) if is_read else size * _own_passes(node))
                if node in roots:
                    trial.cost += times * (_reading_cost(node, box) - size)  # It is written in runs too.
                needs = () if is_read else PRIMITIVES[node.op].needs(node, box)
                for arg, need in zip(node.args, needs, strict=False):
                    if need is None:
                        continue
                    if arg not in boxes:
                        heapq.heappush(pending, (-arg.number, arg))
                    merge(boxes.setdefault(arg, []), need)
                    if arg in self.plan.free and not (node in self.plan.free or PRIMITIVES[node.op].streamed):
                        trial.held = max(trial.held, volume(need))
        return trial


def _halves(tile: Shape) -> Iterator[Shape]:
    for axis, size in enumerate(tile):
        if size > 1:
            yield (*tile[:axis], ceil_div(size, 2), *tile[axis + 1 :])


def _is_better(half: _Trial, full: _Trial, size: int, most_held: int) -> bool:
    is_cheap = full.growth_to(half) <= _SLIGHT
    if full.held > most_held:
        return is_cheap or half.held < full.held
    is_too_few = size < _FEWEST_TILES * math.prod(full.tile) and full.cost > _WORTH_SHARING
    if is_too_few and full.growth_to(half) <= _FOR_THE_CORES:
        return True
    return is_cheap and (half.touched < full.touched or half.held < full.held)


def _first_panel(box: Box, axes: Sequence[int]) -> Box:
    sides = list(box)
    for axis in axes:
        start, length = sides[axis].start, sides[axis].stop - sides[axis].start
        fitting = ceil_div(length * TILE, volume(tuple(sides)))
        sides[axis] = slice(start, start + min(fitting, length))
    return tuple(sides)


def plan(groups: Sequence[Sequence[Node]], known: Collection[Node] = ()) -> Plan | None:
    """Plans groups of nodes that have one shape and are wanted together.

    It gives None for a graph that is best made in one walk: a small one, or a long loop of small steps.
    """
    nodes = ancestors((node for group in groups for node in group), lambda node: () if node in known else node.args)
    sizes = [node.size for node in nodes]
    if _MOSTLY * sum(size for size in sizes if size > TILE) <= sum(sizes):
        return None
    return _Planner(groups, nodes, known).choose(groups)
