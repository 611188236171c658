"""Right and wrong kernels for each family of operators, on each kind of input."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch
from torch.nn import functional

import goldenctl
from benchmarks import models, serving
from benchmarks.accumulators import (
    BF16,
    F16,
    F32,
    F64,
    RIGHT_MATMULS,
    RIGHT_SUMS,
    blocked,
    exp_through_exp2,
    flash_attention,
    running_sum,
    split_k,
    tf32,
    truncated,
)

KINDS = ("default", "all-positive", "tiny", "outlier-channel", "cancelling")
FLOATS = (F32, F16, BF16)


@dataclass
class Trial:
    family: str
    label: str
    kind: str
    derive: Callable  # from a case's keys to the reference
    right: dict  # kernels whose steps are in float32
    wrong: dict
    half: dict = field(default_factory=dict)  # right kernels with 16-bit steps, which the strict verdict may fail


def as_torch(x):
    return torch.from_numpy(x.astype(F32)).to(getattr(torch, x.dtype.name))


def by_torch(function, *arrays, **options):
    return function(*map(as_torch, arrays), **options).float().numpy()


def draw(rng, shape, kind, dtype, low=-1.0, high=1.0, axis=-1):
    x = rng.uniform(low, high, shape)
    if kind == "all-positive":
        x = np.abs(x)
    elif kind == "tiny":
        x = x * 2.0**-7
    elif kind == "outlier-channel":
        np.moveaxis(x, axis, 0)[::97] *= 30
    elif kind == "cancelling":  # The second half undoes the first.
        along = np.moveaxis(x, axis, 0)
        along[len(along) - len(along) // 2 :] = -along[: len(along) // 2]
    return x.astype(dtype)


def deriver(op, *arrays, **keys):
    return cache(partial(goldenctl.reference, op, *arrays, **keys))


def trial(family, label, kind, derive, right, wrong, truncates=True, half=None):
    """Rounds every result to the output's dtype, and adds the bugs that any kernel can have."""
    golden = derive().golden
    first = next(iter(right.values())).astype(F32)
    one_off, nan = first.copy(), first.copy()
    one_off.flat[first.size // 3] += 0.25 * np.sqrt(np.mean(np.square(golden.astype(F64))))
    nan.flat[-1] = np.nan
    wrong = {**wrong, "one element off": one_off, "NaN": nan, "zeros": first * 0}
    if truncates and golden.itemsize == 2 and golden.size >= 64:
        wrong["truncated output"] = truncated(first, golden.dtype)
    right, wrong = ({name: x.astype(golden.dtype) for name, x in side.items()} for side in (right, wrong))
    # A bug that changes nothing on these inputs is no bug.
    wrong = {name: x for name, x in wrong.items() if not any(np.array_equal(x, y) for y in (golden, *right.values()))}
    half = {name: x.astype(golden.dtype) for name, x in (half or {}).items() if golden.itemsize == 2}
    return Trial(family, label, kind, derive, right, wrong, half)


def matmul(rng, kind, quick):
    types = ((F16, F32), (F16, F16), (BF16, BF16), (F32, F32), (BF16, F32))
    for k, (dtype, out) in itertools.product(
        (35, 1536) if quick else (35, 128, 576, 1536, 7168), types[: 4 if quick else 5]
    ):
        a, b = draw(rng, (16, k), kind, dtype), draw(rng, (k, 32), kind, dtype, axis=0)
        if kind == "cancelling":
            b[k - k // 2 :] = b[: k // 2]
        right = {name: kernel(a, b) for name, kernel in RIGHT_MATMULS.items()}
        if dtype is out:
            right["PyTorch"] = by_torch(torch.matmul, a, b)
        wrong = {
            "dropped k": blocked(a[:, :-1], b[:-1]),
            "float16 accumulator": blocked(a, b, accumulator=F16),
            "float16 partial sums": split_k(a, b, F16),
            "bfloat16 intermediate": split_k(a, b, BF16),
            **({"TF32 inputs": blocked(tf32(a), tf32(b))} if dtype is F32 else {}),
        }
        label = f"K={k} {np.dtype(dtype)}->{np.dtype(out)}"
        yield trial("matmul", label, kind, deriver("matmul", a, b, out_dtype=out), right, wrong)


def gated_attention(rng, kind, quick):
    for dtype in FLOATS:
        branches = [draw(rng, (2, 1, 8, 256), kind, dtype) for _ in range(3)]
        gates = draw(rng, (2, 1, 8, 3), kind, dtype)
        if kind == "cancelling":
            branches[2], gates[..., 2] = -branches[0], gates[..., 0]
        x, y, z = (gates[..., i : i + 1].astype(F32) * each.astype(F32) for i, each in enumerate(branches))
        fused = (gates[..., 2:].astype(F64) * branches[2].astype(F64) + (x + y)).astype(F32)
        right = {"in order": x + y + z, "reversed": z + y + x, "outer first": x + z + y, "fused": fused}
        wrong = {
            "dropped term": x + y,
            "float16 sum": (x + y).astype(F16).astype(F32) + z,
            "bfloat16 intermediate": sum(each.astype(BF16).astype(F32) for each in (x, y, z)),
        }
        reference = deriver("gated_attention", *branches, gates)
        half = {"16-bit steps": sum(gates[..., i : i + 1] * branches[i] for i in (2, 0, 1))}
        yield trial("gated_attention", str(np.dtype(dtype)), kind, reference, right, wrong, half=half)


def swiglu_mlp(rng, kind, quick):
    for hidden, inner in ((96, 35), (576, 256)) if quick else ((96, 35), (576, 256), (7168, 512)):
        x = draw(rng, (8, hidden), kind, F32, 0.01, 0.02)
        w1, w2, w3 = (
            draw(rng, (hidden, inner), "default" if kind == "tiny" else kind, F16, -0.1, 0.1, 0) for _ in range(3)
        )
        if kind == "cancelling":
            x = np.abs(x)

        def mlp(product, first=F16, second=F16, exp=np.exp, x=x, w1=w1, w2=w2, w3=w3):
            gate, up = product(x.astype(first), w1), product(x.astype(first), w2)
            return product((gate / (1 + exp(-gate)) * up).astype(second), w3.T)

        right = {name: mlp(kernel) for name, kernel in RIGHT_MATMULS.items()}
        right |= {"exp2": mlp(blocked, exp=exp_through_exp2), "no casts": mlp(blocked, F32, F32)}
        right |= {"first cast skipped": mlp(blocked, first=F32), "second cast skipped": mlp(blocked, second=F32)}
        wrong = {
            "dropped k": mlp(lambda a, b: blocked(a[:, :-1], b[:-1])),
            "bfloat16 intermediate": mlp(blocked, second=BF16),
            "bfloat16 input": mlp(blocked, first=BF16),
            "float16 accumulator": mlp(lambda a, b: blocked(a, b, accumulator=F16)),
            "float16 partial sums": mlp(lambda a, b: split_k(a, b, F16)),
        }
        reference = deriver("swiglu_mlp", x, w1, w2, w3)
        yield trial("swiglu_mlp", f"{hidden}x{inner}", kind, reference, right, wrong)


def sums(rng, kind, quick):
    for k, dtype in itertools.product((12, 1000) if quick else (12, 35, 1000, 16384), FLOATS):
        x = draw(rng, (64, k), kind, dtype)
        right = {name: add(x) for name, add in RIGHT_SUMS.items()} | {"PyTorch": by_torch(torch.sum, x, dim=-1)}
        wrong = {"dropped term": running_sum(x[:, :-1]), "float16 sum": running_sum(x, dtype=F16)}
        label = f"K={k} {np.dtype(dtype)}"
        yield trial("sum", label, kind, deriver("reduce_sum", x, axis=-1), right, wrong)
        right = {name: add(x) / F32(k) for name, add in RIGHT_SUMS.items()} | {
            "PyTorch": by_torch(torch.mean, x, dim=-1)
        }
        wrong = {"padded count": running_sum(x) / F32(k // 16 * 16 + 16), "float16 sum": running_sum(x, dtype=F16) / k}
        half = {"16-bit sum, then divided": running_sum(x).astype(dtype).astype(F32) / F32(k)}
        half = half if np.isfinite(half["16-bit sum, then divided"]).all() else {}
        yield trial("mean", label, kind, deriver("reduce_mean", x, axis=-1), right, wrong, half=half)
        x = x[:4]
        right = {"running": np.cumsum(x.astype(F32), -1), "PyTorch": by_torch(torch.cumsum, x, dim=-1)}
        wrong = {"exclusive": right["running"] - x.astype(F32), "float16 sum": np.cumsum(x.astype(F16), -1)}
        yield trial("cumsum", label, kind, deriver("cumsum", x), right, wrong)


def products(rng, kind, quick):
    for k, dtype in itertools.product((8, 200) if kind == "default" else (), FLOATS):
        x = (rng.uniform(0.9, 1.1, (64, k)) * rng.choice([-1, 1], (64, k))).astype(dtype)
        wide = x.astype(F32)
        right = {"running": wide.cumprod(-1)[:, -1], "backward": wide[:, ::-1].cumprod(-1)[:, -1]}
        right["PyTorch"] = by_torch(torch.prod, wide, dim=-1)
        wrong = {"dropped factor": np.abs(wide[:, :-1]).prod(-1) * np.sign(wide).prod(-1)}
        wrong["float16 product"] = x.astype(F16).cumprod(-1)[:, -1]
        yield trial("prod", f"K={k}", kind, deriver("reduce_prod", x, axis=-1), right, wrong)


def softmax(rng, kind, quick):
    for k, dtype in itertools.product((35, 1000) if quick else (35, 1000, 4096), FLOATS):
        x = draw(rng, (16, k), kind, dtype)
        shifted = x.astype(F32) - x.astype(F32).max(-1, keepdims=True)
        e, e2 = np.exp(shifted), exp_through_exp2(shifted)
        right = {name: e / add(e)[:, None] for name, add in RIGHT_SUMS.items()}
        right |= {
            "exp2, reciprocal": e2 * (1 / e2.sum(-1, keepdims=True)),
            "PyTorch": by_torch(torch.softmax, x, dim=-1),
        }
        wrong = {
            "mask off by one": e / e[:, :-1].sum(-1, keepdims=True),
            "padded count": e / (e.sum(-1, keepdims=True) + 13 * np.exp(-x.astype(F32).max(-1, keepdims=True))),
            "float16 sum": e / running_sum(e, dtype=F16)[:, None],
        }
        yield trial(
            "softmax",
            f"K={k} {np.dtype(dtype)}",
            kind,
            deriver("softmax", x),
            right,
            wrong,
            half={"16-bit steps": models.softmax(x)},
        )


def norms(rng, kind, quick):
    for k, dtype in itertools.product((35, 1000) if quick else (35, 1000, 7168), FLOATS):
        x = draw(rng, (16, k), kind, dtype, -0.25, 0.25)
        gamma, beta = (draw(rng, k, "default", dtype) for _ in range(2))
        for op, eps, other_eps in (("rms_norm", 1e-6, 1e-5), ("layer_norm", 1e-5, 1e-6)):

            def norm(add, eps=eps, count=k, x=x, gamma=gamma, beta=beta, op=op):
                x = x.astype(F32)
                centred = x - (add(x) / F32(count))[:, None] if op == "layer_norm" else x
                y = centred * (1 / np.sqrt(add(centred * centred) / F32(count) + F32(eps)))[:, None] * gamma.astype(F32)
                return y + beta.astype(F32) if op == "layer_norm" else y

            weights = (gamma, beta) if op == "layer_norm" else (gamma,)
            right = {name: norm(add) for name, add in RIGHT_SUMS.items()}
            right["PyTorch"] = by_torch(
                lambda x, *w, op=op, eps=eps: getattr(functional, op)(x, x.shape[-1:], *w, eps=eps), x, *weights
            )
            centred = x - x.astype(F32).mean(-1, keepdims=True).astype(dtype) if op == "layer_norm" else x
            scale = 1 / np.sqrt(np.square(centred.astype(F32)).mean(-1, keepdims=True) + F32(eps))
            half = {"16-bit scale": centred * scale.astype(dtype) * gamma + (beta if op == "layer_norm" else 0 * beta)}
            wrong = {
                "wrong epsilon": norm(running_sum, eps=other_eps),
                "padded count": norm(running_sum, count=k // 16 * 16 + 16),
                "float16 sum": norm(lambda terms: running_sum(terms, dtype=F16)),
            }
            yield trial(op, f"K={k} {np.dtype(dtype)}", kind, deriver(op, x, *weights), right, wrong, half=half)


def attention(rng, kind, quick):
    shapes = ((200, 32),) if quick else ((200, 32), (600, 128))
    for (length, width), dtype, causal in itertools.product(shapes, FLOATS, (False, True)):
        q, k, v = (draw(rng, (1, 2, length, width), kind, dtype) for _ in range(3))
        visible = np.tri(length, k=0 if causal else length, dtype=bool)
        scores = q.astype(F32) @ k.astype(F32).swapaxes(-1, -2) / F32(width**0.5)
        weights = by_torch(torch.softmax, np.where(visible, scores, F32(-np.inf)), dim=-1)
        right = {
            "flash": flash_attention(q, k, v, visible),
            "flash, small tiles": flash_attention(q, k, v, visible, tile=16),
            "plain": weights @ v.astype(F32),
            "truncating per 8": np.stack([*map(RIGHT_MATMULS["truncating per 8"], weights[0], v[0])])[None],
            "plain, rounded weights": weights.astype(dtype).astype(F32) @ v.astype(F32),
            "PyTorch": by_torch(functional.scaled_dot_product_attention, q, k, v, is_causal=causal),
        }
        scaled = models.product(q, k.swapaxes(-1, -2)) * dtype(width**-0.5)
        half = {"16-bit steps": models.product(models.softmax(np.where(visible, scaled, dtype(-np.inf))), v)}
        off_by_one = np.tri(length, k=1, dtype=bool) if causal else np.arange(length) < length - 1
        wrong = {
            "mask off by one": flash_attention(q, k, v, off_by_one),
            "missing rescale": flash_attention(q, k, v, visible, rescale=False),
        }
        reference = deriver("attention", q, k, v, causal=causal)
        # Rounding the weights, which right kernels do, moves results as much as truncating them would.
        yield trial("attention", f"{length}x{width} {np.dtype(dtype)}", kind, reference, right, wrong, False, half)


def one_ulp_off(rng, golden):
    bits = golden.view(f"i{golden.itemsize}")
    is_inside = np.isfinite(golden) & (golden != 0) & (np.abs(golden.astype(F64)) < 6e4)
    return (bits + (rng.choice([-1, 1], bits.shape) * is_inside).astype(bits.dtype)).view(golden.dtype)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


# By operator: the range of its inputs, PyTorch's kernel, and other usual ways to write it.
FUNCTIONS = {
    "exp": ((-10, 10), torch.exp, {"exp2": exp_through_exp2}),
    "log": ((0.01, 100), torch.log, {"log2": lambda x: np.log2(x) * F32(np.log(2))}),
    "sqrt": ((0, 100), torch.sqrt, {"rsqrt": lambda x: x * (1 / np.sqrt(x))}),
    "rsqrt": ((0.01, 100), torch.rsqrt, {"sqrt": lambda x: np.sqrt(1 / x)}),
    "reciprocal": ((0.01, 100), torch.reciprocal, {}),
    "sin": ((-10, 10), torch.sin, {}),
    "cos": ((-10, 10), torch.cos, {}),
    "erf": ((-4, 4), torch.erf, {}),
    "tanh": ((-110, 110), torch.tanh, {"sigmoid": lambda x: 2 * _sigmoid(2 * x) - 1, "exp": lambda x: 1 - 2 / (np.exp(2 * x) + 1)}),
    "sigmoid": ((-110, 110), torch.sigmoid, {"exp": _sigmoid, "tanh": lambda x: 0.5 + 0.5 * np.tanh(x / 2)}),
    "silu": ((-110, 110), functional.silu, {"exp": lambda x: x / (1 + np.exp(-x)), "tanh": lambda x: x / 2 * (1 + np.tanh(x / 2))}),
    "gelu": ((-110, 110), functional.gelu, {}),
}  # fmt: skip


def functions(rng, kind, quick):
    for (op, (limits, kernel, others)), dtype in itertools.product(
        FUNCTIONS.items() if kind == "default" else (), FLOATS
    ):
        x = np.concatenate([rng.uniform(*limits, 2048), rng.uniform(*limits, 2048) / 30]).astype(dtype)
        reference = deriver(op, x)
        right = {"PyTorch": by_torch(kernel, x), "1 ulp off": one_ulp_off(rng, reference().golden)}
        right |= {name: other(x.astype(F32)) for name, other in others.items()}
        wrong = {"2% off": right["PyTorch"] * F32(1.02)}
        if dtype is not BF16:
            wrong["bfloat16 intermediate"] = by_torch(kernel, x.astype(BF16).astype(F32))
        # A lone function may be 1 ulp off, so truncation passes by design.
        yield trial("function", f"{op} {np.dtype(dtype)}", kind, reference, right, wrong, truncates=False)


def pointwise(rng, kind, quick):
    for dtype in FLOATS:
        x, y = (draw(rng, (16, 256), kind, dtype) for _ in range(2))
        label, (wide_x, wide_y) = str(np.dtype(dtype)), (x.astype(F32), y.astype(F32))
        for op in ("add", "sub", "mul"):
            kernel = getattr(torch, op)
            right = {"float32": by_torch(kernel, wide_x, wide_y), "PyTorch": by_torch(kernel, x, y)}
            wrong = {"operand shifted": by_torch(kernel, x, np.roll(y, 1))}
            yield trial("arithmetic", f"{op} {label}", kind, deriver(op, x, y), right, wrong)
        gate, up = wide_x[:, :128], wide_x[:, 128:]
        right = {"exp": gate / (1 + np.exp(-gate)) * up, "PyTorch": by_torch(functional.silu, gate) * up}
        wrong = {"halves swapped": up * _sigmoid(up) * gate}
        yield trial("swiglu", label, kind, deriver("swiglu", x), right, wrong, half={"16-bit steps": models.swiglu(x)})
        sin = draw(rng, (16, 256), "default", dtype)
        right = {"halves": wide_x * wide_y + np.concatenate([-up, gate], -1) * sin.astype(F32)}
        wrong = {"sign lost": wide_x * wide_y + np.concatenate([up, gate], -1) * sin.astype(F32)}
        yield trial(
            "rotary",
            label,
            kind,
            deriver("rotary_embedding", x, y, sin),
            right,
            wrong,
            half={"16-bit steps": models.rope(x, y, sin)},
        )


def integer_results(rng, kind, quick):
    for dtype in FLOATS:
        x, scale = draw(rng, (32, 256), kind, dtype), F32(2**-14 if kind == "tiny" else 0.01)
        wide, label = x.astype(F32), str(np.dtype(dtype))
        steps = {"divide": np.rint(wide / scale), "reciprocal": np.rint(wide * (1 / scale)), "truncated": wide // scale}
        right = {name: each.clip(-128, 127).astype(np.int8) for name, each in steps.items()}
        wrong = {"floored": right.pop("truncated"), "zeros": np.zeros(x.shape, np.int8)}
        yield Trial("quantize", label, kind, deriver("quantize", x, np.array(scale)), right, wrong)
        right = {"first": wide.argmax(-1), "last": 255 - wide[:, ::-1].argmax(-1)}
        right["PyTorch"] = torch.argmax(as_torch(x), -1).numpy()
        wrong = {"half the row": wide[:, 1::2].argmax(-1) * 2 + 1, "off by one": (right["first"] + 1) % 256}
        yield Trial("argmax", label, kind, deriver("argmax", x, axis=-1), right, wrong)


def deep_cases(rng, quick):
    def normal(*shape, std=1.0, mean=0.0):
        return rng.normal(mean, std, shape)

    def layer():
        gains = normal(2, 128, std=0.1, mean=1)
        shapes = ((384, 128), (128, 128), (512, 128), (128, 256))
        qkv, out, up, down = (normal(*shape, std=shape[1] ** -0.5) for shape in shapes)
        return gains[0], qkv, out, gains[1], up, down

    codes = rng.integers(-127, 128, (384, 512)).astype(np.int8)
    mla = (
        normal(8, 7168),
        normal(7168, 384, std=0.012),
        normal(384, std=0.1, mean=1),
        codes,
        normal(512, std=1e-4, mean=1e-3),
        normal(4, 128, 64, std=0.09),
    )
    yield "MLA prolog", models.mla_prolog, mla
    yield "1 decoder layer", models.decoder, (normal(24, 128), *layer())
    yield "delta rule", models.delta_rule, (*normal(3, 32, 2, 32), normal(32, 2, mean=3), normal(32, 2))
    yield "10 Sinkhorn rounds", models.sinkhorn, (rng.uniform(-1, 1, (64, 4, 4)),)
    if not quick:
        yield "4 decoder layers", models.decoder, (normal(24, 128), *(each for _ in range(4) for each in layer()))
        yield "12 steps of an RNN", models.rnn, (normal(8, 256), normal(256, 256, std=1 / 16))
        yield (
            "experts",
            models.experts,
            (normal(32, 128), normal(8, 128, std=0.09), normal(8, 256, 128, std=0.09), normal(8, 128, 128, std=0.09)),
        )


def deep(rng, kind, quick):
    """Right kernels run the formula in float32, or in the inputs' dtype. Wrong ones misread an input."""
    for (name, formula, given), dtype in itertools.product(deep_cases(rng, quick) if kind == "default" else (), FLOATS):
        arrays = [x.astype(dtype) if x.dtype == F64 else x for x in given]
        first, *others = (x.astype(F32) if x.dtype == dtype else x for x in arrays)
        right = {"float32 steps": formula(first, *others)}
        last = np.arange(first.shape[-1]) < first.shape[-1] - max(first.shape[-1] // 448, 1)
        wrong = {"the end of each row is not read": formula(first * last, *others)}
        wrong["10% too large" if dtype is BF16 else "2% too large"] = right["float32 steps"] * (
            1.1 if dtype is BF16 else 1.02
        )
        if dtype is F32:
            wrong["TF32 inputs"] = formula(*(tf32(x) if x.dtype == F32 else x for x in arrays))
        derive = deriver(formula, *arrays)
        yield trial(
            "deep", f"{name} {np.dtype(dtype)}", kind, derive, right, wrong, False, {"16-bit steps": formula(*arrays)}
        )


def serving_cases(rng, kind, dtype):
    """Each with its operator, inputs and keys, and the bugs of serving.py that it can have."""

    def floats(*shape, scale=1.0):
        return draw(rng, shape, kind, dtype, -scale, scale)

    lengths, pages = np.int64([100, 37, 5]), rng.permutation(21).astype(np.int32).reshape(3, 7)
    padded = {"q": floats(3, 4, 9, 32), "k": floats(3, 2, 100, 32), "v": floats(3, 2, 100, 32), "kv_lengths": lengths}
    bugs = ["window one short", "aligned to the padding", "rows with no key give the mean"]
    yield "attention", padded, {"causal": True, "align": "bottom_right", "window": [20]}, bugs
    caches = {"k_cache": floats(21, 16, 2, 32), "v_cache": floats(21, 16, 2, 32), "block_table": pages}
    bugs = ["the first row's pages", "pages in rising order", "all of the last page"]
    yield "paged_attention", {"q": floats(3, 4, 1, 32), **caches, "kv_lengths": lengths}, {}, bugs
    image = {"x": floats(2, 32, 9, 10), "weight": floats(8, 16, 3, 3), "bias": floats(8)}
    bugs = ["border repeated", "kernel flipped", "last channel dropped"]
    yield "conv2d", image, {"groups": 2, "padding": (1, 1, 2, 0), "stride": (2, 1)}, bugs
    groups = {
        "x": floats(40, 200),
        "weight": floats(4, 200, 16),
        "group_list": np.int64([9, 9, 30, 40]),
        "bias": floats(4, 16),
    }
    yield (
        "grouped_matmul",
        groups,
        {},
        ["empty groups are skipped", "a group takes one row too many", "the first group's bias"],
    )
    keys = {"k": 4, "norm": "sigmoid", "groups": 8, "k_groups": 3, "group_score": "top2"}
    router = {"x": floats(48, 64, scale=3), "bias": floats(64, scale=0.125)}
    yield "moe_gating", router, keys, ["bias in the weights", "groups ignored", "renormalised or not"]
    rows = {"x1": floats(16, 500, scale=0.25), "x2": floats(16, 500, scale=0.25), "gamma": floats(500)}
    yield "add_rms_norm", rows, {}, ["norm of x1", "eps outside the root"]


def _first_output(op, inputs, keys, **more):
    reference = goldenctl.reference(op, **inputs, **keys, **more)
    return replace(reference, targets=dict(list(reference.targets.items())[:1]), rederive=None)


def of_serving(rng, kind, quick):
    for dtype in FLOATS:
        for op, inputs, keys, bugs in serving_cases(rng, kind, dtype):

            def run(held, bug="", op=op, inputs=inputs, keys=keys, dtype=dtype):
                tensors = {
                    name: as_torch(x.astype(held)) if x.dtype == dtype else torch.from_numpy(x)
                    for name, x in inputs.items()
                }
                found = getattr(serving, op)(**tensors, **keys, bug=bug)
                return (found[0] if isinstance(found, tuple | list) else found).float().numpy()

            derive, wrong = cache(partial(_first_output, op, inputs, keys)), {bug: run(F32, bug) for bug in bugs}
            family = "attention with lengths" if op == "attention" else op
            yield trial(
                family,
                str(np.dtype(dtype)),
                kind,
                derive,
                {"PyTorch": run(F32)},
                wrong,
                False,
                {"16-bit steps": run(dtype)},
            )


FAMILIES = (
    deep,
    matmul,
    gated_attention,
    swiglu_mlp,
    sums,
    products,
    softmax,
    norms,
    attention,
    functions,
    pointwise,
    integer_results,
    of_serving,
)
