"""From a formula's graph to that of a right kernel: the same steps, with every rounding that it may make."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from goldenctl.graph import patterns
from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, ancestors
from goldenctl.graph.patterns import ANY, SQUARE, behind, through
from goldenctl.model.arithmetic import Arithmetic, coarsest
from goldenctl.model.declared import AS_WRITTEN, OTHER_ROUTE
from goldenctl.model.devices import FLUSHING
from goldenctl.model.final_rounding import without_final_cast
from goldenctl.model.identities import scaled_products, start_of_interpolation
from goldenctl.model.rewrites.table import GRAPH_REWRITES, rewritten_step
from goldenctl.model.rules import PRIMITIVES
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.facts import Facts, facts_of
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.matmul import own_variance
from goldenctl.model.rules.nonsmooth import COMPARISONS
from goldenctl.model.rules.primitive import carried
from goldenctl.model.rules.smooth import ARITHMETIC
from goldenctl.model.rules.traits import CASTS, CONVERSIONS, MEASURED, ROUNDED
from goldenctl.tensors.dtypes import FLOAT16, HF32, DType

_KEEPING_SIGN = VIEWS | CONVERSIONS | {"add", "multiply", "divide", "sum", "maximum", "sqrt"}
_KEEPING_SHARES = CASTS | {"unjudged", "overflow", "reshape", "transpose"}
_MEAN_SQUARE = through(CONVERSIONS | {"divide", "reshape"}, patterns.step("sum", through(CONVERSIONS, SQUARE)))
_MEAN_SQUARE_AND_EPSILON = patterns.step(
    "add", _MEAN_SQUARE, ANY.where(lambda node: (scalar_of(node) or 0) > 0), commutes=True
)
_PRODUCT = through(CONVERSIONS | {"reshape", "transpose", "slice"}, patterns.step("matmul", ANY.named("left")))


@dataclass(slots=True)
class Forms:
    """A node of the formula, as the kernel has it."""

    stored: Node  # as an output, whose rounding is the output's own
    read: Node  # as a later step reads it
    held: DType | None = None  # a format that holds the kernel's values of `read`
    half: DType | None = None  # the coarsest 16-bit format among the inputs that reach it
    has_data: bool = False  # whether an input of floats reaches it
    sources: int = 0  # a bit for each error that reaches it through element-wise steps alone
    is_positive: bool = False  # whether no error can take it to zero, as for a sum of exponentials


class Kernel:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.machine = Machine(arithmetic.base, arithmetic.accumulate, arithmetic.is_tree)
        self._forms: dict[Node, Forms] = {}
        self._bits = itertools.count()
        self._scaled: set[Node] = set()  # the matmuls into whose operands a kernel may fold a scale
        self._readers: Counter[Node] = Counter()

    def untranslated(self, root: Node) -> list[Node]:
        return ancestors([root], lambda node: [arg for arg in node.args if arg not in self._forms])

    def forms(self, root: Node) -> Forms:
        if root not in self._forms:
            for node in self.untranslated(root):
                if node not in self._forms:
                    self._forms[node] = self._translate(node)
        return self._forms[root]

    def outputs(self, results: Sequence[Node], dtypes: Sequence[DType]) -> list[Node]:
        """Each result as a kernel has it, just before it is stored in its dtype."""
        results = list(map(without_final_cast, results, dtypes))
        for rewrite in GRAPH_REWRITES:
            results = rewrite(results)
        self._readers = Counter(arg for node in ancestors(results) for arg in node.args)
        if self.arithmetic.route == OTHER_ROUTE:
            self._scaled = scaled_products(results)
        return list(map(self._output, results, dtypes))

    def _output(self, result: Node, dtype: DType) -> Node:
        """A last step in the output's own format is rounded once. One in another is rounded on the way."""
        forms, step = self.forms(result), self.arithmetic.step_of(result)
        if not dtype.is_float or dtype.bits < 16 or (dtype.bits == 16 and step.fraction < dtype.fraction):
            return forms.read
        if dtype.bits > 16 or result.dtype is dtype or result.dtype.bits != 16:
            return forms.stored
        if step is dtype and result.op in ROUNDED:  # Only the formula's own format is a further rounding.
            return forms.stored.then("may_round", format=result.dtype)
        return forms.read

    @cached_property
    def _for_tables(self) -> "Kernel":
        """Angles that no 16-bit input reaches are never worked out in 16 bits, where they would mean nothing."""
        return Kernel(replace(self.arithmetic, steps=self.arithmetic.base, is_default=False, follows_dtypes=False))

    @cached_property
    def _as_written(self) -> "Kernel":
        return Kernel(replace(self.arithmetic, steps=self.arithmetic.base, route=AS_WRITTEN))

    def _is_wide_table(self, node: Node) -> bool:
        arithmetic = self.arithmetic
        return node.is_constant and node.size > 1 and arithmetic.is_default and arithmetic.steps is not arithmetic.base

    def _table(self, node: Node) -> Forms:
        """What no input reaches, such as the weights of a resize, is worked out as written and then rounded once."""
        forms, step = self._as_written.forms(node), self.arithmetic.steps
        return Forms(forms.stored, forms.read.then("may_round_exact", format=step), step)

    def _translate(self, node: Node) -> Forms:
        if rewritten := rewritten_step(node):
            return self.forms(rewritten)
        operands = [self._forms[arg] for arg in node.args]
        if not operands:
            forms = self._leaf(node)
        elif places := carried(node):
            forms = self._carrying(node, operands, places)
        elif node.dtype.is_float and node.op in ROUNDED:
            forms = self._table(node) if self._is_wide_table(node) else self._rounding(node, operands)
        else:
            forms = self._other(node, operands)
        if node.params.get("overflows") or node.params.get("may_overflow"):
            facts = Facts(is_optional=not node.params.get("overflows"))
            forms.stored, forms.read = (each.then("overflow", facts=facts) for each in (forms.stored, forms.read))
        for x in operands:
            forms.half = coarsest([forms.half, x.half]) if forms.half and x.half else forms.half or x.half
            forms.has_data |= x.has_data
        if operands:
            forms.sources = self._sources(node, operands)
            forms.is_positive = _is_positive(node, operands)
        return forms

    def _sources(self, node: Node, operands: list[Forms]) -> int:
        inherited = 0
        for x in operands:
            inherited |= x.sources
        is_new = node.dtype.is_float and node.op in (*ROUNDED, "narrow", "may_round")
        is_elementwise = PRIMITIVES[node.op].kind == "map" or node.op in ("reshape", "broadcast", "retype")
        if is_elementwise and inherited:
            return inherited
        return 1 << next(self._bits) if is_new or inherited else 0

    def _leaf(self, node: Node) -> Forms:
        if not node.dtype.is_float:
            return Forms(node, node)
        arithmetic, is_input = self.arithmetic, node.op == "input"
        entering = arithmetic.base if is_input and arithmetic.is_default else arithmetic.step_of(node)
        if is_input:
            is_held = entering.holds(node.dtype)
        else:
            is_held = scalar_of(node) in (0, 1) or entering.bits == 64
        read = node if is_held else node.then("may_round_exact", format=entering)
        if not is_input:
            return Forms(node, read, entering)
        half = node.dtype if node.dtype.bits == 16 else None
        return Forms(node, read, node.dtype if is_held else entering, half, has_data=True)

    def _carrying(self, node: Node, operands: list[Forms], places: tuple[int, ...]) -> Forms:
        if node.op == "retype" and node.args[0].dtype.bits == 16:
            widened = node.rebuilt([operands[0].read])  # The step before it is rounded, whatever the output's format.
            return Forms(widened, widened, operands[0].held)
        stored = node.rebuilt(x.stored if place in places else x.read for place, x in enumerate(operands))
        formats = {operands[place].held for place in places if scalar_of(node.args[place]) is None}
        return Forms(stored, node.rebuilt(x.read for x in operands), formats.pop() if len(formats) == 1 else None)

    def _other(self, node: Node, operands: list[Forms]) -> Forms:
        step = self.arithmetic.step_of(node)
        if node.op == "retype":
            return self._retyped(node, operands[0], step)
        x = operands[0]
        if node.op == "narrow" and x.held is node.dtype and x.stored is not x.read:
            result = node.rebuilt(
                [x.stored], facts=Facts(is_own_rounding=True)
            )  # A cast to a step's own format is its one rounding.
            return Forms(result, self._rounded(result, node.dtype, step), node.dtype)
        if node.op == "may_round" and x.held and node["format"].holds(x.held):
            return Forms(x.stored, x.read, x.held)
        # A constant is compared as the formula has it.
        is_comparison, pairs = node.op in COMPARISONS, zip(node.args, operands, strict=True)
        result = node.rebuilt(each.stored if is_comparison and arg.is_constant else each.read for arg, each in pairs)
        if (node.op in ARITHMETIC or is_comparison) and _are_correlated(operands):
            result = result.rebuilt(result.args, facts=Facts(is_correlated=True))
        if node.op in ("narrow", "cast"):
            return Forms(result, self._rounded(result, node.dtype, step) if node.dtype.is_float else result, node.dtype)
        return Forms(result, result, node["format"] if node.op == "may_round" else x.held)

    def _retyped(self, node: Node, x: Forms, step: DType) -> Forms:
        """An integer becomes a float, or a float becomes a narrower one that keeps its value."""
        source = node.args[0].dtype
        if not source.is_float:
            result = node.rebuilt([x.read])
            if step.holds(source) or step.bits == 64:
                return Forms(result, result, source)
            return Forms(result, result.then("may_round_exact", format=step), step)
        read = node.rebuilt([x.read])
        narrow = node.dtype if node.dtype.fraction < self.arithmetic.base.fraction else None
        stored = node.rebuilt([x.stored])
        if narrow is None or (x.held and narrow.holds(x.held)):
            return Forms(stored, read, x.held)
        return Forms(stored, read.then("may_round", format=narrow), narrow)

    def _rounded(self, node: Node, held: DType | None, step: DType) -> Node:
        is_narrow = step.fraction < self.arithmetic.base.fraction
        return node.then("may_round", format=step) if is_narrow and not (held and step.holds(held)) else node

    def _rounding(self, node: Node, operands: list[Forms]) -> Forms:
        arithmetic, step = self.arithmetic, self.arithmetic.step_of(node)
        is_narrow = step.fraction < arithmetic.base.fraction
        args, facts = [x.read for x in operands], facts_of(node)
        if node.params.get("is_exact"):  # The cast that follows is its one rounding.
            result = node.rebuilt(args)
            return Forms(result, result)
        if node.op == "matmul":
            args, facts = self._operands_of_product(node, operands)
        elif node.op == "sum" and operands[0].held is FLOAT16 and operands[0].sources:
            facts = facts._replace(in_float16=(True,))
        elif node.op in ("add", "subtract"):
            args, facts = self._operands_of_sum(node, operands, step)
        elif node.op in ("sin", "cos") and is_narrow and self._is_angle_table(operands[0]):
            args = [self._for_tables.forms(node.args[0]).read]
        flushes = step is node.dtype is FLOAT16 and arithmetic.is_default and node.op in FLUSHING
        facts = facts._replace(
            step=self._inner_format(node, step),
            flushes=FLOAT16 if flushes else None,
            is_correlated=node.op in ARITHMETIC and _are_correlated(operands),
            has_positive_divisor=node.op == "divide" and operands[1].is_positive,
            may_be_whole=_may_be_whole(node, operands),
        )
        result = node.rebuilt(args) if facts == facts_of(node) else node.rebuilt(args, facts=facts)
        if is_narrow and facts.may_be_whole:
            return Forms(result, result.then("may_round_exact", format=step), step)
        # A long row of shares is all subnormal in float16, and a kernel that flushes those is of no use.
        is_quotient = node.op == "divide" and not node.args[1].is_constant and not facts.is_share
        if flushes and (node.op == "exp" or is_quotient):
            return Forms(result, result.then("may_round", format=step, facts=Facts(flushes=FLOAT16)), step)
        return Forms(result, self._rounded(result, None, step), step)

    def _inner_format(self, node: Node, step: DType) -> DType | None:
        """Gives the narrow format of a step's inner arithmetic, if it has such arithmetic and that may be narrow."""
        inner = self.arithmetic.steps if node.op in MEASURED else step
        has_inner_steps = node.op in FUNCTIONS or node.op in MEASURED or node.op == "scatter"
        return inner if has_inner_steps and inner.fraction < self.arithmetic.base.fraction else None

    def _is_angle_table(self, x: Forms) -> bool:
        return not x.has_data or (self.arithmetic.is_default and x.half is None)

    def _operands_of_product(self, node: Node, operands: list[Forms]) -> tuple[list[Node], Facts]:
        """A cube unit takes 16-bit operands where the inputs are so, whatever the other steps are done in."""
        formats = [x.half for x in operands if x.half and self.arithmetic.is_default]
        half = coarsest(formats) if formats else None
        args, held = [], []
        for x in operands:
            is_held = half is None or bool(x.held and (half.holds(x.held) or x.held.bits <= 16))
            args.append(x.read if is_held else x.read.then("may_round_exact", format=half))
            held.append(x.held if is_held else half)
        if self.arithmetic.steps is HF32:
            args = [each.then("may_round", format=HF32, facts=Facts(truncates=True)) for each in args]
        elif node in self._scaled and (folded := half or self.arithmetic.steps).bits == 16:
            unrounded = [place for place, arg in enumerate(args) if not operands[place].sources]
            for place in unrounded[-1:]:
                args[place] = args[place].then("may_round", format=folded, facts=Facts(is_folded=True))
        in_float16 = tuple(each is FLOAT16 and bool(x.sources) for each, x in zip(held, operands, strict=True))
        has_shares = bool(facts_of(behind(operands[0].stored, _KEEPING_SHARES)).is_share)
        return args, Facts(in_float16=in_float16, has_shares=has_shares)

    def _operands_of_sum(self, node: Node, operands: list[Forms], step: DType) -> tuple[list[Node], Facts]:
        """Three terms may be added in another order, and one that meets a matmul may start its accumulator."""
        args, starts = [], []
        for arg, x in zip(node.args, operands, strict=True):
            is_partial = arg.op in ("add", "subtract") and self._readers[arg] < 2
            args.append(_in_a_chain(x, step) if is_partial else x.read)
            if self.arithmetic.steps.bits == 16 and arg is start_of_interpolation(node):
                for _ in ("its weight", "its product"):
                    args[-1] = args[-1].then("may_round", format=self.arithmetic.steps)
            product = _PRODUCT.match(arg)
            starts.append(self._start_variance(product["left"].shape[-1]) if product else 0)
        return args, Facts(starts=tuple(reversed(starts)))

    def _start_variance(self, depth: int) -> float:
        """Per square of what an accumulator starts from, which is then in every partial sum."""
        return 2 * float(own_variance(1.0, 0.0, depth, self.machine))


