"""PyTorch's own samples of every operator, through `reference`: python -m benchmarks.op_info [NAME...]

PyTorch's CPU result must pass. Where it does not, the same call in float64 shows whose fault that is.
"""

import copy
import os
import sys
import warnings
from collections import Counter, defaultdict
from multiprocessing import get_context

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

import goldenctl
from goldenctl.tensors import trees

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
DTYPES = (*FLOATS, torch.int32, torch.int64, torch.uint8, torch.bool)
MOST_SAMPLES = int(os.environ.get("SAMPLES", 24))  # of each operator in each dtype, spread evenly
OPERATORS = {op.name + (f".{op.variant_test_name}" if op.variant_test_name else ""): op for op in op_db}


def _widened(value):
    if isinstance(value, torch.Tensor):
        return value.double() if value.is_floating_point() else value.clone()
    return torch.float64 if value in FLOATS else value


def _run(op, sample, change=lambda value: value):
    """Its result, and its arguments as they are afterwards."""
    given = copy.deepcopy({"x": sample.input, "args": sample.args, "kwargs": sample.kwargs})
    given = tree_map_only((torch.Tensor, torch.dtype), change, given)
    torch.manual_seed(0)
    return op(given["x"], *given["args"], **given["kwargs"]), trees.named_results(given)


def _judged(op, sample, run, **keys):
    torch.manual_seed(0)
    reference = goldenctl.reference(
        lambda x, args, kwargs: op(x, *args, **kwargs), sample.input, sample.args, sample.kwargs, **keys
    )
    result, arguments = run
    changed = [arguments[name] for name in reference.outputs if name in arguments]
    count = len(reference.outputs)
    results = [torch.as_tensor(each) for each in (*trees.named_results(result).values(), *changed)][:count]
    return goldenctl.judge(results, reference, explain=False).cases[0]


def outcome(op, sample, dtype):
    """One word, and what lies behind it."""
    try:
        run = _run(op, sample)
    except Exception:
        return "invalid", ""
    try:
        case = _judged(op, sample, run)
    except goldenctl.GoldenctlError as error:
        return "refused", str(error).partition(": ")[2].partition(";")[0][:120].replace("\n", " ")
    except Exception as error:
        return "crash", repr(error)[:120]
    if case.status != "fail":
        return "pass" if case.passed else "cannot be judged", ""
    if _judged(op, sample, _run(op, sample, _widened)).status == "fail":
        return "wrong golden", ""
    if dtype in ("float16", "bfloat16") and _judged(op, sample, run, accumulate=dtype).status != "fail":
        return "false alarm", "PyTorch sums in 16 bits, and passes with `accumulate`"
    is_finite = all(torch.as_tensor(each).isfinite().all() for each in trees.named_results(run[0]).values())
    return "false alarm", "not explained" if is_finite else "a step of PyTorch's overflows"


def outcomes(name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    op, found = OPERATORS[name], []
    for dtype in (each for each in DTYPES if op.supports_dtype(each, "cpu")):
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", dtype))
        for place in range(0, len(samples), -(-len(samples) // MOST_SAMPLES) or 1):
            spelling = str(dtype).removeprefix("torch.")
            found.append((*outcome(op, samples[place], spelling), f"{spelling}, sample {place}"))
    return name, [each for each in found if each[0] != "invalid"]


def main(names):
    with get_context("fork").Pool() as pool:
        results = {name: found for name, found in pool.imap(outcomes, names or OPERATORS) if found}
    refusals = {name: [each for each in found if each[0] == "refused"] for name, found in results.items()}
    accepted = [name for name in results if not refusals[name]]
    in_part = [name for name in results if 0 < len(refusals[name]) < len(results[name])]
    counts = Counter(each[0] for name in accepted + in_part for each in results[name])
    print(f"Of {len(results)} operators, {len(accepted)} are accepted on every sample, and {len(in_part)} on some.")
    print(f"Their samples: {dict(counts)}")
    print("\n| Operator | Outcome | Why | Samples | First |\n|---|---|---|--:|---|")
    for name in results:
        places, reasons = defaultdict(list), {}
        for word, reason, place in results[name]:
            places[word].append(place)
            reasons.setdefault(word, reason)
        for word, found in places.items():
            if word != "pass":
                print(f"| {name} | {word} | {reasons[word]} | {len(found)} of {len(results[name])} | {found[0]} |")
    print("\nRefused:", ", ".join(name for name in results if name not in accepted + in_part))
    return counts["wrong golden"] + counts["crash"] > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
