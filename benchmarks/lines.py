"""How often the first finding gives the line of a planted bug: python -m benchmarks.lines --help

Each bug changes the source of a formula, and runs in PyTorch. A twin is another planted bug that gives the same result,
so that nothing could tell the two apart.
"""

import argparse
import importlib
import inspect
import itertools
import random
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

import goldenctl
from benchmarks import published_formulas as published
from benchmarks import torch_formulas as formulas
from benchmarks.mutants import mutants

LEAST_RIGHT, MOST_WRONG = 0.80, 0.02  # A twin's line does not count as right.
DTYPES = ("float32", "float16", "bfloat16")
OUTCOMES = ("right", "twin", "none", "wrong")
SAME = 0.1  # Two bugs are twins if their results differ by less than this share of their errors.


@dataclass(frozen=True)
class Case:
    """A formula, the shapes of its inputs, and the places of those whose gradients are its results."""

    forward: Callable
    shapes: tuple
    grads: tuple = ()

    @property
    def name(self):
        return self.forward.__name__ + ("_backward" if self.grads else "")

    def inputs(self, dtype):
        generator = torch.Generator().manual_seed(0)
        return [(torch.randn(shape, generator=generator) / 2).to(getattr(torch, dtype)) for shape in self.shapes]

    def function(self, forward=None):
        """Gives the function from the inputs to a list of results, perhaps with another forward pass."""

        def results(*inputs):
            inputs = [x.detach().requires_grad_(place in self.grads) for place, x in enumerate(inputs)]
            result = (forward or self.forward)(*inputs)
            if not self.grads:
                return [result]
            given = torch.arange(result.numel()).sin().reshape(result.shape).to(result.dtype)
            return list(torch.autograd.grad(result, [inputs[place] for place in self.grads], given))

        return results


PUBLISHED = (
    Case(published.lstm_cell, ((24, 32), (24, 32), (24, 32), (64, 128))),
    Case(published.batch_norm_relu, ((96, 40), (40,), (40,))),
    Case(published.cosine_scores, ((40, 48), (48, 48))),
    Case(published.alibi_attention, ((3, 32, 32), (3, 32, 32), (3, 32, 32), (3, 1, 1))),
    Case(published.focal_loss, ((128, 40), (128, 40))),
    Case(published.lora_linear, ((32, 48), (48, 48), (48, 8), (8, 48), (48,))),
    Case(published.merge_attention, ((64, 32), (64, 32), (64, 1), (64, 1))),
    Case(published.lamb, ((32, 64),) * 3),
    Case(published.linear_attention, ((2, 40, 24),) * 3),
    Case(published.modulated_norm, ((4, 16, 32), (4, 1, 24), (24, 64))),
    Case(published.response_norm, ((3, 24, 40), (40,), (40,))),
    Case(published.gated_convolution, ((2, 16, 40), (16, 1, 4), (2, 16, 40))),
    Case(published.lstm_cell, ((24, 32), (24, 32), (24, 32), (64, 128)), grads=(0,)),
    Case(published.batch_norm_relu, ((96, 40), (40,), (40,)), grads=(0, 1)),
)
# The findings are developed on these.
PRACTICE = (
    Case(formulas.rms_norm, ((24, 96), (96,))),
    Case(formulas.group_norm, ((16, 160), (160,), (160,))),
    Case(formulas.gated_mlp, ((16, 32), (64, 32), (32, 32))),
    Case(formulas.grouped_attention, ((4, 24, 24), (2, 24, 24), (2, 24, 24))),
    Case(formulas.rotary, ((3, 20, 32), (20, 16))),
    Case(formulas.capped_log_softmax, ((16, 40), (40, 40))),
    Case(formulas.quantize, ((24, 64), (64,))),
    Case(formulas.decayed_sum, ((20, 48), (20, 48))),
    Case(formulas.recurrence, ((6, 128), (6, 128))),
    Case(formulas.squeeze_and_excite, ((2, 3, 6, 6), (8, 3, 3, 3), (8,), (8, 8))),
    Case(formulas.route, ((32, 24), (8, 24), (8, 24))),
    Case(formulas.adam, ((24, 40),) * 4),
    Case(formulas.rms_norm, ((24, 96), (96,)), grads=(0, 1)),
    Case(formulas.gated_mlp, ((16, 32), (64, 32), (32, 32)), grads=(0,)),
    Case(formulas.capped_log_softmax, ((16, 40), (40, 40)), grads=(1,)),
)
CASES = (*PUBLISHED, *PRACTICE)


def lines_run(function, inputs, file):
    """Gives the lines of a file that a call runs."""
    lines = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename == file and event == "line":
            lines.add(frame.f_lineno)
        return trace if frame.f_code.co_filename == file else None

    sys.settrace(trace)
    try:
        function(*inputs)
    finally:
        sys.settrace(None)
    return lines


def first_finding(report):
    return next((finding for output in report.cases[0].outputs for finding in output.findings), None)


def outcome(finding, line):
    """Says whether a finding has the bug's line. A mask also counts where it is applied, if its own line is named."""
    if finding is None or finding.line is None:
        return "none"
    return "right" if finding.line == line or f"made at line {line})" in finding.message else "wrong"


