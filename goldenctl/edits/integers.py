"""The slips of integer code: C's division, signed shifts, bit masks, and zero points that are off."""

from collections.abc import Iterator
from functools import partial

from goldenctl.edits.edit import Edit, Odds, on_operand, with_op
from goldenctl.edits.outline import Site, is_move
from goldenctl.graph import steps
from goldenctl.graph.leaves import constant, full, scalar_of
from goldenctl.graph.node import Node
from goldenctl.tensors.dtypes import DTYPES

_AS_IN_C = "as in C, where a quotient is rounded towards zero"
_AS_IN_PYTHON = "as in Python, where a quotient is rounded down"
_OTHER_DIVISION = {
    "floor_quotient": ("trunc_quotient", _AS_IN_C),
    "remainder": ("fmod", _AS_IN_C),
    "integer_remainder": ("integer_fmod", _AS_IN_C),
    "trunc_quotient": ("floor_quotient", _AS_IN_PYTHON),
    "fmod": ("remainder", _AS_IN_PYTHON),
    "integer_fmod": ("integer_remainder", _AS_IN_PYTHON),
}
_ZERO_POINTS = (0, 8, 128)


def _truncated(node: Node) -> Node:
    a, b = node.args
    return node.rebuilt([steps.elementwise("subtract", a, with_op("integer_fmod")(node)), b])


def _of_other_sign(bits: int, is_signed: bool, node: Node) -> Node:
    other = steps.cast(node.args[0], DTYPES[f"{'int' if is_signed else 'uint'}{bits}"])
    return steps.cast(other.then("right_shift", steps.cast(node.args[1], other.dtype)), node.dtype)


def _constant(value: int, x: Node) -> Node:
    return full(x.shape, value, x.dtype)


def semantics(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.is_constant:
        return
    if node.op in _OTHER_DIVISION:
        op, words = _OTHER_DIVISION[node.op]
        yield site.edit(f"the division is {words}", with_op(op))
    elif node.op == "integer_floor_divide":
        yield site.edit(f"the division is {_AS_IN_C}", _truncated)
    elif node.op == "right_shift":
        for bits in (bits for bits in (8, 16, 32, 64) if bits <= node.dtype.bits):
            yield site.edit(f"the shift takes {bits} bits as signed", partial(_of_other_sign, bits, True))
            yield site.edit(f"the shift takes {bits} bits as unsigned", partial(_of_other_sign, bits, False))
    elif node.op == "bitwise_and" and (own := scalar_of(node.args[1])):
        for value in (value for value in (own // 2, 2 * own + 1) if value <= node.dtype.max):
            yield site.edit(f"the bit mask is {value:#x}, not {own:#x}", on_operand(1, partial(_constant, value)))


def _plus(amount: int, x: Node) -> Node:
    wide = x if x.dtype.is_float else steps.cast(x, DTYPES["int64" if x.dtype.bits > 32 else "int32"])
    return wide.then("add", constant(amount, wide.dtype))


def off_by_one(site: Site) -> Iterator[Edit]:
    """A gain that is stored less 1, positions that start at 1, or a zero point of another convention."""
    node = site.node
    is_counted = node.dtype.kind == "int" and not is_move(node) and node.op != "index" and site.ends_a_call
    is_position = node.is_constant and node.op in ("retype", "cast") and node.args[0].op == "iota"
    if not (node.op == "input" or is_counted or is_position) or node.dtype.kind == "bool":
        return
    edit = partial(site.edit, odds=Odds.UNUSUAL)
    subject = "the count" if is_position else site.say()
    yield edit(f"1 is added to {subject}", partial(_plus, 1))
    yield edit(f"1 is subtracted from {subject}", partial(_plus, -1))
    for value in (value for value in _ZERO_POINTS if node.op == "input" and value <= node.dtype.max):
        if not node.dtype.is_float or (value and node.size < site.outline.result.size):
            yield edit(f"{subject} is taken to be {value} everywhere", partial(_constant, value))
