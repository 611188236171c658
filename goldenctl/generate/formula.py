"""Calling a case's formula, and checking what it returns."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from goldenctl.catalog.case import Case
from goldenctl.errors import GoldenctlError
from goldenctl.evaluation.arithmetic import arithmetic_for
from goldenctl.evaluation.derive import Formula
from goldenctl.generate.slabs import Slabs
from goldenctl.graph import leaves, moves
from goldenctl.graph.node import Node
from goldenctl.ops.plugins import blamed
from goldenctl.parallel import Crew
from goldenctl.recording.array import Recorded, lift
from goldenctl.recording.creating import recording_new_arrays
from goldenctl.recording.session import recording
from goldenctl.tensors.boxes import Box, extents
from goldenctl.tensors.views import View


def call_formula(case: Case, inputs: Mapping[str, Any], slab: Box) -> dict[str, Node]:
    """On the inputs of one slab, which may be the whole case."""
    op, slabs = case.op, Slabs(case.signature)
    offered = {
        **case.parameters,
        "dtype": case.dtype,
        "out_dtype": case.out_dtype,
        "accumulate": case.accumulator,
        "slab": slabs.named(slab),
    }
    arguments = {name: offered[name] for name in op.formula_arguments if name in offered and name not in op.input_names}
    with blamed(op):
        results = {
            name: lift(each).node for name, each in _by_name(case, op.formula(**{**arguments, **inputs})).items()
        }
    for name, tensor in case.signature.outputs.items():
        if results[name].shape != (shape := extents(slabs.box(tensor, slab))):
            raise GoldenctlError(f"{op.name} returned {name} with shape {list(results[name].shape)}, not {list(shape)}")
    return results


def _by_name(case: Case, returned: Any) -> dict[str, Any]:
    names = list(case.outputs)
    if isinstance(returned, Mapping):
        returned = [returned[name] for name in names if name in returned]
    elif not isinstance(returned, tuple | list):
        returned = [] if returned is None else [returned]
    if len(returned) != len(names):
        raise GoldenctlError(f"{case.op.name} returned {len(returned)} results for the outputs {', '.join(names)}")
    return dict(zip(names, returned, strict=True))


def record(case: Case, inputs: Mapping[str, View], crew: Crew, slab: Box | None = None) -> Formula:
    slabs, is_users = Slabs(case.signature), not case.op.family
    slab = slabs.whole if slab is None else slab
    nodes = {name: leaves.of_input(name, view) for name, view in inputs.items()}
    dtypes = {name: spec.dtype for name, spec in case.outputs.items()}
    provisional = arithmetic_for(case.declared, list(nodes.values()), [], list(dtypes.values()))
    with recording(provisional, crew, has_lines=is_users), recording_new_arrays() if is_users else nullcontext():
        arrays = {}
        for name, tensor in case.signature.inputs.items():
            spans = tuple(range(side.start, side.stop) for side in slabs.box(tensor, slab))
            arrays[name] = Recorded(moves.part(nodes[name], spans))
        return Formula(call_formula(case, arrays, slab), case.declared, case.op.ulps, dtypes)
