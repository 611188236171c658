"""Steps and numbers in words, from the names of the formula's inputs and parameters."""

import re
from collections.abc import Mapping, Sequence

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import behind

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
_NAMES = {"absolute": "abs", "rint": "round", "patch": "concat", "rank": "argsort"}
UNSPOKEN = (*VIEWS, "retype", "narrow", "may_round", "unjudged", "index", "stage")
_LONGEST, _DEEPEST = 36, 4
_EXACT_ENOUGH = 1e-7


def number(value: float) -> str:
    """With its usual spelling, if it is a reciprocal."""
    text = f"{value:.6g}"
    for power, spelling in ((1, "1/{}"), (2, "1/sqrt({})")) if 1e-6 < value < 1 and len(text) > 6 else ():
        whole = round(value**-power)
        if whole <= 2**17 and abs(value**-power / whole - 1) < _EXACT_ENOUGH:
            return spelling.format(whole)
    return text


def is_mean(node: Node) -> bool:
    if node.op != "divide":
        return False
    total = behind(node.args[0], UNSPOKEN)
    return total.op == "sum" and scalar_of(node.args[1]) == total.args[0].size // total.size


def is_softmax(node: Node) -> bool:
    if node.op != "divide":
        return False
    terms, total = (behind(arg, UNSPOKEN) for arg in node.args)
    return terms.op == "exp" and total.op == "sum" and behind(total.args[0], UNSPOKEN) is terms


def _is_own_mask(node: Node) -> bool:
    """A built-in operator's way of leaving elements out, which its user has never seen."""
    return node.op == "where" and node.place is None and scalar_of(node.args[2]) is not None


def _as_written(nodes: Sequence[Node]) -> dict[Node, str]:
    """The user's own text for what each call gives, where it is short."""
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
    """`nodes` is a formula, and `labels` has names for its inputs and stages."""

    def __init__(self, nodes: Sequence[Node], labels: Mapping[Node, str]) -> None:
        self._labels = {**_as_written(nodes), **labels}

    def quoted(self, node: Node) -> str:
        """As much of its expression as is quick to read."""
        texts = [self._text(node, depth) for depth in range(_DEEPEST, 0, -1)]
        return f"`{next((text for text in texts if len(text) <= _LONGEST and text.count('...') < 2), texts[-1])}`"

    def _text(self, node: Node, depth: int, is_operand: bool = False) -> str:
        while node not in self._labels and (node.op in UNSPOKEN or _is_own_mask(node)):
            node = node.args[node.op == "where"]
        if node in self._labels or node.op == "input":
            text = self._labels.get(node) or node["name"]
            is_compound = any(f" {sign} " in re.sub(r"\(.*\)", "", text) for sign in _SIGNS.values())
            return f"({text})" if is_operand and is_compound else text
        if (value := scalar_of(node)) is not None:
            return number(value)
        if node.is_constant or not depth:
            return "..."
        if is_softmax(node):
            return "softmax(...)"
        if is_mean(node):
            return f"mean({self._text(behind(node.args[0], UNSPOKEN).args[0], depth - 1)})"
        if node.op in _SIGNS:
            text = f" {_SIGNS[node.op]} ".join(self._text(arg, depth - 1, True) for arg in node.args)
            return f"({text})" if is_operand else text
        if node.op == "negative":
            return "-" + self._text(node.args[0], depth, True)
        shown = node.args[1:3] if node.op == "patch" else node.args
        return f"{_NAMES.get(node.op, node.op)}({', '.join(self._text(arg, depth - 1) for arg in shown)})"
