"""The default verdict on parts of pretrained models, given real text and a real photograph: make pretrained

A unit is an operator, a layer or four layers in a row, with the inputs that it gets in its model. The results of eager
PyTorch and of ONNX Runtime are right, and should pass. A 16-bit result with 8 times eager's error should fail.
For a quick run: make pretrained ARGS='--dtypes float16 bfloat16 --stride 30'
"""

import argparse
import copy
import io
import logging
import sys
import time
import warnings
from collections import Counter
from pydoc_data.topics import topics

import onnxruntime
import torch
import transformers
from sklearn.datasets import load_sample_image
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten

import goldenctl

MODELS = {  # the name on Hugging Face, and the class of the layers
    "smollm2": ("HuggingFaceTB/SmolLM2-135M", "LlamaDecoderLayer"),
    "gpt2": ("openai-community/gpt2", "GPT2Block"),
    "dinov2": ("facebook/dinov2-small", "Dinov2Layer"),
    "resnet18": ("microsoft/resnet-18", "ResNetBasicLayer"),
}
DTYPES, SIZES = ("float32", "float16", "bfloat16"), ("operator", "layer", "4 layers")
TOKENS, PIXELS, IN_A_ROW, TIMES_THE_ERROR = 48, 112, 4, 8
EAGER, ONNX = "eager", "ONNX Runtime"
ATTENTION = nn.functional.scaled_dot_product_attention


