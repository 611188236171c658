"""Kernel bugs that show only on certain values or sizes. Each comes from a public report; the kernels are our own.

A kernel takes `bug`, and is its own fix when that is false. Where a report gives only the symptom, the mechanism here is
one that gives it. Every case has the round sizes that a first test usually has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import goldenctl
from benchmarks.accumulators import BF16, F16, F32, F64

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
ROWS = {"shape": [32, 256]}
HEADS = {"batch": 1, "heads": 2, "q_len": 64, "head_dim": 32}


@dataclass(frozen=True)
class Report:
    source: str
    what: str
    needs: str  # values or sizes
    op: object
    keys: dict
    kernel: Callable


REPORTS = []


def reported(source, what, op, needs="values", **keys):
    def register(kernel):
        REPORTS.append(Report(source, what, needs, op, keys, kernel))
        return kernel

    return register


def formula(inputs, outputs, **how):
    """Some operators are not built in, so these stand for users' own formulas."""
    return goldenctl.operator(inputs=inputs, outputs=outputs, **how)


ONE_TO_ONE, ROW_TO_ONE = ({"x": "rows width"}, {"y": "rows width"}), ({"x": "rows width"}, {"y": "rows"})
OWN = {"rows": 32, "width": 256}


@formula(*ONE_TO_ONE)
def softplus(x):
    return np.logaddexp(x, 0)


@formula(*ROW_TO_ONE)
def logsumexp(x):
    top = x.max(-1)
    return np.log(np.exp(x - top[:, None]).sum(-1)) + top


@formula(*ONE_TO_ONE)
def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@formula(*ONE_TO_ONE)
def l2_norm(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


@formula(*ROW_TO_ONE)
def l1_norm(x):
    return np.abs(x).sum(-1)


@formula(
    {
        "q": "batch width",
        "k": "pages 16 width",
        "v": "pages 16 width",
        "table": goldenctl.Tensor("batch 4", "int32", {"integers": (0, 23)}),
        "lengths": goldenctl.Tensor("batch", "int32", {"integers": (1, 64)}),
    },
    {"out": "batch width"},
)
def paged(q, k, v, table, lengths):
    rows = []
    for b, row in enumerate(q):
        keys, values = (each[table[b] % len(k)].reshape(-1, len(row))[: lengths[b]] for each in (k, v))
        scores = keys @ row * len(row) ** -0.5
        weights = np.exp(scores - scores.max())
        rows.append(weights / weights.sum() @ values)
    return np.stack(rows)


def wide(*arrays):
    return [x.astype(F32) for x in arrays] if len(arrays) > 1 else arrays[0].astype(F32)


def padded(x, tile, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % tile)], constant_values=value)


def shares(scores, top=None):
    weights = np.exp(scores - (scores.max(-1, keepdims=True) if top is None else top))
    return weights / weights.sum(-1, keepdims=True)


def normed(x, gamma, mean_square, eps=1e-6):
    return (wide(x) / np.sqrt(mean_square + F32(eps)) * wide(gamma)).astype(x.dtype)


def mean(x):
    return x.mean(-1, keepdims=True, dtype=F32)


@reported(
    "pytorch/pytorch#186286", "tanh as (t - 1) / (t + 1) overflows", "gelu", dtype="f16", approximate="tanh", **ROWS
)
def _(x, bug):
    u = F32(0.7978845608) * (wide(x) + F32(0.044715) * wide(x) ** 3)
    centred = (np.exp(2 * u) - 1) / (np.exp(2 * u) + 1) if bug else np.tanh(u)
    return (wide(x) / 2 * (1 + centred)).astype(F16)


@reported("pytorch/pytorch#133085", "squares in float16", "rms_norm", dtype="f16", shape=[32, 4096])
def _(x, gamma, bug):
    return normed(x, gamma, mean(np.square(x if bug else wide(x))))


@reported("microsoft/onnxruntime#29043", "the sum of squares is held in float16", "rms_norm", dtype="f16", **ROWS)
def _(x, gamma, bug):
    total = np.square(wide(x)).sum(-1, keepdims=True)
    return normed(x, gamma, (wide(total.astype(F16)) if bug else total) / x.shape[-1])


@reported(
    "huggingface/kernels-community#680",
    "0 / 0 on a row of zeros",
    "dynamic_quantize",
    dtype="bf16",
    out_dtype="e4m3",
    **ROWS,
)
def _(x, bug):
    scale = np.maximum(np.abs(wide(x)).max(-1) / F32(448), F32(0 if bug else 1e-12))
    return (wide(x) / scale[:, None]).clip(-448, 448).astype(E4M3), scale


