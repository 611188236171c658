"""From a formula's graph to that of a right kernel: the same steps, with every rounding that it may make."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from goldenctl.graph.leaves import scalar_of
from goldenctl.graph.node import Node, ancestors
from goldenctl.model import operand_roundings
from goldenctl.model.arithmetic import Arithmetic
from goldenctl.model.declared import AS_WRITTEN, OTHER_ROUTE
from goldenctl.model.devices import FLUSHING
from goldenctl.model.final_rounding import without_final_cast
from goldenctl.model.forms import Forms, are_correlated, bits_of_repeated_constants, may_be_whole, repeats_constant
from goldenctl.model.identities import scaled_products
from goldenctl.model.rewrites.table import GRAPH_REWRITES, rewritten_step
from goldenctl.model.rules.estimate import Machine
from goldenctl.model.rules.facts import Facts, facts_of
from goldenctl.model.rules.function_errors import FUNCTIONS
from goldenctl.model.rules.nonsmooth import COMPARISONS
from goldenctl.model.rules.primitive import carried
from goldenctl.model.rules.smooth import ARITHMETIC
from goldenctl.model.rules.traits import MEASURED, ROUNDED
from goldenctl.tensors.dtypes import FLOAT16, DType


class Kernel:
    """Translates a formula's nodes, each once, into those of a right kernel with some arithmetic."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.machine = Machine(arithmetic.base, arithmetic.accumulate, arithmetic.is_tree)
        self._forms: dict[Node, Forms] = {}
        self._bits = itertools.count()
        self._repeated: dict[Node, int] = {}
        self._scaled: set[Node] = set()  # the matmuls into whose operands a kernel may fold a scale
        self._readers: Counter[Node] = Counter()
        self._wide_kernels: dict[Arithmetic, Kernel] = {}

    def untranslated(self, root: Node) -> list[Node]:
        return ancestors([root], lambda node: [arg for arg in node.args if arg not in self._forms])

    def forms(self, root: Node) -> Forms:
        if root not in self._forms:
            for node in self.untranslated(root):
                if node not in self._forms:
                    self._forms[node] = self._translate(node)
        return self._forms[root]

    def outputs(self, results: Sequence[Node], dtypes: Sequence[DType]) -> list[Node]:
        """Gives each result as a kernel has it, just before it is stored in its dtype."""
        results = list(map(without_final_cast, results, dtypes))
        for rewrite in GRAPH_REWRITES:
            results = rewrite(results)
        self._readers = Counter(arg for node in ancestors(results) for arg in node.args)
        self._repeated = bits_of_repeated_constants(self._readers)
        if self.arithmetic.route == OTHER_ROUTE:
            self._scaled = scaled_products(results)
        return list(map(self._output, results, dtypes))

    def _output(self, result: Node, dtype: DType) -> Node:
        """Picks an output's form. A last step in its own format is rounded once, and one in another twice."""
        forms, step = self.forms(result), self.arithmetic.step_of(result)
        if not dtype.is_float or dtype.bits < 16 or (dtype.bits == 16 and step.fraction < dtype.fraction):
            return forms.read
        if dtype.bits > 16 or result.dtype is dtype or result.dtype.bits != 16:
            return forms.stored
        if step is dtype and result.op in ROUNDED:  # Only the formula's own format is a further rounding.
            return forms.stored.then("may_round", format=result.dtype)
        return forms.read

    def _with_wide_steps(self, node: Node, **changes: Any) -> Forms:
        """Translates a node for a kernel that makes no 16-bit steps of its own accord."""
        arithmetic = replace(self.arithmetic, steps=self.arithmetic.base, **changes)
        if arithmetic not in self._wide_kernels:
            self._wide_kernels[arithmetic] = Kernel(arithmetic)
        return self._wide_kernels[arithmetic].forms(node)

    def _is_wide_table(self, node: Node) -> bool:
        arithmetic = self.arithmetic
        return node.is_constant and node.size > 1 and arithmetic.is_default and arithmetic.steps is not arithmetic.base

    def _translate_table(self, node: Node) -> Forms:
        """Translates a table that no input reaches. It is worked out as written, and then rounded once."""
        forms, step = self._with_wide_steps(node, route=AS_WRITTEN), self.arithmetic.steps
        return Forms(forms.stored, forms.read.then("may_round_exact", format=step), step)

    def _translate(self, node: Node) -> Forms:
        if rewritten := rewritten_step(node):
            return self.forms(rewritten)
        operands = [self._forms[arg] for arg in node.args]
        if not operands:
            forms = self._translate_leaf(node)
        elif places := carried(node):
            forms = self._translate_move(node, operands, places)
        elif node.dtype.is_float and node.op in ROUNDED:
            forms = (
                self._translate_table(node) if self._is_wide_table(node) else self._translate_rounded(node, operands)
            )
        else:
            forms = self._translate_other(node, operands)
        if node.params.get("overflows") or node.params.get("may_overflow"):
            facts = Facts(is_optional=not node.params.get("overflows"))
            forms.stored, forms.read = (each.then("overflow", facts=facts) for each in (forms.stored, forms.read))
        if operands:
            forms.inherit(node, operands, self._bits)
        return forms

    def _translate_leaf(self, node: Node) -> Forms:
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
            return Forms(node, read, entering, constants=0 if is_held else self._repeated.get(node, 0))
        half = node.dtype if node.dtype.bits == 16 else None
        return Forms(node, read, node.dtype if is_held else entering, half, has_data=True)

    def _translate_move(self, node: Node, operands: list[Forms], places: tuple[int, ...]) -> Forms:
        if node.op == "retype" and node.args[0].dtype.bits == 16:
            widened = node.rebuilt([operands[0].read])  # The step before it is rounded, whatever the output's format.
            return Forms(widened, widened, operands[0].held)
        stored = node.rebuilt(x.stored if place in places else x.read for place, x in enumerate(operands))
        formats = {operands[place].held for place in places if scalar_of(node.args[place]) is None}
        return Forms(stored, node.rebuilt(x.read for x in operands), formats.pop() if len(formats) == 1 else None)

    def _translate_other(self, node: Node, operands: list[Forms]) -> Forms:
        """Translates a step that has no rounding of its own to choose, such as a cast or a comparison."""
        x, step = operands[0], self.arithmetic.step_of(node)
        if node.op == "retype":
            return self._translate_retype(node, x, step)
        if node.op == "narrow" and x.held is node.dtype and x.stored is not x.read:
            # A cast to a step's own format is its one rounding.
            result = node.rebuilt([x.stored], facts=Facts(is_own_rounding=True))
            return Forms(result, self._rounded(result, node.dtype, step), node.dtype)
        if node.op == "may_round" and x.held and node["format"].holds(x.held):
            return Forms(x.stored, x.read, x.held)
        # A constant is compared as the formula has it.
        is_comparison, pairs = node.op in COMPARISONS, zip(node.args, operands, strict=True)
        result = node.rebuilt(each.stored if is_comparison and arg.is_constant else each.read for arg, each in pairs)
        if (node.op in ARITHMETIC or is_comparison) and are_correlated(operands):
            result = result.rebuilt(result.args, facts=Facts(is_correlated=True))
        if node.op in ("narrow", "cast"):
            return Forms(result, self._rounded(result, node.dtype, step) if node.dtype.is_float else result, node.dtype)
        return Forms(result, result, node["format"] if node.op == "may_round" else x.held)

    def _translate_retype(self, node: Node, x: Forms, step: DType) -> Forms:
        """Translates a conversion of an integer to a float, or of a float to a narrower one."""
        source = node.args[0].dtype
        if not source.is_float:
            result = node.rebuilt([x.read])
            if step.holds(source) or step.bits == 64:
                return Forms(result, result, source)
            return Forms(result, result.then("may_round_exact", format=step), step)
        read, stored = node.rebuilt([x.read]), node.rebuilt([x.stored])
        if not self.arithmetic.is_narrow(node.dtype) or (x.held and node.dtype.holds(x.held)):
            return Forms(stored, read, x.held)
        return Forms(stored, read.then("may_round", format=node.dtype), node.dtype)

    def _rounded(self, node: Node, held: DType | None, step: DType) -> Node:
        may_change = self.arithmetic.is_narrow(step) and not (held and step.holds(held))
        return node.then("may_round", format=step) if may_change else node

    def _translate_rounded(self, node: Node, operands: list[Forms]) -> Forms:
        """Translates a step that computes a float, which a kernel then rounds to the format of its steps."""
        arithmetic, step = self.arithmetic, self.arithmetic.step_of(node)
        is_narrow = arithmetic.is_narrow(step)
        args, facts = [x.read for x in operands], facts_of(node)
        if node.params.get("is_exact"):  # The cast that follows is its one rounding.
            result = node.rebuilt(args)
            return Forms(result, result)
        if node.op == "matmul":
            args, facts = operand_roundings.of_matmul(operands, arithmetic, node in self._scaled)
        elif node.op == "sum" and operands[0].held is FLOAT16 and operands[0].sources:
            facts = facts._replace(in_float16=(True,))
        elif node.op in ("add", "subtract"):
            args, facts = operand_roundings.of_addition(node, operands, arithmetic, self.machine, self._readers)
        elif node.op in ("sin", "cos") and is_narrow and _is_wide_angle(operands[0], arithmetic):
            args = [self._with_wide_steps(node.args[0], is_default=False, follows_dtypes=False).read]
        flushes = step is node.dtype is FLOAT16 and arithmetic.is_default and node.op in FLUSHING
        facts = facts._replace(
            step=self._inner_format(node, step),
            flushes=FLOAT16 if flushes else None,
            is_correlated=node.op in ARITHMETIC and are_correlated(operands),
            repeats_constant=node.op in ARITHMETIC and repeats_constant(operands),
            has_positive_divisor=node.op == "divide" and operands[1].is_positive,
            may_be_whole=may_be_whole(node, operands),
        )
        result = node.rebuilt(args) if facts == facts_of(node) else node.rebuilt(args, facts=facts)
        if is_narrow and facts.may_be_whole:
            return Forms(result, result.then("may_round_exact", format=step), step)
        # A long row of a softmax is all subnormal in float16, and a kernel that flushes those is of no use.
        is_quotient = node.op == "divide" and not node.args[1].is_constant and not facts.is_normalised
        if flushes and (node.op == "exp" or is_quotient):
            return Forms(result, result.then("may_round", format=step, facts=Facts(flushes=FLOAT16)), step)
        return Forms(result, self._rounded(result, None, step), step)

    def _inner_format(self, node: Node, step: DType) -> DType | None:
        """Gives the narrow format of a step's inner arithmetic, if it has such arithmetic and that may be narrow."""
        inner = self.arithmetic.steps if node.op in MEASURED else step
        has_inner_steps = node.op in FUNCTIONS or node.op in MEASURED or node.op == "scatter"
        return inner if has_inner_steps and self.arithmetic.is_narrow(inner) else None


def _is_wide_angle(x: Forms, arithmetic: Arithmetic) -> bool:
    """Says whether no 16-bit input reaches an angle. No kernel works such an angle out in 16 bits."""
    return not x.has_data or (arithmetic.is_default and x.half is None)
