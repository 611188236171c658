"""False alarms and misses of every standard, on simulated kernels: python -m benchmarks.verdicts [SEEDS]

With --recordings FOLDER it judges the results of real devices instead; see recordings.py.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import torch

import goldenctl
from benchmarks import faults, recordings
from benchmarks.near_formulas import near_formulas
from benchmarks.trials import FAMILIES, KINDS, as_torch

AUTO, STRICT = "`auto`", '`auto`, `compute = "float32"`'
STANDARDS = {
    AUTO: {},
    STRICT: {"strict": True},
    "`auto` on a bare golden (the dtype rule)": {"bare": True},
    "`exact`": {"standard": "exact"},
    "`ulp`, 1": {"standard": "ulp"},
    "`allclose`, rtol = atol = 1e-3": {"rtol": 1e-3, "atol": 1e-3},
    "`pypto`, eps 1e-3": {"standard": "pypto"},
    "`mixed`": {"standard": "mixed"},
    "`mixed-ttk`": {"standard": "mixed-ttk"},
    "`mere`": {"standard": "mere"},
}
PYTORCH_TESTS = {"assert_close": {}, "allclose(1e-2)": {"rtol": 1e-2, "atol": 1e-2}}
HALF_ULPS = {"bfloat16": 2.0**-9, "float16": 2.0**-12, "float32": 2.0**-25}  # at the top of a binade
# A kernel is grossly wrong if it is not finite, or errs by this share of the output and twice as much as a right one.
GROSS = 0.1
GLARING = 20  # times the worst right kernel's error
SUBTLE = 8  # The default verdict grants 16-bit steps, so on default inputs it may miss errors up to this many times.
# Blind spots of the strict verdict that break its rule below, and the error up to which each may pass.
KNOWN_MISSES = {
    # One float16 rounding of each sum errs as much as a right kernel that skips the formula's float16 casts.
    ("swiglu_mlp", "default", "float16 partial sums"): 2,
    # All scores are nearly equal, so the rescale is a factor within 1e-4 of 1.
    ("attention", "tiny", "missing rescale"): 25,
    # In bfloat16 the element may lie in the row of a token whose choice of experts is a near tie, which is unjudged.
    ("deep", "default", "one element off"): 20,
}


@dataclass(frozen=True)
class Result:
    family: str
    label: str
    kind: str
    kernel: str
    group: str  # right, half, gross or subtle
    status: str
    ratio: float  # its largest error over the worst right kernel's

    @property
    def is_miss(self):
        return self.group in ("gross", "subtle") and self.status == "pass"

    def is_inexcusable(self, strict):
        """No right kernel may fail, no gross fault may pass on default inputs, and no glaring one on any."""
        if not self.is_miss:
            return self.status == "fail" and (self.group == "right" or (self.group == "half" and not strict))
        on_default = 0 if strict or self.group == "gross" else SUBTLE
        limit = KNOWN_MISSES.get(
            (self.family, self.kind, self.kernel), on_default if self.kind == "default" else GLARING
        )
        return not self.ratio < max(limit, on_default)


def _status(trial, result, strict=False, bare=False, **settings):
    reference = trial.derive(compute="float32") if strict else trial.derive()
    return goldenctl.judge(result, reference.golden if bare else reference, explain=False, **settings).cases[0].status


def is_close(result, golden, **tolerances):
    """Says whether `torch.testing.assert_close` passes a result, with its own defaults unless others are given."""
    try:
        torch.testing.assert_close(as_torch(result), as_torch(golden), **tolerances)
    except AssertionError:
        return False
    return True


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values.astype(float)))))


def results(trial, **settings):
    golden = trial.derive().golden.astype(float)
    errors = {name: np.abs(x.astype(float) - golden) for name, x in (trial.right | trial.half | trial.wrong).items()}
    # Even a right kernel that hit the golden errs by the golden's own rounding.
    half_ulp = np.abs(golden).max() * HALF_ULPS.get(trial.derive().golden.dtype.name, 0)
    rights = trial.right if settings.get("strict") else trial.right | trial.half
    worst_right = max(*(errors[name].max() for name in rights), half_ulp, 1e-300)
    for name, result in (trial.right | trial.half | trial.wrong).items():
        ratio = float(errors[name].max() / worst_right)
        is_subtle = _rms(errors[name]) < GROSS * _rms(golden) or ratio < 2
        group = "right" if name in trial.right else "half" if name in trial.half else "subtle" if is_subtle else "gross"
        status = _status(trial, result, **settings)
        yield Result(trial.family, trial.label, trial.kind, name, group, status, ratio)


def smallest_caught(trial, **settings):
    """The least multiple of the worst right kernel's errors that fails, to within a tenth."""
    golden = trial.derive().golden
    error = max((x.astype(float) - golden.astype(float) for x in (trial.right | trial.half).values()), key=_rms)
    low, high = 2.0**-4, 2.0**20
    while high > 1.1 * low:
        middle = (low * high) ** 0.5
        passes = _status(trial, (golden.astype(float) + middle * error).astype(golden.dtype), **settings) == "pass"
        low, high = (middle, high) if passes else (low, middle)
    return high


