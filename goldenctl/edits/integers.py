"""Edits integer code: a division is as in C, a shift has the other sign, or a bit mask or a zero point is off."""

from collections.abc import Iterator
from functools import partial

from goldenctl.edits.edit import Edit, Odds, filled, on_operand, with_number, with_op
from goldenctl.edits.idioms import VARYING, is_move
from goldenctl.edits.outline import Site, applies_to
from goldenctl.graph import steps
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node
from goldenctl.graph.patterns import step
from goldenctl.tensors.dtypes import DTYPES

_IN_C = {"floor_quotient": "trunc_quotient", "remainder": "fmod", "integer_remainder": "integer_fmod"}
_IN_PYTHON = {in_c: op for op, in_c in _IN_C.items()}
_ZERO_POINTS = (0, 8, 128)
_POSITIONS = step(("retype", "cast"), step("iota"))


def _truncated(node: Node) -> Node:
    """Turns a floor division into one that rounds towards zero."""
    a, b = node.args
    return node.rebuilt([steps.elementwise("subtract", a, with_op("integer_fmod")(node)), b])


def _of_other_sign(bits: int, is_signed: bool, node: Node) -> Node:
    other = steps.cast(node.args[0], DTYPES[f"{'int' if is_signed else 'uint'}{bits}"])
    return steps.cast(other.then("right_shift", steps.cast(node.args[1], other.dtype)), node.dtype)


@applies_to(VARYING)
def semantics(site: Site, node: Node) -> Iterator[Edit]:
    if node.op in _IN_C or node.op == "integer_floor_divide":
        change = with_op(_IN_C[node.op]) if node.op in _IN_C else _truncated
        yield site.edit("the division is as in C, where a quotient is rounded towards zero", change)
    elif node.op in _IN_PYTHON:
        yield site.edit("the division is as in Python, where a quotient is rounded down", with_op(_IN_PYTHON[node.op]))
    elif node.op == "right_shift":
        for bits in (bits for bits in (8, 16, 32, 64) if bits <= node.dtype.bits):
            yield site.edit(f"the shift takes {bits} bits as signed", partial(_of_other_sign, bits, True))
            yield site.edit(f"the shift takes {bits} bits as unsigned", partial(_of_other_sign, bits, False))
    elif node.op == "bitwise_and" and (own := scalar_of(node.args[1])):
        for value in (value for value in (own // 2, 2 * own + 1) if value <= node.dtype.max):
            yield site.edit(f"the bit mask is {value:#x}, not {own:#x}", on_operand(1, filled(value)))


def _plus(amount: int, x: Node) -> Node:
    wide = x if x.dtype.is_float else steps.cast(x, DTYPES["int64" if x.dtype.bits > 32 else "int32"])
    return with_number(wide, "add", amount)


def off_by_one(site: Site) -> Iterator[Edit]:
    """Proposes a gain that is stored less 1, positions that start at 1, or a zero point of another convention."""
    node = site.node
    is_counted = node.dtype.kind == "int" and not is_move(node) and node.op != "index" and site.ends_a_call
    is_position = bool(_POSITIONS.match(node))
    if not (node.op == "input" or is_counted or is_position) or node.dtype.kind == "bool":
        return
    edit = partial(site.edit, odds=Odds.UNUSUAL)
    subject = "the count" if is_position else site.say()
    yield edit(f"1 is added to {subject}", partial(_plus, 1))
    yield edit(f"1 is subtracted from {subject}", partial(_plus, -1))
    for value in (value for value in _ZERO_POINTS if node.op == "input" and value <= node.dtype.max):
        if not node.dtype.is_float or (value and node.size < site.outline.result.size):
            yield edit(f"{subject} is taken to be {value} everywhere", filled(value))
