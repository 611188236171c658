"""The default verdict on results that real devices gave: make verdicts RECORDINGS=FOLDER

The folder holds `formulas.py`, whose CASES each have a `name`, `grads`, `inputs(dtype)` and `function()`;
`corpus.py`, with DTYPES and `recordings(case, dtype, file)`; and `results.npz`. Every kernel is right, except `tf32`.
A case is judged by the formula of its name in models.py.
"""

import importlib
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import goldenctl
from benchmarks import models
from benchmarks.accumulators import BF16

TOO_LARGE, TIMES_THE_ERROR = 1.001, 8


def as_numpy(tensor):
    return tensor.detach().float().numpy().astype(BF16) if tensor.dtype == torch.bfloat16 else tensor.detach().numpy()


def _judged(result, reference):
    return goldenctl.judge(result, reference, explain=False).cases[0].outputs[0]


def _spoilt(case, inputs, eager, dtype):
    if dtype == "float32":
        return eager * np.float32(TOO_LARGE)
    (exact,) = map(as_numpy, case.function()(*(x.double() if x.is_floating_point() else x for x in inputs)))
    return (exact + TIMES_THE_ERROR * (eager.astype(float) - exact)).astype(eager.dtype)


def main(folder):
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    corpus, formulas = map(importlib.import_module, ("corpus", "formulas"))
    counts = Counter()
    print(
        "| Formula | dtype | Allowance / output | Largest root mean square | Failed | Spoilt result |\n|---|---|--:|--:|---|---|"
    )
    for case in formulas.CASES:
        formula = getattr(models, case.name.rstrip("_0123456789"), None)
        for dtype in corpus.DTYPES if formula and not case.grads else ():
            inputs = case.inputs(dtype)
            arrays = [*map(as_numpy, inputs)]
            reference, failed, largest = models.reference(formula, arrays), [], 0
            recorded = {
                name: as_numpy(x) for name, (x,) in corpus.recordings(case, dtype, Path(folder, "results.npz")).items()
            }
            for kernel, result in recorded.items():
                found = _judged(result, reference)
                if found.status == "pass":
                    largest = max(largest, found.rms_error or 0)
                elif kernel == "tf32":
                    failed.append(kernel)
                else:
                    declared = _judged(result, models.reference(formula, arrays, accumulate=f"{dtype} tree"))
                    failed.append(f'{kernel} ({declared.status} with accumulate = "{dtype} tree")')
                counts["TF32 results" if kernel == "tf32" else "right results", found.status] += 1
            spoilt = _judged(_spoilt(case, inputs, recorded["eager"], dtype), reference)
            counts[
                "float32 results 0.1% too large" if dtype == "float32" else "16-bit results with 8 times the error",
                spoilt.status,
            ] += 1
            print(
                f"| {case.name} | {dtype} | {spoilt.allowance_width:.3%} | {largest:.2f} | {', '.join(failed)} | {spoilt.status} |"
            )
    print(*(f"{what}: {count} {status}" for (what, status), count in sorted(counts.items())), sep="\n")
    return 0 if counts else "no recording has a formula"