def _are_correlated(operands: list[Forms]) -> bool:
    return len(operands) == 2 and bool(operands[0].sources & operands[1].sources)


def _in_a_chain(partial_sum: Forms, step: DType) -> Node:
    """It errs as its terms do, since a kernel may never form it."""
    stored, read = partial_sum.stored, partial_sum.read
    facts = facts_of(stored)._replace(may_be_whole=False)
    if read is stored:
        return stored.rebuilt(stored.args, facts=facts) if facts_of(stored).may_be_whole else stored
    return read.rebuilt([stored.rebuilt(stored.args, facts=facts._replace(step=step))])


def _may_be_whole(node: Node, operands: list[Forms]) -> bool:
    """As in `1 - mask`."""
    if node.op not in ("add", "subtract", "multiply"):
        return False
    return any(scalar_of(arg) is not None for arg in node.args) or not any(x.has_data for x in operands)


def _is_positive(node: Node, operands: list[Forms]) -> bool:
    if node.op in ("exp", "exp2", "sigmoid", "cosh") or _MEAN_SQUARE_AND_EPSILON.match(node):
        return True
    constants = [(scalar_of(arg) or 0) > 0 for arg in node.args]
    return node.op in _KEEPING_SIGN and all(x.is_positive or each for x, each in zip(operands, constants, strict=True))
