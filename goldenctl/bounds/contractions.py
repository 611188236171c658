"""dot, outer, tensordot and einsum, as transposes and a matmul."""

import math
from typing import Any

from goldenctl.bounds.array import Bounded, NoRuleError, lift, rule
from goldenctl.bounds.matmul import matmul
from goldenctl.bounds.sums import add_up


@rule("outer")
def outer(a: Any, b: Any) -> Bounded:
    return lift(a).reshape(-1, 1) * lift(b).reshape(1, -1)


@rule("dot")
def dot(a: Any, b: Any) -> Bounded:
    a, b = lift(a), lift(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, ([-1], [-2]))


@rule("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Bounded:
    a, b = lift(a), lift(b)
    sides = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = [f"a{axis}" for axis in range(a.ndim)], [f"b{axis}" for axis in range(b.ndim)]
    for of_a, of_b in zip(*([side] if isinstance(side, int) else side for side in sides), strict=True):
        right[of_b] = left[of_a]
    return _contract(a, left, b, right, [name for name in left + right if (left + right).count(name) == 1])


@rule("einsum")
def einsum(subscripts: Any, *given: Any, optimize: object = False) -> Bounded:
    if not isinstance(subscripts, str) or "->" not in subscripts or "." in subscripts:
        raise NoRuleError("einsum without every axis named on both sides of '->'")
    sides, _, wanted = subscripts.replace(" ", "").partition("->")
    terms = [(lift(x), list(names)) for x, names in zip(given, sides.split(","), strict=True)]
    if any(len(set(names)) != len(names) for _, names in terms):
        raise NoRuleError("einsum that names an axis twice in one operand")
    (x, names), *others = terms
    for place, (other, other_names) in enumerate(others):
        needed = set(wanted).union(*(later for _, later in others[place + 1 :]))
        kept = [name for name in dict.fromkeys(names + other_names) if name in needed]
        x, names = _contract(x, names, other, other_names, kept), kept
    return _arranged(x, names, list(wanted))


def _arranged(x: Bounded, names: list[str], wanted: list[str]) -> Bounded:
    """Sums over the axes that are not wanted, and puts the rest in order."""
    if unwanted := tuple(axis for axis, name in enumerate(names) if name not in wanted):
        x, names = add_up(x, unwanted), [name for name in names if name in wanted]
    return x.transpose([names.index(name) for name in wanted])


def _contract(a: Bounded, left: list[str], b: Bounded, right: list[str], wanted: list[str]) -> Bounded:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [name for name in left if name in right and name in wanted]
    summed = [name for name in left if name in right and name not in wanted]
    rows = [name for name in left if name not in right and name in wanted]
    columns = [name for name in right if name not in left and name in wanted]

    def as_matrices(x: Bounded, names: list[str], *groups: list[str]) -> Bounded:
        ordered = _arranged(x, names, [name for group in groups for name in group])
        return ordered.reshape([math.prod(sizes[name] for name in group) for group in groups])

    product = matmul(as_matrices(a, left, batch, rows, summed), as_matrices(b, right, batch, summed, columns))
    names = batch + rows + columns
    return _arranged(product.reshape([sizes[name] for name in names]), names, wanted)
