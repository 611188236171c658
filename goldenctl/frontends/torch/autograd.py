"""Notes the source line that each backward step belongs to, and what each gradient is the gradient of."""

from collections.abc import Iterator
from typing import Any

import torch

from goldenctl.frontends.torch.captured_tensors import Captures
from goldenctl.frontends.torch.tensor import RecordedTensor
from goldenctl.graph.leaves import full
from goldenctl.graph.node import current_place, make, open_graph
from goldenctl.graph.source_locations import Place

DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class BackwardPlaces:
    """Finds the source of backward steps. Autograd numbers its nodes, and makes each just before its forward call."""

    def __init__(self) -> None:
        self._next = torch.autograd._get_sequence_nr()
        self._places: dict[int, Place | None] = {}

    def origin(self) -> Place | None:
        """Gives the place of a backward step, or None for any other. It must be called for every ATen call."""
        if (following := torch.autograd._get_sequence_nr()) != self._next:
            self._next, self._places[following - 1] = following, current_place()
        running, graph = torch._C._current_autograd_node(), open_graph()
        if running is None or isinstance(running, torch.autograd.function.BackwardCFunction):
            return None  # A custom function's backward has lines of its own.
        forward = self._places.get(running._sequence_nr())
        return graph.locator.of_gradient(forward) if forward and graph and graph.locator else None


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else [given]


def _leaf_tensors(results: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    pending, seen = [each.grad_fn for each in results], set()
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen.add(step)
            pending += [following for following, _ in step.next_functions]
            if hasattr(step, "variable"):
                yield step.variable


def differentiate(func: Any, args: Any, kwargs: dict[str, Any], captures: Captures) -> Any:
    """Calls one of DIFFERENTIATING, and notes in the graph what it has worked out."""
    results, is_returned = _as_list(args[0]), func is torch.autograd.grad
    given = next((kwargs[key] for key in ("grad_outputs", "grad_tensors", "gradient") if key in kwargs), None)
    wanted = _as_list(args[1]) if is_returned else [each for each in _leaf_tensors(results) if each.grad is None]
    returned, graph = func(*args, **kwargs), open_graph()
    if graph is None or not all(isinstance(each, torch.Tensor) for each in (*results, *wanted)):
        return returned
    pairs = []
    incoming = [None] * len(results) if given is None else _as_list(given)
    for result, gradient in zip(results, incoming, strict=False):
        node = captures.stand_in_for(result).node
        pairs += [node, full(node.shape, 1, node.dtype) if gradient is None else captures.stand_in_for(gradient).node]
    found = returned if is_returned else [each.grad for each in wanted]
    for x, gradient in zip(wanted, found, strict=True):
        if isinstance(gradient, RecordedTensor):
            node = gradient.node
            graph.gradients[node] = make("gradient", [captures.stand_in_for(x).node, *pairs], node.shape, node.dtype)
    return returned
