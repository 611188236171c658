"""What the default inputs and `hunt` catch, and whom they accuse: python -m benchmarks.hunts [SEEDS]"""

import statistics
import sys
import time
from collections import Counter
from functools import partial

import numpy as np

import goldenctl
from benchmarks.reported import REPORTS
from benchmarks.right_kernels import right_kernels
from goldenctl.api.hunting import case_of
from goldenctl.cases.generate.case_tensors import make
from goldenctl.support.parallel import Crew
from goldenctl.tensors.interop import to_numpy
from goldenctl.verdict.allowances.derive import in_memory

LEAST_BY_DEFAULT, LEAST_BY_HUNT, MOST_MILLISECONDS = 0.75, 0.95, 20
MEGABYTES = 4  # for the large trial, which would otherwise take most of the time of 302 hunts
TOLERANCES = {2: 1e-2, 4: 1e-4}  # rtol and atol, by the bytes of a float; others must be equal
WAYS = ("plain inputs, `allclose`", "plain inputs, `auto`", "default inputs, `auto`", "`hunt`", "`hunt --shapes`")


def on_plain_inputs(kernel, op, keys, seed):
    """Whether `allclose` passes, and whether the derived verdict does."""
    drawn, made = make(case_of(op, {**keys, "regime": "ordinary"}, seed), in_memory, Crew())
    with np.errstate(all="ignore"):
        results = kernel(**{name: to_numpy(view) for name, view in drawn.inputs.items()})
    results = results if isinstance(results, tuple) else (results,)
    goldens = [to_numpy(target.golden) for target in made.targets.values()]
    close = []
    for result, golden in zip(results, goldens, strict=True):
        tolerance = 0 if golden.dtype.kind in "iu" else TOLERANCES.get(golden.itemsize, 0)
        close.append(np.allclose(result.astype(float), golden.astype(float), tolerance, tolerance))
    reference = goldenctl.Reference("plain", made.targets, [], None, None)
    return all(close), goldenctl.judge(results, reference, explain=False).passed


def failures(kernel, op, keys, seed):
    """For each of WAYS, whether it fails the kernel. The first trial of a hunt has the default inputs."""
    hunts = [
        goldenctl.hunt(kernel, op, seed=seed, shapes=shapes, megabytes=MEGABYTES, **keys) for shapes in (False, True)
    ]
    assert all(each.status != "error" for each in hunts), hunts
    is_first = not hunts[0].passed and hunts[0].trials == 1
    return *(not passed for passed in on_plain_inputs(kernel, op, keys, seed)), is_first, *(not each for each in hunts)


def our_share():
    """Of a trial on a small case, in milliseconds."""
    for op, keys in (
        ("rms_norm", {"shape": [32, 256]}),
        ("matmul", {"m": 32, "k": 64, "n": 32}),
        ("gelu", {"shape": [32, 64]}),
    ):
        spent = []

        def kernel(op=op, spent=spent, **inputs):
            started = time.perf_counter()
            golden = goldenctl.reference(op, **inputs).golden
            spent.append(time.perf_counter() - started)
            return golden

        rounds = []
        for _ in range(5):
            spent.clear()
            started = time.perf_counter()
            goldenctl.hunt(kernel, op, dtype="float16", **keys)
            rounds.append(1000 * (time.perf_counter() - started - sum(spent)) / len(spent))
        yield op, statistics.median(rounds)


def main(seeds):
    counts, totals = Counter(), Counter()
    for seed in range(0, 1000 * seeds, 1000):
        kernels = [
            (f"bugs of {each.needs}", each.source, partial(each.kernel, bug=True), each.op, each.keys)
            for each in REPORTS
        ]
        kernels += [
            ("fixed kernels", each.source, partial(each.kernel, bug=False), each.op, each.keys) for each in REPORTS
        ]
        kernels += [("other right kernels", *each) for each in right_kernels()]
        for group, name, kernel, op, keys in kernels:
            failed = failures(kernel, op, keys, seed)
            totals[group] += 1
            counts.update((group, way) for way, has_failed in zip(WAYS, failed, strict=True) if has_failed)
            surprises = [
                way
                for way, has_failed in list(zip(WAYS, failed, strict=True))[2:]
                if has_failed != group.startswith("bugs")
            ]
            if surprises and (group != "bugs of sizes" or not failed[-1]):
                print(
                    f"{group}, {name}, seed {seed}: {'missed' if group.startswith('bugs') else 'ACCUSED'} by",
                    *surprises,
                    file=sys.stderr,
                )
    print("| Failed by |", *(f"{group}, of {total} |" for group, total in totals.items()))
    print("|---|" + "--:|" * len(totals))
    for way in WAYS:
        print(f"| {way} |", *(f"{counts[group, way]} |" for group in totals))
    shares = dict(our_share())
    print("\nOur share of a trial:", ", ".join(f"{op} {took:.1f} ms" for op, took in shares.items()))
    bugs = totals["bugs of values"] + totals["bugs of sizes"]
    by_default, by_hunt = (counts["bugs of values", way] + counts["bugs of sizes", way] for way in WAYS[2::2])
    print(f"Of all bugs, the default inputs catch {by_default / bugs:.0%}, and hunt --shapes {by_hunt / bugs:.0%}.")
    accused = sum(count for (group, way), count in counts.items() if not group.startswith("bugs") and way != WAYS[0])
    is_met = (
        counts["bugs of values", WAYS[2]] >= LEAST_BY_DEFAULT * totals["bugs of values"]
        and by_hunt >= LEAST_BY_HUNT * bugs
    )
    return 0 if is_met and not accused and max(shares.values()) < MOST_MILLISECONDS else "a target is missed"


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1))
