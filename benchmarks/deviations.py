"""The derived deviations against those of kernels that really round: python -m benchmarks.deviations [FIRST LAST]"""

import sys
from collections import Counter

import numpy as np

import goldenctl
from benchmarks.accumulators import F32
from benchmarks.random_formulas import random_formula
from goldenctl.tensors import allowance
from goldenctl.tensors.boxes import whole

LEAST_RATIO, MOST_RATIO = 0.8, 2.5
KERNELS = 24


def derived_deviations(function, *inputs):
    """Gives each element's deviation with every step in the inputs' dtype. A float32 output adds no rounding of its own."""
    dtype = inputs[0].dtype
    reference = goldenctl.reference(lambda *arrays: function(*arrays).astype(F32), *inputs, compute=dtype)
    (target,) = reference.targets.values()
    reach = allowance.reach_of(target.table.read(whole(target.spec.shape)), target.spec.dtype)
    return reach.astype(float) / target.verdict.deviations


def ratio(formula):
    """Gives the mean derived deviation over the mean simulated one."""
    rng, exact = np.random.default_rng(0), formula.exact()
    errors = [formula.kernel(rng, is_stored=False) - exact for _ in range(KERNELS)]
    simulated = np.sqrt(np.square(errors).mean(0))
    return derived_deviations(formula.function, *formula.inputs).mean() / simulated.mean()


def statuses(formula):
    """Gives the default verdict on the kernel that rounds each step, and on three that meet other grids."""
    dtype, rng = formula.inputs[0].dtype, np.random.default_rng(1)
    reference = goldenctl.reference(lambda *arrays: formula.function(*arrays).astype(dtype), *formula.inputs)
    results = (formula.kernel(each).astype(dtype) for each in (None, rng, rng, rng))
    return [goldenctl.judge(each, reference, explain=False).cases[0].status for each in results]


def main(first=1000, last=2000):
    ratios, counts = [], Counter()
    for seed in range(first, last):
        formula = random_formula(seed)
        ratios.append(ratio(formula))
        counts.update(found := statuses(formula))
        if not LEAST_RATIO <= ratios[-1] <= MOST_RATIO or set(found) != {"pass"}:
            print(f"{seed}: {formula}: {ratios[-1]:.2f}", *found)
    ratios = np.array(ratios)
    print("\n| Formulas | Below 0.8 | Above 2.5 | Least | 1% | Median | 99% | Greatest |\n|" + "--:|" * 8)
    cells = (f"{each:.2f}" for each in np.quantile(ratios, [0, 0.01, 0.5, 0.99, 1]))
    print(f"| {len(ratios):,} | {sum(ratios < LEAST_RATIO)} | {sum(ratios > MOST_RATIO)} | {' | '.join(cells)} |")
    print("\nRight kernels:", dict(counts))
    return bool(counts["fail"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
