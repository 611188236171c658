"""The further roundings that a kernel may make in the operands of a matmul or of an addition."""

from collections import Counter

from goldenctl.graph.node import Node
from goldenctl.graph.patterns import ANY, behind, step, through
from goldenctl.model.arithmetic import Arithmetic, coarsest
from goldenctl.model.forms import Forms
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.facts import Facts, facts_of
from goldenctl.model.rules.matmul import own_variance
from goldenctl.model.rules.traits import CASTS, CONVERSIONS
from goldenctl.tensors.dtypes import FLOAT16, HF32, DType

_KEEPING_NORMALISED = CASTS | {"unjudged", "overflow", "reshape", "transpose"}
# A kernel may work out `a + (b - a) * w` as `a * (1 - w) + b * w`.
_START = ANY.named("start")
_INTERPOLATION = step("add", _START, step("multiply", step("subtract", ANY, _START), commutes=True), commutes=True)
_PRODUCT = through(CONVERSIONS | {"reshape", "transpose", "slice"}, step("matmul", ANY.named("left")))


def of_matmul(operands: list[Forms], arithmetic: Arithmetic, may_fold_scale: bool) -> tuple[list[Node], Facts]:
    """Gives a matmul's operands and facts. A cube unit takes 16-bit operands wherever the inputs have 16 bits."""
    formats = [x.half for x in operands if x.half and arithmetic.is_default]
    half = coarsest(formats) if formats else None
    args, in_float16 = [], []
    for x in operands:
        is_held = half is None or bool(x.held and (half.holds(x.held) or x.held.bits <= 16))
        args.append(x.read if is_held else x.read.then("may_round_exact", format=half))
        in_float16.append((x.held if is_held else half) is FLOAT16 and bool(x.sources))
    if arithmetic.steps is HF32:
        args = [each.then("may_round", format=HF32, facts=Facts(truncates=True)) for each in args]
    elif may_fold_scale and (folded := half or arithmetic.steps).bits == 16:
        unrounded = [place for place, x in enumerate(operands) if not x.sources]
        for place in unrounded[-1:]:
            args[place] = args[place].then("may_round", format=folded, facts=Facts(is_folded=True))
    is_normalised = bool(facts_of(behind(operands[0].stored, _KEEPING_NORMALISED)).is_normalised)
    return args, Facts(in_float16=tuple(in_float16), has_normalised_rows=is_normalised)


def of_addition(
    node: Node, operands: list[Forms], arithmetic: Arithmetic, machine: Machine, readers: Counter[Node]
) -> tuple[list[Node], Facts]:
    """Gives an addition's operands and facts. A kernel may reorder terms, or start a matmul's accumulator from one."""
    args, starts = [], []
    for arg, x in zip(node.args, operands, strict=True):
        is_partial = arg.op in ("add", "subtract") and readers[arg] < 2
        args.append(_as_partial_sum(x, arithmetic.step_of(node)) if is_partial else x.read)
        if arithmetic.steps.bits == 16 and (found := _INTERPOLATION.match(node)) and arg is found["start"]:
            for _ in ("its weight", "its product"):
                args[-1] = args[-1].then("may_round", format=arithmetic.steps)
        # What an accumulator starts from is in every partial sum. This is the variance for each square of it.
        product = _PRODUCT.match(arg)
        starts.append(2 * float(own_variance(1.0, 0.0, product["left"].shape[-1], machine)) if product else 0)
    return args, Facts(starts=tuple(reversed(starts)))


def _as_partial_sum(x: Forms, dtype: DType) -> Node:
    """Gives a sum whose error scales with its terms and not with its value, since a kernel may never form it."""
    facts = facts_of(x.stored)._replace(may_be_whole=False)
    if x.read is x.stored:
        return x.stored.rebuilt(x.stored.args, facts=facts) if facts_of(x.stored).may_be_whole else x.stored
    return x.read.rebuilt([x.stored.rebuilt(x.stored.args, facts=facts._replace(step=dtype))])
