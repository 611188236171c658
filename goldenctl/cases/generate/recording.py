"""Calls a case's formula to record it, and checks what it returns."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from goldenctl.cases.catalog.case import Case
from goldenctl.cases.generate.slabs import Slabs
from goldenctl.errors import GoldenctlError
from goldenctl.frontends.functions import node_of, torch_call
from goldenctl.frontends.numpy.array import lift
from goldenctl.frontends.numpy.calling import Call, NumpyCall
from goldenctl.frontends.numpy.session import recording
from goldenctl.frontends.operators.plugins import as_operators_code
from goldenctl.graph import leaves, moves
from goldenctl.graph.node import Node
from goldenctl.inputs.sampling import scalar_view
from goldenctl.inputs.streams import stream_key
from goldenctl.model.arithmetic import arithmetic_for
from goldenctl.model.formula import Formula, with_alternatives
from goldenctl.support.parallel import Crew
from goldenctl.support.parameters import require
from goldenctl.tensors import trees
from goldenctl.tensors.boxes import Box, extents
from goldenctl.tensors.views import View


def call_formula(
    case: Case, inputs: Mapping[str, Any], slabs: Slabs, slab: Box, call: Call | None = None
) -> dict[str, Node]:
    """Calls the formula on one slab, which may be the whole case. The inputs are plain arrays, or nodes for `call`."""
    op = case.op
    dtypes = {"dtype": case.dtype, "out_dtype": case.out_dtype, "accumulate": case.accumulator}
    offered = {**case.parameters, **dtypes, "slab": slabs.named(slab)}
    arguments = {name: offered[name] for name in op.formula_arguments if name in offered and name not in op.input_names}
    originals = inputs
    if call:
        inputs = {name: call.argument(node) for name, node in originals.items()}
        arguments |= {name: call.dtype(each) for name, each in arguments.items() if name in dtypes and each}
    with as_operators_code(op):
        with call.running() if call and not op.family else nullcontext():
            returned = op.formula(**{**arguments, **inputs})
        if returned is None and call:  # It may have written to its arguments instead.
            returned = [x for name, x in inputs.items() if call.is_changed(x, originals[name])]
        results = {
            name: node_of(call or NumpyCall(), each if case.op.torch else lift(each))
            for name, each in _by_name(case, returned).items()
        }
    for name, tensor in case.signature.outputs.items():
        if results[name].shape != (shape := extents(slabs.box(tensor, slab))):
            raise GoldenctlError(f"{op.name} returned {name} with shape {list(results[name].shape)}, not {list(shape)}")
    return results


def _by_name(case: Case, returned: Any) -> dict[str, Any]:
    names = list(case.outputs)
    if isinstance(returned, Mapping):
        returned = [returned[name] for name in names if name in returned]
    results = [each for _, each in trees.leaves(returned)] if case.op.torch else returned
    if not isinstance(results, tuple | list):
        results = [] if results is None else [results]
    if len(results) != len(names):
        raise GoldenctlError(f"{case.op.name} returned {len(results)} results for the outputs {', '.join(names)}")
    return dict(zip(names, results, strict=True))


def record(case: Case, inputs: Mapping[str, View], crew: Crew, slab: Box | None = None) -> Formula:
    """Records a case's formula on its inputs, or on one slab of them."""
    new_call = partial(torch_call, seed=stream_key(case.seed, case.name)) if case.op.torch else NumpyCall
    return with_alternatives(lambda choice: record_call(case, inputs, crew, new_call(), slab, choice))


def record_call(
    case: Case, inputs: Mapping[str, View], crew: Crew, call: Call, slab: Box | None = None, choice: int = 0
) -> Formula:
    """Records one call of the formula. `choice` says which way it takes at a near tie that steers it."""
    slabs = Slabs(case.signature)
    slab = slabs.whole if slab is None else slab
    nodes = {name: leaves.of_input(name, view) for name, view in inputs.items() if name in case.signature.inputs}
    nodes |= {name: leaves.constant(scalar_view(each).values(), each.spec.dtype) for name, each in case.scalars.items()}
    dtypes = {name: spec.dtype for name, spec in case.outputs.items()}
    provisional = arithmetic_for(case.declared, list(nodes.values()), [], list(dtypes.values()))
    with call.session(), recording(provisional, crew, not case.op.family, choice) as graph:
        parts = {}
        for name, tensor in case.signature.inputs.items():
            spans = tuple(range(side.start, side.stop) for side in slabs.box(tensor, slab))
            parts[name] = moves.part(nodes[name], spans)
        results = call_formula(case, parts, slabs, slab, call)
    for name in graph.stages:
        require(name not in inputs, f"the stage {name!r} has the name of an input")
    formula = Formula.recorded(results, graph, case.declared, case.op.ulps)
    return replace(formula, dtypes=dtypes, builtin=case.op.name if case.op.family else "")