def trials(family, seed, quick=False):
    for number, kind in enumerate(KINDS):
        with np.errstate(all="ignore"):
            yield from list(family(np.random.default_rng([seed, number]), kind, quick))


def _print_standards(found):
    totals = Counter(each.group for each in found[AUTO])
    print(
        f"| Standard | Right kernels failed, of {totals['right']:,} | With 16-bit steps, of {totals['half']:,} "
        f"| Gross faults passed, of {totals['gross']:,} | Subtle faults passed, of {totals['subtle']:,} | Of those, on ordinary inputs |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name, made in found.items():
        wrong = Counter(
            each.group for each in made if each.is_miss or (each.group in ("right", "half") and each.status == "fail")
        )
        on_default = sum(each.is_miss and each.group == "subtle" and each.kind == "default" for each in made)
        print(
            f"| {name} | "
            + " | ".join(
                f"{count:,}" for count in (*map(wrong.__getitem__, ("right", "half", "gross", "subtle")), on_default)
            )
            + " |"
        )
    for name in (AUTO, STRICT):
        errors = Counter(
            (each.family, each.kind)
            for each in found[name]
            if each.status == "error" and each.group in ("right", "half")
        )
        print(f"\nRight kernels that {name} could not judge: {dict(errors)}")


def _print_misses(name, made):
    print(
        f"\n| Family | Inputs | Wrong kernel that {name} passed | Times | Largest error, in right kernels' |\n|---|---|---|--:|--:|"
    )
    ratios = defaultdict(list)
    for each in made:
        if each.is_miss:
            ratios[each.family, each.kind, each.kernel].append(each.ratio)
    for key, found in sorted(ratios.items()):
        print(f"| {' | '.join(key)} | {len(found)} | {max(found):.1f} |")


def _print_sensitivity(caught):
    print(
        "\n| Smallest error caught, in right kernels' | float32: median | 90% | 16 bits: median | 90% |\n|---|--:|--:|--:|--:|"
    )
    for name in STANDARDS:
        cells = (f"{value:,.1f}" for width in (4, 2) for value in np.quantile(caught[name, width], [0.5, 0.9]))
        print(f"| {name} | {' | '.join(cells)} |")


def seen_only_by_pytorch(trial, found):
    """Gives the faults that we pass and a usual PyTorch test fails, if that test passes every right kernel."""
    golden, rights = trial.derive().golden, [*trial.right.values(), *trial.half.values()]
    missed = [each for each in found if each.is_miss]
    for test, tolerances in PYTORCH_TESTS.items() if missed else ():
        if all(is_close(x, golden, **tolerances) for x in rights):
            yield from ((test, each) for each in missed if not is_close(trial.wrong[each.kernel], golden, **tolerances))


def _print_near_formulas(seeds):
    """Returns the faults that only PyTorch's tests see, and whether every right kernel passed."""
    found, seen = [], []
    for trial in (each for seed in range(seeds) for each in trials(near_formulas, seed)):
        found += (own := list(results(trial)))
        seen += seen_only_by_pytorch(trial, own)
    counts = Counter((each.group in ("right", "half"), each.status) for each in found)
    print(
        "\nSlightly other formulas in float32:", {status: n for (is_right, status), n in counts.items() if not is_right}
    )
    print("Their right kernels:", {status: n for (is_right, status), n in counts.items() if is_right})
    _print_misses(AUTO, found)
    return seen, not counts[True, "fail"]


def main(seeds):
    found, caught, seen = defaultdict(list), defaultdict(list), []
    for seed in range(seeds):
        for trial in (each for family in FAMILIES for each in trials(family, seed)):
            golden = trial.derive().golden
            has_noise = any(not np.array_equal(x, golden) for x in (trial.right | trial.half).values())
            for name, settings in STANDARDS.items():
                with np.errstate(all="ignore"):
                    found[name] += (own := list(results(trial, **settings)))
                    seen += seen_only_by_pytorch(trial, own) if name == AUTO else ()
                    if not seed and trial.kind == "default" and golden.dtype.kind != "i" and has_noise:
                        caught[name, golden.itemsize].append(smallest_caught(trial, **settings))
    _print_standards(found)
    _print_sensitivity(caught)
    for name in (AUTO, STRICT):
        _print_misses(name, found[name])
    seen_in_near_formulas, has_no_alarm = _print_near_formulas(seeds)
    seen += seen_in_near_formulas
    print(f"\nFaults that {AUTO} passes and a PyTorch test with no false alarm catches: {len(seen)}", *seen, sep="\n")
    inexcusable = [
        (name, each) for name in (AUTO, STRICT) for each in found[name] if each.is_inexcusable(name == STRICT)
    ]
    print(*inexcusable, sep="\n")
    return faults.main(seeds) or bool(inexcusable) or not has_no_alarm


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=5)
    parser.add_argument("--recordings", metavar="FOLDER")
    arguments = parser.parse_args()
    sys.exit(recordings.main(arguments.recordings) if arguments.recordings else main(arguments.seeds))
