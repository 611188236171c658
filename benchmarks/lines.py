"""How often the first finding gives the line of a planted bug: python -m benchmarks.lines FOLDER [BUGS] [SEED] [CASE...]

The folder is that of benchmarks/recordings.py. Each bug changes the source of `formulas.py`, and runs in PyTorch.
BUGS is the most of each kind, for each formula and dtype. A twin is another planted bug that gives the same result,
so that nothing could tell the two apart.
"""

import importlib
import itertools
import random
import statistics
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import torch

import goldenctl
from benchmarks.mutants import mutants

LEAST_RIGHT, MOST_WRONG = 0.85, 0.02
OUTCOMES = ("right", "twin", "none", "wrong")
SAME = 0.1  # Two bugs are twins if their results differ by less than this share of their errors.


def lines_run(function, inputs, file):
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
    """A mask counts as found where it is applied, if the finding also names the line that makes it."""
    if finding is None or finding.line is None:
        return "none"
    return "right" if finding.line == line or f"made at line {line})" in finding.message else "wrong"


def failing(results_of, candidates, right, reference):
    """The mutants that run, keep the shapes and fail the verdict, with their results."""
    for mutant in candidates:
        try:
            results = [each.detach() for each in results_of(mutant.module())]
        except Exception:
            continue
        is_alike = [(each.shape, each.dtype) for each in results] == [(each.shape, each.dtype) for each in right]
        if is_alike and goldenctl.judge(results, reference, explain=False).cases[0].status == "fail":
            yield mutant, results


def distance(ones, others):
    return (
        sum(
            float((a.double() - b.double()).nan_to_num(0, 0, 0).square().sum())
            for a, b in zip(ones, others, strict=True)
        )
        ** 0.5
    )


def noisy(right, reference, generator):
    """Failures with no cause in the formula: noise that is slight, large, and in a few elements."""
    widths = [each.allowance_width for each in goldenctl.judge(right, reference).cases[0].outputs]
    for size, share in ((1, 1), (5, 1), (100, 1), (100, 0.01)):
        results = []
        for x, width in zip(right, widths, strict=True):
            noise = torch.randn(x.shape, generator=generator) * (torch.rand(x.shape, generator=generator) < share)
            results.append((x + noise * size * width * x.abs().float().mean()).to(x.dtype))
        yield results


def trials(formulas, case, dtype, most, seed):
    """(kind, outcome, seconds, what happened)"""
    inputs, file = case.inputs(dtype), formulas.__file__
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
    for results in noisy(right, reference, torch.Generator().manual_seed(seed)):
        started = time.perf_counter()
        report = goldenctl.judge(results, reference)
        if not report.passed:
            finding = first_finding(report)
            yield (
                "noise",
                outcome(finding, None),
                time.perf_counter() - started,
                f"{case.name} {dtype} noise => {finding}",
            )


def table(heading, counts):
    print(f"\n| {heading} | Bugs | Its line | A twin's line | No line | Wrong line |\n|---|--:|--:|--:|--:|--:|")
    for label in dict.fromkeys(label for label, _ in sorted(counts)):
        total = sum(counts[label, each] for each in OUTCOMES)
        print(f"| {label} | {total:,} |", *(f"{counts[label, each] / total:.1%} |" for each in OUTCOMES))


def main(folder, most=2, seed=0, *names):
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    corpus, formulas = map(importlib.import_module, ("corpus", "formulas"))
    by_kind, by_group, seconds = Counter(), Counter(), []
    for case in (case for case in formulas.CASES if not names or case.name in names):
        for dtype in corpus.DTYPES:
            for kind, found, took, story in trials(formulas, case, dtype, int(most), int(seed)):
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
    is_met = (
        by_group["all", "right"] + by_group["all", "twin"] >= LEAST_RIGHT * total
        and by_group["all", "wrong"] < MOST_WRONG * total
    )
    return 0 if is_met and not by_kind["noise", "wrong"] else "a target is missed"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
