"""Thirty public bug reports, taken as they came, and what a hunt makes of them: python -m benchmarks.drawn_reports

They were drawn from a search of GitHub's issues after the hunt was written. A report counts if a kernel gives wrong
values and the text that the search returned states the cause. Each query's first result was read, then each one's
second, and so on. QUERIES[0] gave 11 reports, so QUERIES[1] was added, and read until there were 30.

The kernels are our own, and a model wrote them from those texts. Where a text leaves a detail open, such as the size of
a block, a usual one stands in. A kernel takes `bug` first, and is its own fix when that is false.
"""

import sys
from functools import partial

import numpy as np

import goldenctl
from benchmarks.accumulators import F16, F32
from benchmarks.reported import mean, padded, shares, wide

QUERIES = (
    (
        "kernel produces wrong results root cause fix",
        "triton kernel incorrect output bug cause",
        "CUDA kernel numerical bug incorrect values",
        "kernel memory bug wrong output",
        "Ascend NPU operator wrong result cause",
        "Metal kernel gives incorrect results",
        "CPU kernel wrong result bug",
        "backward kernel wrong gradient bug",
    ),
    (
        "softmax kernel returns wrong values, root cause",
        "layer norm rms norm kernel incorrect output, root cause",
        "matmul gemm kernel silently wrong results, root cause",
        "attention kernel silently wrong output, root cause",
        "reduction kernel silently wrong result, root cause",
        "elementwise op kernel silently wrong values, root cause",
    ),
)
LEAST_CAUGHT = 0.85
ROWS, MATRICES, HEADS = (32, 256), ((32, 128), (128, 64)), [(2, 64, 32)] * 3
REPORTS = []


def reported(source, what, golden, *shapes, dtype=F32):
    def register(kernel):
        rng = np.random.default_rng(0)
        REPORTS.append((source, what, kernel, golden, [rng.normal(size=shape).astype(dtype) for shape in shapes]))
        return kernel

    return register


def scores_of(q, k):
    return wide(q) @ wide(k).swapaxes(-1, -2) * q.shape[-1] ** -0.5


def attention(q, k, v):
    return (shares(scores_of(q, k)) @ wide(v)).astype(q.dtype)


def softmax(x):
    return shares(x)


def matmul(a, b):
    return a @ b


def rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain


def row_sums(x):
    return x.sum(-1)


@reported("paiml/aprender#2706", "an online softmax never rescales", attention, *HEADS)
def _(bug, q, k, v):
    scores, top, total, out = scores_of(q, k), F32(-3e38), 0, 0
    for first in range(0, k.shape[1], 16):
        tile = scores[..., first : first + 16]
        new = np.maximum(top, tile.max(-1, keepdims=True))
        weights, correction = np.exp(tile - new), np.exp((new if bug else top) - new)
        total = total * correction + weights.sum(-1, keepdims=True)
        top, out = new, out * correction + weights @ v[:, first : first + 16]
    return out / total


@reported(
    "ROCm/composable_kernel#225", "a K that is no whole vector is accepted", lambda a, b: a @ b.T, ROWS, (64, 256)
)
def _(bug, a, b):
    extra = -a.shape[1] % 4 * bug
    a, b = (np.concatenate([x, np.roll(x, -1, 0)[:, :extra]], 1) for x in (a, b))
    return a @ b.T


@reported("vllm-project/vllm#15908", "each block writes the first block's values", lambda x: x.copy(), ROWS)
def _(bug, x):
    places = np.arange(x.shape[1])
    return x[:, places % 512 if bug else places]


@reported("mivertowski/DotCompute#182", "the thread's index is local to its block", lambda a, b: a + b, ROWS, ROWS)
def _(bug, a, b):
    out = (a + b).ravel()
    out[256 if bug else out.size :] = 0
    return out.reshape(a.shape)


@reported("OpenPPL/ppq#394", "elements times levels overflows int32", lambda x: x.sum() * (x.size * 255) ** -0.5, ROWS)
def _(bug, x):
    count = np.array(x.size * 255).astype(np.int32 if bug else np.int64)
    return F32(x.sum(dtype=float)) / np.sqrt(F32(count))


@reported("LeBonhommePharma/FlexAIDdS#374", "32 of 256 threads are summed", row_sums, ROWS)
def _(bug, x):
    return padded(x, 256).reshape(len(x), -1, 256).sum(1)[:, : 32 if bug else 256].sum(-1)


@reported("ml-explore/mlx#3832", "a kernel of the same name runs instead", lambda x: (x * 2, x + 100), ROWS)
def _(bug, x):
    compiled = {}
    sources = (lambda: x * 2, lambda: x + 100)
    return tuple(compiled.setdefault("name" if bug else source, source)() for source in sources)


