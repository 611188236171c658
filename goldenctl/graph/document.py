"""A graph as JSON. It is data: reading one runs no code, and every step in it is checked."""

import base64
import json
import math
import os
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import Data
from goldenctl.graph.node import Node, ancestors
from goldenctl.tensors.dtypes import Array, DType, as_dtype, carrier
from goldenctl.tensors.views import View

_MOST_CONSTANTS = 1 << 21  # elements; a formula with more is not kept
_FOR_BUILDING = ("first", "hull", "view")  # parameters that only the building of a graph uses, or that it gives anew


def _text(values: Array) -> str:
    return base64.b64encode(np.ascontiguousarray(values).tobytes()).decode()


def _encoded(value: Any) -> Any:
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, DType):
        return {"dtype": value.name}
    if isinstance(value, Data):
        return {"values": _text(value.values), "doubts": None if value.doubts is None else _text(value.doubts)}
    return value.item()  # a NumPy scalar


def to_json(results: Mapping[str, Node]) -> str | None:
    """Files are named without their folders, so that the text is the same on every machine."""
    nodes = ancestors(results.values())
    if sum(node.size for node in nodes if node.op == "constant") > _MOST_CONSTANTS:
        return None
    numbers = {node: number for number, node in enumerate(nodes)}
    steps = [
        [
            node.op,
            [numbers[arg] for arg in node.args],
            node.shape,
            node.dtype.name,
            {key: value for key, value in node.params.items() if key not in _FOR_BUILDING},
            node.place and [os.path.basename(node.place[0]), node.place[1]],
        ]
        for node in nodes
    ]
    document = {"steps": steps, "results": {name: numbers[node] for name, node in results.items()}}
    return json.dumps(document, default=_encoded) + "\n"


def _decoded(value: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each, shape, dtype) for each in value)
    if not isinstance(value, dict):
        return value
    if "range" in value:
        return range(*value["range"])
    if "dtype" in value:
        return as_dtype(value["dtype"])
    values = np.frombuffer(base64.b64decode(value["values"]), carrier(dtype)).reshape(shape)
    return Data(values, value["doubts"] and np.frombuffer(base64.b64decode(value["doubts"])).reshape(shape))


def from_json(text: bytes, view_of: Callable[[str], View], known: Container[str]) -> dict[str, Node]:
    """`known` has the names of the primitives."""
    nodes: list[Node] = []
    try:
        document = json.loads(text)
        for op, operands, sizes, spelling, given, place in document["steps"]:
            shape, dtype = tuple(map(int, sizes)), as_dtype(spelling)
            params = {key: _decoded(value, shape, dtype) for key, value in given.items()}
            if op == "input":
                params["view"] = view_of(params["name"])
            is_misread = op == "input" and params["view"].shape != shape
            if op not in known or min((*shape, *operands), default=0) < 0 or is_misread:
                raise ValueError(f"step {len(nodes)} is not valid")
            args, line = tuple(nodes[number] for number in operands), place and (str(place[0]), int(place[1]))
            is_constant = op != "input" and all(arg.is_constant for arg in args)
            nodes.append(Node(op, args, shape, dtype, params, line, math.prod(shape), is_constant))
        return {name: nodes[number] for name, number in document["results"].items()}
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise GoldenctlError(f"the formula beside the golden is damaged: {error}") from None