class Unit(nn.Module):
    """Calls its steps in a row, as a function of tensors alone. Each step's result is the next one's first argument."""

    def __init__(self, steps, args, kwargs):
        super().__init__()
        self.steps, self.weights = steps, nn.ModuleList(step for step in steps if isinstance(step, nn.Module))
        self.leaves, structure = tree_flatten((args, kwargs))
        self.arguments = lambda leaves: tree_unflatten(leaves, structure)
        self.inputs = tuple(leaf.clone() for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        (x, *args), kwargs = self.arguments(leaves)
        for step in self.steps:
            x = step(x, *args, **kwargs)
        return x


class AttentionHook(torch.overrides.TorchFunctionMode):
    """Calls a hook before each attention call, which is no module."""

    def __init__(self, hook):
        super().__init__()
        self.hook = hook

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is ATTENTION:
            self.hook(function, args, kwargs or {})
        return function(*args, **(kwargs or {}))


def _real_input(name, model):
    """The start of a page of Python's manual, or the middle of a photograph, normalised as for ImageNet."""
    if model.main_input_name == "input_ids":
        tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(topics["objects"].split()))["input_ids"]
        return {"input_ids": torch.tensor([tokens[:TOKENS]]), "use_cache": False}
    photo = torch.tensor(load_sample_image("china.jpg")[:, 106:533]) / 255
    photo = (photo - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    pixels = nn.functional.interpolate(photo.permute(2, 0, 1)[None], PIXELS, mode="bilinear", antialias=True)
    return {"pixel_values": pixels.contiguous().to(model.dtype)}


def _units(name, layer_class, dtype, stride):
    """Runs a model, and returns its units by size and name. Operators outside the layers are always among them."""
    model = transformers.AutoModel.from_pretrained(name, dtype=getattr(torch, dtype))
    names = {module: path for path, module in model.eval().requires_grad_(False).named_modules()}
    layers = [module for module in names if type(module).__name__ == layer_class]
    skipped = {module for layer in {*layers} - {*layers[::stride], layers[-1]} for module in layer.modules()}
    starts = {*layers[: 1 - IN_A_ROW : stride], layers[-IN_A_ROW]}
    units, entered = {size: {} for size in SIZES}, []

    def on_module(module, args, kwargs):
        if module in starts:
            row = layers[layers.index(module) :][:IN_A_ROW]
            units["4 layers"][f"{names[module]} to {names[row[-1]]}"] = Unit(row, args, kwargs)
        if module in layers:
            entered.append(module)
        if module not in skipped:
            units["layer" if module in layers else "operator"][names[module]] = Unit([module], args, kwargs)

    def on_attention(function, args, kwargs):
        if entered[-1] not in skipped:
            units["operator"][f"{names[entered[-1]]} attention"] = Unit([function], args, kwargs)

    idle = nn.Dropout, nn.Identity, nn.Embedding, type(getattr(model, "rotary_emb", None))
    operators = [module for module in names if not [*module.children()] and not isinstance(module, idle)]
    hooks = [module.register_forward_pre_hook(on_module, with_kwargs=True) for module in layers + operators]
    with AttentionHook(on_attention):
        model(**_real_input(name, model))
    for hook in hooks:
        hook.remove()
    return units


def _by_onnx_runtime(unit):
    """Exports a unit, and runs it on the CPU with every graph optimisation."""
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    inputs = {f"x{i}": x for i, x in enumerate(unit.inputs)}
    # The tracing exporter is much faster, but cannot export grouped attention, or causal attention in float16.
    dynamo = ATTENTION in unit.steps or any(getattr(module, "is_causal", False) for module in unit.modules())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(unit.eval(), unit.inputs, file, input_names=[*inputs], dynamo=dynamo, verbose=False)
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return session.run(None, {used.name: inputs[used.name].numpy() for used in session.get_inputs()})[0]


def _timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def _judge(unit, dtype, counts):
    """Adds a unit's verdicts to the counts, and yields a remark on each that is not as it should be."""
    eager = unit(*unit.inputs)
    wide = copy.deepcopy(unit).double()
    exact, float64_seconds = _timed(wide, *(x.double() if x.is_floating_point() else x for x in unit.inputs))
    results = {EAGER: eager}
    if dtype != "bfloat16":
        try:
            results[ONNX] = _by_onnx_runtime(unit)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            yield f"{ONNX} did not run: {error}"
    try:
        reference, seconds = _timed(goldenctl.reference, unit, *unit.inputs, jobs=1)
    except goldenctl.GoldenctlError as error:
        counts.update((kernel, "error") for kernel in results)
        yield f"no reference: {error}"
        return
    counts.update(reference_seconds=seconds, float64_seconds=float64_seconds)
    for kernel, result in results.items():
        (output,) = goldenctl.judge(result, reference, explain=False).cases[0].outputs
        counts[kernel, output.status] += 1
        if output.status != "pass":
            yield f"{kernel}, {output.status}: {output.message}"
        elif getattr(output, "route", None) == "other":
            counts["other route"] += 1
    spoilt = (exact + TIMES_THE_ERROR * (eager.double() - exact)).to(eager.dtype)
    # An exact operator, such as a ReLU, has no error to multiply.
    if dtype != "float32" and not torch.equal(spoilt, eager):
        status = goldenctl.judge(spoilt, reference, explain=False).cases[0].status
        counts["spoilt"] += 1
        if status != "fail":
            counts["missed"] += 1
            yield f"spoilt, {status}"


def _row(counts):
    cells = [" / ".join(str(counts[kernel, each]) for each in ("pass", "fail", "error")) for kernel in (EAGER, ONNX)]
    cells = ["-" if cell == "0 / 0 / 0" else cell for cell in cells]
    cells.append(str(counts["other route"]))
    cells.append(f"{counts['missed']} of {counts['spoilt']}" if counts["spoilt"] else "-")
    cells.append(f"{counts['reference_seconds'] / counts['float64_seconds']:.0f}" if counts["float64_seconds"] else "-")
    return " | ".join(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--stride", type=int, default=6, help="take every STRIDE-th layer, and the last (default: 6)")
    chosen = parser.parse_args()
    if chosen.stride < 1:
        parser.error("--stride must be at least 1")
    torch.set_num_threads(1)
    threadpool_limits(1)
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    total, remarks = Counter(), []
    print(
        f"| Model | dtype | Unit | Eager: pass / fail / error | {ONNX}: pass / fail / error "
        "| Passed by the other route | Spoilt and not failed | Time of reference / float64 |"
    )
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for model in chosen.models:
        for dtype in chosen.dtypes:
            for size, units in _units(*MODELS[model], dtype, chosen.stride).items():
                counts = Counter()
                for name, unit in units.items():
                    for remark in _judge(unit, dtype, counts):
                        remarks.append(f"- {model}, {dtype}, `{name}`: {remark.splitlines()[0]}")
                print(f"| {model} | {dtype} | {size} | {_row(counts)} |", flush=True)
                total.update(counts)
    print(f"| All | | | {_row(total)} |\n", *remarks, sep="\n")
    return int(any(total[kernel, status] for kernel in (EAGER, ONNX) for status in ("fail", "error")))


if __name__ == "__main__":
    sys.exit(main())