@reported(
    "hw-native-sys/pypto#2406", "zero padding joins the maximum", "reduce_max", dtype="f16", shape=[32, 100], axis=1
)
def _(x, bug):
    return padded(x, 16, 0 if bug else -np.inf).max(1)


@reported(
    "vllm-project/vllm#47305",
    "the unused end of a page is multiplied by 0",
    paged,
    dtype="f16",
    batch=3,
    pages=24,
    width=32,
)
def _(q, k, v, table, lengths, bug):
    keys, values = (wide(each)[table % len(k)].reshape(len(q), 64, -1) for each in (k, v))
    is_used = np.arange(64) < lengths[:, None]
    weights = shares(np.where(is_used, np.einsum("bd,bkd->bk", wide(q), keys) * q.shape[-1] ** -0.5, -np.inf))
    return np.einsum("bk,bkd->bd", weights, values if bug else np.where(is_used[..., None], values, 0)).astype(F16)


@reported(
    "flashinfer-ai/flashinfer#4401",
    "NaN on rows with no key",
    "attention",
    "sizes",
    dtype="f16",
    causal=True,
    align="bottom_right",
    kv_len=64,
    **HEADS,
)
def _(q, k, v, bug):
    is_kept = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool)
    out = shares(np.where(is_kept, wide(q) @ wide(k).swapaxes(-1, -2) * q.shape[-1] ** -0.5, -np.inf))
    out = out if bug else np.where(is_kept.any(-1, keepdims=True), out, 0)
    return (out @ wide(v)).astype(F16)


@reported("openvinotoolkit/openvino#4932", "log(exp(x) + 1) overflows", softplus, **OWN)
def _(x, bug):
    return np.log1p(np.exp(x)) if bug else np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@reported("openvinotoolkit/openvino#35648", "the maximum is not subtracted", logsumexp, **OWN)
def _(x, bug):
    top = x.max(-1) * (not bug)
    return np.log(np.exp(x - top[:, None]).sum(-1)) + top


@reported(
    "philipturner/metal-flash-attention#8",
    "scores overflow float16 before their scale",
    "attention",
    dtype="f16",
    **HEADS,
)
def _(q, k, v, bug):
    scores = wide(q) @ wide(k).swapaxes(-1, -2)
    scores = np.where(np.abs(scores) > 65504, scores * np.inf, scores) if bug else scores
    return (shares(scores * q.shape[-1] ** -0.5) @ wide(v)).astype(F16)


@reported("csarofeen/pytorch#1141", "the maximum starts from FLT_MIN", "softmax", **ROWS)
def _(x, bug):
    return shares(x, x.max(-1, keepdims=True, initial=np.finfo(F32).tiny if bug else -np.inf))


@reported("flagos-ai/FlagGems#330", "an online softmax meets a tile of -inf", "softmax", dtype="f16", **ROWS)
def _(x, bug):
    top, total = np.full((len(x), 1), -np.inf if bug else -3e38, F32), 0
    for first in range(0, x.shape[1], 32):
        tile = wide(x)[:, first : first + 32]
        new = np.maximum(top, tile.max(1, keepdims=True))
        top, total = new, total * np.exp(top - new) + np.exp(tile - new).sum(1, keepdims=True)
    return (np.exp(wide(x) - top) / total).astype(F16)


@reported("apache/mxnet#9007", "negative numbers count as zero", "argmax", dtype="f16", axis=1, **ROWS)
def _(x, bug):
    return (np.maximum(x, 0) if bug else x).argmax(1).astype(np.int32)


@reported("ohdearquant/lattice#361", "a mask of -10000 lets hidden keys win", "attention", causal=True, **HEADS)
def _(q, k, v, bug):
    scores = q @ k.swapaxes(-1, -2) * F32(q.shape[-1] ** -0.5)
    return shares(np.where(np.tri(*scores.shape[2:], dtype=bool), scores, F32(-1e4 if bug else -np.inf))) @ v


@reported("apple/coremltools#2822", "rescaling by the largest value inflates eps", "rms_norm", **ROWS)
def _(x, gamma, bug):
    x = x / np.abs(x).max(-1, keepdims=True).clip(1) if bug else x
    return normed(x, gamma, mean(np.square(x)))


@reported("tracel-ai/burn#5607", "E[x²] - E[x]² cancels", "layer_norm", **ROWS)
def _(x, gamma, beta, bug):
    variance = mean(x * x) - mean(x) ** 2 if bug else mean(np.square(x - mean(x)))
    return normed(x - mean(x), gamma, variance, 1e-5) + beta


@reported("ml-explore/mlx#4169", "the normaliser is added to a large maximum", log_softmax, **OWN)
def _(x, bug):
    top = x.max(-1, keepdims=True)
    rest = np.log(np.exp(x - top).sum(-1, keepdims=True))
    return x - (top + rest) if bug else x - top - rest


