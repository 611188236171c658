"""`auto` on results measured on real tensor cores: python -m benchmarks.tensor_cores FILE.npz...

Each file holds a, b, c and d, with d[i] = a[i] . b[i] + c[i].
"""

import sys
from pathlib import Path

import numpy as np

import goldenctl

print("| Data | accumulate | Verdict | Allowance used |\n|---|---|---|--:|")
for path in map(Path, sys.argv[1:]):
    a, b, c, d = (np.load(path)[key] for key in "abcd")
    a, b = np.column_stack([a, c])[:, None, :], np.column_stack([b, np.ones_like(c)])[:, :, None]
    for accumulate in ("float32", "float16"):
        reference = goldenctl.reference("matmul", a, b, accumulate=accumulate)
        (result,) = goldenctl.judge(d[:, None, None], reference).cases[0].outputs
        print(f"| {path.stem} | {accumulate} | {result.status} | {result.allowance_used:.0%} |")
