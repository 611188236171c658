"""Functions that are made of primitives. Each is written once, for every front end."""

import math
from collections.abc import Hashable, Sequence

from goldenctl.graph.indexing import diagonal, take_along
from goldenctl.graph.leaves import constant, iota, scalar_of
from goldenctl.graph.moves import reshape, transpose
from goldenctl.graph.node import Node
from goldenctl.graph.steps import cast, elementwise, matmul, rank, reduce, retyped, where
from goldenctl.tensors.dtypes import BOOL, FLOAT64, INT32, INT64, DType

Labels = Sequence[Hashable]


def power(x: Node, exponent: Node) -> Node:
    """Gives x to a power. A small one is multiplied out, as kernels do, so that all spellings give one graph."""
    known = scalar_of(exponent) if exponent.ndim <= x.ndim and exponent.size == 1 else None
    if known == 1:
        return x
    if known in (2, 3):
        square = elementwise("multiply", x, x)
        return square if known == 2 else elementwise("multiply", square, x)
    if x.dtype.is_float and known in (0.5, -0.5, -1):
        root = x if known == -1 else elementwise("sqrt", x)
        return root if known == 0.5 else reciprocal(root)
    return elementwise("power" if x.dtype.is_float else "integer_power", x, exponent)


def reciprocal(x: Node) -> Node:
    return elementwise("divide", constant(1, x.dtype), x)


def whole_division(name: str, a: Node, b: Node) -> Node:
    """Gives the floor_divide, remainder or fmod of a and b, as `name` says."""
    if not a.dtype.is_float:
        return elementwise(f"integer_{name}", a, b)
    whole = elementwise("trunc_quotient" if name == "fmod" else "floor_quotient", a, b, elementwise("divide", a, b))
    if name == "floor_divide":
        return whole
    return elementwise(name, a, b, elementwise("subtract", a, elementwise("multiply", whole, b)))


def copysign(x: Node, signs: Node) -> Node:
    magnitude = elementwise("absolute", x)
    return where(elementwise("signbit", signs, dtype=BOOL), elementwise("negative", magnitude), magnitude)


def ldexp(x: Node, exponent: Node) -> Node:
    return elementwise("scale", x, elementwise("power_of_two", cast(exponent, INT64), dtype=FLOAT64))


def frexp(x: Node) -> tuple[Node, Node]:
    exponent = elementwise("exponent", x, dtype=INT32)
    return ldexp(x, elementwise("negative", exponent)), exponent


def nan_to_num(x: Node, nan: float, highest: float, lowest: float) -> Node:
    is_negative = elementwise("less", x, constant(0, x.dtype), dtype=BOOL)
    limit = where(is_negative, constant(lowest, x.dtype), constant(highest, x.dtype))
    finite = where(elementwise("isinf", x, dtype=BOOL), limit, x)
    return where(elementwise("isnan", x, dtype=BOOL), constant(nan, x.dtype), finite)


def top(x: Node, axis: int, count: int, descending: bool, stable: bool = False, **marks: bool) -> tuple[Node, Node]:
    """Gives the first `count` values in sorted order, and their indices."""
    indices = rank(x, axis, count, descending, stable, **marks)
    return take_along(x, indices, axis), indices


def arg_extreme(x: Node, axis: int, largest: bool, **marks: bool) -> Node:
    """Gives the argmax or the argmin, and keeps the axis. As in NumPy and PyTorch, NaN wins in both."""
    return rank(x, axis, 1, descending=largest, nan_is_largest=largest, **marks)


def _averaged(total: Node, count: float) -> Node:
    return elementwise("divide", total, constant(count, total.dtype))


