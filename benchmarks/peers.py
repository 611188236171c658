"""The scripts that goldenctl is timed against: python peers.py NAME ARGUMENT...

Each is what a skilled user would write. PyTorch's print the seconds that they took after the import.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def numpy_type(name):
    return __import__("ml_dtypes").bfloat16 if name == "bfloat16" else np.dtype(name)


def matmuls(listing, folder):
    """Each case of `goldenctl list --json`, with its own folder."""
    for case in json.loads(Path(listing).read_text()):
        (place := Path(folder, case["name"])).mkdir(parents=True)
        yield place, case["inputs"]["a"], case["inputs"]["b"], case["outputs"]["c"], case["name"].endswith("_bt")


def seed_way(listing, folder):
    """Draws in float64, casts, and multiplies in float32 or int32."""
    for place, *operands, result, is_transposed in matmuls(listing, folder):
        dtype, is_int = numpy_type(operands[0]["dtype"]), operands[0]["dtype"] == "int8"
        draw = (
            (lambda shape: np.random.randint(-4, 5, shape))
            if is_int
            else (lambda shape: np.random.uniform(-1, 1, shape))
        )
        a, b = (draw(each["shape"]).astype(dtype) for each in operands)
        wide = np.int32 if is_int else np.float32
        c = np.matmul(a.astype(wide), (b.T if is_transposed else b).astype(wide)).astype(numpy_type(result["dtype"]))
        for name, array in (("a", a), ("b", b), ("c_golden", c)):
            array.tofile(place / f"{name}.bin")


def torch_matmuls(listing, folder):
    import torch

    started = time.perf_counter()
    for place, *operands, result, is_transposed in matmuls(listing, folder):
        dtype = getattr(torch, operands[0]["dtype"])
        if dtype is torch.int8:
            a, b = (torch.randint(-4, 5, each["shape"], dtype=dtype) for each in operands)
        else:
            a, b = (torch.empty(each["shape"]).uniform_(-1, 1).to(dtype) for each in operands)
        c = (a.float() @ (b.T if is_transposed else b).float()).to(getattr(torch, result["dtype"]))
        for name, tensor in (("a", a), ("b", b), ("c_golden", c)):
            tensor.view(torch.uint8).numpy().tofile(place / f"{name}.bin")
    print(time.perf_counter() - started)


def _softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _causal_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    return _softmax(np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)) @ v


def _conv2d(x, weight):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True)


def _mlp(x, w1, w2, w3):
    x = x.astype(np.float16).astype(float)
    gate = x @ w1
    return (gate / (1 + np.exp(-gate)) * (x @ w2)).astype(np.float16).astype(float) @ w3.T


def _top(x, k=8):
    best = np.argpartition(-x, k)[:, :k]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, 1)), 1)
    return np.take_along_axis(x, best, 1), best


FORMULAS = {
    "matmul": lambda a, b: a @ b,
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "tanh": np.tanh,
    "reduce_mean": lambda x: x.mean(-1),
    "reduce_max": lambda x: x.max(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "rms_norm": lambda x, gamma: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma,
    "swiglu": lambda x: (lambda gate, up: gate / (1 + np.exp(-gate)) * up)(*np.split(x, 2, -1)),
    "rotary_embedding": lambda x, cos, sin: x * cos + np.concatenate([-x[..., 64:], x[..., :64]], -1) * sin,
    "conv2d": _conv2d,
    "exp": np.exp,
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    "cast": lambda x: x,
    "quantize": lambda x, scale: np.rint(x / scale).clip(-128, 127),
    "reduce_sum": lambda x: x.sum(-1),
    "topk": _top,
    "transpose": lambda x: np.ascontiguousarray(x.T),
    "softmax": _softmax,
    "layer_norm": lambda x, g, b: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * g + b,
    "attention": _causal_attention,
    "gated_attention": lambda x, y, z, g: g[..., :1] * x + g[..., 1:2] * y + g[..., 2:] * z,
    "swiglu_mlp": _mlp,
}


def float64_script(listing, folder):
    rng = np.random.default_rng(0)
    for case in json.loads(Path(listing).read_text()):
        (place := Path(folder, case["name"])).mkdir(parents=True)
        inputs = []
        for tensor in case["inputs"].values():
            inputs.append(rng.uniform(-1, 1, tensor["shape"]).astype(numpy_type(tensor["dtype"])))
            inputs[-1].tofile(place / tensor["bin_file"])
        results = FORMULAS[case["op"]](*(each.astype(float) for each in inputs))
        for tensor, result in zip(
            case["outputs"].values(), results if isinstance(results, tuple) else [results], strict=True
        ):
            result.astype(numpy_type(tensor["dtype"])).tofile(place / tensor["bin_file"])


def torch_testing(dump, golden, dtype):
    import torch

    started = time.perf_counter()
    actual, expected = (
        torch.from_numpy(np.fromfile(path, np.uint8)).view(getattr(torch, dtype)) for path in (dump, golden)
    )
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=1e-3)
    print(time.perf_counter() - started)


def read_and_hash(dump, golden):
    """The floor of check. Prints its seconds."""
    import xxhash

    started, block, digest = time.perf_counter(), bytearray(1 << 19), xxhash.xxh3_128()
    with open(dump, "rb", buffering=0) as first, open(golden, "rb", buffering=0) as second:
        while first.readinto(block) and second.readinto(block):
            digest.update(block)
    print(time.perf_counter() - started)


def write_bytes(count, folder):
    """The floor of gen. Prints its seconds."""
    Path(folder).mkdir()
    started, block = time.perf_counter(), np.random.default_rng(0).bytes(1 << 19)
    with Path(folder, "floor.bin").open("wb", buffering=0) as file:
        for _ in range(int(count) >> 19):
            file.write(block)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
