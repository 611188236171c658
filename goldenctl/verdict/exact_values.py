"""Evaluates a formula in float64, without the last rounding that makes its golden."""

from collections.abc import Callable

from goldenctl.engine.execute import Wanted, run
from goldenctl.engine.masked_keys import without_hidden_keys
from goldenctl.engine.merge_writes import with_patches_joined
from goldenctl.model.decisions import with_choices
from goldenctl.model.formula import Formula
from goldenctl.model.kernel import Kernel
from goldenctl.support.parallel import Crew
from goldenctl.tensors.boxes import Box
from goldenctl.tensors.dtypes import Array
from goldenctl.tensors.spec import TensorSpec


def each_exact_tile(formula: Formula, spec: TensorSpec, take: Callable[[Box, Array], None], crew: Crew) -> None:
    """Calls `take` with each tile of an output's exact value, on several threads and in any order."""
    kernel = Kernel(formula.arithmetic())
    chosen = with_choices([formula.tensor(spec.name)], formula.choices, bool(formula.alternatives))
    (root,) = with_patches_joined(without_hidden_keys(kernel.outputs(chosen, [spec.dtype]), crew))
    run([Wanted.one(root, lambda box, x: take(box, x.value))], kernel.machine, crew)
