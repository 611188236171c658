"""Audits of pretrained models, given real text and a real photograph: make audits

Right models must raise no alarm, a usual porting bug must be placed at its module, and an audit must be quick.
For a quick run: make audits ARGS='--layers 2 --tokens 16 --pixels 56'
"""

import argparse
import copy
import logging
import sys
import time
import warnings
from contextlib import ExitStack
from pydoc_data.topics import topics
from unittest import mock

import torch
import transformers
from sklearn.datasets import load_sample_image
from torch import nn
from transformers.models.llama import modeling_llama as llama

import goldenctl

MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M", transformers.AutoModelForCausalLM),
    "gpt2": ("openai-community/gpt2", transformers.AutoModelForCausalLM),
    "dinov2": ("facebook/dinov2-small", transformers.AutoModel),
    "resnet18": ("microsoft/resnet-18", transformers.AutoModelForImageClassification),
}
DTYPES, PARTS = ("float32", "float16", "bfloat16"), ("operators", "modules", "bugs", "speed")
STEPS = ("forward", "decoding", "training")
TIMED_TOKENS, MOST_TIMES, LEAST_PLACED = 64, 30, {"float32": 11, "float16": 8, "bfloat16": 8}


def load(name, dtype, chosen, **options):
    path, kind = MODELS[name]
    if chosen.layers and name != "resnet18":
        options["num_hidden_layers"] = chosen.layers
    return kind.from_pretrained(path, dtype=getattr(torch, dtype), **options).to(chosen.device).eval()


