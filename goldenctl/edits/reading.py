"""Edits what is read: an input in another order or format, or another tensor."""

from collections.abc import Iterator
from functools import partial

from goldenctl.edits.edit import Change, Edit, Odds, first_along, flipped, on_operand, regrouped, replaced_by
from goldenctl.edits.idioms import ARITHMETIC, VARYING, is_move, varying
from goldenctl.edits.outline import Outline, Site, applies_to
from goldenctl.graph import moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import behind, step
from goldenctl.tensors.dtypes import BFLOAT16, DTYPES, E4M3, E5M2, FLOAT16, DType
from goldenctl.tensors.layouts import NZ_ROWS, default_c0

_MISREAD = {FLOAT16: BFLOAT16, E4M3: E5M2}
_MISREAD |= {DTYPES[f"int{bits}"]: DTYPES[f"uint{bits}"] for bits in (4, 8, 16)}
_MISREAD |= {other: own for own, other in _MISREAD.items()}
_NEAREST = 4  # other tensors that an operand may be mistaken for
_EARLIER = 2


def _other_major(x: Node) -> Node:
    """Reads the same memory as if it held the transposed matrix."""
    return moves.moveaxis(moves.reshape(x, (*x.shape[:-2], *x.shape[:-3:-1])), -1, -2)


def _row_for_column(x: Node) -> Node:
    return moves.reshape(x, (*x.shape[:-2], *(1, *x.shape)[:-3:-1]))


@applies_to(varying(("matmul", *ARITHMETIC)))
def transposed(site: Site, node: Node) -> Iterator[Edit]:
    for place, arg in enumerate(node.args):
        if node.op == "matmul" and min(arg.shape[-2:]) > 1:
            is_square = arg.shape[-1] == arg.shape[-2]
            change: Change = partial(moves.moveaxis, source=-1, target=-2) if is_square else _other_major
            how = "transposed" if is_square else "read as if it were stored transposed"
            yield site.edit(f"{site.say(arg)} is {how} in {site.say()}", on_operand(place, change))
        elif node.ndim > 1 and node.shape[-1] == node.shape[-2] > 1 and arg.shape and 1 in (1, *arg.shape)[-2:]:
            words = f"{site.say(arg)} is spread along the other axis in {site.say()}"
            yield site.edit(words, on_operand(place, _row_for_column))


def _pairs_swapped(x: Node) -> Node:
    return moves.reshape(flipped(moves.reshape(x, (-1, 2)), [1]), x.shape)


def _nibbles_swapped(x: Node) -> Node:
    """Swaps the nibbles of bytes that the formula unpacks by itself."""
    codes, four = steps.cast(x, DTYPES["uint8"]), constant(4, DTYPES["uint8"])
    return steps.cast(codes.then("left_shift", four).then("bitwise_or", codes.then("right_shift", four)), x.dtype)


def _read_as(dtype: DType, x: Node) -> Node:
    if not dtype.is_float:
        return steps.cast(steps.cast(x, dtype), DTYPES["int32"])
    return steps.retyped(steps.elementwise("reinterpret", x, dtype=dtype), x.dtype)


def _is_unpacked(outline: Outline, x: Node) -> bool:
    reached = outline.descendants([x], lambda node: is_move(node) or node.op == "cast")
    return any(each.op in ("right_shift", "bitwise_and") for node in reached for each in outline.readers[node])


