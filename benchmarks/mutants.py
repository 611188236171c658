"""Bugs that are planted in the source of PyTorch formulas. Nothing here knows of goldenctl's graph."""

import ast
import copy
from dataclasses import dataclass

import torch

OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
FUNCTIONS = {
    "silu": ("gelu", "relu", "sigmoid"),
    "sigmoid": ("tanh",),
    "rsqrt": ("sqrt", "reciprocal"),
    "square": ("abs",),
    "mean": ("sum",),
    "sum": ("mean",),
    "amax": ("amin", "mean"),
    "softmax": ("log_softmax",),
    "round": ("floor", "trunc"),
    "cumsum": ("cumprod",),
    "triu": ("tril",),
    "index_add": ("index_copy",),
    "exp": ("exp2",),
}
RESPELT = {
    "chunk": "helpers.neighbours({0}, {2})",
    "repeat_interleave": "helpers.tiled({0}, {1}, {2})",
    "gelu": "torch.nn.functional.silu({1})",
    "cumsum": "{0}.cumsum({1}) - {0}",
}
KINDS = ("another constant", "another function", "another operator", "narrower format", "operand transposed")
KINDS += ("pairing or repeat order", "range dropped", "step doubled", "step negated", "step skipped")
LIBRARIES = ("torch", "F")
SUMS = ("sum", "mean")


class Helpers:
    """The functions that mutants call."""

    @staticmethod
    def neighbours(x, axis):
        return x.unflatten(axis, (-1, 2)).unbind(-1)

    @staticmethod
    def tiled(x, count, axis):
        return torch.cat([x] * count, axis)

    @staticmethod
    def narrowed(x, dtype):
        return x.to(dtype).to(x.dtype) if x.is_floating_point() else None

    @staticmethod
    def without_terms(x, axis, is_last):
        count = x.shape[axis]
        tile = 16 if count < 256 else 64
        start = (count - 1) // tile * tile if is_last else count // 3 // tile * tile
        return x.index_fill(axis, torch.arange(start, min(start + tile, count)), 0)


@dataclass(frozen=True)
class Mutant:
    """A source in which one expression, at `place` in a walk of its tree, is replaced."""

    kind: str
    line: int
    before: str
    after: str
    source: str
    place: int

    def module(self):
        """Runs the changed source, and gives the names that it defines."""
        tree, new = ast.parse(self.source), _parsed(self.after)
        old = list(ast.walk(tree))[self.place]
        for each in ast.walk(new) if isinstance(getattr(old, "ctx", None), ast.Store) else ():
            each.ctx = ast.Store()
        names = {"helpers": Helpers, "__name__": "mutant"}
        exec(compile(ast.fix_missing_locations(_Replacing(old, new).visit(tree)), "<mutant>", "exec"), names)
        return names


def _of_operator(node):
    left, right = (f"({ast.unparse(each)})" for each in (node.left, node.right))
    if isinstance(node.op, ast.MatMult):
        yield "operand transposed", f"{left} @ {right}.mT"
        yield from (("range dropped", f"helpers.without_terms({left}, -1, {last}) @ {right}") for last in (True, False))
    elif type(node.op) in OPERATORS:
        yield "another operator", ast.unparse(ast.BinOp(node.left, OPERATORS[type(node.op)](), node.right))
        yield "step skipped", left
        yield "step skipped", right
        yield "step doubled", ast.unparse(ast.BinOp(node, node.op, node.right))


def _of_call(node):
    arguments = [f"({ast.unparse(each)})" for each in node.args]
    if isinstance(node.func, ast.Name):
        yield from (("step skipped", each) for each in arguments[:1])
        return
    name, owner = node.func.attr, ast.unparse(node.func.value)
    subject = arguments[0] if owner in LIBRARIES and arguments else f"({owner})"

    def with_subject(text):
        other = copy.deepcopy(node)
        if owner in LIBRARIES:
            other.args[0] = _parsed(text)
        else:
            other.func.value = _parsed(text)
        return ast.unparse(other)

    yield "step skipped", subject
    if name in FUNCTIONS or name == "gelu":
        yield "step doubled", with_subject(ast.unparse(node))
    for other in FUNCTIONS.get(name, ()):
        changed = copy.deepcopy(node)
        changed.func.attr = other
        yield "another function", ast.unparse(changed)
    if name in RESPELT:
        kind = "another function" if name in ("gelu", "cumsum") else "pairing or repeat order"
        yield kind, RESPELT[name].format(f"({owner})", *arguments)
    if name == "linear" or (name in SUMS and arguments):
        axis = -1 if name == "linear" else arguments[0]
        yield from (
            ("range dropped", with_subject(f"helpers.without_terms({subject}, {axis}, {last})"))
            for last in (True, False)
        )
    if name in ("linear", "conv2d"):
        other = copy.deepcopy(node)
        other.args[1] = _parsed(f"{arguments[1]}.mT")
        yield "operand transposed", ast.unparse(other)
        if len(arguments) > 2:
            other.args[1:] = [node.args[1], _parsed("None")]
            yield "step skipped", ast.unparse(other)


def _changes(node):
    """Yields the bugs that an expression may have: each one's kind, and the text that takes the expression's place."""
    if isinstance(node, ast.Constant) and type(node.value) is float:
        yield from (
            ("another constant", repr(node.value * factor))
            for factor in ((10, 1000) if node.value < 0.01 else (2, 0.5))
        )
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        yield from (("another constant", repr(node.value + step)) for step in (-1, 1))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
        yield "step negated", ast.unparse(node.operand)
    elif isinstance(node, ast.Tuple | ast.List) and len(node.elts) in (2, 3) and ":" not in ast.unparse(node):
        yield "pairing or repeat order", ast.unparse(type(node)([*node.elts[:-2], node.elts[-1], node.elts[-2]]))
    elif isinstance(node, ast.Slice) and node.upper and not node.lower:
        yield from (("another constant", f"_[: {ast.unparse(node.upper)} + {step}]") for step in (-1, 1))
    elif isinstance(node, ast.BinOp | ast.Call):
        yield from _of_operator(node) if isinstance(node, ast.BinOp) else _of_call(node)
        yield "step negated", f"-({ast.unparse(node)})"
        yield "narrower format", f"helpers.narrowed({ast.unparse(node)}, torch.bfloat16)"


def _parsed(text):
    node = ast.parse(text, mode="eval").body
    return node.slice if text.startswith("_[") else node


class _Replacing(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def mutants(source, lines):
    """Yields each change of one expression that starts on one of `lines`."""
    for place, node in enumerate(ast.walk(ast.parse(source))):
        for kind, text in _changes(node) if getattr(node, "lineno", None) in lines else ():
            assert kind in KINDS
            yield Mutant(kind, node.lineno, ast.unparse(node), text, source, place)