def real_input(name, model, tokens, pixels):
    """The start of a page of Python's manual, or the middle of a photograph, normalised as for ImageNet."""
    if model.main_input_name == "input_ids":
        text = " ".join(topics["objects"].split())
        return torch.tensor(
            [transformers.AutoTokenizer.from_pretrained(MODELS[name][0])(text)["input_ids"][:tokens]]
        ).to(model.device)
    photo = torch.tensor(load_sample_image("china.jpg")[:, 106:533]) / 255
    photo = (photo - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    resized = nn.functional.interpolate(photo.permute(2, 0, 1)[None], pixels, mode="bilinear", antialias=True)
    return resized.contiguous().to(model.device, model.dtype)


def prepared(step, model, x):
    """Gives a function that takes one step, and returns a result that the audit must not change."""
    if step == "forward":
        return torch.no_grad()(lambda: model(x)[0])
    if step == "decoding":
        with torch.no_grad():
            cache = transformers.DynamicCache(config=model.config)
            model(x[:, :-1], past_key_values=cache)
        return torch.no_grad()(lambda: model(x[:, -1:], past_key_values=cache)[0])

    def train():
        torch.manual_seed(0)
        result = model.train()(x, **({} if x.is_floating_point() else {"labels": x}))[0]
        loss = result.float().square().mean() if x.is_floating_point() else result
        loss.backward()
        torch.optim.SGD(model.parameters(), lr=1e-3).step()
        return loss.detach()

    return train


def right_models(subject, chosen):
    """Prints a row for each audit of a right model, and says whether all went well."""
    print(
        f"\n| Model | dtype | Step | {subject.capitalize()} judged | False alarms | Not judged | By the other route | Same result | Seconds |"
    )
    print("|---|---|---|--:|--:|--:|--:|---|--:|")
    remarks, is_well = [], True
    for name, dtype in ((name, dtype) for name in chosen.models for dtype in chosen.dtypes):
        original = load(name, dtype, chosen)
        x = real_input(name, original, chosen.tokens, chosen.pixels)
        for step in (each for each in chosen.steps if each != "decoding" or not x.is_floating_point()):
            expected, model = prepared(step, copy.deepcopy(original), x)(), copy.deepcopy(original)
            against = copy.deepcopy(original).cpu() if subject == "modules" else None
            run, start = prepared(step, model, x), time.process_time()
            with goldenctl.audit(model, against=against, progress=False, jobs=1) as found:
                is_same = torch.equal(run(), expected)
            other = sum(each.by_other_route for each in found.tallies.values())
            counts = found.judged, found.failed, sum(each.count for each in found.skipped), other
            cells = name, dtype, step, *counts, "yes" if is_same else "NO", f"{time.process_time() - start:.0f}"
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            is_well &= found.passed and is_same
            remarks += [f"\n{name}, {dtype}, {step}: {found}"] if any(counts[1:]) else []
    print(*remarks, sep="\n")
    return is_well


def patched(module, name, change):
    """Makes one attention module call a changed version of a function of Llama's."""
    forward, wrong = module.forward, change(getattr(llama, name))

    def with_bug(*args, **kwargs):
        with mock.patch.object(llama, name, wrong):
            return forward(*args, **kwargs)

    module.forward = with_bug


def one_key_ahead(attend):
    return lambda module, q, k, v, mask, **options: attend(
        module, q, k, v, torch.cat([mask[..., :1], mask[..., :-1]], -1), **options
    )


def softmax_in_16_bits(_):
    def attend(module, q, k, v, mask, scaling, **_):
        k, v = (llama.repeat_kv(each, module.num_key_value_groups) for each in (k, v))
        scores = (q @ k.mT * scaling + mask).bfloat16()
        powers = (scores - scores.amax(-1, keepdim=True)).exp()
        weights = (powers / summed_in_16_bits(powers)).to(q.dtype)
        return (weights @ v).transpose(1, 2).contiguous(), weights

    return attend


def summed_in_16_bits(x):
    total = torch.zeros_like(x[..., :1])
    for term in x.split(1, -1):
        total = total + term
    return total


def variance_in_16_bits(norm):
    def forward(x):
        variance = summed_in_16_bits(x.bfloat16().square()).float() / x.shape[-1]
        return norm.weight * (x.float() * torch.rsqrt(variance + norm.variance_epsilon)).to(x.dtype)

    norm.forward = forward


def interleaved(_):
    return lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def usual_theta(rotary):
    count = len(rotary.inv_freq)
    rotary.inv_freq = (10_000 ** (-torch.arange(count) / count)).to(rotary.inv_freq)


ATTENTION = "model.layers.{}.self_attn"
BUGS = {  # the model, the module, and the change to it
    "scale": ("smollm2", ATTENTION, lambda m: setattr(m, "scaling", m.config.hidden_size**-0.5)),
    "mask": ("smollm2", ATTENTION, lambda m: patched(m, "eager_attention_forward", one_key_ahead)),
    "head map": ("smollm2", ATTENTION, lambda m: patched(m, "repeat_kv", lambda _: lambda x, n: x.repeat(1, n, 1, 1))),
    "activation": ("smollm2", "model.layers.{}.mlp.act_fn", lambda m: setattr(m, "forward", nn.functional.gelu)),
    "GELU form": ("gpt2", "transformer.h.{}.mlp.act", lambda m: setattr(m, "forward", nn.functional.gelu)),
    "RMSNorm's epsilon": ("smollm2", "model.layers.0.input_layernorm", lambda m: setattr(m, "variance_epsilon", 1e-6)),
    "LayerNorm's epsilon": ("gpt2", "transformer.h.0.ln_1", lambda m: setattr(m, "eps", 1e-12)),
    "RoPE pairing": ("smollm2", ATTENTION, lambda m: patched(m, "rotate_half", interleaved)),
    "RoPE theta": ("smollm2", "model.rotary_emb", usual_theta),
    "softmax in 16 bits": ("smollm2", ATTENTION, lambda m: patched(m, "eager_attention_forward", softmax_in_16_bits)),
    "variance in 16 bits": ("smollm2", "model.layers.{}.post_attention_layernorm", variance_in_16_bits),
}


def bugs(chosen):
    """Plants each bug in one module of a port. It is placed if that module fails, and no other."""
    print("\n| dtype | Bug | Module | Outcome | First finding |\n|---|---|---|---|---|")
    is_well = True
    for dtype in chosen.dtypes:
        originals = {name: load(name, dtype, chosen, attn_implementation="eager") for name in ("smollm2", "gpt2")}
        placed = 0
        for bug, (name, where, plant) in BUGS.items():
            port, where = copy.deepcopy(originals[name]), where.format(originals[name].config.num_hidden_layers // 2)
            plant(port.get_submodule(where))
            x = real_input(name, port, chosen.tokens, chosen.pixels)
            with torch.no_grad(), goldenctl.audit(port, against=originals[name], progress=False, jobs=1) as found:
                port(x, logits_to_keep=1)
            blamed = [each.module for each in found.failures]
            placed += blamed == [where]
            outcome = "placed" if blamed == [where] else f"MISPLACED at {blamed}" if blamed else "missed"
            outcome += ", and listed for the other route" * any(each.module == where for each in found.other_route)
            finding = next((each.message for failure in found.failures for each in failure.findings), "")
            print(f"| {dtype} | {bug} | {where} | {outcome} | {finding} |", flush=True)
        print(f"| {dtype} | All | | {placed} of {len(BUGS)} placed | |")
        is_well &= placed >= LEAST_PLACED[dtype]
    return is_well


def seconds_of(run, auditing=ExitStack):
    start = time.process_time()
    with auditing():
        run()
    return time.process_time() - start


def speed(chosen):
    model = load("smollm2", "float32", chosen)
    run = prepared("forward", model, real_input("smollm2", model, TIMED_TOKENS, 0))
    plain = min(seconds_of(run) for _ in range(3))
    print(f"\nSmolLM2 on {TIMED_TOKENS} tokens, in float32 and on one thread, takes {plain:.2f} s.")
    times = []
    for subject, against in (("operators", None), ("modules", copy.deepcopy(model))):
        seconds = seconds_of(
            run, lambda against=against: goldenctl.audit(model, against=against, progress=False, jobs=1)
        )
        times.append(seconds / plain)
        print(f"An audit of its {subject} takes {seconds:.1f} s, which is {times[-1]:.0f} times as long.")
    return times[0] <= MOST_TIMES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in (("parts", PARTS), ("models", [*MODELS]), ("dtypes", DTYPES), ("steps", STEPS)):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--layers", type=int, help="keep only the first layers of the transformers (default: all)")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--pixels", type=int, default=112)
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.disable_progress_bar()
    parts = {"bugs": bugs, "speed": speed}
    outcomes = [parts[each](chosen) if each in parts else right_models(each, chosen) for each in chosen.parts]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