def _misreadings(outline: Outline, x: Node) -> Iterator[tuple[str, Change]]:
    """Yields the wrong ways to read an input, each with words in which `{}` stands for its name."""
    if x.dtype.bits == 4 and x.size % 2 == 0:
        yield "the two nibbles of each byte of {} are swapped", _pairs_swapped
    if x.dtype.bits == 8 and _is_unpacked(outline, x):
        yield "the two nibbles of each byte of {} are swapped", _nibbles_swapped
    if other := _MISREAD.get(x.dtype):
        yield f"{{}} is read as {other}, not as {x.dtype}", partial(_read_as, other)
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    for axis in long:
        along = f" along axis {axis}" if x.ndim > 1 else ""
        yield f"{{}} is read backwards{along}", partial(flipped, axes=[axis])
        yield f"{{}} is read one place too late{along}", partial(moves.rolled, shift=-1, axis=axis)
        yield f"{{}} is read one place too early{along}", partial(moves.rolled, shift=1, axis=axis)
        yield f"{{}} is always read at index 0{along}", partial(first_along, axis)
        if x.shape[axis] % 2 == 0 and x.shape[axis] > 2:
            yield f"the halves of {{}} are exchanged{along}", partial(moves.rolled, shift=x.shape[axis] // 2, axis=axis)
    if len(long) < 2:
        return
    rows, columns, c0 = x.shape[-2], x.shape[-1], default_c0(x.dtype)
    yield "{} is read as if its last two axes were exchanged", _other_major
    if rows % NZ_ROWS == 0 and columns % c0 == 0 and columns > c0:
        yield "{} is read as NZ, though it is stored as ND", partial(regrouped, columns // c0, rows, c0)
        yield "{} is read as ND, though it is stored as NZ", partial(regrouped, rows, columns // c0, c0)
    if x.ndim == 4:
        yield "the last two axes of {} are both read backwards", partial(flipped, axes=[2, 3])
        yield "{} is read as NHWC, though it is stored as NCHW", partial(regrouped, rows * columns, x.shape[1], 1)


@applies_to(step("input"))
def inputs(site: Site, node: Node) -> Iterator[Edit]:
    x, outline = node, site.outline
    for words, change in _misreadings(outline, x):
        is_of_packing = change in (_pairs_swapped, _nibbles_swapped)
        yield site.edit(words.replace("{}", site.say()), change, Odds.USUAL if is_of_packing else Odds.UNUSUAL)
    packed = [each for each in outline.nodes if each.op == "input" and each.dtype.bits == 4 and each.size % 2 == 0]
    if len(packed) > len(site.nodes) and x in packed and outline.is_first("nibbles"):
        words = "the two nibbles of each byte are swapped, in every input"
        yield site.edit(words, dict.fromkeys(packed, _pairs_swapped))
    if len(site.nodes) == 2:
        one, two = site.nodes
        exchanged = {one: replaced_by(two), two: replaced_by(one)}
        yield site.edit(f"{site.say(one)} and {site.say(two)} are exchanged", exchanged)
    for other in outline.sites:
        is_alike = other.node.op == "input" and (other.node.size, len(other.nodes)) == (x.size, len(site.nodes))
        if not is_alike or other.node is x or other.node.dtype.is_float != x.dtype.is_float:
            continue
        pairs = list(zip(site.nodes, other.nodes, strict=True))
        taken = {a: replaced_by(moves.reshape(b, a.shape)) for a, b in pairs}
        yield site.edit(f"{other.say()} is read in place of {site.say()}", taken, Odds.UNUSUAL)
        if other.node.number > x.number:
            given = {b: replaced_by(moves.reshape(a, b.shape)) for a, b in pairs}
            yield site.edit(f"{site.say()} and {other.say()} are exchanged", taken | given)


def _nearest(site: Site, number: int) -> Node:
    return min(site.nodes, key=lambda node: abs(node.number - number))


def _leaves_its_function(outline: Outline, node: Node) -> bool:
    caller = node.place and node.place.caller
    return node.op == "input" or any(each.place and each.place.caller is not caller for each in outline.readers[node])


@applies_to(VARYING.where(lambda node: not is_move(node) or node.op in ("slice", "gather")))
def other_operands(site: Site, node: Node) -> Iterator[Edit]:
    """Proposes that a step reads another tensor of the same shape, in place of one operand."""
    outline = site.outline
    later = set(outline.descendants([node], lambda _: True))
    for place, arg in enumerate(node.args):
        if arg.is_constant or (arg.place is node.place and node.place) or arg in node.args[:place]:
            continue
        alike = [
            each
            for each in outline.sites
            if (each.node.shape, each.node.dtype.is_float) == (arg.shape, arg.dtype.is_float)
            and behind(each.node, ("retype",)) is not behind(arg, ("retype",))
            and (each.node not in later and not each.node.is_constant and each.ends_a_call)
        ]
        nearest = sorted(alike, key=lambda each: abs(each.node.number - node.number))
        sources = set(ancestors([arg]))
        # What an operand was made from may lie far back, as the input of a norm does.
        earlier = [each for each in nearest if each.node in sources and _leaves_its_function(outline, each.node)]
        for other in dict.fromkeys([*nearest[:_NEAREST], *earlier[:_EARLIER]]):
            distance = other.node.number - node.number
            rewired = {each: (each.args[place], _nearest(other, each.number + distance)) for each in site.nodes}
            words = f"{other.say()} is read in place of {site.say(arg)}, in {site.say()}"
            yield site.edit(words, {}, Odds.UNUSUAL, rewired=rewired)
