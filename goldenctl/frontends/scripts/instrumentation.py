"""Compiling a script so that its operators, subscripts and calls pass through hooks.

NumPy tells nobody what happens to a plain array. The script must keep plain arrays, since any imitation would change
what some script does. So its source is rewritten instead: `a + b` becomes `HOOKS.operate("add", a, b)`, and so on.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any

from goldenctl.support.origins import is_library

HOOKS = "__goldenctl__"  # the name among the builtins
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_NOT_EVALUATED = ("annotation", "returns", "pattern")  # Other code reads these as they were written.


def _hook(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), [])


def _operation(name: str, *operands: ast.expr) -> ast.expr:
    return _hook("operate", ast.Constant(f"__{name}__"), *operands)


def _depth_of(target: ast.expr) -> int:
    """Gives the number of axes that an assignment to a target unpacks."""
    return 1 + max(map(_depth_of, target.elts), default=0) if isinstance(target, ast.Tuple | ast.List) else 0


class _Instrumenter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        kept = {field: getattr(node, field) for field in _NOT_EVALUATED if hasattr(node, field)}
        for field in kept:
            setattr(node, field, None)
        self.generic_visit(node)
        for field, value in kept.items():
            setattr(node, field, value)
        new = self._rewritten(node)
        return (
            [ast.copy_location(each, node) for each in new] if isinstance(new, list) else ast.copy_location(new, node)
        )

    def _rewritten(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _operation(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS and not isinstance(operand, ast.Constant):
                return _operation(_OPERATORS[type(op)], operand)
            case ast.AugAssign():
                return self._assignments(node)
            case ast.Subscript():
                node.value = _hook("subscripted", node.value)
            case ast.Call():  # The call itself stays in the script's frame, where `super` and `locals` need it.
                node.func = _hook("callee", node.func)
            case ast.For() | ast.comprehension():
                node.iter = _hook("iterated", node.iter, ast.Constant(_depth_of(node.target) + 1))
            case ast.Assign([target, *_]) if depth := _depth_of(target):
                node.value = _hook("iterated", node.value, ast.Constant(depth))
            case ast.Starred(ctx=ast.Load()) | ast.YieldFrom():
                node.value = _hook("iterated", node.value)
            case ast.Attribute(attr="flat" | "data" | "ctypes", ctx=ast.Load()):
                node.value = _hook("exposed", node.value, ast.Constant(node.attr))
        return node

    def _assignments(self, node: ast.AugAssign) -> list[ast.stmt]:
        """Spells out `target += value`. The parts of the target are evaluated once, into names of our own."""
        target, parts = node.target, dict[str, ast.expr]()
        if isinstance(target, ast.Subscript | ast.Attribute):
            parts[f"{HOOKS}owner__"], target.value = target.value, ast.Name(f"{HOOKS}owner__", ast.Load())
        if isinstance(target, ast.Subscript):
            parts[f"{HOOKS}index__"] = ast.Subscript(_hook("index"), target.slice, ast.Load())
            target.slice = ast.Name(f"{HOOKS}index__", ast.Load())
        current = ast.copy_location(type(target)(**{**dict(ast.iter_fields(target)), "ctx": ast.Load()}), target)
        return [
            *(ast.Assign([ast.Name(name, ast.Store())], part) for name, part in parts.items()),
            ast.Assign([target], _operation(f"i{_OPERATORS[type(node.op)]}", current, node.value)),
            *(ast.Delete([ast.Name(name, ast.Del())]) for name in parts),
        ]


def instrumented(source: bytes, file: str) -> CodeType:
    """Compiles a file's source with the hooks in it. Every step keeps its line and its columns."""
    tree = ast.fix_missing_locations(_Instrumenter().visit(ast.parse(source, file)))
    return compile(tree, file, "exec", dont_inherit=True)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return instrumented(self.get_data(self.path), self.path)  # It must neither come from a cache nor go into one.


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if not (spec and spec.origin and type(spec.loader) is SourceFileLoader) or is_library(spec.origin):
            return None
        spec.loader = _Loader(fullname, spec.origin)
        return spec


@contextmanager
def instrumenting_imports() -> Iterator[None]:
    """Puts the hooks into the user's own modules too, as they are imported."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(_Finder)
