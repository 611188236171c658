"""Puts steps and numbers into words, with the names of the formula's inputs and parameters."""

import re
from collections.abc import Sequence

from goldenctl.edits.idioms import MEAN, SOFTMAX, TRANSPARENT
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, scalar, step
from goldenctl.model.formula import Formula

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
_NAMES = {"absolute": "abs", "rint": "round", "patch": "concat", "rank": "argsort"}
_LONGEST, _DEEPEST = 36, 4
_EXACT_ENOUGH = 1e-7
_BUILT_IN_MASK = step("where", ANY, ANY, scalar()).where(lambda node: node.place is None)  # Its user never sees it.


def number(value: float) -> str:
    """Formats a number, as `1/n` or `1/sqrt(n)` if it is one of those."""
    text = f"{value:.6g}"
    for power, spelling in ((1, "1/{}"), (2, "1/sqrt({})")) if 1e-6 < value < 1 and len(text) > 6 else ():
        whole = round(value**-power)
        if whole <= 2**17 and abs(value**-power / whole - 1) < _EXACT_ENOUGH:
            return spelling.format(whole)
    return text


def _as_written(nodes: Sequence[Node]) -> dict[Node, str]:
    """Gives the user's own text for the result of each call, where that text is short."""
    handed_on = [arg for node in nodes for arg in node.args if arg.place is not node.place]
    texts = {}
    for node in (*handed_on, nodes[-1]):
        text = node.place.spot.text if node.place and not node.place.is_gradient and scalar_of(node) is None else ""
        is_one_value = "," not in re.sub(r"[(\[].*[)\]]", "", text)  # and not the names that a tuple is unpacked to
        if 0 < len(text) <= _LONGEST and is_one_value and node.op not in ("transpose", "reshape", "broadcast"):
            texts[node] = text
            while node.op in ("retype", "reshape") and node.args[0].place is node.place:
                node = node.args[0]
                texts[node] = text
    return texts


class Words:
    """Describes the nodes of one formula."""

    def __init__(self, formula: Formula, nodes: Sequence[Node]) -> None:
        stages = {mark.args[0]: name for name, mark in formula.stages.items()}
        self._labels = {**_as_written(nodes), **formula.labels, **stages}

    def quoted(self, node: Node) -> str:
        """Gives as much of a node's expression as is quick to read, in backticks."""
        texts = [self._text(node, depth) for depth in range(_DEEPEST, 0, -1)]
        return f"`{next((text for text in texts if len(text) <= _LONGEST and text.count('...') < 2), texts[-1])}`"

    def _text(self, node: Node, depth: int, is_operand: bool = False) -> str:
        while node not in self._labels and (node.op in TRANSPARENT or _BUILT_IN_MASK.match(node)):
            node = node.args[node.op == "where"]
        if node in self._labels or node.op == "input":
            text = self._labels.get(node) or node["name"]
            is_compound = any(f" {sign} " in re.sub(r"\(.*\)", "", text) for sign in _SIGNS.values())
            return f"({text})" if is_operand and is_compound else text
        if (value := scalar_of(node)) is not None:
            return number(value)
        if node.is_constant or not depth:
            return "..."
        if SOFTMAX.match(node):
            return "softmax(...)"
        if mean := MEAN.match(node):
            return f"mean({self._text(mean['terms'], depth - 1)})"
        if node.op in _SIGNS:
            text = f" {_SIGNS[node.op]} ".join(self._text(arg, depth - 1, True) for arg in node.args)
            return f"({text})" if is_operand else text
        if node.op == "negative":
            return "-" + self._text(node.args[0], depth, True)
        shown = node.args[1:3] if node.op == "patch" else node.args
        return f"{_NAMES.get(node.op, node.op)}({', '.join(self._text(arg, depth - 1) for arg in shown)})"
