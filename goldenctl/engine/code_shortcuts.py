"""Large outputs that can be made from their inputs' codes, without decoding each element."""

import numpy as np

from goldenctl.engine.merge_writes import with_patches_joined
from goldenctl.graph import leaves
from goldenctl.graph.moves import MOVES
from goldenctl.graph.node import Node, ancestors, make, remade
from goldenctl.graph.tags import moved_tags
from goldenctl.model.rules.primitive import is_elementwise, moved_operands
from goldenctl.tensors.codec import encode
from goldenctl.tensors.dtypes import DTYPES, DType
from goldenctl.tensors.views import InMemory, Recoded

_CODES = 1 << 16


def _codes_of(node: Node) -> Node:
    """Gives an input as the unsigned integers that its file holds."""
    dtype = DTYPES[f"uint{node.dtype.bits}"]
    return leaves.of_input(node["name"], Recoded(node["view"], dtype, lambda codes: codes.view(dtype.storage)))


def _is_surely_moved(node: Node) -> bool:
    if node.op == "gather":  # Indices that come from floats may be in doubt.
        return not any(each.dtype.is_float for each in ancestors(node.args[1:]))
    return node.op in (*MOVES, "input") or leaves.scalar_of(node) == 0


def moved_codes(result: Node, dtype: DType) -> Node | None:
    """Gives the same moves on the inputs' codes, if a large output of floats is only moved."""
    if not dtype.is_float or dtype.bits < 8 or result.size < _CODES:
        return None
    nodes = ancestors([result], moved_operands)
    if not all(node.dtype is dtype and _is_surely_moved(node) for node in nodes):
        return None
    codes, tags = DTYPES[f"uint{dtype.bits}"], dict[Node, Node | None]()
    for node in nodes:
        if node.op == "constant":
            tags[node] = leaves.constant(encode(node["data"].values, dtype).view(codes.storage), codes)
        else:
            tags[node] = _codes_of(node) if node.op == "input" else moved_tags(node, tags, codes)
    moved = tags[result]
    return moved and with_patches_joined([moved])[0]


def _is_pointwise(node: Node, result: Node) -> bool:
    if not node.dtype.is_float and node.op in ("add", "subtract", "multiply"):
        return False  # It would warn of overflows that the real inputs do not cause.
    is_map = is_elementwise(node) or node.op in ("input", "retype")
    return not node.shape or (node.shape == result.shape and is_map)


def over_every_code(result: Node) -> tuple[Node, Node] | None:
    """Gives the codes of a function's one 16-bit input, and the function of all 65,536 codes, if it can."""
    nodes = ancestors([result]) if result.size > 2 * _CODES else []
    inputs = [node for node in nodes if node.op == "input"]
    if len(inputs) != 1 or not all(_is_pointwise(node, result) for node in nodes):
        return None
    (x,) = inputs
    if x.dtype.bits != 16 or not x.shape:
        return None
    every = leaves.of_input(x["name"], InMemory(np.arange(_CODES, dtype=np.uint16).view(x.dtype.storage), x.dtype))

    def remake(node: Node, args: list[Node]) -> Node:
        return every if node is x else make(node.op, args, every.shape, node.dtype, **node.params)

    return _codes_of(x), remade([result], remake, only={node for node in nodes if node.shape})[0]
