"""Every built-in operator against PyTorch: the golden in float64, and its own kernels under `auto`."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from benchmarks.trials import as_torch
from goldenctl.frontends.operators import builtin_operators
from tests.frontends.operators.test_serving import CASES as SERVING_CASES
from tests.helpers import SIZES_OF_TILES, passes, tree


def rotary(x, cos, sin):
    return x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin


def rotary_interleaved(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def unpacked(bits):
    return torch.from_numpy(np.unpackbits(bits.numpy(), -1, bitorder="little")) > 0


def mlp(x, w1, w2, w3):
    x = x.half().double()
    return (functional.silu(x @ w1.double()) * (x @ w2.double())).half().double() @ w3.double().T


SAME_NAME = """add sub mul div floor_divide remainder fmod pow maximum minimum atan2 eq ne lt le gt ge abs neg sign square
relu floor ceil trunc round exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh
cosh tanh erf sigmoid where hypot copysign asinh acosh atanh erfc isfinite"""
POINTWISE = {name: getattr(torch, name) for name in SAME_NAME.split()}
POINTWISE |= {name: getattr(functional, name) for name in ("silu", "gelu", "leaky_relu")}
ATTENTION = "batch = 2, heads = 4, kv_heads = 2, q_len = 5, kv_len = 9, head_dim = 8"
sdpa = functional.scaled_dot_product_attention

# fmt: off
FLOAT_CASES = [
    *((name, "shape = [7, 33]", kernel) for name, kernel in POINTWISE.items()),
    ("gelu", 'shape = [99], approximate = "tanh"', lambda x: functional.gelu(x, approximate="tanh")),
    ("clip", "shape = [99], min = -0.5, max = 2", lambda x: x.clamp(-0.5, 2)),
    ("cbrt", "shape = [99]", lambda x: x.sign() * x.double().abs() ** (1 / 3)),
    ("ceil_divide", "shape = [99]", lambda a, b: -(-a // b)),
    ("exp_sub", "shape = [9, 11], inputs.x2.shape = [9, 1]", lambda a, b: (a - b).exp()),
    ("axpy", "shape = [99], alpha = 1.2", lambda a, b: torch.add(a, b, alpha=1.2)),
    ("signbit", "shape = [99], inputs.x.edges = false", torch.signbit),
    ("isnan", "shape = [99], inputs.x.edges = true", torch.isnan),
    ("isinf", "shape = [99], inputs.x.edges = true", torch.isinf),
    ("round", "shape = [99], decimals = -1, inputs.x.uniform = [-90, 90]", lambda x: x.round(decimals=-1)),
    ("prelu", "shape = [3, 5, 4]", functional.prelu),
    ("clip_tensor", "shape = [9, 11], inputs.max.shape = [11]", torch.clamp),
    ("sub", "shape = [99], inputs.x1.scalar = 2.5", lambda x: 2.5 - x),
    ("where", "shape = [99], inputs.x2.scalar = -3", lambda condition, x: torch.where(condition, x, -3)),
    ("where", "shape = [3, 16], packed = true", lambda bits, a, b: torch.where(unpacked(bits), a, b)),
    ("gt", "shape = [3, 16], packed = true", lambda a, b: torch.from_numpy(np.packbits(a > b, -1, "little"))),
    ("reduce_var", "shape = [40, 50], axis = 0, correction = 2", lambda x: x.var(0, correction=2)),
    ("cumprod", "shape = [20, 3], axis = 0", lambda x: x.double().cumprod(0)),
    ("argsort", "shape = [40, 3], axis = 0", lambda x: x.argsort(dim=0, stable=True)),
    ("tril", "shape = [2, 5, 7], diagonal = 1", lambda x: x.tril(1)),
    ("triu", "shape = [7, 5], diagonal = -2", lambda x: x.triu(-2)),
    ("pad", "shape = [3, 4], valid_shape = [2, 3], pads = [[0, 1], [0, 1]]", lambda x: functional.pad(x[:2, :3], (0, 1, 0, 1))),
    ("interleave", "shape = [3, 5]", lambda a, b: torch.stack([a, b], -1).flatten(-2).chunk(2, -1)),
    ("deinterleave", "shape = [3, 5]", lambda a, b: torch.cat([a, b], -1).unflatten(-1, (-1, 2)).unbind(-1)),
    ("deinterleave", "shape = [3, 6], halves = false", lambda x: x.unflatten(-1, (-1, 2)).unbind(-1)),
    ("scatter", 'shape = [5, 9], index_shape = [8, 7], reduce = "add", inputs.updates.shape = [9, 7]',
     lambda x, index, new: x.scatter_add(0, index.long(), new)),
    ("scatter", 'shape = [5, 9], index_shape = [8, 7], reduce = "multiply"',
     lambda x, index, new: x.scatter_reduce(0, index.long(), new, "prod")),
    ("scatter", "shape = [5, 9], index_shape = [5, 4], axis = 1, inputs.updates.scalar = 2", lambda x, index: x.scatter(1, index.long(), 2)),
    ("index_add", "shape = [4, 5, 3], count = 9, axis = 1, alpha = 0.5", lambda x, index, new: x.index_add(1, index, new, alpha=0.5)),
    ("index_put", "shape = [4, 5, 3], count = 18, axes = 2", lambda x, new, *indices: x.index_put(indices, new)),
    ("index_put", "shape = [4, 3], count = 9, add = true", lambda x, new, index: x.index_put((index,), new, accumulate=True)),
    ("scatter_update", "shape = [4, 8, 2, 3], index_shape = [2, 5]",
     lambda x, index, new: x.flatten(0, 1).index_put((index,), new).view(x.shape)),
    ("full", "shape = [3, 4], value = 1.5", lambda: torch.full((3, 4), 1.5)),
    ("arange", "start = -3, stop = 20, step = 0.75", lambda: torch.arange(-3, 20, 0.75)),
    ("mul", "shape = [3, 1, 5], inputs.x2.shape = [4, 1]", torch.mul),
    ("sub", "shape = [9], inputs.x2.shape = []", torch.sub),
    ("matmul", "m = 5, k = 33, n = 7, batch = [2, 3], transpose_a = true", lambda a, b: a.mT @ b),
    ("matmul", "m = 5, k = 33, n = 7, batch = 2, transpose_b = true, inputs.b.shape = [7, 33]", lambda a, b: a @ b.T),
    ("matmul", "m = 5, k = 33, n = 7, bias = true, relu = true, scale = 0.25",
     lambda a, b, bias: (a.to(bias.dtype) @ b.to(bias.dtype) + bias).relu() / 4),
    ("reduce_sum", "shape = [4, 50, 6], axis = [0, 2], keepdims = true", lambda x: x.sum((0, 2), keepdim=True)),
    ("reduce_sum", "shape = [40, 50]", torch.sum),
    ("reduce_mean", "shape = [300, 6], axis = 0", lambda x: x.mean(0)),
    ("reduce_prod", "shape = [4, 90], axis = -1", lambda x: x.double().prod(-1)),
    ("reduce_max", "shape = [4, 9, 6], axis = 1, valid_shape = [3, 8, 6]", lambda x: x[:3, :8].amax(1)),
    ("reduce_min", "shape = [4, 9], axis = [1, 0]", torch.amin),
    ("argmax", "shape = [5, 40, 3], axis = 1", lambda x: x.argmax(1)),
    ("argmin", "shape = [5, 40]", torch.argmin),
    ("cumsum", "shape = [50, 3], axis = 0", lambda x: x.cumsum(0)),
    ("sort", "shape = [40, 3], axis = 0, descending = true", lambda x: x.sort(dim=0, descending=True, stable=True)),
    ("topk", "shape = [6, 40], k = 5, largest = false", lambda x: [each[:, :5] for each in x.sort(stable=True)]),
    ("transpose", "shape = [3, 4, 5], axes = [1, -1, 0]", lambda x: x.permute(1, 2, 0)),
    ("concat", "input_shapes = [[2, 3], [2, 1], [2, 5]], axis = 1", lambda *xs: torch.cat(xs, 1)),
    ("expand", "shape = [3, 1], to = [2, 3, 4]", lambda x: x.expand(2, 3, 4)),
    ("pad", "shape = [3, 4], pads = [[0, 2], [1, 3]], value = 1.5", lambda x: functional.pad(x, (1, 3, 0, 2), value=1.5)),
    ("slice", "shape = [9, 8], start = [1, -5], stop = [8], step = [3]", lambda x: x[1:8:3, -5:]),
    ("gather", "shape = [3, 9, 2], index_shape = [4, 5], axis = 1", lambda x, index: x[:, index.long()]),
    ("gather_elements", "shape = [5, 9], index_shape = [4, 12], axis = 1", lambda x, index: x.gather(1, index.long())),
    ("scatter", "shape = [9, 5], index_shape = [6, 5]", lambda x, index, new: x.scatter(0, index.long(), new)),
    ("softmax", "shape = [40, 6], axis = 0", lambda x: x.softmax(0)),
    ("rms_norm", "shape = [5, 70], eps = 1e-3", lambda x, gamma: functional.rms_norm(x, [70], gamma, 1e-3)),
    ("layer_norm", "shape = [5, 70]", lambda x, gamma, beta: functional.layer_norm(x, [70], gamma, beta)),
    ("rotary_embedding", "shape = [2, 5, 8]", lambda *xs: rotary(*map(torch.Tensor.double, xs))),
    ("rotary_embedding", "shape = [2, 5, 8], interleaved = true", lambda *xs: rotary_interleaved(*map(torch.Tensor.double, xs))),
    ("swiglu", "shape = [5, 16]", lambda x: functional.silu(x[:, :8].double()) * x[:, 8:]),
    ("attention", ATTENTION, lambda *qkv: sdpa(*qkv, enable_gqa=True)),
    ("attention", ATTENTION + ", causal = true, scale = 2", lambda *qkv: sdpa(*qkv, is_causal=True, scale=2, enable_gqa=True)),
    ("attention", ATTENTION + ', causal = true, align = "bottom_right"',
     lambda *qkv: sdpa(*qkv, torch.ones(5, 9).tril(4) > 0, enable_gqa=True)),
    ("gated_attention", "b = 2, s1 = 2, n = 3, d = 8",
     lambda *xs: (torch.stack(xs[:3], -1).double() * xs[3][..., None, :]).sum(-1)),
    ("swiglu_mlp", "tokens = 3, hidden = 64, intermediate = 48", mlp),
]
INTEGER_CASES = [
    *((name, "shape = [99]", getattr(torch, name)) for name in ["add", "mul", "floor_divide", "remainder", "pow", "lt", "abs"]),
    *((name, "shape = [99]", getattr(torch, name)) for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"]),
    *((name, "shape = [99]", getattr(torch, name)) for name in ["logical_and", "logical_or", "logical_xor", "logical_not"]),
    ("gcd", "shape = [99]", torch.gcd),
    ("ceil_divide", "shape = [99]", lambda a, b: torch.tensor([-(-x // y) for x, y in zip(a.tolist(), b.tolist(), strict=True)])),
    ("round", "shape = [99], decimals = -1, inputs.x.integers = [0, 120]", lambda x: x.double().round(decimals=-1)),
    ("one_hot", "shape = [3, 9], classes = 5", lambda x: functional.one_hot(x.long(), 5)),
    ("index_add", "shape = [4, 5], count = 9, alpha = 3", lambda x, index, new: x.index_add(0, index, new, alpha=3)),
    ("arange", "start = 3, stop = 90, step = 7", lambda: torch.arange(3, 90, 7)),
    ("left_shift", "shape = [99]", torch.bitwise_left_shift),
    ("right_shift", "shape = [99]", torch.bitwise_right_shift),
    ("reduce_sum", "shape = [7, 99], axis = 1", lambda x: x.sum(1, dtype=x.dtype)),
    ("reduce_prod", "shape = [7, 5], axis = 1", lambda x: x.prod(1, dtype=x.dtype)),
    ("cumsum", "shape = [99]", lambda x: x.cumsum(0, dtype=x.dtype)),
    ("matmul", "m = 3, k = 50, n = 4, bias = true", lambda a, b, bias: a.int() @ b.int() + bias),
]
# fmt: on


def results(kernel, tensors):
    found = kernel(*tensors)
    return [each.double().numpy() for each in (found if isinstance(found, tuple | list) else [found])]


def tensors_of(case):
    return [torch.from_numpy(x) if x.dtype.kind in "iub" else as_torch(np.asarray(x)) for x in case.inputs.values()]


def dump_all(project, case, arrays):
    for (name, golden), array in zip(case.outputs.items(), arrays, strict=True):
        with np.errstate(all="ignore"):
            project.dump("S.c", array.astype(golden.dtype), f"{name}.bin")


def names(cases):
    return [f"{op}-{place}" for place, (op, _, _) in enumerate(cases)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("op", "keys", "kernel"), FLOAT_CASES, ids=names(FLOAT_CASES))
def test_floats(project, op, keys, kernel, dtype):
    case = project.case(f'op = "{op}", dtype = "{dtype}", {keys}')
    tensors = tensors_of(case)
    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    for golden, expected in zip(case.outputs.values(), results(kernel, wide), strict=True):
        assert golden.shape == expected.shape
        half_ulp = float(ml_dtypes.finfo(dtype).eps) * 0.5001
        np.testing.assert_allclose(
            golden.astype(float), expected, rtol=half_ulp, atol=3e-8 if dtype == "float16" else 1e-14
        )
    dump_all(project, case, results(kernel, tensors))
    assert project.check().passed
    dump_all(project, case, [np.zeros(each.shape) for each in case.outputs.values()])
    assert project.check().exit_status == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize(("op", "keys", "kernel"), INTEGER_CASES, ids=names(INTEGER_CASES))
def test_integers(project, op, keys, kernel, dtype):
    case = project.case(f'op = "{op}", dtype = "{dtype}", {keys}')
    (golden,) = case.outputs.values()
    assert golden.tolist() == kernel(*tensors_of(case)).tolist()
    assert golden.any()


# Its PyTorch oracle works in float64, where nothing overflows.
WITH_EDGES = [each for each in FLOAT_CASES if each[0] != "swiglu_mlp"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("op", "keys", "kernel"), WITH_EDGES, ids=names(WITH_EDGES))
def test_edge_values_cause_no_false_alarm(project, op, keys, kernel, dtype):
    keys = f'op = "{op}", dtype = "{dtype}", {keys.replace("[7, 33]", "[64, 1024]") if op in POINTWISE else keys}'
    edged = [
        name for name, x in project.case(keys).inputs.items() if x.dtype.kind not in "iub" and "edges" not in keys
    ][:2]
    case = project.case(keys + "".join(f", inputs.{name}.edges = true" for name in edged))
    dump_all(
        project,
        case,
        results(kernel, [each.float() if each.is_floating_point() else each for each in tensors_of(case)]),
    )
    assert [(each.samples, each.message) for each in project.check().cases[0].outputs if each.status == "fail"] == []


def test_every_operator_has_an_oracle():
    tested = {op for op, _, _ in FLOAT_CASES + INTEGER_CASES}
    below = {
        "cast",
        "quantize",
        "dequantize",
        "dynamic_quantize",
        "mx_quantize",
        "bitcast",
        "trans_data",
        "philox_uniform",
        "matmul_chain",
    }
    of_serving = {op for op, _, _ in SERVING_CASES}
    assert {op.name for op in builtin_operators().values()} == tested | below | of_serving


@pytest.mark.parametrize("out", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_cast(project, out):
    case = project.case(f'op = "cast", out_dtype = "{out}", shape = [999], inputs.x.normal = [0, 50]')
    expected = torch.from_numpy(case.inputs["x"]).to(getattr(torch, out)).float().numpy()
    np.testing.assert_array_equal(case.outputs["y"].astype(np.float32), expected)


def test_quantize_and_dequantize(project):
    case = project.case('op = "quantize", shape = [6, 50], axis = 0, zero_point = true')
    x, scale, zero = tensors_of(case)
    y = ((x / scale[:, None]).round() + zero[:, None]).clamp(-128, 127).to(torch.int8)
    assert case.outputs["y"].tolist() == y.tolist()
    back = goldenctl.reference("dequantize", y, scale, zero, axis=0)
    assert back.golden.tolist() == ((y - zero[:, None]) * scale[:, None]).tolist()


def test_quantize_takes_either_side_of_a_tie_and_nothing_else():
    reference = goldenctl.reference("quantize", np.float32([2.5, 2.4, 500]), np.array(1, np.float32))
    outcomes = {
        dump: passes(np.int8(dump), reference)
        for dump in [(2, 2, 127), (3, 2, 127), (1, 2, 127), (2, 3, 127), (2, 2, 126)]
    }
    assert list(outcomes.values()) == [True, True, False, False, False]


def test_dynamic_quantize_with_a_row_of_zeros():
    x = torch.rand(4, 64, generator=torch.Generator().manual_seed(0)) - 0.5
    x[2] = 0
    scale = x.abs().amax(-1) / 127
    y = (x / scale[:, None]).nan_to_num().round().to(torch.int8)
    report = goldenctl.judge((y, scale), goldenctl.reference("dynamic_quantize", x))
    assert report.passed
    assert [output.unjudged for output in report.cases[0].outputs] == [0, 0]


def test_mx_quantize_by_its_definition():
    x = np.zeros((1, 70), np.float32)
    x[0, :3], x[0, 64] = [7.9, -1.3, 0.2], 48
    y, scale = goldenctl.reference("mx_quantize", x, out_dtype="e2m1").outputs.values()
    assert scale.view(np.uint8).tolist() == [[[127, 0], [130, 0]]]
    assert y.astype(float)[0, [0, 1, 2, 64]].tolist() == [6, -1.5, 0, 6]


@pytest.mark.parametrize("transposed", ["false", "true"])
@pytest.mark.parametrize("dtype", ["e4m3", "e2m1"])
def test_mx_matmul(project, dtype, transposed):
    flags = f"transpose_a = {transposed}, transpose_b = {transposed}"
    case = project.case(f'op = "matmul", dtype = "{dtype}", m = 3, k = 100, n = 5, mx = true, {flags}')
    a, b, a_scale, b_scale = (x.astype(float).swapaxes(0, int(transposed == "true")) for x in case.inputs.values())
    terms = [
        a[:, k, None] * a_scale[:, k // 64, k // 32 % 2, None] * b[k] * b_scale[k // 64, :, k // 32 % 2]
        for k in range(100)
    ]
    assert case.outputs["c"].tolist() == sum(terms).astype(np.float32).tolist()


@pytest.mark.parametrize("dtype", ["int4", "e5m2", "hifloat8"])
def test_narrow_matmul_inputs(project, dtype):
    case = project.case(f'op = "matmul", dtype = "{dtype}", out_dtype = "float32", m = 3, k = 33, n = 5')
    a, b = (x.astype(float) for x in case.inputs.values())
    assert case.outputs["c"].tolist() == (a @ b).astype(np.float32).tolist()


def test_scales_lose_their_low_bits(project):
    case = project.case('op = "matmul", dtype = "int8", m = 3, k = 33, n = 5, scale = "per_channel"')
    a, b, scale = case.inputs.values()
    kept = (scale.astype(np.uint32) >> 13 << 13).view(np.float32).astype(float)
    assert scale.dtype == np.uint64
    assert case.outputs["c"].tolist() == (a.astype(int) @ b.astype(int) * kept).astype(np.float16).tolist()


def test_hf32_rounds_the_inputs_but_a_full_product_passes_too():
    a, b = np.float32([[1 + 2**-12, 1 + 3 * 2**-12]]), np.float32([[1], [1]])
    reference = goldenctl.reference("matmul", a, b, hf32=True)
    assert reference.golden.item() == 2 + 2**-10
    assert passes(a @ b, reference)
    assert not passes(a @ b * np.float32(1.01), reference)


def test_int64_never_passes_through_a_float():
    x = np.array([2**62 + 1, 2**53 + 1], np.int64)
    assert goldenctl.reference("add", x, 1).golden.tolist() == [2**62 + 2, 2**53 + 2]
    assert goldenctl.reference("reduce_sum", x).golden.item() == 2**62 + 2**53 + 2
    assert goldenctl.reference("argmin", np.array([2**64 - 1, 2**64 - 2], np.uint64)).golden.item() == 1


def test_any_order_of_ties_passes_and_no_other():
    reference = goldenctl.reference("topk", np.float32([[5, 9, 5, 5, 1]]), k=3)
    values = np.float32([[9, 5, 5]])
    orders = {(1, 0, 2): True, (1, 3, 0): True, (1, 2, 2): False, (0, 1, 2): False, (1, 0, 4): False}
    orders |= {(1, 0, 5): False, (1, 0, -2): False}
    assert {order: passes((values, np.int32([order])), reference) for order in orders} == orders


@pytest.mark.parametrize(
    "keys",
    [
        'op = "softmax", shape = [70, 600], axis = 0',
        'op = "transpose", shape = [70, 3, 600], outputs.y.layout = "nz"',
        'op = "add", shape = [33, 1, 301], inputs.x2.shape = [7, 1], dtype = "int4"',
        'op = "topk", shape = [9, 50, 70], k = 3, axis = 1, dtype = "bf16"',
        'op = "quantize", shape = [90, 700], axis = 1',
        'op = "mx_quantize", shape = [70, 300], axis = 0, out_dtype = "fp4"',
        'op = "expand", shape = [70, 1], to = [3, 70, 500]',
        'op = "attention", batch = 2, heads = 6, kv_heads = 2, q_len = 70, head_dim = 8, causal = true, dtype = "fp16"',
        'op = "matmul", batch = 3, m = 70, k = 300, n = 90, bias = true',
    ],
)
def test_goldens_do_not_depend_on_the_size_of_slabs(project, monkeypatch, keys):
    project.case(keys)
    for name in ("inputs.sampling.BLOCK", *SIZES_OF_TILES):
        monkeypatch.setattr(f"goldenctl.{name}", 701)
    project.gen(output="small")
    assert tree(project / "small") == tree(project / "golden")


def test_default_inputs_exercise_ties_saturation_and_extremes(project):
    case = project.case('op = "cast", out_dtype = "int8", shape = [200], mode = "round", saturate = true')
    assert (np.rint(case.inputs["x"]).clip(-128, 127) != case.outputs["y"]).any()
    assert np.abs(case.inputs["x"]).max() > 130
    case = project.case('op = "reduce_max", dtype = "int8", shape = [16, 4096], axis = 1')
    assert (case.inputs["x"][:, :2048].max(1) != case.outputs["y"]).any()


@pytest.mark.parametrize("out", ["int8", "int32"])
def test_a_cast_to_an_integer_truncates_by_default(project, out):
    case = project.case(f'op = "cast", out_dtype = "{out}", shape = [999]')
    assert case.outputs["y"].tolist() == torch.from_numpy(case.inputs["x"]).to(getattr(torch, out)).tolist()


@pytest.mark.parametrize(("out", "flags"), [("int8", 2**46), ("uint8", 0), ("float16", 0)])
def test_a_per_channel_scale_says_whether_the_output_is_signed(project, out, flags):
    case = project.case(
        f'op = "matmul", dtype = "int8", out_dtype = "{out}", m = 3, k = 9, n = 5, scale = "per_channel", regime = "ordinary"'
    )
    a, b, scale = case.inputs.values()
    assert {int(each) >> 32 << 32 for each in scale} == {flags}
    product = a.astype(int) @ b.astype(int) * (scale.astype(np.uint32) >> 13 << 13).view(np.float32)
    assert np.abs(case.outputs["c"] - product.clip(0 if out == "uint8" else -128, 127)).max() <= 0.5


@pytest.mark.parametrize(
    ("own", "other"), [("float32", "uint8"), ("int16", "int64"), ("uint8", "bfloat16"), ("int32", "float32")]
)
def test_bitcast_keeps_the_bytes(project, own, other):
    source = "uniform = [-9, 9]" if own == "float32" else "integers = [0, 120]"
    case = project.case(f'op = "bitcast", dtype = "{own}", out_dtype = "{other}", shape = [3, 8], inputs.x.{source}')
    assert case.outputs["y"].tobytes() == case.inputs["x"].tobytes()
    assert case.outputs["y"].dtype.name == other


@pytest.mark.parametrize("depth", [(), (2,)])
def test_trans_data_by_its_definition(depth):
    x = np.random.default_rng(0).uniform(1, 2, (36, 20, *depth, 2, 3)).astype(np.float32)
    packed = goldenctl.reference("trans_data", x, to="nc1hwc0", groups=2).golden
    fractal = goldenctl.reference("trans_data", x, to="fractal_z", groups=2).golden.reshape(2, *depth, 3, 2, 3, 32, 8)
    for n, c, *d, h, w in np.ndindex(x.shape):
        assert packed[(n, *d, c // 10 * 2 + c % 10 // 8, h, w, c % 10 % 8)] == x[(n, c, *d, h, w)]
        assert fractal[(n // 18, *d, c // 8, h, w, n % 18, c % 8)] == x[(n, c, *d, h, w)]
    assert np.count_nonzero(packed) == np.count_nonzero(fractal) == x.size
    np.testing.assert_array_equal(goldenctl.reference("trans_data", packed, to="nchw", groups=2, channels=20).golden, x)


def test_philox_gives_its_published_words():
    """Random123's known answer for a counter and a key of zeros."""
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert goldenctl.reference("philox_uniform", shape=[4]).golden.tolist() == [word % 2**23 / 2**23 for word in words]