def up_to_the_diagonal_block(x):
    return np.where(np.arange(x.shape[1]) < (np.arange(len(x))[:, None] + 1) * 32, x, 0)


@reported("state-spaces/mamba#537", "a pointer overshoots before it clears", up_to_the_diagonal_block, (8, 256))
def _(bug, x):
    rows, width = x.shape
    out = np.append(up_to_the_diagonal_block(x), np.zeros(64, F32))
    for row in range(min(rows, width // 32)):
        end = (row + 1) * 32
        pointer = row * width + end + -end % 64 * bug
        out[pointer : pointer + width - end] = 0
    return out[: x.size].reshape(x.shape)


@reported("NervanaSystems/neon#111", "a gradient is stored at the wrong depth", matmul, (4, 32, 64), (64, 32))
def _(bug, errors, filters):
    out = errors @ filters
    if bug:
        out[0], out[1:] = out[-1], 0
    return out


def swiglu_gradients(upstream, gate, up):
    sigmoid = 1 / (1 + np.exp(-gate))
    return upstream * up * sigmoid * (1 + gate * (1 - sigmoid)), upstream * gate * sigmoid


@reported("unslothai/unsloth#3314", "two gradients are stored in each other's place", swiglu_gradients, *[ROWS] * 3)
def _(bug, upstream, gate, up):
    return swiglu_gradients(upstream, gate, up)[:: -1 if bug else 1]


@reported("tracel-ai/cubecl#1636", "half tiles are spoilt for a small odd K and an odd width", matmul, *MATRICES)
def _(bug, a, b):
    out = a @ b
    if bug and len(b) < 8 and len(b) % 2 and b.shape[1] % 4:
        out[np.arange(len(out)) % 8 >= 4] = 0
    return out


@reported("allenai/OLMo#281", "eps is added after the root", rms_norm, ROWS, (256,))
def _(bug, x, gain):
    return x / (np.sqrt(mean(x * x)) + F32(1e-5)) * gain if bug else rms_norm(x, gain)


@reported("mosaicml/llm-foundry#371", "it divides by rsqrt", rms_norm, ROWS, (256,))
def _(bug, x, gain):
    inverse = 1 / np.sqrt(mean(x * x) + F32(1e-5))
    return (x / inverse if bug else x * inverse) * gain


def matmul_into(a, b, out):
    out[...] = a @ b


@reported("pulp-platform/snitch_cluster#105", "it returns unless B is transposed", matmul_into, *MATRICES, (32, 64))
def _(bug, a, b, out):
    if not bug or b.T.flags.c_contiguous:
        out[...] = a @ b


@reported("1bit-MONSTER/1bit-MONSTER#2325", "a rough exp in the softmax", attention, *HEADS, dtype=F16)
def _(bug, q, k, v):
    shifted = scores_of(q, k) - scores_of(q, k).max(-1, keepdims=True)
    weights = np.maximum(1 + shifted / 16, 0) ** 16 if bug else np.exp(shifted)
    return (weights / weights.sum(-1, keepdims=True) @ wide(v)).astype(F16)


@reported("PaddlePaddle/CINN#733", "the row that crosses the end of the grid is cut", lambda x: np.tanh(x), ROWS)
def _(bug, x):
    out, grid = np.tanh(x).ravel(), 256 * 1024
    out[grid : grid + -grid % x.shape[1] * bug] = 0
    return out.reshape(x.shape)


@reported("tensorflow/tensorflow#108244", "padded channels are not zero", lambda x: padded(shares(x), 4), ROWS)
def _(bug, x):
    top = x.max(-1, keepdims=True)
    return np.exp(padded(x, 4, 0 if bug else -np.inf) - top) / np.exp(x - top).sum(-1, keepdims=True)


@reported("Infatoshi/cuda-course#10", "each thread starts the maximum from its own element", softmax, ROWS)
def _(bug, x):
    others = x[:, 1:].max(-1, keepdims=True, initial=-np.inf)
    top = np.maximum(others, x if bug else x[:, :1])
    # Only the first thread's maximum can differ from the rest, so two sums stand for those of all threads.
    first, last = (np.exp(x - each).sum(-1, keepdims=True) for each in (top[:, :1], top[:, -1:]))
    return np.exp(x - top) / np.where(np.arange(x.shape[1]) == 0, first, last)


SCHEDULER = np.random.default_rng(0)


@reported("ROCm/aomp#16", "the master warp leaves its barrier early", matmul, ROWS, (256,))
def _(bug, a, x):
    warps = padded(a * x, 64).reshape(len(a), -1, 64).sum(-1)
    if bug and SCHEDULER.random() < 1 / 3:
        warps[:, -1] = 0
    return warps.sum(-1)


@reported(
    "tenstorrent/tt-lang#476", "steps after a matmul are dropped", lambda a, b, c: 3 * (a @ b) + c, *MATRICES, (64,)
)
def _(bug, a, b, bias):
    return a @ b if bug else 3 * (a @ b) + bias


def norm_in_the_gains_dtype(x, gain):
    return (wide(x) / np.sqrt(np.square(wide(x)).mean(-1, keepdims=True) + 1e-5)).astype(gain.dtype) * gain


@reported("vllm-project/vllm#42325", "the gain is applied in float32", norm_in_the_gains_dtype, ROWS, (256,), dtype=F16)
def _(bug, x, gain):
    return rms_norm(wide(x), wide(gain)).astype(F16) if bug else norm_in_the_gains_dtype(x, gain)


def attention_into(q, k, v, out):
    out[...] = attention(q, k, v)


@reported("1bit-MONSTER/1bit-MONSTER#729", "the kernel is a stub", attention_into, *HEADS, HEADS[0])
def _(bug, q, k, v, out):
    if not bug:
        attention_into(q, k, v, out)


def log_softmax_gradient(upstream, x):
    return upstream - shares(x) * upstream.sum(-1, keepdims=True)


@reported("ROCm/MIOpen#112", "a wrong formula for the gradient of log-softmax", log_softmax_gradient, ROWS, ROWS)
def _(bug, upstream, x):
    y = shares(x)
    return upstream - y * (upstream * y if bug else upstream).sum(-1, keepdims=True)


@reported("nv-legate/cupynumeric#148", "a sum goes to the wrong slot", row_sums, (16, 16, 16))
def _(bug, x):
    rows, columns, depth = x.shape
    slots = np.arange(rows)[:, None] * (depth if bug else columns) + np.arange(columns)
    out = np.bincount(slots.ravel() % slots.size, x.sum(-1).ravel(), slots.size)
    return out.astype(F32).reshape(rows, columns)


@reported("linkedin/Liger-Kernel#1139", "the count of a loop is wrong", softmax, ROWS)
def _(bug, x):
    out, cores = shares(x), min(len(x), 48)
    out[len(x) // cores * cores if bug else len(x) :] = 0
    return out


@reported("kekzl/imp#658", "a launch fails unnoticed for a head size of 256", attention, *HEADS)
def _(bug, q, k, v):
    out = attention(q, k, v)
    return np.zeros_like(out) if bug and q.shape[-1] >= 256 else out


@reported("replikativ/raster#92", "the maxima of work groups are summed", lambda x: x.max(), ROWS)
def _(bug, x):
    partials = padded(x.ravel(), 256, -np.inf).reshape(-1, 256).max(-1)
    return partials.sum() if bug else partials.max()


@reported("keras-team/keras#22393", "the variance stands for the mean square", rms_norm, ROWS, (256,))
def _(bug, x, gain):
    return x / np.sqrt(x.var(-1, keepdims=True) + F32(1e-5)) * gain if bug else rms_norm(x, gain)


@reported("csarofeen/pytorch#71", "a second block reduction reads unreduced values", row_sums, ROWS)
def _(bug, x):
    threads = padded(x, 256).reshape(len(x), -1, 16, 16).sum(1)
    return (threads[..., -1] if bug else threads.sum(-1)).sum(-1)


@reported("openvinotoolkit/openvino#2050", "the exp of the leftovers is not stored", softmax, ROWS)
def _(bug, x):
    is_leftover = np.arange(x.shape[1]) >= x.shape[1] // 16 * 16
    weights = np.where(is_leftover & bug, x, np.exp(x - x.max(-1, keepdims=True)))
    return weights / weights.sum(-1, keepdims=True)


def main(wanted):
    """Hunts with the default settings and `shapes`. `wanted` may name some of the reports."""
    reports = [each for each in REPORTS if not wanted or each[0] in wanted]
    caught = at_once = accused = 0
    for source, what, kernel, golden, examples in reports:
        bad, fixed = (goldenctl.hunt(partial(kernel, bug), golden, *examples, shapes=True) for bug in (True, False))
        is_caught = bad.status in ("fail", "missing")
        caught, accused = caught + is_caught, accused + (not fixed.passed)
        at_once += is_caught and bad.trials == 1
        print(f"{source}, {what}:", f"caught in trial {bad.trials}" if is_caught else "MISSED", flush=True)
        if not fixed.passed or fixed.notes:
            print(f"Its fix is {'passed' if fixed else 'ACCUSED'}: {fixed}", flush=True)
    print(f"Of {len(reports)} bugs, {caught} are caught, {at_once} on the examples. {accused} fixes are accused.")
    return 0 if caught >= LEAST_CAUGHT * len(reports) and not accused else "a target is missed"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