def mean(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return _averaged(reduce("sum", x, axes, keepdims), math.prod(x.shape[axis] for axis in axes))


def variance(x: Node, axes: Sequence[int], correction: float = 0, keepdims: bool = False) -> Node:
    centred = elementwise("subtract", x, mean(x, axes, keepdims=True))
    total = reduce("sum", elementwise("multiply", centred, centred), axes, keepdims)
    return _averaged(total, max(math.prod(x.shape[axis] for axis in axes) - correction, 0))


def norm(x: Node, order: float, axes: Sequence[int], keepdims: bool = False) -> Node:
    magnitude = elementwise("absolute", x)
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", magnitude, axes, keepdims)
    if order == 0:
        is_counted = elementwise("not_equal", x, constant(0, x.dtype), dtype=BOOL)
        return reduce("sum", retyped(is_counted, x.dtype), axes, keepdims)
    total = reduce("sum", power(x if order == 2 else magnitude, constant(order, x.dtype)), axes, keepdims)
    return power(total, constant(1 / order, x.dtype))


def triangle(x: Node, offset: int, upper: bool) -> Node:
    rows, columns = (x.size, x.size) if x.ndim == 1 else x.shape[-2:]  # As in NumPy, a vector is every row of a square.
    edge = elementwise("add", reshape(iota(rows), (rows, 1)), constant(offset, INT64))
    kept = elementwise("greater_equal" if upper else "less_equal", iota(columns), edge, dtype=BOOL)
    return where(kept, x, constant(0, x.dtype))


def _arranged(x: Node, labels: Labels, wanted: Labels) -> Node:
    """Takes the diagonal of a repeated label, sums over those that are not wanted, and puts the rest in order."""
    labels = list(labels)
    while repeats := [axis for axis, label in enumerate(labels) if labels.index(label) != axis]:
        label = labels.pop(repeats[0])
        x = diagonal(x, 0, labels.index(label), repeats[0])
        labels.remove(label)
        labels.append(label)
    x = reduce("sum", x, [axis for axis, label in enumerate(labels) if label not in wanted])
    kept = [label for label in labels if label in wanted]
    return transpose(x, [kept.index(label) for label in wanted])


def _contracted(a: Node, left: Labels, b: Node, right: Labels, wanted: Labels, dtype: DType) -> Node:
    """Contracts two labelled arrays, as one batched matmul."""
    sizes = dict(zip([*left, *right], a.shape + b.shape, strict=True))
    if any(sizes[label] != size for label, size in zip(left, a.shape, strict=True)):
        raise ValueError(f"shapes {a.shape} and {b.shape} do not agree on the axes that they share")
    shared = [label for label in dict.fromkeys(left) if label in right]
    batch = [label for label in shared if label in wanted]
    summed = [label for label in shared if label not in wanted]
    rows = [label for label in wanted if label in left and label not in right]
    columns = [label for label in wanted if label in right and label not in left]

    def as_matrices(x: Node, labels: Labels, down: Labels, across: Labels) -> Node:
        kept = [*batch, *down, *across]
        ordered = _arranged(x if set(labels) <= set(kept) else retyped(x, dtype), labels, kept)
        height, width = (math.prod(sizes[label] for label in group) for group in (down, across))
        return reshape(ordered, [*(sizes[label] for label in batch), height, width])

    a, b = as_matrices(a, left, rows, summed), as_matrices(b, right, summed, columns)
    product = matmul(a, b, dtype) if summed else elementwise("multiply", retyped(a, dtype), retyped(b, dtype))
    labels = [*batch, *rows, *columns]
    return _arranged(reshape(product, [sizes[label] for label in labels]), labels, wanted)


def einsum(terms: Sequence[tuple[Node, Labels]], wanted: Labels, dtype: DType) -> Node:
    """Contracts labelled arrays from left to right. An axis of size 1 broadcasts against a longer one."""
    longest = {label: size for x, labels in terms for label, size in zip(labels, x.shape, strict=True) if size != 1}
    squeezed = []
    for x, labels in terms:
        kept = [(label, size) for label, size in zip(labels, x.shape, strict=True) if size != 1 or label not in longest]
        squeezed.append((reshape(x, [size for _, size in kept]), [label for label, _ in kept]))
    (x, labels), *others = squeezed
    for place, (other, other_labels) in enumerate(others):
        needed = set(wanted).union(*(later for _, later in others[place + 1 :]))
        result = [label for label in dict.fromkeys([*labels, *other_labels]) if label in needed]
        x, labels = _contracted(x, labels, other, other_labels, result, dtype), result
    return _arranged(retyped(x, dtype), labels, wanted)