@pytest.mark.parametrize("w_first", [False, True])
def test_matmul_chain(project, w_first):
    keys = (
        f"m = 5, k = 40, n = 7, p = 3, relu = true, scale = 0.25, transpose_w = true, w_first = {str(w_first).lower()}"
    )
    case = project.case(f'op = "matmul_chain", dtype = "int8", {keys}')
    a, b, w = tensors_of(case)
    inner = ((a.int() @ b.int()).relu() / 4).half().double()
    expected = w.double().T @ inner if w_first else inner @ w.double().T
    np.testing.assert_allclose(case.outputs["c"].astype(float), expected, rtol=2.0**-11)


def test_erfc_keeps_its_precision_in_the_tail():
    x = np.linspace(-6, 26, 999)
    np.testing.assert_allclose(goldenctl.erfc(x), torch.erfc(torch.from_numpy(x)), rtol=1e-11)


def test_mx_scales_that_round_up_never_clip():
    x = np.float32([448, 449, 511, 1, 0, np.inf]).repeat(32).reshape(3, 64)
    found = goldenctl.reference("mx_quantize", x, scale_mode="ceil", saturate=True).outputs
    assert found["scale"].view(np.uint8).ravel().tolist() == [127, 128, 128, 119, 0, 254]
    assert found["y"].astype(float).ravel()[::32].tolist() == [448, 224, 256, 256, 0, 448]


def test_an_integer_divided_by_zero_may_be_anything():
    reference = goldenctl.reference("floor_divide", np.int32([7, 7, 7]), np.int32([2, 0, -2]))
    assert passes(np.int32([3, -1, -4]), reference)
    assert not passes(np.int32([3, -1, -3]), reference)


def test_sums_and_products_that_overflow():
    x = np.full((2, 400), 7, np.float32)
    assert passes(np.full(2, np.inf, np.float32), goldenctl.reference("prod", x, axis=1))
    assert not passes(np.ones(2, np.float32), goldenctl.reference("prod", x, axis=1))
    assert passes(np.float32([-1]), goldenctl.reference("expm1", np.float32([-3e38])))
    given = np.ones(4, np.float32), np.int32([0, 0, 0]), np.float32([3e38, 3e38, -3e38])
    assert passes(np.float32([np.inf, 1, 1, 1]), goldenctl.reference("index_add", *given))
