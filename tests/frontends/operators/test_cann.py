"""Kernels that do what CANN's documents say, written here in NumPy and PyTorch."""

import numpy as np
import pytest
import torch

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import BF16, passes, verdict

CONV = 'op = "conv2d", shape = [1, 32, 6, 6], out_channels = 32, kernel = 3'
E1M2 = np.float32([0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75])  # pto-isa's table; the fourth bit is the sign


def with_fraction(bits, x):
    """float32 values rounded to this many bits of fraction, with ties away from zero."""
    dropped = np.uint32(23 - bits)
    return ((x.view(np.uint32) + np.uint32(2**dropped // 2)) >> dropped << dropped).view(np.float32)


def convolved(x, weight):
    return torch.nn.functional.conv2d(torch.from_numpy(x), torch.from_numpy(weight)).numpy()


@pytest.mark.parametrize("seed", range(4))
def test_a_float32_convolution_may_use_hf32(seed):
    draw = np.random.default_rng(seed)
    channels = int(draw.integers(1, 64))
    arrays = [draw.uniform(-1, 1, shape).astype(np.float32) for shape in ((1, channels, 8, 8), (8, channels, 3, 3))]
    dumps = {bits: convolved(*(with_fraction(bits, each) for each in arrays)) for bits in (23, 11, 10, 7)}
    usual, strict = goldenctl.reference("conv2d", *arrays), goldenctl.reference("conv2d", *arrays, hf32=False)
    assert [bits for bits, dump in dumps.items() if passes(dump, usual)] == [23, 11, 10]
    assert [bits for bits, dump in dumps.items() if passes(dump, strict)] == [23]
    assert usual.golden.tobytes() == strict.golden.tobytes()
    assert verdict(dumps[10], strict).findings[0].message.endswith("set hf32 = true")


def test_only_a_float32_convolution_has_hf32(project):
    assert project.case(CONV).parameters["hf32"] is True
    assert project.case(f'{CONV}, dtype = "float16", out_dtype = "float32"').parameters["hf32"] is False
    with pytest.raises(GoldenctlError, match="hf32 needs dtype float32"):
        project.case(f'{CONV}, dtype = "float16", hf32 = true')


def test_an_int32_convolution_is_stored_in_strips_of_16(project):
    case = project.case(f'{CONV}, dtype = "int8", data_format = "nc1hwc0"')
    y = convolved(*(each.astype(np.float64) for each in case.inputs.values())).astype(np.int32)
    project.dump("S.c", y.reshape(2, 16, 4, 4).transpose(0, 2, 3, 1), "y.bin")
    assert project.check().passed
    project.dump("S.c", y.reshape(4, 8, 4, 4).transpose(0, 2, 3, 1), "y.bin")
    (output,) = project.check().cases[0].outputs
    assert "NC1HWC0 (c0 = 8) where NC1HWC0 (c0 = 16)" in output.findings[0].message


@pytest.mark.parametrize(("keys", "c0"), [("", 16), (", outputs.c.c0 = 8", 8)])
def test_an_int32_product_in_nz(project, keys, c0):
    case = project.case(f'op = "matmul", dtype = "int8", m = 16, k = 8, n = 32, outputs.c.layout = "nz"{keys}')
    c = case.inputs["a"].astype(np.int32) @ case.inputs["b"].astype(np.int32)
    assert (project / "golden/S.c/c_golden.bin").read_bytes() == c.reshape(16, -1, c0).swapaxes(0, 1).tobytes()


@pytest.mark.parametrize("bias_dtype", [np.int32, np.float32, np.float16, BF16])
def test_an_int8_grouped_matmul_adds_a_float_bias_last(bias_dtype):
    draw = np.random.default_rng(0)
    x, weight = (draw.integers(-9, 9, shape, np.int8) for shape in ((6, 16), (2, 16, 5)))
    bias = draw.uniform(-50, 50, (2, 5)).astype(bias_dtype)
    scale, of_tokens = (draw.uniform(0.1, 0.5, shape).astype(np.float32) for shape in ((2, 5), (6,)))
    reference = goldenctl.reference("grouped_matmul", x, weight, np.array([2, 6]), bias, scale, of_tokens)
    groups = [0, 0, 1, 1, 1, 1]
    sums = np.einsum("mk,mkn->mn", x.astype(np.float32), weight[groups].astype(np.float32))
    offsets, factors = bias[groups].astype(np.float32), scale[groups] * of_tokens[:, None]
    assert passes(((sums + offsets) * factors).astype(np.float16), reference) == (bias_dtype is np.int32)
    assert passes((sums * factors + offsets).astype(np.float16), reference) == (bias_dtype is not np.int32)


def from_nibbles(path):
    packed = np.fromfile(path, np.uint8)
    codes = np.stack([packed & 15, packed >> 4], -1).ravel()
    return np.where(codes & 8, -E1M2[codes & 7], E1M2[codes & 7])


def test_mx_quantization_to_e1m2(project):
    case = project.case('op = "mx_quantize", out_dtype = "e1m2", shape = [3, 64], inputs.x.normal = [0, 9]')
    blocks = case.inputs["x"].reshape(-1, 32)
    scale = 2 ** np.floor(np.log2(np.abs(blocks).max(1, keepdims=True)))
    expected = (np.rint(blocks / scale * 4) / 4).clip(-1.75, 1.75)
    assert from_nibbles(project / "golden/S.c/y_golden.bin").tolist() == expected.ravel().tolist()
    assert case.outputs["y"].ravel().tolist() == expected.ravel().tolist()
    assert case.outputs["scale"].astype(float).ravel().tolist() == scale.ravel().tolist()


def test_a_product_of_e1m2(project):
    project.case('op = "matmul", dtype = "fp4_e1m2", out_dtype = "float32", m = 4, k = 32, n = 6')
    a, b = (from_nibbles(project / f"golden/S.c/{name}.bin") for name in "ab")
    c = a.reshape(4, 32) @ b.reshape(32, 6)
    project.dump("S.c", c)
    assert project.check().passed
    project.dump("S.c", c + np.float32(1 / 16))
    assert project.check().cases[0].status == "fail"


def test_a_wrong_rounding_in_fp4_is_not_taken_for_another_dtype(project):
    keys = 'op = "cast", out_dtype = "e2m1", shape = [64], inputs.x.uniform = [-1, 1]'
    project.case(f'{keys}, mode = "trunc"')
    project.write("out/S.c/y.bin", (project / "golden/S.c/y_golden.bin").read_bytes())
    project.case(keys)
    (output,) = project.check().cases[0].outputs
    assert [finding.kind for finding in output.findings][:1] == ["rounding"]