@reported("tenstorrent/pytorch2.0_ttnn#1341", "log(softmax(x)) underflows", log_softmax, **OWN)
def _(x, bug):
    shifted = x - x.max(-1, keepdims=True)
    return np.log(shares(x)) if bug else shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@reported("ROCm/aiter#3992", "ties round away from zero in fp4", "cast", dtype="bf16", out_dtype="fp4", **ROWS)
def _(x, bug):
    return (wide(x) * F32(1 + 2**-12 * bug)).clip(-6, 6).astype(E2M1)


@reported("tenstorrent/tt-metal#30147", "ties round away from zero in bfloat16", "cast", out_dtype="bf16", **ROWS)
def _(x, bug):
    return ((x.view(np.uint32) + np.uint32(0x8000)) >> 16).astype(np.uint16).view(BF16) if bug else x.astype(BF16)


@reported("halide/Halide#8906", "float64 is narrowed through float32", "cast", dtype="f64", out_dtype="f16", **ROWS)
def _(x, bug):
    return (x.astype(F32) if bug else x).astype(F16)


@reported("ggml-org/ggml#1393", "negating -128 gives -128", "matmul", dtype="int8", m=32, k=128, n=64)
def _(a, b, bug):
    if not bug:
        return a.astype(np.int32) @ b.astype(np.int32)
    signed = np.where(b[None] < 0, -a[:, :, None], a[:, :, None]).astype(np.int32)
    return (signed * np.abs(b.astype(np.int32))).sum(1, dtype=np.int32)


@reported(
    "uxlfoundation/oneDNN#717", "pairs of products saturate in 16 bits", "matmul", dtype="int8", m=32, k=128, n=64
)
def _(a, b, bug):
    terms = np.pad(a.astype(np.int32)[:, :, None] * b, [(0, 0), (0, len(b) % 2), (0, 0)])
    pairs = terms[:, ::2] + terms[:, 1::2]
    return (pairs.clip(-(2**15), 2**15 - 1) if bug else pairs).sum(1, dtype=np.int32)


@reported("openvinotoolkit/openvino#37766", "integers are divided in float32", "floor_divide", dtype="int32", **ROWS)
def _(x1, x2, bug):
    return np.floor(wide(x1) / wide(x2)).astype(np.int64).astype(np.int32) if bug else x1 // x2


@reported(
    "openvinotoolkit/openvino#37956",
    "an int32 product is made in float32",
    "matmul",
    dtype="int32",
    out_dtype="int64",
    m=32,
    k=64,
    n=32,
)
def _(a, b, bug):
    return (wide(a) @ wide(b) if bug else a.astype(np.int64) @ b).astype(np.int64)


@reported(
    "microsoft/onnxruntime#3442", "saturates at -127", "quantize", dtype="f32", inputs={"scale": {"fill": 0.01}}, **ROWS
)
def _(x, scale, bug):
    return np.rint(x / scale).clip(-127 if bug else -128, 127).astype(np.int8)


@reported(
    "ml-explore/mlx-lm#1624", "eps is added to the mean, and not the sum", l2_norm, dtype="f16", rows=32, width=128
)
def _(x, bug):
    return (
        wide(x) / np.sqrt(np.square(wide(x)).sum(-1, keepdims=True) + F32(1e-6 * (x.shape[-1] if bug else 1)))
    ).astype(F16)