def failing(results_of, candidates, right, reference):
    """Yields the mutants that run, keep the shapes and fail the verdict, with their results."""
    for mutant in candidates:
        try:
            results = [each.detach() for each in results_of(mutant.module())]
        except Exception:
            continue
        is_alike = [(each.shape, each.dtype) for each in results] == [(each.shape, each.dtype) for each in right]
        if is_alike and goldenctl.judge(results, reference, explain=False).cases[0].status == "fail":
            yield mutant, results


def distance(ones, others):
    differences = ((a.double() - b.double()).nan_to_num(0, 0, 0) for a, b in zip(ones, others, strict=True))
    return sum(float(each.square().sum()) for each in differences) ** 0.5


def noisy(right, reference, generator):
    """Yields failures with no cause in the formula: noise that is slight, large, and in a few elements."""
    widths = [each.allowance_width for each in goldenctl.judge(right, reference).cases[0].outputs]
    for size, share in ((1, 1), (5, 1), (100, 1), (100, 0.01)):
        results = []
        for x, width in zip(right, widths, strict=True):
            noise = torch.randn(x.shape, generator=generator) * (torch.rand(x.shape, generator=generator) < share)
            results.append((x + noise * size * width * x.abs().float().mean()).to(x.dtype))
        yield results


def trials(case, dtype, most, seed):
    """Yields the kind, the outcome, the seconds and the story of `most` bugs of each kind, and then of noise."""
    inputs, file = case.inputs(dtype), inspect.getfile(case.forward)
    right = [each.detach() for each in case.function()(*inputs)]
    reference = goldenctl.reference(case.function(), *inputs)
    candidates = list(mutants(Path(file).read_text(), lines_run(case.function(), inputs, file)))
    random.Random(f"{seed} {case.name} {dtype}").shuffle(candidates)

    def results_of(names):
        return case.function(names[case.forward.__name__])(*inputs)

    kinds = dict.fromkeys(each.kind for each in candidates)
    by_kind = [
        failing(results_of, [each for each in candidates if each.kind == kind], right, reference) for kind in kinds
    ]
    for mutant, results in (each for found in by_kind for each in itertools.islice(found, most)):
        started = time.perf_counter()
        finding = first_finding(goldenctl.judge(results, reference))
        said = finding and (finding.line, finding.kind, finding.message)
        story = f"{case.name} {dtype} line {mutant.line}: {mutant.before[-60:]} -> {mutant.after} => {said}"
        took, found = time.perf_counter() - started, outcome(finding, mutant.line)
        there = (each for each in candidates if found == "wrong" and each.line == finding.line)
        if any(
            distance(other, results) < SAME * distance(right, results)
            for _, other in failing(results_of, there, right, reference)
        ):
            found = "twin"
        yield mutant.kind, found, took, story
    # The inputs have the seed 0. Noise with that seed would be a multiple of an input, and so have a cause.
    for results in noisy(right, reference, torch.Generator().manual_seed(seed + 1)):
        started = time.perf_counter()
        report = goldenctl.judge(results, reference)
        if not report.passed:
            finding = first_finding(report)
            took = time.perf_counter() - started
            yield "noise", outcome(finding, None), took, f"{case.name} {dtype} noise => {finding}"


def table(heading, counts):
    print(f"\n| {heading} | Bugs | Its line | A twin's line | No line | Wrong line |\n|---|--:|--:|--:|--:|--:|")
    for label in dict.fromkeys(label for label, _ in sorted(counts)):
        total = sum(counts[label, each] for each in OUTCOMES)
        print(f"| {label} | {total:,} |", *(f"{counts[label, each] / total:.1%} |" for each in OUTCOMES))


def cases_in(folder):
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    return importlib.import_module("formulas").CASES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; by default, the published ones")
    parser.add_argument("--practice", action="store_true", help="run the formulas that findings are developed on")
    parser.add_argument("--bugs", type=int, default=2, help="the most of each kind, for each formula and dtype")
    parser.add_argument("--seed", type=int, default=23)
    parser.add_argument("--dtype", action="append", choices=DTYPES, help="by default, all three")
    parser.add_argument("--recordings", help="a folder of other formulas, as for benchmarks/recordings.py")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = cases_in(options.recordings) if options.recordings else CASES
    if not (options.recordings or options.names):
        cases = PRACTICE if options.practice else PUBLISHED
    if unknown := set(options.names) - {case.name for case in cases}:
        parser.error(f"no case is called {' or '.join(sorted(unknown))}")
    by_kind, by_group, seconds = Counter(), Counter(), []
    for case in (case for case in cases if not options.names or case.name in options.names):
        for dtype in options.dtype or DTYPES:
            for kind, found, took, story in trials(case, dtype, options.bugs, options.seed):
                by_kind[kind, found] += 1
                seconds.append(took)
                groups = ("all", dtype, "backward passes" if case.grads else "forward passes")
                by_group.update((group, found) for group in groups if kind != "noise")
                if found != ("none" if kind == "noise" else "right"):
                    print(found, f"{took:.1f} s", story, file=sys.stderr)
    table("Kind", by_kind)
    table("Formulas", by_group)
    print(f"\nSeconds for each: median {statistics.median(seconds):.2f}, most {max(seconds):.1f}")
    total = sum(by_group["all", each] for each in OUTCOMES)
    is_met = by_group["all", "right"] >= LEAST_RIGHT * total and by_group["all", "wrong"] < MOST_WRONG * total
    return 0 if is_met and not by_kind["noise", "wrong"] else "a target is missed"


if __name__ == "__main__":
    sys.exit(main())
