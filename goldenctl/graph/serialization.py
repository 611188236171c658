"""A graph as JSON. It is data: reading one runs no code, and every step in it is checked."""

import base64
import json
import os
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from goldenctl.errors import GoldenctlError
from goldenctl.graph.leaves import Data
from goldenctl.graph.node import Code, Node, ancestors, new_node
from goldenctl.graph.source_locations import Listing, Place, Spot
from goldenctl.tensors.dtypes import Array, DType, as_dtype, carrier
from goldenctl.tensors.views import View

_MOST_CONSTANTS = 1 << 21  # elements; a formula with more is not kept
_FOR_BUILDING = ("earlier", "view")  # parameters that only the building of a graph uses, or that it gives anew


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


def _places_as_json(nodes: list[Node]) -> tuple[dict[Place | None, int | None], dict[str, Any]]:
    """Numbers the nodes' places, and lists their source. Folders are left out, so all machines write the same."""
    places = dict.fromkeys(each for node in nodes if node.place for each in reversed(node.place.chain()))
    numbers: dict[Place | None, int | None] = {None: None, **{each: number for number, each in enumerate(places)}}
    listings = list(dict.fromkeys(each.spot.listing for each in places))
    rows = []
    for place in places:
        spot, file = place.spot, listings.index(place.spot.listing)
        rows.append([file, spot.line, spot.number, spot.columns, numbers[place.caller], place.is_gradient])
    return numbers, {"files": [[os.path.basename(each.file), each.lines] for each in listings], "places": rows}


def _places_from_json(document: Mapping[str, Any]) -> dict[int | None, Place | None]:
    listings = []
    for file, lines in document["files"]:
        listings.append(Listing(str(file)))
        listings[-1].lines = {int(number): str(text) for number, text in lines.items()}
    places: dict[int | None, Place | None] = {None: None}
    for place, (file, line, number, columns, caller, is_gradient) in enumerate(document["places"]):
        spot = Spot(listings[file], int(line), int(number), columns and (int(columns[0]), int(columns[1])))
        places[place] = Place(spot, places[caller], bool(is_gradient))
    return places


def to_json(results: Mapping[str, Node], is_needed: bool = False) -> str | None:
    """Writes a graph as text. Gives None if it holds code, or very many constants and is not needed."""
    nodes = ancestors(results.values())
    if any(isinstance(value, Code) for node in nodes for value in node.params.values()):
        return None
    if not is_needed and sum(node.size for node in nodes if node.op == "constant") > _MOST_CONSTANTS:
        return None
    numbers = {node: number for number, node in enumerate(nodes)}
    places, sources = _places_as_json(nodes)
    steps = []
    for node in nodes:
        params = {key: value for key, value in node.params.items() if key not in _FOR_BUILDING}
        operands = [numbers[arg] for arg in node.args]
        steps.append([node.op, operands, node.shape, node.dtype.name, params, places[node.place]])
    document = {"steps": steps, "results": {name: numbers[node] for name, node in results.items()}, **sources}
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
    """Reads the results of a graph from text. `known` has the names of the primitives."""
    nodes: list[Node] = []
    try:
        document = json.loads(text)
        places = _places_from_json(document)
        for op, operands, sizes, spelling, given, place in document["steps"]:
            shape, dtype = tuple(map(int, sizes)), as_dtype(spelling)
            params = {key: _decoded(value, shape, dtype) for key, value in given.items()}
            if op == "input":
                params["view"] = view_of(params["name"])
            is_misread = op == "input" and params["view"].shape != shape
            if op not in known or min((*shape, *operands), default=0) < 0 or is_misread:
                raise ValueError(f"step {len(nodes)} is not valid")
            args = tuple(nodes[number] for number in operands)
            nodes.append(new_node(op, args, shape, dtype, params, places[place]))
        return {name: nodes[number] for name, number in document["results"].items()}
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise GoldenctlError(f"the formula beside the golden is damaged: {error}") from None
