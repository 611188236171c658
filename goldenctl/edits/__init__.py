"""The bugs that kernels have, as small edits of a formula's graph. This package proposes them, and tests none."""

from collections.abc import Callable, Iterable

from goldenctl.edits import (
    activations,
    arithmetic,
    arrangement,
    formats,
    integers,
    lines,
    masks,
    pairing,
    reading,
    reductions,
    softmax,
    sums,
)
from goldenctl.edits.edit import Hypothesis
from goldenctl.edits.outline import Site

Family = Callable[[Site], Iterable[Hypothesis]]

# Nearly any edit can give zeros or NaN. These do so for a reason that lies in the inputs.
OF_CONSTANT_RESULTS: tuple[Family, ...] = (
    reductions.padding,
    formats.overflows,
    softmax.overflows,
    activations.overflows,
    arithmetic.guards,
)
# Edits whose errors may be as small as those of 16-bit steps, the likeliest first; and the roundings that may mimic them.
SLIGHT: tuple[Family, ...] = (
    lines.shared_constants,
    arithmetic.constants,
    formats.modes,
    softmax.slips,
    activations.activations,
    reductions.norms,
    sums.last_terms,
    masks.moved,
    masks.joined,
    formats.running_sums,
    arithmetic.factors,
    reading.skipped_calls,
    activations.functions,
    arithmetic.operands,
    arithmetic.orders,
    sums.lengths,
)
ROUNDINGS: tuple[Family, ...] = (formats.rounded_constants, formats.narrower)
# A search tries each round at every site, and may stop after any round.
ROUNDS: tuple[tuple[Family, ...], ...] = (
    (
        masks.moved,
        masks.joined,
        arithmetic.constants,
        arithmetic.operands,
        arithmetic.orders,
        integers.semantics,
        activations.functions,
        activations.activations,
        pairing.parts,
        pairing.repeats,
        reductions.reductions,
        reductions.norms,
        reductions.scans,
        reductions.orders,
        sums.lengths,
        sums.last_terms,
        softmax.slips,
        *OF_CONSTANT_RESULTS,
        formats.modes,
        reading.transposed,
        reading.skipped_calls,
        lines.values_read,
        lines.shared_constants,
        arrangement.axes,
        arrangement.pieces,
        arrangement.slices,
        arrangement.indices,
    ),
    (
        sums.ranges,
        reductions.recurrences,
        arithmetic.factors,
        reading.inputs,
        integers.off_by_one,
        reading.other_operands,
        formats.angles,
        formats.narrower,
    ),
)
