"""The default verdict on results that real devices gave: make verdicts RECORDINGS=FOLDER

The folder holds `formulas.py`, whose CASES each have a `name`, `inputs(dtype)` and a PyTorch `function()`;
`corpus.py`, with DTYPES and `recordings(case, dtype, file)`; and `results.npz`. Every kernel is right, except `tf32`.
A case that has a NumPy formula of its name in models.py is judged by that too.
"""

import importlib
import sys
from collections import Counter
from pathlib import Path

import torch

import goldenctl
from benchmarks import models
from benchmarks.accumulators import BF16

TOO_LARGE, TIMES_THE_ERROR = 1.001, 8


def as_numpy(tensor):
    return tensor.detach().float().numpy().astype(BF16) if tensor.dtype == torch.bfloat16 else tensor.detach().numpy()


def _judged(results, reference):
    return goldenctl.judge(results, reference, explain=False).cases[0]


def _spoilt(case, inputs, eager, dtype):
    if dtype == "float32":
        return [x * TOO_LARGE for x in eager]
    exact = case.function()(*(x.double() if x.is_floating_point() else x for x in inputs))
    return [(y + TIMES_THE_ERROR * (x.double() - y)).to(x.dtype) for x, y in zip(eager, exact, strict=True)]


def _row(formula, inputs, recorded, spoilt, dtype, counts):
    reference, failed, largest = goldenctl.reference(formula, *inputs), [], 0
    for kernel, results in recorded.items():
        found = _judged(results, reference)
        counts["TF32 results" if kernel == "tf32" else "right results", found.status] += 1
        if found.passed:
            largest = max(largest, *(output.rms_error or 0 for output in found.outputs))
        elif kernel == "tf32":
            failed.append(kernel)
        else:
            declared = _judged(results, goldenctl.reference(formula, *inputs, accumulate=f"{dtype} tree"))
            failed.append(f'{kernel} ({declared.status} with accumulate = "{dtype} tree")')
    found = _judged(spoilt, reference)
    counts["float32, 0.1% too large" if dtype == "float32" else "16 bits, 8 times the error", found.status] += 1
    width = max(output.allowance_width for output in found.outputs)
    return f"{width:.3%} | {largest:.2f} | {', '.join(failed)} | {found.status}"


def main(folder):
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    corpus, formulas = map(importlib.import_module, ("corpus", "formulas"))
    counts = {"PyTorch": Counter(), "NumPy": Counter()}
    print("| Formula | In | dtype | Allowance / output | Largest root mean square | Failed | Spoilt result |")
    print("|---|---|---|--:|--:|---|---|")
    for case in formulas.CASES:
        for dtype in corpus.DTYPES:
            inputs, recorded = case.inputs(dtype), corpus.recordings(case, dtype, Path(folder, "results.npz"))
            spoilt = _spoilt(case, inputs, recorded["eager"], dtype)
            spellings = {"PyTorch": (case.function(), inputs)}
            if formula := getattr(models, case.name.rstrip("_0123456789"), None):
                spellings["NumPy"] = formula, [*map(as_numpy, inputs)]
            for library, given in spellings.items():
                print(
                    f"| {case.name} | {library} | {dtype} | {_row(*given, recorded, spoilt, dtype, counts[library])} |"
                )
    for library, found in counts.items():
        print(
            f"\n{library}:", *(f"{what}: {count} {status}" for (what, status), count in sorted(found.items())), sep="\n"
        )
    return 0 if counts["PyTorch"] else "the folder has no recording"
