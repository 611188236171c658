"""Proposes the bugs that kernels have, as small edits of a formula's graph. The callers test them against a dump."""

from goldenctl.edits import (
    activations,
    arithmetic,
    arrangement,
    formats,
    integers,
    masks,
    pairing,
    reading,
    reductions,
    softmax,
    source_lines,
    sums,
)
from goldenctl.edits.outline import Family

# Nearly any edit can give zeros or NaN. These do so for a reason that lies in the inputs.
OF_CONSTANT_RESULTS: tuple[Family, ...] = (
    reductions.padding,
    formats.overflows,
    softmax.overflows,
    activations.overflows,
    arithmetic.guards,
)
# The errors of these edits may be as small as those of 16-bit steps. The likeliest comes first.
SLIGHT: tuple[Family, ...] = (
    source_lines.shared_constants,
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
    source_lines.skipped_calls,
    activations.functions,
    arithmetic.operands,
    arithmetic.orders,
)
ROUNDINGS: tuple[Family, ...] = (formats.rounded_constants, formats.narrower)  # These may mimic them.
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
        sums.single_tiles,
        reductions.padded_variances,
        softmax.slips,
        *OF_CONSTANT_RESULTS,
        formats.modes,
        reading.transposed,
        source_lines.skipped_calls,
        source_lines.values_read,
        source_lines.values_made,
        source_lines.shared_constants,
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
        formats.narrower_calls,
    ),
)
