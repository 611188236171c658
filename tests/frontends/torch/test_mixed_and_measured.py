"""Functions that mix NumPy and PyTorch, and operators that have no rule."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from tests.helpers import BF16, normal, status, verdict


def through_bits(x):
    tensor = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return functional.silu(tensor.T).view(torch.int16).numpy().view(x.dtype).T


def shared_writes(x):
    out = np.zeros(x.shape, np.float32)
    tensor = torch.from_numpy(out)
    tensor[::2] = torch.tensor(x[::2]).float().exp()
    out[1::2] = 3 * x[1::2]
    tensor.numpy()[0] += 1
    return out * tensor.mul_(2).numpy()


def scalars(x):
    return torch.as_tensor(x).clamp(min=x.flat[0]).mul(np.abs(x).max()).numpy()


@pytest.mark.parametrize(
    ("function", "dtype"), [(through_bits, BF16), (shared_writes, np.float32), (scalars, np.float32)]
)
def test_a_numpy_golden_that_computes_in_pytorch(function, dtype):
    x = np.random.default_rng(0).normal(size=(8, 32)).astype(dtype)
    reference, right = goldenctl.reference(function, x), function(x)
    assert verdict(right, reference).rule.startswith("derived")
    factors = 1, 1.03 if dtype is BF16 else 1.0001
    assert [status((right.astype(float) * each).astype(dtype), reference) for each in factors] == ["pass", "fail"]


def test_a_pytorch_golden_that_computes_in_numpy():
    def function(x):
        y = x * 2
        np.asarray(y)[0] = np.sort(y.numpy()[1])
        return torch.from_numpy(np.tanh(y.numpy())) + y

    reference, right = goldenctl.reference(function, normal(4, 16)), function(normal(4, 16))
    assert [status(right * each, reference) for each in (1, 1.0001)] == ["pass", "fail"]


def test_tables_for_code_that_takes_only_plain_arrays():
    def function(x):
        return x * torch.Tensor(np.ones(16) * 3)

    assert status(normal(4, 16) * 3, goldenctl.reference(function, normal(4, 16))) == "pass"


def rotated(x, angles):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * torch.polar(
        torch.ones(24, 12), angles[:, :12].float()
    )
    return torch.view_as_real(pairs).flatten(1).to(x.dtype)


def rotated_by_hand(x, angles):
    (even, odd), cos, sin = x.unflatten(-1, (-1, 2)).unbind(-1), angles[:, :12].cos(), angles[:, :12].sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(1)


def solved(a, b):
    return torch.linalg.solve_triangular(a.float().tril(-1) / 8, b.float(), upper=False, unitriangular=True).to(a.dtype)


def substituted(a, b):
    rows = b.clone()
    for row in range(1, len(a)):
        rows[row] -= (a[row, :row] / 8) @ rows[:row]
    return rows


def convolved(x, w):
    return torch.fft.irfft(torch.fft.rfft(x.float()) * torch.fft.rfft(w.float()).conj()).to(x.dtype)


def correlated(x, w):
    return torch.stack([(x.roll(-shift, 1) * w).sum(1) for shift in range(24)], 1)


def sampled(x, grid):
    return functional.grid_sample(x[None, None].float(), grid.float().tanh().view(1, 24, 12, 2), align_corners=True).to(
        x.dtype
    )


# A golden, and a right kernel that uses another algorithm.
MEASURED = {
    "complex RoPE": (rotated, rotated_by_hand),
    "triangular solve": (solved, substituted),
    "FFT": (convolved, correlated),
    "cummin": (lambda x, y: (x * y).cummin(1).values, lambda x, y: -(-x * y).cummax(1).values),
    "grid_sample": (sampled, sampled),
}


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.0002), ("float16", 1.01), ("bfloat16", 1.08)])
@pytest.mark.parametrize("name", MEASURED)
def test_an_operator_with_no_rule_is_measured(name, dtype, factor):
    (golden, kernel), inputs = MEASURED[name], normal(2, 24, 24, dtype=dtype)
    reference = goldenctl.reference(golden, *inputs)
    assert status(kernel(*inputs), reference) == "pass"
    assert verdict(kernel(*inputs) * factor, reference).status == "fail"


def test_a_measured_golden_is_pytorchs_in_float64():
    a = normal(12, 12) + 4 * torch.eye(12)
    assert np.array_equal(goldenctl.reference(torch.inverse, a).golden, a.double().inverse().float())


def test_a_complex_result_is_judged_by_its_parts():
    x = normal(4, 16)
    reference = goldenctl.reference(torch.fft.fft, x)
    assert reference.golden.shape == (4, 16, 2)
    assert [status(each, reference) for each in (torch.fft.fft(x), torch.fft.fft(x).conj())] == ["pass", "fail"]


def test_an_operator_that_only_picks_is_exact():
    x = torch.tensor([3.0, 1, 3, 2, 1])
    reference = goldenctl.reference(lambda x: x.unique(return_inverse=True), x)
    assert [each.tolist() for each in reference.outputs.values()] == [[1, 2, 3], [2, 0, 2, 1, 0]]
    assert status((torch.tensor([1, 2, 3.0000002]), None), reference) == "fail"


@pytest.mark.parametrize(
    "function", [np.i0, lambda x: np.median(x * x, 1), lambda x: np.linalg.inv(x + 6 * np.eye(16, dtype="f4"))]
)
def test_a_numpy_function_with_no_rule_is_measured(function):
    x = normal(16, 16).numpy()
    reference = goldenctl.reference(function, x)
    assert [status(function(x) * np.float32(each), reference) for each in (1, 1.0002)] == ["pass", "fail"]


def test_a_case_whose_operator_is_measured(project):
    project.write(
        "ops.py",
        """
        import torch
        from goldenctl import operator

        @operator(inputs={"x": "m 16"}, outputs={"y": "m 16"}, torch=True)
        def smoothed(x):
            return torch.fft.irfft(torch.fft.rfft(x * 2)[:, :4], 16)
        """,
    )
    project.write("cases.toml", 'plugins = ["ops.py"]\nsuite.S.cases.c = { op = "smoothed", m = 24, dtype = "fp32" }')
    project.gen()
    right = np.fft.irfft(np.fft.rfft(2 * project.tensors("S.c")["x"].astype(float))[:, :4], 16)
    for factor, expected in ((1, "pass"), (1.001, "fail")):
        project.dump("S.c", (right * factor).astype(np.float32), "y.bin")
        assert project.check().cases[0].status == expected


def test_a_custom_operator_that_takes_only_float32():
    @torch.library.custom_op("vendor::narrow_exp", mutates_args=())
    def narrow_exp(x: torch.Tensor) -> torch.Tensor:
        assert x.dtype is torch.float32
        return x.exp()

    reference = goldenctl.reference(narrow_exp, normal(64))
    assert [status(torch.exp2(normal(64) * 1.442695041) * each, reference) for each in (1, 1.0001)] == ["pass", "fail"]


def test_the_noise_beside_a_spectrums_peak_is_no_lost_part():
    x = torch.sin(torch.arange(256) * (torch.pi / 16))
    assert status(torch.fft.rfft(x), goldenctl.reference(torch.fft.rfft, x)) == "pass"