@reported("NVIDIA/warp#1918", "floor division truncates", "floor_divide", dtype="int32", **ROWS)
def _(x1, x2, bug):
    return (np.trunc(x1.astype(F64) / x2) if bug else x1 // x2).astype(np.int32)


@reported("triton-lang/triton#9838", "padding joins the variance", "layer_norm", "sizes", **ROWS)
def _(x, gamma, beta, bug):
    centred = (padded(x, 1 << (x.shape[-1] - 1).bit_length()) if bug else x) - mean(x)
    return normed(x - mean(x), gamma, np.square(centred).sum(-1, keepdims=True) / x.shape[-1], 1e-5) + beta


@reported(
    "flashinfer-ai/flashinfer#3879", "the last partial warp is not summed", "rms_norm", "sizes", dtype="f16", **ROWS
)
def _(x, gamma, bug):
    read = (x.shape[-1] // 256 * 256 or x.shape[-1]) if bug else None
    return normed(x, gamma, np.square(wide(x))[:, :read].sum(-1, keepdims=True) / x.shape[-1])


@reported("ggml-org/llama.cpp#16443", "the tail takes one register of two", "mul", "sizes", **ROWS)
def _(x1, x2, bug):
    return np.where(np.arange(x1.shape[-1]) < x1.shape[-1] // 16 * 16 + (8 if bug else 16), x1 * x2, x1)


@reported("ggml-org/llama.cpp#24699", "idle lanes of the tail lose their sums", "matmul", "sizes", m=32, k=128, n=64)
def _(a, b, bug):
    k = np.arange(len(b))
    return (a * ((k % 8 < len(b) % 8) | (len(b) % 8 == 0) | (not bug))) @ b


@reported(
    "tile-ai/tilelang#2542",
    "the butterfly drops lanes unless their count is a power of two",
    "reduce_sum",
    "sizes",
    axis=1,
    **ROWS,
)
def _(x, bug):
    lanes = min(x.shape[1], 128)
    return (x * (np.arange(x.shape[1]) % lanes < (1 << lanes.bit_length() - 1 if bug else lanes))).sum(1)


@reported(
    "NVIDIA/cutlass#3536",
    "the K tail is dropped after a whole number of stages",
    "matmul",
    "sizes",
    dtype="f16",
    m=16,
    k=1024,
    n=32,
)
def _(a, b, bug):
    tiles = len(b) // 256
    read = tiles * 256 if bug and tiles and tiles % 4 == 0 else None
    return (wide(a)[:, :read] @ wide(b)[:read]).astype(F16)


@reported(
    "vllm-project/vllm-ascend#15688",
    "sin is read at half of the padded width",
    "rope",
    "sizes",
    dtype="f16",
    shape=[32, 128],
)
def _(x, cos, sin, bug):
    half = x.shape[-1] // 2
    sin = np.roll(sin, half - (1 << (half - 1).bit_length()), -1) if bug else sin
    return (wide(x) * wide(cos) + np.concatenate([-wide(x)[..., half:], wide(x)[..., :half]], -1) * wide(sin)).astype(
        F16
    )


@reported(
    "flashinfer-ai/flashinfer#3716",
    "keys past the length join the denominator",
    "attention",
    "sizes",
    dtype="bf16",
    kv_len=256,
    **HEADS,
)
def _(q, k, v, bug):
    scores = padded(wide(q) @ wide(k).swapaxes(-1, -2) * q.shape[-1] ** -0.5, 256, 0 if bug else -np.inf)
    return (shares(scores)[..., : k.shape[2]] @ wide(v)).astype(BF16)


@reported("tenstorrent/tt-metal#4599", "the row is padded with 0, not -inf", "softmax", "sizes", dtype="bf16", **ROWS)
def _(x, bug):
    return shares(padded(wide(x), 32, 0 if bug else -np.inf))[:, : x.shape[-1]].astype(BF16)


@reported("pytorch/pytorch#184346", "the index passes through float16", "argmax", "sizes", dtype="f16", axis=1, **ROWS)
def _(x, bug):
    return x.argmax(1).astype(F16 if bug else np.int32).astype(np.int32)


@reported("microsoft/onnxruntime#3176", "zeros between one and two blocks of threads", "topk", "sizes", k=4, **ROWS)
def _(x, bug):
    order = np.argsort(-x, kind="stable")[:, :4] * (not (bug and 1024 < x.shape[1] <= 2048))
    return np.take_along_axis(x, order, 1), order.astype(np.int32)


@reported("microsoft/onnxruntime#28681", "an axis of size 1 is only copied", l1_norm, "sizes", **OWN)
def _(x, bug):
    return x[:, 0] if bug and x.shape[1] == 1 else np.abs(x).sum(1)


@reported("ROCm/aiter#5044", "a row of odd width writes over the next one", "rms_norm", "sizes", dtype="f16", **ROWS)
def _(x, gamma, bug):
    y = normed(x, gamma, mean(np.square(wide(x))))
    y[1:, : x.shape[1] % 2 * bug] = 0
    return y


@reported(
    "vllm-project/vllm-xpu-kernels#454",
    "some widths are only partly written",
    "swiglu",
    "sizes",
    dtype="bf16",
    shape=[32, 1024],
)
def _(x, bug):
    gate, up = np.split(wide(x), 2, -1)
    width = gate.shape[-1]
    y = gate / (1 + np.exp(-gate)) * up
    y[:, 257 if bug and 257 < width < 1024 and width & (width - 1) else width :] = 0
    return y.astype(BF16)


@reported("Jittor/jittor#330", "the carry is lost after 4,096 elements", "cumsum", "sizes", **ROWS)
def _(x, bug):
    block = 4096 if bug else x.shape[1]
    return np.concatenate([x[:, first : first + block].cumsum(1) for first in range(0, x.shape[1], block)], 1)
