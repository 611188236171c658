"""From what a script wrote to the formula of each golden.

A kernel starts from the input files, and not from the random numbers that the script made them of. So each golden's
graph is cut where it meets an input file.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from goldenctl.frontends.scripts.exports import Export
from goldenctl.frontends.scripts.heap import Gap, Heap
from goldenctl.graph import leaves
from goldenctl.graph.node import Node, ancestors, remade
from goldenctl.graph.source_locations import Place
from goldenctl.model.rules.primitive import moved_operands
from goldenctl.model.rules.traits import CASTS
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.views import InMemory

_MOST_INPUTS = 256  # of one formula. More come only from a loop over single elements.
_MOST_FILLS = 2  # distinct values in an array that was only filled and padded
_SAME_VALUES = CASTS | {"cast", "reinterpret"}


@dataclass(frozen=True)
class Golden:
    """A file that a kernel must reproduce."""

    values: InMemory  # the script's own
    place: Place | None  # where it wrote them
    result: Node
    gap: Gap | None  # if the formula is incomplete
    is_intermediate: bool  # whether it is only a step on the way to another golden, which a kernel need not dump


def _sources(node: Node) -> set[Node]:
    """Gives the nodes of which a node is only a copy, in another order or dtype."""
    found = ancestors([node], lambda each: each.args if each.op in _SAME_VALUES else moved_operands(each))
    return {each for each in found if not each.is_constant}


def _is_integer_division(result: Node) -> bool:
    """Says whether integers are divided through floats, as in `(a / b).astype(int)`. A kernel must get those exactly."""
    floats = [node for node in ancestors([result]) if node.dtype.is_float]
    are_whole = all(node.op != "input" and float(leaves.scalar_of(node) or 0).is_integer() for node in floats)
    return not result.dtype.is_float and are_whole and any(node.op == "divide" for node in floats)


class _Cutter:
    def __init__(self, heap: Heap, inputs: Iterable[Export]) -> None:
        self._heap = heap
        self._values = dict(heap.real)
        self._formats: dict[Node, DType] = {}  # for each node that an input file holds, that file's dtype
        for export in inputs:
            self._values[export.node] = export.values
            for node in _sources(export.node):
                # A file that holds a node as it is leaves no doubt, whatever rounded copy another file has.
                if not (node in self._formats and self._formats[node].holds(node.dtype)):
                    self._formats[node] = export.values.dtype

    def _is_cut(self, node: Node) -> bool:
        return node in self._formats and (node in self._values or node.op == "input")

    def is_unexplained(self, golden: Export) -> bool:
        """Says whether a golden's floats stem from no input file. No kernel can follow that formula, unless it only fills."""
        is_from_inputs = any(self._is_cut(node) or node in self._heap.copies for node in ancestors([golden.node]))
        if is_from_inputs or not golden.node.dtype.is_float:
            return False
        values = np.unique(golden.values.values())
        is_filled = values.size <= _MOST_FILLS or bool((values == np.rint(values)).all())
        return not (is_filled and self._heap.is_exact(golden.node))

    def cut(self, result: Node) -> tuple[Node, Gap | None]:
        """Gives the formula that starts at the input files, and the first gap in it."""
        labels, gaps = dict[Node, str](), list[Gap]()

        def remake(node: Node, args: list[Node]) -> Node:
            if not (self._is_cut(node) or node.op == "input"):
                return node.rebuilt(args)
            labels[node] = f"input{len(labels)}"
            leaf = leaves.of_input(labels[node], node["view"] if node.op == "input" else self._values[node])
            if not self._is_cut(node):
                gaps.extend(filter(None, [self._heap.gaps.get(node)]))
                return leaf
            stored = self._formats[node]
            # Many scripts compute from wide values, and give the kernel rounded ones.
            is_rounded = stored.is_float and node.dtype.is_float and not stored.holds(node.dtype)
            return leaf.then("may_round", format=stored) if is_rounded else leaf

        (formula,) = remade([result], remake, lambda node: () if self._is_cut(node) else node.args)
        if len(labels) > _MOST_INPUTS:
            gaps.append(Gap(result.place, "it is computed one element at a time"))
        return formula, next(iter(gaps), None)


def _says_input(path: Path) -> bool:
    return path.name.lower().startswith("input")


def _unnamed_goldens(heap: Heap, files: Mapping[Path, Export], read: Mapping[Path, set[Node]]) -> list[Path]:
    """Gives the goldens among the files of one folder, where no name tells them."""
    steps = {path: set(ancestors([export.node])) for path, export in files.items()}
    computed = [path for path in files if read[path]]
    needed = set[Node]().union(*(steps[path] for path in computed))
    # What was computed out of sight, and what only rearranges another file, is a golden unless a golden needs it.
    spare = [path for path, export in files.items() if not _sources(export.node) & needed]
    unseen = [path for path in spare if computed and not steps[path].isdisjoint(heap.gaps)]
    nodes = {export.node for export in files.values()}
    moved = [path for path, export in files.items() if not computed and nodes & steps[path] - {export.node}]
    return [*computed, *unseen, *moved]


def unrelated_folders(files: Mapping[Path, Export], goldens: Collection[Path]) -> set[Path]:
    """Gives the folders that hold neither a golden nor an input of one. Each may be a case whose golden was not told."""
    needed = set(ancestors(files[path].node for path in goldens))
    related = {path.parent for path, export in files.items() if not needed.isdisjoint(_sources(export.node))}
    related |= {path.parent for path in goldens}
    return {path.parent for path in files if not _says_input(path.parent)} - related


def goldens_of(heap: Heap, files: Mapping[Path, Export], is_golden: Callable[[Path], bool]) -> dict[Path, Golden]:
    """Gives the goldens among the written files. Where no name tells them, they are what is computed from other files."""
    sources = {path: _sources(export.node) for path, export in files.items()}
    written = set[Node]().union(*sources.values())
    read = {path: written.intersection(ancestors([export.node])) - sources[path] for path, export in files.items()}
    named = [path for path in files if is_golden(path)]
    given = {path for path in files if _says_input(path) or (named and _says_input(path.parent))} - set(named)
    folders, with_names = dict[Path, dict[Path, Export]](), {path.parent for path in named}
    for path in (path for path in files if path.parent not in with_names):
        folders.setdefault(path.parent, {})[path] = files[path]
    computed = [path for each in folders.values() for path in _unnamed_goldens(heap, each, read) if path not in given]
    inputs = (path for path in files if path in given or not (path in named or path in computed or read[path]))
    cutter = _Cutter(heap, map(files.__getitem__, inputs))
    used = set[Node]().union(*(read[path] for path in (*named, *computed)))
    goldens = {}
    for path in (*named, *computed):
        result, gap = cutter.cut(files[path].node)
        if cutter.is_unexplained(files[path]):
            gap = gap or Gap(files[path].place, "its floats are not computed from any input file")
        if _is_integer_division(result):
            result = leaves.of_input("input0", files[path].values)
        is_intermediate = path not in named and any(each in used and each.args for each in sources[path])
        goldens[path] = Golden(files[path].values, files[path].place, result, gap, is_intermediate)
    return goldens
