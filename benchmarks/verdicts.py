"""False alarms and misses of every standard, on simulated kernels: python -m benchmarks.verdicts [SEEDS]"""

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np

import goldenctl
from benchmarks import faults
from benchmarks.trials import FAMILIES, KINDS

STANDARDS = {
    "`auto`": {},
    "`auto` on a bare golden (the dtype rule)": {"bare": True},
    "`exact`": {"standard": "exact"},
    "`ulp`, 1": {"standard": "ulp"},
    "`allclose`, rtol = atol = 1e-3": {"rtol": 1e-3, "atol": 1e-3},
    "`pypto`, eps 1e-3": {"standard": "pypto"},
    "`mixed`": {"standard": "mixed"},
    "`mixed-ttk`": {"standard": "mixed-ttk"},
    "`mere`": {"standard": "mere"},
}
GLARING = 20  # times the worst right kernel's error
# Blind spots that break the rule below, and the error up to which each may pass.
KNOWN_MISSES = {
    # One float16 rounding of each sum errs as much as a right kernel that skips the formula's float16 casts.
    ("swiglu_mlp", "default", "float16 partial sums"): 2,
    # All scores are nearly equal, so the rescale is a factor within 1e-4 of 1.
    ("attention", "tiny", "missing rescale"): 25,
}


@dataclass(frozen=True)
class Mistake:
    family: str
    label: str
    kind: str
    kernel: str
    is_false_alarm: bool
    ratio: float  # its largest error over the worst right kernel's

    @property
    def is_inexcusable(self):
        """No wrong kernel may pass on default inputs, and no glaring one on any."""
        limit = KNOWN_MISSES.get((self.family, self.kind, self.kernel), 0 if self.kind == "default" else GLARING)
        return self.is_false_alarm or not self.ratio < limit


def mistakes(trial, bare=False, **settings):
    golden = trial.reference.golden
    expected = golden if bare else trial.reference

    def error(result):
        return float(np.abs(result.astype(float) - golden.astype(float)).max())

    # Even a right kernel that hit the golden errs by the golden's own rounding.
    half_ulp = float(np.abs(golden.astype(float)).max()) * {2: 2.0**-12, 4: 2.0**-25}.get(golden.itemsize, 0)
    worst_right = max(*map(error, trial.right.values()), half_ulp, 1e-300)
    for is_right, kernels in ((True, trial.right), (False, trial.wrong)):
        for name, result in kernels.items():
            if goldenctl.judge(result, expected, explain=False, **settings).passed != is_right:
                yield Mistake(trial.family, trial.label, trial.kind, name, is_right, error(result) / worst_right)


def trials(family, seed, quick=False):
    for number, kind in enumerate(KINDS):
        with np.errstate(all="ignore"):
            yield from list(family(np.random.default_rng([seed, number]), kind, quick))


def main(seeds):
    found = {name: [] for name in STANDARDS}
    right = wrong = 0
    for trial in (each for seed in range(seeds) for family in FAMILIES for each in trials(family, seed)):
        right, wrong = right + len(trial.right), wrong + len(trial.wrong)
        for name, settings in STANDARDS.items():
            found[name] += mistakes(trial, **settings)
    print(
        f"| Standard | Right kernels failed, of {right:,} | Wrong kernels passed, of {wrong:,} | ...on default inputs |"
    )
    print("|---|--:|--:|--:|")
    for name, made in found.items():
        misses = [each for each in made if not each.is_false_alarm]
        print(
            f"| {name} | {len(made) - len(misses):,} | {len(misses):,} | {sum(m.kind == 'default' for m in misses):,} |"
        )
    print(
        "\n| Family | Inputs | Wrong kernel that `auto` passed | Times | Largest error, in right kernels' |\n|---|---|---|--:|--:|"
    )
    for key, count in sorted(Counter((m.family, m.kind, m.kernel) for m in found["`auto`"]).items()):
        ratio = max(m.ratio for m in found["`auto`"] if (m.family, m.kind, m.kernel) == key)
        print(f"| {' | '.join(key)} | {count} | {ratio:.1f} |")
    inexcusable = [each for each in found["`auto`"] if each.is_inexcusable]
    print(*inexcusable, sep="\n")
    return faults.main(seeds) or bool(inexcusable)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 5))
